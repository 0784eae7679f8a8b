"""Replays recent traffic and notes, before each sampled event, what the sources said."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from upwell.algorithms.registry import METHODS, model_module
from upwell.base.arrays import Array, Arrays, kernel, numbered
from upwell.feedback.eventlog import EventLog
from upwell.feedback.training_data import TrainingData
from upwell.ranking.features import facts_of, gathered, situation_of, source_named
from upwell.ranking.scene import Scene
from upwell.ranking.stages import Turn, leaving_out
from upwell.training.replay import Replay

_WINDOW_SHARE = 0.4  # of the log, so that the rest has warmed the counts and the models
_WINDOW_EVENTS = 200_000
_REFITS = 4
_LEARNED_FROM_EVENTS = ("als", "ease")
_MAX_WEIGHT = 10.0
_LIST_LENGTH = 10


class Packed(NamedTuple):
    """Examples end to end."""

    columns: Array  # each example's (columns, candidates), as the high halves of float32s
    proposers: Array  # by candidate: a bit for each source that proposed it
    starts: Array  # in candidates
    answers: Array  # the index of the chosen item among the candidates, or -1
    situations: Array
    facts: Array
    weights: Array


class Notebook:
    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = list(map(source_named, sources))
        self._columns, self._proposers = bytearray(), bytearray()
        self._notes: list[tuple[int, int, int, Array]] = []

    def note(self, turn: Turn, answer: int) -> None:
        candidates, columns, proposals = gathered(turn, self._sources)
        bits = np.repeat(1 << np.arange(len(proposals)), list(map(len, proposals)))
        proposers = np.bincount(numbered(np.concatenate(proposals)), bits)
        self._proposers += proposers.astype(np.int64).tobytes()
        self._columns += (columns.view(np.uint32) + 0x8000 >> 16).astype(np.uint16).tobytes()
        index = int(next(iter(np.flatnonzero(candidates == answer)), -1))
        self._notes.append(
            (len(candidates), index, situation_of(turn.subject), facts_of(turn.subject))
        )

    def packed(self, weights: Array) -> Packed:
        lengths, answers, situations, facts = map(np.array, zip(*self._notes, strict=True))
        columns, proposers = (
            np.frombuffer(self._columns, np.uint16),
            np.frombuffer(self._proposers, np.int64),
        )
        starts = np.append(0, lengths.cumsum())
        return Packed(
            columns, proposers, starts, answers, situations, facts, weights / weights.mean()
        )


def sampled(log: EventLog, scene: Scene, limit: int) -> tuple[Array, Array]:
    """Recent questions, and the weight of each: all that its user went on to do with the item.

    So a view that led to a buy counts for more than a view.
    """
    questions = log.questions(scene.weighting)
    start = len(log) - min(int(_WINDOW_SHARE * len(log)), _WINDOW_EVENTS)
    questions = questions[questions >= start]
    if len(questions) > limit:
        questions = questions[np.linspace(0, len(questions) - 1, limit).astype(int)]
    keys = log.first_acts.astype(np.int64) << 16 | log.column("type")
    _, once = np.unique(keys, return_index=True)
    totals = np.bincount(log.first_acts[once], log.weights(scene.weighting)[once], len(log))
    weights = np.minimum(totals[questions], _MAX_WEIGHT)
    return questions[weights > 0], weights[weights > 0]


def turns(
    log: EventLog,
    scene: Scene,
    questions: Array,
    data: TrainingData,
) -> Iterator[tuple[Turn, int]]:
    """The request that could have been made just before each question, and the item then chosen.

    The models that learn from events are fitted again along the way, from the past alone.
    """
    replay, known = Replay(log, scene), np.zeros(data.item_count, np.bool_)
    known[[item for item, _ in data.catalogue()]] = True
    scene.make_room(len(known))
    previous: dict[str, Arrays | None] = {}
    methods = [n for n in scene.methods if METHODS[n].from_events and not METHODS[n].live]
    refitted = [*_LEARNED_FROM_EVENTS, *(["content"] if data.tags() else []), *methods]
    for stretch in np.array_split(questions, _REFITS):
        past = log.training_data(int(stretch[0]), scene.weighting, data.item_count, data.catalogue)
        for name in refitted:
            module = model_module(name)
            previous[name] = arrays = module.fit(past, scene.settings, previous.get(name))
            if arrays is not None:
                scene.install(name, module.Model(arrays))
        for question in stretch.tolist():
            known[replay.items[replay.position : question]] = True
            replay.learn_until(question)
            subject = replay.subject()
            with leaving_out(known, subject.acted_on):
                yield Turn(scene, subject, known, _LIST_LENGTH), int(replay.items[question])


@kernel
def restricted(data: Packed, example: int, sources: int, rows: Array) -> tuple[Array, int]:
    """An example's columns and answer as they would have been with only these sources."""
    start, end = data.starts[example], data.starts[example + 1]
    width = len(data.columns) // max(len(data.proposers), 1)
    kept, count, answer = np.empty(end - start, np.uint32), 0, -1
    for at in range(end - start):
        if data.proposers[start + at] & sources:
            answer = count if at == data.answers[example] else answer
            kept[count], count = at, count + 1
    columns = np.empty((len(rows), count), np.uint32)
    for row in range(len(rows)):
        whole = data.columns[start * width + rows[row] * (end - start) :]
        for at in range(count):
            columns[row, at] = np.uint32(whole[kept[at]]) << 16
    return columns.view(np.float32), answer
