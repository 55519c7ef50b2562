"""The integer model's answers against the labels."""

from dataclasses import dataclass

import numpy as np

from lnn_hw.learn.events.answers import Answers
from lnn_hw.learn.results import confusion_table
from lnn_hw.report.curves import ticks
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

MOST_LABELS, MOST_POINTS = 16, 600


@dataclass(frozen=True)
class OutputResults:
    """The answers for an output, of which there are `total`.

    Labels have `counts[true][answer]`, and a number points of (true, answer) in 0 .. 1.
    """

    output: Field
    total: int
    counts: list[list[int]]
    points: list[tuple[float, float]]
    ticks: list[tuple[float, str]]


def compare(theory: Theory, answers: Answers) -> list[OutputResults]:
    results = []
    for output in theory.ports:
        if output.name not in answers.samples.targets or len(output.labels) > MOST_LABELS:
            continue
        if not (known := answers.known(output.name)).any():
            continue
        true, codes = answers.targets(output.name), answers.codes[output.name][known]
        if output.labels:
            counts = confusion_table(theory, output, answers)
            results.append(OutputResults(output, len(true), counts, [], []))
        else:
            pairs = np.stack([true, output.values(codes)], axis=1)
            lo, span = pairs.min(), np.ptp(pairs) or 1
            points = (pairs[:: -(-len(pairs) // MOST_POINTS)] - lo) / span
            results.append(
                OutputResults(output, len(true), [], points.tolist(), ticks(lo, lo + span))
            )
    return results
