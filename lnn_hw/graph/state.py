"""The operations that remember earlier samples.

A stream starts at reset, or at the first row of a recording. Before its start, a signal is taken
to have always had its first value.
"""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import accumulate
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.ops import Array, Op, Range

# What each stateful node has kept of the rows so far, by the node's place.
Past = dict[int, NDArray[np.int64]]


class Stateful(Op):
    @abstractmethod
    def advance(self, x: NDArray, start: NDArray, kept: NDArray) -> tuple[NDArray, NDArray]:
        """The results, and what to keep for later rows.

        `start` holds the row at which each row's stream began, or is negative if that was earlier.
        """

    def resume(self, xp: ModuleType, x: Array, first: Array, past: Past, place: int) -> Array:
        rows = np.arange(len(x))
        if not len(rows):
            return xp.asarray(rows)
        begins = np.zeros(len(rows), bool) if first is None else np.array(first, bool)
        begins[0] |= place not in past
        start = np.maximum.accumulate(np.where(begins, rows, np.iinfo(np.int32).min))
        y, past[place] = self.advance(np.asarray(x), start, past.get(place, rows[:1]))
        return xp.asarray(y)

    def apply(self, xp: ModuleType, *args: Array) -> Array:
        return self.resume(xp, args[0], None, {}, 0)


@dataclass(frozen=True)
class First(Stateful):
    """1 for the first sample of a stream, else 0. It has no operand."""

    def advance(self, x: NDArray, start: NDArray, kept: NDArray) -> tuple[NDArray, NDArray]:
        return (start == np.arange(len(x))).astype(np.int64), kept

    def range(self, *args: Range) -> Range:
        return Range(0, 1)


@dataclass(frozen=True)
class Delay(Stateful):
    """The operand as it was `samples` samples ago."""

    samples: int

    def advance(self, x: NDArray, start: NDArray, kept: NDArray) -> tuple[NDArray, NDArray]:
        n = self.samples
        line = np.concatenate([np.broadcast_to(kept, n), x])
        return (
            line[n + np.maximum(np.arange(-n, len(x) - n), start)],
            line[n + np.maximum(np.arange(len(x) - n, len(x)), start[-1])],
        )

    def range(self, *args: Range) -> Range:
        return args[0]


@dataclass(frozen=True)
class Accumulate(Stateful):
    """`y = y + x - (y >> leak)`, from `y = 0`. With no leak it is the sum of the stream so far.

    Intervals cannot bound it, so it carries the range that its maker has proven.
    """

    bounds: Range
    leak: int | None = None

    def advance(self, x: NDArray, start: NDArray, kept: NDArray) -> tuple[NDArray, NDArray]:
        x = x.astype(np.int64)
        if self.leak is None:
            total = np.cumsum(x)
            y = total - np.where(start < 0, -kept, (total - x)[start.clip(0)])
        else:
            leak, steps = (
                self.leak,
                zip(x.tolist(), (start == np.arange(len(x))).tolist(), strict=True),
            )
            sums = accumulate(
                steps, lambda y, s: s[0] if s[1] else y + s[0] - (y >> leak), initial=int(kept[0])
            )
            y = np.fromiter(sums, np.int64)[1:]
        return y, y[-1:]

    def range(self, *args: Range) -> Range:
        return self.bounds
