"""Adds synthetic rows to a short table, from which learners find smoother models."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from lnn_hw.data.rows import Rows
from lnn_hw.learn.objectives import Objective
from lnn_hw.learn.sampling import shaken
from lnn_hw.rules.theory import Theory

# A table of labels is filled up to this many rows, with at most so many copies of each.
FILLED, MAX_COPIES = 12_000, 20
NEIGHBOURS, JITTER = 5, 0.35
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
        return _jittered(theory, plain, offered[-1], copies, rng) if copies > 0 else plain
    return _taught(theory, plain, objective, offered, rng) if count <= MAX_TEACHING else plain


def _jittered(
    theory: Theory, plain: Dataset, compared: NDArray, copies: int, rng: np.random.Generator
) -> Dataset:
    """Each copy moves by about the distance to a near row, as in Buciluǎ et al.'s MUNGE."""
    codes = plain.rows.codes
    x, count = (codes / codes.std(0).clip(1e-9))[:, compared], min(NEIGHBOURS, len(codes) - 1)
    parts = (cdist(part, x, "sqeuclidean") for part in np.array_split(x, 1 + len(x) // 512))
    near = np.vstack([np.argpartition(part, count, 1)[:, : count + 1] for part in parts])
    sources = np.tile(np.arange(len(codes)), 1 + copies)
    others = near[sources, rng.integers(count + 1, size=len(sources))]
    moves = JITTER * (codes[others] - codes[sources]) * rng.standard_normal(codes[sources].shape)
    moves[: len(codes)] = 0
    rows = shaken(theory.inputs, codes[sources], moves)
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
