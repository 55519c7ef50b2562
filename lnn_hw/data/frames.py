"""Data frames and arrays, as floats with a column for each wanted one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.columns import Wanted
from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field


def block(source: Any, wanted: Wanted) -> NDArray[np.float64]:
    header, columns = columns_of(source)
    places = wanted.by_name(header) if header else wanted.by_order(len(columns))
    values = np.empty((len(places), len(columns[0])))
    for k, (title, field) in enumerate(zip(wanted.titles, wanted.kinds, strict=True)):
        values[k] = _column(columns[places[k]], field, wanted.place, title)
    return values.T


def columns_of(source: Any) -> tuple[list[str], list[NDArray]]:
    """The header, if there is one, and the columns."""
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        named = [(name, np.asarray(column)) for name, column in source.items()]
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


def _column(column: NDArray, field: Field | None, place: str, title: str) -> NDArray[np.float64]:
    if column.dtype.kind not in "biuf":
        column = column.astype(str)
    elif field and field.kind == "number" and np.isfinite(column).all():
        return column
    distinct, firsts, inverse = np.unique(column, return_index=True, return_inverse=True)
    read, values = cells.reader(field, {"."}), np.empty(len(distinct))
    for k in np.argsort(firsts):
        try:
            values[k] = read(str(distinct[k]))
        except cells.CellError as error:
            raise LnnError(f"{place}: at index {firsts[k]} of column '{title}', {error}") from None
    return values[inverse]
