"""Compiles a kernel on first use, and caches the machine code on disk."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from upwell.base.kernel_cache import kernel_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in `fastmath` but the promise of no NaN or infinity: a missing value is NaN.
_VECTORISE = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    return _compiled(function, nogil=False)


def long_kernel(function: Function) -> Function:
    """A kernel that runs long enough to let other threads have the interpreter meanwhile."""
    return _compiled(function, nogil=True)


def also_in_kernels(function: Function) -> Function:
    """Plain NumPy when Python calls it, and compiled when a kernel does."""
    return cast(Function, register_jitable(function))


def _compiled(function: Function, *, nogil: bool) -> Function:
    made = numba.njit(function, fastmath=_VECTORISE, error_model="numpy", nogil=nogil)
    made._cache = kernel_cache(function)
    return cast(Function, made)
