"""The rule-based switch: which signal leads, given what is known of the user and their items."""

from collections.abc import Mapping
from typing import Any

from upwell.pipeline.subject import Subject

_LONG_HISTORY = 5

# The leader's name, and each signal's share. The others break ties and fill what it leaves.
BRANCHES: dict[str, dict[str, float]] = {
    "als": {"als": 1.0, "cooccurrence": 0.9, "content": 0.2, "trending": 0.15},
    "cooccurrence": {"cooccurrence": 1.0, "als": 0.3, "content": 0.2, "trending": 0.1},
    "content": {"content": 1.0, "als": 0.1, "trending": 0.1},
    # Here the personal signals can only push away from what was disliked.
    "trending": {"trending": 1.0, "cooccurrence": 1.0, "content": 0.5, "als": 0.3},
}
SIGNALS = ("cooccurrence", "als", "content", "trending")


def choose(subject: Subject, queries: Mapping[str, Any]) -> str:
    """`queries` holds the signals that know something of the subject's items."""
    if not subject.liked:
        return "trending"
    if subject.liked >= _LONG_HISTORY and "als" in queries:
        return "als"
    return next(name for name in ("cooccurrence", "content", "als", "trending") if name in queries)
