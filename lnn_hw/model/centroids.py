"""Samples the shapes of a Mamdani output, in as few cells as keep its centroid accurate."""

import math
from fractions import Fraction
from functools import lru_cache
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.ops import Array
from lnn_hw.rules.fields import Field
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.theory import Inference

# Of the output's range.
CENTROID_ERROR = 0.003
CELLS = (*range(4, 129), *range(132, 257, 4), *range(288, 1025, 32))
FINE_CELLS = 4096
TRIALS, MOST_SHAPES_TRIED = 96, 32

Span = tuple[Fraction, Fraction]


def universe(output: Field, how: Inference) -> Span:
    return how.range or (output.low, output.low + output.step * output.top)


def middles(cells: int) -> NDArray[np.float64]:
    """The middles of equal cells from 0 to 1."""
    return (np.arange(cells) + 0.5) / cells


@lru_cache(maxsize=256)
def sampled(shape: Shape, span: Span, cells: int = FINE_CELLS) -> NDArray[np.float64]:
    return shape.truth(float(span[0]) + float(span[1] - span[0]) * middles(cells))


def implied(xp: ModuleType, strengths: Array, shapes: Array, how: Inference) -> Array:
    """In floats, the aggregated shape for each row of strengths. `xp` is `numpy` or `torch`."""
    strengths = strengths[..., None]
    each = xp.minimum(strengths, shapes) if how.implication == "min" else strengths * shapes
    return aggregated(xp, each, how.aggregation or "max", -2)


def aggregated(xp: ModuleType, truths: Array, aggregation: str, axis: int) -> Array:
    if aggregation == "max":
        return xp.amax(truths, axis)
    if aggregation == "or":
        return 1 - (1 - truths).prod(axis)
    return truths.sum(axis) if aggregation == "sum" else truths.sum(axis).clip(0, 1)


@lru_cache(maxsize=16)
def fewest_cells(shapes: frozenset[Shape], span: Span, how: Inference) -> int:
    """Tries the shapes alone and in pairs, strongly and weakly implied, against a fine grid."""
    random = np.random.default_rng(0)
    ordered = sorted(shapes, key=lambda shape: (shape.values, shape.kind))
    tried = ordered[:: math.ceil(len(shapes) / MOST_SHAPES_TRIED)]
    trials = np.zeros((TRIALS, len(tried)))
    for row in trials:
        scale = random.choice([0.02, 0.2, 1])
        row[random.choice(len(tried), 2)] = scale * random.uniform(0.3, 1, 2)

    def centres(cells: int, rows: slice) -> NDArray:
        y = implied(np, trials[rows], np.array([sampled(s, span, cells) for s in tried]), how)
        return y @ middles(cells) / y.sum(1).clip(1e-300)

    def accurate(cells: int) -> bool:
        stages = slice(8), slice(8, None)
        return all(np.abs(centres(cells, k) - exact[k]).max() <= CENTROID_ERROR for k in stages)

    exact = centres(FINE_CELLS, slice(None))
    return next(filter(accurate, CELLS), CELLS[-1])
