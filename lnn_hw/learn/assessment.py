"""A score with its interval, and the same results label by label and group by group."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri, stdtrit

from lnn_hw.data.rows import NO_GROUP, Rows
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.resampling import Resampler
from lnn_hw.learn.split import Split

# An interval leaves out this share of the cases on each side.
TAIL = 0.05
# Groups that all score well may hide a kind that does not. So the interval counts in this share
# of one more group, on which the model only guesses.
UNSEEN_GROUP = 0.5
# The report lists so many groups, the worst first.
MOST_GROUPS = 200


@dataclass(frozen=True)
class Assessment:
    """The `results` of some models on labelled `rows`, by model and row.

    `chances` tells how much each result counts for its row, and adds up to one over the models.
    The clusters of `split` are the rows that err together.
    """

    objective: Objective
    rows: Rows
    split: Split
    results: NDArray
    chances: NDArray[np.float64]

    @cached_property
    def errors(self) -> NDArray[np.float64]:
        """Each row's part of the error."""
        return (self.chances * self.objective.errors(self.results)).sum(0)

    @property
    def error(self) -> float:
        return round(float(self.errors.sum()), 12)

    @property
    def score(self) -> float:
        return self.objective.score(self.error)

    @property
    def chance_error(self) -> float:
        """The error of giving every row the same result."""
        objective, targets = self.objective, self.objective.targets
        if not objective.output.labels:
            return float(targets.var())
        return 1 - float(np.bincount(targets, objective.row_shares).max())

    @property
    def beats_chance(self) -> bool:
        return self._bounds[1] < self.chance_error

    @cached_property
    def effective_clusters(self) -> float:
        """How many clusters of equal weight would tell as much as these. One may outweigh all."""
        return 1 / np.square(np.bincount(self.split.clusters, self.objective.row_shares)).sum()

    def interval(self, unproven: tuple[int, ...] = ()) -> list[float]:
        """The 90% interval of the score on new groups, as `[low, high]`.

        The rows of `unproven` labels say nothing of new groups, so any of them may be wrong.
        """
        least, most = self._bounds
        if self.objective.output.labels:
            unknown = np.isin(self.objective.targets, unproven)
            wrong, share = self.errors[unknown].sum(), self.objective.row_shares[unknown].sum()
            least, most = max(least - wrong, 0), min(most + share - wrong, 1)
        return sorted(round(self.objective.score(float(error)), 12) for error in (least, most))

    @cached_property
    def confusion(self) -> NDArray:
        """The rows by true label and then by result. A row may be shared between results."""
        size, targets = len(self.objective.output.labels), self.objective.targets
        pairs = targets * size + self.results.astype(np.int64)
        return np.bincount(pairs.ravel(), self.chances.ravel(), size * size).reshape(size, size)

    def whole_confusion(self) -> list[list[int]]:
        """The confusion in whole rows, with each label's own count kept."""
        return np.diff(self.confusion.cumsum(1).round(), prepend=0).astype(int).tolist()

    def per_label(self) -> dict[str, dict[str, Any]]:
        """Each label's recall, precision and count. A ratio with nothing to divide by is None."""
        right, counts, given = self.confusion.diagonal(), *map(self.confusion.sum, (1, 0))
        return {
            label: {
                "recall": round(float(right[k] / counts[k]), 12) if counts[k] else None,
                "precision": round(float(right[k] / given[k]), 12) if given[k] else None,
                "count": round(counts[k]),
            }
            for k, label in enumerate(self.objective.output.labels)
        }

    def per_group(self) -> dict[str, dict[str, Any]]:
        """The score and the count of each group, the worst first.

        With no groups, recordings stand in for them, unless each has just one result.
        """
        rows, objective = self.rows, self.objective
        if rows.groups is not None:
            groups, names = rows.groups, rows.group_names
        elif 1 < len(names := tuple(dict.fromkeys(rows.names))) < len(rows):
            numbers = {name: k for k, name in enumerate(names)}
            groups = np.array([numbers[name] for name in rows.names])[rows.recordings()]
        else:
            return {}
        mistakes, errors = self.errors / objective.row_shares, {}
        for group in np.unique(groups[groups != NO_GROUP]):
            errors[group] = round(float(mistakes @ objective.shares(groups == group)), 12)
        return {
            names[k]: {"score": objective.score(errors[k]), "count": int((groups == k).sum())}
            for k in sorted(errors, key=errors.__getitem__, reverse=True)[:MOST_GROUPS]
        }

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """The least and the greatest error that the spread between clusters allows."""
        resampler, error = Resampler(self.objective, self.split.clusters), self.error
        variance = resampler.variance(self.errors)
        quantile = -float(stdtrit(max(self.effective_clusters - 1, 1), TAIL))
        if not self.objective.output.labels:
            factor = math.exp(min(quantile * math.sqrt(variance) / (error or 1), 20))
            return error / factor, error * factor
        # Korn and Graubard (1998): a binomial interval, for as many independent rows as would
        # scatter so much.
        unseen = UNSEEN_GROUP / self.split.independent * resampler.count / self.effective_clusters
        expected = error + unseen * (0.5 - error)
        worth = expected * (1 - expected) / (variance + (unseen / 2) ** 2)
        worth = min(worth, 1 / np.square(self.objective.row_shares).sum())
        worth *= (ndtri(TAIL) / quantile) ** 2
        ends = betaincinv(error * worth + 0.5, (1 - error) * worth + 0.5, [TAIL, 1 - TAIL])
        return min(float(ends[0]), error), max(float(ends[1]), error)
