"""Every column of a table of which nothing is declared yet, as text."""

import os
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from lnn_hw.data import files, frames, layout
from lnn_hw.data.columns import Wanted
from lnn_hw.data.reader import Table, place_of
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field

MOST_CELLS = 4_000_000


@dataclass(frozen=True)
class Survey:
    """`header` is empty if the table has none. A very long table is cut, and so not `whole`."""

    header: list[str]
    columns: list[list[str]]
    target: int
    whole: bool = True


def survey(source: Table, target: str) -> Survey:
    """`target` is a column's name, or its number from 1 in a table with no header."""
    place = place_of(source)
    wanted = Wanted(place, (Field(target, target, "number"),), closed=False)
    if isinstance(source, str | os.PathLike):
        header, columns, whole = _file(Path(source), wanted)
    else:
        header, arrays = frames.columns_of(source)
        columns, whole = [list(map(str, array)) for array in arrays], True
    if not columns or not columns[0]:
        raise LnnError(f"{place}: the table has no rows. Name one that has.")
    if header:
        return Survey(header, columns, wanted.by_name(header)[0], whole)
    if target not in [str(k + 1) for k in range(len(columns))]:
        raise LnnError(
            f"{place}: the table has no header, so no column is called '{target}'. "
            f"Give the target's number, from 1 to {len(columns)}."
        )
    return Survey([], columns, int(target) - 1, whole)


def _file(path: Path, wanted: Wanted) -> tuple[list[str], list[list[str]], bool]:
    if files.is_workbook(path):
        rows = files.sheet(path)
        sample = list(islice(rows, files.SAMPLE_LINES))
        return _columns(layout.survey(wanted, {"": sample}), chain(sample, rows))
    with files.opened(path) as file:
        lines = files.sample_lines(file, wanted.place)
        found = layout.survey(wanted, files.splittings(lines))
        return _columns(found, files.records(chain(lines, file), found.delimiter, 0, wanted.place))


def _columns(
    found: layout.Layout, records: layout.Records
) -> tuple[list[str], list[list[str]], bool]:
    data = (row for line, row in records if line > found.skip and layout.used(row))
    rows = list(islice(data, MOST_CELLS // found.width))
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")][: found.width]
    header = list(found.header[: len(columns)])
    return header, columns, next(data, None) is None
