"""Any table to rows of input codes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import files, frames
from lnn_hw.data.columns import Wanted
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.fields import Field

# A path, a data frame, a mapping of columns, or an array with its columns in declared order.
Table = Any

# With fewer readings than this out of range, the unit is never called into question.
LEAST_EVIDENCE = 20


def read_rows(
    source: Table,
    inputs: Sequence[Field],
    outputs: Sequence[Field] = (),
    *,
    recording: str = "",
    labelled: bool = True,
    clamp: bool = False,
) -> Rows:
    """A whole table, or rows that were read already. See `read_chunks` for the options.

    A forecast's target is a later row's value, so the last rows of each recording are dropped.
    """
    if isinstance(source, Rows):
        return source
    chunks = list(
        read_chunks(source, inputs, outputs, recording=recording, labelled=labelled, clamp=clamp)
    )
    if not any(map(len, chunks)):
        raise LnnError(f"{place_of(source)}: the table has no rows. Name one that has.")
    rows = Rows(
        np.concatenate([chunk.codes for chunk in chunks]),
        {name: np.concatenate([c.targets[name] for c in chunks]) for name in chunks[0].targets},
        np.concatenate([c.first for c in chunks if c.first is not None]) if recording else None,
        chunks[-1].clamped,
    )
    ahead = {output.name: output.ahead for output in outputs if labelled}
    if not (reach := max(ahead.values(), default=0)):
        return rows
    kept = np.flatnonzero(rows.ages()[reach:] >= reach)
    if not len(kept):
        raise LnnError(
            f"{place_of(source)}: no recording is over {reach} rows long. Forecast less far ahead."
        )
    targets = {name: y[kept + ahead[name]] for name, y in rows.targets.items()}
    return replace(rows.take(kept), targets=targets)


def read_chunks(
    source: Table,
    inputs: Sequence[Field],
    outputs: Sequence[Field] = (),
    *,
    recording: str = "",
    labelled: bool = True,
    clamp: bool = False,
) -> Iterator[Rows]:
    """A table in pieces of bounded size, at least one. Each piece's `clamped` is the count so far.

    If not `labelled`, the outputs' columns are neither read nor needed. A table with most of a
    column far out of range is refused, unless `clamp` is set.
    """
    read, unread = (outputs, ()) if labelled else ((), outputs)
    wanted = Wanted(place_of(source), (*inputs, *read), tuple(unread), recording, bool(outputs))
    ranges = _Ranges(wanted, clamp)
    previous = -1.0
    for block in _blocks(source, wanted):
        codes = ranges.codes(block)
        targets = {
            field.name: codes[:, k] if field.labels else block[:, k]
            for k, field in enumerate(read, len(inputs))
        }
        first = np.diff(block[:, -1], prepend=previous) != 0 if recording else None
        previous = block[-1, -1] if len(block) else previous
        clamped = {field.name: n for field, n in zip(inputs, ranges.outside, strict=False) if n}
        yield Rows(codes[:, : len(inputs)], targets, first, clamped)
    ranges.report(len(inputs))


def place_of(source: Table) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"


def _blocks(source: Table, wanted: Wanted) -> Iterator[NDArray[np.float64]]:
    if isinstance(source, str | os.PathLike):
        yield from files.blocks(Path(source), wanted)
    else:
        yield frames.block(source, wanted)


class _Ranges:
    """Turns readings into codes, and keeps count of those outside their range."""

    def __init__(self, wanted: Wanted, clamp: bool) -> None:
        self.wanted, self.clamp = wanted, clamp
        self.rows = 0
        self.outside = [0] * len(wanted.fields)
        self.far = [0] * len(wanted.fields)

    def codes(self, block: NDArray[np.float64]) -> NDArray[np.int64]:
        self.rows += len(block)
        codes = np.empty((len(self.wanted.fields), len(block)), np.int64)
        for k, field in enumerate(self.wanted.fields):
            with np.errstate(over="ignore"):
                exact = np.rint((block[:, k] - float(field.low)) / float(field.step))
            codes[k] = exact.clip(0, field.top)
            if outside := int(np.count_nonzero(exact != codes[k])):
                self.outside[k] += outside
                # A sensor that rests just below its zero is in the right unit.
                far = np.abs(exact - codes[k]) > field.top / 20
                self.far[k] += int(np.count_nonzero(far))
                if not self.clamp and self.far[k] >= max(LEAST_EVIDENCE, self.rows // 2 + 1):
                    raise LnnError(
                        f"{self.wanted.place}: {self.far[k]:,} of {self.rows:,} readings of "
                        f"'{field.column}', such as {block[far, k][0]:g}, lie far outside "
                        f"{_span(field)}, so the unit is probably wrong. Convert the column, or "
                        "change the range in the rules. `predict --clamp` accepts such readings."
                    )
        return codes.T

    def report(self, inputs: int) -> None:
        for k, (field, outside) in enumerate(zip(self.wanted.fields, self.outside, strict=True)):
            if outside:
                fate = "were clamped" if k < inputs else "cannot be predicted"
                say(
                    f"{self.wanted.place}: {outside:,} of {self.rows:,} readings of "
                    f"'{field.column}' lie outside {_span(field)} and {fate}."
                )


def _span(field: Field) -> str:
    return f"{float(field.low):g} .. {float(field.high):g} {field.unit}".rstrip()
