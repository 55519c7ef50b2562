"""A fuzzy rule base as one tool reads its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from lnn_hw.rulebases.dialects import Dialect, Span
from lnn_hw.rules.limits import MAX_NESTING
from lnn_hw.rules.shapes import Shape
from lnn_hw.rules.source import SourceText, suggestion

# A Sugeno consequent: the coefficient of each product of inputs.
Polynomial = tuple[tuple[tuple[str, ...], Fraction], ...]
# A term is narrow if more than so many would fit in its variable's range.
TERMS_ACROSS = 20


@dataclass(frozen=True)
class Membership:
    """A term's membership: the tool's `function` and `parameters`, and the `shape` they make.

    `cover` is the range that it gives a variable that declares none.
    """

    function: str
    parameters: tuple[float, ...]
    shape: Shape
    cover: Span


@dataclass
class Variable:
    """An input or an output of a rule base.

    `terms` holds each term with its place. The fields after it are an output's.
    `settings` are those of its `infer` line. A `locked` output is clamped to its range. `hold_at`
    is the place that asks it to keep its last value where no rule fires.
    """

    name: str
    at: int
    declared: Span | None = None
    terms: dict[str, tuple[Membership | Polynomial, int]] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    default: Fraction | None = None
    locked: bool = False
    hold_at: int | None = None

    @property
    def memberships(self) -> dict[str, Membership]:
        return {k: term for k, (term, _) in self.terms.items() if isinstance(term, Membership)}

    @property
    def span(self) -> Span:
        """The declared range, or else the one that the shapes cover, which may be empty."""
        ends = [end for term in self.memberships.values() for end in term.cover] or [Fraction(0)]
        return self.declared or (min(ends), max(ends))

    @property
    def scale(self) -> Fraction:
        """The size that precision is measured against: the range, or less if a term is narrow."""
        (low, high), covers = self.span, (term.cover for term in self.memberships.values())
        widths = (b - a for a, b in covers if a < b and a < high and low < b)
        return min([high - low, *(TERMS_ACROSS * width for width in widths)])


@dataclass(frozen=True)
class Condition:
    """A `test` of an input for a term, or else a `norm` of some `parts`, or the complement."""

    test: tuple[str, str] | None = None
    norm: str = ""
    parts: tuple["Condition", ...] = ()
    negated: bool = False
    depth: int = 0

    def __invert__(self) -> "Condition":
        return Condition(self.test, self.norm, self.parts, not self.negated, self.depth)


@dataclass(frozen=True)
class FuzzyRule:
    """A rule that concludes one term of one output, and its place in the file."""

    condition: Condition
    output: str
    term: str
    weight: Fraction
    at: int


@dataclass
class RuleBase:
    """The variables and rules of a file, as one dialect reads them.

    `choices` holds how the dialect reads each thing, by place, on which tools differ.
    """

    source: SourceText
    dialect: Dialect
    inputs: list[Variable]
    outputs: list[Variable]
    rules: list[FuzzyRule] = field(default_factory=list)
    choices: dict[tuple[int, str], object] = field(default_factory=dict)

    def rules_for(self, output: Variable) -> list[FuzzyRule]:
        return [rule for rule in self.rules if rule.output == output.name and rule.weight]

    def join(self, at: int, norm: str, parts: Sequence[Condition]) -> Condition:
        if len(parts) == 1:
            return parts[0]
        depth = 1 + max((part.depth for part in parts), default=0)
        if depth > MAX_NESTING:
            raise self.source.error(
                at, f"this rule nests deeper than the limit of {MAX_NESTING}. Split it."
            )
        return Condition(None, norm, tuple(parts), depth=depth)

    def conclude(
        self, at: int, condition: Condition, output: Variable, term: str, weight: Fraction
    ) -> None:
        if not 0 <= weight <= 1:
            raise self.source.error(at, "a weight cannot be over 1. Use one from 0 to 1.")
        self.rules.append(FuzzyRule(condition, output.name, term, weight, at))

    def validated(self) -> "RuleBase":
        names = set()
        for variable in (*self.inputs, *self.outputs):
            if variable.name in names:
                raise self.source.error(variable.at, "this is declared twice. Remove one.")
            names.add(variable.name)
        for variable in (*self.inputs, *(v for v in self.outputs if v.memberships or v.declared)):
            if variable.span[0] >= variable.span[1]:
                raise self.source.error(
                    variable.at, f"'{variable.name}' has no range, or an empty one. Give it one."
                )
        for output in self.outputs:
            if 0 < len(output.memberships) < len(output.terms):
                raise self.source.error(
                    output.at, f"'{output.name}' mixes shapes with numbers. Use one kind."
                )
        return self


def supported(source: SourceText, at: int, what: str, word: str, known: Mapping[str, Any]) -> Any:
    """The meaning of a word in any letter case, or its refusal by name."""
    if word.lower() not in known:
        remedy = f"Use one of {', '.join(known)}."
        raise source.error(at, f"the {what} '{word[:40]}' is not supported. {remedy}")
    return known[word.lower()]


def find(source: SourceText, at: int, what: str, word: str, names: Sequence[str] | dict) -> str:
    """The declared name that a word stands for, in any letter case."""
    if word in names:
        return str(word)
    for name in names:
        if name.lower() == word.lower():
            return name
    raise source.error(
        at, f"no {what} is called '{word[:40]}'. {suggestion(word, names, 'Declare it first.')}"
    )
