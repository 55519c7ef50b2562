"""The reference: evaluates a graph as it is written, with no optimiser, in NumPy or PyTorch."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.ops import Array, Namespace
from lnn_hw.graph.state import Past, Stateful


def reference_values(
    graph: Graph,
    xp: Namespace,
    codes: Array,
    first: Array = None,
    past: Past | None = None,
    last: Array = None,
) -> list[Array]:
    """Every node's value for each row of `codes`, a 64-bit array of `numpy` or `torch`.

    The rows are one stream in time order, and a new one starts wherever `first` is true.
    To go on with a stream in a later call, give each call the same `past`, at first empty.
    `last` marks the ends of recordings. By default they are the row before each `first`, and
    the final row if there is no `past`.
    """
    return _evaluate(graph, xp, codes, first, past, last, due=None)[1]


def reference_results(
    graph: Graph,
    xp: Namespace,
    codes: Array,
    first: Array = None,
    past: Past | None = None,
    last: Array = None,
) -> Array:
    """The values of the outputs, with a column for each."""
    values = reference_values(graph, xp, codes, first, past, last)
    return xp.stack([values[place] for place in graph.outputs], 1)


def reference_decisions(
    graph: Graph,
    xp: Namespace,
    codes: Array,
    first: Array = None,
    past: Past | None = None,
    last: Array = None,
) -> tuple[NDArray[np.int64], Array]:
    """The rows that have a result, and the outputs on those rows."""
    rows, values = _evaluate(graph, xp, codes, first, past, last, graph.due)
    return rows, xp.stack([values[place] for place in graph.outputs], 1)


def _evaluate(
    graph: Graph,
    xp: Namespace,
    codes: Array,
    first: Array,
    past: Past | None,
    last: Array,
    due: int | None,
) -> tuple[NDArray[np.int64], list[Array]]:
    """The rows that are `due`, and each node's values on them.

    The state is run as it is written, on every sample. `xp` computes all the rest.
    """
    rows, remembered = np.arange(len(codes)), {}
    places = tuple(p for p, node in enumerate(graph.nodes) if isinstance(node.op, Stateful))
    if places or due is not None:
        from lnn_hw.graph.kernel import plain_kernel  # Only state needs LLVM.

        rows, columns = plain_kernel(graph, places, due).run(codes, first, past, last)
        remembered = dict(zip(places, columns, strict=True))
        codes = codes if due is None else codes[rows]
    values: list[Array] = []
    for place, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Pure):
            values.append(node.op.apply(xp, *[values[i] for i in node.args] or [codes]))
        else:
            values.append(xp.asarray(remembered[place]))
    return rows, values
