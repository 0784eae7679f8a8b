"""The messages behind the fixtures of stored formats. Each step was one batch, in this order.

`N.gz` is every key of a namespace in format N, after a refresh, and `N.jsonl` is what that release
exported of it. `N.backup` is its backup, with WAITING on the stream. The backup's count of
published events runs two ahead of the stream, as it could when writes came during the copy.
"""

START, EVENTS_PER_USER = 1_700_000_000_000, 10


def event(item, kind="view", minute=0, **more):
    return {"item_id": item, "type": kind, "timestamp": START + 60_000 * minute} | more


ITEMS = [{"item_id": i, "title": f"{i} thing", "attributes": {"price": 2.5}} for i in "abc"]
EVENTS = [
    *(
        event(item, minute=2 * step, user_id=f"u{n}", context={"device": "tv"})
        for n in range(4)
        for step, item in enumerate("abc"[n % 2 :])
    ),
    event("a", "buy", user_id="1002", session_id="1003", value=19.99),
    event("b", "buy", session_id="1002", value=2),
    event("a", "buy", anonymous_id="phone", value=2),
    event("c", "buy", session_id="order-7"),
    event("b", "rate", user_id="log:{x}:é", value=9),
    event("c", "listen", user_id="u0", event_id="e-1"),
    event("c", user_id="u1") | {"timestamp": "2286-01-01T00:00:00Z"},
    {"user_id": "u1", "item_id": "b", "type": "like", "event_id": "e-2"},
    event("a", anonymous_id="gone"),
    event("b", anonymous_id="tablet"),
]
NAMELESS = [{"user_id": "u2", "item_id": "a", "type": "cart"}] * 2
HEAVY = [event("c", "buy", user_id="heavy")]
HEAVY += [event("a", "impression", minute, user_id="heavy") for minute in range(1, 13)]
USERS = [
    {"user_id": "u0", "attributes": {"country": "DE"}, "updated_at": START},
    {"user_id": "u3", "attributes": {"country": "FR"}, "updated_at": START},
]
MERGES = [
    {"user_id": account, "merge_from": visitor}
    for account, visitor in (("ann", "phone"), ("ann", "order-7"), ("u3", "tablet"))
]
STEPS = [
    ("items", ITEMS),
    ("items", [{"item_id": item, "deleted": True} for item in ("sold", "back")]),
    ("items", [{"item_id": "back", "tags": ["untitled"]}]),
    ("events", EVENTS + NAMELESS),
    ("events", HEAVY),
    ("users", USERS + MERGES),
    ("users", [{"user_id": user, "deleted": True} for user in ("u3", "gone")]),
]
WAITING = [event("a", user_id="waiting")]
