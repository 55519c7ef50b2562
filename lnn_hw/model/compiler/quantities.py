"""Turns arithmetic on readings into integer units, exactly wherever the widths allow."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.compiler import facts
from lnn_hw.model.compiler.builder import UnitBuilder
from lnn_hw.model.compiler.clocked import clocked_feature, lag_inside
from lnn_hw.model.compiler.exact import Exact
from lnn_hw.model.compiler.linear import Linear, Scaled, total
from lnn_hw.model.compiler.waves import Wave
from lnn_hw.model.units.basic import Combine, Sum
from lnn_hw.model.units.memory import Earlier, Setting
from lnn_hw.rules.clocks import is_clocked
from lnn_hw.rules.elements import (
    Arithmetic,
    EachEvent,
    Feature,
    Literal,
    Previous,
    Quantity,
    Tunable,
)
from lnn_hw.rules.features import FEATURES
from lnn_hw.rules.theory import FORMAT, Theory


class Quantities(UnitBuilder):
    """A builder of units that compiles a theory's quantities: its arithmetic and its features."""

    def __init__(self, theory: Theory) -> None:
        super().__init__(theory)
        self._periods = dict.fromkeys(self.named, 1)
        self._of_periods: set[str] = set()
        self._features: dict[Feature, Linear] = {}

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

    def scaled(self, quantity: Quantity | Literal, owner: str) -> Scaled:
        return self.signal(self.linear(quantity, owner), owner)

    def linear(self, quantity: Quantity | Literal, owner: str) -> Linear:
        match quantity:
            case Literal(name, negated):
                truth = Linear({name: Fraction(1, self.tracer.truths[name].true)})
                return truth.times(-1).plus(1) if negated else truth
            case str():
                named = self.named[quantity]
                return named.linear if self.reach(named.name) else Linear({}, named.offset)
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

    def unrounded(self, value: Linear, owner: str) -> Linear | None:
        """An exact value with the sign of one that holds a single rounded root or ratio.

        It is None if the value holds no such term or any other rounded one, or if it cannot be
        compared exactly.
        """
        if not self.inexact:
            return None
        value = self.expanded(value)
        rounded = [name for name in value.terms if name in self.inexact]
        if len(rounded) != 1 or not (meaning := self.meanings.get(rounded[0])):
            return None
        weight = value.terms[rounded[0]]
        # The value is `weight / step * (meaning - limit)`.
        limit = total(value, Linear({rounded[0]: -weight})).times(-meaning.step / weight)
        difference = self.excess(meaning, limit, owner)
        return difference and difference.times(weight / meaning.step)

    def excess(self, meaning: Any, limit: Linear, owner: str) -> Linear | None:
        """An exact value with the sign of a root or a ratio minus a limit, if there is one."""
        return facts.excess(self, meaning, limit, owner)

    def product(self, a: Linear, b: Linear, owner: str) -> Linear:
        """The product of two values. It loses its lowest bits only if no signal can hold it."""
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
        """Computes a feature from the `values` of its operands."""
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
        """The samples from one change of a quantity to the next, or 0 if it never changes."""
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
        """Adds a factor's offset to its signal, if the factor can be zero.

        The product then has no large terms that would have to cancel.
        """
        bias = round(x.offset / x.step)
        if not bias or abs(bias) > self.reach(x.name):
            return x
        name = self.part(Sum("", {x.name: 1}, bias), owner)
        return Scaled(name, x.offset - bias * x.step, x.step)
