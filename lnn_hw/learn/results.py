"""The `train` section of a report. docs/guides/training.md lists its keys.

Every score here is that of the results which the model gives where one is due and has a label. A
label that no result has counts as missed, and where labels mark events, so does a false event.
"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn import remarks
from lnn_hw.learn.assessment import Assessment
from lnn_hw.learn.events.answers import Answers, events_found, with_event_timing
from lnn_hw.learn.events.scores import (
    ACCURACY,
    BALANCED,
    F1,
    NOTHING,
    Tally,
    confusion_of,
    outcomes_of,
    score_of,
)
from lnn_hw.learn.objectives import Classification, Objective, Regression
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.units.neurons import Neuron
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# These load PyTorch, which rules that are compiled without training do not need.
if TYPE_CHECKING:
    from lnn_hw.learn.events.held_out import HeldOutEvents
    from lnn_hw.learn.select import Selection
    from lnn_hw.learn.trained_model import TrainedModel

SCORES = "rules_score", "learned_rules_score", "float_score", "test_score", "validation_score"
INTERVALS = "test_interval", "validation_interval"


def results(
    written: Theory,
    model: Model,
    rows: Rows | None,
    test: Rows | None,
    trained: "TrainedModel | None" = None,
    balanced: bool = True,
) -> dict[str, Any]:
    """The `train` section for a model, scored on the `test` rows if there are any.

    With no test rows, the scores are those of validation. The headline is the mean over the outputs
    that are labels, unless the first output is a number.
    """
    section: dict[str, Any] = {
        "metric": _metric(written, written.ports[0], balanced),
        "rows": len(rows or ()),
        "test_rows": len(test or ()),
        "noun": remarks.noun(written),
        "scored_on": "test" if test else "validation" if rows else None,
        "chosen": "as written",
        "neurons": sum(isinstance(unit, Neuron) for unit in model.units),
        "notes": [],
        **dict.fromkeys(SCORES[:-1]),
    }
    if not (shown := test or rows):
        return section
    if written.conventions.marks_events:
        written = with_event_timing(written, model, rows or shown)
        section["event_delay"] = written.events.delay
        section["rate"] = float(shown.rate) if shown.rate else None
    scorer = _Scorer(written, model, shown, trained, balanced)
    due, events = scorer.answers.due, _held_out_events(written, trained) if trained else None
    if not len(due) and not written.conventions.marks_events:
        raise LnnError("No result is due on any of the test rows. Bring longer recordings.")
    outputs, notes = {}, list(trained.notes if trained else ())
    if rows and test:
        notes += remarks.repeated_rows(written, rows, test, due)
    for output in written.ports:
        outputs[output.name] = scores = scorer.scores(output)
        if test:
            scores |= scorer.tested(output, rows)
        if trained:
            choice = trained.choices[output.name]
            validation, doubts = _validation(choice, written, bool(test), events)
            scores |= validation
            if not test and "events" in validation["validation"]:
                scores["events"] |= validation["validation"]["events"]
            notes += doubts
        notes += remarks.label_notes(written, output, scorer.answers, bool(test))
    if written.conventions.marks_events:
        notes += remarks.event_notes(scorer.answers)
        if test and events:
            notes += remarks.missed_event_notes(events.triggers, "training")
        notes += remarks.missed_event_notes(scorer.answers, "test" if test else "training")
    labelled = [outputs[output.name] for output in written.ports if output.labels]
    section |= {k: v for k, v in outputs[written.ports[0].name].items() if "confusion" not in k}
    if written.ports[0].labels:
        means = (*SCORES, *INTERVALS, "float_agreement")
        keys = (k for k in means if labelled[0].get(k) is not None)
        section |= {k: np.mean([scores[k] for scores in labelled], 0).tolist() for k in keys}
    for key in ("confusion", "float_confusion") if labelled else ():
        section[key] = {
            name: output_keys.pop(key)
            for name, output_keys in outputs.items()
            if key in output_keys
        }
    if numbers := {o.name: outputs[o.name] for o in written.ports if not o.labels}:
        section["numbers"] = numbers
    if trained:
        section["cost"] = asdict(trained.cost)
    return section | {"outputs": outputs, "decisions": len(due), "notes": notes}


def due_results(model: Model, rows: Rows) -> tuple[NDArray, dict[str, NDArray]]:
    """The rows that have a result, and each output's codes there."""
    due, codes = decisions(model.graph, rows.codes, rows.first)
    return due, dict(zip((output.name for output in model.outputs), codes.T, strict=True))


def score(output: Field, targets: NDArray, codes: NDArray, balanced: bool = True) -> float:
    """The accuracy of an output's codes, or their RMSE in the output's own unit."""
    objective = _objective(output, targets, balanced)
    return objective.score(float(objective.errors(codes).sum()))


def confusion(labels: NDArray, results: NDArray, size: int) -> list[list[int]]:
    """The count of rows by true label and then by result."""
    counts = np.bincount(labels * size + results.astype(np.int64), minlength=size * size)
    return counts.reshape(size, size).tolist()


def confusion_table(theory: Theory, output: Field, answers: Answers) -> list[list[int]]:
    """The confusion matrix of some answers.

    A last row and column hold any false events and missed labels.
    """
    counts = confusion_of(output, outcomes_of(output.name, answers)).astype(int)
    if not _counts_misses(theory, answers, output.name):
        counts = counts[:NOTHING, :NOTHING]
    return counts.tolist()


def _objective(output: Field, targets: NDArray, balanced: bool) -> Objective:
    ends = np.zeros(len(targets)), np.full(len(targets), output.top)
    if output.labels:
        return Classification(output, targets, *ends, balanced)
    return Regression(output, (targets - float(output.low)) / float(output.step), *ends)


class _Scorer:
    """Runs the model, its float form and its rules on some rows."""

    def __init__(
        self,
        written: Theory,
        model: Model,
        rows: Rows,
        trained: "TrainedModel | None",
        balanced: bool,
    ) -> None:
        self.written, self.rows, self.trained, self.balanced = written, rows, trained, balanced
        self.model, self.answers = model, Answers.of(written, model, rows)
        as_written = None
        if not written.lacks_trigger:
            as_written = Answers.of(written, compile_rules(written), rows)
        learned = Answers.of(written, compile_rules(trained.theory), rows) if trained else None
        self.ruled = {"rules_score": as_written, "learned_rules_score": learned or as_written}

    def scores(self, output: Field) -> dict[str, Any]:
        name, integers = output.name, self.answers
        if not (integers.known(name).any() or (output.labels and len(integers.missed(name)))):
            raise LnnError(f"No test row on which a result is due has a label for '{name}'.")
        floats = replace(integers, codes={name: self._floats(name)})
        forms = {**self.ruled, "test_score": integers, "float_score": floats}
        scores: dict[str, Any] = {
            "metric": _metric(self.written, output, self.balanced),
            **{key: answers and self._score(output, answers) for key, answers in forms.items()},
        }
        if self.written.conventions.marks_events:
            scores["events"] = events_found(self.model, integers, name)
        else:
            scores["missed_labels"] = len(integers.missed(name))
        if output.labels:
            differences = (floats.codes[name] != integers.codes[name]).sum()
            scores["float_agreement"] = float(1 - differences / max(len(integers.due), 1))
            scores["confusion"] = confusion_table(self.written, output, integers)
            scores["float_confusion"] = confusion_table(self.written, output, floats)
        return scores

    def tested(self, output: Field, training: Rows | None) -> dict[str, Any]:
        """What the rows show beside the score, if they are test rows."""
        from lnn_hw.learn.decisions import Decisions

        answers, name = self.answers, output.name
        tested: Assessment | Tally
        if output.labels and _counts_misses(self.written, answers, name):
            tested = Tally.of(output, _metric(self.written, output, self.balanced), answers)
        else:
            decided = Decisions.of(output, answers.labelling.rows, answers.due, self.written.timed)
            objective = _objective(output, decided.rows.targets[name], self.balanced)
            codes = answers.codes[name][None, answers.known(name)]
            tested = Assessment(objective, decided.rows, decided.split, codes, np.ones(codes.shape))
        labelled = self.rows.take(
            np.union1d(answers.due[answers.known(name)], answers.missed(name))
        )
        return {
            "test_interval": tested.interval(),
            "tested_on": remarks.tested_on(self.written, labelled, training),
            **_breakdown(output, tested),
        }

    def _score(self, output: Field, answers: Answers) -> float:
        name = output.name
        if not (output.labels and _counts_misses(self.written, answers, name)):
            codes = answers.codes[name][answers.known(name)]
            return score(output, answers.targets(name), codes, self.balanced)
        counts = confusion_of(output, outcomes_of(name, answers))
        return score_of(counts, _metric(self.written, output, self.balanced))

    def _floats(self, name: str) -> NDArray:
        """The float model's codes where the integer model has a result."""
        floats = self.trained.float_results(name, self.rows) if self.trained else None
        if floats is not None and self.model.send_when:
            triggers = due_results(replace(self.model, send_when=""), self.rows)[0]
            floats = floats[np.isin(triggers, self.answers.due)]
        if floats is None or len(floats) != len(self.answers.due):
            return self.answers.codes[name]
        return floats


def _counts_misses(theory: Theory, answers: Answers, output: str) -> bool:
    """Whether an output's score has to count more than its labelled results."""
    return theory.conventions.marks_events or len(answers.missed(output)) > 0


def _held_out_events(written: Theory, trained: "TrainedModel") -> "HeldOutEvents | None":
    """The missed and false events of validation, or None if every label has its result."""
    from lnn_hw.learn.events.held_out import HeldOutEvents

    if not written.conventions.marks_events:
        if written.every == 1 and not written.due:
            return None
        if all(trained.rows.known(name).all() for name in trained.choices):
            return None
    return HeldOutEvents.of(written, trained)


def _validation(
    choice: "Selection", written: Theory, tested: bool, events: "HeldOutEvents | None"
) -> tuple[dict[str, Any], list[str]]:
    """The keys that validation gives an output, and any reasons to doubt its score."""
    from lnn_hw.learn.learning_curve import doublings
    from lnn_hw.learn.validation import by_kind, corrected, scored_frontier, validated

    task, chosen, of_rows = choice.task, choice.chosen, validated(choice)
    held_out: Assessment | Tally = of_rows
    output, count = task.output, len(task.rows)
    if events and output.labels and _counts_misses(written, events.triggers, output.name):
        held_out = events.tally(task, of_rows, _metric(written, output, task.options.balanced))
        count = round(held_out.confusion[:NOTHING].sum())

    def with_misses(figure: float) -> float:
        """Another model's score, which would miss the same events as the chosen one."""
        if held_out is of_rows:
            return figure
        return min(figure * held_out.score / (of_rows.score or 1), 1.0)

    gains, breakdown = doublings(task, held_out.error), _breakdown(output, held_out)
    keys: dict[str, Any] = {
        "chosen": chosen.kind,
        "validation_score": held_out.score,
        "validation_interval": held_out.interval(task.split.unproven),
        "held_out": remarks.held_out(written, task),
        "validation": breakdown | {"count": count},
        "more_data": {name: asdict(gain) for name, gain in gains.items()},
        "advice": remarks.advice(written, task, held_out, gains),
        "candidates": {kind: with_misses(figure) for kind, figure in by_kind(choice).items()},
        "frontier": [
            {"kind": c.kind, "score": with_misses(figure), **asdict(c.cost)}
            | {"size": round(task.size(c)), "chosen": c is chosen}
            for c, figure in scored_frontier(choice, of_rows)
            if c.cost
        ],
    }
    if output.labels:
        keys["validation"]["confusion"] = held_out.whole_confusion()
    if events and events.triggers.samples.marks is not None:
        keys["validation"]["events"] = events.found(output.name)
    if not tested:
        keys |= breakdown | dict.fromkeys(SCORES[1:4], held_out.score)
        if chosen.float_error is not None:
            # The float form of the chosen model had the same luck in being chosen.
            error = max(chosen.float_error + of_rows.error - chosen.error, 0)
            keys["float_score"] = with_misses(task.objective.score(error))
        if chosen.head:
            # The rules under a network were picked by validation as well.
            rules = [c for c in choice.tried if not c.is_network]
            error = max(chosen.rules_error, corrected(task, rules, thrifty=False).error)
            keys["learned_rules_score"] = with_misses(task.objective.score(error))
    return keys, remarks.doubts(written, task, held_out)


def _breakdown(output: Field, assessment: Assessment | Tally) -> dict[str, Any]:
    groups = assessment.per_group()
    per_label = assessment.per_label() if output.labels else {}
    return {
        "per_label": per_label,
        "per_group": groups,
        "per_group_of": "recording" if assessment.rows.groups is None else "group",
        "worst_group": next(iter(groups), None),
    }


def _metric(theory: Theory, output: Field, balanced: bool) -> str:
    if not output.labels:
        return "RMSE"
    if theory.conventions.marks_events:
        return F1
    return BALANCED if balanced else ACCURACY
