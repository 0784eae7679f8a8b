"""One refresh: every model, then the switch. No I/O, so an evaluation runs it too."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

from upwell.arrays import Arrays
from upwell.learning.eventlog import Catalogue, EventLog
from upwell.learning.taste import Weighting
from upwell.learning.tuning import learn_switch
from upwell.mirror.scene import Scene, model_from
from upwell.settings import Settings
from upwell.signals.registry import PUBLISHED, SWITCH, model_module

log = logging.getLogger(__name__)


def fitted(
    events: EventLog,
    weighting: Weighting,
    item_count: int,
    catalogue: Catalogue,
    settings: Settings,
    last: Callable[[str], Arrays | None],
    names: Sequence[str] = PUBLISHED,
) -> Iterator[tuple[str, Arrays | Exception]]:
    """Each model that has something to learn, or why it failed. `last` gives the one in service."""
    data = events.training_data(len(events), weighting, item_count, catalogue)
    for name in names:
        started, result = time.monotonic(), None
        try:
            if name != SWITCH:
                result = model_module(name).fit(data, settings, last(name))
            elif settings.learn_switch:
                scene = Scene(settings)
                scene.weighting = weighting
                for needed in ("content", SWITCH):
                    if arrays := last(needed):
                        scene.install(needed, model_from(needed, arrays))
                result = learn_switch(events, scene, data)
        except Exception as error:
            yield name, error
        if result is not None:
            log.info("Fitted %s in %.1f s", name, time.monotonic() - started)
            yield name, result
