"""The decisions of a stream that the search for features looks at."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.events.objective import LOSS_POWER
from lnn_hw.learn.frontend.proposals import Scales
from lnn_hw.learn.frontend.scales import marks_events
from lnn_hw.learn.split import FINAL, Split, split_rows
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

MOST_DECISIONS = 8000
# The readings that are searched, and the decisions among them.
MOST_READINGS, MOST_DUE = 10_000_000, 200_000


@dataclass(frozen=True)
class DecisionSample:
    """Some labelled decisions of one output, at `places` in some `rows` of a stream.

    Attributes:
        sources: The number of each decision's sample in the whole stream.
        decided: The rows at those places.
        overlap: With how many earlier decisions the windows of one share samples.
        label_weights: For each decision, what all those of its label count for together.
    """

    output: Field
    rows: Rows
    places: NDArray[np.int64]
    sources: NDArray[np.int64]
    decided: Rows
    split: Split
    overlap: int
    label_weights: NDArray[np.float64]

    @classmethod
    def of(
        cls, theory: Theory, samples: Rows, labelled: Decisions, scales: Scales
    ) -> "DecisionSample":
        name, most = labelled.output.name, MOST_READINGS // len(theory.inputs)
        count, rows, due = MOST_DECISIONS, samples, labelled.places
        if marks_events(theory):
            # An excerpt would move a trigger's threshold and break the context, so the stream is
            # kept whole. Most features are computed only around the decisions that are kept.
            count = min(count, max(most // (2 * scales.span), 100))
            sources = places = _spread(due, rows.targets[name], count)
        else:
            block = theory.longest or theory.every
            index, first = samples.excerpt_index(min(most, MOST_DUE * block), block)
            rows = samples if len(index) == len(samples) else samples.in_pieces(index, first)
            due = due_places(theory, rows)
            places = _spread(due[np.isin(index[due], labelled.places)], rows.targets[name], count)
            sources = index[places]
        decided, overlap = rows.take(places), 0
        if not theory.longest and len(places) > 1:
            overlap = int(scales.span // np.median(np.diff(places)))
        split = labelled.split.take(np.searchsorted(labelled.places, sources))
        weights = np.ones(len(places))
        if labelled.output.labels and theory.conventions.marks_events:
            counts = np.bincount(labelled.rows.targets[name])
            weights = counts[decided.targets[name]] ** (1 - LOSS_POWER)
        split = split.with_gaps(decided.first, overlap)
        return cls(labelled.output, rows, places, sources, decided, split, overlap, weights)

    @property
    def targets(self) -> NDArray:
        return self.decided.targets[self.output.name]

    def lesson(self, member: int) -> "Lesson | None":
        """A member's own decisions.

        It is None if they have only one target, or if the member's fold holds no decision out.
        """
        index = np.flatnonzero(self.split.training[member])
        rows, targets = self.decided.take(index), self.targets[index]
        is_needed = member == FINAL or member in self.split.folds
        if len(np.unique(targets)) < 2 or not is_needed:
            return None
        split = split_rows(rows, targets if self.output.labels else None, timed=True)
        shares = self.label_weights[index]
        if self.output.labels:
            shares = shares / np.bincount(targets)[targets]
        split = split.with_gaps(rows.first, self.overlap)
        return Lesson(index, targets, shares / shares.sum(), split)


@dataclass(frozen=True)
class Lesson:
    """The decisions that one member learns from, by their `index` in a sample.

    They are `split` again, so that the member chooses without its held-out fold. Each counts for
    its `shares` of the loss.
    """

    index: NDArray[np.int64]
    targets: NDArray
    shares: NDArray[np.float64]
    split: Split


def _spread(due: NDArray[np.int64], targets: NDArray, most: int) -> NDArray[np.int64]:
    """A limited number of decisions, evenly spaced, with as many of each label as there are."""
    labels = np.zeros(len(due)) if targets.dtype.kind == "f" else targets[due]
    by_label = [due[labels == label] for label in np.unique(labels)]
    thinned = (places[:: len(places) * len(by_label) // most + 1] for places in by_label)
    return np.sort(np.concatenate([due[:0], *thinned]))
