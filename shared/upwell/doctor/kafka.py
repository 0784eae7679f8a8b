"""Checks Kafka's topics, and creates none."""

from collections.abc import Iterator

from kafka import errors

from upwell.bus.base import Letters
from upwell.bus.kafka.clients import Clients
from upwell.bus.kafka.errors import reported
from upwell.bus.kafka.retention import (
    DAY_MS,
    ERASED_WITHIN_MS,
    PERSONAL_TOPICS,
    is_as_created_by_0_1,
    longest_stay_ms,
    topic_settings,
)
from upwell.bus.kafka.topics import Topics, missing_among
from upwell.doctor.findings import Finding, fault, warning
from upwell.errors import UpwellError
from upwell.schema.messages import KINDS, MAX_MESSAGE_BYTES, now_ms
from upwell.settings import Settings

_LARGEST_BATCH_OF_ONE = MAX_MESSAGE_BYTES + 4096  # with its key and Kafka's framing


class WatchedTopics(Topics):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, Clients(settings))

    def _create(self, name: str) -> None:
        raise UpwellError(f"The topic {self._names[name]} does not exist.")

    def check_presence(self) -> Iterator[Finding]:
        with reported():
            if missing := [self._names[name] for name in missing_among(self._describe())]:
                yield fault(
                    "topic-missing",
                    f"Kafka lacks {', '.join(missing)}.",
                    "Check the namespace. A consumer creates the topics as it starts, if its"
                    " account may; otherwise create them as docs/production.md describes.",
                )
            else:
                self.held(p for topic in self.layout().values() for p in topic.all_partitions())

    def check_configuration(self) -> Iterator[Finding]:
        with reported():
            settings = {name: self.settings(name, inherited=True) for name in self._names}
            if not all(settings.values()):  # Upwell runs without DescribeConfigs
                yield from self._check_oldest_messages()
                raise PermissionError
            for kind in KINDS:
                yield from _check_messages_kept(self._names[kind], settings[kind])
            yield from self._check_replay(settings)
            for name in PERSONAL_TOPICS:
                if longest_stay_ms(settings[name]) > ERASED_WITHIN_MS:
                    yield self._keeps_erased(name)

    def _check_replay(self, settings: dict[str, dict[str, str]]) -> Iterator[Finding]:
        if any(settings["items"][limit] != "-1" for limit in ("retention.ms", "retention.bytes")):
            yield warning(
                "topic-retention",
                f"{self._names['items']} forgets old messages, so it cannot refill an empty Redis.",
                "Set retention.ms=-1 and retention.bytes=-1 on it.",
            )
        users, events = (int(settings[kind]["retention.ms"]) for kind in ("users", "events"))
        if users >= 0 and not 0 <= events <= users:
            yield warning(
                "topic-retention",
                f"{self._names['users']} forgets an erasure before {self._names['events']} forgets"
                " the user's events, so a replay would bring those back.",
                "Set retention.ms on the users topic no lower than on the events topic.",
            )

    def _check_oldest_messages(self) -> Iterator[Finding]:
        layout = self.layout()
        for name in PERSONAL_TOPICS:
            since_ever = dict.fromkeys(layout[name].all_partitions(), 0)
            oldest = self._admin().list_partition_offsets(since_ever).values()
            if any(0 <= first.timestamp < now_ms() - ERASED_WITHIN_MS for first in oldest):
                yield self._keeps_erased(name)

    def _keeps_erased(self, name: str) -> Finding:
        wanted = topic_settings(name)
        limits = (
            f"{key}={wanted[key]}" for key in ("cleanup.policy", "retention.ms", "segment.ms")
        )
        remedy = f"Once the consumer has caught up, set {', '.join(limits)} on it."
        if is_as_created_by_0_1(name, self.settings(name, inherited=False)):
            remedy += " The consumer does so itself if it has DescribeConfigs and AlterConfigs."
        return warning(
            "topic-keeps-erased",
            f"{self._names[name]} keeps erased users' data for over"
            f" {ERASED_WITHIN_MS // DAY_MS} days.",
            remedy,
        )

    def last_letters(self, count: int) -> Letters:
        try:
            return super().last_letters(count)
        except UpwellError as error:
            if isinstance(error.__cause__, errors.AuthorizationError):
                raise PermissionError from None  # only whoever lists them needs Read
            raise


def _check_messages_kept(topic: str, settings: dict[str, str]) -> Iterator[Finding]:
    if "compact" in settings["cleanup.policy"]:
        yield fault(
            "topic-compacted",
            f"{topic} is compacted, which drops all but the last message under each key.",
            "Set cleanup.policy=delete on it.",
        )
    if (limit := int(settings.get("max.message.bytes", 1 << 20))) < _LARGEST_BATCH_OF_ONE:
        yield warning(
            "topic-message-size",
            f"{topic} refuses messages over {limit:,} bytes, which Upwell would accept.",
            f"Set max.message.bytes on it to {_LARGEST_BATCH_OF_ONE} or more.",
        )
