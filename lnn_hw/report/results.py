"""The integer model's answers against the labels."""

from dataclasses import dataclass

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.learn.results import confusion, due_results
from lnn_hw.model.network import Model
from lnn_hw.report.curves import ticks
from lnn_hw.rules.fields import Field

MOST_LABELS, MOST_POINTS = 16, 600


@dataclass(frozen=True)
class Result:
    """The answers for an output, of which there are `total`.

    Labels have `counts[true][answer]`, and a number points of (true, answer) in 0 .. 1.
    """

    output: Field
    total: int
    counts: list[list[int]]
    points: list[tuple[float, float]]
    ticks: list[tuple[float, str]]


def compare(model: Model, rows: Rows) -> list[Result]:
    (due, answers), results = due_results(model, rows), []
    for output in model.outputs:
        if output.name not in rows.targets or len(output.labels) > MOST_LABELS:
            continue
        if not (known := rows.known(output.name)[due]).any():
            continue
        true, codes = rows.targets[output.name][due][known], answers[output.name][known]
        if output.labels:
            results.append(
                Result(output, len(true), confusion(true, codes, len(output.labels)), [], [])
            )
        else:
            pairs = np.stack([true, output.values(codes)], axis=1)
            lo, span = pairs.min(), np.ptp(pairs) or 1
            points = (pairs[:: -(-len(pairs) // MOST_POINTS)] - lo) / span
            results.append(Result(output, len(true), [], points.tolist(), ticks(lo, lo + span)))
    return results
