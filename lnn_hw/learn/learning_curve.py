"""Tells whether more recordings or more groups would help, from what half of them would lose.

Training everything again on halves would take too long, so a quick stand-in is used: ridge
regression on the same features and on random cosines of them, which can follow curved boundaries.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.frontend.proxy import standardised
from lnn_hw.learn.task import Task

COSINES, MOST_COLUMNS = 192, 256
# Each amount of data gets the penalty that suits it best.
RIDGES = 1, 20, 400
# A gain counts from this much of the score. Under twice that, more data would hardly help.
LEAST_GAIN = 0.01
# Fewer groups than this cannot show that more would not help.
LEAST_GROUPS = 8
# The data are halved up to so many times, as far as so many rows in all allow.
HALVINGS, HALVED_ROWS = 6, 12_000


@dataclass(frozen=True)
class Doubling:
    """What the stand-in's score gained when its data were last doubled.

    `helps` tells whether more would help, and is None where the data are too few to tell.
    """

    gain: float
    helps: bool | None


def doublings(task: Task, error: float) -> dict[str, Doubling]:
    """The gain from more "recordings" of the same groups and, if any are declared, more "groups".

    `error` is that of the real model, which cannot gain more than it now loses.
    """
    objective, rng = task.objective, task.rng("halves")
    labels = objective.targets if task.output.labels else np.zeros_like(task.folds)
    grouped = task.split.held_out == "groups"
    sets = (task.clusters if grouped else task.folds) * (labels.max() + 1) + labels
    count = int(np.clip(HALVED_ROWS // len(labels), 1, HALVINGS))
    halves = {"recordings": [_half_of_each(sets, rng) for _ in range(count)]}
    if grouped:
        folds = np.zeros(task.resampler.count, np.int64)
        folds[task.clusters] = task.folds
        orders = (rng.permutation(len(folds)) for _ in range(count))
        halves["groups"] = [
            _half_of_each(folds[k], rng)[k.argsort()][task.clusters] for k in orders
        ]
    subsets = [side for masks in halves.values() for half in masks for side in (half, ~half)]
    scores = np.zeros((1 + len(subsets), len(RIDGES), len(labels), objective.size), np.float32)
    with one_thread():
        for fold in np.unique(task.folds):
            columns, held_out = _columns(task, fold), task.folds == fold
            for subset_scores, subset in zip(scores, [~held_out, *subsets], strict=True):
                subset_scores[:, held_out] = columns[held_out] @ _fitted(
                    task, columns, subset & task.training[fold]
                )
    errors = np.array([[*map(objective.smooth_errors, subset_scores)] for subset_scores in scores])
    by_row = min(errors[0], key=np.sum)
    full_error, by_kind = float(by_row.sum()), {}
    least = objective.slack(full_error, LEAST_GAIN)
    for name, halved in zip(halves, np.split(errors[1:], len(halves)), strict=True):
        gains = min(halved.mean(0), key=np.sum) - by_row
        gain, doubt = min(float(gains.sum()), error), task.resampler.variance(gains) ** 0.5
        helps: bool | None = None
        if name == "groups" and task.split.independent < LEAST_GROUPS:
            helps = True if gain > max(doubt, least) else None
        elif error <= (LEAST_GAIN if task.output.labels else 1):  # A number is within one step.
            helps = False
        elif gain > max(doubt, least):
            helps = True
        elif gain + doubt < 2 * least:
            helps = False
        change = objective.score(error) - objective.score(max(error + gain, 0))
        by_kind[name] = Doubling(change if task.output.labels else -change, helps)
    return by_kind


def _half_of_each(sets: NDArray, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Marks half of the entries of each set, as a run of neighbours from a random start."""
    order = np.argsort(sets, kind="stable")
    _, starts, counts = np.unique(sets[order], return_index=True, return_counts=True)
    along = (np.arange(len(sets)) - starts.repeat(counts)) / counts.repeat(counts)
    half = np.zeros(len(sets), bool)
    half[order] = (along + rng.random(len(counts)).repeat(counts)) % 1 < 0.5
    return half


def _columns(task: Task, member: int) -> NDArray[np.float32]:
    """A constant, the member's inputs, and the cosines."""
    encoded = [
        codes[:, None] == np.arange(field.top + 1) if field.kind == "labels" else codes[:, None]
        for field, codes in zip(task.theories[member].inputs, task.rows.codes.T, strict=True)
        if field.top
    ]
    x = standardised(np.hstack(encoded).astype(np.float32).T).T
    rng = task.rng("learning curve")
    angles = x @ rng.normal(0, x.shape[1] ** -0.5, (x.shape[1], COSINES))
    waves = np.cos(angles + rng.uniform(0, 2 * np.pi, COSINES)) * (2 / COSINES) ** 0.5
    straight = x[:, :MOST_COLUMNS] * x.shape[1] ** -0.5
    return np.c_[np.full(len(x), 100), 3 * straight, 3 * waves].astype(np.float32)


def _fitted(task: Task, columns: NDArray, rows: NDArray[np.bool_]) -> NDArray:
    """The weights of the columns that fit some rows, for each penalty."""
    objective = task.objective
    wanted = 2 * objective.wanted - 1 if task.output.labels else objective.wanted
    weighted = (columns[rows] * (objective.shares(rows)[rows, None] * rows.sum())).T
    moments, pull = weighted @ columns[rows], weighted @ wanted[rows]
    return np.array([np.linalg.solve(moments + k * np.eye(len(moments)), pull) for k in RIDGES])
