"""The rule-based switch: which signal leads, given what is known of the user and their items.

It serves until a learned switch does better, and always for the items that go with an item.
"""

from upwell.ranking.sheep import is_black_sheep
from upwell.ranking.stages import Ranked, Turn, blended

_LONG_HISTORY = 5

# The leader's name, and each signal's share. The others break ties and fill what it leaves.
_BRANCHES: dict[str, dict[str, float]] = {
    "als": {"als": 1.0, "cooccurrence": 1.0, "content": 0.2, "trending": 0.15},
    "cooccurrence": {"cooccurrence": 1.0, "als": 0.3, "content": 0.2, "trending": 0.1},
    "content": {"content": 1.0, "als": 0.1, "trending": 0.1},
    "interests": {"interests": 1.0, "segment": 0.2, "trending": 0.15},
    # Here the personal signals can only push away from what was disliked.
    "trending": {"trending": 1.0, "segment": 1.5, "cooccurrence": 1.0, "content": 0.5, "als": 0.3},
}


def by_rules(turn: Turn) -> Ranked:
    branch = _leader(turn)
    return blended(turn, branch, _BRANCHES[branch])


def _leader(turn: Turn) -> str:
    if not turn.subject.liked:
        return "interests" if turn.knows("interests") else "trending"
    if is_black_sheep(turn) and turn.knows("content"):
        return "content"
    if turn.subject.liked >= _LONG_HISTORY and turn.query("als") is not None:
        return "als"
    return next(filter(turn.knows, ("cooccurrence", "content", "als")), "trending")
