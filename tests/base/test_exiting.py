"""A signal ends the process cleanly, even where Python drops the exception that it raises."""

import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, signal, threading
from upwell.base.exiting import exit_on_signals

# As when the signal comes while LLVM calls back into Numba.
signal_in_a_callback = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))

def fail_as_numba_does(*_):
    signal_in_a_callback()
    raise RuntimeError("no compiled object yet")

def refresh():
    training.model_module = lambda name: Mock(fit=fail_as_numba_does)
    for _, result in training.fitted(MagicMock(), None, 0, None, None, lambda _: None, ["als"]):
        print("failed:", result)

{}
with exit_on_signals():
    try:
        {}
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up")
"""
TRAINING = "from unittest.mock import *; from upwell.training import training"


@pytest.mark.parametrize(
    ("imports", "work"),
    [
        ("", "signal.raise_signal(signal.SIGTERM)"),
        ("", "signal_in_a_callback(); threading.Event().wait()"),
        (TRAINING, "refresh()"),
    ],
    ids=["plain", "dropped", "in-a-refresh"],
)
def test_a_signal_ends_the_process_quietly_after_its_cleaning_up(imports, work):
    command = [sys.executable, "-c", SCRIPT.format(imports, work)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "cleaned up\n", "")


def test_a_failure_that_the_signal_caused_is_not_reported():
    command = [sys.executable, "-c", SCRIPT.format("", "fail_as_numba_does()")]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
