"""Works out a table's delimiter and header from its first lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, takewhile
from statistics import median_high

from lnn_hw.data import cells, stamps
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.lines import COMMENT, Record, is_blank, records, used
from lnn_hw.errors import LnnError

# In order of trust: a comma may be a decimal mark, and a space part of a name.
DELIMITERS = ("\t", ";", ",", "|", " ")
HEADER_LINES, UNIT_LINES = 100, 2
# LabVIEW names a last column that most rows leave out.
_REMARKS = re.compile("(comment|note|remark)s?")
# R quotes its header, and puts a quoted row number before each row.
_ROW_NAME = re.compile(r'"\d+"')


@dataclass(frozen=True)
class TableLayout:
    """How a table is laid out: its delimiter, its header, and where its rows start.

    Rows of `least` to `width` cells follow line `skip`. A workbook's delimiter is "".

    `units` are the rows of units, and `sample` the first rows of data. With no header, the
    `clocks` are the columns of dates and times, which nothing declares.
    """

    delimiter: str
    skip: int
    width: int
    least: int
    sample: tuple[Record, ...]
    header: tuple[str, ...] = ()
    units: tuple[Record, ...] = ()
    clocks: tuple[int, ...] = ()

    def titles(self) -> list[str]:
        """The header, or the names that a draft gives to columns that have none."""
        return list(self.header) or [f"column{k + 1}" for k in range(self.width)]

    def stated_units(self) -> list[str]:
        """The unit of each column, by its title or else by the first row of units."""
        row = [*(self.units[0][1] if self.units else []), *[""] * self.width]
        pairs = zip(self.titles(), row, strict=False)
        return [split_unit(title)[1] or cell.strip(" []()") for title, cell in pairs]

    def columns(self, wanted: Wanted) -> list[int]:
        if self.header:
            return wanted.by_name(self.header)
        others = [k for k in range(self.width) if k not in self.clocks]
        return [others[k] for k in wanted.by_order(len(others))]


def _numbers_the_columns(row: list[str], below: list[str]) -> bool:
    """Whether a row is pandas's header `0,1,2`, above readings that are no such small numbers."""
    titles = row if row[0] else row[1:]
    if len(row) < 3 or titles != list(map(str, range(len(titles)))):
        return False
    return not any(re.fullmatch(r" *-?\d\d? *", cell) for cell in below[-2:])


class FirstLines:
    """The first lines of a text or `rows` of a workbook, from which its layout is worked out."""

    def __init__(self, wanted: Wanted, lines: list[str], rows: list[Record] | None = None) -> None:
        self.wanted, self.lines = wanted, lines
        text = "".join(lines)
        self.delimiters = [d for d in DELIMITERS if d == ";" or d in text] if rows is None else [""]
        splits = wanted.conventions.arrangement.empty_lines
        self.split: Callable[[str], list[Record]] = cache(
            lambda delimiter: [
                (line, row)
                for line, row in rows or records(lines, delimiter)
                if used(row) and not (splits and is_blank(row))
            ]
        )
        declared = (*wanted.fields, *wanted.unread)
        self.labels = {cells.folded(label) for field in declared for label in field.labels}
        self.labels |= {"true", "false", "yes", "no"}
        # Where every line below the first few starts with '#', that is how the rows are named.
        self.comments = len(lines) < 2 or not all(re.match(r"#\d", line) for line in lines[1:])

    def is_comment(self, row: list[str]) -> bool:
        marked = self.comments and COMMENT.match(row[0])
        return bool(marked) and cells.folded(row[0]) not in self.labels

    def layout(self) -> TableLayout:
        """Works out the layout. Any header is the first line that names the wanted columns."""
        if not any(map(self.split, self.delimiters)):
            raise LnnError(f"{self.wanted.place}: the table is empty. Name a file that has rows.")
        count, delimiter, header = self._most_names()
        # A row of data may hold the wanted names by chance, if those are numbers.
        chance = all(map(cells.is_number, self.wanted.titles))
        if count and count == len(self.wanted.fields) and not chance:
            return self._layout_below(delimiter, header)
        body, width = self._body()
        rows = [record for record in self._rows(body) if used(record[1]) >= min(width, 2)]
        if count and (not rows or header[0] <= rows[0][0] or not self._is_data(rows[0][1])):
            return self._layout_below(delimiter, header)
        if unnamed := self._unmatched_header(body, width, rows):
            return self._layout_below(body, unnamed)
        if not rows:
            raise LnnError(f"{self.wanted.place}: the table has only comments. Add some rows.")
        if len(rows) > 1 and _numbers_the_columns(rows[0][1], rows[1][1]):
            rows = rows[1:]
        line, row = rows[0]
        dated = (k for k, cell in enumerate(row) if cells.is_clock(cell))
        unread = tuple(k for k in dated if cells.folded(row[k]) not in self.labels)
        clocks = tuple(sorted({*unread, *self._declared_clock(rows)}))
        return TableLayout(body, line - 1, width, width, tuple(rows), clocks=clocks)

    def _declared_clock(self, rows: list[Record]) -> list[int]:
        """In a table with no header, the column that `time from` names, if it does count up."""
        named = re.fullmatch(r"column([1-9]\d{0,5})", self.wanted.conventions.time_column)
        if not named or any(len(row) < int(named[1]) for _, row in rows):
            return []
        k = int(named[1]) - 1
        declared = {field.column for field in (*self.wanted.fields, *self.wanted.unread)}
        rises = stamps.step_of(stamps.parsed([row[k] for _, row in rows])[0], "")
        return [k] if rises or len(rows[0][1]) > len(declared) else []

    def _rows(self, delimiter: str) -> list[Record]:
        return [record for record in self.split(delimiter) if not self.is_comment(record[1])]

    def _count_values(self, row: list[str]) -> int:
        return sum(
            cells.is_number(cell) or cells.is_clock(cell) or cells.folded(cell) in self.labels
            for cell in row
        )

    def _is_data(self, row: list[str]) -> bool:
        return 2 * self._count_values(row) > used(row)

    def _body(self) -> tuple[str, int]:
        """The most trusted delimiter that splits most lines, and the usual number of cells."""
        for delimiter in self.delimiters:
            rows = [row for _, row in self._rows(delimiter)]
            width = median_high(list(map(used, rows)) or [1])
            if not delimiter or (width > 1 and not self._are_readings(delimiter, width)):
                return delimiter, width
        return ";", 1

    def _are_readings(self, delimiter: str, width: int) -> bool:
        """Whether lines such as `21,1` are one reading, and not a reading and an output."""
        wanted, rows = self.wanted, [r for r in self._rows(delimiter) if self._is_data(r[1])]
        if not wanted.closed or [field.kind for field in wanted.fields] != ["number"]:
            return False
        if wanted.conventions.time_column:
            return False  # The stamps are a column of their own.
        unsplit = [delimiter.join(row) for _, row in rows]
        if not rows or not all(map(cells.is_number, unsplit)):
            return False
        if len(wanted.unread) != width - 1 or any(len(row) != width for _, row in rows):
            return True
        field, read = wanted.fields[0], cells.reader(wanted.fields[0], {".", ","})
        try:
            for k, output in enumerate(wanted.unread, 1):
                list(map(cells.reader(output, {"."}), (row[k] for _, row in rows)))
            pairs = zip(rows, unsplit, strict=True)
            if all(field.code(read(row[0])) == field.code(read(text)) for (_, row), text in pairs):
                return False
        except cells.CellError:
            return True
        raise LnnError(
            f"{wanted.place}:{rows[0][0]}: '{unsplit[0]}' could be one reading, "
            "or a reading and an output. Add a header that names the columns."
        )

    def _headers(self, delimiter: str) -> Iterator[Record]:
        """The lines that could be a header. NumPy writes its own as the comment above the rows."""
        split = self.split(delimiter)[:HEADER_LINES]
        for (line, row), (_, below) in zip(split, [*split[1:], (0, [])], strict=False):
            if not self.is_comment(row):
                yield line, row
            elif below and not self.is_comment(below):
                first = COMMENT.sub("", row[0], 1).strip()
                bare = [first, *row[1:]] if first or delimiter != " " else row[1:]
                if len(bare) == len(below) and self._count_values(below):
                    yield line, row if row[0].strip() in self.wanted.titles else bare

    def _most_names(self) -> tuple[int, str, Record]:
        best: tuple[tuple[int, bool, bool], str, Record] = (0, False, False), "", (0, [])
        # The semicolon is always tried, so that a line can be one cell. It then comes last.
        for delimiter in sorted(self.delimiters, key=lambda d: d not in "".join(self.lines[:1])):
            for line, row in self._headers(delimiter) if self.wanted.fields else ():
                rank = sum(map(bool, self.wanted.matches(row))), delimiter != " ", len(row) > 1
                if rank[0] and rank > best[0]:
                    best = rank, delimiter, (line, row)
                if rank == (len(self.wanted.fields), True, True):
                    return rank[0], delimiter, (line, row)
        return best[0][0], best[1], best[2]

    def _unmatched_header(self, delimiter: str, width: int, rows: list[Record]) -> Record | None:
        """A header that names nothing wanted: the highest full line just above the first row."""
        start = next((line for line, row in rows if self._is_data(row)), None)
        if start is None:
            return rows[0] if rows else None
        above = [record for record in self._headers(delimiter) if record[0] < start]
        full = takewhile(lambda r: len(r[1]) >= width and used(r[1]) >= min(width, 2), above[::-1])
        candidates = [
            record for record in islice(full, UNIT_LINES + 1) if not self._count_values(record[1])
        ]
        if start == rows[0][0] and self.wanted.fields:
            return None  # What is above is a comment.
        return candidates[-1] if candidates else rows[0] if start > rows[0][0] else None

    def _layout_below(self, delimiter: str, header_record: Record) -> TableLayout:
        line, header = header_record
        for number, row in takewhile(lambda record: record[0] < line, self._rows(delimiter)):
            if used(row) == used(header) == self._count_values(row):
                raise LnnError(
                    f"{self.wanted.place}:{number}: this row lies above the header, which is on "
                    f"line {line}. Move the header to the top, or remove the row."
                )
        rows = [record for record in self._rows(delimiter) if record[0] > line]
        if rows and len(rows[0][1]) == len(header) + 1 and delimiter:
            texts = self.lines[line - 1], self.lines[line]
            if texts[0].rstrip().endswith('"') and _ROW_NAME.match(texts[1]):
                header = ["", *header]
        units = self._units(header, rows)
        least = used(header)
        if least > 1 and _REMARKS.fullmatch(cells.folded(header[least - 1])):
            least -= 1
        sample = tuple(rows[len(units) :])
        return TableLayout(delimiter, line, len(header), least, sample, tuple(header), tuple(units))

    def _units(self, header: list[str], rows: list[Record]) -> list[Record]:
        """Rows under the header that hold no value, but have words above a column of numbers."""
        units = list(takewhile(lambda record: not self._count_values(record[1]), rows[:UNIT_LINES]))
        if not units or len(rows) == len(units):
            return []
        below, named = rows[len(units)][1], self.wanted.matches(header)
        for count, (_, row) in enumerate(units):
            pairs = zip(row, below, strict=False)
            words = {cells.folded(cell) for cell, value in pairs if cells.is_number(value)}
            moved = any(a and a != b for a, b in zip(self.wanted.matches(row), named, strict=True))
            if words <= cells.MISSING or moved:
                return units[:count]
        return units
