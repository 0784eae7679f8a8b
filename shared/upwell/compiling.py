"""Compiles a kernel on first use, and caches the machine code on disk."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in `fastmath` but the promise of no NaN or infinity: a missing value is NaN.
_VECTORISE = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    return _compiled(function, nogil=False)


def long_kernel(function: Function) -> Function:
    """A kernel that runs long enough to let other threads have the interpreter meanwhile."""
    return _compiled(function, nogil=True)


def _compiled(function: Function, *, nogil: bool) -> Function:
    made = numba.njit(function, cache=True, fastmath=_VECTORISE, error_model="numpy", nogil=nogil)
    # Numba watches only a kernel's own file, and would keep an old copy of what it calls.
    made._cache._cache_file._source_stamp = _sources_stamp()
    return cast(Function, made)


@cache
def _sources_stamp() -> str:
    """Of the whole package, since a kernel may read a constant from any of it."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, files)))
