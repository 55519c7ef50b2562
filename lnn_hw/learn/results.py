"""The `train` section of a report. docs/training.md lists its keys."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.numbers.estimates import number_scores
from lnn_hw.learn.scores import balanced_accuracy, confusion
from lnn_hw.model.network import Model
from lnn_hw.model.units import Neuron
from lnn_hw.nn.signals import answers, decide
from lnn_hw.rules.structure import labelled
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.outputs import Outcome


def results(
    written: Theory,
    model: Model,
    rows: Rows | None,
    test: Rows | None,
    outcome: "Outcome | None" = None,
) -> dict[str, Any]:
    """With no test rows, the scores are those of validation, and the tables of training rows.

    The headline is that of the labels together, unless the first output is a number.
    """
    if test and not test.due(written.every).any():
        raise LnnError(f"No test recording has the {written.every} rows that one result needs.")
    section: dict[str, Any] = {
        "metric": "balanced accuracy",
        "rows": len(rows or ()),
        "test_rows": len(test or ()),
        "scored_on": "test" if test else "validation" if rows else None,
        "chosen": "as written",
        "neurons": sum(isinstance(unit, Neuron) for unit in model.units),
        **dict.fromkeys(("test_score", "float_score", "rules_score", "learned_rules_score")),
    }
    if (shown := test or rows) and labelled(written):
        section |= _label_scores(written, model, shown, shown is test, outcome)
    numeric = [output for output in written.outputs if not output.labels]
    if numbers := {o.name: number_scores(written, model, o, test, outcome) for o in numeric}:
        section |= {"numbers": numbers, **numbers.get(written.outputs[0].name, {})}
    return section


def _label_scores(
    written: Theory, model: Model, rows: Rows, tested: bool, outcome: "Outcome | None"
) -> dict[str, Any]:
    outputs, due = labelled(written), rows.due(written.every)
    labels = np.stack([rows.targets[output.name] for output in outputs], 1)[due]
    integer = answers(model, rows)[due]
    floats = outcome.float_decisions(rows)[due] if outcome else integer
    theory = outcome.theory if outcome else written
    section: dict[str, Any] = {
        "test_score": balanced_accuracy(labels, integer),
        "float_score": balanced_accuracy(labels, floats),
        "rules_score": balanced_accuracy(labels, decide(written, rows)[due]),
        "learned_rules_score": balanced_accuracy(labels, decide(theory, rows)[due]),
        "float_agreement": float((floats == integer).all(1).mean()),
    }
    for key, decisions in (("confusion", integer), ("float_confusion", floats)):
        section[key] = {
            output.name: confusion(labels[:, k], decisions[:, k], len(output.labels))
            for k, output in enumerate(outputs)
        }
    if outcome and outcome.labels:
        learned = outcome.labels[0]
        section |= {
            "chosen": learned.chosen,
            "validation_score": learned.validation_score,
            "candidates": learned.tried,
        }
        if not tested:
            section |= {
                "test_score": learned.validation_score,
                "float_score": learned.tried[learned.chosen],
                "learned_rules_score": learned.rules_score,
            }
    return section
