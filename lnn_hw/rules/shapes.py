"""Membership functions."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Literal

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
        return None
