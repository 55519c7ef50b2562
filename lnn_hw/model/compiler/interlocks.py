"""Refuses an interlock that could not do what it says."""

from collections.abc import Iterator
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler.clamping import hidden_by_clamping, readings
from lnn_hw.model.compiler.knowledge import compiled_signals
from lnn_hw.model.compiler.prover import Prover
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.rules.elements import (
    Bound,
    Concept,
    Extremum,
    Gate,
    Latch,
    Lately,
    Literal,
    Restriction,
    Rule,
    ShapeMembership,
)
from lnn_hw.rules.fields import Field
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.spelling import number
from lnn_hw.rules.theory import Theory

Interlock = Rule | Restriction | Bound
# An interlock is tested against this many earlier ones, so that the work stays linear.
MOST_RIVALS = 32


def check(theory: Theory) -> None:
    """Refuses the first interlock that is at fault. Call it once on a user's own rules."""
    if not theory.interlocks:
        return
    q, outputs = compiled_signals(theory), {field.name: field for field in theory.outputs}
    prover, seen = Prover(q.tracer), set[str]()
    earlier: dict[str, list[Interlock]] = {name: [] for name in outputs}

    def faults(lock: Interlock) -> Iterator[str | None]:
        if isinstance(lock, Bound):
            yield _unmet(q, lock, outputs[lock.output])
        if lock.condition:
            for name in sorted(theory.cone([lock.condition.name]) - seen):
                seen.add(name)
                yield hidden_by_clamping(q, theory, name)
            yield from (_never(prover, theory, test) for test in _needs(theory, lock.condition))
        yield _overruled(prover, theory, lock, earlier[lock.output])

    for lock in theory.interlocks:
        if fault := next(filter(None, faults(lock)), None):
            raise LnnError(f"{lock.place or repr(lock.output)}: {fault}")
        earlier[lock.output].append(lock)


def _unmet(q: Quantities, bound: Bound, output: Field) -> str | None:
    value = q.linear(bound.value, output.name)
    least, most = q.span(value)
    top = output.low + output.step * output.top
    if (least > top and bound.op != "<=") or (most < output.low and bound.op != ">="):
        return f"'{output.name}' cannot reach what this interlock asks of it. Widen its range."
    if bound.op == "is" and not value.terms and (value.constant - output.low) % output.step:
        nearest = output.shown(output.code(value.constant))
        return (
            f"this interlock's {number(value.constant)} lies between two steps of "
            f"'{output.name}', which would be {nearest}. Round it, or change the range or step."
        )
    return None


def _needs(theory: Theory, condition: Literal) -> Iterator[Literal]:
    """A condition, and those inside it that must be true on some sample for it to be."""
    pending, seen = [condition], {condition}
    while pending:
        yield (literal := pending.pop())
        inner: list[Literal] = []
        match None if literal.negated else theory.signals.get(literal.name):
            case Lately(literal=test) | Latch(set=test):
                inner = [test]
            case Gate("and", tests) | Extremum("min", tests):
                inner = list(tests)
        pending += (test for test in inner if test not in seen)
        seen.update(inner)


def _never(prover: Prover, theory: Theory, condition: Literal) -> str | None:
    if not any(prover.impossible([condition], exactly) for exactly in (False, True)):
        return None
    signals = [theory.signals.get(name) for name in theory.cone([condition.name])]
    tests = (signal for signal in signals if isinstance(signal, Concept | ShapeMembership))
    read = {field.name for test in tests for field in readings(theory, test)}
    remedy = f", or the range and step of {', '.join(map(repr, sorted(read)[:4]))}" if read else ""
    return (
        f"this interlock can never fire, since no readings make "
        f"'{Printer(theory).condition(condition)[:200]}' true. Change the condition{remedy}."
    )


def _overruled(
    prover: Prover, theory: Theory, lock: Interlock, earlier: list[Interlock]
) -> str | None:
    """Says that earlier interlocks overrule this one wherever it fires, or None if they do not.

    Of two interlocks that conflict the first wins, so a wide one can silence a narrow one.
    """
    rivals = [rival for rival in earlier if _overrules(rival, lock)][-MOST_RIVALS:]
    trip, *rival_trips = (x.condition and theory.tripping(x.condition) for x in (lock, *rivals))
    fires_alone = [*filter(None, [trip]), *(~test for test in rival_trips if test)]
    if not rivals or (all(rival_trips) and not prover.impossible(fires_alone)):
        return None
    movable = not isinstance(lock, Restriction) or isinstance(rivals[0], Restriction)
    return (
        "this interlock can never decide, since wherever it fires, another overrules it. "
        f"{'Move it above' if movable else 'Narrow'} the one at {rivals[0].place}."
    )


def _overrules(first: Interlock, second: Interlock) -> bool:
    if not isinstance(first, Bound) and not isinstance(second, Bound):
        first_labels, second_labels = (
            {x.label} if isinstance(x, Rule) else {*x.labels} for x in (first, second)
        )
        return not first_labels & second_labels
    assert isinstance(first, Bound) and isinstance(second, Bound)
    a, b = first.value, second.value
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return first.op == "is" and {"is": a != b, "<=": a > b, ">=": a < b}[second.op]
    return first.op == "is" and a != b
