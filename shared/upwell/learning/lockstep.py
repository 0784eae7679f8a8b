"""Finds accounts in lockstep: they agree on one item, and the rest of what they did is filler.

Agreement alone is a breaking story, and an odd history alone is a person with odd taste, so neither
flags anyone. Each item's likers, and its dislikers, are read in time order with a CUSUM test (Page,
1954) for a run in which scripted histories are the rule. A run has no fixed length, so a slow
campaign is found as a burst is.
"""

import numpy as np

from upwell.arrays import Array, Mask, long_kernel
from upwell.learning.blindness import Acts, blindness
from upwell.learning.eventlog import EventLog
from upwell.learning.taste import Weighting

MIN_ITEMS = 4  # a shorter history says too little to accuse anyone
# The share of accounts that look scripted, in an honest audience and in a campaign.
_USUAL_SHARE, _CAMPAIGN_SHARE = 0.15, 0.8
_PROOF = 16.0  # the log likelihood ratio that convicts a run; one account gives at most 1.7
_SHARE_ROUNDS = 20


def flagged(log: EventLog, weighting: Weighting) -> Array:
    """The users who act in lockstep, as ascending indices into `log.hashes`."""
    acts = _acts(log, weighting)
    judged = np.flatnonzero(np.bincount(acts.users)[acts.users] >= MIN_ITEMS)
    if not len(judged):
        return judged
    audiences = acts.items * 2 + acts.liked
    judged = judged[np.argsort(audiences[judged] << 32 | acts.events[judged])]
    guilty = _in_campaigns(audiences[judged], blindness(acts)[judged])
    return np.unique(acts.users[judged[guilty]])


def _acts(log: EventLog, weighting: Weighting) -> Acts:
    by_place = np.empty(len(log), np.int64)
    by_place[log.places] = np.arange(len(log))
    opinions = np.bincount(log.first_acts, log.weights(weighting), len(log))[by_place]
    events = by_place[opinions != 0]
    items = log.records["item"][opinions != 0].astype(np.int64)
    return Acts(log.owners[events], items, events, opinions[opinions != 0] > 0)


@long_kernel
def _in_campaigns(audiences: Array, ratios: Array) -> Mask:
    """Both arrays are by act, sorted by audience and then time."""
    guilty = np.zeros(len(ratios), np.bool_)
    start = end = 0
    evidence = peak = 0.0
    for at in range(len(ratios)):
        excess = ratios[at] - 1
        evidence += np.log((1 + _CAMPAIGN_SHARE * excess) / (1 + _USUAL_SHARE * excess))
        if evidence > peak:
            peak, end = evidence, at + 1
        if evidence <= 0 or at + 1 == len(ratios) or audiences[at + 1] != audiences[at]:
            if peak >= _PROOF:
                # Expectation-maximisation of the run's scripted share, which is each one's prior.
                run, share = ratios[start:end], _CAMPAIGN_SHARE
                for _ in range(_SHARE_ROUNDS):
                    share = np.mean(share * run / (1 - share + share * run))
                guilty[start:end] = share * run > 1 - share
            start, evidence, peak = at + 1, 0.0, 0.0
    return guilty
