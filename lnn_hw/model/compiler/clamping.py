"""Finds the thresholds that readings never reach, because they are clamped to their range."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from lnn_hw.model.compiler.linear import Linear, total
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.rules.clocks import LEVELS
from lnn_hw.rules.coding import is_plain
from lnn_hw.rules.elements import (
    Arithmetic,
    Concept,
    Extremum,
    Feature,
    Gate,
    Literal,
    Quantity,
    ShapeMembership,
    Tunable,
    parts,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.spelling import number
from lnn_hw.rules.theory import Theory

# On a steady signal, these features equal their operand.
_FOLLOWERS = (*LEVELS, "lowpass", "bandstop", "decimate")


def hidden_by_clamping(q: Quantities, theory: Theory, name: str) -> str | None:
    """Says how clamping keeps an interlock's signal from changing, or None if it does not."""
    signal = theory.signals.get(name)
    if isinstance(signal, ShapeMembership):
        return _hidden_edge(q, theory, name, signal)
    if not isinstance(signal, Concept):
        return None
    match signal.quantity:
        case Arithmetic("-", (left, right)) if not signal.threshold:
            compared: list[Quantity] = [
                *(Arithmetic("-", (x, right)) for x in _branches(q, theory, left, name)),
                *(Arithmetic("-", (left, x)) for x in _branches(q, theory, right, name)),
            ]
        case quantity:
            compared = list(_branches(q, theory, quantity, name))
    faults = (_hidden_threshold(q, theory, name, signal, x) for x in (signal.quantity, *compared))
    return next(filter(None, faults), None)


def readings(theory: Theory, quantity: object) -> list[Field]:
    """The numeric inputs that a quantity reads, except those inside a condition."""
    names, pending = set(), [quantity]
    while pending:
        for part in parts(pending.pop()):
            if isinstance(part, str) and part not in names:
                names.add(part)
                pending.append(theory.quantities.get(part))
    return [field for field in theory.inputs if field.kind == "number" and field.name in names]


def _branches(q: Quantities, theory: Theory, quantity: Quantity, owner: str) -> Iterator[Quantity]:
    """The quantities that a comparison implicitly tests: `abs(x) > 5` is `x > 5 or -x > 5`."""
    pending, seen = [quantity], {quantity}
    while pending:
        inner: list[Quantity | Literal] = []
        match pending.pop():
            case str(name) if name in theory.quantities:
                pending.append(theory.quantities[name])
            case Arithmetic("min" | "max", operands):
                inner += operands
            case Feature(op, operand) if op in _FOLLOWERS:
                inner.append(operand)
            case Arithmetic("abs", (x,)) | Feature("rms", x) if not isinstance(x, Literal):
                least, most = q.span(q.linear(x, owner))
                if most > 0:
                    inner.append(x)
                if least < 0:
                    inner.append(Arithmetic("neg", (x,)))
        for branch in inner:
            if not isinstance(branch, Literal) and branch not in seen:
                seen.add(branch)
                pending.append(branch)
                if readings(theory, branch):
                    yield branch


def _hidden_threshold(
    q: Quantities, theory: Theory, name: str, concept: Concept, quantity: Quantity
) -> str | None:
    if not (fields := readings(theory, quantity)):
        return None
    value = q.linear(quantity, name)
    settings = {
        k: w for k, w in value.terms.items() if isinstance(theory.quantities.get(k), Tunable)
    }
    lowest, highest = q.span(total(value, Linear(settings).times(-1)))
    # The comparison is tested with the tunables at each end of their span.
    for least, most in ((lowest + end, highest + end) for end in q.span(Linear(settings))):
        at, strict = concept.threshold, concept.op in (">", "<=")
        true = (at <= least and (at < least or not strict)) == (concept.op[0] == ">")
        varies = least <= at < most if strict else least < at <= most
        if varies or (true and _is_natural_end(theory, name, concept, least)):
            continue
        fact = replace(concept, quantity=quantity, spread=Fraction(0), named=False)
        printer = Printer(replace(theory, signals={**theory.signals, name: fact}))
        tuned = " at an end of a tunable's range" if settings else ""
        return (
            f"this interlock's '{printer.condition(Literal(name))}' is "
            f"{'always' if true else 'never'} true{tuned}, {_remedy(fields)}"
        )
    return None


def _is_natural_end(theory: Theory, name: str, concept: Concept, least: Fraction) -> bool:
    """Whether one side of `==` or `in` lies where a value ends by nature, not by clamping.

    Such an end is zero for a reading that is never negative, and either end for a value such as a
    correlation.
    """
    from_zero = concept.op == ">=" and concept.threshold == least == 0
    if not from_zero and is_plain(theory.inside([concept.quantity])):
        return False
    joins = (s for s in theory.signals.values() if isinstance(s, Gate | Extremum))
    gates = (join for join in joins if join.op in ("and", "min"))
    pairs = (gate.literals for gate in gates if Literal(name) in gate.literals[:2])
    return any(
        [getattr(theory.signals.get(a.name), "quantity", None) for a in pair]
        == [concept.quantity] * 2
        for pair in pairs
    )


def _hidden_edge(q: Quantities, theory: Theory, name: str, member: ShapeMembership) -> str | None:
    """Says that a shape has an edge beyond the range of its quantity, or None if it has not.

    A shape may reach below a range that starts at zero, which is a natural end.
    """
    shape, fields = member.shape, readings(theory, member.quantity)
    least, most = map(float, q.span(q.linear(member.quantity, name)))
    marks = [float(x) for x, _ in shape.corners()] or list(shape.extent(0.25))
    places = np.r_[marks, np.linspace(min(marks) - 1, max(marks) + 1, 1000)]
    for end, beyond in ((most, places > most), (least, (places < least) & bool(least))):
        at_end, *outside = shape.truth(np.r_[end, places[beyond]]) > 0.5
        if fields and (not at_end) in outside:
            return f"this interlock's {shape.kind} has an edge that is never met, {_remedy(fields)}"
    return None


def _remedy(fields: list[Field]) -> str:
    ranges = ", ".join(f"'{f.name}' ({number(f.low)} .. {number(f.high)})" for f in fields[:4])
    return (
        f"since readings are clamped to their range first. Widen the range of {ranges} beyond it."
    )
