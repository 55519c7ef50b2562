"""Linear relations between the watched signals, found by sparse regression."""

import numpy as np
from numpy.typing import NDArray


def covariance(offsets: NDArray, steps: NDArray) -> NDArray:
    """The covariance of signals from their `offsets`, with that of rounding to their `steps`."""
    return offsets.T @ offsets / len(offsets) + np.diag(steps**2 / 12)


def sparse_regression(
    covariances: NDArray, k: int, most_unexplained: float, rows: int, terms: int
) -> NDArray:
    """The slopes of column `k` on a few earlier columns, which are chosen one by one.

    Each must cut the remaining variance to the share `most_unexplained` or less, and by more than
    chance would among so many `rows`.
    """
    residual, chosen, slopes = covariances[: k + 1, : k + 1], list[int](), np.zeros(k)
    for _ in range(min(terms, k)):
        unexplained = 1 - residual[k, :k] ** 2 / residual[k, k] / (
            residual.diagonal()[:k] + 1e-9 * covariances.diagonal()[:k]
        )
        if unexplained[best := int(unexplained.argmin())] > min(
            most_unexplained, (rows * k) ** (-1 / rows)
        ):
            break
        chosen.append(best)
        residual = residual - np.outer(residual[best], residual[best]) / residual[best, best]
    slopes[chosen] = np.linalg.solve(covariances[np.ix_(chosen, chosen)], covariances[chosen, k])
    return slopes
