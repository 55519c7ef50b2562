"""Writes a rule base as a rule file, at some precision."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise, product

from lnn_hw.rulebases.dialects import Dialect, Span
from lnn_hw.rulebases.rulebase import (
    Condition,
    FuzzyRule,
    Membership,
    Polynomial,
    RuleBase,
    Variable,
)
from lnn_hw.rules import spelling
from lnn_hw.rules.limits import MAX_FIELD_BITS
from lnn_hw.rules.phrases import shape_text
from lnn_hw.rules.source import TranslatedText
from lnn_hw.rules.spelling import number
from lnn_hw.rules.structure import unused

MOST_CODES, MOST_OUTPUT_CODES = (1 << MAX_FIELD_BITS) - 2, 1 << 29

_NORMS: dict[str, Callable[[list[str]], str]] = {
    "min": lambda xs: f"min({', '.join(xs)})" if xs else "true",
    "max": lambda xs: f"max({', '.join(xs)})" if xs else "false",
    "product": lambda xs: f"({' and '.join(xs)})",
    "or": lambda xs: f"({' or '.join(xs)})",
    "bounded difference": lambda xs: f"at least {len(xs)} of ({', '.join(xs)})",
    "bounded sum": lambda xs: f"at least 1 of ({', '.join(xs)})",
}


@dataclass
class RuleBasePrecision:
    """The settings that decide how closely a translation follows its rule base.

    `steps` holds the greatest step of each variable, and `bits` is for the memberships. Some
    outputs' shapes are read at so many `samples`, which are the tool's own if it has as many. The
    outputs in `logarithmic` compute their strengths as logarithms.
    """

    steps: dict[str, Fraction]
    bits: int
    samples: dict[str, int] = field(default_factory=dict)
    logarithmic: set[str] = field(default_factory=set)


def translation(base: RuleBase, precision: RuleBasePrecision) -> TranslatedText:
    texts, places = zip(*_RuleTextWriter(base, precision).lines(), strict=True)
    return TranslatedText("\n".join(texts) + "\n", base.source.name, base.source, places)


def round_step(most: Fraction) -> Fraction:
    """The greatest step of 1, 2 or 5 times a power of ten, so that round readings have codes."""
    power = Fraction(10) ** math.floor(math.log10(most) - 1e-9)
    return max(k * power for k in (1, 2, 5, 10) if k * power <= most)


def reach(base: RuleBase, output: Variable) -> Span:
    """A range that holds the declared one, the default, and all that the rules can conclude."""
    if output.locked and (output.declared or output.memberships):
        return output.span
    spans = [output.span]
    if not output.memberships:
        inputs = {variable.name: variable for variable in base.inputs}
        spans = [_consequent_span(inputs, output, rule) for rule in base.rules_for(output)]
        if output.settings["total"] == "sum":
            zero = Fraction(0)
            lows, highs = (min(a, zero) for a, _ in spans), (max(b, zero) for _, b in spans)
            spans = [(sum(lows, zero), sum(highs, zero))]
    ends = [x for span in (*spans, output.declared or ()) for x in span]
    ends = [*ends, *([] if output.default is None else [output.default])] or [Fraction(0)]
    low, high = min(ends), max(ends)
    return low, high if low < high else low + 1


def _consequent_span(inputs: dict[str, Variable], output: Variable, rule: FuzzyRule) -> Span:
    polynomial, _ = output.terms[rule.term]
    assert not isinstance(polynomial, Membership)
    box = dict(_box(inputs, rule.condition)) if any(names for names, _ in polynomial) else {}
    low = high = Fraction(0)
    for names, c in polynomial:
        corners = product(*(box.get(name) or inputs[name].span for name in names))
        values = [c * math.prod(corner) for corner in corners]
        low, high = low + min(values), high + max(values)
    return low, high


def _box(inputs: dict[str, Variable], condition: Condition) -> Iterator[tuple[str, Span]]:
    """Spans of inputs outside which a condition is false."""
    if condition.negated:
        return
    if condition.norm in ("min", "product", "bounded difference"):
        for part in condition.parts:
            yield from _box(inputs, part)
    elif condition.test:
        name, term = condition.test
        low, high = inputs[name].span
        if corners := inputs[name].memberships[term].shape.corners():
            low = low if corners[0][1] else min(max(low, corners[0][0]), high)
            high = high if corners[-1][1] else max(min(high, corners[-1][0]), low)
        yield name, (low, high)


class _RuleTextWriter:
    """A writer of the lines of a rule base's translation."""

    def __init__(self, base: RuleBase, precision: RuleBasePrecision) -> None:
        self.base, self.precision = base, precision
        variables = [*base.inputs, *base.outputs]
        uses = Counter(_identifier(name) for v in variables for name in (v.name, *v.terms))
        self.names: dict[tuple[str, str], str] = {}
        taken = {v.name for v in variables} | {"true", "false"}
        for variable in variables:
            for term in variable.terms:
                name = _identifier(
                    term if uses[_identifier(term)] == 1 else f"{variable.name}_{term}"
                )
                taken.add(name := unused(name, taken))
                self.names[variable.name, term] = spelling.name(name)

    def lines(self) -> Iterator[tuple[str, int]]:
        """Each line with the place in the file that it comes from."""
        base = self.base
        for variable in base.inputs:
            yield f"input {self._declaration(variable, *self._input_grid(variable))}", variable.at
        for output in base.outputs:
            yield from ((line, output.at) for line in self._output(output))
        for is_input, variables in ((True, base.inputs), (False, base.outputs)):
            for v in variables:
                for term, membership in v.memberships.items():
                    name, text = self.names[v.name, term], shape_text(membership.shape)
                    member = f"{spelling.name(v.name)} is {text} bits {self.precision.bits}"
                    line = f"{name} = {member}" if is_input else f"term {name} = {text}"
                    yield line, v.terms[term][1]
        outputs = {output.name: output for output in base.outputs}
        for rule in base.rules:
            meaning, _ = outputs[rule.output].terms[rule.term]
            value = self.names[rule.output, rule.term]
            value = value if isinstance(meaning, Membership) else _sum(meaning)
            then = f"{spelling.name(rule.output)} is {value} weight {number(rule.weight)}"
            yield f"if {self._condition(rule.condition)} then {then}", rule.at

    def _condition(self, condition: Condition) -> str:
        negation = "not " if condition.negated else ""
        if condition.test:
            return negation + self.names[condition.test]
        operands = [self._condition(part) for part in condition.parts]
        return negation + _NORMS[condition.norm](operands)

    def _input_grid(self, variable: Variable) -> tuple[Span, Fraction]:
        step, (low, high) = round_step(self.precision.steps[variable.name]), variable.span
        # A term with no width is true on one reading alone, which must have a code.
        covers = (term.cover for term in variable.memberships.values())
        lines = [a for a, b in covers if low <= a == b <= high]
        while any(x % step for x in lines) and high - low < step * MOST_CODES:
            step = round_step(step / 2)
        if high - low >= step * MOST_CODES:
            raise self.base.source.error(
                variable.at,
                f"a term of '{variable.name}' is too narrow for its range, which would need over "
                f"{MAX_FIELD_BITS} bits. Widen the term, or narrow the range.",
            )
        first, last = _widened(variable.span, step)
        # A code beyond an end of the range must not fall off a vertical edge that stands there.
        shapes = (term.shape.corners() for term in variable.memberships.values())
        edges = [a[0] for corners in shapes for a, b in pairwise(corners) if a[0] == b[0]]
        if any(first < x <= low for x in edges):
            first += step
        if any(high <= x < last for x in edges):
            last -= step
        return (first, last), step

    def _output(self, output: Variable) -> list[str]:
        settings, (low, high) = dict(output.settings), reach(self.base, output)
        step = round_step(max(self.precision.steps[output.name], (high - low) / MOST_OUTPUT_CODES))
        span, default = _widened((low, high), step), output.default
        if default is None and (output.declared or output.memberships):
            default = sum(output.span, Fraction(0)) / 2
        if default is not None and (output.default is not None or 2 * default != sum(span)):
            settings["default"] = number(min(max(default, low), high))
        if output.memberships:
            ends, dialect = output.span, self.base.dialect
            if samples := self.precision.samples.get(output.name):
                settings["samples"] = str(samples)
                if samples == dialect.samples:
                    ends = dialect.ends(ends)
                else:
                    ends = Dialect("", samples, samples, Fraction(1, 2)).ends(ends)
            if ends != span:
                settings["range"] = " .. ".join(map(number, ends))
        if output.name in self.precision.logarithmic:
            epsilon = self.base.dialect.epsilon
            settings |= {"cutoff": number(epsilon)} if epsilon else {"strengths": "logarithmic"}
        how = ", ".join(f"{key} {value}" for key, value in settings.items())
        declaration = self._declaration(output, span, step)
        return [f"output {declaration}", f"infer {spelling.name(output.name)}: {how}"]

    def _declaration(self, variable: Variable, span: Span, step: Fraction) -> str:
        return "{}: {} .. {} step {}".format(
            spelling.name(variable.name), *map(number, (*span, step))
        )


def _widened(span: Span, step: Fraction) -> Span:
    return math.floor(span[0] / step) * step, math.ceil(span[1] / step) * step


def _sum(polynomial: Polynomial) -> str:
    terms = (" * ".join([number(c), *map(spelling.name, names)]) for names, c in polynomial)
    return " + ".join(terms) or "0"


def _identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)
