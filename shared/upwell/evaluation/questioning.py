"""Replays a log in time order: ask for a user's list, then learn what they did."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from upwell.arrays import Array, Arrays
from upwell.documents import current, is_live
from upwell.errors import InvalidInputError, UpwellError
from upwell.evaluation.loading import Batches, Loaded, load
from upwell.evaluation.outcomes import Outcomes, Plan
from upwell.learning import ratings
from upwell.learning.replay import Replay
from upwell.learning.taste import Weighting
from upwell.learning.training import fitted
from upwell.mirror.scene import Scene, model_from
from upwell.pipeline import sheep, strategies
from upwell.pipeline.stages import Ranked, Turn, leaving_out
from upwell.settings import Settings
from upwell.signals.base import Person, Rater
from upwell.signals.registry import ALL, METHODS, MODELS, published
from upwell.store.layout import RATE

Progress = Callable[[int, int], object]


def question_log(
    events: Batches,
    items: Batches,
    users: Batches,
    settings: Settings,
    plan: Plan,
    on_progress: Progress | None = None,
) -> Outcomes:
    loaded = load(events, items, users, settings)
    system = Rehearsal(loaded, settings, plan.strategies)
    log, end = loaded.log, int(len(loaded.log) * plan.end)
    start, whole = int(len(log) * plan.start), system.weighting_at(end)
    questions = log.questions(whole)
    questions = questions[(start <= questions) & (questions < end)]
    if not len(questions):
        raise UpwellError(f"No user likes a new item after event {start:,} of {len(log):,}.")
    questions = _evenly(questions, plan.questions)
    rated = _evenly(system.ratings_to_predict(start, end), plan.questions)
    refreshes = list(range(start, questions[-1] + 1, max(1, round(len(log) * plan.refresh_every))))

    lists = {name: np.full((len(questions), plan.k), -1, np.int32) for name in system.names}
    due, branches, history_lengths, strays = refreshes[::-1], [], [], []
    misses, to_predict = defaultdict(list), rated[::-1].tolist()

    def advance(event: int) -> None:
        while due and due[-1] <= event:
            system.learn_until(due.pop())
            system.refresh()
        system.learn_until(event)

    def predict_before(event: int) -> None:
        while to_predict and to_predict[-1] < event:
            advance(to_predict.pop())
            for name, miss in system.rating_misses().items():
                misses[name].append(miss)

    for number, question in enumerate(questions.tolist()):
        predict_before(question)
        advance(question)
        strays.append(system.is_sheep())
        history_length, ranked = system.ask(plan.k)
        history_lengths.append(history_length)
        for name, own in ranked.items():
            lists[name][number, : len(own.items)] = own.items
        branches.append(ranked.get(strategies.AUTO, ranked[system.names[0]]).branch)
        if on_progress:
            on_progress(question + 1 - start, int(questions[-1]) + 1 - start)
    predict_before(end)
    return Outcomes(
        loaded.item_names,
        log.owners[:end].astype(np.int32),
        log.column("item")[:end],
        log.column("time")[:end],
        log.weights(whole)[:end],
        questions,
        np.array(history_lengths),
        lists,
        branches,
        refreshes,
        np.array(strays),
        {name: np.array(own) for name, own in misses.items()},
    )


def _evenly(events: Array, limit: int) -> Array:
    return events.take(np.linspace(0, len(events) - 1, min(limit, len(events))).astype(int))


class Rehearsal:
    """The consumer, the worker and a serving process, in memory. It knows only the past."""

    def __init__(self, loaded: Loaded, settings: Settings, names: Sequence[str] = ()) -> None:
        self._loaded = loaded
        asked = [name for name in names if name in (ALL, *METHODS)]
        settings = settings.model_copy(update={"strategies": [*settings.strategies, *asked]})
        names = () if ALL in names else names
        self._scene = scene = Scene(settings)
        self._replay = Replay(loaded.log, scene)
        self._times = loaded.log.column("time")
        self._ratings = np.flatnonzero(loaded.log.column("type") == RATE)
        self._rating_values = loaded.log.column("value")[self._ratings]
        self._tally = b""
        self._published: dict[str, Arrays] = {}
        strategies.check_settings(scene, settings)
        known = strategies.readiness(scene)
        for name in set(names).difference(known):
            raise InvalidInputError(
                "strategy", f"{name!r} is not one of {', '.join(sorted(known))}"
            )
        others = sorted(known.keys() - {strategies.AUTO, strategies.BLEND, "again", "interests"})
        self.names = list(dict.fromkeys(names)) or [strategies.AUTO, *others]
        alone = {*scene.signals, *MODELS, *METHODS}.issuperset(self.names)
        wanted = {*self.names, *scene.methods}
        self._needed = [name for name in published(settings) if name in wanted or not alone]
        if self._needed and "als" not in self._needed:
            self._needed.append("als")  # it tells which users are grey sheep
        scene.make_room(len(loaded.catalogue))
        scene.catalogue.update(enumerate(loaded.catalogue))
        scene.weighting = self.weighting_at(0)

    def weighting_at(self, end: int) -> Weighting:
        return self._weighting(ratings.tallied(b"", self._ratings_between(0, end)))

    def learn_until(self, end: int) -> None:
        if len(new := self._ratings_between(self._replay.position, end)):
            self._tally = ratings.tallied(self._tally, new)
            self._scene.weighting = self._weighting(self._tally)
        self._replay.learn_until(end)

    def refresh(self) -> None:
        list(self.refreshing())

    def refreshing(self) -> Iterator[str]:
        """Each model's name, once it is fitted and in service."""
        if not self._needed:
            return
        scene, past = self._scene, self._loaded.log.part(0, self._replay.position)
        documents = [
            (item, current(document)) for item, document in enumerate(self._loaded.catalogue)
        ]
        for name, result in fitted(
            past,
            scene.weighting,
            scene.catalogue.count,
            lambda: [(item, fields) for item, fields in documents if is_live(fields)],
            scene.settings,
            self._published.get,
            self._needed,
        ):
            if isinstance(result, Exception):
                raise result
            self._published[name] = result
            scene.install(name, model_from(name, result))
            yield name

    @contextmanager
    def turn(self, count: int) -> Iterator[Turn]:
        """A request by the user whose event is next."""
        scene, subject = self._scene, self._replay.subject()
        allowed = scene.catalogue.selection(int(self._times[self._replay.position])).products
        with leaving_out(allowed, subject.acted_on):
            yield Turn(scene, subject, allowed, count)

    def ask(self, count: int) -> tuple[int, dict[str, Ranked]]:
        """The history length and the lists of the user whose event is next."""
        with self.turn(count) as turn:
            own = {strategies.AUTO: turn.scene.settings.strategy}
            return len(turn.subject.acted_on), {
                n: strategies.rank(turn, own.get(n, n)) for n in self.names
            }

    def is_sheep(self) -> bool:
        """Of the user whose event is next."""
        return sheep.is_sheep(Turn(self._scene, self._replay.subject(), np.ones(0, np.bool_), 0))

    def ratings_to_predict(self, start: int, end: int) -> Array:
        ratings = self._ratings[slice(*self._ratings.searchsorted([start, end]))]
        return ratings if self._scene.methods else ratings[:0]

    def rating_misses(self) -> dict[str, float]:
        """By rating model: its prediction of the next event's rating, less that rating."""
        scene, log, event = self._scene, self._loaded.log, self._replay.position
        profile, given = log.profile(log.owners[event]), log.records[log.places[event]]
        person = Person(log.history(event), scene.weighting, scene.popularity.time, profile)
        item = np.array([given["item"]], np.int32)
        return {
            name: float(model.predict(person, item)[0] - given["value"])
            for name, model in scene.signals.items()
            if isinstance(model, Rater)
        }

    def _ratings_between(self, start: int, end: int) -> Array:
        return self._rating_values[slice(*self._ratings.searchsorted([start, end]))]

    def _weighting(self, tally: bytes) -> Weighting:
        return Weighting.of(self._scene.settings, self._loaded.type_names, tally)
