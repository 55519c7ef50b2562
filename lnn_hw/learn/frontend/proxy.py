"""A quick stand-in for the learners: a linear model, fitted on every fold at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Floats = NDArray[np.float32]

# The penalty on squared weights of standardised columns, against a mean loss.
RIDGE = 1e-4
ITERATIONS = 40
# On new groups a model is too sure of itself, and its loss may exceed a guess's even though it is
# often right. So its held-out scores are scaled by whichever of these suits them best.
CONFIDENCES = 1, 0.6, 0.35, 0.2


@dataclass(frozen=True)
class LinearFit:
    """A linear model that was fitted on each fold.

    `weights` are by fold, label and column. `losses` and `errors` are each row's, held out.
    """

    weights: Floats
    losses: Floats
    errors: Floats
    loss: float

    @property
    def flawless(self) -> bool:
        """Whether every held-out label is right by a wide margin: nothing is left to gain."""
        return len(self.errors) > 1 and self.loss < 0.05 and self.losses.max() < 0.5


class LinearProxy:
    """Logistic regression on labels, or least squares if `targets` are floats."""

    def __init__(
        self, targets: NDArray, shares: NDArray, folds: NDArray, training: NDArray, overlap: int
    ) -> None:
        """Each row counts for its `shares`, and `training` marks the rows that each fold fits.

        A row's windows share samples with so many rows before it, which is their `overlap`.
        """
        self.runs = np.arange(len(targets)) // (overlap + 1)
        self.numeric = targets.dtype.kind == "f"
        if self.numeric:
            self.wanted = ((targets - targets.mean()) / (targets.std() or 1)).astype("f4")[None]
        else:
            self.wanted = (targets == np.unique(targets)[:, None]).astype(np.float32)
        self.shares = shares.astype(np.float32)
        self.folds, self.taught = folds, (training * self.shares)[:, None, :]
        self.ridge = max(RIDGE, 0.3 / len(targets))

    def fit(self, columns: Floats, start: Floats | None = None) -> LinearFit:
        """Fits the model to some columns on every fold.

        `columns` has a row for each column. `start` holds weights for the first of them.
        """
        count, shape = len(columns), (len(self.taught), len(self.wanted), len(columns))
        # In whitened columns, few steps suffice however alike the features are.
        moments = 0.02 * (columns * self.shares) @ columns.T + self.ridge * np.eye(count)
        root = np.linalg.cholesky(moments)
        back = np.linalg.inv(root).astype(np.float32)

        def objective(flat: NDArray) -> tuple[float, NDArray]:
            weights = flat.astype(np.float32).reshape(-1, count) @ back
            losses, errors = self._losses((weights @ columns).reshape(*shape[:2], -1))
            errors *= self.taught
            slope = errors.reshape(len(weights), -1) @ columns.T + self.ridge * weights
            value = (losses * self.taught[:, 0]).sum() + self.ridge / 2 * (weights**2).sum()
            return float(value), (slope @ back.T).ravel().astype(float)

        first = np.zeros(shape)
        if start is not None:
            first[..., : start.shape[-1]] = start
        options = {"maxiter": ITERATIONS, "ftol": 1e-4}
        best = minimize(
            objective, (first @ root).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        weights = best.x.astype(np.float32).reshape(shape) @ back
        held_out = np.take_along_axis(weights @ columns, self.folds[None, None], axis=0)
        losses, errors = min(
            (self._losses(confidence * held_out) for confidence in map(np.float32, CONFIDENCES)),
            key=lambda pair: float(pair[0][0] @ self.shares),
        )
        return LinearFit(weights, losses[0], errors[0], float(losses[0] @ self.shares))

    def gain(
        self, before: LinearFit, after: LinearFit, clusters: NDArray | None = None
    ) -> tuple[float, float]:
        """How far the held-out loss has fallen, and the standard error of that.

        Rows err together if their windows overlap, or else within `clusters` if those are given.
        """
        runs = self.runs if clusters is None else clusters
        gains = np.bincount(runs, (before.losses - after.losses) * self.shares)
        return float(gains.sum()), float(gains.std() * len(gains) ** 0.5)

    def promise(self, fit: LinearFit, columns: Floats, candidates: Floats) -> NDArray:
        """How much loss each candidate's columns might remove: a score test on held-out errors."""
        curvature = (
            np.abs(fit.errors).sum(axis=0) * self.shares if not self.numeric else self.shares
        )
        flat = candidates.reshape(-1, candidates.shape[-1])
        moments = (columns * curvature) @ columns.T + self.ridge * np.eye(len(columns))
        shared = (columns * curvature) @ flat.T
        known = np.linalg.solve(moments, shared)
        novelty = np.square(flat) @ curvature - (known * shared).sum(axis=0)
        pull = fit.errors * self.shares
        slopes = pull @ flat.T - (pull @ columns.T) @ known
        gains = np.square(slopes).sum(axis=0) / (np.maximum(novelty, 0) + self.ridge)
        return gains.reshape(candidates.shape[:2]).sum(axis=1)

    def _losses(self, scores: Floats) -> tuple[Floats, Floats]:
        """The loss of each fold and row, and its slope in each score."""
        if self.numeric:
            errors = scores - self.wanted
            return np.square(errors[:, 0]) / 2, errors
        scores -= scores.max(axis=1, keepdims=True)
        true_scores = (scores * self.wanted).sum(axis=1)
        odds = np.exp(np.maximum(scores, -30, out=scores), out=scores)
        total = odds.sum(axis=1, keepdims=True)
        odds /= total
        odds -= self.wanted
        return np.log(total[:, 0]) - true_scores, odds


def standardised(values: Floats) -> Floats:
    """Each row of values with a mean of 0 and a deviation of 1, and with its outliers cut."""
    centred = values - values.mean(axis=-1, keepdims=True)
    deviations = centred.std(axis=-1, keepdims=True)
    return (centred / np.where(deviations > 0, deviations, 1)).clip(-4, 4).astype(np.float32)


def with_abs_deviation(values: Floats) -> Floats:
    """Each feature with its distance from the middle, as too much and too little may be alike."""
    distances = np.abs(values)
    return np.stack([values, (distances - distances.mean(axis=1, keepdims=True)) / 2], axis=1)
