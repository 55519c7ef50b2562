"""The objective of labels for events: the mean of the labels' F1."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.objectives import Classification, Derivatives, Objective

if TYPE_CHECKING:
    from torch import Tensor

# An event weighs its label's count to the power of minus this in the loss. With equal weight for
# each label, a rare one would be given so often that its precision collapsed.
LOSS_POWER = 0.5
# F1 is best with a still smaller favour for rare labels, so this much of it is taken back by an
# offset to the scores in the loss (logit adjustment; Menon and others, 2021).
OFFSET_POWER = 0.2


@dataclass(frozen=True)
class EventClassification(Classification):
    """The objective of labels for events, which counts missed and false events.

    The `errors` of all rows add up to one less the mean F1.

    Attributes:
        found: By label, the marks that got a result. The rows may be a sample of those.
        missed: By label, the marks that got none.
        false: The number of results that have no mark.
    """

    found: NDArray = field(kw_only=True)
    missed: NDArray = field(kw_only=True)
    false: int = field(kw_only=True)

    @cached_property
    def events_a_row(self) -> NDArray[np.float64]:
        """How many of the events that were found each row stands for."""
        return self.found[self.targets] / np.bincount(self.targets)[self.targets]

    def shares(self, rows: NDArray) -> NDArray:
        events = rows * self.events_a_row
        shares = events / np.bincount(self.targets, events)[self.targets].clip(1) ** LOSS_POWER
        return shares / (shares.sum() or 1)

    def errors(self, results: NDArray) -> NDArray:
        """Each row's part of one less the mean F1.

        One less a label's F1 is its misses and false results over its marks and results. So a wrong
        row costs both its own label and the one that it got. What missed marks and false events
        cost is spread over all rows. False events are taken to get labels as the rows do.
        """
        if results.ndim > 1:
            return np.array([self.errors(one_model) for one_model in results])
        results = results.clip(self.low, self.high).astype(np.int64)
        predicted = np.bincount(results, self.events_a_row, len(self.found))
        false = self.false * predicted / predicted.sum()
        totals = self.found + self.missed + predicted + false
        costs = np.divide(1 / (totals > 0).sum(), totals, np.zeros(len(totals)), where=totals > 0)
        wrong = self.events_a_row * (results != self.targets)
        unseen = (self.missed + false) @ costs
        return wrong * (costs[self.targets] + costs[results]) + unseen * self.row_shares

    @property
    def strata(self) -> NDArray[np.int64]:
        return self.targets

    @cached_property
    def offsets(self) -> NDArray[np.float64]:
        """What the loss adds to the scores, and a learner thus takes from its own."""
        logs = np.log(self.found.clip(1))
        return -OFFSET_POWER * (logs - logs.mean()) @ self.contrast

    def loss(self, scores: "Tensor", wanted: "Tensor") -> "Tensor":
        return super().loss(scores + scores.new_tensor(self.offsets), wanted)

    def expected(self, scores: "Tensor") -> "Tensor":
        return super().expected(scores + scores.new_tensor(self.offsets))

    def derivatives(self, scores: NDArray, wanted: NDArray) -> Derivatives:
        return super().derivatives(scores + self.offsets.astype(scores.dtype), wanted)


def for_events(objective: Objective, found: NDArray, missed: NDArray, false: int = 0) -> Objective:
    """The objective of an output for events. That of a number stays as it is.

    `found` and `missed` hold the label of each mark that got a result, and of each that got none.
    Empty labels among them are passed over. `false` counts the results that have no mark.
    """
    if not isinstance(objective, Classification):
        return objective
    size = len(objective.output.labels)
    found, missed = (np.bincount(labels[labels >= 0], minlength=size) for labels in (found, missed))
    base_fields = objective.output, objective.targets, objective.low, objective.high
    return EventClassification(*base_fields, found=found, missed=missed, false=false)
