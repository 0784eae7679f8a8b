"""SQL that reads a column of times, however they are spelled, as epoch milliseconds."""

import duckdb

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell.files.sql import literal, matches
from upwell.files.table import Column, Table
from upwell.files.values import Value
from upwell.schema.messages import FIRST_PLAIN_MILLISECOND, UNSET_SECOND

_LAST_EPOCH_SECOND = 20_000_000_000  # the year 2603; a larger number is milliseconds
_NUMBER = r"-?\d+(\.\d+)?"
_YEAR_FIRST = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]+\d\d?:\d\d(:\d\d(\.\d+)?)?)?"
_ZONE = r" ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d\d\d|\d\d)\b"
_COMPACT_DATE = r"(19|20)\d\d((0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?)?"
_SPREADSHEET_DAY = r"[2-6]\d{4}([.,]\d+)?"
_SPREADSHEET_1970 = 25_569
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# Tried after each date's punctuation has become single spaces.
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")


def check_time_options(database: duckdb.DuckDBPyConnection, options: ReadOptions) -> None:
    if options.time_zone:
        known = "FROM pg_timezone_names() SELECT 1 WHERE lower(name) = lower(?)"
        if not database.execute(known, [options.time_zone]).fetchall():
            raise UpwellError(
                f"--time-zone: {options.time_zone!r} is unknown; give a name such as Europe/London"
            )
    if options.date_format:
        try:
            database.execute(f"SELECT try_strptime('', {literal(options.date_format)})::VARCHAR")
        except duckdb.Error as error:
            raise UpwellError(f"--date-format: {str(error).splitlines()[0]}") from None


def as_time(table: Table, column: Column, options: ReadOptions) -> Value:
    text, given = column.text, options.date_format
    expected = "a time (see --date-format)"
    number = matches(text, _NUMBER)
    epoch = _epoch(f"try_cast({text} AS DOUBLE)")
    zoned = matches(text, rf"(?i).*:\d\d(\.\d+)?{_ZONE}")
    filled, numbers, with_zone = table.aggregate(
        f"count(nullif({text}, ''))", f"count(*) FILTER ({number})", f"count(*) FILTER ({zoned})"
    )
    if not given:
        _refuse_dates_as_numbers(table, column)
    if numbers == filled and given in (None, "epoch"):
        return Value(epoch, expected)

    def local(moment: str) -> str:
        if options.time_zone:
            moment = f"timezone({literal(options.time_zone)}, {moment})"
        return f"epoch_ms({moment})"

    def spelled(written: str, layouts: list[str]) -> str:
        parsed = f"try_strptime({written}, [{', '.join(map(literal, layouts))}])"
        # Given "24", %Y would read the year 24.
        parsed = f"if(year({parsed}) >= 1000, {parsed}, NULL)"
        return f"epoch_ms({parsed})" if "%z" in layouts[0].lower() else local(parsed)

    def dated(written: str, dates: list[str]) -> str:
        offset = f"regexp_replace({written}, ' ?(Z|UTC|GMT)$', '+00')"
        offset = rf"regexp_replace({offset}, ' ([+-][\d:]+)$', '\1')"
        layouts = [date + clock for date in dates for clock in _CLOCKS]
        layouts = _likeliest_first(table, written, layouts)
        with_offset = spelled(offset, [layout + "%z" for layout in layouts])
        return f"if({zoned}, {with_offset}, {spelled(written, layouts)})"

    readings = []
    if given == "excel":
        days = f"try_cast(replace({text}, ',', '.') AS DOUBLE) - {_SPREADSHEET_1970}"
        readings.append(local(f"try(make_timestamp(round(({days}) * 86400)::BIGINT * 1000000))"))
    elif given and given != "epoch":
        has_clock = any(code in given for code in ("%H", "%I", "%-H", "%-I", "%z", "%Z"))
        readings.append(spelled(text, [given]) if has_clock else dated(text, [given]))
    else:
        readings.append(f"if({number}, {epoch}, NULL)")
    readings.append(
        f"""CASE WHEN {matches(text, _YEAR_FIRST)} THEN {local(f"try_cast({text} AS TIMESTAMP)")}
            WHEN {matches(text, "(?i)" + _YEAR_FIRST + _ZONE)} AND {zoned}
            THEN epoch_ms(try_cast({_with_seconds(text)} AS TIMESTAMPTZ)) END"""
    )
    if not given:
        spaced = rf"regexp_replace({text}, '^(\w+)[-/., ]+(\w+)[-/., ]+(\w+),?', '\1 \2 \3')"
        readings.append(dated(spaced, [*_CLEAR_DATES, *_day_order(table, column)]))
    if not options.time_zone and (given == "excel" or with_zone + (not given) * numbers < filled):
        table.notes.append(f"{column.name}: times with no zone are taken as UTC (see --time-zone).")
    return Value(f"coalesce({', '.join(readings)})", expected)


def time_as_json(milliseconds: str) -> str:
    """A small number could be read as seconds or as a date, so early times are written out."""
    written = f"try(strftime(epoch_ms({milliseconds}), '\"%Y-%m-%dT%H:%M:%S.%gZ\"'))"
    number = f"{milliseconds}::VARCHAR"
    early = f"""if({milliseconds} IS NULL, NULL, coalesce({written}, '"out of range"'))"""
    return f"if({milliseconds} >= {FIRST_PLAIN_MILLISECOND}, {number}, {early})"


def _likeliest_first(table: Table, written: str, layouts: list[str]) -> list[str]:
    """Each layout that fails costs more than all else in a row, so a few rows set the order."""
    counts = ", ".join(f"count(try_strptime(local, {literal(layout)}))" for layout in layouts)
    local = rf"regexp_replace({written}, '(:\d\d(\.\d+)?){_ZONE}$', '\1')"
    (found,) = table.database.execute(
        f"SELECT {counts} FROM (SELECT {local} AS local FROM (FROM source LIMIT 100))"
    ).fetchall()
    hits = dict(zip(layouts, found, strict=True))
    return sorted(layouts, key=lambda layout: -hits[layout])


def _with_seconds(text: str) -> str:
    """DuckDB takes a zone only straight after the seconds."""
    pattern = r"([T ]\d\d?:\d\d)(:\d\d(?:\.\d+)?)? ?([Z+-]|UTC|GMT)"
    tidy = rf"regexp_replace(upper({text}), '{pattern}', '\1\2\3')"
    tidy = rf"regexp_replace({tidy}, '([T ]\d\d?:\d\d)([ZUG+-])', '\1:00\2')"
    tidy = f"regexp_replace({tidy}, '(UTC|GMT)$', 'Z')"
    usual = matches(text, r".{10}[T ]\d\d:\d\d:[\d.]+(Z|[+-][\d:]+)")
    return f"if({usual}, {text}, {tidy})"


def _epoch(number: str) -> str:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    return f"""try_cast(CASE
        WHEN abs({number}) <= {_LAST_EPOCH_SECOND} OR {number} = {UNSET_SECOND} THEN {number} * 1000
        WHEN abs({number}) < 3e14 THEN {number} WHEN abs({number}) < 3e17 THEN {number} / 1e3
        ELSE {number} / 1e6 END AS BIGINT)"""


def _refuse_dates_as_numbers(table: Table, column: Column) -> None:
    text = column.text
    filled, compact, days = table.aggregate(
        f"count(nullif({text}, ''))",
        f"count(*) FILTER ({matches(text, _COMPACT_DATE)})",
        f"count(*) FILTER ({matches(text, _SPREADSHEET_DAY)})",
    )
    for count, pattern, what, flag in (
        (compact, _COMPACT_DATE, "a date without punctuation", "such as %Y%m%d"),
        (days, _SPREADSHEET_DAY, "a spreadsheet's day number", "excel"),
    ):
        if count > 0.9 * filled:
            ((line, example),) = table.aggregate(
                f"min((line, {text})) FILTER ({matches(text, pattern)})"
            )
            raise UpwellError(
                f"{table.unit} {line}: {column.name} {example!r} may be {what}, or epoch time; "
                f"say which with --date-format {flag}, or --date-format epoch"
            )


def _day_order(table: Table, column: Column) -> list[str]:
    """The layout of dates such as 01/02/2024, if the column has any and settles their order."""
    text = column.text
    first, second, year = (f"regexp_extract({text}, '{_YEAR_LAST}', {n})" for n in (1, 2, 3))
    first, second = (f"try_cast({part} AS INTEGER)" for part in (first, second))
    example, day_first, month_first, differ, short_year = table.database.execute(
        f"""SELECT min((line, {text})), bool_or({first} > 12 AND {second} <= 12),
                   bool_or({second} > 12 AND {first} <= 12), bool_or({first} <> {second}),
                   bool_or(length({year}) = 2)
            FROM source WHERE regexp_matches({text}, '{_YEAR_LAST}')"""
    ).fetchall()[0]
    if not example:
        return []
    if short_year or (differ and day_first == month_first):
        mark = next(character for character in example[1] if character in "-/.")
        code = "%y" if short_year else "%Y"
        raise UpwellError(
            f"{table.unit} {example[0]}: {column.name} {example[1]!r} is ambiguous, and the other "
            "dates do not settle it; give the order with "
            f"--date-format {mark.join(['%d', '%m', code])} or {mark.join(['%m', '%d', code])}"
        )
    table.notes.append(f"{column.name}: dates have the {'month' if month_first else 'day'} first.")
    return ["%m %d %Y" if month_first else "%d %m %Y"]
