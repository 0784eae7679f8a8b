import csv

import orjson
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from upwell.errors import UpwellError
from upwell.files.lists import write_lists
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.files.writer import write_file
from upwell.schema.messages import rfc3339, with_readable_times
from upwell.settings import Settings

AWKWARD = [
    *("007", "1.0", "-5", "1.2E+18", "NULL", "null", "true", "[1]", "{}", "a|b", "a,b", 'a"b'),
    *("=1+1", "+1", "-a", "@a", "'", "'=a", "'71", " ", " a ", "\ta", "a\r\nb", "\0", "\ufeff"),
]
ids = st.sampled_from(AWKWARD) | st.text(min_size=1, max_size=6)
texts = ids | st.just("")
times = st.integers(-(10**12), 10**13).map(rfc3339)
scalars = (
    texts
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
)
lists = st.lists(ids, max_size=3)
attributes = st.dictionaries(texts, scalars | st.lists(scalars, max_size=2), max_size=3)
MESSAGES = {
    "events": st.fixed_dictionaries(
        {"item_id": ids, "type": st.just("view"), "timestamp": times, "session_id": ids},
        optional={
            **dict.fromkeys(["user_id", "anonymous_id", "event_id", "recommendation_id"], ids),
            "value": st.floats(-1e15, 1e15),
            "context": st.dictionaries(texts, scalars | st.none(), max_size=3),
        },
    ),
    "items": st.fixed_dictionaries(
        {"item_id": ids},
        optional={
            **dict.fromkeys(["title", "description", "url"], texts),
            **dict.fromkeys(["published_at", "updated_at"], times),
            **dict.fromkeys(["categories", "tags"], lists),
            "group_id": ids,
            "available": st.booleans(),
            "attributes": attributes,
        },
    ),
    "users": st.fixed_dictionaries(
        {"user_id": ids}, optional={"follows": lists, "interests": lists, "attributes": attributes}
    ),
}


def assert_round_trip(kind, messages, path):
    assert write_file(kind, iter(messages), path) == len(messages)
    with read_files(kind, [path], ReadOptions(), Settings()) as reading:
        batches = list(reading)
    assert [reject for batch in batches for reject in batch.rejects] == []
    back = [with_readable_times(reading.parser.parse(p)) for b in batches for p in b.payloads]

    def exactly(message):  # as JSON, since Python holds 1, 1.0 and True to be equal
        return orjson.dumps(message, option=orjson.OPT_SORT_KEYS)

    in_order = sorted(messages, key=lambda message: message.get("timestamp", ""))
    assert list(map(exactly, back)) == list(map(exactly, in_order))


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("kind", MESSAGES)
@settings(max_examples=4, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_messages_round_trip(kind, extension, tmp_path, data):
    messages = data.draw(st.lists(MESSAGES[kind], min_size=15, max_size=15))
    assert_round_trip(kind, messages, tmp_path / f"a.{extension}")


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.csv.gz", "a.csv.zst", "a.parquet"])
def test_awkward_text_and_no_text_round_trip(name, tmp_path):
    folder = tmp_path / "it's [here]"
    folder.mkdir()
    items = [{"item_id": text, "title": text, "tags": [text]} for text in AWKWARD]
    assert_round_trip("items", items, folder / name)
    assert_round_trip("events", [], folder / name)
    assert [path.name for path in folder.iterdir()] == [name]


def test_text_does_not_become_a_formula(tmp_path):
    titles = ["=1+1", "+1", "-1+1", "@a", "\t=a", "-12", "plain"]
    write_file("items", [{"item_id": "i", "title": t} for t in titles], tmp_path / "a.csv")
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        cells = [row["title"] for row in csv.DictReader(file)]
    assert cells == ["'=1+1", "'+1", "'-1+1", "'@a", "'\t=a", "-12", "plain"]


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def failing():
        yield {"item_id": "i"}
        raise UpwellError("Redis is gone")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(UpwellError, match="Redis is gone"):
        write_file("items", failing(), tmp_path / "a.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


@pytest.mark.parametrize(
    ("name", "advice"),
    [("a.xlsx", "end the name"), ("a.parquet.gz", "leave out .gz"), ("no/a.csv", "Cannot write")],
)
def test_a_name_that_cannot_be_written(name, advice, tmp_path):
    with pytest.raises(UpwellError, match=advice):
        write_file("items", [], tmp_path / name)


def test_a_lists_own_columns_do_not_hide_an_items_fields(tmp_path):
    answer = {"recommendation_id": "r", "items": [{"item_id": "i", "score": 0.5, "rank": "gold"}]}
    write_lists([("ann", answer)], ["rank", "title"], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8-sig").splitlines() == [
        "user_id,rank,item_id,score,item.rank,title,recommendation_id",
        "ann,1,i,0.5,gold,,r",
    ]
