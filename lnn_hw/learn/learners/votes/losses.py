"""The losses of a counter's count: one for parting labels, and one for correcting a number.

Both give two losses for each count. A row's loss is their sum under the row's two weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The nats that one vote may be worth, and the precision of a normal prior on that.
SCALES, RIDGE = np.geomspace(0.1, 16, 24), 0.1


class Calibration(NamedTuple):
    """What a counter's count means as a score: `scale * (count - bias)`.

    `loss` is that of all rows together under this meaning.
    """

    scale: float
    bias: float
    loss: float


@dataclass(frozen=True)
class SideLoss:
    """The loss of a counter that chooses between the two sides of a dichotomy.

    A row's weights are those of the upper and of the lower side. The loss is generalised
    cross-entropy (Zhang and Sabuncu, 2018). It is bounded, so no cell is spent on rows that stay
    wrong. The bias lies halfway between two counts, as the decision does.
    """

    start = Calibration(2, 0, 0)

    def losses(self, margins: NDArray) -> NDArray:
        return 2 - 2 / np.sqrt(1 + np.exp(np.array([-margins, margins]).clip(max=60)))

    def calibrated(self, totals: NDArray, votes: int) -> Calibration:
        """The best scale and bias for the `totals` of the two weights at each count."""
        biases = np.cumsum(totals[0] - totals[1]).argmin() + np.array([-0.5, 0.5, 1.5])
        margins = SCALES[:, None, None] * (np.arange(totals.shape[1]) - biases[:, None])
        losses = np.einsum("wsbc,wc->sb", self.losses(margins), totals)
        losses += RIDGE * votes * SCALES[:, None] ** 2 / 2
        scale, bias = np.unravel_index(losses.argmin(), losses.shape)
        return Calibration(float(SCALES[scale]), biases[bias], losses[scale, bias])


@dataclass(frozen=True)
class SquaredLoss:
    """The squared error of a counter that corrects a number. Each vote adds the same `scale`.

    A row's two weights are its weight, and that times its target.
    """

    scale: float

    @property
    def start(self) -> Calibration:
        return Calibration(self.scale, 0, 0)

    def losses(self, margins: NDArray) -> NDArray:
        return np.array([np.square(margins) / 2, -margins])

    def calibrated(self, totals: NDArray, votes: int) -> Calibration:
        """The best bias for the `totals` of the two weights at each count."""
        counts = np.arange(totals.shape[1])
        bias = (totals[0] @ counts - totals[1].sum() / self.scale) / totals[0].sum()
        loss = (self.losses(self.scale * (counts - bias)) * totals).sum()
        return Calibration(self.scale, bias, loss)
