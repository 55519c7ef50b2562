"""Finds where an event lies in the samples before its result. No label is looked at."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.proposals import EventExtent, Stretch

# The mean profile is taken of at most so many events and readings.
MOST_EVENTS, MOST_READINGS = 1000, 4_000_000
# The core lies above the first of these shares of the profile's peak, and the whole event above
# the second. Both are measured from the profile's floor.
CORE_SHARE, WHOLE_SHARE = 0.4, 0.04
SHORTEST_CORE = 8
# A faint forerunner or tail may tell more than the core does, so these are at least so many cores.
LEAD_CORES, TAIL_CORES = 3, 4


def snippet_index(rows: Rows, places: NDArray, length: int) -> NDArray[np.int64]:
    """For each place, the numbers of the samples that end there, the oldest first.

    Before its recording began, a reading has its first value, as it has on the chip.
    """
    starts = places - ages_at(rows, places)
    return np.maximum(places[:, None] + np.arange(1 - length, 1), starts[:, None])


def ages_at(rows: Rows, places: NDArray) -> NDArray[np.int64]:
    """How many samples of its recording precede each place."""
    bounds = rows.bounds()
    return places - bounds[np.searchsorted(bounds, places, "right") - 1]


def find_extent(
    rows: Rows, columns: list[int], places: NDArray, horizon: int, contrast: float
) -> EventExtent | None:
    """The extent of what happens in the `horizon` samples that end on each of some `places`.

    It is None unless the inputs are `contrast` times more active at one place than at rest.
    """
    if not columns or horizon < 2 * SHORTEST_CORE:
        return None
    most = max(min(MOST_EVENTS, MOST_READINGS // (horizon * len(columns))), 16)
    index = snippet_index(rows, places[:: len(places) // most + 1], horizon)
    profile = _profile(rows.codes[index[..., None], columns].astype(np.float32))[::-1]
    peak, floor = int(profile.argmax()), float(np.quantile(profile, 0.1))
    if profile[peak] <= contrast * floor:
        return None
    excess = (profile - floor) / (profile[peak] - floor)
    core = _widened(_around(excess >= CORE_SHARE, peak), SHORTEST_CORE, Stretch(0, horizon))
    active = _around(uniform_filter1d(excess, core.length) >= WHOLE_SHARE, peak)
    lag = max(min(active.lag, core.lag - TAIL_CORES * core.length), 0)
    reach = min(max(active.reach, core.reach + LEAD_CORES * core.length), horizon)
    return EventExtent(core, Stretch(lag, reach - lag))


def _profile(snippets: NDArray) -> NDArray:
    """How far the inputs lie from their rest and how fast they move, by sample.

    Each event counts alike, however strong. An input counts by how active it is in events.
    """
    profile = np.zeros(snippets.shape[1])
    away = snippets - np.median(snippets, axis=1, keepdims=True)
    for activity in np.abs(away), np.abs(np.diff(snippets, axis=1, prepend=snippets[:, 1:2])):
        # Rounding alone moves an input by about half a code.
        activity = (activity / (np.quantile(activity.mean(axis=0), 0.1, axis=0) + 0.5)).sum(axis=2)
        profile += (activity / (activity.mean(axis=1, keepdims=True) + 1e-9)).mean(axis=0)
    return uniform_filter1d(profile, max(len(profile) // 128, 1))


def _around(marked: NDArray[np.bool_], peak: int) -> Stretch:
    """The run of marked lags that holds the peak."""
    gaps = np.flatnonzero(~marked)
    lag = int(gaps[gaps < peak].max(initial=-1)) + 1
    return Stretch(lag, int(gaps[gaps > peak].min(initial=len(marked))) - lag)


def _widened(stretch: Stretch, least: int, within: Stretch) -> Stretch:
    """A stretch about half as long again, since events differ in their place and width."""
    length = min(max(-(-3 * stretch.length // 16) * 8, least), within.length)
    lag = stretch.lag - (length - stretch.length) // 2
    return Stretch(min(max(lag, within.lag), within.reach - length), length)
