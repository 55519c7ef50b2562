"""Quick prices of a bank's features on the folded engine, which steer the choice among them.

A price has three parts: words of the engine's memory, bits of its program and its constants, and
cycles for each sample. The numbers here were fitted to the engines of models of six data sets.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.hdl.core import Target
from lnn_hw.learn.learners.kernels.drawing import DelayLine, Proposed
from lnn_hw.learn.learners.kernels.pooling import VALUE
from lnn_hw.learn.learners.kernels.signals import Signals
from lnn_hw.model.units.kernels import CHANNEL_BITS

Price = tuple[float, float, float]
WORDS, BITS, CYCLES = range(3)
FREE = 0, 0, 0

# Quick prices are those of an iCE40's blocks, whatever the chip.
ICE40 = Target()
# The engine's memory has one of these depths, and words of so many bits. Beyond the third number
# of words, an instruction no longer fits the width of a block, and the program takes more blocks.
DEPTHS, WORD_BITS, SHORT_ADDRESSES, WIDE_PROGRAM_RAMS = (256, 512, 1024, 2048), 24, 512, 2
# What an engine takes before it has any feature.
ENGINE: Price = 80, 4500, 15
# The bits of a feature, of each of its taps, and of its weight in each score.
FEATURE_BITS, TAP_BITS, WEIGHT_BITS = 52, 10, 4.5
# The cycles of one response and of each of its taps, and those to finish a feature for a result.
RESPONSE_CYCLES, TAP_CYCLES, FINISHING_CYCLES = 36, 2.5, 100
# The fixed price of a delay line, and the price of shifting one of its values along.
LINE_WORDS, LINE_BITS, LINE_CYCLES, MOVE_BITS, MOVE_CYCLES = 2, 100, 30, 9, 8
# The cycles to add a sample into a line's next value.
SUM_CYCLES = 18
# A band or a vector's length takes these words and bits for each of its cycles.
SOURCE_WORDS, SOURCE_BITS = 0.05, 3
# Features share the table of logarithms, the counter of their stride, and their pooling.
LOGARITHMS, STRIDE, POOLING = (0, 4096, 0), (2, 1000, 30), (3, 650, 0)
TABLE_WORDS = 128
# In ranking features, the price of anything that they can share is divided among so many.
SHARING = 8


@dataclass(frozen=True)
class Prices:
    """The prices of some features: what each takes `alone`, and its needs of shared delay lines.

    `lags` has the longest lag that each feature reads on each line, or else -1. A line costs its
    `opening` and, for each value that it keeps, its `keeping`. A shared routine or table counts as
    a line that keeps nothing.
    """

    alone: NDArray[np.float64]
    lags: NDArray[np.int64]
    opening: NDArray[np.float64]
    keeping: NDArray[np.float64]

    @classmethod
    def of(
        cls, features: Sequence[Proposed | None], views: Sequence[Signals], span: int, scores: int
    ) -> "Prices":
        """The prices of features. None stands for a user's signal, which only needs weights."""
        numbers: dict[Hashable, int] = {}
        lines: list[tuple[Price, Price]] = []
        reads: list[dict[int, int]] = []
        for feature in features:
            reads.append({})
            for key, lag, prices in _needs(feature, views) if feature else ():
                if key not in numbers:
                    numbers[key] = len(lines)
                    lines.append(prices)
                reads[-1][numbers[key]] = lag
        lags = np.full((len(features), len(numbers)), -1)
        for row, read in zip(lags, reads, strict=True):
            row[list(read)] = list(read.values())
        alone = np.array([_feature_price(feature, span, scores) for feature in features])
        shared = np.reshape(lines, (-1, 2, 3)).astype(float)
        return cls(alone, lags, shared[:, 0], shared[:, 1])

    def take(self, index: NDArray) -> "Prices":
        return replace(self, alone=self.alone[index], lags=self.lags[index])

    def shared(self, kept_lags: NDArray[np.int64] | int = -1) -> NDArray[np.float64]:
        """What each feature adds to the price of the lines, which hold `kept_lags` so far."""
        opened = (self.lags >= 0) & (kept_lags < 0)
        return opened @ self.opening + (self.lags - kept_lags).clip(0) @ self.keeping

    def total(self) -> NDArray[np.float64]:
        """The price of all the features together."""
        lags = self.lags.max(0, initial=-1)
        return self.alone.sum(0) + (lags >= 0) @ self.opening + (lags + 1) @ self.keeping


def rooms(bits: int, cycles: float) -> list[NDArray[np.float64]]:
    """The room for features with each depth of memory, in so many bits of RAM and cycles."""
    limits = []
    for depth in DEPTHS:
        room = np.array([depth, bits, cycles], float) - ENGINE
        room[BITS] -= ICE40.blocks(depth, WORD_BITS) * ICE40.ram_bits
        if depth > SHORT_ADDRESSES:
            # A deep memory also holds the table of logarithms, which then needs no block.
            room[BITS] += LOGARITHMS[BITS] - WIDE_PROGRAM_RAMS * ICE40.ram_bits
            room[WORDS] -= TABLE_WORDS
        limits.append(room)
    return [room for room in limits if room.min() > 0]


def _feature_price(feature: Proposed | None, span: int, scores: int) -> Price:
    bits, finishing = WEIGHT_BITS * scores, (FINISHING_CYCLES + 3 * scores) / span
    if feature is None:
        return 1, bits, finishing
    taps = len(feature.taps)
    bits += FEATURE_BITS + TAP_BITS * taps
    if feature.kind == VALUE:
        return 1.5, bits, finishing
    return 2, bits, finishing + (RESPONSE_CYCLES + TAP_CYCLES * taps) / feature.stride


def _needs(
    feature: Proposed, views: Sequence[Signals]
) -> Iterator[tuple[Hashable, int, tuple[Price, Price]]]:
    """Each line that a feature reads, with the lag on it and its prices."""
    yield feature.stride, 0, (STRIDE, FREE)
    if feature.kind != VALUE:
        yield "logarithms", 0, (LOGARITHMS, FREE)
        yield (feature.stride, feature.skipped), 0, (POOLING, FREE)
    for line, lag in feature.lines.items():
        yield line, lag, _line_prices(line, views[line.view])


def _line_prices(line: DelayLine, signals: Signals) -> tuple[Price, Price]:
    """The price of opening a line, and that of keeping one more value on it."""
    period, source = line.samples * signals.period, signals.cycles[line.signal]
    words, bits = LINE_WORDS + SOURCE_WORDS * source, LINE_BITS + SOURCE_BITS * source
    cycles = source + LINE_CYCLES / period
    if line.samples > 1:
        cycles += SUM_CYCLES
    if line.held:  # It is a ring in a memory of its own, in which nothing moves.
        return (words, bits, cycles + LINE_CYCLES / period), (0, CHANNEL_BITS, 0)
    return (words, bits, cycles), (1, MOVE_BITS, MOVE_CYCLES / period)
