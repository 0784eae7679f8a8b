"""Users' attributes and interests as terms, for the signals that learn from them.

Numbers are binned as an item's are, so that near ages share terms.
"""

import numpy as np

from upwell.arrays import Array
from upwell.documents import current
from upwell.messages import Message
from upwell.methods.tables import Terms, shared_terms
from upwell.signals.base import Taste, TrainingData
from upwell.signals.tfidf import count_terms

_TRAITS = 1000


def _described(profile: Message) -> Message:
    return {"attributes": profile.get("attributes"), "categories": profile.get("interests")}


def traits_of_all(data: TrainingData) -> Terms | None:
    """Its `rows` are rows of the interactions."""
    return shared_terms(enumerate(_described(fields) for _, fields in data.people()), _TRAITS)


def traits_of(taste: Taste, hashes: Array) -> tuple[Array, Array]:
    """Which of the ascending `hashes` the user has, and how much of each."""
    profile = current(taste.person.profile) if taste.person else {}
    found = count_terms([(0, _described(profile))])
    places = np.minimum(hashes.searchsorted(found.terms), len(hashes) - 1)
    known = hashes[places] == found.terms
    return places[known], found.counts[known]
