"""Splits rows for cross-validation, so that a held-out row is as new as the field's will be.

The largest thing that the data allow is held out: a group (a person, machine or day), or else a
recording, or else a stretch of rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from lnn_hw.data.rows import Rows

T = TypeVar("T")

FOLDS = 4
# A learner fits one model for each fold, without that fold's rows, and a last one on all rows.
# These are its members.
MEMBERS, FINAL = range(FOLDS + 1), FOLDS
# If one fold would hold more than this share of a label, the others could not teach that label.
LOPSIDED = 0.8
# Neighbouring rows and recordings are alike, so they are resampled in about so many runs a fold.
RUNS_A_FOLD = 16
# More groups than this in one fold are resampled several at a time, which is quicker.
GROUPS_A_FOLD = 64


@dataclass(frozen=True)
class Split:
    """The folds of some rows. It can serve as the `cv` of a scikit-learn function.

    Attributes:
        folds: The fold that holds each row out.
        clusters: Numbers the sets of rows that err together. Each lies within one fold.
        training: By member, the rows that it may learn from.
        held_out: What a fold is made of.
        independent: The number of groups, recordings, stretches of a stream or rows of a table.
        divided: The labels that are held out in stretches, since too few groups or recordings
            have them.
        unproven: Those of them whose held-out rows say nothing about the field, as they come
            from the very group or recording that was learned from.
        overlapping: Whether windows are so long that training and held-out rows share samples.
    """

    folds: NDArray[np.int64]
    clusters: NDArray[np.int64]
    training: NDArray[np.bool_]
    held_out: Literal["groups", "recordings", "stretches"]
    independent: int
    divided: tuple[int, ...] = ()
    unproven: tuple[int, ...] = ()
    overlapping: bool = False

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
        return len(np.unique(self.folds))

    def split(
        self, X: object = None, y: object = None, groups: object = None
    ) -> Iterator[tuple[NDArray, NDArray]]:
        """The numbers of the training rows and of the held-out rows, for each fold that has any."""
        for fold in np.unique(self.folds):
            yield np.flatnonzero(self.training[fold]), np.flatnonzero(self.folds == fold)

    def take(self, index: NDArray) -> "Split":
        """The same split of some of the rows."""
        clusters = _ranks(self.clusters[index])
        training = self.training[:, index]
        return replace(self, folds=self.folds[index], clusters=clusters, training=training)

    def with_gaps(self, first: NDArray | None, overlap: int) -> "Split":
        """The split with gaps around the held-out rows.

        No member learns from a row that shares samples with one that it holds out. A row's windows
        share samples with `overlap` rows on either side in its recording, whose start `first`
        marks. A gap that would take most of a member's rows is not left.
        """
        held_out = self.folds == np.array(MEMBERS)[:, None]
        starts = np.flatnonzero(() if first is None else first[1:]) + 1
        if not overlap or not np.delete(np.diff(self.folds), starts - 1).any():
            return self
        near = [
            maximum_filter1d(part, 2 * overlap + 1, 1) for part in np.split(held_out, starts, 1)
        ]
        apart = ~np.hstack(near)
        starved = 2 * apart.sum(1) < (~held_out).sum(1)
        training = np.where(starved[:, None], ~held_out, apart)
        return replace(self, training=training, overlapping=bool(starved.any()))


def each_member(function: Callable[[int], T], members: Sequence[int] = MEMBERS) -> list[T]:
    """A function's result for each member, from the active joblib backend."""
    return list(joblib.Parallel()(joblib.delayed(function)(member) for member in members))


def split_rows(
    rows: Rows, labels: NDArray | None, timed: bool, originals: NDArray | None = None
) -> Split:
    """Deals rows to the folds, so that each fold gets its share of each label.

    Args:
        rows: The labelled rows, with their recordings and any groups.
        labels: The label of each row, or None if the output is a number.
        timed: Whether the rows are in time order.
        originals: For each row, the row that it is a copy of, or else itself. Without groups, a
            copy is held out with its original.
    """
    strata = np.zeros(len(rows), np.int64) if labels is None else labels
    recordings = rows.origins().astype(np.int64)
    if rows.groups is not None:
        sources = _ranks(rows.groups)
        folds = _balanced(strata, sources)
        clusters = _runs(folds, sources, GROUPS_A_FOLD)
    else:
        sources = recordings
        # Recordings of one label are dealt label by label, and those of several as one more label.
        pairs = np.unique(np.c_[recordings, strata], axis=0)
        kinds = np.where(np.bincount(pairs[:, 0])[recordings] > 1, -1, strata)
        folds = _dealt(kinds, recordings)
        clusters = _stratified_runs(folds, kinds, recordings)

    present = np.unique(strata)
    shares = np.array(
        [np.bincount(folds[strata == y]).max() / (strata == y).sum() for y in present]
    )
    divided = present[shares > LOPSIDED if rows.groups is None else shares == 1]
    cut = np.isin(strata, divided)
    # A take is a run of rows of one label in one recording.
    takes = np.cumsum(
        np.diff(strata, prepend=-1).astype(bool) | (np.diff(recordings, prepend=-1) > 0)
    )
    if labels is None and not timed and rows.first is None:
        # A table of numbers may be sorted by them, so each fold gets rows from all along it.
        stretches = np.arange(len(rows)) * min(6 * FOLDS, len(rows)) // len(rows) % FOLDS
    else:
        stretches = _stretches(strata, takes if timed else None)
    folds = np.where(cut, stretches, folds)
    pieces = _stratified_runs(folds, strata, np.arange(len(rows)))
    clusters = np.where(cut, clusters.max() + 1 + pieces, clusters)
    if originals is not None and rows.groups is None:
        folds, clusters = folds[originals], clusters[originals]

    if rows.groups is not None:
        unproven = list(divided)
    elif labels is not None and (timed or rows.first is not None):
        unproven = [y for y in divided if np.ptp(takes[strata == y]) == 0]
    else:
        unproven = []
    independent = len(np.unique(sources))
    if cut.all():
        independent = len(np.unique(clusters)) if timed else len(rows)
    return Split(
        folds,
        _ranks(clusters),
        folds != np.array(MEMBERS)[:, None],
        "stretches" if cut.all() else "recordings" if rows.groups is None else "groups",
        independent,
        tuple(map(int, divided)),
        tuple(map(int, unproven)),
    )


def copied_rows(codes: NDArray) -> NDArray[np.int64]:
    """For each row of a table, the first row that it is a copy of, or else itself.

    Where inputs have so few values that a row would recur by chance, it is no copy: the same
    readings will come again in the field.
    """
    _, firsts, kinds = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    chance = np.ones(len(firsts))
    for column in codes[firsts].T:
        values = np.unique(column)
        # This is how many values the column could have held, going by its finest step.
        chance /= 1 + np.ptp(values) / np.diff(values).min(initial=1 << 62)
    return np.where(chance[kinds] * len(firsts) < 0.25, firsts[kinds], np.arange(len(codes)))


def _balanced(strata: NDArray, groups: NDArray) -> NDArray[np.int64]:
    """Gives each group, the largest first, to the fold that most lacks its labels."""
    shares = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(shares, (groups, strata), 1 / np.bincount(strata)[strata])
    fold_shares, folds = np.zeros((FOLDS, shares.shape[1])), np.zeros(len(shares), np.int64)
    for group in np.argsort(-shares.sum(1), kind="stable"):
        folds[group] = np.lexsort((fold_shares.sum(1), fold_shares @ shares[group]))[0]
        fold_shares[folds[group]] += shares[group]
    return folds[groups]


def _dealt(strata: NDArray, sources: NDArray) -> NDArray[np.int64]:
    """Gives each fold a run of each stratum's `sources`. Strata with too few of them take turns."""
    folds, turn = np.zeros(len(sources), np.int64), 0
    for stratum in np.unique(strata):
        within = strata == stratum
        ranks = _ranks(sources[within])
        if (count := ranks.max() + 1) >= FOLDS:
            folds[within] = ranks * FOLDS // count
        else:
            folds[within], turn = (turn + ranks) % FOLDS, turn + count
    return folds


def _stretches(strata: NDArray, takes: NDArray | None) -> NDArray[np.int64]:
    """Cuts each label's rows into a stretch for each fold, between `takes` if they allow."""
    folds = _dealt(strata, np.arange(len(strata)))
    if takes is None:
        return folds
    _, starts, lengths = np.unique(takes, return_index=True, return_counts=True)
    by_take = folds[starts + lengths // 2].repeat(lengths)
    for label in np.unique(strata):
        within = strata == label
        if np.bincount(by_take[within]).max() <= within.sum() / 2:
            folds[within] = by_take[within]
    return folds


def _stratified_runs(folds: NDArray, strata: NDArray, sources: NDArray) -> NDArray[np.int64]:
    """Joins the `sources` of each fold and stratum into a few runs of neighbours."""
    strata = _ranks(strata)
    return _runs(strata * FOLDS + folds, sources, max(RUNS_A_FOLD // (strata.max() + 1), 2))


def _runs(sets: NDArray, sources: NDArray, most: int) -> NDArray[np.int64]:
    """Numbers up to `most` runs of `sources` in each set of rows."""
    runs = np.zeros(len(sets), np.int64)
    for number in np.unique(sets):
        ranks = _ranks(sources[sets == number])
        runs[sets == number] = number * most + ranks * most // (ranks.max() + 1)
    return runs


def _ranks(values: NDArray) -> NDArray[np.int64]:
    return np.unique(values, return_inverse=True)[1]
