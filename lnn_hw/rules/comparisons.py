"""Reads the sides and the spread of a comparison, any of which may be a time."""

from fractions import Fraction

from lark import Token

from lnn_hw.rules import spelling
from lnn_hw.rules.elements import Feature, Quantity
from lnn_hw.rules.scope import Scope, Value
from lnn_hw.rules.theory import FORMAT
from lnn_hw.rules.timing import Measure
from lnn_hw.rules.units import HERTZ


def compared(scope: Scope, value: Value, other: Value) -> Quantity:
    """One side of a comparison. It may be a time, beside `since` or a period."""
    meaning = other.meaning
    rival = scope.quantities.get(meaning) if isinstance(meaning, str) else meaning
    timed = isinstance(rival, Feature) and rival.op == "since"
    if isinstance(value.meaning, Measure) and value.meaning.unit not in HERTZ:
        if timed:
            return value.meaning.value
        if scope.clocks.is_period(meaning):
            return value.meaning.value / (scope.rate or 1)
    return scope.number(value)


def check_time(scope: Scope, value: Value, other: Value) -> None:
    """Refuses a plain number beside a period, which is in seconds while `since` is not."""
    number = value.meaning
    if not (isinstance(number, Fraction) and number and scope.rate and scope.converts):
        return
    if scope.clocks.is_period(other.meaning):
        written = spelling.number(number)
        raise scope.error(
            value.at,
            f"a period is a time, and this has no unit. "
            f"Write '{written} s', '{written} ms' or '{written} samples'.",
        )


def check_crisp(scope: Scope, left: Value, op: Token, right: Value, spread: Fraction) -> None:
    """Refuses `x == 60 +- 5`, which reads as a tolerance, though a spread widens nothing."""
    if not spread or scope.format < FORMAT:
        return
    name, centre = left.meaning if isinstance(left.meaning, str) else "x", right.meaning
    if isinstance(centre, Fraction):
        low, high = spelling.number(centre - spread), spelling.number(centre + spread)
        form = f"{spelling.name(name)} in {low} .. {high}"
    else:
        form = f"abs(a - b) <= {spelling.number(spread)}"
    raise scope.error(
        left.at,
        f"'{op}' takes no spread, since a spread softens an edge and is no tolerance. "
        f"Write '{form if op == '==' else f'not {form}'}', which a spread may follow.",
    )


def spread_of(scope: Scope, written: Value | None, subject: Value) -> Fraction:
    if not written:
        return Fraction(0)
    size = compared(scope, written, subject)
    if (spread := scope.constant(Value(size, written.at), "a spread")) < 0:
        raise scope.error(written.at, "a spread cannot be negative. Remove the sign.")
    return spread
