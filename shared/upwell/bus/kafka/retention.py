"""How long each topic keeps messages, which bounds how long an erased user's data stays."""

from collections.abc import Mapping

from upwell.schema.messages import DEAD_LETTERS

DAY_MS = 86_400_000
ERASED_WITHIN_MS = 30 * DAY_MS
PERSONAL_TOPICS = ("events", "users", DEAD_LETTERS)

# Kafka deletes whole segments, so a message can stay for retention.ms plus segment.ms. Users
# outlive events, so that no event is replayed without the erasure that followed it.
_RETENTION_MS = {"events": 7 * DAY_MS, "items": -1, "users": 28 * DAY_MS, DEAD_LETTERS: 28 * DAY_MS}
_RETENTION_MS_OF_0_1 = {"events": 7 * DAY_MS, "users": -1, DEAD_LETTERS: 30 * DAY_MS}
# Compaction would drop partial updates.
_COMMON = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}


def topic_settings(name: str) -> dict[str, str]:
    rolling = {"segment.ms": str(DAY_MS)} if name in PERSONAL_TOPICS else {}
    return _COMMON | {"retention.ms": str(_RETENTION_MS[name])} | rolling


def is_as_created_by_0_1(name: str, own_settings: Mapping[str, str]) -> bool:
    """`own_settings` are those set on the topic itself. Any difference is an operator's choice."""
    return own_settings == _COMMON | {"retention.ms": str(_RETENTION_MS_OF_0_1[name])}


def longest_stay_ms(settings: Mapping[str, str]) -> float:
    retention = int(settings["retention.ms"])
    if retention < 0 or "delete" not in settings["cleanup.policy"]:
        return float("inf")
    return retention + int(settings.get("segment.ms") or 0)
