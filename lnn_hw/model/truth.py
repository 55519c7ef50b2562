"""Integer fuzzy logic. A truth value of `b` bits runs from 0 (false) to `2**b - 1` (true)."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder
from lnn_hw.rules.limits import MAX_TRUTH_BITS


class Truth(NamedTuple):
    """A node of a graph that holds a truth value, and the number of its bits."""

    node: int
    bits: int

    @property
    def true(self) -> int:
        return (1 << self.bits) - 1


def complement(g: Builder, a: Truth) -> Truth:
    return Truth(g.dot([(a.node, -1)], a.true), a.bits)


def widen(g: Builder, a: Truth, bits: int) -> Truth:
    """The nearest truth value of more bits."""
    if bits == a.bits:
        return a
    true = (1 << bits) - 1
    if true % a.true == 0:
        return Truth(g.dot([(a.node, true // a.true)]), bits)
    if a.bits > MAX_TRUTH_BITS:
        scaled = g.dot([(a.node, (true << bits) // a.true)], 1 << (bits - 1))
        return Truth(g.add(ops.Shift(bits), scaled), bits)
    return Truth(g.add(_rescaling(a.true, true), a.node), bits)


@cache
def _rescaling(old: int, new: int) -> ops.Table:
    return ops.Table(0, tuple((2 * code * new + old) // (2 * old) for code in range(old + 1)))


def holds(g: Builder, a: Truth) -> int:
    """A node that is 1 where a truth value is over one half."""
    return g.add(ops.Compare(1 << (a.bits - 1)), a.node)


def t_norm(g: Builder, operands: Sequence[Truth]) -> Truth:
    """The product (equations 9 and 10), as a balanced tree. Crisp operands only gate it."""
    crisp = [a for a in operands if a.bits == 1]
    fuzzy = [a for a in operands if a.bits > 1]
    if not operands:
        return Truth(g.const(1), 1)
    if crisp and fuzzy:
        gate, value = t_norm(g, crisp), t_norm(g, fuzzy)
        return Truth(g.add(ops.Select(), gate.node, value.node, g.const(0)), value.bits)
    if len(operands) == 1:
        return operands[0]
    half = len(operands) // 2
    a, b = t_norm(g, operands[:half]), t_norm(g, operands[half:])
    bits = max(a.bits, b.bits)
    return Truth(g.add(ops.TNorm(bits), widen(g, a, bits).node, widen(g, b, bits).node), bits)


def t_conorm(g: Builder, operands: Sequence[Truth]) -> Truth:
    """The probabilistic sum (equation 10), by De Morgan's law."""
    return complement(g, t_norm(g, [complement(g, a) for a in operands]))
