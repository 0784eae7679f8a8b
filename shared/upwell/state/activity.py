"""Each item's activity, on a ladder of half-lives, decayed by later events and by real time.

This is forward decay (Cormode et al., 2009). An act adds weight * 2^(position - landmark), where

    position = tick / half-life in ticks + time / half-life in time

so nothing is rewritten as time passes, and an act that is taken back removes just what it added.

A long silence would leave the first act after it with all the weight. So the acts before the latest
silence are summed apart, and what it costs them is decided when they are read: nothing at first,
then more as new acts show what people want now. Their order among themselves does not change.
"""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Arrays, Items, Record, grown, kernel

_DAY_MS = 86_400_000
HALF_LIVES = np.array([2.0**p for p in (5, 7, 9, 11, 13, 15, 17, 20, 23, 26)] + [np.inf])  # ticks
# From a week to years, so that the rungs still differ on a site with a few events a day.
HALF_LIVES_MS = 7 * _DAY_MS * np.array([1, 1, *(3.0**p for p in range(8)), np.inf])
RUNGS = len(HALF_LIVES)
ALL_TIME = RUNGS - 1
SINCE, BEFORE = range(2)  # the two sides of the silence

SILENCE_MS = 7 * _DAY_MS  # a shorter one halves nothing, so it is paid at once
_SILENCE_HALVINGS = 10.0  # the most that one costs
_ENOUGH_EVIDENCE = 96.0  # to pay that in full
_ENOUGH_OVER_A_BACKFILL = 5.0  # if the older acts came late, and so are many ticks back too
_VOICES = 1024
_MAX_DOUBLINGS = 800  # a float64 holds 1,023
_NEGLIGIBLE = 1e-290  # denormals are slow
_NO_LANDMARK, _NEVER = -1e18, -(1 << 60)
_LEAST_TOTAL = 1e-3  # less is what rounding leaves of acts that were taken back

# The rows of `moments`, each a tick and a time: the latest act, the last before the silence, the
# first after it, and the time that divides the two sides.
_LATEST, _PAUSED, _RESUMED, _DIVIDE = range(4)
_TICK, _TIME = range(2)


class Present(NamedTuple):
    """What `age_ms` needs."""

    time: int  # of the latest act
    divide: int  # earlier times are before the silence
    unpaid_ms: int  # the time since it began that has not aged them yet


class Activity:
    """An item's activity is `since * decay()[SINCE] + before * decay()[BEFORE]`."""

    def __init__(self, arrays: Arrays) -> None:
        # Both are (items, rungs). `before` may have fewer rows, and its ALL_TIME is in `since`.
        self.since = arrays.get("values", np.zeros((0, RUNGS)))
        self.before = arrays.get("values_before", np.zeros((0, RUNGS)))
        self._totals = np.array([self.since.sum(axis=0), self.before.sum(axis=0)])
        self._landmarks = arrays.get("sides_landmarks", np.array([_no_landmarks()] * 2))
        self._moments = arrays.get("moments", np.zeros((4, 2), np.int64))
        # A user's n acts are evidence of sqrt(n), so one large order proves little.
        self._evidence = arrays.get("evidence", np.zeros(2))  # by side
        self._voices = arrays.get("voices", np.zeros(_VOICES))  # acts since, by a hash of the user
        self._read()

    def arrays(self) -> Arrays:
        return {
            "values": self.since,
            "values_before": self.before,
            "sides_landmarks": self._landmarks,
            "moments": self._moments,
            "evidence": self._evidence,
            "voices": self._voices,
        }

    def make_room(self, item_count: int) -> None:
        self.since = grown(self.since, item_count)

    def move(self, items: Array, products: Items) -> None:
        """Count these items' activity towards those products."""
        if len(self.before):
            self.before = grown(self.before, len(self.since))
        for side in filter(len, (self.since, self.before)):
            np.add.at(side, products, side[items])
            side[items] = 0

    def add(self, acts: Array) -> None:
        state = self._totals, self._landmarks, self._moments, self._evidence, self._voices
        if not self._moments.any():
            self._begin(acts[0])
        while (added := _add(self.since, self.before, *state, acts)) < len(acts):
            acts = acts[added:]
            self.before = grown(self.before, len(self.since))
            if acts[0]["time"] > self._moments[_LATEST, _TIME]:
                self._resume(acts[0])
        self._read()

    def decay(self) -> Array:
        """(sides, rungs)."""
        return self._decay

    def shares(self) -> Array:
        """In place of `decay()`, these give each item's share of all activity."""
        return self._shares

    def _read(self) -> None:
        self._decay, self._shares, self.paid, unpaid_ms = _factors(
            self._totals, self._landmarks, self._moments, self._evidence[SINCE]
        )
        (self.now, time), *_, (_, divide) = self._moments.tolist()
        self.present = Present(time, divide, unpaid_ms)

    def _begin(self, first: Record) -> None:
        """Whatever turns out to be much older than the first act was before a silence."""
        self._moments[[_LATEST, _RESUMED]] = first["tick"], first["time"]
        self._moments[_PAUSED] = _NEVER
        self._moments[_DIVIDE, _TIME] = first["time"] - SILENCE_MS

    def _resume(self, first: Record) -> None:
        """A silence ends with this act, and everything so far was before it."""
        moments, landmarks = self._moments, self._landmarks
        (decay, earlier_decay), *_ = _factors(self._totals, landmarks, moments, np.inf)
        self.before *= earlier_decay
        self.before[: len(self.since), :ALL_TIME] += (self.since * decay)[:, :ALL_TIME]
        self.before[self.before < _NEGLIGIBLE] = 0
        self.since[:, :ALL_TIME] = 0
        self._totals[:] = self.since.sum(axis=0), self.before.sum(axis=0)
        landmarks[:] = _no_landmarks(), _positions(moments[_LATEST])
        moments[_PAUSED], moments[_RESUMED] = moments[_LATEST], (first["tick"], first["time"])
        moments[_LATEST, _TIME] = first["time"]
        # A late event goes to the side that it is nearer to.
        moments[_DIVIDE, _TIME] = (moments[_PAUSED, _TIME] + first["time"]) // 2
        self._evidence[:] = 0, self._evidence.sum()
        self._voices[:] = 0


def _no_landmarks() -> Array:
    return np.where(np.arange(RUNGS) == ALL_TIME, 0, _NO_LANDMARK)


@kernel
def activity_of(since: Array, before: Array, factors: Array, item: int, rung: int) -> float:
    """`factors` are `decay()` or `shares()`, or a multiple."""
    total: float = since[item, rung] * factors[SINCE, rung]
    return total + before[item, rung] * factors[BEFORE, rung] if item < len(before) else total


@kernel
def age_ms(then: int, time: int, divide: int, unpaid_ms: int) -> int:
    """How long ago `then` counts as, at a `Present`."""
    return max(time - then - (unpaid_ms if then < divide else 0), 0)


@kernel
def freshness(age: int) -> float:
    """What an act of this `age_ms` is worth: half after two weeks, and never quite nothing."""
    fortnights = age / (14 * _DAY_MS)
    return 1 / (1 + fortnights * fortnights)


@kernel
def _position(tick: int, time: int, rung: int) -> float:
    return float(tick / HALF_LIVES[rung] + time / HALF_LIVES_MS[rung])


@kernel
def _positions(moment: Array) -> Array:
    positions = np.empty(RUNGS)
    for rung in range(RUNGS):
        positions[rung] = _position(moment[_TICK], moment[_TIME], rung)
    return positions


@kernel
def _factors(
    totals: Array, landmarks: Array, moments: Array, evidence: float
) -> tuple[Array, Array, float, int]:
    """The decay and the shares; the part of the silence that is paid for, and the time not."""
    latest, paused = _positions(moments[_LATEST]), _positions(moments[_PAUSED])
    resumed = _positions(moments[_RESUMED])
    affordable = _SILENCE_HALVINGS * (evidence / _ENOUGH_EVIDENCE) ** 2
    affordable_by_ticks = _SILENCE_HALVINGS * min(evidence / _ENOUGH_OVER_A_BACKFILL, 1) ** 2
    silent_ticks = moments[_RESUMED, _TICK] - moments[_PAUSED, _TICK]
    decay, shares = np.empty((2, RUNGS)), np.empty((2, RUNGS))
    for rung in range(RUNGS):
        silence = min(resumed[rung] - paused[rung], _SILENCE_HALVINGS)
        by_ticks = min(silent_ticks / HALF_LIVES[rung], affordable_by_ticks)
        halvings = min(silence + (latest[rung] - resumed[rung]), max(affordable, by_ticks))
        decay[SINCE, rung] = np.exp2(landmarks[SINCE, rung] - latest[rung])
        decay[BEFORE, rung] = np.exp2(min(landmarks[BEFORE, rung] - paused[rung], 0) - halvings)
        total = totals[SINCE, rung] * decay[SINCE, rung]
        total += totals[BEFORE, rung] * decay[BEFORE, rung]
        for side in range(2):
            shares[side, rung] = decay[side, rung] / max(total, _LEAST_TOTAL)
    silence_ms = moments[_RESUMED, _TIME] - moments[_PAUSED, _TIME]
    resumed_ms = moments[_LATEST, _TIME] - moments[_RESUMED, _TIME]
    due_ms = min(silence_ms, _SILENCE_HALVINGS * HALF_LIVES_MS[0]) + resumed_ms
    paid_ms = int(min(due_ms, affordable * HALF_LIVES_MS[0]))
    paid = (min(affordable, _SILENCE_HALVINGS) + affordable_by_ticks) / (2 * _SILENCE_HALVINGS)
    return decay, shares, paid, silence_ms + resumed_ms - paid_ms


@kernel
def _add(
    since: Array,
    before: Array,
    totals: Array,
    landmarks: Array,
    moments: Array,
    evidence: Array,
    voices: Array,
    acts: Array,
) -> int:
    """Adds acts until one ends a silence or needs a row of `before`, and returns how many."""
    for at, act in enumerate(acts):
        tick, time, item = act["tick"], act["time"], act["item"]
        side = BEFORE if time < moments[_DIVIDE, _TIME] else SINCE
        # Stray acts between two silences do not displace all that came before them.
        ends_silence = time - moments[_LATEST, _TIME] > SILENCE_MS
        ends_silence &= evidence[SINCE] >= min(evidence[BEFORE], _ENOUGH_EVIDENCE)
        if ends_silence or (side == BEFORE and item >= len(before)):
            return at
        for row in (_LATEST, _PAUSED if side == BEFORE else _LATEST):
            moments[row, _TICK] = max(moments[row, _TICK], tick)
            moments[row, _TIME] = max(moments[row, _TIME], time)
        if side == BEFORE:
            evidence[BEFORE] += 1
        elif act["weight"] > 0:
            voice = act["user"] % _VOICES
            evidence[SINCE] += np.sqrt(voices[voice] + 1) - np.sqrt(voices[voice])
            voices[voice] += 1
        values = before if side == BEFORE else since
        for rung in range(ALL_TIME):
            position = _position(tick, time, rung)
            if position - landmarks[side, rung] > _MAX_DOUBLINGS:
                _rescale(values, totals[side], rung, np.exp2(landmarks[side, rung] - position))
                landmarks[side, rung] = position
            gain = act["weight"] * np.exp2(position - landmarks[side, rung])
            _gain(values, totals[side], item, rung, gain)
        _gain(since, totals[SINCE], item, ALL_TIME, np.float64(act["weight"]))
    return len(acts)


@kernel
def _gain(values: Array, totals: Array, item: int, rung: int, gain: float) -> None:
    totals[rung] += gain
    total = values[item, rung] + gain
    # Taking back all of a float32 weight may leave a trace of it.
    values[item, rung] = total if abs(total) > 1e-6 * abs(gain) else 0


@kernel
def _rescale(values: Array, totals: Array, rung: int, factor: float) -> None:
    totals[rung] *= factor
    for item in range(len(values)):
        value = values[item, rung] * factor
        values[item, rung] = value if value > _NEGLIGIBLE else 0
