"""Small plots of what one feature responds to."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.features import NamedFeature, named_input
from lnn_hw.explanation.kernels import KernelFilter, source_title
from lnn_hw.explanation.waveforms import source_codes
from lnn_hw.learn.frontend.idioms import undelayed
from lnn_hw.model.network import Model
from lnn_hw.report.curves import Points, Ticks, ticks
from lnn_hw.rules.elements import Feature, parts

POINTS, BINS, MOST_AVERAGED = 400, 32, 300
# A stretch is shown for so many times the length of its kernel.
SHOWN_LENGTHS = 6


@dataclass(frozen=True)
class ResponsePlot:
    """A plot of named `curves` over named `areas`, with one `marked` span.

    Both axes run from 0 to 1.
    """

    title: str
    across: Ticks
    upward: Ticks = field(default_factory=list)
    curves: dict[str, Points] = field(default_factory=dict)
    areas: dict[str, Points] = field(default_factory=dict)
    marked: tuple[float, float] | None = None


@dataclass(frozen=True)
class Stretches:
    """The first and the last sample of each result on some rows, and the label that it got."""

    model: Model
    rows: Rows
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    classes: NDArray[np.int64]


def frequency_response(kernel: KernelFilter) -> ResponsePlot | None:
    """The gain of a kernel on waveforms, with the band marked in which labels differ most."""
    if not kernel.reads_waves:
        return None
    top = min(0.5, 1 / kernel.channels[0].period)
    top = min(0.5, max(top, 1.25 * max(band.high for band in kernel.bands)))
    across = np.linspace(0, 1, POINTS)
    gains = np.interp(across * top, kernel.frequencies, kernel.gains.max(0) / kernel.gains.max())
    return ResponsePlot(
        f"Gain against {'hertz' if kernel.rate else 'cycles a sample'}",
        ticks(0, top * float(kernel.rate or 1)),
        curves={"": _points(across, gains)},
        marked=(kernel.band.low / top, kernel.band.high / top),
    )


def pattern(kernel: KernelFilter) -> ResponsePlot:
    """The weights of a kernel, with the oldest on the left."""
    weights = kernel.patterns[:, ::-1] / np.abs(kernel.patterns).max(1, keepdims=True).clip(1e-30)
    scale, unit = _time_scale(kernel.rate, kernel.length)
    steps = (_steps(0.5 + (0.45 - 0.04 * k) * row) for k, row in enumerate(weights))
    curves = dict(zip(map(source_title, kernel.sources), steps, strict=True))
    return ResponsePlot(f"Pattern against {unit}", ticks(0, kernel.length * scale), curves=curves)


def strongest(
    kernel: KernelFilter, stretches: Stretches, label: int, values: NDArray
) -> ResponsePlot | None:
    """Where a kernel responds most, in the result of a label that has its highest `values`."""
    if not len(results := np.flatnonzero(stretches.classes == label)):
        return None
    is_trough = kernel.unit.statistic == "peak" and kernel.scale < 0
    result = results[(-values if is_trough else values)[results].argmax()]
    rows = stretches.rows.take(slice(stretches.starts[result], stretches.ends[result] + 1))
    codes = source_codes(stretches.model, (source.name for source in kernel.sources), rows)
    signals = [source.offset + source.step * codes[source.name] for source in kernel.sources]
    period, length = kernel.channels[0].period, kernel.length
    if len(rows) <= length:
        return None
    pairs = zip(signals, kernel.patterns.repeat(period, 1) / period, strict=True)
    filtered = [np.convolve(x, impulse, "valid") for x, impulse in pairs]
    response = np.sum(filtered, 0) - kernel.threshold
    assert kernel.pooling
    counted = np.arange(len(response)) + length > kernel.pooling.skipped * kernel.pooling.stride
    strength = np.abs(response) if kernel.unit.statistic == "level" else response
    place = int(np.where(counted, strength, -np.inf).argmax())
    count = min(SHOWN_LENGTHS * length, len(rows))
    start = int(np.clip(place + (length - count) // 2, 0, len(rows) - count))
    shown = np.array([x[start : start + count] for x in signals])
    low, high = _limits(shown)
    heights = ((x - low) / (high - low) for x in shown)
    curves = {source_title(s): _line(x) for s, x in zip(kernel.sources, heights, strict=True)}
    scale, unit = _time_scale(kernel.rate, len(rows))
    return ResponsePlot(
        f"Strongest in {rows.names[0] if rows.names else 'the rows'}, against {unit}",
        ticks(start * scale, (start + count) * scale),
        ticks(low, high),
        curves,
        marked=((place - start) / count, (place + length - start) / count),
    )


def template(
    model: Model, feature: NamedFeature, stretches: Stretches | None, label: int
) -> ResponsePlot | None:
    """The weights of a feature that matches an input to a template, if it is one."""
    inputs = {port.name: port for port in model.inputs}
    for part in parts(feature.quantity):
        if isinstance(part, Feature) and part.op == "fir":
            lag = undelayed(part.operand)[1]
            weights = np.r_[np.zeros(lag), [float(weight) for weight in part.settings]]
            if len(feature.signals) == 1 and feature.signals[0] in inputs:
                signal = named_input(inputs[feature.signals[0]])
                return aligned(model, signal, weights, stretches, label)
    return None


def aligned(
    model: Model, signal: NamedFeature, weights: NDArray, stretches: Stretches | None, label: int
) -> ResponsePlot:
    """Weights by lag, over the `course` of a signal."""
    heights = 0.5 + 0.5 * weights[::-1] / max(np.abs(weights).max(), 1e-30)
    plot = course(model, signal, len(weights), stretches, label)
    areas = {"weights": [(0.0, 0.5), *_steps(heights), (1.0, 0.5)]}
    return replace(plot, areas=areas)


def course(
    model: Model, signal: NamedFeature, count: int, stretches: Stretches | None, label: int
) -> ResponsePlot:
    """The mean of a signal on so many samples before the results of a label, and of the others."""
    curves, upward = dict[str, Points](), Ticks()
    if stretches:
        codes = source_codes(model, [signal.name], stretches.rows)[signal.name]
        groups = {"this label": stretches.classes == label, "others": stretches.classes != label}
        means = {}
        for title, chosen in groups.items():
            ends = stretches.ends[chosen][:: chosen.sum() // MOST_AVERAGED + 1]
            if len(ends):
                index = (ends[:, None] + np.arange(1 - count, 1)).clip(0)
                means[title] = signal.values(codes[index].mean(0)[:, None])
        low, high = _limits(np.array(list(means.values())))
        curves = {title: _line((x - low) / (high - low)) for title, x in means.items()}
        upward = ticks(low, high)
    scale, unit = _time_scale(model.rate, count)
    title = f"The course of {signal.text}, against {unit} to the result"
    return ResponsePlot(title, ticks(-count * scale, 0), upward, curves)


def histogram(feature: NamedFeature, values: NDArray, has_label: NDArray) -> ResponsePlot | None:
    """A feature's values on the results of one label and on the rest, each to its own peak."""
    if feature.labels or not has_label.any() or not np.ptp(values):
        return None
    low, high = np.quantile(values, [0.005, 0.995])
    low, high = _limits(np.array([low, high, np.median(values[has_label])]))
    areas = {}
    for title, some in {"this label": has_label, "others": ~has_label}.items():
        counts = np.histogram(values[some].clip(low, high), BINS, (low, high))[0]
        areas[title] = [(0.0, 0.0), *_steps(counts / max(counts.max(), 1)), (1.0, 0.0)]
    title = {"": "Values", "times": "Ratios"}.get(feature.unit, f"Values in {feature.unit}")
    return ResponsePlot(title, ticks(low, high), areas=areas)


def _time_scale(rate: Fraction | None, samples: int) -> tuple[float, str]:
    """What one sample is on an axis of so many, and the name of that axis's unit."""
    if not rate:
        return 1.0, "samples"
    seconds = 1 / float(rate)
    for factor, unit in ((1, "seconds"), (1e3, "milliseconds")):
        if samples * seconds * factor >= 1:
            return seconds * factor, unit
    return seconds * 1e6, "microseconds"


def _limits(values: NDArray) -> tuple[float, float]:
    margin = float(np.ptp(values)) / 20 or 1.0
    return float(values.min()) - margin, float(values.max()) + margin


def _points(across: NDArray, heights: NDArray) -> Points:
    return list(zip(across.tolist(), heights.tolist(), strict=True))


def _line(heights: NDArray) -> Points:
    """The points of a signal. A long one is drawn by the least and the greatest of each column."""
    if len(heights) > 2 * POINTS:
        edges = np.linspace(0, len(heights), POINTS, endpoint=False).astype(int)
        heights = np.c_[np.minimum.reduceat(heights, edges), np.maximum.reduceat(heights, edges)]
    return _points((np.arange(heights.size) + 0.5) / heights.size, heights.ravel())


def _steps(heights: NDArray) -> Points:
    starts = np.flatnonzero(np.diff(heights, prepend=np.nan) != 0)
    edges = np.append(starts, len(heights)) / len(heights)
    return _points(edges.repeat(2)[1:-1], heights[starts].repeat(2))
