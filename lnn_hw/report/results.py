"""The integer model's answers against the labels."""

from dataclasses import dataclass

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import evaluate
from lnn_hw.learn.scores import confusion
from lnn_hw.model.network import Model
from lnn_hw.report.curves import ticks
from lnn_hw.rules.fields import Field

MOST_LABELS, MOST_POINTS = 16, 600


@dataclass(frozen=True)
class Result:
    """Labels have `counts[true][answer]`, and a number points of (true, answer) in 0 .. 1."""

    output: Field
    counts: list[list[int]]
    points: list[tuple[float, float]]
    ticks: list[tuple[float, str]]


def compare(model: Model, rows: Rows) -> list[Result]:
    due = rows.due(model.every)
    answers = evaluate(model.graph, rows.codes, rows.first)[due]
    results = []
    for output, codes in zip(model.outputs, answers.T, strict=True):
        if output.name not in rows.targets or not due.any() or len(output.labels) > MOST_LABELS:
            continue
        true = rows.targets[output.name][due]
        if output.labels:
            results.append(Result(output, confusion(true, codes, len(output.labels)), [], []))
        else:
            pairs = np.stack([true, output.values(codes)], axis=1)
            lo, span = pairs.min(), np.ptp(pairs) or 1
            points = (pairs[:: -(-len(pairs) // MOST_POINTS)] - lo) / span
            results.append(Result(output, [], points.tolist(), ticks(lo, lo + span)))
    return results
