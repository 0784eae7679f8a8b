import subprocess
import sys

import pytest

from upwell.errors import UpwellError
from upwell.settings import load_settings


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "upwell.toml").write_text('port = 1\nhost = "file"\nnamespace = "file"')
    monkeypatch.setenv("UPWELL_PORT", "2")
    monkeypatch.setenv("UPWELL_HOST", "variable")
    monkeypatch.setenv("UPWELL_RATING_SCALE", "0,10")
    settings = load_settings(port=3, host=None)
    assert (settings.port, settings.host, settings.namespace) == (3, "variable", "file")
    assert settings.rating_scale == (0, 10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prot = 1", "prot"),
        ("port = ", "TOML"),
        ('namespace = "a:b"', "namespace"),
        ('event_aliases = {play = "listen"}', "listen"),
        ("event_weights = {dislike = 1}", "dislike"),
        ("rating_scale = [5, 1]", "settings. rating_scale: give the lowest"),
        ("rating_scale = [1, inf]", "rating_scale.1: .* finite"),
        ("deadline_seconds = inf", "deadline_seconds: .* finite"),
        ("als.confidence = inf", "als.confidence: .* finite"),
        ('hybrids.h = {kind = "weighted", weights.als = inf}', "weights.als: .* finite"),
        ('event_aliases = {click = "view"}', "'click' is a type"),
        ('host = "café"', "TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "upwell.toml").write_text(text, "latin-1")
    with pytest.raises(UpwellError, match=cause):
        load_settings()


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("upwell_services.cli.main", {"numpy", "pydantic", "duckdb", "rich"}),
        ("upwell_services.serving.service", {"scipy.sparse", "sklearn", "lightgbm", "duckdb"}),
    ],
)
def test_light_entry_points_stay_light(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not heavy.intersection(loaded)
