"""Two signals that need no one else's events: a user's own items, and their stated interests."""

from collections.abc import Callable

from upwell.algorithms.base import Taste
from upwell.algorithms.content import content
from upwell.algorithms.content.sparse import Profile
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.base.arrays import Items, Mask, Scores


class Again(Tallied):
    """For buying or playing again. It finds nothing unless repeats are allowed."""

    def encode(self, taste: Taste) -> Tally | None:
        return tally_of(taste.items, taste.weights)


class Interests:
    """Interests match categories, tags and words, through the content model."""

    def __init__(self, model: Callable[[], content.Model]) -> None:
        self._model = model

    def encode(self, taste: Taste) -> Profile | None:
        if not taste.interests:
            return None
        return self._model().encode_document(
            {"categories": taste.interests, "tags": taste.interests}
        )

    def propose(self, query: Profile, allowed: Mask, count: int) -> Items:
        return self._model().propose(query, allowed, count)

    def score(self, query: Profile, items: Items) -> Scores:
        return self._model().score(query, items)
