"""The rows that a member's votes learn from: its own, and many more that a forest has labelled.

The annealer fits any rows so closely that it would learn their noise. A forest does not, and on
enough made-up rows it passes that on (Buciluǎ, Caruana and Niculescu-Mizil, 2006).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.augment import jittered, nearest_rows
from lnn_hw.learn.learners.votes.forest import forest_sums
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Task

# So many rows are made up, but no more than so many for each row, nor than hold so many values.
MADE_UP, MOST_COPIES, MOST_VALUES = 24_000, 40, 2_000_000
# A row moves by about this share of the way to a near one.
JITTER = 0.5
# The forest's shares of the labels are raised to this power, which brings them nearer its choice.
SHARPNESS = 2


@dataclass(frozen=True)
class MadeUp:
    """Augmented `rows`, each of which lies near the task's row that `sources` gives for it."""

    rows: Rows
    sources: NDArray[np.int64]

    @classmethod
    def of(cls, task: Task) -> "MadeUp | None":
        """Jittered copies of a task's rows, or None if there would be fewer copies than rows.

        Rows are drawn by their share of the score, so each copy weighs the same.
        """
        codes, rng = task.rows.codes, task.rng("made-up rows")
        width = task.offered[FINAL].sum() + len(task.theory.signals) + 2 * len(task.output.labels)
        count = min(MADE_UP, MOST_COPIES * len(codes), MOST_VALUES // max(width, 1))
        can_jitter = any(field.kind == "number" for field in task.inputs)
        if count < len(codes) or not can_jitter or not task.weights[FINAL].any():
            return None
        shares = task.weights[FINAL].cumsum()
        sources = np.searchsorted(shares, (np.arange(count) + 0.5) / count * shares[-1])
        near = nearest_rows(codes, task.offered[FINAL], rng)
        return cls(jittered(task.inputs, codes, near, sources, JITTER, rng), sources)


def label_masses(
    codes: NDArray, labels: NDArray, weights: NDArray, asked: NDArray, size: int,
    rng: np.random.Generator,
) -> NDArray:  # fmt: skip
    """For each asked row, the share of each of `size` labels, by a forest on the weighted rows."""
    used = weights > 0
    sums = forest_sums(codes[:, used], labels[used], np.ones(used.sum()), weights[used], asked, rng)
    shares = np.zeros((len(sums), size))
    shares[:, : sums.shape[1] - 1] = (sums[:, :-1] / sums[:, -1:]) ** SHARPNESS
    return shares / shares.sum(1, keepdims=True)


def numbers(
    codes: NDArray, targets: NDArray, weights: NDArray, asked: NDArray, rng: np.random.Generator
) -> NDArray:
    """For each asked row, the number that a forest on the weighted rows gives."""
    used = weights > 0
    outputs = np.zeros(used.sum(), np.int64)
    sums = forest_sums(codes[:, used], outputs, targets[used], weights[used], asked, rng)
    return sums[:, 0] / sums[:, 1]
