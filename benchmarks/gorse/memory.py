"""The memory of a set of processes and their children, as PSS, so that shared pages count once."""

import contextlib
import os
import threading

import psutil


def gorse_pids(port):
    """GORSE_STORE_PIDS names its stores' first processes, with spaces between; SQLite has none."""
    listening = [each for each in psutil.net_connections("tcp") if each.status == "LISTEN"]
    own = {each.pid for each in listening if each.laddr.port == port}
    return [*own, *map(int, os.environ["GORSE_STORE_PIDS"].split())]


def pss_megabytes(pids):
    total = 0
    for parent in map(psutil.Process, pids):
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total / 1e6


@contextlib.contextmanager
def sampled(pids):
    """A list that gains a reading twice a second."""
    readings, stop = [pss_megabytes(pids)], threading.Event()

    def sample():
        while not stop.wait(0.5):
            readings.append(pss_megabytes(pids))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield readings
    finally:
        stop.set()
        thread.join()
