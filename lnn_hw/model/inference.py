"""Turns the rules for a numeric output into integer units: Sugeno and Mamdani inference."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.ops import Array
from lnn_hw.model.fuzzy_units import Centroid, Number, Override, Quotient
from lnn_hw.model.linear import Linear, total
from lnn_hw.model.quantities import Quantities
from lnn_hw.model.units import Between, Combine
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.theory import (
    DEFAULT_MEMBER_BITS,
    Estimate,
    Inference,
    Literal,
    Quantity,
    Theory,
    estimate,
    gap,
    silence,
)

# Rule weights are kept to this many bits, relative to the largest.
WEIGHT_BITS = 10
# A centroid gets the fewest cells that keep it within this share of the output's range.
CENTROID_ERROR = 0.003
CELLS = (*range(4, 129), *range(132, 257, 4), *range(288, 1025, 32))
FINE_CELLS = 4096


@dataclass(frozen=True)
class Inferred:
    """The output as the rules alone decide it, and the flag for where none fires, if needed."""

    result: Number
    flag: Field | None


def infer(q: Quantities, theory: Theory, output: Field) -> Inferred:
    """Appends the units up to `estimate(output)`, which is the result before any interlock."""
    settings, owner = theory.inference.get(output.name, Inference()), estimate(output)
    rules = [r for r in theory.estimates if r.output == output.name and r.weight]
    rules = [r for r in rules if not isinstance(r.value, Shape) or _sampled(r.value, output).any()]
    strengths = [q.linear(rule.condition or Literal(silence(output)), owner) for rule in rules]
    default = (output.low + output.high) / 2 if settings.default is None else settings.default
    fallback = _code(q, default, output, owner)
    if not rules:
        source = fallback
    elif isinstance(rules[0].value, Shape):
        source = _mamdani(q, rules, strengths, output, settings)
    else:
        source = _sugeno(q, rules, strengths, output, settings)
    flag, overrides = None, []
    if rules and not _covered(rules):
        firing = q.rounded(total(*(_whole(x) for x in strengths)), q.fresh(owner))
        q.append(Between(gap(output), firing, None, 0))
        flag = Field(gap(output), gap(output), "bit", BIT_LABELS, position=2**16 + output.position)
        overrides.append(Override("is", fallback, (gap(output), False)))
    q.append(Number(owner, source, output.top, tuple(overrides)))
    sides = {"is": 0, "<=": -1, ">=": 1}
    bounds = tuple(
        Override(b.op, _code(q, b.value, output, output.name, sides[b.op]), b.condition)
        for b in theory.bounds
        if b.output == output.name
    )
    return Inferred(Number(output.name, owner, output.top, bounds), flag)


def implied(xp: ModuleType, strengths: Array, shapes: Array, settings: Inference) -> Array:
    """In floats, the aggregated shape for each row of strengths. `xp` is `numpy` or `torch`."""
    strengths = strengths[..., None]
    each = xp.minimum(strengths, shapes) if settings.implication == "min" else strengths * shapes
    if settings.aggregation == "max":
        return xp.amax(each, -2)
    if settings.aggregation == "or":
        return 1 - (1 - each).prod(-2)
    return each.sum(-2) if settings.aggregation == "sum" else each.sum(-2).clip(0, 1)


def middles(cells: int) -> NDArray[np.float64]:
    """The middles of equal cells from 0 to 1."""
    return (np.arange(cells) + 0.5) / cells


def _covered(rules: list[Estimate]) -> bool:
    """Whether it is plain that some rule always fires."""
    conditions = {rule.condition for rule in rules}
    return any(c is None or ~c in conditions for c in conditions)


def _whole(strength: Linear) -> Linear:
    """A truth value in its own codes."""
    return strength.times(1 / abs(min(strength.terms.values())))


def _code(q: Quantities, value: Quantity, output: Field, owner: str, side: int = 0) -> str:
    codes = q.linear(value, owner).plus(-output.low).times(1 / output.step)
    return q.rounded(codes, q.fresh(owner), side)


def _sugeno(
    q: Quantities, rules: list[Estimate], strengths: list[Linear], output: Field, how: Inference
) -> str:
    owner = estimate(output)
    weights, values = [rule.weight for rule in rules], [rule.value for rule in rules]
    if how.total == "average":
        return _average(q, strengths, weights, values, output)
    terms = [
        q.product(strength.times(weight), q.linear(value, owner), owner)
        for strength, weight, value in zip(strengths, weights, values, strict=True)
        if not isinstance(value, Shape)
    ]
    return q.rounded(total(*terms).plus(-output.low).times(1 / output.step), q.fresh(owner))


def _average(
    q: Quantities, strengths: list[Linear], weights: list[Fraction], values: list, output: Field
) -> str:
    """The weighted average of some quantities. Rules with the same one share a multiplier."""
    owner = estimate(output)
    if len(set(values)) == 1:
        return _code(q, values[0], output, owner)
    shares = _shares(
        [w * abs(min(x.terms.values())) for x, w in zip(strengths, weights, strict=True)]
    )
    groups = defaultdict(list)
    for strength, share, value in zip(strengths, shares, values, strict=True):
        groups[value].append(_whole(strength).times(share))
    terms, masses = [], []
    for value, group in groups.items():
        masses.append(total(*group))
        if isinstance(value, Fraction):
            code = Linear({}, Fraction(round((value - output.low) / output.step)))
        else:
            code = Linear({_code(q, value, output, owner): Fraction(1)})
        terms.append(q.product(masses[-1], code, owner))
    above, below = total(*terms), total(*masses)
    if not below.terms:
        return q.rounded(above.times(1 / below.constant), q.fresh(owner))
    numerator, denominator = (q.rounded(x, q.fresh(owner)) for x in (above, below))
    return q.append(Quotient(q.fresh(owner), numerator, denominator, output.top))


def _shares(weights: list[Fraction]) -> list[int]:
    """The smallest whole numbers in nearly the same ratios."""
    ratios = {float(weight / min(weights)) for weight in weights}
    tolerance = 2.0**-WEIGHT_BITS
    unit = next(
        k
        for k in range(1, (1 << WEIGHT_BITS) + 1)
        if all(abs(round(k * ratio) - k * ratio) <= k * ratio * tolerance for ratio in ratios)
    )
    least = min(weights)
    return [round(unit * weight / least) for weight in weights]


def _mamdani(
    q: Quantities, rules: list[Estimate], strengths: list[Linear], output: Field, how: Inference
) -> str:
    owner = estimate(output)
    shapes = [rule.value for rule in rules if isinstance(rule.value, Shape)]
    if (how.implication, how.aggregation) == ("product", "sum"):
        # Scaled shapes add up, so each one acts as its area at its own centre.
        fine = [_sampled(shape, output) for shape in shapes]
        areas = [rule.weight * Fraction(y.sum()) for rule, y in zip(rules, fine, strict=True)]
        span = output.step * output.top
        centres = [output.low + span * Fraction(y @ middles(len(y)) / y.sum()) for y in fine]
        return _average(q, strengths, areas, centres, output)
    bits = max(DEFAULT_MEMBER_BITS, *(q.tracer.truths[min(x.terms)].bits for x in strengths))
    true, groups = (1 << bits) - 1, defaultdict(list)
    for k, (rule, strength) in enumerate(zip(rules, strengths, strict=True)):
        name = q.rounded(strength.times(rule.weight * true), q.fresh(owner), side=1)
        groups[shapes[k], 0 if how.aggregation == "max" else k].append(name)
    names = tuple(q.append(Combine(q.fresh(owner), "max", tuple(g))) for g in groups.values())
    shapes = [shape for shape, _ in groups]
    cells = _cells(tuple(sorted(set(shapes), key=repr)), output, how)
    heights = tuple(tuple(map(int, (true * _sampled(s, output, cells)).round())) for s in shapes)
    return q.append(
        Centroid(q.fresh(owner), names, heights, how.implication, how.aggregation, bits, output.top)
    )


@lru_cache(maxsize=256)
def _sampled(shape: Shape, output: Field, cells: int = FINE_CELLS) -> NDArray[np.float64]:
    return shape.truth(float(output.low) + float(output.step * output.top) * middles(cells))


@lru_cache(maxsize=16)
def _cells(shapes: tuple[Shape, ...], output: Field, how: Inference) -> int:
    """Tries each shape alone and in pairs, strongly and weakly, against a fine grid."""
    random = np.random.default_rng(0)
    shapes = shapes[:: math.ceil(len(shapes) / 32)]
    trials = np.zeros((96, len(shapes)))
    for row in trials:
        row[random.choice(len(shapes), 2)] = random.choice([0.02, 0.2, 1]) * random.uniform(
            0.3, 1, 2
        )

    def centres(cells: int) -> NDArray:
        y = implied(np, trials, np.array([_sampled(s, output, cells) for s in shapes]), how)
        return y @ middles(cells) / y.sum(1).clip(1e-300)

    exact = centres(FINE_CELLS)
    return next((k for k in CELLS if np.abs(centres(k) - exact).max() <= CENTROID_ERROR), CELLS[-1])
