"""Rows as the model sees them."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

UNLABELLED = NO_GROUP = -1
# Few of the samples around marks have a label, so a narrow type saves much memory.
MARK_LABEL = np.int16
# An excerpt's pieces are at least so many blocks and rows long, so that windows fill.
PIECE_BLOCKS, PIECE_ROWS = 64, 1 << 14


def piece_rows(block: int) -> int:
    """The length of each piece of an excerpt, in which a result is due on every `block` rows."""
    return block * max(PIECE_BLOCKS, PIECE_ROWS // block)


def has_label(targets: NDArray) -> NDArray[np.bool_]:
    """Which of an output's targets are not empty."""
    return ~np.isnan(targets) if targets.dtype.kind == "f" else targets != UNLABELLED


@dataclass(frozen=True)
class Rows:
    """A table or a stream as the model sees it: input codes, targets, and where recordings start.

    `codes` has a column for each input, in declared order, and the rows in the file's order.

    `targets` maps an output's name to its label numbers, or to floats in a number's own unit. It
    is empty for rows with no labels. In a stream, a row may lack its label, which is then
    `UNLABELLED`, or NaN for a number. `first` is true where a recording starts, if files or a
    column mark them, and `names` holds the name of each. `clamped` counts the readings of each
    input that lay outside its range. `readings`, where they were asked for, are the inputs before
    rounding and clamping.

    `groups` holds the number of each row's person, machine or day, and `group_names` the name of
    each number. It is None where none are declared or none can be read. Training rows all have one,
    and other rows may have `NO_GROUP`. `notes` say how the recordings were understood.
    `rate` is the samples a second, where the rules or the recordings tell it.

    Where labels mark events, `marks` holds the length of the mark that starts on each row: 1 for a
    point, and 0 for none. A mark's label is on that row alone, and may be empty. `marks` is None
    where nothing is marked, as when each recording has its folder's label.
    """

    codes: NDArray[np.int64]
    targets: dict[str, NDArray]
    first: NDArray[np.bool_] | None = None
    clamped: dict[str, int] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    readings: NDArray[np.float64] | None = None
    groups: NDArray[np.int32] | None = None
    group_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rate: Fraction | None = None
    marks: NDArray[np.int32] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, index: NDArray | slice) -> "Rows":
        """Some of the rows. Compute any windows before this, since it breaks up the stream."""
        targets = {
            name: y[index].astype(np.int64) if y.dtype == MARK_LABEL else y[index]
            for name, y in self.targets.items()
        }
        readings = None if self.readings is None else self.readings[index]
        groups = None if self.groups is None else self.groups[index]
        marks = None if self.marks is None else self.marks[index]
        rows = replace(self, codes=self.codes[index], targets=targets, readings=readings)
        rows = replace(rows, groups=groups, marks=marks)
        if self.first is None:
            return rows
        recordings = self.recordings()[index]
        first = np.ones(len(recordings), bool)
        first[1:] = recordings[1:] != recordings[:-1]
        names = tuple(self.names[k] for k in recordings[first]) if self.names else ()
        return replace(rows, first=first, names=names)

    def excerpt(self, most: int, block: int = 1) -> "Rows":
        """About `most` rows from all over a stream, in recordings of whole `block`s."""
        return self if len(self) <= most else self.in_pieces(*self.excerpt_index(most, block))

    def excerpt_index(self, most: int, block: int = 1) -> tuple[NDArray, NDArray[np.bool_]]:
        """The numbers of the rows of an excerpt, and which of those start a piece."""
        if len(self) <= most:
            first = np.zeros(len(self), bool)
            first[self.bounds()[:-1][: len(self)]] = True
            return np.arange(len(self)), first
        piece = piece_rows(block)
        starts = np.concatenate([np.arange(a, b, piece) for a, b in pairwise(self.bounds())])
        chosen = np.diff(np.arange(len(starts)) * most // len(self), prepend=-1) > 0
        for y in self.targets.values():
            if y.dtype.kind != "f":  # No label is lost, however rare.
                changes = np.append(0, np.flatnonzero(y[1:] != y[:-1]) + 1)
                firsts = changes[np.unique(y[changes], return_index=True)[1]]
                chosen[np.searchsorted(starts, firsts, "right") - 1] = True
        lengths = np.diff(starts, append=len(self))
        index = np.flatnonzero(chosen.repeat(lengths))
        first = np.zeros(len(index), bool)
        first[lengths[chosen].cumsum() - lengths[chosen]] = True
        return index, first

    def in_pieces(self, index: NDArray, first: NDArray[np.bool_]) -> "Rows":
        """Some rows as streams that start where `first` is true, each named after its recording."""
        recordings = np.searchsorted(self.bounds(), index[first], "right") - 1
        names = tuple(self.names[k] if self.names else str(k + 1) for k in recordings)
        return replace(replace(self, first=None).take(index), first=first, names=names)

    def known(self, output: str) -> NDArray[np.bool_]:
        """The rows that have a label for an output. No others are learned from or scored."""
        return has_label(self.targets[output])

    def mark_places(self) -> NDArray[np.int64]:
        """The row on which each mark starts."""
        return np.flatnonzero(() if self.marks is None else self.marks)

    def due(self, every: int) -> NDArray[np.bool_]:
        """The rows that give a result, if one is due on `every` so many."""
        return self.ages() % every == every - 1

    def ages(self, before: int = 0) -> NDArray[np.int64]:
        """How many samples of its stream precede each row, if `before` precede the first."""
        if self.first is None:
            return np.arange(before, before + len(self))
        # Summing the steps in place needs only one array, which matters in a long stream.
        steps, starts = np.ones(len(self), np.int64), np.flatnonzero(self.first)
        steps[:1] = before
        steps[starts] -= np.diff(starts, prepend=-before)
        return np.cumsum(steps, out=steps)

    def bounds(self) -> NDArray[np.int64]:
        """The first row of each recording, and then the number of rows."""
        later = np.flatnonzero([] if self.first is None else self.first[1:]) + 1
        return np.array([0, *later, len(self)], np.int64)

    def recordings(self) -> NDArray[np.int32]:
        """The number of each row's recording, from 0."""
        lengths = np.diff(self.bounds())
        return np.arange(len(lengths), dtype=np.int32).repeat(lengths)

    def origins(self) -> NDArray[np.int32]:
        """Returns each row's recording number, which an excerpt's pieces of a recording share."""
        if not self.names:
            return self.recordings()
        changes = [False, *(a != b for a, b in pairwise(self.names))]
        return np.cumsum(changes, dtype=np.int32)[self.recordings()]

    def last(self) -> NDArray[np.bool_]:
        """The rows that end a recording."""
        last = np.zeros(len(self), bool)
        last[self.bounds()[1:][: len(self)] - 1] = True
        return last
