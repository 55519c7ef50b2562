"""Text files and workbooks, as blocks of floats with a column for each wanted one."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.columns import Wanted
from lnn_hw.errors import LnnError

# In order of trust: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = ("\t", ";", ",", "|", " ")
# The header is looked for, and the decimal mark judged, in this many lines.
SAMPLE_LINES = 500
HEADER_LINES = 100
BLOCK_CHARACTERS = 1 << 21
BLOCK_ROWS = 1 << 14

# A line's number and its cells.
Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """Data follows line `skip`. A row has `width` cells, of which the last `spare` may be absent."""

    skip: int
    columns: list[int]
    width: int
    spare: int = 0
    delimiter: str = ""


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def blocks(path: Path, wanted: Wanted) -> Iterator[NDArray[np.float64]]:
    if is_workbook(path):
        rows = sheet(path)
        sample = list(islice(rows, SAMPLE_LINES))
        table = _Table(wanted, {"": sample})
        data = chain(sample[table.layout.skip :], rows)
        while block := list(islice(data, BLOCK_ROWS)):
            yield table.convert(block)
        return
    with opened(path) as file:
        lines = sample_lines(file, wanted.place)
        table = _Table(wanted, splittings(lines))
        done, lines = table.layout.skip, lines[table.layout.skip :]
        while lines := _whole_records(lines + file.readlines(BLOCK_CHARACTERS), file):
            yield table.convert_lines(lines, done, wanted.place)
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


def splittings(lines: list[str]) -> dict[str, list[Record]]:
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


def used(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((len(row) - k for k, cell in enumerate(reversed(row)) if cell.strip()), 0)


def has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """R writes a first column of distinct names, and gives it no header."""
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _whole_records(lines: list[str], file: TextIO) -> list[str]:
    """Reads on to the end of a quoted cell that runs over several lines."""
    quotes = "".join(lines).count('"')
    for _ in range(SAMPLE_LINES):
        if quotes % 2 == 0 or not (line := file.readline()):
            break
        lines.append(line)
        quotes += line.count('"')
    return lines


def _layout(wanted: Wanted, samples: dict[str, list[Record]]) -> Layout:
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    headers = []
    for delimiter, sample in samples.items():
        for k, (line, header) in enumerate(sample[:HEADER_LINES]):
            found = sum(map(bool, wanted.matches(header)))
            nearest = max(nearest, (found, len(header) * (delimiter != " "), header), key=_rank)
            if found == len(wanted.kinds):
                rows = [row for _, row in sample[k + 1 :] if used(row)]
                headers.append((delimiter == " ", len(header) == 1, line, delimiter, header, rows))
    if headers:
        # With one column there is no delimiter, and a comma is a decimal mark.
        *_, line, delimiter, header, rows = min(headers, key=lambda h: h[:3])
        shift = int(len(header) > 1 and has_row_names(header, rows))
        columns = [k + shift for k in wanted.by_name(header)]
        return Layout(line, columns, len(header) + shift, len(header) - used(header), delimiter)
    if layout := _without_header(wanted, samples):
        return layout
    if not used(nearest[2]):
        raise LnnError(f"{wanted.place}: the table is empty. Name a file that has rows.")
    wanted.by_name(nearest[2])
    raise AssertionError("a header that lacks a column is refused")


def _rank(candidate: tuple[int, int, list[str]]) -> tuple[int, int]:
    return candidate[:2]


def _without_header(wanted: Wanted, samples: dict[str, list[Record]]) -> Layout | None:
    """The first full row is data if most of its cells are numbers or declared labels."""
    known = {cells.folded(label) for f in (*wanted.fields, *wanted.unread) for label in f.labels}
    known |= {"true", "false", "yes", "no"}
    for delimiter, sample in samples.items():
        least = min(2, len(set(wanted.titles)))
        line, row = next((r for r in sample[:HEADER_LINES] if used(r[1]) >= least), (0, []))
        values = sum(cells.folded(cell) in known or cells.is_number(cell) for cell in row)
        if row and 2 * values > used(row):
            return Layout(line - 1, wanted.by_order(used(row)), used(row), 0, delimiter)
    return None


class _Table:
    def __init__(self, wanted: Wanted, samples: dict[str, list[Record]]) -> None:
        self.wanted, self.layout = wanted, _layout(wanted, samples)
        kinds = list(zip(self.layout.columns, wanted.kinds, strict=True))
        numeric = [k for k, field in kinds if field and field.kind == "number"]
        rows = [row for line, row in samples[self.layout.delimiter] if line > self.layout.skip]
        marks = cells.decimal_marks(row[k] for row in rows for k in numeric if k < len(row))
        marks = marks if self.layout.delimiter else {"."}
        self.readers = [cells.reader(field, marks) for field in wanted.kinds]
        self.converters = {
            k: read
            for (k, _), read in zip(kinds, self.readers, strict=True)
            if k not in numeric or "," in marks
        }
        self.plain = self.layout.width > 1 and len(set(self.layout.columns)) == len(kinds)
        self.gap = 0

    def convert_lines(self, lines: list[str], before: int, place: str) -> NDArray[np.float64]:
        """NumPy reads clean lines quickly. Any others are read cell by cell."""
        layout = self.layout
        if self.plain and lines[0].strip():
            kinds = [(f"c{k}", "f8" if k in layout.columns else "U1") for k in range(layout.width)]
            try:
                table = np.loadtxt(
                    lines,
                    dtype=kinds,
                    comments=None,
                    delimiter=layout.delimiter.strip(" ") or None,
                    converters=self.converters,
                    quotechar='"',
                    ndmin=1,
                )
                values = np.stack([table[f"c{k}"] for k in layout.columns]).T
                if np.isfinite(values).all() and len(values) == len(lines):
                    return values
            except ValueError:
                pass
        return self.convert(records(lines, layout.delimiter, before, place))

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
        if used(row) > layout.width or len(row) < layout.width - layout.spare:
            raise LnnError(
                f"{place}: the row has {len(row)} cells, where {layout.width} are expected. "
                f"Give it a cell for each column, and quote any that holds '{layout.delimiter}'."
            )
        if any(layout.delimiter in cell and "\n" in cell for cell in row[-1:] if cell[-1:] == "\n"):
            raise LnnError(f"{place}: a quoted cell runs on to here. Close its quotes.")
        values = []
        for title, k, read in zip(self.wanted.titles, layout.columns, self.readers, strict=True):
            try:
                values.append(read(row[k]))
            except cells.CellError as error:
                raise LnnError(f"{place}: in column '{title}', {error}") from None
        return values
