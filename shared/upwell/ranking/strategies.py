"""Every strategy by name: a signal alone, the rules, the learned switch, or a hybrid of them."""

from dataclasses import replace
from itertools import cycle

import numpy as np

from upwell.algorithms.registry import ALL, METHODS, MODELS, placed
from upwell.algorithms.session.cooccurrence import DEPTH
from upwell.base.arrays import Array
from upwell.errors import InvalidInputError, NotReadyError, UpwellError
from upwell.ranking.features import SITUATIONS, facts_of, gathered, situation_of, source_named
from upwell.ranking.rules import by_rules
from upwell.ranking.scene import Scene
from upwell.ranking.sheep import is_sheep
from upwell.ranking.stages import Ranked, Turn, blended, selected
from upwell.ranking.subject import LAST
from upwell.settings import MetaLevel, Mixed, Settings, Switching, Weighted

AUTO, RULES, BLEND = "auto", "rule-based", "blend"
ALTERNATIVES, WINDOW = "alternatives", "window"
# Alike, or looked at in the same visits, but not bought together.
_ALTERNATIVES = {"content": 1.0, "together": 1.0, "bought-together": -1.0}
_LISTENING_SLOT = 9


def readiness(scene: Scene) -> dict[str, bool]:
    """Every name that `strategy` takes, and whether it can serve."""
    ready = [*scene.signals.keys() - {WINDOW}, AUTO, RULES, ALTERNATIVES, *scene.settings.hybrids]
    fitted = dict.fromkeys([*MODELS, *scene.methods], False)
    return fitted | dict.fromkeys(ready, True) | {BLEND: _is_learned(scene)}


def check(scene: Scene, name: str) -> None:
    known = readiness(scene)
    if name in METHODS and name not in known:
        raise NotReadyError(f"{name} is not enabled: add it to the `strategies` setting")
    if name not in known:
        raise InvalidInputError("strategy", f"must be one of {', '.join(sorted(known))}")
    if name == BLEND and not known[name]:
        verdict = scene.switch.report.get("verdict", "the worker has not run")
        raise NotReadyError(f"no learned switch serves: {verdict}")
    if name in scene.lacking and not known[name]:
        raise NotReadyError(f"{name} is not ready: it needs {METHODS[name].needs}")
    if name in METHODS and not known[name]:
        raise NotReadyError(f"{name} has no model yet: no worker has run with it enabled")
    if not known[name]:
        raise NotReadyError(f"{name} has no model yet: the worker fits one once there are events")


def check_enabled(settings: Settings) -> None:
    for name in sorted(set(settings.strategies) - {ALL, *METHODS, *MODELS}):
        raise UpwellError(
            f"Bad settings. strategies: {name!r} is not one of {', '.join([ALL, *METHODS])}"
        )


def check_settings(scene: Scene, settings: Settings) -> None:
    """Refuse strategies that name nothing, or themselves, before any request meets them."""
    hybrids, signals = settings.hybrids, {*scene.signals.keys() - {WINDOW}, *MODELS, *METHODS}
    built_in = {*signals, AUTO, RULES, BLEND, ALTERNATIVES}

    def visit(name: str, path: tuple[str, ...]) -> None:
        if name not in built_in.union(hybrids) or name in path:
            problem = "uses itself" if name in path else "is not a strategy"
            raise UpwellError(f"Bad settings. {' > '.join((*path, name))}: {name} {problem}")
        if hybrid := hybrids.get(name):
            if name in built_in or name == WINDOW:
                raise UpwellError(f"Bad settings. hybrids.{name}: that name is taken")
            if isinstance(hybrid, Weighted) and not signals.issuperset(hybrid.weights):
                raise UpwellError(
                    f"Bad settings. hybrids.{name}: weigh any of {', '.join(sorted(signals))}"
                )
            for part in hybrid.parts():
                visit(part, (*path, name))

    check_enabled(settings)
    for name in (*placed(settings), *hybrids):
        visit(name, ())


def rank(turn: Turn, name: str) -> Ranked:
    """A strategy that knows nothing of the subject gives way to trending, and says so."""
    match turn.scene.settings.hybrids.get(name):
        case Weighted(weights=weights):
            total = sum(weights.values())
            return blended(turn, name, {part: share / total for part, share in weights.items()})
        case Switching() as hybrid:
            return _switching(turn, hybrid)
        case Mixed() as hybrid:
            return _mixed(turn, hybrid, name)
        case MetaLevel() as hybrid:
            return _meta_level(turn, hybrid, name)
    if name == ALTERNATIVES:
        return blended(turn, name, _ALTERNATIVES)
    # A replay cannot teach what stated interests are worth, so the rules serve those who have some.
    if name in (AUTO, BLEND) and _is_learned(turn.scene) and not _only_interests(turn):
        return _learned(turn)
    if name in (AUTO, BLEND, RULES):
        return by_rules(turn)
    name = "trending" if turn.query(name) is None else name
    return blended(turn, name, {name: 1.0})


def rows_needed(scene: Scene, name: str) -> int:
    """How many of a user's latest items' rows are worth fetching ahead."""
    is_learned = name in (AUTO, BLEND) and _is_learned(scene)
    return 1 if is_learned and "cooccurrence:recent" not in scene.switch.sources else DEPTH


def _only_interests(turn: Turn) -> bool:
    return not turn.subject.liked and turn.knows("interests")


def _is_learned(scene: Scene) -> bool:
    return bool(scene.switch.sources) and scene.settings.learn_switch


def _learned(turn: Turn) -> Ranked:
    switch, situation = turn.scene.switch, situation_of(turn.subject)
    sources = [source_named(name) for name in switch.sources]
    candidates, columns, _ = gathered(turn, sources)
    chances = switch.chances(situation, facts_of(turn.subject), columns)

    def parts() -> tuple[list[str], Array]:
        signals = np.repeat(
            [source.signal for source in sources], [source.width for source in sources]
        )
        names, added = list(dict.fromkeys(signals.tolist())), switch.parts(situation, columns)
        return names, np.array([added[signals == name].sum(axis=0) for name in names])

    ranked = selected(turn, f"{BLEND}:{SITUATIONS[situation]}", candidates, chances, parts)
    if len(ranked.items) > _LISTENING_SLOT and not turn.keep and not switch.follows_others:
        _keep_listening(turn, ranked)
    return ranked


def _keep_listening(turn: Turn, ranked: Ranked) -> None:
    """Where no live personal signal has paid, one slot still follows one, in case that changes."""
    if (query := turn.query("cooccurrence", LAST)) is not None:
        found = turn.proposals("cooccurrence", query, 1)
        if len(found) and found[0] not in ranked.items:
            ranked.items[_LISTENING_SLOT] = found[0]
            if turn.ledger is not None:
                turn.ledger[int(found[0])] = {"cooccurrence": 1.0}


def _switching(turn: Turn, hybrid: Switching) -> Ranked:
    subject = turn.subject
    for rule in hybrid.rules:
        too_long = rule.max_history is not None and subject.liked > rule.max_history
        fits = rule.min_history <= subject.liked and rule.in_visit in (None, subject.in_visit)
        fits = fits and (rule.sheep is None or rule.sheep == is_sheep(turn))
        is_signal = rule.use in turn.scene.signals or rule.use in (*MODELS, *METHODS)
        if fits and not too_long and (not is_signal or turn.knows(rule.use)):
            return rank(turn, rule.use)
    return rank(turn, "trending")


def _mixed(turn: Turn, hybrid: Mixed, name: str) -> Ranked:
    lists = {shelf.use: rank(turn, shelf.use) for shelf in hybrid.shelves}
    waiting = {part: iter(ranked.items.tolist()) for part, ranked in lists.items()}
    chosen: dict[int, str] = {}
    slots = cycle(
        [shelf.use for shelf in hybrid.shelves for _ in range(min(shelf.slots, turn.count))]
    )
    # Every list is full, so none runs out before the mixed one is as long.
    for _ in range(min(len(ranked.items) for ranked in lists.values())):
        part = next(slots)
        chosen[next(item for item in waiting[part] if item not in chosen)] = lists[part].branch
    scores = np.reciprocal(np.arange(1, len(chosen) + 1, dtype=np.float32))
    return Ranked(name, np.array(list(chosen), np.int32), scores, list(chosen.values()))


def _meta_level(turn: Turn, hybrid: MetaLevel, name: str) -> Ranked:
    for stage in hybrid.stages[:-1]:
        found = rank(replace(turn, count=hybrid.depth, keep=None, ledger=None), stage)
        if len(found.items) and (found.branch != "trending" or stage == "trending"):
            turn = replace(turn, subject=turn.subject.extended(found.items, found.scores))
    return rank(turn, hybrid.stages[-1])._replace(branch=name)
