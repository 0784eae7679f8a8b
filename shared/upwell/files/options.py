"""What a person may say about their files. Each option is the flag of the same name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    column: Mapping[str, str] = field(default_factory=dict)  # Upwell's field -> the file's column
    ignore: Sequence[str] = ()
    names: Sequence[str] = ()
    type: str | None = None
    map_type: Mapping[str, str] = field(default_factory=dict)  # the file's name -> Upwell's
    time_zone: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    list_separator: str = "|"
    format: str | None = None
    separator: str | None = None
    skip: int = 0
    encoding: str = "utf-8-sig"
