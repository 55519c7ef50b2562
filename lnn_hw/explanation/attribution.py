"""Shares out the scores of any head among the features that it reads, by Shapley values.

Starting from a reference, the features take their real values one after another, and each is
credited with the change that it makes. The integer graph itself computes every step, so rules,
networks, trees and recurrent cells are all treated alike, and the credits add up to the whole
change. A feature that only enters sums earns the same in any order, which is computed at once.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.graph.graph import Builder, Graph
from lnn_hw.graph.state import Past, Stateful

# So many codes are evaluated at once.
BLOCK = 1 << 21


@dataclass(frozen=True)
class Moments:
    """What a head reads, on each sample where its state moves or a result is due.

    Attributes:
        codes: Those of its features.
        context: Those of all else that it reads, such as clocks and tunables.
        first: Where a stream starts.
        due: Where a result is due.
    """

    codes: NDArray[np.int64]
    context: NDArray[np.int64]
    first: NDArray[np.bool_]
    due: NDArray[np.bool_]

    def take(self, index: NDArray | slice) -> "Moments":
        return Moments(self.codes[index], self.context[index], self.first[index], self.due[index])


class Attribution:
    """The part of a graph between some features and the `targets`, as a function of its own.

    The features are the `candidates` that the targets read first. Nothing behind one of the
    `barriers`, or behind a clock, is a feature.

    Attributes:
        features: Their places in the graph, and `ranges` their least and greatest codes.
        context: The places of the other nodes that the part reads.
        clocks: The nodes on which its state moves, with None for every sample.
        players: The numbers of the features that do more than enter sums.
        slopes: By feature and target, the weight of each of the others.
    """

    def __init__(
        self,
        graph: Graph,
        targets: Sequence[int],
        candidates: Collection[int],
        barriers: Collection[int] = (),
    ) -> None:
        self.features, inside = _between(graph, targets, candidates, barriers)
        self.ranges = np.array([graph.nodes[place].range for place in self.features]).reshape(-1, 2)
        read = {*targets, *(arg for place in inside for arg in graph.nodes[place].args)}
        outside = sorted(read - {*inside, *self.features})
        self.context = [place for place in outside if graph.nodes[place].range.width]
        nodes = (graph.nodes[place] for place in inside)
        self.clocks = {n.op.when(n.args) for n in nodes if isinstance(n.op, Stateful) and n.args}
        self.players, self.slopes = _slopes(graph, targets, self.features, inside)
        inputs = [*(self.features[k] for k in self.players), *self.context]
        self._lowest = np.array([graph.nodes[place].range.lo for place in inputs], np.int64)
        self._graph = _copied(graph, targets, inputs, inside)
        self._pasts: dict[tuple[int, int], Past] = {}

    @property
    def work(self) -> int:
        """About the operations that one order takes for each moment."""
        operands = sum(len(node.args) + 1 for node in self._graph.nodes)
        return (len(self.players) + 1) * (operands + len(self._lowest))

    def orders(self, most: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Each player's turn in up to so many orders. Each comes with its reverse.

        A pair is exact where features act alone or in twos.
        """
        count = len(self.players)
        if math.factorial(count) <= most:
            return np.array(list(permutations(range(count))), np.int64)
        drawn = np.array([rng.permutation(count) for _ in range(max(most // 2, 1))])
        return np.vstack([drawn, count - 1 - drawn])

    def contributions(
        self, moments: Moments, references: NDArray, weights: NDArray, orders: NDArray
    ) -> NDArray[np.float64]:
        """By result and feature, its part of the change in `weights . targets` from a reference.

        `references` holds the features' codes for each moment. A head with state goes on from the
        last call, which must have had the same orders.
        """
        credits = (moments.codes - references)[moments.due] * (weights @ self.slopes.T)
        if not len(self.players):
            return credits
        walked = np.zeros((len(credits), len(self.players)))
        for number, turns in enumerate(orders):
            if self.clocks:
                walk = self._walk_in_time(moments, references, turns, number)
            else:
                walk = self._walk(moments, references, turns)
            for rows, targets in walk:
                gains = np.diff(np.einsum("srt,rt->rs", targets, weights[rows]))
                walked[rows] += gains[:, turns]
        credits[:, self.players] = walked / len(orders)
        return credits

    def _walk(
        self, moments: Moments, references: NDArray, turns: NDArray
    ) -> Iterator[tuple[slice, NDArray]]:
        """Blocks of results, with their targets by step and result."""
        steps, width = len(turns) + 1, len(self._lowest)
        size = max(BLOCK // (steps * max(width, len(self._graph.outputs))), 1)
        for start in range(0, len(references), size):
            rows = slice(start, start + size)
            real, mixed = self._inputs(moments.take(rows), references[rows])
            stacked = np.empty((steps, *real.shape), np.int64)
            stacked[0] = mixed
            for step, player in enumerate(turns.argsort(), 1):
                mixed[:, player] = real[:, player]
                stacked[step] = mixed
            targets = evaluate(self._graph, stacked.reshape(-1, width))
            yield rows, targets.reshape(steps, len(real), -1)

    def _walk_in_time(
        self, moments: Moments, references: NDArray, turns: NDArray, number: int
    ) -> Iterator[tuple[slice, NDArray]]:
        """Blocks as `_walk` gives them, for a head with state. Each step is a stream of its own."""
        steps, done = len(turns) + 1, 0
        size = max(BLOCK // max(steps * len(self._graph.outputs), len(self._lowest)), 1)
        for start in range(0, len(references), size):
            some = moments.take(rows := slice(start, start + size))
            real, mixed = self._inputs(some, references[rows])
            targets = []
            for step in range(steps):
                entering = np.flatnonzero(turns == step - 1)
                mixed[:, entering] = real[:, entering]
                past = self._pasts.setdefault((number, step), {})
                targets.append(evaluate(self._graph, mixed, some.first, past)[some.due])
            yield slice(done, done := done + int(some.due.sum())), np.array(targets)

    def _inputs(self, moments: Moments, references: NDArray) -> list[NDArray]:
        """The inputs of the part as they are, and with the features of the references."""
        both = moments.codes, references
        return [np.hstack([x[:, self.players], moments.context]) - self._lowest for x in both]


def _between(
    graph: Graph, targets: Sequence[int], candidates: Collection[int], barriers: Collection[int]
) -> tuple[list[int], list[int]]:
    """The features, and the nodes on the ways from them to the targets."""
    readers: dict[int, list[int]] = {place: [] for place in targets}
    pending, features = list(readers), []
    while pending:
        node = graph.nodes[place := pending.pop()]
        if place in barriers or not node.range.width:
            continue
        if place in candidates:
            features.append(place)
            continue
        sources = [*node.args, *([graph.updates[place]] if place in graph.updates else [])]
        if isinstance(node.op, Stateful) and node.op.when(node.args) is not None:
            sources.pop()
        for source in sources:
            if source not in readers:
                pending.append(source)
            readers.setdefault(source, []).append(place)
    inside, pending = set[int](), [place for feature in features for place in readers[feature]]
    while pending:
        if (place := pending.pop()) not in inside:
            inside.add(place)
            pending += readers[place]
    return sorted(features), sorted(inside)


def _slopes(
    graph: Graph, targets: Sequence[int], features: Sequence[int], inside: Sequence[int]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The players, and by feature and target the slope of any that only enters sums."""
    slopes = {place: np.zeros(len(targets)) for place in (*features, *inside)}
    for column, place in enumerate(targets):
        if place in slopes:
            slopes[place][column] = 1
    curved = set[int]()
    for place in reversed(inside):
        node = graph.nodes[place]
        if place in curved or not isinstance(node.op, ops.Dot | ops.Shift):
            curved.update(node.args)
            continue
        gains = node.op.weights if isinstance(node.op, ops.Dot) else (2.0**-node.op.amount,)
        for arg, gain in zip(node.args, gains, strict=True):
            if arg in slopes:
                slopes[arg] += float(gain) * slopes[place]
    players = np.flatnonzero([place in curved for place in features])
    return players, np.array([slopes[place] for place in features]).reshape(-1, len(targets))


def _copied(
    graph: Graph, targets: Sequence[int], inputs: Sequence[int], inside: Sequence[int]
) -> Graph:
    """The nodes `inside` as a graph. Its inputs count from 0, and all else is held constant."""
    ranges = [graph.nodes[place].range for place in inputs]
    g, moved = Builder([bounds.width for bounds in ranges]), dict[int, int]()
    for index, (place, bounds) in enumerate(zip(inputs, ranges, strict=True)):
        code = g.add(ops.Input(index, bounds.width), within=ops.Range(0, bounds.hi - bounds.lo))
        moved[place] = g.dot([(code, 1)], bounds.lo) if bounds.lo else code

    def copy_of(place: int) -> int:
        if place not in moved:
            moved[place] = g.const(graph.nodes[place].range.lo)
        return moved[place]

    for place in inside:
        node = graph.nodes[place]
        g.origin = node.origin
        moved[place] = g.add(node.op, *map(copy_of, node.args), within=node.range)
    return g.finish([copy_of(place) for place in targets])
