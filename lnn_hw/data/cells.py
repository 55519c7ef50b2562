"""Reads one cell of a table as a number or as a label's code."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

from lnn_hw.data.rows import UNLABELLED
from lnn_hw.rules.fields import BIT_WORDS, Field
from lnn_hw.rules.source import listing, shown, suggestion

Reader = Callable[[str], float]

_SIMPLE_NUMBER = re.compile(r" *-?\d{1,30}(\.\d*)? *", re.ASCII)
_STYLES = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d?\d?([{other} '\xa0\u202f]\d\d\d)+)([{mark}]\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
TIME = r"\d\d?:\d\d(:\d\d([.,:]\d+)?)?( ?[AaPp][Mm])?(Z| ?[+-]\d\d:?\d\d| UTC)?"
DATE = r"\d{1,4}[-/.](\d\d?|[A-Za-z]{3})[-/.]\d{1,4}"
_CLOCK = re.compile(rf"\[?({DATE}([ T_]+{TIME})?|{TIME})\]?")
# What programs write in place of a missing number.
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "?", "<na>"}
# Mapping the digits 2 to 9 to 1 leaves few distinct cells to examine for their decimal mark.
_ONES = str.maketrans("23456789", "1" * 8)


class CellError(ValueError):
    """A cell that cannot be read. The message gives cause and remedy; the caller adds the place."""


def folded(text: str) -> str:
    """Returns text in lower case with single spaces, for comparing titles and labels."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def written(text: str) -> str:
    """Returns a CSV cell that a spreadsheet shows as text, and never runs as a formula."""
    if len(text) > 1 and text.lstrip()[:1] in "=+-@" and not is_number(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def is_number(cell: str) -> bool:
    return bool(_SIMPLE_NUMBER.fullmatch(cell) or _values_by_mark(cell))


def is_clock(cell: str) -> bool:
    """Whether a cell is a date or a time of day."""
    return bool(_CLOCK.fullmatch(cell.strip())) and not is_number(cell)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some of the cells can only be read with."""
    readings = map(_values_by_mark, {cell.translate(_ONES) for cell in cells})
    return {mark for by_mark in readings if len(by_mark) == 1 for mark in by_mark}


def marks_by_range(readings: Iterable[tuple[Field, str]]) -> set[str]:
    """The marks that, as thousands separators, would put a reading far outside its range."""
    return {
        min(by_mark, key=lambda mark: abs(by_mark[mark]))
        for field, cell in readings
        if len(set((by_mark := _values_by_mark(cell)).values())) > 1
        and max(map(abs, by_mark.values())) > 10 * max(-field.low, field.high)
    }


def reader(field: Field, marks: set[str]) -> Reader:
    """Reads a number, or a label as its code. `marks` are the decimal marks that the table uses."""
    if field.kind == "number":
        return number_reader(marks)
    return lru_cache(maxsize=4096)(lambda cell: _label(cell, field))


def number_reader(marks: set[str]) -> Reader:
    return lambda cell: _number(cell, marks)


def numbering(seen: dict[str, int]) -> Reader:
    """Returns a reader that numbers texts in order of appearance, and enters them in `seen`."""
    return lambda cell: seen.setdefault(_filled(cell), len(seen))


def no_label(field: Field) -> float:
    return math.nan if field.kind == "number" else UNLABELLED


def _filled(cell: str) -> str:
    if not (text := cell.strip()):
        raise CellError("the cell is empty. Fill it in, or remove the row.")
    return text


def _values_by_mark(cell: str) -> dict[str, float]:
    """The finite value of a cell under each decimal mark that gives it one."""
    text, by_mark = cell.strip().replace("\u2212", "-"), dict[str, float]()
    for mark, style in _STYLES.items():
        if style.fullmatch(text) and re.match(r"[+-]?[.,]?\d", text):
            value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
            by_mark |= {mark: value} if math.isfinite(value) else {}
    return by_mark


def _number(cell: str, marks: set[str]) -> float:
    if "," not in marks and _SIMPLE_NUMBER.fullmatch(cell):
        return float(cell)
    by_mark = _values_by_mark(text := _filled(cell))
    if not by_mark:
        raise CellError(f"{shown(text)} is not a number. Write a plain one, or remove the row.")
    # A table that shows no mark has decimal points, but one with 1,200 is in doubt.
    possible_marks = marks or ({".", ","} if "," in text and len(by_mark) > 1 else {"."})
    values = {by_mark[mark] for mark in possible_marks & by_mark.keys()}
    if len(values) == 1:
        return values.pop()
    if not values:
        raise CellError(
            f"'{text}' does not have the decimal mark '{min(possible_marks)}' that the rows above "
            "were read with. Save the table with decimal points and no thousands separators."
        )
    raise CellError(
        f"'{text}' could be {by_mark['.']:g} or {by_mark[',']:g}. "
        "Save the table with decimal points and no thousands separators."
    )


def _label(cell: str, field: Field) -> float:
    # `written` puts an apostrophe before a label that a spreadsheet would run as a formula.
    for text in (cell, _filled(cell), cell.strip().removeprefix("'")):
        if text in field.labels:
            return field.labels.index(text)
    if field.kind == "bit" and folded(cell) in BIT_WORDS:
        return BIT_WORDS[folded(cell)]
    for key in (folded, lambda text: set(_values_by_mark(text).values())):
        matches = [k for k, label in enumerate(field.labels) if key(cell) == key(label)]
        if key(cell) and len(matches) == 1:
            return matches[0]
    remedy = f"Correct it, or declare it beside {listing(field.labels)}."
    if field.kind == "bit":
        remedy = "A bit is 0 or 1, true or false, yes or no."
    raise CellError(
        f"{shown(cell.strip())} is not a label of '{field.name}'. "
        + suggestion(cell, field.labels, remedy)
    )
