"""A flat, immutable list of operations, and the builder that writes one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.graph.ops import Array, Op, Range
from lnn_hw.graph.state import Past, Stateful

# Software computes in 64 bits, and the difference of two values must fit as well.
MAX_VALUE_BITS = 62


@dataclass(frozen=True)
class Node:
    """`args` are the places of earlier nodes. `origin` names the rule or neuron it belongs to."""

    op: Op
    args: tuple[int, ...]
    range: Range
    origin: str


@dataclass(frozen=True, eq=False)
class Graph:
    """`inputs` holds the width of each input. `names` tells where the model's signals are.

    Hardware gives a result for the last of every `stride` samples.
    """

    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    names: Mapping[str, int]
    stride: int = 1

    @property
    def stateful(self) -> bool:
        """Whether a result depends on earlier samples."""
        return self.stride > 1 or any(isinstance(node.op, Stateful) for node in self.nodes)

    def values(
        self, xp: ModuleType, codes: Array, first: Array = None, past: Past | None = None
    ) -> list[Array]:
        """Every node's value for each row of `codes`, a 64-bit array of `numpy` or `torch`.

        The rows are one stream in time order, and a new one starts wherever `first` is true.
        To go on with a stream in a later call, give each call the same `past`, at first empty.
        """
        past = {} if past is None else past
        values: list[Array] = []
        for place, node in enumerate(self.nodes):
            args = [values[i] for i in node.args] or [codes]
            if isinstance(node.op, Stateful):
                values.append(node.op.resume(xp, args[0], first, past, place))
            else:
                values.append(node.op.apply(xp, *args))
        return values

    def results(
        self, xp: ModuleType, codes: Array, first: Array = None, past: Past | None = None
    ) -> Array:
        """Of the `values`, those of the outputs, with a column for each."""
        values = self.values(xp, codes, first, past)
        return xp.stack([values[place] for place in self.outputs], 1)

    def layers(self) -> list[tuple[list[int], list[int]]]:
        """The nodes in an order of computing that keeps each layer's dot products together.

        Each entry holds sums of several terms that do not read each other, then other nodes.
        """
        ranks: list[int] = []
        layers: list[tuple[list[int], list[int]]] = [([], [])]
        for place, node in enumerate(self.nodes):
            is_sum = isinstance(node.op, ops.Dot) and len(node.args) > 1
            ranks.append(max((ranks[i] for i in node.args), default=0) + is_sum)
            if ranks[-1] == len(layers):
                layers.append(([], []))
            layers[ranks[-1]][0 if is_sum else 1].append(place)
        return layers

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
        bounds &= within or bounds
        self._check(bounds)
        self.nodes.append(Node(op, args, bounds, self.origin))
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
        args, weights = zip(*pairs, strict=True)
        # A weight on a constant can be far wider than the sum.
        self._check(Range(min(*weights, bias), max(*weights, bias)))
        return self.add(ops.Dot(weights, bias), *args)

    def finish(self, outputs: Iterable[int], stride: int = 1) -> Graph:
        return Graph(self.inputs, tuple(self.nodes), tuple(outputs), dict(self.names), stride)

    def _check(self, bounds: Range) -> None:
        if bounds.signed_width > MAX_VALUE_BITS:
            raise LnnError(
                f"'{self.origin}' needs {bounds.signed_width} bits, and the limit is "
                f"{MAX_VALUE_BITS}. Give its inputs fewer bits or coarser steps."
            )
