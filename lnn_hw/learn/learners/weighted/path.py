"""Finds the terms and weights that minimise the loss plus a price for each logic cell.

A link is one term's weight in one score. As the price falls, links are added and dropped by what
Newton's method expects each to be worth once all others have adjusted.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.cost import RAMP_CELLS, addend_cells
from lnn_hw.learn.learners.weighted.terms import Features, RampFeature, Term
from lnn_hw.learn.objectives import Derivatives, Objective

Link = tuple[Term, int]
MAX_LINKS = 320
# Curvature is measured on about this many rows, those that matter most.
SAMPLE = 1500
# The precision of a normal prior on a rule's weight, and on a ramp's for each deviation.
LEAST_RIDGE, RIDGE, RAMP_RIDGE = 0.3, 0.6, 0.2
ROUNDS, SHORTLIST = 3, 120
# A link is tried once it is worth this share of its cost, as it may let a dearer one go.
TRIAL = 0.4


@dataclass(frozen=True)
class WeightedRows:
    """A sample of `rows` with the derivatives of their loss, weighted to stand for all rows."""

    rows: NDArray
    gradient: NDArray
    curvature: NDArray
    coupling: NDArray | None

    def hessian(self, a: NDArray, a_scores: NDArray, b: NDArray, b_scores: NDArray) -> NDArray:
        """The Hessian between two sets of links, each given by its terms' values and its scores."""
        result = np.zeros((len(a), len(b)), np.float32)
        if self.coupling is not None:
            result -= (a * self.coupling[a_scores]) @ (b * self.coupling[b_scores]).T
        for k in np.unique(b_scores):
            in_a, in_b = a_scores == k, b_scores == k
            result[np.ix_(in_a, in_b)] = a[in_a] @ (b[in_b] * self.curvature[k]).T
        return result.astype(float)


class AdditiveFit:
    """An additive model while it is fitted: its scores are `offset` plus the sum of its links.

    `weights` tell how much each row's loss counts.
    """

    def __init__(
        self,
        features: Features,
        objective: Objective,
        wanted: NDArray,
        weights: NDArray,
        offset: NDArray,
    ) -> None:
        self.features, self.objective = features, objective
        self.weights, self.offset = weights.astype(np.float32), offset.astype(np.float32)
        self.wanted = wanted.astype(np.float32)
        self.links: list[Link] = [(None, k) for k in range(objective.size)]
        self.amounts = np.zeros(objective.size)
        self._columns: dict[Term, tuple[NDArray, float, float]] = {}
        self.ridge = LEAST_RIDGE
        self.refit(6)

    def column(self, term: Term) -> tuple[NDArray, float, float]:
        """A term's values less their mean, that mean, and their variance."""
        if term not in self._columns:
            values = self.features.column(term)
            mean = float(values @ self.weights / self.weights.sum()) if term else 0.0
            values -= mean
            variance = float(values**2 @ self.weights / self.weights.sum())
            self._columns[term] = values, mean, variance
        return self._columns[term]

    def design(self, links: Sequence[Link], rows: NDArray) -> tuple[NDArray, NDArray]:
        """The values of some links' terms on some rows, and the number of each link's score."""
        values = {term: self.column(term)[0][rows] for term in {term for term, _ in links}}
        return np.stack([values[term] for term, _ in links]), np.array([k for _, k in links])

    def ridges(self, links: Sequence[Link]) -> NDArray:
        def ridge(term: Term) -> float:
            if isinstance(term, RampFeature):
                return RAMP_RIDGE * self.ridge * (self.column(term)[2] + 1e-3)
            return self.ridge if term else 1e-2

        return np.array([ridge(term) for term, _ in links])

    def settle(self, price: float, terms: list[Term]) -> None:
        """Adds and drops links until each is worth its cells. `terms` are on offer."""
        # Many rules that each say little generalise better than a few that say much.
        self.ridge = max(LEAST_RIDGE, RIDGE / price)
        self.refit(2)
        for _ in range(ROUNDS):
            before = set(self.links)
            if self.add(self.promising(terms), price):
                self.refit(3)
            while self.drop(price):
                pass
            if set(self.links) == before:
                break

    def refit(self, steps: int) -> None:
        """Refits the amounts by Newton's method, and keeps the last `sample` and `hessian`."""
        terms = {term: k for k, term in enumerate(dict.fromkeys(term for term, _ in self.links))}
        x = np.stack([self.column(term)[0] for term in terms])
        places = [terms[term] for term, _ in self.links], [k for _, k in self.links]
        ridges = self.ridges(self.links)

        def at(amounts: NDArray) -> tuple[float, Derivatives]:
            matrix = np.zeros((len(x), self.objective.size), np.float32)
            matrix[places] = amounts
            d = self.objective.derivatives((matrix.T @ x + self.offset.T).T, self.wanted)
            return float(d.loss @ self.weights + ridges @ amounts**2 / 2), d

        self.loss, d = at(self.amounts)
        for step in range(steps + 1):
            self.sample = _sample(d, self.weights)
            self.active = self.design(self.links, self.sample.rows)
            self.hessian = self.sample.hessian(*self.active, *self.active)
            self.hessian += np.diag(ridges + 1e-4 * self.hessian.diagonal())
            gradient = (x @ (d.gradient * self.weights[:, None]))[places] + ridges * self.amounts
            move = np.linalg.solve(self.hessian, -gradient)
            if step == steps or -gradient @ move < 1e-3 * self.loss:
                return
            for length in 0.3 ** np.arange(8):
                if (tried := at(self.amounts + length * move))[0] < self.loss:
                    self.amounts, (self.loss, d) = self.amounts + length * move, tried
                    break

    def promising(self, terms: list[Term]) -> list[Link]:
        """The new links that gain most by themselves.

        All ramps are among them, since a ramp's gain may show only once the other links adjust.
        """
        if not terms:
            return []
        s, x = self.sample, np.stack([self.column(term)[0][self.sample.rows] for term in terms])
        gains = np.square(x @ s.gradient.T) / (x * x @ s.curvature.T + self.ridge)
        ramps, present = [isinstance(term, RampFeature) for term in terms], set(self.links)
        gains[ramps] = np.inf
        best = np.argsort(-gains, None, "stable")[: sum(ramps) * gains.shape[1] + SHORTLIST]
        links = ((terms[k // gains.shape[1]], k % gains.shape[1]) for k in best.tolist())
        return [link for link in links if link not in present]

    def add(self, offered: Sequence[Link], price: float) -> bool:
        """Adds the links that pay, one by one, each judged with those before it in place."""
        if not offered:
            return False
        s, (x, scores) = self.sample, self.design(offered, self.sample.rows)
        cross = s.hessian(x, scores, *self.active)
        adjusted = cross @ np.linalg.inv(self.hessian)
        ridges = self.ridges(offered)
        curvature = np.einsum("ln,ln->l", x * x, s.curvature[scores]) * (1 + 1e-4) + ridges
        curvature = np.maximum(curvature - (adjusted * cross).sum(1), ridges)
        # The sample's own gradient along the present links is chance, and is taken out.
        chance = np.einsum("ln,ln->l", self.active[0], s.gradient[self.active[1]])
        chance = chance + self.ridges(self.links) * self.amounts
        gradient = np.einsum("ln,ln->l", x, s.gradient[scores]) - adjusted @ chance

        bill = Bill(self.links)

        def costs(links: Sequence[Link]) -> NDArray:
            cells = {t: bill.added(t) for t in {t for t, _ in links}}
            return TRIAL * price * np.array([cells[term] for term, _ in links])

        best = np.argsort(costs(offered) - gradient**2 / curvature / 2, kind="stable")[:40]
        offered, gradient, shortlisted = [offered[k] for k in best], gradient[best], x[best]
        schur = (
            s.hessian(shortlisted, scores[best], shortlisted, scores[best])
            - adjusted[best] @ cross[best].T
        )
        schur[np.diag_indices(len(best))], count = curvature[best], len(self.links)
        while len(self.links) < min(count + 6 + count // 4, MAX_LINKS):
            gains = gradient**2 / np.maximum(schur.diagonal(), ridges[best]) / 2 - costs(offered)
            if gains[k := gains.argmax()] <= 0 or offered[k] in self.links:
                break
            self.links.append(offered[k])
            bill.count(offered[k][0], 1)
            share = schur[k] / max(schur[k, k], ridges[best[k]])
            gradient, schur = gradient - share * gradient[k], schur - np.outer(share, schur[k])
        self.amounts = np.pad(self.amounts, (0, len(self.links) - count))
        return len(self.links) > count

    def drop(self, price: float) -> bool:
        """Drops the links that are worth less than their cells, as Optimal Brain Surgeon does."""
        before, inverse = copy.copy(self), np.linalg.inv(self.hessian)
        bill, amounts = Bill(self.links), self.amounts
        remaining, gain = np.ones(len(amounts), bool), 0.0
        saved = np.array([price * bill.saved(term) if term else 0 for term, _ in self.links])
        # Many changes at once would leave the region where the loss is quadratic.
        while remaining.mean() > 0.75:
            worth = np.where(remaining, amounts**2 / inverse.diagonal().clip(1e-12) / 2 - saved, 0)
            if worth[k := worth.argmin()] >= 0:
                break
            share = inverse[k] / inverse[k, k]
            amounts, inverse = amounts - share * amounts[k], inverse - np.outer(share, inverse[k])
            remaining[k], gain = False, gain + saved[k]
            bill.count(self.links[k][0], -1)
        if remaining.all():
            return False
        self.links, self.amounts = list(compress(self.links, remaining)), amounts[remaining]
        self.refit(3)
        if paid := self.loss < before.loss + 2 * gain:
            return paid
        vars(self).update(vars(before))
        return False


class Bill:
    """The cells of some links, in which a ramp that several share is paid once."""

    def __init__(self, links: Sequence[Link]) -> None:
        self.terms = Counter(term for term, _ in links)

    def count(self, term: Term, links: int) -> None:
        """Notes one link more, or one fewer."""
        self.terms[term] += links

    def added(self, term: Term) -> float:
        return self._cells(term, 0)

    def saved(self, term: Term) -> float:
        return self._cells(term, 1)

    def _cells(self, term: Term, users: int) -> float:
        # A weight has one or two signed digits, and a ramp some five bits.
        if not isinstance(term, RampFeature):
            return 1.4 * addend_cells(1)
        return 1.4 * addend_cells(5) + (RAMP_CELLS if self.terms[term] == users else 0)


def _sample(d: Derivatives, weights: NDArray) -> WeightedRows:
    """Takes each row with a chance that follows its error and its curvature, evenly spaced."""
    need = weights * (np.abs(d.gradient) + d.curvature).sum(1) + 1e-9 * (weights > 0)
    chance = need * (SAMPLE / need.sum())
    for _ in range(3):
        chance = np.minimum(chance * (SAMPLE / np.minimum(chance, 1).sum()), 1)
    chance = (weights > 0) * 1.0 if np.count_nonzero(weights) <= SAMPLE else chance.astype(float)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
    scale = (weights[rows] / chance[rows]).astype(np.float32)
    coupling = None if d.coupling is None else d.coupling[rows].T * np.sqrt(scale)
    gradient, curvature = (np.ascontiguousarray(x[rows].T * scale) for x in d[1:3])
    return WeightedRows(
        rows, gradient, curvature, coupling if coupling is None else coupling.copy("C")
    )
