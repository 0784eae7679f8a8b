"""Gives the topics that release 0.1 created the retention of new ones."""

import logging
from collections.abc import Callable

from upwell.bus.base import Offsets
from upwell.bus.kafka.retention import PERSONAL_TOPICS, is_as_created_by_0_1, topic_settings
from upwell.bus.kafka.topics import Layout, Topics, sources
from upwell.errors import UnavailableError, UpwellError

log = logging.getLogger(__name__)


class RetentionUpgrade:
    """Kafka deletes old messages at once, so this waits until Redis has what the users topic held.

    What arrives meanwhile is new, and need not be waited for.
    """

    def __init__(self, topics: Topics, applied: Callable[[], Offsets]) -> None:
        self._topics = topics
        self._applied = applied
        self._first_ends: Offsets = {}
        self._is_finished = False

    def advance(self, layout: Layout) -> None:
        if self._is_finished:
            return
        outdated = [
            name
            for name in PERSONAL_TOPICS
            if is_as_created_by_0_1(name, self._topics.settings(name, inherited=False))
        ]
        waiting = ["users"] if "users" in outdated and not self._are_users_applied(layout) else []
        for name in outdated:
            if name not in waiting:
                self._upgrade(name, layout[name].name)
        self._is_finished = not waiting

    def _are_users_applied(self, layout: Layout) -> bool:
        unread = self._topics.unread(layout, self._applied())
        users = [name for name, source in sources(layout).items() if source.kind == "users"]
        self._first_ends = {name: unread[name].stop for name in users} | self._first_ends
        return all(unread[name].start >= self._first_ends[name] for name in users)

    def _upgrade(self, name: str, topic: str) -> None:
        wanted = topic_settings(name)
        change = f"retention.ms={wanted['retention.ms']} and segment.ms={wanted['segment.ms']}"
        try:
            self._topics.configure(name, wanted)
        except UnavailableError:
            raise
        except UpwellError as refusal:
            log.warning("%s. So that erased users' data leaves %s, set %s.", refusal, topic, change)
        else:
            log.info("Set %s on %s, so that erased users' data leaves it", change, topic)
