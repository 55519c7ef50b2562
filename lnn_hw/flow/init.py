"""`init`: a draft rule file for a table."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.reader import Table, place_of
from lnn_hw.data.survey import survey
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import BIT_LABELS, BIT_WORDS, DEFAULT_INPUT_BITS, Field
from lnn_hw.rules.limits import MAX_LABELS, MAX_NAME
from lnn_hw.rules.printer import Subject, to_text
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import Theory

# A target with at most this many whole values is a label, and an input with more texts is a name.
MOST_CLASSES, MOST_INPUT_LABELS = 12, 32
# A column's own decimal step is kept if it needs at most this many codes.
MOST_CODES = 4096
# A column with a larger share of empty cells than this would cost too many rows.
MOST_EMPTY = 0.1
# The decimal mark is judged in this many cells of a column.
JUDGED_CELLS = 1000
_MISSING = {"", "nan", "na", "n/a", "null", "none", "?", "<na>"}


class _UnusableError(Exception):
    """Why a column is left out."""


def init(data: Table, target: str) -> str:
    """Declares the usable columns of a table, with `target` as the output. It writes no rule."""
    table = survey(data, str(target))
    fields: dict[int, Field] = {}
    notes = [] if table.whole else [f"Only the first {len(table.columns[0]):,} rows were read."]
    starts = (column[:JUDGED_CELLS] for column in table.columns)
    marks = cells.decimal_marks(cell for start in starts for cell in start)
    for k, column in enumerate(table.columns):
        title = " ".join(table.header[k].split()) if table.header else f"column{k + 1}"
        try:
            if not title or not title.isprintable() or len(title) > MAX_NAME:
                raise _UnusableError("it has no usable name")
            if sum(cell.strip() == title for cell in table.header) > 1:
                raise _UnusableError("another column has the same name")
            field = _field(column, marks, is_target=k == table.target, droppable=bool(table.header))
        except _UnusableError as cause:
            if k == table.target or not table.header:
                raise LnnError(
                    f"{place_of(data)}: column {k + 1} cannot be declared: {cause}. "
                    + ("Choose another target." if k == table.target else "Add a header row.")
                ) from None
            notes.append(
                f"Left out: {ascii(title) if not title.isprintable() else title or k + 1}: {cause}."
            )
            continue
        name, unit = _name(title, {other.name for other in fields.values()})
        unit = unit if field.kind == "number" else ""
        fields[k] = replace(field, name=name, column=title, unit=unit, position=k)
    if gaps := sorted({row + 1 for k in fields for row in _blanks(table.columns[k])}):
        some = ", ".join(map(str, gaps[:10])) + ", ..." * (len(gaps) > 10)
        notes.append(f"Fill in or remove the rows with empty cells ({len(gaps):,}): {some}")
    output = fields.pop(table.target)
    if not fields:
        raise LnnError(f"{place_of(data)}: no column could be an input. Add one with readings.")
    header = "A draft. Check the ranges, and remove any input that gives the answer away."
    theory = Theory(tuple(fields.values()), (output,), {}, {}, ())
    warnings: dict[Subject, str] = {
        field.name: "may give the answer away"
        for k, field in fields.items()
        if field.labels
        and output.labels
        and _betrays(table.columns[k], table.columns[table.target])
    }
    return to_text(theory, warnings, "\n".join([header, *notes])) + _example(theory)


def _betrays(column: list[str], target: list[str]) -> bool:
    """Whether some value always comes with one rare label, and too often for chance."""
    values, labels = Counter(column), Counter(target)
    return any(
        count == values[value] >= 20 and 2 * labels[label] <= len(target)
        for (value, label), count in Counter(zip(column, target, strict=True)).items()
    )


def _name(title: str, taken: set[str]) -> tuple[str, str]:
    """A plain name, and the unit that some titles give in brackets."""
    match = re.fullmatch(r"(.+?) ?[\[(]([^\[\]()]*[^\d\[\]()][^\[\]()]*)[\])]", title)
    stem, unit = match.groups() if match and " " in title else (title, "")
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", stem)).strip("_")
    if not name.isidentifier() or spelling.name(name) != name:
        name = f"x_{name}"[:MAX_NAME]
    return unused(name, taken), unit.strip()


def _blanks(column: list[str]) -> list[int]:
    """The cells with no value. Among labels, a word such as `none` may be one of them."""
    texts = set(map(str.strip, column))
    missing = {text for text in texts if text.lower() in _MISSING}
    if missing and not all(map(cells.is_number, texts - missing)):
        missing &= {""}
    return [k for k, cell in enumerate(column) if cell.strip() in missing] if missing else []


def _field(column: list[str], marks: set[str], is_target: bool, droppable: bool) -> Field:
    """The table's decimal `marks` serve where the column shows none of its own."""
    blanks = _blanks(column)
    if droppable and not is_target and len(blanks) > MOST_EMPTY * len(column):
        raise _UnusableError(f"{len(blanks):,} of its cells are empty")
    missing = {column[k].strip() for k in blanks}
    texts = [text for text in dict.fromkeys(map(str.strip, column)) if text not in missing]
    if len(texts) < 1 + (droppable and not is_target):
        raise _UnusableError("it is constant")
    if not all(map(cells.is_number, texts)):
        return _labels(texts, MAX_LABELS if is_target else MOST_INPUT_LABELS)
    read = cells.reader(Field("", "", "number"), cells.decimal_marks(texts[:JUDGED_CELLS]) or marks)
    try:
        values = np.array([read(text) for text in texts])
    except cells.CellError as error:
        raise _UnusableError(str(error).split(". ")[0]) from None
    whole = (values == values.round()).all()
    if set(values) <= {0, 1}:
        return Field("", "", "bit", BIT_LABELS)
    if is_target and whole and len(set(values)) <= MOST_CLASSES:
        return Field("", "", "labels", tuple(str(int(value)) for value in np.unique(values)))
    counts = len(values) == len(column) >= 20 and (np.diff(values) > 0).all()
    if droppable and not is_target and whole and counts:
        raise _UnusableError("it only counts up, like a row number or a time")
    return _number(values)


def _labels(texts: list[str], most: int) -> Field:
    spellings = {cells.folded(text): text for text in reversed(texts)}
    if {BIT_WORDS.get(word) for word in spellings} == {0, 1} and len(spellings) == 2:
        return Field("", "", "bit", BIT_LABELS)
    if len(spellings) > most:
        raise _UnusableError(f"it holds {len(spellings):,} different texts, like a name or a date")
    if not all(text.isprintable() and len(text) <= MAX_NAME for text in texts):
        raise _UnusableError("it holds long or unprintable text")
    return Field("", "", "labels", tuple(sorted(spellings.values())))


def _number(values: NDArray[np.float64]) -> Field:
    """A round range a little wider than the readings, which stays on their side of zero."""
    least, most = values.min(), values.max()
    span = most - least or abs(most)
    if not 1e-30 < span < 1e30 or span < 1e-9 * abs(most):
        raise _UnusableError("its values are too large or too close together")
    round_to = Fraction(10) ** math.floor(math.log10(span / 4))
    steps = (Fraction(1, 10**digits) for digits in range(7))
    step = next(
        (s for s in steps if np.allclose(values / float(s), (values / float(s)).round(), 0, 1e-6)),
        None,
    )
    round_to = max(round_to, step or round_to)
    low = math.floor(Fraction(least - span / 20) / round_to) * round_to
    high = math.ceil(Fraction(most + span / 20) / round_to) * round_to
    low = max(low, Fraction(0)) if least >= 0 else low
    if step and (high - low) / step < MOST_CODES:
        return Field("", "", "number", (), low, high, step, "step")
    return Field("", "", "number", (), low, high, (high - low) / (2**DEFAULT_INPUT_BITS - 1))


def _example(theory: Theory) -> str:
    field = next((field for field in theory.inputs if not field.labels), theory.inputs[0])
    output = theory.outputs[0]

    def middle(field: Field) -> str:
        if field.labels:
            return spelling.label(field.labels[-1])
        return spelling.number(
            spelling.shortest((field.low + field.high) / 2, field.step * field.top / 10)
        )

    spread = spelling.number(
        spelling.shortest(field.step * field.top / 10, field.step * field.top / 40)
    )
    test = f"is {middle(field)}" if field.labels else f"> {middle(field)} +- {spread}"
    result = "" if output.kind == "bit" else f" is {middle(output)}"
    return (
        "\n# Write what you know in this form. Training moves any threshold that has a '+-'.\n"
        f"# if {field.name} {test} then {output.name}{result}\n"
    )
