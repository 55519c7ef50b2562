"""Draws a few thousand kernel features at random, and computes them.

The labels play no part in the draw. So all members share one bank, and each chooses from it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.kernels.pooling import (
    LEVEL,
    PEAK,
    SHARE,
    VALUE,
    Channels,
    logarithms,
    totals,
)
from lnn_hw.learn.learners.kernels.signals import Signals, Sources, whole_step
from lnn_hw.model.units.kernels import FEATURE_BITS, Statistic

STATISTICS: tuple[Statistic, ...] = get_args(Statistic)
KERNELS, TAPS = 400, 9
# Each period of the waveforms is so many times the last, and has kernels of these dilations.
PERIOD_RATIO, FINEST_DILATIONS, DILATIONS, MOST_PERIODS = 4, (1, 2, 3, 4), (2, 3, 4), 5
BAND_DILATIONS = 1, 2
# The shares of the kernels that have fewer taps, and whose weights need not add up to zero.
SHORT, UNBALANCED = 0.2, 0.2
# A kernel reads up to so many waveforms, or bands.
MOST_WAVES, MOST_BANDS = 2, 4
# This share of the statistics leaves out one, two or three quarters at the start of the stretch.
LATE = 0.4
# A kernel responds at least and at most so often in a usual stretch. A clip may be so many times as
# long as any that was learned from.
LEAST_RESPONSES, MOST_RESPONSES, LONGER = 6, 512, 4
# Where all stretches are equally long, up to so many of their values are features too.
MOST_VALUES = 256
# A feature's usual deviation is so many codes, around the middle of its range.
SPREAD, MIDDLE = 10, 1 << FEATURE_BITS - 1


@dataclass(frozen=True)
class DelayLine:
    """The recent values of one signal, each of which sums so many of its `samples`.

    A line that is `held` is a ring buffer in a memory of its own.
    """

    view: int
    signal: int
    samples: int
    held: bool


@dataclass(frozen=True)
class Proposed:
    """A kernel feature before it is named. Its `taps` are rows of a signal, a lag and a weight.

    It is pooled on every `stride` samples of the stream, but for the first `skipped` of them.
    """

    kind: int
    view: int
    samples: int
    taps: NDArray[np.int64]
    offset: int = 0
    stride: int = 0
    skipped: int = 0

    @property
    def lines(self) -> dict[DelayLine, int]:
        """The lines that it reads, and the longest lag on each."""
        lags: dict[DelayLine, int] = {}
        for signal, lag, _ in self.taps.tolist():
            line = DelayLine(self.view, signal, self.samples, self.kind == VALUE)
            lags[line] = max(lags.get(line, 0), lag)
        return lags


@dataclass(frozen=True)
class Scaling:
    """For each of some statistics, the gain, bias and shift that make a truth value of it."""

    gains: NDArray[np.int64]
    biases: NDArray[np.int64]
    shifts: NDArray[np.int64]

    @classmethod
    def of(cls, statistics: NDArray) -> "Scaling":
        """The scaling that gives each statistic a deviation of about `SPREAD` around `MIDDLE`.

        Gains are odd and from 5 to 9, so that the engine has one loop for nearly all.
        """
        wanted = SPREAD / statistics.std(0).clip(1 / 8)
        shifts = np.ceil(np.log2(5 / wanted)).clip(1).astype(np.int64)
        gains = (wanted * 2.0**shifts).astype(np.int64) | 1
        biases = ((MIDDLE + 0.5) * 2.0**shifts - gains * statistics.mean(0)).round()
        return cls(gains, biases.astype(np.int64), shifts)

    def applied(self, statistics: NDArray) -> NDArray[np.int8]:
        truths = (statistics * self.gains + self.biases) >> self.shifts
        return truths.clip(0, 2 * MIDDLE - 1).astype(np.int8)


@dataclass(frozen=True)
class KernelFamily:
    """Features that are computed together: those of one view and period, or its values.

    `channels` keeps only its scaling. Kernels respond up to `most` times, and `largest` has the
    greatest total that each feature has reached.
    """

    features: tuple[Proposed, ...]
    channels: Channels
    scaling: Scaling
    most: int
    largest: NDArray[np.int64]


# A feature of the bank is its family and its number there. One of the user's has no family.
Entry = tuple[KernelFamily | None, int]


def drawn(
    sources: Sources,
    views: Sequence[Signals],
    real: int,
    least_stride: int,
    finest_period: int,
    rng: np.random.Generator,
) -> Iterator[tuple[KernelFamily, NDArray[np.int8]]]:
    """Each family, with its features by decision. The first `real` decisions set the scales.

    Kernels respond at most once in `least_stride` samples, and read no period below the finest.
    """
    span, block = sources.span, sources.block
    least_stride = max(least_stride, -(-span // MOST_RESPONSES))
    lengths = np.diff(views[0].stretches[:real, 1:])
    most = LONGER * max(int(lengths.max()) // least_stride, 1)
    for view, signals in enumerate(views):
        plan = []
        for samples, dilations in _scales(signals, span, block):
            period = samples * signals.period
            stride = whole_step(least_stride, block, period)
            if period >= finest_period and span // stride >= LEAST_RESPONSES:
                plan.append((samples, stride, dilations))
        kernel_count = KERNELS // len(views) // max(sum(len(scale[-1]) for scale in plan), 1)
        most_read = MOST_BANDS if signals.are_levels else MOST_WAVES
        for samples, stride, dilations in plan:
            kernels = [
                _kernel(len(signals.names), most_read, dilation, rng)
                for dilation in dilations
                for _ in range(kernel_count)
            ]
            base = Proposed(SHARE, view, samples, kernels[0], stride=stride)
            yield _pooled(signals, real, base, kernels, span // stride, most, rng)
    if not np.ptp(lengths):
        size = len(views[0].names)
        samples = whole_step(max(-(-span // max(MOST_VALUES // size, 4)), 1), block)
        if span // samples > 2:
            yield _values(views[0], real, samples, span // samples - 1)


def _scales(signals: Signals, span: int, block: int | None) -> list[tuple[int, list[int]]]:
    """The samples in each value of a channel, with the dilations that stay within a stretch."""
    if signals.are_levels:
        return [(1, list(BAND_DILATIONS))]
    scales, samples = [], 1
    for level in range(MOST_PERIODS):
        offered = DILATIONS if level else FINEST_DILATIONS
        dilations = [d for d in offered if (TAPS - 1) * d * samples <= max(1.1 * span, TAPS)]
        if dilations:
            scales.append((samples, dilations))
        samples = whole_step(samples * PERIOD_RATIO, block, samples)
    return scales


def _kernel(signals: int, most_read: int, dilation: int, rng: np.random.Generator) -> NDArray:
    """One pattern of 1, 0 and -1 along time, added or subtracted over a few signals."""
    length = rng.integers(4, 6) if rng.random() < SHORT else TAPS
    balanced, pattern = rng.random() >= UNBALANCED, np.zeros(1, np.int64)
    while np.count_nonzero(pattern) < 3 or (balanced and pattern.sum()):
        pattern = rng.integers(-1, 2, length)
    places = np.flatnonzero(pattern)
    lags = (places - places[0]) * dilation
    read = rng.choice(signals, rng.integers(min(most_read, signals)) + 1, replace=False)
    return np.vstack(
        [np.c_[lags * 0 + signal, lags, pattern[places] * rng.choice((-1, 1))] for signal in read]
    )


def _pooled(
    signals: Signals,
    real: int,
    base: Proposed,
    kernels: Sequence[NDArray],
    responses: int,
    most: int,
    rng: np.random.Generator,
) -> tuple[KernelFamily, NDArray[np.int8]]:
    """A family with three shares, a level and two peaks for each kernel, and its codes.

    The thresholds are drawn from the kernel's own responses.
    """
    channels, features, rows = Channels.of(signals, base.samples), [], []
    for number, taps in enumerate(kernels):
        decisions = rng.integers(real, size=15)
        _, starts, ends = channels.stretches[decisions].T
        sampled = channels.responses(
            taps, decisions, rng.integers(starts, np.maximum(ends, starts + 1))
        )
        is_balanced = not np.bincount(taps[:, 0], taps[:, 2]).any()
        centre = 0 if is_balanced else int(np.median(sampled))
        # A share above the centre ignores the gain. Any other counts the rarer side.
        thresholds = [centre if rng.random() < 1 / 3 else sampled[0], *sampled[1:3]]
        wanted = [(SHARE, 1, x + 1) if x >= centre else (SHARE, -1, x - 1) for x in thresholds]
        # With offsets that differ, no two features share a sum, so the engine computes them all in
        # a few loops.
        wanted += (LEVEL, 1, centre), (PEAK, 1, centre - 1), (PEAK, -1, centre + 1)
        for kind, sign, offset in wanted:
            skipped = int(responses * rng.integers(1, 4) // 4) if rng.random() < LATE else 0
            changes = {
                "taps": taps * (1, 1, sign),
                "offset": int(sign * offset),
                "skipped": skipped,
            }
            features.append(replace(base, kind=kind, **changes))
            rows.append((number, kind, sign, sign * offset, skipped))
    step, statistics = base.stride // (base.samples * signals.period), np.array(rows, np.int64)
    sums, counts = totals(channels, step, most, kernels, statistics)
    values = logarithms(sums, counts, statistics[:, 1])
    return _family(features, channels, values, real, most, sums.max(0))


def _values(
    signals: Signals, real: int, samples: int, count: int
) -> tuple[KernelFamily, NDArray[np.int8]]:
    """The means over parts of a stretch, and their changes from part to part."""
    channels, features = Channels.of(signals, samples), []
    for signal in range(len(signals.names)):
        for lag in range(1, count + 1):
            taps = np.array([(signal, lag, 1), (signal, lag + 1, -1)])
            features.append(Proposed(VALUE, 0, samples, taps[:1]))
            if lag < count:
                features.append(Proposed(VALUE, 0, samples, taps))
    decisions = np.arange(len(channels.stretches))
    # On the last sample of a stretch, a value that ends there is not yet an earlier one.
    places = channels.stretches[:, 0] + (signals.stretches[:, 2] - 1) // samples
    values = np.stack([channels.responses(f.taps, decisions, places) for f in features], 1)
    return _family(features, channels, values, real, 1, np.zeros(len(features), np.int64))


def _family(
    features: Sequence[Proposed],
    channels: Channels,
    values: NDArray,
    real: int,
    most: int,
    largest: NDArray[np.int64],
) -> tuple[KernelFamily, NDArray[np.int8]]:
    scaling = Scaling.of(values[:real])
    bare = replace(channels, codes=channels.codes[:, :0].copy())
    return KernelFamily(tuple(features), bare, scaling, most, largest), scaling.applied(values)
