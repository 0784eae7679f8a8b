"""`upwell recommend`, for everyone and for one user."""

import csv
import gzip
import json

import pytest
from click.testing import CliRunner

from tests.harness import event, visit
from upwell.engine import bulk
from upwell.schema.queries import Query
from upwell_services.cli.main import main

ACCOUNTS = ["=ann", "bob", "declared", "mixed"]


@pytest.fixture
def shop(app):
    stove = {"title": "=SUM(A1)", "categories": ["cooking"], "attributes": {"margin": -2}}
    app.send([{"item_id": "stove"} | stove, {"item_id": "lamp"}], "items")
    app.send([*visit("=ann", ["tent"]), *visit("bob", ["tent", "stove"]), event("gone", "lamp")])
    app.send([event("mixed", "lamp"), event(None, "tent", anonymous_id="mixed")])
    app.send([event(None, "lamp", anonymous_id="anon"), event(None, "lamp", session_id="visit")])
    app.send([{"user_id": "declared", "interests": ["cooking"]}, {"user_id": "bob"}], "users")
    app.send([{"user_id": "gone", "deleted": True}], "users")
    return app


def recommend(app, *arguments):
    url, namespace = app.settings.redis_url.get_secret_value(), app.settings.namespace
    flags = ["--redis-url", url, "--namespace", namespace]
    return CliRunner().invoke(main, ["recommend", *map(str, arguments), *flags])


def test_each_account_gets_the_list_it_would_be_served(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 3)
    file = tmp_path / "lists.jsonl.gz"
    assert recommend(shop, "--all", file, "-n", 2).output == f"Wrote 4 lists to {file}.\n"
    lines = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    lists = [(line["user_id"], [item["item_id"] for item in line["items"]]) for line in lines]
    assert lists == [(user, shop.ids(user, n=2)) for user in ACCOUNTS]
    assert lists[0] == ("=ann", ["stove", "lamp"])


def test_visitors_are_included_on_request(shop, tmp_path):
    recommend(shop, "--all", tmp_path / "lists.jsonl", "--visitors")
    lines = (tmp_path / "lists.jsonl").read_text().splitlines()
    assert [json.loads(line)["user_id"] for line in lines] == sorted([*ACCOUNTS, "anon", "visit"])


def test_a_merged_visitor_is_not_listed_beside_the_account(shop):
    shop.send([{"user_id": "new", "merge_from": "anon"}], "users")
    assert bulk.audience(shop.store, visitors=False) == [*ACCOUNTS, "new"]
    assert bulk.audience(shop.store, visitors=True) == [*ACCOUNTS, "new", "visit"]


def test_csv_holds_no_formula(shop, tmp_path):
    file = tmp_path / "lists.csv"
    recommend(shop, "--all", file, "--category", "cooking", "--fields", "title,margin,url")
    rows = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    assert [row["user_id"] for row in rows] == ["'=ann", "declared", "mixed"]
    cells = [rows[0][name] for name in ("rank", "item_id", "title", "margin", "url")]
    assert cells == ["1", "stove", "'=SUM(A1)", "-2", ""]


def test_a_scenario_sets_the_length_and_the_columns(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("UPWELL_SCENARIOS", '{"weekly": {"n": 1, "fields": ["title"]}}')
    recommend(shop, "--all", tmp_path / "lists.csv", "--scenario", "weekly")
    rows = list(csv.DictReader((tmp_path / "lists.csv").read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[0]["title"]) == (len(ACCOUNTS), "'=SUM(A1)")


@pytest.mark.parametrize("flag", ["--strategy", "--scenario"])
def test_a_failure_leaves_the_old_file(shop, tmp_path, flag):
    file = tmp_path / "lists.csv"
    file.write_text("last week")
    result = recommend(shop, "--all", file, flag, "misspelt")
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: {flag[2:]}"), repr(result.exception)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(file, "last week")]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "either USER or --all"),
        (["bob", "--all", "lists.csv"], "either USER or --all"),
        (["bob", "--visitors"], "goes with --all"),
        (["bob", "-n", "0"], "n: "),
        (["--all", "lists.parquet"], ".jsonl or .csv"),
        (["--all", "missing/lists.csv"], "Cannot write"),
    ],
)
def test_wrong_arguments_are_explained(app, arguments, advice):
    result = recommend(app, *arguments)
    assert result.exit_code != 0
    assert advice in result.output


def test_one_users_table_gives_reasons(shop):
    plain, explained = (recommend(shop, "=ann", *flags).output for flags in ([], ["--explain"]))
    assert "=SUM(A1)" in plain
    assert ("tent" in plain, "tent" in explained) == (False, True)


def test_lists_are_made_a_batch_at_a_time(shop):
    users = iter(f"u{n}" for n in range(250))
    next(bulk.lists_for(shop.mirror, users, Query()))
    assert next(users) == f"u{bulk.BATCH}"
