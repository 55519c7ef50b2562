"""Which of a model's features and neurons a core's cells, RAM or cycles go to."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.state import History, Register
from lnn_hw.graph.tapes import Scan, Tape
from lnn_hw.hdl.core import Core
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.prices import engine_bits, engine_cycles, pipeline_cells, stored_words

Resource = Literal["cells", "rams", "cycles"]


def costliest(graph: Graph, core: Core | None, resource: Resource) -> list[tuple[str, float]]:
    """Each feature, rule or layer with its rough share of a resource, the greatest first.

    `graph` is optimised. With no core, the shares are those of a parallel one.
    """
    engine = _engine(core) if core else None
    if isinstance(engine, FoldedCore):
        costs = _folded_costs(engine, resource)
    else:
        costs = [(n.origin, _parallel_cost(graph, p, resource)) for p, n in enumerate(graph.nodes)]
    costs += [(n.origin, _search_cost(graph, p, resource)) for p, n in enumerate(graph.nodes)]
    totals, total_cost = defaultdict[str, float](float), sum(cost for _, cost in costs)
    for origin, cost in costs:
        totals[_owner(origin)] += cost
    shares = [(name, cost / total_cost) for name, cost in totals.items() if name and cost]
    return sorted(shares, key=lambda share: -share[1])


def with_history(graph: Graph, names: Iterable[str]) -> list[str]:
    """Those of the names from `costliest` that remember past values, as windows and filters do."""
    owners = {_owner(node.origin) for node in graph.nodes if _remembers_values(node.op)}
    return [name for name in names if name in owners]


def _remembers_values(op: ops.Op) -> bool:
    if isinstance(op, Register):
        # A tunable is a setting, and a register of one bit is a latch or a flag.
        return not op.tunable and op.bounds.width > 1
    return isinstance(op, History | Tape | Scan)


def _owner(origin: str) -> str:
    """The feature, rule or layer of a node. Its parts or neurons are numbered after its name."""
    return re.sub(r"(?<=.)(\.\d+)+$", "", origin)


def _engine(core: Core) -> Core:
    """The core behind any queue and search."""
    return _engine(core.inner) if core.inner else core


def _parallel_cost(graph: Graph, place: int, resource: Resource) -> float:
    node = graph.nodes[place]
    if resource == "rams":
        return stored_words(node) * node.range.width
    return pipeline_cells(graph, place)


def _folded_costs(core: FoldedCore, resource: Resource) -> list[tuple[str, float]]:
    """Each node's origin and its cost in a folded core.

    An engine's cells follow from its widest values, and its RAM from all that it stores.
    """
    rates = core.plan.rates
    nodes = rates.graph.nodes
    if resource == "cycles":
        shares = map(rates.share, rates.runs)
        return [
            (n.origin, engine_cycles(n) * share) for n, share in zip(nodes, shares, strict=True)
        ]
    if resource == "cells":
        return [(node.origin, 2.0**node.range.width) for node in nodes]
    return [(node.origin, engine_bits(node)) for node in nodes]


def _search_cost(graph: Graph, place: int, resource: Resource) -> float:
    node = graph.nodes[place]
    if not isinstance(node.op, ops.NearestExample):
        return 0
    bits = sum(graph.nodes[x].range.width for x in node.args)
    return {"cells": bits, "cycles": len(node.op.examples), "rams": len(node.op.examples) * bits}[
        resource
    ]
