"""How an anomaly output fares on some rows, and which quantities raise its alarms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from lnn_hw.data.rows import Rows
from lnn_hw.learn.results import confusion, due_results
from lnn_hw.model.network import Model
from lnn_hw.model.normal import score_field
from lnn_hw.rules.fields import Field


def fault_marks(output: Field, rows: Rows) -> NDArray[np.int64]:
    """Each row's mark: 1 for a fault, 0 for a healthy row and -1 for neither.

    If no row is marked 0, the rows without a mark count as healthy.
    """
    marks = rows.targets.get(output.name, np.zeros(len(rows), np.int64))
    return marks if (marks == 0).any() else marks.clip(0)


def result_marks(output: Field, rows: Rows, due: NDArray) -> NDArray[np.int64]:
    """Each result's mark. It is a fault if any row of its recording since the last result is."""
    marks = fault_marks(output, rows)
    starts = np.maximum(np.r_[0, due + 1][:-1], recording_starts(rows, due))
    return np.where(any_between(marks == 1, starts, due), 1, marks[due])


def recording_starts(rows: Rows, places: NDArray) -> NDArray[np.int64]:
    """The first row of the recording in which each of some row numbers lies."""
    bounds = rows.bounds()
    return bounds[np.searchsorted(bounds, places, "right") - 1]


def any_between(mask: NDArray[np.bool_], firsts: NDArray, lasts: NDArray) -> NDArray[np.bool_]:
    """Whether the mask is true anywhere in each range of rows, which includes both its ends."""
    # A running count would take eight bytes for every sample of a long stream.
    places = np.flatnonzero(mask)
    return np.searchsorted(places, lasts, "right") > np.searchsorted(places, firsts)


def tested(model: Model, output: Field, rows: Rows) -> dict[str, Any]:
    """An anomaly output's figures on test rows, for the report.

    A figure that the rows cannot give is left out: a score needs both healthy and faulty results.
    """
    due, codes = due_results(model, rows)
    marks = result_marks(output, rows, due)
    flags, scores = (codes[name][marks >= 0] for name in (output.name, score_field(output).name))
    marks = marks[marks >= 0]
    kinds = ("false_alarms", marks == 0), ("faults_flagged", marks == 1)
    figures: dict[str, Any] = {key: float(flags[mask].mean()) for key, mask in kinds if mask.any()}
    if len(figures) == 2:
        figures["test_score"] = (1 - figures["false_alarms"] + figures["faults_flagged"]) / 2
        figures["auc"] = area_under_curve(marks == 1, scores)
    return figures | {"confusion": confusion(marks, flags, 2)}


def area_under_curve(faulty: NDArray[np.bool_], scores: NDArray) -> float:
    """The chance that a faulty row scores higher than a healthy one."""
    ranks = rankdata(scores)[faulty]
    return float((ranks.mean() - (len(ranks) + 1) / 2) / (~faulty).sum())
