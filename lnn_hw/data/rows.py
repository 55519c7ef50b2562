"""Rows as the model sees them."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    """`codes` has a column for each input, in declared order, and the rows in the file's order.

    `targets` maps an output's name to its label numbers, or to floats in a number's own unit. It
    is empty for rows with no labels. `first` is true where a recording starts, if a column marks
    them. `clamped` counts the readings of each input that lay outside its range.
    """

    codes: NDArray[np.int64]
    targets: dict[str, NDArray]
    first: NDArray[np.bool_] | None = None
    clamped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, index: NDArray) -> "Rows":
        """Some of the rows. Compute any windows before this, since it breaks up the stream."""
        targets = {name: y[index] for name, y in self.targets.items()}
        first = None if self.first is None else np.diff(self.first.cumsum()[index], prepend=-1) != 0
        return replace(self, codes=self.codes[index], targets=targets, first=first)

    def due(self, every: int) -> NDArray[np.bool_]:
        """The rows that give a result, if one is due on `every` so many."""
        return self.ages() % every == every - 1

    def ages(self, before: int = 0) -> NDArray[np.int64]:
        """How many samples of its stream precede each row, if `before` precede the first."""
        index = np.arange(len(self))
        if self.first is None:
            return index + before
        return index - np.maximum.accumulate(np.where(self.first, index, -before))
