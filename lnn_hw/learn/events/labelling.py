"""Gives each mark, or each label that stands alone, to the result that it belongs to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.marks import label_runs
from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.learn.events.matching import (
    Pairing,
    find_delay,
    match,
    nearest_pairs,
    on_one_line,
    tolerance_of,
)
from lnn_hw.rules.theory import Theory

# A label that comes within this share of the way to the next result is the last one's, and late.
LATE_SHARE = 0.1


@dataclass(frozen=True)
class Labelling:
    """The assignment of the labels of some `samples` to a model's results.

    `pairing` tells which labels move to a result, and which find none. Where labels mark events, a
    result comes `delay` samples after its mark, give or take `tolerance`.
    """

    samples: Rows
    pairing: Pairing
    delay: int = 0
    tolerance: int = 0

    def labels_at(self, output: str, results: NDArray) -> NDArray:
        """An output's label for each of the `results`, which must be all that are due."""
        labels = self.samples.targets[output]
        at_results = labels[results]
        if self.samples.marks is not None:
            at_results[:] = _empty(labels)
        at_results[np.searchsorted(results, self.pairing.results)] = labels[self.pairing.marks]
        return at_results

    @cached_property
    def rows(self) -> Rows:
        """The samples, with each label on the sample of its result."""
        samples, pairing, targets = self.samples, self.pairing, {}
        if samples.marks is None and not len(pairing.marks):
            return samples
        for name, labels in samples.targets.items():
            targets[name] = moved = labels.copy()
            moved[pairing.marks] = moved[pairing.missed] = _empty(labels)
            moved[pairing.results] = labels[pairing.marks]
        return replace(samples, targets=targets, marks=None)


def labelled(theory: Theory, samples: Rows, due: NDArray, delay: int | None = None) -> Labelling:
    """The labels of the results that are `due` on some samples.

    Marks are matched with results that come `delay` samples later. If that is None, it is the
    rules' own, or else the usual one here. With no marks, a result has the label of its sample.
    """
    if samples.marks is None and theory.conventions.marks_events:
        # Nothing shows how many events a recording holds, but it holds one at least.
        bounds, nothing = samples.bounds(), np.zeros(0, np.int64)
        silent = np.diff(np.searchsorted(due, bounds)) == 0
        return Labelling(samples, Pairing(nothing, nothing, bounds[1:][silent] - 1, nothing))
    if samples.marks is None:
        pairing = _stray_labels(theory, samples, due)
        return Labelling(samples, pairing)
    tolerance = tolerance_of(theory, samples)
    if delay is None:
        delay = theory.events.delay
    if delay is None:
        delay = find_delay(samples, due, tolerance)
    pairing = match(samples, due, delay, tolerance)
    return Labelling(samples, pairing, delay, tolerance)


def _empty(labels: NDArray) -> float:
    return np.nan if labels.dtype.kind == "f" else UNLABELLED


def _stray_labels(theory: Theory, samples: Rows, due: NDArray) -> Pairing:
    """Pairs each stretch of labelled rows that holds no result with a result that has no label.

    That is the next result, which has seen the labelled samples, or the last if the label is only
    a little late for it. The last row of a stretch stands for it.
    """
    known = np.zeros(len(samples), bool)
    outputs = [
        field for field in theory.outputs if field.name in samples.targets and not field.anomaly
    ]
    for output in outputs:
        known |= samples.known(output.name)
    nothing = np.zeros(0, np.int64)
    if known.all() or not known.any() or len(due) in (0, len(samples)):
        return Pairing(nothing, nothing, nothing, nothing)
    bounds = samples.bounds()
    edges = np.union1d(np.flatnonzero(known[1:] != known[:-1]) + 1, bounds)
    starts, ends = edges[:-1], edges[1:]
    is_stray = known[starts] & (np.searchsorted(due, starts) == np.searchsorted(due, ends))
    # A recording that is labelled throughout and too short for a result has no stray label.
    is_stray &= ~(np.isin(starts, bounds) & np.isin(ends, bounds))
    starts, ends = starts[is_stray], ends[is_stray]
    if len(starts):  # Unlike labels that touch are each a label of their own.
        changes = label_runs(samples, [field.name for field in outputs if field.labels])[0]
        within = np.searchsorted(starts, changes) > np.searchsorted(ends, changes, "right")
        starts, ends = np.union1d(starts, changes[within]), np.union1d(ends, changes[within])
    strays, free = ends - 1, due[~known[due]]

    # The results on either side of each stray label, or else the ends of its recording.
    recordings, following = np.searchsorted(bounds, strays, "right"), np.searchsorted(due, strays)
    previous = np.maximum(np.r_[-1, due][following], bounds[recordings - 1] - 1)
    upcoming = np.minimum(np.r_[due, len(samples)][following], bounds[recordings])
    gaps = np.maximum(upcoming - previous, theory.every)
    is_near = starts - previous <= np.ceil(LATE_SHARE * gaps)
    lines = on_one_line(samples, strays), on_one_line(samples, free)
    forgiving = nearest_pairs(*lines, np.where(is_near, strays - previous, 0), upcoming - strays)
    # Labels on the first rows of their blocks look late too, but only this way do all find one.
    strict = nearest_pairs(*lines, 0, upcoming - strays)
    paired, partners = strict if len(strict[0]) > len(forgiving[0]) else forgiving
    order = np.argsort(partners)
    return Pairing(strays[paired[order]], free[partners[order]], np.delete(strays, paired), nothing)
