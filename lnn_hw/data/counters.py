"""Tells time stamps, counters and row numbers from readings, whatever they are called."""

import re

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.stamps import epoch_unit, is_time, mostly_rise

# It takes this many rows to recognise a counter, or this many recordings if it steps once in each.
LEAST_ROWS, LEAST_RECORDINGS = 20, 8
# It takes this many ticks to recognise a clock that ticks less often than the rows come.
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
    """Returns why a column only tells the order of the rows, or "" if it may be a reading.

    `values` are NaN where a cell has none, and `first` marks the rows that start recordings.
    """
    values = np.where(np.abs(values) < 1e30, values, np.nan)
    finite, steps = values[np.isfinite(values)], np.diff(values)[~first[1:]]
    steps = steps[np.isfinite(steps)]
    if len(finite) < 3 or finite.min() == finite.max():
        return ""
    if is_time(title) and (epoch_unit(finite) or _STAMP.search(title)):
        return "it is a date or a time"
    if is_time(title) and mostly_rise(steps):
        return COUNTS_UP
    if len(finite) < LEAST_ROWS:
        return ""
    are_integers = bool((finite == finite.round()).all())
    if epoch_unit(finite) and np.ptp(finite) < finite.min() / 10:
        return "it is a date or a time"
    spacings = np.diff(np.sort(finite))
    if are_integers and spacings.all() and ((spacings == 1).all() or _NUMBERING.search(title)):
        return "it numbers the rows"
    if is_time(title) and spacings.all() and _is_steady(spacings):
        return "it is a date or a time"
    if not steps.any():
        starts = np.diff(values[first])
        numbered = len(starts) + 1 >= LEAST_RECORDINGS and (starts > 0).all()
        return "it counts up from one recording to the next" if numbered else ""
    if _counts(steps, are_integers, stream) or (are_integers and (steps == -1).all()):
        return COUNTS_UP
    return ""


def _is_steady(rises: NDArray[np.float64]) -> bool:
    usual = np.median(rises)
    return bool((np.abs(rises - usual) <= usual / 2).mean() >= 0.9)


def _counts(steps: NDArray[np.float64], are_integers: bool, stream: bool) -> bool:
    """Whether some steps are those of a clock or a counter."""
    rising = steps[steps > 0]
    if len(rising) < 3 or (steps < 0).mean() > MOST_FALLS:
        return False
    usual = np.median(rising)
    steady = _is_steady(rising)
    if (steps > 0).all():
        # A table may be sorted by a reading, whose steps are then far from steady.
        return bool(stream or are_integers or steady)
    if (steps == 0).mean() <= MOST_FALLS:
        return bool(steady or (stream and (steps > 0).mean() > 0.99))
    # A coarse clock ticks by a power of ten, after the same number of rows.
    waits = np.diff(np.flatnonzero(steps > 0))
    regular = (np.abs(waits - np.median(waits)) <= 1).mean() >= 0.75
    decimal = np.isclose(np.log10(usual), np.log10(usual).round())
    return bool(stream and steady and regular and decimal and len(rising) >= LEAST_TICKS)
