"""The operations that keep a signal's recent values once, and read them only when they are needed.

`scans.py` puts them in place of windows and delays. Only the folded engine runs them.
"""

from dataclasses import dataclass
from typing import Literal

from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import History, Stateful

Shape = Literal["plain", "magnitude", "square"]


@dataclass(frozen=True)
class Tape(History):
    """A ring of its operand's last `samples` values, the present one included.

    Its value is its age: the ticks before this sample, counted up to twice its length and then
    round in the upper half. The present value lies at the age, modulo the length. `number` tells
    tapes apart. One that is `captured` is written by other hardware than the engine that reads it.
    """

    bounds: Range
    number: int
    captured: bool = False

    def range(self, *args: Range) -> Range:
        return Range(0, 2 * self.samples - 1)


@dataclass(frozen=True)
class Scan(Stateful):
    """The weighted sum, the greatest or the least of some terms. Its operand is the tape's age.

    There is a term for each of the `weights`, the first of them `lag` ticks ago and each other a
    tick earlier. A term is the `shape` of the tape's value then plus `bias`, and less the value
    `gap` ticks before that unless `gap` is 0.
    """

    tape: Tape
    kind: Literal["sum", "max", "min"]
    lag: int
    weights: tuple[int, ...]
    gap: int = 0
    bias: int = 0
    shape: Shape = "plain"

    @property
    def reach(self) -> int:
        """The length of tape that the scan needs."""
        return self.lag + len(self.weights) + self.gap

    @property
    def is_tap(self) -> bool:
        """Whether the scan is just one earlier value, plus the bias."""
        return self.weights == (1,) and not self.gap and self.shape == "plain"

    @property
    def is_weighted(self) -> bool:
        return any(weight != 1 for weight in self.weights)

    @property
    def unshaped(self) -> Range:
        """The range of a term before it gets its shape."""
        lo, hi = self.tape.bounds
        if self.gap:
            lo, hi = lo - hi, hi - lo
        return Range(lo + self.bias, hi + self.bias)

    @property
    def term(self) -> Range:
        if self.shape == "plain":
            return self.unshaped
        least, most = self.unshaped
        lo, hi = max(least, -most, 0), max(most, -least)
        return Range(lo, hi) if self.shape == "magnitude" else Range(lo * lo, hi * hi)

    @property
    def so_far(self) -> Range:
        """The range of the result after any number of the terms."""
        if self.kind != "sum":
            return self.term
        return self._total(self.term | Range(0, 0))

    def range(self, *args: Range) -> Range:
        return self._total(self.term) if self.kind == "sum" else self.term

    def _total(self, term: Range) -> Range:
        ends = [(weight * term.lo, weight * term.hi) for weight in self.weights]
        return Range(sum(map(min, ends)), sum(map(max, ends)))
