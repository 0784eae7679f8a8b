"""Finds accounts in lockstep: they agree on one item, and the rest of what they did is filler.

Agreement alone is a breaking story, and an odd history alone is a person with odd taste, so neither
flags anyone. Each item's likers, and its dislikers, are read in time order with a CUSUM test (Page,
1954) for a run in which scripted histories are the rule. A run has no fixed length, so a slow
campaign is found as a burst is.
"""

import numpy as np

from upwell.base.arrays import Array, Mask, long_kernel
from upwell.feedback.eventlog import EventLog
from upwell.feedback.taste import Weighting
from upwell.schema.layout import IMPRESSION
from upwell.training.blindness import Acts, blindness

MIN_ITEMS = 4  # a shorter history says too little to accuse anyone
# The share of accounts that look scripted, in an honest audience and in a campaign.
_USUAL_SHARE, _CAMPAIGN_SHARE = 0.15, 0.8
_PROOF = 20.0  # the log likelihood ratio that convicts a run; one account gives at most 1.7
_BEYOND_CHANCE = 3.0
_FLAGGING_ODDS = 0.2  # in a convicted run, a missed shill does more harm than a person left out
_SHARE_ROUNDS = 20


def flagged(log: EventLog, weighting: Weighting) -> Array:
    """The users who act in lockstep, as ascending indices into `log.hashes`."""
    acts = _acts(log, weighting)
    judged = np.flatnonzero(np.bincount(acts.users)[acts.users] >= MIN_ITEMS)
    if not len(judged):
        return judged
    audiences = acts.items * 3 + acts.opinions + 1
    judged = judged[np.argsort(audiences[judged] << 32 | acts.events[judged])]
    audiences, ratios = audiences[judged], blindness(acts)[judged]
    guilty = _in_campaigns(audiences, ratios, _by_chance(audiences, ratios))
    return np.unique(acts.users[judged[guilty]])


def _acts(log: EventLog, weighting: Weighting) -> Acts:
    by_place = np.empty(len(log), np.int64)
    by_place[log.places] = np.arange(len(log))
    is_act = (log.first_acts[by_place] == by_place) & (log.records["type"] != IMPRESSION)
    events, items = by_place[is_act], log.records["item"][is_act].astype(np.int64)
    opinions = np.bincount(log.first_acts, log.weights(weighting), len(log))[events]
    return Acts(log.owners[events], items, events, np.sign(opinions).astype(np.int64))


def _by_chance(audiences: Array, ratios: Array) -> Array:
    """By audience: how many scripted-looking accounts it would hold with no agreement among them.

    That is its part of their acts, were they drawn evenly or as the others' are, whichever is more.
    """
    suspicion = _USUAL_SHARE * ratios / (1 - _USUAL_SHARE + _USUAL_SHARE * ratios)
    honest = np.bincount(audiences, 1 - suspicion)
    items = np.count_nonzero(np.bincount(audiences // 3))
    return np.asarray(suspicion.sum() * np.maximum(honest / honest.sum(), 1 / items))


@long_kernel
def _in_campaigns(audiences: Array, ratios: Array, by_chance: Array) -> Mask:
    """`audiences` and `ratios` are by act, sorted by audience and then time."""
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
                    share = (share * run / (1 - share + share * run)).mean()
                if share * len(run) >= _BEYOND_CHANCE * by_chance[audiences[at]]:
                    guilty[start:end] = share * run > _FLAGGING_ODDS * (1 - share)
            start, evidence, peak = at + 1, 0.0, 0.0
    return guilty
