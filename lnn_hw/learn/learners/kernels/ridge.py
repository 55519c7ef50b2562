"""The linear algebra of the kernel learner: ridge regression, and the priors that suit the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Floats = NDArray[np.float32]

ROUNDS = 8
# The penalty starts at this share of the features' variance, and never falls below the second.
FIRST_PENALTY, LEAST_PENALTY = 0.1, 0.002
# Each group of features starts with so many pseudo-observations of a weight of the usual size,
# which keeps a small group from being judged by chance.
PRIOR_WEIGHTS = 0.1


@dataclass(frozen=True)
class WeightPrior:
    """A normal prior on the weights of a linear model.

    `scales` holds the deviation that is expected of each column's weight, and their squares add up
    to one. `penalty` is that of a ridge regression on the columns times those scales.
    """

    scales: Floats
    penalty: float


def ridge(columns: Floats, targets: Floats, penalty: float) -> Floats:
    """The weights of a ridge regression, by the smaller of its primal and dual systems."""
    rows, size = columns.shape
    if size <= rows:
        return solved(columns.T @ columns, penalty, columns.T @ targets)
    return columns.T @ solved(columns @ columns.T, penalty, targets)


def solved(gram: Floats, penalty: float, right: Floats) -> Floats:
    """The solution `x` of `(gram + penalty * I) x = right`."""
    factor = linalg.cho_factor(_penalised(gram, penalty), overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, right, check_finite=False)


def learned_prior(
    columns: Floats, targets: Floats, groupings: Sequence[NDArray[np.int64]], start: Floats
) -> WeightPrior:
    """The prior under which the targets are likeliest, by MacKay's (1992) fixed point.

    Each of the `groupings` numbers the columns' groups in another way, such as by statistic or by
    signal, and a column's variance is a product of one factor for each. Columns and targets are
    centred, and variances begin at `start`.
    """
    variances, penalty = start / start.sum(), FIRST_PENALTY
    for _ in range(ROUNDS):
        scaled = columns * np.sqrt(variances)
        # The constant stands for the intercept, which centring has already fitted.
        root = linalg.cholesky(_penalised(scaled @ scaled.T + 1, penalty), True, True, False)
        whitening = linalg.lapack.strtri(root, lower=1)[0]
        whitened = linalg.blas.strmm(1.0, whitening, scaled.T, side=1, lower=1, trans_a=1).T
        residuals = whitening @ targets
        squares = np.square(whitened.T @ residuals).sum(1)
        determined = np.einsum("ij,ij->j", whitened, whitened)
        usual = squares.sum() / (determined.sum() + 1e-12)
        if not usual > 0:
            break
        noise = np.square(whitening.T @ residuals).sum() / np.square(whitening).sum()
        for groups in groupings:
            observed = np.bincount(groups, squares) / usual + PRIOR_WEIGHTS
            factors = observed / (np.bincount(groups, determined) + PRIOR_WEIGHTS)
            variances = variances * factors[groups].astype(np.float32)
        penalty = max(penalty * noise / usual / variances.sum(), LEAST_PENALTY)
        variances /= variances.sum()
    return WeightPrior(np.sqrt(variances), float(penalty))


def _penalised(gram: Floats, penalty: float) -> Floats:
    """The Gram matrix with a penalty on its diagonal.

    The penalty has a floor, since in single precision one far below the matrix's own size would be
    lost to rounding.
    """
    least = 1e-6 * float(gram.trace())
    return gram + np.eye(len(gram), dtype=np.float32) * np.float32(max(penalty, least))
