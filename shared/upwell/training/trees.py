"""Fits gradient-boosted trees that correct the blend's order of its best candidates."""

from typing import Any, NamedTuple

import numpy as np

from upwell.algorithms.popularity.trending import AGE_COLUMN
from upwell.base.arrays import Array, Arrays, long_kernel
from upwell.ranking.switch import DEPTH, RERANKED, blend, terms_of, tree_inputs
from upwell.training.blends import Blends
from upwell.training.examples import Packed, restricted

_MOST_TREES, _PATIENCE = 120, 20
_PARAMETERS = {
    "learning_rate": 0.12,
    "max_depth": DEPTH,
    "num_leaves": 1 << DEPTH,
    "min_data_in_leaf": 100,
    "min_sum_hessian_in_leaf": 8,
    "lambda_l2": 30,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "use_missing": False,
    "metric": "None",
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class _Lists(NamedTuple):
    """The examples whose answer is among the blend's best."""

    inputs: Array  # (examples * RERANKED, inputs); the last is the blend's score
    answers: Array
    weights: Array

    def chances(self, corrections: Array) -> Array:
        odds = np.exp(self.inputs[:, -1] + corrections).reshape(-1, RERANKED)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def slopes(self, corrections: Array, _: Any) -> tuple[Array, Array]:
        chances = self.chances(corrections)
        curvature = chances * (1 - chances) * self.weights[:, None]
        chances[np.arange(len(chances)), self.answers] -= 1
        return (chances * self.weights[:, None]).ravel(), curvature.ravel()

    def log_chances(self, corrections: Array) -> Array:
        chances = self.chances(corrections)[np.arange(len(self.answers)), self.answers]
        return np.asarray(np.log(chances + 1e-9) * self.weights)


def no_trees() -> Arrays:
    return _as_arrays([])


def fit_trees(blends: Blends, data: Packed, training: Array, validation: Array) -> Arrays:
    """No trees, unless they beat the blend on `validation` by more than chance would."""
    import lightgbm

    shape = (
        blends.sources,
        blends.rows,
        blends.scales[blends.rows],
        blends.new_age,
        blends.weights(),
    )
    seen, held = (_Lists(*_best(data, examples, *shape)) for examples in (training, validation))
    if min(len(seen.answers), len(held.answers)) < 100:
        return no_trees()
    dataset = lightgbm.Dataset(seen.inputs, params=_PARAMETERS)
    booster = lightgbm.train(
        _PARAMETERS | {"objective": seen.slopes},
        dataset,
        _MOST_TREES,
        valid_sets=[dataset.create_valid(held.inputs)],
        feval=lambda corrections, _: ("log chance", held.log_chances(corrections).mean(), True),
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )
    corrections = np.asarray(booster.predict(held.inputs))
    gains = held.log_chances(corrections) - held.log_chances(0 * corrections)
    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
        return no_trees()
    return _as_arrays([tree["tree_structure"] for tree in booster.dump_model()["tree_info"]])


def _as_arrays(roots: list[dict[str, Any]]) -> Arrays:
    inner = (1 << DEPTH) - 1
    splits = np.zeros((len(roots), inner), np.int32)
    thresholds = np.zeros((len(roots), inner), np.float32)
    leaves = np.zeros((len(roots), inner + 1), np.float32)
    for tree, root in enumerate(roots):
        nodes = [root]
        for index in range(inner):
            # A leaf that comes early stands for both its children.
            node = nodes[index]
            splits[tree, index] = node.get("split_feature", 0)
            thresholds[tree, index] = np.clip(node.get("threshold", 0), -1e30, 1e30)
            nodes += (node.get("left_child", node), node.get("right_child", node))
        leaves[tree] = [node["leaf_value"] for node in nodes[inner:]]
    return {"splits": splits, "thresholds": thresholds, "leaves": leaves}


@long_kernel
def _best(
    data: Packed,
    examples: Array,
    sources: int,
    rows: Array,
    scales: Array,
    new_age: float,
    weights: Array,
) -> tuple[Array, Array, Array]:
    width = 2 * len(rows) + data.facts.shape[1] + 1
    inputs = np.zeros((len(examples) * RERANKED, width), np.float32)
    answers, own_weights, count = np.empty(len(examples), np.int64), np.empty(len(examples)), 0
    for example in examples:
        columns, answer = restricted(data, example, sources, rows)
        terms = terms_of(columns, scales)
        blended = blend(terms, columns[AGE_COLUMN], weights[data.situations[example]], new_age)
        top, own = tree_inputs(terms, data.facts[example], blended)
        answers[count], own_weights[count] = -1, data.weights[example]
        for at in range(RERANKED):
            inputs[count * RERANKED + at, -1] = -60  # a short list is padded with no-hopers
            if at < len(top):
                answers[count] = at if top[at] == answer else answers[count]
                for column in range(width):
                    inputs[count * RERANKED + at, column] = own[column, at]
        count += answers[count] >= 0
    return inputs[: count * RERANKED], answers[:count], own_weights[:count]
