import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from upwell.algorithms.base import Taste
from upwell.algorithms.factor import als
from upwell.algorithms.factor.least_squares import solve_rows
from upwell.algorithms.parts.vectors import BUDGET, VectorIndex, index_vectors, read_only
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.settings import Settings

quick = hypothesis_settings(max_examples=30, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """The dense twins solve many small systems, which threads only slow down."""
    with threadpool_limits(1, "blas"):
        yield


def training(weights):
    matrix = csr_array(np.asarray(weights, np.float32))
    entries = Interactions(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    return TrainingData(matrix.shape[1], entries, tuple)


def fit(weights, previous=None, **options):
    return als.fit(training(weights), Settings(als=options), previous)


def taste(weights):
    return Taste(np.array(list(weights), np.int32), np.array(list(weights.values()), np.float32))


def scores(arrays, weights, items):
    model = als.Model(arrays)
    return model.score(model.encode(taste(weights)), np.array(items, np.int32))


def toy(groups=2):
    """Five users and four items to a group. Each user has all of the group's items but one."""
    return np.kron(np.eye(groups), 1 - np.eye(4)[np.arange(5) % 4])


def planted(users, items, groups, share, seed=0):
    """User u and item i belong together when they are equal modulo `groups`."""
    random = np.random.default_rng(seed)
    together = np.arange(users)[:, None] % groups == np.arange(items) % groups
    chosen = random.random((users, items)) < np.where(together, share, share / 100)
    return chosen * random.choice([1, 1, 3, 5], (users, items))


def item_vectors(arrays):
    return VectorIndex(arrays).by_item().astype(float) * arrays["scales"]


def plain_user(items, weights, regularization, confidence):
    """The textbook's dense solve, over every item."""
    confidences = 1 + confidence * np.abs(weights)
    system = items.T * confidences @ items + regularization * np.eye(items.shape[1])
    return np.linalg.solve(system, items.T @ (confidences * np.sign(weights)))


def constants(weights):
    settings = Settings().als
    return als.regularization_for(np.count_nonzero(weights), settings), settings.confidence


def plain_loss(weights, items):
    regularization, confidence = constants(weights)
    users = np.array([plain_user(items, row, regularization, confidence) for row in weights])
    errors = (1 + confidence * np.abs(weights)) * (np.sign(weights) - users @ items.T) ** 2
    return errors.sum() + regularization * ((users**2).sum() + (items**2).sum())


@pytest.mark.parametrize("groups", [2, 3])
@pytest.mark.parametrize("weight", [1, 5, 15])
def test_the_hidden_item_comes_first_on_a_toy_log(groups, weight):
    model = als.Model(fit(toy(groups) * weight))
    for hidden in range(4 * groups):
        seen = [item for item in range(4 * groups) if item // 4 == hidden // 4 and item != hidden]
        allowed = ~np.isin(np.arange(4 * groups), seen)
        query = model.encode(taste(dict.fromkeys(seen, weight)))
        proposed = model.propose(query, allowed, 2)
        first, second = model.score(query, proposed)
        assert proposed[0] == hidden
        assert first > second + 0.3


def test_training_reaches_the_loss_of_the_textbook_algorithm():
    weights = planted(120, 60, 4, 0.5) * np.random.default_rng(1).choice([1, 1, 1, -1], (120, 60))
    items = np.random.default_rng(0).normal(size=(60, 6))
    for _ in range(40):
        users = np.array([plain_user(items, row, *constants(weights)) for row in weights])
        items = np.array([plain_user(users, row, *constants(weights)) for row in weights.T])
    ours = item_vectors(fit(weights, factors=6, iterations=40))
    assert plain_loss(weights, ours) < 1.01 * plain_loss(weights, items)


@pytest.fixture(scope="module")
def shop():
    weights = planted(400, 200, 8, 0.4)
    return weights, fit(weights)


@quick
@given(st.dictionaries(st.integers(0, 199), st.sampled_from([-3, 0.1, 1, 5, 15]), min_size=1))
def test_folding_in_agrees_with_a_dense_solve(shop, liked):
    weights, arrays = shop
    row = np.zeros(200)
    row[list(liked)] = list(liked.values())
    items = item_vectors(arrays)
    expected = items @ plain_user(items, row, *constants(weights))
    assert scores(arrays, liked, range(200)) == pytest.approx(expected, abs=2e-3)


@quick
@given(seeds, st.integers(2, 70), st.sampled_from([1.0, 1.4]))
def test_rows_move_their_stride_towards_the_dense_solution(seed, factors, stride):
    random = np.random.default_rng(seed)
    fixed = read_only(random.normal(0, 0.1, (12, factors)).astype(np.float32))
    weights = random.choice([0, 0, 1, 5, -3], (6, 12))
    start = random.normal(size=(6, factors)).astype(np.float32)
    vectors = start.copy()
    solve_rows(vectors, *training(weights).interactions, 2.0, fixed, 30, stride)
    for row, before, after in zip(weights, start, vectors, strict=True):
        system = np.eye(factors) + fixed.T * (2 * abs(row)) @ fixed
        solution = np.linalg.solve(system, fixed.T @ (np.sign(row) + 2 * row))
        assert after == pytest.approx(before + stride * (solution - before), abs=5e-3)


def test_weight_pulls_and_a_negative_weight_pushes_away(shop):
    _, arrays = shop
    neighbours = range(9, 200, 8)
    disliked, unseen, viewed, bought = (
        scores(arrays, {0: 1, 1: weight}, neighbours).mean() for weight in (-3, 0, 1, 5)
    )
    assert disliked < min(unseen, 0) <= unseen < viewed < bought


def test_dislikes_in_the_log_push_away():
    weights = toy()
    weights[:5, 4] = -3
    assert scores(fit(weights), {0: 1, 1: 1}, [4])[0] < -0.3


def test_a_taste_of_dislikes_scores_but_proposes_nothing(shop):
    model = als.Model(shop[1])
    query = model.encode(taste({0: -3, 8: -3}))
    assert model.score(query, np.arange(16, 200, 8, dtype=np.int32)).mean() < 0
    assert len(model.propose(query, np.ones(200, bool), 10)) == 0


def test_unknown_items_tell_nothing_and_score_nothing():
    arrays = fit(np.pad(toy(), ((0, 1), (0, 1))))
    model = als.Model(arrays)
    assert model.encode(taste({})) is None
    assert model.encode(taste({8: 1, 9: 1, 10**6: 5})) is None
    assert list(scores(arrays, {0: 1, 99: 5}, [8, 99, 1])) == [0, 0, *scores(arrays, {0: 1}, [1])]
    query = model.encode(taste({0: 1}))
    assert sorted(model.propose(query, np.ones(99, bool), 20)) == list(range(8))
    assert sorted(model.propose(query, np.ones(2, bool), 20)) == [0, 1]


@pytest.mark.parametrize("weights", [np.zeros((0, 0)), np.zeros((3, 3)), -toy()])
def test_there_is_nothing_to_learn_without_a_liking(weights):
    assert fit(weights) is None


def test_one_event_is_enough():
    assert scores(fit([[1]]), {0: 1}, [0])[0] > 0.5


def test_fitting_is_repeatable_and_leaves_its_input_alone(shop):
    weights, arrays = shop
    previous = {name: read_only(array) for name, array in arrays.items()}
    once, again = fit(weights, previous), fit(weights, previous)
    assert all(once[name].tobytes() == again[name].tobytes() for name in arrays)


def test_a_short_warm_refresh_matches_full_training_and_learns_new_items():
    weights = planted(2400, 1000, 10, 0.45)
    before = fit(weights[:2300, :980], factors=10)
    warm, hasty = fit(weights, before, factors=10), fit(weights, factors=10, iterations=2)
    cold_loss, warm_loss, hasty_loss = (
        plain_loss(weights, item_vectors(arrays))
        for arrays in (fit(weights, factors=10), warm, hasty)
    )
    assert warm_loss < 1.01 * cold_loss < hasty_loss
    assert scores(warm, {3: 1, 13: 1}, range(990, 1000)).argmax() == 3


@pytest.mark.parametrize(("before", "after"), [(2, 4), (4, 2), (1, 2)])
def test_a_refresh_survives_a_change_in_factors_and_items(before, after):
    arrays = fit(toy(after), fit(toy(before)), factors=after)
    assert arrays["vectors"].shape == (4 * after, after)
    found = scores(arrays, {4: 1, 5: 1}, range(4 * after))
    assert list(np.flatnonzero(found > 0.3)) == [4, 5, 6, 7]


@quick
@given(seeds, st.integers(1, BUDGET), st.floats(0, 1), st.integers(0, 60))
def test_search_is_exact_in_a_small_catalogue(seed, size, share, count):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(size, 9)).astype(np.float32)
    query, allowed = random.normal(size=9).astype(np.float32), random.random(size) < share
    index = VectorIndex(index_vectors(vectors))
    products = vectors @ query
    found = index.search(query, allowed, count)
    assert allowed[found].all()
    assert products[found] == pytest.approx(-np.sort(-products[allowed])[:count], abs=1e-5)
    assert index.score(query, found) == pytest.approx(products[found], abs=1e-5)


@pytest.mark.parametrize("share", [1, 0.01])
def test_search_finds_most_of_the_best_in_a_large_catalogue(share):
    random = np.random.default_rng(0)
    topics = random.normal(size=(50, 32))
    vectors = topics[random.integers(50, size=40_000)] + random.normal(0, 0.5, (40_000, 32))
    vectors = (vectors * random.lognormal(0, 0.7, (40_000, 1))).astype(np.float32)
    index, allowed = VectorIndex(index_vectors(vectors)), random.random(40_000) < share
    recalls = []
    for query in vectors[:30]:
        found = index.search(query, allowed, 50)
        assert len(set(found)) == 50
        assert allowed[found].all()
        exact = np.argsort(np.where(allowed, -vectors @ query, np.inf))[:20]
        recalls.append(np.isin(exact, found).mean())
    assert np.mean(recalls) > 0.9


def test_search_copes_with_identical_vectors():
    index = VectorIndex(index_vectors(np.ones((3 * BUDGET, 4), np.float32)))
    found = index.search(np.ones(4, np.float32), np.ones(3 * BUDGET, bool), 2 * BUDGET)
    assert len(set(found)) == 2 * BUDGET
