"""Users' attributes and interests as terms, for the signals that learn from them.

Numbers are binned as an item's are, so that near ages share terms.
"""

from typing import TYPE_CHECKING, NamedTuple

from upwell.algorithms.base import Taste
from upwell.algorithms.content.term_matrix import Terms, shared_terms
from upwell.algorithms.content.tfidf import count_terms
from upwell.algorithms.parts.model_arrays import places_in
from upwell.algorithms.people.favourites import like_matrix, most_liked
from upwell.base.arrays import Array, Items
from upwell.feedback.training_data import TrainingData
from upwell.schema.documents import current
from upwell.schema.messages import Message

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TRAITS = 1000


class Population(NamedTuple):
    """The users who share a trait with another. Both matrices have a row for each."""

    traits: Terms
    items: Items  # their favourites
    likes: "csr_array"  # of those


def _described(profile: Message) -> Message:
    return {"attributes": profile.get("attributes"), "categories": profile.get("interests")}


def population_of(data: TrainingData) -> Population | None:
    """None unless someone with a shared trait likes something."""
    described = (_described(fields) for _, fields in data.people())
    if (traits := shared_terms(enumerate(described), _TRAITS)) is None:
        return None
    items, likes = most_liked(like_matrix(data)[traits.rows])
    return Population(traits, items, likes) if len(items) else None


def traits_of(taste: Taste, hashes: Array) -> tuple[Array, Array]:
    """Which of the ascending `hashes` the user has, and how much of each."""
    profile = current(taste.person.profile) if taste.person else {}
    found = count_terms([(0, _described(profile))])
    places, known = places_in(hashes, found.terms)
    return places[known], found.counts[known]
