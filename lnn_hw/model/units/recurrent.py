"""Recurrent layers in integers: the cell that training learns, and those that are imported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.state import BIT
from lnn_hw.model.tracer import Amount, Entries, Integer, Names, Period, Tracer
from lnn_hw.model.units.imported import crisp
from lnn_hw.model.units.neurons import Knots

# A GRU resets its state after weighing it, as in PyTorch, or first, as in the original paper.
CellKind = Literal["gru", "gru reset first", "lstm", "rnn"]
# The gates come in PyTorch's order: reset, update, new for a GRU; input, forget, new, output.
GATES: dict[CellKind, int] = {"gru": 3, "gru reset first": 3, "lstm": 4, "rnn": 1}
# The sigmoid is flat beyond two to this power, either side of zero.
REACH_BITS = 3


@dataclass(frozen=True)
class Part:
    """One of the values of a unit that has several."""

    name: str
    source: str
    index: Integer
    kind: Literal["part"] = "part"

    def forward(self, g: Tracer) -> int:
        return g.names[f"{self.source}[{self.index}]"]


def with_parts(g: Tracer, name: str, nodes: Sequence[int]) -> int:
    """Names a unit's values for `Part`, and returns the first."""
    for index, node in enumerate(nodes):
        g.define(f"{name}[{index}]", node)
    return nodes[0]


@dataclass(frozen=True)
class LightCell:
    """A GRU with one gate and no curves. Its parts are `readouts` of the peaks of its states.

    It takes a step on the last of every `period` samples. Each row of `weights` reads the states
    and then the `inputs`, and gives `(weights . sources + bias) >> shift`, clamped to `+- 2**bits`.
    The first half of the rows are gates, which tell how far each state moves to its row in the
    second half. States and peaks start at 0, and so they do in the first step of each clip.

    Only saved models have a `restart`, which ends the clips of this unit alone.
    """

    name: str
    inputs: Names
    weights: Annotated[tuple[Entries, ...], Check(min_length=2)]
    biases: Entries
    readouts: Annotated[tuple[Entries, ...], Check(min_length=1)]
    shift: Amount
    bits: Annotated[int, Check(ge=1, le=24)]
    period: Period = 1
    restart: str | None = None
    kind: Literal["light cell"] = "light cell"

    def forward(self, g: Tracer) -> int:
        size, one, tick = len(self.weights) // 2, 1 << self.bits, g.ticks(self.period)
        bounds, zero = ops.Range(-one, one), g.const(0)
        registers = [g.register(r) for r in [bounds] * size + [ops.Range(0, one)] * size]
        olds = [g.afresh(register, self.period) for register in registers]
        if self.restart:
            stale = g.register(BIT)
            olds = [g.add(ops.Select(), stale, zero, register) for register in registers]
            waiting = zero if tick is None else g.add(ops.Select(), tick, zero, stale)
            g.update(stale, g.extreme([crisp(g, self.restart), waiting], largest=True))
        sources = [*olds[:size], *(g.names[name] for name in self.inputs)]
        sums = []
        for row, bias in zip(self.weights, self.biases, strict=True):
            total = g.dot(zip(sources, row, strict=True), bias)
            sums.append(g.add(ops.Clamp(*bounds), g.add(ops.Shift(self.shift), total)))
        peaks = []
        for k, (gate, new) in enumerate(zip(sums[:size], sums[size:], strict=True)):
            gap = g.dot([(new, 1), (olds[k], -1)])
            product = g.add(ops.Multiply(), gap, g.dot([(gate, 1)], one))
            move = _rounded(g, [(product, 1)], self.bits + 1)
            # The result lies between the old value and the new, which intervals cannot tell.
            state = g.add(ops.Dot((1, 1)), olds[k], move, within=bounds)
            peaks.append(g.extreme([olds[size + k], state], largest=True))
            g.update(registers[k], state, tick)
            g.update(registers[size + k], peaks[-1], tick)
        # A result may be due on any sample, which leaves time for these sums only once a step.
        results = [g.dot(zip(peaks, row, strict=True)) for row in self.readouts]
        return with_parts(g, self.name, [x if tick is None else g.hold(x, tick) for x in results])


@dataclass(frozen=True)
class GatedCell:
    """An imported GRU, LSTM or plain recurrent layer. Make one with `gated_cell`.

    It takes a step for each entry of `drives`.

    A step's drives name what the inputs add to each gate, in steps of the `sigmoid`'s argument, of
    which `2**bits` make eight. The state adds `(weights . state + biases) >> shift`. A hidden value
    of `2**bits` is one, and so is a gate of twice that. `tanh(x)` is `2 * sigmoid(2 * x) - 1`.

    `states` names the hidden values after each step, and then an LSTM's memories, which saturate at
    `+- memory`. The unit's own value is the first of the last step's. `start` holds them before the
    first step, and is empty if they are all zero.

    If `looped`, a sample goes on from the last one's state. It moves only where `when` is true, and
    goes back to its `start` where `restart` is.
    """

    name: str
    op: CellKind
    drives: Annotated[tuple[Names, ...], Check(min_length=1)]
    weights: tuple[Entries, ...]
    biases: Entries
    shift: Amount
    bits: Annotated[int, Check(ge=2, le=24)]
    sigmoid: Knots
    memory: Annotated[Integer, Check(ge=1)]
    states: tuple[Names, ...]
    looped: bool = False
    restart: str | None = None
    when: str | None = None
    start: tuple[Integer, ...] = ()
    kind: Literal["gated cell"] = "gated cell"

    def forward(self, g: Tracer) -> int:
        size = len(self.weights) // GATES[self.op]
        shapes = {len(self.biases), *map(len, self.drives)}, {*map(len, self.weights)}
        if shapes != ({size * GATES[self.op]}, {size}):
            raise ValueError(f"the sizes of {self.name!r} do not match")
        tops = [self._hidden_top(size)] * size
        if self.op == "lstm":
            tops += [self.memory] * size
        start = self.start or (0,) * len(tops)
        registers = [
            g.register(ops.Range(-top, top), first)
            for top, first in zip(tops, start, strict=True)
            if self.looped
        ]
        state = registers or list(map(g.const, start))
        if self.restart:
            restart, pairs = crisp(g, self.restart), zip(start, state, strict=True)
            state = [g.add(ops.Select(), restart, g.const(first), x) for first, x in pairs]
        for step, (drives, names) in enumerate(zip(self.drives, self.states, strict=True), 1):
            state = self._step(g, [g.names[name] for name in drives], state[:size], state[size:])
            if self.looped and step == len(self.drives):
                when = crisp(g, self.when) if self.when else None
                state = [g.update(*pair, when) for pair in zip(registers, state, strict=True)]
            for name, node in zip(names, state, strict=True):
                g.define(name, node)
        return state[0]

    def _hidden_top(self, size: int) -> int:
        """The greatest magnitude of a hidden value. Only a first state can lie beyond one."""
        return max([1 << self.bits, *map(abs, self.start[:size])])

    def _step(
        self, g: Tracer, drives: list[int], hidden: list[int], memories: list[int]
    ) -> list[int]:
        size, one, gate_bits = len(hidden), 1 << self.bits, self.bits + 1

        def recurrent(row: int, state: list[int] = hidden) -> int:
            terms = [(x, w) for x, w in zip(state, self.weights[row], strict=True) if w]
            return _rounded(g, terms, self.shift, self.biases[row])

        def sigmoid(*addends: int) -> int:
            return self.sigmoid.at(g, g.dot((part, 1) for part in addends))

        def tanh(*addends: int) -> int:
            return g.dot([(sigmoid(*addends), 1)], -one)

        def gates(number: int) -> list[int]:
            return [
                sigmoid(drives[k], recurrent(k)) for k in range(number * size, (number + 1) * size)
            ]

        def gated(*pairs: tuple[int, int]) -> int:
            return _rounded(g, [(g.add(ops.Multiply(), *pair), 1) for pair in pairs], gate_bits)

        if self.op == "rnn":
            return [tanh(drive, recurrent(k)) for k, drive in enumerate(drives)]
        rows = range(2 * size, 3 * size)
        if self.op == "lstm":
            candidates = [tanh(drives[k], recurrent(k)) for k in rows]
            sums = map(
                gated, zip(gates(0), candidates, strict=True), zip(gates(1), memories, strict=True)
            )
            memories = [g.add(ops.Clamp(-self.memory, self.memory), total) for total in sums]
            activated = [tanh(_rounded(g, [(c, 1)], REACH_BITS - 1)) for c in memories]
            return [*map(gated, zip(gates(3), activated, strict=True)), *memories]
        if self.op == "gru":
            from_state = list(map(gated, zip(gates(0), map(recurrent, rows), strict=True)))
        else:
            reset = list(map(gated, zip(gates(0), hidden, strict=True)))
            from_state = [recurrent(k, reset) for k in rows]
        candidates = [tanh(drives[k], x) for k, x in zip(rows, from_state, strict=True)]
        moves = (
            gated((update, g.dot([(old, 1), (new, -1)])))
            for update, old, new in zip(gates(1), hidden, candidates, strict=True)
        )
        # The result lies between the old value and the new, which intervals cannot tell.
        top = self._hidden_top(size)
        return [
            g.add(ops.Clamp(-top, top), g.dot([(new, 1), (move, 1)]))
            for new, move in zip(candidates, moves, strict=True)
        ]


def _rounded(g: Tracer, terms: list[tuple[int, int]], shift: int, bias: int = 0) -> int:
    return g.add(ops.Shift(shift), g.dot(terms, bias + (1 << shift >> 1)))


def drive_steps(op: CellKind, size: int, bits: int) -> list[float]:
    """The real value of one code of each drive. It is half as much for a drive of a tanh."""
    step = 2.0 ** (REACH_BITS - bits)
    halved = [op == "rnn" or gate == 2 for gate in range(GATES[op])]
    return [step / 2 if half else step for half in halved for _ in range(size)]


def gated_cell(
    name: str,
    op: CellKind,
    drives: Sequence[tuple[str, ...]],
    weights: NDArray,
    biases: NDArray,
    bits: int,
    memory: int,
    start: NDArray,
) -> GatedCell:
    """A cell from PyTorch's `weight_hh` and `bias_hh`, with weights and states of `bits` bits.

    The drives count in `drive_steps`. `start` holds the first hidden values, and then an LSTM's
    first memories. Those saturate `memory` beyond it, and cannot grow by more than one in a step.
    """
    size = weights.shape[1]
    steps = np.array(drive_steps(op, size, bits))
    scaled = weights / steps[:, None] / 2**bits
    shift = max(0, math.floor(math.log2(2 ** (bits - 1) / max(np.abs(scaled).max(), 2**-20))))
    sigmoid = Knots.of(
        lambda x: 2 ** (bits + 1) / (1 + np.exp(-x * 2.0 ** (REACH_BITS - bits))), bits + 1
    )
    width = 2 * size if op == "lstm" else size
    return GatedCell(
        name,
        op,
        tuple(drives),
        tuple(map(_integers, scaled * 2**shift)),
        _integers(biases / steps * 2**shift),
        shift,
        bits,
        sigmoid,
        memory + math.ceil(np.abs(start[size:]).max(initial=0)) << bits,
        tuple(
            tuple(f"{name}.{step}.{k + 1}" for k in range(width))
            for step in range(1, len(drives) + 1)
        ),
        start=_integers(start * 2**bits) if start.any() else (),
    )


def _integers(values: NDArray) -> tuple[int, ...]:
    return tuple(map(round, values.tolist()))
