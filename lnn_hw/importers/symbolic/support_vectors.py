"""Support vector machines, as libsvm stores them, for scikit-learn and for ONNX."""

from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.symbolic import layers
from lnn_hw.importers.symbolic.network import SmoothFunction
from lnn_hw.importers.symbolic.values import Values

# Training puts some of a one-class machine's own rows on its boundary. libsvm stops once their
# margins are within this of zero, so their side of it is an accident.
TIED_MARGIN = 1e-3
# A curve's table lies around zero, so this is exp(-x) moved left by half of the table.
_HALF = 8
_DECAY = SmoothFunction(lambda x: np.exp(-(x + _HALF).clip(0)), _HALF, 1)


class SvmKernel(NamedTuple):
    """A kernel and its parameters, by the names that scikit-learn gives them."""

    name: Literal["linear", "rbf", "poly", "sigmoid"]
    gamma: float
    coef0: float
    degree: int


def margins(x: Values, kernel: SvmKernel, vectors: NDArray, weights: NDArray) -> Values:
    """Weighted sums of the kernel between a row and each vector, one for each row of `weights`."""
    if kernel.name == "linear":
        return x @ (vectors.T @ weights.T)
    # Rows that were trained on several times share their kernel.
    vectors, places = np.unique(vectors, axis=0, return_inverse=True)
    merged = np.zeros((len(vectors), len(weights)))
    np.add.at(merged, places, weights.T)
    if kernel.name == "rbf":
        # In |x - v|^2 = |x|^2 - 2 v.x + |v|^2 all vectors share the only products of readings.
        centre = vectors.mean(0)
        x, vectors = (x - centre).settled(), vectors - centre
        length = ((x * x) @ np.ones((x.size, 1))).settled()
        distances = length - x.mapped(2 * vectors.T) + np.square(vectors).sum(1)
        similarities = layers.curve(distances * kernel.gamma - _HALF, _DECAY)
    else:
        products = (x @ vectors.T) * kernel.gamma + kernel.coef0
        if kernel.name == "sigmoid":
            similarities = layers.curve(products, layers.TANH)
        elif 1 <= kernel.degree <= 4:
            similarities = layers.power(products, kernel.degree)
        else:
            x.network.unsupported(" with a degree that is not 1, 2, 3 or 4")
    return similarities @ merged


def pair_weights(coefficients: NDArray, counts: NDArray) -> NDArray[np.float64]:
    """The weight of each vector in the margin between each two classes.

    `counts` tells how many of the vectors belong to each class.
    """
    owners = np.arange(len(counts)).repeat(counts)
    pairs = combinations(range(len(counts)), 2)
    return np.array(
        [coefficients[b - 1] * (owners == a) + coefficients[a] * (owners == b) for a, b in pairs]
    )


def votes(pairs: Values, classes: int, break_ties: bool = False) -> Values:
    """The votes of each class, from a margin for each two, which is positive for the first.

    To `break_ties`, each class also gets less than a third of a vote for the sum of its margins.
    """
    first, second = (np.eye(classes)[side] for side in np.triu_indices(classes, 1))
    if not break_ties:
        return layers.positive(pairs) @ (first - second) + second.sum(0)
    pairs = pairs.settled()
    sums = pairs @ (first - second)
    return votes(pairs, classes) + layers.clip(sums / (6 * sums.extent().reach), -1 / 3, 1 / 3)
