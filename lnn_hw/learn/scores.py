"""Balanced accuracy. Arrays of labels have a column for each output, and -1 for no label."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def class_weights(labels: NDArray) -> NDArray[np.float64]:
    """Weights that add up to one, and give each output, and each class within it, equal shares."""
    weights = np.zeros(labels.shape)
    for k, column in enumerate(labels.T):
        counts = np.bincount(column[column >= 0])
        weights[column >= 0, k] = 1 / (counts[column[column >= 0]] * np.count_nonzero(counts))
    return weights / labels.shape[1]


def balanced_accuracy(labels: NDArray, decisions: NDArray) -> float:
    """The mean recall of the classes that occur, averaged over the outputs."""
    return float((class_weights(labels) * (labels == decisions)).sum())


def confusion(labels: NDArray, decisions: NDArray, size: int) -> list[list[int]]:
    """For one output, the count of rows by true label and then by decision."""
    cells = (labels * size + decisions)[labels >= 0]
    return np.bincount(cells, minlength=size * size).reshape(size, size).tolist()


def winners(scores: NDArray, sizes: Sequence[int]) -> NDArray[np.int64]:
    """Each output's highest score, and the first of equals."""
    return np.stack([s.argmax(-1) for s in np.split(scores, np.cumsum(sizes)[:-1], -1)], -1)
