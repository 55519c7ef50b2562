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
    """The score of some results on labelled `rows`, with its interval and its breakdowns.

    `results` has an entry for each model and row. `chances` tells how much each result counts for
    its row, and adds up to one over the models. The clusters of `split` are the rows that err
    together.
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
        """The effective number of clusters, which is near 1 if one outweighs all the others."""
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
        return label_scores(self.objective.output.labels, self.confusion)

    def per_group(self) -> dict[str, dict[str, Any]]:
        """The score and the count of each group or recording, the worst first."""
        (groups, names), objective = groups_of(self.rows), self.objective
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
        if self.objective.output.labels:
            effective_rows = 1 / np.square(self.objective.row_shares).sum()
            return binomial_bounds(
                error, variance, effective_rows, self.split, self.effective_clusters
            )
        spread = _quantile(self.effective_clusters) * math.sqrt(variance)
        factor = math.exp(min(spread / (error or 1), 20))
        return error / factor, error * factor


def binomial_bounds(
    error: float, variance: float, rows: float, split: Split, effective_clusters: float
) -> tuple[float, float]:
    """The confidence bounds of an `error` rate that was seen on some `rows` of equal weight.

    This is Korn and Graubard's (1998) binomial interval, for as many independent rows as would
    scatter with that `variance`.
    """
    clusters = split.clusters.max() + 1
    unseen = UNSEEN_GROUP / split.independent * clusters / effective_clusters
    expected = error + unseen * (0.5 - error)
    effective_rows = min(expected * (1 - expected) / (variance + (unseen / 2) ** 2), rows)
    effective_rows *= (ndtri(TAIL) / _quantile(effective_clusters)) ** 2
    ends = betaincinv(
        error * effective_rows + 0.5, (1 - error) * effective_rows + 0.5, [TAIL, 1 - TAIL]
    )
    return min(float(ends[0]), error), max(float(ends[1]), error)


def _quantile(effective_clusters: float) -> float:
    return -float(stdtrit(max(effective_clusters - 1, 1), TAIL))


def label_scores(labels: tuple[str, ...], confusion: NDArray) -> dict[str, dict[str, Any]]:
    """Each label's recall, precision and count. A ratio with nothing to divide by is None."""
    right, counts, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    return {
        label: {
            "recall": round(float(right[k] / counts[k]), 12) if counts[k] else None,
            "precision": round(float(right[k] / predicted[k]), 12) if predicted[k] else None,
            "count": round(counts[k]),
        }
        for k, label in enumerate(labels)
    }


def groups_of(rows: Rows) -> tuple[NDArray, tuple[str, ...]]:
    """The number of each row's group, and the name of each number.

    With no groups, recordings stand in for them, unless each has just one row.
    """
    if rows.groups is not None:
        return rows.groups, rows.group_names
    if not 1 < len(names := tuple(dict.fromkeys(rows.names))) < len(rows):
        return np.full(len(rows), NO_GROUP), ()
    numbers = {name: k for k, name in enumerate(names)}
    return np.array([numbers[name] for name in rows.names])[rows.recordings()], names
