"""The membership functions of other tools, as shapes of the rule language."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import groupby, pairwise

from lnn_hw.rulebases.dialects import Span
from lnn_hw.rulebases.rulebase import Membership
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import SourceText
from lnn_hw.rules.spelling import shortest

# Our kind of shape for each function, and which of its parameters becomes each of our values.
IN_JFUZZYLOGIC = {
    "trian": ("triangle", "012"),
    "trape": ("trapezoid", "0123"),
    "gauss": ("gaussian", "01"),
    "gauss2": ("gaussian2", "0123"),
    "gbell": ("bell", "201"),
    "sigm": ("sigmoid", "10"),
    "dsigm": ("sigmoid_difference", "1032"),
}
IN_FUZZYLITE = {
    "triangle": ("triangle", "012"),
    "trapezoid": ("trapezoid", "0123"),
    "rectangle": ("trapezoid", "0011"),
    "ramp": ("ramp", "01"),
    "discrete": ("points", ""),
    "gaussian": ("gaussian", "01"),
    "gaussianproduct": ("gaussian2", "0123"),
    "bell": ("bell", "012"),
    "sigmoid": ("sigmoid", "01"),
    "sigmoiddifference": ("sigmoid_difference", "0132"),
    "sigmoidproduct": ("sigmoid_product", "0132"),
    "sshape": ("s_curve", "01"),
    "zshape": ("z_curve", "01"),
    "pishape": ("pi_curve", "0123"),
}
IN_MATLAB = {
    "trimf": ("triangle", "012"),
    "trapmf": ("trapezoid", "0123"),
    "linsmf": ("ramp", "01"),
    "linzmf": ("ramp", "10"),
    "gaussmf": ("gaussian", "10"),
    "gauss2mf": ("gaussian2", "1032"),
    "gbellmf": ("bell", "201"),
    "sigmf": ("sigmoid", "10"),
    "dsigmf": ("sigmoid_difference", "1032"),
    "psigmf": ("sigmoid_product", "1032"),
    "smf": ("s_curve", "01"),
    "zmf": ("z_curve", "01"),
    "pimf": ("pi_curve", "0123"),
}
IN_FUZZYLITE_FIS = {
    "rampmf": ("ramp", "01"),
    "rectmf": ("trapezoid", "0011"),
    "discretemf": ("points", ""),
}
_FUNCTIONS = {"points": ("points", ""), "singleton": ("triangle", "000")}
_FUNCTIONS |= IN_JFUZZYLOGIC | IN_FUZZYLITE | IN_MATLAB | IN_FUZZYLITE_FIS
# The values that the tools square, so that their sign does not matter.
_WIDTHS = {"gaussian": (1,), "gaussian2": (1, 3), "bell": (1,)}


def membership(source: SourceText, at: int, function: str, words: Sequence[str]) -> Membership:
    kind, order = _FUNCTIONS[function]
    if order:
        words = unpadded(source, at, words, int(max(order)) + 1)
    listed = [words[int(k)] for k in order] or list(words)
    if kind in ("triangle", "trapezoid") and any("inf" in word.lower() for word in listed):
        points = zip(listed, ["0", *["1"] * (len(listed) - 2), "0"], strict=True)
        kind, listed = "points", [x for p in points if "inf" not in p[0].lower() for x in p]
    values = [source.number(at, word) for word in listed]
    if kind == "ramp":
        ends = [(values[0], Fraction(0)), (values[1], Fraction(1))]
        # Where the ends meet, `linzmf` falls and the others rise.
        ends = sorted(ends[:: -1 if function == "linzmf" else 1], key=lambda end: end[0])
        kind, values = "points", [*ends[0], *ends[1]]
    values = [abs(x) if k in _WIDTHS.get(kind, ()) else x for k, x in enumerate(values)]
    shape = Shape(kind, tuple(values))
    if fault := shape.fault():
        raise source.error(at, fault)
    try:
        parameters = tuple(map(float, words))
    except ValueError:
        raise source.error(at, "a corner is not a number. Write one such as 2.5 or -Inf.") from None
    cover = _cover(shape)
    if function in ("discrete", "discretemf"):
        shape = _left_value_counts(shape)
    return Membership(function, parameters, shape, cover)


def unpadded(source: SourceText, at: int, words: Sequence[str], count: int) -> Sequence[str]:
    """The first `count` parameters of a term, without the zeros that MATLAB may pad with."""
    if len(words) < count or any(source.number(at, word) for word in words[count:]):
        raise source.error(at, f"this term has {len(words)} values. Give it {count}.")
    return words[:count]


def _cover(shape: Shape) -> Span:
    """The range that a shape covers, as jFuzzyLogic estimates it.

    An output's centre depends on that estimate.
    """
    if corners := shape.corners():
        return corners[0][0], corners[-1][0]
    odds = {"gaussian": 8, "gaussian2": 8, "sigmoid": 9, "sigmoid_difference": 9}
    low, high = shape.extent(math.exp(-odds[shape.kind]) if shape.kind in odds else 0.001)
    return shortest(low, (high - low) / 1e4), shortest(high, (high - low) / 1e4)


def _left_value_counts(shape: Shape) -> Shape:
    """A shape whose rising vertical edges have moved slightly to the right.

    On such an edge the tool takes the value to the left, and the rule language the top value.
    """
    corners = shape.corners()
    gaps = [b[0] - a[0] for a, b in pairwise(corners) if a[0] < b[0]]
    nudge, values = shortest(size := min(gaps, default=Fraction(1)) / 10**7, size / 2), []
    for x, group in groupby(corners, key=lambda corner: corner[0]):
        heights = [y for _, y in group]
        place = x + nudge if heights[0] < max(heights) else x
        values += [v for y in heights for v in (place, y)]
    return Shape("points", tuple(values))
