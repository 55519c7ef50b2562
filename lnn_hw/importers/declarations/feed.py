"""What an imported model reads: which inputs or quantities, of how many samples, in what shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions, evaluate
from lnn_hw.importers.source import HybridReadings, Shape
from lnn_hw.importers.symbolic.network import ImportedNetwork, InputSignal, extents, pooled
from lnn_hw.importers.symbolic.values import Values
from lnn_hw.model.network import Model
from lnn_hw.rules.reserved import DUE
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True, eq=False)
class ExampleFeed:
    """The way in which rows become the examples that an imported model takes.

    An example is the last `window` samples of the `readings`, oldest first, in some `shape`.

    If `by_reading`, all samples of one reading come before those of the next. With
    `whole_recordings`, an example is a whole recording instead, and the window is only the one that
    the model is translated on. `rules` computes the readings, and tells when results are due.
    `hybrid` is set for a hybrid model, which computes its readings itself.
    """

    theory: Theory
    rules: Model
    readings: Sequence[InputSignal]
    shape: Shape
    by_reading: bool = False
    whole_recordings: bool = False
    hybrid: HybridReadings | None = None

    @property
    def window(self) -> int:
        return math.prod(self.shape) // len(self.readings)

    @property
    def streamed(self) -> bool:
        return self.theory.timed or self.window > 1

    def __str__(self) -> str:
        names = [reading.title for reading in self.readings]
        listed = ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
        if self.window == 1:
            return listed
        order = "reading by reading" if self.by_reading else "sample by sample"
        span = "whole recordings" if self.whole_recordings else f"the last {self.window} samples"
        return f"{span} of {listed}, {order}" if len(names) > 1 else f"{span} of {listed}"

    def decisions(self, rows: Rows) -> NDArray[np.int64]:
        """The rows on which a result is due and the window is full."""
        if self.rules.due:
            due = decisions(self.rules.graph, rows.codes, rows.first, signals=[DUE])[0]
        else:
            due = np.flatnonzero(rows.due(self.theory.every))
        return due if self.window == 1 else due[rows.ages()[due] >= self.window - 1]

    def columns(self, rows: Rows, exact: bool = False) -> tuple[NDArray[np.float64], NDArray]:
        """A table of the readings, and its row for each decision.

        If `exact`, an input is as it was read, and not rounded.
        """
        inputs = {field.name: k for k, field in enumerate(self.theory.inputs)}
        names, ends, graph = [r.name for r in self.readings], self.decisions(rows), self.rules.graph
        needed = ends if self.window == 1 else slice(None)
        if all(name in inputs for name in names):
            codes = rows.codes[needed][:, [inputs[name] for name in names]]
        elif self.window == 1:
            codes = decisions(graph, rows.codes, rows.first, signals=names)[1]
        else:
            graph = replace(graph, outputs=tuple(graph.names[name] for name in names))
            codes = evaluate(graph, rows.codes, rows.first)
        columns = np.stack(
            [r.values(column) for r, column in zip(self.readings, codes.T, strict=True)], 1
        )
        numbers = {field.name for field in self.theory.inputs if not field.labels}
        for k, reading in enumerate(self.readings):
            if exact and rows.readings is not None and reading.title in numbers:
                columns[:, k] = rows.readings[needed, inputs[reading.title]]
        return columns, np.arange(len(ends)) if self.window == 1 else ends

    def windows(self, columns: NDArray, ends: NDArray[np.int64], length: int = 0) -> NDArray:
        """The examples that end on some rows of `columns`, with another length if it is given."""
        samples = columns[ends[:, None] + np.arange(1 - (length or self.window), 1)]
        shape = list(self.shape)
        if length:
            axes = [axis for axis, size in enumerate(shape) if size == self.window]
            shape[axes[-1 if self.by_reading else 0]] = length
        return (samples.swapaxes(1, 2) if self.by_reading else samples).reshape(-1, *shape)

    def batches(self, rows: Rows, size: int) -> Iterator[tuple[NDArray[np.int64], NDArray]]:
        """Yields batches of about `size` values: the decisions' numbers, and their examples."""
        if self.hybrid:
            columns, ends = self.hybrid.read(rows), self.decisions(rows)
        else:
            columns, ends = self.columns(rows, exact=True)
        lengths = rows.ages()[ends] + 1 if self.whole_recordings else np.zeros(len(ends), int)
        for length in np.unique(lengths).tolist():
            alike = np.flatnonzero(lengths == length)
            step = max(1, size // len(self.readings) // (length or self.window))
            for batch in np.split(alike, range(step, len(alike), step)):
                yield (
                    batch,
                    columns[ends[batch]]
                    if self.hybrid
                    else self.windows(columns, ends[batch], length),
                )

    def symbols(self, samples: Sequence[Rows], count: int) -> Values:
        """One symbolic example, in a new network that has `count` real ones from each sample."""
        recording_length = self.window if self.whole_recordings else 0
        network = ImportedNetwork(self.theory.every, recording_length, self.theory.longest)
        offsets = np.array([float(reading.offset) for reading in self.readings])
        windows: list[NDArray] = []
        for columns, ends in map(self.columns, samples):
            if len(ends):
                ends = ends[np.linspace(0, len(ends) - 1, count).astype(int)]
                windows.append(columns[ends[:, None] - np.arange(self.window)] - offsets)
        # Made-up readings may never set off the event that decides.
        examples = np.concatenate([windows[0], windows[-1]]).T
        taps = np.zeros((self.window, len(self.readings)), np.int64)
        for k, (reading, by_delay) in enumerate(zip(self.readings, examples, strict=True)):
            signal = network.add(reading, [], pooled(extents(by_delay)))
            taps[::-1, k] = [network.tap(signal, *pair) for pair in enumerate(by_delay)]
        values = Values.of_taps(network, taps) + offsets
        return values.take(self.windows(values.places, np.array([self.window - 1]))[0])
