"""Any file, folder, data frame or array, as blocks of readings in the wanted columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, files, frames, health, wav
from lnn_hw.data.columns import Wanted
from lnn_hw.data.folders import Likeness, Recording, recordings, subfolders
from lnn_hw.data.rows import NO_GROUP, UNLABELLED
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.fields import Field

# A path, a data frame, a mapping of columns, or an array with its columns in declared order.
Table = Any

BLOCK_ROWS = 1 << 18
# Of a folder, only so many files have their skipped lines listed.
MOST_NOTICES = 3


@dataclass(frozen=True)
class Block:
    """Some rows of `place`, which has `total` if that is known. `starts` names a folder's file."""

    columns: list[NDArray]
    place: str
    total: int = 0
    starts: str = ""


def is_path(source: Table) -> bool:
    return isinstance(source, str | os.PathLike)


def is_folder(source: Table) -> bool:
    return is_path(source) and Path(source).is_dir()


def place_of(source: Table) -> str:
    return os.fspath(source) if is_path(source) else "the data"


def blocks(
    source: Table, wanted: Wanted, inputs: int, rate: float | None = None, quiet: bool = False
) -> Iterator[Block]:
    """The first `inputs` fields are inputs. A subfolder's name may stand for one of the others."""
    if not is_path(source):
        header, columns = frames.columns_of(source)
        fills = _fills(wanted, inputs, header, len(columns))
        columns = _filled(frames.read(header, columns, wanted.without(*fills)), wanted, fills)
        total = len(columns[0])
        for start in range(0, total, BLOCK_ROWS):
            yield Block([c[start : start + BLOCK_ROWS] for c in columns], wanted.place, total)
        return
    folder = _Folder(Path(source), wanted, inputs, rate, quiet)
    for recording in folder.recordings:
        place, starts = str(recording.path), recording.name
        read = folder.sound if wav.is_wav(recording.path) else folder.table
        for columns in read(recording, replace(wanted, place=place)):
            if len(columns[0]):
                yield Block(columns, place, starts=starts)
                starts = ""
        if starts:
            folder.notices.add(f"{place}: skipped, since it has no rows.")
    folder.notices.close()


class Notices:
    """Says what was skipped in the first few files, and counts the other files."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet, self.count = quiet, 0

    def add(self, notice: str) -> None:
        self.count += not self.quiet
        if 0 < self.count <= MOST_NOTICES:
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
        self, path: Path, wanted: Wanted, inputs: int, rate: float | None, quiet: bool
    ) -> None:
        self.place, self.inputs, self.conventions = wanted.place, inputs, wanted.conventions
        self.recordings = recordings(path, quiet)
        self.subfolders = subfolders(self.recordings)
        self.healthy = health.healthy_folders(self.subfolders, self.conventions.healthy_folders)
        self.likeness, self.notices = Likeness(rate), Notices(quiet)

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
            self.likeness.check_rate(recording.path, sound.samplerate)
            for block in wav.blocks(sound, channels, wanted.place):
                yield _filled([block[:, titles.index(title)] for title in present], wanted, fills)

    def table(self, recording: Recording, wanted: Wanted) -> Iterator[list[NDArray]]:
        # A file in a subfolder need name only the inputs.
        outputs = wanted.fields[self.inputs :] if recording.label else ()
        unsure = [
            field for field in dict.fromkeys([*wanted.spare, *outputs]) if field != wanted.group
        ]
        named = wanted.without(*unsure, *filter(None, [wanted.group]))
        with files.opened(
            recording.path, replace(named, unread=(*wanted.unread, *unsure))
        ) as table:
            layout = table.layout
            fills = self._fills(recording, wanted, layout.header, layout.width - len(layout.clocks))
            if recording.name and layout.header:
                self.likeness.check_columns(recording.path, layout.header)
                self.likeness.check_times(recording.path, layout)
            for block in table.blocks(wanted.without(*fills)):
                yield _filled(list(block.T), wanted, fills)
            self.notices.skipped(table)

    def _fills(
        self, recording: Recording, wanted: Wanted, header: Sequence[str], width: int
    ) -> dict[Field, float]:
        """As `_fills` gives them. Where no anomaly has a column, the subfolder may tell it."""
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
    outputs = [
        field
        for field in wanted.fields[inputs:]
        if field.column != wanted.recording and not field.anomaly and field != wanted.group
    ]
    absent = wanted.without(*fills).absent(outputs, header, width) if recording else []
    if recording and recording.label and absent:
        fills[absent[0]] = _label(recording, absent[0], wanted)
    for field in wanted.without(*fills).absent(wanted.spare, header, width):
        fills[field] = UNLABELLED if field.anomaly else 0
    return fills


def _filled(columns: list[NDArray], wanted: Wanted, fills: dict[Field, float]) -> list[NDArray]:
    rest, count = iter(columns), len(columns[0])
    return [np.full(count, float(fills[f])) if f in fills else next(rest) for f in wanted.fields]


def _label(recording: Recording, field: Field, wanted: Wanted) -> float:
    try:
        return wanted.reader(field, {"."})(recording.label)
    except cells.CellError as error:
        raise LnnError(f"{recording.path}: as the name of its subfolder, {error}") from None
