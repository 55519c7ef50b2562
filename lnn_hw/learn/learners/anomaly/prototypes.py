"""Typical healthy results, and the distance of a result from the nearest of them.

Ranges notice one signal that is far out. This distance notices many that are each a little out, and
a mixture of ordinary values that was never seen. It is nearest neighbours on k-means centres, with
a sparse Cholesky whitening (Pourahmadi, 1999) and absolute differences, which need no multiplier.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.stats import rankdata, zscore

from lnn_hw.learn.learners.anomaly.relations import covariance, sparse_regression
from lnn_hw.learn.split import FINAL, FOLDS
from lnn_hw.rules import spelling

# A coordinate reads at most `MOST_TERMS` other signals. Each must cut the variance that is still
# unexplained to the share `UNEXPLAINED`, or less.
MOST_TERMS, UNEXPLAINED = 3, 0.9
# Coordinates are in deviations, and are rounded to this.
GRAIN = 0.25
# Rounding a weight moves its coordinate by about this many deviations at most.
WEIGHT_ROUNDING = 0.1
# A prototype stands for at least so many independent results on average, and fewer
# prototypes than the second number are no better than modes.
RESULTS_EACH, LEAST_PROTOTYPES = 6, 8
# No prototypes are needed if `FEW_CENTRES` centres describe healthy results as well. That is tested
# on every fourth of `STRETCHES` stretches of the rows.
FEW_CENTRES, STRETCHES = 3, 128
# The rounds of Lloyd's algorithm.
ROUNDS = 5
# The distance reads at most `MOST_COMPARED` signals, of which no two have a rank correlation of
# `REDUNDANT` or more. They are ranked on up to `RANKED_ROWS` rows, with `NEIGHBOURS` for each.
MOST_COMPARED, REDUNDANT, RANKED_ROWS, NEIGHBOURS = 16, 0.9, 800, 5


@dataclass(frozen=True)
class Prototypes:
    """Typical healthy results, as `centres` in whitened coordinates.

    A coordinate is a row of `weights` times the signals, less its entry in `offsets`.
    """

    weights: NDArray
    offsets: NDArray
    centres: NDArray

    def coordinates(self, x: NDArray) -> NDArray:
        return _to_grain(x @ self.weights.T - self.offsets)

    def distances(self, x: NDArray) -> NDArray:
        """The sum of each row's absolute differences from the nearest centre."""
        return cdist(self.coordinates(x), self.centres, "cityblock").min(1)


def held_out_prototypes(
    x: NDArray,
    steps: NDArray,
    offered: NDArray,
    training: list[NDArray],
    row_folds: NDArray,
    count: int,
) -> tuple[Prototypes, NDArray] | None:
    """Some prototypes, and each row's distance from those that were fitted without it.

    They read some of the `offered` columns. `training` holds the numbers of each member's rows, and
    `row_folds` the fold of every row.
    """
    rows = x[training[FINAL]]
    if not (used := compared_columns(rows, steps, offered, count)).any():
        return None
    distances = np.zeros(len(x))
    for fold in range(FOLDS):
        in_fold = row_folds == fold
        distances[in_fold] = _fit(x[training[fold]], steps, used, count).distances(x[in_fold])
    return _fit(rows, steps, used, count), distances


def compared_columns(x: NDArray, steps: NDArray, offered: NDArray, count: int) -> NDArray[np.bool_]:
    """Marks those of the `offered` columns that so many prototypes should read.

    None is marked if a few centres describe the rows as well, since modes do that already.
    """
    if count < LEAST_PROTOTYPES or (used := _telling_columns(x, offered)).sum() < 2:
        return np.zeros_like(offered)
    return used & (_volume(x, steps, used, count) < _volume(x, steps, used, FEW_CENTRES))


def _telling_columns(x: NDArray, offered: NDArray) -> NDArray[np.bool_]:
    """Marks the `offered` columns or, of too many, those on which similar rows agree best.

    This is the Laplacian score (He, Cai and Niyogi, 2005). A column of noise would only blur the
    distance, and one that repeats a better column would count the same thing twice.
    """
    if offered.sum() <= MOST_COMPARED:
        return offered
    x, used = x[:: len(x) // RANKED_ROWS + 1], np.zeros(len(offered), bool)
    columns = np.flatnonzero(offered & (np.ptp(x, axis=0) > 0))
    ranks = zscore(rankdata(x[:, columns], axis=0))
    neighbours = cdist(ranks, ranks, "sqeuclidean").argsort(1)[:, 1 : NEIGHBOURS + 1]
    disagreement = np.square(ranks - ranks[neighbours].mean(1)).mean(0)
    correlations, chosen = np.abs(ranks.T @ ranks) / len(x), list[int]()
    for k in np.argsort(disagreement, kind="stable"):
        if (correlations[k, chosen] < REDUNDANT).all():
            chosen.append(k)
    used[columns[chosen[:MOST_COMPARED]]] = True
    return used


def _volume(x: NDArray, steps: NDArray, used: NDArray, count: int) -> float:
    """The logarithm of the volume around so many centres that holds half of all new rows."""
    held_out = np.arange(len(x)) * STRETCHES // len(x) % FOLDS == 0
    fitted = _fit(x[~held_out], steps, used, count)
    radius = np.median(fitted.distances(x[held_out])) + GRAIN
    return np.log(len(fitted.centres)) + np.log(radius / fitted.weights[:, used].diagonal()).sum()


def _fit(x: NDArray, steps: NDArray, used: NDArray, count: int) -> Prototypes:
    """Lloyd's algorithm, in which each round also whitens the scatter around the centres anew."""
    signals, steps = x[:, used], steps[used]
    centres = signals[np.random.default_rng(0).permutation(len(x))[:count]]
    whitening = np.diag(1 / (signals.std(0) + steps))
    for _ in range(ROUNDS):
        nearest = cdist(signals @ whitening.T, centres @ whitening.T, "sqeuclidean").argmin(1)
        nearest = np.unique(nearest, return_inverse=True)[1]
        centres = np.array([signals[nearest == k].mean(0) for k in range(nearest.max() + 1)])
        whitening = _whitening(covariance(signals - centres[nearest], steps), len(x))
    tolerances = WEIGHT_ROUNDING / (signals.std(0) + steps)
    weights = np.zeros((len(whitening), x.shape[1]))
    for (k, j), weight in np.ndenumerate(whitening):
        if weight:
            rounded = spelling.shortest(weight, min(tolerances[j], WEIGHT_ROUNDING * abs(weight)))
            weights[k, np.flatnonzero(used)[j]] = rounded
    offsets = _to_grain(weights @ x.mean(0))
    return Prototypes(weights, offsets, _to_grain(centres @ weights[:, used].T - offsets))


def _whitening(covariances: NDArray, rows: int) -> NDArray:
    """A sparse whitening matrix.

    Each row gives one signal's residual after a regression on a few earlier signals, in deviations
    of that residual.
    """
    weights = np.eye(len(covariances))
    for k in range(len(covariances)):
        weights[k, :k] -= sparse_regression(covariances, k, UNEXPLAINED, rows, MOST_TERMS)
    return weights / np.sqrt((weights @ covariances * weights).sum(1, keepdims=True))


def _to_grain(values: NDArray) -> NDArray:
    return np.round(values / GRAIN) * GRAIN
