"""Times and frequencies, and their units."""

from fractions import Fraction
from typing import NamedTuple

from lark import Token

from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.limits import MAX_DURATION, MAX_WINDOW
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.syntax import SyntaxNode, place
from lnn_hw.rules.units import HERTZ, SECONDS, plain


class Measure(NamedTuple):
    """A frequency in hertz or a time in samples, and the unit that it was written in."""

    value: Fraction
    unit: str


def rate_of(source: SourceText, line: SyntaxNode) -> Fraction:
    above, _, below, unit = line.children[:4]
    if unit and unit not in HERTZ:
        raise source.error(place(unit), "a rate is a frequency. Write one such as 'rate 100 Hz'.")
    rate, divisor = (source.number(place(n), n) if n else Fraction(1) for n in (above, below))
    if not rate or not divisor:
        raise source.error(place(above), "a rate must be above zero. Write 'rate 100 Hz'.")
    return rate / divisor * HERTZ[unit or "Hz"]


def measure(source: SourceText, rate: Fraction | None, number: Token, unit: Token) -> Measure:
    value, seconds = source.number(place(number), number), SECONDS.get(plain(unit))
    if unit in HERTZ:
        return Measure(value * HERTZ[unit], str(unit))
    if unit.startswith("decision"):
        raise source.error(place(unit), "only 'for' counts decisions. Write samples or a time.")
    if unit.startswith("event"):
        raise source.error(place(unit), "this cannot count events. Write samples or a time.")
    if seconds and rate is None:
        raise source.error(
            place(unit), "a time needs the sample rate. Add a line such as 'rate 100 Hz'."
        )
    return Measure(value * seconds * rate if rate and seconds else value, str(unit))


def counts_events(length: SyntaxNode) -> bool:
    return length.children[-1].startswith("event")


def offset(source: SourceText, rate: Fraction | None, length: SyntaxNode) -> int:
    """A time between two moments, to the nearest sample. Unlike a length, it may be 0."""
    number = length.children[0]
    if number != "recording" and not source.number(place(number), number):
        return 0
    return samples(source, rate, length, MAX_DURATION)


def samples(
    source: SourceText,
    rate: Fraction | None,
    length: SyntaxNode,
    most: int = MAX_WINDOW,
    allows_recording: bool = False,
) -> int:
    """A length to the nearest sample. It may be `RECORDING` only if that is allowed."""
    number, unit = length.children[0], next(iter(length.children[1:]), None)
    at = place(number)
    if number == "recording":
        if not allows_recording:
            raise source.error(at, "this cannot span a recording. Write samples or a time.")
        return RECORDING
    if unit is None or plain(unit) not in SECONDS:
        if unit and measure(source, rate, number, unit).unit in HERTZ:
            raise source.error(at, "this is a frequency. Write samples or a time such as 85 ms.")
        return source.whole(at, number, "a number of samples", 1, most)
    count = round(measure(source, rate, number, unit).value)
    if not 1 <= count <= most:
        raise source.error(
            at, f"{number} {unit} is {count:,} samples. Use a time of 1 to {most:,} samples."
        )
    return count
