"""Regression by a Gaussian process, whose kernel is fitted by its evidence."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.learn.descent import descend

STEPS, RATE, FITTED_ROWS = 50, 0.25, 200
# Priors, as the mean and deviation of a logarithm. Over the variance of the noise: those of the
# linear part, the curved part and the rules' own scale. Then the reach of the curved part, and
# each input's share in that.
PRIORS, SHARE = ((-1.0, 2.0), (0.0, 1.5), (-2.0, 2.0), (0.0, 0.5)), (0.0, 0.5)


def posterior_means(
    inputs: NDArray,
    read: NDArray,
    prior: NDArray,
    targets: NDArray,
    training: NDArray,
    rng: np.random.Generator,
) -> NDArray:
    """By member, the expected value at each row of standardised `inputs`, given its `prior` there.

    `targets` are those of the first rows, and `training` marks each member's among them.
    `read` marks the inputs that each member may use.
    """
    known, seen = len(targets), torch.tensor(training).double()
    ruled = (prior - prior[:known].mean()) / max(prior[:known].std(), 1e-3)
    x = torch.tensor(np.c_[ruled, inputs])
    shares = torch.tensor(read / read.sum(1, keepdims=True).clip(1))[:, None]
    y = torch.tensor(targets - prior[:known]) * seen
    means, deviations = torch.tensor([*PRIORS, *[SHARE] * inputs.shape[1]]).double().T
    logs = means.repeat(len(y), 1).requires_grad_()

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        linear, curved, scaled = logs[:, :3, None, None].exp().unbind(1)
        scale = (logs[:, 4:] - logs[:, 3:4]).exp()[:, None] * shares.sqrt()
        u, v = a[:, 1:] * scale, b[:, 1:] * scale
        distance = (u * u).sum(-1)[..., None] + (v * v).sum(-1)[:, None] - 2 * u @ v.mT
        straight = linear * (a[:, 1:] * shares @ b[:, 1:].T) + scaled * a[:, :1] * b[:, 0]
        return 100 + straight + curved * (-distance / 2).exp()

    def solve(rows: slice) -> tuple[Tensor, Tensor]:
        mask, a = seen[:, rows], x[:known][rows]
        covariance = kernel(a, a) * mask[..., None] * mask[:, None] + torch.eye(len(a))
        factor = torch.linalg.cholesky(covariance)
        return torch.cholesky_solve(y[:, rows, None], factor)[..., 0], factor

    def loss(*_: Tensor) -> Tensor:
        """The negative log evidence, with the scale of the noise integrated out."""
        weights, factor = solve(some := slice(0, known, math.ceil(known / FITTED_ROWS)))
        fit = seen[:, some].sum(-1) / 2 * ((weights * y[:, some]).sum(-1) + 1e-12).log()
        penalty = ((logs - means) / deviations).square().sum() / 2
        return fit.sum() + factor.diagonal(0, -2, -1).log().sum() + penalty

    descend([logs], loss, np.ones(1), STEPS, RATE, rng)
    with torch.no_grad():
        weights = (solve(slice(None))[0] * seen)[..., None]
        corrections = [kernel(part, x[:known]) @ weights for part in x.split(512)]
    return prior + torch.cat(corrections, 1)[..., 0].numpy()
