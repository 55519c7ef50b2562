"""The `train` section of a model that has an anomaly output."""

from dataclasses import asdict
from typing import Any

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.departures import alarms
from lnn_hw.learn import results as labelled_results
from lnn_hw.learn.learners.anomaly.learner import labelled_part
from lnn_hw.learn.learners.anomaly.results import tested
from lnn_hw.learn.training import Trained
from lnn_hw.model.network import Model
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.theory import Theory


def results(
    written: Theory,
    model: Model,
    rows: Rows | None,
    test: Rows | None,
    trained: Trained | None,
    balanced: bool,
) -> dict[str, Any]:
    """The section of any other outputs with the anomaly's keys, or else the anomaly's own."""
    (output,) = (field for field in written.outputs if field.anomaly)
    detector = trained.detector if trained else None
    if (labelled := labelled_part(written)).outputs:
        section = labelled_results.results(labelled, model, rows, test, trained, balanced)
    else:
        section = labelled_results.results(written, model, None, None)
    shown = test or rows
    if shown is None:
        return section
    anomaly_keys: dict[str, Any] = {"metric": "balanced accuracy", "chosen": "as written"}
    if detector:
        anomaly_keys |= {"chosen": "normal ranges", "held_out_false_alarms": detector.false_alarms}
        anomaly_keys |= {"cells": detector.cost.cells, "cost": asdict(detector.cost)}
        anomaly_keys |= {"wandering": detector.wandering, "held_out": detector.held_out}
        section = section | {"notes": [*section["notes"], *detector.notes]}
    anomaly_keys |= tested(model, output, test) if test else {}
    confusion = {output.name: anomaly_keys.pop("confusion")} if test else {}
    if "outputs" not in section:
        section = section | {"rows": len(rows or ()), "test_rows": len(test or ()), **anomaly_keys}
        section["scored_on"] = "test" if test else "validation"
    section["confusion"] = section.get("confusion", {}) | confusion
    anomaly = {
        "name": output.name,
        **anomaly_keys,
        "alarms": alarms(theory_of(model), model, shown),
    }
    return section | {"anomaly": anomaly}
