"""Searches a model's inputs for places where no rule for a number fires."""

import math

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.evaluate import evaluate
from lnn_hw.model.network import Model
from lnn_hw.rules.fields import Field
from lnn_hw.rules.reserved import gap

SAMPLES = 1 << 16


def gap_warnings(model: Model) -> list[str]:
    """A warning for each output that has inputs on which no rule fires.

    Every input is tried if there are few, and otherwise a sample of them.
    """
    names = [output.name for output in model.outputs]
    flagged = [output for output in model.outputs if not output.labels and gap(output) in names]
    if not flagged:
        return []
    codes, even = _samples([field.top for field in model.inputs])
    results, warnings = evaluate(model.graph, codes), []
    for output in flagged:
        silent = results[:, names.index(gap(output))] == 1
        if silent.any():
            row, share = int(silent.argmax()), silent[:even].mean()
            where = ", ".join(map(_reading, model.inputs[:8], codes[row]))
            result = _reading(output, results[row, names.index(output.name)])
            extent = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
            warnings.append(
                f"No rule for '{output.name}' fires on {extent} of the inputs' ranges, as at "
                f"{where}. There {result}, and the output '{gap(output)}' is 1."
            )
    return warnings


def _samples(tops: list[int]) -> tuple[NDArray[np.int64], int]:
    """Input codes, and how many of the first are spread evenly. The rest favour the corners."""
    sizes = [top + 1 for top in tops]
    if math.prod(sizes) <= 2 * SAMPLES and len(sizes) < 32:
        return np.indices(sizes).reshape(len(sizes), -1).T, math.prod(sizes)
    random, count = np.random.default_rng(0), min(SAMPLES, (1 << 22) // len(sizes))
    even = random.integers(0, sizes, (count, len(sizes)))
    ends = np.where(random.random(even.shape) < 0.5, even, random.integers(0, 2, even.shape) * tops)
    return np.concatenate([even, ends]), count


def _reading(field: Field, code: int) -> str:
    return f"{field.name} is {field.shown(int(code))}"
