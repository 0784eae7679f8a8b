"""Latent semantic indexing: the truncated SVD, by Lanczos, of the items' TF-IDF matrix.

Items that share no word are alike if their words occur together elsewhere. Deerwester et al.,
"Indexing by Latent Semantic Analysis" (1990).
"""

from upwell.algorithms.content.term_matrix import shared_terms
from upwell.algorithms.parts.item_directions import Directions, directions
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

Model = Directions

_TERMS = 50_000
_TOLERANCE = 1e-2


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from scipy.sparse.linalg import svds
    from sklearn.preprocessing import normalize  # type: ignore[import-untyped]

    terms = shared_terms(data.catalogue(), _TERMS)
    if terms is None or min(terms.counts.shape) < 3:
        return None
    matrix = normalize(terms.counts.sqrt().multiply(terms.rarities))
    # With a factor for every term, nothing would be latent.
    factors = min(settings.methods.lsi.factors, max(2, min(matrix.shape) // 2))
    left, strengths, _ = svds(matrix, factors, tol=_TOLERANCE, rng=0)
    return directions(terms.rows, left * strengths, data.item_count)
