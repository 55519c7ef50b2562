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
    drift,
    pack,
)
from lnn_hw.learn.search.moves import KEEP
from lnn_hw.rules.theory import Concept, Theory

MAX_ROWS, MAX_WORDS, MAX_GATES = 8192, 1 << 24, 2000
# Each takes a copy of the words.
MAX_THREADS = 4
# How far a cut leans away from the side on which a wrong row costs more.
LEAN = 0.7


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
        concepts = {}
        for g, row in enumerate(chain.genes):
            for slot in range(FIRST, FIRST + row[SIZE]):
                if (node := row[slot] >> 1) < space.starts[0]:
                    continue
                k, costs = space.feature[node], nats * chain.sweep(g, slot)
                concepts[g, slot] = self._concept(g, self.circuit.features[k], row[slot] & 1, costs)
                cut = cut_of(self.circuit.features[k], concepts[g, slot])
                place = space.starts[k] + _cut_below(self.circuit.features[k].cuts, cut)
                row[slot] = 2 * place + (row[slot] & 1)
        return Found(chain.genes, concepts, chain.edits())

    def _concept(self, g: int, feature: Feature, falling: bool, costs: NDArray) -> Concept:
        space = self.circuit.space
        if space.kinds[g] != CONCEPT:
            return new_concept(feature, "<" if falling else ">", _place(feature.cuts, costs, None))
        old = self.circuit.theory.signals[self.circuit.names[space.facts + g]]
        assert isinstance(old, Concept)
        low, high = _place(feature.cuts, costs, space.anchors[g])
        stays = low <= space.anchors[g, 0] <= high
        at = old.threshold if stays else threshold(feature, old.op, (low, high))
        return replace(old, threshold=at, bits=1)


def _cut_below(cuts: NDArray, codes: NDArray | float) -> NDArray:
    return np.maximum(np.searchsorted(cuts, codes, "right") - 1, 0)


def _place(cuts: NDArray, costs: NDArray, anchor: NDArray | None) -> tuple[int, int]:
    """The codes around the middle of a cut's posterior, which are all about as good."""
    around = [] if anchor is None else anchor[0] + anchor[1] * np.linspace(-8, 8, 257)
    extra = np.concatenate([np.linspace(cuts[0], cuts[-1] + 1, 1025), around]).clip(-(2**61), 2**61)
    edges = np.union1d(cuts, extra.astype(np.int64))
    energy = costs[_cut_below(cuts, edges[:-1])]
    if anchor is not None:
        energy = energy + drift((edges[:-1] - anchor[0]) / anchor[1])
    mass = np.cumsum([0, *np.exp(energy.min() - energy) * np.diff(edges)])
    # Where a wrong row costs more on one side, the cut keeps further from that side.
    median, rises = _cut_below(cuts, np.interp(mass[-1] / 2, mass, edges)), np.diff(costs)
    below, above = (side[side > 1e-9][:3] for side in (-rises[:median][::-1], rises[median:]))
    share = below.mean() / (below.mean() + above.mean()) if len(below) and len(above) else 0.5
    middle = 0.5 + LEAN * (share - 0.5)
    low, high = np.floor(np.interp((middle + np.array([-0.08, 0.08])) * mass[-1], mass, edges))
    return int(low), int(high)


def searchable(theory: Theory) -> bool:
    return len(theory.signals) <= MAX_GATES
