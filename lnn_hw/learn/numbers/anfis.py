"""Tunes the memberships and consequents of the rules for numbers, as ANFIS does (Jang, 1993)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.learn.descent import descend
from lnn_hw.learn.problem import MEMBERS
from lnn_hw.nn.estimator import Estimator
from lnn_hw.rules.theory import Theory

# How firmly each parameter is held to its written value, against the evidence of one row.
PRIORS = (0.5, 8.0)
STEPS, RATE = 300, 0.08


def tune(theory: Theory, rows: Rows, folds: NDArray, rng: np.random.Generator) -> list[Theory]:
    """A theory for each member, under the prior that suits the rows that they have not seen."""
    estimator = Estimator(theory, rows, (len(PRIORS), len(MEMBERS)))
    if not estimator.keys:
        return [theory] * len(MEMBERS)
    x, outputs = estimator.read(rows), estimator.outputs
    y = torch.tensor(np.stack([rows.targets[output.name] for output in outputs], 1))
    step = torch.tensor([float(output.step) for output in outputs])
    seen = torch.tensor(folds != np.array(MEMBERS)[:, None])[..., None]
    priors = torch.tensor(PRIORS)[:, None, None] / len(rows)

    def squares(batch: Tensor, counted: Tensor) -> Tensor:
        errors = (estimator(x[batch]) - y[batch]).square() * counted
        return errors.sum(-2) / counted.sum(-2).clamp(min=1) + step**2 / 12

    def loss(batch: Tensor, _: Tensor) -> Tensor:
        # The logarithm makes the prior count for more, the noisier the rows are.
        return squares(batch, seen[:, batch]).log().sum() + (priors * estimator.moves**2).sum()

    descend([estimator.moves], loss, np.ones(len(rows)), STEPS, RATE, rng)
    with torch.no_grad():
        batches = torch.arange(len(rows))[:: 1 + len(rows) // 2000].split(256)
        unseen = sum(squares(batch, ~seen[:, batch]).sum(1) for batch in batches)
    best = estimator.moves.detach()[torch.as_tensor(unseen).log().sum(-1).argmin()]
    return [estimator.theory(moves) for moves in best]
