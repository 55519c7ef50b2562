"""Finds witnesses for goals by evolution, guided by how near each comparison is to flipping."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph
from lnn_hw.graph.state import Last
from lnn_hw.verification import stimuli
from lnn_hw.verification.goals import CoverageGoal, faulty
from lnn_hw.verification.subject import Results, Streams, Subject

# A goal keeps this many witnesses, since the other inputs may hide a fault from any one of them.
CONTEXTS = 8
# The codes in one generation, and in all of them.
POPULATION, EFFORT = 1 << 20, 1 << 25
# The search ends after `GENERATIONS`, or after `PATIENCE` generations in a row that gain nothing.
GENERATIONS, PATIENCE = 150, 8
# After the first generation, this many of the goals that are not the user's are pursued at once.
AT_ONCE = 128
# Scoring this many nodes takes about as long as making and running one code.
NODES_A_CODE = 4
# The steps of a witness's random walk.
WANDER = 16


class WitnessSearch:
    """An evolutionary search for streams in which each coverage goal decides a result.

    `witnesses` holds the streams that have been found, by the number of their goal.
    """

    def __init__(self, subject: Subject, goals: Sequence[CoverageGoal], rng: Generator) -> None:
        self.subject, self.goals, self.rng = subject, goals, rng
        self.witnesses: dict[int, Streams] = {}
        self._faulty = lru_cache(2)(lambda some: faulty(subject.graph, [goals[k] for k in some]))
        self._outputs = np.array([-1 if goal.output is None else goal.output for goal in goals])

    def open(self) -> list[int]:
        """Returns the numbers of the goals that have no witness yet."""
        return [number for number in range(len(self.goals)) if number not in self.witnesses]

    def size(self, length: int) -> int:
        """Returns the number of streams of this length in a generation."""
        return int(np.clip(POPULATION // (length * len(self.subject.tops)), 32, 2048))

    def evolve(self, seeds: Streams, numbers: Sequence[int], effort: int = EFFORT) -> Streams:
        """Breeds streams from `seeds` towards some of the goals. Returns the nearest misses."""
        subject, rng, length = self.subject, self.rng, seeds.shape[1]
        size, probe = self.size(length), _FitnessProbe(subject, length)
        population, parents, best_fitness, idle = seeds, seeds, dict.fromkeys(numbers, -np.inf), 0
        work = size * max(seeds[0].size, len(subject.graph.nodes) // NODES_A_CODE)
        for generation in range(min(GENERATIONS, max(effort // work, 2))):
            if not best_fitness or idle == PATIENCE:
                break
            # The cost of a test grows with the square of its goals, so many take turns.
            wanted = [number for number in best_fitness if self.goals[number].title]
            others = [number for number in best_fitness if not self.goals[number].title]
            if generation and len(others) > AT_ONCE:
                others = rng.choice(others, AT_ONCE, replace=False).tolist()
            wanted += others
            fitness = probe.fitness(population, [self.goals[number] for number in wanted])
            # Ties are broken at random, so that the search drifts across a plateau.
            order = rng.permutation(len(population))
            keep = int(np.clip(POPULATION // (len(wanted) * seeds[0].size), 1, CONTEXTS))
            best = order[np.argsort(-fitness[:, order], axis=1, kind="stable")[:, :keep]]
            self.test(wanted, population[best])
            idle += 1
            for number, top in zip(wanted, fitness.max(axis=1), strict=True):
                if number in self.witnesses:
                    del best_fitness[number]
                    idle = 0
                elif top > best_fitness[number]:
                    best_fitness[number] = top
                    if self.goals[number].title:
                        idle = 0
            if best_fitness:
                parents = population[rng.permutation(np.unique(best))[:size]]
                fresh = stimuli.signals(subject, size // 8, length, rng)
                children = parents[rng.integers(0, len(parents), size)]
                children = stimuli.varied(subject, children, seeds, rng)
                children[::2] = stimuli.varied(subject, children[::2], population, rng)
                population = np.concatenate([parents, children, fresh])
        # Fitness sees only the last sample, and a rule may have decided before it.
        left = [number for number in best_fitness if self.goals[number].title and length > 1]
        for number in left[: max(effort // (2 * seeds.size), 4)]:
            self.test([number], seeds[None])
        return parents

    def test(self, numbers: Sequence[int], candidates: Streams) -> None:
        """Tries `candidates[k]` on the goal `numbers[k]`, and keeps those that are witnesses."""
        streams = candidates.reshape(-1, *candidates.shape[2:])
        shown = self._decide(np.repeat(numbers, candidates.shape[1]), streams)
        for number, tried, is_witness in zip(
            numbers, candidates, shown.reshape(len(numbers), -1), strict=True
        ):
            if is_witness.any():
                self.witnesses[number] = tried[is_witness][:CONTEXTS]

    def spread(self, count: int, mates: Streams) -> Streams:
        """Returns `count` varied witnesses, spread evenly over the goals.

        Each takes a random walk, but only the steps after which it is still a witness.
        """
        numbers = self.rng.permutation(np.resize(list(self.witnesses), count))
        by_goal = (self.witnesses[number] for number in numbers)
        streams = np.stack([witnesses[k % len(witnesses)] for k, witnesses in enumerate(by_goal)])
        for _ in range(WANDER):
            moved = stimuli.varied(self.subject, streams, mates, self.rng)
            still = self._decide(numbers, moved)
            streams[still] = moved[still]
        return streams

    def opening(self, number: int) -> NDArray:
        """Returns the first witness of a user's goal, up to the result that it decides."""
        stream = self.witnesses[number][:1]
        return stream[0, : self.decided(number, stream)[0] + 1]

    def decided(self, number: int, streams: Streams) -> NDArray[np.int64]:
        """Returns the samples whose results a user's goal decides, numbered through the streams."""
        sound = self.subject.run(self.subject.graph, streams)
        broken = self.subject.run(*self.marked(np.full(len(streams), number), streams))
        return differing(sound, broken, self.goals[number].output)

    def marked(self, numbers: NDArray, streams: Streams) -> tuple[Graph, Streams]:
        """Returns a graph with the goals' faults, and the streams with a column to select one."""
        # A graph with memory is compiled, so one with all the faults serves every call.
        included = np.arange(len(self.goals)) if self.subject.remembers else np.unique(numbers)
        marks = 0 * streams[..., :1] + np.searchsorted(included, numbers)[:, None, None] + 1
        return self._faulty(tuple(included.tolist())), np.concatenate([streams, marks], axis=2)

    def _decide(self, numbers: NDArray, streams: Streams) -> NDArray[np.bool_]:
        """Returns whether each stream is a witness of the goal with the matching number."""
        sound = self.subject.digests(self.subject.graph, streams)
        differ = self.subject.digests(*self.marked(numbers, streams)) != sound
        outputs = self._outputs[numbers, None]
        return (differ & ((outputs < 0) | (outputs == np.arange(differ.shape[1])))).any(axis=1)


def differing(a: Results, b: Results, output: int | None) -> NDArray[np.int64]:
    """Returns the samples at which two runs differ in an output, or in having a result at all.

    With no `output`, a difference in any output counts.
    """
    columns = slice(None) if output is None else slice(output, output + 1)
    if np.array_equal(a[0], b[0]):
        return a[0][(a[1][:, columns] != b[1][:, columns]).any(axis=1)]
    both, in_a, in_b = np.intersect1d(a[0], b[0], assume_unique=True, return_indices=True)
    differs = (a[1][in_a, columns] != b[1][in_b, columns]).any(axis=1)
    return np.union1d(np.setxor1d(a[0], b[0]), both[differs])


class _FitnessProbe:
    """The fitness function, which scores streams at their last sample. The best score is 0.

    A node's margin is positive in the upper half of its range. For a truth value it goes on
    falling after the value has reached false, which tells the search where to go.
    """

    def __init__(self, subject: Subject, length: int) -> None:
        graph, g = subject.graph, Builder(subject.graph.inputs)
        g.nodes = list(graph.nodes)
        due = g.add(Last()) if graph.framed else g.tick(length)
        ends = g.finish(range(len(graph.nodes)), due=due)
        self.subject, self.graph, self.ends = subject, graph, replace(ends, framed=graph.framed)

    def fitness(self, streams: Streams, goals: Sequence[CoverageGoal]) -> NDArray[np.float64]:
        rows, values = self.subject.run(self.ends, streams)
        values = np.ascontiguousarray(values[(rows + 1) % streams.shape[1] == 0].T)
        margins = _margins(self.graph, values)
        paths = _paths(self.graph, margins)
        scores = np.empty((len(goals), len(streams)))
        for row, goal in zip(scores, goals, strict=True):
            if goal.label:
                row[:] = _nearness(self.graph, values, margins, goal.place, goal.value)
            else:
                side = 1 if 2 * goal.value <= sum(self.graph.nodes[goal.place].range) else -1
                row[:] = np.minimum(side * margins[goal.place], 0) + paths.get(
                    (goal.place, side), 0
                )
        return scores if self.graph.due is None else scores + np.minimum(margins[self.graph.due], 0)


def _factors(graph: Graph, place: int) -> tuple[int, ...]:
    """Returns the two operands of a node that acts as an `and`, or else nothing."""
    node = graph.nodes[place]
    gated = isinstance(node.op, ops.Select) and graph.nodes[node.args[2]].range == (0, 0)
    both = gated or isinstance(node.op, ops.TNorm) or node.op == ops.Extreme(largest=False)
    return node.args[:2] if both else ()


def _margins(graph: Graph, values: NDArray) -> list[NDArray]:
    """Returns the margin of each node, as `_FitnessProbe` describes it."""

    def size(place: int) -> int:
        lo, hi = graph.nodes[place].range
        return max(hi - lo, 1)

    def past(place: int, level: float) -> NDArray:
        return (values[place] - level) / size(place)

    margins: list[NDArray] = []
    # For a sum, the margins of its terms: they tell which way to go where the terms are saturated.
    leanings: dict[int, NDArray] = {}
    for place, node in enumerate(graph.nodes):
        margin = past(place, sum(node.range) / 2)
        match node.op:
            case ops.Compare(at) if node.args[0] in leanings:
                margin = past(node.args[0], at - 0.5)
                margin = margin * np.exp(np.sign(margin) * leanings[node.args[0]])
            case ops.Compare(at) if 2 * at - 1 == sum(graph.nodes[node.args[0]].range):
                margin = margins[node.args[0]]
            case ops.Compare(at):
                margin = past(node.args[0], at - 0.5)
            case ops.Clamp(lo, hi):
                margin = past(node.args[0], (lo + hi) / 2)
            case ops.Dot((weight,)):
                margin = np.sign(weight) * margins[node.args[0]]
            case ops.Dot(weights):
                terms = zip(weights, node.args, strict=True)
                total = sum(weight * size(arg) * margins[arg] for weight, arg in terms)
                leanings[place] = np.tanh(total / size(place))
            case ops.Table(_, entries) if list(entries) == sorted(entries):
                margin = margins[node.args[0]]
            case ops.Extreme(largest=True):
                margin = np.maximum(*(margins[arg] for arg in node.args))
            case _ if factors := _factors(graph, place):
                a, b = (margins[arg] for arg in factors)
                short = np.minimum(a, 0) + np.minimum(b, 0)
                margin = np.where(short < 0, short, np.minimum(np.minimum(a, b), margin))
            case ops.Select() if graph.nodes[node.args[1]].range == node.range:
                margin = np.where(values[node.args[0]], *(margins[arg] for arg in node.args[1:]))
        margins.append(margin)
    return margins


def _nearness(
    graph: Graph, values: NDArray, margins: list[NDArray], place: int, label: int
) -> NDArray:
    """Returns how near the comparisons that choose an output's label are to choosing this one."""
    node = graph.nodes[place]
    if not node.range.lo <= label <= node.range.hi:
        return np.full(values.shape[1], -np.inf)
    if not isinstance(node.op, ops.Select):
        return np.where(values[place] == label, 0, -np.abs(margins[place]))
    a, b = (_nearness(graph, values, margins, arg, label) for arg in node.args[1:])
    test = margins[node.args[0]]
    return np.maximum(a + np.minimum(test, 0), b + np.minimum(-test, 0))


def _paths(graph: Graph, margins: list[NDArray]) -> dict[tuple[int, int], NDArray]:
    """Returns how near the gates on each node's best path to an output are to passing a change.

    A node has one path on which it is high and falls (1), and one on which it rises (-1).
    """
    paths = {(root, side): 0 * margins[0] for root in graph.roots() for side in (1, -1)}
    for place, side in product(reversed(range(len(graph.nodes))), (1, -1)):
        if (place, side) not in paths:
            continue
        node = graph.nodes[place]
        needs: list[NDArray | float] = [0.0] * len(node.args)
        sides: list[tuple[int, ...]] = [(side,)] * len(node.args)
        match node.op:
            case _ if factors := _factors(graph, place):
                needs[:2] = margins[factors[1]], margins[factors[0]]
            case ops.Select():
                needs[1:], sides[0] = (margins[node.args[0]], -margins[node.args[0]]), (1, -1)
            case ops.Compare():
                needs[0] = side * margins[place]
            case ops.Dot(weights):
                sides = [(side if weight > 0 else -side,) for weight in weights]
            case ops.Multiply() | ops.Divide() | ops.Table() | ops.NearestExample():
                sides = [(1, -1)] * len(node.args)
        for arg, need, ways in zip(node.args, needs, sides, strict=True):
            path = paths[place, side] + np.minimum(need, 0)
            for way in ways:
                paths[arg, way] = np.maximum(paths.get((arg, way), path), path)
    return paths
