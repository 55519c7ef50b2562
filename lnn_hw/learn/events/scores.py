"""Scores that count the marks which got no result, and the results which have no mark."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import NO_GROUP, Rows
from lnn_hw.learn.assessment import MOST_GROUPS, binomial_bounds, groups_of, label_scores
from lnn_hw.learn.events.answers import Answers
from lnn_hw.learn.split import Split, split_rows
from lnn_hw.rules.fields import Field

F1, BALANCED, ACCURACY = "mean F1", "balanced accuracy", "accuracy"
# Stands for the label of a false event, and for the answer to a missed one. As an index, it picks
# the last row or column of a confusion matrix.
NOTHING = -1


@dataclass(frozen=True)
class Outcomes:
    """What became of each mark and each result, in arrays of one length.

    Attributes:
        places: The sample of each.
        truths: The label of its mark, or `NOTHING` if it is false.
        answers: The label of its result, or `NOTHING` if it was missed.
        weights: How many events it stands for.
    """

    places: NDArray[np.int64]
    truths: NDArray[np.int64]
    answers: NDArray[np.int64]
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, places: NDArray, truths: Any, answers: Any, weights: Any = 1.0) -> "Outcomes":
        """The outcomes at some `places`. Each other argument may be one value for them all."""
        columns = zip((places, truths, answers, weights), (*[np.int64] * 3, float), strict=True)
        return cls(*(np.broadcast_to(values, len(places)).astype(kind) for values, kind in columns))

    @classmethod
    def joined(cls, *parts: "Outcomes") -> "Outcomes":
        """The outcomes of all the parts together, in the order of time."""
        columns = [
            np.concatenate(column_parts)
            for column_parts in zip(*(vars(p).values() for p in parts), strict=True)
        ]
        order = np.argsort(columns[0], kind="stable")
        return cls(*(column[order] for column in columns))


def outcomes_of(name: str, answers: Answers) -> Outcomes:
    """The outcomes of an output that has labels."""
    known, due, codes = answers.known(name), answers.due, answers.codes[name]
    pairing = answers.labelling.pairing
    return Outcomes.joined(
        Outcomes.of(due[known], answers.targets(name), codes[known]),
        missed_outcomes(name, answers.samples, pairing.missed),
        Outcomes.of(pairing.false, NOTHING, codes[np.searchsorted(due, pairing.false)]),
    )


def missed_outcomes(name: str, samples: Rows, missed: NDArray) -> Outcomes:
    """The outcomes of the `missed` marks that have a label."""
    missed = missed[samples.known(name)[missed]]
    return Outcomes.of(missed, samples.targets[name][missed], NOTHING)


def confusion_of(output: Field, outcomes: Outcomes, sets: NDArray | None = None) -> NDArray:
    """The events by true label and then by answer, with `NOTHING` last on both axes.

    If `sets` gives each outcome a number, there is such a matrix for each number.
    """
    size = len(output.labels) + 1
    numbers = np.zeros(len(outcomes.places), np.int64) if sets is None else sets
    counts = np.zeros((numbers.max(initial=0) + 1, size, size))
    np.add.at(counts, (numbers, outcomes.truths, outcomes.answers), outcomes.weights)
    return counts[0] if sets is None else counts


def score_of(confusion: NDArray, metric: str) -> float:
    """The score of a confusion matrix. A label counts in F1 if a mark or a result has it."""
    right, marks, predicted = (
        confusion.diagonal()[:-1],
        confusion.sum(1)[:-1],
        confusion.sum(0)[:-1],
    )
    if metric == ACCURACY:
        return float(right.sum() / (marks.sum() or 1))
    totals = (marks + predicted) / 2 if metric == F1 else marks
    counted = totals > 1e-9
    return float((right[counted] / totals[counted]).mean()) if counted.any() else 0.0


@dataclass(frozen=True)
class Tally:
    """The score of some `outcomes` on some `samples`, with all that an `Assessment` tells.

    The clusters of `split`, which has an entry for each outcome, are those that err together.
    """

    output: Field
    metric: str
    samples: Rows
    outcomes: Outcomes
    split: Split

    @classmethod
    def of(cls, output: Field, metric: str, answers: Answers) -> "Tally":
        """The tally of a model's answers to test samples."""
        outcomes = outcomes_of(output.name, answers)
        labels = np.where(outcomes.truths == NOTHING, outcomes.answers, outcomes.truths)
        split = split_rows(answers.samples.take(outcomes.places), labels, timed=True)
        return cls(output, metric, answers.samples, outcomes, split)

    @cached_property
    def rows(self) -> Rows:
        return self.samples.take(self.outcomes.places)

    @cached_property
    def confusion(self) -> NDArray:
        return confusion_of(self.output, self.outcomes)

    @property
    def score(self) -> float:
        return round(score_of(self.confusion, self.metric), 12)

    @property
    def error(self) -> float:
        return 1 - self.score

    @property
    def chance_error(self) -> float:
        """The error of giving the same results all one label. It is 1 if there is no other."""
        if len(self.output.labels) == 1:
            return 1.0
        scores = []
        for label in range(len(self.output.labels)):
            confusion = np.zeros_like(self.confusion)
            confusion[:, label] = self.confusion[:, :NOTHING].sum(1)
            confusion[:, NOTHING] = self.confusion[:, NOTHING]
            scores.append(score_of(confusion, self.metric))
        return 1 - max(scores)

    @property
    def beats_chance(self) -> bool:
        return self._bounds[1] < self.chance_error

    @cached_property
    def effective_clusters(self) -> float:
        """The effective number of clusters, which is near 1 if one outweighs all the others."""
        return 1 / np.square(np.bincount(self.split.clusters, self._shares)).sum()

    def interval(self, unproven: tuple[int, ...] = ()) -> list[float]:
        """The 90% interval of the score on new groups. `unproven` labels may score anything."""
        least, most = self._bounds
        marks, predicted = self.confusion.sum(1)[:-1], self.confusion.sum(0)[:-1]
        for label in unproven:
            share = marks[label] / marks.sum() if self.metric == ACCURACY else 1 / (marks > 0).sum()
            total = (marks[label] + predicted[label]) / 2 if self.metric == F1 else marks[label]
            right = self.confusion[label, label] / (total or 1)
            least, most = max(least - share * (1 - right), 0), min(most + share * right, 1)
        return [round(float(1 - most), 12), round(float(1 - least), 12)]

    def whole_confusion(self) -> list[list[int]]:
        """The confusion in whole events, with each label's own count kept."""
        return np.diff(self.confusion.cumsum(1).round(), prepend=0).astype(int).tolist()

    def per_label(self) -> dict[str, dict[str, Any]]:
        return label_scores(self.output.labels, self.confusion)

    def per_group(self) -> dict[str, dict[str, Any]]:
        """The score and the count of marks of each group or recording, the worst first.

        One group has too few events of a rare label for a mean F1, so it gets the F1 of all its
        events together.
        """
        groups, names = groups_of(self.rows)
        if not names:
            return {}
        scores = {}
        # Outcomes with no group, whose number is -1, come first.
        by_group = confusion_of(self.output, self.outcomes, groups - NO_GROUP)[1:]
        for name, confusion in zip(names, by_group, strict=False):
            marks, predicted = confusion[:NOTHING].sum(), confusion[:, :NOTHING].sum()
            if not marks + predicted:
                continue
            score = score_of(confusion, self.metric)
            if self.metric == F1:
                score = float(2 * confusion.trace() / (marks + predicted))
            scores[name] = {"score": round(score, 12), "count": round(marks)}
        return dict(sorted(scores.items(), key=lambda pair: pair[1]["score"])[:MOST_GROUPS])

    @cached_property
    def _shares(self) -> NDArray[np.float64]:
        """What each outcome counts for. A false event counts with the label that it was given."""
        outcomes = self.outcomes
        labels = np.where(outcomes.truths == NOTHING, outcomes.answers, outcomes.truths)
        shares = outcomes.weights
        if self.metric != ACCURACY:
            shares = shares / np.bincount(labels, shares)[labels]
        return shares / shares.sum()

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """The least and the greatest error, by the jackknife over the clusters."""
        by_cluster = confusion_of(self.output, self.outcomes, self.split.clusters)
        others = [score_of(self.confusion - cluster, self.metric) for cluster in by_cluster]
        variance = (len(others) - 1) * float(np.var(others))
        # Several outcomes on one sample share one event between them.
        events = np.unique(self.outcomes.places, return_inverse=True)[1]
        effective_events = 1 / np.square(np.bincount(events, self._shares)).sum()
        return binomial_bounds(
            self.error, variance, effective_events, self.split, self.effective_clusters
        )
