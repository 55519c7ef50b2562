"""The list of units that the compiler appends to, and what is known of their signals."""

import math
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.network import extend, trace
from lnn_hw.model.units.basic import Between, Combine, LNeuron, Sum, Unit
from lnn_hw.model.units.events import Admitted
from lnn_hw.model.units.fuzzy import Zadeh
from lnn_hw.model.units.imported import Tick
from lnn_hw.rules.clocks import Clocks
from lnn_hw.rules.elements import (
    Arithmetic,
    EachEvent,
    Feature,
    Literal,
    Quantity,
)
from lnn_hw.rules.events import spacing
from lnn_hw.rules.fields import grain
from lnn_hw.rules.limits import LONGEST_RECORDING
from lnn_hw.rules.reserved import DUE, EVENT
from lnn_hw.rules.theory import Theory

# The coefficients of a written sum are rounded where it would be wider than this.
EXACT_BITS = 44
# In a sum of values that are rounded already, the smallest coefficient keeps this many bits.
INEXACT_BITS = 10
# A coefficient is never rounded by more than one part in this many.
COEFFICIENT_PARTS = 512


class Root(NamedTuple):
    """A rounded signal's meaning: the root of `square / divisor`, counted in `step`s.

    The divisor is positive.
    """

    square: Linear
    divisor: Linear
    step: Fraction


class Division(NamedTuple):
    """A rounded signal's meaning: `numerator / denominator`, counted in `step`s."""

    numerator: Linear
    denominator: Linear
    step: Fraction


class UnitBuilder:
    """A growing list of integer units, with the range and the precision of each one's signal.

    It turns sums of signals into units. Whatever is compiled for an `owner`, such as a quantity or
    an output, is a part of that owner and is named after it.
    """

    def __init__(self, theory: Theory) -> None:
        self.theory = theory
        self.rate = theory.rate
        self.longest = theory.events.longest_clip or theory.longest or LONGEST_RECORDING
        self.clocks = Clocks(theory.quantities, theory.signals)
        self.units: list[Unit] = []
        self.tracer = trace(theory.inputs, [], has_clips=bool(theory.events.restart))
        self.taken = {*theory.quantities, *theory.signals, *theory.reserved()}
        self.named = {f.name: Scaled(f.name, f.low, f.step) for f in theory.inputs}
        # The signals whose codes are those of an input with the default step, and their sign.
        default = (f for f in theory.inputs if f.kind == "number" and f.grid == "default")
        self.grids = {field.name: (field, 1) for field in default}
        # The signals that are rounded, and the `Root` or `Division` that some of them stand for.
        self.inexact: set[str] = set()
        self.meanings: dict[str, Any] = {}
        # The sum and the count that each mean over a recording is the ratio of, and its step.
        self.means: dict[str, Division] = {}
        # For each interlock whose trips may have to wait, the signal that says that one does.
        self.waiting: dict[Literal, str] = {}
        # The code of each named quantity, as a sum of the signals that it is made of.
        self._codes: dict[str, Linear] = {}
        self._from_zero = {field.name for field in theory.inputs if field.kind == "bit"}
        self._shared: dict[str, str] = {}
        self._parts = Counter[str]()

    def append(self, unit: Unit) -> str:
        self.units.append(unit)
        extend(self.tracer, unit)
        return unit.name

    def part(self, unit: Unit, owner: str) -> str:
        """Appends an unnamed unit as a part of `owner`, unless an equal part is there already."""
        if (key := repr(unit)) not in self._shared:
            self._shared[key] = self.append(replace(unit, name=self.fresh(owner)))
        return self._shared[key]

    def fresh(self, owner: str) -> str:
        """An unused name for a part of `owner`."""
        while True:
            self._parts[owner] += 1
            name = f"{owner}.{self._parts[owner]}"
            if name not in self.taken and name not in self.tracer.names:
                return name

    def crisp(self, literal: Literal, owner: str) -> str:
        """The name of the bit that tells whether a literal is over one half."""
        half = 1 << (self.tracer.truths[literal.name].bits - 1)
        ends = (None, half - 1) if literal.negated else (half, None)
        return self.part(Between("", literal.name, *ends), owner)

    def deciding(self, guard: Literal) -> Literal:
        """The literal that is true where an interlock's `guard` holds, or a trip of it waits."""
        if guard not in self.waiting:
            return guard
        either = ((self.crisp(guard, DUE), False), (self.waiting[guard], False))
        return Literal(self.part(Zadeh("", "max", either), DUE))

    def each_event(self) -> str:
        """The name of the bit that is 1 on each event that is not lost, or at each block's end."""
        theory = self.theory
        if not theory.due and theory.every > 1:
            return self.part(Tick("", theory.every, theory.every - 1), DUE)
        if not theory.due:
            # Until training has found a trigger, every sample has a result.
            return self.part(LNeuron("", (), Fraction(1)), DUE)
        offered = self.crisp(theory.due, DUE)
        if not theory.loses_events:
            return offered
        if EVENT not in self.tracer.names:
            assert theory.rate and theory.events.rate
            apart = spacing(theory.rate, theory.events.rate)
            self.append(Admitted(EVENT, offered, apart, theory.events.queue))
        return EVENT

    def range(self, name: str) -> tuple[int, int]:
        return self.tracer.range(self.tracer.names[name])

    def reach(self, name: str) -> int:
        """The greatest magnitude of a signal."""
        return max(map(abs, self.range(name)))

    def span(self, value: Linear) -> tuple[Fraction, Fraction]:
        """The least and the greatest that a value can be."""
        ends = [[w * end for end in self.range(k)] for k, w in value.terms.items()]
        return value.constant + sum(map(min, ends)), value.constant + sum(map(max, ends))

    def expanded(self, value: Linear) -> Linear:
        """The same value, with each named quantity that is rounded replaced by its terms."""
        terms = (
            self._codes.get(k, Linear({k: Fraction(1)})).times(w) for k, w in value.terms.items()
        )
        return total(*terms).plus(value.constant)

    def signal(self, value: Linear, owner: str) -> Scaled:
        """A value as one scaled signal. A sum of several terms gets a unit of its own."""
        if len(value.terms) == 1:
            ((name, step),) = value.terms.items()
            return Scaled(name, value.constant, step)
        unit, step = self._sum(value, owner)
        name = self.part(unit, owner)
        if self.inexact.intersection(value.terms):
            self.inexact.add(name)
        return Scaled(name, value.constant, step)

    def on_grid(self, source: Scaled, value: Fraction) -> Fraction:
        """The place of a real value among the codes of its source.

        Readings are rounded to the codes of an input that has the default step, so a threshold
        must be too. Otherwise a reading exactly on it would fall on either side by chance.
        """
        code = (value - source.offset) / source.step
        field, sign = self.grids.get(source.name, (None, 1))
        if field and 0 <= sign * code <= field.top:
            return Fraction(sign * field.code(field.low + field.step * sign * code))
        return code

    def rounded(self, value: Linear, name: str, side: int = 0, slack: int = 4) -> str:
        return self.append(replace(self.rounding(value, side, slack), name=name))

    def rounding(self, value: Linear, side: int = 0, slack: int = 4) -> Sum:
        """An unnamed unit whose integer result is within one of a value.

        The result is never above the value if `side` is -1, nor below it if `side` is 1. Before the
        last rounding it is off by at most `1 / slack`.
        """
        for shift in range(4 * EXACT_BITS):
            one = 1 << shift
            weights = {k: round(w * one) for k, w in value.terms.items()}
            errors = {k: w * one - weights[k] for k, w in value.terms.items()}
            least, most = self.span(Linear(errors, value.constant * one))
            if slack * (most - least) <= one:
                break
        if side:
            bias = math.floor(least) if side < 0 else math.ceil(most) + one - 1
        else:
            bias = math.floor((least + most + one) / 2)
        return Sum("", {k: w for k, w in weights.items() if w}, bias, shift)

    def together(self, values: list[Linear], owner: str) -> tuple[list[Sum], Fraction]:
        """An unnamed sum for each value, and the one step that they all count in."""
        step = self._step(values)
        weights = [self._weights(value, step, owner) for value in values]
        biases = [round(value.constant / step) for value in values]
        return [Sum("", *pair) for pair in zip(weights, biases, strict=True)], step

    def starts_from_zero(self, quantity: Quantity | Literal) -> bool:
        """Whether a quantity was 0 before the stream began, when all conditions were false."""
        if isinstance(quantity, str):
            return quantity in self._from_zero
        if not isinstance(quantity, Arithmetic | Feature):
            return isinstance(quantity, Literal | EachEvent) or quantity == 0
        zeros = [self.starts_from_zero(operand) for operand in quantity.operands]
        if quantity.op in ("/", "ratio", "at"):
            return zeros[0]
        if quantity.op == "*":
            return any(zeros)
        return all(zeros) and quantity.op not in ("since", "period", "log", "log10")

    def absolute(self, value: Linear, owner: str) -> Linear:
        if not value.terms:
            return Linear({}, abs(value.constant))
        (unit,), step = self.together([value], owner)
        name = self.part(Combine("", "abs", (self.part(unit, owner),)), owner)
        if self.inexact.intersection(value.terms):
            self.inexact.add(name)
        return Linear({name: step})

    def _sum(self, value: Linear, owner: str) -> tuple[Sum, Fraction]:
        (unit,), step = self.together([Linear(value.terms)], owner)
        return unit, step

    def _weights(self, value: Linear, step: Fraction, owner: str) -> dict[str, int]:
        """A value's coefficients as integer multiples of a step.

        A term that is far finer than the step is rounded to it first, by a unit of its own.
        """
        weights = Counter[str]()
        for name, coefficient in value.terms.items():
            weight = coefficient / step
            if abs(round(weight) - weight) * COEFFICIENT_PARTS <= abs(weight):
                weights[name] += round(weight)
            else:
                weights[self.part(self.rounding(Linear({name: weight})), owner)] += 1
        return dict(weights)

    def _step(self, values: list[Linear]) -> Fraction:
        """The coarsest step on which all the values lie, or the finest that fits the width."""
        exact = grain(*(part for v in values for part in (*v.terms.values(), v.constant)))
        if not exact:
            return Fraction(1)
        size = max(
            abs(v.constant) + sum(abs(w) * max(self.reach(k), 1) for k, w in v.terms.items())
            for v in values
        )
        # A signal that is already wide keeps a weight of at least one.
        finest = min((abs(w) for v in values for w in v.terms.values()), default=size)
        if any(self.inexact.intersection(v.terms) for v in values):
            exact = max(exact, finest / (1 << INEXACT_BITS))
        return max(exact, min(size / (1 << EXACT_BITS), max(finest / 256, size / (1 << 58))))
