"""Text files and workbooks, as blocks of floats with a column for each wanted one."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.columns import Wanted
from lnn_hw.data.layout import Record, Samples, find, used
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field

# In order of trust: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = ("\t", ";", ",", "|", " ")
# The header is looked for, and the decimal mark judged, in this many lines.
SAMPLE_LINES = 500
BLOCK_CHARACTERS = 1 << 21
BLOCK_ROWS = 1 << 14


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def blocks(path: Path, wanted: Wanted) -> Iterator[NDArray[np.float64]]:
    if is_workbook(path):
        rows = sheet(path)
        sample = list(islice(rows, SAMPLE_LINES))
        table = _Table(wanted, {"": sample})
        data = chain(sample[table.layout.skip :], rows)
        yield table.convert(islice(data, BLOCK_ROWS))
        while block := list(islice(data, BLOCK_ROWS)):
            yield table.convert(block)
        return
    with opened(path) as file:
        lines = sample_lines(file, wanted.place)
        table = _Table(wanted, splittings(lines))
        done, lines = table.layout.skip, lines[table.layout.skip :]
        if not lines and not (lines := file.readlines(1)):
            yield table.convert([])
        while lines := _whole_records(lines + file.readlines(BLOCK_CHARACTERS), file):
            yield table.convert_lines(lines, done)
            done, lines = done + len(lines), []


def opened(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def sample_lines(file: TextIO, place: str) -> list[str]:
    lines = list(islice(iter(lambda: file.readline(BLOCK_CHARACTERS), ""), SAMPLE_LINES))
    if any("\0" in line or len(line) == BLOCK_CHARACTERS for line in lines):
        raise LnnError(
            f"{place}: this is not a table in UTF-8 text. Save it as CSV UTF-8 or .xlsx."
        )
    return lines


def splittings(lines: list[str]) -> Samples:
    """The first records under each delimiter that could apply."""
    found = {}
    for delimiter in DELIMITERS:
        if delimiter == ";" or any(delimiter in line for line in lines):
            try:
                found[delimiter] = list(records(lines, delimiter, 0, ""))
            except LnnError:
                continue
    return found


def records(lines: Iterable[str], delimiter: str, before: int, place: str) -> Iterator[Record]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield before + reader.line_num, row
    except csv.Error as error:
        raise LnnError(f"{place}:{before + reader.line_num}: {error}. Check the quotes.") from None


def sheet(path: Path) -> Iterator[Record]:
    """The rows of a workbook's active sheet."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        try:
            book = load_workbook(file, read_only=True, data_only=True)
            for line, row in enumerate(book.active.iter_rows(values_only=True), 1):
                yield line, ["" if cell is None else str(cell) for cell in row]
        except Exception as error:  # A damaged workbook fails in any of its zip and XML layers.
            raise LnnError(
                f"{path}: the workbook cannot be read ({error}). Save it again."
            ) from None


def _whole_records(lines: list[str], file: TextIO) -> list[str]:
    """Reads on to the end of a quoted cell that runs over several lines."""
    quotes = "".join(lines).count('"')
    for _ in range(SAMPLE_LINES):
        if quotes % 2 == 0 or not (line := file.readline()):
            break
        lines.append(line)
        quotes += line.count('"')
    return lines


def _decimal_marks(delimiter: str, readings: list[tuple[Field, str]]) -> set[str]:
    if not delimiter:
        return {"."}
    marks = cells.decimal_marks(cell for _, cell in readings)
    if not marks and delimiter == ";":
        # Semicolons come with either mark, so even 1.200 is in doubt.
        return cells.marks_by_range(readings) or {".", ","}
    return marks


class _Table:
    def __init__(self, wanted: Wanted, samples: Samples) -> None:
        self.wanted, self.layout = wanted, find(wanted, samples)
        kinds = list(zip(self.layout.columns, wanted.kinds, strict=True))
        rows = [row for line, row in samples[self.layout.delimiter] if line > self.layout.skip]
        numeric = [(k, field) for k, field in kinds if field and field.kind == "number"]
        readings = [(field, row[k]) for row in rows for k, field in numeric if k < len(row)]
        marks = _decimal_marks(self.layout.delimiter, readings)
        self.readers = [cells.reader(field, marks) for field in wanted.kinds]
        # NumPy knows only the decimal point, so in a table of decimal commas the two trade places.
        self.swap = str.maketrans(",.", ".,") if marks == {","} else {}
        self.converters: dict[int | str, cells.Reader] = {
            k: lru_cache(4096)(lambda cell, read=read: read(cell.translate(self.swap)))
            for (k, field), read in zip(kinds, self.readers, strict=True)
            if not field or field.labels
        }
        # Where the mark is in doubt, it may read only whole numbers.
        self.types = dict.fromkeys(self.layout.columns, "i8" if len(marks) > 1 else "f8")
        self.types |= {k: "f8" for k in self.types if k in self.converters}
        self.gap = 0

    def convert_lines(self, lines: list[str], before: int) -> NDArray[np.float64]:
        """NumPy reads clean lines quickly. Any others are read cell by cell."""
        layout = self.layout
        filled = lines if layout.width == 1 else [line for line in lines if line != "\n"]
        alone = all(layout.columns.count(k) == 1 for k in self.converters)
        if alone and not self.gap and filled and filled[0].strip():
            kinds = [(f"c{k}", self.types.get(k, "U1")) for k in range(layout.width)]
            with suppress(ValueError):
                table = np.loadtxt(
                    StringIO("".join(filled).translate(self.swap)) if self.swap else filled,
                    dtype=kinds,
                    comments=None,
                    delimiter=layout.delimiter.translate(self.swap).strip(" ") or None,
                    converters=self.converters,
                    quotechar='"',
                    ndmin=1,
                )
                values = np.stack([table[f"c{k}"] for k in layout.columns], dtype=float).T
                if np.isfinite(values).all() and len(values) == len(filled):
                    return values
        return self.convert(records(lines, layout.delimiter, before, self.wanted.place))

    def convert(self, rows: Iterable[Record]) -> NDArray[np.float64]:
        values = []
        for line, row in rows:
            if not used(row):
                # In a table of one column, an empty row is a missing reading.
                self.gap = self.gap or line * (self.layout.width == 1)
            elif self.gap:
                self._row(self.gap, [""])
            else:
                values.append(self._row(line, row))
        return np.array(values, dtype=np.float64).reshape(-1, len(self.readers))

    def _row(self, line: int, row: list[str]) -> list[float]:
        layout, place = self.layout, f"{self.wanted.place}:{line}"
        if not layout.delimiter:
            row = (row + [""] * layout.width)[: layout.width]
        if used(row) > layout.width or len(row) < (used(layout.header) or layout.width):
            raise LnnError(
                f"{place}: the row has {len(row)} cells, where {layout.width} are expected. "
                f"Give it a cell for each column, and quote any that holds '{layout.delimiter}'."
            )
        if layout.delimiter and row[-1].endswith("\n") and layout.delimiter in row[-1]:
            raise LnnError(f"{place}: a quoted cell runs on to here. Close its quotes.")
        values = []
        for title, k, read in zip(self.wanted.titles, layout.columns, self.readers, strict=True):
            try:
                values.append(read(row[k]))
            except cells.CellError as error:
                raise LnnError(f"{place}: in column '{title}', {error}") from None
        return values
