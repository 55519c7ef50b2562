"""`predict`: a model's outputs for each row of a table."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, pairwise, repeat
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.reader import chunks_for
from lnn_hw.data.rows import Rows
from lnn_hw.data.sources import Table, is_folder
from lnn_hw.data.summary import no_results
from lnn_hw.flow.folder import File, Folder
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.state import Past
from lnn_hw.model.stored import advised, example_rows
from lnn_hw.model.units import examples
from lnn_hw.progress import say
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.structure import unused

if TYPE_CHECKING:
    from pandas import DataFrame

# A function that takes input codes, and flags on the `first` and `last` rows of recordings. It
# returns the numbers of the rows that have a result, and those results.
Decide = Callable[..., tuple[NDArray, NDArray]]


@dataclass(frozen=True)
class _FieldCodes:
    """One column of the output: a field's code for some rows, or a negative one for no result."""

    field: Field
    codes: NDArray

    def texts(self) -> list[str]:
        distinct, inverse = np.unique(self.codes, return_inverse=True)
        return np.array([self._text(code) for code in distinct.tolist()], object)[inverse].tolist()

    def values(self) -> Any:
        from pandas import Series

        if self.field.kind == "labels":
            gaps = self.codes.min(initial=0) < 0
            return Series(self.field.labels).array.take(self.codes, allow_fill=gaps)
        if self.field.kind == "bit" and self.codes.min(initial=0) >= 0:
            return self.codes
        return np.where(self.codes < 0, np.nan, self.field.values(self.codes))

    def _text(self, code: int) -> str:
        if code < 0:
            return ""
        if self.field.labels:
            return cells.written(self.field.labels[code])
        return f"{float(self.field.low + self.field.step * code):.12g}"


@dataclass(frozen=True)
class _Piece:
    """The output for one chunk of rows.

    `lines` gives each row's index in the `columns`. Rows with no result share one empty entry.
    """

    columns: list[_FieldCodes]
    lines: NDArray | slice

    def in_full(self) -> list[_FieldCodes]:
        """Returns the columns with one code for each row."""
        return [_FieldCodes(column.field, column.codes[self.lines]) for column in self.columns]


def predict(
    directory: File,
    data: Table,
    *,
    why: bool = False,
    port: str | None = None,
    clamp: bool = False,
) -> "DataFrame":
    """Runs the integer model on some data. The results are exactly those of the hardware.

    Args:
        directory: The model's folder.
        data: A table, a `.wav` file, a folder of such files, a data frame or an array.
        why: Whether to add a column that names the rules or the features that decided each result.
        port: The serial port of a board, which then computes the results. `"sim"` simulates the
            board.
        clamp: Whether to accept a column that lies mostly outside its declared range.

    Returns:
        A data frame with a row for each row of `data`, and a column for each output. If only some
        rows have a result, the column `due` marks them. For a folder, the column `recording` names
        each row's recording.
    """
    from pandas import DataFrame

    results = _results(directory, data, why, port, clamp)
    by_column = zip(*(piece.in_full() for piece in results), strict=True)
    columns = {chunks[0].field.name: _joined(chunks).values() for chunks in by_column}
    # The frame's index is kept, unless resampling has changed the number of rows.
    same_rows = isinstance(data, DataFrame) and len(data) == len(next(iter(columns.values())))
    return DataFrame(columns, index=data.index if same_rows else None, copy=False)


def write_predictions(
    directory: File,
    data: Table,
    out: TextIO,
    *,
    why: bool = False,
    port: str | None = None,
    clamp: bool = False,
) -> None:
    """Writes what `predict` returns as CSV, a chunk at a time, so that memory stays bounded."""
    for number, piece in enumerate(_results(directory, data, why, port, clamp)):
        if not number:
            out.write(",".join(cells.written(column.field.name) for column in piece.columns) + "\n")
        first, *rest = (column.texts() for column in piece.columns)
        lines = list(map(",".join, zip(first, *rest, strict=True))) if rest else first
        lines = np.array(lines, object)[piece.lines].tolist()
        if lines:
            out.write("\n".join(lines) + "\n")


def _results(
    directory: File, data: Table, why: bool, port: str | None, clamp: bool
) -> Iterator[_Piece]:
    """Yields the output for each chunk of the data. Even an empty table gives one piece."""
    folder = Folder(directory)
    model, name = folder.model.with_ends, ""
    chunks = chunks_for(model, data, labelled=False, clamp=clamp)
    with ExitStack() as stack:
        decide: Decide = partial(decisions, model.graph, past={})
        if port is not None:
            from lnn_hw.host.connect import connect

            board = stack.enter_context(connect(port, folder))
            ports, settings = folder.ports, Past()
            for address, field in enumerate(ports.tunables.fields):
                settings[field.name] = code = board.read(address)
                if code != ports.tunable_defaults[address]:
                    say(f"The board has '{field.name}' at {field.shown(code)}, unlike the model.")
            decide = board.decisions
            if model is not folder.model:
                in_software = partial(decisions, model.graph, past=settings)
                decide = partial(_with_last_trips, decide, in_software)
        reasons, recordings, with_results = None, dict[str, None](), set[str]()
        if why:
            from lnn_hw.explanation.why import Reasons

            reasons = Reasons(model)
        for rows, last in _with_ends(chunks) if model.graph.framed else zip(chunks, repeat(None)):
            codes = rows.codes if port is None else rows.codes.astype(np.int64)
            due, results = decide(codes, first=rows.first, last=last)
            columns = [_narrow(field, results[:, k]) for k, field in enumerate(model.outputs)]
            if reasons:
                everywhere = np.zeros((len(rows), results.shape[1]), np.int64)
                everywhere[due] = results
                texts, numbers = reasons(rows, everywhere, last)
                columns.append(_FieldCodes(_added("why", texts, columns), numbers[due]))
            if why and (output := advised(model)):
                number = next(c for c in columns if c.field.name == examples.number(output))
                titles = tuple(f"training row {row}" for row in example_rows(model))
                columns.append(_FieldCodes(_added("nearest", titles, columns), number.codes))
            names = (name, *rows.names) if is_folder(data) else ()
            name = names[-1] if names else ""
            if names and rows.first is not None and model.every > 1:
                recordings |= dict.fromkeys(rows.names)
                with_results.update(names[k] for k in np.unique(np.cumsum(rows.first)[due]))
            yield _piece(columns, rows, due, names, sparse=model.graph.stride != 1)
    if without_results := [recording for recording in recordings if recording not in with_results]:
        say(no_results(without_results, model.every))


def _narrow(field: Field, codes: NDArray) -> _FieldCodes:
    """Returns a column in the smallest integer type that holds it.

    Allocating wider columns would take longer than running a small model.
    """
    return _FieldCodes(field, codes.astype(np.min_scalar_type(-(1 << field.width))))


def _with_last_trips(
    on_board: Decide, in_software: Decide, codes: NDArray, first: NDArray | None, last: NDArray
) -> tuple[NDArray, NDArray]:
    """Returns a board's results, and those of interlocks that trip in a last, unfinished block.

    The board is not told where such a recording ends, so those results are computed in software.
    """
    rows, results = on_board(codes, first=first, last=last)
    due_rows, computed = in_software(codes, first=first, last=last)
    missing = last[due_rows] & ~np.isin(due_rows, rows)
    order = np.argsort(np.r_[rows, due_rows[missing]])
    return np.r_[rows, due_rows[missing]][order], np.vstack([results, computed[missing]])[order]


def _with_ends(chunks: Iterator[Rows]) -> Iterator[tuple[Rows, NDArray[np.bool_]]]:
    """Yields each chunk with flags on the rows that end a recording.

    Whether a chunk's last row ends one is known only from the next chunk.
    """
    for rows, following in pairwise(chain(chunks, [None])):
        assert rows is not None
        last = rows.last()
        last[-1:] = following is None or (following.first is not None and following.first[0])
        yield rows, last


def _piece(
    columns: list[_FieldCodes], rows: Rows, due: NDArray, names: tuple[str, ...], sparse: bool
) -> _Piece:
    """Makes a chunk's output, with the columns `due` and `recording` where they apply.

    `names` holds the name of the last recording before the chunk, and of each that starts in it.
    `sparse` says that only some rows have a result.
    """
    owners = rows.first.cumsum() if names and rows.first is not None else np.zeros(len(rows), int)
    lines: NDArray | slice = slice(None)
    if sparse:
        # After the results comes one empty line for each recording.
        empty = np.full(len(names) or 1, -1)
        columns = [_FieldCodes(column.field, np.append(column.codes, empty)) for column in columns]
        flags = np.append(np.ones(len(due), int), empty + 1)
        columns.append(_FieldCodes(_added("due", BIT_LABELS, columns), flags))
        lines = owners + len(due)
        lines[due] = np.arange(len(due))
        owners = np.append(owners[due], np.arange(len(empty)))
    if names:
        columns.append(_FieldCodes(_added("recording", names, columns), owners))
    return _Piece(columns, lines)


def _joined(pieces: tuple[_FieldCodes, ...]) -> _FieldCodes:
    """Joins the chunks of one column.

    In the columns `why` and `recording`, each chunk has different labels, so those are renumbered.
    """
    field, codes = pieces[0].field, [piece.codes for piece in pieces]
    if any(piece.field != field for piece in pieces):
        offsets = accumulate((len(piece.field.labels) for piece in pieces), initial=0)
        codes = [
            np.where(chunk < 0, chunk, chunk + offset)
            for chunk, offset in zip(codes, offsets, strict=False)
        ]
        field = replace(
            field, labels=tuple(text for piece in pieces for text in piece.field.labels)
        )
    return _FieldCodes(field, np.concatenate(codes, dtype=np.int64))


def _added(name: str, labels: tuple[str, ...], columns: list[_FieldCodes]) -> Field:
    """Returns the field for an extra column, under a name that no other column has."""
    name = unused(name, [column.field.name for column in columns])
    return Field(name, name, "bit" if labels == BIT_LABELS else "labels", labels)
