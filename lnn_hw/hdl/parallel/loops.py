"""The feedback loops of a graph, and how long each has to close."""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lnn_hw.graph.graph import Graph
from lnn_hw.graph.rates import NodeRates


class Loops:
    """The feedback loops through a graph's registers.

    A register is read and written on at most one of every `periods[register]` samples, so its loop
    can be spread over as many stages. Loops with a period of 1 are tight: they must close before
    the next sample, so nothing that can be done outside is done within them.
    """

    def __init__(self, graph: Graph) -> None:
        self.periods: dict[int, int] = {}
        self._numbers = np.arange(len(graph.nodes))
        if not graph.updates:
            return
        rates = NodeRates(graph)
        edges = [(arg, place) for place, node in enumerate(graph.nodes) for arg in node.args]
        for register, update in graph.updates.items():
            needs = rates.reads[register], rates.runs[update]
            self.periods[register] = math.gcd(*map(rates.period, needs))
            if self.periods[register] == 1:
                edges.append((update, register))
        links = coo_array((np.ones(len(edges)), np.transpose(edges)), (len(graph.nodes),) * 2)
        self._numbers = connected_components(links, connection="strong")[1]

    def join(self, a: int, b: int) -> bool:
        """Whether one tight loop goes through both of two different nodes."""
        return self._numbers[a] == self._numbers[b]
