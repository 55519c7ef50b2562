"""Runs a graph without state as machine code, on a vector of samples at a time."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.native import LANES, NativeValue, VectorFunction

# Up to this many operands, a careful compilation takes only hundredths of a second.
MOST_CAREFUL = 400


class Vectorised:
    """A graph as machine code that computes in `bits` bits, and reads codes of `code_bits` bits."""

    def __init__(self, graph: Graph, bits: int, code_bits: int) -> None:
        f = VectorFunction(["vectors", "code_stride", "result_stride"], ["codes", "results"], bits)
        values = list[NativeValue]()
        with f.loop(f.parameter("vectors")) as number:
            row = f.emit(f"mul i64 {number}, {LANES}")

            def index(column: int, stride: str) -> NativeValue:
                start = f.emit(f"mul i64 {f.parameter(stride)}, {column}")
                return f.emit(f"add i64 {start}, {row}")

            for node in graph.nodes:
                match node.op:
                    case ops.Input(column):
                        values.append(f.read("codes", index(column, "code_stride"), code_bits))
                    case ops.Const(value):
                        values.append(f.constant(value))
                    case _:
                        assert isinstance(node.op, ops.Pure)
                        values.append(node.op.apply(f, *(values[arg] for arg in node.args)))
            for column, place in enumerate(graph.outputs):
                f.write("results", index(column, "result_stride"), values[place])
        self._run = f.compile(careful=sum(len(node.args) for node in graph.nodes) <= MOST_CAREFUL)

    def fill(self, results: NDArray[np.int64], codes: NDArray) -> int:
        """Writes the outputs for as many rows as make whole vectors, and returns that number.

        Both arrays have a row for each sample. Each column of `results` lies in one piece.
        """
        if codes.strides[0] != codes.itemsize or codes.strides[1] % codes.itemsize:
            codes = np.asfortranarray(codes)
        if vectors := len(codes) // LANES:
            strides = (array.strides[1] // array.itemsize for array in (codes, results))
            self._run(vectors, *strides, codes.ctypes.data, results.ctypes.data)
        return vectors * LANES
