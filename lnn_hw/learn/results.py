"""The `train` section of a report. docs/training.md lists its keys."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.learn.scores import balanced_accuracy, confusion
from lnn_hw.model.network import Model
from lnn_hw.model.units import Neuron
from lnn_hw.nn.signals import answers, decide, labelled
from lnn_hw.rules.theory import Theory

if TYPE_CHECKING:
    from lnn_hw.learn.classifier import Learned


def results(
    written: Theory,
    theory: Theory,
    model: Model,
    rows: Rows | None,
    test: Rows | None,
    learned: "Learned | None" = None,
) -> dict[str, Any]:
    """With no test rows, the scores are those of validation, and the tables of training rows."""
    section: dict[str, Any] = {
        "metric": "balanced accuracy",
        "rows": len(rows or ()),
        "test_rows": len(test or ()),
        "scored_on": "test" if test else "validation" if rows else None,
        "chosen": learned.chosen if learned else "as written",
        "neurons": sum(isinstance(unit, Neuron) for unit in model.units),
        **dict.fromkeys(("test_score", "float_score", "rules_score", "learned_rules_score")),
    }
    shown, outputs = test or rows, labelled(theory)
    if shown is None or not outputs:
        return section
    labels = np.stack([shown.targets[output.name] for output in outputs], 1)
    integer = answers(model, shown)
    floats = learned.float_decisions(shown) if learned else integer
    section |= {
        "test_score": balanced_accuracy(labels, integer),
        "float_score": balanced_accuracy(labels, floats),
        "rules_score": balanced_accuracy(labels, decide(written, shown)),
        "learned_rules_score": balanced_accuracy(labels, decide(theory, shown)),
        "float_agreement": float((floats == integer).all(1).mean()),
    }
    for key, decisions in (("confusion", integer), ("float_confusion", floats)):
        section[key] = {
            output.name: confusion(labels[:, k], decisions[:, k], len(output.labels))
            for k, output in enumerate(outputs)
        }
    if learned:
        section |= {"validation_score": learned.validation_score, "candidates": learned.tried}
    if learned and not test:
        section |= {
            "test_score": learned.validation_score,
            "float_score": learned.tried[learned.chosen],
            "learned_rules_score": learned.rules_score,
        }
    return section
