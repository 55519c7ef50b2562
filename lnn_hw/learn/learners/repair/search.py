"""Repairs a theory by a discrete search over literals, operators and thresholds."""

from dataclasses import dataclass, replace

import joblib
import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.repair.anneal import Chain
from lnn_hw.learn.learners.repair.cuts import cut_below, place, support
from lnn_hw.learn.learners.repair.decode import Found, decode
from lnn_hw.learn.learners.repair.layout import SearchLayout, lay_out
from lnn_hw.learn.learners.repair.moves import KEEP
from lnn_hw.learn.learners.repair.search_state import (
    CONCEPT,
    FIRST,
    SIZE,
    SPARE,
    VERDICT,
    WRITTEN,
    EditPrior,
    LabelledRows,
    pack,
)
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Candidate, Task
from lnn_hw.rules.elements import Concept
from lnn_hw.rules.theory import Theory

MAX_ROWS, MAX_WORDS, MAX_GATES = 8192, 1 << 24, 2000
# Each thread takes a copy of the truth words.
MAX_THREADS = 4
# Written thresholds that have this many nats of support between them are taken to be exact, but
# for any one that has over `REFUTED` against it.
TRUSTED, REFUTED = 0.5, 1.0


@dataclass(frozen=True)
class RepairSearch:
    """The search for repairs of one theory. It sees only the `chosen` rows of its task."""

    task: Task
    layout: SearchLayout
    chosen: NDArray
    rng: np.random.Generator

    @classmethod
    def by_member(cls, task: Task, rng: np.random.Generator) -> list["RepairSearch"]:
        """A search for each member. Members that read the same inputs share one."""
        searches: dict[int, RepairSearch] = {}
        for member, theory in enumerate(task.theories):
            if id(theory) not in searches:
                searches[id(theory)] = cls.of(task, rng, member)
        return [searches[id(theory)] for theory in task.theories]

    @classmethod
    def of(cls, task: Task, rng: np.random.Generator, member: int = FINAL) -> "RepairSearch":
        theory = task.theories[member]
        numbers = (
            1
            + len(theory.quantities)
            + sum(f.kind == "number" and f.top > 0 for f in theory.inputs)
        )
        chosen = stratified(task.objective.targets, min(MAX_ROWS, MAX_WORDS // (16 * numbers)), rng)
        return cls(task, lay_out(theory, task.rows, chosen), chosen, rng)

    def under(self, prior: EditPrior, rng: np.random.Generator) -> "RepairSearch":
        """The same search with another prior on edits, and another random generator."""
        space = self.layout.space._replace(prior=prior)
        return replace(self, layout=replace(self.layout, space=space), rng=rng)

    def evidence(self, member: int, nats: float) -> LabelledRows:
        """A member's labelled rows, with the cost of a wrong row of each label.

        That is `nats` on average, and more in a class whose rows count for more.
        """
        weights, targets = self.task.weights[member], self.task.objective.targets
        labels = np.arange(self.layout.space.labels)[:, None]
        wanted = ((targets == labels) & (weights > 0))[:, self.chosen]
        shares = np.bincount(targets, weights, len(labels))
        return LabelledRows(
            pack(wanted), nats * wanted.sum() * shares / np.maximum(wanted.sum(1), 1)
        )

    def thresholds(self, member: int) -> Found:
        """Moves the written thresholds, and nothing else."""
        space = self.layout.space
        chain = self._chain(member, 2.0, space.written)
        chain.anneal(space, (CONCEPT,), 1500 * int((space.kinds == CONCEPT).sum()), self._seed())
        return self._settle(member, chain)

    def repair(self, member: int, nats: float, start: Found, chains: int) -> list[Chain]:
        """Runs so many `chains`, which start in turn from the written rules and without them.

        The first kind tries to mend the written gates before it may add any.
        """
        space = self.layout.space
        choices = len(space.sources) + 8 * len(self.layout.features) + space.written[:, SIZE].sum()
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
        workers = joblib.Parallel(min(joblib.cpu_count(), MAX_THREADS), require="sharedmem")
        return list(workers(joblib.delayed(run)(*job) for job in enumerate(seeds)))

    def best(self, member: int, chains: list[Chain], count: int = 1) -> list[Found]:
        """The outcomes of the `count` most probable chains, the most probable first."""
        ranked = sorted(chains, key=Chain.energy)
        return [self._settle(member, chain) for chain in ranked[:count]]

    def theory(self, outcome: Found) -> Theory:
        return decode(self.layout, outcome)

    def _seed(self) -> int:
        return int(self.rng.integers(1 << 62))

    def _chain(self, member: int, nats: float, genes: NDArray) -> Chain:
        return Chain(self.layout.space, self.evidence(member, nats), self.layout.words, genes)

    def _settle(self, member: int, chain: Chain) -> Found:
        """Puts each cut in the middle of the places where it may be, not at the edge of a gap."""
        space = self.layout.space
        chain = self._chain(member, 1.0, chain.genes)
        rows = np.bitwise_count(chain.evidence.wanted).sum()
        wrong = (chain.misses() + 1) / (rows + 2)
        nats = np.clip(np.log((1 - wrong) / wrong), 0.5, 4) if wrong < 1 else 0.5
        concepts, trusted = {}, self._support(chain, nats) > TRUSTED
        for g, row in enumerate(chain.genes):
            for slot in range(FIRST, FIRST + row[SIZE]):
                if (node := row[slot] >> 1) < space.starts[0]:
                    continue
                axis, cuts = self.layout.features[k := space.feature[node]], self.layout.cuts[k]
                costs, falling = nats * chain.sweep(g, slot), row[slot] & 1
                if space.kinds[g] == CONCEPT:
                    concepts[g, slot] = self._moved(g, k, costs, trusted)
                else:
                    concepts[g, slot] = axis.concept(
                        "<" if falling else ">", place(cuts, costs, None)
                    )
                cut = cut_below(cuts, axis.cut(concepts[g, slot]))
                row[slot] = 2 * (space.starts[k] + cut) + falling
        return Found(chain.genes, concepts, chain.edits())

    def _support(self, chain: Chain, nats: float) -> float:
        """The evidence, in nats, that the written thresholds are exact."""
        space, total = self.layout.space, 0.0
        for g in np.flatnonzero(space.kinds == CONCEPT).tolist():
            cuts = self.layout.cuts[space.feature[chain.genes[g, FIRST] >> 1]]
            total += support(cuts, nats * chain.sweep(g, FIRST), space.anchors[g])
        return total

    def _moved(self, g: int, feature: int, costs: NDArray, trusted: bool) -> Concept:
        """The crisp version of a written concept, whose threshold stays unless the rows move it."""
        space, cuts = self.layout.space, self.layout.cuts[feature]
        old = self.layout.theory.signals[self.layout.names[space.facts + g]]
        assert isinstance(old, Concept)
        anchor = space.anchors[g]
        low, high = place(cuts, costs, anchor)
        exact = trusted and support(cuts, costs, anchor) > -REFUTED
        stays = exact or low <= anchor[0] <= high
        at = (
            old.threshold if stays else self.layout.features[feature].threshold(old.op, (low, high))
        )
        return replace(old, threshold=at, bits=1)


@dataclass(frozen=True)
class MovedThresholds(Candidate):
    """The written rules with their thresholds moved. Repairs start from each member's outcome."""

    outcomes: tuple[Found, ...] = ()


def searchable(theory: Theory) -> bool:
    """Whether the search can work on a theory: it has labels, no points and few enough gates."""
    return bool(theory.outputs[0].labels) and not theory.points and len(theory.signals) <= MAX_GATES
