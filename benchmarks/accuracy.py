"""NDCG@10 of Upwell's default against the best tuned single baseline, on four public logs.

Both answer the same 5,000 questions from the last 15% of a log, cold users and items included, with
batch models refitted every 3%. Upwell has default settings. Each baseline is tuned on the 15%
before, and the one to beat is whichever then does best on the questions themselves. EASE knows only
the 3,000 most liked items. Ranges are paired 95% intervals, from resampling users.

BENCHMARK_DATA names a folder that holds, for each log, LOG/events.parquet and, where they exist,
items.parquet and users.parquet. Of globo, the users whose id is a multiple of 5 are taken.
"""

import os
from pathlib import Path

import numpy as np
import orjson

from benchmarks.baselines import Exam, K, tuned_gains
from upwell.evaluation.intervals import bracket, resampled_ratios
from upwell.evaluation.metrics import answer_ranks, ndcg
from upwell.evaluation.outcomes import Plan
from upwell.evaluation.questioning import question_log
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.settings import Settings

FOLDER = Path(__file__).parents[1] / os.environ.get("BENCHMARK_DATA", "../shared/data")
LOGS = ("globo", "deskdrop", "online-retail", "movietweetings")
# Where tuning starts, where the questions start, and where they end.
SPLITS = {"test": (0.70, 0.85, 1.0), "validation": (0.55, 0.70, 0.85)}


def read(folder, kind):
    path = folder / f"{kind}.parquet"
    if kind != "events" and not path.exists():
        return []
    batches = []
    with read_files(kind, [path], ReadOptions(), Settings()) as reading:
        for payloads, rejects in reading:
            if rejects:
                raise ValueError(f"Rejected {rejects[0]}")
            if folder.name == "globo" and kind != "items":
                payloads = [row for row in payloads if int(orjson.loads(row)["user_id"]) % 5 == 0]
            batches.append(payloads)
    return batches


class Log:
    def __init__(self, folder, split="test"):
        self.batches = [read(Path(folder), kind) for kind in ("events", "items", "users")]
        self.tuning_start, self.start, self.end = SPLITS[split]

    def ask(self, strategy, start, end):
        plan = Plan(k=K, start=start, end=end, strategies=(strategy,))
        return question_log(*self.batches, Settings(), plan)

    def baselines(self, outcomes=None):
        """Each one's NDCG on each question. Without `outcomes`, Upwell fits no model."""
        outcomes = outcomes or self.ask("popular", self.start, self.end)
        tuning = self.ask("popular", self.tuning_start, self.start)
        length = sum(map(len, self.batches[0]))
        return tuned_gains(Exam(tuning, length), Exam(outcomes, length))


def ranged(value, resampled):
    estimate = bracket(value, resampled)
    return {"median": estimate.value, "low": estimate.low, "high": estimate.high}


def measure(folder=FOLDER, logs=LOGS, split="test") -> dict:
    figures, ratios, resamples = {}, [], []
    for seed, name in enumerate(logs):
        log = Log(Path(folder) / name, split)
        outcomes = log.ask("auto", log.start, log.end)
        ours = ndcg(answer_ranks(outcomes.lists["auto"], outcomes.items[outcomes.questions]))
        theirs = log.baselines(outcomes)
        best = max(theirs.values(), key=np.mean)
        ratios.append(ours.mean() / best.mean())
        resamples.append(resampled_ratios(ours, best, outcomes.users[outcomes.questions], seed))
        means = {each: float(gains.mean()) for each, gains in (theirs | {"Upwell": ours}).items()}
        figures[name] = means | {"ratio": ranged(ratios[-1], resamples[-1])}
    overall = (np.exp(np.log(each).mean(axis=0)) for each in (ratios, resamples))
    return figures | {"geometric mean": ranged(*overall)}
