"""Whether few rows look more like rules or like a slope.

Validation on twenty rows can hardly tell. The nats that each account needs for the labels can.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from lnn_hw.learn.candidates import Rules
from lnn_hw.learn.problem import Problem
from lnn_hw.nn.columns import columns_of
from lnn_hw.rules.structure import movable

# Beyond so many rows validation needs no help, and beyond so many weights this would be slow.
MAX_ROWS, MAX_WEIGHTS = 200, 600
# The deviations of a slope's weights that are tried, on standardised readings.
SCALES, NEWTON_STEPS = (1, 3, 9, 27), 30
# Rules pay this for being the best of many tries. A slope is never favoured by more than `MOST`,
# nor by more than `LUCK` over what it explains.
HANDICAP, MOST, LUCK = 3.5, 8.0, 1.5


def slope_nats(problem: Problem) -> float:
    """What it takes to tell the labels by a softmax of straight lines, or infinity if unknown."""
    if problem.count > MAX_ROWS:
        return np.inf
    columns = columns_of(problem.theory, problem.rows)
    x = columns.codes(problem.rows)[:, : columns.plain].astype(float)
    x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-9) / np.sqrt(x.shape[1])
    # The prior is the same in every direction, so those that no row takes can go.
    left, sizes, _ = np.linalg.svd(x, full_matrices=False)
    x = np.column_stack([left * sizes, np.ones(len(x))])
    if x.shape[1] * max(problem.sizes) > MAX_WEIGHTS:
        return np.inf
    total, free = 0.0, (problem.labels >= 0) & (problem.forced < 0)
    for labels, own, size in zip(problem.labels.T, free.T, problem.sizes, strict=True):
        total += min(_laplace(x[own], np.eye(size)[labels[own]], scale) for scale in SCALES)
    return total


def lean(problem: Problem, rules: Rules, slope: float) -> float:
    """By how many nats a slope is the likelier account of the labels. It is 0 if the rules are."""
    theory = rules.theory
    used = theory.cone(rule.condition.name for rule in theory.rules if rule.condition)
    thresholds = len(used & movable(theory).keys()) * np.log(problem.count) / 3
    nats = problem.surprise(rules.seen) + rules.edits + thresholds + HANDICAP
    blind = problem.surprise(np.zeros_like(rules.seen)) + LUCK
    return float(np.clip(min(nats, blind) - slope, 0, MOST))


def _laplace(x: NDArray, hot: NDArray, scale: float) -> float:
    """The negative log evidence under a normal prior, by Laplace's approximation."""
    weights, same = np.zeros((x.shape[1], hot.shape[1])), np.eye(hot.shape[1])
    for _ in range(NEWTON_STEPS):
        logs = log_softmax(x @ weights, 1)
        chances = np.exp(logs)
        spread = chances[:, :, None] * (same - chances[:, None])
        curvature = np.einsum("ni,nj,nab->iajb", x, x, spread, optimize=True)
        curvature = curvature.reshape(weights.size, -1) * scale**2 + np.eye(weights.size)
        gradient = x.T @ (chances - hot) * scale**2 + weights
        move = np.linalg.solve(curvature, gradient.ravel()).reshape(weights.shape)
        if (longest := np.abs(move).max()) < 1e-3:
            break
        weights -= move * min(1, scale / longest)
    size = np.square(weights / scale).sum() + np.linalg.slogdet(curvature)[1]
    return float(size / 2 - (logs * hot).sum())
