"""Says what kafka-python's errors mean: whether waiting can help, and if not, what will."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from kafka import errors

from upwell.errors import UnavailableError, UpwellError

_LOGIN = "Check kafka.sasl_mechanism, username and password."
_FIXES = {
    errors.SaslAuthenticationFailedError: _LOGIN,
    errors.UnsupportedSaslMechanismError: _LOGIN,
    errors.IllegalSaslStateError: _LOGIN,
    errors.AuthorizationError: "Grant the ACLs that docs/production.md lists.",
    errors.UnsupportedVersionError: "Upwell needs Kafka 2.8 or later.",
    errors.UnsupportedForMessageFormatError: "Remove message.format.version from the topic.",
    errors.UnsupportedCompressionTypeError: "Set compression.type=producer on the topic.",
    errors.InvalidRecordError: "Turn off the broker's validation of records on the topic.",
    errors.InvalidTimestampError: (
        "Set message.timestamp.type=LogAppendTime on the topic, or correct this host's clock."
    ),
    errors.InvalidTopicError: "Choose a namespace that gives valid and distinct topic names.",
    errors.PolicyViolationError: "Ask whoever runs the brokers to allow it.",
    errors.InvalidSessionTimeoutError: (
        "Let the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms allow 10 s."
    ),
    errors.GroupMaxSizeReachedError: "Run fewer consumers, or raise the brokers' group.max.size.",
    errors.InconsistentGroupProtocolError: "Give other programs a consumer group of their own.",
}
REFUSALS = tuple(_FIXES)


@contextlib.contextmanager
def reported(topic: str | None = None) -> Iterator[None]:
    """UnavailableError if waiting may help, and a plain UpwellError if it cannot."""
    try:
        yield
    except errors.KafkaError as error:
        subject = f"Kafka topic {topic}" if topic else "Kafka"
        for refusal, fix in _FIXES.items():
            if issubclass(_kind_of(error), refusal):
                raise UpwellError(f"{subject} refused: {str(error).rstrip('.')}. {fix}") from error
        raise UnavailableError(f"{subject}: {error}") from error


def _kind_of(error: Exception) -> Any:
    """kafka-python gives some of the broker's errors only as text."""
    if isinstance(error, errors.InvalidRecordError) and "Timestamp" in str(error):
        return errors.InvalidTimestampError  # of more than one record
    # As for a producer that may write to no topic.
    quoted = type(error) is errors.KafkaError and re.search(r"\[Error (\d+)\]", str(error))
    return errors.for_code(int(quoted[1])) if quoted else type(error)


def size_advice(topic: str) -> str:
    return (
        f"A message is too large for the Kafka topic {topic}."
        " Raise its max.message.bytes, and its segment.bytes if that is lower, to 1048588."
    )
