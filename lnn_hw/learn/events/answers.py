"""A model's results on labelled samples, and what they show of how it finds events."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows, has_label
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.events.labelling import Labelling, labelled
from lnn_hw.learn.events.matching import find_delay, match, tolerance_of
from lnn_hw.model.network import Model
from lnn_hw.model.units.events import Lost
from lnn_hw.rules.theory import Theory

SECONDS_AN_HOUR = 3600
# The timing of results is given as the offset within which this share of them lie.
TIMED_SHARE = 0.95


@dataclass(frozen=True)
class Answers:
    """A model's results on labelled `samples`, paired with their labels.

    `codes` holds each output's results on the samples that are `due`.
    """

    samples: Rows
    due: NDArray[np.int64]
    codes: dict[str, NDArray]
    labelling: Labelling

    @classmethod
    def of(cls, theory: Theory, model: Model, samples: Rows) -> "Answers":
        """The results that `predict` gives. The theory says how labels find their results."""
        graph = (model.with_ends if theory.conventions.marks_events else model).graph
        due, codes = decisions(graph, samples.codes, samples.first)
        named = dict(zip((output.name for output in model.outputs), codes.T, strict=True))
        return cls(samples, due, named, labelled(theory, samples, due))

    def known(self, output: str) -> NDArray[np.bool_]:
        """Which results have a label for an output."""
        return has_label(self.labelling.labels_at(output, self.due))

    def targets(self, output: str) -> NDArray:
        """The labels of those results."""
        return self.labelling.labels_at(output, self.due)[self.known(output)]

    def missed(self, output: str) -> NDArray[np.int64]:
        """The samples of the labels that no result has."""
        missed = self.labelling.pairing.missed
        return missed[has_label(self.samples.targets[output][missed])]

    def crowded_marks(self) -> NDArray[np.int64]:
        """The missed marks with a label that would have a result, had no other mark taken it."""
        labelling, samples = self.labelling, self.samples
        missed = labelling.pairing.missed
        known = np.any([samples.known(name)[missed] for name in samples.targets], 0)
        if not len(missed := missed[known]):
            return missed
        assert samples.marks is not None
        marks = np.zeros_like(samples.marks)
        marks[missed] = samples.marks[missed]
        alone = replace(samples, marks=marks)
        return np.sort(match(alone, self.due, labelling.delay, labelling.tolerance).marks)


def labelled_samples(theory: Theory, model: Model, samples: Rows) -> Rows:
    """Some samples with their labels on a model's results, including any that it withholds."""
    model = replace(model, send_when="")
    is_dense = all(samples.known(name).all() for name in samples.targets)
    if is_dense or model.graph.due is None:
        return samples
    return Answers.of(with_event_timing(theory, model, samples), model, samples).labelling.rows


def with_event_timing(theory: Theory, model: Model, samples: Rows) -> Theory:
    """The theory with a tolerance and a delay for its marks, so that no test row has a say in them.

    Those that neither the rules nor the model state follow from the samples.
    """
    delay = theory.events.delay if model.event_delay is None else model.event_delay
    if samples.marks is not None:
        tolerance = tolerance_of(theory, samples)
        theory = replace(theory, conventions=replace(theory.conventions, mark_tolerance=tolerance))
        if delay is None:
            due = decisions(model.graph, samples.codes, samples.first, signals=[0])[0]
            delay = find_delay(samples, due, tolerance)
    return replace(theory, events=replace(theory.events, delay=delay))


def lost_events(model: Model, samples: Rows) -> int:
    """How many events came too soon for the model's event rate.

    The sum of its output `events_lost` may be less, since that counter saturates, and no result
    tells of the events that are lost after a recording's last one.
    """
    counter = next((unit for unit in model.units if isinstance(unit, Lost)), None)
    if counter is None:
        return 0
    offered = replace(model.graph, due=model.graph.names[counter.offered], trigger=None)
    taken = decisions(offered, samples.codes, samples.first, signals=[counter.taken])[1]
    return int(np.count_nonzero(taken == 0))


def events_found(model: Model, answers: Answers, output: str) -> dict[str, Any]:
    """How well events were found, whatever their labels. Only marks can show that."""
    samples, labelling = answers.samples, answers.labelling
    lost = lost_events(model, samples)
    found, pairing = int(answers.known(output).sum()), labelling.pairing
    if samples.marks is None:
        return {"marked": False, "found": found, "lost": lost}
    early = pairing.marks - (pairing.results - labelling.delay)
    offsets = np.maximum(early, 1 - early - samples.marks[pairing.marks]).clip(0)
    return detection(samples, found, len(answers.missed(output)), len(pairing.false)) | {
        "lost": lost,
        "tolerance": labelling.tolerance,
        "timing": int(np.quantile(offsets, TIMED_SHARE, method="higher")) if found else None,
    }


def detection(samples: Rows, found: int, missed: int, false: int) -> dict[str, Any]:
    """The figures that follow from the counts of events on some marked samples."""
    hours = len(samples) / float(samples.rate) / SECONDS_AN_HOUR if samples.rate else None
    return {
        "marked": True,
        "found": found,
        "missed": missed,
        "false": false,
        "recall": found / (found + missed) if found + missed else None,
        "precision": found / (found + false) if found + false else None,
        "false_an_hour": false / hours if hours else None,
    }
