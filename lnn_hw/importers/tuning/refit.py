"""Fits an imported model's last layer to a task's rows, starting from the weights that it has."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from lnn_hw.importers.tuning.last_layer import LastLayer
from lnn_hw.learn.objectives import Classification, Objective, Regression

# A classifier's scores may be votes or margins of any size. They start with this spread, in nats.
SHARPNESS = 4.0
# The deviations of the priors on the common gain and on the biases.
GAIN, BIAS = 2.0, 3.0
# The score of a label that the source does not have.
NEVER = -30.0
ITERATIONS = 30


class Weights(NamedTuple):
    """The weights and the biases of a last layer."""

    weights: NDArray[np.float64]
    biases: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Refit:
    """A fit of an imported model's last layer to a task's objective.

    `x` holds the layer's features on some rows. `codes` are the labels that the source has.
    """

    layer: LastLayer
    objective: Objective
    codes: list[int]
    x: Any

    @cached_property
    def _conversion(self) -> tuple[NDArray, NDArray]:
        """A matrix and a constant that take the layer's scores to the objective's."""
        objective, layer = self.objective, self.layer
        if isinstance(objective, Regression):
            return np.array([[1 / objective.unit]]), np.zeros(1)
        assert isinstance(objective, Classification)
        scores = self.x @ layer.weights @ layer.mixing + layer.biases
        spread = np.sqrt(scores.var(1).mean()) or 1
        lacking = np.delete(objective.contrast, self.codes, 0).sum(0)
        return objective.contrast[self.codes] * SHARPNESS / spread, NEVER * lacking

    @cached_property
    def _moments(self) -> tuple[NDArray, NDArray]:
        return np.asarray(self.x.mean(0)), np.asarray((self.x * self.x).mean(0))

    def scores(self, fitted: Weights, count: int | None = None) -> NDArray:
        """Returns the scores of the first `count` rows, in the form that the objective takes."""
        matrix, constant = self._conversion
        return (
            self.x[:count] @ fitted.weights @ self.layer.mixing + fitted.biases
        ) @ matrix + constant

    def ranks(self) -> NDArray[np.int64]:
        """For each feature, how many parts move the source's scores more than its own does."""
        layer, (mean, square) = self.layer, self._moments
        effects = layer.weights @ layer.mixing
        if effects.shape[1] > 1:
            effects -= effects.mean(1, keepdims=True)
        # At most one feature of a part is nonzero on any row.
        means = np.stack([np.bincount(layer.parts, mean * effect) for effect in effects.T], 1)
        variances = np.bincount(layer.parts, square * (effects**2).sum(1)) - (means**2).sum(1)
        return np.argsort(np.argsort(-variances, kind="stable"))[layer.parts]

    def fitted(
        self, start: Weights, kept: NDArray, wanted: NDArray, counts: NDArray, freedom: float
    ) -> Weights:
        """The most probable layer, for the first rows, each of which weighs so many `counts`.

        It is `start` times a gain, with only the features that are `kept`, and with changes that
        are expected to move the scores by about `freedom` nats together.
        """
        layer, (mean, square), (matrix, constant) = self.layer, self._moments, self._conversion
        x, unit = self.x[: len(counts)], np.abs(matrix).max()
        if self.codes:
            counts = counts * np.isin(self.objective.results(wanted - 0.5), self.codes)
        spreads = np.sqrt(np.bincount(layer.parts, square - mean**2).clip(0))[layer.parts]
        free = layer.free & (kept & (spreads > 1e-6 * np.sqrt(square)))[:, None] & (freedom > 0)
        size = freedom / np.sqrt(len(np.unique(layer.parts[kept]))) / unit
        steps = size / (np.abs(layer.mixing).max() or 1) / spreads[free.nonzero()[0]]
        base, centre = start.weights * kept[:, None], start.biases
        centre = centre + mean @ start.weights @ layer.mixing

        def unpacked(z: NDArray) -> Weights:
            weights = base * (1 + GAIN * z[0])
            weights[free] += steps * z[1 + len(centre) :]
            middle = centre * (1 + GAIN * z[0] if self.codes else 1.0)
            middle += BIAS / unit * z[1 : 1 + len(centre)]
            return Weights(weights, middle - mean @ weights @ layer.mixing)

        def loss(z: NDArray) -> tuple[float, NDArray]:
            weights, biases = unpacked(z)
            scores = (x @ weights @ layer.mixing + biases) @ matrix + constant
            nats, slopes, *_ = self.objective.derivatives(scores, wanted)
            slopes = slopes * counts[:, None] @ matrix.T
            of_biases = slopes.sum(0)
            of_weights = (x.T @ slopes - np.outer(mean, of_biases)) @ layer.mixing.T
            of_gain = (of_weights * base).sum()
            if self.codes:
                of_gain += of_biases @ centre
            gradient = np.r_[GAIN * of_gain, BIAS / unit * of_biases, steps * of_weights[free]]
            return nats @ counts + z @ z / 2, gradient + z

        z, options = np.zeros(1 + len(centre) + len(steps)), {"maxiter": ITERATIONS}
        return unpacked(minimize(loss, z, jac=True, method="L-BFGS-B", options=options).x)
