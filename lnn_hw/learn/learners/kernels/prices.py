"""Quick prices of a bank's features on the folded engine, which steer the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.kernels.drawing import Line, Proposed
from lnn_hw.learn.learners.kernels.pooling import VALUE
from lnn_hw.learn.learners.kernels.signals import Signals
from lnn_hw.model.kernels import CHANNEL_BITS

# A word of the engine's memory has so many bits, and a label's weight about so many.
WORD_BITS, WEIGHT_BITS = 24, 5
# Beside its words and weights, a feature takes these bits, and these for each tap.
FEATURE_BITS, TAP_BITS = 85, 4
# The cycles of one response and of each of its taps, and those to finish a feature for a result.
RESPONSE_CYCLES, TAP_CYCLES, FINISHING_CYCLES = 36, 2.5, 100
# What a line takes at all, and the cycles to move one of its values on.
LINE_BITS, LINE_CYCLES, MOVE_CYCLES = 150, 30, 8
# The cycles to add a sample into a line's next value, and the bits for each cycle of its source.
SUM_CYCLES, SOURCE_BITS_A_CYCLE = 18, 5
# The features of one stride share routines of so many bits, and a counter that takes so many cycles.
STRIDE_BITS, STRIDE_CYCLES = 2200, 30
# In ranking features, a line is thought to be shared by so many.
SHARING = 24


@dataclass(frozen=True)
class Prices:
    """Every price is a pair: a share of the RAM bits, and one of the cycles, that there are.

    `own` is by feature. `lags` has the longest that each feature reads on each line, or else -1.
    A line costs its `opening` and, for each value that it keeps, its `keeping`. The routines of
    each stride count as one more line.
    """

    own: NDArray[np.float64]
    lags: NDArray[np.int64]
    opening: NDArray[np.float64]
    keeping: NDArray[np.float64]

    @classmethod
    def of(
        cls,
        features: Sequence[Proposed | None],
        views: Sequence[Signals],
        span: int,
        scores: int,
        room: tuple[float, float],
    ) -> "Prices":
        """A feature of None is a signal of the user's rules, which only needs its weights."""
        numbers: dict[Line | int, int] = {}
        reads: list[dict[int, int]] = []
        needs: list[tuple[Line | int, int]]
        for feature in features:
            needs = [(feature.stride, 0), *feature.lines.items()] if feature else []
            reads.append({numbers.setdefault(key, len(numbers)): lag for key, lag in needs})
        lags = np.full((len(features), len(numbers)), -1)
        for row, read in zip(lags, reads, strict=True):
            row[list(read)] = list(read.values())
        own = np.array([_feature_price(feature, span, scores) for feature in features])
        routines = (STRIDE_BITS, STRIDE_CYCLES), (0, 0)
        shared = [
            _line_prices(k, views[k.view]) if isinstance(k, Line) else routines for k in numbers
        ]
        lines = np.reshape(shared, (-1, 2, 2))
        return cls(own / room, lags, lines[:, 0] / room, lines[:, 1] / room)

    def take(self, index: NDArray) -> "Prices":
        return Prices(self.own[index], self.lags[index], self.opening, self.keeping)

    def shared(self, kept: NDArray[np.int64]) -> NDArray[np.float64]:
        """What each feature adds to the lines, which so far keep these lags."""
        opened = (self.lags >= 0) & (kept < 0)
        return opened @ self.opening + (self.lags - kept).clip(0) @ self.keeping

    def total(self) -> NDArray[np.float64]:
        """The price of all the features together."""
        lags = self.lags.max(0, initial=-1)
        return self.own.sum(0) + (lags >= 0) @ self.opening + (lags + 1) @ self.keeping

    def alone(self) -> NDArray[np.float64]:
        """The greater of the shares that each feature would take if there were no other."""
        return (self.own + self.shared(np.full(self.lags.shape[1], -1))).max(1)


def _feature_price(feature: Proposed | None, span: int, scores: int) -> tuple[float, float]:
    bits, finishing = WORD_BITS + WEIGHT_BITS * scores, (FINISHING_CYCLES + 3 * scores) / span
    if feature is None:
        return bits, finishing
    if feature.kind == VALUE:
        return bits + FEATURE_BITS + WORD_BITS, finishing
    taps = len(feature.taps)
    responding = (RESPONSE_CYCLES + TAP_CYCLES * taps) / feature.stride
    return bits + WORD_BITS + FEATURE_BITS + TAP_BITS * taps, finishing + responding


def _line_prices(line: Line, signals: Signals) -> tuple[tuple[float, float], tuple[float, float]]:
    """The bits and the cycles to open a line, and those to keep one more value on it."""
    period, source = line.samples * signals.period, signals.cycles[line.signal]
    cycles = source + LINE_CYCLES / period
    if line.samples > 1:
        cycles += SUM_CYCLES
    opening = LINE_BITS + SOURCE_BITS_A_CYCLE * source, cycles
    if line.held:  # It is a ring, in which nothing moves.
        return (opening[0], cycles + LINE_CYCLES / period), (CHANNEL_BITS, 0)
    return opening, (WORD_BITS, MOVE_CYCLES / period)
