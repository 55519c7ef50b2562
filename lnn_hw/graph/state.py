"""The operations that remember earlier samples. `kernel.py` runs them.

Every node has a value on every sample. State moves only on the samples where an operation's last
operand, `when`, is 1: its ticks. Without that operand, every sample is a tick. `rates.py` works out
from the ticks on which samples a value is needed at all.

A stream starts at reset, or at the first row of a recording. Before its start, a signal is taken
to have always had the value of its first tick.
"""

from dataclasses import dataclass
from typing import Any, Literal

from lnn_hw.graph.ops import Op, Range

# What a stream has left behind for its next piece. A tunable register's value is under its name.
Past = dict[str | int, Any]
BIT = Range(0, 1)


class Stateful(Op):
    """An operation whose value depends on the stream so far, and not on this sample alone."""

    def when(self, args: tuple[int, ...]) -> int | None:
        """The operand that marks its ticks, if it has one."""
        return None


@dataclass(frozen=True)
class First(Stateful):
    """A bit that is 1 on the first sample of a stream."""

    def range(self, *args: Range) -> Range:
        return BIT


@dataclass(frozen=True)
class Last(Stateful):
    """A bit that is 1 on the last sample of a recording. A new stream starts after it."""

    def range(self, *args: Range) -> Range:
        return BIT


@dataclass(frozen=True)
class Count(Stateful):
    """The number of the stream's samples that came before this one, modulo `period`."""

    period: int

    def range(self, *args: Range) -> Range:
        return Range(0, self.period - 1)


@dataclass(frozen=True, eq=False)
class Register(Stateful):
    """A register: the value that its `Update` last stored before this sample, or `initial`.

    The host can read and write a register that has a `tunable` name. Such a register keeps its
    value from one stream to the next. No two registers are equal.
    """

    bounds: Range
    initial: int = 0
    tunable: str = ""

    def range(self, *args: Range) -> Range:
        return self.bounds


@dataclass(frozen=True)
class Update(Stateful):
    """A store of the second operand in the first, a register. Its value is the register's then."""

    def when(self, args: tuple[int, ...]) -> int | None:
        return args[2] if len(args) > 2 else None

    def range(self, *args: Range) -> Range:
        return args[0]


@dataclass(frozen=True)
class History(Stateful):
    """A function of its operand's present value and of its values at the latest ticks."""

    samples: int

    def when(self, args: tuple[int, ...]) -> int | None:
        return args[1] if len(args) > 1 else None

    def range(self, *args: Range) -> Range:
        return args[0]


@dataclass(frozen=True)
class Delay(History):
    """The operand as it was `samples` ticks ago. Before any tick, it is the operand itself."""


@dataclass(frozen=True)
class Window(History):
    """The sum, the greatest or the least of the operand and its `samples - 1` shortest delays.

    No back end meets it: `windows.py` spells it out, in the form that suits its readers.
    """

    kind: Literal["sum", "max", "min"]

    def range(self, *args: Range) -> Range:
        return Range(*(self.samples * end for end in args[0])) if self.kind == "sum" else args[0]
