"""The consumer, the worker and a serving process, in memory, over one log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from upwell.algorithms.base import Person, Rater
from upwell.algorithms.registry import ALL, METHODS, MODELS, published
from upwell.base.arrays import Array, Arrays
from upwell.errors import InvalidInputError
from upwell.evaluation.loading import Loaded
from upwell.feedback import rating_scale
from upwell.feedback.taste import Weighting
from upwell.ranking import sheep, strategies
from upwell.ranking.scene import Scene, model_from
from upwell.ranking.stages import Ranked, Turn, leaving_out
from upwell.schema.documents import current, is_live
from upwell.schema.layout import RATE
from upwell.settings import Settings
from upwell.training.replay import Replay
from upwell.training.training import fitted

# `blend` is `auto` once it is learned, `again` lists what no answer is, and a replayed request
# states no interests.
_ONLY_IF_NAMED = (strategies.BLEND, "again", "interests")


class Rehearsal:
    """It knows only the past: the events before the one that it has learned until."""

    def __init__(self, loaded: Loaded, settings: Settings, names: Sequence[str] = ()) -> None:
        self._loaded = loaded
        asked = [name for name in names if name in (ALL, *METHODS)]
        settings = settings.model_copy(update={"strategies": [*settings.strategies, *asked]})
        self._scene = scene = Scene(settings)
        self._replay = Replay(loaded.log, scene)
        self._times = loaded.log.column("time")
        self._ratings = np.flatnonzero(loaded.log.column("type") == RATE)
        log = loaded.log
        self._votes = rating_scale.votes_in(
            log.records[log.places[self._ratings]], log.owners[self._ratings]
        )
        self._voted_at, self._tally = self._ratings[self._votes.records], b""
        self._published: dict[str, Arrays] = {}
        strategies.check_settings(scene, settings)
        self.names = _strategies_to_ask(scene, names)
        self._needed = _models_behind(scene, self.names)
        scene.make_room(len(loaded.catalogue))
        scene.catalogue.update(enumerate(loaded.catalogue))
        scene.item_ids = cache(lambda: {name: item for item, name in enumerate(loaded.item_names)})
        scene.weighting = self.weighting_at(0)

    def weighting_at(self, end: int) -> Weighting:
        return self._weighting(rating_scale.tallied(b"", self._votes_between(0, end)))

    def questions(self, start: int, end: int, limit: int) -> Array:
        """Up to `limit` of the events in this span that are questions, spread evenly."""
        return _evenly(self._loaded.log.questions(self.weighting_at(end)), start, end, limit)

    def ratings_to_predict(self, start: int, end: int, limit: int) -> Array:
        return _evenly(self._ratings, start, end, limit if self._scene.methods else 0)

    def learn_until(self, end: int) -> None:
        if (new := self._votes_between(self._replay.position, end)).any():
            self._tally = rating_scale.tallied(self._tally, new)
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

    def rating_misses(self) -> dict[str, float]:
        """By rating model: its prediction of the next event's rating, less that rating."""
        scene, log, event = self._scene, self._loaded.log, self._replay.position
        profile, given = log.profile(log.owners[event]), log.records[log.places[event]]
        person = Person(self._replay.history(), scene.weighting, scene.popularity.time, profile)
        item = np.array([given["item"]], np.int32)
        return {
            name: float(model.predict(person, item)[0] - given["value"])
            for name, model in scene.signals.items()
            if isinstance(model, Rater)
        }

    def _votes_between(self, start: int, end: int) -> Array:
        return self._votes.among(slice(*self._voted_at.searchsorted([start, end])))

    def _weighting(self, tally: bytes) -> Weighting:
        return Weighting.of(self._scene.settings, self._loaded.type_names, tally)


def _strategies_to_ask(scene: Scene, names: Sequence[str]) -> list[str]:
    known = sorted(strategies.readiness(scene))
    for name in names:
        if name not in (ALL, *known):
            raise InvalidInputError("strategy", f"{name!r} is not one of {', '.join(known)}")
    if names and ALL not in names:
        return list(dict.fromkeys(names))
    return list(dict.fromkeys([strategies.AUTO, *(n for n in known if n not in _ONLY_IF_NAMED)]))


def _models_behind(scene: Scene, names: list[str]) -> list[str]:
    """A signal alone needs only its own model. Any other strategy may use them all."""
    if not {*scene.signals, *MODELS, *METHODS}.issuperset(names):
        return published(scene.settings)
    needed = [name for name in published(scene.settings) if name in (*names, *scene.methods)]
    # ALS tells which users are grey sheep.
    return list(dict.fromkeys([*needed, "als"])) if needed else []


def _evenly(events: Array, start: int, end: int, limit: int) -> Array:
    events = events[(start <= events) & (events < end)]
    return events.take(np.linspace(0, len(events) - 1, min(limit, len(events))).astype(int))
