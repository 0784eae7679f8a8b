"""What the client raises."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from upwell.errors import UnavailableError, UpwellError


class RefusedError(UpwellError):
    """The server answered with an error that the same request would meet again."""

    def __init__(self, status: int, detail: str, field: str = "", index: int | None = None) -> None:
        super().__init__(status, detail, field, index)
        self.status = status
        self.detail = detail
        self.field = field
        self.index = index  # of the invalid element, in a batch

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class BusyError(UnavailableError):
    """The server asked for a pause."""

    def __init__(self, problem: str, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class Undelivered(NamedTuple):
    message: Mapping[str, Any]  # with its stamps, so that sending it again counts once
    error: Exception


class DeliveryError(UpwellError):
    """These messages were refused or never acknowledged. The others were not affected."""

    def __init__(self, undelivered: list[Undelivered]) -> None:
        super().__init__(undelivered)
        self.undelivered = undelivered

    def __str__(self) -> str:
        return f"{len(self.undelivered):,} not delivered; the first: {self.undelivered[0].error}"
