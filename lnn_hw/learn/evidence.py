"""The description length of the labels under a model. On few rows it tells more than validation."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from lnn_hw.learn.task import Task
from lnn_hw.nn.signals import decide
from lnn_hw.rules.theory import Theory

# A network's prior and scale are picked on the same rows, so it never counts as briefer than this.
LEAST_NATS = 3.0


def chance(task: Task) -> float:
    """An error just under that of giving all rows the same label."""
    targets = task.objective.targets
    errors = (task.objective.errors(np.full_like(targets, y)).sum() for y in np.unique(targets))
    return float(min(errors)) - 1e-9


def rule_nats(task: Task, theory: Theory) -> float:
    """The nats that it takes to tell the labels to someone who knows a theory's decisions."""
    size = len(task.output.labels)
    pairs = task.objective.targets * size + decide(theory, task.rows)[:, 0]
    counts = np.bincount(pairs, minlength=size * size).reshape(size, size)
    return float((counts * np.log((counts.sum(0) + size / 2) / (counts + 0.5))).sum())


def score_nats(task: Task, scores: NDArray) -> float:
    """The nats that it takes to tell the labels from held-out scores, once calibrated."""
    labels, size = task.objective.targets, len(task.output.labels)
    scores = np.c_[0 * scores, scores] if size == 2 else scores
    prior = np.log(np.bincount(labels, minlength=size) + 0.5) if task.options.balanced else 0.0
    logs = log_softmax(np.multiply.outer([0.25, 0.5, 1, 2], scores) + prior, -1)
    return max(float(-logs[:, np.arange(len(labels)), labels].sum(1).max()), LEAST_NATS)
