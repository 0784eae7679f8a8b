"""Lists a second, and their latency at an equal load. Users and items are drawn by event."""

import numpy as np

from benchmarks import load
from benchmarks.baselines import K

_CHECKED = 200


def _paths(side, stream):
    picks = np.random.default_rng(1).integers(len(stream.users), size=20_000)
    return {
        "personal": [side.personal.format(f"u{user}") for user in stream.users[picks]],
        "similar": [side.similar.format(f"i{item}") for item in stream.items[picks]],
    }


def soundness(side, stream):
    """The shares of lists that are full, and that differ from all others and from a stranger's."""
    figures, strangers = {}, tuple(side.ids(side.personal.format("stranger")))
    for name, paths in _paths(side, stream).items():
        lists = [tuple(side.ids(path)) for path in list(dict.fromkeys(paths))[:_CHECKED]]
        figures[f"{name} full"] = np.mean([len(own) == K for own in lists])
        figures[f"{name} distinct"] = len(set(lists) - {strangers}) / len(lists)
        assert figures[f"{name} full"] > 0.9, f"short lists: {figures}"
        assert figures[f"{name} distinct"] > 0.1, f"the same list for all: {figures}"
    return figures


def rates(side, stream, seconds):
    paths = _paths(side, stream)
    return {f"{name} a second": load.flat_out(side.port, paths[name], seconds) for name in paths}


def latency(side, stream, rate, seconds):
    return load.steady(side.port, _paths(side, stream)["personal"], rate, seconds)
