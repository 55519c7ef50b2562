"""Rounds readings to the codes of their fields, and counts those that are out of range."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.sources import RowBlock
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.fields import Field

# With fewer readings than this out of range, the unit is never called into question.
LEAST_EVIDENCE = 20
# A block is rounded in parts that stay in the cache.
CACHED_ROWS = 1 << 15


class Ranges:
    """A converter from readings to codes, which counts the readings outside their range."""

    def __init__(self, fields: tuple[Field, ...], optional: frozenset[str], clamp: bool) -> None:
        self.fields, self.optional, self.clamp = fields, optional, clamp
        self.rows, self.outside = 0, [0] * len(fields)
        self.grids = [(float(f.low), float(f.step), f.top) for f in fields]
        self.kind = np.min_scalar_type(-max(field.top for field in fields) - 1)
        # These four describe the file that is being read.
        self.place, self.before = "", 0
        self.far, self.examples = [0] * len(fields), [0.0] * len(fields)

    def codes(self, block: RowBlock) -> NDArray:
        """Returns a block's codes, in the narrowest type that holds them.

        Memory bandwidth is what limits the speed.
        """
        if block.place != self.place:
            self.place, self.before, self.far = block.place, 0, [0] * len(self.fields)
        count = len(block.columns[0])
        codes = np.empty((len(self.fields), count), self.kind)
        for k, field in enumerate(self.fields):
            column = block.columns[k]
            if field.labels:
                codes[k] = column
                continue
            for start in range(self._round_natively(k, column, codes[k]), count, CACHED_ROWS):
                rows = slice(start, start + CACHED_ROWS)
                codes[k, rows] = self._round(k, column[rows], start)
        self.rows, self.before = self.rows + count, self.before + count
        enough = max(LEAST_EVIDENCE, max(self.before, block.total) // 2 + 1)
        for field, far, example in zip(self.fields, self.far, self.examples, strict=True):
            if not self.clamp and far >= enough:
                raise LnnError(
                    f"{self.place}: {far:,} of {self.before:,} readings of '{field.column}', "
                    f"such as {example:g}, lie far outside {_span(field)}, so the unit is probably "
                    "wrong. Convert the column, or change the range in the rules. "
                    "`predict --clamp` accepts such readings."
                )
        return codes.T

    def _round_natively(self, k: int, readings: NDArray, codes: NDArray) -> int:
        """Rounds the first readings that are within range, and returns how many.

        Short tables never load LLVM.
        """
        if len(readings) < CACHED_ROWS:
            return 0
        from lnn_hw.graph.rounding import round_into

        return round_into(codes, readings, *self.grids[k])

    def _round(self, k: int, readings: NDArray, start: int) -> NDArray[np.float64]:
        field, (low, size, top) = self.fields[k], self.grids[k]
        with np.errstate(over="ignore"):
            exact = np.subtract(readings, low, dtype=np.float64)
            np.rint(np.divide(exact, size, out=exact), out=exact)
        if exact.min() >= 0 and exact.max() <= top:
            return exact
        bad = ~np.isfinite(readings)
        if field.name in self.optional:
            bad &= ~np.isnan(readings)
            exact[np.isnan(readings)] = 0
        if len(missing := np.flatnonzero(bad)):
            raise LnnError(
                f"{self.place}: at index {self.before + start + missing[0]} of column "
                f"'{field.column}', '{readings[missing[0]]}' is not a number. "
                "Fill it in, or remove the row."
            )
        codes = exact.clip(0, top)
        # A sensor that rests just below its zero is in the right unit.
        far = readings[np.abs(exact - codes) > top / 20]
        self.outside[k] += int(np.count_nonzero(exact != codes))
        self.far[k] += len(far)
        self.examples[k] = far[0] if len(far) else self.examples[k]
        return codes

    def report(self, place: str, inputs: int) -> None:
        for k, (field, outside) in enumerate(zip(self.fields, self.outside, strict=True)):
            if outside:
                fate = "were clamped" if k < inputs else "cannot be predicted"
                say(
                    f"{place}: {outside:,} of {self.rows:,} readings of "
                    f"'{field.column}' lie outside {_span(field)} and {fate}."
                )


def _span(field: Field) -> str:
    return f"{float(field.low):g} .. {float(field.high):g} {field.unit}".rstrip()
