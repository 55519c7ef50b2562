"""Sets the limit of a flag from the scores of rows that training held out."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

# The chance that new rows are flagged over `EXCESS` times as often as was asked.
EXCESS, RISK = 1.5, 0.1


def limit(scores: NDArray, share: float, worth: float = 1) -> float:
    """The threshold that at most about that `share` of new scores exceed.

    `worth` is the number of rows that count as one independent row.
    """
    count = int(len(scores) / worth)
    rank = min(binom.ppf(RISK, count, min(EXCESS * share, 1)), share * (count + 1))
    return float(np.sort(scores)[-1 - int(max(rank - 1, 0) * worth)])
