"""The inner loops of the search for a trigger, in floating point.

They only steer the search. Whatever is reported comes from the compiled rules.
"""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

kernel = cached_njit(nogil=True, error_model="numpy")
# This keeps a filter's state from decaying into subnormal numbers, which are very slow.
TINY = 1e-20


@kernel
def filter_section(x: NDArray, bounds: NDArray, section: NDArray) -> NDArray:
    """A second-order section that blocks a constant, and is at rest where each piece starts."""
    b0, b1, b2, _, a1, a2 = section
    y = np.empty(len(x), np.float32)
    for piece in range(len(bounds) - 1):
        x1 = x2 = x[bounds[piece]]
        y1 = y2 = 0.0
        for k in range(bounds[piece], bounds[piece + 1]):
            now = b0 * x[k] + b1 * x1 + b2 * x2 + TINY - a2 * y2 - a1 * y1
            x1, x2, y1, y2 = x[k], x1, now, y1
            y[k] = now if abs(now) > 1e-9 else 0.0
    return y


@kernel
def moving_average(x: NDArray, bounds: NDArray, length: int) -> NDArray:
    """The exponential moving average of each piece, as `ema(x over length)` gives it."""
    y, share = np.empty(len(x), np.float32), 1 / length
    for piece in range(len(bounds) - 1):
        mean = np.float64(x[bounds[piece]])
        for k in range(bounds[piece], bounds[piece + 1]):
            mean = (1 - share) * mean + (share * x[k] + TINY)
            y[k] = mean
    return y


@kernel
def find_tops(level: NDArray, bounds: NDArray, decay: int, memory: int) -> tuple[NDArray, NDArray]:
    """The last sample of each run in which `level >= peak(level over decay)`.

    Each has a row with the level, `ema(level over memory)` and `peak(level over memory)`.
    """
    places, count = np.empty(len(level) // 2 + len(bounds), np.int64), 0
    rows = np.empty((len(places), 3), np.float32)
    keep, remember = 1 - 1 / decay, 1 - 1 / memory
    for piece in range(len(bounds) - 1):
        recent = usual = highest = np.float64(level[bounds[piece]])
        rising = False
        for k in range(bounds[piece], bounds[piece + 1]):
            now = np.float64(level[k])
            recent = keep * recent + TINY
            if rising and now < recent:
                places[count] = k - 1
                rows[count, 0], rows[count, 1], rows[count, 2] = level[k - 1], usual, highest
                count += 1
            rising = bool(now >= recent)
            recent = max(recent, now)
            usual = remember * usual + (now / memory + TINY)
            highest = max(remember * highest + TINY, now)
    return places[:count].copy(), rows[:count].copy()


@kernel
def highest_near(places: NDArray, heights: NDArray, marks: NDArray, reach: int) -> NDArray:
    """For each mark, the number of the highest top within `reach` samples of it, or -1."""
    highest = np.full(len(marks), -1)
    firsts = np.searchsorted(places, marks - reach)
    for mark in range(len(marks)):
        top = firsts[mark]
        while top < len(places) and places[top] <= marks[mark] + reach:
            if highest[mark] < 0 or heights[top] > heights[highest[mark]]:
                highest[mark] = top
            top += 1
    return highest


@kernel
def count_events(
    places: NDArray,
    steps: NDArray,
    passes: NDArray,
    wait: int,
    owners: NDArray,
    folds: NDArray,
    weights: NDArray,
    events: NDArray,
    spans: NDArray,
) -> None:
    """Counts the events that some tops give, for every floor at once.

    A top that `passes` is above the floors before its entry in `steps`. It is an event unless
    another that is above the floor follows within `wait` samples. Its weight is added to
    `events[fold]` at the lowest such floor, and is taken off after the highest. The row of `spans`
    for the mark that owns the top is widened to those floors.
    """
    for top in range(len(places)):
        if not passes[top]:
            continue
        lowest, later = 0, top + 1
        while later < len(places) and places[later] - places[top] <= wait and lowest < steps[top]:
            if passes[later]:
                lowest = max(lowest, steps[later])
            later += 1
        if lowest < steps[top]:
            events[folds[top], lowest] += weights[top]
            events[folds[top], steps[top]] -= weights[top]
            mark = owners[top]
            if mark >= 0:
                spans[mark, 0] = min(spans[mark, 0], lowest)
                spans[mark, 1] = max(spans[mark, 1], steps[top])


@kernel
def add_spans(spans: NDArray, folds: NDArray, weights: NDArray, table: NDArray) -> None:
    """Adds each mark's weight to `table[fold]` where its span starts, and takes it off after."""
    for mark in range(len(spans)):
        if spans[mark, 0] < spans[mark, 1]:
            table[folds[mark], spans[mark, 0]] += weights[mark]
            table[folds[mark], spans[mark, 1]] -= weights[mark]
