"""Computes kernels' statistics for many decisions at once, in the chip's own integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.evaluate import evaluate
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.ops import Input
from lnn_hw.jit import cached_njit
from lnn_hw.learn.learners.kernels.signals import Signals
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.kernels import CHANNEL_BITS, FLOOR_BITS
from lnn_hw.model.units.signals import Log2

SHARE, LEVEL, PEAK, VALUE = range(4)
# All but this share of a channel's values lie within half of its range.
OUTLIERS = 0.002


@dataclass(frozen=True)
class Channels:
    """The values of `Channel` units for some signals, each the sum of `samples` of theirs.

    `codes` holds all streams end to end, by channel. For each decision, `stretches` has the places
    there of its stream's first value, and of its own start and end.
    """

    samples: int
    centres: NDArray[np.int64]
    exponents: NDArray[np.int64]
    codes: NDArray[np.int16]
    stretches: NDArray[np.int64]

    @classmethod
    def of(cls, signals: Signals, samples: int, like: "Channels | None" = None) -> "Channels":
        """The channels of some signals, scaled `like` others or else to about equal ranges."""
        size = len(signals.names)
        lengths = np.array([stream.shape[1] // samples for stream in signals.streams])
        # One more value at the end, a zero, is read in place of any stream that is too short to
        # have a value.
        sums = np.zeros((size, lengths.sum() + 1), np.int64)
        for stream, length, end in zip(signals.streams, lengths, lengths.cumsum(), strict=True):
            grouped = stream[:, : length * samples].reshape(size, length, samples)
            sums[:, end - length : end] = grouped.sum(2, np.int64)
        centres, exponents = (like.centres, like.exponents) if like else _scaling(sums)
        sums -= centres[:, None]
        sums <<= exponents.clip(0)[:, None]
        sums >>= (-exponents).clip(0)[:, None]
        sums[:, -1], top = 0, 1 << CHANNEL_BITS - 1
        numbers, starts, ends = signals.stretches.T
        origins = np.where(lengths, lengths.cumsum() - lengths, lengths.sum())[numbers]
        stretches = np.c_[origins, origins + starts // samples, origins + ends // samples]
        codes = sums.clip(-top, top - 1, sums).astype(np.int16, order="C")
        return cls(samples, centres, exponents, codes, stretches)

    def responses(self, taps: NDArray, decisions: NDArray, places: NDArray) -> NDArray[np.int64]:
        """A kernel's response at one place in each of some decisions' streams.

        Each row of `taps` is a channel, a lag and a weight.
        """
        channels, lags, weights = taps.T
        earlier = np.maximum(places[:, None] - lags, self.stretches[decisions, :1])
        return self.codes[channels, earlier] @ weights


def _scaling(sums: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each channel's centre and exponent. None is scaled up beyond the widest."""
    sampled = (
        sums[:, : -1 or None][:, :: sums.shape[1] // 100_000 + 1] if sums.shape[1] > 1 else sums
    )
    centres = np.median(sampled, 1).astype(np.int64)
    gaps = np.abs(sampled - centres[:, None])
    reaches = np.quantile(gaps, 1 - OUTLIERS, 1)
    octaves = np.log2(np.where(reaches > 0, reaches, gaps.max(1)).clip(1)).round().astype(np.int64)
    return centres, min(CHANNEL_BITS - 2, octaves.max()) - octaves


def totals(
    channels: Channels, step: int, most: int, kernels: Sequence[NDArray], statistics: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """By decision, the total of each statistic, and the number of responses that it covers.

    Kernels respond to the last of every `step` values, up to `most` times. Each row of
    `statistics` holds the number of a kernel, in order, and then the kind of statistic, the sign of
    the kernel, its offset, and the responses that are skipped.
    """
    counts = np.minimum(np.diff(channels.stretches[:, 1:])[:, 0] // step, most)
    ends = np.cumsum([0, *map(len, kernels)])
    taps, sums = np.vstack(kernels), np.zeros((len(counts), len(statistics)), np.int64)
    _pool(channels.codes, channels.stretches, counts, step, taps, ends, statistics, sums)
    return sums, np.maximum(counts[:, None] - statistics[:, 4], 1)


def logarithms(sums: NDArray, counts: NDArray, kinds: NDArray) -> NDArray[np.int64]:
    """What a `KernelFeature` makes of its total, before that is scaled."""
    divisors = np.where(kinds == PEAK, 0, _log2(np.arange(counts.max() + 1))[counts])
    return _log2(sums + 1 + (counts >> FLOOR_BITS)) - divisors


def _log2(values: NDArray) -> NDArray[np.int64]:
    return evaluate(_log2_graph(), values.reshape(-1, 1)).reshape(values.shape)


@cache
def _log2_graph() -> Graph:
    g = Tracer([48])
    g.define("x", g.add(Input(0, 48)))
    return g.finish([Log2("", "x").forward(g)])


@cached_njit(nogil=True)
def _pool(
    codes: NDArray,
    stretches: NDArray,
    counts: NDArray,
    step: int,
    taps: NDArray,
    ends: NDArray,
    statistics: NDArray,
    sums: NDArray,
) -> None:
    """Fills `sums` with the total of each statistic on each decision.

    Each phase of a stretch is laid out apart, so that every tap reads neighbouring values.
    """
    reach = taps[:, 1].max()
    lead, phases = reach // step, min(step, reach + 1)
    by_phase = np.zeros((len(codes), phases, lead + counts.max()), np.int32)
    buffer = np.zeros(counts.max(), np.int32)
    for row in range(len(counts)):
        origin, first, count = stretches[row, 0], stretches[row, 1] + step - 1, counts[row]
        if not count:
            continue
        for channel in range(len(codes)):
            for phase in range(phases):
                for k in range(lead + count):
                    place = max(first + (k - lead) * step - phase, origin)
                    by_phase[channel, phase, k] = codes[channel, place]
        response, latest = buffer[:count], -1
        for column in range(len(statistics)):
            if statistics[column, 0] != latest:
                latest = statistics[column, 0]
                response[:] = 0
                for tap in range(ends[latest], ends[latest + 1]):
                    lag = taps[tap, 1]
                    values = by_phase[taps[tap, 0], lag % step, lead - lag // step :]
                    _add(response, values, np.int32(taps[tap, 2]))
            _, kind, sign, offset, skipped = statistics[column]
            pooled = response[min(skipped, count - 1) :]
            sums[row, column] = _total(pooled, kind, np.int32(sign), np.int32(offset))


@cached_njit(nogil=True)
def _add(response: NDArray, values: NDArray, weight: np.int32) -> None:
    for k in range(len(response)):
        response[k] += weight * values[k]


@cached_njit(nogil=True)
def _total(response: NDArray, kind: int, sign: np.int32, offset: np.int32) -> int:
    """One statistic's total over some responses.

    The casts keep the loops in 32 bits, where they are twice as fast.
    """
    narrow, wide = np.int32(0), np.int64(0)
    if kind == SHARE:
        for k in range(len(response)):
            narrow = np.int32(narrow + (np.int32(sign * response[k]) >= offset))
    elif kind == PEAK:
        for k in range(len(response)):
            narrow = max(narrow, np.int32(sign * response[k] - offset))
    else:
        for k in range(len(response)):
            wide += np.int64(abs(np.int32(sign * response[k] - offset)))
    return int(narrow + wide)
