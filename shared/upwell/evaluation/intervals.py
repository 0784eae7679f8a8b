"""95% intervals by the percentile bootstrap.

One user's questions are alike, so users are resampled, each with all of their questions.
"""

from dataclasses import dataclass

import numpy as np

from upwell.base.arrays import Array

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    # None where the data set no bound, as with a single user.
    low: float | None
    high: float | None


def resampled_means(values: Array, users: Array, seed: int = 0) -> Array:
    """(questions, columns) to (resamples, columns). Columns share each resample, so they pair."""
    _, owners, sizes = np.unique(users, return_inverse=True, return_counts=True)
    count = len(sizes)
    sums = np.zeros((count, values.shape[1]))
    np.add.at(sums, owners, values)
    random = np.random.default_rng(seed)
    means = np.empty((RESAMPLES if count > 1 else 0, values.shape[1]))
    for row in means:
        drawn = np.bincount(random.integers(count, size=count), minlength=count)
        row[:] = drawn @ sums / (drawn @ sizes)
    return means


def bracket(value: float, resampled: Array) -> Estimate:
    if not len(resampled):
        return Estimate(float(value), None, None)
    ends = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
    low, high = (float(end) if np.isfinite(end) else None for end in ends)
    return Estimate(float(value), low, high)


def mean_estimates(values: Array, users: Array) -> list[Estimate]:
    """The mean of each column of (questions, columns)."""
    pairs = zip(values.mean(axis=0), resampled_means(values, users).T, strict=True)
    return [bracket(mean, resampled) for mean, resampled in pairs]


def resampled_ratios(ours: Array, theirs: Array, users: Array, seed: int = 0) -> Array:
    """Mean over mean, on the same users. A resample in which neither scores is a draw."""
    above, below = resampled_means(np.column_stack([ours, theirs]), users, seed).T
    ratios: Array = np.divide(above, below, out=np.where(above > 0, np.inf, 1.0), where=below > 0)
    return ratios
