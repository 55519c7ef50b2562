"""How whole recordings differ from one another, and the margins that a new one needs.

Here a group is a recording, or all the recordings of one person, machine or day. The results of a
group share its level and speed, so they count as one sample of how groups vary.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations, compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from lnn_hw.learn.learners.anomaly.boxes import HealthyBox, WatchedSignals
from lnn_hw.model.normal import GROSS

# A variance needs so many degrees of freedom to bound anything. With fewer, Student's t is so wide
# that its bound would pass gross faults.
LEAST_FREEDOM = 3
# Groups may differ in so many ways for each input, such as its level, speed, offset and noise.
# Bonferroni's correction counts no more tests than that.
WAYS = 6
# Two or three groups show different ways of running if a signal differs by this factor and by so
# many of its deviations. More groups can show their own variation, so it takes a level that differs
# by the larger factor.
DISTINCT_FACTOR, DISTINCT_DEVIATIONS, FACTOR_AMONG_MORE = 1.5, 20, 3
# Modes with enough groups of their own stay apart if they lie so many deviations from each other.
APART_DEVIATIONS = 8
# The ranges allow for the scatter of all groups but this share, of which half scatter less.
NOISIER_SHARE = 0.05
# Scatter is measured on so many rows in all, in the cells that have at least so many of them.
SCATTERED_ROWS, LEAST_SCATTERED = 8000, 8
# A group visits a mode if it has at least this share of its own rows or of the mode's rows there.
VISIT = 0.1


@dataclass(frozen=True)
class Variation:
    """How the signals vary between groups.

    A cell is one of the `groups` in one of the `modes`. `means` holds the mean of each signal in
    each cell, and `residuals` some of each cell's rows, less their mean.
    """

    modes: NDArray[np.int64]
    groups: NDArray[np.int64]
    means: NDArray[np.float64]
    residuals: list[NDArray[np.float64]]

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
        selected = (self.groups != group) | (np.bincount(self.modes)[self.modes] == 1)
        return self.only(selected)

    def only(self, selected: NDArray[np.bool_]) -> "Variation":
        residuals = list(compress(self.residuals, selected))
        return Variation(
            self.modes[selected], self.groups[selected], self.means[selected], residuals
        )

    def bounded(self, box: HealthyBox, mode: int, share: float, inputs: int) -> HealthyBox:
        """The box with the margins that the mean of a new group exceeds in that `share` of cases.

        Each is Student's prediction bound, with Bonferroni's correction. A mode with few groups of
        its own borrows the variation in the others.
        """
        in_mode, offsets = self.modes == mode, self.offsets()
        count, squares = int(in_mode.sum()), np.square(offsets @ box.weights.T)
        freedom, variance = count - 1, squares[in_mode].sum(0) / max(count - 1, 1)
        if freedom < LEAST_FREEDOM:
            pooled = squares.sum(0) / max(len(self.modes) - len(set(self.modes)), 1)
            freedom, variance = max(self.freedom, LEAST_FREEDOM), np.maximum(variance, pooled)
        bound = _bound(freedom, count, share / max(min(len(box.weights), WAYS * inputs), 1))
        noisier = self._noisier(box, in_mode)
        margins = bound * np.sqrt(variance)
        # A group unlike all others is many times as far from the prototypes, so the bound on that
        # distance is one on its logarithm. It is the only value that cannot be too low.
        for k in np.flatnonzero(np.isinf(box.scales[0])):
            usual = max(box.middles[k], box.scales[1, k])
            margins[k] = usual * np.expm1(min(margins[k] / usual, math.log(GROSS)))
        return replace(
            box, scales=box.scales * noisier, fences=box.fences * noisier, margins=margins
        )

    def _noisier(self, box: HealthyBox, in_mode: NDArray[np.bool_]) -> NDArray:
        """How many times more each value of a box may scatter in a new group than in these."""
        cells = [rows for rows in compress(self.residuals, in_mode) if len(rows) >= LEAST_SCATTERED]
        if len(cells) <= LEAST_FREEDOM:
            return np.ones(len(box.weights))
        variances = np.array([np.var(rows @ box.weights.T, axis=0) for rows in cells])
        # A value that barely moves has no scatter to speak of.
        logs = np.log(variances + np.square(box.scales.min(0) / 4)) / 2
        chance = np.mean([1 / (2 * len(rows)) for rows in cells])
        deviations = np.sqrt(np.maximum(logs.var(0, ddof=1) - chance, 0))
        return np.exp(_bound(len(cells) - 1, len(cells), NOISIER_SHARE) * deviations)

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
    """Student's prediction bound, in standard deviations.

    A new sample lies further than this from the mean of `count` samples in that `share` of cases.
    """
    return float(-stdtrit(freedom, share / 2) * math.sqrt(1 + 1 / count))


def measure(x: NDArray, modes: NDArray, groups: NDArray) -> tuple[Variation, NDArray]:
    """The variation between groups, and the rows with that variation taken out."""
    cells, row_cells, counts = np.unique(
        np.c_[modes, groups], axis=0, return_inverse=True, return_counts=True
    )
    sums = np.zeros((len(cells), x.shape[1]))
    np.add.at(sums, row_cells, x)
    means = sums / counts[:, None]
    rows_by_cell = np.split(np.argsort(row_cells, kind="stable"), np.cumsum(counts)[:-1])
    stride = len(x) // SCATTERED_ROWS + 1
    residuals = [x[rows[::stride]] - mean for rows, mean in zip(rows_by_cell, means, strict=True)]
    all_cells = Variation(cells[:, 0], cells[:, 1], means, residuals)
    # A few stray rows say nothing of their group's level.
    visited = _visits(modes, groups)[all_cells.modes, all_cells.groups]
    variation = all_cells.only(visited)
    offsets = np.zeros_like(sums)
    offsets[visited] = variation.offsets()
    return variation, x - offsets[row_cells]


def are_few(groups: NDArray, share: float) -> bool:
    """Whether there are several groups, but too few to show one that is as rare as that `share`."""
    return 1 < len(np.unique(groups)) < 1 / share - 1


def without_levels(x: NDArray, groups: NDArray) -> NDArray:
    """The rows as they would be if each group had the same mean."""
    return measure(x, np.zeros_like(groups), groups)[1]


def _visits(modes: NDArray, groups: NDArray) -> NDArray[np.bool_]:
    """For each mode and each group, whether the group spends time in the mode."""
    counts = np.zeros((modes.max() + 1, groups.max() + 1))
    np.add.at(counts, (modes, groups), 1)
    least = VISIT * np.minimum(counts.sum(0), counts.max(1, keepdims=True))
    return (counts > 0) & (counts >= least)


def merged_modes(
    x: NDArray, modes: NDArray, groups: NDArray, labels: NDArray, columns: WatchedSignals
) -> NDArray[np.int64]:
    """Joins the modes that are only different groups, since a new group would fall between them.

    Two modes stay apart if their labels differ, if one group visits both, if each has enough groups
    to show a clear gap between them, or if a signal differs too much for one way of running.
    """
    count = modes.max() + 1
    centres = np.array([x[modes == k].mean(0) for k in range(count)])
    cells = np.unique(np.c_[modes, groups], axis=0, return_inverse=True)[1]
    noise = np.maximum(without_levels(x, cells).std(0), columns.steps)
    few = len(np.unique(groups)) <= LEAST_FREEDOM
    gaps = {
        (a, b): _distinctness(centres[a], centres[b], noise, columns.logs, few)
        for a, b in combinations(range(count), 2)
        if labels[modes == a][0] == labels[modes == b][0]
    }
    joined = np.arange(count)
    for a, b in sorted((pair for pair in gaps if gaps[pair] < 1), key=gaps.__getitem__):
        first, second = _visits(joined[modes], groups)[joined[[a, b]]]
        fewer = min(first.sum(), second.sum())
        one, other = x[joined[modes] == joined[a]], x[joined[modes] == joined[b]]
        deviations = np.sqrt((one.var(0) + other.var(0)) / 2) + columns.steps
        clear = np.any(abs(one.mean(0) - other.mean(0)) > APART_DEVIATIONS * deviations)
        if (first & second).sum() < fewer and not (clear and fewer > LEAST_FREEDOM):
            joined[joined == joined[b]] = joined[a]
    return np.unique(joined[modes], return_inverse=True)[1]


def _distinctness(one: NDArray, other: NDArray, noise: NDArray, logs: NDArray, few: bool) -> float:
    """How far two centres lie apart. From 1, they are different ways of running."""
    gaps = abs(one - other)
    if not few:
        return float(np.max(gaps * logs, initial=0)) / math.log(FACTOR_AMONG_MORE)
    smaller = np.minimum(abs(one), abs(other))
    least = np.maximum(DISTINCT_DEVIATIONS * noise, (DISTINCT_FACTOR - 1) * smaller)
    shares = np.where(logs > 0, gaps * logs / math.log(DISTINCT_FACTOR), gaps / least)
    return float(shares.max(initial=0))
