"""Says what a kernel feature measures: its signal, band, statistic and part of the clip."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lnn_hw.explanation.features import NamedFeature, amount
from lnn_hw.learn.frontend.amounts import band_text, duration_text, frequency_text
from lnn_hw.model.network import Model
from lnn_hw.model.units.kernels import Channel, KernelFeature, Pooling

# The lobes of a frequency response part where its gain is below this share of the highest.
NOTCH = 0.35
HALF_POWER = math.sqrt(0.5)
# A further lobe is named if the labels differ in it by this share of what they do in the leading
# lobe, or if one label's excess in it is this share of all the power that passes for that label.
RIVAL_SPREAD, TELLING_EXCESS = 0.5, 0.2
# One of several bands is a label's main band if it has over this share of that label's excess.
MAIN_EXCESS = 0.75
# A kernel's name lists up to so many bands, and otherwise counts them.
MOST_LISTED_BANDS = 3
STATISTICS = {"level": "levels", "peak": "peaks", "share": "shares of time", "value": "values"}


@dataclass(frozen=True, order=True)
class PassBand:
    """A lobe of a frequency response, in cycles a sample. It `matters` most at one frequency."""

    low: float
    high: float
    matters: float
    gain: float


@dataclass(frozen=True)
class TellingLobes:
    """The lobes of a kernel's response in which labels differ.

    Attributes:
        frequencies: The middle of each lobe, with the largest difference first.
        main: For the level of several lobes, by label, the one that has most of its excess.
    """

    frequencies: tuple[float, ...]
    main: Mapping[int, float]


@dataclass(frozen=True)
class KernelFilter:
    """A kernel feature as a filter on the signals that it reads.

    Attributes:
        sources: What each of its `channels` reads.
        telling: A frequency in each lobe of its response in which the labels differ, with the
            largest difference first. It is empty if that was not measured.
    """

    unit: KernelFeature
    channels: tuple[Channel, ...]
    sources: tuple[NamedFeature, ...]
    pooling: Pooling | None
    rate: Fraction | None
    telling: tuple[float, ...]

    @property
    def reads_waves(self) -> bool:
        """Whether it filters samples, and not values that come once a frame."""
        return self.pooling is not None and self.channels[0].period == self.channels[0].samples

    @property
    def length(self) -> int:
        """The samples that one response covers."""
        return (max(tap.lag for tap in self.unit.taps) + 1) * self.channels[0].period

    @cached_property
    def patterns(self) -> NDArray[np.float64]:
        """By channel and lag, the codes of response for each unit of the source's mean."""
        patterns = np.zeros((len(self.channels), self.length // self.channels[0].period))
        for row, channel, source in zip(patterns, self.channels, self.sources, strict=True):
            for tap in self.unit.taps:
                if tap.channel == channel.name:
                    row[tap.lag] += tap.weight * channel.samples * 2.0**channel.exponent
            row /= source.step
        return patterns

    @cached_property
    def threshold(self) -> float:
        """What the `patterns` give on the sources' values where the response is 0."""
        zeros = [
            source.offset + source.step * channel.centre / channel.samples
            for channel, source in zip(self.channels, self.sources, strict=True)
        ]
        return self.unit.offset + float(self.patterns.sum(1) @ zeros)

    @property
    def frequencies(self) -> NDArray:
        """A grid that resolves its response, in cycles a sample."""
        return np.fft.rfftfreq(1 << max((8 * self.length).bit_length(), 9))

    @cached_property
    def gains(self) -> NDArray[np.float64]:
        """By channel, the magnitude of its response at each of the `frequencies`."""
        period = self.channels[0].period
        impulses = self.patterns.repeat(period, 1) / period
        return np.abs(np.fft.rfft(impulses, 2 * len(self.frequencies) - 2))

    @cached_property
    def lobes(self) -> list[slice]:
        gain = self.gains.max(0)
        inner = gain[1:-1]
        dips = (inner <= gain[:-2]) & (inner < gain[2:]) & (inner < NOTCH * gain.max())
        edges = [0, *(np.flatnonzero(dips) + 1).tolist(), len(gain)]
        return list(map(slice, edges, edges[1:]))

    def telling_lobes(self, powers: Mapping[int, NDArray]) -> TellingLobes:
        """The lobes in which labels differ.

        `powers` holds each label's mean spectrum, by channel and frequency.
        """
        passed = self.gains**2 * np.array(list(powers.values()))
        starts = [lobe.start for lobe in self.lobes]
        spread = (passed.std(0) if len(passed) > 1 else passed[0]).sum(0)
        spreads = np.add.reduceat(spread, starts)
        by_label = np.add.reduceat(passed.sum(1), starts, axis=1)
        excess = by_label - by_label.min(0)
        tells = (excess > TELLING_EXCESS * by_label.sum(1, keepdims=True)).any(0)
        tells |= spreads > RIVAL_SPREAD * spreads.max()
        leading, *rest = np.argsort(-spreads, kind="stable")
        named = [leading, *(k for k in rest if tells[k])]
        middles = tuple(self._middle(self.lobes[k], spread) for k in named)
        if len(named) == 1 or self.unit.statistic != "level":
            return TellingLobes(middles, {})
        by_band = zip(powers, excess[:, named], strict=True)
        main = {k: middles[x.argmax()] for k, x in by_band if x.max() > MAIN_EXCESS * x.sum()}
        return TellingLobes(middles, main)

    def _middle(self, lobe: slice, power: NDArray) -> float:
        totals = power[lobe].cumsum()
        return float(f"{self.frequencies[lobe][np.searchsorted(totals, totals[-1] / 2)]:.4g}")

    @cached_property
    def bands(self) -> list[PassBand]:
        """The lobes that matter. With nothing measured, that is taken to be one of the lowest."""
        falling = 1 / (self.frequencies + 1 / self.length)
        telling = self.telling or self.telling_lobes({0: falling[None]}).frequencies[:1]
        return list(map(self.band_at, telling))

    @property
    def band(self) -> PassBand:
        """The lobe that matters most."""
        return self.bands[0]

    def band_at(self, matters: float) -> PassBand:
        grid, gain = self.frequencies, self.gains.max(0)
        place = int(np.abs(grid - matters).argmin())
        lobe = next(lobe for lobe in self.lobes if place < lobe.stop)
        passed = grid[lobe][gain[lobe] >= min(HALF_POWER * gain[lobe].max(), gain[place])]
        return PassBand(passed[0], passed[-1], matters, gain[lobe].max())

    @cached_property
    def scale(self) -> float:
        """The codes of response for one unit of the signal. It is negative for an inverted one."""
        pattern = self.patterns[np.abs(self.patterns).sum(1).argmax()]
        if self.reads_waves:
            size = self.band.gain
        else:
            size = max(pattern.clip(0).sum(), -pattern.clip(None, 0).sum())
        keeps_mean = self.band.low == 0 if self.reads_waves else pattern.sum() != 0
        return float(-size if keeps_mean and pattern.sum() < 0 else size) or 1.0

    @property
    def octaves(self) -> list[str]:
        """The octaves in which it matters, from the lowest up, or else its time scale."""
        if self.pooling is None:
            return ["single values"]
        if not self.reads_waves:
            return [f"patterns of {duration_text(self.length, self.rate)}"]
        return list(dict.fromkeys(map(self._octave, sorted(self.bands))))

    def _octave(self, band: PassBand) -> str:
        if band.low == 0:
            return "slow changes and offsets"
        high = 2.0 ** min(math.ceil(math.log2(max(band.matters, band.low))), -1)
        return self.band_text(high / 2, high).removeprefix("from ")

    @property
    def part(self) -> str:
        """The samples that count, or nothing if all do."""
        if self.pooling is None:
            return ""
        if not (skipped := self.pooling.skipped * self.pooling.stride):
            return ""
        return f"after {duration_text(skipped, self.rate)}"

    @property
    def bands_text(self) -> str:
        bands = sorted(self.bands)
        if len(bands) > MOST_LISTED_BANDS:
            return f"in {len(bands)} bands {self.band_text(bands[0].low, bands[-1].high)}"
        return " or ".join(self.band_text(band.low, band.high) for band in bands)

    def band_text(self, low: float, high: float) -> str:
        if not self.rate:
            ends = f"below {high:.2g}" if not low else f"from {low:.2g} to {high:.2g}"
            return f"{ends} cycles a sample"
        start, end = (Fraction(f"{edge * float(self.rate):.2g}") for edge in (low, high))
        if not start:
            return f"below {frequency_text(end)}"
        return f"near {frequency_text(end)}" if start == end else band_text(start, end)


@dataclass(frozen=True, kw_only=True)
class NamedKernel(NamedFeature):
    """A kernel feature, whose value is its statistic in the unit of its signal."""

    kernel: KernelFilter

    @property
    def parts(self) -> tuple[str, ...]:
        unit = self.kernel.unit
        if unit.statistic == "value":
            return tuple(f"{tap.channel}[{tap.lag}]" for tap in unit.taps)
        return f"{unit.name}[total]", f"{unit.pooling}[floor]", f"{unit.pooling}[count]"

    def values(self, codes: NDArray) -> NDArray[np.float64]:
        kernel, unit = self.kernel, self.kernel.unit
        if unit.statistic == "value":
            response = codes @ [tap.weight for tap in unit.taps] - unit.offset
            return (response + kernel.threshold) / kernel.scale
        total, count = codes[:, 0] - codes[:, 1], codes[:, 2]
        if unit.statistic == "peak":
            return (total + kernel.threshold) / kernel.scale
        return total / count * (100 if unit.statistic == "share" else 1 / abs(kernel.scale))


def named_kernels(model: Model, known: Mapping[str, NamedFeature]) -> dict[str, NamedKernel]:
    """Each kernel feature of a model by its name. `known` are the signals that they may read."""
    channels = {unit.name: unit for unit in model.units if isinstance(unit, Channel)}
    poolings = {unit.name: unit for unit in model.units if isinstance(unit, Pooling)}
    measured = {k: f for summary in model.summaries for k, f in summary.frequencies.items()}
    by_name = {}
    for unit in (unit for unit in model.units if isinstance(unit, KernelFeature)):
        tapped = tuple(channels[name] for name in dict.fromkeys(tap.channel for tap in unit.taps))
        names = [channel.source for channel in tapped]
        sources = tuple(known.get(name) or NamedFeature(name, name, (name,)) for name in names)
        pooling = poolings.get(unit.pooling or "")
        kernel = KernelFilter(
            unit, tapped, sources, pooling, model.rate, measured.get(unit.name, ())
        )
        by_name[unit.name] = describe_kernel(kernel)
    return by_name


def in_bands(feature: NamedFeature, telling: tuple[float, ...]) -> NamedFeature:
    """A feature as it reads, if it is a kernel that matters at some frequencies."""
    if not isinstance(feature, NamedKernel):
        return feature
    return describe_kernel(replace(feature.kernel, telling=telling))


def describe_kernel(kernel: KernelFilter) -> NamedKernel:
    """A kernel as a named feature, such as "level of ax from 11 to 14 Hz".

    Another example is "time that ax below 2 Hz is over 0.3 g".
    """
    sources, statistic = kernel.sources, kernel.unit.statistic
    signals = tuple(dict.fromkeys(signal for source in sources for signal in source.signals))
    # A response is linear in a source's codes, so a level stays the logarithm that it is there.
    units = {f"ln {x.unit}".strip() if x.base else x.unit for x in sources}
    unit = units.pop() if len(units) == 1 else ""
    named = NamedKernel(kernel.unit.name, "", signals, unit, kernel=kernel)
    titles = list(map(source_title, sources))
    subject = titles[0]
    if len(titles) > 1:
        is_brief = len(titles) == 2 and kernel.reads_waves
        subject = " mixed with ".join(titles) if is_brief else f"{titles[0]} and others"
    if statistic == "value":
        return replace(named, text=_value_text(kernel, subject))
    if kernel.reads_waves:
        subject += f" {kernel.bands_text}"
    else:
        subject = f"a pattern of {duration_text(kernel.length, kernel.rate)} in {subject}"
    limit = f"{amount(kernel.threshold / kernel.scale)} {unit}".strip()
    if statistic == "share":
        side = "over" if kernel.scale > 0 else "under"
        text, unit = f"time that {subject} is {side} {limit}", "%"
    elif statistic == "peak":
        text = f"{'peak' if kernel.scale > 0 else 'trough'} of {subject}"
    elif kernel.reads_waves and kernel.band.low == 0:
        text = f"distance of {subject} from {limit}"
    else:
        text = f"level of {subject}"
    return replace(named, text=f"{text} {kernel.part}".strip(), unit=unit)


def source_title(source: NamedFeature) -> str:
    """What a kernel reads, without the length of its frames."""
    return re.sub(r" over [\d.,]+ \w+$", "", source.text)


def _value_text(kernel: KernelFilter, subject: str) -> str:
    lags, period = sorted(tap.lag for tap in kernel.unit.taps), kernel.channels[0].period
    newest, oldest = (duration_text(lag * period, kernel.rate) for lag in (lags[0], lags[-1]))
    if len(lags) == 1:
        return f"{subject}, {newest} before the end"
    return f"rise of {subject} from {oldest} to {newest} before the end"
