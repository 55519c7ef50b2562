"""The rows of numbers under an instrument's own header."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.formats.clips import numbers
from lnn_hw.data.limits import check_readings
from lnn_hw.data.lines import records, used
from lnn_hw.errors import LnnError
from lnn_hw.rules.source import shown

_BLOCK_LINES = 1 << 14


def text_lines(path: Path) -> list[str]:
    """The lines of a file in UTF-8, or else in the code page that instruments' programs write."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def cells_of(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for _, row in records([line], delimiter) for cell in row]


def number_in(cell: str) -> float:
    """A cell's value with either decimal mark, or NaN if it has none."""
    return float(numbers([cell.replace(",", ".")])[0])


def read_columns(
    path: Path, lines: Sequence[str], before: int, delimiter: str, places: Sequence[int]
) -> list[NDArray]:
    """The columns at some places in the lines that follow line `before`.

    A column is of numbers if it starts with one, and otherwise of texts.
    """
    check_readings(path, len(lines) * len(places))
    column_blocks: list[list[NDArray]] = [[] for _ in places]
    for start in range(0, len(lines), _BLOCK_LINES):
        block = records(lines[start : start + _BLOCK_LINES], delimiter, before + start)
        rows = [(number, row) for number, row in block if used(row)]
        for k, blocks in zip(places, column_blocks, strict=True) if rows else ():
            texts = [row[k] if k < len(row) else "" for _, row in rows]
            if blocks[0].dtype == object if blocks else not cells.is_number(texts[0]):
                blocks.append(np.array(texts, object))
                continue
            values = numbers(texts if delimiter == "," else [x.replace(",", ".") for x in texts])
            if len(bad := np.flatnonzero(~np.isfinite(values))):
                raise LnnError(
                    f"{path}:{rows[bad[0]][0]}: in column {k + 1}, {shown(texts[bad[0]].strip())} "
                    "is not a number. Fill it in, or remove the row."
                )
            blocks.append(values)
    if not column_blocks or not column_blocks[0]:
        raise LnnError(f"{path}: it has no readings under its header. Save it again.")
    return [np.concatenate(blocks) for blocks in column_blocks]
