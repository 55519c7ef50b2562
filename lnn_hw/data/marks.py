"""Puts the labels of a track on the rows of its recording, and finds the marks of events."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.rows import MARK_LABEL, UNLABELLED, Rows
from lnn_hw.data.tracks import TrackEntry, are_points
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling
from lnn_hw.rules.source import listing

# By default, a mark may be off by this share of the usual gap between marks. Results at random
# times would then find at most about a third of the marks.
GAP_SHARE = 0.2
# However rare the events, it may be off by no more than a person's reaction time, or in a slow
# log by so many samples.
MOST_SECONDS_OFF, MOST_SAMPLES_OFF = 0.5, 25


@dataclass
class Tracking:
    """How label tracks are read, and what was left out in reading them.

    Attributes:
        events: Whether tracks mark events. Otherwise they label spans.
        triggered: Whether the rules find events of their own, so that points can mark those.
        untracked: The recordings that were skipped, since only others have a track.
        outside: The places of the labels that lie outside their recordings.
        contested: The tracks in which spans with different labels overlap.
    """

    events: bool
    triggered: bool = False
    untracked: list[str] = field(default_factory=list)
    outside: list[str] = field(default_factory=list)
    contested: list[str] = field(default_factory=list)

    def settle(self, tracks: Mapping[Path, list[TrackEntry]]) -> None:
        """Decides whether the tracks mark events.

        Points can only mark events, so they are refused where the rules find none.
        """
        if self.events or not are_points([entry for track in tracks.values() for entry in track]):
            return
        if not self.triggered:
            path = next(path for path, entries in tracks.items() if are_points(entries))
            raise LnnError(
                f"{path}: its labels are points, which label no span. If they mark events, give "
                "`init` the option --events, or give the rules the line 'labels mark events'."
            )
        self.events = True

    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.untracked:
            notes.append(
                f"Recordings with no label track are neither learned from nor scored "
                f"({len(self.untracked):,}): {listing(self.untracked, 3)}. "
                "Give an empty track to one in which nothing happens."
            )
        if self.outside:
            notes.append(
                f"Labels that lie beyond the ends of their recordings are left out "
                f"({len(self.outside):,}): {listing(self.outside, 3)}."
            )
        if self.contested:
            notes.append(
                f"Spans with different labels overlap in {listing(self.contested, 3)}. One that "
                "lies within another keeps its label, and other shared samples have none."
            )
        return tuple(notes)


class PlacedTrack:
    """The labels of a track by the rows of its recording, which come block by block.

    Args:
        path: The track's file.
        entries: Its lines.
        values: The label number or the number on each line, or `empty`.
        empty: What a row with no label holds.
        rate: The recording's samples a second.
        stamps: The time of each of its rows in seconds, if it tells them.
        tracking: How tracks are read.
    """

    def __init__(
        self,
        path: Path,
        entries: Sequence[TrackEntry],
        values: NDArray[np.float64],
        empty: float,
        rate: float,
        stamps: NDArray[np.float64] | None,
        tracking: Tracking,
    ) -> None:
        self.path, self.entries, self.empty, self.rate = path, entries, empty, rate
        self.tracking, self.done = tracking, 0
        times = np.array([(entry.start, entry.end) for entry in entries]).reshape(-1, 2)
        starts, ends = _rows_at(times, rate, stamps).T
        ends = np.maximum(ends, starts + 1)
        self.extents = starts, ends
        inside = ends > 0
        starts, ends, values = starts[inside].clip(0), ends[inside], values[inside]
        if tracking.events:
            self.starts, self.ends, self.values = _on_separate_rows(starts, ends, values, empty)
            return
        self.starts, self.ends, self.values, contested = _without_overlaps(
            starts, ends, values, empty
        )
        if contested:
            tracking.contested.append(str(path))

    def next_block(self, count: int) -> tuple[NDArray[np.float64], NDArray[np.int32] | None]:
        """The labels of the next so many rows, and their `Rows.marks` if they mark events."""
        first, self.done = self.done, self.done + count
        labels = np.full(count, float(self.empty))
        if not self.tracking.events:
            for k in np.flatnonzero((self.ends > first) & (self.starts < self.done)):
                labels[max(self.starts[k] - first, 0) : self.ends[k] - first] = self.values[k]
            return labels, None
        here = (self.starts >= first) & (self.starts < self.done)
        marks = np.zeros(count, np.int32)
        marks[self.starts[here] - first] = (self.ends - self.starts)[here].clip(1, 1 << 30)
        labels[self.starts[here] - first] = self.values[here]
        return labels, marks

    def close(self) -> None:
        """Accounts for the labels that no row got. If those are most, the track is refused."""
        starts, ends = self.extents
        outside = list(compress(self.entries, (starts >= self.done) | (ends <= 0)))
        if 2 * len(outside) > len(self.entries):
            raise LnnError(
                f"{self.path}:{outside[-1].line}: {len(outside):,} of its {len(self.entries):,} "
                f"labels, such as this at {outside[-1].start:g} s, lie outside the recording, "
                f"which lasts {self.done / self.rate:g} s. Give the times in seconds from its "
                "start, or correct the rate."
            )
        self.tracking.outside += [f"{self.path.name}:{entry.line}" for entry in outside]


def label_values(
    path: Path, entries: Sequence[TrackEntry], read: cells.Reader, empty: float
) -> NDArray[np.float64]:
    """What each entry's label reads as."""
    values = np.full(len(entries), float(empty))
    for k, entry in enumerate(entries):
        try:
            if entry.label:
                values[k] = read(entry.label)
        except cells.CellError as error:
            raise LnnError(f"{path}:{entry.line}: {error}") from None
    return values


def _rows_at(times: NDArray, rate: float, stamps: NDArray | None) -> NDArray[np.int64]:
    """The nearest row to each time. Stamps tell it even where a logger drifts or loses rows."""
    if stamps is None:
        return np.rint(times.clip(-1e15 / rate, 1e15 / rate) * rate).astype(np.int64)
    first, last = stamps[0], stamps[-1] + 1 / rate
    by_the_clock = ((times >= first) & (times <= last)).all() and (times > last - first).any()
    since_start = times - first if by_the_clock else times
    row_times = np.r_[-1 / rate, stamps - first, last - first]
    return np.rint(np.interp(since_start, row_times, np.arange(-1, len(stamps) + 1))).astype(
        np.int64
    )


def _is_empty(values: NDArray, empty: float) -> NDArray[np.bool_]:
    return np.isnan(values) | (values == empty)


def _on_separate_rows(
    starts: NDArray, ends: NDArray, values: NDArray, empty: float
) -> tuple[NDArray, NDArray, NDArray]:
    """Marks that each start on a row of their own.

    Those on one row are one event, unless they have different labels. Then each later one moves
    on by a row, so that all are counted.
    """
    labelled = ~_is_empty(values, empty)
    is_needed = labelled | ~np.isin(starts, starts[labelled])
    keys = np.c_[starts, np.where(labelled, values, 0)][is_needed]
    chosen = np.flatnonzero(is_needed)[np.unique(keys, axis=0, return_index=True)[1]]
    turn = np.arange(len(chosen))
    moved = np.maximum.accumulate(starts[chosen] - turn) + turn
    return moved, np.maximum(ends[chosen], moved + 1), values[chosen]


def _without_overlaps(
    starts: NDArray, ends: NDArray, values: NDArray, empty: float
) -> tuple[NDArray, NDArray, NDArray, bool]:
    """Spans that do not overlap, and whether any with different labels did.

    Where several cover a row, those that hold another one yield to it. If the rest disagree, the
    row has no label.
    """
    edges = np.unique(np.r_[starts, ends])
    covering: list[list[int]] = [[] for _ in edges[1:]]
    for span, pieces in enumerate(map(range, edges.searchsorted(starts), edges.searchsorted(ends))):
        for piece in pieces:
            covering[piece].append(span)
    labels, contested = np.full(len(covering), float(empty)), False
    for piece, spans in enumerate(covering):
        if len(spans) == 1:
            labels[piece] = values[spans[0]]
            continue
        first, last = starts[spans], ends[spans]
        holds = (first[:, None] <= first) & (last[:, None] >= last)
        innermost = np.unique(values[spans][~(holds & ~holds.T).any(1)])
        if len(innermost) == 1:
            labels[piece] = innermost[0]
        contested |= len(np.unique(values[spans])) > 1
    return edges[:-1], edges[1:], labels, contested


def label_runs(rows: Rows, names: Sequence[str]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The first row and the length of each run of rows that have the same labels, and have some."""
    changes, any_label = np.zeros(len(rows) + 1, bool), np.zeros(len(rows), bool)
    changes[rows.bounds()] = True
    for name in names:
        labels, has_label = rows.targets[name], rows.known(name)
        changes[1:-1] |= (labels[1:] != labels[:-1]) & (has_label[1:] | has_label[:-1])
        any_label |= has_label
    edges = np.flatnonzero(changes)
    labelled = any_label[edges[:-1]]
    return edges[:-1][labelled], np.diff(edges)[labelled]


def with_marks(rows: Rows, names: Sequence[str], place: str) -> Rows:
    """Rows in which each run of labels, of the outputs with some `names`, marks one event.

    If every recording has one label throughout, as from its folder, nothing is marked.
    """
    starts, lengths = label_runs(rows, names)
    if rows.marks is None and lengths.sum() == len(rows):
        if len(starts) == len(rows.bounds()) - 1:
            return rows
        raise LnnError(
            f"{place}: every row has a label, so nothing shows where the events are. Empty the "
            "cells between events, or do without --events and 'labels mark events'."
        )
    marks = np.zeros(len(rows), np.int32) if rows.marks is None else rows.marks.copy()
    unmarked = marks[starts] == 0
    marks[starts[unmarked]] = lengths[unmarked]
    targets = dict(rows.targets)
    for name in names:
        if targets[name].dtype.kind == "f":
            targets[name] = np.where(marks > 0, targets[name], np.nan)
        else:
            targets[name] = np.where(marks > 0, targets[name].astype(MARK_LABEL), UNLABELLED)
    return replace(rows, targets=targets, marks=marks)


def default_tolerance(rows: Rows) -> int:
    """By how many samples a mark may be early or late, where the rules do not say.

    It follows from the marks alone, so no model's results can widen it.
    """
    places = rows.mark_places()
    recordings = np.searchsorted(rows.bounds(), places, "right")
    gaps = np.diff(places)[np.diff(recordings) == 0]
    usual = len(rows) / max(len(places), 1)
    if len(gaps) and 2 * len(gaps) >= len(places):
        usual = float(np.median(gaps))
    rate = float(rows.rate or 0)
    samples = min(GAP_SHARE * usual, max(MOST_SECONDS_OFF * rate, MOST_SAMPLES_OFF))
    if rate:  # A round time reads best in a draft.
        seconds = Fraction(samples / rate)
        samples = float(spelling.shortest(seconds, seconds / 20)) * rate
    return max(round(samples), 1)
