"""Exact sums that are too wide for one value, computed a limb at a time with carries."""

from typing import NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.graph import MAX_VALUE_BITS, Builder
from lnn_hw.graph.ops import Range

# The terms of one limb add up to less than this, which leaves room for a carry and a sign.
_LIMB_LIMIT = 1 << (MAX_VALUE_BITS - 3)
# A long shift drops this many bits at a time.
_STRIDE = 32


class WideSum(NamedTuple):
    """A sum of any width: `bias` and some terms, each a node and its weight."""

    terms: tuple[tuple[int, int], ...]
    bias: int


def fits(g: Builder, total: WideSum) -> bool:
    """Whether a sum can be one node."""
    weights = tuple(weight for _, weight in total.terms)
    bounds = ops.Dot(weights, total.bias).range(*(g.range(x) for x, _ in total.terms))
    constants = Range(min((*weights, total.bias)), max((*weights, total.bias)))
    return (bounds | constants).signed_width <= MAX_VALUE_BITS


def shifted(g: Builder, total: WideSum, shift: int, within: Range | None = None) -> int:
    """The node of `total >> shift`. Only the result has to fit a value."""
    while shift and not fits(g, total):
        dropped = min(shift, _STRIDE)
        total, _ = divided(g, total, dropped)
        shift -= dropped
    return g.add(ops.Shift(shift), g.dot(*total), within=within)


def divided(g: Builder, total: WideSum, bits: int) -> tuple[WideSum, int]:
    """The quotient of a sum by `2**bits`, rounded down, and the node of its remainder."""
    if fits(g, total):
        high, low = _split(g, g.dot(*total), bits)
        return WideSum(((high, 1),), 0), low
    limit, one = _LIMB_LIMIT // max(len(total.terms), 1), 1 << bits
    split_terms = [(x, *_nearest_divmod(weight, one)) for x, weight in total.terms]
    long = {
        (x, lower) for x, _, lower in split_terms if max(map(abs, g.range(x))) * abs(lower) > limit
    }
    if bits > 1 and any(abs(lower >> _zeros(lower)) * one > limit for _, lower in long):
        # Even the low bits of a term would not fit with its weight, so take half at a time.
        half = bits // 2
        total, first = divided(g, total, half)
        total, second = divided(g, total, bits - half)
        return total, g.dot([(first, 1), (second, 1 << half)])
    below, above = [], []
    for x, upper, lower in split_terms:
        if upper:
            above.append((x, upper))
        if (x, lower) in long:
            high, low = _split(g, x, bits - _zeros(lower))
            above.append((high, lower >> _zeros(lower)))
            below.append((low, lower))
        elif lower:
            below.append((x, lower))
    carry, remainder = _split(g, g.dot(below, total.bias % one), bits)
    return WideSum((*above, (carry, 1)), total.bias >> bits), remainder


def _split(g: Builder, x: int, bits: int) -> tuple[int, int]:
    """A node without its lowest `bits`, and those bits."""
    high = g.add(ops.Shift(bits), x)
    return high, g.add(ops.Dot((1, -1 << bits)), x, high, within=Range(0, (1 << bits) - 1))


def _nearest_divmod(weight: int, one: int) -> tuple[int, int]:
    """A quotient and the remainder of least magnitude. A small weight is all remainder."""
    quotient = (weight + one // 2) // one if abs(weight) >= one else 0
    return quotient, weight - quotient * one


def _zeros(value: int) -> int:
    """The number of trailing zero bits."""
    return (value & -value).bit_length() - 1
