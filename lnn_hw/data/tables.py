"""Opens a recording of any format but sound as one table, as the rules arrange it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, files, formats, stamps
from lnn_hw.data.arrays import ArrayTable
from lnn_hw.data.columns import Wanted
from lnn_hw.data.files import OpenTable
from lnn_hw.data.folders import Recording
from lnn_hw.data.formats import clips
from lnn_hw.data.formats.loaded import Loaded
from lnn_hw.data.rates import RateCheck
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.data.timeline import JoinedSensors, SensorFile
from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.arrangement import LineClips
from lnn_hw.rules.conventions import Conventions

# So many lines show whether a file of clips has its labels.
_JUDGED_LINES = 20


@contextmanager
def opened(
    recording: Recording, wanted: Wanted, rates: RateCheck | None = None
) -> Iterator[OpenTable]:
    """Opens a recording. Any `rates` check its time stamps, unless it is resampled."""
    arrangement = wanted.conventions.arrangement
    if not (recording.sensors or arrangement.follows_stamps):
        with opened_file(recording.path, wanted, rates) as table:
            yield table
        return
    with ExitStack() as stack:
        sensors = []
        for name, path in recording.sensors or [("", recording.path)]:
            asked = wanted
            if len(recording.sensors) > 1:
                asked = Wanted(str(path), (), closed=False, conventions=wanted.conventions)
            # The stamps are read first, since they decide which rows there will be.
            with opened_file(path, asked) as table:
                seconds, count = clock_of(table, wanted.conventions, path)
                breaks = table.breaks
            rate_check = None if arrangement.resampled_to else rates
            table = stack.enter_context(opened_file(path, asked, rate_check))
            sensors.append(SensorFile(name, table, seconds, count, breaks))
        yield JoinedSensors(sensors, wanted)


def of_frame(columns: dict[str, NDArray], wanted: Wanted, rates: RateCheck | None) -> OpenTable:
    """The titled columns of a data frame, cut at their gaps and resampled as the rules say."""
    loaded = Loaded([np.asarray(column) for column in columns.values()], list(columns))
    table = ArrayTable(
        loaded, wanted, None if wanted.conventions.arrangement.resampled_to else rates
    )
    return JoinedSensors(
        [SensorFile("", table, *clock_of(table, wanted.conventions, None), [])], wanted
    )


@contextmanager
def opened_file(path: Path, wanted: Wanted, rates: RateCheck | None = None) -> Iterator[OpenTable]:
    """Opens one file, without joining, resampling or cutting it at gaps."""
    if loaded := _by_lines(path, formats.load(path), wanted):
        yield ArrayTable(loaded, wanted, rates)
    else:
        with files.opened(path, wanted, rates) as table:
            yield table


def _by_lines(path: Path, loaded: Loaded | None, wanted: Wanted) -> Loaded | None:
    """A file's clips or channels, if the rules say that its lines hold those.

    A table with a sample on each line is still read as one, so that a model of clips can be tried
    on what `record` writes.
    """
    arrangement = wanted.conventions.arrangement
    clip_layout = arrangement.line_clips
    if not (clip_layout or arrangement.line_channels) or (loaded and loaded.is_clips):
        return loaded
    if not path.is_file():
        raise LnnError(f"{path}: clips on lines are read from a file. Name one that exists.")
    first = list(islice(clips.lines_of(path, loaded), _JUDGED_LINES))
    declared = len(wanted.fields) + len(wanted.unread)
    if first and any(wanted.matches(list(map(str, first[0][1][: declared + 4])))[:1]):
        return loaded
    if clip_layout and all(len(row) <= clip_layout.channels + 1 for _, row in first):
        return loaded
    if clip_layout:
        shaped = clips.from_lines(
            path, clips.lines_of(path, loaded), _labelled_or_not(clip_layout, first, wanted)
        )
    else:
        shaped = clips.from_channels(path, clips.lines_of(path, loaded))
    return replace(shaped, rate=loaded.rate, rate_limits=loaded.rate_limits) if loaded else shaped


def _labelled_or_not(clip_layout: LineClips, lines: list[clips.Line], wanted: Wanted) -> LineClips:
    """Returns the layout of clips, without its label if these lines lack theirs.

    They may do so where no labels are asked for, which shows in that at most half of them hold a
    declared label.
    """
    output = next((field for field in wanted.unread if field.labels and not field.anomaly), None)
    if not clip_layout.label or not output:
        return clip_layout
    rows, with_label = [row for _, row in dropwhile(clips.is_heading, lines)], 0
    for row in rows:
        with suppress(cells.CellError):
            cells.reader(output, {"."})(str(row[0 if clip_layout.label == "first" else -1]))
            with_label += 1
    return clip_layout if 2 * with_label > len(rows) else replace(clip_layout, label="")


def clock_of(
    table: OpenTable, conventions: Conventions, path: Path | None
) -> tuple[NDArray[np.float64] | None, int]:
    """The time of each row in seconds, if stamps or a stated rate tell it, and the rows' number."""
    titles, stated = table.layout.titles(), table.layout.stated_units()
    declared = [
        k for k, t in enumerate(titles) if cells.folded(t) == cells.folded(conventions.time_column)
    ]
    declared = declared if conventions.time_column else []
    titled = [k for k, title in enumerate(titles) if stamps.is_time(title)]
    k = next(iter([*declared, *titled, *table.layout.clocks]), None)
    times, is_clock = table.stamps(k or 0)
    if k is not None:
        unit = stamps.unit_in(stated[k]) or stamps.unit_in(titles[k]) or stamps.epoch_unit(times)
        if unit := "s" if is_clock else unit or conventions.time_unit:
            return times * float(units.SECONDS[unit]), len(times)
    rate = table.rate or (sidecar_for(path.parent).rate if path else None)
    return np.arange(len(times)) / rate if rate else None, len(times)


def seconds_of(recording: Recording, wanted: Wanted) -> NDArray[np.float64] | None:
    """The time of each row of a recording, if the declared time column tells every row's apart."""
    if not wanted.conventions.time_unit:
        return None
    with opened(recording, replace(wanted, closed=False)) as table:
        if isinstance(table, JoinedSensors):
            times = table.seconds
        else:
            times = clock_of(table, wanted.conventions, recording.path)[0]
    return times if times is not None and (np.diff(times) > 0).all() else None
