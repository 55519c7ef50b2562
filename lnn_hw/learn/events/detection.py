"""Finds a stream's events with the user's trigger or a learned one, and counts the mistakes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.marks import default_tolerance
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import due_places
from lnn_hw.learn.events.matching import Pairing, find_delay, match, tolerance_of
from lnn_hw.learn.events.trigger.bands import BandPass
from lnn_hw.learn.events.trigger.excerpt import Marks
from lnn_hw.learn.events.trigger.form import Trigger
from lnn_hw.learn.events.trigger.search import TriggerSearch
from lnn_hw.learn.events.trigger.timing import delay_after_peak
from lnn_hw.learn.events.trigger.unmarked import clear_events
from lnn_hw.learn.split import FINAL, split_rows
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.progress import step
from lnn_hw.rules.theory import Theory

_NONE = np.zeros(0, np.int64)
# A number is cut into so many kinds, to see which part of an event tells it.
KINDS_OF_NUMBER = 3


@dataclass(frozen=True)
class Detection:
    """The events that a `theory` finds in some samples, with its mistakes.

    Its results are `due` on some of the samples. The `missed` marks and the `false` results are
    what to expect in the field: each comes from a trigger that was learned without its fold. All
    three hold the numbers of samples.
    """

    theory: Theory
    due: NDArray[np.int64]
    missed: NDArray[np.int64]
    false: NDArray[np.int64]

    @property
    def delay(self) -> int:
        """The samples from a mark to its result, or with no marks, from an event's peak."""
        return self.theory.events.delay or 0

    @property
    def mistakes(self) -> int:
        return len(self.missed) + len(self.false)

    def pairing(self, rows: Rows) -> Pairing:
        return match(rows, self.due, self.delay, tolerance_of(self.theory, rows))


def as_written(theory: Theory, rows: Rows) -> Detection:
    """What the user's own trigger finds. If the rules state no delay, the marks tell it."""
    due = due_places(theory, rows)
    if rows.marks is None:
        return Detection(theory, due, _NONE, _NONE)
    if theory.events.delay is None:
        theory = _with_delay(theory, find_delay(rows, due, tolerance_of(theory, rows)))
    detection = Detection(theory, due, _NONE, _NONE)
    pairing = detection.pairing(rows)
    return replace(detection, missed=_labelled(rows, pairing.missed), false=pairing.false)


class TriggerLearner:
    """Learns the trigger that a `theory` lacks, from marks if the `rows` have any."""

    def __init__(self, theory: Theory, rows: Rows, budget: Budget) -> None:
        self.theory, self.rows, self.budget = theory, rows, budget
        self.columns = [k for k, field in enumerate(theory.inputs) if field.kind != "labels"]
        if not self.columns:
            raise LnnError(
                "A trigger is learned from inputs that are numbers or bits, and these are all "
                "labels. Say when a result is due with a line 'decide when ...'."
            )
        with step("Looking for events"):
            self.marks = self._marks()

    def detection(self, caution: float = 1.0) -> Detection:
        """What the best trigger finds, where a missed mark is as bad as `caution` false events."""
        with step("Learning a trigger"):
            search = TriggerSearch(self.marks, self.columns, self.theory.rate)
            triggers = search.triggers(caution)
            if not self._keeps_up(triggers[FINAL]):
                search = TriggerSearch(self.marks, self.columns, None)
                triggers = search.triggers(caution)
            after = delay_after_peak(triggers[FINAL], search.coarse, self._kinds)
            by_trigger = {trigger: self._run(trigger, after) for trigger in dict.fromkeys(triggers)}
        final = by_trigger[triggers[FINAL]]
        if self.rows.marks is None:
            return final
        # No label is learned for a mark that the last trigger misses, so that stays missed.
        missed, false = [final.missed], []
        for fold, trigger in enumerate(triggers[:FINAL]):
            held_out = by_trigger[trigger]
            missed.append(held_out.missed[self.marks.folds_at(held_out.missed) == fold])
            false.append(held_out.false[self.marks.folds_at(held_out.false) == fold])
        missed_marks, false_results = (np.unique(np.concatenate(x)) for x in (missed, false))
        return replace(final, missed=missed_marks, false=false_results)

    def _run(self, trigger: Trigger, after: int) -> Detection:
        """What a trigger's rules find, with results due no sooner than `after` each peak."""
        lag = trigger.lag if self.rows.marks is not None else 0
        stated = self.theory.events.delay
        after = max(after, -lag) if stated is None else stated - lag
        if after < trigger.picker.wait:
            if stated is not None and after < 1:
                raise LnnError(
                    f"The events peak {lag:,} samples after their marks, so no result can be due "
                    f"after {stated:,}. Raise 'event delay', or drop that line."
                )
            trigger = replace(trigger, picker=replace(trigger.picker, wait=max(after, 1)))
        return as_written(_with_delay(trigger.written(self.theory, after), after + lag), self.rows)

    def _keeps_up(self, trigger: Trigger) -> bool:
        """Whether the chip can run a trigger's band-pass filters. It can always run the others."""
        if not any(isinstance(term.band, BandPass) for term in trigger.picker.level.terms):
            return True
        graph = compile_rules(trigger.written(self.theory, trigger.picker.wait)).graph
        return self.budget.for_features(2).holds(self.budget.cost(graph))

    def _marks(self) -> Marks:
        rows = self.rows
        if rows.marks is None:
            places, lengths = clear_events(rows, self.columns), np.zeros(len(rows), np.int32)
            lengths[places] = 1
            tolerance = default_tolerance(replace(rows, marks=lengths))
        else:
            places, tolerance = rows.mark_places(), tolerance_of(self.theory, rows)
        self._kinds = kinds = _kinds(self.theory, rows, places)
        if not (kinds >= 0).any():
            raise LnnError("No event is marked with a label. Mark some in the label tracks.")
        # A rare label counts for more, as it does in the mean of the labels' scores.
        weights = np.where(kinds >= 0, np.bincount(kinds + 1)[kinds + 1] ** -0.5, 0)
        weights /= weights[kinds >= 0].mean()
        folds = split_rows(rows.take(places), None, timed=True).folds
        return Marks(rows, places, weights, folds, tolerance)


def _kinds(theory: Theory, rows: Rows, places: NDArray) -> NDArray[np.int64]:
    """Numbers some events by the first output that labels them. One with no label gets -1."""
    outputs = [output for output in theory.ports if output.name in rows.targets]
    if not outputs:
        return np.zeros(len(places), np.int64)
    known = [rows.known(output.name)[places] for output in outputs]
    values = rows.targets[outputs[0].name][places]
    if values.dtype.kind == "f" and known[0].any():
        cuts = np.nanquantile(values, np.arange(1, KINDS_OF_NUMBER) / KINDS_OF_NUMBER)
        values = np.searchsorted(cuts, values)
    return np.where(np.any(known, 0), np.where(known[0], values, 0), -1).astype(np.int64)


def _labelled(rows: Rows, marks: NDArray) -> NDArray[np.int64]:
    """The marks among some that have a label. The others are not scored."""
    known = [rows.known(name)[marks] for name in rows.targets]
    return marks[np.any(known, 0)] if known else marks


def _with_delay(theory: Theory, delay: int) -> Theory:
    return replace(theory, events=replace(theory.events, delay=delay))
