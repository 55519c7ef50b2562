"""Sets up sensors so that a model gets from them what it got from its recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from operator import ge, gt, le, lt

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler.knowledge import compiled_signals
from lnn_hw.model.compiler.prover import Prover
from lnn_hw.model.network import Model
from lnn_hw.progress import say
from lnn_hw.rules.conventions import conventions_in
from lnn_hw.rules.elements import Concept, Feature, Gate, Latch, Literal, Tunable, parts
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.theory import Theory
from lnn_hw.sensors import matching
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.sensors.matching import CountScaling, SensorPlan

_COMPARISONS = {">": gt, ">=": ge, "<": lt, "<=": le}
_OPPOSITES = {">": "<=", ">=": "<", "<": ">=", "<=": ">"}


def plan_for(
    model: Model | None, sensors: Sequence[Sensor], inputs: Sequence[Field], rate: Fraction | None
) -> SensorPlan:
    """The plan by which some sensors feed the `inputs` of a model, if there is one.

    Where a range would keep an interlock from tripping, the next one is taken. If that does not
    help either, the sensor is refused.
    """
    if model is None or not model.written:
        return matching.plan(sensors, inputs, rate)
    conventions = conventions_in(model.written, model.inputs, model.format)
    if rate is None and (conventions.time_step or _learned_from_windows(model)):
        raise LnnError(
            "--sensor: the model was made from recordings, and its rules do not say their rate. "
            "Give that rate with --rate, or add a line such as 'rate 100 Hz' to the rules."
        )
    plan = matching.plan(sensors, inputs, rate, conventions)
    if "always" in model.written:
        theory = theory_of(model, written=True)
        if dead := _dead_conditions(theory, plan.readings):
            wholly = theory.sources(condition for _, condition in dead)
            plan = matching.plan(sensors, inputs, rate, conventions, wholly)
            if dead := _dead_conditions(theory, plan.readings):
                raise _refusal(theory, plan, *dead[0])
    for note in plan.notes:
        _say_once(note)
    return plan


@lru_cache(maxsize=64)
def _say_once(note: str) -> None:
    """Prints a note only once, although a build makes its plan several times."""
    say(note)


def _learned_from_windows(model: Model) -> bool:
    """Whether training found features over time, which hold only at the rate of its data."""

    def windows(theory: Theory) -> set[Feature]:
        return {p for p in theory.parts() if isinstance(p, Feature) and FEATURES[p.op].timed}

    if not model.timed or model.learned in ("", model.written):
        return False
    return bool(windows(theory_of(model)) - windows(theory_of(model, written=True)))


def _dead_conditions(
    theory: Theory, readings: Sequence[CountScaling]
) -> list[tuple[Literal, Literal]]:
    """Each guard of an interlock, with any condition in it that only the sensor keeps false."""
    if not theory.guards():
        return []
    # A tunable limit must be within reach as the chip starts.
    quantities = {
        name: quantity.default if isinstance(quantity, Tunable) else quantity
        for name, quantity in theory.quantities.items()
    }
    declared, fed = replace(theory, quantities=quantities), {r.input.name: r for r in readings}
    inputs = tuple(_reachable(fed[f.name]) if f.name in fed else f for f in theory.inputs)
    tests = [(guard, test) for guard in theory.guards() for test in _inside(theory, guard)]
    dead = [pair for pair in tests if _lies_between_counts(declared, pair[1], fed)]
    if inputs != theory.inputs:
        before, after = (
            Prover(compiled_signals(variant).tracer)
            for variant in (declared, replace(declared, inputs=inputs))
        )
        dead += (p for p in tests if after.impossible([p[1]]) and not before.impossible([p[1]]))
    return dead


def _reachable(reading: CountScaling) -> Field:
    """An input, narrowed to the codes that the sensor can give it."""
    field = reading.input
    lowest, highest = reading.code(0), reading.code((1 << reading.bits) - 1)
    if (lowest, highest) == (0, field.top):
        return field
    low = field.low + field.step * lowest
    return replace(field, low=low, high=low + field.step * max(highest - lowest, 1), grid="step")


def _inside(theory: Theory, guard: Literal) -> Iterator[Literal]:
    """A guard, and the conditions inside it whose truth may help it to hold."""
    pending: list[Literal] = [guard]
    seen = {guard}
    while pending:
        yield (literal := pending.pop())
        signal = theory.signals.get(literal.name)
        if isinstance(signal, Concept):
            # Such as the condition that a window counts.
            inner = {part for part in theory.inside([signal.quantity]) if isinstance(part, Literal)}
        elif isinstance(signal, Latch):
            inner = set() if literal.negated else {signal.set}
        else:
            inner = {part for part in parts(signal) if isinstance(part, Literal)}
            inner = {~part for part in inner} if literal.negated else inner
        pending += sorted(inner - seen)
        seen |= inner


def _lies_between_counts(theory: Theory, test: Literal, fed: dict[str, CountScaling]) -> bool:
    """Whether a condition such as `x in 1 .. 1.001` asks for codes that no count gives."""
    gate = theory.signals.get(test.name)
    if test.negated or not isinstance(gate, Gate) or gate.op != "and":
        return False
    limits: dict[str, list[tuple[str, Fraction]]] = {}
    for name, negated in gate.literals:
        match theory.signals.get(name):
            case Concept(str(quantity), op, threshold) if quantity in fed:
                limit = (_OPPOSITES[op] if negated else op), threshold
                limits.setdefault(quantity, []).append(limit)
    return any(
        len(bounds) > 1 and not _is_met(fed[name], bounds) for name, bounds in limits.items()
    )


def _is_met(reading: CountScaling, limits: list[tuple[str, Fraction]]) -> bool:
    """Whether some count meets all the limits. If any does, so does one next to a limit."""
    field, counts = reading.input, {0, (1 << reading.bits) - 1}
    for _, threshold in limits:
        code = (threshold - field.low) // field.step
        for near in (code - 1, code, code + 1):
            count = (near - reading.offset) // reading.gain
            counts |= {k for k in (count, count + 1) if 0 <= k < 1 << reading.bits}
    values = (field.low + field.step * reading.code(count) for count in counts)
    return any(all(_COMPARISONS[op](value, limit) for op, limit in limits) for value in values)


def _refusal(theory: Theory, plan: SensorPlan, guard: Literal, test: Literal) -> LnnError:
    read, offers = theory.sources([test]), []
    for reading in (r for r in plan.readings if r.input.name in read):
        field = reading.input
        low, high = (field.shown(reading.code(k)) for k in (0, (1 << reading.bits) - 1))
        offers.append(
            f"The {plan.devices[reading.device].sensor.name} gives '{field.name}' from {low} to "
            f"{high}, in steps of {float(field.step * max(reading.gain, Fraction(1))):.3g}. "
        )
    place = next(lock.place for lock in theory.interlocks if lock.condition == guard)
    condition = Printer(theory).condition(theory.tripping(test))[:200]
    return LnnError(
        f"{place}: with this sensor, '{condition}' is never true, so the interlock could not trip "
        f"on it. {''.join(offers[:3])}Change the condition, or use another range or part."
    )
