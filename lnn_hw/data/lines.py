"""Text files and workbooks as numbered records, and an account of the lines that are skipped."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from lnn_hw.data.cells import DATE, TIME
from lnn_hw.errors import LnnError

# A line's number and its cells.
Record = tuple[int, list[str]]

# The layout is worked out, and the decimal mark judged, in this many lines.
SAMPLE_LINES = 500
LONGEST_LINE = 1 << 21
# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
COMMENT = re.compile(r" *(#(?!N/A|[A-Z/0]+[!?])|//)")
# What serial monitors put before each line: `10:15:01.120 -> ` or `[10:15:01.120] `.
_STAMP = re.compile(rf"^(({DATE}[ T])?{TIME} -?> ?|\[({DATE}[ T])?{TIME}\] (?!$))")
_LISTED = 5


class Break(NamedTuple):
    """A row of a file on which a recording starts.

    `tag` follows the file's name in the recording's. It is empty after a gap in the time stamps,
    where the same recording goes on as a new stream.
    """

    row: int
    tag: str


class Text:
    """The lines of a file, less any stamps. `sample` holds the first; `done` counts those read.

    `stamps` are the times that a serial monitor put before the first lines.
    """

    def __init__(self, file: TextIO, place: str) -> None:
        sample = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), SAMPLE_LINES))
        if any("\0" in line or len(line) == LONGEST_LINE for line in sample):
            raise LnnError(
                f"{place}: this is not a table in UTF-8 text. Save it as CSV UTF-8 or .xlsx."
            )
        self.file, self.stamped = file, any(map(_STAMP.match, sample))
        self.stamps = [match[0] for match in map(_STAMP.match, sample) if match]
        self.sample = self._without_stamps(sample)
        self.waiting, self.done = list(self.sample), 0

    def skip(self, count: int) -> None:
        self.waiting, self.done = self.waiting[count:], self.done + count

    def block(self, characters: int) -> list[str]:
        lines, self.waiting = (
            self.waiting + self._without_stamps(self.file.readlines(characters)),
            [],
        )
        self.done += len(lines)
        return lines

    def more(self) -> Iterator[str]:
        """Lines beyond the last block, for a quoted cell that runs on."""
        while line := self.file.readline():
            self.done += 1
            yield line

    def _without_stamps(self, lines: list[str]) -> list[str]:
        return [_STAMP.sub("", line) for line in lines] if self.stamped else lines


def records(
    lines: Iterable[str], delimiter: str, before: int = 0, place: str = "", more: Iterable[str] = ()
) -> Iterator[Record]:
    """Each record with its last line. Given a `place`, quotes that swallow rows are refused."""
    rest, number = iter(lines), before
    for line in rest:
        number += 1
        if '"' not in line:
            yield number, line.split() if delimiter == " " else line.rstrip("\n").split(delimiter)
            continue
        row, count = _quoted(line, () if COMMENT.match(line) else chain(rest, more), delimiter)
        if row is None and place:
            raise LnnError(
                f"{place}:{number}: a quote opens here, and takes in the rows below. Close its "
                "quotes, or write out what a ditto mark stands for."
            )
        number += count - 1
        yield number, row or line.split(delimiter)


def _quoted(line: str, rest: Iterable[str], delimiter: str) -> tuple[list[str] | None, int]:
    """A record and its number of lines, or None if two of those could be rows by themselves."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for text in chain([line], rest):
            taken.append(text.replace("\t", " ").strip() + "\n" if delimiter == " " else text)
            yield taken[-1].replace(" \n", "\n")

    try:
        row = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None, len(taken)
    could_be_row = [text.count(delimiter) >= len(row) - 1 for text in taken]
    return None if could_be_row[0] and any(could_be_row[1:]) else row, len(taken)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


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


def is_blank(row: Sequence[str]) -> bool:
    """Whether a row is empty or holds only dashes, as the lines between clips do."""
    return not "".join(row).strip(" \t-")


def used(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    count = len(row)
    while count and not row[count - 1].strip():
        count -= 1
    return count


@dataclass
class Skipped:
    """The lines of one file that are neither its header nor rows: the first few, and a count."""

    lines: dict[str, list[int]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)

    def add(self, cause: str, lines: Sequence[int]) -> None:
        if lines:
            listed = self.lines.setdefault(cause, [])
            listed += lines[: _LISTED - len(listed)]
            self.counts[cause] = self.counts.get(cause, 0) + len(lines)

    def __str__(self) -> str:
        phrases = []
        for cause, lines in sorted(self.lines.items(), key=lambda entry: entry[1]):
            others = self.counts[cause] - len(lines)
            numbers = ", ".join(map(str, lines))
            if others:
                numbers += f" and {others:,} more"
            phrases.append(f"{'lines' if len(lines) > 1 else 'line'} {numbers} ({cause})")
        return "; ".join(phrases)
