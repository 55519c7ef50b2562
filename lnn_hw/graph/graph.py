"""A flat, immutable list of operations, and the builder that writes one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.graph.ops import Array, Op, Range

# Software computes in 64 bits, and the difference of two values must fit as well.
MAX_VALUE_BITS = 62


@dataclass(frozen=True)
class Node:
    """`args` are the places of earlier nodes. `origin` names the rule or neuron it belongs to."""

    op: Op
    args: tuple[int, ...]
    range: Range
    origin: str


@dataclass(frozen=True)
class Graph:
    """`inputs` holds the width of each input. `names` tells where the model's signals are."""

    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    names: Mapping[str, int]

    def values(self, xp: ModuleType, codes: Array) -> list[Array]:
        """Every node's value for each row of `codes`, a 64-bit array of `numpy` or `torch`."""
        values: list[Array] = []
        for node in self.nodes:
            values.append(node.op.apply(xp, *([values[i] for i in node.args] or [codes])))
        return values

    def users(self) -> list[list[int]]:
        """For each node, the nodes that read it. An output is read by -1."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for place, node in enumerate(self.nodes):
            for arg in node.args:
                users[arg].append(place)
        for output in self.outputs:
            users[output].append(-1)
        return users


class Builder:
    """Appends nodes just as they are asked for, and returns their places."""

    def __init__(self, inputs: Sequence[int]) -> None:
        self.inputs = tuple(inputs)
        self.nodes: list[Node] = []
        self.names: dict[str, int] = {}
        self.origin = ""

    def add(self, op: Op, *args: int, within: Range | None = None) -> int:
        """`within` is a bound that the caller has proven and that intervals alone would miss."""
        bounds = op.range(*map(self.range, args))
        if bounds.signed_width > MAX_VALUE_BITS:
            raise LnnError(
                f"'{self.origin}' needs {bounds.signed_width} bits, and the limit is "
                f"{MAX_VALUE_BITS}. Give its inputs fewer bits or coarser steps."
            )
        self.nodes.append(Node(op, args, bounds & (within or bounds), self.origin))
        return len(self.nodes) - 1

    def range(self, place: int) -> Range:
        return self.nodes[place].range

    def const(self, value: int) -> int:
        return self.add(ops.Const(value))

    def dot(self, terms: Iterable[tuple[int, int]], bias: int = 0) -> int:
        """The sum of `bias` and of the terms, each a node and its weight."""
        pairs = list(terms)
        if not pairs:
            return self.const(bias)
        return self.add(ops.Dot(tuple(w for _, w in pairs), bias), *(x for x, _ in pairs))

    def finish(self, outputs: Iterable[int]) -> Graph:
        return Graph(self.inputs, tuple(self.nodes), tuple(outputs), dict(self.names))
