"""What the user's table says beyond the declared inputs: its header, labels and own columns.

None of this is required, so whatever a table lacks is None.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, frames, tables, wav
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.folders import recordings
from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.data.sources import Table, blocks, is_path, place_of, stated_units
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory


def header_of(table: Table, theory: Theory) -> list[str]:
    """The names of a table's columns, or of those of a folder's first file."""
    return titles_and_units(table, theory)[0]


def titles_and_units(table: Table, theory: Theory) -> tuple[list[str], list[str]]:
    """A table's header, and the unit that it states for each column."""
    if not _can_be_read_again(table):
        return [], []
    if not is_path(table):
        header = frames.columns_of(table)[0]
        return header, [split_unit(title)[1] for title in header]
    first = recordings(Path(table), theory.conventions.arrangement, quiet=True)[0]
    if wav.is_sound(first.path):
        return [], []
    wanted = Wanted(first.place, tuple(theory.inputs), tuple(theory.outputs), closed=False)
    wanted = replace(wanted, conventions=theory.conventions)
    with suppress(LnnError), tables.opened(first, wanted) as file:
        return list(file.layout.header), stated_units(file, sidecar_for(first.path.parent))
    return [], []


def named_columns(table: Table, theory: Theory, names: Sequence[str]) -> dict[int, NDArray]:
    """The table's columns of some names, by each name's place. The rules have no part in this."""
    fields = [Field(name, name, "number") for name in names]
    hits = Wanted("", tuple(fields)).matches(header_of(table, theory))
    present = {place: fields[place] for place, places in enumerate(hits) if len(places) == 1}
    optional = frozenset(field.name for field in present.values())
    wanted = Wanted(place_of(table), tuple(present.values()), closed=False, optional=optional)
    columns = _read(table, theory, wanted, len(present)) if present else None
    return {} if columns is None else dict(zip(present, columns, strict=True))


def targets_of(table: Table, theory: Theory, output: Field) -> NDArray | None:
    """Each row's label number, or its value of a number. Any other cell counts as empty."""
    if isinstance(table, Rows):
        return table.targets.get(output.name)
    if output.ahead or not _can_be_read_again(table):
        return None
    # A field that declares no labels takes any text.
    field = replace(output, kind="labels", labels=()) if output.labels else output
    others = tuple(other for other in theory.outputs if other != output)
    fields = (*theory.inputs, field)
    wanted = Wanted(place_of(table), fields, others, optional=frozenset([output.name]))
    if (columns := _read(table, theory, wanted, len(theory.inputs))) is None:
        return None
    if not output.labels:
        return columns[-1]
    texts, read = wanted.texts.get(output.column, {}), cells.reader(output, {"."})
    codes = np.full(len(texts) + 1, UNLABELLED)
    for text, number in texts.items():
        with suppress(cells.CellError):
            codes[number] = read(text)
    return codes[columns[-1].astype(np.int64)]


def _can_be_read_again(table: Table) -> bool:
    if is_path(table):
        return Path(table).is_file() or Path(table).is_dir()
    return not isinstance(table, Rows)


def _read(table: Table, theory: Theory, wanted: Wanted, inputs: int) -> list[NDArray] | None:
    wanted = replace(wanted, conventions=theory.conventions)
    try:
        block_columns = [block.columns for block in blocks(table, wanted, inputs, quiet=True)]
    except LnnError:
        return None
    return [np.concatenate(pieces, dtype=float) for pieces in zip(*block_columns, strict=True)]
