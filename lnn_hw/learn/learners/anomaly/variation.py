"""How whole recordings differ from one another, and the margins that a new one needs.

Here a group is a recording, or all the recordings of one person, machine or day. The results of a
group share its level and speed, so they count as one sample of how groups vary.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from lnn_hw.learn.learners.anomaly.boxes import Box, Columns
from lnn_hw.model.normal import GROSS

# A variance needs so many degrees of freedom to bound anything. With fewer, Student's t is so wide
# that its bound would pass gross faults.
LEAST_FREEDOM = 3
# Groups may differ in so many ways for each input, such as its level, speed, offset and noise.
WAYS = 4
# Two groups run in different ways if a level differs by this factor, or another signal by so many
# of its deviations.
DISTINCT_FACTOR, DISTINCT_DEVIATIONS = 1.5, 20
# A group visits a mode if it has at least this share of its own rows or of the mode's rows there.
VISIT = 0.1


@dataclass(frozen=True)
class Variation:
    """The `means` of the signals in each cell: one of the `groups` in one of the `modes`."""

    modes: NDArray[np.int64]
    groups: NDArray[np.int64]
    means: NDArray[np.float64]

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the variation between the groups that share a mode."""
        return min(len(self.modes) - len(set(self.modes)), len(set(self.groups)) - 1)

    def centre(self, mode: int) -> NDArray:
        return self.means[self.modes == mode].mean(0)

    def offsets(self) -> NDArray:
        """How far each cell lies from the centre of its mode."""
        centres = {mode: self.centre(mode) for mode in set(self.modes)}
        return self.means - np.array([centres[mode] for mode in self.modes])

    def deviations(self) -> NDArray:
        """The standard deviation of each signal between the groups that share a mode."""
        freedom = max(len(self.modes) - len(set(self.modes)), 1)
        return np.sqrt(np.square(self.offsets()).sum(0) / freedom)

    def without(self, group: int) -> "Variation":
        """The cells of the other groups. A mode that only this group visits keeps its cell."""
        kept = (self.groups != group) | (np.bincount(self.modes)[self.modes] == 1)
        return Variation(self.modes[kept], self.groups[kept], self.means[kept])

    def bounded(self, box: Box, mode: int, share: float, inputs: int) -> Box:
        """The box with the margins that the mean of a new group exceeds in that `share` of cases.

        Each is Student's prediction bound, with Bonferroni's correction. A mode with few groups of
        its own borrows the variation in the others.
        """
        own, offsets = self.modes == mode, self.offsets()
        count, squares = int(own.sum()), np.square(offsets @ box.weights.T)
        freedom, variance = count - 1, squares[own].sum(0) / max(count - 1, 1)
        if freedom < LEAST_FREEDOM:
            pooled = squares.sum(0) / max(len(self.modes) - len(set(self.modes)), 1)
            freedom, variance = max(self.freedom, LEAST_FREEDOM), np.maximum(variance, pooled)
        bound = _bound(freedom, count, share / max(min(len(box.weights), WAYS * inputs), 1))
        return replace(box, margins=bound * np.sqrt(variance))

    def missing(self, logs: NDArray, share: float, inputs: int) -> int:
        """How many more groups it takes for margins that let no gross change of level pass."""
        count, levels = len(set(self.groups)), logs > 0
        deviations, furthest = self.deviations()[levels], abs(self.offsets()).max(0)[levels]

        def passes_gross_faults(more: int) -> bool:
            bound = _bound(self.freedom + more, count + more, share / (WAYS * inputs))
            beyond = (bound * deviations - furthest) * logs[levels]
            return bool(levels.any() and beyond.min() > math.log(GROSS))

        more = max(LEAST_FREEDOM - self.freedom, 0)
        while count + more < 1 / share - 1 and passes_gross_faults(more):
            more += 1
        return more


def _bound(freedom: int, count: int, share: float) -> float:
    """The deviations from the mean of `count` samples that a new one exceeds so rarely."""
    return float(-stdtrit(freedom, share / 2) * math.sqrt(1 + 1 / count))


def measure(x: NDArray, modes: NDArray, groups: NDArray) -> tuple[Variation, NDArray]:
    """The variation between groups, and the rows with that variation taken out."""
    cells, owners, counts = np.unique(
        np.c_[modes, groups], axis=0, return_inverse=True, return_counts=True
    )
    sums = np.zeros((len(cells), x.shape[1]))
    np.add.at(sums, owners, x)
    every = Variation(cells[:, 0], cells[:, 1], sums / counts[:, None])
    # A few stray rows say nothing of their group's level.
    kept = _visits(modes, groups)[every.modes, every.groups]
    found = Variation(every.modes[kept], every.groups[kept], every.means[kept])
    offsets = np.zeros_like(sums)
    offsets[kept] = found.offsets()
    return found, x - offsets[owners]


def _visits(modes: NDArray, groups: NDArray) -> NDArray[np.bool_]:
    """For each mode and each group, whether the group spends time in the mode."""
    counts = np.zeros((modes.max() + 1, groups.max() + 1))
    np.add.at(counts, (modes, groups), 1)
    least = VISIT * np.minimum(counts.sum(0), counts.max(1, keepdims=True))
    return (counts > 0) & (counts >= least)


def merged_modes(
    x: NDArray, modes: NDArray, groups: NDArray, labels: NDArray, columns: Columns
) -> NDArray[np.int64]:
    """Joins the modes that are only different groups, since a new group would fall between them.

    Two modes stay apart if their labels differ, if one group visits both, if each has enough groups
    to show its own variation, or if a signal differs too much for one way of running.
    """
    count = modes.max() + 1
    centres = np.array([x[modes == k].mean(0) for k in range(count)])
    cells = np.unique(np.c_[modes, groups], axis=0, return_inverse=True)[1]
    alike = measure(x, 0 * modes, cells)[1]
    distinct = DISTINCT_DEVIATIONS * np.maximum(alike.std(0), columns.steps)
    logs = columns.logs > 0
    distinct[logs] = math.log(DISTINCT_FACTOR) / columns.logs[logs]
    gaps = {
        (a, b): np.max(abs(centres[a] - centres[b]) / distinct, initial=0)
        for a, b in combinations(range(count), 2)
        if labels[modes == a][0] == labels[modes == b][0]
    }
    joined = np.arange(count)
    for a, b in sorted((pair for pair in gaps if gaps[pair] < 1), key=gaps.__getitem__):
        first, second = _visits(joined[modes], groups)[joined[[a, b]]]
        fewer = min(first.sum(), second.sum())
        if fewer <= LEAST_FREEDOM and (first & second).sum() < fewer:
            joined[joined == joined[b]] = joined[a]
    return np.unique(joined[modes], return_inverse=True)[1]
