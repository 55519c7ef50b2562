"""Fast evaluation of a graph's outputs, from the operations' own meanings.

A graph with state runs as machine code, and skips what a sample does not need. Any other runs in
NumPy, on blocks of rows that stay in the cache, in the narrowest integers that are exact. There a
layer's dot products are one matrix product. Once it has had enough rows to pay for the work, it is
optimised, and later runs as vectorised machine code.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.passes import optimise, prune
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.state import Past

if TYPE_CHECKING:
    from lnn_hw.graph.vectors import Vectorised

BLOCK = 1 << 14
# Optimising an operation, and compiling it, take as long as NumPy does on so many rows.
OPTIMISED_ROWS, COMPILED_ROWS = 100_000, 250_000
# With more operands than this, matrix products are as fast as machine code.
MOST_COMPILED = 4000
# A matrix product pays when a layer has this many weights for each operand and sum.
DENSE = 1.0


def evaluate(
    graph: Graph,
    codes: NDArray,
    first: NDArray | None = None,
    past: Past | None = None,
    last: NDArray | None = None,
) -> NDArray[np.int64]:
    """The output codes for each row of input codes, due or not. See `reference_values`."""
    return _runner(graph, graph.outputs, None)(codes, first, past, last)[1]


def decisions(
    graph: Graph,
    codes: NDArray,
    first: NDArray | None = None,
    past: Past | None = None,
    last: NDArray | None = None,
    signals: Iterable[str | int] | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows that have a result, and the output codes there. Nothing else is computed or kept.

    `signals` are the names or places of nodes to give instead of the outputs.
    """
    chosen = graph.outputs if signals is None else signals
    places = tuple(graph.names[x] if isinstance(x, str) else x for x in chosen)
    return _runner(graph, places, graph.due)(codes, first, past, last)


@lru_cache(maxsize=8)
def _runner(
    graph: Graph, outputs: tuple[int, ...], due: int | None
) -> Callable[..., tuple[NDArray[np.int64], NDArray[np.int64]]]:
    if graph.names or (outputs, due) != (graph.outputs, graph.due):
        graph = replace(graph, outputs=outputs, due=due, names={})
    graph = prune(graph)
    if graph.stateful or graph.due is not None:
        graph = optimise(graph)
    if not graph.stateful and graph.due is None:
        evaluator = _StatelessEvaluator(graph)
        return lambda codes, *_: (np.arange(len(codes)), evaluator.results(codes))
    from lnn_hw.graph.kernel import CompiledSections  # Most models never load LLVM.

    kernel = CompiledSections(graph, NodeRates(graph).sections())

    def run(*stream: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        rows, columns = kernel.run(*stream)
        return rows, columns.T

    return run


class _StatelessEvaluator:
    """The evaluator of a graph with no state: in NumPy at first, and later as machine code."""

    def __init__(self, graph: Graph) -> None:
        self.plan, self.rows = _EvaluationPlan(graph), 0

    def results(self, codes: NDArray) -> NDArray[np.int64]:
        if self.rows < OPTIMISED_ROWS <= self.rows + len(codes):
            self.plan = _EvaluationPlan(optimise(self.plan.graph))
        self.rows += len(codes)
        return self.plan.results(codes, may_compile=self.rows >= COMPILED_ROWS)


class _EvaluationPlan:
    """The steps in which NumPy computes a graph with no state, and any machine code for it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.compiled: dict[int, Vectorised] = {}
        searches = any(isinstance(node.op, ops.NearestExample) for node in graph.nodes)
        self.compilable = not searches and sum(len(n.args) for n in graph.nodes) <= MOST_COMPILED
        self.types = [_integer_type(graph, node) for node in graph.nodes]
        self.steps: list[tuple[_DenseLayer | None, list[int]]] = []
        for sums, others in graph.layers():
            layer = _DenseLayer(graph, sums)
            self.steps.append((layer, others) if layer.pays else (None, sums + others))
        self.spent = self._last_reads()

    def _last_reads(self) -> dict[int, list[int]]:
        """By node, the values that no later node reads. Dropping them spares the cache."""
        order = (
            p for layer, places in self.steps for p in (*(layer.sums if layer else ()), *places)
        )
        last_readers = {arg: place for place in order for arg in self.graph.nodes[place].args}
        spent = defaultdict[int, list[int]](list)
        for place in last_readers.keys() - self.graph.outputs:
            spent[last_readers[place]].append(place)
        return spent

    def results(self, codes: NDArray, may_compile: bool) -> NDArray[np.int64]:
        if codes.shape[1:] != (len(self.graph.inputs),):
            raise ValueError(f"{len(self.graph.inputs)} columns of codes, not {codes.shape[1:]}")
        compiled = self.compilable and may_compile
        results = np.empty((len(codes), len(self.graph.outputs)), np.int64, order="F")
        # Codes that lie row by row are turned into columns a block at a time, within the cache.
        size = len(codes) if compiled and codes.strides[0] == codes.itemsize else BLOCK
        for start in range(0, len(codes), max(size, 1)):
            block_codes, block_results = codes[start : start + size], results[start : start + size]
            done = self._fill(block_results, block_codes) if compiled else 0
            if done < len(block_codes):
                for column, values in enumerate(self._block(block_codes[done:])):
                    block_results[done:, column] = values
        return results

    def _fill(self, results: NDArray[np.int64], codes: NDArray) -> int:
        from lnn_hw.graph.vectors import Vectorised

        if codes.dtype not in (np.int8, np.int16, np.int32):
            codes = codes.astype(np.int64, copy=False)
        if (code_bits := 8 * codes.itemsize) not in self.compiled:
            bits = 64 if np.int64 in self.types else 32
            self.compiled[code_bits] = Vectorised(self.graph, bits, code_bits)
        return self.compiled[code_bits].fill(results, codes)

    def _block(self, codes: NDArray) -> Iterable[NDArray]:
        values: dict[int, NDArray] = {}
        for layer, places in self.steps:
            if layer:
                values |= layer.apply(values)
            for place in places:
                node, kind = self.graph.nodes[place], self.types[place]
                args = [values[i].astype(kind, copy=False) for i in node.args] or [codes]
                assert isinstance(node.op, ops.Pure)
                values[place] = node.op.apply(np, *args).astype(kind, copy=False)
                for spent in self.spent.get(place, ()):
                    del values[spent]
        return [values[place] for place in self.graph.outputs]


class _DenseLayer:
    """Some dot products that are computed as one matrix product, if that `pays`.

    Floating point is exact here, as no partial sum reaches the end of its mantissa.
    """

    def __init__(self, graph: Graph, sums: list[int]) -> None:
        nodes = [graph.nodes[place] for place in sums]
        self.sums, self.operands = sums, sorted({arg for node in nodes for arg in node.args})
        # The last operand is 1, for the bias.
        matrix = np.zeros((len(sums), len(self.operands) + 1))
        for row, node in zip(matrix, nodes, strict=True):
            assert isinstance(node.op, ops.Dot)
            np.add.at(row, np.searchsorted(self.operands, node.args), node.op.weights)
            row[-1] = node.op.bias
        sizes = [max(map(abs, graph.nodes[x].range)) for x in self.operands]
        reach = (np.abs(matrix) @ [*sizes, 1]).max(initial=0)
        self.matrix = matrix.astype(np.float32 if reach < 2**24 else np.float64)
        self.kind = _narrowest(int(reach).bit_length() + 1)
        self.pays = reach < 2**52 and np.count_nonzero(matrix) > DENSE * sum(matrix.shape)

    def apply(self, values: dict[int, NDArray]) -> dict[int, NDArray]:
        operands = np.empty(
            (len(self.operands) + 1, len(values[self.operands[0]])), self.matrix.dtype
        )
        for row, place in zip(operands, self.operands, strict=False):
            row[:] = values[place]
        operands[-1] = 1
        return dict(zip(self.sums, (self.matrix @ operands).astype(self.kind), strict=True))


def _integer_type(graph: Graph, node: Node) -> DTypeLike:
    """The narrowest type for a node's operands, constants and result, and their differences."""
    ends = [end for n in (node, *(graph.nodes[i] for i in node.args)) for end in n.range]
    constants = [k for field in vars(node.op).values() if field for k in np.ravel(field).tolist()]
    bits = max(abs(value) for value in (*ends, *constants)).bit_length() + 2
    if isinstance(node.op, ops.TNorm | ops.Divide):
        bits = max(bits, 2 * node.op.bits + 2)
    return _narrowest(bits)


def _narrowest(bits: int) -> DTypeLike:
    return np.int16 if bits <= 16 else np.int32 if bits <= 32 else np.int64
