"""A Gaussian process, which makes more of a few rows than a network does, and then teaches one."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.learn.descent import Adam
from lnn_hw.rules.fields import Field

STEPS, RATE, FITTED_ROWS = 60, 0.25, 220
# Priors, as the mean and deviation of a logarithm: the variances of the linear and the curved part
# over that of the noise, the common reach of the curved part, and each input's own share in that.
LINEAR, CURVED, REACH, SHARE = (-1.0, 2.0), (0.0, 1.5), (0.0, 0.5), (0.0, 0.5)
OFFSET = 100.0
PROBES, SHAKE = 3000, 0.8


def probes(inputs: Sequence[Field], known: NDArray, rng: np.random.Generator) -> NDArray[np.int64]:
    """Plausible rows: known ones, moved along the differences between others and shaken."""
    a, b, c = known[rng.integers(len(known), size=(3, PROBES))]
    along = rng.normal(0, 0.35, (PROBES, 1)) * (b - c)
    shaken = rng.uniform(0, SHAKE, (PROBES, 1)) * known.std(0) * rng.standard_normal(a.shape)
    swapped = np.where(rng.random(a.shape) < 0.2, b, a)
    numeric = [field.kind == "number" for field in inputs]
    codes = np.where(numeric, (a + along + shaken).round(), swapped)
    return codes.clip(0, [field.top for field in inputs]).astype(np.int64)


def teach(x: Tensor, y: Tensor, seen: Tensor) -> Tensor:
    """For each member, the expected value at every row of `x`.

    `y` and `seen` run over members and then the first rows of `x`, which are standardised.
    """
    x, known = x.double() / math.sqrt(max(x.shape[1], 1)), y.shape[1]
    y, seen = y.double() * seen, seen.double()
    means, deviations = torch.tensor([LINEAR, CURVED, REACH, *[SHARE] * x.shape[1]]).double().T
    logs = means.repeat(len(y), 1).requires_grad_()

    def kernel(a: Tensor, b: Tensor) -> Tensor:
        linear, curved = logs[:, :2, None, None].exp().unbind(1)
        scale = (logs[:, 3:] - logs[:, 2:3]).exp()[:, None]
        u, v = a * scale, b * scale
        distance = (u * u).sum(-1)[..., None] + (v * v).sum(-1)[:, None] - 2 * u @ v.mT
        return OFFSET + linear * (a @ b.T) + curved * (-distance / 2).exp()

    def solve(rows: slice) -> tuple[Tensor, Tensor]:
        mask, a = seen[:, rows], x[:known][rows]
        factor = torch.linalg.cholesky(
            kernel(a, a) * mask[..., None] * mask[:, None] + torch.eye(len(a))
        )
        return torch.cholesky_solve(y[:, rows, None], factor)[..., 0], factor

    adam, some = Adam([logs]), slice(0, known, math.ceil(known / FITTED_ROWS))
    for step in range(STEPS):
        weights, factor = solve(some)
        # The negative log evidence, with the scale of the noise integrated out.
        fit = seen[:, some].sum(-1) / 2 * ((weights * y[:, some]).sum(-1) + 1e-12).log()
        prior = ((logs - means) / deviations).square().sum() / 2
        loss = fit.sum() + factor.diagonal(0, -2, -1).log().sum() + prior
        adam.step(loss, RATE * (1 - step / STEPS))
    with torch.no_grad():
        weights = (solve(slice(None))[0] * seen)[..., None]
        return torch.cat([kernel(part, x[:known]) @ weights for part in x.split(512)], 1)[
            ..., 0
        ].float()
