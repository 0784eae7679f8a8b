"""The collaborative methods: planted answers, and kernels against plain twins."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from upwell.algorithms.base import Person, Taste
from upwell.algorithms.factor import descent, rbm
from upwell.algorithms.neighbours.neighbourhood import index_of, nearest, transposed
from upwell.algorithms.parts.feedback_matrix import Feedback, ratings_in
from upwell.algorithms.registry import model_module
from upwell.config.methods import KnnSettings
from upwell.feedback.eventlog import EventLog
from upwell.feedback.segments import of_profile
from upwell.feedback.taste import Weighting
from upwell.feedback.training_data import Tagging, TrainingData
from upwell.schema.layout import RATE, RECORD
from upwell.settings import Settings

SINGLES = ["item-knn", "user-knn", "knn-fusion", "biased-mf", "svdpp", "fm", "tensor", "rbm"]
PERSONAL = [*SINGLES, "rating-blend", "svd", "bpr"]
OPTIONS = [
    *(("item-knn", {"similarity": name}) for name in ("pearson", "jaccard", "kl")),
    *(("user-knn", {"similarity": name}) for name in ("pearson", "jaccard", "kl")),
    ("svd", {"centred": True}),
    ("svdpp", {"neighbours": 5}),
]
GROUPS, SIZE = 3, 10
ITEMS = np.arange(GROUPS * SIZE, dtype=np.int32)
EVERYTHING = np.ones(len(ITEMS), np.bool_)
WEIGHTING = Weighting.of(Settings(rating_scale=(1, 5)), [], b"")


def records(items, ratings=None, segments=0):
    log = np.zeros(len(items), RECORD)
    log["item"], log["time"], log["segments"] = items, np.arange(len(items)), segments
    log["type"], log["value"] = (0, np.nan) if ratings is None else (RATE, ratings)
    return log


def data_of(logs, item_count=GROUPS * SIZE, catalogue=()):
    users = np.arange(len(logs))
    owners = users.repeat([len(log) for log in logs])
    log = EventLog.of(np.concatenate(logs), owners, users, 0 * users)
    return log.training_data(len(log), WEIGHTING, item_count, lambda: catalogue)


def fitted(name, data, **options):
    module = model_module(name)
    arrays = module.fit(data, Settings(methods={name.replace("-", "_"): options}), None)
    return arrays and module.Model(arrays)


@cache
def planted(rated):
    """Users take items of their own group; raters also give 1 to some of the next group's."""
    random, logs = np.random.default_rng(0), []
    for user in range(120):
        own, other = ((user + n) % GROUPS * SIZE + random.permutation(SIZE) for n in (0, 1))
        ratings = records([*own[:6], *other[:4]], [5] * 6 + [1] * 4)
        logs.append(ratings if rated else records(own[:6]))
    return data_of(logs)


@cache
def model_of(name, rated):
    return fitted(name, planted(rated))


def taste(items, weight=1.0, **others):
    return Taste(np.array(items, np.int32), np.full(len(items), weight, np.float32), **others)


def predicted(model, log, items=ITEMS, **others):
    return model.predict(Person(log, WEIGHTING, 0, **others), np.array(items, np.int32))


def check_ranking(model):
    for group in range(GROUPS):
        own = group * SIZE + np.arange(3)
        allowed = ~np.isin(ITEMS, own)
        found = model.propose(model.encode(taste(own)), allowed, 5)
        assert (found // SIZE).tolist() == [group] * 5
        assert allowed[found].all()


def check_ratings(model):
    ratings = predicted(model, records([0, 1, 2, 10, 11], [5, 5, 5, 1, 1]))
    assert ratings[3:10].min() > ratings[12:20].max() + 1


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("name", PERSONAL)
def test_it_finds_the_group_and_a_dislike_is_no_like(name, rated):
    model = model_of(name, rated)
    check_ranking(model)
    liked, disliked = (model.encode(taste([0, 1, 2], weight)) for weight in (1, -1))
    assert disliked is None or not len(model.propose(disliked, EVERYTHING, 5))
    after = 0 if disliked is None else model.score(disliked, ITEMS[3:10])
    assert (model.score(liked, ITEMS[3:10]) > after).all()
    assert model.encode(taste([999])) is None or name == "rating-blend"  # `bias` is in it


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_each_option_finds_the_group(name, options):
    check_ranking(fitted(name, planted(False), **options))
    if name != "svd":
        check_ratings(fitted(name, planted(True), **options))


@pytest.mark.parametrize("name", [*SINGLES, "rating-blend"])
def test_it_predicts_the_groups_ratings(name):
    check_ratings(model_of(name, True))


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("name", ["bias", *SINGLES, "rating-blend"])
def test_any_user_and_item_get_a_rating_on_the_scale(name, rated):
    for log in (records([]), records([0]), records([999], [5]), records(ITEMS, [70] * 30)):
        ratings = predicted(model_of(name, rated), log, [0, 999, 0])
        assert ratings.dtype == np.float32
        assert ((ratings >= 1) & (ratings <= 5)).all()
        assert predicted(model_of(name, rated), log, []).shape == (0,)


@pytest.mark.parametrize("name", ["bias", *PERSONAL])
def test_the_smallest_logs_are_fitted_or_declined(name):
    assert fitted(name, data_of([records([])])) is None
    for logs in ([records([0])], [records([0, 1], [5, 5])] * 2, [records([0], [1])]):
        model = fitted(name, data_of(logs, 2))
        query = model and model.encode(taste([0]))
        assert query is None or np.isfinite(model.score(query, ITEMS)).all()
    assert query is None


def test_biases_are_the_ridge_solution():
    random = np.random.default_rng(0)
    logs = [records(random.permutation(8)[:4], random.integers(1, 6, 4)) for _ in range(20)]
    items, values = (np.concatenate(logs)[field] for field in ("item", "value"))
    design = np.hstack([np.eye(20).repeat(4, axis=0), np.eye(8)[items]])
    gram = design.T @ design + np.diag([3] * 20 + [4] * 8)
    biases = np.linalg.solve(gram, design.T @ (values - values.mean()))
    model = fitted("bias", data_of(logs), user_shrinkage=3, item_shrinkage=4)
    ratings = predicted(model, logs[0], range(8))
    np.testing.assert_allclose(ratings, values.mean() + biases[0] + biases[20:], atol=1e-2)


def test_shrinkage_is_learned_from_the_spread_of_the_biases():
    random = np.random.default_rng(0)
    of_items, logs = random.normal(0, 0.4, 500), []
    for of_user in random.normal(0, 0.2, 1000):
        items = random.permutation(500)[:10]
        logs.append(records(items, random.normal(3 + of_user + of_items[items], 0.4)))
    arrays = model_module("bias").fit(data_of(logs, 500), Settings(), None)
    np.testing.assert_allclose(arrays["ratings.shrinkages"], [1, 4], rtol=0.2)


def test_only_the_latest_rating_stands():
    log = np.concatenate([records([7, 8, 7], [5, 4, 1]), records([9])])
    ratings = ratings_in(log, np.array([0, 4]), (1, 5))
    assert (ratings.items.tolist(), ratings.values.tolist()) == ([7, 8], [1, 4])


@pytest.mark.parametrize("name", ["fm", "tensor"])
def test_context_turns_a_rating_and_a_list(name):
    """Everyone likes the first group on a phone and the second at a desk."""
    random, logs = np.random.default_rng(0), []
    contexts = [{"device": "phone"}, {"device": "desk"}]
    segments = np.array([of_profile(b"", context) for context in contexts])
    for _ in range(200):
        items, places = random.permutation(2 * SIZE)[:12], random.integers(2, size=12)
        logs.append(records(items, np.where(items // SIZE == places, 5, 1), segments[places]))
    model = fitted(name, data_of(logs))
    for group, context in enumerate(contexts):
        ratings = predicted(model, logs[0], context=context).reshape(GROUPS, SIZE)
        assert ratings[group].mean() > ratings[1 - group].mean() + 1
        liked = logs[0]["item"][logs[0]["value"] == 5]
        asked = taste(liked, segments=segments[group], person=Person(logs[0], WEIGHTING, 0))
        assert (model.propose(model.encode(asked), EVERYTHING, 3) // SIZE == group).all()


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("name", ["knn-fusion", "fm"])
def test_tags_place_an_item_that_nobody_has_seen(name, applied):
    groups = [*(ITEMS // SIZE), *range(GROUPS)]
    tags = [Tagging(0, item, f"tag{group}") for item, group in enumerate(groups)]
    catalogue = [] if applied else [(each.item, {"tags": [each.tag]}) for each in tags]
    given = (len(groups), planted(False).interactions, lambda: catalogue)
    model = fitted(name, TrainingData(*given, tags=lambda: tags if applied else []))
    unseen = len(ITEMS) + ITEMS[:GROUPS]
    for group in range(GROUPS):
        assert model.score(model.encode(taste([group * SIZE])), unseen).argmax() == group


def test_the_blend_beats_each_of_its_parts():
    """Items' categories explain a part of each rating, and pairs of twin items another."""
    random, count = np.random.default_rng(0), 400
    effects, logs = random.normal(0, 0.6, 8), []
    for _ in range(300):
        pairs = random.choice(count // 2, 8, False, np.r_[[9] * 20, [1] * 180] / 360)
        items = np.ravel([2 * pairs, 2 * pairs + 1], "F")
        ratings = 3 + effects[items % 8] + random.normal(0, 0.7, 8).repeat(2)
        logs.append(random.permutation(records(items, ratings.clip(1, 5))))
    catalogue = [(item, {"categories": [str(item % 8)]}) for item in range(count)]
    data = data_of([log[3:] for log in logs], count, catalogue)

    def error(model):
        errors = [predicted(model, log[3:], log["item"][:3]) - log["value"][:3] for log in logs]
        return np.mean(np.square(errors))

    parts = ["bias", "item-knn", "fm"]
    singles = [error(fitted(name, data)) for name in parts]
    assert error(fitted("rating-blend", data, parts=parts)) < min(singles)


def plain_similarity(x, y, name, rated):
    both = (x != 0) & (y != 0)
    if name == "jaccard":
        return np.sum(x * y > 0) / np.sum((x != 0) | (y != 0))
    if name == "kl":
        return 1 - jensenshannon(*(np.maximum(np.r_[v, -v], 0) for v in (x, y)), base=2) ** 2
    if name == "pearson":
        x, y = (x[both], y[both]) if rated else (x - x.mean(), y - y.mean())
    return x @ y / (np.linalg.norm(x) * np.linalg.norm(y) + 1e-30)


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("name", ["cosine", "pearson", "jaccard", "kl"])
def test_similarities_agree_with_their_definitions(name, rated):
    random = np.random.default_rng(0)
    dense = random.normal(0.5, 1, (12, 20)) * (random.random((12, 20)) < 0.4)
    rows, columns = dense.nonzero()
    entries = (columns.astype(np.int32), dense[rows, columns].astype(np.float32))
    matrix = Feedback(rows.searchsorted(range(13)), *entries, rated)
    index = index_of(transposed(matrix, 20), 12, KnnSettings(similarity=name, shrinkage=2))
    starts, neighbours, similarities = nearest(matrix, index, are_its_rows=True)
    ours = np.zeros((12, 12))
    ours[np.arange(12).repeat(np.diff(starts)), neighbours] = similarities
    plain = np.array([[plain_similarity(x, y, name, rated) for y in dense] for x in dense])
    common = 1.0 * (dense != 0) @ (dense != 0).T * (1 - np.eye(12))
    np.testing.assert_allclose(ours, plain.clip(0) * common / (common + 2), atol=1e-5)


@pytest.mark.parametrize("count", [1, 3, 8, 20])
def test_the_nearest_are_the_most_similar_and_of_equals_the_first(count):
    dense = np.random.default_rng(0).choice([0, 0, 1, 1, -1], (30, 5))
    rows, columns = dense.nonzero()
    entries = (columns.astype(np.int32), dense[rows, columns].astype(np.float32))
    matrix = Feedback(rows.searchsorted(range(31)), *entries, False)

    def neighbours(count):
        index = index_of(transposed(matrix, 5), 30, KnnSettings(neighbours=count))
        starts, found, similarities = nearest(matrix, index)
        return np.split(np.column_stack([found, similarities]), starts[1:-1])

    for chosen, every in zip(neighbours(count), neighbours(30), strict=True):
        expected = sorted(every.tolist(), key=lambda pair: -pair[1])[:count]
        assert sorted(chosen.tolist()) == sorted(expected)


@pytest.mark.parametrize("loss", [descent.SQUARED, descent.LOGISTIC, descent.PAIRWISE])
@pytest.mark.parametrize(("two_way", "three_way"), [(0, 0), (1, 0), (1, 1)])
def test_a_step_of_descent_follows_the_gradient(loss, two_way, three_way):
    """Rows: the item, the random item, their y, the item's label, a context, and the user."""
    start, rate, squared = (
        np.random.default_rng(0).normal(0, 0.4, (7, 4)),
        1e-3,
        loss == descent.SQUARED,
    )

    def plain_loss(table):
        own, context = table[6, :3] + squared * table[2, :3], table[5, :3]
        query = np.append(own * (1 + three_way * context) + two_way * context, 1)
        common = table[6, 3] + table[5, 3] + two_way * own @ context
        liked, other = np.array([table[0] + table[4] / 2, table[1]]) @ query + common
        logistic = np.logaddexp(0, -liked) + np.logaddexp(0, other)
        return ((1 - liked) ** 2 / 2, logistic, np.logaddexp(0, other - liked))[loss]

    nudges = 1e-5 * np.eye(start.size).reshape(-1, *start.shape)
    gradient = [(plain_loss(start + nudge) - plain_loss(start)) / 1e-5 for nudge in nudges]
    ints, floats = (lambda a, t=t: np.array(a, t, order="C") for t in (np.int32, np.float32))
    rows = (floats(start[:6, :3]), floats(start[:6, 3]), floats([1] * 6))
    tables = descent.Tables(*rows, ints([[4], [-1]]), ints([[], []]), floats([[], []]), ints([1]))
    recipe = descent.Recipe(*map(float, (loss, not squared, rate, 0, 0, 0, 1, two_way, three_way)))
    user, entries = floats(start[6:]), (np.array([0, 1]), ints([0]), floats([1]))
    descent.descend(user, entries, ints([[5]]), tables, recipe, np.array([0]), 1, True)
    moved = np.vstack([np.column_stack(tables[:2]), user]) - start
    np.testing.assert_allclose(moved.ravel() / -rate, gradient, atol=5e-3)


def test_a_step_of_the_boltzmann_machine_is_contrastive_divergence():
    start, seen = np.random.default_rng(0).normal(0, 0.5, (4, 3)), np.array([1, -1, 0.5, 2])
    weights, zeros, links = start.astype(np.float32), np.zeros(4, np.float32), start[:, :2]
    entries = (np.array([0, 4]), ITEMS[:4], seen.astype(np.float32))
    rbm._contrast(entries, weights, zeros[:2].copy(), zeros, ITEMS, 0, np.array([0]), 1, 0.1)

    def stepped(sampled):
        dreamt = start[:, 2] + links @ sampled
        awake, asleep = (np.outer(v, np.tanh(v @ links / 2)) for v in (seen, dreamt))
        return links + 0.1 * (awake - asleep)

    samples = [(first, second) for first in (-1, 1) for second in (-1, 1)]
    assert sum(np.allclose(weights[:, :2], stepped(each), atol=1e-5) for each in samples) == 1


@pytest.mark.parametrize("centred", [False, True])
def test_lanczos_agrees_with_a_dense_decomposition(centred):
    starts, items, _ = planted(False).interactions
    dense = np.zeros((len(starts) - 1, len(ITEMS)))
    dense[np.arange(len(dense)).repeat(np.diff(starts)), items] = 1
    means = dense.mean(axis=0) * centred
    basis = np.linalg.svd(dense - means)[2][: GROUPS - centred]
    model = fitted("svd", planted(False), centred=centred, factors=len(basis))
    scores = model.score(model.encode(taste(dense[0].nonzero()[0])), ITEMS)
    np.testing.assert_allclose(scores, (dense[0] - means) @ basis.T @ basis + means, atol=1e-3)
