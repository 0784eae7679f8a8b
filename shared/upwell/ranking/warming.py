"""Runs every serving kernel once, so that no request waits for the compiler."""

import numpy as np

from upwell.algorithms.popularity.window import Window
from upwell.ranking import strategies, switch
from upwell.ranking.features import SOURCES, facts_of, gathered
from upwell.ranking.scene import Scene
from upwell.ranking.stages import Turn, leaving_out
from upwell.ranking.subject import subject_of
from upwell.schema.layout import ACT, PAIR, RECORD
from upwell.settings import Settings
from upwell.state import popularity


def warm(settings: Settings) -> None:
    popularity.warm()
    scene, acts = Scene(settings), np.zeros(2, ACT)
    acts["item"], acts["weight"], acts["segments"] = (0, 1), 1, 1
    scene.make_room(2)
    scene.catalogue.born(slice(None))
    scene.popularity.add(acts)
    scene.content.update([0], [{"title": "warm"}])
    scene.rows[0] = np.array([(4, 1, 1)], PAIR).tobytes()
    subject, allowed = subject_of(scene, np.zeros(1, RECORD), 1, 1), np.ones(2, np.bool_)
    with leaving_out(allowed, subject.acted_on):
        turn = Turn(scene, subject, allowed, 1)
        ranked = strategies.rank(turn, strategies.RULES)
        scene.content.spread(ranked.items, ranked.scores, 0.5, 1)
        Window(np.ones(1)).propose(np.ones(1), allowed, 1)
        switch.warm(facts_of(subject), gathered(turn, list(SOURCES.values())).columns)
