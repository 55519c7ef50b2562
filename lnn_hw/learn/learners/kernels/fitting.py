"""Fits one member: a teacher on the whole bank, and then the few features that best imitate it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.kernels.drawing import MIDDLE, SPREAD
from lnn_hw.learn.learners.kernels.prices import SHARING, Prices
from lnn_hw.learn.learners.kernels.ridge import Floats, learned_prior, ridge, solved
from lnn_hw.model.quantise import gptq_factors, round_with_feedback

# The prior is learned on up to so many rows, and so many of the likeliest features are kept.
PRIOR_ROWS, KEPT_FEATURES = 900, 1500
# The kinds of row: real ones, copies augmented by time warp, and copies augmented by gain, offset
# and rotation.
REAL, RETIMED, REMOUNTED = range(3)
# The settings that a teacher tries: the kind of row that it learns from beside the real ones, and a
# factor on the penalty.
TEACHINGS = (REAL, 1), (REAL, 0.1), (RETIMED, 0.2), (REMOUNTED, 0.2)
# A teacher's answers have no noise, so its student needs only this share of its penalty.
STUDENT_PENALTY = 0.002
MOST_FEATURES = 256
# A teacher's squared error on a plausible take is up to this share of the targets' variance.
USUAL_MISS = 0.3
# The rules count only where their weight is so many of its standard errors above zero.
RULE_STANDARD_ERRORS = 1.5


@dataclass(frozen=True)
class FeatureTable:
    """The bank's features, as `codes` by row, and what is to be learned from them.

    The first rows are a task's own. Each row is of one of the `kinds`, and `sources` tells which of
    the first it was made from. `wanted` holds their scores to learn, and `ruled` the rules' scores.
    `groupings` and `variances` are those of `learned_prior`.
    """

    codes: NDArray[np.int8]
    kinds: NDArray[np.int64]
    sources: NDArray[np.int64]
    wanted: Floats
    ruled: Floats
    groupings: tuple[NDArray[np.int64], ...]
    variances: Floats
    prices: Prices

    def columns(self, rows: NDArray | slice, features: NDArray) -> Floats:
        columns = self.codes[rows].take(features, 1).astype(np.float32)
        columns -= MIDDLE
        columns /= SPREAD
        return columns


@dataclass(frozen=True)
class LinearScores:
    """A linear model: `weights` on some `features`, a `bias`, and `trust` in the rules' scores."""

    features: NDArray[np.int64]
    weights: NDArray
    bias: NDArray
    trust: float

    def scores(self, table: FeatureTable) -> NDArray:
        """The scores on the task's own rows."""
        columns = table.columns(slice(len(table.wanted)), self.features)
        return columns @ self.weights + self.bias + self.trust * table.ruled


class KernelMember:
    """One member's linear models, fitted to those rows of a task that have `weights`."""

    def __init__(self, table: FeatureTable, weights: NDArray, rng: np.random.Generator) -> None:
        self.table = table
        self.weights = (weights * np.count_nonzero(weights)).astype(np.float32)
        rows = np.flatnonzero(weights)
        rows = np.sort(rng.permutation(rows)[:PRIOR_ROWS])
        shares, everything = self.weights[rows], np.arange(table.codes.shape[1])
        columns, wanted, ruled = (
            _weighted(x, shares)[0]
            for x in (table.columns(rows, everything), table.wanted[rows], table.ruled[rows])
        )
        self.trust = max(_slope(ruled, wanted), 0.0)
        prior = learned_prior(
            columns, wanted - self.trust * ruled, table.groupings, table.variances
        )
        self.features = np.sort(np.argsort(-prior.scales, stable=True)[:KEPT_FEATURES])
        self.scales, self.penalty = prior.scales[self.features], prior.penalty
        if self.trust:
            self.trust = self._trust(columns[:, self.features] * self.scales, wanted, ruled)

    def teacher(self, teaching: int) -> LinearScores:
        """The ridge regression on all the kept features, under one of the `TEACHINGS`."""
        table, (kind, strength) = self.table, TEACHINGS[teaching]
        rows = np.flatnonzero(
            np.isin(table.kinds, (REAL, kind)) & (self.weights[table.sources] > 0)
        )
        sources = table.sources[rows]
        # A row and its takes count for as much together as the row did alone.
        shares = self.weights[sources] / np.bincount(sources)[sources].astype(np.float32)
        columns, centres = _weighted(table.columns(rows, self.features), shares)
        targets, means = _weighted((table.wanted - self.trust * table.ruled)[sources], shares)
        scales = self.scales[:, None]
        weights = scales * ridge(columns * scales.T, targets, strength * self.penalty)
        return LinearScores(self.features, weights, means - centres @ weights, self.trust)

    def imitation(self, teacher: LinearScores) -> "Imitation":
        """The least-squares problem of imitating a teacher's scores.

        A take on which the teacher is far off is unlike any recording, and counts for less.
        """
        table = self.table
        rows = np.flatnonzero(self.weights[table.sources])
        sources, columns = table.sources[rows], table.columns(rows, self.features)
        misses = columns @ teacher.weights + teacher.bias
        misses -= (table.wanted - self.trust * table.ruled)[sources]
        usual = USUAL_MISS * table.wanted.var(0).sum() + 1e-9
        shares = self.weights[sources] / np.maximum(np.square(misses).sum(1) / usual, 1)
        shares *= np.count_nonzero(self.weights) / shares.sum()
        columns, centres = _weighted(columns, shares)
        moments = columns.T @ columns / shares.sum()
        pulls = moments @ teacher.weights
        penalties = STUDENT_PENALTY * self.penalty / np.square(self.scales) / shares.sum()
        moments[np.diag_indices_from(moments)] += np.maximum(penalties, 1e-5)
        means = teacher.bias + centres @ teacher.weights
        everything = Student(self.features, moments, pulls, centres, means, self.trust)
        return Imitation(everything, self.table.prices.take(self.features))

    def _trust(self, columns: Floats, wanted: Floats, ruled: Floats) -> float:
        """The weight of the rules' scores beside the features, by generalised least squares."""
        weighed = solved(columns @ columns.T + 1, self.penalty, np.hstack([ruled, wanted]))
        by_ruled, by_wanted = np.hsplit(weighed, 2)
        trust = float((by_ruled * wanted).sum() / (by_ruled * ruled).sum())
        noise = ((by_wanted - trust * by_ruled) * (wanted - trust * ruled)).mean()
        error = np.sqrt(max(noise, 0) / (by_ruled * ruled).sum())
        return trust if trust > RULE_STANDARD_ERRORS * error else 0.0


@dataclass(frozen=True)
class Student:
    """A small linear model that imitates a teacher, with its features in the order of choice.

    It holds all that is needed to fit any first few of them: their penalised second `moments`,
    their covariances with the teacher's scores (`pulls`), their `centres`, and the `means` of those
    scores.
    """

    features: NDArray[np.int64]
    moments: NDArray
    pulls: NDArray
    centres: NDArray
    means: NDArray
    trust: float

    @property
    def explained(self) -> float:
        """The variance of the teacher's scores that all the features account for."""
        return float((self.pulls * np.linalg.solve(self.moments, self.pulls)).sum())

    def fitted(self, count: int, bits: int) -> tuple[LinearScores, float, float]:
        """The first so many features, with weights that are whole multiples of one step.

        Also gives that step, and the variance that rounding has added to a score.
        """
        moments, top = self.moments[:count, :count], 1 << bits - 1
        exact = np.linalg.solve(moments, self.pulls[:count]).T
        # The last weights to be rounded have no others to make up for them, so the first choices,
        # which matter most, go first.
        factors, tried = gptq_factors(moments), []
        for share in (1, 0.7, 0.5):
            step = share * max(float(np.abs(exact).max()), 1e-9) / (top - 1)
            integers = round_with_feedback(
                exact / step, factors, lambda _, x: np.clip(np.round(x), -top, top - 1)
            )
            gaps = integers * step - exact
            tried.append((float(((gaps @ moments) * gaps).sum(1).mean()), step, integers.T * step))
        added_variance, step, weights = min(tried, key=lambda attempt: attempt[0])
        bias = self.means - self.centres[:count] @ weights
        return LinearScores(self.features[:count], weights, bias, self.trust), step, added_variance


@dataclass(frozen=True)
class Imitation:
    """A student that has `everything` which its teacher has, and the `prices` of those features."""

    everything: Student
    prices: Prices

    def within(self, room: NDArray) -> Student:
        """The student that imitates best among those whose price fits in the `room`."""
        student = self.everything
        order = _forward_selection(student.moments, student.pulls, self.prices, room)
        return replace(
            student,
            features=student.features[order],
            moments=student.moments[np.ix_(order, order)].astype(float),
            pulls=student.pulls[order],
            centres=student.centres[order],
        )


def _forward_selection(
    gram: Floats, pulls: Floats, prices: Prices, room: NDArray
) -> NDArray[np.int64]:
    """Adds the feature that explains most for its price, until no more fit.

    This is orthogonal least squares, by a pivoted Cholesky factorisation.
    """
    factor = np.zeros((MOST_FEATURES, len(gram)), np.float32)
    residual, pulls, order = gram.diagonal().copy(), pulls.copy(), list[int]()
    available, room, scarcity = np.ones(len(gram), bool), room.copy(), 1 / room
    lags = np.full(prices.lags.shape[1], -1)
    shared = prices.shared(lags)
    for k in range(MOST_FEATURES):
        available &= residual > 1e-6 * gram.diagonal()
        fitting = available & (prices.alone + shared <= room).all(1)
        if not fitting.any():
            break
        gains = np.square(pulls).sum(1) / np.where(available, residual, 1)
        shares = (prices.alone + shared / SHARING) @ scarcity
        best = int(np.where(fitting, gains / shares, -1).argmax())
        root = np.sqrt(residual[best])
        factor[k] = (gram[best] - factor[:k, best] @ factor[:k]) / root
        pulls -= np.outer(factor[k], pulls[best] / root)
        residual -= np.square(factor[k])
        room -= prices.alone[best] + shared[best]
        if (prices.lags[best] > lags).any():
            lags = np.maximum(lags, prices.lags[best])
            shared = prices.shared(lags)
        available[best] = False
        order.append(best)
    return np.array(order, np.int64)


def _weighted(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Rows that are centred and scaled for weighted least squares, and the mean that they lost."""
    centres = shares @ values / shares.sum()
    values = values - centres
    values *= np.sqrt(shares)[:, None]
    return values, centres


def _slope(x: Floats, y: Floats) -> float:
    return float((x * y).sum() / (np.square(x).sum() + 1e-9))
