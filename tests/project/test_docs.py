"""The manual's examples, run from the pages themselves against real services."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.harness import consuming
from tests.running import serving
from tests.servers import program
from upwell.ranking.strategies import check_settings, readiness
from upwell.schema.queries import Query
from upwell.settings import Section, Settings
from upwell_services.cli.main import main
from upwell_services.serving.routes import ROUTES

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
CARRIED = ("next_cursor", "recommendation_id")  # from one reply to later examples, as variables
PATIENT = {"wait_seconds": 100, "deadline_seconds": 100}  # a loaded machine must change no reply


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def run(example, client, variables=None):
    """Every curl's reply. An error status fails the example."""
    program("curl")
    curl = "curl() { command curl -q -sS --noproxy '*' --fail-with-body -w '\\n' \"$@\"; }\n"
    script = curl + example.replace("localhost:8080", client.base_url.netloc.decode())
    result = subprocess.run(
        [program("bash"), "-euc", script],
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, example + result.stdout + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def cut_down(reply, shown):
    """A page may leave out an object's fields, but none of a list's elements."""
    if isinstance(reply, dict) and isinstance(shown, dict):
        return {name: cut_down(reply[name], shown[name]) for name in shown if name in reply}
    if isinstance(reply, list) and isinstance(shown, list):
        return [*map(cut_down, reply, shown), *reply[len(shown) :]]
    return reply


def test_the_readmes_example_recommends_the_stove(settings):
    (example,) = (text for _, text in blocks(ROOT / "README.md") if text.startswith("curl"))
    with consuming(settings), serving(settings, **PATIENT) as client:
        written, listed = run(example, client)
    assert written == {"accepted": 3, "applied": True}
    assert [item["item_id"] for item in listed["items"]] == ["stove"]


@pytest.mark.parametrize("guide", ["shop", "news", "video"])
def test_a_guide_gives_the_results_that_it_shows(guide, settings, tmp_path, monkeypatch):
    (language, configuration), *steps = blocks(DOCS / "guides" / f"{guide}.md")
    assert language == "toml"
    assert {language for language, _ in steps} == {"sh", "json"}
    monkeypatch.chdir(tmp_path)
    Path("upwell.toml").write_text(configuration)
    settings = Settings(redis_url=settings.redis_url, namespace=settings.namespace)
    variables = {}
    with consuming(settings), serving(settings, **PATIENT) as client:
        for language, text in steps:
            if language == "sh":
                example, (reply,) = text, run(text, client, variables)
                variables |= {name.upper(): reply[name] for name in CARRIED if reply.get(name)}
            else:
                assert cut_down(reply, json.loads(text)) == json.loads(text), f"{example}{reply}"


@pytest.mark.parametrize("page", ["settings.md", "switch.md"])
def test_the_reference_pages_settings_are_valid(page, app):
    examples = [text for language, text in blocks(DOCS / page) if language == "toml"]
    assert examples
    for example in examples:
        check_settings(app.mirror.scene, Settings(**tomllib.loads(example)))


def assert_documented(names, page):
    text = (DOCS / page).read_text()
    missing = sorted(name for name in names if not re.search(rf"`{re.escape(name)}[` ]", text))
    assert not missing, f"docs/{page} lacks {', '.join(missing)}"


def test_every_setting_is_documented():
    names = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, Section):
            names += (f"{name}.{key}" for key in type(field.default).model_fields)
        else:
            names.append(name)
    assert_documented(names, "settings.md")


def test_every_command_is_documented():
    assert_documented((f"upwell {name}" for name in main.commands), "settings.md")


def test_every_route_and_option_is_documented():
    routes = (f"{route.method} {route.path}" for route in ROUTES)
    assert_documented([*routes, *Query.model_fields], "api.md")


def test_every_strategy_is_documented(app):
    assert_documented(readiness(app.mirror.scene), "switch.md")
