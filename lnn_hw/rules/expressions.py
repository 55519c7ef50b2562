"""Turns the syntax trees of conditions and arithmetic into signals and quantities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, cast

from lark import Token, Transformer_NonRecursive, Tree, v_args
from lark.exceptions import VisitError

from lnn_hw.rules import calls, timing
from lnn_hw.rules.calls import FeatureArgument
from lnn_hw.rules.comparisons import check_crisp, check_time, compared, spread_of
from lnn_hw.rules.dimensions import JOINS
from lnn_hw.rules.elements import (
    DEFAULT_MEMBER_BITS,
    DEFAULT_TRUTH_BITS,
    AnySignal,
    Arithmetic,
    Concept,
    Extremum,
    Gate,
    Latch,
    Lately,
    Previous,
    Quantity,
    ShapeMembership,
)
from lnn_hw.rules.features import FEATURES, Band, Order
from lnn_hw.rules.fields import BIT_WORDS, Field
from lnn_hw.rules.limits import (
    MAX_CONSTANT_BITS,
    MAX_DURATION,
    MAX_MEMBER_BITS,
    MAX_TRUTH_BITS,
)
from lnn_hw.rules.scope import Scope, Value
from lnn_hw.rules.shapes import PARAMETERS, Shape
from lnn_hw.rules.source import listing, suggestion
from lnn_hw.rules.syntax import SyntaxNode, name_of, place
from lnn_hw.rules.terms import ONE, terms_of
from lnn_hw.rules.theory import FORMAT
from lnn_hw.rules.timing import Measure
from lnn_hw.rules.units import HERTZ

# These take several values, or else one value and a length.
_JOINS = ("mean", "sum", "min", "max", "any", "all")
_UNARY = ("abs", "starts", "ends", "previous")
_FOLDS: dict[str, Callable[[Sequence[Fraction]], Any]] = {
    "+": sum,
    "-": lambda xs: xs[0] - sum(xs[1:]),
    "*": math.prod,
    "/": lambda xs: xs[0] / xs[1],
    "neg": lambda xs: -xs[0],
    "abs": lambda xs: abs(xs[0]),
    "min": min,
    "max": max,
}
_MOST_FACTORS = 64


def evaluate(scope: Scope, tree: SyntaxNode) -> Value:
    try:
        return _ExpressionMeaning(scope).transform(cast(Tree, tree))
    except VisitError as error:
        raise error.orig_exc from None


def comparator(token: str) -> Any:
    return {"≤": "<=", "≥": ">="}.get(token, str(token))


class _Arguments(NamedTuple):
    """The values in a call's parentheses, and the length after any `over`."""

    values: list[Any]
    over: SyntaxNode | None


@v_args(inline=True)
class _ExpressionMeaning(Transformer_NonRecursive):
    """A transformer from an expression's syntax tree to its `Value`.

    It has a method for each rule of the grammar, which takes the meanings of that rule's parts.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__(visit_tokens=False)
        self.scope, self.source = scope, scope.source

    def constant(self, token: Token) -> Value:
        return Value(self.source.number(place(token), token), place(token))

    def measure(self, number: Token, unit: Token) -> Value:
        return Value(timing.measure(self.source, self.scope.rate, number, unit), place(number))

    def enclosed(self, value: Value) -> Value:
        return replace(value, joined="")

    def band(self, low: Value, high: Value) -> FeatureArgument:
        return FeatureArgument(Band, (low, high))

    def order(self, value: Value) -> FeatureArgument:
        return FeatureArgument(Order, (value,))

    def reference(self, token: Token) -> Value:
        return self.scope.lookup(place(token), name_of(self.source, token))

    def arguments(self, *children: Any) -> _Arguments:
        return _Arguments(list(children[:-1]), children[-1])

    def implication(self, premise: Value, result: Value) -> Value:
        return self._gate("or", [self._not(premise), result])

    def latch(self, start: Value, stop: Value) -> Value:
        self._check_grouped(start, "until", "(a {0} b) until c", "a {0} (b until c)")
        self._check_grouped(stop, "until", "a until (b {0} c)", "(a until b) {0} c")
        return self._signal(start.at, Latch(*map(self.scope.truth, (start, stop))), "until")

    def lasting(self, value: Value, length: SyntaxNode) -> Value:
        duration = " ".join(length.children)
        self._check_grouped(
            value, "for", f"(a {{0}} b) for {duration}", f"a {{0}} (b for {duration})"
        )
        literal, last = self.scope.truth(value), length.children[-1]
        if last.startswith("decision"):
            number = length.children[0]
            count = self.source.whole(place(number), number, "this count", 1, MAX_DURATION)
            return self._signal(value.at, Lately("decisions", literal, count), "for")
        if timing.counts_events(length):
            return self._window(value.at, "all", value, length)
        calls.check_samples(self.scope, literal, length)
        count = timing.samples(self.source, self.scope.rate, length, MAX_DURATION)
        return self._signal(value.at, Lately("for", literal, count), "for")

    def earlier(self, value: Value, negated: Token, word: Token) -> Value:
        if not isinstance(value.meaning, Field) or not value.meaning.labels:
            raise self.scope.error(
                value.at,
                "'was' needs an output with labels. "
                "Write previous(y) for a numeric output, or 'x ago 1' for anything else.",
            )
        holds = self._labelled(value.at, value.meaning, word)
        return self._not(holds) if negated else holds

    def disjunction(self, *values: Value) -> Value:
        return replace(self._gate("or", values), joined="or")

    def exclusive(self, *values: Value) -> Value:
        return replace(reduce(lambda a, b: self._gate("xor", [a, b]), values), joined="xor")

    def conjunction(self, *values: Value) -> Value:
        return self._gate("and", values)

    def negation(self, *children: Any) -> Value:
        literal = self.scope.truth(children[-1])
        return Value(literal if len(children) % 2 else ~literal, place(children[0]))

    def count(self, word: Token, number: Token, arguments: _Arguments) -> Value:
        if arguments.over:
            raise self.scope.error(place(word), "'of' takes no window. Write 'sum(a over 8) >= 2'.")
        k = self.source.whole(place(number), number, "this count", 0, len(arguments.values))
        literals = tuple(map(self.scope.truth, self._only_values(arguments)))

        def at_least(count: int) -> Value:
            return self._signal(place(word), Gate("at least", literals, count), f"at least {count}")

        if word == "exactly":
            return self._gate("and", [at_least(k), self._not(at_least(k + 1))])
        return at_least(k) if word.endswith("least") else self._not(at_least(k + 1))

    def comparison(self, left: Value, op: str, right: Value, *softness: Any) -> Value:
        check_time(self.scope, left, right)
        check_time(self.scope, right, left)
        return self._comparison(left, op, right, *softness)

    def _comparison(self, left: Value, op: str, right: Value, *softness: Any) -> Value:
        a, b, relation = (
            compared(self.scope, left, right),
            compared(self.scope, right, left),
            comparator(op),
        )
        a, b = self.scope.dimensions.compared(left.at, a, b, soft=bool(softness[0]))
        if isinstance(a, Fraction) and not isinstance(b, Fraction):
            a, b, relation = b, a, relation.translate(str.maketrans("<>", "><"))
        if not isinstance(b, Fraction):
            a, b = Arithmetic("-", (a, b)), Fraction(0)
        spread = spread_of(self.scope, softness[0], Value(a, left.at))
        bits = self._bits(softness[1], DEFAULT_TRUTH_BITS)
        concept = Concept(a, relation, b, spread, bits)
        side = "high" if relation[0] == ">" else "low"
        return self._signal(left.at, concept, f"{a} {side}" if isinstance(a, str) else side)

    def interval(self, value: Value, low: Value, high: Value, *softness: Any) -> Value:
        for end in (low, high):
            check_time(self.scope, end, value)
        return self._interval(value, low, high, *softness)

    def _interval(self, value: Value, low: Value, high: Value, *softness: Any) -> Value:
        value = Value(self.scope.number(value), value.at)
        if isinstance(high.meaning, Measure) and isinstance(low.meaning, Fraction):
            raise self.scope.error(low.at, "this end has no unit. Give one to both ends.")
        low, high = (Value(compared(self.scope, v, value), v.at) for v in (low, high))
        a, b = low.meaning, high.meaning
        if isinstance(a, Fraction) and isinstance(b, Fraction) and a > b:
            raise self.scope.error(low.at, "this range is empty. Put the lower end first.")
        ends = (">=", low), ("<=", high)
        sides = [self._comparison(value, *end, *softness) for end in ends]
        spread = spread_of(self.scope, softness[0], value)
        if spread and self.scope.format == FORMAT:
            # Where the ramps overlap this far, their product would be under one half in the range.
            width = terms_of(Arithmetic("-", (self.scope.number(high), self.scope.number(low))))
            if width.pop(ONE) < spread or any(width.values()):
                least = Extremum("min", tuple(map(self.scope.truth, sides)))
                return self._signal(value.at, least, "min")
        return self._gate("and", sides)

    def equality(self, left: Value, op: Token, right: Value, *softness: Any) -> Value:
        if self.scope.is_truth(left) and right.meaning in (0, 1) and not any(softness):
            equal = self._not(left) if right.meaning == 0 else self._not(self._not(left))
        elif self.scope.is_truth(left) and self.scope.is_truth(right) and not any(softness):
            equal = self._not(self._gate("xor", [left, right]))
        else:
            check_time(self.scope, right, left)
            if isinstance(time := right.meaning, Measure):
                right = Value(time._replace(value=Fraction(round(time.value))), right.at)
            right = Value(compared(self.scope, right, left), right.at)
            check_crisp(self.scope, left, op, right, spread_of(self.scope, softness[0], left))
            equal = self._interval(left, right, right, *softness)
        return equal if op == "==" else self._not(equal)

    def membership(self, value: Value, _: Token, negated: Token, word: Token, *rest: Any) -> Value:
        arguments, bits = rest
        field, label, at = self.scope.field(value), name_of(self.source, word), place(word)
        if field and field.kind == "labels" and not arguments:
            holds = self._labelled(value.at, field, word)
        elif self.scope.is_truth(value) and label.lower() in BIT_WORDS and not arguments:
            holds = Value(self.scope.truth(value), value.at)
            holds = holds if BIT_WORDS[label.lower()] else self._not(holds)
        else:
            quantity = self.scope.number(value)
            shape = (
                self.call(word, arguments).meaning if arguments else self.scope.meanings.get(label)
            )
            if not isinstance(shape, Shape):
                terms = (k for k, v in self.scope.meanings.items() if isinstance(v, Shape))
                remedy = suggestion(label, terms, "Compare a number with >, <, == or 'in'.")
                raise self.scope.error(at, f"no term is called '{label}'. {remedy}")
            member = ShapeMembership(
                quantity, shape, self._bits(bits, DEFAULT_MEMBER_BITS, MAX_MEMBER_BITS)
            )
            holds = self._signal(value.at, member, label)
        return self._not(holds) if negated else holds

    def sum(self, first: Value, *rest: Any) -> Value:
        if all(sign == "-" for sign in rest[::2]):
            return self._arithmetic("-", [first, *rest[1::2]])
        return self._arithmetic("+", [first, *map(self.signed, rest[::2], rest[1::2])])

    def product(self, first: Value, *rest: Any) -> Value:
        if len(rest) >= 2 * _MOST_FACTORS:
            raise self.scope.error(
                first.at, f"there are more factors than the limit of {_MOST_FACTORS}. Remove some."
            )
        factors: dict[str, list[Value]] = {"*": [first], "/": []}
        divisors: list[Value] = []
        for op, value in zip(rest[::2], rest[1::2], strict=True):
            if op == "/" and value.meaning == 0:
                raise self.scope.error(value.at, "this divides by zero. Change the divisor.")
            constant = isinstance(value.meaning, Fraction)
            (divisors if op == "/" and not constant else factors[op]).append(value)
        result = self._arithmetic("*", factors["*"])
        if divisors:
            pair: list[Any] = [result, self._arithmetic("*", divisors)]
            result = calls.feature(self.scope, first.at, "ratio", pair, None)
        if not factors["/"]:
            return result
        return self._arithmetic("/", [result, self._arithmetic("*", factors["/"])])

    def signed(self, *children: Any) -> Value:
        is_negated, last = children[:-1].count("-") % 2, children[-1]
        if is_negated and isinstance(last.meaning, Measure) and last.meaning.unit not in HERTZ:
            return Value(last.meaning._replace(value=-last.meaning.value), last.at)
        if is_negated:
            return self._arithmetic("neg", children[-1:])
        return Value(self.scope.number(children[-1]), children[-1].at)

    def past(self, value: Value, length: SyntaxNode) -> Value:
        return self._window(value.at, "ago", value, length)

    def held(self, value: Value, condition: Value) -> Value:
        return calls.held(self.scope, value, condition)

    def call(self, function: Token, arguments: _Arguments) -> Value:
        name: Any = str(function)
        at, (values, over) = place(function), arguments
        if name == "at":
            raise self.scope.error(at, "'at' stands between its parts. Write 'x at beat'.")
        if name not in (known := dict.fromkeys([*_JOINS, *_UNARY, *FEATURES, *PARAMETERS])):
            remedy = suggestion(name, known, f"Use one of {listing(known, len(known))}.")
            raise self.scope.error(at, f"no function is called '{name}'. {remedy}")
        if over and name in _JOINS and len(values) == 1:
            return self._window(at, name, values[0], over)
        if name in FEATURES and name not in _JOINS:
            return calls.feature(self.scope, at, name, values, over)
        if over or (name in _JOINS and len(values) == 1):
            example = f"{name if name in _JOINS else 'mean'}(x over 8)"
            raise self.scope.error(at, f"a window takes one value and a length. Write {example}.")
        values = self._only_values(arguments)
        if name in _UNARY and len(values) > 1:
            raise self.scope.error(at, f"'{name}' takes one value. Write {name}(x).")
        if name in ("starts", "ends"):
            literal = self.scope.truth(values[0])
            if self.scope.format < FORMAT and literal.negated:
                # No condition changed on the first sample, so the start of one was another's end.
                opposite: Any = "ends" if name == "starts" else "starts"
                return self._signal(at, Lately(opposite, ~literal), name)
            return self._signal(at, Lately(name, literal), name)
        if name == "previous":
            return self._previous(values[0])
        if name in PARAMETERS:
            shape = Shape(name, tuple(self.scope.constant(v, "a shape's value") for v in values))
            if fault := shape.fault():
                raise self.scope.error(at, fault)
            return Value(shape, at)
        if name in ("any", "all"):
            return self._gate("or" if name == "any" else "and", values)
        if name in ("min", "max") and all(map(self.scope.is_truth, values)):
            return self._signal(at, Extremum(name, tuple(map(self.scope.truth, values))), name)
        result = self._arithmetic("+" if name in ("sum", "mean") else name, values)
        if name == "mean":
            return self._arithmetic("/", [result, Value(Fraction(len(values)), at)])
        return result

    def _check_grouped(self, value: Value, word: str, *readings: str) -> None:
        """Refuses `or` beside `for` or `until`, since the wrong reading of that loses trips."""
        if value.joined and self.scope.format == FORMAT:
            first, second = (reading.format(value.joined) for reading in readings)
            raise self.scope.error(
                value.at,
                f"'{word}' beside '{value.joined}' can be read in two ways. "
                f"Add parentheses, as in '{first}' or '{second}'.",
            )

    def _window(self, at: int, op: str, value: Value, over: SyntaxNode) -> Value:
        if op in ("any", "all") or (op in ("ago", "min", "max") and self.scope.is_truth(value)):
            kind: Any = {"min": "all", "max": "any"}.get(op, op)
            truth = Value(self.scope.truth(value), value.at)
            if timing.counts_events(over):
                extreme = {"all": "min", "any": "max"}.get(op, op)
                window = calls.feature(self.scope, at, extreme, [truth], over)
                return calls.as_condition(self.scope, window)
            calls.check_samples(self.scope, truth.meaning, over)
            length = timing.samples(
                self.source, self.scope.rate, over, allows_recording=op != "ago"
            )
            return self._signal(value.at, Lately(kind, self.scope.truth(value), length), kind)
        return calls.feature(self.scope, at, op, [value], over)

    def _previous(self, value: Value) -> Value:
        output = value.meaning
        if not isinstance(output, Field) or output.kind == "labels":
            raise self.scope.error(
                value.at,
                "'previous' needs an output that is a number or a bit. "
                "Write 'y was LABEL' for a label, or 'x ago 1' for anything else.",
            )
        if output.kind == "bit":
            return Value(self.scope.has_label(output, "1"), value.at)
        return Value(Previous(output.name), value.at)

    def _labelled(self, at: int, field: Field, word: Token) -> Value:
        """The condition that a field has a label, or one of a group of labels."""
        labels = self.scope.labels(place(word), field, name_of(self.source, word))
        tests = [Value(self.scope.has_label(field, label), at) for label in labels]
        return self._gate("or", tests) if tests[1:] else tests[0]

    def _only_values(self, arguments: _Arguments) -> list[Value]:
        for value in arguments.values:
            if isinstance(value, FeatureArgument):
                raise self.scope.error(
                    value.values[0].at, "only a filter takes a band or an order. Write one value."
                )
        return arguments.values

    def _arithmetic(self, op: Any, values: Sequence[Value]) -> Value:
        operands: tuple[Quantity, ...] = tuple(map(self.scope.number, values))
        at = values[0].at
        if op in JOINS:
            operands = self.scope.dimensions.joined(at, op, operands)
        if len(operands) == 1 and op not in ("neg", "abs"):
            return Value(operands[0], at)
        constants = [x for x in operands if isinstance(x, Fraction)]
        if len(constants) < len(operands):
            return Value(Arithmetic(op, operands), at)
        result = _FOLDS[op](constants)
        if max(abs(result.numerator), result.denominator).bit_length() > MAX_CONSTANT_BITS:
            raise self.scope.error(at, "this constant has too many digits. Round it, or rescale.")
        return Value(result, at)

    def _bits(self, token: Token | None, default: int, most: int = MAX_TRUTH_BITS) -> int:
        if token is None:
            return default
        return self.source.whole(place(token), token, "the number of bits", 1, most)

    def _not(self, value: Value) -> Value:
        return Value(~self.scope.truth(value), value.at)

    def _gate(self, op: Any, values: Sequence[Value]) -> Value:
        return self._signal(values[0].at, Gate(op, tuple(map(self.scope.truth, values))), op)

    def _signal(self, at: int, signal: AnySignal, hint: str) -> Value:
        return Value(self.scope.add(signal, hint), at)
