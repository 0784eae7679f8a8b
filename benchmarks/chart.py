"""Draws docs/images/speed.svg: each side-by-side ratio as a share of its target."""

import json
from functools import reduce
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
CHART = Path(__file__).parents[1] / "docs/images/speed.svg"

BOTH_CORES = ("gorse.speed", "lists, --processes 2")


def _applied(batch):
    return "gorse.speed", f"events a second, {batch} a request", "applied"


# A label, the benchmark and the path to its ratio, and the target.
BARS = (
    ("Kafka to applied, against the textbook counter", ("ingest", "ratio"), 20),
    ("Import, against the textbook counter", ("commands", "import_ratio"), 20),
    ("Personal lists, against an empty route", ("serving", "personal_ratio"), 0.3),
    ("Similar lists, against an empty route", ("serving", "similar_ratio"), 0.3),
    ("Personal lists on online-retail", ("real_logs", "online-retail", "personal_ratio"), 0.3),
    ("Personal lists on globo", ("real_logs", "globo", "personal_ratio"), 0.3),
    ("ALS from cold, against implicit", ("als", "cold", "ratio"), 3),
    (
        "ALS refresh, against implicit from cold",
        ("als", "refresh, implicit from cold", "ratio"),
        10,
    ),
    ("NDCG@10, against the best tuned baseline", ("accuracy", "geometric mean"), 1.25),
    ("NDCG@10, against Gorse", ("gorse.accuracy", "geometric mean"), 2),
    ("Personal lists, against Gorse", (*BOTH_CORES, "personal a second", "ratio"), 2),
    ("Similar lists, against Gorse", (*BOTH_CORES, "similar a second", "ratio"), 2),
    ("p99 at equal load, against Gorse", (*BOTH_CORES, "p99_ms", "ratio"), 2),
    ("Single events applied, against Gorse", (*_applied(1), "ratio"), 2),
    ("Batches of events applied, against Gorse", (*_applied(100), "ratio"), 2),
    ("Freshness, against Gorse", ("gorse.speed", "seconds to another's list", "ratio"), 100),
    ("Less memory than Gorse", (*BOTH_CORES, "steady_mb", "ratio"), 2),
)
LEFT, UNIT, ROW = 320, 170, 28


def draw():
    """Only once every benchmark that it shows has been run."""
    files = [RESULTS / f"{path[0]}.json" for _, path, _ in BARS]
    if not all(file.exists() for file in files):
        return
    parts, height = [], ROW * len(BARS) + 40
    for row, ((label, path, target), file) in enumerate(zip(BARS, files, strict=True)):
        ratio, y = reduce(dict.get, path[1:], json.loads(file.read_text())), 30 + ROW * row
        middle, low, high = (
            UNIT * min(ratio[key] / target, 2.2) for key in ("median", "low", "high")
        )
        words = f"{float(format(ratio['median'], '.3g')):,g}x; target {target}x"
        colour = "#2a9d8f" if ratio["median"] >= target else "#e9a23b"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{middle:.0f}" height="20" rx="3" fill="{colour}"/>',
            f'<path d="M{LEFT + low:.0f} {y + 10}H{LEFT + high:.0f}" stroke="#222"/>',
            f'<text x="{LEFT + max(high, UNIT) + 8:.0f}" y="{y + 14}">{words}</text>',
        ]
    frame = f'viewBox="0 0 860 {height}" font-family="sans-serif" font-size="13" fill="#222"'
    CHART.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
        f'<rect width="860" height="{height}" fill="#fff"/>{"".join(parts)}'
        f'<path d="M{LEFT + UNIT} 22V{height - 8}" stroke="#222" stroke-dasharray="3"/>'
        f'<text x="{LEFT + UNIT}" y="16" text-anchor="middle">target</text></svg>\n'
    )
