"""Quantities as sums of terms with constant coefficients."""

import math
from collections import defaultdict
from fractions import Fraction

from lnn_hw.rules.elements import Arithmetic, Quantity

ONE = Fraction(1)


def terms_of(quantity: Quantity) -> dict[Quantity, Fraction]:
    """The coefficient of each part that is not a sum. `ONE` holds the constant."""
    scaled: list[tuple[Quantity, Fraction]]
    match quantity:
        case Fraction():
            return {ONE: quantity}
        case Arithmetic("+" | "-" as op, (first, *rest)):
            scaled = [(first, ONE), *((x, ONE if op == "+" else -ONE) for x in rest)]
        case Arithmetic("neg", (x,)):
            scaled = [(x, -ONE)]
        case Arithmetic("/", (x, Fraction() as divisor)):
            scaled = [(x, 1 / divisor)]
        case Arithmetic("*", factors) if any(isinstance(x, Fraction) for x in factors):
            others = tuple(x for x in factors if not isinstance(x, Fraction)) or (ONE,)
            factor = math.prod((x for x in factors if isinstance(x, Fraction)), start=ONE)
            scaled = [(Arithmetic("*", others) if others[1:] else others[0], factor)]
        case _:
            return {ONE: Fraction(0), quantity: ONE}
    terms: dict[Quantity, Fraction] = defaultdict(Fraction)
    for part, factor in scaled:
        for atom, coefficient in terms_of(part).items():
            terms[atom] += factor * coefficient
    return dict(terms)


def sum_of(terms: dict[Quantity, Fraction]) -> Quantity:
    products = [Arithmetic("*", (c, atom)) for atom, c in terms.items() if atom != ONE]
    return Arithmetic("+", (*products, terms[ONE])) if products else terms[ONE]
