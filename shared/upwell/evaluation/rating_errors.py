"""How far each rating model's predictions were from the ratings that users then gave."""

import numpy as np

from upwell.evaluation.outcomes import Outcomes
from upwell.evaluation.report import RatingError


def rating_errors(outcomes: Outcomes) -> dict[str, RatingError]:
    """The lowest RMSE first."""
    errors = {
        name: RatingError(float(np.sqrt(np.mean(own**2))), float(np.abs(own).mean()), len(own))
        for name, own in outcomes.misses.items()
    }
    return dict(sorted(errors.items(), key=lambda each: each[1].rmse))
