"""What a model costs: the cells, RAMs, multiplier blocks and cycles of its whole core.

That is the core which `generate` would make, with the features that it reads. The quick prices
here only steer the searches within a learner, and no candidate is chosen by them.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Pacing
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.hdl import prices
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.designs import PLANNED_MHZ, DesignRequest, NoCoreFits, candidates
from lnn_hw.learn.options import Options

# A board leaves this share of its cells for a design that can be placed, and a link takes so many.
BOARD_SHARE, LINK_CELLS = 0.9, 250
# Features may take these shares of a budget's cells and RAMs, and of its cycles. The classifier
# needs the rest.
FEATURE_SHARE, FEATURE_CYCLE_SHARE = 0.7, 0.85
# With no board, training plans for an iCEBreaker.
DEFAULT_CHIP = Target(mhz=PLANNED_MHZ)
# The cells that clamp a reading into a ramp.
RAMP_CELLS = 4


@dataclass(frozen=True)
class Budget:
    """The limits on a core: the `most` that it may take of a `chip`.

    `rate` is in samples a second, if that is known. `pacing` tells how seldom events or clips come.
    The cycles of `most` and of each cost are those of a sample, or for clips under an event rate,
    those from one clip to the next.
    """

    chip: Target
    most: Resources
    rate: float | None
    pacing: Pacing | None = None

    @classmethod
    def of(cls, options: Options, rate: float | None, pacing: Pacing | None = None) -> "Budget":
        chip = options.chip or DEFAULT_CHIP
        samples = pacing.spacing if pacing and pacing.longest else 1
        room = int(BOARD_SHARE * chip.cells) - LINK_CELLS
        most = Resources(
            min(options.cells or room, room) if options.chip else options.cells or room,
            chip.rams if options.rams is None else options.rams,
            chip.dsps,
            int(samples * chip.mhz * 1e6 / rate) if rate else 1 << 62,
            chip.sprams,
        )
        return cls(chip, most, rate, pacing)

    def paced(self, graph: Graph) -> Graph:
        return replace(graph, pacing=self.pacing) if self.pacing else graph

    def cost(self, graph: Graph, style: str | None = None, lanes: int | None = None) -> Resources:
        """The cost of the core that a graph would get or, if none fits, of the nearest miss."""
        graph = self.paced(graph)
        widths = [max(1, graph.nodes[place].range.signed_width - 1) for place in graph.outputs]
        request = DesignRequest(
            style, lanes, mhz=self.chip.mhz, rate=self.rate, rams=self.most.rams
        )
        if self.rate:
            # The core of least size may have more cells than another that keeps up.
            request = replace(request, cells=self.most.cells)
        try:
            return next(candidates(graph, widths, request, self.chip, LINK_CELLS)).cost
        except NoCoreFits as refusal:
            return refusal.nearest

    def holds(self, cost: Resources) -> bool:
        return self.load(cost) <= 1

    def can_hold(self, graph: Graph) -> bool:
        """Whether any core of a graph is within the budget. A folded one is the quickest to try."""
        return any(self.holds(self.cost(graph, style)) for style in ("folded", None))

    def load(self, cost: Resources) -> float:
        """The greatest share that a cost takes of any resource."""
        return max(a / max(b, 0.5) for a, b in zip(astuple(cost), astuple(self.most), strict=True))

    def for_features(self, outputs: int = 1) -> "Budget":
        """The part that the features of one of so many outputs may take."""
        share, cycles = FEATURE_SHARE / outputs, FEATURE_CYCLE_SHARE / outputs
        cells, rams = int(share * self.most.cells), round(share * self.most.rams)
        most = replace(self.most, cells=cells, rams=rams)
        rate, pacing, hertz = self.rate, self.pacing, self.chip.mhz * 1e6
        of_clips = pacing is not None and pacing.longest > 0
        if rate and not of_clips and rate / cycles <= hertz:
            rate /= cycles
        elif pacing:
            # The samples can come no faster, but there is less time for each event.
            pacing = replace(pacing, spacing=max(int(cycles * pacing.spacing), 1))
        most = replace(most, cycles=max(int(cycles * self.most.cycles), 1))
        return Budget(self.chip, most, rate, pacing)


class FeaturePrices:
    """The quick price of each output of a graph, from the `first` one on.

    The outputs before that are the user's, and are paid for. Features share their common parts. A
    folded engine spends cycles and RAM on them, and cells only on wider words and on a multiplier.
    If the rate leaves too few cycles, each takes its own cells.
    """

    def __init__(self, graph: Graph, first: int, budget: Budget) -> None:
        self.graph, self.first, self.budget = graph, first, budget
        graph = optimise(budget.paced(graph), scans=True)
        self.fitting: dict[frozenset[int], bool] = {}
        self.cones = [np.fromiter(graph.cone([output]), int) for output in graph.outputs[first:]]
        self.paid = np.zeros(len(graph.nodes), bool)
        self.paid[list(graph.cone(graph.outputs[:first]))] = True
        rates, chip, most = NodeRates(graph), budget.chip, budget.most
        steps = np.array([prices.engine_cycles(node) for node in graph.nodes])
        if budget.pacing and budget.pacing.longest:
            runs = np.array([rates.count(need, budget.pacing.longest) for need in rates.runs])
        else:
            runs = np.array([rates.share(need) for need in rates.runs])
        widths = np.array([node.range.signed_width for node in graph.nodes])
        memory = np.array([prices.stored_words(node) for node in graph.nodes]) * widths
        logic = np.array([prices.pipeline_cells(graph, k) for k in range(len(graph.nodes))])
        products = np.array([isinstance(n.op, ops.Multiply | ops.Divide) for n in graph.nodes])
        # Each column is a node's share of the whole model's budget, since the quick prices run
        # high. Those of `self.sums` add up over the nodes, and of `self.peaks` the greatest counts.
        ram_bits = max(most.rams, 0.1) / FEATURE_SHARE * chip.ram_bits
        cells = max(most.cells, 1) / FEATURE_SHARE
        cycles = steps * runs / max(most.cycles, 0.1) * FEATURE_CYCLE_SHARE
        ram = np.array([prices.engine_bits(node) for node in graph.nodes]) / ram_bits
        logic = (logic + widths / 2) / cells
        # Behind a pipeline that captures events, the engine has only the work on those.
        front, back = np.full(len(logic), 2.0), cycles
        if graph.keeps_its_pacing:
            events = rates.ticks(graph.event)
            slow = np.array([rates.covers(events, need) for need in rates.runs])
            front, back = np.where(slow, 0, logic), np.where(slow, cycles, 0)
        self.sums = np.c_[cycles, ram, logic, memory / ram_bits, front, back]
        engine = np.c_[widths * prices.ENGINE_BIT_CELLS, products * prices.ENGINE_PRODUCT_CELLS]
        self.peaks = engine / cells
        # The cones lie end to end in `self.nodes`, each from its entry in `self.starts`.
        self.nodes = np.concatenate(self.cones)
        self.starts = np.cumsum([0, *map(len, self.cones[:-1])])
        self.feature_peaks = np.maximum.reduceat(self.peaks[self.nodes], self.starts)

    def added(self, selected: Sequence[int]) -> NDArray[np.float64]:
        """The share of the budget that each feature adds to the `selected`, or else infinity."""
        used = self.paid.copy()
        for k in selected:
            used[self.cones[k]] = True
        sums, peaks = self.sums[used].sum(0), self.peaks[used].max(0, initial=0)
        more = np.add.reduceat(self.sums[self.nodes] * ~used[self.nodes, None], self.starts)
        after = _share(sums + more, np.maximum(peaks, self.feature_peaks))
        return np.maximum(after - min(float(_share(sums, peaks)), 1), 0)

    def fits(self, selected: Sequence[int]) -> bool:
        """Whether the real core of some features stays within the budget."""
        if (key := frozenset(selected)) not in self.fitting:
            outputs = self.graph.outputs
            chosen = (*outputs[: self.first], *(outputs[self.first + k] for k in sorted(key)))
            self.fitting[key] = self.budget.can_hold(replace(self.graph, outputs=chosen))
        return self.fitting[key]


def _share(sums: NDArray, peaks: NDArray) -> NDArray[np.float64]:
    """The least of some features' shares of the budget, in each kind of core."""
    cycles, ram, logic, memory, front, back = sums.T
    folded = np.where(np.maximum(cycles, ram) <= 1, peaks.sum(-1) + ram + cycles / 4, np.inf)
    fits = np.maximum.reduce([front, back, ram]) <= 1
    captured = np.where(fits, front + peaks.sum(-1) + ram + back / 4, np.inf)
    return np.minimum.reduce([folded, captured, np.where(logic <= 1, logic + memory, np.inf)])


def addend_cells(bits: int) -> float:
    """The cells that a value of so many bits takes to be added into a score once."""
    return prices.WORD_BIT_CELLS * bits if bits > 1 else prices.LONE_BIT_CELLS


def gate_cells(bits: Any) -> Any:
    """The cells of a comparison or a conjunction of so many bits, or of each of an array."""
    return -((1 - bits) // prices.BITS_A_LUT)
