"""Rows as the model sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    """`codes` has a column for each input, in declared order, and the rows in the file's order.

    `targets` maps an output's name to its label numbers. It is empty for rows with no labels.
    """

    codes: NDArray[np.int64]
    targets: dict[str, NDArray]

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, index: NDArray) -> "Rows":
        return Rows(self.codes[index], {name: y[index] for name, y in self.targets.items()})
