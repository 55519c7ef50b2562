"""A fuzzy rule base of another tool, and its translation into a rule file."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from lnn_hw.rules import spelling
from lnn_hw.rules.limits import MAX_NESTING, MAX_TRUTH_BITS
from lnn_hw.rules.printer import shape_text
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import Source, Translation, suggestion
from lnn_hw.rules.spelling import number
from lnn_hw.rules.structure import unused

Span = tuple[Fraction, Fraction]
# A shape, or a Sugeno consequent: a coefficient for each input, if any, and then a constant.
Term = Shape | tuple[Fraction, ...]

# The least number of codes over an input's range, over its steepest edge, and over an output's.
INPUT_CODES, EDGE_CODES, OUTPUT_CODES, LINEAR_OUTPUT_CODES = 1000, 200, 800, 1600
MOST_CODES = 1 << 15

_NORMS: dict[str, Callable[[list[str]], str]] = {
    "min": lambda xs: f"min({', '.join(xs)})",
    "max": lambda xs: f"max({', '.join(xs)})",
    "product": lambda xs: f"({' and '.join(xs)})",
    "or": lambda xs: f"({' or '.join(xs)})",
    "bounded difference": lambda xs: f"at least {len(xs)} of ({', '.join(xs)})",
    "bounded sum": lambda xs: f"at least 1 of ({', '.join(xs)})",
}


@dataclass
class Variable:
    """`terms` holds each term with its place. `settings` are those of an output's `infer` line."""

    name: str
    at: int
    span: Span | None = None
    terms: dict[str, tuple[Term, int]] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    default: Fraction | None = None


@dataclass(frozen=True)
class Condition:
    """Its text. It is false wherever an input is outside its span in `box`."""

    text: str
    box: dict[str, Span] = field(default_factory=dict)
    depth: int = 0

    def __invert__(self) -> "Condition":
        return Condition(f"not {self.text}".removeprefix("not not "), {}, self.depth)


class RuleBase:
    """Give it the variables with all their terms, and then the rules."""

    def __init__(self, source: Source, inputs: list[Variable], outputs: list[Variable]) -> None:
        self.source, self.inputs, self.outputs = source, inputs, outputs
        self.spans = {v.name: self._span(v) for v in inputs}
        self.rules: list[tuple[str, int]] = []
        self.reach: dict[str, list[Span]] = {output.name: [] for output in outputs}
        variables = [*inputs, *outputs]
        uses = Counter(_plain(name) for v in variables for name in (v.name, *v.terms))
        self.names: dict[tuple[str, str], str] = {}
        taken = {v.name for v in variables} | {"true", "false"}
        for variable in variables:
            for term in variable.terms:
                name = _plain(term if uses[_plain(term)] == 1 else f"{variable.name}_{term}")
                taken.add(name := unused(name, taken))
                self.names[variable.name, term] = spelling.name(name)

    def test(self, variable: Variable, term: str) -> Condition:
        shape, _ = variable.terms[term]
        assert isinstance(shape, Shape)
        (low, high), corners = self.spans[variable.name], shape.corners()
        if corners:
            low = low if corners[0][1] else min(max(low, corners[0][0]), high)
            high = high if corners[-1][1] else max(min(high, corners[-1][0]), low)
        return Condition(self.names[variable.name, term], {variable.name: (low, high)})

    def join(self, at: int, norm: str, parts: Sequence[Condition]) -> Condition:
        if len(parts) == 1:
            return parts[0]
        depth = 1 + max(part.depth for part in parts)
        if depth > MAX_NESTING:
            raise self.source.error(
                at, f"this rule nests deeper than the limit of {MAX_NESTING}. Split it."
            )
        conjunctive = norm in ("min", "product", "bounded difference")
        box = {name: span for part in parts for name, span in part.box.items() if conjunctive}
        return Condition(_NORMS[norm]([part.text for part in parts]), box, depth)

    def conclude(
        self, at: int, condition: Condition, output: Variable, term: str, weight: Fraction
    ) -> None:
        value, where = output.terms[term]
        if isinstance(value, Shape):
            result = self.names[output.name, term]
        else:
            if len(value) not in (1, len(self.inputs) + 1):
                raise self.source.error(
                    where, "this term needs a coefficient for each input and a constant. Add them."
                )
            slopes = [(c, v.name) for c, v in zip(value[:-1], self.inputs, strict=False) if c]
            terms = [f"{number(c)} * {spelling.name(name)}" for c, name in slopes]
            result = " + ".join([*terms, number(value[-1])])
            ends = [[c * x for x in condition.box.get(k, self.spans[k])] for c, k in slopes]
            least, most = sum(min(pair) for pair in ends), sum(max(pair) for pair in ends)
            self.reach[output.name].append((value[-1] + least, value[-1] + most))
        then = f"{spelling.name(output.name)} is {result} weight {number(weight)}"
        self.rules.append((f"if {condition.text} then {then}", at))

    def translation(self) -> Translation:
        lines = [(f"input {self._declaration(v, *self._input_grid(v))}", v.at) for v in self.inputs]
        for output in self.outputs:
            lines += [(line, output.at) for line in self._output(output)]
        curved = any(not shape.corners() for v in self.inputs for shape in _shapes(v))
        bits = f" bits {MAX_TRUTH_BITS}" if curved else ""
        for is_input, variables in ((True, self.inputs), (False, self.outputs)):
            for v in variables:
                for term, (shape, at) in v.terms.items():
                    if isinstance(shape, Shape):
                        name, text = self.names[v.name, term], shape_text(shape)
                        member = f"{name} = {spelling.name(v.name)} is {text}{bits}"
                        lines.append((member if is_input else f"term {name} = {text}", at))
        texts, places = zip(*lines, *self.rules, strict=True)
        return Translation("\n".join(texts) + "\n", self.source.name, self.source, places)

    def _span(self, variable: Variable) -> Span:
        """The declared range, or else the one that the terms cover."""
        ends: list[Fraction] = []
        for shape in _shapes(variable):
            if corners := shape.corners():
                ends += [corners[0][0], corners[-1][0]]
            else:
                ends += [spelling.shortest(x, abs(x) / 100) for x in shape.extent(0.001)]
        low, high = variable.span or (
            min(ends, default=Fraction(0)),
            max(ends, default=Fraction(0)),
        )
        if low >= high:
            raise self.source.error(
                variable.at, f"'{variable.name}' has no range, or an empty one. Give it one."
            )
        return low, high

    def _input_grid(self, variable: Variable) -> tuple[Span, Fraction]:
        low, high = self.spans[variable.name]
        widths = [w for shape in _shapes(variable) for w in shape.edge_widths(low, high)]
        step = min([(high - low) / INPUT_CODES, *(width / EDGE_CODES for width in widths)])
        return (low, high), max(step, (high - low) / MOST_CODES)

    def _output(self, output: Variable) -> list[str]:
        settings, reach = dict(output.settings), self.reach[output.name]
        if shaped := bool(_shapes(output)):
            reach = [self._span(output)]
        elif settings.get("total") == "sum":
            zero = Fraction(0)
            reach = [
                (
                    sum((a for a, _ in reach if a < 0), zero),
                    sum((b for _, b in reach if b > 0), zero),
                )
            ]
        ends = [x for span in (*reach, output.span or ()) for x in span] or [Fraction(0)]
        if output.default is not None:
            ends.append(output.default)
            settings["default"] = number(output.default)
        low, high = min(ends), max(ends) + (min(ends) == max(ends))
        linear = any(isinstance(t, tuple) and any(t[:-1]) for t, _ in output.terms.values())
        size = reach[0][1] - reach[0][0] if shaped else high - low
        step = max(
            size / (LINEAR_OUTPUT_CODES if linear else OUTPUT_CODES), (high - low) / MOST_CODES
        )
        if shaped and _rounded((low, high), step)[:2] != reach[0]:
            settings["range"] = " .. ".join(map(number, reach[0]))
        how = ", ".join(f"{key} {value}" for key, value in settings.items())
        declaration = self._declaration(output, (low, high), step)
        return [f"output {declaration}", f"infer {spelling.name(output.name)}: {how}"]

    def _declaration(self, variable: Variable, span: Span, step: Fraction) -> str:
        return "{}: {} .. {} step {}".format(
            spelling.name(variable.name), *map(number, _rounded(span, step))
        )


def _rounded(span: Span, most: Fraction) -> tuple[Fraction, Fraction, Fraction]:
    """A range widened to a round step, so that round readings have exact codes."""
    power = Fraction(10) ** math.floor(math.log10(most) - 1e-9)
    step = max(k * power for k in (1, 2, 5, 10) if k * power <= most)
    return math.floor(span[0] / step) * step, math.ceil(span[1] / step) * step, step


def _shapes(variable: Variable) -> list[Shape]:
    return [term for term, _ in variable.terms.values() if isinstance(term, Shape)]


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)


def make_term(source: Source, at: int, kind: str, order: str, words: Sequence[str]) -> Term:
    """A term from its parameters as another tool lists them.

    `kind` is one of ours, or `constant`, `linear` or `ramp`. `order` tells which
    parameter becomes each of ours, and is empty if there may be any number.
    """
    if order and len(words) != int(max(order)) + 1:
        raise source.error(at, f"this term has {len(words)} values. Give it {int(max(order)) + 1}.")
    words = [words[int(k)] for k in order] or words
    if kind in ("triangle", "trapezoid") and any("inf" in word.lower() for word in words):
        heights = ["0", *["1"] * (len(words) - 2), "0"]
        points = zip(words, heights, strict=True)
        kind, words = (
            "points",
            [x for point in points if "inf" not in point[0].lower() for x in point],
        )
    values = tuple(source.number(at, word) for word in words)
    if kind in ("constant", "linear") and values:
        return values
    if kind == "ramp":
        kind, values = (
            "points",
            sum(sorted([(values[0], Fraction(0)), (values[1], Fraction(1))]), ()),
        )
    ours: Any = "points" if kind == "linear" else kind
    shape = Shape(ours, values)
    if fault := shape.fault():
        raise source.error(at, fault)
    return shape


def supported(source: Source, at: int, what: str, word: str, known: dict[str, Any]) -> Any:
    """The meaning of a word in any letter case, or its refusal by name."""
    if word.lower() not in known:
        remedy = f"Use one of {', '.join(known)}."
        raise source.error(at, f"the {what} '{word[:40]}' is not supported. {remedy}")
    return known[word.lower()]


def find(source: Source, at: int, what: str, word: str, names: Sequence[str] | dict) -> str:
    """The declared name that a word stands for, in any letter case."""
    if word in names:
        return word
    for name in names:
        if name.lower() == word.lower():
            return name
    raise source.error(
        at, f"no {what} is called '{word[:40]}'. {suggestion(word, names, 'Declare it first.')}"
    )
