"""Linear relations between the watched signals: what is left of one when others explain it."""

import numpy as np
from numpy.typing import NDArray


def covariance(offsets: NDArray, steps: NDArray) -> NDArray:
    """The covariance of signals from their `offsets`, with that of rounding to their `steps`."""
    return offsets.T @ offsets / len(offsets) + np.diag(steps**2 / 12)


def sparse_regression(spread: NDArray, k: int, most: float, rows: int, terms: int) -> NDArray:
    """The slopes of column `k` on a few earlier ones, chosen one by one from their covariance.

    Each must leave at `most` that share of the variance, and less than chance would.
    """
    rest, chosen, slopes = spread[: k + 1, : k + 1], list[int](), np.zeros(k)
    for _ in range(min(terms, k)):
        left = 1 - rest[k, :k] ** 2 / rest[k, k] / (
            rest.diagonal()[:k] + 1e-9 * spread.diagonal()[:k]
        )
        if left[best := int(left.argmin())] > min(most, (rows * k) ** (-1 / rows)):
            break
        chosen.append(best)
        rest = rest - np.outer(rest[best], rest[best]) / rest[best, best]
    slopes[chosen] = np.linalg.solve(spread[np.ix_(chosen, chosen)], spread[chosen, k])
    return slopes
