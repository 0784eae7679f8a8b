"""Every strategy's NDCG@10, training time and serving time, on two public logs of ratings.

Models are fitted once, on the first 85% of a log. Each strategy then answers the same 2,000
questions from the next 3%, cold users and items included. Times are CPU time, with the kernels
compiled; serving is the ranking of one list, without Redis or HTTP. A method that the log gives
nothing to learn from is left out. BENCHMARK_DATA is as in `accuracy`.

For sparse data, a random 1% of online-retail is taken, with questions from its last 15%.
"""

import time
from collections import defaultdict
from itertools import compress

import numpy as np

from benchmarks.accuracy import FOLDER, read
from upwell.algorithms.registry import METHODS, MODELS
from upwell.evaluation.loading import load
from upwell.evaluation.metrics import ndcg
from upwell.evaluation.rehearsal import Rehearsal
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.ranking import strategies
from upwell.settings import Settings

LOGS = ("movietweetings", "ciaodvd")
BUILT_IN = ("popular", "trending", "cooccurrence", *MODELS, "rule-based", "sheep")
START, END, QUESTIONS, K = 0.85, 0.88, 2000, 10
_WARM_UP = 100  # questions that are not timed


def loaded_log(folder, settings, share):
    users = read(folder, "users")
    if (follows := folder / "follows.parquet").exists():
        with read_files("users", [follows], ReadOptions(), settings) as reading:
            users += [payloads for payloads, _ in reading]
    random = np.random.default_rng(0)
    events = [list(compress(b, random.random(len(b)) < share)) for b in read(folder, "events")]
    return load(filter(None, events), read(folder, "items"), users, settings)


def training_seconds(system, position):
    system.learn_until(position)
    seconds, started = {}, time.process_time()
    for name in system.refreshing():
        seconds[name], started = time.process_time() - started, time.process_time()
    return seconds


def figures_of(folder, names, share=1.0, end_share=END):
    settings = Settings(learn_switch=False)
    loaded = loaded_log(folder, settings, share)
    log, answers = loaded.log, loaded.log.column("item")
    start, end = int(START * len(log)), int(end_share * len(log))
    training_seconds(Rehearsal(loaded, settings, names), 3000)  # compiles the kernels
    system = Rehearsal(loaded, settings, names)
    training = training_seconds(system, start)
    questions = system.questions(start, end, QUESTIONS)

    ranks, seconds, strays = defaultdict(list), defaultdict(list), []
    silent = set(METHODS)
    for question in questions.tolist():
        system.learn_until(question)
        for name in names:
            with system.turn(K) as turn:
                started = time.process_time()
                ranked = strategies.rank(turn, name)
                seconds[name].append(time.process_time() - started)
            ranks[name].append([*np.flatnonzero(ranked.items == answers[question]), np.inf][0])
            if ranked.branch == name:
                silent.discard(name)
        strays.append(system.is_sheep())
    gains = {name: ndcg(np.array(own) + 1) for name, own in ranks.items() if name not in silent}
    return {
        name: {
            "NDCG@10": float(own.mean()),
            "NDCG@10 among sheep": float(own[strays].mean()) if any(strays) else np.nan,
            "training s": training.get(name, 0.0),
            "serving ms": 1000 * float(np.mean(seconds[name][_WARM_UP:])),
        }
        for name, own in gains.items()
    } | {"questions": len(questions), "of sheep": sum(strays)}


def measure(folder=FOLDER, logs=LOGS, names=(*BUILT_IN, *METHODS)) -> dict:
    sparse = figures_of(folder / "online-retail", ("als", "content", "content-boosted"), 0.01, 1.0)
    return {log: figures_of(folder / log, names) for log in logs} | {"1% of online-retail": sparse}
