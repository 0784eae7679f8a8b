"""`evaluate`: from files to a report, with no running service."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from upwell.errors import UpwellError
from upwell.evaluation.metrics import rating_errors, score_groups
from upwell.evaluation.outcomes import Plan
from upwell.evaluation.report import Log, Report
from upwell.files.options import ReadOptions
from upwell.settings import Settings, load_settings

if TYPE_CHECKING:
    from upwell.files.reader import Reading, Reject
    from upwell.schema.messages import Kind

Files = str | PathLike[str] | Sequence[str | PathLike[str]]

_REJECTS_KEPT = 10
_DEFAULT_PLAN = Plan()
_DEFAULT_OPTIONS = ReadOptions()


def evaluate(
    events: Files,
    items: Files | None = None,
    users: Files | None = None,
    *,
    settings: Settings | None = None,
    plan: Plan = _DEFAULT_PLAN,
    options: ReadOptions = _DEFAULT_OPTIONS,
    item_options: ReadOptions = _DEFAULT_OPTIONS,
    user_options: ReadOptions = _DEFAULT_OPTIONS,
    on_progress: Callable[[int, int], None] | None = None,
    on_rejects: Callable[[list["Reject"]], None] | None = None,
) -> Report:
    """Replay a log in time order, asking each strategy for lists along the way, and score them.

    `options` describes the event files. `on_progress(done, total)` counts events. The report counts
    the rows that were rejected and quotes the first; `on_rejects` is given all of them.
    """
    # Imported here so that the package's other modules come without DuckDB and the signals.
    from upwell.evaluation.questioning import question_log
    from upwell.files.reader import read_files

    settings = settings or load_settings()
    sources: dict[Kind, tuple[list[Path], ReadOptions]] = {
        "events": (_paths(events), options),
        "items": (_paths(items), item_options),
        "users": (_paths(users), user_options),
    }
    sieve = _Sieve(on_rejects)
    with ExitStack() as stack:
        event_batches, item_batches, user_batches = (
            sieve.payloads(stack.enter_context(read_files(kind, paths, how, settings)))
            if paths
            else iter(())
            for kind, (paths, how) in sources.items()
        )
        try:
            outcomes = question_log(
                event_batches, item_batches, user_batches, settings, plan, on_progress
            )
        except UpwellError as error:
            if not sieve.rejected:
                raise
            raise UpwellError(
                f"{error}\nRows rejected: {sieve.rejected:,}. The first is {sieve.first[0]}"
            ) from None
    log = Log(
        files=[path.name for paths, _ in sources.values() for path in paths],
        events=len(outcomes.items),
        users=len(np.unique(outcomes.users)),
        items=len(outcomes.item_names),
        rejected=sieve.rejected,
        first_rejects=sieve.first,
    )
    return Report(log, plan, score_groups(outcomes), rating_errors(outcomes), outcomes.left_out)


class _Sieve:
    """Passes valid rows on, and keeps account of the others."""

    def __init__(self, on_rejects: Callable[[list["Reject"]], None] | None) -> None:
        self.rejected = 0
        self.first: list[str] = []
        self._on_rejects = on_rejects

    def payloads(self, reading: "Reading") -> Iterator[list[bytes]]:
        for payloads, rejects in reading:
            self.rejected += len(rejects)
            # A report gets passed around, so it names files without their folders.
            self.first += [
                str(reject._replace(path=Path(reject.path.name)))
                for reject in rejects[: _REJECTS_KEPT - len(self.first)]
            ]
            if rejects and self._on_rejects:
                self._on_rejects(rejects)
            if payloads:
                yield payloads


def _paths(files: Files | None) -> list[Path]:
    if isinstance(files, str | PathLike):
        files = [files]
    paths = [Path(file) for file in files or ()]
    for path in paths:
        if not path.is_file():
            raise UpwellError(f"{path}: no such file")
    return paths
