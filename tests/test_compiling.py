"""The cache of compiled kernels."""

import os
import shutil
import subprocess
import sys

from upwell import compiling

KERNEL = "from copied.compiling import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"


def test_a_cached_kernel_sees_a_change_to_one_that_it_calls(tmp_path):
    (package := tmp_path / "copied").mkdir()
    shutil.copy(compiling.__file__, package)
    (package / "outer.py").write_text(KERNEL.format("from copied.inner import g", "f", "g()"))
    script = "from copied.outer import f; print(f(), len(f.stats.cache_hits))"

    def run(answer):
        (package / "inner.py").write_text(KERNEL.format("", "g", answer))
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-Bc", script], env=environment, text=True)

    assert [run(1), run(1), run(2)] == ["1 0\n", "1 1\n", "2 0\n"]
