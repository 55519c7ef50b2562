"""What a rule file knows, as a flat list of named truth signals.

The parser makes a `Theory`, training returns a better one, the printer turns either back into
text, and `model.knowledge` turns either into integers.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal as OneOf
from typing import NamedTuple

from lnn_hw.rules.fields import Field

DEFAULT_TRUTH_BITS = 6


@dataclass(frozen=True)
class Arithmetic:
    """`/` has a constant divisor, `neg` and `abs` one operand, `min` and `max` two or more."""

    op: OneOf["+", "-", "*", "/", "neg", "abs", "min", "max"]
    operands: tuple["Quantity", ...]


# A constant, the name of a numeric or bit input or of a defined quantity, or arithmetic on those.
Quantity = Fraction | str | Arithmetic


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
class Rule:
    """`if condition then output is label`. With no condition it is the output's `otherwise`.

    An `always` rule is an interlock: it decides alone once its condition is over one half.
    """

    condition: Literal | None
    output: str
    label: str
    always: bool = False
    fixed: bool = False


@dataclass(frozen=True)
class Theory:
    """Each quantity and signal comes after those that it reads. Names are unique across all."""

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    quantities: Mapping[str, Quantity]
    signals: Mapping[str, Concept | Is | Gate]
    rules: tuple[Rule, ...]

    def cone(self, names: Iterable[str]) -> set[str]:
        """The given signals and all that they read."""
        found = set(names)
        for name, signal in reversed(list(self.signals.items())):
            if name in found and isinstance(signal, Gate):
                found.update(literal.name for literal in signal.literals)
        return found

    def locked(self) -> set[str]:
        """What training must not touch: `fixed` signals and everything under an interlock."""
        guarded = self.cone(r.condition.name for r in self.rules if r.always and r.condition)
        return guarded | {name for name, signal in self.signals.items() if signal.fixed}

    def verdicts(self, output: Field) -> dict[str, Gate]:
        """The gates that join the beliefs about an output: see `verdict` for their names.

        Interlocks take no part. A bit that has rules for one value only is otherwise the other.
        """
        beliefs = [rule for rule in self.rules if rule.output == output.name and not rule.always]
        reasons = {
            label: tuple(r.condition for r in beliefs if r.label == label and r.condition)
            for label in output.labels
        }
        fallback = next((rule.label for rule in beliefs if rule.condition is None), None)
        if fallback is None and output.kind == "bit":
            fallback = next((label for label in output.labels if not reasons[label]), None)
        gates = {}
        if fallback is not None:
            silent = f"no rule for {output.name}"
            gates[silent] = Gate("and", tuple(~c for group in reasons.values() for c in group))
            reasons[fallback] += (Literal(silent),)
        return gates | {verdict(output, k): Gate("or", reasons[k]) for k in output.labels}


def verdict(output: Field, label: str) -> str:
    """The name of the signal that says how strongly the rules conclude a label."""
    return f"{output.name} is {label}"
