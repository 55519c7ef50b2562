"""Turns arithmetic on readings into integer units, exactly wherever the widths allow."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import count

from lnn_hw.model.network import extend, trace
from lnn_hw.model.units import Combine, Sum, Unit
from lnn_hw.rules.theory import Arithmetic, Quantity, Theory

# A sum that would be wider than this is rounded to it. Factors are cut to half of it.
EXACT_BITS = 48


@dataclass(frozen=True)
class Scaled:
    """A quantity whose value is `offset + step * code`, where `name` is the code's signal."""

    name: str
    offset: Fraction
    step: Fraction


@dataclass(frozen=True)
class _Linear:
    """A sum of signals that is not yet a unit, so that constants cost no hardware."""

    terms: dict[str, Fraction]
    constant: Fraction

    def __add__(self, other: "_Linear") -> "_Linear":
        names = sorted({*self.terms, *other.terms})
        terms = {
            name: self.terms.get(name, 0) + other.terms.get(name, Fraction(0)) for name in names
        }
        return _Linear({k: w for k, w in terms.items() if w}, self.constant + other.constant)

    def times(self, factor: Fraction | int) -> "_Linear":
        terms = {name: w * factor for name, w in self.terms.items() if factor}
        return _Linear(terms, self.constant * factor)


class Quantities:
    """Collects a theory's units, starting with those of its named quantities."""

    def __init__(self, theory: Theory) -> None:
        self.units: list[Unit] = []
        self.tracer = trace(theory.inputs, [])
        self.taken = {*theory.quantities, *theory.signals, *(f.name for f in theory.outputs)}
        self.named = {
            field.name: Scaled(field.name, field.low, field.step) for field in theory.inputs
        }
        for name, quantity in theory.quantities.items():
            self.named[name] = self._sum(self._linear(quantity, name), name)

    def append(self, unit: Unit) -> None:
        self.units.append(unit)
        extend(self.tracer, unit)

    def fresh(self, owner: str) -> str:
        """An unused name for a part of `owner`."""
        names = (f"{owner}.{k}" for k in count(1))
        name = next(n for n in names if n not in self.taken and n not in self.tracer.names)
        self.taken.add(name)
        return name

    def reach(self, name: str) -> int:
        """The greatest magnitude of a signal."""
        return max(map(abs, self.tracer.range(self.tracer.names[name])))

    def scaled(self, quantity: Quantity, owner: str) -> Scaled:
        return self._signal(self._linear(quantity, owner), owner)

    def _signal(self, value: _Linear, owner: str) -> Scaled:
        if len(value.terms) == 1:
            ((name, step),) = value.terms.items()
            return Scaled(name, value.constant, step)
        return self._sum(value, self.fresh(owner))

    def _sum(self, value: _Linear, name: str) -> Scaled:
        step = self._step([_Linear(value.terms, Fraction(0))])
        self.append(Sum(name, {k: round(w / step) for k, w in value.terms.items()}))
        return Scaled(name, value.constant, step)

    def _step(self, values: list[_Linear]) -> Fraction:
        """The coarsest step on which all the values lie, or the finest that fits the width."""
        parts = [part for v in values for part in (*v.terms.values(), v.constant) if part]
        if not parts:
            return Fraction(1)
        exact = Fraction(
            math.gcd(*(p.numerator for p in parts)), math.lcm(*(p.denominator for p in parts))
        )
        size = max(
            abs(v.constant) + sum(abs(w) * self.reach(k) for k, w in v.terms.items())
            for v in values
        )
        return max(exact, size / (1 << EXACT_BITS))

    def _linear(self, quantity: Quantity, owner: str) -> _Linear:
        if isinstance(quantity, str):
            known = self.named[quantity]
            constant = self.reach(known.name) == 0
            return _Linear({} if constant else {known.name: known.step}, known.offset)
        if not isinstance(quantity, Arithmetic):
            return _Linear({}, quantity)
        a, *rest = operands = [self._linear(operand, owner) for operand in quantity.operands]
        match quantity.op:
            case "+":
                return sum(rest, a)
            case "-":
                return sum((b.times(-1) for b in rest), a)
            case "neg":
                return a.times(-1)
            case "/":
                return a.times(1 / rest[0].constant)
            case "*":
                return reduce(lambda x, y: self._product(x, y, owner), operands)
            case "abs":
                return self._extreme("max", [a, a.times(-1)], owner)
            case op:
                return self._extreme(op, operands, owner)

    def _extreme(self, op: str, operands: list[_Linear], owner: str) -> _Linear:
        if not any(value.terms for value in operands):
            return _Linear({}, (max if op == "max" else min)(v.constant for v in operands))
        base = operands[0].constant
        shifted = [_Linear(value.terms, value.constant - base) for value in operands]
        step, sources = self._step(shifted), []
        for value in shifted:
            sources.append(self.fresh(owner))
            weights = {k: round(w / step) for k, w in value.terms.items()}
            self.append(Sum(sources[-1], weights, round(value.constant / step)))
        name = self.fresh(owner)
        self.append(Combine(name, "max" if op == "max" else "min", tuple(sources)))
        return _Linear({name: step}, base)

    def _product(self, a: _Linear, b: _Linear, owner: str) -> _Linear:
        if not a.terms or not b.terms:
            return a.times(b.constant) if a.terms else b.times(a.constant)
        x, y = self._factor(a, owner), self._factor(b, owner)
        name = self.fresh(owner)
        self.append(Combine(name, "*", (x.name, y.name)))
        return (
            _Linear({name: x.step * y.step}, x.offset * y.offset)
            + _Linear({x.name: x.step * y.offset}, Fraction(0))
            + _Linear({y.name: y.step * x.offset}, Fraction(0))
        )

    def _factor(self, value: _Linear, owner: str) -> Scaled:
        """A factor takes in its offset where that is a small whole number of steps."""
        x = self._signal(value, owner)
        codes = x.offset / x.step
        bias = int(codes) if codes.denominator == 1 and abs(codes) <= self.reach(x.name) else 0
        shift = max(0, (self.reach(x.name) + abs(bias)).bit_length() - EXACT_BITS // 2)
        if not bias and not shift:
            return x
        name = self.fresh(owner)
        self.append(Sum(name, {x.name: 1}, bias + (1 << shift >> 1), shift))
        return Scaled(name, x.offset - bias * x.step, x.step * (1 << shift))
