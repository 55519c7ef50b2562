"""The filters that a trigger may listen through, each as a rule and in floating point.

All of them block a constant, so a baseline may drift. Their `price` is the share of the events
that is worth giving up to be rid of their hardware.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter

from lnn_hw.learn.events.trigger.kernels import filter_section, moving_average
from lnn_hw.rules.elements import Arithmetic, Feature, Quantity
from lnn_hw.rules.limits import MAX_WINDOW
from lnn_hw.rules.spelling import shortest

# The prices of a register with its adder, and of a filter section with its multiplications.
REGISTER_PRICE, SECTION_PRICE = 0.0002, 0.001
LONGEST_LAG = 4
# A baseline follows the signal within so many times the longest event.
SLOWEST = 8
# The edges of a band lie between these shares of the sample rate, and at least this ratio apart.
LOWEST_EDGE, HIGHEST_EDGE, NARROWEST = 1 / 8192, 0.47, 1.01


@dataclass(frozen=True)
class Change:
    """The filter that subtracts the reading of `lag` samples before."""

    lag: int

    @property
    def price(self) -> float:
        return REGISTER_PRICE * (1 + self.lag) / 4

    @property
    def period(self) -> float:
        """The length in samples of a wave that passes well."""
        return 2 * self.lag

    def quantity(self, x: str) -> Quantity:
        return Feature("change", x, self.lag)

    def filtered(self, x: NDArray, bounds: NDArray) -> NDArray:
        y = x - np.roll(x, self.lag)
        for age in range(self.lag):
            starts = bounds[:-1][np.diff(bounds) > age]
            y[starts + age] = x[starts + age] - x[starts]
        return y

    def neighbours(self, longest: int) -> Iterator["Band"]:
        yield from (Change(lag) for lag in (self.lag // 2, 2 * self.lag) if 0 < lag <= LONGEST_LAG)
        yield Averages(1, 2 * self.lag)


@dataclass(frozen=True)
class Bend(Change):
    """The filter that takes the change of the change, which a steady drift does not move."""

    def quantity(self, x: str) -> Quantity:
        return Feature("change", super().quantity(x), self.lag)

    def filtered(self, x: NDArray, bounds: NDArray) -> NDArray:
        return super().filtered(super().filtered(x, bounds), bounds)


@dataclass(frozen=True)
class Averages:
    """The filter that subtracts a `slow` moving average from a `fast` one.

    It takes shifts and adders alone. If it is `rectified`, it follows the strength of the readings'
    changes, and so finds a dip or a swell in a steady hum.
    """

    fast: int
    slow: int
    rectified: bool = False

    @property
    def price(self) -> float:
        return REGISTER_PRICE * (1 + (1 if self.fast > 1 else 0) + (1 if self.rectified else 0))

    @property
    def period(self) -> float:
        return 4 * self.fast

    def quantity(self, x: str) -> Quantity:
        source = Arithmetic("abs", (Feature("change", x, 1),)) if self.rectified else x
        fast = Feature("ema", source, self.fast) if self.fast > 1 else source
        return Arithmetic("-", (fast, Feature("ema", source, self.slow)))

    def filtered(self, x: NDArray, bounds: NDArray) -> NDArray:
        if self.rectified:
            x = np.abs(Change(1).filtered(x, bounds))
        fast, slow = 1 - 1 / self.fast, 1 - 1 / self.slow
        section = np.array([slow - fast, fast - slow, 0, 1, -fast - slow, fast * slow])
        return filter_section(x, bounds, section)

    def neighbours(self, longest: int) -> Iterator["Band"]:
        fast, slow = self.fast, self.slow
        pairs = [(fast, slow // 2), (fast, 2 * slow), (fast // 2, slow), (2 * fast, slow)]
        for fast, slow in (
            *pairs,
            (self.fast // 2, self.slow // 2),
            (2 * self.fast, 2 * self.slow),
        ):
            if 0 < fast < slow <= min(SLOWEST * longest, MAX_WINDOW):
                yield replace(self, fast=fast, slow=slow)


@dataclass(frozen=True)
class BandPass:
    """A Butterworth filter from `low` to `high` hertz, on `rate` samples a second."""

    low: Fraction
    high: Fraction
    rate: Fraction
    order: int = 1

    @classmethod
    def between(cls, low: float, high: float, rate: Fraction, order: int = 1) -> "BandPass | None":
        """The filter with round edges near those, which are in hertz, if there can be one."""
        high = min(high, HIGHEST_EDGE * rate)
        if low < LOWEST_EDGE * rate or high < NARROWEST * low:
            return None
        slack = min(0.05, (high / low - 1) / 10)
        return cls(shortest(low, slack * low), shortest(high, slack * high), rate, order)

    @property
    def price(self) -> float:
        return SECTION_PRICE * self.order

    @property
    def period(self) -> float:
        return float(self.rate / (self.low * self.high) ** 0.5)

    def quantity(self, x: str) -> Quantity:
        order = (Fraction(self.order),) if self.order > 1 else ()
        return Feature("bandpass", x, None, (self.low, self.high, *order))

    @cached_property
    def _sections(self) -> NDArray:
        edges = [float(2 * edge / self.rate) for edge in (self.low, self.high)]
        sections = butter(self.order, edges, "bandpass", output="sos")
        gain = sections[:, 0].prod()
        sections[:, :3] = 1, 0, -1
        sections[0, :3] *= gain
        return sections

    def filtered(self, x: NDArray, bounds: NDArray) -> NDArray:
        for section in self._sections:
            x = filter_section(x, bounds, section)
        return np.rint(x, out=x)  # The compiled filter keeps the step of its input.

    def neighbours(self, longest: int) -> Iterator["Band"]:
        low, high = float(self.low), float(self.high)
        move = min((high / low) ** 0.3, 1.4)
        shifts = [(move, move), (1 / move, 1 / move), (move, 1 / move), (1 / move, move)]
        bands = [BandPass.between(low * a, high * b, self.rate, self.order) for a, b in shifts]
        yield from filter(None, bands)
        yield replace(self, order=3 - self.order)


Band = Change | Averages | BandPass


def coarse_bands(longest: int, rate: Fraction | None) -> list[Band]:
    """Bands of every kind that cover the periods up to about `longest` samples."""
    lengths = [1 << k for k in range(1, max(longest.bit_length() - 1, 3))]
    bands: list[Band] = [Change(1), *(Averages(1, 2 * n) for n in lengths[::2])]
    bands += [Averages(n, 4 * n) for n in lengths[:-1:2]]
    bands += [Averages(n, 16 * n, rectified=True) for n in lengths[2:-2:2]]
    if rate:
        middles = (float(rate / n) for n in lengths)
        octaves = (BandPass.between(hertz / 2, hertz * 1.25, rate) for hertz in middles)
        bands += filter(None, octaves)
    return bands


def smoothed(x: NDArray, bounds: NDArray, length: int) -> NDArray:
    return moving_average(x, bounds, length) if length > 1 else x
