"""NDCG@10 of Upwell's default against tuned Gorse, on four public logs, through both HTTP APIs.

The logs, the 5,000 questions and the five refreshes are those of `benchmarks.accuracy`. Each side
has taken every event before a question when it is asked. At a refresh, Upwell runs `upwell worker
--once` and Gorse one cycle. Gorse is told which events are likings and when each item first
appeared; `tuning` chooses its options. Ranges are paired 95% intervals, from resampling users.
"""

from pathlib import Path

import numpy as np

from benchmarks.accuracy import FOLDER, Log, ranged
from benchmarks.gorse.client import connected
from benchmarks.gorse.replay import Stretch, gorse_gains, upwell_gains
from benchmarks.gorse.tuning import tuned
from upwell.evaluation.intervals import resampled_ratios

LOGS = ("deskdrop", "movietweetings", "online-retail", "globo")


def compare(gorse, folder, seed):
    """One log's figures, and its resampled ratios."""
    log = Log(folder)
    best, trials = tuned(gorse, Stretch.of(log, log.tuning_start, log.start))
    stretch = Stretch.of(log, log.start, log.end)
    theirs, ours = (
        gorse_gains(gorse, stretch, [best])[best],
        upwell_gains(stretch, *log.batches[1:]),
    )
    resampled = resampled_ratios(ours, theirs, stretch.asked("user_id"), seed)
    return {
        "Upwell": ours.mean(),
        "Gorse": theirs.mean(),
        "ratio": ranged(ours.mean() / theirs.mean(), resampled),
        "Gorse in tuning, best first": {
            str(each): trials[each] for each in sorted(trials, key=trials.get, reverse=True)
        },
    }, resampled


def summary(compared):
    figures = {name: own for name, (own, _) in compared.items()}
    ratios = [own["ratio"]["median"] for own in figures.values()]
    resamples = [resampled for _, resampled in compared.values()]
    overall = (np.exp(np.log(each).mean(axis=0)) for each in (ratios, resamples))
    return figures | {"geometric mean": ranged(*overall)}


def measure(folder=FOLDER, logs=LOGS):
    with connected() as gorse:
        return summary(
            {name: compare(gorse, Path(folder) / name, seed) for seed, name in enumerate(logs)}
        )
