"""Puts webhooks' bodies on the bus, through the mappings in the settings."""

from upwell.engine.connection import Connection
from upwell.errors import UpwellError
from upwell.mapping.forwarding import forward, metrics
from upwell.mapping.mapper import Mapper, Outcome, Received
from upwell.store.recording import Recorder
from upwell_services.serving.batcher import Batcher


class Webhooks:
    """With a thread and a bounded queue of their own, so a silent bus holds up nothing else."""

    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        settings = connection.settings
        self._bus, self._recorder = connection.bus, recorder
        self._mappers = {name: Mapper(each, settings) for name, each in settings.mappings.items()}
        self._batcher: Batcher[tuple[str, bytes], Outcome] = Batcher(self._take)
        self.take = self._batcher.submit  # a mapping's name and a body

    def close(self) -> None:
        self._batcher.close()

    def _take(self, jobs: list[tuple[str, bytes]]) -> list[Outcome | UpwellError]:
        outcomes = [(name, self._mappers[name].map([Received(body)])) for name, body in jobs]
        failures = {
            name: self._forward(name, [outcome for own, outcome in outcomes if own == name])
            for name in dict(jobs)
        }
        return [failures[name] or outcome for name, outcome in outcomes]

    def _forward(self, name: str, outcomes: list[Outcome]) -> UpwellError | None:
        messages = [message for outcome in outcomes for message in outcome.messages]
        rejects = [reject for outcome in outcomes for reject in outcome.rejects]
        try:
            forward(name, Outcome(messages, rejects=rejects), self._bus)
        except UpwellError as error:
            return error
        for outcome in outcomes:
            self._recorder.count(metrics(name, outcome))
        return None
