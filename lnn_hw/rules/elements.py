"""What a theory is made of: quantities, truth signals, and the lines that conclude something."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal as OneOf
from typing import NamedTuple

from lnn_hw.rules.fields import Field
from lnn_hw.rules.shapes import Shape

DEFAULT_TRUTH_BITS = 6
DEFAULT_MEMBER_BITS = 10
# The length of a window over all of its stream so far.
RECORDING = 0


@dataclass(frozen=True)
class Arithmetic:
    """An arithmetic operation on some quantities.

    `/` has a constant divisor, `neg` and `abs` have one operand, and `min` and `max` two or more.
    """

    op: OneOf["+", "-", "*", "/", "neg", "abs", "min", "max"]
    operands: tuple["Quantity", ...]


@dataclass(frozen=True)
class Feature:
    """A call of a function in `features.FEATURES`. A truth value counts as a number, 0 to 1.

    `length` is in samples, or is `RECORDING`. `settings` are its constants in written order, with
    frequencies in hertz, and `others` its further operands. `place` is for errors.

    With `events`, the length counts events instead. `clocks.py` tells which.
    """

    op: str
    operand: "Quantity | Literal"
    length: int | None = None
    settings: tuple[Fraction, ...] = ()
    others: tuple["Quantity | Literal", ...] = ()
    place: str = field(default="", compare=False, repr=False)
    events: bool = False

    @property
    def operands(self) -> tuple["Quantity | Literal", ...]:
        return (self.operand, *self.others)


@dataclass(frozen=True)
class Previous:
    """A numeric output at the latest result before this sample, and its default until then."""

    output: str


@dataclass(frozen=True)
class EachEvent:
    """A quantity that is 1 on each event of `decide when` that is not lost, and 0 elsewhere.

    Where results come in blocks, it is 1 at the end of each block.
    """


@dataclass(frozen=True)
class Tunable:
    """A number that the host may change. It is always the whole of a named quantity."""

    field: Field
    default: Fraction


# A constant, the name of a numeric or bit input or of a defined quantity, or a function of those.
Quantity = Fraction | str | Arithmetic | Feature | Previous | EachEvent | Tunable


class Literal(NamedTuple):
    """A signal or a bit input, by name, or its complement."""

    name: str
    negated: bool = False

    def __invert__(self) -> "Literal":
        return Literal(self.name, not self.negated)


@dataclass(frozen=True, kw_only=True)
class Signal:
    """The base of all truth signals.

    `named` is false for a part of a longer line. Training leaves a `fixed` signal as it is.
    """

    named: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Concept(Signal):
    """The comparison `quantity op threshold +- spread`: a ramp that is 1/2 at the threshold.

    With no spread it is a crisp fact, which never moves, and `bits` has no effect.
    """

    quantity: Quantity
    op: OneOf[">", ">=", "<", "<="]
    threshold: Fraction
    spread: Fraction = Fraction(0)
    bits: int = DEFAULT_TRUTH_BITS


@dataclass(frozen=True)
class Is(Signal):
    """The condition `input is label`."""

    input: str
    label: str


@dataclass(frozen=True)
class Gate(Signal):
    """A fuzzy logic gate over some literals.

    `and` is the product and `or` the probabilistic sum. With no literals they are true and false.
    `xor` has two literals and means `(a and not b) or (not a and b)`. `at least` is `sum(literals)
    - (count - 1)`, clamped to [0, 1].
    """

    op: OneOf["and", "or", "xor", "at least"]
    literals: tuple[Literal, ...]
    count: int = 0


@dataclass(frozen=True)
class ShapeMembership(Signal):
    """The fuzzy condition `quantity is shape`."""

    quantity: Quantity
    shape: Shape
    bits: int = DEFAULT_MEMBER_BITS


@dataclass(frozen=True)
class Extremum(Signal):
    """The least or the most true of some literals: Zadeh's `and` and `or`."""

    op: OneOf["min", "max"]
    literals: tuple[Literal, ...]


@dataclass(frozen=True)
class Lately(Signal):
    """A condition on the recent past of a literal.

    It is the literal at its most (`any`) or least (`all`) true in the last `length` samples, or so
    many samples `ago`. The other kinds are crisp: the literal has been over one half `for` so many
    samples or `decisions`, or it `starts` or `ends` being so on this sample. Before the stream
    began, it was false.
    """

    op: OneOf["any", "all", "ago", "for", "decisions", "starts", "ends"]
    literal: Literal
    length: int = 1


@dataclass(frozen=True)
class Latch(Signal):
    """The latch `set until clear`. Where both are over one half, it is set."""

    set: Literal
    clear: Literal


@dataclass(frozen=True)
class Was(Signal):
    """The condition `output was label`, at the latest result before this sample."""

    output: str
    label: str


@dataclass(frozen=True)
class LastSampleSignal(Signal):
    """A signal that is true on the last sample of a recording."""


Remembering = Lately | Latch | Was | LastSampleSignal
AnySignal = Concept | Is | Gate | ShapeMembership | Extremum | Remembering
# A belief in several labels gives each of them `partly`, 3/4, which their own rules then add to.
SHARED = Concept(Fraction(0), ">", Fraction(-1, 2), Fraction(1), fixed=True)


@dataclass(frozen=True)
class Rule:
    """The line `if condition then output is label`, or with no condition an `otherwise`.

    An `always` rule is an interlock: it decides alone once its condition is over one half. So does
    a `first` rule, where no interlock does. `place` is where it was written, for errors.
    """

    condition: Literal | None
    output: str
    label: str
    always: bool = False
    fixed: bool = False
    first: bool = False
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Estimate:
    """The line `if condition then output is value weight w` for a number, or its `otherwise`.

    An output's values are all quantities (Sugeno) or all shapes (Mamdani). Where the condition of
    a `first` rule is over one half, the output is what its beliefs give, with nothing added.
    """

    condition: Literal | None
    output: str
    value: Quantity | Shape
    weight: Fraction = Fraction(1)
    fixed: bool = False
    first: bool = False


@dataclass(frozen=True)
class Points:
    """The line `if condition then output += label amount, ...`, or with no condition a bias.

    Each amount is added to its label's score as far as the condition is true. The label is "1" for
    a bit, and empty for a number.
    """

    condition: Literal | None
    output: str
    amounts: tuple[tuple[str, Fraction], ...]


@dataclass(frozen=True)
class Bound:
    """An interlock on a number: `always if condition then output op value`."""

    condition: Literal | None
    output: str
    op: OneOf["is", "<=", ">="]
    value: Quantity
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Restriction:
    """An interlock that leaves a choice of labels: `always if condition then output is a | b`."""

    condition: Literal
    output: str
    labels: tuple[str, ...]
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Formula:
    """The line `output = value`: a number that is sent, but is not learned or scored."""

    output: Field
    value: Quantity


Conclusion = Rule | Estimate | Points | Restriction | Bound


@dataclass(frozen=True)
class Inference:
    """The settings by which one output's estimates are joined.

    `default` is the output's value where no rule fires.

    `aggregation` joins rules with the same quantity, by `or` unless it says otherwise, and `total`
    then joins the quantities. Shapes are all aggregated, by `max` unless it says otherwise, and
    `method` finds a place in them within `range`, which is at most the output's own. They are read
    at so many `samples` from end to end of it, or else as finely as need be. Logarithmic
    `strengths` keep their ratios however faintly all the rules fire. A rule that is weaker than
    `cutoff` does not fire.
    """

    implication: OneOf["min", "product"] = "min"
    aggregation: OneOf["max", "sum", "bounded sum", "or"] | None = None
    total: OneOf["average", "sum"] = "average"
    default: Fraction | None = None
    range: tuple[Fraction, Fraction] | None = None
    method: str = "centroid"
    samples: int | None = None
    strengths: OneOf["linear", "logarithmic"] = "linear"
    cutoff: Fraction | None = None


def parts(root: object) -> Iterator[object]:
    """A quantity or a signal and everything written inside it, down to names and literals."""
    pending = [root]
    while pending:
        yield (part := pending.pop())
        match part:
            case Arithmetic() | Feature():
                pending += part.operands
            case Latch():
                pending += part.set, part.clear
            case Concept() | ShapeMembership():
                pending.append(part.quantity)
            case Gate() | Extremum():
                pending += part.literals
            case Lately():
                pending.append(part.literal)
