"""SQL that reads a column as ids, numbers, booleans, lists or objects."""

from dataclasses import dataclass, replace

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell.files.sql import literal, matches
from upwell.files.table import Column, Table


@dataclass(frozen=True)
class Value:
    """`sql` is NULL where the cell is blank or, if `expected` is given, is not what it says."""

    sql: str
    expected: str = ""


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = (
        rf"([1-9]\d{{0,2}}([{grouping}]\d{{3}})+|[1-9]\d{{0,2}}([ '’\xa0\x{{202f}}]\d{{3}})+|\d+)"
    )
    return rf"[+\-−]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d{{1,2}})?"


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_CURRENCY = r"\p{Sc}"
_TRUE = "('true', 't', 'yes', 'y', '1', '1.0', 'in stock', 'in_stock')"
_FALSE = "('false', 'f', 'no', 'n', '0', '0.0', 'out of stock', 'out_of_stock')"
_ROUNDED_ID = "an id with all its digits (was it saved as a number?)"


def as_id(table: Table, column: Column) -> Value:
    """As JSON."""
    cell, text = column.sql, column.text
    if column.form == "decimal":
        return Value(_whole(cell), _ROUNDED_ID)
    if column.form == "json":
        return Value(
            f"""CASE WHEN {cell}::VARCHAR = '""' THEN NULL
                WHEN json_type({cell}) = 'DOUBLE' AND NOT {matches(text, "-?[0-9]+")}
                THEN {_whole(f"try_cast({text} AS DOUBLE)")} ELSE {cell} END""",
            _ROUNDED_ID,
        )
    if column.form != "cell":
        return Value(f"to_json(nullif({text}, ''))")
    zeros, fraction, exponent = r"-?\d+[.,]0+", r"\d+\.\d*[1-9]\d*", r"-?\d([.,]\d+)?[eE]\+\d+"
    has_zeros, has_fraction, has_exponent = table.aggregate(
        *(f"bool_or({matches(cell, pattern)})" for pattern in (zeros, fraction, exponent))
    )
    # Beside an id such as 1.1, 1.0 is a name and not a number.
    if has_zeros and not has_fraction:
        text = rf"regexp_replace({cell}, '^(-?\d+)[.,]0+$', '\1')"
    if has_exponent:
        return Value(f"to_json(if({matches(cell, exponent)}, NULL, {text}))", _ROUNDED_ID)
    return Value(f"to_json({text})")


def _whole(number: str) -> str:
    exact = f"{number} = trunc({number}) AND abs({number}) < {2**53}"
    return f"if({exact}, to_json(try_cast({number} AS BIGINT)::VARCHAR), NULL)"


def as_number(table: Table, column: Column, options: ReadOptions) -> Value:
    """As a DOUBLE."""
    if column.form in ("integer", "decimal"):
        return Value(f"{column.sql}::DOUBLE")
    mark = _decimal_mark(table, column, options)
    number = f"try_cast({_digits(column.text, mark)} AS DOUBLE)"
    if column.form in ("json", "exported") and mark == ".":
        number = f"coalesce(try_cast({column.text} AS DOUBLE), {number})"
    return Value(number, "a number")


def _digits(text: str, mark: str) -> str:
    """A number as JSON nearly spells it, or NULL if the text is not one."""
    bare = f"regexp_replace(translate({text}, '−E', '-e'), '[^0-9e{mark}-]', '', 'g')"
    negative = rf"\(({_NUMBERS[mark]})\)|({_NUMBERS[mark]})-"  # as accountants write it
    return f"""CASE WHEN {matches(text, rf"-?[0-9]+([{mark}][0-9]+)?")}
               THEN replace({text}, '{mark}', '.')
               WHEN {matches(text, _NUMBERS[mark])} THEN replace({bare}, '{mark}', '.')
               WHEN {matches(text, negative)}
               THEN '-' || replace(trim({bare}, '-'), '{mark}', '.') END"""


def _decimal_mark(table: Table, column: Column, options: ReadOptions) -> str:
    if column.form == "json":
        return "."
    if options.decimal:
        return options.decimal
    text = column.text
    marks = "[.,]" if table.separator == ";" else ","
    (doubt,) = table.aggregate(f"bool_or(regexp_matches({text}, '{marks}'))")
    if not doubt:
        return "."
    point, comma = (matches(text, _NUMBERS[mark]) for mark in ".,")
    only_point, only_comma, either = table.aggregate(
        f"count(*) FILTER ({point} AND NOT {comma})",
        f"count(*) FILTER ({comma} AND NOT {point})",
        f"min((line, {text})) FILTER ({point} AND {comma} AND regexp_matches({text}, '{marks}'))",
    )
    if either and bool(only_point) == bool(only_comma):
        raise UpwellError(
            f"{table.unit} {either[0]}: {column.name} {either[1]!r} can be read in two ways; "
            "give the decimal mark with --decimal . or --decimal ,"
        )
    return "," if only_comma > only_point else "."


def as_boolean(column: Column) -> Value:
    """As JSON."""
    word = f"lower({column.text})"
    return Value(
        f"CASE WHEN {word} IN {_TRUE} THEN 'true' WHEN {word} IN {_FALSE} THEN 'false' END",
        "true or false",
    )


def as_list(column: Column, options: ReadOptions) -> Value:
    """As JSON. A list may be joined by a separator, or written as in JSON or Python."""
    text = column.text
    parts = f"string_split({text}, {literal(options.list_separator)})"
    parts = f"list_filter(list_transform({parts}, lambda part: trim(part)), lambda p: p <> '')"
    quoted = matches(text, r"\[\s*'.*'\s*\]")
    return Value(
        f"""CASE WHEN try(json_type({text})) = 'ARRAY' THEN json({text})
            WHEN {quoted} THEN to_json(try_cast({text} AS VARCHAR[]))
            WHEN try(json_type({text})) = 'OBJECT' THEN NULL ELSE to_json({parts}) END""",
        "a list",
    )


def as_vector(column: Column) -> Value:
    """As JSON."""
    return Value(f"to_json(try_cast({column.text} AS DOUBLE[]))", "a list of numbers")


def as_object(column: Column) -> Value:
    """As JSON."""
    text = column.text
    return Value(f"if(try(json_type({text})) = 'OBJECT', json({text}), NULL)", "a JSON object")


def as_found(table: Table, column: Column, options: ReadOptions, *, lists: bool) -> str:
    """A spare column as JSON, with the type that its values have."""
    cell = column.sql
    if column.form == "json":
        nested = "('OBJECT')" if lists else "('OBJECT', 'ARRAY')"
        holds_nested = f"regexp_matches({cell}::VARCHAR, '^\\[(.*,)?[\\[{{]')"
        nested = f"json_type({cell}) IN {nested} OR {holds_nested}"
        return f"if({nested}, to_json({cell}::VARCHAR), {cell})"
    if column.form == "string":
        return f"to_json(nullif({cell}, ''))"
    if column.form not in ("cell", "exported"):
        return f"to_json({cell})"
    # A leading zero or a great length marks a column of codes, such as postcodes.
    numeral, code = "|".join(_NUMBERS.values()), r"0\d+|[+-]?\d{16,}"
    filled, integers, codes, booleans, signs = table.aggregate(
        f"count({cell})",
        f"count(*) FILTER ({matches(cell, '-?[0-9]+')})",
        f"count(*) FILTER ({matches(cell, code)})",
        f"count(*) FILTER (length({cell}) IN (4, 5) AND lower({cell}) IN ('true', 'false'))",
        f"list(DISTINCT regexp_extract({cell}, '{_CURRENCY}')) "
        f"FILTER (regexp_matches({cell}, '{_CURRENCY}'))",
    )
    if booleans == filled:
        return f"lower({cell})"
    if codes:
        return f"to_json({cell})"
    if integers == filled:
        return f"to_json({cell}::BIGINT)"
    # Amounts in one currency can be compared; in several they cannot.
    if signs and len(signs) == 1:
        column = replace(column, sql=f"regexp_replace({cell}, '\\s*{_CURRENCY}\\s*', '')")
    (numbers,) = table.aggregate(f"count(*) FILTER ({matches(column.text, numeral)})")
    if 2 * numbers <= filled:
        return f"to_json({cell})"
    digits = _digits(column.text, _decimal_mark(table, column, options))
    if numbers < filled:
        (example,) = table.aggregate(f"min({cell}) FILTER ({digits} IS NULL)")
        if example:
            table.notes.append(f"{column.name}: numbers, but {example[:60]!r} stays text.")
    return f"""coalesce(if({matches(digits, "-?[0-9]+")}, to_json(try_cast({digits} AS BIGINT)),
                           to_json(try_cast({digits} AS DOUBLE))), to_json({cell}))"""
