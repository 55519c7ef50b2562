"""What one column holds, and how to declare it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.survey import MOST_DECIMALS, decimals
from lnn_hw.rules.fields import BIT_LABELS, BIT_WORDS, DEFAULT_INPUT_BITS, Field
from lnn_hw.rules.limits import MAX_LABELS, MAX_NAME

# A target with at most this many whole values is a label, and an input with more texts is a name.
MOST_CLASSES, MOST_INPUT_LABELS = 12, 32
# A column's own decimal step is kept if it needs at most this many bits.
MOST_BITS = 16
# A column with a larger share of empty cells than this would cost too many rows.
MOST_EMPTY = 0.1
# The decimal mark is judged in this many cells of a column.
JUDGED_CELLS = 1000
# Faults lie outside healthy readings, so their range is widened by so many spans on each side.
FAULT_ROOM = 20


class UnusableError(Exception):
    """A column that cannot be declared. The message says why it is left out."""


@dataclass(frozen=True)
class Contents:
    """The distinct cells of one column.

    A column of numbers has `values`, by their text, and any other has `labels`. `gaps` are the
    texts of the cells that hold neither.
    """

    values: dict[str, float]
    labels: list[str]
    gaps: set[str]

    def extended(self, numbers: Iterable[float], labels: Iterable[str]) -> "Contents":
        values = self.values | {f"={value}": value for value in numbers}
        return replace(self, values=values, labels=[*self.labels, *labels])


def contents(column: list[str], marks: set[str]) -> Contents:
    """Sorts a column's cells into numbers, labels and gaps.

    The table's decimal `marks` serve where the column shows none of its own.
    """
    counts = Counter(map(str.strip, column))
    numbers = list(filter(cells.is_number, counts))
    words = counts.keys() - set(numbers)
    word_count = sum(counts[word] for word in words if word.lower() not in cells.MISSING)
    # Labels may be numbered, with a word or two among them. Readings are many, or have decimals.
    are_readings = len(numbers) > MOST_CLASSES or not all(n.lstrip("-").isdigit() for n in numbers)
    if not numbers or word_count > (0.5 if are_readings else 0.01) * (len(column) - counts[""]):
        return Contents({}, [text for text in counts if text], counts.keys() & {""})
    read = cells.reader(
        Field("", "", "number"), cells.decimal_marks(numbers[:JUDGED_CELLS]) or marks
    )
    try:
        return Contents({text: read(text) for text in numbers}, [], words)
    except cells.CellError as error:
        raise UnusableError(str(error).split(". ")[0]) from None


def declared(
    column: Contents,
    is_target: bool,
    stream: bool,
    healthy: bool = False,
    limits: tuple[float, float] | None = None,
) -> Field:
    """Returns the unnamed field that suits a column's contents.

    The range of a number stays within any `limits` of the sensor that gave it.
    """
    if not column.values:
        return _labels(column.labels, MAX_LABELS if is_target else MOST_INPUT_LABELS)
    values = np.unique(list(column.values.values()))
    if set(values) <= {0, 1} and not limits:
        return Field("", "", "bit", BIT_LABELS)
    if is_target and (values == values.round()).all() and len(values) <= MOST_CLASSES:
        return Field("", "", "labels", tuple(str(int(value)) for value in values))
    signal = (stream or healthy) and not is_target
    wide = _widened(values) if healthy else values
    if not limits or not limits[0] <= values.min() <= values.max() <= limits[1] or not signal:
        return _number(wide, signal)
    field = _number(wide.clip(*limits), signal)
    low = max(field.low, math.floor(Fraction(limits[0]) / field.step) * field.step)
    high = min(field.high, math.ceil(Fraction(limits[1]) / field.step) * field.step)
    return replace(field, low=low, high=high) if low < high else field


def _labels(texts: list[str], most: int) -> Field:
    spellings = {cells.folded(text): text for text in reversed(texts)}
    if {BIT_WORDS.get(word) for word in spellings} == {0, 1} and len(spellings) == 2:
        return Field("", "", "bit", BIT_LABELS)
    if not spellings:
        raise UnusableError("it is empty")
    if len(spellings) > most:
        raise UnusableError(f"it holds {len(spellings):,} different texts, like a name or a date")
    if not all(text.isprintable() and len(text) <= MAX_NAME for text in texts):
        raise UnusableError("it holds long or unprintable text")
    return Field("", "", "labels", tuple(sorted(spellings.values())))


def _widened(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns healthy values and two more, which leave room for faults on either side.

    Counts that fit in 16 bits still fit in them.
    """
    least, most, limit = values.min(), values.max(), 1 << MOST_BITS
    room = FAULT_ROOM * (most - least or abs(most))
    ends = np.array([least - room, most + room])
    if (values == values.round()).all() and most - least < limit:
        signed = -limit // 2 <= least and most < limit // 2
        first = -limit // 2 if signed else (least + most + 1 - limit) // 2
        ends = ends.clip(first, first + limit - 1)
    return np.append(values, ends)


def _number(values: NDArray[np.float64], signal: bool) -> Field:
    """A round range a little wider than the readings, which stays on their side of zero."""
    least, most = values.min(), values.max()
    span = most - least or abs(most)
    if not 1e-30 < span < 1e30 or span < 1e-9 * abs(most):
        raise UnusableError("its values are too large or too close together")
    digits = int(decimals(values).max())
    step = Fraction(1, 10**digits) if digits <= MOST_DECIMALS else None
    if signal:
        return _signal(Fraction(least), Fraction(most), Fraction(span), step)
    round_to = max(Fraction(10) ** math.floor(math.log10(span / 4)), step or Fraction(0))
    low = math.floor(Fraction(least - span / 20) / round_to) * round_to
    high = math.ceil(Fraction(most + span / 20) / round_to) * round_to
    low = max(low, Fraction(0)) if least >= 0 else low
    if step and (high - low) / step < 1 << MOST_BITS:
        return Field("", "", "number", (), low, high, step, "step")
    return Field("", "", "number", (), low, high, (high - low) / (2**DEFAULT_INPUT_BITS - 1))


def _signal(least: Fraction, most: Fraction, span: Fraction, step: Fraction | None) -> Field:
    """A range that uses every code of its bits, so that louder recordings fit at no cost.

    A quiet part of a signal may matter most, so it keeps up to `MOST_BITS` in any case.
    """
    needed = span / ((1 << MOST_BITS) - 1)
    power = Fraction(10) ** math.floor(math.log10(needed))
    finest = next(power * k for k in (1, 2, 5, 10) if power * k >= needed)
    step = max(step or finest, finest)
    first, last = round(least / step), round(most / step)
    codes = 1 << min(MOST_BITS, math.ceil((last - first) * 1.1 + 1).bit_length())
    low = (first + last + 1 - codes) // 2
    if -codes // 2 <= first < 0 <= last < codes // 2:
        low = -codes // 2
    elif first >= 0:
        low = max(low, 0)
    return Field("", "", "number", (), low * step, (low + codes - 1) * step, step, "step")
