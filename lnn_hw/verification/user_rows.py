"""Turns the user's rows into streams, and finds those in which each rule decides."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.state import Past
from lnn_hw.verification.cases import CODES, DECIDING, FURTHER, ROWS, Case
from lnn_hw.verification.search import WitnessSearch, differing
from lnn_hw.verification.subject import Streams, Subject

# A rule that decides often is replayed at this many separate places in the rows.
PLACES = 16
# The rows are searched this many at a time.
PART = 1 << 16


class _DecidedRow(NamedTuple):
    """A row whose result a goal decides, with the number of that goal."""

    goal: int
    row: int


def pieces(subject: Subject, rows: Rows, length: int, most: int) -> Case:
    """Cuts rows into streams of one length, where possible at the starts of recordings.

    If there are more than `most` streams, it returns an even spread of them.
    """
    marks = np.append(np.flatnonzero([] if rows.first is None else rows.first), len(rows))
    starts = [0]
    while starts[-1] < len(rows):
        latest = marks[max(int(np.searchsorted(marks, starts[-1] + length, "right")) - 1, 0)]
        end = starts[-1] + length
        starts.append(int(latest) if starts[-1] < latest <= end else end)
    chosen = np.unique(np.linspace(0, len(starts) - 2, most).round().astype(int))
    streams = _streams(subject, rows, np.array(starts)[chosen], length)
    return Case(ROWS, streams, sizes=np.diff(starts)[chosen])


def deciding(
    search: WitnessSearch, numbers: Sequence[int], rows: Rows, length: int, longest: int, spare: int
) -> tuple[list[Case], set[int]]:
    """Returns stretches of the rows in which some goals decide, and the goals that did.

    Each stretch has `length` samples, or starts as much earlier as its goal needs. Every goal gets
    one, however long. There are up to `spare` further ones, of up to `longest` samples.
    """
    subject, bounds = search.subject, rows.bounds()
    stride, cases, shown = subject.graph.stride or 1, list[Case](), set[int]()
    places, size = _places(search, numbers, rows, length), length
    while places:
        # The stretches that decide, each as its kind and its end, by its start.
        stretches: dict[int, tuple[str, int]] = {}
        failed, room = [], CODES // (4 * size * len(subject.tops))
        for place in places:
            if place.goal in shown and (min(spare, room) <= 0 or size > longest):
                continue
            recording = np.searchsorted(bounds, place.row, "right")
            first, last = bounds[recording - 1 : recording + 1].tolist()
            end = min(place.row + 1 + max(length // 2, size // 16), last)
            # Blocks are counted from the start of the recording.
            start = first + stride * -(-max(end - size - first, 0) // stride)
            stream = _streams(subject, rows, np.array([start]), max(end - start, 1))
            if place.row - start not in search.decided(place.goal, stream):
                if start > first:
                    failed.append(place)
                continue
            kind, other_end = stretches.get(start, (FURTHER, end))
            if place.goal in shown:
                spare, room = spare - 1, room - 1
            else:
                kind = DECIDING
                shown.add(place.goal)
            stretches[start] = kind, max(end, other_end)
        cases += _cases(subject, rows, stretches, length)
        places, size = failed, 2 * size
    return cases, shown


def _cases(
    subject: Subject, rows: Rows, stretches: dict[int, tuple[str, int]], least: int
) -> Iterator[Case]:
    """Yields the stretches as cases of one length, which share a round of the bulk simulator."""
    length = max([least, *(end - start for start, (_, end) in stretches.items())])
    for kind in DECIDING, FURTHER:
        if spans := [
            (start, end) for start, (stretch_kind, end) in stretches.items() if stretch_kind == kind
        ]:
            starts, ends = np.array(spans).T
            yield Case(kind, _streams(subject, rows, starts, length), sizes=ends - starts)


def _streams(subject: Subject, rows: Rows, starts: NDArray, length: int) -> Streams:
    """Returns `length` rows from each start. The last row is repeated where the rows run out."""
    index = (starts[:, None] + np.arange(length)).clip(0, len(rows) - 1)
    streams = subject.completed(rows.codes[index])
    if subject.framed:
        streams[..., -1] |= index == len(rows) - 1
        if rows.first is not None:
            streams[..., -1] |= rows.first[(index + 1).clip(0, len(rows) - 1)]
    return streams


def _places(
    search: WitnessSearch, numbers: Sequence[int], rows: Rows, apart: int
) -> list[_DecidedRow]:
    """Returns rows at least `apart` apart at which each goal decides, in the whole recordings.

    The first row of every goal comes before the second row of any.
    """
    subject, last = search.subject, rows.last()
    first = np.zeros(len(rows), bool) if rows.first is None else rows.first
    rows_by_goal: dict[int, list[int]] = {number: [] for number in numbers}
    pasts: dict[int | None, Past] = {number: {} for number in (None, *numbers)}
    for start in range(0, len(rows), PART):
        if not (wanted := [number for number in numbers if len(rows_by_goal[number]) < PLACES]):
            break
        part = slice(start, start + PART)
        stream, ends = subject.completed(rows.codes[None, part]), last[part] & subject.framed
        if subject.framed:
            stream[0, :, -1] = ends
        sound = decisions(subject.graph, stream[0], first[part], pasts[None], ends)
        for number in wanted:
            goal = search.goals[number]
            if goal.label:
                decided = sound[0][sound[1][:, goal.output] == goal.value]
            else:
                graph, marked = search.marked(np.array([number]), stream)
                broken = decisions(graph, marked[0], first[part], pasts[number], ends)
                decided = differing(sound, broken, goal.output)
            places, decided = rows_by_goal[number], decided + start
            while len(places) < PLACES:
                decided = decided[decided >= places[-1] + apart] if places else decided
                if not len(decided):
                    break
                places.append(int(decided[0]))
    ranked = sorted(
        (k, number, row) for number in numbers for k, row in enumerate(rows_by_goal[number])
    )
    return [_DecidedRow(number, row) for _, number, row in ranked]
