"""Samples the shapes of a Mamdani output, and defuzzifies what its rules imply."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.ops import Array
from lnn_hw.rules.elements import Inference
from lnn_hw.rules.fields import Field, values
from lnn_hw.rules.shapes import FAINTEST, Shape

# The error that sampling may cause in a centroid, as a share of the output's range.
CENTROID_ERROR = 0.003
CELLS = (*range(4, 129), *range(132, 257, 4), *range(288, 1025, 32))
FINE_CELLS = 4096
# The other methods give the middle of a cell, which is then within 0.2% of the range.
CELLS_TO_PICK_FROM = 256
TRIALS, MOST_SHAPES_TRIED = 96, 32

Span = tuple[Fraction, Fraction]


def universe(output: Field, how: Inference) -> Span:
    return how.range or (output.low, output.low + output.step * output.top)


def finest_cells(output: Field, how: Inference) -> tuple[Span, int]:
    """The span and the number of the finest cells in which an output's shapes are read.

    There is a cell around each declared sample, or else enough cells to stand for the continuum.
    """
    low, high = universe(output, how)
    half = (high - low) / (how.samples - 1) / 2 if how.samples else 0
    return (low - half, high + half), how.samples or FINE_CELLS


def cells_of(shapes: Iterable[Shape], output: Field, how: Inference) -> tuple[Span, int]:
    """The span and the number of the cells in whose middles the integer model reads shapes."""
    span, cells = finest_cells(output, how)
    if how.samples:
        return span, cells
    if how.method != "centroid":
        return span, CELLS_TO_PICK_FROM
    return span, fewest_cells(frozenset(shapes), span, how)


def middles(span: Span, cells: int) -> NDArray[np.float64]:
    width = (span[1] - span[0]) / cells
    return values(span[0] + width / 2, width, np.arange(cells))


@lru_cache(maxsize=256)
def sampled(shape: Shape, span: Span, cells: int) -> NDArray[np.float64]:
    return shape.truth(middles(span, cells))


def quantised(
    shape: Shape, span: Span, cells: int, bits: int, peaked: bool, floating: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A shape's samples as truth values. `floating` ones are mantissas, and come with exponents.

    If `peaked`, rounding does not widen the top of a smooth shape into a plateau.
    """
    exact = sampled(shape, span, cells)
    # The nudge keeps a truth of one from an exponent of its own.
    mantissas, powers = np.frexp(exact / (1 + 2.0**-50)) if floating else (exact, 0 * exact)
    samples, top = (mantissas * ((1 << bits) - 1)).round(), exact.argmax()
    if peaked and not shape.corners():
        samples -= (
            (exact < exact[top]) & (samples >= max(samples[top], 1)) & (powers == powers[top])
        )
    return tuple(map(int, samples)), tuple(map(int, -powers))


def preference(method: str, places: Array) -> Array | None:
    """For a method that takes one of the maxima, a key that is least for the one that it takes."""
    keys = {"smallest": places, "largest": -places}
    keys |= {"innermost": abs(places), "outermost": -abs(places)}
    return keys.get(method.removesuffix(" of maxima"))


def defuzzified(xp: ModuleType, heights: Array, places: Array, method: str) -> Array:
    """The place that a method finds in each row of heights, in floats. A centroid is smooth."""
    if method == "bisector":
        return places[(2 * heights.cumsum(-1) < heights.sum(-1)[..., None]).sum(-1)]
    if method != "centroid":
        heights = heights == xp.amax(heights, -1)[..., None]
        if (key := preference(method, places)) is not None:
            return places[xp.where(heights, key, math.inf).argmin(-1)]
        if method == "middle of first plateau":
            heights = heights & (((heights.cumsum(-1) > 0) & ~heights).cumsum(-1) == 0)
    return (heights * places).sum(-1) / (heights.sum(-1) + 0 * places[0]).clip(FAINTEST, None)


def implied(xp: ModuleType, strengths: Array, shapes: Array, how: Inference) -> Array:
    """The aggregated shape for each row of strengths, in floats. `xp` is `numpy` or `torch`."""
    strengths = strengths[..., None]
    rule_shapes = xp.minimum(strengths, shapes) if how.implication == "min" else strengths * shapes
    return aggregated(xp, rule_shapes, how.aggregation or "max", -2)


def aggregated(xp: ModuleType, truths: Array, aggregation: str, axis: int) -> Array:
    if aggregation == "max":
        return xp.amax(truths, axis)
    if aggregation == "or":
        return 1 - (1 - truths).prod(axis)
    return truths.sum(axis) if aggregation == "sum" else truths.sum(axis).clip(0, 1)


@lru_cache(maxsize=16)
def fewest_cells(shapes: frozenset[Shape], span: Span, how: Inference) -> int:
    """The fewest cells that keep a centroid within `CENTROID_ERROR` of a fine grid's.

    The shapes are tried alone and in pairs, both strongly and weakly implied. If no number of cells
    is enough, the greatest is returned.
    """
    random = np.random.default_rng(0)
    ordered = sorted(shapes, key=lambda shape: (shape.values, shape.kind))
    tried = ordered[:: math.ceil(len(shapes) / MOST_SHAPES_TRIED)]
    trials = np.zeros((TRIALS, len(tried)))
    for row in trials:
        scale = random.choice([0.02, 0.2, 1])
        row[random.choice(len(tried), 2)] = scale * random.uniform(0.3, 1, 2)

    def centres(cells: int, rows: slice) -> NDArray:
        y = implied(np, trials[rows], np.array([sampled(s, span, cells) for s in tried]), how)
        return defuzzified(np, y, middles((Fraction(0), Fraction(1)), cells), "centroid")

    def accurate(cells: int) -> bool:
        stages = slice(8), slice(8, None)
        return all(np.abs(centres(cells, k) - exact[k]).max() <= CENTROID_ERROR for k in stages)

    exact = centres(FINE_CELLS, slice(None))
    return next(filter(accurate, CELLS), CELLS[-1])
