"""Where compiled kernels are kept. A cache that cannot be used costs only time."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from xxhash import xxh3_64_hexdigest


def kernel_cache(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # no place can be used
        return caching.NullCache()


class _Prebuilt(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """A filled NUMBA_CACHE_DIR that this user may only read, as in an image run by another user."""

    def ensure_cache_path(self) -> None:
        if not os.listdir(self.get_cache_path()):
            raise FileNotFoundError(self.get_cache_path())


class _Temporary(caching.InTreeCacheLocator):  # type: ignore[misc]
    """A folder of this user's own in the temporary one, for a user with no home."""

    def get_cache_path(self) -> str:
        return str(_private_folder() / self.get_suitable_cache_subpath(self._py_file))


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (
        caching.UserProvidedCacheLocator,
        _Prebuilt,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
        _Temporary,
    )


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Storage

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches only a kernel's own file, and would keep an old copy of what it calls.
        self._cache_file._source_stamp = _sources_stamp()

    @contextlib.contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        with contextlib.suppress(OSError):  # a full disk, or another user's files
            yield


def _private_folder() -> Path:
    """Loading a cached kernel runs its code, so a folder that others could fill is refused."""
    folder = Path(tempfile.gettempdir()) / f"upwell-kernels-{os.geteuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder


@cache
def _sources_stamp() -> str:
    """Of the whole package, since a kernel may read a constant from any of it."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxh3_64_hexdigest(b"".join(map(Path.read_bytes, files)))
