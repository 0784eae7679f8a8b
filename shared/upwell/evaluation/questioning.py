"""Replays a log in time order: ask for a user's list, then learn what they did."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from upwell.algorithms.registry import METHODS
from upwell.errors import UpwellError
from upwell.evaluation.loading import Batches, load
from upwell.evaluation.outcomes import Outcomes, Plan
from upwell.evaluation.rehearsal import Rehearsal
from upwell.ranking import strategies
from upwell.settings import Settings

Progress = Callable[[int, int], object]


def question_log(
    events: Batches,
    items: Batches,
    users: Batches,
    settings: Settings,
    plan: Plan,
    on_progress: Progress | None = None,
) -> Outcomes:
    loaded = load(events, items, users, settings)
    system = Rehearsal(loaded, settings, plan.strategies)
    log, end = loaded.log, int(len(loaded.log) * plan.end)
    start = int(len(log) * plan.start)
    if not len(questions := system.questions(start, end, plan.questions)):
        raise UpwellError(f"No user likes a new item after event {start:,} of {len(log):,}.")
    refreshes = list(range(start, questions[-1] + 1, max(1, round(len(log) * plan.refresh_every))))

    lists = {name: np.full((len(questions), plan.k), -1, np.int32) for name in system.names}
    due, branches, history_lengths, strays = refreshes[::-1], [], [], []
    misses, to_predict = (
        defaultdict(list),
        system.ratings_to_predict(start, end, plan.questions)[::-1].tolist(),
    )
    silent = {name for name in system.names if name in METHODS}

    def advance(event: int) -> None:
        while due and due[-1] <= event:
            system.learn_until(due.pop())
            system.refresh()
        system.learn_until(event)

    def predict_before(event: int) -> None:
        while to_predict and to_predict[-1] < event:
            advance(to_predict.pop())
            for name, miss in system.rating_misses().items():
                misses[name].append(miss)

    for number, question in enumerate(questions.tolist()):
        predict_before(question)
        advance(question)
        strays.append(system.is_sheep())
        history_length, ranked = system.ask(plan.k)
        history_lengths.append(history_length)
        for name, own in ranked.items():
            lists[name][number, : len(own.items)] = own.items
            if own.branch == name:
                silent.discard(name)
        branches.append(ranked.get(strategies.AUTO, ranked[system.names[0]]).branch)
        if on_progress:
            on_progress(question + 1 - start, int(questions[-1]) + 1 - start)
    predict_before(end)
    if silent.issuperset(lists):
        raise UpwellError(f"These files give {', '.join(lists)} nothing to go on.")
    return Outcomes(
        item_names=loaded.item_names,
        users=log.owners[:end].astype(np.int32),
        items=log.column("item")[:end],
        times=log.column("time")[:end],
        weights=log.weights(system.weighting_at(end))[:end],
        questions=questions,
        history_lengths=np.array(history_lengths),
        lists={name: own for name, own in lists.items() if name not in silent},
        branches=branches,
        refreshes=refreshes,
        sheep=np.array(strays),
        misses={name: np.array(own) for name, own in misses.items()},
        left_out=sorted(silent),
    )
