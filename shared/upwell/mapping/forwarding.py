"""Puts what a mapping made on the bus, and counts it. The bridge and the webhooks share this."""

from collections import Counter, defaultdict

import orjson

from upwell.bus.base import Bus, Chunk
from upwell.bus.dead_letters import dead_letter
from upwell.mapping.mapper import Outcome, Received
from upwell.schema.messages import Kind, now_ms

MAX_COUNTED_NAMES = 100  # for each mapping and process: senders choose them, and metrics keep them
_ORDER: tuple[Kind, ...] = ("items", "users", "events")
_MESSAGES_A_CALL = 5_000
_counted_names: dict[str, set[str]] = defaultdict(set)


def forward(mapping: str, outcome: Outcome, bus: Bus) -> None:
    """Returns once all of it is durable. Repeating it doubles nothing but dead letters."""
    for kind in _ORDER:
        keyed = [(key, payload) for own, key, payload in outcome.messages if own == kind]
        for start in range(0, len(keyed), _MESSAGES_A_CALL):
            bus.publish(kind, keyed[start : start + _MESSAGES_A_CALL])
    if outcome.rejects:
        bus.bury([_letter(mapping, *reject) for reject in outcome.rejects])


def totals(outcome: Outcome) -> dict[str, int]:
    return {
        "accepted": len(outcome.messages),
        "filtered": outcome.filtered,
        "unmapped": len(outcome.unmapped),
        "rejected": len(outcome.rejects),
    }


def metrics(mapping: str, outcome: Outcome) -> Counter[str]:
    counts = Counter({f"mapped:{mapping}:{name}": n for name, n in totals(outcome).items()})
    counts["rejects:mapping"] = len(outcome.rejects)
    known = _counted_names[mapping]
    for name in (name[:64] for name in outcome.unmapped):
        if len(known) < MAX_COUNTED_NAMES:
            known.add(name)
        counts[f"unmapped:{mapping}:{name if name in known else '(other)'}"] += 1
    return +counts


def _letter(mapping: str, received: Received, reason: str) -> bytes:
    payload, key, topic, partition, offset, time = received
    columns = ([offset], [time or now_ms()], [key], [payload])
    chunk = Chunk("events", f":{partition}", offset, offset + 1, *columns)
    # Under a kind of its own, so that a replay never takes it for a message of Upwell's shape.
    place = {"kind": "mapping", "mapping": mapping, "topic": topic}
    return orjson.dumps(orjson.loads(dead_letter(chunk, 0, reason)) | place)
