"""A short run of the fault harness, proof that it can fail, and kill -9 of a whole `upwell up`."""

import contextlib
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.faults import kinds
from tests.faults.deployment import Deployment, ProxiedBroker
from tests.faults.run import run
from tests.harness import App, event, eventually
from tests.services.test_stack import Run, any_left
from upwell.engine.connection import connect
from upwell.settings import Settings


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with ProxiedBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def test_a_short_run_loses_and_doubles_nothing(broker, tmp_path):
    mix = {fault: 1 for fault in kinds.ROUND if fault is not kinds.restart_broker}
    with Deployment(tmp_path, broker, seed=1) as site:
        run(site, mix, len(mix), seed=1, mean_gap_seconds=0.2)


@pytest.mark.parametrize(
    ("protection", "fault", "finding"),
    [
        ("offset-check", kinds.late_write, "(popularity|pairs) differ"),
        ("identity-check", kinds.duplicate_messages, "events differ"),
    ],
)
def test_the_harness_fails_without_a_protection(broker, tmp_path, protection, fault, finding):
    # The first round nearly always shows it, and ends the run.
    with (
        Deployment(tmp_path, broker, seed=1, without=[protection]) as site,
        pytest.raises(AssertionError, match=f"^{finding}"),
    ):
        run(site, {fault: 6}, 60, seed=1, mean_gap_seconds=0.2)


def test_up_keeps_every_acknowledged_event_through_kill_9_of_everything(tmp_path):
    acknowledged, numbers = [], itertools.count()

    def write(up):
        with contextlib.suppress(httpx.TransportError):
            for number in numbers:
                message = event(f"u{number % 50}", f"i{number}", minute=number)
                if up.http.post("/v1/events", json=message).is_success:
                    acknowledged.append(message["item_id"])

    with ThreadPoolExecutor() as pool, contextlib.closing(Run(tmp_path, "up")) as up:
        groups = up.ready().children()
        writers = [pool.submit(write, up) for _ in range(3)]
        eventually(lambda: len(acknowledged) > 200)
        # From here on, acknowledged events are only on the stream.
        os.kill(up.child("cli consumer"), signal.SIGSTOP)
        enough = len(acknowledged) + 200
        eventually(lambda: len(acknowledged) > enough)
        # Frozen first, so that none sees another die and shuts down in good order.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for group in (up.process.pid, *groups):
                os.killpg(group, number)
        for writer in writers:
            writer.result()
        eventually(lambda: not any_left(groups))

    with contextlib.closing(Run(tmp_path, "up")) as up:
        up.ready().send("last")
        with connect(Settings(data_dir=tmp_path / "upwell-data")) as connection:
            app = App(connection)
            eventually(lambda: "last" in app.popularity())
            stored = [each["item_id"] for each in app.stored()]
            assert set(acknowledged) <= set(stored)
            assert len(stored) == len(set(stored))
            assert app.popularity() == pytest.approx(dict.fromkeys(stored, 1))
