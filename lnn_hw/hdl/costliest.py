"""Which of a model's features and neurons a core's cells, RAM or cycles go to."""

import re
from collections import defaultdict
from typing import Literal

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.ops import Range
from lnn_hw.hdl.core import Core
from lnn_hw.hdl.folded import FoldedCore
from lnn_hw.hdl.folded.likeness import WORD
from lnn_hw.hdl.prices import pipeline_cells, stored_words

Resource = Literal["cells", "rams", "cycles"]


def costliest(graph: Graph, core: Core | None, resource: Resource) -> list[tuple[str, float]]:
    """Each feature, rule or layer with its rough share of a resource, the greatest first.

    `graph` is optimised. With no core, the shares are those of a parallel one.
    """
    engine = _engine(core) if core else None
    if isinstance(engine, FoldedCore):
        nodes = engine.plan.code.graph.nodes
        costs = [(node, _folded_cost(engine, p, resource)) for p, node in enumerate(nodes)]
    else:
        costs = [(node, _parallel_cost(graph, p, resource)) for p, node in enumerate(graph.nodes)]
    costs += [(node, _search_cost(graph, p, resource)) for p, node in enumerate(graph.nodes)]
    totals, whole = defaultdict[str, float](float), sum(cost for _, cost in costs)
    for node, cost in costs:
        # The parts of a feature and the neurons of a layer are numbered after it.
        totals[re.sub(r"(?<=.)(\.\d+)+$", "", node.origin)] += cost
    shares = [(name, cost / whole) for name, cost in totals.items() if name and cost]
    return sorted(shares, key=lambda share: -share[1])


def _engine(core: Core) -> Core:
    """The core behind any queue and search."""
    return _engine(core.inner) if core.inner else core


def _parallel_cost(graph: Graph, place: int, resource: Resource) -> float:
    node = graph.nodes[place]
    if resource == "rams":
        return stored_words(node) * node.range.width
    return pipeline_cells(graph, place)


def _folded_cost(core: FoldedCore, place: int, resource: Resource) -> float:
    """An engine's cells follow from its widest values, and its RAM from all that it stores."""
    code = core.plan.code
    node, cycles = code.graph.nodes[place], code.cycles.get(place, 0)
    if resource == "cycles":
        return cycles * code.rates.share(code.rates.runs[place])
    if resource == "cells":
        return 2.0**node.range.width
    weights = node.op.weights if isinstance(node.op, ops.Dot) else ()
    listed = sum(Range(w, w).signed_width for w in weights) + WORD * bool(cycles)
    program = listed if code.program.shared and not code.machine.serial else WORD * cycles
    return program + stored_words(node) * code.machine.cell_bits


def _search_cost(graph: Graph, place: int, resource: Resource) -> float:
    node = graph.nodes[place]
    if not isinstance(node.op, ops.Nearest):
        return 0
    bits = sum(graph.nodes[x].range.width for x in node.args)
    return {"cells": bits, "cycles": len(node.op.examples), "rams": len(node.op.examples) * bits}[
        resource
    ]
