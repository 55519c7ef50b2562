"""Inspects and changes the structure of a theory, for training and its explanations."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from lnn_hw.rules.elements import (
    Arithmetic,
    Concept,
    Extremum,
    Feature,
    Gate,
    Literal,
    ShapeMembership,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

Change = Callable[[str, Concept], Concept]


def labelled(theory: Theory) -> list[Field]:
    """The outputs that are bits or labels."""
    return [output for output in theory.outputs if output.labels]


def gates_of(theory: Theory) -> dict[str, Gate]:
    """Every gate, those that join the rules included, in the order of computing."""
    gates = {name: s for name, s in theory.signals.items() if isinstance(s, Gate)}
    for output in labelled(theory):
        gates |= theory.verdicts(output)
    return gates


def depths(gates: dict[str, Gate]) -> dict[str, int]:
    """The layer of each gate, from 1."""
    layers: dict[str, int] = {}
    for name, gate in gates.items():
        layers[name] = 1 + max((layers.get(a.name, 0) for a in gate.literals), default=0)
    return layers


def names_in(theory: Theory) -> set[str]:
    computed = (formula.output for formula in theory.formulas)
    fields = (field.name for field in (*theory.inputs, *theory.outputs, *computed))
    return {*fields, *theory.quantities, *theory.signals}


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def movable(theory: Theory) -> dict[str, Concept]:
    """The concepts whose thresholds training may move."""
    locked = theory.locked()
    signals = theory.signals.items()
    return {k: s for k, s in signals if isinstance(s, Concept) and s.spread and k not in locked}


def changed(theory: Theory, change: Change) -> Theory:
    """The theory with each movable concept changed."""
    concepts = {name: change(name, concept) for name, concept in movable(theory).items()}
    return replace(theory, signals={**theory.signals, **concepts})


def fallback_of(theory: Theory, output: Field) -> int:
    """The label that wins where no rule fires."""
    rules = theory.beliefs(output)
    for rule in rules:
        if rule.condition is None:
            return output.labels.index(rule.label)
    return int(output.kind == "bit" and {rule.label for rule in rules} == {"0"})


def rewritten(theory: Theory, change: Callable[[Any], Any]) -> Theory:
    """Replaces each outermost part of every definition and rule for which `change` has a result."""

    def visit(part: Any) -> Any:
        if (changed := change(part)) is not None:
            return changed
        match part:
            case Arithmetic():
                return replace(part, operands=tuple(map(visit, part.operands)))
            case Feature():
                return replace(
                    part, operand=visit(part.operand), others=(*map(visit, part.others),)
                )
            case Concept() | ShapeMembership():
                return replace(part, quantity=visit(part.quantity))
            case Gate() | Extremum():
                return replace(part, literals=tuple(map(visit, part.literals)))
        return part

    def lines(kind: str) -> tuple[Any, ...]:
        keys = ("condition", "value") if kind in ("estimates", "bounds") else ("condition",)
        old_lines = getattr(theory, kind)
        return tuple(replace(x, **{key: visit(getattr(x, key)) for key in keys}) for x in old_lines)

    kinds = "rules", "estimates", "points", "restrictions", "bounds"
    conclusions: dict[str, Any] = {kind: lines(kind) for kind in kinds}
    return replace(
        theory,
        quantities={name: visit(quantity) for name, quantity in theory.quantities.items()},
        signals={name: visit(signal) for name, signal in theory.signals.items()},
        **conclusions,
    )


def shallow(theory: Theory, most: int) -> Theory:
    """The same theory, in which each part that is `most` operations deep has a name of its own."""
    taken = names_in(theory) | theory.reserved()
    quantities, signals = dict[str, Any](), dict[str, Any]()
    # How deep each signal is that is written out where it is used.
    depths: dict[str, int] = {}

    def fresh() -> str:
        name = unused(f"part_{len(taken)}", taken)
        taken.add(name)
        return name

    def visit(part: Any) -> tuple[Any, int]:
        if isinstance(part, Literal):
            return part, depths.get(part.name, 0)
        if not isinstance(part, Arithmetic | Feature):
            return part, 0
        operands, below = zip(*map(visit, part.operands), strict=True)
        if isinstance(part, Arithmetic):
            part = replace(part, operands=operands)
        else:
            part = replace(part, operand=operands[0], others=operands[1:])
        if max(below) + 1 < most:
            return part, max(below) + 1
        quantities[name := fresh()] = part
        return name, 0

    for name in theory.order():
        if name in theory.quantities:
            quantities[name] = visit(theory.quantities[name])[0]
            continue
        signal = theory.signals[name]
        if isinstance(signal, Concept | ShapeMembership):
            quantity, depth = visit(signal.quantity)
            signal = replace(signal, quantity=quantity)
        else:
            depth = max((depths.get(read, 0) for read in theory.reads(name)), default=0)
        named = signal.named or depth + 1 >= most
        signals[name], depths[name] = replace(signal, named=named), 0 if named else depth + 1
    values: dict[str, Any] = {
        kind: tuple(replace(line, value=visit(line.value)[0]) for line in getattr(theory, kind))
        for kind in ("estimates", "bounds", "formulas")
    }
    return replace(theory, quantities=quantities, signals=signals, **values)
