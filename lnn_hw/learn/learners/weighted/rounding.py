"""Rounds a fit to the bits and the whole weights that are worth their cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.cost import addend_cells
from lnn_hw.learn.learners.weighted.path import AdditiveFit
from lnn_hw.learn.learners.weighted.terms import Features, RampFeature, Term
from lnn_hw.learn.objectives import Regression
from lnn_hw.model.quantise import fewest_bits, gptq_factors, round_with_feedback

MAX_BITS = 8


@dataclass(frozen=True)
class RoundedTerms:
    """An additive model in integers.

    Each of the `terms` has so many `bits`, and whole `weights` on its code, each worth `unit` in a
    score. The first term is the bias. `exact` holds the weights on the terms before any rounding.
    """

    terms: list[Term]
    bits: list[int]
    weights: NDArray[np.float64]
    unit: float
    exact: NDArray[np.float64]

    def scores(self, features: Features) -> NDArray:
        codes = [features.column(*pair) for pair in zip(self.terms, self.bits, strict=True)]
        return np.stack(codes, 1).astype(float) @ self.weights * self.unit


def rounded(fit: AdditiveFit, price: float) -> RoundedTerms:
    """The fit in integers, at the least loss plus `price` for each cell."""
    terms = list(dict.fromkeys(term for term, _ in fit.links))
    index, size = {term: k for k, term in enumerate(terms)}, fit.objective.size
    places = np.array([index[term] for term, _ in fit.links]), np.array([k for _, k in fit.links])
    exact = np.zeros((len(terms), size))
    exact[places] = fit.amounts
    # The first links are the biases, so this is the curvature along the scores themselves.
    curvature = fit.hessian[:size, :size]
    bits = [_bits(term, row, curvature, price) for term, row in zip(terms, exact, strict=True)]
    codes = np.stack([fit.features.column(*pair) for pair in zip(terms, bits, strict=True)])
    steps = np.array([2.0**-b if isinstance(t, RampFeature) else 1 for t, b in zip(terms, bits)])  # noqa: B905
    means = codes @ fit.weights / fit.weights.sum()
    means[0] = 0
    scale = steps[places[0]]
    amounts, hessian = fit.amounts * scale, fit.hessian / scale / scale[:, None]

    typical = np.median(np.abs(amounts[size:])) if len(amounts) > size else 1
    # Labels are only compared, but a number's sum must be its code after a shift.
    spacing = 1 if isinstance(fit.objective, Regression) else 1 / 3
    units = 2 ** (np.round(np.log2(typical + 1e-9)) + np.arange(-4, 1.1, spacing))
    digit_cells = np.array([addend_cells(b) for b in bits])[places[0]]
    whole_weights = _whole_weights(amounts, hessian, units, price * digit_cells, size)

    choices = []
    for unit, link_weights in zip(units, whole_weights, strict=True):
        weights = np.zeros(exact.shape)
        weights[places] = link_weights
        weights[0] -= means @ weights
        scores = ((weights.T * unit).astype(np.float32) @ codes + fit.offset.T).T
        loss = fit.objective.derivatives(scores, fit.wanted).loss @ fit.weights
        reach = np.abs(weights[1:]).T @ (2.0 ** np.array(bits[1:]) - 1)
        # Each bit of a score is one more in its adder and two in the choice of the highest.
        cells = _digits(link_weights[size:]) @ digit_cells[size:]
        cells += (3 if size > 1 else 1) * np.log2(reach + 1).sum()
        choices.append((loss + price * cells, unit, weights))
    _, unit, weights = min(choices, key=lambda choice: choice[0])
    weights[0] = _whole_biases(fit, weights, unit, codes)
    exact[0] -= [fit.column(term)[1] for term in terms] @ exact
    return RoundedTerms(terms, bits, weights, float(unit), exact)


def _whole_biases(fit: AdditiveFit, weights: NDArray, unit: float, codes: NDArray) -> NDArray:
    """Of a few ways to round the biases, the one that errs least. A number's is in whole codes."""
    objective, biases = fit.objective, weights[0]
    if isinstance(objective, Regression):
        step = min(1, 1 / (unit * objective.unit))
        return np.round(biases / step) * step
    labels = objective.results(fit.wanted)
    sums = codes[1:].T @ weights[1:] + fit.offset / unit

    def error(rounded_biases: NDArray) -> float:
        return fit.weights @ (objective.results(sums + rounded_biases) != labels)

    # A tie goes to the earlier label, so later ones may need a lead.
    leads = np.linspace(0, 1, max(objective.size, 2))[-objective.size :] / 2
    ways = (np.floor(biases + k * leads + c) for k in (1, 0) for c in (0.5, 0.25, 0.75, 0))
    return min(ways, key=error)


def _bits(term: Term, weights: NDArray, curvature: NDArray, price: float) -> int:
    """The bits of a term. A ramp gets more while the noise of its steps costs more than they do."""
    if not isinstance(term, RampFeature):
        return 1
    # These are the cells of one more bit. A weight has one or two signed digits.
    cells = 1 + 1.4 * (addend_cells(3) - addend_cells(2)) * (weights != 0).sum()

    def noise(bits: int) -> float:
        if bits >= term.width:
            return 0.0
        # A coarse step also upsets rows that are now sure, and so have no curvature.
        upset = 1 + np.square(weights).max() * 4.0**-bits / 4
        return float(weights @ curvature @ weights * 4.0**-bits / 24 * upset)

    choices = range(2, min(term.width, MAX_BITS) + 1)
    return fewest_bits(choices, lambda bits: noise(bits) - noise(bits + 1) <= price * cells)


def _whole_weights(
    amounts: NDArray, hessian: NDArray, units: NDArray, prices: NDArray, biases: int
) -> NDArray:
    """For each unit, whole weights of few digits, each of which has a price.

    The stiffest weights are rounded first. The `biases` come last, and are left unrounded.
    """
    stiffness = 1 / np.linalg.inv(hessian).diagonal()[biases:]
    order = np.r_[biases + np.argsort(-stiffness, kind="stable"), :biases]
    factors = gptq_factors(hessian[np.ix_(order, order)])

    def best_for_its_price(k: int, weights: NDArray) -> NDArray:
        if order[k] < biases:
            return weights.copy()
        exact = weights[:, None]
        power = 2 ** np.floor(np.log2(np.abs(exact).clip(1)))
        grids = (power * [2, 1, 1 / 2, 1 / 4, 1 / 8, 1 / 32]).clip(1)
        options = np.c_[np.round(exact / grids) * grids, 0 * exact]
        loss = np.square((options - exact) * units[:, None] / factors[k, k]) / 2
        best = (loss + prices[order[k]] * _digits(options)).argmin(1)
        return options[np.arange(len(units)), best]

    integers = round_with_feedback(amounts[order] / units[:, None], factors, best_for_its_price)
    return integers[:, np.argsort(order)]


def _digits(values: NDArray) -> NDArray:
    """The fewest signed powers of two that add up to each value."""
    sizes = np.abs(values).astype(np.int64)
    return np.bitwise_count(3 * sizes ^ sizes)
