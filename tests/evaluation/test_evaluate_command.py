import subprocess
import sys
from pathlib import Path

import numpy as np
import orjson
import pytest
from click.testing import CliRunner

from upwell.errors import UpwellError
from upwell.evaluation import Plan, evaluate
from upwell_services.cli.main import main

QUICK = ("--questions", "60", "--refresh-every", "0.2")
POPULAR = ("--strategy", "popular", *QUICK)


@pytest.fixture(autouse=True)
def _log(tmp_path, monkeypatch):
    """Four taste groups, each with twelve items of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    random = np.random.default_rng(0)
    rows = [
        f"u{user},i{user % 4 * 12 + random.integers(12)},view,{1_700_000_000 + 60 * minute}\n"
        for minute, user in enumerate(random.integers(200, size=1200))
    ]
    Path("log.csv").write_text("user_id,item_id,type,timestamp\n" + "".join(rows))


def run(*arguments):
    return CliRunner().invoke(main, ["evaluate", *arguments], catch_exceptions=False)


def test_tables_json_and_page_tell_of_the_planted_tastes():
    result = run("log.csv", *QUICK, "--json", "out.json", "--html", "out.html")
    assert result.exit_code == 0
    assert max(map(len, result.stdout.splitlines())) <= 100
    report = orjson.loads(Path("out.json").read_bytes())
    strategies = report["groups"]["all"]["strategies"]
    assert strategies["auto"]["ndcg"]["low"] > strategies["popular"]["ndcg"]["high"]
    page = Path("out.html").read_text(encoding="utf-8")
    for quality in strategies.values():
        assert "{value:.3f} {low:.3f}–{high:.3f}".format(**quality["ndcg"]) in result.stdout
        assert "{low:.3f}–{high:.3f}".format(**quality["mrr"]) in page


def test_the_command_and_the_call_agree():
    Path("items.csv").write_text("item_id,title\nunsold,A hat\n")
    Path("users.csv").write_text("user_id,country\nu1,NO\n")
    flags = ("--items", "items.csv", "--users", "users.csv", "-k", "3", "--start", "0.5")
    result = run("log.csv", *POPULAR, *flags, "--json")
    plan = Plan(k=3, start=0.5, questions=60, refresh_every=0.2, strategies=("popular",))
    progress = []
    report = evaluate(
        "log.csv", "items.csv", "users.csv", plan=plan, on_progress=lambda *n: progress.append(n)
    )
    assert result.stdout == report.to_json() + "\n"
    assert (report.log.events, report.log.items) == (1200, 49)
    assert report.overall.branches == {}
    assert progress == sorted(progress)
    assert progress[0][0] < progress[-1][0] == progress[-1][1]


def test_a_method_with_nothing_to_go_on_is_not_given_the_scores_of_trending():
    methods = ("--strategy", "embedding", "--strategy", "social", "--strategy", "item-knn")
    result = run("log.csv", *QUICK, *methods, "--json", "out.json")
    report = orjson.loads(Path("out.json").read_bytes())
    assert list(report["groups"]["all"]["strategies"]) == ["item-knn"]
    assert report["left_out"] == ["embedding", "social"]
    assert "nothing to go on: embedding, social." in " ".join(result.stdout.split())


def test_rejected_rows_are_reported_beside_clean_json():
    Path("more.csv").write_text("user_id,item_id,type,timestamp\n" + "u1,i1,peek,1700000001\n" * 12)
    result = run("log.csv", "more.csv", *POPULAR, "--json", "-")
    log = orjson.loads(result.stdout)["log"]
    assert (result.exit_code, log["rejected"], len(log["first_rejects"])) == (1, 12, 10)
    assert "Rejected more.csv, line 2" in result.stderr
    assert "All 12 rejected rows" in result.stderr
    assert run("log.csv", "more.csv", *POPULAR, "--map-type", "peek=view").exit_code == 0


def test_a_log_of_rejected_rows_says_why_it_has_no_question():
    Path("bad.csv").write_text("user_id,item_id,type,timestamp\nu1,i1,peek,1700000001\n")
    with pytest.raises(UpwellError, match=r"Rows rejected: 1\. .*line 2.*peek"):
        evaluate("bad.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--strategy", "psychic"), "psychic"),
        (("--start", "0.9", "--end", "0.8"), "start < end"),
        (("-k", "0"), "at least 1"),
        (("-k", "1000000000"), "at most 1,000"),
        (("--strategy", "all", "--strategy", "psychic"), "psychic"),
        (("--strategy", "embedding"), "give embedding nothing to go on"),
        (("--refresh-every", "0"), "above 0"),
        (("--json", "monday.csv"), "Name a .json file"),
        (("--html", "log.csv"), "is being evaluated"),
        (("--html", "nowhere/out.html"), "no folder nowhere"),
        (("--html", "-", "--json"), "same place"),
    ],
)
def test_mistakes_are_named(flags, message):
    result = run("log.csv", *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_help_gives_the_plans_defaults_and_other_commands_stay_light():
    assert f"{Plan.questions}]" in run("--help").stdout
    check = "import sys, upwell_services.cli.main; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
