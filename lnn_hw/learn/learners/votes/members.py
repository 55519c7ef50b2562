"""One member's annealer, with what is needed to score its models and to write them as rules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.drafts import conditions
from lnn_hw.learn.learners.votes import lessons
from lnn_hw.learn.learners.votes.annealer import Annealer
from lnn_hw.learn.learners.votes.losses import SideLoss, SquaredLoss
from lnn_hw.learn.learners.votes.model import Poll, dichotomies
from lnn_hw.learn.learners.votes.writing import VoteWriter
from lnn_hw.learn.objectives import Classification, Regression
from lnn_hw.learn.readings import Cuts, FeatureReadings
from lnn_hw.learn.task import Task
from lnn_hw.rules.theory import Theory

# A vote adds about this share of the deviation that is left of a number.
POINT_SHARE = 0.5


class NothingToLearn(Exception):
    """Raised if a member's rows have one label only, or no feature that differs between them."""


class VoteMember(ABC):
    """One member's annealer and training rows.

    It learns from its share of the task's rows, and from any `made_up` ones near those. A task that
    was taught by another model brings its own further rows instead.
    """

    annealer: Annealer

    def __init__(
        self, task: Task, theory: Theory, number: int, made_up: lessons.MadeUp | None
    ) -> None:
        self.task, self.rng = task, task.rng("votes", number, made_up is None)
        self.readings = FeatureReadings.of(theory, task.rows)
        self.rows, self.weights, self.wanted = (
            task.rows,
            task.weights[number],
            task.objective.wanted,
        )
        if task.taught:
            data = task.taught
            self.rows, self.weights, self.wanted = (
                data.rows,
                data.weights[number],
                data.wanted[number],
            )
        self.known = len(self.rows)
        if made_up:
            added = made_up.rows.codes[task.training[number][made_up.sources]]
            self.rows = Rows(np.vstack([self.rows.codes, added]), {})
            self.weights = np.r_[self.weights * (self.weights > 0).sum(), np.ones(len(added))]
        if not self.weights[: self.known].any():
            raise NothingToLearn
        self.weights = self.weights * len(task.rows) / self.weights.sum()
        self.codes = self.readings.codes(self.rows)
        self.cuts = Cuts.of(self.codes, self.readings.tops, self.weights)
        if not any(map(len, self.cuts.codes)):
            raise NothingToLearn
        self.bins = self.cuts.bins(self.codes)

    @abstractmethod
    def scores(self, polls: Sequence[Poll]) -> NDArray:
        """The scores that a model gives the task's rows."""

    @abstractmethod
    def theory(self, polls: Sequence[Poll]) -> Theory:
        """The rules that give those scores."""

    def _annealer(
        self, rows: NDArray, spans: NDArray, weights: NDArray, loss: SideLoss | SquaredLoss
    ) -> Annealer:
        typical, bins = float(self.weights[rows].mean()), self.bins[:, rows]
        # Every model computes what its interlocks and the user's unrefuted rules read.
        theories = self.readings.base, self.task.protection.theory
        cells = self.readings.cells(
            {name for theory in theories for name in theory.sources(conditions(theory))}
        )
        return Annealer(bins, self.cuts, cells, spans, weights, loss, typical, self.rng)

    def _margins(self, poll: Poll) -> NDArray:
        return poll.margins(self.bins[:, : len(self.task.rows)])


class LabelMember(VoteMember):
    """A member that chooses a label, with a poll for each dichotomy in a `tree` of the labels."""

    def __init__(
        self, task: Task, theory: Theory, number: int, made_up: lessons.MadeUp | None
    ) -> None:
        super().__init__(task, theory, number, made_up)
        assert isinstance(task.objective, Classification)
        self.contrast, size = task.objective.contrast, len(task.output.labels)
        shares = np.c_[1 - self.wanted, self.wanted] if size == 2 else self.wanted
        if made_up:
            known, asked = self.codes[:, : self.known], self.codes[:, self.known :]
            labels, weights = task.objective.targets, self.weights[: self.known]
            taught = lessons.label_masses(known, labels, weights, asked, size, self.rng)
            shares = np.vstack([shares, taught])
        offsets = getattr(task.objective, "offsets", np.zeros(task.objective.size))
        masses = shares * self.weights[:, None] * np.exp(-self.contrast.clip(0) @ offsets)
        rows, labels = np.flatnonzero(self.weights), masses.argmax(1)
        self.tree = dichotomies(self.bins[:, rows], labels[rows], self.weights[rows])
        if not self.tree:
            raise NothingToLearn
        # In the order of the tree's leaves, the rows of each dichotomy lie together.
        sides = np.array([np.isin(np.arange(size), dichotomy.upper) for dichotomy in self.tree])
        ranks = np.lexsort(sides[::-1]).argsort()
        rows = rows[np.argsort(ranks[labels[rows]], kind="stable")]
        spans, weights = [], []
        for lower, upper in self.tree:
            within = np.flatnonzero(np.isin(labels[rows], lower + upper))
            spans.append((within[0], within[-1] + 1))
            weights.append([masses[:, side].sum(1)[rows] for side in (upper, lower)])
        self.annealer = self._annealer(rows, np.array(spans), np.array(weights), SideLoss())

    def scores(self, polls: Sequence[Poll]) -> NDArray:
        if self._adds_points(polls):
            return self._margins(polls[0])[:, None]
        possible = np.zeros((len(self.contrast), len(self.task.rows)), bool)
        possible[list(self.tree[0].lower + self.tree[0].upper)] = True
        for poll, (lower, upper) in zip(polls, self.tree, strict=True):
            passes = self._margins(poll) > 0
            possible[list(lower)] &= ~passes
            possible[list(upper)] &= passes
        return possible.T @ self.contrast

    def theory(self, polls: Sequence[Poll]) -> Theory:
        writer, label = VoteWriter(self.readings, self.cuts), self.task.output.labels[-1]
        if self._adds_points(polls):
            return writer.sum(polls[0], label, Fraction(1), -Fraction(polls[0].bias))
        return writer.labels(polls, self.tree)

    def _adds_points(self, polls: Sequence[Poll]) -> bool:
        """Whether the count itself can be the score, which then tells how sure a result is."""
        believes = self.readings.base.beliefs(self.task.output)
        return len(self.contrast) == 2 and len(polls[0].votes) > 1 and not believes


class NumberMember(VoteMember):
    """A member that corrects a number, with one poll.

    Each vote adds the same power of two, in codes, to what the member's theory gives.
    """

    def __init__(
        self, task: Task, theory: Theory, number: int, made_up: lessons.MadeUp | None
    ) -> None:
        super().__init__(task, theory, number, made_up)
        assert isinstance(task.objective, Regression)
        self.unit = task.objective.unit
        self.start = task.objective.rule_scores(theory, Rows(self.rows.codes[: self.known], {}))
        residuals, weights = (
            (self.wanted - self.start)[:, 0] * self.unit,
            self.weights[: self.known],
        )
        self.mean = np.average(residuals, weights=weights)
        deviation = max(math.sqrt(np.average((residuals - self.mean) ** 2, weights=weights)), 0.5)
        self.point = 1 << max(round(math.log2(POINT_SHARE * deviation)), 0)
        residuals = (residuals - self.mean) / deviation
        if made_up:
            known, asked = self.codes[:, : self.known], self.codes[:, self.known :]
            residuals = np.r_[
                residuals, lessons.numbers(known, residuals, weights, asked, self.rng)
            ]
        rows, loss = np.flatnonzero(self.weights), SquaredLoss(self.point / deviation)
        pair = np.array([[self.weights[rows], (self.weights * residuals)[rows]]])
        self.annealer = self._annealer(rows, np.array([[0, len(rows)]]), pair, loss)

    def scores(self, polls: Sequence[Poll]) -> NDArray:
        added = self.point * (self._margins(polls[0]) + polls[0].bias) + self._bias(polls[0])
        return self.start[: len(added)] + added.round()[:, None] / self.unit

    def theory(self, polls: Sequence[Poll]) -> Theory:
        step, writer = self.task.output.step, VoteWriter(self.readings, self.cuts)
        return writer.sum(polls[0], "", self.point * step, self._bias(polls[0]) * step)

    def _bias(self, poll: Poll) -> int:
        """The constant that is added beside the votes, in whole codes."""
        return round(self.mean - self.point * poll.bias)
