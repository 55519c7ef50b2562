"""Gradient training of the fuzzy concepts: where each one lies, and how soft it is."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from lnn_hw.learn.descent import descend, log_shares
from lnn_hw.learn.problem import Problem
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.structure import changed
from lnn_hw.rules.theory import DEFAULT_TRUTH_BITS, Concept, Theory, verdict

STEPS, RATE = 150, 0.08
# A verdict lies between 0 and 1, so this many times it is the most that the rules can be sure.
GAIN, ROBUSTNESS = 8.0, 0.8


def soften(theory: Theory, written: Theory) -> Theory:
    """Gives the concepts that a crisp search has judged their bits back."""

    def soft(name: str, concept: Concept) -> Concept:
        old = written.signals.get(name)
        return replace(concept, bits=old.bits if isinstance(old, Concept) else DEFAULT_TRUTH_BITS)

    return changed(theory, soft)


def tune(problem: Problem, theories: Sequence[Theory], rng: np.random.Generator) -> list[Theory]:
    """Each member's theory after training. Those that differ only in numbers share one batch."""
    one = Fraction(1)
    shapes = [changed(t, lambda _, c: replace(c, threshold=one, spread=one)) for t in theories]
    tuned: dict[int, Theory] = {}
    for member, shape in enumerate(shapes):
        if member not in tuned:
            alike = {k: theories[k] for k, other in enumerate(shapes) if other == shape}
            tuned |= _tune_together(problem, alike, rng)
    return [tuned[member] for member in range(len(theories))]


def _tune_together(
    problem: Problem, theories: dict[int, Theory], rng: np.random.Generator
) -> dict[int, Theory]:
    networks = [Knowledge(theory) for theory in theories.values()]
    first, lessons = networks[0], problem.lessons[list(theories)]
    if not first.ramps or not lessons.any():
        return theories
    first.layers.requires_grad_(False)
    x, wanted = first.read(problem.rows), torch.tensor(lessons).float()
    scores = [first.names.index(verdict(o, y)) for o in problem.outputs for y in o.labels]
    shifts, stretches = zip(
        *((k.concepts.shift, k.concepts.stretch) for k in networks), strict=True
    )

    def loss(rows: Tensor, factors: Tensor) -> Tensor:
        batch = x[rows]
        premises = torch.stack([network.premises(batch) for network in networks])
        verdicts = GAIN * first.deduce(premises)[..., scores]
        prior = (torch.cat(shifts).square() / 4 + torch.cat(stretches).square()).sum()
        # Bounded, unlike cross-entropy: rows that no rule explains must not drag the concepts.
        chances = (ROBUSTNESS * log_shares(verdicts, problem.sizes)).exp()
        right = (chances * wanted[:, rows] * factors[:, None]).sum()
        return prior / problem.count - right / ROBUSTNESS

    descend([*shifts, *stretches], loss, lessons.sum((0, 2)), STEPS, RATE, rng)
    trained = {}
    for (member, theory), network in zip(theories.items(), networks, strict=True):
        moved = {name: rounded(concept) for name, concept in network.moved().items()}
        trained[member] = replace(theory, signals={**theory.signals, **moved})
    return trained


def rounded(concept: Concept) -> Concept:
    """Short decimals, within about one step of the concept's truth value."""
    spread = shortest(concept.spread, concept.spread / 25)
    return replace(concept, threshold=shortest(concept.threshold, spread / 100), spread=spread)
