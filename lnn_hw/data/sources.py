"""Any file, folder, data frame or array, as blocks of readings in the wanted columns."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, folders, frames, health, tables, tracks, wav
from lnn_hw.data.columns import Wanted, conversion, split_unit
from lnn_hw.data.files import OpenTable
from lnn_hw.data.folders import Recording
from lnn_hw.data.likeness import Likeness
from lnn_hw.data.lines import Break
from lnn_hw.data.marks import PlacedTrack, Tracking, label_values
from lnn_hw.data.rates import RateCheck, stretches, time_columns
from lnn_hw.data.rows import NO_GROUP, UNLABELLED
from lnn_hw.data.sidecar import Sidecar, sidecar_for
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.conventions import Scale
from lnn_hw.rules.fields import Field

# A path, a data frame, a mapping of columns, or an array with its columns in declared order.
Table = Any

BLOCK_ROWS = 1 << 18
# Of a folder, only so many files have their skipped lines listed.
MOST_NOTICES = 3


@dataclass(frozen=True)
class RowBlock:
    """Some consecutive rows of the table at `place`, as a column for each wanted field.

    `total` is the table's number of rows, if that is known. `starts` is the name of a folder's file
    in that file's first block, and is otherwise empty.

    `marks` are those of a track that marks events, as in `Rows`. `key` is the path in which the
    file's group is found, and `breaks` are the rows on which further recordings start in it.
    """

    columns: list[NDArray]
    place: str
    total: int = 0
    starts: str = ""
    marks: NDArray[np.int32] | None = None
    key: str = ""
    breaks: Sequence[Break] = ()


def is_path(source: Table) -> bool:
    return isinstance(source, str | os.PathLike)


def is_folder(source: Table) -> bool:
    return is_path(source) and Path(source).is_dir()


def place_of(source: Table) -> str:
    return os.fspath(source) if is_path(source) else "the data"


def blocks(
    source: Table,
    wanted: Wanted,
    inputs: int,
    rates: RateCheck | None = None,
    quiet: bool = False,
    tracking: Tracking | None = None,
    recordings: Sequence[Recording] | None = None,
) -> Iterator[RowBlock]:
    """Yields the wanted columns of any source, block by block.

    The first `inputs` fields are inputs. A recording's label may stand for one of the others.

    Any `rates` hold the recordings to one rate. With `tracking`, label tracks stand for it instead,
    if any recording has one. If `recordings` are given, no others of the path are read.
    """
    if not is_path(source):
        yield from _frame_blocks(source, wanted, inputs, rates)
        return
    if recordings is None:
        recordings = folders.recordings(Path(source), wanted.conventions.arrangement, quiet)
    folder = _FolderReader(recordings, wanted, inputs, rates, quiet, tracking)
    for recording in recordings:
        yield from folder.blocks(recording, replace(wanted, place=recording.place))
    folder.notices.close()


def _frame_blocks(
    source: Table, wanted: Wanted, inputs: int, rates: RateCheck | None
) -> Iterator[RowBlock]:
    header, columns = frames.columns_of(source)
    fills = _fills(wanted, inputs, header, len(columns))
    present, stamped = wanted.without(*fills), frames.stamp_columns(source, header, columns)
    stated = [split_unit(header[k])[1] for k in present.by_name(header)] if header else []
    scales = [conversion(wanted.place, *pair) for pair in zip(present.fields, stated, strict=False)]
    if header and len(columns[0]) and wanted.conventions.arrangement.follows_stamps:
        table = tables.of_frame(stamped, wanted, rates)
        columns, breaks = list(np.concatenate(list(table.blocks(present))).T), table.breaks
    else:
        if rates:
            check_frame(stamped, wanted, rates)
        columns, breaks = frames.read(header, columns, present), []
    columns = _filled(_converted(columns, scales), wanted, fills)
    total = len(columns[0])
    for start in range(0, total, BLOCK_ROWS):
        block_columns = [column[start : start + BLOCK_ROWS] for column in columns]
        yield RowBlock(
            block_columns, wanted.place, total, breaks=_within(breaks, start, start + BLOCK_ROWS)
        )


def _within(breaks: Sequence[Break], start: int, end: int) -> list[Break]:
    """The breaks among some rows, counted from the first of those."""
    first, last = (bisect_left(breaks, (row,)) for row in (start, end))
    return [Break(row - start, tag) for row, tag in breaks[first:last]]


def check_frame(columns: dict[str, NDArray], wanted: Wanted, rates: RateCheck) -> None:
    """Refuses a data frame whose stamps show another rate."""
    header, arrays = list(columns), list(columns.values())
    stated = [split_unit(title)[1] for title in header]
    if times := time_columns(wanted, header, stated, arrays.__getitem__):
        for stretch in stretches(len(arrays[0])):
            parts = [array[stretch] for array in arrays]
            rates.check_stamps(wanted.place, header, times, parts.__getitem__, stated)


def stated_units(table: OpenTable, sidecar: Sidecar) -> list[str]:
    """The unit of each column, by the table itself or else by the sidecar of its folder."""
    beside = {title: signal.unit for title, signal in sidecar.columns.items()}
    pairs = zip(table.layout.titles(), table.layout.stated_units(), strict=True)
    return [unit or beside.get(title.strip(), "") for title, unit in pairs]


class Notices:
    """A reporter of what was skipped. It names the first few files, and counts the others."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet, self.count = quiet, 0

    def add(self, notice: str) -> None:
        if not self.quiet:
            self.count += 1
        if 0 < self.count <= MOST_NOTICES:
            say(notice)

    def lost(self, notice: str) -> None:
        """Reports a loss of samples, however many notices came before."""
        if not self.quiet:
            say(notice)

    def remark_on(self, table: OpenTable) -> None:
        if remarks := table.remarks():
            self.add("\n".join(remarks))

    def close(self) -> None:
        if self.count > MOST_NOTICES:
            say(f"{self.count - MOST_NOTICES:,} more files had such remarks.")


class _FolderReader:
    """A reader of the recordings of a folder, or of a single file."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        wanted: Wanted,
        inputs: int,
        rates: RateCheck | None,
        quiet: bool,
        tracking: Tracking | None,
    ) -> None:
        self.place, self.inputs, self.conventions = wanted.place, inputs, wanted.conventions
        self.recordings, self.subfolders = recordings, folders.labels_of(recordings)
        self.resamples = bool(self.conventions.arrangement.resampled_to)
        self.healthy = health.healthy_folders(self.subfolders, self.conventions.healthy_folders)
        self.likeness, self.notices = Likeness(), Notices(quiet)
        self.rates, self.sidecar_for = rates, cache(sidecar_for)
        self.tracking = tracking if any(file.track for file in self.recordings) else None
        # The output that a track labels, in the recording that is being read.
        self.tracked: Field | None = None
        # The output that has that recording's own label, and the breaks in it so far.
        self.labelled: Field | None = None
        self.breaks: Sequence[Break] = ()

    @cached_property
    def entries(self) -> dict[Path, list[tracks.TrackEntry]]:
        """The entries of all the label tracks, which together show whether they mark events."""
        assert self.tracking
        read = {file.track: tracks.read_track(file.track) for file in self.recordings if file.track}
        self.tracking.settle(read)
        return read

    def blocks(self, recording: Recording, wanted: Wanted) -> Iterator[RowBlock]:
        read = self.sound if wav.is_sound(recording.path) else self.table
        starts, track, done = recording.name, None, 0
        self.breaks = list[Break]()
        for columns in (block for block in read(recording, wanted) if len(block[0])):
            marks = None
            if self.tracking and self.tracked:
                if not recording.track:
                    self.tracking.untracked.append(recording.name)
                    return
                track = track or self._placed(recording, wanted)
                labels, marks = track.next_block(len(columns[0]))
                columns[wanted.fields.index(self.tracked)] = labels
            end = done + len(columns[0])
            if recording.spans and self.labelled:
                _label_spans(columns, recording, self.labelled, wanted, done)
            breaks = _within(self.breaks, done, end)
            yield RowBlock(columns, wanted.place, 0, starts, marks, recording.key, breaks)
            starts, done = "", end
        if recording.spans and abs((covered := max(s.end for s in recording.spans)) - done) > 1:
            raise LnnError(
                f"{wanted.place}: its listed labels cover {covered:,} samples, and it has "
                f"{done:,}. Export it again, and do not resample it."
            )
        if track:
            track.close()
        if starts:
            self.notices.add(f"{wanted.place}: skipped, since it has no rows.")

    def _placed(self, recording: Recording, wanted: Wanted) -> PlacedTrack:
        assert recording.track and self.tracked and self.tracking
        path, entries = recording.track, self.entries[recording.track]
        if not (rate := self.rates and self.rates.found()):
            raise LnnError(
                f"{path}: its times are in seconds, and nothing tells the rate of {wanted.place}. "
                "Give the rules a line such as 'rate 100 Hz', or give `init` the option --rate."
            )
        read = wanted.reader(self.tracked, cells.decimal_marks(entry.label for entry in entries))
        values = label_values(path, entries, read, empty := cells.no_label(self.tracked))
        seconds = None
        if not wav.is_sound(recording.path):
            seconds = tables.seconds_of(recording, wanted.without(*wanted.fields[self.inputs :]))
        return PlacedTrack(path, entries, values, empty, float(rate), seconds, self.tracking)

    def sound(self, recording: Recording, wanted: Wanted) -> Iterator[list[NDArray]]:
        channels = [field for field in wanted.fields[: self.inputs] if field not in wanted.spare]
        titles = [field.column for field in channels]
        fills = self._fills(recording, wanted, titles, len(titles))
        present = wanted.without(*fills).titles
        if missing := [title for title in present if title not in titles]:
            raise LnnError(
                f"{wanted.place}: a {recording.path.suffix} file has no column '{missing[-1]}'. "
                + self._unlabelled()
            )
        with wav.opened(recording.path) as sound:
            if self.rates and not self.resamples:
                self.rates.check_stated(wanted.place, sound.samplerate, exact=True)
            if loss := wav.loss(recording.path, sound.frames):
                self.notices.lost(loss)
            for block in wav.blocks(sound, channels, self.conventions, wanted.place):
                yield _filled([block[:, titles.index(title)] for title in present], wanted, fills)

    def table(self, recording: Recording, wanted: Wanted) -> Iterator[list[NDArray]]:
        # A file in a subfolder need name only the inputs.
        outputs = wanted.fields[self.inputs :] if recording.label or self.tracking else ()
        unsure = [
            field for field in dict.fromkeys([*wanted.spare, *outputs]) if field != wanted.group
        ]
        named = wanted.without(*unsure, *filter(None, [wanted.group]))
        named = replace(named, unread=(*wanted.unread, *unsure))
        sidecar = self.sidecar_for(recording.path.parent)
        with tables.opened(recording, named, self.rates) as table:
            if self.rates and not self.resamples and (rate := table.rate or sidecar.rate):
                self.rates.check_stated(wanted.place, rate, exact=False)
            if self.rates and table.rate_limits and not sidecar.rate:
                self.rates.check_limits(wanted.place, *table.rate_limits)
            self.breaks = table.breaks
            layout = table.layout
            fills = self._fills(recording, wanted, layout.header, layout.width - len(layout.clocks))
            absent = _absent_outputs(wanted, self.inputs, layout.header, layout.width, fills)
            if absent and layout.header and self.conventions.arrangement.labels:
                raise LnnError(
                    f"{wanted.place}: it has no '{absent[0].name}'. {self._unlabelled()}"
                )
            if recording.name and layout.header:
                self.likeness.check_columns(recording.path, layout.header)
            present, scales, stated = wanted.without(*fills), [], stated_units(table, sidecar)
            for field, k in (
                zip(present.fields, layout.columns(present), strict=True) if any(stated) else ()
            ):
                scales.append(conversion(wanted.place, field, stated[k]))
                if field.kind == "number" and not field.unit:
                    self.likeness.check_unit(recording.path, field.column, stated[k])
            for block in table.blocks(present):
                yield _filled(_converted(list(block.T), scales), wanted, fills)
            self.notices.remark_on(table)

    def _unlabelled(self) -> str:
        """The remedy for a recording that has no label."""
        source = self.conventions.arrangement.labels
        if source is None or source == folders.FIRST_FOLDER:
            return "Name a folder that has a subfolder of recordings for each label."
        return f"The rules say '{source}', which gives it none. Label it so, or correct that line."

    def _fills(
        self, recording: Recording, wanted: Wanted, header: Sequence[str], width: int
    ) -> dict[Field, float]:
        """Returns the values of the fields that have no column, as the function `_fills` does.

        Where an anomaly has no column, the recording's subfolder may give its value.
        """
        if self.tracking:
            return self._tracked_fills(recording, wanted, header, width)
        fills = _fills(wanted, self.inputs, header, width, recording)
        others = (*wanted.spare, wanted.group)
        self.labelled = next((field for field in fills if field not in others), None)
        anomaly = next((field for field in fills if field.anomaly), None)
        if anomaly is None or not recording.label:
            return fills
        if not (self.labelled or self.conventions.healthy_folders or wanted.faulty):
            health.check_unambiguous(self.place, self.subfolders)
        wanted.faulty[recording.label] = False
        if self.healthy is not None:
            fills[anomaly] = wanted.faulty[recording.label] = recording.label not in self.healthy
        return fills

    def _tracked_fills(
        self, recording: Recording, wanted: Wanted, header: Sequence[str], width: int
    ) -> dict[Field, float]:
        """Returns the fills where tracks hold the labels of the first output with no column."""
        fills = _fills(wanted, self.inputs, header, width)
        absent = _absent_outputs(wanted, self.inputs, header, width, fills)
        self.tracked = next(iter([*absent, *(field for field in fills if field.anomaly)]), None)
        if self.tracked:
            fills[self.tracked] = cells.no_label(self.tracked)
        elif recording.track:
            self.notices.add(f"{recording.track}: skipped, since the table has its own labels.")
        return fills


def _absent_outputs(
    wanted: Wanted, inputs: int, header: Sequence[str], width: int, fills: dict[Field, float]
) -> list[Field]:
    """The outputs that have no column, apart from any anomaly."""
    outputs = [field for field in _outputs(wanted, inputs) if field not in fills]
    return wanted.without(*fills).absent(outputs, header, width)


def _outputs(wanted: Wanted, inputs: int) -> list[Field]:
    return [
        field
        for field in wanted.fields[inputs:]
        if field.column != wanted.recording and not field.anomaly and field != wanted.group
    ]


def _fills(
    wanted: Wanted,
    inputs: int,
    header: Sequence[str],
    width: int,
    recording: Recording | None = None,
) -> dict[Field, float]:
    """The value of each field that has no column, and can do without.

    A recording's own label is that of the first such output.
    """
    fills: dict[Field, float] = {}
    if wanted.group and (not header or wanted.absent([wanted.group], header, width)):
        fills[wanted.group] = NO_GROUP
    absent = _absent_outputs(wanted, inputs, header, width, fills) if recording else []
    if recording and recording.label and wanted.conventions.arrangement.labels:
        # The rules say where the labels are, so a column that has the output's name is not read.
        outputs = _outputs(wanted, inputs)
        absent = absent or (outputs[:1] if recording.name and header else [])
    if recording and recording.label and absent:
        fills[absent[0]] = _label(recording.label, absent[0], wanted)
    for field in wanted.without(*fills).absent(wanted.spare, header, width):
        fills[field] = UNLABELLED if field.anomaly else 0
    return fills


def _converted(columns: list[NDArray], scales: Sequence[Scale | None]) -> list[NDArray]:
    """Columns in the units of their fields."""
    for k, scale in enumerate(scales):
        if scale:
            with np.errstate(over="ignore"):
                columns[k] = columns[k].astype(float) * float(scale.factor) + float(scale.offset)
    return columns


def _filled(columns: list[NDArray], wanted: Wanted, fills: dict[Field, float]) -> list[NDArray]:
    rest, count = iter(columns), len(columns[0])
    return [np.full(count, float(fills[f])) if f in fills else next(rest) for f in wanted.fields]


def _label(label: str, field: Field, wanted: Wanted) -> float:
    try:
        return wanted.reader(field, {"."})(label)
    except cells.CellError as error:
        source = wanted.conventions.arrangement.labels or folders.FIRST_FOLDER
        origin = "as the name of its subfolder" if source.kind == "folder" else f"by '{source}'"
        raise LnnError(f"{wanted.place}: {origin}, {error}") from None


def _label_spans(
    columns: list[NDArray], recording: Recording, field: Field, wanted: Wanted, before: int
) -> None:
    """Puts the labels of a recording's spans on some of its rows, which `before` others precede."""
    labels = columns[wanted.fields.index(field)]
    labels[:] = cells.no_label(field)
    for start, end, label in recording.spans:
        labels[max(start - before, 0) : max(end - before, 0)] = _label(label, field, wanted)
