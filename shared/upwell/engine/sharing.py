"""One copy of each model for all the serving processes of a host, mapped from files."""

import fcntl
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from upwell.base.arrays import Arrays
from upwell.store.snapshots import Manifest


def shared(load: Callable[[], Arrays], name: str, manifest: Manifest, folder: Path) -> Arrays:
    """The first process to need a version writes it. One that still maps an older loses nothing."""
    versions = folder / name
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (own := versions / manifest.version).exists():
            shutil.rmtree(versions, ignore_errors=True)
            (draft := versions / "draft").mkdir(parents=True)
            for number, array in enumerate(load().values()):
                np.save(draft / f"{number}.npy", array)
            draft.rename(own)
        # Copy-on-write, since Numba compiles every kernel again for a read-only array.
        files = {key: own / f"{number}.npy" for number, key in enumerate(manifest.shapes)}
        return {key: np.asarray(np.load(file, mmap_mode="c")) for key, file in files.items()}
