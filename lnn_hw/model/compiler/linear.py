"""Sums of integer signals with exact coefficients, which are not yet units."""

from dataclasses import dataclass, field
from fractions import Fraction

from lnn_hw.rules.fields import grain
from lnn_hw.rules.limits import MAX_CONSTANT_BITS


@dataclass(frozen=True)
class Linear:
    """A weighted sum of named signals, plus a constant.

    Its weights and its constant cost no hardware until the sum becomes a unit.
    """

    terms: dict[str, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)

    @property
    def grain(self) -> Fraction:
        """The coarsest step on which all its values lie."""
        return grain(*self.terms.values(), self.constant) or Fraction(1)

    def times(self, factor: Fraction | int) -> "Linear":
        terms = {name: _bounded(w * factor) for name, w in self.terms.items() if factor}
        return Linear(terms, _bounded(self.constant * factor))

    def plus(self, constant: Fraction | int) -> "Linear":
        return Linear(self.terms, self.constant + constant)


@dataclass(frozen=True)
class Scaled:
    """A quantity whose value is `offset + step * code`, where `name` is the code's signal."""

    name: str
    offset: Fraction
    step: Fraction

    @property
    def linear(self) -> Linear:
        return Linear({self.name: self.step}, self.offset)


def total(*values: Linear) -> Linear:
    terms: dict[str, Fraction] = {}
    for value in values:
        for name, weight in value.terms.items():
            terms[name] = _bounded(terms.get(name, 0) + weight)
    constant = _bounded(sum((value.constant for value in values), Fraction(0)))
    return Linear({name: terms[name] for name in sorted(terms) if terms[name]}, constant)


def _bounded(value: Fraction) -> Fraction:
    if max(abs(value.numerator), value.denominator).bit_length() > 2 * MAX_CONSTANT_BITS:
        raise OverflowError
    return value
