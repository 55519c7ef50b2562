"""A linear score for events: logistic regression on every feature, written as rules with points.

Rare events come from a few persons or machines, and a sharp threshold learns those by heart. Gentle
slopes on all the features, held back by a ridge, carry over to others.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from lnn_hw.learn.concepts import axes_of
from lnn_hw.learn.drafts import TheoryDraft
from lnn_hw.learn.frontend.scales import marks_events
from lnn_hw.learn.select import setting_by_member
from lnn_hw.learn.split import FINAL, MEMBERS
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.nn.signals import read_truths
from lnn_hw.rules.elements import Concept, Literal, Points
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import Theory

KIND = "linear score"
# The penalties on squared weights of standardised columns that are tried, against a mean loss.
RIDGES = 0.03, 0.01, 0.001
# Smaller scores have at most so many conditions.
SIZES = 6, 4
# A feature's ramp has so many bits, and leaves out this share of the rows at each end.
RAMP_BITS, OUTLIERS = 6, 0.002
# An amount is rounded by up to this share of the largest on its line, and a bias by this much.
ROUNDING, BIAS_ROUNDING = 1 / 40, 0.02


def decides_on_events(task: Task) -> bool:
    is_allowed = task.options.repair or task.network == "weighted"
    return bool(
        is_allowed and task.output.labels and task.stream and marks_events(task.stream.theory)
    )


def linear_score(task: Task, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The score of all the conditions, and those of the fewer that matter most."""
    members = [_LinearMember.of(task, member) for member in MEMBERS]
    if not (count := len(members[FINAL].conditions)):
        return []
    fits = [[member.fitted(ridge) for member in members] for ridge in RIDGES]
    tried = ([m.columns @ w for m, w in zip(members, fit, strict=True)] for fit in fits)
    settings = setting_by_member(
        task, [task.errors(task.pooled(member_scores)) for member_scores in tried]
    )
    ridges, candidates = [RIDGES[setting] for setting in settings], []
    for most in [math.inf, *(size for size in SIZES if size < count)]:
        members = [m.pruned(most, ridge) for m, ridge in zip(members, ridges, strict=True)]
        theories = [m.written(m.fitted(ridge)) for m, ridge in zip(members, ridges, strict=True)]
        scores = task.rule_scores(task.as_members(theories), task.rows)
        candidates.append(task.candidate(KIND, theories[FINAL], scores))
    return candidates


@dataclass(frozen=True)
class _LinearMember:
    """One member's logistic regression on some `conditions`, which are defined in a `draft`.

    `columns` holds their truths on each row, and then a column of ones.
    """

    task: Task
    weights: NDArray[np.float64]
    draft: TheoryDraft
    conditions: list[Literal]
    columns: NDArray[np.float64]

    @classmethod
    def of(cls, task: Task, number: int) -> "_LinearMember":
        """The member that reads a ramp on each number, each bit, and the user's conditions."""
        theory, weights = task.theories[number], task.weights[number]
        rules = tuple(rule for rule in theory.rules if rule.always or rule.first or rule.fixed)
        draft = TheoryDraft(replace(theory, rules=rules, points=()))
        written = [rule.condition for rule in theory.beliefs(task.output)]
        written += [line.condition for line in theory.points]
        conditions = [Literal(condition.name) for condition in written if condition]
        conditions += [Literal(field.name) for field in theory.inputs if field.kind == "bit"]
        axes, codes = axes_of(theory, task.rows)
        for axis, column in zip(axes, codes[task.training[number]].T, strict=True):
            low, high = np.quantile(column, [OUTLIERS, 1 - OUTLIERS]) if len(column) else (0, 0)
            if low < high:
                spread = Fraction(high - low + 1) / 2 * axis.scale.step
                middle = axis.scale.offset + Fraction(low + high) / 2 * axis.scale.step
                middle, spread = (shortest(x, spread / 20) for x in (middle, spread))
                ramp = Concept(axis.quantity, ">", middle, spread, RAMP_BITS)
                conditions.append(draft.concept(ramp))
        conditions = list(dict.fromkeys(conditions))
        names = [condition.name for condition in conditions]
        truths = read_truths(replace(draft.theory, signals=draft.signals), names, task.rows)
        return cls(task, weights, draft, conditions, np.c_[truths, np.ones(len(truths))])

    def fitted(self, ridge: float) -> NDArray[np.float64]:
        """By column and score, the weights of least loss."""
        objective, used = self.task.objective, self.weights > 0
        shares, wanted, truths = self.weights[used], objective.wanted[used], self.columns[used, :-1]
        means = shares @ truths
        deviations = np.sqrt(shares @ np.square(truths - means))
        scales = np.divide(1, deviations, np.zeros(len(means)), where=deviations > 1e-6)
        standard = np.c_[(truths - means) * scales, np.ones(len(truths))]
        ridges = np.append(np.full(len(means), ridge), 0)[:, None]

        def loss(flat: NDArray) -> tuple[float, NDArray]:
            weights = flat.reshape(len(ridges), -1)
            derivatives = objective.derivatives(standard @ weights, wanted)
            slopes = standard.T @ (derivatives.gradient * shares[:, None]) + ridges * weights
            return derivatives.loss @ shares + (ridges * weights**2).sum() / 2, slopes.ravel()

        start = np.zeros(len(ridges) * objective.size)
        best = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-6).x
        slopes, biases = np.split(best.reshape(len(ridges), -1), [-1])
        slopes = slopes * scales[:, None]
        return np.vstack([slopes, biases - means @ slopes])

    def pruned(self, most: float, ridge: float) -> "_LinearMember":
        """The member with at `most` so many conditions.

        A condition is dropped first if the others make up for it best.
        """
        member = self
        while len(member.conditions) > most:
            weights = member.fitted(ridge)[:-1]
            moments = np.cov(member.columns[:, :-1].T, aweights=self.weights + 1e-12)
            novelty = 1 / np.linalg.inv(moments + 1e-9 * np.eye(len(moments))).diagonal()
            weakest = int((np.square(weights).sum(axis=1) * novelty).argmin())
            conditions = member.conditions[:weakest] + member.conditions[weakest + 1 :]
            columns = np.delete(member.columns, weakest, axis=1)
            member = replace(member, conditions=conditions, columns=columns)
        return member

    def written(self, weights: NDArray[np.float64]) -> Theory:
        """The theory with a line of points for each condition, and one for the biases."""
        output, base = self.task.output, self.draft.theory
        labels = output.labels[-weights.shape[1] :]
        if len(labels) > 1:
            # Only differences count, so the most common label needs no points.
            weights = weights - weights[:, [np.bincount(self.task.objective.targets).argmax()]]
        amounts = [[shortest(w, ROUNDING * np.abs(row).max()) for w in row] for row in weights[:-1]]
        # The biases make up for what rounding has moved the mean score by.
        moved = weights[:-1] - np.array(amounts, float).reshape(weights[:-1].shape)
        biases = weights[-1] + self.weights @ self.columns[:, :-1] @ moved
        amounts.append([shortest(bias, BIAS_ROUNDING) for bias in biases])
        lines = [
            Points(
                condition, output.name, tuple((y, a) for y, a in zip(labels, row, strict=True) if a)
            )
            for condition, row in zip([*self.conditions, None], amounts, strict=True)
            if any(row)
        ]
        draft = TheoryDraft(replace(base, points=tuple(lines)), self.draft.signals)
        return draft.finish(base.beliefs(output))
