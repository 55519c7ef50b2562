"""The level trigger that cuts clips out of a fast converter's samples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import shown

EXAMPLE = '"ch0 > 2200, 8 before, 64 samples"'
DEFAULT_SAMPLES = 256
MAX_SAMPLES = 1 << 16


@dataclass(frozen=True)
class BurstTrigger:
    """A level trigger, and the length of the clips that it cuts.

    It fires where the input number `channel` goes above the code `level`, or below it if `falling`.
    A clip has so many `samples`, of which the first `before` precede the one that fired.
    """

    channel: int
    falling: bool
    level: int
    before: int
    samples: int

    @classmethod
    def parse(cls, text: str, inputs: Sequence[Field], samples: int = 0) -> "BurstTrigger":
        """Reads a text such as `EXAMPLE`. A clip has so many `samples` unless the text says."""
        condition, *rest = (part.strip() for part in text.split(","))
        test = re.fullmatch(r"([^<>]+?) *([<>]) *([^<>=]+)", condition)
        counts = [re.fullmatch(r"([0-9]{1,9}) +(before|samples)", part) for part in rest]
        amount = units.split_amount(test[3]) if test else None
        if not (test and amount and all(counts)):
            raise LnnError(f"--trigger: {shown(text)} is no trigger. Write one such as {EXAMPLE}.")
        names = [field.name for field in inputs]
        if test[1] not in names:
            raise LnnError(
                f"--trigger: there is no input {shown(test[1])}. Use one of {', '.join(names)}."
            )
        stated = {count[2]: int(count[1]) for count in counts if count}
        samples = stated.get("samples", samples or DEFAULT_SAMPLES)
        before = stated.get("before", samples // 8)
        if not before < samples <= MAX_SAMPLES:
            raise LnnError(
                f"--trigger: a clip needs more samples than those before the trigger, and may have "
                f"up to {MAX_SAMPLES:,}. This one has {before:,} before, of {samples:,}."
            )
        channel, falling = names.index(test[1]), test[2] == "<"
        return cls(channel, falling, _level(inputs[channel], *amount, falling), before, samples)

    def text(self, inputs: Sequence[Field]) -> str:
        """What `parse` reads as this trigger, with nothing left to a default."""
        field = inputs[self.channel]
        level = f"{float(field.low + field.step * self.level):.15g} {field.unit}".strip()
        condition = f"{field.name} {'<' if self.falling else '>'} {level}"
        return f"{condition}, {self.before} before, {self.samples} samples"

    def is_beyond(self, codes: NDArray) -> NDArray[np.bool_]:
        """For each row of input codes, whether it lies past the level."""
        column = codes[..., self.channel]
        return column < self.level if self.falling else column > self.level

    def starts(self, codes: NDArray, spacing: int) -> list[int]:
        """The first row of each whole clip in a stream. They are at least `spacing` rows apart."""
        beyond, starts, earliest = self.is_beyond(codes), [], 0
        for start in (np.flatnonzero(beyond[1:] & ~beyond[:-1]) + 1 - self.before).tolist():
            if earliest <= start <= len(codes) - self.samples:
                starts.append(start)
                earliest = start + spacing
        return starts


def _level(field: Field, number: Fraction, unit: str, falling: bool) -> int:
    """The last code that is not yet past a reading."""
    change = units.conversion(unit or field.unit, field.unit)
    if change is None:
        raise LnnError(
            f"--trigger: '{field.name}' is in {field.unit or 'no unit'}, so its level cannot be "
            f"in {shown(unit)}."
        )
    # A level that was printed with 15 digits stands for the code that it came from.
    code = round((change[0] * number + change[1] - field.low) / field.step, 6)
    level = ceil(code) if falling else floor(code)
    if not (0 < level <= field.top if falling else 0 <= level < field.top):
        raise LnnError(
            f"--trigger: '{field.name}' runs from {field.shown(0)} to {field.shown(field.top)}, so "
            f"it can never cross {float(number):g}. Give a level inside that range."
        )
    return level
