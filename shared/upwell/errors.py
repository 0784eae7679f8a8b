"""Failures whose message is meant for the person who runs or calls Upwell."""


class UpwellError(Exception):
    """Names its cause and, where there is one, the fix. Shown without a traceback."""


class InvalidInputError(UpwellError):
    """A message or a query that cannot be taken."""

    def __init__(self, field: str, problem: str, index: int | None = None) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem
        self.index = index  # of the element, in a batch


class UnavailableError(UpwellError):
    """Redis or Kafka did not answer, or refused. Trying again later may work."""


class OverloadedError(UnavailableError):
    """More is being asked than can be answered in time."""


class NotReadyError(UpwellError):
    """A strategy was asked for before it had anything to serve from."""


class ForbiddenError(UpwellError):
    """The caller's key does not reach this."""


class QuotaError(UpwellError):
    """The caller has used up its allowance for now."""

    def __init__(self, problem: str, retry_after: int) -> None:
        super().__init__(problem)
        self.retry_after = retry_after  # seconds
