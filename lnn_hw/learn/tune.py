"""Gradient training of the fuzzy concepts: where each one lies, and how soft it is."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lnn_hw.learn.circuit import movable
from lnn_hw.learn.descent import descend, log_shares
from lnn_hw.learn.problem import Problem
from lnn_hw.nn.knowledge import Knowledge
from lnn_hw.rules.spelling import shortest
from lnn_hw.rules.theory import DEFAULT_TRUTH_BITS, Concept, Theory, verdict

STEPS, RATE = 150, 0.08
# A verdict lies between 0 and 1, so this many times it is the most that the rules can be sure.
GAIN, ROBUSTNESS = 8.0, 0.8


def soften(theory: Theory, written: Theory) -> Theory:
    """Gives the concepts that a crisp search has judged their bits back."""
    concepts = {}
    for name, concept in movable(theory).items():
        old = written.signals.get(name)
        bits = old.bits if isinstance(old, Concept) else DEFAULT_TRUTH_BITS
        concepts[name] = replace(concept, bits=bits)
    return replace(theory, signals={**theory.signals, **concepts})


def tune(problem: Problem, theory: Theory, member: int, rng: np.random.Generator) -> Theory:
    knowledge = Knowledge(theory)
    knowledge.layers.requires_grad_(False)
    concepts, x = knowledge.concepts, knowledge.read(problem.rows)
    scores = [knowledge.names.index(verdict(o, y)) for o in problem.outputs for y in o.labels]
    wanted = torch.tensor(problem.lessons[member]).float()
    if not knowledge.ramps or not wanted.any():
        return theory

    def loss(rows: Tensor, factors: Tensor) -> Tensor:
        verdicts = GAIN * knowledge(x[rows])[:, scores]
        prior = (concepts.shift.square() / 4 + concepts.stretch.square()).sum() / problem.count
        # Bounded, unlike cross-entropy: rows that no rule explains must not drag the concepts.
        chances = (ROBUSTNESS * log_shares(verdicts, problem.sizes)).exp()
        return prior - (chances * wanted[rows] * factors[:, None]).sum() / ROBUSTNESS

    descend(concepts.parameters(), loss, problem.lessons[member].sum(1), STEPS, RATE, rng)
    moved = {name: rounded(concept) for name, concept in knowledge.moved().items()}
    return replace(theory, signals={**theory.signals, **moved})


def rounded(concept: Concept) -> Concept:
    """Short decimals, within about one step of the concept's truth value."""
    spread = shortest(concept.spread, concept.spread / 25)
    return replace(concept, threshold=shortest(concept.threshold, spread / 100), spread=spread)
