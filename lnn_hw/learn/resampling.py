"""The errors of models on other samples of the same clusters of rows."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.objectives import Objective


class Resampler:
    """Computes errors on bootstrap and jackknife samples of the clusters of rows.

    Weighs each cluster of rows by how often a sample has it, and keeps the labels balanced. A
    sample is a count for each cluster. One that has every cluster once gives the usual error.
    """

    def __init__(self, objective: Objective, clusters: NDArray[np.int64]) -> None:
        self.clusters, self.count = clusters, int(clusters.max()) + 1
        # A cell holds the rows of one stratum in one cluster.
        pairs, self.cells = np.unique(
            np.c_[clusters, objective.strata], axis=0, return_inverse=True
        )
        self.cell_clusters, self.cell_strata = pairs.T
        shares = np.bincount(self.cells, objective.row_shares)
        self.shares = np.zeros((len(pairs), self.cell_strata.max() + 1))
        self.shares[np.arange(len(pairs)), self.cell_strata] = shares

    def errors(self, errors: NDArray, samples: NDArray) -> NDArray[np.float64]:
        """By sample and model, the whole error, given each model's `errors` by row."""
        counts = samples[:, self.cell_clusters]
        drawn = counts @ self.shares
        present = (drawn > 0) * self.shares.sum(0)
        factors = present / drawn.clip(1e-300) / present.sum(1, keepdims=True).clip(1e-300)
        by_cell = np.array([np.bincount(self.cells, model) for model in errors])
        return ((counts * factors[:, self.cell_strata]) @ by_cell.T).round(12)

    def whole(self) -> NDArray[np.int64]:
        """The one sample that is the rows themselves."""
        return np.ones((1, self.count), np.int64)

    def bootstrap(self, draws: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """So many samples of as many clusters as there are, drawn with replacement."""
        return rng.multinomial(self.count, np.full(self.count, 1 / self.count), draws)

    def marked(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each set of marked rows, the sample of the clusters that have any of them."""
        return np.array([np.bincount(self.clusters, marks) > 0 for marks in rows], np.int64)

    def variance(self, errors: NDArray) -> float:
        """The jackknife's variance of one model's error, which leaves out each cluster in turn."""
        others = self.errors(errors[None], 1 - np.eye(self.count, dtype=np.int64))
        return float((self.count - 1) * others.var())
