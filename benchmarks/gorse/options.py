"""The options of Gorse that the benchmarks vary, and the `recommend` settings that they make."""

from dataclasses import dataclass

NEIGHBOURS, FACTORS, LATEST = "item-to-item/neighbours", "collaborative", "latest"
POPULAR, _TRENDING = "non-personalized/popular", "non-personalized/trending-"
LIKINGS, NO_LIKING = ("view", "like", "bookmark", "comment", "cart", "share", "buy", "rate"), "read"
_FITTING = {
    "fit_period": "1000h",
    "fit_epoch": 100,
    "optimize_trials": 10,
    "early_stopping": {"patience": 10},
}


def trending(half_life_seconds):
    return f"{_TRENDING}{round(half_life_seconds)}"


@dataclass(frozen=True)
class Options:
    sources: tuple[str, ...]  # several are ranked by a factorisation machine
    fallback: str = POPULAR
    context_size: int = 1  # how many of the user's latest items bring their neighbours
    cache_size: int = 100  # the length of every stored list

    @property
    def stores_personal_lists(self):
        return FACTORS in self.sources or len(self.sources) > 1

    def __str__(self):
        sizes = f"context_size {self.context_size}, cache_size {self.cache_size}"
        return f"{' + '.join(self.sources)}, then {self.fallback}; {sizes}"


def settings(served, learned=(), now=0):
    """Serves with one set of options, and also learns what any of `learned` needs.

    `now` is the log's time in epoch seconds: Gorse's own clock is years ahead of it.
    """
    sources = {name for each in (served, *learned) for name in (*each.sources, each.fallback)}
    decayed = "float(sum(feedback, 2 ** ((.Timestamp.Unix() - {}) / {})))"
    scores = {POPULAR: "len(feedback)"} | {
        name: decayed.format(now, name.removeprefix(_TRENDING))
        for name in sorted(sources)
        if name.startswith(_TRENDING)
    }
    return {
        "cache_size": served.cache_size,
        "cache_expire": "1ms",
        "context_size": served.context_size,
        "data_source": {"positive_feedback_types": LIKINGS, "read_feedback_types": [NO_LIKING]},
        "non-personalized": [
            {"name": name.split("/")[1], "score": score} for name, score in scores.items()
        ],
        "item-to-item": [{"name": "neighbours", "type": "users"}] if NEIGHBOURS in sources else [],
        "collaborative": _FITTING | {"type": "mf" if FACTORS in sources else "none"},
        "ranker": _FITTING
        | {
            "type": "fm" if len(served.sources) > 1 else "none",
            "recommenders": served.sources,
            "cache_expire": "1ms",
        },
        "replacement": {"positive_replacement_decay": 1, "read_replacement_decay": 1},
        "fallback": {"recommenders": list(dict.fromkeys([served.fallback, POPULAR]))},
    }
