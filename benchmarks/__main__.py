"""`python -m benchmarks [NAME...]` runs the benchmarks, one at a time, and prints their figures."""

import importlib
import sys

NAMES = (
    "ingest",
    "serving",
    "real_logs",
    "options",
    "commands",
    "scale",
    "freshness",
    "als",
    "memory",
    "shilling",
    "accuracy",
    "methods",
)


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
    for name in sys.argv[1:] or NAMES:
        show(name, importlib.import_module(f"benchmarks.{name}").measure())
