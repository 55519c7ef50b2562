"""Text files and workbooks, as blocks of floats with a column for each wanted one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, stamps
from lnn_hw.data.columns import Wanted
from lnn_hw.data.layout import FirstLines, TableLayout
from lnn_hw.data.lines import (
    COMMENT,
    SAMPLE_LINES,
    Break,
    Record,
    Skipped,
    Text,
    is_blank,
    is_workbook,
    records,
    sheet,
    used,
)
from lnn_hw.data.rates import RateCheck, stretches, time_columns
from lnn_hw.data.stamps import FIRST_STAMPS
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field

BLOCK_CHARACTERS = 1 << 21
BLOCK_ROWS = 1 << 14
# The name of the times that a serial monitor puts before each line.
MONITOR = "the stamps before the lines"


class OpenTable(Protocol):
    """The table of one recording, in whatever format. Its rows can be read once.

    Attributes:
        place: Its name in messages.
        layout: Its titles and units.
        rate: Its rows a second, if it states them.
        rate_limits: The lowest and highest possible rate, if it states only a rounded one.
        breaks: The rows on which further recordings start. Each is entered before its row is given.
        has_classes: Whether its last column names classes, even if those are numbers.
    """

    place: str
    layout: TableLayout
    rate: float | None
    rate_limits: tuple[float, float] | None
    breaks: list[Break]
    has_classes: bool

    def rows(self) -> Iterator[Record]:
        """Every row, as a text for each column."""

    def blocks(
        self, wanted: Wanted, columns: Sequence[int] | None = None
    ) -> Iterator[NDArray[np.float64]]:
        """The wanted fields of every row. Their titles find them, unless `columns` are given."""

    def stamps(self, k: int) -> tuple[NDArray[np.float64], bool]:
        """One column as time stamps, and whether those were clock times, which become seconds."""

    def check_stamps(self, rows: list[Record]) -> None:
        """Refuses a stretch of rows whose stamps show another rate."""

    def remarks(self) -> list[str]:
        """Sentences on what was skipped or changed in the rows so far."""


@contextmanager
def opened(path: Path, wanted: Wanted, rates: RateCheck | None = None) -> Iterator["TableFile"]:
    """Opens a text file or a workbook. Any `rates` check its time stamps as its rows are read."""
    if is_workbook(path):
        rows = sheet(path)
        first = list(islice(rows, SAMPLE_LINES))
        yield TableFile(FirstLines(wanted, [], first), chain(first, rows), rates)
    else:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = Text(file, wanted.place)
            yield TableFile(FirstLines(wanted, text.sample), text, rates)


class TableFile:
    """An `OpenTable` that reads a text file or a workbook in blocks.

    No line is dropped silently: each is the header, a row, entered in `skipped`, or refused.
    """

    def __init__(
        self, sample: FirstLines, source: Text | Iterator[Record], rates: RateCheck | None
    ) -> None:
        self.sample, self.source, self.place = sample, source, sample.wanted.place
        self.layout = layout = sample.layout()
        self.skipped, self.has_classes = Skipped(), False
        self.rate: float | None = None
        self.rate_limits: tuple[float, float] | None = None
        # The rows so far, and whether a line has ended a recording since the last of them.
        self.count, self.is_at_break, self.breaks = 0, False, list[Break]()
        self.splits = sample.wanted.conventions.arrangement.empty_lines
        above = [n for n, _ in sample.split(layout.delimiter) if n <= layout.skip]
        self.skipped.add("above the table", above[:-1] if layout.header else above)
        self.skip_causes = {_key(row): "units" for _, row in layout.units}
        self.header_key = _key(layout.header)
        self.skip_causes |= {self.header_key: "the header again"} if layout.header else {}
        # Empty lines since the last row. Those at the end of the file need no mention.
        self.empty: list[int] = []
        self.rates, self.times = rates, list[int]()
        if rates:
            self.times = time_columns(
                sample.wanted,
                layout.header,
                layout.stated_units(),
                lambda k: [row[k] for _, row in layout.sample[:FIRST_STAMPS] if len(row) > k],
            ) or list(layout.clocks)
        if rates and not self.times and isinstance(source, Text):
            rates.check_stamps(self.place, [MONITOR], [0], lambda _: source.stamps)
        if isinstance(source, Text):
            source.skip(layout.skip)
        else:
            self.source = islice(source, layout.skip, None)

    def rows(self) -> Iterator[Record]:
        if not isinstance(self.source, Text):
            yield from self._rows(self.source)
            return
        while lines := self.source.block(BLOCK_CHARACTERS):
            yield from self._rows(self._records(lines, self.source))

    def stamps(self, k: int) -> tuple[NDArray[np.float64], bool]:
        first = [row[k] for _, row in self.layout.sample[:1] if len(row) > k]
        if first and cells.is_number(first[0]):
            title = self.layout.titles()[k]
            wanted = Wanted(self.place, (Field(title, title, "number"),))
            return np.concatenate([np.zeros((0, 1)), *self.blocks(wanted, [k])])[:, 0], False
        rows, parsed_blocks = self.rows(), [(np.zeros(0), False)]
        while texts := [row[k] for _, row in islice(rows, BLOCK_ROWS)]:
            parsed_blocks.append(stamps.parsed(texts))
        return np.concatenate([times for times, _ in parsed_blocks]), any(
            clock for _, clock in parsed_blocks
        )

    def remarks(self) -> list[str]:
        return [f"{self.place}: skipped {self.skipped}."] if self.skipped.counts else []

    def blocks(
        self, wanted: Wanted, columns: Sequence[int] | None = None
    ) -> Iterator[NDArray[np.float64]]:
        converter = CellParser(self, wanted, columns)
        if not isinstance(self.source, Text):
            rows = self.rows()
            while block := list(islice(rows, BLOCK_ROWS)):
                for stretch in stretches(len(block)):
                    self.check_stamps(block[stretch])
                yield converter.convert(block)
            return
        if self.layout.units:
            self.skipped.add("units", [line for line, _ in self.layout.units])
            self._skip_units(self.source)
        while lines := self.source.block(BLOCK_CHARACTERS):
            for stretch in stretches(len(lines)) if self.times else ():
                before = self.source.done - len(lines) + stretch.start
                self.check_stamps(list(records(lines[stretch], self.layout.delimiter, before)))
            values = self._parse_with_numpy(lines, self.source, converter)
            if values is None:
                values = converter.convert(self._rows(self._records(lines, self.source)))
            yield values

    def check_stamps(self, rows: list[Record]) -> None:
        if self.rates and self.times and rows:
            layout, last = self.layout, max(self.times)
            late = rows[0][0] > layout.skip + SAMPLE_LINES // 10
            self.rates.check_stamps(
                self.place,
                layout.titles(),
                self.times,
                lambda k: [row[k] for _, row in rows if len(row) > last],
                layout.stated_units(),
                rows[0][0] if late else 0,
            )

    def _skip_units(self, text: Text) -> None:
        units = [line for line, _ in self.layout.units]
        self.skipped.add("comment", sorted({*range(text.done + 1, units[-1])} - {*units}))
        text.skip(units[-1] - text.done)

    def _records(self, lines: list[str], text: Text) -> Iterator[Record]:
        before = text.done - len(lines)
        return records(lines, self.layout.delimiter, before, self.place, text.more())

    def _parse_with_numpy(
        self, lines: list[str], text: Text, converter: "CellParser"
    ) -> NDArray[np.float64] | None:
        """Parses a block with NumPy, or returns None unless it holds only rows and empty lines."""
        joined = "".join(lines)
        if ("#" in joined or "//" in joined) and any(map(COMMENT.match, lines)):
            return None
        filled = [line for line in lines if line != "\n"] if "\n" in lines else lines
        if not filled or not filled[0].strip() or filled[-1].count('"') % 2:
            return None
        has_empty = self.empty or self.is_at_break or len(filled) < len(lines)
        if has_empty and (self.splits or self.layout.width == 1):
            return None
        if (values := converter.load(filled)) is not None:
            empty, last = [], text.done
            if len(filled) < len(lines):
                empty = [n for n, line in enumerate(lines, last - len(lines) + 1) if line == "\n"]
            inner = len(empty) - sum(n + k == last for k, n in enumerate(reversed(empty)))
            self.skipped.add("empty", self.empty + empty[:inner])
            self.empty, self.count = empty[inner:], self.count + len(values)
        return values

    def _rows(self, source: Iterable[Record]) -> Iterator[Record]:
        layout, width = self.layout, self.layout.width
        openings = {key[0] for key in self.skip_causes}
        for line, row in source:
            if self.splits and self._separates_clips(row):
                self.is_at_break = True
            elif not (count := used(row)):
                self.empty.append(line)
            elif self.sample.is_comment(row):
                self.skipped.add("comment", [line])
                self.is_at_break |= self.splits
            elif row[0].strip() in openings and (cause := self.skip_causes.get(_key(row))):
                self.skipped.add(cause, [line])
            else:
                if self.empty:
                    yield from self._gaps()
                if count > width or (layout.delimiter and len(row) < layout.least):
                    raise self._width_error(line, max(count, min(len(row), width)))
                if self.splits and (self.is_at_break or not self.count):
                    self.breaks.append(Break(self.count, f":{line}"))
                self.count, self.is_at_break = self.count + 1, False
                yield line, row if len(row) == width else (row + [""] * width)[:width]

    def _separates_clips(self, row: list[str]) -> bool:
        """Whether a line is empty, or holds only dashes, or repeats the header."""
        return is_blank(row) or _key(row) == self.header_key

    def _gaps(self) -> Iterator[Record]:
        """Accounts for pending empty lines. In a table of one column, each is a missing reading."""
        if self.layout.width == 1:
            yield from ((line, [""]) for line in self.empty)
        else:
            self.skipped.add("empty", self.empty)
        self.empty = []

    def _width_error(self, line: int, count: int) -> LnnError:
        layout = self.layout
        remedy = f"Give it a cell for each column, and quote any that holds '{layout.delimiter}'."
        if layout.header and all(used(row) == count for _, row in layout.sample):
            remedy = "So have the others. Give the header one name for each column."
        return LnnError(
            f"{self.place}:{line}: the row has {count} cells, where {layout.width} are expected. "
            + remedy
        )

    def marks(self, wanted: Wanted, columns: list[int]) -> set[str]:
        """The table's decimal mark, or both if it is in doubt. An empty set leans to the point."""
        if not self.layout.delimiter:
            return {"."}
        numeric = [
            (k, f) for k, f in zip(columns, wanted.fields, strict=True) if f.kind == "number"
        ]
        rows = [row for _, row in self.layout.sample]
        readings = [(field, row[k]) for row in rows for k, field in numeric if k < len(row)]
        marks = cells.decimal_marks(cell for _, cell in readings)
        if not marks and self.layout.delimiter == ";":
            # Semicolons come with either mark, so even 1.200 is in doubt.
            return cells.marks_by_range(readings) or {".", ","}
        return marks


def _key(row: Iterable[str]) -> tuple[str, ...]:
    stripped = [cell.strip().lstrip("\ufeff") for cell in row]
    return tuple(stripped[: used(stripped)])


class CellParser:
    """A parser that turns the wanted cells of a table into numbers."""

    def __init__(
        self, table: TableFile, wanted: Wanted, columns: Sequence[int] | None = None
    ) -> None:
        self.wanted, self.layout = wanted, table.layout
        self.columns = self.layout.columns(wanted) if columns is None else list(columns)
        marks = table.marks(wanted, self.columns)
        self.readers = [wanted.reader(field, marks) for field in wanted.fields]
        # NumPy knows only the decimal point, so in a table of decimal commas the two trade places.
        self.swap = str.maketrans(",.", ".,") if marks == {","} else {}
        self.converters: dict[int | str, cells.Reader] = {
            k: lru_cache(4096)(lambda cell, read=read: read(cell.translate(self.swap)))
            for k, field, read in zip(self.columns, wanted.fields, self.readers, strict=True)
            if field.kind != "number"
        }
        # Where the decimal mark is in doubt, NumPy may read only integers.
        self.types = dict.fromkeys(self.columns, "i8" if len(marks) > 1 else "f8")
        self.types |= {k: "f8" for k in self.types if k in self.converters}

    def load(self, lines: list[str]) -> NDArray[np.float64] | None:
        """The values, if NumPy finds one clean row on each line."""
        layout = self.layout
        width = len(layout.sample[0][1]) if layout.sample else layout.width
        shared = any(self.columns.count(k) > 1 for k in self.columns if k in self.converters)
        if shared or width < layout.least or width <= max(self.columns):
            return None
        with suppress(ValueError):
            table = np.loadtxt(
                StringIO("".join(lines).translate(self.swap)) if self.swap else lines,
                dtype=[(f"c{k}", self.types.get(k, "U1")) for k in range(width)],
                comments=None,
                delimiter=layout.delimiter.translate(self.swap).strip(" ") or None,
                converters=self.converters,
                quotechar='"',
                ndmin=1,
            )
            values = np.stack([table[f"c{k}"] for k in self.columns], dtype=float).T
            spare = any(table[f"c{k}"].any() for k in range(layout.width, width))
            if np.isfinite(values).all() and len(values) == len(lines) and not spare:
                return values
        return None

    def convert(self, rows: Iterable[Record]) -> NDArray[np.float64]:
        values = []
        column_readers = list(zip(self.wanted.titles, self.columns, self.readers, strict=True))
        for line, row in rows:
            for title, k, read in column_readers:
                try:
                    values.append(read(row[k]))
                except cells.CellError as error:
                    place = f"{self.wanted.place}:{line}"
                    raise LnnError(f"{place}: in column '{title}', {error}") from None
        return np.array(values, dtype=np.float64).reshape(-1, len(column_readers))
