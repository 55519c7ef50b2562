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
TAUGHT, MAX_TEACHING = 3000, 1000


@dataclass(frozen=True)
class Dataset:
    """The task's rows and then any others. `wanted` and `weights` run over members first.

    `evidence` is how many rows they are worth together.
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
    """`weights` are those of each member's rows, and `offered` marks the inputs it may read."""
    wanted = np.broadcast_to(objective.wanted, (len(weights), *objective.wanted.shape))
    plain, count = Dataset(rows, wanted, weights, len(rows)), len(rows)
    if count < 2 or all(field.kind != "number" for field in theory.inputs):
        return plain
    if objective.output.labels:
        copies = min(FILLED // count - 1, MAX_COPIES)
        return _with_copies(theory, plain, offered[-1], copies, rng) if copies > 0 else plain
    return _taught(theory, plain, objective, offered, rng) if count <= MAX_TEACHING else plain


def nearest_rows(codes: NDArray, compared: NDArray, rng: np.random.Generator) -> NDArray[np.int64]:
    """For each row, the nearest few by the `compared` columns, of a sample in a long table."""
    x = ((codes - codes.mean(0)) / codes.std(0).clip(1e-9))[:, compared].astype(np.float32)
    sample = rng.permutation(len(x))[:MAX_COMPARED]
    count, lengths = min(NEIGHBOURS, len(sample) - 1), np.square(x[sample]).sum(1)
    parts = (lengths - 2 * part @ x[sample].T for part in np.array_split(x, 1 + len(x) // 256))
    return np.vstack([sample[np.argpartition(part, count, 1)[:, : count + 1]] for part in parts])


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
    theory: Theory, plain: Dataset, compared: NDArray, copies: int, rng: np.random.Generator
) -> Dataset:
    """Each copy has the label of its row."""
    codes = plain.rows.codes
    sources, near = np.tile(np.arange(len(codes)), 1 + copies), nearest_rows(codes, compared, rng)
    added = jittered(theory.inputs, codes, near, sources[len(codes) :], JITTER, rng)
    rows = Rows(np.vstack([codes, added.codes]), {})
    weights = plain.weights[:, sources] / (1 + copies)
    return Dataset(rows, plain.wanted[:, sources], weights, len(codes))


def _taught(
    theory: Theory, plain: Dataset, objective: Objective, offered: NDArray, rng: np.random.Generator
) -> Dataset:
    """A Gaussian process, which makes more of few rows than other learners, labels them all."""
    from lnn_hw.learn.gaussian_process import posterior_means

    codes = plain.rows.codes
    a, b, c = codes[rng.integers(len(codes), size=(3, TAUGHT))]
    along = rng.normal(0, 0.35, (TAUGHT, 1)) * (b - c)
    around = rng.uniform(0, 0.8, (TAUGHT, 1)) * codes.std(0) * rng.standard_normal(a.shape)
    rows = Rows(np.vstack([codes, shaken(theory.inputs, a, along + around).codes]), {})
    columns = [
        own[:, None] == np.arange(field.top + 1) if field.kind == "labels" else own[:, None]
        for field, own in zip(theory.inputs, rows.codes.T, strict=True)
    ]
    x = np.hstack(columns).astype(float)
    x = (x - x[: len(codes)].mean(0)) / np.maximum(x[: len(codes)].std(0), 0.5)
    prior = objective.rule_scores(theory, rows)[:, 0]
    read = offered.repeat([column.shape[1] for column in columns], axis=1)
    means = posterior_means(x, read, prior, plain.wanted[0, :, 0], plain.weights > 0, rng)
    return Dataset(rows, means[..., None], np.full(means.shape, 1 / len(rows)), len(rows))
