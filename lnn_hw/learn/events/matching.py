"""Pairs the marks of events with the results of a model, one to one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.marks import default_tolerance
from lnn_hw.data.rows import Rows
from lnn_hw.rules.theory import Theory

# A mark's result is looked for among so many that follow it, and for up to so many marks.
FOLLOWING_RESULTS, SAMPLED_MARKS = 4, 4000
# Where events come steadily, a whole period more fits as well. So the shortest delay wins that
# has this share of the best one's support.
NEARLY_AS_GOOD = 0.9
# Recordings are set this many samples apart, so that no pair can span two.
_APART = 1 << 40


@dataclass(frozen=True)
class Pairing:
    """The pairs of marks and results, and those of each that are left over.

    All are the numbers of their samples, in the order of time. `marks[k]` is paired with
    `results[k]`. The `missed` marks and the `false` results have no partner. Marks with an empty
    label take part like any other, so a result near one is not false.
    """

    marks: NDArray[np.int64]
    results: NDArray[np.int64]
    missed: NDArray[np.int64]
    false: NDArray[np.int64]


def tolerance_of(theory: Theory, rows: Rows) -> int:
    """By how many samples a mark may be off: as the rules say, or else as the marks suggest."""
    stated = theory.conventions.mark_tolerance
    return default_tolerance(rows) if stated is None else stated


def match(rows: Rows, results: NDArray, delay: int, tolerance: int) -> Pairing:
    """Pairs the marks of some rows with the sample numbers of some `results`, which must rise.

    A result stands for the time `delay` samples before it. It can pair with a mark of its own
    recording if that time is within `tolerance` samples of the mark's point or span.
    """
    marks, results = rows.mark_places(), np.asarray(results, np.int64)
    assert rows.marks is not None
    starts, times = on_one_line(rows, marks), on_one_line(rows, results) - delay
    lengths = rows.marks[marks].astype(np.int64)
    paired, partners = nearest_pairs(starts, times, tolerance, lengths - 1 + tolerance)
    # Two close events that are both marked late must not trade their labels. Putting the pairs
    # of points in order never takes one beyond the tolerance.
    points = lengths[paired] == 1
    partners[points] = np.sort(partners[points])
    order = np.argsort(partners)
    missed, false = np.delete(marks, paired), np.delete(results, partners)
    return Pairing(marks[paired[order]], results[partners[order]], missed, false)


def nearest_pairs(
    starts: NDArray, times: NDArray, before: NDArray | int, after: NDArray | int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The numbers of the `starts` that get one of the `times`, and the numbers of those times.

    Both must rise. A time may lie up to `before` ahead of its start, or up to `after` behind it.
    Each start claims the nearest free time, the nearest claim wins, and the others try again.
    """
    before, after = np.broadcast_to(before, len(starts)), np.broadcast_to(after, len(starts))
    partners, taken = np.full(len(starts), -1), np.zeros(len(times), bool)
    waiting = np.arange(len(starts))
    while len(waiting) and len(free := np.flatnonzero(~taken)):
        following = np.searchsorted(times[free], starts[waiting])
        sides = free[np.clip([following - 1, following], 0, len(free) - 1)]
        offsets = times[sides] - starts[waiting]
        allowed = (offsets >= -before[waiting]) & (offsets <= after[waiting])
        distances = np.where(allowed, np.abs(offsets), np.inf)
        hopeful = allowed.any(0)
        claims = np.take_along_axis(sides, distances.argmin(0)[None], 0)[0][hopeful]
        waiting, order = waiting[hopeful], np.argsort(distances.min(0)[hopeful], kind="stable")
        claimed, winners = np.unique(claims[order], return_index=True)
        partners[waiting[order[winners]]], taken[claimed] = claimed, True
        waiting = waiting[partners[waiting] < 0]
    paired = np.flatnonzero(partners >= 0)
    return paired, partners[paired]


def find_delay(rows: Rows, results: NDArray, tolerance: int) -> int:
    """The usual number of samples from the start of a mark to its result."""
    marks = rows.mark_places()
    starts = on_one_line(rows, marks[:: len(marks) // SAMPLED_MARKS + 1])
    times = on_one_line(rows, np.asarray(results, np.int64))
    near = np.searchsorted(times, starts - tolerance)[:, None] + np.arange(FOLLOWING_RESULTS)
    exists = near < len(times)
    offsets = np.sort(times[near[exists]] - np.broadcast_to(starts[:, None], near.shape)[exists])
    if not len(offsets := offsets[offsets < _APART // 2]):
        return 0
    # Offsets that agree closely count for more than those that are merely within the tolerance.
    support = sum(
        np.searchsorted(offsets, offsets + reach, "right")
        - np.searchsorted(offsets, offsets - reach)
        for reach in (tolerance // 4, tolerance // 2, tolerance)
    )
    rough = int(offsets[np.argmax(support >= NEARLY_AS_GOOD * np.max(support))])
    pairing = match(rows, results, rough, tolerance)
    return round(float(np.median(pairing.results - pairing.marks)))


def on_one_line(rows: Rows, places: NDArray) -> NDArray[np.int64]:
    """Sample numbers on a line of time along which the recordings lie far apart."""
    return places + np.searchsorted(rows.bounds(), places, "right") * _APART
