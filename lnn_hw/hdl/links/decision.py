"""The pin that pulses a fixed time after the sample that made a result due."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from amaranth import Module, Mux, Signal, Value

from lnn_hw.errors import LnnError
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import listing, shown

# A pulse lasts this long, unless results may follow each other sooner.
PULSE_NS = 100
# Each label has a counter of its own, so there is a limit.
MOST_LABELS = 64


@dataclass(frozen=True)
class OutputValue:
    """One value of an output, whose code lies at `lsb` in a result."""

    output: str
    name: str
    lsb: int
    width: int
    code: int

    @property
    def title(self) -> str:
        return f"{self.output}={self.name}"

    def is_in(self, result: Value) -> Value:
        return result[self.lsb : self.lsb + self.width] == self.code

    def is_in_word(self, result: int) -> bool:
        return result >> self.lsb & (1 << self.width) - 1 == self.code


def labels_of(outputs: Sequence[Field]) -> list[OutputValue]:
    """The values of all the outputs that are not numbers. A bit has the labels 0 and 1."""
    starts = accumulate((field.width for field in outputs), initial=0)
    return [
        OutputValue(field.name, name, lsb, field.width, code)
        for field, lsb in zip(outputs, starts, strict=False)
        for code, name in enumerate(field.labels)
    ]


def find_label(text: str, labels: Sequence[OutputValue]) -> OutputValue:
    """Finds the label that `--decision` names.

    The text is `OUTPUT=LABEL`, or a label that only one output has, or a bit's name for its being
    1.
    """
    matches = [label for label in labels if text in (label.title, label.name)]
    matches = matches or [label for label in labels if label.title == f"{text}=1"]
    if len(matches) != 1:
        known = listing(label.title for label in labels) or "none, since it gives only numbers"
        raise LnnError(f"--decision: {shown(text)} names no single label. The model has {known}.")
    return matches[0]


def held_back(m: Module, due: Value, cycles: int) -> Value:
    """Delays each pulse of `due` by so many cycles. The pulses must be further apart than that."""
    count, running, ends = Signal(range(cycles)), Signal(), Signal()
    m.d.sync += [
        running.eq(due | running & ~ends),
        count.eq(Mux(running & ~ends, count + 1, 0)),
        ends.eq(running & ~ends & (count & cycles - 2 == cycles - 2)),
    ]
    return ends


def stretched(m: Module, pulse: Value, cycles: int) -> Value:
    """A level that rises with a pulse, and lasts for so many cycles."""
    left = Signal(range(cycles))
    m.d.sync += left.eq(Mux(pulse, cycles - 1, left - left.any()))
    return pulse | left.any()
