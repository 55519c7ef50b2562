"""Chooses the bits of each concept. A t-norm's cost grows with the square of its bits."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

from lnn_hw.learn.candidates import Rules
from lnn_hw.learn.problem import FEW_ROWS, Problem
from lnn_hw.learn.scores import balanced_accuracy
from lnn_hw.nn.signals import decide
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import Change, changed, movable
from lnn_hw.rules.theory import Concept, Theory

# Beyond this many fuzzy concepts, they share one number of bits.
MAX_SINGLY = 16


def with_bits(theory: Theory, bits: int) -> Theory:
    return changed(theory, lambda _, concept: replace(concept, bits=bits))


def cheapen(problem: Problem, rules: Rules, tolerance: float) -> Rules:
    """The rules with as few bits as stay within the tolerance."""
    start, probed = rules, decide(rules.theory, problem.probes)

    def attempt(change: Change) -> bool:
        nonlocal rules
        theories = [changed(theory, change) for theory in rules.theories]
        if theories[-1] == rules.theory:
            return True
        new = Rules.of(problem, rules.title, theories, rules.edits)
        losses = [
            -problem.gain(new.unseen, start.unseen)[0],
            -problem.gain(new.seen, start.seen)[0],
        ]
        if problem.count < FEW_ROWS:
            # Nearly half of the changes are for the better, and more rows leave less doubt.
            changes = 1 - balanced_accuracy(probed, decide(new.theory, problem.probes))
            losses.append(changes / (4 + problem.count / 50))
        if max(losses) <= tolerance:
            rules = new
        return rules is new

    def at_most(bits: int, only: str = "") -> Change:
        return lambda k, c: replace(c, bits=min(c.bits, bits)) if only in ("", k) else c

    if attempt(at_most(1)):
        return rules
    for bits in (5, 4, 3, 2):
        if not attempt(at_most(bits)):
            break
    fuzzy = [name for name, concept in movable(rules.theory).items() if concept.bits > 1]
    steps = {f.name: f.step for f in problem.theory.inputs if f.kind == "number"}
    for name in fuzzy if len(fuzzy) <= MAX_SINGLY else ():
        if not attempt(at_most(1, name)):
            attempt(partial(_snapped, only=name, steps=steps))
    return rules


def _snapped(name: str, concept: Concept, only: str, steps: dict[str, Fraction]) -> Concept:
    """A ramp needs no adders if its spread is a power of two in its input's codes."""
    if name != only or not isinstance(concept.quantity, str) or concept.quantity not in steps:
        return concept
    step = steps[concept.quantity]
    spread = step * Fraction(2) ** round(math.log2(concept.spread / step))
    return replace(concept, spread=shortest(spread, spread / (2 << concept.bits)))
