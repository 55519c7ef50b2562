"""The statements that say how recordings are read: groups, healthy folders, scales and times."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

from lnn_hw.rules import spelling, timing, units
from lnn_hw.rules.arrangement import (
    OPENINGS,
    Arrangement,
    pattern_fault,
    quoted_pattern,
    read_arrangement,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import SourceText, shown, suggestion
from lnn_hw.rules.syntax import SyntaxNode, name_of, place, statements

# A .wav file's samples of any width count up to this, as 16-bit ones do.
FULL_SCALE_COUNTS = 1 << 15
# A range in such counts reaches at least as far as 8 bits do, or much further if its ends are not
# whole numbers.
LEAST_COUNTS, LEAST_FRACTIONAL_COUNTS = 127, 1024
# A range that reaches this far may be in the counts of 24 or 32 bits.
WIDE_COUNTS = 1 << 22
_KINDS = {"groups": "groups", "healthy": "healthy folders", "wav": "wav scale", "time": "time from"}
_KINDS["marks"] = "labels mark events"
_OPENINGS = "|".join([*OPENINGS, "groups (from|matching)", *list(_KINDS.values())[1:]])
_OPENINGS = _OPENINGS.replace(" ", r"[ \t]+")
_STATEMENT = re.compile(rf"(?m)^[ \t]*(({_OPENINGS})\b.*|resample[^\S\n]*(#.*)?$)")
_RATE = re.compile(r"(?m)^[ \t]*rate[ \t]+[0-9.].*")


class Scale(NamedTuple):
    """A linear scale, by which a number `x` reads as `factor * x + offset`."""

    factor: Fraction
    offset: Fraction = Fraction(0)


@dataclass(frozen=True)
class Conventions:
    """A rule file's statements about its recordings. None changes what a model computes.

    Attributes:
        group_column: The column that names each row's person, machine or day.
        group_pattern: Or a regular expression, whose first match in a recording's path does.
        healthy_folders: The subfolders that show normal running. Any others show faults.
        wav_scales: For each input that has one, the reading that a .wav file's full scale stands
            for. It is None where the file's floats are the readings themselves.
        time_column: The column of time stamps.
        time_unit: The unit of those stamps, if it is known.
        time_step: Or else how much they rise from row to row.
        always_16_bit: Whether even the widest range is in 16-bit counts, as before format 3.
        marks_events: Whether each label marks one event, and the samples between have none.
        mark_tolerance: How many samples early or late a mark may be, if the rules say.
        arrangement: How the recordings lie in folders and files.
    """

    group_column: str = ""
    group_pattern: str = ""
    healthy_folders: tuple[str, ...] = ()
    wav_scales: Mapping[str, Fraction | None] = field(default_factory=dict)
    time_column: str = ""
    time_unit: str = ""
    time_step: Fraction | None = None
    always_16_bit: bool = False
    marks_events: bool = False
    mark_tolerance: int | None = None
    arrangement: Arrangement = field(default_factory=Arrangement)

    def has_wide_counts(self, channel: Field) -> bool:
        """Whether an input with no scale has a range that suggests counts of more than 16 bits."""
        if self.always_16_bit or channel.name in self.wav_scales or spans_full_scale(channel):
            return False
        reach = max(-channel.low, channel.high)
        return reach >= WIDE_COUNTS or any(abs(reach - (1 << n)) <= 1 for n in range(17, 22))

    def wav_scale(self, channel: Field) -> Scale | None:
        """The scale from a share of full scale to a reading.

        It comes from a `wav scale` line, or else from the declaration, and is None where neither
        tells it.
        """
        if channel.name in self.wav_scales:
            full = self.wav_scales[channel.name]
            return None if full is None else Scale(full)
        reach = max(-channel.low, channel.high)
        if spans_full_scale(channel):
            half = channel.step * (1 << channel.width - 1)
            return Scale(half, channel.low + half)
        if self.has_wide_counts(channel):
            return None
        has_integer_ends = channel.low.denominator == channel.high.denominator == 1
        least = LEAST_COUNTS if has_integer_ends else LEAST_FRACTIONAL_COUNTS
        if channel.unit == units.COUNTS or channel.step >= 1 or reach >= least:
            return Scale(Fraction(FULL_SCALE_COUNTS))
        return Scale(Fraction(1)) if reach <= 2 and not channel.unit else None

    def lines(self, inputs: Sequence[Field]) -> Iterator[str]:
        """The statements, as a rule file has them."""
        yield from self.arrangement.lines()
        if self.time_column:
            line = f"time from {spelling.quoted(self.time_column)}"
            if self.time_unit:
                line += f" in {self.time_unit}"
            elif self.time_step:
                line += f" step {spelling.number(self.time_step)}"
            yield line
        yield from self._scale_lines(inputs)
        if self.healthy_folders:
            yield f"healthy folders {' | '.join(map(spelling.label, self.healthy_folders))}"
        if self.group_column:
            yield f"groups from {spelling.quoted(self.group_column)}"
        if self.group_pattern:
            yield f"groups matching {quoted_pattern(self.group_pattern)}"
        if self.marks_events and self.mark_tolerance is None:
            yield "labels mark events"
        elif self.marks_events:
            yield f"labels mark events within {self.mark_tolerance} samples"

    def _scale_lines(self, inputs: Sequence[Field]) -> Iterator[str]:
        numbers = [channel for channel in inputs if channel.kind == "number"]
        names: dict[str, list[str]] = {}
        for channel in numbers:
            if channel.name in self.wav_scales:
                scale = self.wav_scales[channel.name]
                text = "none" if scale is None else spelling.number(scale).strip("()")
                if scale == FULL_SCALE_COUNTS and not channel.unit:
                    text += " counts"
                names.setdefault(text, []).append(spelling.name(channel.name))
        for text, sharing in names.items():
            if len(sharing) == len(numbers):
                yield f"wav scale {text}"
            else:
                yield f"wav scale of {', '.join(sharing)}: {text}"


def spans_full_scale(channel: Field) -> bool:
    """Whether an input is declared as an ADC's, whose range is the full scale of a .wav file."""
    return channel.grid == "bits" and channel.width >= 16


def conventions_in(rules: str, inputs: Sequence[Field], format: int) -> Conventions:
    """The conventions of a saved model's rules. Only their lines are parsed, which is quick."""
    text = "\n".join(match[0] for match in _STATEMENT.finditer(rules))
    # The rules may also be an FCL or FIS file, whose comments could hold such words.
    if not text or not re.search(r"(?m)^[ \t]*input\b", rules):
        return Conventions(always_16_bit=format < 3)
    source = SourceText.of("\n".join([text, *_RATE.findall(rules)]), "the model's rules")
    return read_conventions(source, statements(source), inputs)


def read_conventions(
    source: SourceText, lines: Sequence[SyntaxNode], inputs: Sequence[Field]
) -> Conventions:
    """The conventions among the statements of a rule file."""
    conventions, seen = Conventions(arrangement=read_arrangement(source, lines)), set[str]()
    for line in (line for line in lines if line.data in _KINDS):
        keyword, *arguments = line.children
        if line.data in seen and line.data != "wav":
            raise source.error(place(keyword), f"'{_KINDS[line.data]}' is set twice. Keep one.")
        seen.add(line.data)
        if line.data == "groups":
            conventions = _with_groups(conventions, source, *arguments)
        elif line.data == "healthy":
            names = (name_of(source, token) for token in arguments[0].children)
            conventions = replace(conventions, healthy_folders=tuple(dict.fromkeys(names)))
        elif line.data == "time":
            conventions = _with_time(conventions, source, *arguments)
        elif line.data == "marks":
            rate = next((timing.rate_of(source, x) for x in lines if x.data == "rate"), None)
            tolerance = timing.offset(source, rate, arguments[0]) if arguments[0] else None
            conventions = replace(conventions, marks_events=True, mark_tolerance=tolerance)
        else:
            conventions = _with_scale(conventions, source, line, inputs)
    return conventions


def _with_groups(conventions: Conventions, source: SourceText, how: Any, token: Any) -> Conventions:
    text = name_of(source, token)
    if how == "from":
        return replace(conventions, group_column=text)
    if fault := pattern_fault(text):
        raise source.error(place(token), f'{fault}. Write one such as "person\\d+".')
    return replace(conventions, group_pattern=text)


def _with_time(
    conventions: Conventions, source: SourceText, column: Any, unit: Any, step: Any
) -> Conventions:
    conventions = replace(conventions, time_column=name_of(source, column))
    if unit:
        if units.plain(unit) not in units.SECONDS:
            raise source.error(
                place(unit),
                f"{shown(unit)} is not a unit of time. Use one of {', '.join(units.SECONDS)}.",
            )
        return replace(conventions, time_unit=units.plain(unit))
    if step:
        if not (size := source.number(place(step), step)):
            raise source.error(place(step), "times must rise. Write a step above zero.")
        return replace(conventions, time_step=size)
    return conventions


def _with_scale(
    conventions: Conventions, source: SourceText, line: SyntaxNode, inputs: Sequence[Field]
) -> Conventions:
    keyword, channels, amount = line.children
    numbers = {channel.name: channel for channel in inputs if channel.kind == "number"}
    places = dict.fromkeys(numbers, place(keyword))
    if channels:
        places = {name_of(source, token): place(token) for token in channels.children}
    scales = dict(conventions.wav_scales)
    for name, at in places.items():
        if name not in numbers:
            remedy = suggestion(name, numbers, "Name an input that has a range.")
            raise source.error(at, f"no numeric input is called {shown(name)}. {remedy}")
        if name in scales:
            raise source.error(at, f"the scale of {shown(name)} is set twice. Keep one.")
        scales[name] = _scale(source, amount, numbers[name]) if amount.children else None
    return replace(conventions, wav_scales=scales)


def _scale(source: SourceText, amount: SyntaxNode, channel: Field) -> Fraction:
    """A full scale in the unit of its input."""
    above, _, below, *words = amount.children
    value, divisor = (source.number(place(n), n) if n else Fraction(1) for n in (above, below))
    if not value or not divisor:
        raise source.error(place(above), "a scale must be above zero. Write 'wav scale 1'.")
    unit = " ".join(name_of(source, word) for word in words) or channel.unit
    change = units.conversion(unit, channel.unit)
    if change is None or change[1]:
        declared = f"is in {shown(channel.unit)}" if channel.unit else "declares no unit"
        raise source.error(
            place(words[0]),
            f"this scale is in {shown(unit)}, and {shown(channel.name)} {declared}. "
            "Write the reading that a full-scale sample stands for, in the input's unit.",
        )
    return value / divisor * change[0]
