"""What `train` tells of an anomaly output: its rules with comments, and its results."""

from dataclasses import replace
from typing import Any

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.departures import alarms
from lnn_hw.explanation.describe import describe
from lnn_hw.learn.learners.anomaly.learner import Detector
from lnn_hw.learn.learners.anomaly.results import fault_marks, tested
from lnn_hw.learn.training import Trained
from lnn_hw.model.network import Model
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import theory_of
from lnn_hw.rules.printer import Subject, to_text
from lnn_hw.rules.theory import Theory


def described(written: Theory, found: Detector, rows: Rows, trained: Trained | None) -> Model:
    """The detector's model, with its learned rules. `trained` holds any other outputs."""
    if trained is None:
        header = f"Learned from {found.healthy:,} healthy results and {found.faults:,} faulty ones."
        notes: dict[Subject, str] = dict.fromkeys(found.wandering, "wanders, so its range is wide")
        return replace(found.model, learned=to_text(found.theory, notes, header))
    marks = {f.name: fault_marks(f, rows) for f in written.outputs if f.anomaly}
    # Of an output's choice, `describe` asks only whether it has a head. An anomaly has none.
    other = next(iter(trained.choices.values()))
    own = dict.fromkeys(marks, replace(other, chosen=replace(other.chosen, head=None)))
    whole = replace(trained, theory=found.theory, model=found.model, choices=trained.choices | own)
    learned = describe(written, whole, replace(rows, targets=rows.targets | marks))
    return replace(found.model, learned=learned)


def with_results(
    section: dict[str, Any],
    model: Model,
    output: Field,
    rows: Rows | None,
    test: Rows | None,
    found: Detector | None,
) -> dict[str, Any]:
    """The `train` section, with the output's own keys. Alone, it gives the headline too."""
    shown = test or rows
    if shown is None:
        return section
    own: dict[str, Any] = {"metric": "balanced accuracy", "chosen": "as written"}
    if found:
        own |= {"chosen": "normal ranges", "held_out_false_alarms": found.false_alarms}
        own |= {"cells": found.cells, "wandering": found.wandering, "held_out": found.held_out}
        section = section | {"notes": [*section["notes"], *found.notes]}
    own |= tested(model, output, test) if test else {}
    confusion = {output.name: own.pop("confusion")} if test else {}
    if "outputs" not in section:
        section = section | {"rows": len(rows or ()), "test_rows": len(test or ()), **own}
        section["scored_on"] = "test" if test else "validation"
    section["confusion"] = section.get("confusion", {}) | confusion
    anomaly = {"name": output.name, **own, "alarms": alarms(theory_of(model), model, shown)}
    return section | {"anomaly": anomaly}
