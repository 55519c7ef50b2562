"""Runs a graph sample by sample, as machine code. This is where state gets its meaning."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain
from operator import or_

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.native import NativeFunction, NativeValue
from lnn_hw.graph.ops import Array
from lnn_hw.graph.rates import NodeSection
from lnn_hw.graph.state import Past
from lnn_hw.graph.windows import sliding

# Rows are widened to 64 bits this many at a time.
BLOCK = 1 << 14
# The first words of memory: whether a stream has begun, and the results of this block so far.
_RUNNING, _RESULT_COUNT = 0, 1


class CompiledSections:
    """The machine code of some `sections` of a graph, which gives its outputs where due.

    The graph must have no windows.
    """

    def __init__(self, graph: Graph, sections: Sequence[NodeSection]) -> None:
        self.graph = graph
        self._code = _KernelWriter(graph, sections)
        self._run_block = self._code.function.compile()

    def run(
        self, codes: Array, first: Array, past: Past | None, last: Array
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows that are due, and each output on them. See `reference_values` for the rest."""
        codes, code = np.asarray(codes), self._code
        if codes.shape[1:] != (len(self.graph.inputs),):
            raise ValueError(f"{len(self.graph.inputs)} columns of codes, not {codes.shape[1:]}")
        marks = _marks(len(codes), first, last, ends=past is None)
        past = {} if past is None else past
        memory = past.setdefault(0, np.zeros(code.size, np.int64))
        if len(memory) != code.size:
            raise ValueError("this past belongs to another graph")
        for register in self.graph.tunables:
            value = past.get(register.tunable, register.initial)
            if not 0 <= value <= register.bounds.hi:
                raise LnnError(
                    f"'{register.tunable}' has codes from 0 to {register.bounds.hi}, not {value}."
                )
            memory[code.homes[register]] = value

        results = np.empty((1 + len(self.graph.outputs), min(len(codes), BLOCK)), np.int64)
        pieces = [results[:, :0]]
        for start in range(0, len(codes), BLOCK):
            block = np.ascontiguousarray(codes[start : start + BLOCK], np.int64)
            arrays = block, marks[start : start + BLOCK].astype(np.int64), memory, results
            memory[_RESULT_COUNT] = 0
            self._run_block(len(block), results.shape[1], *(a.ctypes.data for a in arrays))
            pieces.append(results[:, : memory[_RESULT_COUNT]].copy())
            pieces[-1][0] += start
        past |= {r.tunable: int(memory[code.homes[r]]) for r in self.graph.tunables}
        joined = np.concatenate(pieces, axis=1)
        return joined[0], joined[1:]


@lru_cache(maxsize=8)
def plain_kernel(graph: Graph, places: tuple[int, ...], due: int | None) -> CompiledSections:
    """The reference's machine code, which computes all that `places` need on every sample."""
    graph = sliding(replace(graph, outputs=places, due=due))
    return CompiledSections(graph, [NodeSection(None, tuple(sorted(graph.cone(graph.roots()))))])


def _marks(rows: int, first: Array, last: Array, ends: bool) -> NDArray:
    """A mark for each row: 1 if it starts a stream, plus 2 if it ends a recording."""
    starts = np.zeros(rows, bool) if first is None else np.asarray(first, bool)
    stops = np.append(starts[1:], ends)[:rows] if last is None else np.asarray(last, bool)
    if not starts.shape == stops.shape == (rows,):
        raise ValueError(f"`first` and `last` must have an entry for each of the {rows} rows")
    return starts.view(np.uint8) | stops.view(np.uint8) << 1


class _KernelWriter:
    """A writer of the function that runs a block of rows. `size` words hold its state."""

    def __init__(self, graph: Graph, sections: Sequence[NodeSection]) -> None:
        self.graph, self.size = graph, 2
        self.function = f = NativeFunction(
            ["rows", "room"], ["codes", "marks", "memory", "results"]
        )
        self.homes = {
            n.op: self._reserve() for n in graph.nodes if isinstance(n.op, state.Register)
        }
        # The word that keeps a value of a section that may be skipped, for the sections after it.
        self._saved_at: dict[int, int] = {}
        self._values: dict[int, NativeValue] = {}
        section_of = {place: k for k, section in enumerate(sections) for place in section.places}
        users = graph.users()

        with f.loop(f.parameter("rows")) as self._row:
            self._start()
            for k, section in enumerate(sections):
                guard = section.need and reduce(or_, map(self._value, sorted(section.need)))
                outside = dict(self._values)
                with f.only_if(guard) if guard else nullcontext():
                    for place in section.places:
                        self._values[place] = self._compute(place)
                        if guard and any(section_of.get(user) != k for user in users[place]):
                            self._save(place)
                self._values = outside if guard else self._values
            with nullcontext() if graph.due is None else f.only_if(self._value(graph.due)):
                count = f.load("memory", _RESULT_COUNT)
                f.store("memory", _RESULT_COUNT, count + 1)
                for k, value in enumerate([self._row, *map(self._value, graph.outputs)]):
                    f.store("results", k * f.parameter("room") + count, value)

    def _reserve(self, words: int = 1) -> int:
        self.size += words
        return self.size - words

    def _start(self) -> None:
        """Reads a sample's marks, and starts a new stream if they say so."""
        f, nodes = self.function, self.graph.nodes
        marks = f.load("marks", self._row)
        self._first, self._last = marks & 1 | f.load("memory", _RUNNING) ^ 1, marks >> 1
        f.store("memory", _RUNNING, self._last ^ 1 if self.graph.framed else 1)
        counted = state.Count | state.Delay
        self._counts = {
            p: self._reserve() for p, n in enumerate(nodes) if isinstance(n.op, counted)
        }
        with f.only_if(self._first):
            for word in self._counts.values():
                f.store("memory", word, 0)
            for register, word in self.homes.items():
                if not register.tunable:
                    f.store("memory", word, register.initial)

    def _save(self, place: int) -> None:
        node = self.graph.nodes[place]
        if isinstance(node.op, state.Update):
            self._saved_at[place] = self._home(node.args[0])
        else:
            self._saved_at[place] = self._reserve()
            self.function.store("memory", self._saved_at[place], self._values[place])

    def _home(self, place: int) -> int:
        register = self.graph.nodes[place].op
        assert isinstance(register, state.Register)
        return self.homes[register]

    def _value(self, place: int) -> NativeValue:
        if isinstance(op := self.graph.nodes[place].op, ops.Const):
            return self.function.constant(op.value)
        if place not in self._values:
            self._values[place] = self.function.load("memory", self._saved_at[place])
        return self._values[place]

    def _compute(self, place: int) -> NativeValue:
        f, node = self.function, self.graph.nodes[place]
        args = [self._value(arg) for arg in node.args]
        match node.op:
            case ops.Input(index, bits):
                return f.load("codes", self._row * len(self.graph.inputs) + index) & (1 << bits) - 1
            case ops.Const():
                return self._value(place)
            case ops.NearestExample():
                return self._nearest(node.op, args)
            case ops.Pure():
                return node.op.apply(f, *args)
            case state.First():
                return self._first
            case state.Last():
                return self._last
            case state.Count(period):
                count = f.load("memory", self._counts[place])
                f.store("memory", self._counts[place], f.where(count >= period - 1, 0, count + 1))
                return count
            case state.Register():
                return f.load("memory", self._home(place))
            case state.Update():
                value = f.where(args[2], args[1], args[0]) if len(args) > 2 else args[1]
                f.store("memory", self._home(node.args[0]), value)
                return value
            case state.Delay(samples):
                mask = (1 << samples.bit_length()) - 1
                ring, ticks = self._reserve(mask + 1), f.load("memory", self._counts[place])
                f.store("memory", ring + (ticks & mask), args[0])
                f.store("memory", self._counts[place], ticks + (args[1] if len(args) > 1 else 1))
                return f.load("memory", ring + (f.maximum(ticks - samples, 0) & mask))
        raise TypeError(f"software cannot run {node.op}")

    def _nearest(self, op: ops.NearestExample, point: list[NativeValue]) -> NativeValue:
        f, best, table = self.function, self._reserve(), tuple(chain(*op.examples))
        f.store("memory", best, np.iinfo(np.int64).max)
        with f.loop(len(op.examples)) as number:
            gaps = (abs(x - f.take(table, number * len(point) + k)) for k, x in enumerate(point))
            key = op.key(sum(gaps), number + op.first)
            f.store("memory", best, f.minimum(f.load("memory", best), key))
        return f.load("memory", best)
