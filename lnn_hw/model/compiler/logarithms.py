"""Computes the strengths of rules as logarithms, so that their ratios hold far out in the tails.

A level is `-log2(truth)`, with `OCTAVE` steps to a halving: 0 is true, and beyond `LAST` false.
A product of truth values is a sum of levels, and needs no multiplier.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.model.compiler.curves import fitted, truth_curve, truths
from lnn_hw.model.compiler.quantities import Quantities
from lnn_hw.model.units.basic import Between, Combine, Sum
from lnn_hw.model.units.fuzzy import Logarithm
from lnn_hw.rules.elements import Extremum, Gate, Literal, ShapeMembership
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_MEMBER_BITS
from lnn_hw.rules.reserved import estimate
from lnn_hw.rules.shapes import FAINTEST
from lnn_hw.rules.theory import Theory

OCTAVE_BITS = 13
OCTAVE = 1 << OCTAVE_BITS
LAST = round(-math.log2(FAINTEST) * OCTAVE)
FALSE = LAST + 64 * OCTAVE
# Beyond this level, `or` is the sum of its parts to within 0.1%.
ADDITIVE = 9 * OCTAVE
# A table of levels that errs by more than this, or 1%, has met a zero of its shape.
ROUGHEST = OCTAVE // 64


class Logarithms:
    """The units that compute the levels of one output's rules.

    Each rule is a condition and a weight. The levels are as precise as truth values of `bits` bits.
    """

    def __init__(
        self,
        q: Quantities,
        theory: Theory,
        output: Field,
        rules: Sequence[tuple[Literal, Fraction]],
        bits: int,
    ) -> None:
        self.q, self.owner, self.bits = q, estimate(output), bits
        self.tolerance = 0.5 + OCTAVE * 2 ** -(bits / 2 + 1)
        self.signals = {**theory.signals, **theory.verdicts(output)}
        wanted = {condition for condition, _ in rules}
        literals = [Literal(name, negated) for name in self.signals for negated in (False, True)]
        for literal in reversed(literals):
            if literal in wanted:
                wanted.update(self._operands(literal)[1])
        self.levels: dict[Literal, str] = {}
        for literal in (
            *sorted(wanted.difference(literals)),
            *filter(wanted.__contains__, literals),
        ):
            self.levels[literal] = self._level(literal)
        self.rules = [
            self._sum({self.levels[condition]: 1}, round(-math.log2(weight) * OCTAVE))
            for condition, weight in rules
        ]
        if cutoff := theory.inference[output.name].cutoff:
            last = round(-math.log2(cutoff) * OCTAVE)
            cuts = (q.append(Between(self._name(), level, last, None)) for level in self.rules)
            self.rules = [
                self._sum({x: 1, cut: FALSE}) for x, cut in zip(self.rules, cuts, strict=True)
            ]
        self.strongest = self._extreme("min", self.rules)

    def firing(self) -> str:
        """The name of a bit that is 1 where some rule fires."""
        return self.q.append(Between(self._name(), self.strongest, None, LAST))

    def boost(self, headroom: int) -> str:
        """A signal that says how often to double the rules' strengths.

        The strongest rule then stays `headroom` octaves below true.
        """
        octaves = self._sum({self.strongest: 1}, -headroom * OCTAVE, OCTAVE_BITS)
        return self._extreme("max", [octaves, self._sum({})])

    def truths(self, boost: str | None) -> list[Literal]:
        """Each rule's strength, doubled `boost` times."""
        levels = (self._sum({x: 1, boost: -OCTAVE}) if boost else x for x in self.rules)
        last = (self.bits + 1) * OCTAVE
        curves = (truth_curve(self._name(), x, _truth, 0, last, self.bits) for x in levels)
        return [Literal(self.q.append(curve)) for curve in curves]

    def _operands(self, literal: Literal) -> tuple[str, list[Literal]]:
        """A literal's operator and operands, once De Morgan's law has moved any `not` inside."""
        signal = self.signals.get(literal.name)
        if not isinstance(signal, Gate | Extremum) or not signal.literals:
            return "", []
        op: str = signal.op
        if isinstance(signal, Gate) and op == "at least":
            # The complement of needing all is needing one of the complements.
            is_sum = signal.count == (len(signal.literals) if literal.negated else 1)
            op = "or" if is_sum else ""
        elif literal.negated:
            op = {"and": "or", "or": "and", "min": "max", "max": "min"}.get(op, "")
        operands = [~part if literal.negated else part for part in signal.literals]
        return (op, operands) if op in ("and", "or", "min", "max") else ("", [])

    def _level(self, literal: Literal) -> str:
        op, operands = self._operands(literal)
        levels, signal = [self.levels[part] for part in operands], self.signals.get(literal.name)
        if len(levels) == 1:
            return levels[0]
        if op == "and":
            return self._sum({level: levels.count(level) for level in levels})
        if op in ("min", "max"):
            return self._extreme("max" if op == "min" else "min", levels)
        if op == "or":
            strong = self._extreme("min", [self._of_truth(literal), self._sum({}, ADDITIVE)])
            return self._extreme("max", [strong, reduce(self._added, levels)])
        if isinstance(signal, ShapeMembership) and not signal.shape.corners():
            return self._of_shape(signal, literal.negated) or self._of_truth(literal)
        return self._of_truth(literal)

    def _of_shape(self, member: ShapeMembership, negated: bool) -> str | None:
        """A membership's level from a table of its reading, or None if it bends too sharply."""
        source = self.q.scaled(member.quantity, self.owner)

        def level(codes: NDArray) -> NDArray:
            truth = truths(member.shape, source, codes)
            return _level(1 - truth if negated else truth)

        return self._curve(source.name, level, self.q.range(source.name))

    def _of_truth(self, literal: Literal) -> str:
        bits = self.q.tracer.truths[literal.name].bits
        leading_bits = min(bits, self.bits // 2 + 1)
        leading, dropped = (
            np.arange(1 << (leading_bits - 1), 1 << leading_bits),
            bits - leading_bits,
        )
        middles = (leading << dropped) + ((1 << dropped) - 1) / 2
        table = FALSE, *_level(middles / ((1 << bits) - 1)).round().astype(int).tolist()
        return self.q.append(Logarithm(self._name(), literal, OCTAVE, table))

    def _added(self, a: str, b: str) -> str:
        """The level of the sum of two truth values."""
        strong, weak = (self._extreme(op, [a, b]) for op in ("min", "max"))
        apart = self._sum({weak: 1, strong: -1})
        gain = self._curve(apart, lambda x: -_level(1 + _truth(x)), (0, OCTAVE_BITS * OCTAVE))
        assert gain
        return self._sum({strong: 1, gain: -1})

    def _curve(
        self, source: str, level: Callable[[NDArray], NDArray], span: tuple[int, int]
    ) -> str | None:
        def allowed(exact: NDArray) -> NDArray:
            return np.where(exact > LAST, np.maximum(exact - LAST, self.tolerance), self.tolerance)

        curve, worst = fitted(self._name(), source, level, span, MAX_MEMBER_BITS, allowed)
        return self.q.append(curve) if worst * self.tolerance <= ROUGHEST else None

    def _sum(self, weights: dict[str, int], bias: int = 0, shift: int = 0) -> str:
        return self.q.append(Sum(self._name(), weights, bias, shift))

    def _extreme(self, op: Any, levels: list[str]) -> str:
        return self.q.append(Combine(self._name(), op, tuple(levels)))

    def _name(self) -> str:
        return self.q.fresh(self.owner)


def _level(truth: NDArray) -> NDArray:
    with np.errstate(divide="ignore"):
        return np.minimum(-np.log2(truth) * OCTAVE, FALSE)


def _truth(level: NDArray) -> NDArray:
    return np.exp2(-level / OCTAVE)
