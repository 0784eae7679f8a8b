"""Checks this host's, the services' and the apps' clocks against Redis's."""

from collections.abc import Iterator

from upwell.doctor.findings import Finding, warning
from upwell.schema.messages import now_ms
from upwell.store.watched import WatchedStore

_HOST_SKEW_MS = 2_000
_APP_SKEW_MS = 60_000
_APP_SHARE = 0.1  # a few shoppers' devices are always wrong
_SYNCHRONISE = "Run NTP on both hosts. Freshness, expiry and the refresh schedule rest on it."


def check_clocks(store: WatchedStore) -> Iterator[Finding]:
    users = store.logs.lately_active()
    stamps = {
        "consumer": max((user.admitted_at for user in users), default=0),
        "worker": store.last_refresh().get("time", 0),
    }
    redis_now = 0
    for node in store.server.primaries():
        asked = now_ms()
        ((seconds, microseconds),) = node.run([("TIME",)])
        told = int(seconds) * 1000 + int(microseconds) // 1000
        redis_now = max(redis_now, told)
        # Only what the round trip cannot explain is skew.
        if (skew := max(asked - told, told - now_ms())) > _HOST_SKEW_MS:
            side = "ahead of" if asked > told else "behind"
            problem = f"This host is {skew / 1000:,.0f} s {side} Redis at {node.address}."
            yield warning("clock-skew", problem, _SYNCHRONISE)
    for service, stamp in stamps.items():
        if (skew := stamp - redis_now) > _HOST_SKEW_MS:
            problem = f"A {service} is at least {skew / 1000:,.0f} s ahead of Redis."
            yield warning("clock-skew", problem, _SYNCHRONISE)

    # A note has a timestamp only if that was later than the event's arrival.
    leads = [
        max((note.get("timestamp", 0) for note in notes), default=0) - user.admitted_at
        for user, notes in zip(users, store.logs.last_notes(users), strict=True)
    ]
    early = sorted(lead for lead in leads if lead > _APP_SKEW_MS)
    if len(early) > _APP_SHARE * len(users):
        yield warning(
            "future-events",
            f"{len(early):,} of {len(users):,} recent users have events dated in the future,"
            f" typically by {early[len(early) // 2] / 60_000:,.0f} min.",
            "Check the sender's clock and time zone, or leave timestamp out.",
        )
