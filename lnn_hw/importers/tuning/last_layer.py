"""The part of an imported model that tuning may change: its last weights, or its leaves."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lnn_hw.importers.integer.forests import Node, TreeSplit, leaves, with_leaves
from lnn_hw.importers.integer.translation import Quantised, TranslatedModel
from lnn_hw.importers.source import SourceHead
from lnn_hw.importers.symbolic.network import AffineExpression
from lnn_hw.importers.symbolic.values import Values


@dataclass(frozen=True, eq=False)
class LastLayer:
    """The last weights or the leaves of an imported model, as a linear layer that can be refit.

    An output's scores are `features @ weights @ mixing + biases`.

    A feature is a neuron, a reading, or a leaf's being reached. `features` makes them of the codes
    of the integer model's `signals`. The features of one of the `parts`, which are called `noun`,
    can only be pruned together. Weights that are not `free` stay zero.
    """

    weights: NDArray[np.float64]
    biases: NDArray[np.float64]
    mixing: NDArray[np.float64]
    free: NDArray[np.bool_]
    parts: NDArray[np.int64]
    noun: str
    signals: list[str]
    features: Callable[[NDArray], Any]
    changed: Callable[[NDArray, NDArray], TranslatedModel]


def last_layer(quantised: Quantised, head: SourceHead) -> LastLayer:
    number = head.forest(quantised.translation.network)
    return _sums(quantised, head) if number is None else _leaves(quantised, head, number)


def _with_scores(
    translation: TranslatedModel, head: SourceHead, scores: list[AffineExpression]
) -> TranslatedModel:
    heads = [
        replace(other, scores=scores) if other is head else other for other in translation.heads
    ]
    return replace(translation, heads=heads)


def _sums(quantised: Quantised, head: SourceHead) -> LastLayer:
    quantiser, network = quantised.quantiser, quantised.translation.network
    names, entries = dict[int, str](), dict[tuple[int, int], float]()
    for k, form in enumerate(head.scores):
        taps = [network.find(*pair) for pair in zip(form.signals, form.delays, strict=True)]
        names |= zip(taps, quantiser.taps(quantiser.timing.final(form)), strict=True)
        entries |= {(tap, k): weight for tap, weight in zip(taps, form.weights, strict=True)}
    columns, taps = range(len(head.scores)), list(names)
    weights = np.array([[entries.get((tap, k), 0) for k in columns] for tap in taps], float)
    weights, steps = weights.reshape(-1, len(columns)), quantiser.steps[network.taps[taps, 0]]

    def changed(weights: NDArray, biases: NDArray) -> TranslatedModel:
        scores = Values.of_taps(network, np.array(taps)).mapped(weights) + biases
        return _with_scores(quantised.translation, head, scores.forms())

    return LastLayer(
        weights,
        np.array([form.bias for form in head.scores]),
        np.eye(len(columns)),
        np.broadcast_to(weights.any(0), weights.shape),
        np.arange(len(taps)),
        "last inputs",
        list(names.values()),
        lambda codes: codes * steps,
        changed,
    )


def _leaves(quantised: Quantised, head: SourceHead, number: int) -> LastLayer:
    forest, read = quantised.translation.forests[number], quantised.quantiser.features[number]
    mixing = head.votes(quantised.translation.network, len(forest.forest.intercept))
    values = [np.array(leaves(node)) for _, node in forest.trees]
    ends = np.cumsum([0, *map(len, values)])
    places = [
        (slice(*ends[k : k + 2]), slice(column, column + values[k].shape[1]))
        for k, (column, _) in enumerate(forest.trees)
    ]
    weights, free = (np.zeros((ends[-1], len(mixing)), kind) for kind in (float, bool))
    for place, leaf_values in zip(places, values, strict=True):
        weights[place], free[place] = leaf_values, True

    def features(codes: NDArray) -> Any:
        pairs = zip(read.items(), codes.T, strict=True)
        columns = {k: column * (step or 1) for (k, (_, step)), column in pairs}
        every = range(len(codes))
        reached = [
            rows for _, node in forest.trees for rows in _reach(node, columns, np.array(every))
        ]
        starts = np.cumsum([0, *map(len, reached)])
        csc = np.ones(starts[-1]), np.concatenate(reached), starts
        return sparse.csc_array(csc, (len(codes), len(reached))).tocsr()

    def changed(weights: NDArray, biases: NDArray) -> TranslatedModel:
        new, constants = copy.copy(forest), biases - forest.forest.intercept @ mixing
        new.trees = [
            (column, with_leaves(node, map(tuple, weights[place].tolist())))
            for (column, node), place in zip(forest.trees, places, strict=True)
        ]
        scores = [replace(f, bias=float(b)) for f, b in zip(head.scores, constants, strict=True)]
        forests = quantised.translation.forests | {number: new}
        return replace(_with_scores(quantised.translation, head, scores), forests=forests)

    return LastLayer(
        weights,
        forest.forest.intercept @ mixing + [form.bias for form in head.scores],
        mixing,
        free,
        np.arange(len(values)).repeat(np.diff(ends)),
        "trees",
        [name for name, _ in read.values()],
        features,
        changed,
    )


def _reach(node: Node, columns: Mapping[int, NDArray], rows: NDArray) -> Iterator[NDArray]:
    """For each leaf, the rows that end in it."""
    if not isinstance(node, TreeSplit):
        yield rows
        return
    high = columns[node.test.feature][rows] >= node.test.at
    yield from _reach(node.no, columns, rows[~high])
    yield from _reach(node.yes, columns, rows[high])
