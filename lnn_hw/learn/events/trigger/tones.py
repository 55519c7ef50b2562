"""Narrow bands in which the marked events stand out, as bursts of a tone do."""

from fractions import Fraction

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import maximum_filter1d
from scipy.signal import find_peaks, peak_widths

from lnn_hw.learn.events.trigger.bands import BandPass
from lnn_hw.learn.events.trigger.excerpt import TriggerExcerpt

# The samples in a frame of the spectrogram, at least and at most.
FRAME = 16, 512
TONES = 3


def tone_bands(excerpt: TriggerExcerpt, column: int, rate: Fraction) -> list[BandPass]:
    """The bands whose greatest power near a mark is furthest above their usual power."""
    gap, x = excerpt.whole.gap(), excerpt.signal(column)
    size = int(np.clip(gap // 8, *FRAME))
    if len(x) < 4 * size:
        return []
    frames = np.diff(x, prepend=x[0])[: len(x) // size * size].reshape(-1, size)
    power = np.square(np.abs(rfft(frames * np.hanning(size).astype(np.float32)))) + 1e-3
    near = maximum_filter1d(power, 2 * min(gap // 4 // size + 1, 16) + 1, axis=0)
    marked = near[(excerpt.places // size).clip(max=len(near) - 1)]
    gains = np.log(marked / np.median(power, 0)).mean(0)
    peaks = find_peaks(gains)[0]
    peaks = peaks[gains[peaks].argsort()[::-1][:TONES]]
    lows, highs = np.array(peak_widths(gains, peaks)[2:]) * float(rate) / size
    return list(filter(None, map(BandPass.between, lows, highs, [rate] * len(peaks))))
