"""Labelled rows, their folds, and how candidates are scored on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.scores import class_weights, confusion
from lnn_hw.nn.signals import read_truths
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import labelled
from lnn_hw.rules.theory import Theory

FOLDS = 4
MEMBERS, FINAL = range(FOLDS + 1), FOLDS
# With fewer rows than this, validation cannot see a loss of 0.005, so probes stand in.
FEW_ROWS, PROBES = 1000, 2000


@dataclass(frozen=True)
class Problem:
    """Everything is trained once for each fold, without that fold's rows, and last on all rows.

    Those runs are its members. `labels` has a column for each output, with -1 for no label.
    `probes` are plausible rows with no labels, on which two models can be compared.
    """

    theory: Theory
    rows: Rows
    labels: NDArray[np.int64]
    folds: NDArray[np.int64]
    probes: Rows
    unlabelled: Rows | None = None

    @property
    def outputs(self) -> list[Field]:
        return labelled(self.theory)

    @property
    def sizes(self) -> list[int]:
        return [len(output.labels) for output in self.outputs]

    @property
    def count(self) -> int:
        return int((self.labels >= 0).any(1).sum())

    @property
    def one_sided(self) -> bool:
        """Whether all rows have the same labels, so that they cannot tell what parts any."""
        return bool((self.labels == self.labels[0]).all())

    @cached_property
    def forced(self) -> NDArray[np.int64]:
        return interlocked(self.theory, self.rows)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """What each row adds to the balanced accuracy if it is right."""
        return class_weights(self.labels)

    @cached_property
    def lessons(self) -> NDArray[np.float64]:
        """For each member, row and label of each output, the weight of learning that label."""
        members = []
        for fold in MEMBERS:
            weights = class_weights(np.where((self.folds != fold)[:, None], self.labels, -1))
            members.append(self.spread(self.labels, weights * (self.forced < 0)))
        return np.stack(members)

    def spread(self, labels: NDArray, weights: NDArray) -> NDArray[np.float64]:
        """One-hot rows, output by output, with each row's weight in place of the one."""
        hot = (labels[..., k, None] == np.arange(size) for k, size in enumerate(self.sizes))
        return np.concatenate([h * weights[..., k, None] for k, h in enumerate(hot)], -1)

    def balanced(self, labels: NDArray) -> NDArray[np.float64]:
        return self.spread(labels, class_weights(labels))

    def pooled(self, members: Sequence[NDArray] | NDArray) -> NDArray:
        """Each row's result from the member that did not see it."""
        return np.asarray(members)[self.folds, np.arange(len(self.folds))]

    def credit(self, decisions: NDArray) -> NDArray[np.float64]:
        right = np.where(self.forced < 0, decisions, self.forced) == self.labels
        return (self.weights * right).sum(-1)

    def score(self, decisions: NDArray) -> float:
        return float(self.credit(decisions).sum())

    def gain(self, new: NDArray, old: NDArray) -> tuple[float, float]:
        """How much better some decisions are than others, and the standard error of that.

        Neighbouring rows err together, so the spread between folds counts where it is larger.
        """
        gains = self.credit(new) - self.credit(old)
        by_fold = np.bincount(self.folds, gains, FOLDS)
        error = max(np.sqrt(np.square(gains).sum()), by_fold.std(ddof=1) * np.sqrt(FOLDS))
        return float(gains.sum()), float(error)

    def surprise(self, decisions: NDArray) -> float:
        """The nats that it takes to tell the labels to someone who knows the decisions."""
        total = 0.0
        for k, size in enumerate(self.sizes):
            counts = np.array(confusion(self.labels[:, k], decisions[:, k], size))
            total += (counts * np.log((counts.sum(0) + size / 2) / (counts + 0.5))).sum()
        return total


def pose(
    theory: Theory, rows: Rows, rng: np.random.Generator, unlabelled: Rows | None = None
) -> Problem:
    labels = np.stack([rows.targets[output.name] for output in labelled(theory)], 1)
    probes = probes_of(theory, rows, class_weights(labels).sum(1), rng)
    return Problem(theory, rows, labels, blocks(labels[:, 0], rows.first), probes, unlabelled)


def blocks(labels: NDArray, first: NDArray | None = None) -> NDArray[np.int64]:
    """Cuts each class into stretches of consecutive rows, one for each fold.

    Where `first` marks the starts of enough recordings, each recording stays in one fold.
    """
    if first is not None and first[1:].sum() >= FOLDS - 1:
        recordings = np.split(labels, np.flatnonzero(first[1:]) + 1)
        usual = np.array([np.bincount(own + 1).argmax() for own in recordings])
        return blocks(usual).repeat([len(own) for own in recordings])
    folds, start = np.zeros(len(labels), np.int64), 0
    for label in np.unique(labels):
        where = np.flatnonzero(labels == label)
        if len(where) >= FOLDS:
            folds[where] = np.arange(len(where)) * FOLDS // len(where)
        else:
            folds[where] = (start + np.arange(len(where))) % FOLDS
            start += len(where)
    return folds


def interlocked(theory: Theory, rows: Rows) -> NDArray[np.int64]:
    """The label that an interlock imposes on each row and output, or -1."""
    names = [output.name for output in labelled(theory)]
    locks = [(rule, rule.condition) for rule in theory.rules if rule.always and rule.condition]
    forced = np.full((len(rows), len(names)), -1)
    truths = read_truths(theory, [condition.name for _, condition in locks], rows)
    for (rule, condition), truth in reversed(list(zip(locks, truths.T, strict=True))):
        k = names.index(rule.output)
        forced[(truth > 0.5) != condition.negated, k] = labelled(theory)[k].labels.index(rule.label)
    return forced


def probes_of(
    theory: Theory,
    rows: Rows,
    weights: NDArray,
    rng: np.random.Generator,
    count: int = PROBES,
    mixing: float = 0.2,
) -> Rows:
    """Rows drawn by their weights, crossed with each other and shaken."""
    codes = rows.codes[rng.choice(len(rows), count, p=weights / weights.sum())]
    codes = np.where(rng.random(codes.shape) < mixing, rng.permutation(codes), codes)
    noise = rows.codes.std(0) * [0.2 * (field.kind == "number") for field in theory.inputs]
    codes = codes + (noise * rng.standard_normal(codes.shape)).round().astype(np.int64)
    return Rows(codes.clip(0, [field.top for field in theory.inputs]), {})
