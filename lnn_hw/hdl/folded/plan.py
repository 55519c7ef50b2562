"""Which folded engine to build for a graph: its datapath, its program, its size and its pace."""

import math
from collections.abc import Sequence
from functools import lru_cache

from lnn_hw.graph.graph import Graph
from lnn_hw.graph.loops import LoopProgram
from lnn_hw.graph.rates import Need, NodeRates
from lnn_hw.graph.rolling import roll
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.folded.instructions import Action, EngineParts
from lnn_hw.hdl.folded.program import MachineCode
from lnn_hw.hdl.folded.storage import EngineStorage, choose_far
from lnn_hw.hdl.folded.unrolling import unrolled
from lnn_hw.hdl.folded.writer import Machine

# The constants and scratch cells that a program is expected to need, before it is written.
USUAL_EXTRAS = 32
# The cycles that a sample takes to pass through an empty queue.
QUEUE_CYCLES = 4


@lru_cache(maxsize=2)
def _rolled(graph: Graph) -> tuple[NodeRates, LoopProgram]:
    """A graph's rates and loops, cached because several engines are planned for one graph."""
    rates = NodeRates(graph)
    return rates, roll(rates)


class EnginePlan:
    """The program, storage, size and timing of one folded engine for an optimised graph.

    A sample takes at most `longest` cycles, and at most `pace` on average over a block. Slow parts
    can put the engine up to `burst` cycles behind that pace.
    """

    def __init__(
        self, graph: Graph, output_widths: Sequence[int], target: Target, path: EngineParts
    ) -> None:
        self.path, (self.rates, self.program) = path, _rolled(graph)
        if path.leaps:
            self.program = unrolled(self.program, self.rates)
        far = choose_far(self.program, USUAL_EXTRAS, target)
        for _ in range(2):
            self.storage = storage = EngineStorage(self.program, graph.tunables, far)
            self.code = code = MachineCode(self.program, Machine(path, storage), len(output_widths))
            before, far = far, choose_far(self.program, storage.extras, target)
            if far == before:
                break
        self.accumulator_bits = max(code.machine.accumulator_bits, storage.bits, *output_widths)

        rams = target.blocks(storage.length, storage.bits)
        rams += target.blocks(len(code.words) + 2, code.word_bits)
        if code.length:
            rams += target.blocks(code.length + 1, path.symbol_bits)
        cells = self._cells(output_widths, target)
        self.estimate = Resources(cells, rams) + storage.far.resources(target)

        self.longest = code.ended + path.lag + 3
        # Each part that can be skipped has its share of the samples, and the most runs in a row.
        skippable = [(self.rates.share(need), self._in_a_row(need), n) for need, _, n in code.skips]
        if graph.pacing and graph.paces_recordings:
            skippable.append((1 / graph.pacing.spacing, graph.pacing.burst, code.restart))
        else:
            skippable.append((graph.framed, 1, code.restart))
        self.pace = math.ceil(self.longest - sum((1 - share) * n for share, _, n in skippable)) + 1
        self.burst = sum(runs * cycles for share, runs, cycles in skippable if share < 1)

    def clip_cycles(self, samples: int, interval: int) -> int:
        """The cycles from a clip's first sample to its result, with samples `interval` apart."""
        skips = self.code.skips
        least = self.longest + 1 - self.code.restart - sum(cycles for _, _, cycles in skips)
        counts = [(self.rates.count(need, samples), cycles) for need, _, cycles in skips]
        usual = samples * least + sum(count * cycles for count, cycles in counts if count > 2)
        # Each part may run once or twice more when the engine has been waiting for a sample.
        slow = sum(min(count, 2) * cycles for count, cycles in counts)
        return max(usual, samples * interval + least) + slow + self.code.restart + QUEUE_CYCLES

    def load(self, target: Target) -> float:
        """The share of its time that the engine needs, behind the queue that suits it."""
        if target.cycles is None:
            return 0
        load, pacing = self.pace / target.cycles, self.rates.graph.pacing
        if pacing and pacing.longest and target.event_cycles:
            return min(load, self.clip_cycles(pacing.longest, target.cycles) / target.event_cycles)
        return load

    def _in_a_row(self, need: Need) -> int:
        pacing = self.rates.graph.pacing
        return sum(pacing.burst if pacing and self.rates.is_paced(x) else 1 for x in need or ())

    def _cells(self, output_widths: Sequence[int], target: Target) -> int:
        code, path, tunables = self.code, self.path, self.rates.graph.tunables
        actions = {word.action for word in code.words}
        read = [reading.range().width for reading in self.program.readings]
        widest = max(read, default=0)
        port = 0.8 * (sum(read) - widest) + 1.5 * widest
        per_bit = 4 + 2.7 * (path.lanes - 1) + (1 if path.leaps else 0)
        arithmetic = per_bit * self.accumulator_bits + code.machine.factor_bits + 10 * path.lanes
        per_address_bit = 9 + path.lag + (1 if Action.FRAME in actions else 0)
        counters = 2 * code.length.bit_length() + 4 * code.machine.width_bits
        decoding = (1 + path.lag / 2) * len(actions)
        control = per_address_bit * code.field_bits + counters + decoding + 68
        outputs = sum(width + 1 for width in output_widths[:-1])
        tuning = 0
        if tunables:
            tuning = self.storage.bits + code.field_bits + 6 + 3 * len(tunables)
        return round(port + arithmetic + control + outputs + tuning)


def choose(graph: Graph, output_widths: Sequence[int], target: Target, lanes: int) -> EnginePlan:
    """Plans an engine of so many lanes. It leaps only if it must, and if that is faster."""
    plan = EnginePlan(graph, output_widths, target, EngineParts(lanes))
    if plan.load(target) <= 1:
        return plan
    quicker = EnginePlan(graph, output_widths, target, EngineParts(lanes, leaps=True))
    return quicker if quicker.load(target) < plan.load(target) else plan
