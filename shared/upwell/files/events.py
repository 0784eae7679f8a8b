"""What only events need: a type, a value and an identity, from whichever columns there are."""

from upwell.errors import UpwellError
from upwell.files.columns import Matched, plain
from upwell.files.options import ReadOptions
from upwell.files.sql import literal, matches
from upwell.files.table import Column
from upwell.files.values import Value
from upwell.settings import Settings

AMOUNT_FIELDS = ("value", "quantity", "rating")
_NO_TIME = (
    r"|0001[-/].*|-62135596800(000)*"  # a blank, or the year 1, which a message takes for null
)


def join_date_and_time(matched: Matched) -> None:
    """Makes one timestamp of a date column and a column of clock times."""
    clock = matched.fields.get("timestamp")
    dates = [column for column in matched.spare if plain(column.name).endswith("date")]
    clocks = [column for column in matched.spare if plain(column.name).endswith("time")]
    if clock and plain(clock.name).endswith("date") and clocks:
        date, clock = clock, clocks[0]
    elif clock and dates:
        date = dates[0]
    else:
        return
    is_clock = matches(clock.text, r"\d\d?:\d\d.*")
    if matched.table.aggregate(f"2 * count(*) FILTER ({is_clock}) > count({clock.text})")[0]:
        joined = f"({date.text} || coalesce(' ' || {clock.text}, ''))"
        matched.fields["timestamp"] = Column(f"{date.name} + {clock.name}", joined, "string")
        matched.spare = [column for column in matched.spare if column not in (date, clock)]


def as_type(column: Column, options: ReadOptions) -> Value:
    """As text."""
    text = column.text
    renames = "".join(
        f"WHEN lower({literal(theirs)}) THEN {literal(ours)} "
        for theirs, ours in options.map_type.items()
    )
    return Value(f"CASE lower({text}) {renames} ELSE {text} END" if renames else text)


def event_members(matched: Matched, options: ReadOptions, settings: Settings) -> dict[str, str]:
    """The JSON of `type`, `value` and `event_id`, from the fields as read (`f_<field>`)."""
    fields, notes = matched.fields, matched.table.notes
    event_type = "f_type" if "type" in fields else literal(options.type or _implied_type(matched))
    members = {"type": f"to_json({event_type})"}
    amounts = [f"f_{field}" for field in AMOUNT_FIELDS if field in fields]
    if "rating" in fields and len(amounts) > 1:
        aliases = [alias for alias, name in settings.event_aliases.items() if name == "rate"]
        rates = f"lower({event_type}) IN ({', '.join(map(literal, ['rate', *aliases]))})"
        amounts = [f"if({rates}, f_rating, coalesce({', '.join(amounts[:-1])}))"]
    if amounts:
        members["value"] = f"to_json(coalesce({', '.join(amounts)}))"
    if "timestamp" not in fields:
        notes.append(
            "No time column: events take the time of the import (see --column timestamp=NAME)."
        )
    if "user_id" not in fields:
        notes.append("No user column: every event is a visitor's (see --column user_id=NAME).")
    return members | {"event_id": _event_id(matched)}


def _implied_type(matched: Matched) -> str:
    amounts = [field for field in ("quantity", "rating") if field in matched.fields]
    if len(amounts) != 1:
        raise UpwellError(
            "no column gives the type of each event; name one with --column type=NAME, "
            "or give all rows one type, as in --type view"
        )
    name = "buy" if amounts == ["quantity"] else "rate"
    matched.table.notes.append(
        f"No type column: with a {amounts[0]}, each row is a {name} (see --type)."
    )
    return name


def _event_id(matched: Matched) -> str:
    """Names a row that has no identity of its own, so that a second import finds it again."""
    table, fields = matched.table, matched.fields
    given = "f_event_id" if "event_id" in fields else "NULL"
    absent = [
        matches(f"coalesce({fields[field].text}, '')", pattern)
        for field, pattern in (("timestamp", _NO_TIME), ("event_id", ""))
        if field in fields
    ]
    nameless = " AND ".join(absent) or "true"
    if not table.aggregate(f"bool_or({nameless})")[0]:
        return given
    cells = ", ".join(f"coalesce({column.text}, '')" for column in table.columns)
    (digest,) = table.aggregate(f"bit_xor(md5_number(concat_ws(chr(31), line, {cells})))")
    return f"if({nameless}, to_json('{digest % 2**64:016x}-' || line), {given})"
