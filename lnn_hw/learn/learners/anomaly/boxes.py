"""The normal ranges of one mode: of each signal, and of its residual after a regression."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from lnn_hw.learn.learners.anomaly.relations import covariance, sparse_regression

# A regression reads at most `MOST_TERMS` other signals. Each must cut the variance that is still
# unexplained to the share `UNEXPLAINED`, or less.
MOST_TERMS, UNEXPLAINED = 3, 0.6
# The range in the direction of known faults is narrowed by this factor.
KNOWN_FAULTS = 0.75
# At least so many rows lie beyond the quantile that sets the scale of each side of a range.
TAIL_ROWS = 2
# The share of a normal distribution that lies more than one deviation below its mean.
SIGMA = 0.1587
# However odd some rows are, a range ends within so many times the distance from its middle to its
# furthest healthy reading.
FURTHEST = 3
# The range of a drifting signal goes beyond its readings by at most so many times their span, and
# by at most so many times the span of their later half, which is small once a warm-up has ended.
DRIFT_SPANS, LATE_SPANS = 2, 4


@dataclass(frozen=True)
class WatchedSignals:
    """What is known of the watched signals, apart from their readings.

    They move in `steps`, and the ranges of those that drift are `wider` by some factor. `logs`
    holds the natural logarithm of each one's base if it is a logarithm, and otherwise 0. Each row
    of `contrasts` makes a value of them that is watched whatever the readings show. If the last
    signal `is_distance`, from the nearest prototype, then it cannot be too low.
    """

    steps: NDArray
    wider: NDArray
    logs: NDArray
    contrasts: NDArray
    is_distance: bool = False

    def with_distance(self, step: float) -> "WatchedSignals":
        """These signals, followed by a distance from prototypes that moves in such a `step`."""
        contrasts = np.pad(self.contrasts, ((0, 0), (0, 1)))
        return WatchedSignals(
            np.r_[self.steps, step], np.r_[self.wider, 1], np.r_[self.logs, 0], contrasts, True
        )


@dataclass(frozen=True)
class HealthyBox:
    """The normal ranges of one mode, which together form a box.

    Each row of `weights` defines a watched value as a weighted sum of the signals. The value has a
    middle. `scales` holds its usual distance from that, and `fences` the greatest distance that may
    be normal, each below (row 0) and above (row 1). `margins` allow for how whole recordings
    differ. `seen` holds the codes that each input with labels may have.
    """

    weights: NDArray
    middles: NDArray
    scales: NDArray
    fences: NDArray
    margins: NDArray
    drifting: NDArray[np.bool_]
    seen: list[NDArray]

    def scores(self, x: NDArray, codes: NDArray | None = None) -> NDArray:
        """The least multiple of the scales that takes each row in."""
        deviations = x @ self.weights.T - self.middles
        scores = np.maximum(deviations / self.scales[1], -deviations / self.scales[0]).max(
            1, initial=0
        )
        return scores if codes is None else np.where(self._known(codes), scores, np.inf)

    def ends(self, reach: float) -> NDArray:
        """The low and the high ends of the ranges, which extend to `reach` times the scales."""
        distances = np.hypot(np.minimum(reach * self.scales, self.fences), self.margins)
        return self.middles + distances * [[-1], [1]]

    def holds(self, x: NDArray, codes: NDArray, reach: float) -> NDArray[np.bool_]:
        """Whether each row lies in all the ranges."""
        values, (low, high) = x @ self.weights.T, self.ends(reach)
        return ((low <= values) & (values <= high)).all(1) & self._known(codes)

    def _known(self, codes: NDArray) -> NDArray[np.bool_]:
        known = np.ones(len(codes), bool)
        for column, seen in zip(codes.T, self.seen, strict=True):
            known &= np.isin(column, seen)
        return known


def fit_box(
    x: NDArray, codes: NDArray, columns: WatchedSignals, faults: NDArray, tail: float
) -> HealthyBox:
    """The box of the healthy rows `x`, which are in time order. `tail` is the false-alarm rate."""
    steps, wider = columns.steps, columns.wider
    weights = [*np.eye(x.shape[1]), *columns.contrasts]
    widths = [wider[row != 0].max() for row in weights]
    covariances = covariance(x - x.mean(0), steps)
    for k in range(x.shape[1] - 1 if columns.is_distance else x.shape[1]):
        slopes = sparse_regression(covariances, k, UNEXPLAINED, len(x), MOST_TERMS)
        if slopes.any():
            weights.append(weights[k] - np.pad(slopes, (0, x.shape[1] - k)))
            widths.append(wider[weights[-1] != 0].max())
    drifting = [width > 1 for width in widths]
    if len(faults):
        # Regression on a label gives Fisher's direction.
        labelled = np.c_[np.r_[x, faults], np.arange(len(x) + len(faults)) >= len(x)]
        joint = covariance(labelled - labelled.mean(0), np.r_[steps, 0])
        slopes = sparse_regression(joint, x.shape[1], 1, len(x), 2 * MOST_TERMS)
        if slopes.any():
            weights.append(slopes / slopes[np.abs(slopes * joint[-1, :-1]).argmax()])
            widths.append(KNOWN_FAULTS * wider[slopes != 0].max())
            drifting.append(wider[slopes != 0].max() > 1)
    matrix = np.reshape(weights, (len(weights), x.shape[1]))
    values, tail = x @ matrix.T, min(max(tail, TAIL_ROWS / len(x)), SIGMA)
    low, lower, middles, upper, high = np.quantile(
        values, [tail, SIGMA, 0.5, 1 - SIGMA, 1 - tail], 0
    )
    # A scale is a deviation, or more on a side with a long tail. Each term adds its rounding.
    least_scales = np.maximum(
        (upper - lower) / 2, np.abs(matrix) @ steps * (matrix != 0).sum(1) / 3
    )
    scales = np.maximum(np.array([middles - low, high - middles]) / -ndtri(tail), least_scales)
    furthest = np.array([middles - values.min(0), values.max(0) - middles])
    span, late_span = np.ptp(values, axis=0), np.ptp(values[len(x) // 2 :], axis=0)
    drift = np.minimum(DRIFT_SPANS * span, LATE_SPANS * late_span)
    fences = np.where(
        drifting,
        furthest + np.maximum(drift, least_scales),
        FURTHEST * np.maximum(furthest, scales),
    )
    if columns.is_distance:
        scales[0, x.shape[1] - 1] = fences[0, x.shape[1] - 1] = np.inf
    seen, margins = [*map(np.unique, codes.T)], np.zeros(len(matrix))
    return HealthyBox(
        matrix, middles, scales * widths, fences, margins, np.array(drifting, bool), seen
    )
