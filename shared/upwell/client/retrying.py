"""Trying again, which the stamps on every write make safe."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

from upwell.client.failures import BusyError
from upwell.errors import UnavailableError

_LONGEST_BACKOFF = 5.0
_LONGEST_RETRY_AFTER = 60.0  # past this, the caller would rather be told

Result = TypeVar("Result")


async def retried(attempt: Callable[[], Awaitable[Result]], retries: int, backoff: float) -> Result:
    fixed_half = tenacity.wait_exponential(backoff / 2, _LONGEST_BACKOFF / 2)
    random_half = tenacity.wait_random_exponential(backoff / 2, _LONGEST_BACKOFF / 2)
    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(UnavailableError),
        stop=lambda tried: tried.attempt_number > retries or _asked(tried) > _LONGEST_RETRY_AFTER,
        wait=lambda tried: _asked(tried) + fixed_half(tried) + random_half(tried),
        reraise=True,
    )(attempt)


def _asked(tried: tenacity.RetryCallState) -> float:
    error = tried.outcome and tried.outcome.exception()
    return error.retry_after if isinstance(error, BusyError) else 0
