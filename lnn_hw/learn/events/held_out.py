"""Adds the missed and the false events to the held-out results of a task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.assessment import Assessment
from lnn_hw.learn.events.answers import Answers, detection
from lnn_hw.learn.events.matching import on_one_line
from lnn_hw.learn.events.scores import NOTHING, Outcomes, Tally, missed_outcomes
from lnn_hw.learn.task import Task
from lnn_hw.learn.trained_model import TrainedModel
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class HeldOutEvents:
    """What became of the events of the training samples, while their folds were held out.

    Attributes:
        triggers: The last model's answers to every trigger, whether or not it would send them.
        missed: The samples of the marks that got no result.
        false: The samples of the results that have no mark.
    """

    triggers: Answers
    missed: NDArray[np.int64]
    false: NDArray[np.int64]

    @classmethod
    def of(cls, theory: Theory, trained: TrainedModel) -> "HeldOutEvents":
        triggers = Answers.of(theory, replace(trained.bare, send_when=""), trained.rows)
        pairing = triggers.labelling.pairing
        if (events := trained.events) is None or trained.rows.marks is None:
            return cls(triggers, pairing.missed, pairing.false)
        return cls(triggers, np.union1d(pairing.missed, events.missed), events.false)

    def found(self, output: str) -> dict[str, Any]:
        """How well the marks of an output were found, whatever their labels."""
        known = self.triggers.samples.known(output)
        missed = int(known[self.missed].sum())
        return detection(self.triggers.samples, int(known.sum()) - missed, missed, len(self.false))

    def tally(self, task: Task, held_out: Assessment, metric: str) -> Tally:
        """The score of a task's `held_out` results, with these events counted."""
        name, triggers = task.output.name, self.triggers
        samples, pairing = triggers.samples, triggers.labelling.pairing
        places, targets = triggers.due[task.places], task.objective.targets
        # A withheld result's mark counts as missed. The other rows stand for all that were found.
        withheld = pairing.results[np.isin(pairing.marks, self.missed)]
        sent = ~np.isin(places, withheld)
        found_labels = triggers.targets(name)[
            ~np.isin(triggers.due[triggers.known(name)], withheld)
        ]
        size = len(task.output.labels)
        events_a_row = np.bincount(found_labels, minlength=size) / np.bincount(
            targets, sent, size
        ).clip(1)
        weights = held_out.chances * sent * events_a_row[targets]
        # No model learned a label from a false event, so the last one's answers to them are fair.
        answers = triggers.codes[name][_nearest(triggers.due, self.false)]
        outcomes = Outcomes.joined(
            *(
                Outcomes.of(places[counts], targets[counts], results[counts], weight[counts])
                for results, weight, counts in zip(
                    held_out.results, weights, weights > 0, strict=True
                )
            ),
            missed_outcomes(name, samples, self.missed),
            Outcomes.of(self.false, NOTHING, answers),
        )
        beside = _nearest(on_one_line(samples, places), on_one_line(samples, outcomes.places))
        return Tally(task.output, metric, samples, outcomes, task.split.take(beside))


def _nearest(values: NDArray, wanted: NDArray) -> NDArray[np.int64]:
    """The number of the nearest of some rising `values` to each of those that are `wanted`."""
    return np.searchsorted((values[1:] + values[:-1]) // 2, wanted)
