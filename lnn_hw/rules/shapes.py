"""Membership functions."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

PARAMETERS: dict[str, str] = {
    "triangle": "left, peak, right",
    "trapezoid": "left, rise end, fall start, right",
    "points": "x: truth, x: truth, ...",
    "gaussian": "centre, deviation",
    "bell": "centre, half width, steepness",
    "sigmoid": "centre, slope",
    "s_curve": "left, right",
    "z_curve": "left, right",
    "pi_curve": "left, rise end, fall start, right",
    "gaussian2": "left centre, deviation, right centre, deviation",
    "sigmoid_difference": "centre, slope, centre, slope",
    "sigmoid_product": "centre, slope, centre, slope",
}
# A rule that is weaker than this does not fire. Floats have few digits left below it.
FAINTEST = 1e-300
# The ways to find one place in a shape. The last two go by the distance from zero.
METHODS = (
    "centroid",
    "bisector",
    "mean of maxima",
    "middle of first plateau",
    "smallest of maxima",
    "largest of maxima",
    "innermost of maxima",
    "outermost of maxima",
)
# The shapes that are made of two others, which take two values each.
_HALVES = {
    "pi_curve": ("s_curve", "z_curve"),
    "gaussian2": ("gaussian", "gaussian"),
    "sigmoid_difference": ("sigmoid", "sigmoid"),
    "sigmoid_product": ("sigmoid", "sigmoid"),
}


@dataclass(frozen=True)
class Shape:
    """A membership function of some `kind`.

    `values` are as `PARAMETERS` lists them. `name` is that of the `term` that defines it.
    """

    kind: str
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
        """The two places beyond which a smooth shape is within `negligible` of 0 or of 1."""
        if halves := self._halves():
            ends = [end for half in halves for end in half.extent(negligible)]
            return min(ends), max(ends)
        if self.kind in ("s_curve", "z_curve"):
            return float(min(self.values)), float(max(self.values))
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
        """The width of each edge between two places, from false to true at its steepest slope."""
        if halves := self._halves():
            return [width for half in halves for width in half.edge_widths(low, high)]
        if self.kind in ("s_curve", "z_curve"):
            return [(b - a) / 2 for a, b in [self.values] if a < b]
        if self.kind == "sigmoid":
            return [4 / abs(self.values[1])]
        if self.kind in ("gaussian", "bell"):
            return [2 * self.values[1] / (self.values[2] if self.kind == "bell" else 1)]
        slopes = (
            pair for pair in pairwise(self.corners()) if pair[0][0] < high and low < pair[1][0]
        )
        return [(b - a) / abs(v - u) for (a, u), (b, v) in slopes if a != b and u != v]

    def scales(self) -> list[float | None]:
        """For each value of a smooth shape that is a place, the width of the slope there.

        The other values are sizes, which keep their sign, and have None.
        """
        if halves := self._halves():
            return [scale for half in halves for scale in half.scales()]
        first, second, *others = map(float, self.values)
        if self.kind in ("s_curve", "z_curve"):
            return [abs(second - first) / 2] * 2
        return [2 / abs(second) if self.kind == "sigmoid" else second, *[None] * (1 + len(others))]

    def fault(self) -> str | None:
        """Says what is wrong with the shape's values, or None if nothing is."""
        wanted, count = PARAMETERS[self.kind], len(self.values)
        if self.kind == "points":
            has_right_count = count > 0 and count % 2 == 0
        else:
            has_right_count = count == wanted.count(",") + 1
        if not has_right_count:
            return f"{count} values do not make this shape. Write {self.kind}({wanted})."
        if any(a[0] > b[0] for a, b in pairwise(self.corners())):
            return "the corners of this shape are out of order. List them from left to right."
        if any(not 0 <= truth <= 1 for _, truth in self.corners()):
            return "a truth lies outside 0 .. 1. Write each point as x: truth."
        for part in self._halves() or [self]:
            if part.kind in ("gaussian", "bell") and min(part.values[1:]) <= 0:
                return f"only the centre may be zero or less. Write {self.kind}({wanted})."
            if part.kind == "sigmoid" and not part.values[1]:
                return "this sigmoid is flat. Give it a slope other than zero."
        return None

    def _halves(self) -> list["Shape"]:
        kinds = _HALVES.get(self.kind, ())
        return [Shape(kind, self.values[2 * k : 2 * k + 2]) for k, kind in enumerate(kinds)]


def smooth(xp: ModuleType, kind: str, x: Any, values: Any) -> Any:
    """The truth of `x` in any shape that has no corners. `xp` is `numpy` or `torch`."""
    if kind in _HALVES:
        (left, right), places = _HALVES[kind], (x, x)
        if kind == "gaussian2":
            places = x.clip(None, values[0]), x.clip(values[2], None)
        a, b = smooth(xp, left, places[0], values[:2]), smooth(xp, right, places[1], values[2:])
        if kind != "sigmoid_difference":
            return a * b
        # Where both are nearly true, their complements keep the digits of the difference.
        c, d = (smooth(xp, left, -x, (-values[k], values[k + 1])) for k in (0, 2))
        return abs(xp.where(a + b > 1, c - d, a - b))
    if kind == "s_curve":
        return _parabolas(xp, x, values[0], values[1])
    if kind == "z_curve":
        return _parabolas(xp, -x, -values[1], -values[0])
    away = x - values[0]
    if kind == "gaussian":
        return xp.exp(-0.5 * (away / values[1]) ** 2)
    if kind == "bell":
        power = values[2] * xp.log((away / values[1]) ** 2 + 1e-300)
    else:
        power = -values[1] * away
    return 1 / (1 + xp.exp(power.clip(-700, 700)))


def _parabolas(xp: ModuleType, x: Any, foot: Any, top: Any) -> Any:
    """A rise from `foot` to `top`. If they are out of order, a step halfway between them."""
    width = top - foot
    ahead, behind = (abs(width) + width) / 2, (abs(width) - width) / 2
    along = (1 - (top + behind / 2 - x) / (ahead + 1e-30)).clip(0, 1)
    return xp.where(along < 0.5, 2 * along**2, 1 - 2 * (1 - along) ** 2)
