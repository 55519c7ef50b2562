"""Decision trees as integer units that split exactly where the source does."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.importers.limits import MAX_DEPTH, MAX_TREE_NODES
from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    Forest,
    ImportedNetwork,
    InputSignal,
    NetworkSignal,
    Vote,
    extents,
    pooled,
)
from lnn_hw.importers.symbolic.trees import FittedTree, goes_left, total
from lnn_hw.importers.symbolic.values import Values
from lnn_hw.model.units.basic import Between, Sum, Unit
from lnn_hw.model.units.imported import Lookup, Tree

# A class's share in a leaf of up to eight rows is a multiple of 1 / 840, so ties stay ties.
DENOMINATOR = 840
# Leaves that were trained as whole numbers, or that count votes, lie on a grid this coarse.
MAX_GRID = 1024
# A forest of more splits than this fits a small chip only folded, where its shape matters little.
SMALL_FOREST = 2000
# The inputs of a LUT, and the LUTs that a split adds to each bit of its leaf's number.
LUT_BITS, SPLIT_CELLS = 4, 0.3


class SplitTest(NamedTuple):
    """The test that a feature is `at` or more.

    `at` is a code if the feature is one reading, and is otherwise in the feature's unit.
    """

    feature: int
    at: float


class TreeSplit(NamedTuple):
    """An inner node of a tree: a test, and the subtrees for where it fails and where it holds."""

    test: SplitTest
    no: "Node"
    yes: "Node"


# A leaf is what it adds to each of its tree's columns.
Leaf = tuple
Node = TreeSplit | Leaf
# What is known of some features: the least value, and the first value that is too great.
Known = Mapping[int, tuple[float, float]]


def forest(
    x: Values,
    trees: Sequence[FittedTree],
    intercept: NDArray,
    features: Callable[[NDArray], NDArray],
) -> Values:
    """The scores that trees give one row of features."""
    network, x = x.network, x.reshape(-1)
    if sum(len(tree.left) for tree in trees) > MAX_TREE_NODES:
        network.refuse(
            f"has over the limit of {MAX_TREE_NODES:,} nodes. Use fewer or smaller trees."
        )
    for tree in trees:
        x.lift(tree.values)
        if np.isnan(tree.threshold[tree.left >= 0]).any():
            network.refuse("has a threshold that is not a number. Train it again.")
    scores = total(trees, x.examples.T, len(intercept)) + x.lift(intercept).bias
    forest_signal = network.add(Forest(trees, intercept, features), x.forms(), x.extent())
    taps = [
        network.tap(
            network.part(Vote(k), forest_signal, pooled(extents(column_scores[None]))),
            0,
            column_scores,
        )
        for k, column_scores in enumerate(scores.T)
    ]
    return Values.of_taps(network, np.array(taps))


def boosted(
    x: Values,
    trees: Sequence[FittedTree],
    margin: Callable[[NDArray], NDArray],
    features: Callable[[NDArray], NDArray],
) -> Values:
    """Returns the scores of boosted trees. Their intercept is the `margin` less the trees' sum."""
    row = np.zeros((1, x.size))
    margins = np.ravel(margin(row))
    return forest(x, trees, margins - total(trees, row, len(margins))[0], features)


@dataclass(frozen=True)
class QuantisedForest:
    """A forest in integers. Column `k` is `step` times the signal `sums[k]`.

    That signal adds `biases[k]` and the leaves of the `trees`. Each tree comes with the number of
    the first column that it adds to.
    """

    sums: list[str]
    step: float
    biases: list[int]
    trees: list[tuple[int, Node]]


class ForestThresholds:
    """A forest without the branches that no reading can reach.

    `spelled` holds the source's own threshold for each test, and whether it is strict.
    """

    def __init__(self, network: ImportedNetwork, signal: NetworkSignal, feed: ExampleFeed) -> None:
        assert isinstance(signal.op, Forest)
        self.forest, self.forms, self.layer = signal.op, signal.forms, signal.layer
        self.readings = {k: _reading(network, signal, k) for k in range(len(self.forms))}
        self.spelled: dict[SplitTest, tuple[float, bool]] = {}
        cuts = self._cuts(feed)
        known = {k: (r.least, r.most + 1) for k, r in self.readings.items() if r}
        self.trees = [(tree.column, self._node(tree, cuts, 0, known)) for tree in self.forest.trees]
        self.features = sorted({test.feature for test in self.spelled})
        self.splits = sum(len(leaves(node)) - 1 for _, node in self.trees)

    def _cuts(self, feed: ExampleFeed) -> dict[tuple[int, float, bool], tuple[float, bool]]:
        """For each of the source's splits, where it cuts, and whether high values go right.

        A reading's code is found by bisection in the source's own arithmetic, so that its scalers
        and its rounding to 32 bits have the same effect here.
        """
        splits = {
            split
            for tree in self.forest.trees
            for split in zip(*(a[tree.left >= 0].tolist() for a in tree.splits), strict=True)
        }
        cuts = {s: (s[1] if s[2] else math.nextafter(s[1], math.inf), True) for s in splits}
        direct = [(split, r) for split in sorted(splits) if (r := self.readings[split[0]])]
        size = max(1, (1 << 21) // math.prod(feed.shape))
        for block in (direct[k : k + size] for k in range(0, len(direct), size)):
            codes = self._bisect(feed, *zip(*block, strict=True))
            cuts |= zip((split for split, _ in block), codes, strict=True)
        return cuts

    def _bisect(
        self,
        feed: ExampleFeed,
        splits: Sequence[tuple[int, float, bool]],
        readings: Sequence[InputSignal],
    ) -> Iterator[tuple[float, bool]]:
        features, thresholds, strict = map(np.array, zip(*splits, strict=True))
        slopes = [
            self.forms[k].weights[0] * r.step for k, r in zip(features, readings, strict=True)
        ]
        rising, rows = np.array(slopes) > 0, np.arange(len(splits))
        low = np.array([r.least for r in readings])
        high = np.array([r.most + 1 for r in readings])
        while (open_ := low < high).any():
            middle = (low + high) >> 1
            columns = np.stack([r.values(middle.clip(r.least, r.most)) for r in feed.readings], 1)
            ends = rows * feed.window + feed.window - 1
            examples = feed.windows(columns.repeat(feed.window, 0), ends)
            compared = self.forest.features(examples)[rows, features]
            above = goes_left(compared, thresholds, strict) != rising
            high = np.where(open_ & above, middle, high)
            low = np.where(open_ & ~above, middle + 1, low)
        return zip(low.tolist(), rising.tolist(), strict=True)

    def _node(self, tree: FittedTree, cuts: Mapping, at: int, known: Known, depth: int = 0) -> Node:
        if tree.left[at] < 0:
            return tuple(tree.values[at].tolist())
        if depth == MAX_DEPTH:
            raise LnnError(
                f"{self.layer} has a tree over {MAX_DEPTH} levels deep. Limit its depth."
            )
        feature, threshold, strict = split = tuple(part[at].item() for part in tree.splits)
        cut, rising = cuts[split]
        left, right = tree.left[at], tree.right[at]
        no, yes = (left, right) if rising else (right, left)
        node = _split(
            test := SplitTest(feature, cut),
            known,
            lambda inside, high: self._node(tree, cuts, yes if high else no, inside, depth + 1),
        )
        if isinstance(node, TreeSplit) and node.test == test:
            self.spelled.setdefault(test, (threshold, strict))
        return node

    def quantise(
        self,
        features: Mapping[int, tuple[str, float]],
        bits: int,
        fresh: Callable[[str], str],
        add: Callable[[Unit], str],
    ) -> QuantisedForest:
        """Writes the units, with leaves of up to `bits` bits. A feature is a name and a step."""
        step, biases, trees = self._integer_leaves(bits)
        conditions: dict[SplitTest, str] = {}

        def condition(test: SplitTest) -> str:
            if test not in conditions:
                name, worth = features[test.feature]
                at = math.ceil(np.clip(test.at / worth, -(2**60), 2**60)) if worth else int(test.at)
                conditions[test] = add(Between(fresh(f"{name} split"), name, at))
            return conditions[test]

        terms: list[dict[str, int]] = [{} for _ in biases]
        for column, node in _merged(trees) if self.splits <= SMALL_FOREST else trees:
            for k, name in _tree_units(node, condition, fresh, add).items():
                terms[column + k][name] = 1
        sums = [add(Sum(fresh("votes"), *pair)) for pair in zip(terms, biases, strict=True)]
        return QuantisedForest(sums, step, biases, trees)

    def _integer_leaves(self, bits: int) -> tuple[float, list[int], list[tuple[int, Node]]]:
        """Rounds the leaves, and returns the step, the biases and the trees in such steps.

        Each tree's least leaf becomes zero, and the biases take up the difference.
        """
        values = [np.array(leaves(node)) for _, node in self.trees]
        intercept = self.forest.intercept.astype(float)
        for (column, _), leaf_values in zip(self.trees, values, strict=True):
            intercept[column : column + leaf_values.shape[1]] += leaf_values.min(0)
            leaf_values -= leaf_values.min(0)
        widest = max((leaf_values.max() for leaf_values in values), default=0) or 1
        step = widest / _leaf_steps([leaf_values / widest for leaf_values in values], bits)
        integers = [(array / step).round().astype(np.int64) for array in (intercept, *values)]
        common = int(reduce(np.gcd, (np.gcd.reduce(array, None) for array in integers))) or 1
        biases, *rounded = ((array // common).tolist() for array in integers)
        trees = [
            (column, with_leaves(node, map(tuple, leaf_values)))
            for (column, node), leaf_values in zip(self.trees, rounded, strict=True)
        ]
        return step * common, biases, [pair for pair in trees if isinstance(pair[1], TreeSplit)]


def _leaf_steps(shares: Sequence[NDArray], bits: int) -> int:
    """Into how many steps to divide leaves from 0 to 1. Any that lie on a grid stay on it."""
    most, distinct = (1 << bits) - 1, np.unique(np.concatenate([[0], *shares], None))
    finest = min(most, MAX_GRID) if len(distinct) <= MAX_GRID + 1 else 0
    grids = np.arange(1, finest + 1)
    for share in distinct[: MAX_GRID + 1]:
        grids = grids[np.abs(grids * share - (grids * share).round()) < 1e-4]
    if len(grids):
        return int(grids[0]) << (most // int(grids[0])).bit_length() - 1
    return most - most % DENOMINATOR if most > 4 * DENOMINATOR else most


def _reading(network: ImportedNetwork, signal: NetworkSignal, feature: int) -> InputSignal | None:
    """The reading that a feature is a rescaling of, if it is."""
    form: AffineExpression = signal.forms[feature]
    ops = [network.signals[k].op for k in form.signals]
    if not all(isinstance(op, InputSignal) for op in ops):
        raise LnnError(
            f"{signal.layer} reads features that are not linear in the readings. Move that step "
            "into the rule file, as quantities."
        )
    return ops[0] if len(ops) == 1 and isinstance(ops[0], InputSignal) else None


def _split(test: SplitTest, known: Known, side: Callable[[Known, bool], Node]) -> Node:
    """A split into two sides, unless what is known decides it or both are the same."""
    least, beyond = known.get(test.feature, (-math.inf, math.inf))
    if not least < test.at < beyond:
        return side(known, test.at <= least)
    no = side({**known, test.feature: (least, test.at)}, False)
    yes = side({**known, test.feature: (test.at, beyond)}, True)
    return no if no == yes else TreeSplit(test, no, yes)


def leaves(node: Node) -> list[Leaf]:
    return [*leaves(node.no), *leaves(node.yes)] if isinstance(node, TreeSplit) else [node]


def with_leaves(node: Node, new: Iterator[Leaf]) -> Node:
    if not isinstance(node, TreeSplit):
        return next(new)
    no, yes = with_leaves(node.no, new), with_leaves(node.yes, new)
    return no if no == yes else TreeSplit(node.test, no, yes)


def _depth(node: Node) -> int:
    return 1 + max(_depth(node.no), _depth(node.yes)) if isinstance(node, TreeSplit) else 0


def _merged(trees: list[tuple[int, Node]]) -> list[tuple[int, Node]]:
    """Joins trees that split alike into one, which saves a table and an adder each time."""
    groups = defaultdict[tuple[int, int], list[Node]](list)
    for column, node in trees:
        group = groups[column, len(leaves(node)[0])]
        cells, recent = _cells(node), range(len(group))[-16:]
        joined = {
            k: _sum_of_trees(group[k], node, {}) for k in recent if len(leaves(group[k])) < 32
        }
        gains = {k: cells + _cells(group[k]) - _cells(both) for k, both in joined.items()}
        if gains and gains[best := max(gains, key=gains.__getitem__)] > 0:
            group[best] = joined[best]
        else:
            group.append(node)
    return [(column, node) for (column, _), group in groups.items() for node in group]


def _sum_of_trees(a: Node, b: Node, known: Known) -> Node:
    """Returns one tree that gives the sum of two trees' leaves."""
    if isinstance(a, TreeSplit):
        return _split(
            a.test, known, lambda inside, high: _sum_of_trees(a.yes if high else a.no, b, inside)
        )
    if isinstance(b, TreeSplit):
        return _split(
            b.test, known, lambda inside, high: _sum_of_trees(a, b.yes if high else b.no, inside)
        )
    return tuple(map(sum, zip(a, b, strict=True)))


def _cells(node: Node) -> float:
    """Estimates a tree's logic cells: its leaf's number, and a table and an adder for each bit."""
    values = leaves(node)
    width = (len(set(values)) - 1).bit_length()
    bits = sum((max(column) - min(column)).bit_length() for column in zip(*values, strict=True))
    table = 0 if width <= 1 else 1 if width <= LUT_BITS else 1.4 * 2 ** (width - LUT_BITS)
    return SPLIT_CELLS * len(values) * width + bits * (table + 1)


def _leaf_numbers(node: Node, first: int, end: int) -> Iterator[int]:
    """A number in a range for each leaf, such that a split mostly decides one bit of it."""
    if not isinstance(node, TreeSplit):
        yield first
        return
    room = range(first + len(leaves(node.no)), end - len(leaves(node.yes)) + 1)
    middle = max(room, key=lambda number: number & -number)
    yield from _leaf_numbers(node.no, first, middle)
    yield from _leaf_numbers(node.yes, middle, end)


def _tree_units(
    node: Node,
    condition: Callable[[SplitTest], str],
    fresh: Callable[[str], str],
    add: Callable[[Unit], str],
) -> dict[int, str]:
    """The signal that a tree adds to each column that it changes.

    Multiplexers pick a leaf's number, which is narrow, and a table holds its wide values.
    Leaves of equal value share a number where that makes it narrower.
    """
    values = leaves(node)
    columns = {k: column for k, column in enumerate(zip(*values, strict=True)) if any(column)}
    distinct = {leaf: number for number, leaf in enumerate(sorted(set(values)))}
    numbers, width = [distinct[leaf] for leaf in values], (len(values) - 1).bit_length()
    if (len(distinct) - 1).bit_length() == width:
        numbers = list(_leaf_numbers(node, 0, 1 << max(width, min(_depth(node), LUT_BITS))))

    splits: list[tuple[str, int, int]] = []
    places = iter(range(len(values)))

    def place(part: Node) -> int:
        if not isinstance(part, TreeSplit):
            return next(places)
        splits.append((condition(part.test), *(place(side) for side in (part.no, part.yes))))  # type: ignore[arg-type]
        return len(values) + len(splits) - 1

    place(node)
    leaf, names = add(Tree(fresh("tree"), tuple(numbers), tuple(splits))), {}
    for k, column in columns.items():
        entries = dict(zip(numbers, column, strict=True))
        # A number that no leaf has repeats the one before it.
        table = [entries[0]]
        for number in range(1, max(numbers) + 1):
            table.append(entries.get(number, table[-1]))
        names[k] = add(Lookup(fresh(f"{leaf} leaf"), leaf, tuple(table)))
    return names
