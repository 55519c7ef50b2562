"""Turns arithmetic on readings into integer units, exactly wherever the widths allow."""

import math
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler import facts
from lnn_hw.model.compiler.clocked import clocked_feature, lag_inside
from lnn_hw.model.compiler.exact import EXACT_BITS, Exact
from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.compiler.waves import Division, Wave
from lnn_hw.model.network import extend, trace
from lnn_hw.model.units.basic import Between, Combine, LNeuron, Sum, Unit
from lnn_hw.model.units.events import Admitted
from lnn_hw.model.units.fuzzy import Zadeh
from lnn_hw.model.units.imported import Tick
from lnn_hw.model.units.memory import Earlier, Setting
from lnn_hw.rules.clocks import Clocks, is_clocked
from lnn_hw.rules.elements import (
    Arithmetic,
    EachEvent,
    Feature,
    Literal,
    Previous,
    Quantity,
    Tunable,
)
from lnn_hw.rules.events import spacing
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.fields import grain
from lnn_hw.rules.limits import LONGEST_RECORDING
from lnn_hw.rules.reserved import DUE, EVENT
from lnn_hw.rules.theory import FORMAT, Theory

# In a sum of values that are rounded already, the smallest coefficient keeps this many bits.
INEXACT_BITS = 10
# A coefficient is never rounded by more than one part in this many.
COEFFICIENT_PARTS = 512


class Quantities:
    """Collects a theory's units. The parts of each `owner` are named after it."""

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
        self._periods = dict.fromkeys(self.named, 1)
        self._from_zero = {field.name for field in theory.inputs if field.kind == "bit"}
        self._of_periods: set[str] = set()
        self._features: dict[Feature, Linear] = {}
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
        """Where an interlock decides: where its condition holds, and while a trip of it waits."""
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

    def define(self, name: str, quantity: Quantity) -> None:
        self._periods[name] = self._period(quantity)
        if isinstance(quantity, Tunable):
            f = quantity.field
            self.append(Setting(name, f.low, f.high, f.step, f.unit, f.code(quantity.default)))
            self.named[name] = Scaled(name, f.low, f.step)
            return
        if self.starts_from_zero(quantity):
            self._from_zero.add(name)
        if self._has_period(quantity):
            self._of_periods.add(name)
        value = self.linear(quantity, name)
        unit, step = self._sum(value, name)
        self.append(replace(unit, name=name))
        self.named[name] = Scaled(name, value.constant, step)
        if self.inexact.intersection(value.terms):
            self.inexact.add(name)
            self._codes[name] = self.expanded(Linear(value.terms)).times(1 / step)
        if len(value.terms) == 1:
            ((source, weight),) = value.terms.items()
            if source in self.grids:
                field, sign = self.grids[source]
                self.grids[name] = field, sign if weight > 0 else -sign

    def expanded(self, value: Linear) -> Linear:
        """The same value, with each rounded quantity that has a name written out."""
        parts = (
            self._codes.get(k, Linear({k: Fraction(1)})).times(w) for k, w in value.terms.items()
        )
        return total(*parts).plus(value.constant)

    def scaled(self, quantity: Quantity | Literal, owner: str) -> Scaled:
        return self.signal(self.linear(quantity, owner), owner)

    def signal(self, value: Linear, owner: str) -> Scaled:
        """A value as one signal."""
        if len(value.terms) == 1:
            ((name, step),) = value.terms.items()
            return Scaled(name, value.constant, step)
        unit, step = self._sum(value, owner)
        name = self.part(unit, owner)
        if self.inexact.intersection(value.terms):
            self.inexact.add(name)
        return Scaled(name, value.constant, step)

    def on_grid(self, source: Scaled, value: Fraction) -> Fraction:
        """A value in the codes of its source.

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
        """A whole number within one of a value: never above it if `side` is -1, nor below if 1.

        Before the last rounding it is off by at most `1 / slack`.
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
        return [Sum("", *each) for each in zip(weights, biases, strict=True)], step

    def linear(self, quantity: Quantity | Literal, owner: str) -> Linear:
        match quantity:
            case Literal(name, negated):
                truth = Linear({name: Fraction(1, self.tracer.truths[name].true)})
                return truth.times(-1).plus(1) if negated else truth
            case str():
                known = self.named[quantity]
                return known.linear if self.reach(known.name) else Linear({}, known.offset)
            case Feature():
                if quantity not in self._features:
                    self._features[quantity] = self._feature(quantity, owner)
                return self._features[quantity]
            case Previous():
                f = next(f for f in self.theory.outputs if f.name == quantity.output)
                initial = min(f.code(self.theory.default(f)), f.top)
                return Linear(
                    {self.part(Earlier("", f.name, f.top, initial), owner): f.step}, f.low
                )
            case EachEvent():
                return Linear({self.each_event(): Fraction(1)})
            case Arithmetic():
                return self._arithmetic(quantity, owner)
        assert not isinstance(quantity, Tunable), "a tunable always has a name"
        return Linear({}, quantity)

    def starts_from_zero(self, quantity: Quantity | Literal) -> bool:
        """Whether it was 0 before the stream began, since conditions and bits were false."""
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

    def excess(self, meaning: Any, limit: Linear, owner: str) -> Linear | None:
        """What has the sign of a root or a ratio less a limit, if that can be had exactly."""
        return facts.excess(self, meaning, limit, owner)

    def absolute(self, value: Linear, owner: str) -> Linear:
        if not value.terms:
            return Linear({}, abs(value.constant))
        (unit,), step = self.together([value], owner)
        name = self.part(Combine("", "abs", (self.part(unit, owner),)), owner)
        if self.inexact.intersection(value.terms):
            self.inexact.add(name)
        return Linear({name: step})

    def product(self, a: Linear, b: Linear, owner: str) -> Linear:
        """It is exact, unless it is too wide for a signal. It then loses its lowest bits."""
        if not a.terms or not b.terms:
            return a.times(b.constant) if a.terms else b.times(a.constant)
        x, y = (self._factor(self.signal(value, owner), owner) for value in (a, b))
        first, second = (Exact(self, Linear({z.name: z.step}), owner) for z in (x, y))
        return total(
            (first * second).fitted(),
            x.linear.times(y.offset),
            Linear({y.name: y.step * x.offset}),
        )

    def _arithmetic(self, quantity: Arithmetic, owner: str) -> Linear:
        a, *rest = operands = [self.linear(operand, owner) for operand in quantity.operands]
        match quantity.op:
            case "+":
                return total(*operands)
            case "-":
                return total(a, *(b.times(-1) for b in rest))
            case "neg":
                return a.times(-1)
            case "/":
                return a.times(1 / rest[0].constant)
            case "*":
                return reduce(lambda x, y: self.product(x, y, owner), operands)
            case "abs":
                return self.absolute(a, owner)
            case op:
                return self._extreme(op, operands, owner)

    def _feature(self, feature: Feature, owner: str) -> Linear:
        at_events = self.theory.due and self.theory.block is None and self.theory.format == FORMAT
        if at_events and self._period(feature) == 1 and (moved := lag_inside(feature)):
            return self.linear(moved, owner)
        period = math.gcd(*map(self._period, feature.operands)) or 1
        values = [self.linear(operand, owner) for operand in feature.operands]
        try:
            if is_clocked(feature):
                return clocked_feature(self, feature, values, owner)
            if (feature.length or 0) % period:
                raise LnnError(
                    f"this signal has a value every {period} samples. "
                    "Use a length that is a multiple of that."
                )
            length = None if feature.length is None else feature.length // period
            return self._called(feature, values, owner, period, length)
        except LnnError as error:
            raise LnnError(f"{feature.place or repr(owner)}: {error}") from None

    def _called(
        self, feature: Feature, values: list[Linear], owner: str, period: int, length: int | None
    ) -> Linear:
        """A feature of the `values` of its operands."""
        waves = [
            Wave(
                self, value, owner, period, self.starts_from_zero(x), has_period=self._has_period(x)
            )
            for value, x in zip(values, feature.operands, strict=True)
        ]
        return FEATURES[feature.op].call(waves, feature.settings, length).value

    def _has_period(self, quantity: Quantity | Literal) -> bool:
        """Whether a time between events goes into a quantity, other than through a condition."""
        if isinstance(quantity, Arithmetic | Feature):
            return quantity.op == "period" or any(map(self._has_period, quantity.operands))
        return quantity in self._of_periods

    def _period(self, quantity: Quantity | Literal) -> int:
        """A quantity changes on the last of every so many samples, or never if this is 0."""
        if isinstance(quantity, str):
            return self._periods[quantity]
        if not isinstance(quantity, Arithmetic | Feature):
            return int(isinstance(quantity, Literal | Previous | EachEvent))
        if is_clocked(quantity):
            return 1
        period = math.gcd(*map(self._period, quantity.operands))
        if isinstance(quantity, Arithmetic):
            return period
        return (period or 1) * FEATURES[quantity.op].slowing(quantity.settings)

    def _sum(self, value: Linear, owner: str) -> tuple[Sum, Fraction]:
        (unit,), step = self.together([Linear(value.terms)], owner)
        return unit, step

    def _weights(self, value: Linear, step: Fraction, owner: str) -> dict[str, int]:
        """Whole weights in steps. A term that is far finer than the step is rounded to it first."""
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

    def _extreme(self, op: str, operands: list[Linear], owner: str) -> Linear:
        if not any(value.terms for value in operands):
            return Linear({}, (max if op == "max" else min)(v.constant for v in operands))
        base = next(value.constant for value in operands if value.terms)
        shifted = [value.plus(-base) for value in operands]
        sums, step = self.together(shifted, owner)
        sources = tuple(self.part(unit, owner) for unit in sums)
        name = self.part(Combine("", "max" if op == "max" else "min", sources), owner)
        # Readings of the same range keep their grid.
        alike = (len(v.terms) == 1 and v == Linear({min(v.terms): step}) for v in shifted)
        if all(alike) and all(min(v.terms) in self.grids for v in shifted):
            self.grids[name] = self.grids[min(shifted[0].terms)]
        return Linear({name: step}, base)

    def _factor(self, x: Scaled, owner: str) -> Scaled:
        """A factor that can be zero takes in its offset, so that no large terms have to cancel."""
        bias = round(x.offset / x.step)
        if not bias or abs(bias) > self.reach(x.name):
            return x
        name = self.part(Sum("", {x.name: 1}, bias), owner)
        return Scaled(name, x.offset - bias * x.step, x.step)
