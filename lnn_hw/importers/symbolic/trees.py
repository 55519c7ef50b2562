"""Decision trees as every library's front end hands them over."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class FittedTree:
    """A decision tree, as arrays with an entry for each node.

    Node 0 is the root, and a leaf has a negative `left`.

    A row goes left where its `feature` is below the `threshold`, or at it unless `strict`. The
    leaf adds its row of `values` to the model's scores, from number `column` on.
    """

    feature: NDArray[np.int64]
    threshold: NDArray[np.float64]
    strict: NDArray[np.bool_]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    values: NDArray[np.float64]
    column: int = 0

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.values.shape[1])

    @property
    def splits(self) -> tuple[NDArray, NDArray, NDArray]:
        return self.feature, self.threshold, self.strict

    def leaves(self, features: NDArray) -> NDArray[np.int64]:
        """The leaf that each row reaches."""
        nodes = np.zeros(len(features), np.int64)
        while len(rows := np.flatnonzero(self.left[nodes] >= 0)):
            at = nodes[rows]
            left = goes_left(features[rows, self.feature[at]], self.threshold[at], self.strict[at])
            nodes[rows] = np.where(left, self.left[at], self.right[at])
        return nodes


def goes_left(x: NDArray, threshold: NDArray, strict: NDArray) -> NDArray[np.bool_]:
    return np.where(strict, x < threshold, x <= threshold)


def total(trees: Sequence[FittedTree], features: NDArray, columns: int) -> NDArray[np.float64]:
    """The sum of the leaves that each row reaches."""
    scores = np.zeros((len(features), columns))
    for tree in trees:
        scores[:, tree.columns] += tree.values[tree.leaves(features)]
    return scores
