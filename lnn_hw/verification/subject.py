"""A model as a function of everything that a bench can drive."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.graph import Graph, tick_period
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.graph.state import Count, History, Past, Register
from lnn_hw.model.ports import Ports
from lnn_hw.model.units.memory import Lasting, Since

# An array of codes, indexed by stream, sample and column. Each stream starts at a reset. The codes
# are made as 64-bit integers, and then stored in the smallest type that holds them.
Streams = NDArray[Any]
Words = NDArray[np.uint8]
# The samples that have a result, counted through all the streams, and their output codes.
Results = tuple[NDArray[np.int64], NDArray[np.int64]]

# Every node's value is held for about this many results at a time.
BLOCK = 1 << 13


class Subject:
    """The model under test, as a function of everything that a bench can drive.

    A sample has a column for each input, then for each tunable, then for `tlast` if the core has
    one. `tops` are the columns' highest declared codes, and `limits` their highest possible codes.

    `graph` reads the tunables from their columns. A tunable that the chip learns is written only at
    the start of a stream. For a bench that writes no tunables, they are `fixed` at their initial
    values, and have no columns.
    """

    def __init__(self, ports: Ports, fixed: bool = False) -> None:
        self.ports, self.fixed, graph = ports, fixed, ports.graph
        self.inputs, self.framed = len(graph.inputs), graph.framed
        self.tunables = () if fixed else graph.tunables
        extra_tops = [register.bounds.hi for register in self.tunables]
        if self.framed:
            extra_tops.append(1)
        self.tops = np.array([field.top for field in ports.inputs.fields] + extra_tops)
        self.limits = np.array([(1 << width) - 1 for width in graph.inputs] + extra_tops)
        self.defaults = [register.initial for register in self.tunables]
        widths = (*graph.inputs, *(top.bit_length() for top in extra_tops))
        self.learned: dict[str, int] = {}
        nodes = list(graph.nodes)
        for place, node in enumerate(nodes):
            if not (isinstance(node.op, Register) and node.op.tunable):
                continue
            if fixed:
                if place not in graph.updates:
                    start = node.op.initial
                    nodes[place] = replace(node, op=ops.Const(start), range=ops.Range(start, start))
            else:
                column = self.inputs + self.tunables.index(node.op)
                if place in graph.updates:
                    self.learned[node.op.tunable] = column
                else:
                    nodes[place] = replace(node, op=ops.Input(column, widths[column]))
        self.graph = replace(graph, inputs=widths, nodes=tuple(nodes))
        self.remembers = self.graph.stateful

    @property
    def horizon(self) -> int:
        """The samples that the windows look back. Feedback may remember for longer."""
        nodes, reach = self.graph.nodes, list[int]()
        for node in nodes:
            lookback = node.op.period - 1 if isinstance(node.op, Count) else 0
            read = node.args
            if isinstance(node.op, History):
                when, read = node.op.when(node.args), node.args[:1]
                period = 1 if when is None else tick_period(nodes, when) or 1
                lookback = node.op.samples * period
            reach.append(lookback + max((reach[arg] for arg in read), default=0))
        return max(reach)

    @property
    def waits(self) -> list[int]:
        """The samples that each `for` and `since` of the rules counts."""
        units, stride = self.ports.model.units, self.graph.stride or 1
        lasting = [
            unit.length * stride if unit.decisions else unit.length
            for unit in units
            if isinstance(unit, Lasting)
        ]
        return lasting + [unit.most for unit in units if isinstance(unit, Since)]

    def completed(self, codes: NDArray) -> Streams:
        """Makes streams from input codes, with initial tunables and `tlast` at the end."""
        streams = np.zeros((*codes.shape[:2], len(self.tops)), np.int64)
        streams[..., : self.inputs] = codes
        streams[..., self.inputs : len(self.tops) - self.framed] = self.defaults
        streams[:, -1, -1] |= self.framed
        return streams

    def writes(self, streams: Streams) -> NDArray[np.bool_]:
        """Returns whether each tunable is written before each sample, in all the streams alike."""
        values = streams[..., self.inputs : self.inputs + len(self.tunables)]
        written = np.ones(values.shape[1:], bool)
        written[1:] = (values[:, 1:] != values[:, :-1]).any(axis=0)
        written[1:, [column - self.inputs for column in self.learned.values()]] = False
        return written

    def words(self, streams: Streams) -> Words:
        """Returns each sample's word, followed by a byte for any `tlast`.

        The word's spare bits are random, because the core must ignore them.
        """
        word, codes = self.ports.inputs, streams.reshape(-1, len(self.tops))
        packed, spare = word.pack(codes[:, : self.inputs]), word.width - sum(word.widths)
        if spare:
            noise = np.random.default_rng(0).integers(0, 256, len(packed), np.uint8)
            packed[:, -1] |= noise << (8 - spare)
        return np.hstack([packed, codes[:, -1:].astype(np.uint8)]) if self.framed else packed

    def expect(self, streams: Streams) -> tuple[NDArray[np.int64], Words]:
        """Returns the samples that have a result, and the PyTorch reference's result words."""
        import torch  # `generate` needs a subject too, and must start quickly.

        def reference(codes: NDArray, *marks: object) -> Results:
            return reference_decisions(self.graph, torch, torch.tensor(codes), *marks)  # type: ignore[arg-type]

        rows, codes = self._results(reference, streams, self.graph.stride)
        return rows, self.ports.outputs.pack(codes)

    def tuned(self, stream: NDArray) -> list[int]:
        """Returns each tunable's code after one stream, including what the chip has learned."""
        if past := self._start(stream[0]):
            last = (stream[:, -1] > 0) & self.framed
            reference_decisions(self.graph, np, stream.astype(np.int64), None, past, last)
        written = stream[-1, self.inputs :].tolist()
        return [past.get(r.tunable, code) for r, code in zip(self.tunables, written, strict=False)]

    def signals(self, stream: NDArray) -> dict[str, int]:
        """Returns the reference's value of each named signal at the end of one stream."""
        named = replace(self.graph, outputs=tuple(self.graph.names.values()), due=None)
        _, codes = self._results(partial(reference_decisions, named, np), stream[None], 1)
        return dict(zip(named.names, codes[-1].tolist(), strict=True))

    def run(self, graph: Graph, streams: Streams) -> Results:
        """Evaluates the subject's graph, or a variant with more columns, without PyTorch."""
        quick = (
            partial(decisions, graph) if self.remembers else partial(reference_decisions, graph, np)
        )
        return self._results(quick, streams, graph.stride)

    def digests(self, graph: Graph, streams: Streams) -> NDArray[np.int64]:
        """Returns a hash of the results, for each stream and output."""
        rows, codes = self.run(graph, streams)
        stream, step = np.divmod(rows, streams.shape[1])
        weights: NDArray = np.random.default_rng(0).integers(0, 1 << 62, (streams.shape[1],)) | 1
        sums = np.zeros((len(streams), codes.shape[1]), np.int64)
        np.add.at(sums, stream, (codes + 1) * weights[step, None])
        return sums

    def _start(self, sample: NDArray) -> Past:
        return {name: int(sample[column]) for name, column in self.learned.items()}

    def _results(self, decide: Callable[..., Results], streams: Streams, stride: int) -> Results:
        length, codes = streams.shape[1], streams.reshape(-1, streams.shape[2])
        block = BLOCK * min(stride or 4, 32)
        # What the chip has learned would pass from one stream to the next.
        apart = length if self.graph.tunables else max(len(codes), 1)
        if not len(codes):
            return np.zeros(0, np.int64), np.zeros((0, 0), np.int64)
        blocks = []
        for begin in range(0, len(codes), apart):
            past = self._start(codes[begin])
            for start in range(begin, begin + apart, block):
                part = codes[start : min(start + block, begin + apart)].astype(np.int64, copy=False)
                first = np.arange(start, start + len(part)) % length == 0
                last = (part[:, len(self.tops) - 1] > 0) & self.framed
                rows, values = decide(part, first, past, last)
                blocks.append((rows + start, np.asarray(values)))
        return np.concatenate([r for r, _ in blocks]), np.concatenate([v for _, v in blocks])
