"""Draws docs/images/speed.svg: each side-by-side ratio as a share of its target."""

import json
from functools import reduce
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
CHART = Path(__file__).parents[1] / "docs/images/speed.svg"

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
        words = f"{ratio['median']:.3g}x; target {target}x"
        colour = "#2a9d8f" if ratio["median"] >= target else "#e9a23b"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{middle:.0f}" height="20" rx="3" fill="{colour}"/>',
            f'<path d="M{LEFT + low:.0f} {y + 10}H{LEFT + high:.0f}" stroke="#222"/>',
            f'<text x="{LEFT + max(high, UNIT) + 8:.0f}" y="{y + 14}">{words}</text>',
        ]
    frame = f'viewBox="0 0 840 {height}" font-family="sans-serif" font-size="13" fill="#222"'
    CHART.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
        f'<rect width="840" height="{height}" fill="#fff"/>{"".join(parts)}'
        f'<path d="M{LEFT + UNIT} 22V{height - 8}" stroke="#222" stroke-dasharray="3"/>'
        f'<text x="{LEFT + UNIT}" y="16" text-anchor="middle">target</text></svg>\n'
    )
