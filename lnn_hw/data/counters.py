"""Tells time stamps, counters and row numbers from readings, whatever they are called."""

import re

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.stamps import epoch_unit, is_time, mostly_rise

# A counter shows itself in so many rows, and one that steps once a recording in so many of those.
LEAST_ROWS, LEAST_RECORDINGS = 20, 8
# A clock that is coarser than the rows shows itself in so many ticks.
LEAST_TICKS = 5
# A counter may wrap, start again or be damaged on this share of its rows.
MOST_FALLS = 0.07
# A column called `time` may hold a duration, but these hold moments and numbers of rows.
_STAMP = re.compile("stamp|date|epoch|unix|millis$|micros$", re.IGNORECASE)
_NUMBERING = re.compile(r"(?i:(^|[\W_])(id|index|idx|row|seq|serial|counter))$|[a-z]I[dD]$")
COUNTS_UP = "it only counts up, like a row number or a time"


def order_only(
    title: str, values: NDArray[np.float64], first: NDArray[np.bool_], stream: bool
) -> str:
    """Why a column tells only where or when a row was recorded, or nothing if it may be a reading.

    `values` are NaN where a cell has none, and `first` marks the rows that start recordings.
    """
    values = np.where(np.abs(values) < 1e30, values, np.nan)
    known, steps = values[np.isfinite(values)], np.diff(values)[~first[1:]]
    steps = steps[np.isfinite(steps)]
    if len(known) < 3 or known.min() == known.max():
        return ""
    if is_time(title) and (epoch_unit(known) or _STAMP.search(title)):
        return "it is a date or a time"
    if is_time(title) and mostly_rise(steps):
        return COUNTS_UP
    if len(known) < LEAST_ROWS:
        return ""
    whole = bool((known == known.round()).all())
    if epoch_unit(known) and np.ptp(known) < known.min() / 10:
        return "it is a date or a time"
    spacings = np.diff(np.sort(known))
    if whole and spacings.all() and ((spacings == 1).all() or _NUMBERING.search(title)):
        return "it numbers the rows"
    if is_time(title) and spacings.all() and _is_steady(spacings):
        return "it is a date or a time"
    if not steps.any():
        starts = np.diff(values[first])
        numbered = len(starts) + 1 >= LEAST_RECORDINGS and (starts > 0).all()
        return "it counts up from one recording to the next" if numbered else ""
    if _counts(steps, whole, stream) or (whole and (steps == -1).all()):
        return COUNTS_UP
    return ""


def _is_steady(rises: NDArray[np.float64]) -> bool:
    usual = np.median(rises)
    return bool((np.abs(rises - usual) <= usual / 2).mean() >= 0.9)


def _counts(steps: NDArray[np.float64], whole: bool, stream: bool) -> bool:
    """Whether some steps are those of a clock or a counter."""
    rising = steps[steps > 0]
    if len(rising) < 3 or (steps < 0).mean() > MOST_FALLS:
        return False
    usual = np.median(rising)
    steady = _is_steady(rising)
    if (steps > 0).all():
        # A table may be sorted by a reading, whose steps are then far from steady.
        return bool(stream or whole or steady)
    if (steps == 0).mean() <= MOST_FALLS:
        return bool(steady or (stream and (steps > 0).mean() > 0.99))
    # A coarse clock ticks by a power of ten, after the same number of rows.
    waits = np.diff(np.flatnonzero(steps > 0))
    regular = (np.abs(waits - np.median(waits)) <= 1).mean() >= 0.75
    decimal = np.isclose(np.log10(usual), np.log10(usual).round())
    return bool(stream and steady and regular and decimal and len(rising) >= LEAST_TICKS)
