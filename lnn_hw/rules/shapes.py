"""Membership functions."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["triangle", "trapezoid", "points", "gaussian", "bell", "sigmoid"]
PARAMETERS: dict[str, str] = {
    "triangle": "left, peak, right",
    "trapezoid": "left, rise end, fall start, right",
    "points": "x: truth, x: truth, ...",
    "gaussian": "centre, deviation",
    "bell": "centre, half width, steepness",
    "sigmoid": "centre, slope",
}


@dataclass(frozen=True)
class Shape:
    """`values` are as `PARAMETERS` lists them. `name` is that of the `term` that defines it."""

    kind: Kind
    values: tuple[Fraction, ...]
    name: str = ""

    def corners(self) -> list[tuple[Fraction, Fraction]]:
        """The points of a shape made of straight lines, which is level beyond them."""
        if self.kind == "points":
            return list(zip(self.values[::2], self.values[1::2], strict=True))
        heights = {"triangle": (0, 1, 0), "trapezoid": (0, 1, 1, 0)}.get(self.kind, ())
        return list(zip(self.values, map(Fraction, heights), strict=False))

    def truth(self, x: NDArray) -> NDArray[np.float64]:
        if corners := self.corners():
            xs, ys = np.array(corners, float).T
            truth = np.interp(x, xs, ys)
            # On a vertical edge the highest point counts.
            for at in xs[1:][np.diff(xs) == 0]:
                truth = np.where(x == at, ys[xs == at].max(), truth)
            return truth
        with np.errstate(over="ignore"):
            return smooth(np, self.kind, x, [float(value) for value in self.values])

    def extent(self, negligible: float) -> tuple[float, float]:
        """Beyond these two places a smooth shape is `negligible`, or as near to one."""
        centre, size, *steepness = map(float, self.values)
        odds = math.log(1 / negligible)
        if self.kind == "gaussian":
            reach = size * math.sqrt(2 * odds)
        elif self.kind == "bell":
            reach = size * math.exp(min(odds / 2 / steepness[0], 200))
        else:
            reach = odds / abs(size)
        return centre - reach, centre + reach

    def edge_widths(self, low: Fraction, high: Fraction) -> list[Fraction]:
        """How long each slope between two places would take from false to true, at its steepest."""
        if self.kind == "sigmoid":
            return [4 / abs(self.values[1])]
        if self.kind in ("gaussian", "bell"):
            return [2 * self.values[1] / (self.values[2] if self.kind == "bell" else 1)]
        slopes = (
            pair for pair in pairwise(self.corners()) if pair[0][0] < high and low < pair[1][0]
        )
        return [(b - a) / abs(v - u) for (a, u), (b, v) in slopes if a != b and u != v]

    def fault(self) -> str | None:
        """What is wrong with the values, if anything."""
        wanted, count = PARAMETERS[self.kind], len(self.values)
        if count % 2 or not count if self.kind == "points" else count != wanted.count(",") + 1:
            return f"{count} values do not make this shape. Write {self.kind}({wanted})."
        if any(a[0] > b[0] for a, b in pairwise(self.corners())):
            return "the corners of this shape are out of order. List them from left to right."
        if any(not 0 <= truth <= 1 for _, truth in self.corners()):
            return "a truth lies outside 0 .. 1. Write each point as x: truth."
        if self.kind in ("gaussian", "bell") and min(self.values[1:]) <= 0:
            return f"only the centre may be zero or less. Write {self.kind}({wanted})."
        if self.kind == "sigmoid" and not self.values[1]:
            return "this sigmoid is flat. Give it a slope other than zero."
        return None


def smooth(xp: ModuleType, kind: str, x: Any, values: Any) -> Any:
    """A Gaussian, a bell or a sigmoid. `xp` is `numpy` or `torch`."""
    away = x - values[0]
    if kind == "gaussian":
        return xp.exp(-0.5 * (away / values[1]) ** 2)
    if kind == "bell":
        power = values[2] * xp.log((away / values[1]) ** 2 + 1e-300)
    else:
        power = -values[1] * away
    return 1 / (1 + xp.exp(power.clip(-600, 600)))
