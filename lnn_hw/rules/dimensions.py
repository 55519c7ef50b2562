"""Converts a tunable to the unit of whatever it is compared with, added to or assigned to.

The conversion becomes plain arithmetic, such as `v > limit * 0.001`. That is also how it prints,
and a conversion that is written out in this way is left as it is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import FORMAT, Arithmetic, Feature, Literal, Previous, Quantity, Tunable

if TYPE_CHECKING:
    from lnn_hw.rules.scope import Scope

SAMPLES = "samples"
# These features have their operand's unit. The second kind are differences, in which the zero of
# a temperature scale cancels.
_LEVELS = ("ago", "mean", "min", "max", "ema", "lowpass", "bandstop", "decimate", "round")
_DIFFERENCES = ("change", "range", "haar", "std", "highpass", "bandpass")
_MAGNITUDES = ("rms", "envelope", "length", "sum")
# A conversion that the user wrote may be rounded by this share of itself.
_TOLERANCE = 0.002


@dataclass(frozen=True)
class Dimension:
    """What a quantity measures: it is `scale` times a value in `unit`, plus `constant`.

    `tunable` names the tunable in it, if it holds no reading. `is_level` tells a level from a
    difference of levels, and is None if that cannot be told.
    """

    unit: str
    tunable: str = ""
    is_level: bool | None = True
    scale: Fraction = Fraction(1)
    constant: Fraction = Fraction(0)


class Dimensions:
    """The units of the quantities of one rule file."""

    def __init__(self, scope: "Scope") -> None:
        self.scope = scope
        self._named: dict[str, Dimension | None] = {}

    def define(self, name: str, quantity: Quantity) -> None:
        self._named[name] = self._of(quantity)

    def compared(self, at: int, a: Quantity, b: Quantity) -> tuple[Quantity, Quantity]:
        """The two sides of a comparison, in one unit."""
        first, second = self.joined(at, "max", (a, b))
        return first, second

    def joined(self, at: int, op: str, operands: Sequence[Quantity]) -> tuple[Quantity, ...]:
        """The operands of a sum, a difference or an extreme, in one unit."""
        leader = _leader([self._of(operand) for operand in operands])
        if leader and op in ("+", "-"):
            leader = replace(leader, is_level=None)
        return tuple(self._converted(at, x, leader) if leader else x for x in operands)

    def assigned(self, at: int, value: Quantity, output: Field) -> Quantity:
        """The value of an output, in its unit."""
        return self._converted(at, value, Dimension(output.unit)) if output.unit else value

    def _converted(self, at: int, quantity: Quantity, target: Dimension) -> Quantity:
        source = self._of(quantity)
        if not source or not source.tunable or self.scope.format < FORMAT:
            return quantity
        conversion = self._conversion(at, source, target.unit)
        scale = abs(source.scale / target.scale)
        if conversion is None:
            # A factor may be a calibration from one kind of unit to another.
            if scale == 1:
                raise self._refusal(at, source, target, "which does not convert to")
            return quantity
        factor, offset = conversion
        if target.is_level is False:
            offset = Fraction(0)
        written = math.isclose(scale, factor, rel_tol=_TOLERANCE) and (
            not offset or math.isclose(source.constant, offset, rel_tol=_TOLERANCE)
        )
        if written or (factor, offset) == (1, 0):
            return quantity
        if offset and target.is_level is None:
            raise self._refusal(at, source, target, "whose zero is not that of")
        if scale != 1 or abs(target.scale) != 1 or source.constant:
            raise self._refusal(at, source, target, "so the numbers beside it could be meant in")
        if factor != 1:
            quantity = Arithmetic("*", (quantity, factor))
        return Arithmetic("+", (quantity, offset * source.scale)) if offset else quantity

    def _conversion(
        self, at: int, source: Dimension, unit: str
    ) -> tuple[Fraction, Fraction] | None:
        """The factor and the offset to a unit. The rate takes a time to samples, and back."""
        if SAMPLES not in (source.unit, unit) or source.unit == unit:
            return units.conversion(source.unit, unit)
        seconds = units.SECONDS.get(units.plain(source.unit if unit == SAMPLES else unit))
        if seconds is None:
            return None
        if self.scope.rate is None:
            raise self.scope.error(
                at,
                f"'{source.tunable}' needs the sample rate, to turn a time into samples. "
                "Add a line such as 'rate 100 Hz'.",
            )
        samples = seconds * self.scope.rate
        return samples if unit == SAMPLES else 1 / samples, Fraction(0)

    def _refusal(self, at: int, source: Dimension, target: Dimension, cause: str) -> LnnError:
        return self.scope.error(
            at,
            f"the tunable '{source.tunable}' is in {source.unit}, {cause} {target.unit}. "
            f"Declare its range in {target.unit}.",
        )

    def _of(self, quantity: Quantity | Literal) -> Dimension | None:
        """None if a quantity has no unit that is known."""
        match quantity:
            case str() if quantity in self.scope.inputs:
                return _declared(self.scope.inputs[quantity])
            case str():
                return self._named[quantity]
            case Previous(output):
                return _declared(self.scope.outputs[output])
            case Tunable(field):
                return _declared(field, tunable=field.name)
            case Feature():
                return self._of_feature(quantity)
            case Arithmetic():
                return self._of_arithmetic(quantity)
        return None

    def _of_feature(self, feature: Feature) -> Dimension | None:
        operand = feature.operand
        field = self.scope.inputs.get(operand) if isinstance(operand, str) else None
        counts = isinstance(operand, Literal) or (field is not None and field.kind == "bit")
        if feature.op == "since" or (feature.op == "sum" and counts):
            return Dimension(SAMPLES)
        found = self._of(operand)
        if found is None or feature.op in _LEVELS:
            return found
        if feature.op in _DIFFERENCES:
            return replace(found, is_level=False, constant=Fraction(0))
        if feature.op in _MAGNITUDES:
            return replace(found, is_level=found.is_level and None)
        return None

    def _of_arithmetic(self, arithmetic: Arithmetic) -> Dimension | None:
        op, operands = arithmetic.op, arithmetic.operands
        constants = [x for x in operands if isinstance(x, Fraction)]
        parts = [self._of(x) for x in operands if not isinstance(x, Fraction)]
        if op in ("*", "/", "neg"):
            factor = -1 if op == "neg" else math.prod(constants, start=Fraction(1))
            if parts[1:] or not parts[0] or not factor:
                return None
            factor = 1 / Fraction(factor) if op == "/" else factor
            return replace(
                parts[0], scale=parts[0].scale * factor, constant=parts[0].constant * factor
            )
        leader = _leader(parts)
        if leader is None or (None in parts and leader.tunable):
            return None
        readings = [part for part in parts if part and not part.tunable]
        if any(reading.unit != leader.unit for reading in readings):
            return None
        # Any factor in a weighted sum might be a conversion, so it must not be overlooked.
        scaled = next((reading for reading in readings if abs(reading.scale) != 1), leader)
        leader = replace(leader, scale=scaled.scale)
        if op not in ("+", "-"):
            return leader
        sign = -1 if op == "-" and not isinstance(operands[0], Fraction) else 1
        leader = replace(leader, constant=leader.constant + sign * sum(constants))
        if len(parts) == 1:
            return leader
        between_levels = op == "-" and len(parts) == len(readings) == 2
        between_levels = between_levels and all(reading.is_level for reading in readings)
        return replace(leader, is_level=False if between_levels else None)


def _declared(field: Field, tunable: str = "") -> Dimension | None:
    unit = SAMPLES if field.unit == "sample" else field.unit
    return Dimension(unit, tunable) if unit else None


def _leader(dimensions: Sequence[Dimension | None]) -> Dimension | None:
    """The one whose unit the others take: the first with a reading in it, or else the first."""
    return min(filter(None, dimensions), key=lambda found: bool(found.tunable), default=None)
