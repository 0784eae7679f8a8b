"""Checks Kafka's topics, and creates none."""

from collections.abc import Iterator

from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType

from upwell.bus.base import Letters
from upwell.bus.kafka_clients import Clients, reported
from upwell.bus.kafka_topics import Topics, missing_among
from upwell.doctor.findings import Finding, fault, warning
from upwell.errors import UpwellError
from upwell.settings import Settings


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
        names = [self._names[kind] for kind in ("items", "users")]
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
        with reported():
            described = self._admin().describe_configs(resources, config_filter="all")
        for name, options in described["topic"].items():
            if not options:
                raise PermissionError  # Upwell's own account needs no DescribeConfigs
            if "compact" in options["cleanup.policy"]["value"]:
                yield fault(
                    "topic-compacted",
                    f"{name} is compacted, which drops partial updates.",
                    "Set cleanup.policy=delete on it.",
                )
            if any(
                options[limit]["value"] != "-1" for limit in ("retention.ms", "retention.bytes")
            ):
                yield warning(
                    "topic-retention",
                    f"{name} forgets old messages, so it cannot refill an empty Redis.",
                    "Set retention.ms=-1 and retention.bytes=-1 on it.",
                )

    def last_letters(self, count: int) -> Letters:
        try:
            return super().last_letters(count)
        except UpwellError as error:
            if isinstance(error.__cause__, errors.AuthorizationError):
                raise PermissionError from None  # only whoever lists them needs Read
            raise
