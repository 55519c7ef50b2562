"""Cuts mapped cells into the fewest stages that meet the clock, with the fewest flip-flops.

A cell's LUTs have flip-flops to spare, so the first register after it is free unless the result is
also read in the same stage. With that in the objective, every constraint is a difference of two
stages, and the linear programme's optimum is in whole numbers.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel.cells import CLOCK_TO_OUTPUT, Adder, Gate, Port, block_exit
from lnn_hw.hdl.parallel.netlist import Cell

# Only a cell's slowest paths are constraints. `_earliest` mends any other that ends up too long.
KEPT_PATHS = 12


class Schedule:
    """Cell `k` reads its operands in stage `stages[k]`. Outputs leave registers at `depth`."""

    def __init__(self, cells: list[Cell], outputs: Sequence[int], target: Target) -> None:
        self.cells, self.room = cells, target.period - CLOCK_TO_OUTPUT
        self.exit = block_exit(target)
        driver = {net: k for k, cell in enumerate(cells) for net in cell.nets}
        self.feeders = [sorted({driver[net] for net in cell.reads}) for cell in cells]
        self.last = {driver[net] for net in outputs if net}
        readers = defaultdict(set)
        for k, cell in enumerate(cells):
            for net in cell.reads:
                readers[net].add(k)
        for net in filter(None, outputs):
            readers[net].add(len(cells))
        # Each net's driver and readers, of which the outputs are one more, and how many are alike.
        self.routes = {net: (driver[net], tuple(sorted(ks))) for net, ks in readers.items()}
        self.bundles = Counter(self.routes.values())

        self.stages = self._earliest([0] * len(cells))
        if cells:
            self.stages = self._earliest(self._cheapest())

    @property
    def depth(self) -> int:
        return max((self.stages[k] + self._to_register(k) for k in self.last), default=1)

    def registers(self, spare_too: bool = False) -> int:
        """The flip-flops that need a cell of their own, or all of them."""
        stages, total = [*self.stages, self.depth], 0
        for (k, readers), nets in self.bundles.items():
            waits = [stages[reader] - stages[k] - self.cells[k].kind.latency for reader in readers]
            total += nets * (max(waits) - (not spare_too and self._has_spare(k) and min(waits) > 0))
        return total

    def stops(self) -> dict[int, list[int]]:
        """For each net, the stage that makes it and the stages that read it."""
        stages = [*self.stages, self.depth]
        return {
            net: sorted({stages[k] + self.cells[k].kind.latency, *(stages[r] for r in readers)})
            for net, (k, readers) in self.routes.items()
        }

    def _has_spare(self, k: int) -> bool:
        return isinstance(self.cells[k].kind, Gate | Adder)

    def _to_register(self, k: int) -> int:
        return max(1, self.cells[k].kind.latency)

    def _earliest(self, least: list[int]) -> list[int]:
        """Each cell's first stage, from `least` on, in which it meets the clock."""
        stages: list[int] = []
        ready: list[tuple[int, float]] = []
        for cell, feeders, floor in zip(self.cells, self.feeders, least, strict=True):
            stage, time = max([(floor, 0.0), *(ready[k] for k in feeders)])
            if time and time + cell.kind.delay > self.room:
                stage, time = stage + 1, 0.0
            stages.append(stage)
            latency = cell.kind.latency
            ready.append((stage + latency, self.exit if latency else time + cell.kind.delay))
        return stages

    def _gaps(self) -> dict[tuple[int, int], int]:
        """For pairs of cells, how many stages the second must come after the first."""
        gaps: dict[tuple[int, int], int] = {}
        paths: list[dict[int, float]] = []
        for k, (cell, feeders) in enumerate(zip(self.cells, self.feeders, strict=True)):
            delay, arrivals = cell.kind.delay, dict[int, float]()
            for feeder in feeders:
                gaps[feeder, k] = self.cells[feeder].kind.latency
                for start, time in paths[feeder].items():
                    arrivals[start] = max(time, arrivals.get(start, 0.0))
            short = []
            for start, time in arrivals.items():
                if time and time + delay > self.room:
                    gaps[start, k] = self.cells[start].kind.latency + 1
                else:
                    short.append((time + delay, start))
            kept = {start: time for time, start in heapq.nlargest(KEPT_PATHS, short)}
            paths.append({k: self.exit} if cell.kind.latency else kept | {k: delay})
        return gaps | {(k, len(self.cells)): self._to_register(k) for k in sorted(self.last)}

    def _cheapest(self) -> list[int]:
        gaps, end = self._gaps(), len(self.cells)
        lows, highs = [*self.stages, self.depth], [self.depth] * (end + 1)
        for (before, after), gap in sorted(gaps.items(), key=lambda item: -item[0][1]):
            highs[before] = min(highs[before], highs[after] - gap)
        for k, cell in enumerate(self.cells):
            highs[k] = 0 if isinstance(cell.kind, Port) else highs[k]
        costs = [0] * (end + 1)

        def variable(low: int, high: int, cost: int) -> int:
            lows.append(low)
            highs.append(high)
            costs.append(cost)
            return len(costs) - 1

        for (k, readers), nets in self.bundles.items():
            # The nets are held from `first`, which a spare flip-flop delays, until `last`.
            last = variable(max(lows[r] for r in readers), max(highs[r] for r in readers), nets)
            gaps |= {(reader, last): 0 for reader in readers}
            if self._has_spare(k):
                first = variable(lows[k], highs[k] + 1, -nets)
                gaps |= {(first, reader): 0 for reader in readers} | {(first, k): -1}
            else:
                costs[k] -= nets
        binding = [(a, b, gap) for (a, b), gap in gaps.items() if highs[a] + gap > lows[b]]
        before, after, least = np.array(binding, int).reshape(-1, 3).T
        rows = np.tile(np.arange(len(binding)), 2)
        signs = np.repeat([1, -1], len(binding))
        matrix = coo_array((signs, (rows, np.r_[before, after])), (len(binding), len(costs)))
        solved = linprog(costs, matrix, -least, bounds=np.c_[lows, highs], method="highs-ds")
        return [round(stage) for stage in solved.x[:end]]
