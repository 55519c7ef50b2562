"""Spells the rules of a model of an earlier format in today's language, with their old meaning.

In formats 1 and 2, a condition had its first value before the stream began, `for` and `until` took
in a whole `or`, and units were only labels. An interlock took its value from the last sample of a
block, and a range with a spread was always the product of its two sides.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lnn_hw.rules.elements import (
    RECORDING,
    AnySignal,
    Arithmetic,
    Bound,
    Concept,
    Feature,
    Gate,
    Lately,
    Literal,
    Quantity,
)
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.limits import MAX_TRUTH_BITS
from lnn_hw.rules.structure import names_in, rewritten, unused
from lnn_hw.rules.theory import FORMAT, Theory

_HALF = Fraction(1, 2)


def migrated(theory: Theory, bits: Mapping[str, int]) -> Theory:
    """A theory of today's format whose conditions mean the same. `bits` are those of each truth."""
    conditions = {field.name for field in theory.inputs if field.kind == "bit"}
    for name in theory.order():
        if name in theory.quantities and _reads(theory.quantities[name], conditions):
            conditions.add(name)

    def as_number(operand: Quantity | Literal) -> Quantity | Literal:
        """The same value, in a form that is not taken to be 0 before the stream."""
        if isinstance(operand, Literal):
            return Arithmetic("-", (Fraction(1), Feature("mean", ~operand, 1)))
        operand = visit(operand)
        if _reads(operand, conditions):
            return Arithmetic("-", (Fraction(1), Arithmetic("-", (Fraction(1), operand))))
        return operand

    def visit(part: Any) -> Any:
        match part:
            case Arithmetic():
                return replace(part, operands=tuple(map(visit, part.operands)))
            case Feature():
                looks_back = FEATURES[part.op].timed and part.op != "since"
                within = part.op != "crossings" and part.length == RECORDING
                first, *others = map(
                    as_number if looks_back and not within else visit, part.operands
                )
                return replace(part, operand=first, others=tuple(others))
        return part

    theory = rewritten(theory, lambda p: visit(p) if isinstance(p, Quantity) else None)
    signals, taken = dict(theory.signals), names_in(theory) | theory.reserved()

    def add(signal: AnySignal) -> Literal:
        taken.add(name := unused("migrated", taken))
        signals[name] = signal
        return Literal(name)

    def at_results(bound: Bound) -> Bound:
        """Has an interlock tested only where a result is due, by making it count decisions."""
        if bound.condition and theory.holds_value(bound):
            return replace(bound, condition=add(Lately("decisions", bound.condition, 1)))
        return bound

    bounds = tuple(map(at_results, theory.bounds))
    for name, signal in theory.signals.items():
        new: AnySignal
        match signal:
            case Lately("starts", literal):
                new = Lately("ends", ~literal)
            case Lately("all", literal, length) if length != RECORDING:
                new = Gate("and", (~add(Lately("any", ~literal, length)),))
            case Lately("ago", literal, length):
                earlier, size = Feature("ago", as_number(literal), length), bits[literal.name]
                soft = (_HALF, min(size, MAX_TRUTH_BITS)) if size > 1 else ()
                new = Concept(earlier, ">", _HALF, *soft)
            case _:
                continue
        signals[name] = replace(new, named=signal.named, fixed=signal.fixed)
    return replace(theory, signals=signals, bounds=bounds, format=FORMAT)


def _reads(quantity: Quantity | Literal, conditions: set[str]) -> bool:
    """Whether a condition, or a value made of one, is written inside a quantity."""
    if isinstance(quantity, Arithmetic | Feature):
        return quantity.op != "since" and any(_reads(x, conditions) for x in quantity.operands)
    return isinstance(quantity, Literal) or (isinstance(quantity, str) and quantity in conditions)
