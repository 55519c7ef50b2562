"""Finds the rules and definitions that no result of a model depends on."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from lnn_hw.model.network import Model
from lnn_hw.model.splice import Head, chained, read_by
from lnn_hw.model.units.basic import Choice
from lnn_hw.rules.elements import (
    Bound,
    Conclusion,
    Estimate,
    Formula,
    Is,
    Literal,
    Points,
    Rule,
    Tunable,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.reserved import estimate, score, silence, verdict
from lnn_hw.rules.theory import Theory


def is_belief(line: Conclusion) -> bool:
    """Whether a line only adds to the scores, as interlocks and `first` rules do not."""
    if isinstance(line, Rule):
        return not (line.always or line.first)
    return isinstance(line, Points) or (isinstance(line, Estimate) and not line.first)


def has_beliefs(theory: Theory, output: str) -> bool:
    return any(line.output == output and is_belief(line) for line in theory.conclusions)


def live_names(model: Model) -> set[str]:
    """The units and inputs that some result, or its timing, depends on."""
    roots = [*(output.name for output in model.outputs), model.due, model.send_when, model.urgent]
    return read_by(model.units, roots)


def used_names(theory: Theory, roots: Iterable[str]) -> set[str]:
    """All that some definitions read, or any line that concludes something or times a result."""
    lines: list[Estimate | Bound | Formula] = [*theory.estimates, *theory.bounds, *theory.formulas]
    values = (line.value for line in lines)
    conditions = (line.condition for line in theory.conclusions)
    timing = theory.due, theory.events.restart
    return theory.sources([*roots, *values, *conditions, *timing, *theory.normal])


def without_unread(theory: Theory, model: Model, written: Theory) -> Theory:
    """The theory that a model was compiled from, less what its heads leave unread.

    Interlocks and `first` rules always run. The `written` definitions stay too, since a core can
    expose them, unless they have come to read something that training added in vain.
    """
    live, outputs = live_names(model), {output.name: output for output in theory.outputs}
    unheard = {rule for output in theory.outputs for rule in _unread_beliefs(theory, model, output)}
    theory = replace(
        theory,
        rules=tuple(rule for rule in theory.rules if rule not in unheard),
        estimates=tuple(r for r in theory.estimates if estimate(outputs[r.output]) in live),
        points=tuple(p for p in theory.points if _points_count(outputs[p.output], live)),
    )
    named = {*theory.quantities, *(k for k, signal in theory.signals.items() if signal.named)}
    tunables = [k for k, quantity in theory.quantities.items() if isinstance(quantity, Tunable)]
    needed = used_names(theory, [*named & live, *tunables])
    users = named & {*written.quantities, *written.signals}
    for name in users - needed:
        if (sources := theory.sources([name])) & named <= users | needed:
            needed |= sources
    return replace(
        theory,
        quantities={k: quantity for k, quantity in theory.quantities.items() if k in needed},
        signals={k: signal for k, signal in theory.signals.items() if k in needed},
    )


def _points_count(output: Field, live: Collection[str]) -> bool:
    return any(score(output, label) in live for label in output.labels or [""])


def _unread_beliefs(theory: Theory, model: Model, output: Field) -> list[Rule]:
    """The beliefs of which an output's scores read neither the verdict nor any unnamed part."""
    last = next(unit for unit in model.units if unit.name == output.name)
    if output.anomaly or not isinstance(last, Choice) or not (beliefs := theory.beliefs(output)):
        return []
    read = read_by(model.units, last.scores)
    if silence(output) in read:
        return []
    # Of two verdicts that are equal, a head reads only the first.
    verdicts = tuple(verdict(output, label) for label in output.labels)
    _, firsts = chained(model.inputs, [Head(model.units, (*verdicts, *last.scores))])
    heard = {
        label
        for label, name, first in zip(output.labels, verdicts, firsts, strict=False)
        if name in read or first in read
    }
    unread = [
        rule
        for rule in beliefs
        if rule.condition
        and rule.label not in heard
        and not read & _unnamed_parts(theory, rule.condition)
    ]
    if len(unread) == sum(rule.condition is not None for rule in beliefs):
        return beliefs
    return unread


def _unnamed_parts(theory: Theory, condition: Literal) -> set[str]:
    """The signals that are written only inside a condition. A network reads labels without them."""
    unnamed, pending = set[str](), [condition.name]
    while pending:
        signal = theory.signals.get(name := pending.pop())
        if signal and not signal.named and not isinstance(signal, Is) and name not in unnamed:
            unnamed.add(name)
            pending += theory.reads(name)
    return unnamed
