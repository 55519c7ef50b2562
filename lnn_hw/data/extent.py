"""Reads every row of some recordings quickly, for their ranges, labels and lengths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import files, tables, wav
from lnn_hw.data.columns import Wanted
from lnn_hw.data.folders import Recording
from lnn_hw.data.rates import RateCheck
from lnn_hw.data.sources import RowBlock, Table, blocks, place_of
from lnn_hw.data.survey import MOST_DECIMALS, MOST_FILES, decimals
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions
from lnn_hw.rules.fields import Field

# Of each batch of so many numbers, so many different values are kept.
BATCH_VALUES, KEPT_VALUES = 1 << 17, 64
# Tables of up to so many bytes are parsed together, in batches of so many lines.
SMALL_BYTES, BATCH_LINES = 1 << 18, 1 << 15


@dataclass(frozen=True)
class ColumnExtents:
    """A summary of all the rows of some recordings.

    Attributes:
        numbers: For each column of numbers, some that stand for all of them.
        texts: For each other column, its different texts.
        lengths: The rows of each recording.
        files: The name of the file that each recording is in.
    """

    numbers: dict[str, NDArray[np.float64]]
    texts: dict[str, dict[str, int]]
    lengths: list[int]
    files: list[str]


def extent(
    source: Table,
    recordings: Sequence[Recording],
    fields: Sequence[Field],
    recording: str,
    conventions: Conventions,
    rate: float | None,
) -> ColumnExtents:
    """Reads all the rows, and summarises each field's column.

    A field of labels that declares none takes any text. `recording` is the title of any column that
    names the recordings.
    """
    marker = [Field(recording, recording, "labels")] if recording else []
    optional = frozenset(field.name for field in fields)
    conventions = replace(conventions, arrangement=replace(conventions.arrangement, labels=None))
    wanted = Wanted(place_of(source), (*fields, *marker), closed=False, optional=optional)
    wanted = replace(wanted, conventions=conventions)
    values = {field.column: _ValueSummary() for field in fields if field.kind == "number"}
    starts, count, previous, name = {0: ""}, 0, -1.0, ""
    for block in _blocks(source, recordings, wanted, len(fields), rate):
        for title, column in zip(wanted.titles, block.columns, strict=True):
            if title in values:
                values[title].add(column)
        name = block.starts or name
        rows = [start.row for start in block.breaks] + ([0] if block.starts or not count else [])
        if recording:
            rows += np.flatnonzero(np.diff(block.columns[-1], prepend=previous)).tolist()
        starts |= {count + row: name for row in sorted(rows)}
        count, previous = count + len(block.columns[0]), block.columns[-1][-1]
    numbers = {title: summary.representatives() for title, summary in values.items()}
    return ColumnExtents(
        numbers, wanted.texts, np.diff([*starts, count]).tolist(), list(starts.values())
    )


def _blocks(
    source: Table, recordings: Sequence[Recording], wanted: Wanted, inputs: int, rate: float | None
) -> Iterator[RowBlock]:
    """Yields all the rows. Among very many files, the small and ordinary ones take a fast path."""
    rest, is_sound = list(recordings), any(wav.is_sound(file.path) for file in recordings[:1])
    if len(recordings) > MOST_FILES and not wanted.conventions.arrangement.splits_files:
        rest = []
        yield from (
            _sounds(recordings, wanted, rate, rest)
            if is_sound
            else _tables(recordings, wanted, rest)
        )
    if rest or not recordings:
        rates = RateCheck(None, rate, True) if is_sound else None
        yield from blocks(source, wanted, inputs, rates, quiet=True, recordings=rest or None)


def _sounds(
    recordings: Sequence[Recording], wanted: Wanted, rate: float | None, rest: list[Recording]
) -> Iterator[RowBlock]:
    """Yields the short 16-bit sounds, and adds any other recording to `rest`.

    Their samples are the counts that a draft declares, and need no scaling.
    """
    in_counts = set(wanted.conventions.wav_scales.values()) == {FULL_SCALE_COUNTS}
    expected = "PCM_16", rate, len(wanted.fields)
    for file in recordings:
        if in_counts and wav.is_sound(file.path):
            with wav.opened(file.path) as sound:
                fits = (sound.subtype, sound.samplerate, sound.channels) == expected
                if fits and sound.frames <= wav.BLOCK_SAMPLES:
                    if len(samples := sound.read(sound.frames, "int16", always_2d=True)):
                        yield RowBlock(list(samples.T), wanted.place, starts=file.name)
                    continue
        rest.append(file)


def _tables(
    recordings: Sequence[Recording], wanted: Wanted, rest: list[Recording]
) -> Iterator[RowBlock]:
    """Yields the tables that have the first one's header, and adds any other to `rest`.

    They are parsed in batches.
    """
    for batch, lines, lengths, converter in _batches(recordings, wanted, rest):
        if (values := converter.load(lines)) is None:
            rest += batch
            continue
        for file, part in zip(batch, np.split(values, np.cumsum(lengths)[:-1]), strict=True):
            yield RowBlock(list(part.T), wanted.place, starts=file.name)


def _batches(
    recordings: Sequence[Recording], wanted: Wanted, rest: list[Recording]
) -> Iterator[tuple[list[Recording], list[str], list[int], files.CellParser]]:
    """Yields batches: the recordings, their lines, each one's number of lines, and a parser.

    A recording that does not suit a batch is added to `rest`.
    """
    with tables.opened(recordings[0], replace(wanted, place=recordings[0].place)) as table:
        if not isinstance(table, files.TableFile) or table.layout.units or not table.sample.lines:
            rest += recordings
            return
        converter, head = files.CellParser(table, wanted), table.sample.lines[: table.layout.skip]
    batch, lines, lengths = list[Recording](), list[str](), list[int]()
    for file in recordings:
        with file.path.open(encoding="utf-8-sig", errors="replace") as text_file:
            text = text_file.read(SMALL_BYTES)
        file_lines = (text.rstrip("\n") + "\n").splitlines(keepends=True)
        if (
            len(text) == SMALL_BYTES
            or file_lines[: len(head)] != head
            or len(file_lines) == len(head)
        ):
            rest.append(file)
            continue
        batch.append(file)
        lines += file_lines[len(head) :]
        lengths.append(len(file_lines) - len(head))
        if len(lines) >= BATCH_LINES:
            yield batch, lines, lengths, converter
            batch, lines, lengths = [], [], []
    if batch:
        yield batch, lines, lengths, converter


class _ValueSummary:
    """A few values that stand for a column of numbers.

    They are its extremes, some values between those, and one with the most decimals.
    """

    def __init__(self) -> None:
        self.retained, self.waiting = [np.zeros(0)], list[NDArray]()
        self.count = self.digits = 0

    def add(self, column: NDArray) -> None:
        self.waiting.append(column)
        self.count += len(column)
        if self.count >= BATCH_VALUES:
            self._reduce()

    def representatives(self) -> NDArray[np.float64]:
        self._reduce()
        return np.unique(np.concatenate(self.retained))

    def _reduce(self) -> None:
        values = np.concatenate(self.waiting or [np.zeros(0)])
        self.waiting, self.count, is_whole = [], 0, values.dtype.kind != "f"
        if not is_whole:
            values = values[np.isfinite(values)].astype(float, copy=False)
        distinct = np.unique(values[:: len(values) // (4 * KEPT_VALUES) + 1])
        if len(distinct) <= KEPT_VALUES:
            distinct = np.unique(values)
        if len(distinct) <= KEPT_VALUES:
            self.retained.append(distinct)
            return
        self.retained += [
            distinct[:: len(distinct) // KEPT_VALUES],
            np.array([values.min(), values.max()]),
        ]
        while not is_whole and self.digits <= MOST_DECIMALS:
            with np.errstate(over="ignore", invalid="ignore"):
                scaled = values * 10.0**self.digits
                finer = np.abs(scaled - np.rint(scaled)) > 1e-6
            if not finer.any():
                break
            self.retained.append(values[finer][:1])
            self.digits = max(self.digits + 1, int(decimals(self.retained[-1])[0]))
