"""Splits delimited text into numbered rows: finds the separator and the header."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from upwell.errors import UpwellError
from upwell.files.columns import known_names, plain
from upwell.files.options import ReadOptions
from upwell.schema.messages import MAX_MESSAGE_BYTES, Kind

_SEPARATORS = (",", "\t", ";", "::", "|", " ")
_LINES_SEARCHED = 50

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_MESSAGE_BYTES))


class DelimitedText:
    """Iterates over (line number, cells), or (line number, why the line cannot be read)."""

    def __init__(self, text: Iterable[str], kind: Kind, options: ReadOptions) -> None:
        lines = islice(text, options.skip, None)
        head = list(islice(lines, _LINES_SEARCHED))
        if not "".join(head).strip():
            raise UpwellError("the file is empty")
        separators = [options.separator] if options.separator else _SEPARATORS
        self.lines_above_header = 0
        if options.names:
            self.header = list(options.names)
            self.separator = _separator_for(len(self.header), head, separators)
            first = 0
        else:
            self.lines_above_header, self.separator = _find_header(head, separators, kind, options)
            self.header = _cells(head[self.lines_above_header], self.separator)
            first = self.lines_above_header + 1
        self._lines_before = options.skip + first
        self._lines = chain(head[first:], lines)

    def __iter__(self) -> Iterator[tuple[int, list[str] | str]]:
        header, width = self.header, len(self.header)
        named = max(place for place, name in enumerate(header, 1) if name.strip())
        for line, cells in self._records():
            if isinstance(cells, str) or len(cells) == width:
                if cells != header:  # files joined end to end repeat it
                    yield line, cells
            elif len(cells) >= named and not "".join(cells[width:]).strip():
                yield line, cells
            elif "".join(cells).strip():
                yield line, f"expected {width} cells, found {len(cells)}"

    def _records(self) -> Iterator[tuple[int, list[str] | str]]:
        start = line = self._lines_before + 1
        if len(self.separator) > 1:
            for line, text in enumerate(self._lines, start):
                yield line, _cells(text, self.separator)
            return
        reader = csv.reader(
            self._lines, delimiter=self.separator, skipinitialspace=True, strict=True
        )
        while True:
            try:
                for cells in reader:
                    yield line, cells
                    line = start + reader.line_num
            except csv.Error as error:
                last = start + reader.line_num - 1
                extent = f"; it takes in the lines up to {last}" if last > line else ""
                yield line, f"a cell is badly quoted or too long ({error}){extent}"
                line = last + 1
            else:
                return


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.rstrip("\r\n").split(separator)
    start = line[:MAX_MESSAGE_BYTES]
    return next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])


def _separator_for(width: int, head: list[str], separators: Iterable[str]) -> str:
    def fitting_lines(separator: str) -> int:
        return sum(len(_cells(line, separator)) == width for line in head)

    best = max(separators, key=fitting_lines)
    if not fitting_lines(best):
        raise UpwellError(
            f"--names gives {width} columns, which does not fit {head[0].strip()[:200]!r}"
        )
    return best


def _find_header(
    head: list[str], separators: Iterable[str], kind: Kind, options: ReadOptions
) -> tuple[int, str]:
    """The line and the separator that give the most known names; the first if several do."""
    known = {*chain(*known_names(kind).values()), *map(plain, options.column.values())}

    def merit(candidate: tuple[int, str]) -> tuple[bool, int, int]:
        number, separator = candidate
        cells = _cells(head[number], separator)
        below = [_cells(line, separator) for line in head[number + 1 :] if line.strip()]
        fits = not below or any(len(row) == len(cells) for row in below)
        found = len(known.intersection(map(plain, cells)))
        return found > 0, found + fits, len(cells)

    # Spaces part the words of titles and descriptions too, so they are the last resort.
    candidates = [(n, s) for n in range(len(head)) for s in separators if s != " "]
    for choices in (candidates, [(0, " ")] if " " in separators else []):
        if choices and merit(best := max(choices, key=merit))[0]:
            return best
    first = next(line.strip() for line in head if line.strip())
    raise UpwellError(
        f"found no header with known column names; the file begins {first[:200]!r}. "
        "If that is the header, say which column is which with --column FIELD=NAME; "
        "if there is none, list the columns with --names"
    )
