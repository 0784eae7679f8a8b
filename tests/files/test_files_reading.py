import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import duckdb
import orjson
import pytest

from upwell.errors import UpwellError
from upwell.files.formats import zstd
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.schema.messages import with_readable_times
from upwell.settings import Settings

CLEAN = "user_id,item_id,type,timestamp\nu1,007,view,1700000000\n"
EVENT = {"user_id": "u1", "item_id": "007", "type": "view", "timestamp": "2023-11-14T22:13:20.000Z"}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_paths(kind, *names, **options):
    messages, rejects = [], []
    with read_files(kind, list(map(Path, names)), ReadOptions(**options), Settings()) as reading:
        for batch in reading:
            assert not any(b"\n" in payload for payload in batch.payloads)
            messages += [with_readable_times(reading.parser.parse(p)) for p in batch.payloads]
            rejects += map(str, batch.rejects)
        assert reading.total == len(messages) + len(rejects)
    return messages, sorted(rejects)


def read(kind, content, name="a.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_paths(kind, name, **options)


def column(field, header, cells, **options):
    rows = "".join(f'u,i,view,"{cell}"\n' for cell in cells)
    messages, rejects = read("events", f"user,item,type,{header}\n{rows}", **options)
    assert rejects == []
    return [message.get(field) for message in messages]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in (",", ";", "\t", "|", "::", " ", " , ")),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Items, by user\nsep=,\n\n" + CLEAN + "\n,,,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN + CLEAN.splitlines()[0],
        'Customer ID,productId,EVENT-TYPE,ts\n"u1","007",VIEW,1700000000000\n',
    ],
)
def test_text_as_people_save_it(text):
    assert read("events", text) == ([EVENT], [])


@pytest.mark.parametrize(
    ("extension", "compress"),
    [
        ("gz", gzip.compress),
        ("BZ2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", zstd.compress),
    ],
)
def test_compressed_files_are_read_and_cut_ones_refused(extension, compress):
    packed = compress(CLEAN.encode())
    assert read("events", packed, f"a.csv.{extension}") == ([EVENT], [])
    with pytest.raises(UpwellError, match="cannot be read"):
        read("events", packed[:-6], f"a.csv.{extension}")


def test_an_archive_must_hold_one_file():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("log/a.jsonl", orjson.dumps(EVENT))
        archive.writestr("__MACOSX/log/._a.jsonl", "")
    assert read_paths("events", "a.zip") == ([EVENT], [])
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(UpwellError, match="holds 2 files"):
        read_paths("events", "a.zip")


def test_an_archive_with_a_password_is_refused():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.getinfo("a.csv").flag_bits |= 1
    with pytest.raises(UpwellError, match=r"password.*unpack it first"):
        read_paths("events", "a.zip")


def test_a_till_export_needs_no_flags():
    messages, rejects = read(
        "events",
        "InvoiceNo,StockCode,Quantity,InvoiceDate,UnitPrice,CustomerID,Postcode\n"
        "C2,9A,-2,2020-06-02 08:00:00,2.50,500.0,01234\n"
        "1,9A,6,2020-06-01 08:00:00,3,,54321\n",
    )
    assert rejects == []
    assert messages == [
        {"session_id": "1", "item_id": "9A", "type": "buy", "value": 6}
        | {"timestamp": "2020-06-01T08:00:00.000Z"}
        | {"context": {"UnitPrice": 3, "Postcode": "54321"}},
        {"user_id": "500", "session_id": "C2", "item_id": "9A", "type": "return", "value": 2}
        | {"timestamp": "2020-06-02T08:00:00.000Z"}
        | {"context": {"UnitPrice": 2.5, "Postcode": "01234"}},
    ]


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        (["007", "-9223121837663643404", "1e5"], ["007", "-9223121837663643404", "1e5"]),
        (["17850.0", "3", "x", "NULL"], ["17850", "3", "x", None]),
        (["1.0", "1.1"], ["1.0", "1.1"]),
    ],
)
def test_ids(cells, ids):
    assert column("session_id", "session", cells) == ids


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("1720873800", {}),
        ("1720873800000.0", {}),
        ("1720873800000000", {}),
        ("1720873800000000000", {}),
        ("2024-07-13T14:30:00+02:00", {"time_zone": "Asia/Tokyo"}),
        ("2024-07-13 14:30 +0200", {}),
        ("2024-07-13 12:30:00 UTC", {}),
        ("2024/7/13 12:30", {}),
        ("2024-07-13 13:30:00", {"time_zone": "Europe/London"}),
        ("13.07.2024 12:30", {}),
        ("7/13/2024 8:30 AM", {"time_zone": "America/New_York"}),
        ("Jul 13, 2024 12:30:00", {}),
        ("Sat, 13 Jul 2024 12:30:00 GMT", {}),
        ("13/07/24 12:30", {"date_format": "%d/%m/%y"}),
        ("202407131430+02", {"date_format": "%Y%m%d%H%M%z", "time_zone": "Asia/Tokyo"}),
        ("45486.5208333", {"date_format": "excel"}),
    ],
)
def test_spellings_of_one_time(cell, options):
    assert column("timestamp", "time", [cell], **options) == ["2024-07-13T12:30:00.000Z"]


def test_one_clear_date_settles_the_order_of_the_others():
    assert column("timestamp", "date", ["01/02/2024", "13/02/2024", "1965-01-01"]) == [
        "1965-01-01T00:00:00.000Z",
        "2024-02-01T00:00:00.000Z",
        "2024-02-13T00:00:00.000Z",
    ]


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        (["$2.50", "$1,200.00", "($3)"], [2.5, 1200, -3]),
        (["$2", "€2"], ["$2", "€2"]),
        (["(1999)", "(2001)"], ["(1999)", "(2001)"]),
        (["1234567890123456789", "1"], ["1234567890123456789", "1"]),
    ],
)
def test_a_spare_column_holds_numbers_only_where_they_are_amounts(cells, kept):
    assert column("context", "spare", cells) == [{"spare": value} for value in kept]


def test_date_and_time_in_two_columns():
    text = "user,item,type,Date,Time\nu1,007,view,2023-11-14,22:13:20\n"
    assert read("events", text) == ([EVENT], [])


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["2,5", "1.234"], {}, [2.5, 1234]),
        (["2.5", "1,234"], {}, [2.5, 1234]),
        (["(1,234.5)", "3-"], {}, [-1234.5, -3]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1 234", "+3", "1e2", ""], {}, [1234, 3, 100, None]),
    ],
)
def test_numbers(cells, options, numbers):
    assert column("value", "value", cells, **options) == numbers


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        ("user,item,qty,date\nu,i,1,01/02/2024", {}, "line 2: date '01/02/2024' .* %d/%m/%Y"),
        ("user,item,qty,date\nu,i,1,13/02/24", {}, "--date-format %d/%m/%y"),
        ("user,item,qty,date\nu,i,1,13/02/2024\nu,i,1,02/14/2024", {}, "ambiguous"),
        ("user,item,qty,date\nu,i,1,20240201", {}, "--date-format such as %Y%m%d"),
        ("user,item,qty,date\nu,i,1,45486.5", {}, "--date-format excel"),
        ("user;item;qty\nu;i;1.234", {}, "'1.234' .* --decimal"),
        ("user,item\nu,i", {}, "--type view"),
        ("user,item,qty,rating\nu,i,1,1", {}, "--type view"),
        ("user,thing,type\nu,i,view", {}, "--column item_id=NAME"),
        ("user_id,userId,item,type\nu,v,i,view", {}, "both 'user_id' and 'userId'"),
        ("1::2::3", {}, "--names"),
        ("1::2::3", {"names": ["user", "item"]}, "--names gives 2 columns"),
        ("", {}, "empty"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (CLEAN, {"encoding": "klingon"}, "--encoding: unknown encoding"),
        (CLEAN, {"encoding": "hex"}, "--encoding: 'hex' is not a text encoding"),
        (CLEAN, {"column": {"user_id": "who"}}, "no column 'who'"),
        (CLEAN, {"column": {"colour": "type"}}, "no field 'colour'"),
        (CLEAN, {"time_zone": "Mars"}, "--time-zone"),
        (CLEAN, {"date_format": "%Q"}, "--date-format"),
        (CLEAN, {"type": "peek"}, "Unknown event type 'peek'"),
        (CLEAN, {"format": "parquet"}, "cannot be read as Parquet"),
        (CLEAN, {"format": "jsonl"}, "not JSON Lines"),
    ],
)
def test_what_is_unclear_stops_the_reading_and_names_the_fix(text, options, advice):
    with pytest.raises(UpwellError, match=advice):
        read("events", text, **options)


def test_each_bad_row_is_rejected_under_its_own_line():
    messages, rejects = read(
        "events",
        "user,item,type,time,value,note\n"
        'u,good,view,1,,"two\nlines"\n'
        "u,i,view\n"
        ",i,view,1,,\n"
        "u,i,peek,1,,\n"
        "u,i,view,soon,,\n"
        "u,i,view,1,many,\n"
        "1.2E+18,i,view,1,,\n"
        "u,,view,1,,\n"
        'u,i,view,1,,"open\n'
        "u,i,view,1,,\n",
    )
    assert [message["item_id"] for message in messages] == ["good"]
    assert [reject.removeprefix("a.csv, line ") for reject in rejects] == [
        "10: item_id: missing",
        "11: a cell is badly quoted or too long (unexpected end of data); "
        "it takes in the lines up to 12",
        "4: expected 6 cells, found 3",
        "5: user_id: one of user_id, anonymous_id, session_id is needed",
        "6: type: unknown type 'peek'; add it to event_weights or event_aliases, "
        "or rename it with --map-type THEIRS=OURS",
        '7: time: "soon" is not a time (see --date-format)',
        '8: value: "many" is not a number',
        '9: user: "1.2E+18" is not an id with all its digits (was it saved as a number?)',
    ]


def test_flags_and_awkward_names():
    messages, _ = read(
        "events",
        'who\'s,"wh""at",how,time,secret,a\');--\nu1,007,Pe\'ek,1700000000,x,y\n',
        "it's [1]*.csv",
        column={"user_id": "who's", "item_id": 'wh"at', "type": "HOW"},
        map_type={"pe'ek": "view"},
        ignore=["secret"],
    )
    assert messages == [EVENT | {"context": {"a');--": "y"}}]


def test_the_value_is_the_rating_of_a_rate_and_else_the_quantity():
    messages, _ = read("events", "user,item,type,qty,rating\nu,i,buy,2,5\nu,i,RATE,2,5\n")
    assert [message["value"] for message in messages] == [2, 5]


def test_events_come_in_time_order_across_files_and_ties_keep_their_place():
    Path("a.dat").write_text("u::a1::3::20\nu::a2::3::\nu::a3::3::10\nu::a4::3::10\n")
    Path("b.dat").write_text("u::b1::3::10\nu::b2::3::5\n")
    messages, _ = read_paths("events", "a.dat", "b.dat", names=["user", "item", "rating", "time"])
    assert [message["item_id"] for message in messages] == ["b2", "a3", "a4", "b1", "a1", "a2"]
    assert ["event_id" in message for message in messages] == [False] * 5 + [True]


def test_rows_with_no_identity_get_one_from_the_content():
    def event_ids(content, name, **options):
        return [message["event_id"] for message in read("events", content, name, **options)[0]]

    text = "user,item,type\nu,i,view\nu,i,view\nu,i,peek\n"
    first = event_ids(text, "a.csv")
    again = event_ids(gzip.compress(text.encode()), "b.csv.gz", map_type={"peek": "view"})
    assert len(set(again)) == 3
    assert again[:2] == first
    assert not set(first) & set(event_ids(text + "v,i,view\n", "a.csv"))


def test_a_row_dated_in_the_year_1_has_no_time_and_so_gets_an_id():
    cells = ["0001-01-01T00:00:00Z", "0001-01-01 00:00:00", "-62135596800", "2024-07-13"]
    assert list(map(bool, column("event_id", "time", cells))) == [True, True, True, False]


def test_an_old_time_is_not_taken_for_a_dates_digits():
    times = column("timestamp", "time", ["-62135596800", "1976-08-30"])
    assert times == [None, "1976-08-30T00:00:00.000Z"]


def test_items():
    messages, rejects = read(
        "items",
        "SKU,Name,Genres,Tags,In stock,Price,Organic,Size\n"
        "1,'71,Crime | Drama,\"['a', 'b']\",yes,9.50,TRUE,S\n"
        '2,1984,,"[""x|y""]",0,12,false,42\n'
        "3,,,,,ask,,\n"
        "4,,,,maybe,,,\n",
    )
    assert rejects == ['a.csv, line 5: In stock: "maybe" is not true or false']
    assert messages == [
        {"item_id": "1", "title": "'71", "categories": ["Crime", "Drama"], "tags": ["a", "b"]}
        | {"available": True, "attributes": {"Price": 9.5, "Organic": True, "Size": "S"}},
        {"item_id": "2", "title": "1984", "tags": ["x|y"], "available": False}
        | {"attributes": {"Price": 12, "Organic": False, "Size": "42"}},
        {"item_id": "3", "attributes": {"Price": "ask"}},
    ]


def test_a_sheets_total_does_not_become_an_item():
    assert read("items", "sku,price\ntotal,2\nb,3\nTotal,5\n") == (
        [
            {"item_id": "total", "attributes": {"price": 2}},
            {"item_id": "b", "attributes": {"price": 3}},
        ],
        ["a.csv, line 4: the last row looks like a total; if it is not, move it up"],
    )


def test_json_lines_keep_their_types_and_nulls():
    messages, rejects = read(
        "items",
        '{"id": 123456789012345678901234, "title": null, "attributes": {"a": "1"}, "b/c": 2.0}\n'
        '\n{"id": 5\n[1]\n{"id": 7.0, "size": {"w": 1}, "tags": "a|b"}\n{"id": true}\n',
        "a.jsonl",
    )
    assert messages == [
        {"item_id": "123456789012345678901234", "title": None, "attributes": {"a": "1", "b/c": 2}},
        {"item_id": "7", "tags": ["a", "b"], "attributes": {"size": '{"w":1}'}},
    ]
    assert [reject[:26] for reject in rejects] == [
        "a.jsonl, line 3: not a JSO",
        "a.jsonl, line 4: not a JSO",
        "a.jsonl, line 6: item_id: ",
    ]


def test_parquet_types():
    duckdb.execute("""
        COPY (SELECT unnest([17850, 1e18]::DOUBLE[]) AS user_id, -9223121837663643404 AS item_id,
                     'view' AS type, TIMESTAMP '2024-07-13 13:30:00' AS time, 2.55::FLOAT AS price,
                     'nan'::DOUBLE AS value, '12' AS line, [1, 2] AS seen) TO 'a.parquet'""")
    Path("a.parquet").rename("[a].parquet")
    messages, rejects = read_paths("events", "[a].parquet", time_zone="Europe/London")
    assert messages == [
        {"user_id": "17850", "item_id": "-9223121837663643404", "type": "view"}
        | {"timestamp": "2024-07-13T12:30:00.000Z"}
        | {"context": {"price": 2.55, "line": "12", "seen": "[1,2]"}}
    ]
    assert [reject[:28] for reject in rejects] == ["[a].parquet, row 2: user_id:"]


def test_follow_pairs_are_gathered_across_files():
    Path("a.csv").write_text("follower,followee\n1,3\n2,1\n1,2\n1,3\n4,\n")
    Path("b.csv").write_text("user_id,follows\n1,05\n1,6\n")
    assert read_paths("users", "a.csv", "b.csv") == (
        [{"user_id": "1", "follows": ["3", "2", "05", "6"]}, {"user_id": "2", "follows": ["1"]}],
        ["a.csv, line 6: a follow needs both of its users"],
    )
