"""Learns the switch from a replay of recent traffic, and decides whether it goes live.

The sampled questions are split by time. The earlier part trains the blends and trees, with every
fifth question kept aside to choose the sources and the number of trees. The later part is only
used to compare the result with the switch that is serving, and to score each strategy.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from upwell.base.arrays import Array, Arrays
from upwell.feedback.eventlog import EventLog
from upwell.feedback.training_data import TrainingData
from upwell.ranking import strategies
from upwell.ranking.features import SITUATIONS, SOURCES, source_named
from upwell.ranking.scene import Scene
from upwell.ranking.stages import Turn
from upwell.ranking.switch import Switch, as_bytes
from upwell.training import examples
from upwell.training.blends import Blends
from upwell.training.examples import Notebook, Packed, restricted
from upwell.training.trees import fit_trees

MIN_EXAMPLES = 1000
_HELD_BACK = 0.15
_SCORED = 600  # held-back questions on which every strategy is run
_EPOCHS, _REFIT_STEP = 6, 0.01
_WORTH_KEEPING = 0.003  # in mean log chance: about 0.3% of the answer's chance
_SURE = 3.0  # standard errors; the pruning has already favoured what suits these examples
_ENOUGH = 50  # examples of a situation
_K = 10


def learn_switch(log: EventLog, scene: Scene, data: TrainingData) -> Arrays:
    """`scene` is fresh but for the content model and the serving switch; the replay uses it up."""
    settings, serving = scene.settings, scene.switch
    log = log.part(max(0, len(log) - settings.switch_events), len(log))
    questions, weights = examples.sampled(log, scene, settings.switch_examples)
    if len(questions) < MIN_EXAMPLES:
        verdict = f"{len(questions)} recent examples, and learning needs {MIN_EXAMPLES}"
        return serving.arrays | {"report": as_bytes(serving.report | {"verdict": verdict})}

    earlier = int(len(questions) * (1 - _HELD_BACK))
    later = np.arange(earlier, len(questions))
    scored = set(later[:: len(later) // _SCORED + 1].tolist())
    sources = (*SOURCES, *scene.methods)
    notebook, gains = Notebook(sources), defaultdict[str, dict[int, float]](dict)
    for number, (turn, answer) in enumerate(examples.turns(log, scene, questions, data)):
        notebook.note(turn, answer)
        if number >= earlier:
            ready = [name for name, is_ready in strategies.readiness(scene).items() if is_ready]
            for name in ready if number in scored else [strategies.AUTO]:
                gains[name][number] = _gain(turn, name, answer)

    packed = notebook.packed(weights)
    arrays, learned = _fit(packed, np.arange(earlier), sources)
    gains["new"] = _gains_of(Switch(arrays), learned, packed, later)
    new, current = (_mean(gains[name], later, weights) for name in ("new", strategies.AUTO))
    if goes_live := new >= current:
        gains[strategies.AUTO] = gains[strategies.BLEND] = gains["new"]
    del gains["new"]
    report = (_described(learned, packed, arrays) if goes_live else serving.report) | {
        "verdict": f"the latest switch {'went live' if goes_live else 'was held back'}:"
        f" NDCG@{_K} {new:.4f} against {current:.4f} on {len(later)} later events",
        "examples": len(questions),
        "ndcg": {
            name: _mean(own, np.array(sorted(scored)), weights) for name, own in gains.items()
        },
    }
    return (arrays if goes_live else serving.arrays) | {"report": as_bytes(report)}


def _fit(data: Packed, earlier: Array, sources: tuple[str, ...]) -> tuple[Arrays, Blends]:
    training, validation = earlier[earlier % 5 > 0], earlier[earlier % 5 == 0]
    blends = Blends.untrained(data, training, sources).trained(data, training, _EPOCHS)
    blends = _pruned(blends, data, training, validation)
    follows = _follows_others(blends, data, training, validation)
    blends = blends.trained(data, earlier, _EPOCHS // 2, _REFIT_STEP)
    arrays = {
        "sources": as_bytes(blends.source_names),
        "scales": blends.scales[blends.rows],
        "weights": blends.weights()[stand_ins(data.situations[earlier])],
        "follows": np.array([follows]),
        "new_age": np.array([blends.new_age], np.float32),
    }
    return arrays | fit_trees(blends, data, training, validation), blends


def stand_ins(situations: Array) -> list[int]:
    """A situation that was hardly seen takes the blend of the other length of history."""
    seen, others = np.bincount(situations, minlength=len(SITUATIONS)), (0, 3, 4, 1, 2)
    return [
        other if seen[own] < _ENOUGH <= seen[other] else own for own, other in enumerate(others)
    ]


def _pruned(blends: Blends, data: Packed, training: Array, validation: Array) -> Blends:
    """Try doing without each source, the least missed first."""

    def quality(candidate: Blends) -> float:
        return float(candidate.log_chances(data, validation).mean())

    best = quality(blends)
    alone = {bit: quality(blends.without(bit)) for bit in range(1, len(blends.names))}
    for bit in sorted(alone, key=alone.__getitem__, reverse=True):
        candidate = blends.without(bit)
        if (reached := quality(candidate)) < best - _WORTH_KEEPING:
            # The other sources may be able to stand in for it.
            candidate = candidate.trained(data, training, 1, _REFIT_STEP)
            reached = quality(candidate)
        if reached >= best - _WORTH_KEEPING:
            blends, best = candidate, reached
    return blends


def _follows_others(blends: Blends, data: Packed, training: Array, validation: Array) -> bool:
    """Whether the live personal sources, together, help by more than chance would.

    One that stayed by luck weighs too little to bring anything new into a list.
    """
    deaf = blends
    for bit, name in enumerate(blends.names):
        deaf = deaf.without(bit) if source_named(name).follows_others else deaf
    if deaf.sources == blends.sources:
        return False
    deaf = deaf.trained(data, training, 2, _REFIT_STEP)
    gains = blends.log_chances(data, validation) - deaf.log_chances(data, validation)
    return bool(gains.mean() > _SURE * gains.std() / np.sqrt(len(gains)))


def _gain(turn: Turn, strategy: str, answer: int) -> float:
    listed = strategies.rank(turn, strategy).items.tolist()
    return _discount(listed.index(answer)) if answer in listed else 0.0


def _gains_of(switch: Switch, blends: Blends, data: Packed, numbers: Array) -> dict[int, float]:
    gains, rows = dict.fromkeys(numbers.tolist(), 0.0), blends.rows
    for number in gains:
        columns, answer = restricted(data, number, blends.sources, rows)
        if answer >= 0:
            chances = switch.chances(data.situations[number], data.facts[number], columns)
            ahead = (chances > chances[answer]).sum() + (chances[:answer] == chances[answer]).sum()
            gains[number] = _discount(ahead)
    return gains


def _discount(rank: int) -> float:
    return float(1 / np.log2(rank + 2)) if rank < _K else 0.0


def _mean(gains: dict[int, float], numbers: Array, weights: Array) -> float:
    own = [gains.get(number, 0.0) for number in numbers.tolist()]
    return round(float(np.average(own, weights=weights[numbers])), 5)


def _described(blends: Blends, data: Packed, arrays: Arrays) -> dict[str, Any]:
    """How far the switch leans on each source: its share of the loss from doing without them."""
    situations = {}
    for index, name in enumerate(SITUATIONS):
        own = np.flatnonzero(data.situations == index)
        sample, reliance = own[:: len(own) // 400 + 1], {}
        if len(own):
            whole = blends.log_chances(data, sample).mean()
            for bit, source in enumerate(blends.names):
                if source in blends.source_names:
                    reliance[source] = max(
                        0.0, whole - blends.muted(bit).log_chances(data, sample).mean()
                    )
        total = sum(reliance.values()) or 1
        shares = {source: round(float(loss / total), 3) for source, loss in reliance.items()}
        situations[name] = {"examples": len(own), "reliance": shares}
    return {
        "sources": blends.source_names,
        "dropped": [name for name in blends.names if name not in blends.source_names],
        "trees": len(arrays["splits"]),
        "new_item_age": int(blends.new_age),
        "situations": situations,
    }
