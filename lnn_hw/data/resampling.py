"""Finds the gaps in time stamps, and puts readings on the even steps of another rate."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Unless the rules say otherwise, a pause of so many usual steps is a gap.
GAP_STEPS = 10
# Stamps that fall by so many usual steps start again. A smaller fall is jitter.
RESTART_STEPS = 3
# Readings that come this many times faster than the new rate are filtered, so that none alias.
FILTERED_RATIO = 1.25
# The filter reaches over so many of the new steps on each side.
FILTER_REACH = 10
# A time within this share of a step from a stamp is that stamp, whatever rounding did to it.
SAME_TIME = 1e-3


def usual_step(seconds: NDArray[np.float64]) -> float:
    """The usual time from row to row, or 0 if the stamps never rise."""
    steps = np.diff(seconds)
    rising = steps[steps > 0]
    if not len(rising):
        return 0.0
    if come_in_bursts(seconds):
        return float(rising[rising <= GAP_STEPS * np.quantile(rising, 0.99)].sum()) / len(steps)
    return float(np.median(rising))


def come_in_bursts(seconds: NDArray[np.float64]) -> bool:
    """Whether rows share their stamps or nearly so. Those then tell when the rows arrived."""
    steps = np.diff(seconds)
    steps = steps[steps >= 0]
    if len(steps) < 2:
        return False
    median = np.median(steps)
    if (np.abs(steps - median) < median / 2).mean() >= 0.95:
        return False  # Long runs of even steps are recordings with gaps between them.
    mean = steps[steps <= GAP_STEPS * np.quantile(steps, 0.99)].mean()
    return bool((steps <= mean / 10).mean() > 0.2)


def usual_gap(seconds: NDArray[np.float64]) -> float:
    """The shortest pause that is a gap. Pauses between bursts of rows are none."""
    steps = np.diff(seconds)
    rising = steps[steps > 0]
    if not len(rising):
        return math.inf
    return GAP_STEPS * float(np.quantile(rising, 0.99 if come_in_bursts(seconds) else 0.5))


def stretch_starts(seconds: NDArray[np.float64], longest_gap: float) -> NDArray[np.int64]:
    """The rows that follow a gap, or on which the stamps start again."""
    steps = np.diff(seconds)
    return (
        np.flatnonzero((steps > longest_gap) | (steps < -RESTART_STEPS * usual_step(seconds))) + 1
    )


def steadied(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """The times at which the samples of one stretch were taken, as far as stamps show them."""
    if come_in_bursts(seconds) and seconds[-1] > seconds[0]:
        rows = np.arange(len(seconds))
        slope, start = np.polyfit(rows, seconds - seconds[0], 1)
        return seconds[0] + start + abs(slope) * rows
    return np.maximum.accumulate(seconds)


def is_at_rate(seconds: NDArray[np.float64], rate: float) -> bool:
    """Whether some stamps only jitter about the steps of a rate, and no row was lost."""
    steps = (seconds - seconds[0]) * rate
    return bool(np.ptp(steps - np.arange(len(steps))) < 0.9)


def grid(start: float, end: float, rate: float) -> NDArray[np.float64]:
    return start + np.arange(math.floor((end - start) * rate + SAME_TIME) + 1) / rate


def places_of(times: NDArray[np.float64], seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Where some times lie among the rows that have some stamps, as row numbers with fractions."""
    places = np.interp(times, seconds, np.arange(len(seconds)))
    return np.where(np.abs(places - places.round()) < SAME_TIME, places.round(), places)


def interpolated(
    readings: NDArray[np.float64], places: NDArray[np.float64], ratio: float
) -> NDArray[np.float64]:
    """A signal's values at some places, which lie about `ratio` rows apart."""
    if ratio >= FILTERED_RATIO:
        from scipy import signal

        reach = math.ceil(FILTER_REACH * ratio)
        taps = signal.firwin(2 * reach + 1, 1 / ratio, window=("kaiser", 5.0))
        readings = signal.oaconvolve(np.pad(readings, reach, mode="reflect"), taps, mode="valid")
    return np.interp(places, np.arange(len(readings)), readings)


def resampled_sound(samples: NDArray[np.float64], rate: int, wanted: Fraction) -> NDArray:
    """Evenly spaced samples, with a column for each channel, at another rate."""
    from scipy import signal

    ratio = (wanted / rate).limit_denominator(10_000)
    return signal.resample_poly(samples, ratio.numerator, ratio.denominator, padtype="edge")


def shared_spans(
    first: Sequence[tuple[float, float]], second: Sequence[tuple[float, float]]
) -> list[tuple[float, float]]:
    """The times that lie within one of each of two ordered lists of spans."""
    spans, i, k = [], 0, 0
    while i < len(first) and k < len(second):
        start, end = max(first[i][0], second[k][0]), min(first[i][1], second[k][1])
        if start <= end:
            spans.append((start, end))
        if first[i][1] < second[k][1]:
            i += 1
        else:
            k += 1
    return spans


def bounds(starts: Sequence[int] | NDArray, count: int) -> list[tuple[int, int]]:
    """The first row and the end of each stretch, if stretches start on some of so many rows."""
    return list(pairwise(sorted({0, *map(int, starts), count})))
