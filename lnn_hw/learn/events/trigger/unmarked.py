"""Finds the events in recordings that have no marks, so that a trigger can be learned from them.

Events stand clear of the noise. So as a threshold rises from the one to the other, the number of
peaks above it hardly changes. The level on which that plateau is widest shows the events best.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.events.trigger.bands import Averages, Band, Change
from lnn_hw.learn.events.trigger.form import BandTerm, Picker, TriggerLevel
from lnn_hw.learn.events.trigger.kernels import find_tops

MOST_READINGS = 1 << 22
# The lengths of event that are tried, in samples.
LENGTHS = 4, 16, 64, 256, 1024, 4096
# A threshold is at least so many times this quantile of the level, which is taken for its noise.
ABOVE_NOISE, NOISE_QUANTILE = 4, 0.3
# Along a plateau, the number of peaks falls by this share.
PLATEAU_FALL = 0.1
# Fewer peaks than this are no plateau, and nor is a ratio of thresholds below this.
LEAST_EVENTS, LEAST_RATIO = 8, 1.25


def clear_events(rows: Rows, columns: Sequence[int]) -> NDArray[np.int64]:
    """The samples on which events peak in the inputs of some `columns`."""
    excerpt = rows.excerpt(MOST_READINGS // len(columns))
    usual = np.median(np.diff(excerpt.bounds()))
    reader, plateaus = _PeakFinder(excerpt), []
    for picker in _pickers(columns, usual):
        heights, noise = reader.peaks(picker)[1:]
        plateaus.append((*_plateau(heights, ABOVE_NOISE * noise), picker))
    worth, floor, picker = max(plateaus, key=lambda plateau: plateau[0])
    if not worth:
        raise LnnError(
            "No events stand out from the noise of these recordings. Mark some in label tracks, "
            "write your own 'decide when', or drop 'labels mark events' if the signal is steady."
        )
    places, heights, _ = _PeakFinder(rows).peaks(picker)
    return places[heights > floor]


def _pickers(columns: Sequence[int], recording: float) -> Iterator[Picker]:
    """Each input alone and a few together, at each length of event that fits in a recording."""
    sets: list[tuple[int, ...]] = [(column,) for column in columns]
    if 1 < len(columns) <= 4:
        sets.append(tuple(columns))
    for length in (n for n in LENGTHS if n <= max(recording / 4, LENGTHS[0])):
        bands = Change(1), Averages(1, length), Averages(max(length // 8, 2), 2 * length)
        for band in bands:
            for column_set in sets:
                level = TriggerLevel(
                    tuple(BandTerm(column, band) for column in column_set), length // 4
                )
                yield Picker(level, 2 * length, 4 * length, 4 * length)


class _PeakFinder:
    """Finds the peaks of levels in some rows, and keeps the last few filtered inputs."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.bounds = rows, rows.bounds()
        self.filtered = lru_cache(4)(self._filtered)

    def _filtered(self, column: int, band: Band) -> NDArray:
        codes = self.rows.codes[:, column]
        return band.filtered((codes - codes[0]).astype(np.float32), self.bounds)

    def peaks(self, picker: Picker) -> tuple[NDArray, NDArray, float]:
        """The places and the heights of all the peaks of a level, and the height of its noise."""
        level = picker.level.values(self.filtered, self.bounds)
        places, tops = find_tops(level, self.bounds, picker.decay, picker.memory)
        recordings = np.searchsorted(self.bounds, places, "right")
        last = (np.diff(places, append=0) > picker.wait) | (np.diff(recordings, append=0) != 0)
        noise = np.quantile(level[:: len(level) // 4096 + 1], NOISE_QUANTILE)
        # Rounding alone can move a quiet input by a code.
        return places[last], tops[last, 0], max(float(noise), 0.5)


def _plateau(heights: NDArray, least: float) -> tuple[float, float]:
    """The worth of the best plateau above the `least` threshold, and a threshold on it.

    Of two that are as wide, the one with more peaks is worth more.
    """
    falling = np.append(np.sort(heights[heights > least])[::-1], least)
    counts = np.arange(LEAST_EVENTS, len(falling))
    if not len(counts):
        return 0, 0
    ratios = falling[((1 - PLATEAU_FALL) * (counts - 1)).astype(np.int64)] / falling[counts]
    worth = np.where(ratios >= LEAST_RATIO, np.log(ratios) * np.log(counts), 0)
    count = counts[worth.argmax()]
    # Some peaks of the noise may lie at the plateau's foot. Peaks are sparsest just above them.
    logs = np.log(falling[int((1 - PLATEAU_FALL) * (count - 1)) : count + 1])
    reach = max(len(logs) // 8, 1)
    sparsest = int((logs[:-reach] - logs[reach:]).argmax())
    return float(worth.max()), float(np.exp((logs[sparsest] + logs[sparsest + reach]) / 2))
