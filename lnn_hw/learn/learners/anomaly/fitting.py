"""Fits the boxes of all modes to healthy results, and measures false alarms on held-out ones."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.false_alarms import limit
from lnn_hw.learn.learners.anomaly.boxes import HealthyBox, WatchedSignals, fit_box
from lnn_hw.learn.learners.anomaly.healthy import WANDERING, Healthy
from lnn_hw.learn.learners.anomaly.modes import find_modes
from lnn_hw.learn.learners.anomaly.prototypes import (
    GRAIN,
    Prototypes,
    held_out_prototypes,
)
from lnn_hw.learn.learners.anomaly.variation import Variation, are_few, measure, merged_modes
from lnn_hw.learn.split import FINAL, FOLDS, split_rows

# Under sliding windows, a visit to a mode must last for so many window lengths on average.
LASTING = 3
LEAST_REACH = 0.1


@dataclass(frozen=True)
class BoxFit:
    """The fitted ranges: a box and a label for each mode, and the `reach` that all boxes share.

    `flagged` marks the healthy results that were false alarms when held out, and `held_out` says in
    words how they were held out. If there are `prototypes`, the distance from them follows the
    signals in each box.
    """

    boxes: list[HealthyBox]
    labels: list[int]
    reach: float
    flagged: NDArray[np.bool_]
    held_out: str
    prototypes: Prototypes | None


def fit_ranges(
    healthy: Healthy,
    share: float,
    most_modes: int,
    most_prototypes: int,
    noun: str,
) -> BoxFit:
    """The ranges that new healthy results leave in at most that `share` of cases.

    Among many groups, the held-out ones show how far the ranges must reach. A few groups cannot
    show a rare one. Then the reach is set within groups, and a margin is added for how they differ.
    """
    x, codes, groups, columns = healthy.values, healthy.codes, healthy.groups, healthy.columns
    faults, stride, group_count = healthy.faults, healthy.stride, int(groups.max()) + 1
    firsts = np.unique(healthy.labels, return_index=True)[1]
    sampled = np.union1d(np.arange(0, len(x), stride), firsts)
    overlap = max(healthy.overlap / stride, 1)
    lasting = LASTING * overlap if healthy.sliding and overlap > 1 else 0
    steady = np.c_[x[:, columns.wider <= WANDERING], codes]
    modes = find_modes(steady[sampled], healthy.labels[sampled], most_modes, overlap, lasting)

    variation, levelled, groups_differ = None, x, False
    if are_few(groups, share):
        modes = merged_modes(x[sampled], modes, groups[sampled], healthy.labels[sampled], columns)
        all_modes = _modes_of_all(x, sampled, modes, columns)
        variation, levelled = measure(x, all_modes, groups)
        groups_differ = bool(
            np.any(variation.deviations() > _deviations(levelled[sampled], modes, columns))
        )
        if groups_differ and (missing := variation.missing(columns.logs, share, healthy.inputs)):
            raise LnnError(
                f"The {group_count} healthy {noun}s differ from one another, and are too few to "
                f"show how much a new one may. A false-alarm rate of {share:g} needs "
                f"{group_count + missing} {noun}s like these. Bring at least {missing} more."
            )
    if not groups_differ:
        columns = replace(columns, contrasts=columns.contrasts[:0])

    first = np.diff(groups[sampled], prepend=-1) != 0
    split = split_rows(Rows(codes[sampled], {}, first), modes, timed=True)
    folds, training = split.folds, split.with_gaps(first, math.ceil(overlap) - 1).training
    row_folds = folds.repeat(np.diff(sampled, append=len(x)))

    prototypes, count = None, healthy.prototype_count(most_prototypes)
    rows = [sampled[mask] for mask in training]
    if with_distances := held_out_prototypes(
        x, columns.steps, healthy.compared, rows, row_folds, count
    ):
        # The distance is one more signal, so it shares the reach and the margins of the others.
        prototypes, distances = with_distances
        x, faults = np.c_[x, distances], np.c_[faults, prototypes.distances(faults)]
        columns, levelled = columns.with_distance(GRAIN), x
        if variation:
            variation, levelled = measure(x, all_modes, groups)

    def fitted(member: int, faults: NDArray, nearest: NDArray) -> dict[int, HealthyBox]:
        rows_by_mode = {k: sampled[training[member] & (modes == k)] for k in range(modes.max() + 1)}
        return {
            k: fit_box(levelled[mode_rows], codes[mode_rows], columns, faults[nearest == k], share)
            for k, mode_rows in rows_by_mode.items()
            if len(mode_rows)
        }

    healthy_boxes = fitted(FINAL, faults[:0], modes[:0])
    nearest = np.argmin([box.scores(faults) for box in healthy_boxes.values()], 0)
    members = [fitted(fold, faults, nearest) for fold in range(FOLDS)]
    scores = np.full(len(x), np.inf)
    for fold, boxes in enumerate(members):
        in_fold = row_folds == fold
        for box in boxes.values():
            scores[in_fold] = np.minimum(
                scores[in_fold], box.scores(levelled[in_fold], codes[in_fold])
            )

    def placed(boxes: dict[int, HealthyBox], other_groups: Variation | None) -> list[HealthyBox]:
        """The boxes with the centres and the margins that the `other_groups` give."""
        if variation is None or other_groups is None:
            return list(boxes.values())
        moved = []
        for k, box in boxes.items():
            middles = box.middles + box.weights @ (other_groups.centre(k) - variation.centre(k))
            moved.append(
                other_groups.bounded(replace(box, middles=middles), k, share, healthy.inputs)
            )
        return moved

    # A result is judged by boxes, a reach and margins that were all set without it.
    flagged = np.ones(len(x), bool)
    for fold, boxes in enumerate(members):
        in_fold = row_folds == fold
        reach = _reach(scores[~in_fold], share, healthy.worth)
        cases: list[tuple[NDArray, Variation | None]] = [(in_fold, None)]
        if variation:
            cases = [
                (in_fold & (groups == k), variation.without(k)) for k in np.unique(groups[in_fold])
            ]
        for judged, other_groups in cases:
            for box in placed(boxes, other_groups):
                # Holding out the start of a warm-up says nothing of where it will drift next.
                unfenced = replace(box, fences=np.where(box.drifting, np.inf, box.fences))
                flagged[judged] &= ~unfenced.holds(x[judged], codes[judged], reach)
    return BoxFit(
        placed(fitted(FINAL, faults, nearest), variation),
        [int(healthy.labels[sampled][modes == k][0]) for k in healthy_boxes],
        _reach(scores, share, healthy.worth),
        flagged,
        _held_out(folds, groups[sampled], modes, noun),
        prototypes,
    )


def _reach(scores: NDArray, share: float, worth: float) -> float:
    """The multiple of the scales that at most a `share` of new healthy results exceed."""
    greatest = scores[np.isfinite(scores)].max(initial=1)
    return float(np.clip(limit(scores, share, worth), LEAST_REACH, greatest))


def _deviations(x: NDArray, modes: NDArray, columns: WatchedSignals) -> NDArray:
    """The standard deviation of each signal within the modes, or its step if that is more."""
    squares = sum(x[modes == k].var(0) * np.sum(modes == k) for k in range(modes.max() + 1))
    return np.maximum(np.sqrt(squares / len(x)), columns.steps)


def _modes_of_all(x: NDArray, sampled: NDArray, modes: NDArray, columns: WatchedSignals) -> NDArray:
    """The nearest mode of each row, given the `modes` of the `sampled` rows."""
    deviations = _deviations(x[sampled], modes, columns)
    centres = (x[sampled[modes == k]].mean(0) for k in range(modes.max() + 1))
    nearest = np.argmin([np.square((x - centre) / deviations).sum(1) for centre in centres], 0)
    nearest[sampled] = modes
    return nearest


def _held_out(folds: NDArray, groups: NDArray, modes: NDArray, noun: str) -> str:
    """What the folds held out, in words."""
    count = len(set(groups))
    if count == 1:
        return f"stretches of the one {noun}"
    cells = np.unique(np.c_[groups, modes, folds], axis=0)[:, :2]
    if len(np.unique(cells, axis=0)) == len(cells):
        return f"whole {noun}s, of {count:,}"
    return f"stretches of the {count:,} {noun}s"
