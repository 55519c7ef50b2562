"""Fuzzification: readings to truth values."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Concepts(torch.nn.Module):
    """A layer of fuzzy concepts, each of which is a ramp on one reading.

    A ramp is one half at its entry in `thresholds`, and saturates its entry in `spreads` away on
    either side. A negative spread makes a falling ramp. Concept `k` reads column `columns[k]` of
    the input, and column `k` by default. The parameters are `shift`, in units of the starting
    spread, and `stretch`, the log of the spread's growth, so one learning rate suits readings of
    any unit.
    """

    # A ramp is flat at both ends. This gives it a sigmoid's gradient, so that rows there pull too.
    far_reaching = True

    def __init__(
        self,
        thresholds: Sequence[float],
        spreads: Sequence[float],
        columns: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if len(thresholds) != len(spreads) or not all(spreads):
            raise ValueError("Each threshold needs a spread, and no spread may be zero.")
        self.columns = list(range(len(spreads)) if columns is None else columns)
        self.first_thresholds = torch.tensor(thresholds, dtype=torch.float64)
        self.first_spreads = torch.tensor(spreads, dtype=torch.float64)
        self.shift = torch.nn.Parameter(torch.zeros(len(spreads)))
        self.stretch = torch.nn.Parameter(torch.zeros(len(spreads)))

    @property
    def thresholds(self) -> Tensor:
        return self.first_thresholds + self.shift * self.first_spreads

    @property
    def spreads(self) -> Tensor:
        return self.first_spreads * self.stretch.exp()

    def forward(self, readings: Tensor) -> Tensor:
        distance = (readings[..., self.columns] - self.thresholds) / self.spreads
        distance = distance.to(self.shift.dtype)
        ramp = (0.5 + 0.5 * distance).clamp(0, 1)
        smooth = (2 * distance).sigmoid() if self.far_reaching else ramp
        return ramp.detach() + (smooth - smooth.detach())
