"""Runs the consumer's kernels once, so that no event waits for the compiler."""

import numpy as np

from upwell.feedback import counting, rows
from upwell.feedback.taste import Weighting
from upwell.ingest import admission
from upwell.schema.layout import RECORD, Runs


def warm() -> None:
    admission.warm()
    logs, weighting = (
        Runs(np.zeros(1, RECORD), np.arange(2)),
        Weighting(np.ones(1, np.float32), (1.0, 5.0)),
    )
    delta = counting.delta(logs, np.zeros(1, np.int64), np.ones(1, np.bool_), weighting)
    rows.compacted(rows.grouped(delta.links)[1])
