"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from upwell.base import compiling, kernel_cache

KERNEL = "from upwell.base.compiling import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
# Modes do not stop root, so the call with which Numba tests a folder is refused.
READ_ONLY = """
import tempfile
def refuse(**_): raise PermissionError
tempfile.TemporaryFile = refuse
"""


@pytest.fixture
def run(tmp_path):
    """Gives a kernel's answer, and how often it came from the cache, for a user with no home."""
    ((package := tmp_path / "upwell") / "base").mkdir(parents=True)
    for module in (compiling, kernel_cache):
        shutil.copy(module.__file__, package / "base")
    (package / "__init__.py").touch()
    (package / "__pycache__").touch()  # a file, so that nothing can be kept there
    (package / "outer.py").write_text(KERNEL.format("from upwell.inner import g", "f", "g()"))
    script = "from upwell.outer import f; print(f(), len(f.stats.cache_hits))"

    def run(answer, first="", **variables):
        (package / "inner.py").write_text(KERNEL.format("", "g", answer))
        environment = {"PYTHONPATH": tmp_path, "TMPDIR": tmp_path, "HOME": os.devnull} | variables
        command = [sys.executable, "-Bc", first + script]
        return subprocess.check_output(command, env=environment, text=True).strip()

    return run


def temporary_cache(tmp_path):
    return Path(tmp_path, f"upwell-kernels-{os.geteuid()}")


def test_a_cached_kernel_sees_a_change_to_one_that_it_calls(run, tmp_path):
    assert [run(1), run(1), run(2)] == ["1 0", "1 1", "2 0"]
    assert temporary_cache(tmp_path).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_that_others_could_fill_is_not_used(run, tmp_path, is_link):
    folder = tmp_path / "elsewhere" if is_link else temporary_cache(tmp_path)
    folder.mkdir()
    folder.chmod(0o700 if is_link else 0o777)
    if is_link:
        temporary_cache(tmp_path).symlink_to(folder)
    assert run(1) == "1 0"
    assert not list(folder.iterdir())


def test_kernels_are_loaded_from_a_cache_that_cannot_be_written(run, tmp_path):
    given = {"NUMBA_CACHE_DIR": tmp_path / "image"}
    answers = [run(1, **given), run(1, READ_ONLY, **given), run(2, READ_ONLY, **given)]
    assert answers == ["1 0", "1 1", "2 0"]
