"""Works out a table's delimiter and header from its first rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lnn_hw.data import cells
from lnn_hw.data.columns import Wanted
from lnn_hw.errors import LnnError

HEADER_LINES = 100

# A line's number and its cells.
Record = tuple[int, list[str]]
Records = Iterable[Record]
# The first records under each delimiter, the most trusted first. A workbook's delimiter is "".
Samples = dict[str, list[Record]]


@dataclass(frozen=True)
class Layout:
    """Data follows line `skip`, in rows of `width` cells. The wanted ones are `columns`."""

    delimiter: str
    skip: int
    width: int
    header: tuple[str, ...] = ()
    columns: tuple[int, ...] = ()


def find(wanted: Wanted, samples: Samples) -> Layout:
    found = survey(wanted, samples)
    columns = wanted.by_name(found.header) if found.header else wanted.by_order(found.width)
    return replace(found, columns=tuple(columns))


def survey(wanted: Wanted, samples: Samples) -> Layout:
    """The header is the row with the most wanted names. A table may also start with data."""
    candidates = [
        (sum(map(bool, wanted.matches(row))), delimiter != " ", len(row) > 1, -line, delimiter, row)
        for delimiter, sample in samples.items()
        for line, row in sample[:HEADER_LINES]
        if used(row)
    ]
    if not candidates:
        raise LnnError(f"{wanted.place}: the table is empty. Name a file that has rows.")
    found, *_, line, delimiter, header = max(candidates, key=lambda each: each[:4])
    plain = _without_header(wanted, samples)
    # A row of data may hold the wanted names by chance, if those are numbers.
    chance = all(map(cells.is_number, wanted.titles))
    if plain and (found < len(wanted.kinds) or (chance and -line != plain.skip + 1)):
        return plain
    rows = [row for number, row in samples[delimiter] if number > -line and used(row)]
    if len(header) > 1 and _has_row_names(header, rows):
        header = ["", *header]
    return Layout(delimiter, -line, len(header), tuple(header))


def used(row: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((len(row) - k for k, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """R writes a first column of distinct names, and gives it no header."""
    longer = all(len(row) == len(header) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _without_header(wanted: Wanted, samples: Samples) -> Layout | None:
    """The first row as wide as most is data, if most of its cells are numbers or labels."""
    known = {cells.folded(label) for f in (*wanted.fields, *wanted.unread) for label in f.labels}
    known |= {"true", "false", "yes", "no"}
    layouts = []
    for delimiter, sample in samples.items():
        widths = sorted(filter(None, (used(row) for _, row in sample))) or [0]
        width = widths[len(widths) // 2]
        line, row = next(record for record in sample if used(record[1]) >= min(width, 2))
        values = sum(cells.folded(cell) in known or cells.is_number(cell) for cell in row)
        if 2 * values > used(row):
            layouts.append(Layout(delimiter, line - 1, width))
    several = [layout for layout in layouts if layout.width > 1]
    if several and layouts[0].width == 1 and [k and k.kind for k in wanted.kinds] == ["number"]:
        return layouts[0] if _has_decimal_commas(wanted, several[0], samples) else several[0]
    return next(iter(several or layouts), None)


def _has_decimal_commas(wanted: Wanted, split: Layout, samples: Samples) -> bool:
    """Whether lines such as `21,1` are one reading, and not a reading and an output."""
    rows = [row for line, row in samples[split.delimiter] if line > split.skip and used(row)]
    if not (wanted.closed and all(cells.is_number(split.delimiter.join(row)) for row in rows)):
        return False
    if len(wanted.unread) != split.width - 1 or any(len(row) != split.width for row in rows):
        return True
    (field,), joined = wanted.fields, split.delimiter.join
    read = cells.reader(field, {","})
    try:
        for k, output in enumerate(wanted.unread, 1):
            list(map(cells.reader(output, {"."}), (row[k] for row in rows)))
        if all(field.code(read(row[0])) == field.code(read(joined(row))) for row in rows):
            return False
    except cells.CellError:
        return True
    raise LnnError(
        f"{wanted.place}:{split.skip + 1}: '{joined(rows[0])}' could be one reading, "
        "or a reading and an output. Add a header that names the columns."
    )
