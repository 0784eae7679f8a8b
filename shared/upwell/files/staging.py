"""Turns the rows of one loaded file into JSON messages, in the table `staged`."""

from dataclasses import dataclass

import orjson

from upwell.files import events, follows, values
from upwell.files.columns import Matched, match_columns
from upwell.files.options import ReadOptions
from upwell.files.sql import literal
from upwell.files.table import Table
from upwell.files.times import as_time, time_as_json
from upwell.files.values import Value
from upwell.schema.fields import BOOLEAN_FIELDS, LIST_FIELDS, OBJECT_FIELDS, TEXT_FIELDS
from upwell.schema.messages import ID_FIELDS, TIME_FIELDS, Kind
from upwell.settings import Settings

CREATE_STAGED = (
    "CREATE TABLE staged (file INT, line BIGINT, moment BIGINT, payload VARCHAR, problem VARCHAR)"
)
_SUM_LABELS = "('total', 'totals', 'grand total')"


@dataclass(frozen=True)
class Layout:
    """How one file was understood."""

    fields: dict[str, str]  # field -> column
    spare: list[str]  # columns kept as context or attributes
    notes: list[str]
    unit: str  # what a reject's number counts: "line" or "row"


def stage(file: int, table: Table, kind: Kind, options: ReadOptions, settings: Settings) -> Layout:
    """Each field is read once, as `f_<field>`; the message is then joined from those."""
    matched = match_columns(kind, table, options)
    if kind == "events":
        events.join_date_and_time(matched)
    read = {field: _read(field, matched, options) for field in matched.fields}
    problem = _problem(kind, matched, read)
    named = ", ".join(f"{value.sql} AS f_{field}" for field, value in read.items())
    rows = f"(SELECT *, {problem} AS problem FROM (SELECT *, {named} FROM source))"
    if follows.holds_pairs(matched):
        follows.stage_pairs(file, matched, rows)
    else:
        message = _object(_members(kind, matched, options, settings))
        moment = "f_timestamp" if "timestamp" in read else "NULL"
        table.database.execute(
            f"INSERT INTO staged SELECT {file}, line, {moment}, {message}, problem FROM {rows}"
        )
    table.database.execute(
        f"INSERT INTO staged SELECT {file}, line, NULL, '', problem FROM malformed"
    )
    fields = {field: column.name for field, column in matched.fields.items()}
    return Layout(fields, [column.name for column in matched.spare], table.notes, table.unit)


def _read(field: str, matched: Matched, options: ReadOptions) -> Value:
    table, column = matched.table, matched.fields[field]
    if field in TIME_FIELDS:
        return as_time(table, column, options)
    if field in events.AMOUNT_FIELDS:
        return values.as_number(table, column, options)
    if field in LIST_FIELDS:
        return values.as_list(column, options)
    if field in BOOLEAN_FIELDS:
        return values.as_boolean(column)
    if field in OBJECT_FIELDS:
        return values.as_object(column)
    if field in TEXT_FIELDS:
        return Value(f"to_json({column.text})")
    if field == "embedding":
        return values.as_vector(column)
    if field == "type":
        return events.as_type(column, options)
    return values.as_id(table, column)


def _problem(kind: Kind, matched: Matched, read: dict[str, Value]) -> str:
    """The first cell that is filled and yet gave no value."""
    cases = []
    # A sheet's sum would become an item or a user. As an event, it lacks an id and is rejected.
    if kind != "events" and (name := matched.fields[ID_FIELDS[kind]]).form == "cell":
        cases.append(
            f"WHEN lower({name.text}) IN {_SUM_LABELS} AND line = (SELECT max(line) FROM source) "
            "THEN 'the last row looks like a total; if it is not, move it up'"
        )
    for field, value in read.items():
        if value.expected:
            column = matched.fields[field]
            shown = f"to_json(left({column.text}, 60))::VARCHAR"
            cases.append(
                f"WHEN f_{field} IS NULL AND {column.text} <> '' THEN "
                f"{literal(column.name + ': ')} || {shown} || ' is not {value.expected}'"
            )
    return f"CASE {' '.join(cases)} END" if cases else "NULL::VARCHAR"


def _members(
    kind: Kind, matched: Matched, options: ReadOptions, settings: Settings
) -> dict[str, str]:
    """The JSON of each field of the message; NULL leaves it out."""
    table, members = matched.table, {}
    for field, column in matched.fields.items():
        member = time_as_json(f"f_{field}") if field in TIME_FIELDS else f"f_{field}"
        if column.form == "json" and kind != "events":
            member = f"if({column.sql}::VARCHAR = 'null', 'null', {member}::VARCHAR)"
        if field not in events.AMOUNT_FIELDS:
            members[field] = member
    if kind == "events":
        members |= events.event_members(matched, options, settings)
    elif repeats := table.repeats(matched.fields[ID_FIELDS[kind]]):
        table.notes.append(
            f"Rows that repeat an earlier {ID_FIELDS[kind]}: {repeats:,}. "
            "They merge, and the later value of a field wins."
        )
    if matched.spare:
        holder = "context" if kind == "events" else "attributes"
        spare = {
            column.name: values.as_found(table, column, options, lists=kind != "events")
            for column in matched.spare
        }
        given = members.get(holder, "NULL")
        inside = f"nullif((f_{holder}::VARCHAR)[2:-2], '')" if holder in members else "NULL"
        members[holder] = f"coalesce(nullif({_object(spare, inside)}, '{{}}'), {given}::VARCHAR)"
    return members


def _object(members: dict[str, str], more: str = "NULL") -> str:
    """Joined as text, which is several times as fast as json_object and leaves out the NULLs."""
    pairs = [
        f"{literal(orjson.dumps(name).decode() + ':')} || ({value})::VARCHAR"
        for name, value in members.items()
    ]
    return f"concat('{{', concat_ws(',', {', '.join(pairs)}, {more}), '}}')"
