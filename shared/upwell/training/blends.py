"""Fits the switch's linear blends: a softmax over each example's candidates, by Adam.

A weight is the sum of a shared part, a part for the situation and a part for new items. The last
two are held near 0, so a situation with few examples borrows from the others.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from upwell.algorithms.popularity.trending import AGE_COLUMN
from upwell.base.arrays import Array, Scores, kernel, long_kernel
from upwell.ranking.features import SITUATIONS, source_named
from upwell.ranking.switch import blend, softmax, terms_of
from upwell.training.examples import Packed, restricted

_SCALE_QUANTILE = 0.15
_BATCH = 32
_STEP = 0.04
_SHARED_PENALTY, _OWN_PENALTY = 3.0, 30.0
_MISS = 1e-3  # the chance credited when the answer was not a candidate
_NEW_ITEMS = len(SITUATIONS) + 1  # the row of `parts` for them; row 0 is shared


@cache
def _column_bits(names: tuple[str, ...]) -> Array:
    return np.repeat(range(len(names)), [source_named(name).width for name in names])


@dataclass(frozen=True)
class Blends:
    names: tuple[str, ...]  # of the sources that were noted
    sources: int  # a bit for each source in use
    scales: Scores  # these and `spreads` cover every source
    spreads: Scores  # of each term; steps and penalties are in these units
    new_age: float
    parts: Array  # float32 (2 + situations, terms)

    @classmethod
    def untrained(cls, data: Packed, examples: Array, names: tuple[str, ...]) -> "Blends":
        everything, rows = (1 << len(names)) - 1, np.arange(len(_column_bits(names)))
        drawn = [
            restricted(data, e, everything, rows) for e in examples[:: len(examples) // 500 + 1]
        ]
        sample = [columns for columns, _ in drawn]
        sizes = np.abs(np.hstack(sample))
        scales = np.array(
            [np.quantile(row[row > 0], _SCALE_QUANTILE) if row.any() else 1 for row in sizes],
            np.float32,
        )
        terms = [terms_of(columns, scales) for columns in sample if columns.size]
        centred = np.hstack([own - own.mean(axis=1, keepdims=True) for own in terms])
        spreads = np.maximum(centred.std(axis=1), 0.1).astype(np.float32)
        ages = [columns[AGE_COLUMN, answer] for columns, answer in drawn if answer >= 0]
        parts = np.zeros((_NEW_ITEMS + 1, len(spreads)), np.float32)
        return cls(names, everything, scales, spreads, float(np.quantile(ages or [0], 0.25)), parts)

    def without(self, bit: int) -> "Blends":
        return replace(self, sources=self.sources & ~(1 << bit))

    def muted(self, bit: int) -> "Blends":
        """The source still proposes, but its columns count for nothing."""
        return replace(self, parts=self.parts * (np.repeat(_column_bits(self.names), 2) != bit))

    @property
    def source_names(self) -> list[str]:
        return [name for bit, name in enumerate(self.names) if self.sources >> bit & 1]

    @property
    def rows(self) -> Array:
        """The columns of the sources in use."""
        return np.flatnonzero(self.sources >> _column_bits(self.names) & 1)

    @property
    def terms(self) -> Array:
        return np.asarray((2 * self.rows[:, None] + (0, 1)).ravel())

    def weights(self) -> Array:
        """As they are served."""
        parts, spreads = self.parts[:, self.terms].copy(), self.spreads[self.terms]
        return np.array(
            [_weights(parts, situation, spreads) for situation in range(len(SITUATIONS))]
        )

    def trained(self, data: Packed, examples: Array, epochs: int, step: float = _STEP) -> "Blends":
        random, parts = np.random.default_rng(0), self.parts.copy()
        order = np.concatenate([random.permutation(examples) for _ in range(epochs)])
        own = np.ascontiguousarray(parts[:, self.terms])
        shape = (self.sources, self.rows, self.scales[self.rows], self.new_age)
        _descend(data, order, len(examples), *shape, self.spreads[self.terms], own, step)
        parts[:, self.terms] = own
        return replace(self, parts=parts)

    def log_chances(self, data: Packed, examples: Array) -> Array:
        """Of each example's answer, times the example's weight."""
        shape = (self.sources, self.rows, self.scales[self.rows], self.new_age)
        return _log_chances(data, examples, *shape, self.weights())


@kernel
def _weights(parts: Array, situation: int, spreads: Scores) -> Array:
    weights = np.empty((2, len(spreads)), np.float32)
    for term in range(len(spreads)):
        weights[0, term] = (parts[0, term] + parts[1 + situation, term]) / spreads[term]
        weights[1, term] = weights[0, term] + parts[_NEW_ITEMS, term] / spreads[term]
    return weights


@long_kernel
def _log_chances(
    data: Packed,
    examples: Array,
    sources: int,
    rows: Array,
    scales: Scores,
    new_age: float,
    weights: Array,
) -> Array:
    found = np.empty(len(examples))
    for at, example in enumerate(examples):
        columns, answer = restricted(data, example, sources, rows)
        chance = _MISS
        if answer >= 0:
            own = weights[data.situations[example]]
            chance += softmax(blend(terms_of(columns, scales), columns[AGE_COLUMN], own, new_age))[
                answer
            ]
        found[at] = np.log(chance) * data.weights[example]
    return found


@long_kernel
def _descend(
    data: Packed,
    order: Array,
    size: int,
    sources: int,
    rows: Array,
    scales: Scores,
    new_age: float,
    spreads: Scores,
    parts: Array,
    step: float,
) -> None:
    gradient, mean, square = np.zeros_like(parts), np.zeros_like(parts), np.zeros_like(parts)
    for done, example in enumerate(order):
        columns, answer = restricted(data, example, sources, rows)
        if answer >= 0:
            situation, ages, terms = (
                data.situations[example],
                columns[AGE_COLUMN],
                terms_of(columns, scales),
            )
            errors = softmax(blend(terms, ages, _weights(parts, situation, spreads), new_age))
            errors[answer] -= 1
            for term in range(len(terms)):
                total = of_new = np.float32(0)
                for at in range(len(errors)):
                    slope = errors[at] * terms[term, at]
                    total += slope
                    of_new += slope * np.float32((ages[at] > 0) & (ages[at] < new_age))
                factor = data.weights[example] / spreads[term]
                gradient[0, term] += factor * total
                gradient[1 + situation, term] += factor * total
                gradient[_NEW_ITEMS, term] += factor * of_new
        if done % _BATCH == _BATCH - 1:
            steps = done // _BATCH + 1
            rate = step * (1 - done / len(order)) * np.sqrt(1 - 0.99**steps) / (1 - 0.9**steps)
            for part in range(len(parts)):
                penalty = (_OWN_PENALTY if part else _SHARED_PENALTY) / size
                for term in range(parts.shape[1]):
                    slope = gradient[part, term] / _BATCH + penalty * parts[part, term]
                    mean[part, term] += 0.1 * (slope - mean[part, term])
                    square[part, term] += 0.01 * (slope * slope - square[part, term])
                    size_of_step = (
                        rate * (0.3 if part else 1) / (np.sqrt(square[part, term]) + 1e-3)
                    )
                    parts[part, term] -= size_of_step * mean[part, term]
                    gradient[part, term] = 0
