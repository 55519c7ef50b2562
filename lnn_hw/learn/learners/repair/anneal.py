"""Simulated annealing of crisp logic. The energy is in nats: wrong rows plus edits."""

from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit
from lnn_hw.learn.learners.repair.moves import below, propose
from lnn_hw.learn.learners.repair.search_state import (
    FIRST,
    NEED,
    SIZE,
    SPARE,
    XOR,
    LabelledRows,
    Space,
    compute,
    edits,
    kernel,
    misses,
    ones,
)

# The temperature (second row) at some shares of the way (first row). The last, cold stretch undoes
# every edit that gains nothing.
COOLING = (0.0, 0.5, 0.8, 0.85), (1.2, 1.0, 0.4, 0.02)
# Strong evidence would freeze the first guess, so at the start of a search all rows together count
# for no more than so many nats.
FIRST_NATS = 150.0
STAGES = 64
# Rows of a search's notes, after the lists of touched and of changed gates.
READS, STALE = 2, 3

entry = cached_njit(nogil=True, error_model="numpy")
# Numba's cache does not see a change in another file, but it does see a default argument.
SOURCES = crc32(
    b"".join(Path(__file__).with_stem(k).read_bytes() for k in ("search_state", "moves"))
)


class Chain:
    """One run of simulated annealing, with the `genes` that it has reached.

    `words` holds every node's truth, and a second row for each gate, in which edits are tried. `at`
    tells which row each node is in now.
    """

    def __init__(
        self, space: Space, evidence: LabelledRows, words: NDArray, genes: NDArray
    ) -> None:
        self.space, self.evidence, self.words = space, evidence, words
        self.genes = genes.copy()
        self.at = np.arange(space.starts[-1])
        self.counts = np.empty((genes.shape[1] + 1, words.shape[1]), np.uint64)
        self.wrong = np.empty((2, len(evidence.nats) + 1, words.shape[1]), np.uint64)

    def misses(self) -> float:
        """The cost of the rows that are decided wrongly, in nats. It recomputes every gate."""
        self.at = np.arange(len(self.at))
        arrays = self.genes, self.words, self.at, self.counts, self.wrong[0]
        return _misses(self.space, self.evidence, *arrays)

    def edits(self) -> float:
        """The prior cost of all changes to the written rules, in nats."""
        return _edits(self.space, self.genes)

    def energy(self) -> float:
        return self.misses() + self.edits()

    def anneal(self, space: Space, kinds: tuple[int, ...], moves: int, seed: int) -> None:
        """Edits gates of some kinds, within a space that may be narrower than the chain's own."""
        editable = np.flatnonzero(np.isin(space.kinds, kinds))
        if not len(editable):
            return
        total = np.bitwise_count(self.evidence.wanted).sum(1) @ self.evidence.nats
        progress = np.linspace(0, 1, STAGES)
        trust = min(1, FIRST_NATS / max(total, 1)) ** np.maximum(0, 1 - progress / 0.6)
        schedule = np.stack([trust, np.interp(progress, *COOLING)], 1)
        # Other chains share the rows of `words`, and may be running in other threads.
        shared, self.words = self.words, self.words.copy()
        self.misses()
        state = np.array([seed], np.uint64)
        notes = np.zeros((4, len(self.genes) + 3), np.int64)
        scratch = self.genes.copy(), notes, self.counts, self.wrong
        _anneal(
            space, self.evidence, self.genes, self.words, self.at, *scratch,
            editable, schedule, moves // STAGES, state,
        )  # fmt: skip
        self.words = shared

    def sweep(self, g: int, slot: int) -> NDArray[np.float64]:
        """The cost of the wrong rows with each cut of a feature in place of a literal's own."""
        feature = self.space.feature[self.genes[g, slot] >> 1]
        first, last = self.space.starts[feature : feature + 2]
        literal, wrong = self.genes[g, slot], []
        # The first cut is true on every row. Rows are independent, so two passes serve all cuts.
        for constant in (2 * first + 1, 2 * first):
            self.genes[g, slot] = constant ^ (literal & 1)
            self.misses()
            wrong.append(self.wrong[0, :-1].copy())
        self.genes[g, slot] = literal
        return self.evidence.nats @ _wrong_by_cut(self.words[first:last], *wrong)


@entry
def _wrong_by_cut(cuts: NDArray, if_below: NDArray, if_above: NDArray) -> NDArray:
    """By label and cut, how many rows are wrong, from those that would be on each side of it."""
    counts = np.zeros((len(if_below), len(cuts)), np.uint64)
    for cut in range(len(cuts)):
        for label in range(len(if_below)):
            above, low, high, count = cuts[cut], if_below[label], if_above[label], np.uint64(0)
            for w in range(len(above)):
                count += ones(above[w] & high[w] | ~above[w] & low[w])
            counts[label, cut] = count
    return counts


@entry
def _misses(
    space: Space,
    evidence: LabelledRows,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    counts: NDArray,
    wrong: NDArray,
    _: int = SOURCES,
) -> float:
    for g in range(len(genes)):
        compute(genes, g, words, at, space.facts + g, counts)
    return misses(space, evidence, genes, words, at, wrong)


@entry
def _edits(space: Space, genes: NDArray, _: int = SOURCES) -> float:
    total = 0.0
    for g in range(len(genes)):
        total += edits(space, genes, g)
    return total


@entry
def _anneal(
    space: Space,
    evidence: LabelledRows,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    accepted: NDArray,
    notes: NDArray,
    counts: NDArray,
    wrong: NDArray,
    editable: NDArray,
    schedule: NDArray,
    moves: int,
    state: NDArray,
    _: int = SOURCES,
) -> None:
    """Runs the Metropolis moves. `accepted` holds the genes before the edit that is on trial."""
    touched, changed, side = notes[0], notes[1], 0
    missed = misses(space, evidence, genes, words, at, wrong[side])
    # The prior cost of each gate as it was accepted, and with the edit that is on trial.
    costs, trial_costs = np.empty(len(genes)), np.empty(len(genes))
    for g in range(len(genes)):
        costs[g] = edits(space, genes, g)
    first_verdict = len(genes) - space.labels
    for stage in range(len(schedule)):
        trust, heat = schedule[stage, 0], schedule[stage, 1]
        for g in range(len(genes)):
            notes[READS, g] = _reads(space, genes, g)
        for _move in range(moves):
            g = editable[below(state, len(editable))]
            while space.kinds[g] == SPARE and genes[g, SIZE] == 0:
                g = editable[below(state, len(editable))]
            touched[0] = changed[0] = 0
            accept = propose(space, genes, g, touched, words, at, wrong[side], state)
            if genes[g, NEED] == XOR and genes[g, SIZE] != 2:
                accept = False
            if accept:
                # Drawn first, so that most hopeless edits are refused before any row is looked at.
                slack = -heat * np.log((1 + below(state, 1 << 30)) / (1 << 30))
                last = 0
                for k in range(1, touched[0] + 1):
                    gate, last = touched[k], max(last, touched[k])
                    trial_costs[gate] = edits(space, genes, gate)
                    slack -= trial_costs[gate] - costs[gate]
                now, trial_side = np.inf, side
                if slack + trust * missed >= 0:
                    _propagate(space, genes, words, at, notes, counts)
                    now = missed
                    if max(last, changed[changed[0]]) >= first_verdict:
                        trial_side = 1 - side
                        now = misses(space, evidence, genes, words, at, wrong[trial_side])
                accept = trust * (now - missed) <= slack
                if accept:
                    missed, side = now, trial_side
                    for k in range(1, touched[0] + 1):
                        costs[touched[k]] = trial_costs[touched[k]]
            source, target = (genes, accepted) if accept else (accepted, genes)
            for k in range(1, touched[0] + 1):
                for column in range(FIRST + source[touched[k], SIZE]):
                    target[touched[k], column] = source[touched[k], column]
            for k in range(1, 0 if accept else changed[0] + 1):
                at[space.facts + changed[k]] = _other(space, at, changed[k])


@kernel
def _reads(space: Space, genes: NDArray, g: int) -> int:
    """A bit for each gate that `g` reads, modulo 64."""
    bits = 0
    for slot in range(FIRST, FIRST + genes[g, SIZE]):
        source = (genes[g, slot] >> 1) - space.facts
        bits |= np.int64(0 <= source < g) << (source & 63)
    return bits


@kernel
def _other(space: Space, at: NDArray, g: int) -> int:
    """Of a gate's two rows in `words`, the one that is not in use."""
    return space.facts + g + len(at) + g - at[space.facts + g]


@kernel
def _propagate(
    space: Space, genes: NDArray, words: NDArray, at: NDArray, notes: NDArray, counts: NDArray
) -> None:
    """Computes again only the gates that an edit can have reached, and lists those that change."""
    touched, changed, first, moved = notes[0], notes[1], len(genes), 0
    for k in range(1, touched[0] + 1):
        first = min(first, touched[k])
        notes[READS, touched[k]] |= _reads(space, genes, touched[k])
        notes[STALE, touched[k]] = 1
    for g in range(first, len(genes)):
        if notes[STALE, g] | (notes[READS, g] & moved):
            notes[STALE, g] = 0
            old, new = at[space.facts + g], _other(space, at, g)
            compute(genes, g, words, at, new, counts)
            differs = np.uint64(0)
            for w in range(words.shape[1]):
                differs |= words[old, w] ^ words[new, w]
            if differs:
                at[space.facts + g] = new
                moved |= 1 << (g & 63)
                changed[0] += 1
                changed[changed[0]] = g
