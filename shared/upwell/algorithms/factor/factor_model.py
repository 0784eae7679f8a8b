"""Fits and serves the models that `descent` can train.

The arrays are the fields of `Tables`, and

    recipe    float64 (9,)         a `Recipe`
    contexts  int32   (contexts,)  sorted; the last rows of the tables are theirs
    index.*                        of likes: a `VectorIndex` over each item's Q and bias
"""

from typing import NamedTuple

import numpy as np

from upwell.algorithms.factor import descent
from upwell.algorithms.factor.bias import without_biases
from upwell.algorithms.factor.descent import (
    LABEL_SHARE,
    Pool,
    Recipe,
    Tables,
    descend,
    epochs_for,
    penalty_for,
)
from upwell.algorithms.factor.situations import contexts_of
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Training
from upwell.algorithms.parts.model_arrays import by_item, part_of, places_in, within
from upwell.algorithms.parts.vectors import VectorIndex, index_vectors
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores
from upwell.config.methods import DescentSettings, FactorSettings
from upwell.errors import UpwellError

_FIRST_SIZE = 0.1  # of a factor
_RANKING_BIAS_PENALTY = 0.5
_SHARED_POWER = 0.6  # a label or context touches many scores, so its penalty grows with its steps
_CONTEXT_ENTRIES = 5  # a context counts if it has this many, and lacks this many
_FOLD_IN_STEPS, _FOLD_IN_EPOCHS = 400, (6, 30)


def _recipe(feedback: Feedback, own: DescentSettings, baseline: Arrays) -> Recipe:
    entries = len(feedback.items)
    if feedback.rated and isinstance(own, FactorSettings):
        penalty = penalty_for(entries, own.regularization)
        return Recipe(descent.SQUARED, 0, own.learning_rate, penalty, *baseline["shrinkages"])
    loss = (descent.LOGISTIC, own.negatives) if isinstance(own, FactorSettings) else None
    return Recipe(
        *(loss or (descent.PAIRWISE, 1)),
        rate=descent.RANKING_PACE * own.learning_rate,
        penalty=penalty_for(entries, own.ranking_regularization),
        user_bias_penalty=_RANKING_BIAS_PENALTY,
        item_bias_penalty=_RANKING_BIAS_PENALTY,
    )


def _context_rows(situations: Array | None, entries: int, known: Items, rows: int) -> Array:
    if situations is None or not len(known):
        return np.empty((entries, 0), np.int32)
    places, found = places_in(known, contexts_of(situations))
    return np.where(found, rows - len(known) + places, -1).astype(np.int32)


def _telling_contexts(feedback: Feedback, recipe: Recipe) -> tuple[Items, Array]:
    """The contexts that get a row, ascending, and how many entries each has."""
    seen = np.empty(0, np.int64)
    if recipe.two_way and feedback.situations is not None:
        seen = np.bincount(contexts_of(feedback.situations).ravel())
    telling = np.minimum(seen, len(feedback.items) - seen) >= _CONTEXT_ENTRIES
    telling[:1] = False  # 0 stands for no segment
    return np.flatnonzero(telling).astype(np.int32), seen[telling]


def _untrained(
    counts: Array,
    pool: Pool,
    recipe: Recipe,
    factors: int,
    labels: Array,
    links: Array,
    context_counts: Array,
    random: np.random.Generator,
) -> Tables:
    """`counts` is each item's entries."""
    item_steps = counts + pool.chances * recipe.draws * counts.sum()
    y_steps = counts if recipe.implicit else counts[:0]
    carriers, places = np.nonzero(labels >= 0)
    label_steps = np.bincount(labels[carriers, places], item_steps[carriers])
    shared_steps = np.append(label_steps, context_counts) ** _SHARED_POWER
    steps = np.concatenate([item_steps, y_steps, shared_steps])

    vectors = (random.random((len(steps), factors), np.float32) - 0.5) * 3 * _FIRST_SIZE
    vectors[steps == 0] = 0
    return Tables(
        vectors,
        biases=np.zeros(len(steps), np.float32),
        shares=(1 / np.maximum(steps, 1)).astype(np.float32),
        labels=np.where(labels < 0, -1, labels + len(item_steps) + len(y_steps)),
        links=links,
        link_weights=np.zeros(links.shape, np.float32),
        pool=pool.items,
    )


def learn_factors(
    feedback: Feedback,
    training: Training,
    own: DescentSettings,
    labels: Array | None = None,
    links: Array | None = None,
    **terms: float,
) -> Arrays:
    """`terms` are those of a `Recipe`. `labels` are numbered from 0."""
    baseline = without_biases(feedback, training)[1]
    recipe = Recipe(*map(float, _recipe(feedback, own, baseline)._replace(**terms)))
    random, entries, item_count = np.random.default_rng(0), len(feedback.items), training.item_count
    nothing = np.empty((item_count, 0), np.int32)
    labels, links = (nothing if each is None else each for each in (labels, links))
    counts = np.bincount(feedback.items, minlength=item_count)
    pool, (known, context_counts) = Pool.of(counts), _telling_contexts(feedback, recipe)
    tables = _untrained(counts, pool, recipe, own.factors, labels, links, context_counts, random)
    users = np.zeros((len(feedback.counts), own.factors + 1), np.float32)
    if feedback.rated:
        tables.biases[:item_count] = baseline["biases"]
        users[:, -1] = _user_biases(feedback, tables, recipe)

    contexts = _context_rows(feedback.situations, entries, known, len(tables.biases))
    order, epochs = random.permutation(len(users)), epochs_for(entries, own.epochs)
    descend(users, feedback[:3], contexts, tables, recipe, order, epochs, True)
    if not np.isfinite(tables.vectors).all():
        raise UpwellError("Training diverged. Lower this method's learning_rate.")

    arrays = tables._asdict() | {"recipe": np.array(recipe), "contexts": known}
    if feedback.rated:
        return arrays
    sides = _item_sides(tables, np.arange(item_count, dtype=np.int32))
    sides[:, -1] += pool.odds
    return arrays | within("index", index_vectors(sides))


def _user_biases(ratings: Feedback, tables: Tables, recipe: Recipe) -> Array:
    """Where descent starts: a user with few ratings takes too few steps to get there."""
    left, counts = ratings.values - tables.biases[ratings.items], ratings.counts
    return np.asarray(
        np.bincount(ratings.users, left, len(counts)) / (counts + recipe.user_bias_penalty)
    )


def _item_sides(tables: Tables, items: Items) -> Array:
    """float32 (items, factors + 1): each one's Q, then its bias; 0 for an unknown item."""
    known = items < len(tables.labels)
    rows = items * known
    sides = np.column_stack([tables.vectors[rows], tables.biases[rows]])
    if tables.labels.shape[1]:
        labels = tables.labels[rows]
        shares = (labels >= 0) * np.float32(LABEL_SHARE)
        sides[:, :-1] += np.einsum("il,ilf->if", shares, tables.vectors[labels])
        sides[:, -1] += (shares * tables.biases[labels]).sum(axis=1)
    return np.asarray(sides * known[:, None])


class Query(NamedTuple):
    vector: Scores  # to multiply an item's side
    common: float  # what every item's score shares
    history: Feedback


class Factors:
    def __init__(self, arrays: Arrays) -> None:
        self._tables = Tables(*(arrays[name] for name in Tables._fields))
        self._recipe, self._contexts = Recipe(*arrays["recipe"].tolist()), arrays["contexts"]
        self._known = np.zeros(len(self._tables.labels), np.bool_)
        self._known[self._tables.pool] = True
        self._known |= (self._tables.labels >= 0).any(axis=1)
        if index := part_of("index", arrays):
            self._index = VectorIndex(index)

    def _rows(self, situations: Array | None, entries: int) -> Array:
        return _context_rows(situations, entries, self._contexts, len(self._tables.biases))

    def _query(self, history: Feedback, now: Array) -> Query:
        tables, recipe = self._tables, self._recipe
        if not (known := history.items < len(self._known)).all():
            history = history.only(known)
        count, user = len(history.items), np.zeros((1, tables.vectors.shape[1] + 1), np.float32)
        if count:
            if history.rated:
                user[:, -1] = _user_biases(history, tables, recipe)
            fewest, most = _FOLD_IN_EPOCHS
            epochs = min(most, max(fewest, _FOLD_IN_STEPS // count))
            contexts, order = self._rows(history.situations, count), np.zeros(1, np.int64)
            descend(user, history[:3], contexts, tables, recipe, order, epochs, False)
        vector, common = user[0], float(user[0, -1])
        own, vector[-1] = vector[:-1], 1
        if count and recipe.implicit:
            weights = np.ones_like(history.values) if history.rated else history.values
            own += weights @ tables.vectors[len(self._known) + history.items] / count**0.5
        if len(self._contexts):
            rows = self._rows(now, 1)
            rows = rows[rows >= 0]
            context = tables.vectors[rows].sum(axis=0)
            common += tables.biases[rows].sum() + recipe.two_way * (own @ context)
            own += (recipe.three_way * own + recipe.two_way) * context
        return Query(vector, common, history)

    def _linked(self, history: Feedback, items: Items) -> Array | int:
        tables = self._tables
        if not tables.links.shape[1] or not len(history.items):
            return 0
        said = history.values - history.rated * tables.biases[history.items]
        order, links = history.items.argsort(), by_item(tables.links, items, -1)
        places = order.take(history.items.searchsorted(links, sorter=order), mode="clip")
        terms = (
            (history.items[places] == links) * said[places] * by_item(tables.link_weights, items)
        )
        return np.asarray(terms.sum(axis=1) / len(order) ** 0.5)

    def fold_in(self, history: Feedback, now: Array) -> Query | None:
        placed = self._recipe.two_way and (self._rows(now, 1)[0, :-1] >= 0).any()
        if placed or by_item(self._known, history.items).any():
            return self._query(history, now)
        return None

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        if not self._tables.links.shape[1]:
            return self._index.search(query.vector, allowed, count)
        items = self._index.search(query.vector, allowed, 3 * count)
        return items[np.argsort(-self.score(query, items), kind="stable")[:count]]

    def score(self, query: Query, items: Items) -> Scores:
        scores = self._index.score(query.vector, items)
        scores += self._linked(query.history, items)
        return scores

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        vector, common, history = self._query(history, now)
        sides = _item_sides(self._tables, items)
        return np.asarray(common + sides @ vector + self._linked(history, items))
