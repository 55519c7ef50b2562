"""Reads data frames and arrays as numbers and label codes."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.columns import Wanted
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field

# If the first SAMPLE_CELLS of a column hold few values, comparing with each is the fastest way.
SAMPLE_CELLS, FEW_VALUES = 256, 12
CACHED_CELLS = 1 << 17


def read(header: list[str], columns: list[NDArray], wanted: Wanted) -> list[NDArray]:
    """The wanted columns. One of numbers is not copied, and may hold some that are not finite."""
    places = wanted.by_name(header) if header else wanted.by_order(len(columns))
    named = zip(places, wanted.fields, strict=True)
    return [converted(columns[k], field, wanted) for k, field in named]


def columns_of(source: Any) -> tuple[list[str], list[NDArray]]:
    """The header, if there is one, and the columns."""
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        named = [(name, _array(column)) for name, column in source.items()]
        header = (
            [str(name) for name, _ in named] if any(isinstance(k, str) for k, _ in named) else []
        )
        columns = [column for _, column in named]
    else:
        header, columns = [], []
        with suppress(ValueError):  # NumPy's refusal of parts that differ in shape
            array = np.asarray(source, dtype=None if hasattr(source, "shape") else object)
            columns = list(array.T) if array.ndim == 2 else []
    if not columns or {column.shape for column in columns} != {(columns[0].size,)}:
        raise LnnError(
            "the data is not a table. Give a path, a data frame, or an array with a row for each "
            "sample and a column for each input."
        )
    return header, columns


def stamp_columns(source: Any, header: list[str], columns: list[NDArray]) -> dict[str, NDArray]:
    """The columns by their titles, after a frame's index if that holds times."""
    index = getattr(source, "index", None)
    kind = getattr(getattr(index, "dtype", None), "kind", "")
    named = dict(zip(header, columns, strict=False))
    if kind in ("m", "M"):
        return {"datetime": np.asarray(index), **named}
    if isinstance(name := getattr(index, "name", None), str):
        return {name: np.asarray(index), **named}
    return named


def _array(column: Any) -> NDArray:
    """Returns a column as an array.

    A frame's array of texts or categories is kept as it is, which avoids a string for each cell.
    """
    if hasattr(column, "array") and column.dtype.kind == "O":
        return column.array
    return np.asarray(column)


def text(cell: Any) -> str:
    """A cell as a file would hold it. None, NaN and pandas' NA are empty."""
    missing = not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT")
    return "" if missing else str(cell)


def converted(column: NDArray, field: Field, wanted: Wanted) -> NDArray:
    """One column as a field's readings, or as the numbers of its labels."""
    if column.dtype.kind in "biuf" and field.kind == "number":
        return column
    place, title, convert = wanted.place, field.column, wanted.reader(field, {"."})

    def value(index: int) -> float:
        try:
            return convert(text(column[index]))
        except cells.CellError as error:
            raise LnnError(f"{place}: at index {index} of column '{title}', {error}") from None

    if field.labels and column.dtype.kind != "O":
        keys = np.ascontiguousarray(column)
        if keys.dtype.kind == "U" and keys.itemsize in (4, 8):
            keys = keys.view(f"u{keys.itemsize}")  # Numbers compare many times faster than texts.
        firsts = np.sort(np.unique(keys[:SAMPLE_CELLS], return_index=True)[1])
        values = {index: int(value(index)) for index in firsts[:FEW_VALUES]}
        kind = np.min_scalar_type(-max([0, *values.values()]) - 1).type
        codes, matched = np.zeros(len(keys), kind), 0
        for start, (index, code) in product(range(0, len(keys), CACHED_CELLS), values.items()):
            same = keys[start : start + CACHED_CELLS] == keys[index]
            codes[start : start + CACHED_CELLS] += same.view(np.int8) * kind(code)
            matched += int(np.count_nonzero(same))
        if matched == len(keys):
            return codes
    from pandas import factorize

    try:
        numbers, _ = factorize(column, use_na_sentinel=False)
    except TypeError:
        raise LnnError(
            f"{place}: column '{title}' holds lists. Give each cell one value."
        ) from None
    # Values are numbered as they first come.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
    return np.array([value(index) for index in firsts.tolist()])[numbers]
