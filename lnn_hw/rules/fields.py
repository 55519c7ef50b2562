"""Declared inputs and outputs, and how their values map to unsigned codes."""

from dataclasses import dataclass
from fractions import Fraction
from math import gcd, lcm
from typing import Literal

from numpy.typing import NDArray

DEFAULT_INPUT_BITS = 10
BIT_LABELS = ("0", "1")
BIT_WORDS = {
    word: code
    for code, words in enumerate(("0 false no off f n", "1 true yes on t y"))
    for word in words.split()
}


@dataclass(frozen=True)
class Field:
    """An input or an output. A code runs from 0 to `top`, and means `low + step * code`.

    A bit has the labels "0" and "1". `grid` tells how a number's step was declared. `position` is
    the field's column in a table with no header. An output is a forecast of its column if it lies
    some samples `ahead`. An `anomaly` is a bit that needs no labelled rows.
    """

    name: str
    column: str
    kind: Literal["bit", "labels", "number"]
    labels: tuple[str, ...] = ()
    low: Fraction = Fraction(0)
    high: Fraction = Fraction(1)
    step: Fraction = Fraction(1)
    grid: Literal["default", "step", "bits"] = "default"
    unit: str = ""
    position: int = 0
    ahead: int = 0
    anomaly: bool = False

    @property
    def top(self) -> int:
        return len(self.labels) - 1 if self.labels else round((self.high - self.low) / self.step)

    @property
    def width(self) -> int:
        return max(1, self.top.bit_length())

    def code(self, value: Fraction | float) -> int:
        """A reading's code before clamping, in double precision just as a host computes it."""
        return round((float(value) - float(self.low)) / float(self.step))

    def values(self, codes: NDArray) -> NDArray:
        """The real values that a number's codes stand for."""
        return values(self.low, self.step, codes)

    def shown(self, code: int) -> str:
        """The label or the value that a code stands for, as a person reads it."""
        if self.labels:
            return self.labels[code] if code < len(self.labels) else f"code {code}"
        return f"{float(self.low + self.step * code):.6g} {self.unit}".strip()


def grain(*values: Fraction) -> Fraction:
    """The largest step of which every value is a whole multiple. It is 0 if they all are."""
    return Fraction(gcd(*(v.numerator for v in values)), lcm(*(v.denominator for v in values)))


def values(offset: Fraction, step: Fraction, codes: NDArray) -> NDArray:
    """The real values `offset + step * codes`.

    The one division comes last, so that a code on a round number gives exactly that number.
    """
    scale = min(lcm(offset.denominator, step.denominator), 1 << 53)
    return (float(offset * scale) + float(step * scale) * codes) / scale
