"""Asks all bootstrap brokers at once.

kafka-python picks one at random, and waits for a silent one until its time is up.
"""

import contextlib
import time
from typing import Any

from kafka import errors
from kafka.future import Future

_RETRY_SECONDS = 0.05


def bootstrap_from_first_to_answer(manager: Any) -> None:
    """`manager` is a client's connection manager, before it has connected."""
    bootstrap, brokers = manager._do_bootstrap, manager.cluster.bootstrap_brokers()

    async def race_then_bootstrap(deadline: float | None) -> Any:
        winner = deadline and await _Race(manager, brokers, deadline).winner()
        # kafka-python then takes over the winner's open connection.
        manager.cluster.bootstrap_brokers = lambda: [winner] if winner else brokers
        try:
            return await bootstrap(deadline)
        finally:
            del manager.cluster.bootstrap_brokers

    if len(brokers) > 1:
        manager._do_bootstrap = race_then_bootstrap


class _Race:
    """Runs on kafka-python's own event loop."""

    def __init__(self, manager: Any, brokers: list[Any], deadline: float) -> None:
        self._manager = manager
        self._brokers = brokers
        self._deadline = deadline
        self._outcome = Future()

    async def winner(self) -> Any:
        """The first broker to complete a handshake, or None. A refused login is raised."""
        for broker in self._brokers:
            self._manager.call_soon(self._connect, broker).add_errback(self._fail)
        winner = None
        with contextlib.suppress(errors.KafkaTimeoutError):
            winner = await self._manager.wait_for(self._outcome, self._left_ms())
        for broker in self._brokers:
            if broker is not winner:
                self._manager.close(broker.node_id)
        return winner

    async def _connect(self, broker: Any) -> None:
        while not (self._outcome.is_done or self._manager.closed) and self._left_ms():
            with contextlib.suppress(errors.NodeNotReadyError):  # it is being given a pause
                connection = self._manager.get_connection(
                    broker.node_id, timeout_ms=self._left_ms(), refresh_metadata_on_err=False
                )
                with contextlib.suppress(errors.KafkaError, OSError):
                    await connection
                if connection.connected and not self._outcome.is_done:
                    self._outcome.success(broker)
                    return
            await self._manager._net.sleep(_RETRY_SECONDS)

    def _fail(self, refusal: Exception) -> None:
        if not self._outcome.is_done:
            self._outcome.failure(refusal)

    def _left_ms(self) -> float:
        return max(0.0, self._deadline - time.monotonic()) * 1000
