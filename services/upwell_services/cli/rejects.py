"""Shows the rows of a file that were rejected."""

import tempfile
from typing import IO

import click

from upwell.files.reader import Reject

_REJECTS_SHOWN = 10


class RejectLog:
    """Keeps the first rejected rows to show. Once there are more, all of them go to a file."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[Reject] = []
        self._file: IO[str] | None = None

    def add(self, rejects: list[Reject]) -> None:
        self.count += len(rejects)
        if self.count > _REJECTS_SHOWN:
            if self._file is None:
                self._file = tempfile.NamedTemporaryFile(  # noqa: SIM115 (closed by `report`)
                    "w",
                    encoding="utf-8",
                    errors="backslashreplace",
                    prefix="upwell-rejected-",
                    suffix=".txt",
                    delete=False,
                )
                self._file.writelines(f"{reject}\n" for reject in self._first)
            self._file.writelines(f"{reject}\n" for reject in rejects)
        self._first += rejects[: _REJECTS_SHOWN - len(self._first)]

    def report(self) -> None:
        for reject in sorted(self._first):
            click.echo(f"Rejected {reject}", err=True)
        if self._file:
            self._file.close()
            click.echo(f"All {self.count:,} rejected rows are in {self._file.name}", err=True)
