"""Repairs a theory by a discrete search over literals, operators and thresholds."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.problem import Problem
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.search.anneal import Chain
from lnn_hw.learn.search.circuit import Circuit, Feature, cut_of, lay_out
from lnn_hw.learn.search.cuts import cut_below, place, support
from lnn_hw.learn.search.decode import Found, decode, new_concept, threshold
from lnn_hw.learn.search.genes import (
    CONCEPT,
    FIRST,
    SIZE,
    SPARE,
    VERDICT,
    WRITTEN,
    Evidence,
    Prior,
    pack,
)
from lnn_hw.learn.search.moves import KEEP
from lnn_hw.rules.theory import Concept, Theory

MAX_ROWS, MAX_WORDS, MAX_GATES = 8192, 1 << 24, 2000
# Each takes a copy of the words.
MAX_THREADS = 4
# Written thresholds that have this many nats of support between them are taken to be exact, but
# for any one that has over `REFUTED` against it.
TRUSTED, REFUTED = 0.5, 1.0


@dataclass(frozen=True)
class Search:
    problem: Problem
    circuit: Circuit
    chosen: NDArray
    rng: np.random.Generator
    balanced: bool

    @classmethod
    def of(
        cls, problem: Problem, theory: Theory, rng: np.random.Generator, balanced: bool = True
    ) -> "Search":
        numbers = 1 + len(theory.quantities) + sum(f.kind == "number" for f in theory.inputs)
        most = min(MAX_ROWS, MAX_WORDS // (16 * numbers))
        chosen = stratified(problem.labels, most, rng)
        return cls(problem, lay_out(theory, problem.rows, chosen), chosen, rng, balanced)

    def under(self, prior: Prior) -> "Search":
        space = self.circuit.space._replace(prior=prior)
        return replace(self, circuit=replace(self.circuit, space=space))

    def evidence(self, member: int, nats: float) -> Evidence:
        """A wrong row costs `nats` on average, and if `balanced`, more in a rarer class."""
        lessons = self.problem.lessons[member]
        wanted = lessons[self.chosen].T > 0
        if not self.balanced:
            return Evidence(pack(wanted), np.full(len(wanted), float(nats)))
        rows = wanted.any(0).sum() * len(self.problem.sizes)
        return Evidence(pack(wanted), nats * rows * lessons.sum(0) / np.maximum(wanted.sum(1), 1))

    def thresholds(self, member: int) -> Found:
        """Moves the written thresholds, and nothing else."""
        space = self.circuit.space
        chain = self._chain(member, 2.0, space.written)
        chain.anneal(space, (CONCEPT,), 1500 * int((space.kinds == CONCEPT).sum()), self._seed())
        return self._settle(member, chain)

    def repair(self, member: int, nats: float, start: Found, chains: int) -> list[Chain]:
        """Chains take turns to start from the written rules, and with those set aside.

        The first kind tries to mend the written gates before it may add any.
        """
        space = self.circuit.space
        choices = len(space.sources) + 8 * len(self.circuit.features) + space.written[:, SIZE].sum()
        moves = int(np.clip(400 * choices * np.log2(2 + len(self.chosen) / 100), 30_000, 400_000))
        loose = (space.kinds == VERDICT) & ~(space.had & KEEP).any(1)
        blank = space._replace(written=space.written.copy(), had=space.had.copy())
        blank.written[loose, SIZE] = blank.had[loose] = 0
        closed = space._replace(pools=np.zeros_like(space.pools))

        def run(k: int, seeds: list[int]) -> Chain:
            chain = self._chain(member, nats, start.genes)
            if k % 2:
                chain.genes[loose, SIZE] = 0
            else:
                chain.anneal(closed, (CONCEPT, WRITTEN), moves // 4, seeds[0])
            kinds = CONCEPT, WRITTEN, SPARE, VERDICT
            chain.anneal(blank if k % 2 else space, kinds, moves, seeds[1])
            return chain

        seeds = [[self._seed(), self._seed()] for _ in range(chains)]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            return list(pool.map(run, range(chains), seeds))

    def best(self, member: int, chains: list[Chain], count: int = 1) -> list[Found]:
        """The most probable ends first."""
        ranked = sorted(chains, key=Chain.energy)
        return [self._settle(member, chain) for chain in ranked[:count]]

    def theory(self, found: Found) -> Theory:
        return decode(self.circuit, found)

    def _seed(self) -> int:
        return int(self.rng.integers(1 << 62))

    def _chain(self, member: int, nats: float, genes: NDArray) -> Chain:
        return Chain(self.circuit.space, self.evidence(member, nats), self.circuit.words, genes)

    def _settle(self, member: int, chain: Chain) -> Found:
        """Puts each cut in the middle of the places where it may be, not at the edge of a gap."""
        space = self.circuit.space
        chain = self._chain(member, 1.0, chain.genes)
        rows = np.bitwise_count(chain.evidence.wanted).sum()
        wrong = (chain.misses() + 1) / (rows + 2)
        nats = np.clip(np.log((1 - wrong) / wrong), 0.5, 4) if wrong < 1 else 0.5
        concepts, trusted = {}, self._support(chain, nats) > TRUSTED
        for g, row in enumerate(chain.genes):
            for slot in range(FIRST, FIRST + row[SIZE]):
                if (node := row[slot] >> 1) < space.starts[0]:
                    continue
                feature = self.circuit.features[k := space.feature[node]]
                costs, falling = nats * chain.sweep(g, slot), row[slot] & 1
                if space.kinds[g] == CONCEPT:
                    concepts[g, slot] = self._moved(g, feature, costs, trusted)
                else:
                    span = place(feature.cuts, costs, None)
                    concepts[g, slot] = new_concept(feature, "<" if falling else ">", span)
                cut = cut_below(feature.cuts, cut_of(feature, concepts[g, slot]))
                row[slot] = 2 * (space.starts[k] + cut) + falling
        return Found(chain.genes, concepts, chain.edits())

    def _support(self, chain: Chain, nats: float) -> float:
        space, total = self.circuit.space, 0.0
        for g in np.flatnonzero(space.kinds == CONCEPT).tolist():
            cuts = self.circuit.features[space.feature[chain.genes[g, FIRST] >> 1]].cuts
            total += support(cuts, nats * chain.sweep(g, FIRST), space.anchors[g])
        return total

    def _moved(self, g: int, feature: Feature, costs: NDArray, trusted: bool) -> Concept:
        space = self.circuit.space
        old = self.circuit.theory.signals[self.circuit.names[space.facts + g]]
        assert isinstance(old, Concept)
        anchor = space.anchors[g]
        low, high = place(feature.cuts, costs, anchor)
        exact = trusted and support(feature.cuts, costs, anchor) > -REFUTED
        stays = exact or low <= anchor[0] <= high
        at = old.threshold if stays else threshold(feature, old.op, (low, high))
        return replace(old, threshold=at, bits=1)


def searchable(theory: Theory) -> bool:
    return len(theory.signals) <= MAX_GATES
