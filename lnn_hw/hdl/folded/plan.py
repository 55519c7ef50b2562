"""Which folded engine to build for a graph: its datapath, its program, its size and its pace."""

import math
from collections.abc import Sequence
from dataclasses import replace

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.rates import Rates
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.hdl.folded import likeness
from lnn_hw.hdl.folded.compiler import Compiler
from lnn_hw.hdl.folded.machine import WORD_BITS, Datapath
from lnn_hw.hdl.folded.program import Action
from lnn_hw.hdl.folded.sequencer import Sequencer
from lnn_hw.hdl.folded.weights import with_short_weights


class Plan:
    """A sample takes at most `longest` cycles, and at most `pace` on average over a block.

    Slow parts can put the engine up to `burst` cycles behind that pace.
    """

    def __init__(
        self, rates: Rates, output_widths: Sequence[int], target: Target, path: Datapath
    ) -> None:
        self.path, self.code = path, Compiler(rates, path)
        code, machine = self.code, self.code.machine
        self.memory_bits = (machine.bottom + machine.top - 1).bit_length()
        self.accumulator_bits = max(
            machine.accumulator_bits, machine.cell_bits, self.memory_bits, *output_widths
        )
        rams = path.lanes * target.blocks(1 << self.memory_bits, machine.cell_bits)
        addresses = max(machine.bottom, len(output_widths))
        self.sequencer = Sequencer(code.program, addresses, target, target.rams - rams)
        own = Resources(self._cells(output_widths), rams, self._multipliers())
        self.estimate = self.sequencer.estimate + own

        self.longest = code.ended + 4
        parts = [(rates.share(need), len(need or ()), cycles) for need, cycles in code.skips]
        parts.append((rates.graph.framed, 1, code.restart))
        self.pace = math.ceil(self.longest - sum((1 - share) * n for share, _, n in parts)) + 1
        self.burst = sum(guards * cycles for share, guards, cycles in parts if share < 1)

    def _cells(self, output_widths: Sequence[int]) -> int:
        code, lanes, wide = self.code, self.path.lanes, self.accumulator_bits
        cell_bits, uses = code.machine.cell_bits, self.sequencer.actions.__contains__
        read = [r.op.range().width - r.dropped for r in code.readings]
        widest, tunables = max(read, default=0), code.graph.tunables
        tuned = max((register.bounds.width for register in tunables), default=0)
        return round(
            0.9 * (sum(read) - widest) + 1.5 * widest + 5 * (code.wait - 1)  # port
            + self.memory_bits * (uses(Action.FETCH) + 2 * uses(Action.PUT))
            + (2 + bool(self.path.leap)) * wide  # accumulator
            + (wide + (lanes - 1) * (cell_bits + 1) if self.path.serial else 0)
            + (lanes - 1) * (wide - 1)
            + 2 * code.machine.factor_bits + (code.program.lag + 2) * uses(Action.IF_ODD)
            + sum(width + 1 for width in output_widths[:-1])
            + bool(tunables) * (tuned + self.sequencer.address_bits + 4) + 3 * len(tunables)
        )  # fmt: skip

    def _multipliers(self) -> int:
        machine = self.code.machine
        factors = [self.sequencer.weight_bits] * self.path.lanes
        factors[0] = max(factors[0], machine.factor_bits)
        blocks = sum(-(-bits // WORD_BITS) for bits in factors) * -(-machine.cell_bits // WORD_BITS)
        return 0 if self.path.serial else blocks


def choose(graph: Graph, output_widths: Sequence[int], target: Target, lanes: int) -> Plan:
    """The engine of the fewest cells that fits the target's blocks and keeps up, if any does.

    Each lane has a multiplier block if the target has enough of them, and is serial otherwise.
    """
    rates = Rates(graph)

    def plan(path: Datapath) -> Plan:
        return Plan(rates, output_widths, target, path)

    def faults(plan: Plan) -> tuple[int, bool, int]:
        late = target.cycles is not None and plan.pace > target.cycles
        excess = max(0, plan.estimate.rams - target.rams)
        return excess + 999 * (plan.estimate.dsps > target.usable_dsps), late, plan.estimate.cells

    plans = [plan(Datapath(lanes, serial=target.usable_dsps < lanes))]
    if not plans[0].path.serial and plans[0].sequencer.weight_bits > WORD_BITS:
        # A few long shifts would otherwise widen every word of the program, and the multipliers.
        short = Plan(Rates(with_short_weights(graph)), output_widths, target, plans[0].path)
        plans = [min(plans[0], short, key=lambda each: (*faults(each)[:2], each.estimate.rams))]
        rates = plans[0].code.rates
    if plans[0].estimate.dsps > target.usable_dsps:
        rates = Rates(graph)
        plans = [plan(Datapath(lanes, serial=True))]
    path = plans[0].path
    if faults(plans[0])[0] or len(plans[0].sequencer.roms[0].banks) > 1:
        plans.append(
            plan(replace(path, weight_bits=2 if path.serial else likeness.weight_bits(graph)))
        )
    if any(faults(best := min(plans, key=faults))[:2]) and (leap := _leap(rates)):
        plans.append(plan(replace(best.path, leap=leap)))
    return min(plans, key=faults)


def _leap(rates: Rates) -> int | None:
    """The second length of shift that saves the most cycles."""
    shifts = [
        (node.op.amount, rates.share(need))
        for node, need in zip(rates.graph.nodes, rates.runs, strict=True)
        if isinstance(node.op, ops.Shift)
    ]
    leaps = range(2, max((amount for amount, _ in shifts), default=0) + 1)
    return min(leaps, key=lambda k: sum(sum(divmod(a, k)) * n for a, n in shifts), default=None)
