"""Turns the rows of one loaded file into JSON messages, in the table `staged`."""

from dataclasses import dataclass

import orjson

from upwell.errors import UpwellError
from upwell.files import values
from upwell.files.columns import find_column, match_columns, plain
from upwell.files.formats import BOOLEAN_FIELDS, LIST_FIELDS, OBJECT_FIELDS, TEXT_FIELDS
from upwell.files.options import ReadOptions
from upwell.files.tables import Column, Table, literal
from upwell.files.times import as_time, time_as_json
from upwell.files.values import Value
from upwell.messages import ID_FIELDS, TIME_FIELDS, Kind
from upwell.settings import Settings

CREATE_TABLES = """
    CREATE TABLE staged (file INT, line BIGINT, moment BIGINT, payload VARCHAR, problem VARCHAR);
    CREATE TABLE pairs (file INT, line BIGINT, follower VARCHAR, followed VARCHAR[])"""
GATHER_PAIRS = """
    INSERT INTO staged
    SELECT min(place).file, min(place).line, NULL,
           json_object('user_id', follower, 'follows', list(one ORDER BY place, one)), NULL
    FROM (SELECT follower, one, min({'file': file, 'line': line}) AS place
          FROM (SELECT *, unnest(followed) AS one FROM pairs) GROUP BY follower, one)
    GROUP BY follower"""

_NUMBER_FIELDS = ("value", "quantity", "rating")


@dataclass(frozen=True)
class Layout:
    """How one file was understood."""

    fields: dict[str, str]  # field -> column
    spare: list[str]  # columns kept as context or attributes
    notes: list[str]
    unit: str  # what a reject's number counts: "line" or "row"


class Stager:
    """Each field is read once, as `f_<field>`; the message is then joined from those."""

    def __init__(self, table: Table, kind: Kind, options: ReadOptions, settings: Settings) -> None:
        self._table, self._kind, self._options, self._settings = table, kind, options, settings
        by_name = {column.name: column for column in table.columns}
        matched = match_columns(kind, list(by_name), options)
        used = {*matched.values(), *(find_column(name, list(by_name)) for name in options.ignore)}
        self._fields = {field: by_name[name] for field, name in matched.items()}
        self._spare = [column for column in table.columns if column.name not in used]

    def stage(self, file: int) -> Layout:
        table = self._table
        if self._kind == "events":
            self._join_date_and_time()
        read = {field: self._read(field, column) for field, column in self._fields.items()}
        problem = self._problem(read)
        named = ", ".join(f"{value.sql} AS f_{field}" for field, value in read.items())
        rows = f"(SELECT *, {problem} AS problem FROM (SELECT *, {named} FROM source))"
        if self._holds_pairs():
            self._stage_pairs(file, rows)
        else:
            members = self._members()
            moment = "f_timestamp" if "timestamp" in read else "NULL"
            table.database.execute(
                f"INSERT INTO staged SELECT {file}, line, {moment}, {_object(members)}, problem "
                f"FROM {rows}"
            )
        table.database.execute(
            f"INSERT INTO staged SELECT {file}, line, NULL, '', problem FROM malformed"
        )
        fields = {field: column.name for field, column in self._fields.items()}
        return Layout(fields, [column.name for column in self._spare], table.notes, table.unit)

    def _read(self, field: str, column: Column) -> Value:
        if field in TIME_FIELDS:
            return as_time(self._table, column, self._options)
        if field in _NUMBER_FIELDS:
            return values.as_number(self._table, column, self._options)
        if field == "embedding":
            vector = f"TRY_CAST({column.text} AS DOUBLE[])"
            return Value(f"to_json({vector})", "a list of numbers")
        if field in LIST_FIELDS:
            return values.as_list(column, self._options)
        if field in BOOLEAN_FIELDS:
            return values.as_boolean(column)
        if field in OBJECT_FIELDS:
            return values.as_object(column)
        if field in TEXT_FIELDS:
            return Value(f"to_json({column.text})")
        if field == "type":
            renames = "".join(
                f"WHEN lower({literal(theirs)}) THEN {literal(ours)} "
                for theirs, ours in self._options.map_type.items()
            )
            text = column.text
            return Value(f"CASE lower({text}) {renames} ELSE {text} END" if renames else text)
        return values.as_id(self._table, column)

    def _problem(self, read: dict[str, Value]) -> str:
        """The first cell that is filled and yet gave no value."""
        cases = []
        for field, value in read.items():
            if value.expected:
                column = self._fields[field]
                shown = f"to_json(left({column.text}, 60))::VARCHAR"
                cases.append(
                    f"WHEN f_{field} IS NULL AND {column.text} <> '' THEN "
                    f"{literal(column.name + ': ')} || {shown} || ' is not {value.expected}'"
                )
        return f"CASE {' '.join(cases)} END" if cases else "NULL::VARCHAR"

    def _members(self) -> dict[str, str]:
        """The JSON of each field of the message; NULL leaves it out."""
        members = {}
        for field, column in self._fields.items():
            member = time_as_json(f"f_{field}") if field in TIME_FIELDS else f"f_{field}"
            if column.form == "json" and self._kind != "events":
                member = f"if({column.sql}::VARCHAR = 'null', 'null', {member}::VARCHAR)"
            if field not in _NUMBER_FIELDS:
                members[field] = member
        if self._kind == "events":
            members |= self._event_members()
        else:
            self._note_repeats()
        holder = "context" if self._kind == "events" else "attributes"
        if self._spare:
            lists = holder == "attributes"
            spare = {
                column.name: values.as_found(self._table, column, self._options, lists=lists)
                for column in self._spare
            }
            given = members.get(holder, "NULL")
            inside = f"nullif((f_{holder}::VARCHAR)[2:-2], '')"
            merged = _object(spare, inside if holder in members else "NULL")
            members[holder] = f"coalesce(nullif({merged}, '{{}}'), {given}::VARCHAR)"
        return members

    def _event_members(self) -> dict[str, str]:
        fields, notes = self._fields, self._table.notes
        event_type = "f_type" if "type" in fields else literal(self._only_type())
        members = {"type": f"to_json({event_type})"}
        amounts = [f"f_{field}" for field in _NUMBER_FIELDS if field in fields]
        if "rating" in fields and len(amounts) > 1:
            aliases = [a for a, name in self._settings.event_aliases.items() if name == "rate"]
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
        members["event_id"] = self._event_id()
        return members

    def _only_type(self) -> str:
        if self._options.type:
            return self._options.type
        amounts = [field for field in ("quantity", "rating") if field in self._fields]
        if len(amounts) != 1:
            raise UpwellError(
                "no column gives the type of each event; name one with --column type=NAME, "
                "or give all rows one type, as in --type view"
            )
        name = "buy" if amounts == ["quantity"] else "rate"
        self._table.notes.append(
            f"No type column: with a {amounts[0]}, each row is a {name} (see --type)."
        )
        return name

    def _event_id(self) -> str:
        """Names a row that has no identity of its own, so that a second import finds it again."""
        given = "f_event_id" if "event_id" in self._fields else "NULL"
        identity = [field for field in ("timestamp", "event_id") if field in self._fields]
        blank = [f"coalesce({self._fields[field].text}, '') = ''" for field in identity]
        nameless = " AND ".join(blank) or "true"
        if not self._table.aggregate(f"bool_or({nameless})")[0]:
            return given
        cells = ", ".join(f"coalesce({column.text}, '')" for column in self._table.columns)
        (digest,) = self._table.aggregate(f"bit_xor(md5_number(concat_ws(chr(31), line, {cells})))")
        return f"if({nameless}, to_json('{digest % 2**64:016x}-' || line), {given})"

    def _join_date_and_time(self) -> None:
        clock = self._fields.get("timestamp")
        dates = [column for column in self._spare if plain(column.name).endswith("date")]
        clocks = [column for column in self._spare if plain(column.name).endswith("time")]
        if clock and plain(clock.name).endswith("date") and clocks:
            date, clock = clock, clocks[0]
        elif clock and dates:
            date = dates[0]
        else:
            return
        is_clock = values.matches(clock.text, r"\d\d?:\d\d.*")
        if self._table.aggregate(f"2 * count(*) FILTER ({is_clock}) > count({clock.text})")[0]:
            joined = f"({date.text} || coalesce(' ' || {clock.text}, ''))"
            self._fields["timestamp"] = Column(f"{date.name} + {clock.name}", joined, "string")
            self._spare = [column for column in self._spare if column not in (date, clock)]

    def _repeats(self) -> int:
        text = self._fields[ID_FIELDS[self._kind]].text
        return int(self._table.aggregate(f"count({text}) - count(DISTINCT {text})")[0])

    def _note_repeats(self) -> None:
        if repeats := self._repeats():
            self._table.notes.append(
                f"Rows that repeat an earlier {ID_FIELDS[self._kind]}: {repeats:,}. "
                "They merge, and the later value of a field wins."
            )

    def _holds_pairs(self) -> bool:
        if "followed_id" in self._fields:
            return True
        only_follows = list(self._fields) == ["user_id", "follows"] and not self._spare
        return only_follows and self._fields["follows"].form != "json" and self._repeats() > 0

    def _stage_pairs(self, file: int, rows: str) -> None:
        target = "followed_id" if "followed_id" in self._fields else "follows"
        kept = {field: self._fields[field] for field in ("user_id", target)}
        unused = [c.name for c in [*self._fields.values(), *self._spare] if c not in kept.values()]
        self._fields, self._spare = kept, []
        self._table.notes.append("Each row is a follow; they are gathered into one list per user.")
        if unused:
            self._table.notes.append(f"A follow has no place for: {', '.join(unused)}.")
        followed = "[f_followed_id ->> '$']" if target == "followed_id" else "f_follows ->> '$[*]'"
        self._table.database.execute(f"""
            CREATE OR REPLACE TABLE checked AS
            SELECT line, f_user_id ->> '$' AS follower, {followed} AS followed,
                   coalesce(problem, if(follower IS NULL OR followed[1] IS NULL,
                                        'a follow needs both of its users', NULL)) AS fault
            FROM {rows};
            INSERT INTO staged SELECT {file}, line, NULL, '', fault
            FROM checked WHERE fault IS NOT NULL;
            INSERT INTO pairs
            SELECT {file}, line, follower, followed FROM checked WHERE fault IS NULL""")


def _object(members: dict[str, str], more: str = "NULL") -> str:
    """Joined as text, which is several times as fast as json_object and leaves out the NULLs."""
    pairs = [
        f"{literal(orjson.dumps(name).decode() + ':')} || ({value})::VARCHAR"
        for name, value in members.items()
    ]
    return f"concat('{{', concat_ws(',', {', '.join(pairs)}, {more}), '}}')"
