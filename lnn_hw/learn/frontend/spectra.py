"""The spectra of blocks of samples, by label."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows

MOST_BLOCKS = 2000


@dataclass(frozen=True)
class Spectra:
    """The power spectra of some blocks of one input.

    `power` has a row for each block, which ends on that of `rows`. The first bin is left out.
    """

    frequencies: NDArray[np.floating]
    power: NDArray[np.float64]
    rows: NDArray[np.int64]


def spectra(rows: Rows, column: int, length: int, rate: float, wanted: NDArray) -> Spectra:
    """The spectra of blocks spread evenly over the `wanted` rows, in squared codes a hertz."""
    bounds = rows.bounds()
    ends = [np.arange(a + length - 1, b, length) for a, b in pairwise(bounds)]
    last = np.concatenate(ends)
    last = last[wanted[last]]
    last = last[:: len(last) // MOST_BLOCKS + 1]
    blocks = rows.codes[last[:, None] + np.arange(1 - length, 1), column].astype(float)
    window = np.hanning(length + 1)[:-1]
    bins = np.fft.rfft((blocks - blocks.mean(axis=1, keepdims=True)) * window)[:, 1:]
    # Rounding to codes leaves this much noise, so silence has a level too.
    power = (np.abs(bins) ** 2 / (window @ window) + 1 / 12) * 2 / rate
    return Spectra(np.fft.rfftfreq(length, 1 / rate)[1:], power, last)


def is_slow(codes: NDArray, period: int) -> bool:
    """Whether the means of so many samples at a time keep most of an input's variance."""
    means = codes[: len(codes) // period * period].reshape(-1, period).mean(1)
    return bool(2 * means.var() >= codes.var())


def telling_bands(blocks: Spectra, targets: NDArray, count: int) -> list[tuple[float, float]]:
    """The peaks of the share of each bin's variance that the targets explain, as bands."""
    from scipy.signal import find_peaks, peak_widths

    if len(targets) < 2:
        return []
    levels = np.log(blocks.power)
    levels -= levels.mean(axis=0)
    if targets.dtype.kind == "f":
        basis = (targets - targets.mean())[:, None]
    else:
        basis = (targets[:, None] == np.unique(targets)).astype(float)
    basis /= np.maximum(np.linalg.norm(basis, axis=0), 1e-12)
    shares = np.square(basis.T @ levels).sum(axis=0) / (np.square(levels).sum(axis=0) + 1e-12)
    shares = np.pad(shares, 1)
    peaks, about = find_peaks(shares, prominence=0.05)
    peaks = peaks[np.argsort(-about["prominences"])[:count]]
    _, _, left, right = peak_widths(shares, peaks)
    step = blocks.frequencies[0]
    return [(low * step, high * step) for low, high in zip(left, right, strict=True)]
