"""What a rule file knows, as a flat list of named truth signals.

The parser makes a `Theory`, training returns a better one, the printer turns either back into
text, and `model.knowledge` turns either into integers.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal as OneOf
from typing import NamedTuple

from lnn_hw.rules.conventions import Conventions
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.fields import Field
from lnn_hw.rules.order import in_order
from lnn_hw.rules.shapes import Shape

# The version of `model.json`, and of the meaning of the rules inside it.
FORMAT = 3
DEFAULT_TRUTH_BITS = 6
DEFAULT_MEMBER_BITS = 10
# The length of a window over all of its stream so far.
RECORDING = 0
# The name of the signal that is true where an event makes a result due.
DUE = "a result is due"


@dataclass(frozen=True)
class Arithmetic:
    """`/` has a constant divisor, `neg` and `abs` one operand, `min` and `max` two or more."""

    op: OneOf["+", "-", "*", "/", "neg", "abs", "min", "max"]
    operands: tuple["Quantity", ...]


@dataclass(frozen=True)
class Feature:
    """A function in `features.FEATURES`. A truth value counts as a number from 0 to 1.

    `length` is in samples, or is `RECORDING`. `settings` are its constants in written order, with
    frequencies in hertz, and `others` its further operands. `place` is for errors.
    """

    op: str
    operand: "Quantity | Literal"
    length: int | None = None
    settings: tuple[Fraction, ...] = ()
    others: tuple["Quantity | Literal", ...] = ()
    place: str = field(default="", compare=False, repr=False)

    @property
    def operands(self) -> tuple["Quantity | Literal", ...]:
        return (self.operand, *self.others)


@dataclass(frozen=True)
class Previous:
    """A numeric output at the latest result before this sample, and its default until then."""

    output: str


@dataclass(frozen=True)
class Tunable:
    """A number that the host may change. It is always the whole of a named quantity."""

    field: Field
    default: Fraction


# A constant, the name of a numeric or bit input or of a defined quantity, or a function of those.
Quantity = Fraction | str | Arithmetic | Feature | Previous | Tunable


class Literal(NamedTuple):
    """A signal or a bit input, by name, or its complement."""

    name: str
    negated: bool = False

    def __invert__(self) -> "Literal":
        return Literal(self.name, not self.negated)


@dataclass(frozen=True, kw_only=True)
class Signal:
    """`named` is false for a part of a longer line. Training leaves a `fixed` signal as it is."""

    named: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Concept(Signal):
    """`quantity op threshold +- spread`: a ramp through one half at the threshold.

    With no spread it is a crisp fact, which never moves, and `bits` has no effect.
    """

    quantity: Quantity
    op: OneOf[">", ">=", "<", "<="]
    threshold: Fraction
    spread: Fraction = Fraction(0)
    bits: int = DEFAULT_TRUTH_BITS


@dataclass(frozen=True)
class Is(Signal):
    """`input is label`."""

    input: str
    label: str


@dataclass(frozen=True)
class Gate(Signal):
    """`and` is the product and `or` the probabilistic sum; of nothing they are true and false.

    `xor` has two literals and means `(a and not b) or (not a and b)`.
    `at least` is `sum(literals) - (count - 1)`, clamped to [0, 1].
    """

    op: OneOf["and", "or", "xor", "at least"]
    literals: tuple[Literal, ...]
    count: int = 0


@dataclass(frozen=True)
class Member(Signal):
    """`quantity is shape`."""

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
    """A literal at its most (`any`) or least (`all`) true in the last samples, or some `ago`.

    The others are crisp: it has been over one half `for` so many samples or `decisions`, or it
    `starts` or `ends` being so on this sample. Before the stream began, it was false.
    """

    op: OneOf["any", "all", "ago", "for", "decisions", "starts", "ends"]
    literal: Literal
    length: int = 1


@dataclass(frozen=True)
class Latch(Signal):
    """`set until clear`. Where both are over one half, it is set."""

    set: Literal
    clear: Literal


@dataclass(frozen=True)
class Was(Signal):
    """`output was label`, at the latest result before this sample."""

    output: str
    label: str


@dataclass(frozen=True)
class Last(Signal):
    """True on the last sample of a recording."""


Remembering = Lately | Latch | Was | Last
AnySignal = Concept | Is | Gate | Member | Extremum | Remembering
# A belief in several labels gives each of them `partly`, 3/4, which their own rules then add to.
SHARED = Concept(Fraction(0), ">", Fraction(-1, 2), Fraction(1), fixed=True)


@dataclass(frozen=True)
class Rule:
    """`if condition then output is label`. With no condition it is the output's `otherwise`.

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
    """`if condition then output is value weight w`, for a number, or its `otherwise`.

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
    """`if condition then output += label amount, ...`, or with no condition a bias.

    Each amount is added to its label's score as far as the condition is true. The label is "1" for
    a bit, and empty for a number.
    """

    condition: Literal | None
    output: str
    amounts: tuple[tuple[str, Fraction], ...]


@dataclass(frozen=True)
class Bound:
    """`always if condition then output op value`: an interlock on a number."""

    condition: Literal | None
    output: str
    op: OneOf["is", "<=", ">="]
    value: Quantity
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Restriction:
    """`always if condition then output is a | b`: an interlock that leaves a choice of labels."""

    condition: Literal
    output: str
    labels: tuple[str, ...]
    place: str = field(default="", compare=False)


Conclusion = Rule | Estimate | Points | Restriction | Bound


@dataclass(frozen=True)
class Inference:
    """How the estimates of one output are joined. `default` is its value where none fires.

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


@dataclass(frozen=True)
class Theory:
    """Each quantity and signal comes after those that it reads. Names are unique across all.

    `rules` and `restrictions` conclude labels; `estimates`, `bounds` and `inference` concern
    numbers. `groups` are named sets of labels. The column `recording` tells separate streams apart,
    and there are `rate` samples in a second.

    A result is due on `every` so many samples, or where `due` holds. Sums over a recording have
    room for the `longest` number of samples, which is 0 if the length does not matter.

    The named signals in `normal` are the ways of being healthy, for the output that is an anomaly.
    `conventions` say how recordings are read, and which of them share a person or a machine.

    The rules of a saved model keep the meaning that they had in its `format`. See `migration.py`.
    """

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    quantities: Mapping[str, Quantity]
    signals: Mapping[str, AnySignal]
    rules: tuple[Rule, ...]
    estimates: tuple[Estimate, ...] = ()
    bounds: tuple[Bound, ...] = ()
    inference: Mapping[str, Inference] = field(default_factory=dict)
    every: int = 1
    recording: str = ""
    points: tuple[Points, ...] = ()
    restrictions: tuple[Restriction, ...] = ()
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    rate: Fraction | None = None
    due: Literal | None = None
    longest: int = 0
    normal: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)
    format: int = FORMAT

    @property
    def conclusions(self) -> tuple[Conclusion, ...]:
        """Every line that concludes something about an output."""
        return (*self.rules, *self.estimates, *self.points, *self.restrictions, *self.bounds)

    @property
    def interlocks(self) -> list[Rule | Restriction | Bound]:
        return [*(rule for rule in self.rules if rule.always), *self.restrictions, *self.bounds]

    @property
    def block(self) -> int | None:
        """The window from one result to the next, where they are apart but no event marks them."""
        if self.due and not self.due.negated and isinstance(self.signals.get(self.due.name), Last):
            return RECORDING
        return self.every if self.every > 1 else None

    def guards(self) -> list[Literal]:
        """The conditions of the interlocks."""
        return [lock.condition for lock in self.interlocks if lock.condition]

    def facts(self) -> dict[str, Concept]:
        """The comparisons that have no spread."""
        return {k: s for k, s in self.signals.items() if isinstance(s, Concept) and not s.spread}

    def exact(self) -> list[object]:
        """What must not be rounded: facts, and the conditions and values of interlocks."""
        return [*self.facts(), *self.guards(), *(bound.value for bound in self.bounds)]

    def tripping(self, guard: Literal) -> Literal:
        """An interlock's condition as it was written. The parser holds it until the next result."""
        match self.signals.get(guard.name):
            case Lately("any", literal, self.block, named=False) if not guard.negated:
                return literal
        return guard

    def holds_value(self, bound: Bound) -> bool:
        """Whether an interlock waits for the end of a block, with a value that may change."""
        guard = bound.condition
        waits = guard is not None and self.tripping(guard) != guard
        inputs = {field.name for field in self.inputs}
        return waits and any(
            isinstance(part, Feature | Literal | Tunable)
            or (isinstance(part, str) and part in inputs)
            for part in self.inside([bound.value])
        )

    def default(self, output: Field) -> Fraction:
        """A number's value where no rule fires."""
        declared = self.inference.get(output.name, Inference()).default
        return (output.low + output.high) / 2 if declared is None else declared

    def reads(self, name: str) -> list[str]:
        """The names in the definition of a quantity or a signal."""
        inside = parts(self.signals.get(name, self.quantities.get(name)))
        return [p if isinstance(p, str) else p.name for p in inside if isinstance(p, str | Literal)]

    def order(self) -> list[str]:
        """Quantities and signals together, each after those that it reads."""
        return in_order({name: self.reads(name) for name in (*self.quantities, *self.signals)})

    def inside(self, roots: Iterable[object]) -> Iterator[object]:
        """The parts of some names, quantities or literals, and of all that they read."""
        seen, pending = set(), list(roots)
        while pending:
            for part in parts(pending.pop()):
                yield part
                name = part.name if isinstance(part, Literal) else part
                if isinstance(name, str) and name not in seen:
                    seen.add(name)
                    pending.append(self.signals.get(name, self.quantities.get(name)))

    def sources(self, roots: Iterable[object]) -> set[str]:
        """The names of all the inputs, quantities and signals `inside` some roots."""
        found = (p.name if isinstance(p, Literal) else p for p in self.inside(roots))
        return {name for name in found if isinstance(name, str)}

    def cone(self, names: Iterable[str]) -> set[str]:
        """The given signals, and all the signals and bit inputs that they read."""
        given = set(names)
        return given | {part.name for part in self.inside(given) if isinstance(part, Literal)}

    def recalled(self) -> set[str]:
        """The outputs whose earlier results are read."""
        return {part.output for part in self.parts() if isinstance(part, Was | Previous)}

    def opaque(self) -> set[str]:
        """Signals that a classifier takes as given, computed by the integer model."""
        given = Member | Extremum | Remembering
        return {name for name, signal in self.signals.items() if isinstance(signal, given)}

    def locked(self) -> set[str]:
        """What a classifier's training must not touch.

        That is `fixed` signals, and all under an interlock, an event, a feature or an opaque
        signal.
        """
        under = (x for part in self.parts() if isinstance(part, Feature) for x in part.operands)
        guards = [*self.guards(), self.due, *under]
        roots = self.opaque() | {guard.name for guard in guards if isinstance(guard, Literal)}
        return self.cone(roots) | {name for name, signal in self.signals.items() if signal.fixed}

    @property
    def timed(self) -> bool:
        """Whether the order of rows matters."""
        if self.every > 1 or self.due or self.recording or self.rate:
            return True
        return any(output.ahead for output in self.outputs) or any(
            FEATURES[p.op].timed
            if isinstance(p, Feature)
            else isinstance(p, Remembering | Previous)
            for p in self.parts()
        )

    def parts(self) -> Iterator[object]:
        """Everything that is written in a definition or in a value."""
        values = (rule.value for rules in (self.estimates, self.bounds) for rule in rules)
        for root in (*self.quantities.values(), *self.signals.values(), *values):
            yield from parts(root)

    def reserved(self) -> set[str]:
        """The names of the outputs, and of the signals that decide them."""
        return {DUE, *(name for o in self.outputs for name in (o.name, *deciders(o)))}

    def beliefs(self, output: Field) -> list[Rule]:
        """The rules that are joined into the verdicts on a bit or a label."""
        return [r for r in self.rules if r.output == output.name and not (r.always or r.first)]

    def verdicts(self, output: Field) -> dict[str, Gate]:
        """The gates that join the beliefs about an output: see `verdict` for their names.

        Interlocks and `first` rules take no part. A bit that has rules for one value only is
        otherwise the other.
        """
        if not output.labels:
            tests = [rule.condition for rule in self.estimates if rule.output == output.name]
            silent = Gate("and", tuple(~test for test in tests if test))
            return {silence(output): silent} if None in tests else {}
        beliefs = self.beliefs(output)
        reasons = {
            label: tuple(r.condition for r in beliefs if r.label == label and r.condition)
            for label in output.labels
        }
        fallback = next((rule.label for rule in beliefs if rule.condition is None), None)
        if fallback is None and output.kind == "bit":
            fallback = next((label for label in output.labels if not reasons[label]), None)
        gates = {}
        if fallback is not None:
            silent = Gate("and", tuple(~c for group in reasons.values() for c in group))
            gates[silence(output)] = silent
            reasons[fallback] += (Literal(silence(output)),)
        return gates | {verdict(output, k): Gate("or", reasons[k]) for k in output.labels}


def verdict(output: Field, label: str) -> str:
    """The name of the signal that says how strongly the rules conclude a label."""
    return f"{output.name} is {label}"


def score(output: Field, label: str = "") -> str:
    """The name of a label's verdict plus its points, or of a number's estimate plus its points."""
    return f"{output.name} scores {label}" if label else f"{output.name} with points"


def silence(output: Field) -> str:
    """The name of the signal that says how far no rule concludes anything about an output."""
    return f"no rule for {output.name}"


def estimate(output: Field) -> str:
    """The name of the code that the beliefs conclude for a number."""
    return f"{output.name} by rules"


def gap(output: Field) -> str:
    """The name of the output that flags where no rule for a number fires."""
    return f"{output.name}_no_rule"


def deciders(output: Field) -> list[str]:
    own = [verdict(output, label) for label in output.labels] or [estimate(output), gap(output)]
    own += [f"{output.name}_score"] * output.anomaly
    return [silence(output), *own, *(score(output, label) for label in output.labels or [""])]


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
            case Concept() | Member():
                pending.append(part.quantity)
            case Gate() | Extremum():
                pending += part.literals
            case Lately():
                pending.append(part.literal)
