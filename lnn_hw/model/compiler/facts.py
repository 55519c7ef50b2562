"""Compares a root or a ratio without computing it, which is both exact and cheaper."""

from fractions import Fraction

from lnn_hw.model.compiler.builder import EXACT_BITS, Division, Root, UnitBuilder
from lnn_hw.model.compiler.exact import Exact
from lnn_hw.model.compiler.linear import Linear
from lnn_hw.model.compiler.waves import Wave


def excess(q: UnitBuilder, meaning: Root | Division, limit: Linear, owner: str) -> Linear | None:
    """An exact value with the sign of a root or a ratio minus a limit, if there is one."""
    if isinstance(meaning, Root):
        difference = _squared(q, meaning, limit, owner)
    else:
        difference = _cross_multiplied(q, meaning, limit, owner)
    if difference is None:
        return None
    varying = Exact(q, Linear(difference.value.terms), owner)
    return (
        difference.value
        if len(difference.value.terms) == 1 or varying.bits <= EXACT_BITS
        else difference.sign()
    )


def _squared(q: UnitBuilder, root: Root, limit: Linear, owner: str) -> Exact | None:
    least = q.span(limit)[0]
    if least < 0 or (least == 0 and q.span(root.square)[0] < 0):
        return None
    square, divisor, bound = (Exact(q, x, owner) for x in (root.square, root.divisor, limit))
    return square - bound * bound * divisor


def _cross_multiplied(q: UnitBuilder, ratio: Division, limit: Linear, owner: str) -> Exact | None:
    signals = {*ratio.numerator.terms, *ratio.denominator.terms}
    if any(name in q.inexact or name in q.grids for name in signals):
        return None

    def negative(value: Linear) -> Exact:
        return Exact(q, Wave(q, value, owner, 1).negative().value, owner)

    a, b, bound = (Exact(q, x, owner) for x in (ratio.numerator, ratio.denominator, limit))
    (least, most), grain = q.span(b.value), b.value.grain
    if least < 0:
        a, b = a - a * negative(b.value) * 2, Exact(q, q.absolute(b.value, owner), owner)
    if least <= 0 <= most:
        # Zero becomes so little that 0 / 0 is 0, and any other ratio lies beyond the limit.
        halvings = int(bound.reach * limit.grain * grain / a.value.grain).bit_length()
        b += negative(b.value.plus(-grain / 2)) * Fraction(grain, 1 << halvings)
    return a - bound * b
