"""Reads the samples that kernels filter, and finds the frequencies at which labels differ."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.kernels import NamedKernel, TellingLobes
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.sampling import stratified
from lnn_hw.model.network import Model

# Spectra are taken of so many results, and of at most so many samples before each.
MOST_STRETCHES, LONGEST = 400, 1 << 14


def stretch_starts(rows: Rows, samples: NDArray) -> NDArray[np.int64]:
    """The first sample of the clip or block of each result."""
    bounds = rows.bounds()
    recordings = bounds[np.searchsorted(bounds, samples, "right") - 1]
    return np.maximum(recordings, np.r_[0, samples + 1][:-1])


def source_codes(model: Model, names: Iterable[str], rows: Rows) -> dict[str, NDArray]:
    """The codes of some inputs or units on every sample."""
    columns, wanted = {field.name: k for k, field in enumerate(model.inputs)}, dict.fromkeys(names)
    by_name = {name: rows.codes[:, columns[name]] for name in wanted if name in columns}
    if others := [name for name in wanted if name not in columns]:
        always = replace(model.graph, due=None, trigger=None, pacing=None)
        codes = decisions(always, rows.codes, rows.first, signals=others)[1]
        by_name |= zip(others, codes.T, strict=True)
    return by_name


def telling_lobes(
    model: Model,
    features: Sequence[NamedKernel],
    rows: Rows,
    starts: NDArray,
    ends: NDArray,
    classes: NDArray,
) -> dict[str, TellingLobes]:
    """For each kernel on waveforms, where it passes what sets the labels' spectra apart."""
    kernels = [feature.kernel for feature in features if feature.kernel.reads_waves]
    steps = {x.name: x.step for kernel in kernels for x in kernel.sources}
    if not kernels:
        return {}
    chosen = stratified(classes, MOST_STRETCHES, np.random.default_rng(0))
    ends, classes = ends[chosen] + 1, classes[chosen]
    starts = np.maximum(starts[chosen], ends - LONGEST)
    size = 1 << max(int((ends - starts).max() - 1).bit_length(), 9)
    grid, labels, totals = np.fft.rfftfreq(size), np.unique(classes).tolist(), {}
    for name, codes in source_codes(model, steps, rows).items():
        centre = codes.mean()
        powers = np.array(
            [_power(codes[a:b] - centre, size) for a, b in zip(starts, ends, strict=True)]
        )
        means = [powers[classes == label].mean(0) for label in labels]
        totals[name] = np.cumsum(means, axis=1) * steps[name] ** 2
    by_kernel = {}
    for kernel in kernels:
        # Each frequency of the kernel's own grid gets all the power that is nearest to it.
        edges = kernel.frequencies + kernel.frequencies[1] / 2
        below = [[np.interp(edges, grid, row) for row in totals[x.name]] for x in kernel.sources]
        spectra = zip(labels, np.diff(below, prepend=0).swapaxes(0, 1), strict=True)
        by_kernel[kernel.unit.name] = kernel.telling_lobes(dict(spectra))
    return by_kernel


def _power(samples: NDArray, size: int) -> NDArray:
    """The window is nearly flat, since a clip's burst may lie at either end."""
    window = np.hanning(len(samples) + 2)[1:-1] ** 0.25
    return np.abs(np.fft.rfft(samples * window, size)) ** 2 / len(samples)
