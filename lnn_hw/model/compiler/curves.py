"""Fits tables with interpolation to smooth functions of one signal."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.fuzzy import Curve
from lnn_hw.rules.fields import values
from lnn_hw.rules.shapes import Shape

KNOTS = (64, 128, 256, 512, 1024, 2048, 4096)
PROBES = 1 << 14


def membership_curve(q: Quantities, name: str, source: Scaled, shape: Shape, bits: int) -> Curve:
    true, (least, most) = (1 << bits) - 1, q.range(source.name)
    ends = sorted((Fraction(x) - source.offset) / source.step for x in shape.extent(0.25 / true))
    low, high = (min(max(x, least), most) for x in (math.floor(ends[0]), math.ceil(ends[1])))
    return truth_curve(name, source.name, partial(truths, shape, source), low, high, bits)


def truth_curve(
    name: str, source: str, truth: Callable[[NDArray], NDArray], low: int, high: int, bits: int
) -> Curve:
    """A curve that follows a truth function from the code `low` to the code `high`.

    The error that it aims for is a step and a half, plus a share of the truth that shrinks with
    more `bits`.
    """
    true, share = (1 << bits) - 1, 2 ** -(8 + bits / 3)
    return fitted(
        name, source, lambda k: true * truth(k), (low, high), bits, lambda y: 1.5 + share * y
    )[0]


def fitted(
    name: str,
    source: str,
    function: Callable[[NDArray], NDArray],
    span: tuple[int, int],
    bits: int,
    allowed: Callable[[NDArray], NDArray],
) -> tuple[Curve, float]:
    """The curve of fewest knots that is within the error `allowed` at each height.

    If none is, the finest curve is returned. The second result is the curve's worst error, as a
    multiple of what is allowed.
    """
    low, high = span
    probes = np.unique(np.linspace(low, high, PROBES).round())
    exact = function(probes)
    for knots in KNOTS:
        stride = max(0, math.ceil(math.log2(max(high - low, 1) / knots)))
        shift = max(0, stride - max(8, bits - 4))
        first = low >> shift << shift
        places = first + (np.arange(-((first - high) >> stride) + 1) << stride)
        heights = function(places).round()
        worst = (abs(np.interp(probes, places, heights) - exact) / allowed(exact)).max()
        if worst <= 1:
            break
    table = tuple(map(int, heights))
    return Curve(name, source, shift, first >> shift, stride - shift, table, bits), float(worst)


def truths(shape: Shape, source: Scaled, codes: NDArray) -> NDArray[np.float64]:
    return shape.truth(values(source.offset, source.step, codes))
