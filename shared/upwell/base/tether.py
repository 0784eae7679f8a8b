"""Child processes that end with their parent."""

import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# A subshell waits for the end of its input, which comes however the parent ends, and then signals
# the process group. The shell itself becomes the command, so the child's id is the command's.
_TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -s {signal} 0) >/dev/null 2>&1 & exec "$@" 3<&-'


class TetheredProcess(subprocess.Popen[bytes]):
    """A child that the terminal's Ctrl-C does not reach and that cannot outlive this process."""

    def __init__(
        self, command: Sequence[str], *, when_orphaned: signal.Signals, **options: Any
    ) -> None:
        tether = _TETHER.format(signal=when_orphaned.name.removeprefix("SIG"))
        super().__init__(
            ["/bin/sh", "-c", tether, "upwell-tether", *command],
            stdin=subprocess.PIPE,
            start_new_session=True,
            **options,
        )

    def stop(self, patience_seconds: float) -> None:
        """Asks the child to end, and kills it if it takes too long."""
        self.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.wait(patience_seconds)
        self.kill()
        self.wait()
        assert self.stdin is not None
        self.stdin.close()
