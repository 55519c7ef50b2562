"""Simulated annealing of crisp logic. The energy is in nats: wrong rows plus edits."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from lnn_hw.learn.genes import (
    CONCEPT,
    FIRST,
    LOCKED,
    SIZE,
    SPARE,
    Evidence,
    Space,
    compute,
    edits,
    misses,
)
from lnn_hw.learn.moves import below, propose

HOT, COLD = 1.2, 0.3
# Strong evidence would freeze the first guess, so a search starts with no more than this in all.
FIRST_NATS = 150.0
STAGES = 64


class Chain:
    """One search. `words` holds every node's truth, and a second row for each gate to try in."""

    def __init__(self, space: Space, evidence: Evidence, words: NDArray, genes: NDArray) -> None:
        self.space, self.evidence, self.words = space, evidence, words
        self.genes = genes.copy()
        self.at = np.arange(space.starts[-1])
        self.counts = np.empty((genes.shape[1] + 1, words.shape[1]), np.uint64)
        self.wrong = np.empty((2, len(evidence.nats) + 1, words.shape[1]), np.uint64)

    def misses(self) -> float:
        self.at = np.arange(len(self.at))
        _compute_all(self.space.facts, self.genes, self.words, self.at, self.counts)
        return misses(self.space, self.evidence, self.genes, self.words, self.at, self.wrong[0])

    def edits(self) -> float:
        return sum(edits(self.space, self.genes, g) for g in range(len(self.genes)))

    def anneal(self, moves: int, seed: int, structure: bool) -> None:
        """Without `structure`, only the written thresholds move."""
        kinds = self.space.kinds
        editable = np.flatnonzero((kinds != LOCKED) if structure else (kinds == CONCEPT))
        if not len(editable):
            return
        total = np.bitwise_count(self.evidence.wanted).sum(1) @ self.evidence.nats
        progress = np.linspace(0, 1, STAGES)
        trust = min(1, FIRST_NATS / max(total, 1)) ** np.maximum(0, 1 - progress / 0.6)
        schedule = np.stack([trust, HOT * (COLD / HOT) ** progress**3], 1)
        self.misses()
        state = np.array([seed], np.uint64)
        scratch = self.genes.copy(), np.zeros((2, len(kinds)), bool), self.counts, self.wrong
        _anneal(
            self.space, self.evidence, self.genes, self.words, self.at, *scratch,
            editable, schedule, moves // STAGES, state,
        )  # fmt: skip

    def sweep(self, g: int, slot: int) -> NDArray[np.float64]:
        """The cost of the wrong rows with each cut of a feature in place of a literal's own."""
        feature = self.space.feature[self.genes[g, slot] >> 1]
        cuts = np.arange(*self.space.starts[feature : feature + 2])
        self.misses()
        arrays = self.genes.copy(), self.words, self.at, self.counts, self.wrong[0]
        return _sweep(self.space, self.evidence, *arrays, g, slot, cuts)


@njit(cache=True, _nrt=False)
def _compute_all(facts: int, genes: NDArray, words: NDArray, at: NDArray, counts: NDArray) -> None:
    for g in range(len(genes)):
        compute(genes, g, words, at, facts + g, counts)


@njit(cache=True)
def _sweep(
    space: Space,
    evidence: Evidence,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    counts: NDArray,
    wrong: NDArray,
    g: int,
    slot: int,
    cuts: NDArray,
) -> NDArray:
    costs = np.empty(len(cuts))
    for k, cut in enumerate(cuts):
        genes[g, slot] = 2 * cut + (genes[g, slot] & 1)
        _compute_all(space.facts, genes, words, at, counts)
        costs[k] = misses(space, evidence, genes, words, at, wrong)
    return costs


@njit(cache=True, _nrt=False)
def _anneal(
    space: Space,
    evidence: Evidence,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    kept: NDArray,
    marks: NDArray,
    counts: NDArray,
    wrong: NDArray,
    editable: NDArray,
    schedule: NDArray,
    moves: int,
    state: NDArray,
) -> None:
    touched, changed, side = marks[0], marks[1], 0
    missed = misses(space, evidence, genes, words, at, wrong[side])
    for stage in range(len(schedule)):
        trust, heat = schedule[stage, 0], schedule[stage, 1]
        for _ in range(moves):
            g = editable[below(state, len(editable))]
            while space.kinds[g] == SPARE and genes[g, SIZE] == 0:
                g = editable[below(state, len(editable))]
            accept = propose(space, genes, g, touched, words, at, wrong[side], state)
            # Drawn first, so that most hopeless edits are refused before any row is looked at.
            slack = -heat * np.log((1 + below(state, 1 << 30)) / (1 << 30))
            for g in range(len(genes)):
                if touched[g] and accept:
                    slack -= edits(space, genes, g) - edits(space, kept, g)
            if slack + trust * missed < 0:
                accept = False
            if accept:
                _propagate(space, genes, words, at, touched, changed, counts)
                now = misses(space, evidence, genes, words, at, wrong[1 - side])
                accept = trust * (now - missed) <= slack
                if accept:
                    missed, side = now, 1 - side
            source, target = (genes, kept) if accept else (kept, genes)
            for g in range(len(genes)):
                if touched[g]:
                    for column in range(FIRST + source[g, SIZE]):
                        target[g, column] = source[g, column]
                if changed[g] and not accept:
                    at[space.facts + g] = _other(space, at, g)
                touched[g] = changed[g] = False


@njit(cache=True, inline="always")
def _other(space: Space, at: NDArray, g: int) -> int:
    """Of a gate's two rows in `words`, the one that is not in use."""
    return space.facts + g + len(at) + g - at[space.facts + g]


@njit(cache=True, _nrt=False)
def _propagate(
    space: Space,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    touched: NDArray,
    changed: NDArray,
    counts: NDArray,
) -> None:
    """Computes again only the gates that an edit can have reached."""
    started = False
    for g in range(len(genes)):
        stale = touched[g]
        if started and not stale:
            for slot in range(FIRST, FIRST + genes[g, SIZE]):
                source = (genes[g, slot] >> 1) - space.facts
                stale |= 0 <= source < g and changed[source]
        if stale:
            old, new = at[space.facts + g], _other(space, at, g)
            compute(genes, g, words, at, new, counts)
            differs = np.uint64(0)
            for w in range(words.shape[1]):
                differs |= words[old, w] ^ words[new, w]
            if differs:
                at[space.facts + g] = new
                started = changed[g] = True
