"""The `train` section of a report. docs/guides/training.md lists its keys.

Every score here is that of the results which the model gives where one is due and has a label.
"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn import remarks
from lnn_hw.learn.objectives import Classification, Objective, Regression
from lnn_hw.model.knowledge import compile_rules
from lnn_hw.model.network import Model
from lnn_hw.model.units import Neuron
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.assessment import Assessment
    from lnn_hw.learn.select import Selection
    from lnn_hw.learn.training import Trained

SCORES = "rules_score", "learned_rules_score", "float_score", "test_score", "validation_score"
INTERVALS = "test_interval", "validation_interval"


def results(
    written: Theory,
    model: Model,
    rows: Rows | None,
    test: Rows | None,
    trained: "Trained | None" = None,
    balanced: bool = True,
) -> dict[str, Any]:
    """With no test rows, the scores are those of validation.

    The headline is the mean over the outputs that are labels, unless the first output is a number.
    """
    section: dict[str, Any] = {
        "metric": _metric(written.outputs[0], balanced),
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
    scorer = _Scorer(written, model, shown, trained, balanced)
    if not len(scorer.due):
        raise LnnError("No result is due on any of the test rows. Bring longer recordings.")
    outputs, notes = {}, list(trained.notes if trained else ())
    if rows and test:
        notes += remarks.repeated_rows(written, rows, test, scorer.due)
    for output in written.outputs:
        outputs[output.name] = scores = scorer.scores(output)
        if test:
            scores |= scorer.tested(output, rows)
        if trained:
            validation, doubts = _validation(trained.choices[output.name], written, bool(test))
            scores |= validation
            notes += doubts
        notes += remarks.missing_labels(output, shown.targets[output.name][scorer.due], bool(test))
    labelled = [outputs[output.name] for output in written.outputs if output.labels]
    section |= {k: v for k, v in outputs[written.outputs[0].name].items() if "confusion" not in k}
    if written.outputs[0].labels:
        keys = (k for k in (*SCORES, *INTERVALS, "float_agreement") if k in labelled[0])
        section |= {k: np.mean([scores[k] for scores in labelled], 0).tolist() for k in keys}
    for key in ("confusion", "float_confusion") if labelled else ():
        section[key] = {name: own.pop(key) for name, own in outputs.items() if key in own}
    if numbers := {o.name: outputs[o.name] for o in written.outputs if not o.labels}:
        section["numbers"] = numbers
    if trained:
        section["cost"] = asdict(trained.cost)
    return section | {"outputs": outputs, "decisions": len(scorer.due), "notes": notes}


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


def _objective(output: Field, targets: NDArray, balanced: bool) -> Objective:
    ends = np.zeros(len(targets)), np.full(len(targets), output.top)
    if output.labels:
        return Classification(output, targets, *ends, balanced)
    return Regression(output, (targets - float(output.low)) / float(output.step), *ends)


class _Scorer:
    """Runs the model, its float form and its rules on some rows."""

    def __init__(
        self, written: Theory, model: Model, rows: Rows, trained: "Trained | None", balanced: bool
    ) -> None:
        self.written, self.rows, self.trained, self.balanced = written, rows, trained, balanced
        self.due, self.integers = due_results(model, rows)
        self.ruled = {"rules_score": due_results(compile_rules(written), rows)}
        self.ruled["learned_rules_score"] = (
            due_results(compile_rules(trained.theory), rows)
            if trained
            else self.ruled["rules_score"]
        )

    def scores(self, output: Field) -> dict[str, Any]:
        name, known = output.name, self.rows.known(output.name)
        if not known[self.due].any():
            raise LnnError(f"No test row on which a result is due has a label for '{name}'.")

        def scored(due: NDArray, codes: NDArray) -> float:
            return score(
                output, self.rows.targets[name][due][known[due]], codes[known[due]], self.balanced
            )

        integers = self.integers[name]
        floats = self.trained.float_results(name, self.rows) if self.trained else None
        if floats is None or len(floats) != len(integers):
            floats = integers
        scores: dict[str, Any] = {
            "metric": _metric(output, self.balanced),
            **{key: scored(due, codes[name]) for key, (due, codes) in self.ruled.items()},
            "test_score": scored(self.due, integers),
            "float_score": scored(self.due, floats),
        }
        if output.labels:
            labels, counted = self.rows.targets[name][self.due], known[self.due]
            scores["float_agreement"] = float((floats == integers).mean())
            for key, codes in (("confusion", integers), ("float_confusion", floats)):
                scores[key] = confusion(labels[counted], codes[counted], len(output.labels))
        return scores

    def tested(self, output: Field, training: Rows | None) -> dict[str, Any]:
        """What the rows show beside the score, if they are test rows."""
        from lnn_hw.learn.assessment import Assessment
        from lnn_hw.learn.decisions import Decisions

        found = Decisions.of(output, self.rows, self.due, self.written.timed)
        objective = _objective(output, found.rows.targets[output.name], self.balanced)
        codes = self.integers[output.name][None, self.rows.known(output.name)[self.due]]
        tested = Assessment(objective, found.rows, found.split, codes, np.ones(codes.shape))
        return {
            "test_interval": tested.interval(),
            "tested_on": remarks.tested_on(self.written, found.rows, training),
            **_breakdown(tested),
        }


def _validation(
    choice: "Selection", written: Theory, tested: bool
) -> tuple[dict[str, Any], list[str]]:
    """The keys that validation gives an output, and any reasons to doubt its score."""
    from lnn_hw.learn.learning_curve import doublings
    from lnn_hw.learn.validation import by_kind, corrected, scored_frontier, validated

    task, chosen, held_out = choice.task, choice.chosen, validated(choice)
    gains, breakdown = doublings(task, held_out.error), _breakdown(held_out)
    keys: dict[str, Any] = {
        "chosen": chosen.kind,
        "validation_score": held_out.score,
        "validation_interval": held_out.interval(task.split.unproven),
        "held_out": remarks.held_out(written, task),
        "validation": breakdown | {"count": len(task.rows)},
        "more_data": {name: asdict(gain) for name, gain in gains.items()},
        "advice": remarks.advice(written, task, held_out, gains),
        "candidates": by_kind(choice),
        "frontier": [
            {"kind": c.kind, "score": figure, **asdict(c.cost)}
            | {"size": round(task.size(c)), "chosen": c is chosen}
            for c, figure in scored_frontier(choice, held_out)
            if c.cost
        ],
    }
    if task.output.labels:
        keys["validation"]["confusion"] = held_out.whole_confusion()
    if not tested:
        keys |= breakdown | dict.fromkeys(SCORES[1:4], held_out.score)
        if chosen.float_error is not None:
            # The float form of the chosen model had the same luck in being chosen.
            error = max(chosen.float_error + held_out.error - chosen.error, 0)
            keys["float_score"] = task.objective.score(error)
        if chosen.head:
            # The rules under a network were picked by validation as well.
            rules = [c for c in choice.tried if not c.is_network]
            error = max(chosen.rules_error, corrected(task, rules, thrifty=False).error)
            keys["learned_rules_score"] = task.objective.score(error)
    return keys, remarks.doubts(written, task, held_out)


def _breakdown(assessment: "Assessment") -> dict[str, Any]:
    groups = assessment.per_group()
    per_label = assessment.per_label() if assessment.objective.output.labels else {}
    return {
        "per_label": per_label,
        "per_group": groups,
        "per_group_of": "recording" if assessment.rows.groups is None else "group",
        "worst_group": next(iter(groups), None),
    }


def _metric(output: Field, balanced: bool) -> str:
    return "RMSE" if not output.labels else "balanced accuracy" if balanced else "accuracy"
