"""Finds what decides each output of a model, and reads that from a stream."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.attribution import Attribution, Moments
from lnn_hw.explanation.features import NamedFeature, named_features
from lnn_hw.explanation.kernels import named_kernels
from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.state import BIT, Past
from lnn_hw.model import network
from lnn_hw.model.network import Model
from lnn_hw.model.stored import without_examples
from lnn_hw.model.truth import Truth
from lnn_hw.model.units.basic import Choice, Interlock
from lnn_hw.model.units.events import Restart, Waiting
from lnn_hw.model.units.fuzzy import Number
from lnn_hw.model.units.recurrent import GatedCell, LightCell, Part
from lnn_hw.model.units.transitions import Transitions
from lnn_hw.rules.fields import BIT_LABELS, Field

NOT_FORCED = -1


@dataclass(frozen=True)
class Trace:
    """The `codes` of some nodes, on the `samples` where a head's state moves or it decides.

    Each node's place has one of the `columns`. A stream starts where `first` is true, and a result
    is `due` where that is.
    """

    samples: NDArray[np.int64]
    codes: NDArray[np.int64]
    columns: Mapping[int, int]
    first: NDArray[np.bool_]
    due: NDArray[np.bool_]

    def at(self, places: Iterable[int]) -> NDArray[np.int64]:
        return self.codes[:, [self.columns[place] for place in places]]

    def at_results(self) -> "Trace":
        due = self.due
        return Trace(self.samples[due], self.codes[due], self.columns, self.first[due], due[due])


@dataclass(frozen=True)
class Observed:
    """What one output's head read and gave, with a row for each result.

    Attributes:
        results: The output's codes.
        scores: Its score for each label, or a number's code before it is cut to its range.
        forced: The number of the interlock or `first` rule that decided, or `NOT_FORCED`. For a
            number it is 0, whichever did.
        codes: Those of the features. For a head with state they are means since the last result.
        values: The same in units.
    """

    moments: Moments
    results: NDArray[np.int64]
    scores: NDArray[np.float64]
    forced: NDArray[np.int64]
    codes: NDArray
    values: NDArray[np.float64]

    def take(self, index: NDArray) -> "Observed":
        """Some of the results of a head that has no state."""
        arrays = self.results, self.scores, self.forced, self.codes, self.values
        return Observed(self.moments.take(index), *(array[index] for array in arrays))


class OutputHead:
    """The part of a model that decides one output from its `features`.

    Those are what its scores and interlocks read, and `attribution` shares the scores among them.
    The scores are those before any label sequences or stored examples have had their say.
    """

    def __init__(
        self,
        model: Model,
        output: Field,
        known: Mapping[str, NamedFeature],
        truths: Mapping[str, Truth],
    ) -> None:
        self.output, graph = output, model.graph
        self.scores, self.locks = scores_of(model, output)
        names = [*self.scores, *(lock.source for lock in self.locks)]
        self.targets = [graph.names[name] for name in names]
        self.trues = np.array([truths[name].true if name in truths else 1 for name in names])
        if not output.labels or not all(name in truths for name in self.scores):
            self.trues[: len(self.scores)] = 1
        candidates = {graph.names[name]: known[name] for name in reversed(list(known))}
        self.attribution = Attribution(graph, self.targets, candidates, _barriers(model))
        self.features = [candidates[place] for place in self.attribution.features]
        self._parts = [[graph.names[name] for name in f.parts] for f in self.features]
        self._carried = np.zeros(2 * len(self.features) + 1)
        self._result = self._unbounded = graph.names[output.name]
        last = next(unit for unit in model.units if unit.name == output.name)
        if isinstance(last, Number):
            self._unbounded = graph.names[last.source]

    @property
    def has_state(self) -> bool:
        return bool(self.attribution.clocks)

    @property
    def places(self) -> list[int]:
        """The nodes that it must see."""
        feature_parts = (place for group in self._parts for place in group)
        read = self.attribution.features, self.attribution.context, self.targets, feature_parts
        return [self._result, self._unbounded, *(place for places in read for place in places)]

    def weights(self, forced: NDArray, labels: NDArray, rivals: NDArray) -> NDArray[np.float64]:
        """By result, what to explain: the condition that forced it, or its lead over a rival."""
        weights, rows = np.zeros((len(labels), len(self.targets))), np.arange(len(labels))
        if not self.output.labels:
            return weights + 1
        free = forced == NOT_FORCED
        weights[rows[free], labels[free]] += 1
        weights[rows[free], rivals[free]] -= 1
        for number, lock in enumerate(self.locks):
            weights[forced == number, len(self.scores) + number] = -1 if lock.negated else 1
        return weights / self.trues

    def pair_weights(self, seen: Observed, labels: NDArray, rivals: NDArray) -> NDArray[np.float64]:
        """The `weights` for comparing each result with another, its rival.

        If only the rival was forced, its condition counts.
        """
        ours = self.weights(seen.forced, labels, labels[rivals])
        theirs = self.weights(seen.forced[rivals], labels[rivals], labels)
        is_free = seen.forced == NOT_FORCED
        return np.where((is_free & ~is_free[rivals])[:, None], -theirs, ours)

    def results(self, trace: Trace) -> NDArray[np.int64]:
        return trace.at([self._result])[trace.due, 0]

    def observed(self, trace: Trace) -> Observed:
        """What the head read and gave in a trace.

        Call it on the pieces of one table in order.
        """
        if not self.has_state and not trace.due.all():
            trace = trace.at_results()
        read, first, due = trace.at, trace.first, trace.due
        codes = read(self.attribution.features)
        moments = Moments(codes, read(self.attribution.context), first, due)
        values = np.empty(codes.shape)
        for column, (feature, feature_parts) in enumerate(
            zip(self.features, self._parts, strict=True)
        ):
            values[:, column] = feature.values(read(feature_parts))
        if self.has_state:
            codes, values = np.hsplit(self._means(np.hstack([codes, values]), first, due), 2)
        results = self.results(trace)
        scores, guards = np.hsplit(read(self.targets)[due] / self.trues, [len(self.scores)])
        forced = np.full(len(results), NOT_FORCED)
        for number, lock in reversed(list(enumerate(self.locks))):
            forced[((guards[:, number] > 0.5) != lock.negated) & (results == lock.code)] = number
        if not self.output.labels:
            forced[read([self._unbounded])[due, 0].clip(0, self.output.top) != results] = 0
        return Observed(moments, results, scores, forced, codes, values)

    def _means(self, values: NDArray, first: NDArray, due: NDArray) -> NDArray:
        """The means over the moments that lead to each result. Some may be from earlier calls."""
        rows = np.vstack([self._carried, np.c_[values, np.ones(len(values))]])
        starts = np.r_[True, first] | np.r_[False, False, due][:-1]
        totals = np.add.reduceat(rows, np.flatnonzero(starts))
        self._carried = totals[-1] * 0 if due[-1:].any() else totals[-1]
        ended = totals[starts.cumsum()[1:][due] - 1]
        return ended[:, :-1] / ended[:, -1:]


class Heads:
    """The heads of some outputs of a model."""

    def __init__(self, model: Model, outputs: Iterable[Field]) -> None:
        known, truths = known_features(model), network.trace(model.inputs, model.units).truths
        self.heads = [OutputHead(model, output, known, truths) for output in outputs]
        graph = model.graph
        clocks = {clock for head in self.heads for clock in head.attribution.clocks}
        self._due = graph.due if clocks else None
        places = [place for head in self.heads for place in head.places]
        places += [] if self._due is None else [self._due]
        self._columns = {place: k for k, place in enumerate(dict.fromkeys(places))}
        self._graph = _at_moments(graph, clocks)
        self._past: Past = {}
        self._has_started = False

    def trace(self, rows: Rows, last: NDArray | None = None) -> Trace:
        """All that the heads must see. Call it on the pieces of one table in order."""
        stream = rows.codes, rows.first, self._past, last
        samples, table = decisions(self._graph, *stream, signals=self._columns)
        due = np.ones(len(table), bool)
        if self._due is not None:
            due = table[:, self._columns[self._due]] == 1
        return Trace(samples, table, self._columns, self._first(rows, samples), due)

    def _first(self, rows: Rows, samples: NDArray) -> NDArray[np.bool_]:
        """Which moments are the first of a stream. It may have begun in an earlier piece."""
        starts = np.flatnonzero(() if rows.first is None else rows.first)
        streams = np.searchsorted(starts, np.append(samples, len(rows)), "right")
        first = np.diff(streams, prepend=0 if self._has_started else -1) > 0
        self._has_started = not first[-1]
        return first[:-1]


def known_features(model: Model) -> dict[str, NamedFeature]:
    """By the name of its unit, each signal that can be put into words."""
    known = named_features(model)
    return known | named_kernels(model, known)


def decided(model: Model) -> list[Field]:
    """The outputs that rules or a head decide. An anomaly has its normal ranges instead."""
    units = {unit.name: unit for unit in model.units}
    outputs = (output for output in without_examples(model).outputs if not output.anomaly)
    return [output for output in outputs if isinstance(units.get(output.name), Choice | Number)]


def decided_with_gate(model: Model) -> list[tuple[Model, list[Field]]]:
    """The outputs that have heads, each group with the model on whose results it is measured.

    The hidden bit that withholds the results of false events is measured on all triggers.
    """
    groups = [(model, decided(model))]
    if name := model.send_when:
        groups.append((replace(model, send_when=""), [Field(name, name, "bit", BIT_LABELS)]))
    return [group for group in groups if group[1]]


def scores_of(model: Model, output: Field) -> tuple[Sequence[str], Sequence[Interlock]]:
    """The names of an output's scores, and the tests that come before them."""
    units = {unit.name: unit for unit in without_examples(model).units}
    last = units[output.name]
    if isinstance(last, Number):
        return (last.name if last.overrides else last.source,), ()
    assert isinstance(last, Choice)
    scores, part = last.scores, units.get(last.scores[0])
    if isinstance(part, Part) and isinstance(sequence := units[part.source], Transitions):
        scores = sequence.scores
    return scores, (*last.interlocks, *last.firsts)


def _barriers(model: Model) -> set[int]:
    """The nodes that only time a head: they end its clips, or hold a trip until it is sent."""
    graph, units = model.graph, model.units
    timers = {unit.name for unit in units if isinstance(unit, Restart | Waiting)}
    ends = (unit.restart for unit in units if isinstance(unit, LightCell | GatedCell))
    timing = (place for place, node in enumerate(graph.nodes) if node.origin in timers)
    return {*timing, *(graph.names[name] for name in ends if name)}


def _at_moments(graph: Graph, clocks: set[int | None]) -> Graph:
    """The graph, with a result on the ticks of some clocks too."""
    if not clocks or graph.due is None:
        return graph
    nodes, due = list(graph.nodes), graph.due
    for clock in clocks:
        if clock is None:
            return replace(graph, due=None, trigger=None, pacing=None)
        nodes.append(Node(ops.Extreme(largest=True), (due, clock), BIT, ""))
        due = len(nodes) - 1
    return replace(graph, nodes=tuple(nodes), due=due, trigger=None, pacing=None)
