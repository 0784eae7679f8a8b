"""Checks what was lately refused, and what was served."""

import re
from collections import Counter
from collections.abc import Iterator

from upwell.bus.base import Letters
from upwell.bus.dead_letters import opened
from upwell.doctor.findings import Finding, warning
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell.store.metrics import last_minutes
from upwell.store.store import Store

LETTERS = 200
_LETTER_HOURS = 24
_MINUTES = 60
_ENOUGH_LISTS, _ENOUGH_PAGE_EVENTS, _ENOUGH_REFUSALS = 100, 100, 10
_UNKNOWN_TYPE = re.compile(r"type: unknown type '(.*)';")
_BAD_KEY = "Give the client a key from read_keys, or from write_keys to send data."
_HIDDEN_ADDRESSES = (
    "If a proxy or CDN stands in front, have it send X-Forwarded-For, and add its addresses to"
    " trusted_proxies. If not, one client is flooding, or page_limits is too low for your crowds."
)
_REFUSALS = {
    "401": ("keys-refused", _BAD_KEY),
    "403": ("keys-refused", _BAD_KEY),
    "422": ("requests-invalid", "Each reply names the field, such as an unknown event type."),
}


def check_letters(letters: Letters, settings: Settings) -> Iterator[Finding]:
    types, others = Counter[str](), Counter[str]()
    known = {*settings.event_weights, *settings.event_aliases}
    for buried_at, letter in letters.latest:
        if now_ms() - buried_at < _LETTER_HOURS * 3_600_000:
            reason = opened(letter)["reason"]
            if not (unknown := _UNKNOWN_TYPE.match(reason)):
                others[reason] += 1
            elif unknown[1].lower() not in known:
                types[unknown[1]] += 1
    if types:
        yield warning(
            "unknown-types",
            f"Events of unknown types were refused: {_commonest(types)}.",
            "Add them to event_weights or event_aliases, restart the services, and run"
            " `upwell dead-letters --replay`.",
        )
    if others:
        yield warning(
            "dead-letters",
            f"The latest dead letters say: {_commonest(others)}.",
            "Read them with `upwell dead-letters`, and mend their sender.",
        )


def check_requests(store: Store) -> Iterator[Finding]:
    counts = Counter[str]()
    for minute in store.metrics.minutes(last_minutes(_MINUTES)):
        counts.update(minute)

    def total(prefix: str) -> float:
        return sum(count for name, count in counts.items() if name.startswith(prefix))

    for name, count in counts.items():
        route, _, status = name.rpartition(":")
        is_many = count >= max(_ENOUGH_REFUSALS, total(f"{route}:") / 10)
        if route.startswith("requests:") and status in _REFUSALS and is_many:
            code, remedy = _REFUSALS[status]
            problem = (
                f"{count:,.0f} {route.partition(':')[2]} requests got {status} this last hour."
            )
            yield warning(code, problem, remedy)

    personal = total("lists:") - counts["requests:trending:200"]
    if personal >= _ENOUGH_LISTS and counts["fallbacks"] > 0.9 * personal:
        yield warning(
            "same-list",
            f"{counts['fallbacks']:,.0f} of the last hour's {personal:,.0f} lists held only what"
            " is popular, so nearly everyone gets the same one.",
            "Ask for lists under the ids that events carry, check that events arrive, and that"
            " strategy is not trending. `upwell recommend USER --explain` shows one user's.",
        )
    yield from _check_pages(counts)


def _check_pages(counts: Counter[str]) -> Iterator[Finding]:
    discounted, refused = counts["page_events:discounted"], counts["page_events:refused"]
    acts = discounted + counts["page_events:counted"]
    if acts >= _ENOUGH_PAGE_EVENTS and discounted > acts / 2:
        yield warning(
            "page-events-discounted",
            f"{discounted:,.0f} of the last hour's {acts:,.0f} acts from pages counted for nobody"
            " else, since too many visitors shared an address.",
            _HIDDEN_ADDRESSES,
        )
    if refused:
        yield warning(
            "page-events-refused",
            f"{refused:,.0f} events from pages got 429 this last hour.",
            _HIDDEN_ADDRESSES,
        )


def _commonest(counts: Counter[str]) -> str:
    return ", ".join(f"{text[:200]!r} ({count:,})" for text, count in counts.most_common(5))
