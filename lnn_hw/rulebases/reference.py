"""Computes the answers of a rule base's own tool, in floating point.

It reads the file's functions and parameters, and shares no formula with the rule language, so that
it can show a mistake in the translation.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.rulebases.dialects import FUZZYLITE, OCTAVE
from lnn_hw.rulebases.rulebase import Condition, Membership, RuleBase, Variable
from lnn_hw.rules.shapes import FAINTEST

BLOCK = 512


def _up(x: NDArray, a: float, b: float) -> NDArray:
    return np.where((x >= b) | (a == -np.inf), 1.0, np.where(x <= a, 0.0, (x - a) / (b - a)))


def _trapezoid(x: NDArray, a: float, b: float, c: float, d: float) -> NDArray:
    return np.minimum(_up(x, a, b), _up(-x, -d, -c))


def _ramp(x: NDArray, a: float, b: float) -> NDArray:
    return _up(x, a, b) if a <= b else _up(-x, -a, -b)


def _s(x: NDArray, a: float, b: float) -> NDArray:
    if a >= b:
        return 1.0 * (x >= (a + b) / 2)
    return np.where(x <= (a + b) / 2, 2 * _up(x, a, b) ** 2, 1 - 2 * _up(-x, -b, -a) ** 2)


def _pi(x: NDArray, a: float, b: float, c: float, d: float) -> NDArray:
    return _s(x, a, b) * _s(-x, -d, -c)


def _gauss(x: NDArray, mean: float, sigma: float) -> NDArray:
    return np.exp(-((x - mean) ** 2) / (2 * sigma**2))


def _gauss2(x: NDArray, c1: float, s1: float, c2: float, s2: float) -> NDArray:
    return np.where(x < c1, _gauss(x, c1, s1), 1) * np.where(x > c2, _gauss(x, c2, s2), 1)


def _bell(x: NDArray, a: float, b: float, c: float) -> NDArray:
    return 1 / (1 + np.abs((x - c) / a) ** (2 * b))


def _sigm(x: NDArray, a: float, c: float) -> NDArray:
    return 1 / (1 + np.exp(-a * (x - c)))


def _lines(x: NDArray, *points: float, side: Any = "left") -> NDArray:
    """Interpolates between points. On a vertical edge it takes the value on one `side`."""
    xs, ys = np.array(points[::2]), np.array(points[1::2])
    after = np.searchsorted(xs, x, side)
    a, b = (after - 1).clip(0), after.clip(None, len(xs) - 1)
    return np.where(a == b, ys[a], ys[a] + (ys[b] - ys[a]) * ((x - xs[a]) / (xs[b] - xs[a])))


_SPELLINGS: dict[str, Any] = {
    "singleton": lambda x, a: 1.0 * (x == a),
    "points": lambda x, *points: np.maximum(_lines(x, *points), _lines(x, *points, side="right")),
    "discrete discretemf": _lines,
    "trimf trian triangle": lambda x, a, b, c: _trapezoid(x, a, b, b, c),
    "trapmf trape trapezoid": _trapezoid,
    "rectmf rectangle": lambda x, a, b: 1.0 * ((a <= x) & (x <= b)),
    "rampmf ramp linsmf": _ramp,
    "linzmf": lambda x, a, b: _ramp(-x, -b, -a),
    "gauss gaussian": _gauss,
    "gaussmf": lambda x, sigma, c: _gauss(x, c, sigma),
    "gauss2 gaussianproduct": _gauss2,
    "gauss2mf": lambda x, s1, c1, s2, c2: _gauss2(x, c1, s1, c2, s2),
    "gbellmf gbell": _bell,
    "bell": lambda x, centre, width, slope: _bell(x, width, slope, centre),
    "sigmf sigm": _sigm,
    "sigmoid": lambda x, inflection, slope: _sigm(x, slope, inflection),
    "dsigmf": lambda x, a1, c1, a2, c2: abs(_sigm(x, a1, c1) - _sigm(x, a2, c2)),
    "dsigm": lambda x, a1, c1, a2, c2: (_sigm(x, a1, c1) - _sigm(x, a2, c2)).clip(0),
    "sigmoiddifference": lambda x, c1, a1, a2, c2: abs(_sigm(x, a1, c1) - _sigm(x, a2, c2)),
    "psigmf": lambda x, a1, c1, a2, c2: _sigm(x, a1, c1) * _sigm(x, a2, c2),
    "sigmoidproduct": lambda x, c1, a1, a2, c2: _sigm(x, a1, c1) * _sigm(x, a2, c2),
    "smf sshape": _s,
    "zmf zshape": lambda x, a, b: _s(-x, -b, -a),
    "pimf pishape": _pi,
}
_FORMULAS = {name: formula for names, formula in _SPELLINGS.items() for name in names.split()}
_NORMS: dict[str, Callable[[Any, Any], Any]] = {
    "min": np.minimum,
    "product": np.multiply,
    "bounded difference": lambda a, b: np.maximum(a + b - 1, 0),
    "max": np.maximum,
    "or": lambda a, b: a + b - a * b,
    "bounded sum": lambda a, b: np.minimum(a + b, 1),
    "sum": np.add,
}


def answers(
    base: RuleBase, output: Variable, readings: NDArray, places: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """For each row, the answer or NaN where no rule fires, and how strong the strongest rule is.

    Shapes are read where the tool reads them, unless other `places` are given.
    """
    blocks = np.array_split(readings, len(readings) // BLOCK + 1)
    with np.errstate(all="ignore"):
        conclude = _mamdani(base, output, places) if output.memberships else _sugeno(output)
        results = []
        for block in blocks:
            columns = {v.name: column for v, column in zip(base.inputs, block.T, strict=True)}
            fired = _fired(base, output, columns)
            strengths = (strength for group in fired.values() for strength in group)
            strongest = reduce(np.maximum, strengths, np.zeros(len(block)))
            results.append(np.where(strongest > 0, (conclude(fired, columns), strongest), np.nan))
    answer, strongest = np.concatenate(results, 1)
    return answer.clip(*map(float, output.span)) if output.locked else answer, strongest


def _truth(term: Membership, x: NDArray) -> NDArray:
    return _FORMULAS[term.function](x, *term.parameters)


def _fired(base: RuleBase, output: Variable, columns: dict[str, NDArray]) -> dict[Any, list]:
    """The strengths of the rules that conclude each term."""
    terms = {variable.name: variable.memberships for variable in base.inputs}
    rows = len(next(iter(columns.values())))
    tested = cache(lambda name, term: _truth(terms[name][term], columns[name]))

    def truth(condition: Condition) -> NDArray:
        if condition.test:
            value = tested(*condition.test)
        elif condition.parts:
            value = reduce(_NORMS[condition.norm], map(truth, condition.parts))
        else:
            value = np.full(rows, 1.0 if condition.norm == "min" else 0.0)
        return 1 - value if condition.negated else value

    fired, faintest = defaultdict(list), float(base.dialect.epsilon) or FAINTEST
    for rule in base.rules_for(output):
        strength = truth(rule.condition) * float(rule.weight)
        fired[output.terms[rule.term][0]].append(np.where(strength < faintest, 0, strength))
    return fired


def _sugeno(output: Variable) -> Callable[[dict, dict], NDArray]:
    def conclude(fired: dict, columns: dict[str, NDArray]) -> NDArray:
        total = weights = 0 * next(iter(columns.values()))
        for polynomial, strengths in fired.items():
            weight = reduce(_NORMS[output.settings["aggregation"]], strengths)
            terms = (float(c) * np.prod([columns[k] for k in names], 0) for names, c in polynomial)
            total, weights = total + weight * sum(terms), weights + weight
        return total if output.settings["total"] == "sum" else total / weights

    return conclude


def _mamdani(
    base: RuleBase, output: Variable, others: NDArray | None
) -> Callable[[dict, dict], NDArray]:
    dialect, settings, (first, last) = base.dialect, output.settings, base.dialect.ends(output.span)
    width = (last - first) / (dialect.samples - 1)
    x = (
        np.array([float(first + k * width) for k in range(dialect.samples)])
        if others is None
        else others
    )
    imply, join = _NORMS[settings.get("implication", "min")], _NORMS[settings["aggregation"]]
    # Two samples that straddle the peak of a triangle tie, whatever their last digits say.
    straight = all(term.shape.corners() for term in output.memberships.values())
    noise, method = 1e-12 if straight and join is np.maximum else 0.0, settings["method"]
    sampled = cache(lambda term: _truth(term, x))

    def conclude(fired: dict, columns: dict[str, NDArray]) -> NDArray:
        y = np.zeros((len(next(iter(columns.values()))), len(x)))
        for term, strengths in fired.items():
            shape = sampled(term)
            inside = np.flatnonzero(shape)
            cells = slice(inside.min(initial=len(x)), inside.max(initial=0) + 1)
            for strength in [reduce(join, strengths)] if join is np.maximum else strengths:
                rows = np.flatnonzero(strength)
                y[rows, cells] = join(y[rows, cells], imply(strength[rows, None], shape[cells]))
        if method == "centroid":
            # Octave integrates by trapezoids.
            y[:, [0, -1]] /= 2 if dialect is OCTAVE and others is None else 1
            result = y @ x / y.sum(1)
        elif method == "bisector":
            result = _bisector(x, y, at_edges=dialect is FUZZYLITE and others is None)
        elif dialect is FUZZYLITE:
            result = _scanned(x, y, method, float(dialect.epsilon))
        else:
            result = _of_maxima(x, y >= y.max(1, keepdims=True) * (1 - noise), method)
        return np.where(y.any(1), result, np.nan)

    return conclude


def _bisector(x: NDArray, y: NDArray, at_edges: bool) -> NDArray:
    """The sample that halves each row's area, or `at_edges` the nearer end of its cell."""
    areas, rows = y.cumsum(1), np.arange(len(y))
    cell = (areas >= areas[:, -1:] / 2).argmax(1)
    is_late = 2 * areas[rows, cell] - y[rows, cell] <= areas[:, -1]
    return x[cell] + (is_late - 0.5) * (x[1] - x[0]) if at_edges else x[cell]


def _of_maxima(x: NDArray, highest: NDArray, method: str) -> NDArray:
    if method == "mean of maxima":
        return highest @ x / highest.sum(1)
    worth = {"smallest": -x, "largest": x, "innermost": -abs(x), "outermost": abs(x)}
    return x[np.where(highest, worth[method.split()[0]], -np.inf).argmax(1)]


def _scanned(x: NDArray, y: NDArray, method: str, epsilon: float) -> NDArray:
    """fuzzylite's maxima, which it finds in one pass from the left."""
    top, start, end = np.full((3, len(y)), -1.0)
    on_plateau = np.zeros(len(y), bool)
    for place, heights in zip(x, y.T, strict=True):
        level = heights > top - epsilon
        new = level if method == "largest of maxima" else heights >= top + epsilon
        on_plateau = new | (on_plateau & level)
        top[new], start[new], end[on_plateau] = heights[new], place, place
    return (start + end) / 2 if method == "middle of first plateau" else start
