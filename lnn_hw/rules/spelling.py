"""How numbers, names and labels are written in a rule file."""

import math
import re
from decimal import Context, Decimal
from fractions import Fraction

_KEYWORD = re.compile(
    "input|output|fixed|always|if|then|otherwise|not|and|or|xor|implies|is|in|ago|over|of|from|"
    "ahead|bit|bits|step|weight|term|infer|every|recording|at|exactly|"
    "first|for|until|was|order"
)


def shortest(value: Fraction | float, within: Fraction | float) -> Fraction:
    """The decimal with the fewest digits that lies `within` some distance of a value."""
    value, within = Fraction(value), Fraction(within)
    if abs(value) <= within or within <= 0:
        return Fraction(0) if within > 0 else value
    unit = Fraction(10) ** math.ceil(math.log10(abs(value)))
    while abs((near := round(value / unit) * unit) - value) > within:
        unit /= 10
    return near


def number(value: Fraction) -> str:
    """A number exactly: as a decimal if it has a short one, or else as a quotient."""
    decimal = Context(prec=60).divide(Decimal(value.numerator), Decimal(value.denominator))
    if Fraction(decimal) == value:
        return format(decimal, "f" if -9 < decimal.adjusted() < 40 else "e")
    return f"({value.numerator} / {value.denominator})"


def name(text: str) -> str:
    return text if text.isidentifier() and not _KEYWORD.fullmatch(text) else quoted(text)


def label(text: str) -> str:
    needs_no_quotes = re.fullmatch(
        r"[\w+\-/%°^]+(\.[\w+\-/%°^]+)*", text
    ) and not _KEYWORD.fullmatch(text)
    return text if needs_no_quotes else quoted(text)


def quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
