"""Trying again, which the stamps on every write make safe."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from upwell.client.failures import BusyError
from upwell.errors import UnavailableError

_LONGEST_BACKOFF = 5.0
_LONGEST_RETRY_AFTER = 60.0  # past this, the caller would rather be told

Result = TypeVar("Result")


async def retried(attempt: Callable[[], Awaitable[Result]], retries: int, backoff: float) -> Result:
    for _ in range(retries):
        try:
            return await attempt()
        except UnavailableError as error:
            asked = error.retry_after if isinstance(error, BusyError) else 0
            if asked > _LONGEST_RETRY_AFTER:
                raise
        await asyncio.sleep(asked + backoff * random.uniform(0.5, 1))
        backoff = min(2 * backoff, _LONGEST_BACKOFF)
    return await attempt()
