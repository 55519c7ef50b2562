"""Adds synthetic rows to a short table, from which learners find smoother models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.sampling import shaken
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# A table of labels is filled up to this many rows, with at most so many copies of each.
FILLED, MAX_COPIES = 12_000, 20
NEIGHBOURS, JITTER, MAX_COMPARED = 5, 0.35, 4000
# A table of numbers gets so many more rows, if it has no more than a Gaussian process can take.
SYNTHETIC_ROWS, MAX_PROCESS_ROWS = 3000, 1000


@dataclass(frozen=True)
class Dataset:
    """The rows that learners fit: those of the task, and then any synthetic ones.

    `wanted` and `weights` have an entry for each member and row. `evidence` is the number of real
    rows that they count as.
    """

    rows: Rows
    wanted: NDArray
    weights: NDArray
    evidence: int


def augmented(
    theory: Theory,
    rows: Rows,
    objective: Objective,
    weights: NDArray,
    offered: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Dataset:
    """The rows with synthetic ones added, if the table is short enough to gain from that.

    `weights` are those of each member's rows, and `offered` marks the inputs it may read.
    """
    wanted = np.broadcast_to(objective.wanted, (len(weights), *objective.wanted.shape))
    original, count = Dataset(rows, wanted, weights, len(rows)), len(rows)
    if count < 2 or all(field.kind != "number" for field in theory.inputs):
        return original
    if objective.output.labels:
        copies = min(FILLED // count - 1, MAX_COPIES)
        return _with_copies(theory, original, offered[-1], copies, rng) if copies > 0 else original
    return (
        _with_gaussian_process_rows(theory, original, objective, offered, rng)
        if count <= MAX_PROCESS_ROWS
        else original
    )


def nearest_rows(codes: NDArray, compared: NDArray, rng: np.random.Generator) -> NDArray[np.int64]:
    """For each row, the numbers of its nearest neighbours by the `compared` columns.

    In a long table, the neighbours are sought in a sample of the rows.
    """
    x = ((codes - codes.mean(0)) / codes.std(0).clip(1e-9))[:, compared].astype(np.float32)
    sample = rng.permutation(len(x))[:MAX_COMPARED]
    count, lengths = min(NEIGHBOURS, len(sample) - 1), np.square(x[sample]).sum(1)
    distances = (lengths - 2 * part @ x[sample].T for part in np.array_split(x, 1 + len(x) // 256))
    return np.vstack(
        [sample[np.argpartition(part, count, 1)[:, : count + 1]] for part in distances]
    )


def jittered(
    inputs: Sequence[Field],
    codes: NDArray,
    near: NDArray,
    sources: NDArray,
    reach: float,
    rng: np.random.Generator,
) -> Rows:
    """Copies of the sources, as in Buciluǎ et al.'s MUNGE.

    Each moves by about `reach` times the way to one of the rows that are `near` its source.
    """
    others = near[sources, rng.integers(near.shape[1], size=len(sources))]
    moves = reach * (codes[others] - codes[sources]) * rng.standard_normal(codes[sources].shape)
    return shaken(inputs, codes[sources], moves)


def _with_copies(
    theory: Theory, original: Dataset, compared: NDArray, copies: int, rng: np.random.Generator
) -> Dataset:
    """Adds jittered copies of the rows. Each copy has the label of its original."""
    codes = original.rows.codes
    sources, near = np.tile(np.arange(len(codes)), 1 + copies), nearest_rows(codes, compared, rng)
    added = jittered(theory.inputs, codes, near, sources[len(codes) :], JITTER, rng)
    rows = Rows(np.vstack([codes, added.codes]), {})
    weights = original.weights[:, sources] / (1 + copies)
    return Dataset(rows, original.wanted[:, sources], weights, len(codes))


def _with_gaussian_process_rows(
    theory: Theory,
    original: Dataset,
    objective: Objective,
    offered: NDArray,
    rng: np.random.Generator,
) -> Dataset:
    """Adds synthetic rows, and labels all the rows with a Gaussian process.

    That makes more of few rows than the other learners do.
    """
    from lnn_hw.learn.gaussian_process import posterior_means

    codes = original.rows.codes
    a, b, c = codes[rng.integers(len(codes), size=(3, SYNTHETIC_ROWS))]
    along = rng.normal(0, 0.35, (SYNTHETIC_ROWS, 1)) * (b - c)
    around = rng.uniform(0, 0.8, (SYNTHETIC_ROWS, 1)) * codes.std(0) * rng.standard_normal(a.shape)
    rows = Rows(np.vstack([codes, shaken(theory.inputs, a, along + around).codes]), {})
    columns = [
        input_codes[:, None] == np.arange(field.top + 1)
        if field.kind == "labels"
        else input_codes[:, None]
        for field, input_codes in zip(theory.inputs, rows.codes.T, strict=True)
    ]
    x = np.hstack(columns).astype(float)
    x = (x - x[: len(codes)].mean(0)) / np.maximum(x[: len(codes)].std(0), 0.5)
    prior = objective.rule_scores(theory, rows)[:, 0]
    read = offered.repeat([column.shape[1] for column in columns], axis=1)
    means = posterior_means(x, read, prior, original.wanted[0, :, 0], original.weights > 0, rng)
    return Dataset(rows, means[..., None], np.full(means.shape, 1 / len(rows)), len(rows))
