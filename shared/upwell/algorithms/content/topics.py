"""Items with the same mix of topics. Blei, Ng and Jordan, "Latent Dirichlet Allocation" (2003).

An item's vector is the square root of its mix, so a cosine is the Bhattacharyya coefficient.
"""

import numpy as np

from upwell.algorithms.content.term_matrix import shared_terms
from upwell.algorithms.parts.item_directions import Directions, directions
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

Model = Directions

_TERMS = 20_000
_SAMPLE = 4000  # items that the topics are learned from
_ITEMS_PER_TOPIC = 5


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from sklearn.decomposition import LatentDirichletAllocation  # type: ignore[import-untyped]

    if (terms := shared_terms(data.catalogue(), _TERMS)) is None:
        return None
    size = len(terms.rows)
    count = min(settings.methods.topics.count, max(2, size // _ITEMS_PER_TOPIC))
    model = LatentDirichletAllocation(count, max_doc_update_iter=20, random_state=0)
    model.fit(terms.counts[np.random.default_rng(0).permutation(size)[:_SAMPLE]])
    return directions(terms.rows, np.sqrt(model.transform(terms.counts)), data.item_count)
