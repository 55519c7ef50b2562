"""Turns comparisons and memberships into integer units."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import count, pairwise

from lnn_hw.model.compiler.curves import membership_curve
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.basic import Between, Ramp, Unit
from lnn_hw.model.units.fuzzy import Edge, Polyline
from lnn_hw.rules.elements import Concept, ShapeMembership
from lnn_hw.rules.shapes import Shape

# A slope over less than this much of a code is a step.
NARROWEST = Fraction(1, 1024)


def concept_unit(q: Quantities, name: str, concept: Concept) -> Unit:
    value = q.linear(concept.quantity, name)
    if not concept.spread and (excess := q.unrounded(value.plus(-concept.threshold), name)):
        value, concept = excess, replace(concept, threshold=Fraction(0))
    source = q.signal(value, name)
    # From here on the concept rises, along `sign * source`.
    sign = 1 if (concept.op[0] == ">") == (source.step > 0) else -1
    threshold, spread = sign * q.on_grid(source, concept.threshold), Fraction(0)
    if concept.spread:
        ends = (sign * q.on_grid(source, concept.threshold + k * concept.spread) for k in (-1, 1))
        spread = min(abs(end - threshold) for end in ends) or concept.spread / abs(source.step)
    inclusive = concept.op[-1] == "="
    crisp = spread < NARROWEST or concept.bits == 1
    if crisp or math.floor(threshold - spread) + 1 >= threshold + spread:
        reach = q.reach(source.name) + 1
        first = math.ceil(threshold) if inclusive else math.floor(threshold) + 1
        first = min(max(first, -reach), reach)
        return Between(name, source.name, *((first, None) if sign > 0 else (None, -first)))
    # The shortest gain that climbs over `half - 1` and at most `half` within the spread, so that
    # the ramp saturates there. The bias makes it cross one half exactly where the fact would.
    half = 1 << (concept.bits - 1)
    shift = next(k for k in count() if ((half << k) // spread) * spread > (half - 1) << k)
    gain = (half << shift) // spread
    crossing = (half << shift) - gain * threshold
    bias = math.floor(crossing) if inclusive else math.ceil(crossing) - 1
    return Ramp(name, source.name, sign * gain, bias, shift, concept.bits)


def member_unit(q: Quantities, name: str, member: ShapeMembership) -> Unit:
    source = q.scaled(member.quantity, name)
    if member.shape.corners():
        return _polyline(q, name, source, member.shape, member.bits)
    return membership_curve(q, name, source, member.shape, member.bits)


def _polyline(q: Quantities, name: str, source: Scaled, shape: Shape, bits: int) -> Polyline:
    true, (least, most) = (1 << bits) - 1, q.range(source.name)
    corners = [(x, round(y * true)) for x, y in shape.corners()][:: 1 if source.step > 0 else -1]
    start, edges = corners[0][1], []
    for (left, before), (right, after) in pairwise(corners):
        a, b = ((x - source.offset) / source.step for x in (left, right))
        rise = after - before
        if b - a < NARROWEST:
            # A reading exactly on a vertical edge is at its top.
            at = q.on_grid(source, left)
            b = Fraction(math.ceil(at) if rise > 0 else math.floor(at) + 1)
            a = b - 1
        if b <= least:
            start += rise
        elif rise and a < most:
            edges.append(_edge(a, b, rise))
    return Polyline(name, source.name, start, tuple(edges), bits)


def _edge(a: Fraction, b: Fraction, rise: int) -> Edge:
    """The edge from `a` to `b`, with the shortest gain that ends within half a step of it.

    The membership is rounded up, so that a rule fires just where it would with real numbers.
    """
    slope = abs(rise) / (b - a)
    shift = next(k for k in count() if 2 * abs(round(slope * 2**k) - slope * 2**k) * (b - a) < 2**k)
    gain, one = round(slope * 2**shift), 1 << shift
    bias = math.ceil(-gain * a) + one - 1 if rise > 0 else math.floor(-rise * one - gain * b)
    return Edge(gain, bias, shift, rise)
