"""Chooses Gorse's options for a log, on the stretch before the questions.

1. Lists that are the same for all, on every fifth question of the stretch: the latest items, and
   popularity with each of `HALF_LIVES` and with none. The best is the fallback from then on.
2. On the questions after the stretch's last refresh: that list alone, and neighbours by common
   users with each of `CONTEXTS`.
3. On the same questions: matrix factorisation, alone and ranked with the fallback by the
   factorisation machine. Both store a list for every user, so `cache_size` is 30, and globo,
   with its many users, goes without.

The factorisation machine learns from reads that are no likings, which these logs hardly have.
Not tried: user-to-user lists, neighbours by tags or embeddings, neighbours as candidates for the
factorisation machine, and Gorse's own search of hyperparameters.
"""

from benchmarks.gorse.options import FACTORS, LATEST, NEIGHBOURS, POPULAR, Options, trending
from benchmarks.gorse.replay import gorse_gains

HALF_LIVES = (0.0005, 0.002, 0.005, 0.02, 0.05)  # shares of the time that the log spans
# Pairs of `context_size` and `cache_size`.
CONTEXTS = (
    (1, 100),
    (3, 100),
    (10, 100),
    (100, 100),
    (3, 20),
    (10, 20),
    (1, 20),
    (3, 10),
    (10, 10),
)
MOST_USERS_FOR_FACTORS = 20_000


def tuned(gorse, stretch):
    """The best options, and the NDCG of each that was tried in steps 2 and 3."""

    def means(part, candidates):
        return {each: gains.mean() for each, gains in gorse_gains(gorse, part, candidates).items()}

    seconds = (stretch.events[-1]["timestamp"] - stretch.events[0]["timestamp"]) / 1000
    common = [LATEST, POPULAR, *(trending(share * seconds) for share in HALF_LIVES)]
    trials = means(stretch.thinned(5), [Options((name,)) for name in common])
    alone = max(trials, key=trials.get)
    (fallback,), last = alone.sources, stretch.from_last_refresh()
    neighbours = [Options((NEIGHBOURS,), fallback, *sizes) for sizes in CONTEXTS]
    factors = [Options(own, fallback, cache_size=30) for own in [(FACTORS,), (FACTORS, fallback)]]
    trials = means(last, [alone, *neighbours])
    if len({event["user_id"] for event in stretch.events}) <= MOST_USERS_FOR_FACTORS:
        trials |= means(last, factors)
    return max(trials, key=trials.get), trials
