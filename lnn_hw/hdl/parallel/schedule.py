"""Cuts mapped cells into the fewest stages that meet the clock, with the fewest flip-flops.

A cell's LUTs have flip-flops to spare, so the first register after it is free unless the result is
also read in the same stage. With that in the objective, every constraint is a difference of two
stages, so the best schedule can be found exactly.

A register must be written before the next sample reads it. Where the clock is too fast for that,
samples are spaced out, by the least interval that lets every loop close.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from lnn_hw.hdl.core import Target
from lnn_hw.hdl.parallel.cells import CARRY_BIT, CLOCK_TO_OUTPUT, Adder, Lut, Port, block_exit
from lnn_hw.hdl.parallel.descent import minimise
from lnn_hw.hdl.parallel.netlist import TRUE, Cell
from lnn_hw.hdl.parallel.state import RegisterStore, Stored

# Only a cell's slowest paths are constraints. `_earliest` mends any other that ends up too long.
KEPT_PATHS = 12


class Schedule:
    """The pipeline stage of each cell.

    Cell `k` reads its operands in stage `stages[k]`. Outputs leave registers at `depth`, and
    samples may enter every `interval` cycles.
    """

    def __init__(self, cells: list[Cell], outputs: Sequence[int], target: Target) -> None:
        self.cells, self.room = cells, target.period - CLOCK_TO_OUTPUT
        self.exit = block_exit(target)
        driver = {net: k for k, cell in enumerate(cells) for net in cell.nets}
        self.feeders = [_feeders(cell, cells, driver) for cell in cells]
        self.last = {driver[net] for net in outputs if net}
        stored = {c.kind.number: k for k, c in enumerate(cells) if isinstance(c.kind, Stored)}
        # The cell that reads each register, the cell that writes it, and the samples it may take.
        self.loops = [
            (stored[cell.kind.number], k, cell.kind.samples)
            for k, cell in enumerate(cells)
            if isinstance(cell.kind, RegisterStore)
        ]
        for read, write, _ in self.loops:
            self.feeders[write][read] = 0.0
            self.last.add(write)
        readers = defaultdict(set)
        for k, cell in enumerate(cells):
            for net in cell.reads:
                readers[net].add(k)
        for net in filter(None, outputs):
            readers[net].add(len(cells))
        # Each net's driver and readers, of which the outputs are one more, and how many are alike.
        self.routes = {
            net: (driver[net], tuple(sorted(ks)))
            for net, ks in readers.items()
            if not cells[driver[net]].kind.static
        }
        self.bundles = Counter(self.routes.values())

        start = [0] * len(cells)
        intervals = range(1, max(self._earliest(start), default=0) + 2 if self.loops else 2)
        if self._closed(start, 1) is None:
            intervals = intervals[bisect_left(intervals, True, key=self._closes) :]
        self.interval = intervals[0]
        self.stages = self._closed(start, self.interval) or []
        if cells:
            self.stages = self._closed(self._cheapest(), self.interval) or self.stages

    @property
    def depth(self) -> int:
        return max((self.stages[k] + self._to_register(k) for k in self.last), default=1)

    def registers(self, spare_too: bool = False) -> int:
        """The flip-flops that need a cell of their own, or all of them."""
        stages, total = [*self.stages, self.depth], 0
        for (k, readers), nets in self.bundles.items():
            waits = [stages[reader] - stages[k] - self.cells[k].kind.latency for reader in readers]
            first_is_free = not spare_too and self._has_spare(k) and min(waits) > 0
            total += nets * (max(waits) - 1 if first_is_free else max(waits))
        for _, write, _ in self.loops:
            for bit in self.cells[write].operands[0]:
                k, readers = self.routes.get(bit >> 1, (write, ()))
                packed = readers == (write,) and self._has_spare(k) and stages[k] == stages[write]
                if spare_too or not packed:
                    total += 1
        return total

    def stops(self) -> dict[int, list[int]]:
        """For each net, the stage that makes it and the stages that read it."""
        stages = [*self.stages, self.depth]
        return {
            net: sorted({stages[k] + self.cells[k].kind.latency, *(stages[r] for r in readers)})
            for net, (k, readers) in self.routes.items()
        }

    def _has_spare(self, k: int) -> bool:
        return isinstance(self.cells[k].kind, Lut | Adder)

    def _to_register(self, k: int) -> int:
        return max(1, self.cells[k].kind.latency)

    def _closes(self, interval: int) -> bool:
        return self._closed([0] * len(self.cells), interval) is not None

    def _closed(self, least: list[int], interval: int) -> list[int] | None:
        """The earliest stages in which no register is read too soon, if there are any."""
        for _ in range(len(self.loops) + 1):
            stages = self._earliest(least)
            least = list(stages)
            for read, write, samples in self.loops:
                least[read] = max(stages[read], stages[write] + 1 - samples * interval)
            if least == stages:
                return stages
        return None

    def _earliest(self, least: list[int]) -> list[int]:
        """Each cell's first stage, from `least` on, in which it meets the clock."""
        stages: list[int] = []
        ready: list[tuple[int, float]] = []
        for cell, feeders, floor in zip(self.cells, self.feeders, least, strict=True):
            arrivals = ((ready[k][0], ready[k][1] - lead) for k, lead in feeders.items())
            stage, time = max([(floor, 0.0), *arrivals])
            time = max(time, 0.0)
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
            for feeder, lead in feeders.items():
                gaps[feeder, k] = self.cells[feeder].kind.latency
                for start, time in paths[feeder].items():
                    arrivals[start] = max(time - lead, arrivals.get(start, 0.0))
            short = []
            for start, time in arrivals.items():
                if time and time + delay > self.room:
                    gaps[start, k] = self.cells[start].kind.latency + 1
                else:
                    short.append((time + delay, start))
            slowest = {start: time for time, start in heapq.nlargest(KEPT_PATHS, short)}
            paths.append({k: self.exit} if cell.kind.latency else slowest | {k: delay})
        return gaps | {(k, len(self.cells)): self._to_register(k) for k in sorted(self.last)}

    def _cheapest(self) -> list[int]:
        gaps, end = self._gaps(), len(self.cells)
        lows, highs = [*self.stages, self.depth], [self.depth] * (end + 1)
        for (before, after), gap in sorted(gaps.items(), key=lambda item: -item[0][1]):
            highs[before] = min(highs[before], highs[after] - gap)
        for k, cell in enumerate(self.cells):
            highs[k] = 0 if isinstance(cell.kind, Port) else highs[k]
        gaps |= {(write, read): 1 - n * self.interval for read, write, n in self.loops}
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
        rows = np.array(binding, int).reshape(-1, 3)
        return minimise(np.array(costs), np.array(lows), np.array(highs), rows)[:end].tolist()


def _feeders(cell: Cell, cells: list[Cell], driver: dict[int, int]) -> dict[int, float]:
    """The cells that a cell reads, each with the time by which the two overlap.

    An adder's low bits are ready before its carry has rippled, and its high bits are needed later.
    """
    bits: dict[int, int] = {}
    for operand in cell.operands:
        for column, bit in enumerate(operand):
            if bit > TRUE:
                source = cells[k := driver[bit >> 1]]
                lead = column if isinstance(cell.kind, Adder) else 0
                if isinstance(source.kind, Adder):
                    lead += max(0, source.kind.columns - (bit >> 1) + source.net)
                bits[k] = min(lead, bits.get(k, lead))
    return {k: CARRY_BIT * lead for k, lead in sorted(bits.items())}
