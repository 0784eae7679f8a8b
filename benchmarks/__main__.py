"""`python -m benchmarks [NAME...]` runs benchmarks, prints their figures and draws the chart."""

import importlib
import json
import os
import sys

from benchmarks.chart import RESULTS, draw

NAMES = (
    "ingest",
    "serving",
    "real_logs",
    "swap",
    "options",
    "routes",
    "strategies",
    "extremes",
    "commands",
    "command_times",
    "scale",
    "division",
    "freshness",
    "als",
    "memory",
    "shilling",
    "accuracy",
    "methods",
    "ratings",
)
NEEDING_GORSE = ("gorse.speed", "gorse.accuracy")


def show(name, value, depth=0):
    indent = "  " * depth
    if not isinstance(value, dict):
        print(f"{indent}{name}: {value:,.6g}")
    elif value.keys() == {"ms", "ratio"}:
        print(indent + "{0}: {ms:.2f} ms, {ratio:.1f}x".format(name, **value))
    elif "median" in value:
        print(indent + "{0}: {median:,.6g} ({low:,.6g} to {high:,.6g})".format(name, **value))
    else:
        print(f"{indent}{name}")
        for part in value.items():
            show(*part, depth + 1)


if __name__ == "__main__":
    RESULTS.mkdir(exist_ok=True)
    for name in sys.argv[1:] or NAMES + (NEEDING_GORSE if "GORSE_URL" in os.environ else ()):
        show(name, figures := importlib.import_module(f"benchmarks.{name}").measure())
        (RESULTS / f"{name}.json").write_text(json.dumps(figures, default=float))
    draw()
