"""Palindromes of 11 bits, their rules as L-neurons, and the damage that the study does to them."""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.objectives import class_weights
from lnn_hw.nn.logic import NEGATE, NEUTRAL, LNeurons, clamp_logic
from lnn_hw.rules.elements import Gate, Literal, Rule
from lnn_hw.rules.parser import parse
from lnn_hw.rules.theory import Theory

LENGTH, WIDTHS = 11, (24, 12, 2)
STRINGS = np.array(list(product((0, 1), repeat=LENGTH)))
LABELS = np.equal(STRINGS, STRINGS[:, ::-1]).all(1).astype(np.int64)
BARE = parse(f"input {', '.join(f'a{k + 1}' for k in range(LENGTH))}: bit\noutput palindrome: bit")


@dataclass(frozen=True)
class Trial:
    """One run of the study, with `size` training strings. `number` seeds its random draws.

    `impairment` is the share of all `n` and `alpha` entries that get N(0, 1) noise.
    """

    size: int
    impairment: float
    number: int

    def split(self) -> tuple[NDArray, NDArray]:
        """The training and the test strings. Each part holds some palindrome."""
        rng = np.random.default_rng([self.size, self.number])
        while True:
            train, test = np.split(rng.permutation(len(STRINGS)), [self.size])
            if LABELS[train].any() and LABELS[test].any():
                return train, test

    def layers(self) -> torch.nn.Sequential:
        layers = knowledge()
        rng = np.random.default_rng([self.size, self.number, round(1000 * self.impairment)])
        entries = torch.nn.utils.parameters_to_vector(layers.parameters()).detach()
        hit = rng.choice(len(entries), round(self.impairment * len(entries)), replace=False)
        entries[hit] += torch.tensor(rng.standard_normal(len(hit))).float()
        torch.nn.utils.vector_to_parameters(entries, layers.parameters())
        clamp_logic(layers)
        return layers

    def rows(self) -> Rows:
        train = self.split()[0]
        return Rows(STRINGS[train], {"palindrome": LABELS[train]})

    def youden(self, decisions: NDArray) -> float:
        """Equation 18 on the test strings, given a decision for every string."""
        test = self.split()[1]
        return 2 * float(class_weights(LABELS[test]) @ (LABELS[test] == decisions[test])) - 1


def knowledge() -> torch.nn.Sequential:
    """Equations 16 and 17, with a fifth more neurons as spares. The outputs are "no" and "yes"."""
    first, second, third = layers = [LNeurons(*pair) for pair in pairwise((LENGTH, *WIDTHS))]
    pairs = range(LENGTH // 2)
    for k in pairs:
        for j, (a, b) in enumerate([(False, False), (True, True), (False, True), (True, False)]):
            first.rule(4 * k + j, "and", [(k, a), (LENGTH - 1 - k, b)])
        second.rule(2 * k, "or", [(4 * k, False), (4 * k + 1, False)])
        second.rule(2 * k + 1, "or", [(4 * k + 2, False), (4 * k + 3, False)])
    third.rule(0, "or", [(2 * k + 1, False) for k in pairs])
    third.rule(1, "and", [(2 * k, False) for k in pairs])
    return torch.nn.Sequential(*layers)


def snapped(layers: torch.nn.Sequential) -> Theory:
    """The nearest plain rules. A fractional entry would give away where the damage is."""
    signals, below = {}, [field.name for field in BARE.inputs]
    for depth, layer in enumerate(layers, 1):
        assert isinstance(layer, LNeurons)
        names = [f"layer{depth}_{k + 1}" for k in range(len(layer.alpha))]
        for name, n, alpha in zip(names, *(part.tolist() for part in layer.exact()), strict=True):
            literals = (
                Literal(a, v == NEGATE) for a, v in zip(below, n, strict=True) if v != NEUTRAL
            )
            signals[name] = Gate("and" if alpha else "or", tuple(literals), named=True)
        below = names
    rules = tuple(Rule(Literal(name), "palindrome", str(k)) for k, name in enumerate(below))
    return replace(BARE, signals=signals, rules=rules)
