"""One refresh: every model, then the switch. No I/O, so an evaluation runs it too."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from upwell.algorithms.registry import METHODS, NOTHING, SWITCH, is_nothing, model_module, published
from upwell.base.arrays import Arrays
from upwell.base.exiting import exit_if_signalled
from upwell.feedback.eventlog import Catalogue, EventLog
from upwell.feedback.taste import Weighting
from upwell.feedback.training_data import TrainingData
from upwell.ranking.scene import Scene, model_from
from upwell.schema.documents import merged
from upwell.settings import Settings
from upwell.training.tuning import learn_switch

log = logging.getLogger(__name__)

_TESTED = ("item_id", "categories", "tags", "attributes")


def fitted(
    events: EventLog,
    weighting: Weighting,
    item_count: int,
    catalogue: Catalogue,
    settings: Settings,
    last: Callable[[str], Arrays | None],
    names: Sequence[str] | None = None,
) -> Iterator[tuple[str, Arrays | Exception]]:
    """Each model that has something to learn, or why it failed. `last` gives the one in service."""
    data = events.training_data(len(events), weighting, item_count, catalogue)
    for name in published(settings) if names is None else names:
        started, result = time.monotonic(), None
        try:
            if name != SWITCH:
                previous = last(name)
                previous = None if previous and is_nothing(previous) else previous
                result = model_module(name).fit(data, settings, previous)
                result = NOTHING if result is None and name in METHODS else result
            elif settings.learn_switch:
                scene = Scene(settings)
                scene.weighting = weighting
                standing = [own for own in scene.methods if not METHODS[own].from_events]
                for needed in ("content", *standing, SWITCH):
                    if arrays := last(needed):
                        scene.install(needed, model_from(needed, arrays))
                if "rules" in scene.methods:
                    _declare(scene, data)
                result = learn_switch(events, scene, data)
        except Exception as error:
            exit_if_signalled()
            yield name, error
        if result is not None:
            log.info("Fitted %s in %.1f s", name, time.monotonic() - started)
            yield name, result


def _declare(scene: Scene, data: TrainingData) -> None:
    """The fields that rules test. A date would tell the replay what is published later."""
    scene.make_room(data.item_count)
    scene.item_ids = cache(lambda: {fields["item_id"]: item for item, fields in data.catalogue()})
    scene.catalogue.update(
        (item, merged(b"", [((0, 0), {n: fields[n] for n in _TESTED if n in fields})]))
        for item, fields in data.catalogue()
    )
