"""An anomaly output: how far a reading lies from the nearest of the `normal` lines.

The score is 0 in the middle of a line's ranges, and 1 where the first of them ends. The output is
1 beyond that, unless a rule decides it. A line may limit the distance from healthy prototypes,
which ranks results far better than any one range does. Within such a line, the score is that
distance as a share of its limit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal as OneOf

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import Between, Choice, Combine, Interlock, LNeuron, Sum, Unit
from lnn_hw.model.units.memory import Setting
from lnn_hw.model.units.signals import Clamped
from lnn_hw.rules import spelling
from lnn_hw.rules.elements import Arithmetic, Concept, Feature, Gate, Literal, Quantity, parts
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_FIELD_BITS
from lnn_hw.rules.spelling import number
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import Theory

# The name of the condition under which the chip adapts the ranges.
LEARN = "learn"
# The name of the quantity that is the distance from the nearest healthy prototype.
DISTANCE = "distance_from_healthy"
# The codes of a score of 1, and of the highest score.
ONE, TOP = 64, 1023
# The bits of the factor that scales a score, and of the width of a range that the chip learns.
GAIN_BITS, LEARNED_BITS = 5, 10
# A learned range reaches this share of its trained width beyond the readings, on either side.
MARGIN = Fraction(1, 8)
# The chip learns no level that is over so many times greater or smaller than the trained ones.
GROSS = 10
# The features that are logarithms, with their bases, and those that measure a signal's size.
BASES = {"log": math.e, "log10": 10}
SIZES = "rms", "std", "range", "energy", "envelope"


@dataclass(frozen=True)
class Store:
    """A unit that stores `value` in a tunable register, where a result is due and `when` is 1."""

    name: str
    register: str
    value: str
    when: str
    kind: OneOf["store"] = "store"

    def forward(self, g: Tracer) -> int:
        register, value, when = (g.names[x] for x in (self.register, self.value, self.when))
        g.at_decisions(register, lambda: g.add(ops.Select(), when, value, register))
        return register


@dataclass(frozen=True)
class Check:
    """One range or condition of the `normal` line `mode`, and the signal of its `score`.

    A range has the `codes` of its quantity and of its two ends, and a `width` in those codes.
    The bit `gross`, if there is one, marks the readings that the chip must not learn from.
    """

    mode: str
    subject: Quantity | Literal
    score: str
    codes: tuple[Scaled, ...] = ()
    width: int = 0
    gross: str = ""


def score_field(output: Field) -> Field:
    name, step = f"{output.name}_score", Fraction(1, ONE)
    return Field(name, name, "number", (), Fraction(0), TOP * step, step, "step", "", 1 << 16)


def learns(theory: Theory) -> bool:
    """Whether the chip adapts the ranges."""
    bits = (field.name for field in theory.inputs if field.kind == "bit")
    return LEARN in (*bits, *theory.signals)


def check_ranges(theory: Theory) -> None:
    """Refuses a written range that reaches an end of its input's, since clamping hides that end."""
    inputs = {field.name: field for field in theory.inputs}
    for mode in theory.normal:
        for part in normal_parts(theory, Literal(mode)):
            if isinstance(part, Literal) or not isinstance(name := part[0].quantity, str):
                continue
            field, (low, high) = inputs.get(name), (end.threshold for end in part)
            if field and (low < field.low or high > max(field.high, _highest(field))):
                raise LnnError(
                    f"normal {mode}: '{name} in {number(low)} .. {number(high)}' goes beyond the "
                    f"input's range, {number(field.low)} .. {number(field.high)}. Readings are "
                    "clamped to that, so one that is far outside would count as normal. "
                    "Declare a wider input, or end the normal range inside it."
                )
            if field and (low == field.low or high >= _highest(field)):
                span = f"in {number(low)} .. {number(high)}"
                raise LnnError(
                    f"normal {mode}: '{name} {span}' takes in an end of the input's range, "
                    f"{number(field.low)} .. {number(field.high)}. Readings are clamped to that, "
                    "so one that is far outside would count as normal. Declare a wider input, or "
                    "end the normal range inside it. If all beyond that end is normal, write "
                    f"'{spelled_with_ends(field, low, high)} {span}'."
                )


def spelled_with_ends(field: Field, low: Fraction, high: Fraction) -> str:
    """An input as the subject of a range, with its clamping written out at the ends."""
    text = spelling.name(field.name)
    if low <= field.low:
        text = f"max({text}, {number(field.low)})"
    if high >= _highest(field):
        text = f"min({text}, {number(_highest(field))})"
    return text


def _unclamped(theory: Theory, quantity: Quantity) -> Quantity:
    """The input itself, if a quantity only writes out its clamping."""
    match quantity:
        case Arithmetic("min" | "max" as op, (inner, Fraction() as end)):
            name = _unclamped(theory, inner)
            for field in theory.inputs:
                if field.name == name and end == (field.low if op == "max" else _highest(field)):
                    return name
    return quantity


def _highest(field: Field) -> Fraction:
    return field.low + field.top * field.step


def compile_normal(
    q: Quantities, theory: Theory, output: Field, ruled: Choice
) -> tuple[Choice, list[Check]]:
    """Appends an anomaly's score, and returns the output's unit and the checks behind the score.

    Rules that conclude an anomaly come before those that excuse one.
    """

    def add(unit: Unit) -> str:
        return q.part(unit, output.name)

    checks = [
        _check(q, mode, part, learns(theory))
        for mode in theory.normal
        for part in normal_parts(theory, Literal(mode))
    ]
    zero = add(Sum("", {}))
    scores = [
        _line_score(q, output, [c for c in checks if c.mode == mode]) for mode in theory.normal
    ]
    nearest = add(Combine("", "min", tuple(scores or [zero])))
    score = q.append(Clamped(score_field(output).name, nearest, 0, TOP))
    beliefs = sorted(theory.beliefs(output), key=lambda rule: rule.label, reverse=True)
    firsts = (
        *ruled.firsts,
        *(Interlock(*r.condition, int(r.label)) for r in beliefs if r.condition),
    )
    if learns(theory) and checks:
        firsts += (_learn(q, output, checks, scores, (*ruled.interlocks, *firsts)),)
    return replace(ruled, scores=(add(Sum("", {}, ONE)), score), firsts=firsts), checks


def _line_score(q: Quantities, output: Field, checks: list[Check]) -> str:
    """The highest score of a line's parts. Beside a distance, others count only if they fail."""

    def add(unit: Unit) -> str:
        return q.part(unit, output.name)

    highest = add(Combine("", "max", tuple(check.score for check in checks)))
    distances = [check.score for check in checks if check.subject == DISTANCE]
    if not distances:
        return highest
    holds = add(Between("", highest, None, ONE))
    failing = add(Sum("", {highest: 1, holds: -ONE}))
    return add(Combine("", "max", (failing, *distances)))


def _learn(
    q: Quantities, output: Field, checks: list[Check], scores: list[str], rules: Sequence[Interlock]
) -> Interlock:
    """Appends the units by which the chip adapts the nearest line that may take a result.

    It returns the rule that calls such a result normal. A result that no line may take is a gross
    fault, which adapts nothing and is not excused.
    """

    def add(unit: Unit) -> str:
        return q.part(unit, output.name)

    zero, modes = add(Sum("", {})), q.theory.normal
    refusals = [
        add(Combine("", "max", (zero, *(c.gross for c in checks if c.mode == mode and c.gross))))
        for mode in modes
    ]
    refused = add(Between("", add(Combine("", "min", tuple(refusals))), 1))
    excused = add(LNeuron("", ((LEARN, Fraction(0)), (refused, Fraction(1))), Fraction(1)))
    idle = (replace(rule, code=0) for rule in rules)
    teaching = add(Choice("", (zero,), (*idle, Interlock(excused, False, 1))))
    penalty = 2 << max(map(q.reach, scores)).bit_length()
    nearness = (
        add(_sum({score: -1}, {refusal: -penalty}))
        for score, refusal in zip(scores, refusals, strict=True)
    )
    chosen = add(Choice("", tuple(nearness)))
    for k, mode in enumerate(modes):
        taking = add(Combine("", "min", (teaching, add(Between("", chosen, k, k)))))
        _adapt(q, mode, [c for c in checks if c.mode == mode and c.codes], taking)
    return Interlock(excused, False, 0)


def _learnable(
    theory: Theory, quantity: Quantity, low: Fraction, high: Fraction
) -> tuple[Fraction, Fraction] | None:
    """The values that the chip may learn for a quantity that was trained from `low` to `high`.

    Only a level can be grossly off: an input, the size of a signal, or a logarithm. Any value of
    another quantity may be learned.
    """
    while isinstance(quantity, str) and quantity in theory.quantities:
        quantity = theory.quantities[quantity]
    size = GROSS * max(abs(low), abs(high))
    least = low / GROSS if low > 0 else -size
    most = high / GROSS if high < 0 else size
    match quantity:
        case Feature(op) if op in BASES:
            room = Fraction(math.log(GROSS, BASES[op]))
            return low - room, high + room
        case Feature(op) if op in SIZES:
            return least, most
        case Feature("mean", Arithmetic("abs")):
            return least, most
        case str():  # A reading at an end of its input's range may have been clamped.
            field = next(field for field in theory.inputs if field.name == quantity)
            first, last = min(field.low + field.step, low), max(_highest(field) - field.step, high)
            return max(least, first), min(most, last)
    return None


def normal_parts(theory: Theory, literal: Literal) -> Iterator[Literal | tuple[Concept, Concept]]:
    """The ranges in a conjunction, and its other conditions."""
    gate = theory.signals.get(literal.name)
    if literal.negated or not isinstance(gate, Gate) or gate.op != "and" or not gate.literals:
        yield literal
        return
    match [None if a.negated else theory.signals.get(a.name) for a in gate.literals]:
        case [Concept(x, ">=") as low, Concept(y, "<=") as high] if x == y:
            yield low, high
        case _:
            for inner in gate.literals:
                yield from normal_parts(theory, inner)


def _check(
    q: Quantities, mode: str, part: Literal | tuple[Concept, Concept], adapts: bool
) -> Check:
    def add(unit: Unit) -> str:
        return q.part(unit, mode)

    if isinstance(part, Literal):  # It scores 2 where it fails.
        failing = add(Choice("", (add(Sum("", {})),), (Interlock(*~part, 1),)))
        return Check(mode, part, add(Sum("", {failing: 2 * ONE})), gross=failing)
    quantity, gross = _unclamped(q.theory, part[0].quantity), ""
    x = q.scaled(quantity, mode)
    sign = 1 if x.step > 0 else -1
    first, last = (sign * q.on_grid(x, end.threshold) for end in part)
    low, high = math.ceil(first), math.floor(last)
    x = Scaled(add(Sum("", {x.name: sign})), x.offset, abs(x.step))
    if adapts:
        cut = max((high - low).bit_length() - LEARNED_BITS, 0)
        x = Scaled(add(Sum("", {x.name: 1}, 0, cut)), x.offset, x.step * (1 << cut))
        low, high = low >> cut, high >> cut
        if limits := _learnable(q.theory, quantity, part[0].threshold, part[1].threshold):
            gross = add(Sum("", {add(_within(x, *limits)): -1}, 1))
        named = [part for part in parts(quantity) if isinstance(part, str)]
        stem = quantity if isinstance(quantity, str) else "_".join([*named[-1:], "relation"])
        stem = f"{mode}_{stem}" if q.theory.normal[1:] else stem
        ends = _registers(q, stem, x, low, high)
    else:
        ends = [replace(x, name=add(Sum("", {}, end))) for end in (low, high)]
    a, b, width = ends[0].name, ends[1].name, max(high - low + 1, 1)
    if quantity == DISTANCE and not adapts and low <= q.range(x.name)[0] <= high:
        # It cannot be too low, so its score starts from the low end, as if that were the middle.
        a, width = add(Sum("", {}, 2 * low - high)), 2 * width - 1
    # In half codes, how far outside it lies. A range ends half a code beyond its last one.
    shifted = int((ends[0].offset - x.offset) / x.step)
    off = add(Combine("", "abs", (add(_sum({x.name: 2}, {a: -1}, {b: -1}, bias=-2 * shifted)),)))
    excess = add(_sum({off: 1}, {a: 1}, {b: -1}, bias=-1))
    shift = max(0, GAIN_BITS - math.ceil(math.log2(ONE / width)))
    # Rounding up keeps the score over 1 exactly where the reading is outside.
    score = Sum("", {excess: round((ONE << shift) / width)}, ((ONE + 1) << shift) - 1, shift)
    return Check(mode, quantity, add(score), (x, *ends), width, gross)


def _within(x: Scaled, low: Fraction, high: Fraction) -> Between:
    first, last = ((end - x.offset) / x.step for end in (low, high))
    return Between("", x.name, math.ceil(first), math.floor(last))


def _sum(*terms: dict[str, int], bias: int = 0) -> Sum:
    names = dict.fromkeys(name for term in terms for name in term)
    return Sum("", {name: sum(term.get(name, 0) for term in terms) for name in names}, bias)


def _registers(q: Quantities, stem: str, x: Scaled, low: int, high: int) -> list[Scaled]:
    """A tunable for each end of a range, which can hold any value of its quantity."""
    least, most = min(*q.range(x.name), low, high), max(*q.range(x.name), low + 1, high)
    if (most - least).bit_length() > MAX_FIELD_BITS:
        raise LnnError(
            f"'{stem}' has over {MAX_FIELD_BITS} bits, too many for the chip to learn its range. "
            "Use round() on it."
        )
    span = x.offset + least * x.step, x.offset + most * x.step
    return [
        Scaled(
            _tunable(q, Setting(f"{stem}_{side}", *span, x.step, "", end - least)), span[0], x.step
        )
        for side, end in (("low", low), ("high", high))
    ]


def _tunable(q: Quantities, setting: Setting) -> str:
    return q.append(replace(setting, name=unused(setting.name, {*q.taken, *q.tracer.names})))


def _adapt(q: Quantities, mode: str, checks: list[Check], taking: str) -> None:
    """Appends the units that adapt one line's ranges while the chip learns.

    The first reading that the line takes in a spell of learning restarts its ranges, and later
    ones widen them. Whether it has started is a tunable too, so that it outlasts a recording.
    """

    def add(unit: Unit) -> str:
        return q.part(unit, mode)

    one = Fraction(1)
    started = _tunable(q, Setting(f"{mode}_learning", 0 * one, one, one, "", 0))
    for check in checks:
        x, low, high = check.codes
        shifted, margin = int((low.offset - x.offset) / x.step), math.floor(MARGIN * check.width)
        for end, sign in ((low, -1), (high, 1)):
            beyond = 1 << q.reach(end.name).bit_length()
            old_end = add(Sum("", {end.name: 1, started: sign * beyond}, -sign * beyond))
            new_end = add(Sum("", {x.name: 1}, sign * margin - shifted))
            value = add(Combine("", "max" if sign > 0 else "min", (old_end, new_end)))
            add(Store("", end.name, value, taking))
    learning = add(Choice("", (add(Sum("", {})),), (Interlock(LEARN, False, 1),)))
    going = add(Combine("", "min", (learning, add(Combine("", "max", (started, taking))))))
    add(Store("", started, going, add(Sum("", {}, 1))))
