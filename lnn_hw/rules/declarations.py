"""Reads the `input`, `output` and `tunable` lines."""

from dataclasses import replace
from fractions import Fraction

from lark import Token

from lnn_hw.rules.coding import holding
from lnn_hw.rules.elements import Tunable
from lnn_hw.rules.fields import BIT_LABELS, DEFAULT_INPUT_BITS, Field
from lnn_hw.rules.limits import MAX_FIELD_BITS, MAX_LABELS, NARROWEST_RANGE
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.syntax import SyntaxNode, name_of, place
from lnn_hw.rules.timing import samples


def declared(
    source: SourceText, rate: Fraction | None, line: SyntaxNode, marked: bool
) -> list[tuple[Token, Field]]:
    """Each field of a line, with the token that names it. `marked` events may have one label."""
    role, columns, kind = line.children
    if kind.data == "span":
        template = _span(source, kind.children)
    else:
        template = _labels(source, kind.children, allows_one=marked and role == "output")
    fields = []
    for name, column, ahead in (entry.children for entry in columns.children):
        field = replace(
            template, name=name_of(source, name), column=name_of(source, column or name)
        )
        if ahead and role == "input":
            raise source.error(
                place(name), "an input cannot lie ahead. Declare a forecast as an output."
            )
        if field.anomaly and (ahead or role == "input"):
            raise source.error(place(name), "only a plain output can be an anomaly. Write 'bit'.")
        if ahead:
            field = replace(field, ahead=samples(source, rate, ahead))
        fields.append((name, field))
    return fields


def is_rounded(line: SyntaxNode) -> bool:
    """Whether a declaration asks for the ten bits that its rules might otherwise replace."""
    kind = line.children[-1]
    return kind.data == "span" and kind.children[-1] == "rounded"


def tunable(source: SourceText, line: SyntaxNode) -> Tunable:
    token, number, span = line.children
    name, default = name_of(source, token), source.number(place(number), number)
    field = replace(_span(source, span.children), name=name, column=name)
    if not field.low <= default <= field.high:
        raise source.error(place(number), "this lies outside its own range. Widen the range.")
    if field.grid == "default":
        field = holding(field, default, field.low, field.high)
    if field.grid == "step" and (default - field.low) % field.step:
        raise source.error(place(number), "this lies between two steps. Change it or the step.")
    return Tunable(field, default)


def _labels(source: SourceText, tokens: list[Token], allows_one: bool) -> Field:
    if tokens in (["bit"], ["anomaly"]):
        return Field("", "", "bit", BIT_LABELS, anomaly=tokens != ["bit"])
    if len(tokens) == 1 and tokens[0].type != "STRING" and not allows_one:
        raise source.error(
            place(tokens[0]),
            f"'{tokens[0][:40]}' is not a type. Write bit, a range such as 0 .. 10, "
            "or labels such as low | high.",
        )
    if len(tokens) > MAX_LABELS:
        raise source.error(
            place(tokens[MAX_LABELS]),
            f"there are more labels than the limit of {MAX_LABELS}. Merge some.",
        )
    labels: list[str] = []
    for token in tokens:
        if (label := name_of(source, token)) in labels:
            raise source.error(place(token), f"the label '{label}' is listed twice. Remove one.")
        labels.append(label)
    return Field("", "", "labels", tuple(labels))


def _span(source: SourceText, tokens: list[Token]) -> Field:
    low, high = (source.number(place(token), token) for token in tokens[:2])
    if low >= high:
        raise source.error(place(tokens[0]), "this range is empty. Put the lower end first.")
    field = Field("", "", "number", (), low, high, _step(low, high, DEFAULT_INPUT_BITS))
    words = tokens[2:]
    if words[-1:] == ["rounded"]:
        words = words[:-1]
    elif len(words) >= 2 and words[-2] in ("step", "bits"):
        *words, grid, size = words
        if grid == "bits":
            bits = source.whole(place(size), size, "the number of bits", 1, MAX_FIELD_BITS)
            field = replace(field, grid="bits", step=_step(low, high, bits))
        else:
            field = replace(field, grid="step", step=source.number(place(size), size))
            if not 0 < field.step <= high - low or field.width > MAX_FIELD_BITS:
                raise source.error(
                    place(size),
                    f"a step of {size} does not cut the range into 2 to 2**{MAX_FIELD_BITS} "
                    "values. Change the step.",
                )
    for word in words:
        if word in ("step", "bits") or word.replace(".", "").isdecimal():
            raise source.error(
                place(word),
                f"'{word}' is not a unit. After the unit, write either 'step 0.1' or 'bits 12'.",
            )
    if field.step * (1 << 48) < max(abs(low), abs(high)):
        raise source.error(
            place(tokens[0]),
            "the steps of this range are too fine for a reading in double precision. "
            "Subtract an offset from the data.",
        )
    if field.grid == "default" and high - low < NARROWEST_RANGE:
        raise source.error(
            place(tokens[0]), "this range is too narrow to be given a step. Use a smaller unit."
        )
    unit = " ".join(name_of(source, word) for word in words)
    return replace(field, unit=unit and source.checked_name(place(words[0]), unit))


def _step(low: Fraction, high: Fraction, bits: int) -> Fraction:
    return (high - low) / ((1 << bits) - 1)
