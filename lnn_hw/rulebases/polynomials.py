"""Sugeno consequents: constants, linear terms, and the formulas of `FUNCTION` terms."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, reduce
from itertools import product
from typing import Any

from lark import Lark, Token, Transformer_NonRecursive, UnexpectedInput, v_args
from lark.exceptions import VisitError

from lnn_hw.errors import LnnError
from lnn_hw.rulebases.memberships import unpadded
from lnn_hw.rulebases.rulebase import Polynomial, find
from lnn_hw.rules.limits import MAX_CONSTANT_BITS
from lnn_hw.rules.source import SourceText

MAX_DEGREE, MAX_TERMS, MAX_LENGTH = 4, 100, 2000
_GRAMMAR = r"""
?start: product | start "+" product -> add | start "-" product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "+" signed | "-" signed -> negate
?power: atom | atom "^" NUMBER -> power
?atom: NUMBER -> constant | NAME -> reading | "(" start ")"
NAME: /[^\W\d]\w*/
%import common.NUMBER
%ignore /\s+/
"""


def linear(source: SourceText, at: int, words: Sequence[str], inputs: Sequence[str]) -> Polynomial:
    """The polynomial of a linear term: a coefficient for each input, and then a constant."""
    if len(words) <= len(inputs):
        raise source.error(
            at, "this term needs a coefficient for each input and a constant. Add them."
        )
    values = [source.number(at, word) for word in unpadded(source, at, words, len(inputs) + 1)]
    return _collected(zip([*((name,) for name in inputs), ()], values, strict=True))


def formula(source: SourceText, at: int, text: str, inputs: Sequence[str]) -> Polynomial:
    meaning = _PolynomialMeaning(source, at, inputs)
    if len(text) > MAX_LENGTH:
        raise source.error(at, f"this formula is over {MAX_LENGTH} characters long. Shorten it.")
    try:
        return meaning.transform(_parser().parse(text))
    except UnexpectedInput:
        raise meaning.refusal() from None
    except VisitError as error:
        raise error.orig_exc from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


@v_args(inline=True)
class _PolynomialMeaning(Transformer_NonRecursive):
    """A transformer from a formula's syntax tree to its polynomial."""

    def __init__(self, source: SourceText, at: int, inputs: Sequence[str]) -> None:
        super().__init__(visit_tokens=False)
        self.source, self.at, self.inputs = source, at, inputs

    def refusal(self) -> LnnError:
        return self.source.error(
            self.at,
            "this formula is not supported. Use inputs, numbers, +, -, *, division by a number "
            f"and whole powers, for up to {MAX_TERMS} terms of degree {MAX_DEGREE}.",
        )

    def constant(self, token: Token) -> Polynomial:
        return _collected([((), self.source.number(self.at, token))])

    def reading(self, token: Token) -> Polynomial:
        return (((find(self.source, self.at, "input", token, self.inputs),), Fraction(1)),)

    def negate(self, a: Polynomial) -> Polynomial:
        return tuple((names, -c) for names, c in a)

    def add(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._bounded(_collected(a + b))

    def subtract(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self.add(a, self.negate(b))

    def multiply(self, a: Polynomial, b: Polynomial) -> Polynomial:
        terms = ((tuple(sorted(x + y)), c * d) for (x, c), (y, d) in product(a, b))
        return self._bounded(_collected(terms))

    def divide(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if len(b) != 1 or b[0][0]:
            raise self.refusal()
        return self.multiply(a, (((), 1 / b[0][1]),))

    def power(self, a: Polynomial, token: Token) -> Polynomial:
        count = self.source.whole(self.at, token, "a power", 1, MAX_DEGREE)
        return reduce(self.multiply, [a] * count)

    def _bounded(self, a: Polynomial) -> Polynomial:
        for names, c in a:
            bits = max(abs(c.numerator), c.denominator).bit_length()
            if len(a) > MAX_TERMS or len(names) > MAX_DEGREE or bits > MAX_CONSTANT_BITS // 4:
                raise self.refusal()
        return a


def _collected(terms: Any) -> Polynomial:
    """A polynomial with like terms added up, in a fixed order and with the constant last."""
    sums: dict[tuple[str, ...], Fraction] = defaultdict(Fraction)
    for names, c in terms:
        sums[names] += c
    return tuple(sorted(((k, c) for k, c in sums.items() if c), key=lambda t: (-len(t[0]), t[0])))
