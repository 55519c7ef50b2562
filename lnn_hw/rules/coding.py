"""The step of a number that is declared without one.

Ten bits are plenty for a concept. A fact or an interlock must be exact, so what it reads or sets
gets a decimal step.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from lnn_hw.rules.elements import Arithmetic, Feature, Tunable
from lnn_hw.rules.fields import Field, grain
from lnn_hw.rules.limits import MAX_FIELD_BITS
from lnn_hw.rules.theory import Theory

# An exact input has at least this many steps, and so many decimals where they fit.
INPUT_STEPS, DECIMALS = 10_000, 2
# An exact output or a tunable has at least this many.
OUTPUT_STEPS = 1000
# Decimals that readings only might have make a step finer up to this width.
FINEST_BITS = 24
_PLAIN: tuple[str, ...] = ("+", "-", "neg", "abs", "min", "max", "ago", "change", "range", "mean")
_PLAIN += ("at", "median")


def decimal_fields(theory: Theory) -> Iterator[Field]:
    """The fields with the default step that must be exact, each with its decimal step."""
    read = theory.sources(theory.exact())
    limits: dict[str, Fraction] = defaultdict(Fraction)
    loose = read.intersection(f.name for f in theory.inputs if f.grid == "default" and not f.labels)
    for fact in theory.facts().values() if loose else ():
        if is_plain(inside := [*theory.inside([fact.quantity]), fact.threshold]):
            written = (part.default if isinstance(part, Tunable) else part for part in inside)
            digits = grain(*(part for part in written if isinstance(part, Fraction)))
            for name in loose.intersection(part for part in inside if isinstance(part, str)):
                limits[name] = grain(limits[name], digits)
    fields = {field.name: field for field in theory.inputs}
    for field in theory.inputs:
        if field.name in loose:
            fields[field.name] = _input(field, limits[field.name])
            yield fields[field.name]
    grains = {name: grain(field.low, field.step) for name, field in fields.items()}
    for name in theory.order() if theory.bounds else ():
        if name in theory.quantities:
            grains[name] = _grain(theory.quantities[name], grains)
    for output in theory.outputs:
        values = [_grain(b.value, grains) for b in theory.bounds if b.output == output.name]
        if values and output.grid == "default":
            yield holding(output, *values)


def is_plain(parts: Iterable[object]) -> bool:
    """Whether the parts of a quantity only add, pick and average readings, in their own unit."""
    return all(part.op in _PLAIN for part in parts if isinstance(part, Arithmetic | Feature))


def holding(field: Field, *values: Fraction) -> Field:
    """A field with a decimal step, or a finer one where that makes some values exact."""
    step = _power_of_ten((field.high - field.low) / OUTPUT_STEPS)
    for value in values:
        if _fits(field, grain(step, value), MAX_FIELD_BITS):
            step = grain(step, value)
    return _stepped(field, step)


def _input(field: Field, limits: Fraction) -> Field:
    step = min(Fraction(1), _power_of_ten((field.high - field.low) / INPUT_STEPS))
    # A threshold with decimals hints at readings with as many, or one more.
    while step > Fraction(1, 10**DECIMALS) or (limits.denominator > 1 and limits % (10 * step)):
        if not _fits(field, step / 10, FINEST_BITS):
            break
        step /= 10
    return _stepped(field, step)


def _fits(field: Field, step: Fraction, bits: int) -> bool:
    """Whether a range has few enough steps, once its ends are rounded outward."""
    largest = max(abs(field.low), abs(field.high))
    return (field.high - field.low) / step + 2 < 1 << bits and largest < step * (1 << 48)


def _stepped(field: Field, step: Fraction) -> Field:
    low, high = math.floor(field.low / step) * step, math.ceil(field.high / step) * step
    return replace(field, low=low, high=high, step=step, grid="step")


def _power_of_ten(value: Fraction) -> Fraction:
    """The greatest power of ten that does not exceed a value."""
    power = Fraction(10) ** round(math.log10(value))
    return power if power <= value else power / 10


def _grain(quantity: object, grains: dict[str, Fraction]) -> Fraction:
    """A step on which all of a quantity's values lie, or 0 if it has none worth keeping."""
    match quantity:
        case Fraction():
            return abs(quantity)
        case str():
            return grains[quantity]
        case Tunable(field):
            return grain(field.low, field.step)
        case Arithmetic("*", factors):
            return math.prod((_grain(x, grains) for x in factors), start=Fraction(1))
        case Arithmetic("/", (x, Fraction() as divisor)):
            return _grain(x, grains) / abs(divisor)
        case Feature("at", x):
            return _grain(x, grains)
        case Arithmetic() | Feature():
            return grain(*(_grain(x, grains) for x in quantity.operands))
    return Fraction(0)
