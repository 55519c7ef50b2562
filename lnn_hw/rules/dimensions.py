"""Brings quantities that are compared, added or assigned to one unit, or refuses them.

A conversion becomes plain arithmetic, such as `v > limit * 0.001`. That is also how it prints, and
a conversion that is written out in this way is left as it is. `1 * x` is a number with no unit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any, Protocol

from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling, units
from lnn_hw.rules.clocks import LEVELS
from lnn_hw.rules.elements import Arithmetic, Feature, Literal, Previous, Quantity, Tunable
from lnn_hw.rules.fields import Field

SAMPLES = "samples"
# The operands of these must have one unit.
JOINS = ("+", "-", "min", "max", "length")
# These features have their operand's unit. The second kind are differences, in which the zero of
# a temperature scale cancels.
_LEVELS = (*LEVELS, "lowpass", "bandstop", "decimate", "round")
_DIFFERENCES = ("change", "range", "haar", "std", "highpass", "bandpass")
_MAGNITUDES = ("rms", "envelope", "length", "sum")
# A conversion that the user wrote may be rounded by this share of itself, as 9.8 or 10 for g is.
_TOLERANCE = 0.025
_ONE = Fraction(1)


@dataclass(frozen=True)
class Dimension:
    """The unit of a quantity: the quantity is `scale` times a value in `unit`, plus `constant`.

    `name` is that of an input, output or tunable in it, and it `is_setting` if it holds no reading.
    `is_level` tells a level from a difference of levels, and is None if that cannot be told.
    `factors` are the numbers that went into the scale, any of which may be a conversion. It
    `is_period` if it is a time between events, of which a number makes a rate.
    """

    unit: str
    name: str = ""
    is_setting: bool = False
    is_level: bool | None = True
    scale: Fraction = _ONE
    constant: Fraction = Fraction(0)
    factors: frozenset[Fraction] = frozenset()
    is_period: bool = False

    def has_factor(self, factor: Fraction, other: "Dimension") -> bool:
        """Whether this is multiplied by a factor, or the other one divided by it."""
        factors, other_factors = ({_ONE, abs(side.scale), *side.factors} for side in (self, other))
        return any(abs(a / b / factor - 1) <= _TOLERANCE for a in factors for b in other_factors)


class Declarations(Protocol):
    """The parts of a rule file that `Dimensions` reads."""

    inputs: dict[str, Field]
    outputs: dict[str, Field]
    rate: Fraction | None
    converts: bool

    def error(self, at: int, message: str) -> LnnError: ...


class Dimensions:
    """The units of the quantities of one rule file. They are only labels unless it `converts`."""

    def __init__(self, scope: Declarations) -> None:
        self.scope = scope
        self._named: dict[str, Dimension | None] = {}

    def define(self, name: str, quantity: Quantity) -> None:
        dimension = self.of(quantity)
        self._named[name] = replace(dimension, name=name) if dimension else None

    def compared(
        self, at: int, a: Quantity, b: Quantity, soft: bool = False
    ) -> tuple[Quantity, Quantity]:
        """The two sides of a comparison, in one unit. It is `soft` if it has a spread."""
        for side, other in ((a, b), (b, a)):
            if self.of(other) is None and other != 0:
                self._check_ratio(at, side)
        doubt = "the spread could be meant in either" if soft else ""
        first, second = self._in_one_unit(at, (a, b), doubt)
        return first, second

    def joined(self, at: int, op: str, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The operands of a sum, a difference, an extreme or a length, in one unit."""
        doubt = "the result could be meant in either"
        return self._in_one_unit(at, operands, doubt, is_sum=op in ("+", "-"))

    def assigned(self, at: int, value: Quantity, output: Field) -> Quantity:
        """The value of an output, in its unit."""
        if target := _declared(output):
            return self._converted(at, value, target)
        self._check_ratio(at, value)
        return value

    def check_rate(self, at: int, numerator: Any, denominator: Any) -> None:
        """Refuses a number over a period in samples, which would be taken for a rate."""
        below = self.of(denominator)
        if isinstance(numerator, Fraction) and below and below.is_period and not self.scope.rate:
            raise self.scope.error(
                at,
                "with no sample rate, a period is in samples. Add a line such as 'rate 100 Hz', "
                "or write '(1 * period(...))' to take its number as it is.",
            )

    def _in_one_unit(
        self, at: int, operands: Sequence[Any], doubt: str, is_sum: bool = False
    ) -> tuple[Any, ...]:
        """The operands, converted to one unit.

        A tunable takes the unit of a reading. A `doubt` is the reason to refuse, and not convert, a
        second reading in another unit.
        """
        if not (leader := _leader([self.of(operand) for operand in operands])):
            return tuple(operands)
        if is_sum:
            constants = sum(x for x in operands if isinstance(x, Fraction))
            leader = replace(leader, is_level=None, constant=leader.constant + constants)
        return tuple(self._converted(at, x, leader, doubt) for x in operands)

    def _converted(self, at: int, quantity: Any, target: Dimension, doubt: str = "") -> Any:
        source = self.of(quantity)
        if not source or source.unit == target.unit:
            return quantity
        if (conversion := self._conversion(source, target)) is None:
            self._check_kinds(at, source, target)
            return quantity
        factor, offset = conversion
        if (factor, offset) == (1, 0) or _is_written(source, target, factor, offset):
            return quantity
        if offset and None in (source.is_level, target.is_level):
            raise self._refusal(at, source, target, f"whose zero is not that of {target.unit}")
        if abs(source.scale) != 1 or abs(target.scale) != 1 or source.constant:
            doubt = "the numbers beside it could be meant in either"
        elif source.is_setting:
            doubt = ""
        if doubt:
            cause = f"and meets a value in {target.unit}, so {doubt}"
            raise self._refusal(at, source, target, cause)
        if factor != 1:
            quantity = Arithmetic("*", (quantity, factor))
        return Arithmetic("+", (quantity, offset * source.scale)) if offset else quantity

    def _conversion(self, source: Dimension, target: Dimension) -> tuple[Fraction, Fraction] | None:
        """The factor and the offset to a unit. The rate takes a time to samples, and back."""
        if seconds := _seconds_beside_samples(source, target):
            if self.scope.rate is None:
                return None
            samples = seconds * self.scope.rate
            return samples if target.unit == SAMPLES else 1 / samples, Fraction(0)
        conversion = units.conversion(source.unit, target.unit)
        if conversion and False in (source.is_level, target.is_level):
            return conversion[0], Fraction(0)
        return conversion

    def _check_kinds(self, at: int, source: Dimension, target: Dimension) -> None:
        """Refuses units that do not convert, unless a factor calibrates one to the other."""
        if abs(source.scale) != 1 or abs(target.scale) != 1:
            return
        if _seconds_beside_samples(source, target):
            raise self.scope.error(
                at,
                f"{_subject(source)} needs the sample rate, to turn a time into samples or back. "
                "Add a line such as 'rate 100 Hz'.",
            )
        pair = {units.plain(source.unit), units.plain(target.unit)}
        known = all(unit == SAMPLES or units.is_known(unit) for unit in pair)
        # A reading's unit may be a mere label. A tunable's says what the host is to write.
        if (known or source.is_setting) and pair != {SAMPLES, units.COUNTS}:
            raise self._refusal(at, source, target, f"which does not convert to {target.unit}")

    def _check_ratio(self, at: int, quantity: Quantity) -> None:
        """Refuses a ratio such as mV over V, where it meets a plain number."""
        source = self.of(quantity)
        size = units.pure_number(source.unit) if source else None
        if source and size and not source.has_factor(size, Dimension("")):
            raise self.scope.error(
                at,
                f"{_subject(source)} is in {source.unit}, so the number that it meets could be "
                f"meant in that unit or as a plain ratio. Declare both parts in one unit, or "
                f"multiply the ratio by {spelling.number(size)}, or by 1 to keep it as it is.",
            )

    def _refusal(self, at: int, source: Dimension, target: Dimension, cause: str) -> LnnError:
        name = spelling.name(source.name) if source.name else "(...)"
        remedy = f"write '1 * {name}' to take its number as it is"
        if conversion := self._conversion(source, target):
            factor, offset = conversion
            written = name if factor == 1 else f"{name} * {spelling.number(factor)}"
            if offset:
                written += f" {'+' if offset > 0 else '-'} {spelling.number(abs(offset))}"
            remedy = f"write the conversion, '{written}', or {remedy}"
        if self._is_declared(source):
            remedy = f"Declare its range in {target.unit}. Or else {remedy}"
        else:
            remedy = remedy[0].upper() + remedy[1:]
        return self.scope.error(at, f"{_subject(source)} is in {source.unit}, {cause}. {remedy}.")

    def _is_declared(self, source: Dimension) -> bool:
        return source.is_setting or source.name in (*self.scope.inputs, *self.scope.outputs)

    def of(self, quantity: Quantity | Literal) -> Dimension | None:
        """The dimension of a quantity, or None if it has no unit that is known."""
        if not self.scope.converts:
            return None
        match quantity:
            case str() if quantity in self.scope.inputs:
                return _declared(self.scope.inputs[quantity])
            case str():
                return self._named.get(quantity)
            case Previous(output):
                return _declared(self.scope.outputs[output])
            case Tunable(field):
                return _declared(field, is_setting=True)
            case Feature():
                return self._of_feature(quantity)
            case Arithmetic("*" | "/" | "neg"):
                return self._of_product(quantity)
            case Arithmetic():
                return self._of_join(quantity.op, quantity.operands)
        return None

    def _of_feature(self, feature: Feature) -> Dimension | None:
        operand = feature.operand
        field = self.scope.inputs.get(operand) if isinstance(operand, str) else None
        counts = isinstance(operand, Literal) or (field is not None and field.kind == "bit")
        if feature.op == "since" or (feature.op == "sum" and counts and not feature.events):
            return Dimension(SAMPLES)
        if feature.op == "period":
            return Dimension("s" if self.scope.rate else SAMPLES, is_period=True)
        if feature.op == "ratio" and isinstance(operand, Fraction):
            return _rate(operand, self.of(feature.others[0]))
        if feature.op == "length":
            dimension = self._of_join("max", feature.operands)
        else:
            dimension = self.of(operand)
        if dimension is None or feature.op in _LEVELS:
            return dimension
        if feature.op in _DIFFERENCES:
            return replace(dimension, is_level=False, constant=Fraction(0))
        if feature.op in _MAGNITUDES:
            return replace(dimension, is_level=False if dimension.is_level is False else None)
        if feature.op == "ratio":
            return _multiplied(dimension, self.of(feature.others[0]), divide=True)
        if feature.op == "energy":
            return _multiplied(dimension, dimension)
        if feature.op == "sqrt" and dimension.scale == 1 and (unit := units.root(dimension.unit)):
            return Dimension(unit, is_setting=dimension.is_setting, is_level=None)
        return None

    def _of_product(self, arithmetic: Arithmetic) -> Dimension | None:
        op, operands = arithmetic.op, arithmetic.operands
        factors = [x for x in operands if isinstance(x, Fraction)]
        dimensions = [self.of(x) for x in operands if not isinstance(x, Fraction)]
        dimension = reduce(_multiplied, dimensions) if dimensions else None
        if not dimension or 0 in factors or (op == "*" and 1 in factors):
            return None
        if op == "/":
            factors = [1 / factor for factor in factors]
        factor = math.prod(factors, start=-_ONE if op == "neg" else _ONE)
        return replace(
            dimension,
            scale=dimension.scale * factor,
            constant=dimension.constant * factor,
            factors=dimension.factors | {abs(x) for x in (*factors, factor, dimension.scale)},
        )

    def _of_join(self, op: str, operands: Sequence[Any]) -> Dimension | None:
        constants = [x for x in operands if isinstance(x, Fraction)]
        dimensions = [self.of(x) for x in operands if not isinstance(x, Fraction)]
        leader = _leader(dimensions)
        if leader is None or (None in dimensions and leader.is_setting):
            return None
        readings = [part for part in dimensions if part and not part.is_setting]
        alike = [part for part in readings if self._conversion(part, leader) == (1, 0)]
        if len(alike) == len(readings):
            # Any factor in a weighted sum might be a conversion, so it must not be overlooked.
            scaled = next((reading for reading in readings if abs(reading.scale) != 1), leader)
            leader = replace(leader, scale=scaled.scale, factors=scaled.factors)
        elif abs(leader.scale) != 1 or leader.constant:
            return None
        if len(dimensions) > 1 and not leader.is_setting:
            leader = replace(leader, name="")
        if op not in ("+", "-"):
            return leader
        sign = -1 if op == "-" and not isinstance(operands[0], Fraction) else 1
        leader = replace(leader, constant=leader.constant + sign * sum(constants))
        if len(dimensions) == 1:
            return leader
        between_levels = op == "-" and len(dimensions) == len(readings) == 2
        between_levels = between_levels and all(reading.is_level for reading in readings)
        return replace(leader, is_level=False if between_levels else None)


def _declared(field: Field, is_setting: bool = False) -> Dimension | None:
    unit = SAMPLES if units.plain(field.unit) == SAMPLES else field.unit
    return Dimension(unit, field.name, is_setting) if units.plain(unit) else None


def _subject(source: Dimension) -> str:
    return f"'{source.name}'" if source.name else "this value"


def _multiplied(a: Dimension | None, b: Dimension | None, divide: bool = False) -> Dimension | None:
    if not a or not b or not (unit := units.multiplied(a.unit, b.unit, divide)):
        return None
    scale, *factors = (1 / x if divide else x for x in (b.scale, *b.factors))
    is_setting = a.is_setting and b.is_setting
    return Dimension(unit, "", is_setting, None, a.scale * scale, factors=a.factors | {*factors})


def _rate(count: Fraction, time: Dimension | None) -> Dimension | None:
    """The dimension of a number over a period, which is a frequency.

    The number may be a conversion, as 60 is to bpm.
    """
    if not count or not time or not time.is_period or time.unit == SAMPLES:
        return None
    return Dimension("Hz", scale=count / time.scale, factors=frozenset({abs(count)}))


def _seconds_beside_samples(*pair: Dimension) -> Fraction | None:
    """The seconds in one dimension's unit, if that is a time and the other counts samples."""
    others = [side.unit for side in pair if side.unit != SAMPLES]
    conversion = units.conversion(others[0], "s") if len(others) == 1 else None
    return conversion[0] if conversion else None


def _is_written(source: Dimension, target: Dimension, factor: Fraction, offset: Fraction) -> bool:
    """Whether the rules hold a conversion already, on either side. A margin may be added to it."""
    if abs(factor - 1) <= _TOLERANCE and factor != 1 and not source.factors | target.factors:
        return False
    if not source.has_factor(factor, target):
        return False
    if not offset:
        return True
    shift = abs(source.constant) + abs(target.constant)
    return shift > abs(offset * target.scale) / 2 if factor == 1 else shift > 0


def _leader(dimensions: Sequence[Dimension | None]) -> Dimension | None:
    """The dimension whose unit the others take: a reading before a tunable, unscaled first."""

    def rank(dimension: Dimension) -> tuple[bool, bool, bool]:
        return dimension.is_setting, abs(dimension.scale) != 1, bool(dimension.constant)

    return min(filter(None, dimensions), key=rank, default=None)
