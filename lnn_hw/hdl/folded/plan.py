"""Which folded engine to build for a graph: its datapath, its program, its size and its pace."""

import math
from collections.abc import Sequence
from functools import lru_cache

from lnn_hw.graph.graph import Graph
from lnn_hw.graph.loops import Program
from lnn_hw.graph.rates import Rates
from lnn_hw.graph.rolling import roll
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.folded.instructions import Action, Datapath
from lnn_hw.hdl.folded.program import Code
from lnn_hw.hdl.folded.storage import Storage, choose_far
from lnn_hw.hdl.folded.unrolling import unrolled
from lnn_hw.hdl.folded.writer import Machine

# The constants and scratch cells that a program is expected to need, before it is written.
USUAL_EXTRAS = 32


@lru_cache(maxsize=2)
def _rolled(graph: Graph) -> tuple[Rates, Program]:
    """Several engines are planned for one graph."""
    rates = Rates(graph)
    return rates, roll(rates)


class Plan:
    """A sample takes at most `longest` cycles, and at most `pace` on average over a block.

    Slow parts can put the engine up to `burst` cycles behind that pace. `graph` is optimised.
    """

    def __init__(
        self, graph: Graph, output_widths: Sequence[int], target: Target, path: Datapath
    ) -> None:
        self.path, (self.rates, self.program) = path, _rolled(graph)
        if path.leaps:
            self.program = unrolled(self.program, self.rates)
        far = choose_far(self.program, USUAL_EXTRAS, target)
        for _ in range(2):
            self.storage = storage = Storage(self.program, graph.tunables, far)
            self.code = code = Code(self.program, Machine(path, storage), len(output_widths))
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
        parts = [(self.rates.share(need), len(need or ()), n) for need, _, n in code.skips]
        parts.append((graph.framed, 1, code.restart))
        self.pace = math.ceil(self.longest - sum((1 - share) * n for share, _, n in parts)) + 1
        self.burst = sum(guards * cycles for share, guards, cycles in parts if share < 1)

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


def choose(graph: Graph, output_widths: Sequence[int], target: Target, lanes: int) -> Plan:
    """The smaller engine of so many lanes, unless only the one that leaps can keep up."""
    plan = Plan(graph, output_widths, target, Datapath(lanes))
    if target.cycles is None or plan.pace <= target.cycles:
        return plan
    quicker = Plan(graph, output_widths, target, Datapath(lanes, leaps=True))
    return quicker if quicker.pace < plan.pace else plan
