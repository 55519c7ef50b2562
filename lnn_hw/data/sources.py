"""Any file, folder, data frame or array, as blocks of readings in the wanted columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, files, frames, health, stamps, tracks, wav
from lnn_hw.data.columns import Wanted, conversion, split_unit
from lnn_hw.data.folders import Likeness, Recording, recordings, subfolders
from lnn_hw.data.marks import PlacedTrack, Tracking, label_values
from lnn_hw.data.rates import Rates, stretches, time_columns
from lnn_hw.data.rows import NO_GROUP, UNLABELLED
from lnn_hw.data.sidecar import Sidecar, sidecar_for
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules import units
from lnn_hw.rules.conventions import Scale
from lnn_hw.rules.fields import Field

# A path, a data frame, a mapping of columns, or an array with its columns in declared order.
Table = Any

BLOCK_ROWS = 1 << 18
# Of a folder, only so many files have their skipped lines listed.
MOST_NOTICES = 3


@dataclass(frozen=True)
class Block:
    """Some rows of `place`, which has `total` if that is known. `starts` names a folder's file.

    `marks` are those of a track that marks events, as in `Rows`.
    """

    columns: list[NDArray]
    place: str
    total: int = 0
    starts: str = ""
    marks: NDArray[np.int32] | None = None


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
    rates: Rates | None = None,
    quiet: bool = False,
    tracking: Tracking | None = None,
) -> Iterator[Block]:
    """The first `inputs` fields are inputs. A subfolder's name may stand for one of the others.

    Any `rates` hold the recordings to one rate. With `tracking`, label tracks stand for it instead,
    if any recording has one.
    """
    if not is_path(source):
        header, columns = frames.columns_of(source)
        fills = _fills(wanted, inputs, header, len(columns))
        present = wanted.without(*fills)
        if rates:
            check_frame(frames.stamp_columns(source, header, columns), wanted, rates)
        places = present.by_name(header) if header else []
        stated = [split_unit(header[k])[1] for k in places]
        scales = [
            conversion(wanted.place, *pair) for pair in zip(present.fields, stated, strict=False)
        ]
        columns = _filled(_converted(frames.read(header, columns, present), scales), wanted, fills)
        total = len(columns[0])
        for start in range(0, total, BLOCK_ROWS):
            yield Block([c[start : start + BLOCK_ROWS] for c in columns], wanted.place, total)
        return
    folder = _Folder(Path(source), wanted, inputs, rates, quiet, tracking)
    for recording in folder.recordings:
        yield from folder.blocks(recording, replace(wanted, place=str(recording.path)))
    folder.notices.close()


def check_frame(columns: dict[str, NDArray], wanted: Wanted, rates: Rates) -> None:
    """Refuses a data frame whose stamps show another rate."""
    header, arrays = list(columns), list(columns.values())
    stated = [split_unit(title)[1] for title in header]
    if times := time_columns(wanted, header, stated, arrays.__getitem__):
        for stretch in stretches(len(arrays[0])):
            parts = [array[stretch] for array in arrays]
            rates.check_stamps(wanted.place, header, times, parts.__getitem__, stated)


def stated_units(table: files.TableFile, sidecar: Sidecar) -> list[str]:
    """The unit of each column, by the table itself or else by the sidecar of its folder."""
    beside = {title: signal.unit for title, signal in sidecar.columns.items()}
    pairs = zip(table.layout.titles(), table.layout.stated_units(), strict=True)
    return [unit or beside.get(title.strip(), "") for title, unit in pairs]


class Notices:
    """Says what was skipped in the first few files, and counts the other files."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet, self.count = quiet, 0

    def add(self, notice: str) -> None:
        self.count += not self.quiet
        if 0 < self.count <= MOST_NOTICES:
            say(notice)

    def lost(self, notice: str) -> None:
        """A loss of samples is always named."""
        if not self.quiet:
            say(notice)

    def skipped(self, table: files.TableFile) -> None:
        if table.skipped.counts:
            self.add(f"{table.place}: skipped {table.skipped}.")

    def close(self) -> None:
        if self.count > MOST_NOTICES:
            say(f"{self.count - MOST_NOTICES:,} more files had lines skipped.")


class _Folder:
    """Reads the recordings of a folder, or a single file."""

    def __init__(
        self,
        path: Path,
        wanted: Wanted,
        inputs: int,
        rates: Rates | None,
        quiet: bool,
        tracking: Tracking | None,
    ) -> None:
        self.place, self.inputs, self.conventions = wanted.place, inputs, wanted.conventions
        self.recordings = recordings(path, quiet)
        self.subfolders = subfolders(self.recordings)
        self.healthy = health.healthy_folders(self.subfolders, self.conventions.healthy_folders)
        self.likeness, self.notices = Likeness(), Notices(quiet)
        self.rates, self.sidecar_for = rates, cache(sidecar_for)
        self.tracking = tracking if any(each.track for each in self.recordings) else None
        # The output that a track labels, in the recording that is being read.
        self.tracked: Field | None = None

    @cached_property
    def entries(self) -> dict[Path, list[tracks.Entry]]:
        """Those of all the tracks, which together show whether they mark events."""
        assert self.tracking
        read = {each.track: tracks.read_track(each.track) for each in self.recordings if each.track}
        self.tracking.settle(read)
        return read

    def blocks(self, recording: Recording, wanted: Wanted) -> Iterator[Block]:
        read = self.sound if wav.is_wav(recording.path) else self.table
        starts, track = recording.name, None
        for columns in (each for each in read(recording, wanted) if len(each[0])):
            marks = None
            if self.tracking and self.tracked:
                if not recording.track:
                    self.tracking.untracked.append(recording.name)
                    return
                track = track or self._placed(recording, wanted)
                labels, marks = track.next_block(len(columns[0]))
                columns[wanted.fields.index(self.tracked)] = labels
            yield Block(columns, wanted.place, starts=starts, marks=marks)
            starts = ""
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
        seconds = (
            None
            if wav.is_wav(recording.path)
            else _seconds(recording.path, wanted.without(*wanted.fields[self.inputs :]))
        )
        return PlacedTrack(path, entries, values, empty, float(rate), seconds, self.tracking)

    def sound(self, recording: Recording, wanted: Wanted) -> Iterator[list[NDArray]]:
        channels = [field for field in wanted.fields[: self.inputs] if field not in wanted.spare]
        titles = [field.column for field in channels]
        fills = self._fills(recording, wanted, titles, len(titles))
        present = wanted.without(*fills).titles
        if missing := [title for title in present if title not in titles]:
            raise LnnError(
                f"{wanted.place}: a .wav file has no column '{missing[-1]}'. "
                "Name a folder that has a subfolder of recordings for each label."
            )
        with wav.opened(recording.path) as sound:
            if self.rates:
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
        if self.rates and sidecar.rate:
            self.rates.check_stated(wanted.place, sidecar.rate, exact=False)
        with files.opened(recording.path, named, self.rates) as table:
            layout = table.layout
            fills = self._fills(recording, wanted, layout.header, layout.width - len(layout.clocks))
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
            self.notices.skipped(table)

    def _fills(
        self, recording: Recording, wanted: Wanted, header: Sequence[str], width: int
    ) -> dict[Field, float]:
        """As `_fills` gives them. Where no anomaly has a column, the subfolder may tell it."""
        if self.tracking:
            return self._tracked_fills(recording, wanted, header, width)
        fills = _fills(wanted, self.inputs, header, width, recording)
        anomaly = next((field for field in fills if field.anomaly), None)
        if anomaly is None or not recording.label:
            return fills
        is_class = any(field not in (*wanted.spare, wanted.group) for field in fills)
        if not (is_class or self.conventions.healthy_folders or wanted.faulty):
            health.check_unambiguous(self.place, self.subfolders)
        wanted.faulty[recording.label] = False
        if self.healthy is not None:
            fills[anomaly] = wanted.faulty[recording.label] = recording.label not in self.healthy
        return fills

    def _tracked_fills(
        self, recording: Recording, wanted: Wanted, header: Sequence[str], width: int
    ) -> dict[Field, float]:
        """Tracks label the first output that has no column."""
        fills = _fills(wanted, self.inputs, header, width)
        absent = _absent_outputs(wanted, self.inputs, header, width, fills)
        self.tracked = next(iter([*absent, *(field for field in fills if field.anomaly)]), None)
        if self.tracked:
            fills[self.tracked] = cells.no_label(self.tracked)
        elif recording.track:
            self.notices.add(f"{recording.track}: skipped, since the table has its own labels.")
        return fills


def _seconds(path: Path, wanted: Wanted) -> NDArray[np.float64] | None:
    """The time of each row of a table, if the declared time column tells every row's apart."""
    conventions = wanted.conventions
    if not conventions.time_unit:
        return None
    with files.opened(path, replace(wanted, closed=False)) as table:
        titles = list(map(cells.folded, table.layout.header))
        if cells.folded(conventions.time_column) not in titles:
            return None
        k = titles.index(cells.folded(conventions.time_column))
        times, is_clock = stamps.parsed([row[k] for _, row in table.rows()])
        unit = stamps.unit_in(table.layout.stated_units()[k]) or conventions.time_unit
    if not is_clock:
        times = times * float(units.SECONDS[unit])
    return times if np.isfinite(times).all() and (np.diff(times) > 0).all() else None


def _absent_outputs(
    wanted: Wanted, inputs: int, header: Sequence[str], width: int, fills: dict[Field, float]
) -> list[Field]:
    """The outputs that have no column, apart from any anomaly."""
    outputs = [
        field
        for field in wanted.fields[inputs:]
        if field.column != wanted.recording and not field.anomaly and field != wanted.group
    ]
    return wanted.without(*fills).absent(outputs, header, width)


def _fills(
    wanted: Wanted,
    inputs: int,
    header: Sequence[str],
    width: int,
    recording: Recording | None = None,
) -> dict[Field, float]:
    """The value of each field that has no column, and can do without.

    A subfolder's name is the label of the first such output.
    """
    fills: dict[Field, float] = {}
    if wanted.group and (not header or wanted.absent([wanted.group], header, width)):
        fills[wanted.group] = NO_GROUP
    absent = _absent_outputs(wanted, inputs, header, width, fills) if recording else []
    if recording and recording.label and absent:
        fills[absent[0]] = _label(recording, absent[0], wanted)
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


def _label(recording: Recording, field: Field, wanted: Wanted) -> float:
    try:
        return wanted.reader(field, {"."})(recording.label)
    except cells.CellError as error:
        raise LnnError(f"{recording.path}: as the name of its subfolder, {error}") from None
