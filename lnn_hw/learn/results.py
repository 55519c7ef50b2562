"""The `train` section of a report. docs/training.md lists its keys."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.learn.scores import balanced_accuracy, confusion
from lnn_hw.model.network import Model
from lnn_hw.model.units import Neuron
from lnn_hw.nn.signals import answers, decide, labelled, read_values
from lnn_hw.rules.printer import Printer
from lnn_hw.rules.theory import Concept, Literal, Theory

if TYPE_CHECKING:
    from lnn_hw.learn.classifier import Learned

BINS, MAX_HISTOGRAMS, MAX_HISTOGRAM_ROWS = 32, 48, 50_000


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
        "concepts": histograms(written, theory, rows or shown),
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


def histograms(written: Theory, theory: Theory, rows: Rows) -> list[dict[str, Any]]:
    """How each concept's quantity is spread, by label of the first output."""
    found = [(k, s) for k, s in theory.signals.items() if isinstance(s, Concept)][:MAX_HISTOGRAMS]
    rows = rows.take(np.arange(min(len(rows), MAX_HISTOGRAM_ROWS)))
    values = read_values(theory, [concept.quantity for _, concept in found], rows)
    output, printer, entries = labelled(theory)[0], Printer(theory), []
    for (name, concept), column in zip(found, values.T, strict=True):
        edges, old = np.histogram_bin_edges(column, BINS), written.signals.get(name)
        entries.append(
            {
                "name": printer.condition(Literal(name)),
                "quantity": printer.quantity(concept.quantity),
                "op": concept.op,
                "threshold": float(concept.threshold),
                "spread": float(concept.spread),
                "bits": concept.bits if concept.spread else 1,
                "written": float(old.threshold) if isinstance(old, Concept) else None,
                "range": [float(edges[0]), float(edges[-1])],
                "counts": {
                    label: np.histogram(column[rows.targets[output.name] == k], edges)[0].tolist()
                    for k, label in enumerate(output.labels)
                },
            }
        )
    return entries
