"""What the folds hold out."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from lnn_hw.data.rows import Rows
from lnn_hw.learn.decisions import Decisions
from lnn_hw.learn.split import FINAL, FOLDS, copied_rows, split_rows
from lnn_hw.rules.fields import BIT_LABELS, Field


def rows_of(count, first=None, groups=None):
    return Rows(np.zeros((count, 1), np.int64), {}, first, groups=groups)


def test_a_table_is_cut_into_stretches_of_each_label():
    labels = np.random.default_rng(0).integers(3, size=200)
    split = split_rows(rows_of(200), labels, timed=False)
    assert split.held_out == "stretches" and not split.unproven
    for label in range(3):
        assert (np.diff(split.folds[labels == label]) >= 0).all()
        assert len(set(split.folds[labels == label])) == FOLDS


def test_recordings_stay_whole():
    split = split_rows(rows_of(200, np.arange(200) % 20 == 0), np.repeat([0, 1] * 5, 20), True)
    folds = split.folds.reshape(10, 20)
    assert split.held_out == "recordings" and split.independent == 10
    assert (folds == folds[:, :1]).all() and len(set(folds[::2, 0])) == FOLDS


@pytest.mark.parametrize("seed", range(30))
def test_no_group_is_on_both_sides_of_a_fold(seed):
    rng = np.random.default_rng(seed)
    count, kinds = rng.integers(2, 300), rng.integers(2, 5)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(kinds, 12, count)))
    labels = rng.integers(kinds, size=len(groups)) if seed % 2 or count < 20 else groups % kinds
    split = split_rows(rows_of(len(groups), groups=groups), labels, timed=bool(seed % 3))
    shared = ~np.isin(labels, split.divided)
    assert all(len(set(groups[labels == y])) == 1 for y in split.divided) or count < FOLDS
    for training, held in split.split():
        assert not set(groups[training][shared[training]]) & set(groups[held][shared[held]])
        assert set(labels[held][shared[held]]) <= set(labels[training])
    assert len(np.unique(np.c_[split.clusters, split.folds], axis=0)) == split.clusters.max() + 1


def test_a_label_with_one_recording_or_one_group_is_unproven():
    labels, first = np.repeat([0, 0, 1, 1, 2], 20), np.arange(100) % 20 == 0
    assert split_rows(rows_of(100, first), labels, True).unproven == (2,)
    grouped = split_rows(rows_of(100, first, np.repeat([0, 1, 2, 2, 0], 20)), labels, True)
    assert grouped.unproven == (1, 2) and grouped.held_out == "groups"
    # A label that comes and goes within one recording is at least seen anew each time.
    again = split_rows(rows_of(160), np.arange(160) // 10 % 2, True)
    assert not again.unproven and not np.ptp(again.folds.reshape(16, 10), axis=1).any()


def test_the_pieces_of_an_excerpt_are_held_out_together(monkeypatch):
    monkeypatch.setattr("lnn_hw.data.rows.PIECE_ROWS", 64)
    labels = np.repeat([0, 1] * 3, 1000)
    rows = Rows(np.arange(6000)[:, None] // 1000, {"y": labels}, np.arange(6000) % 1000 == 0)
    part = rows.excerpt(3000)
    folds = split_rows(part, part.targets["y"], True).folds
    assert len(np.unique(np.c_[part.codes, folds], axis=0)) == 6


def test_no_member_learns_from_a_window_that_overlaps_its_own_fold():
    split = split_rows(rows_of(200), None, timed=True).with_gaps(None, 5)
    assert split.training[FINAL].all() and not split.overlapping
    for training, held in split.split():
        assert np.abs(training[:, None] - held).min() == 6
    assert split.with_gaps(None, 90).overlapping


def test_copies_share_a_fold_but_readings_that_recur_by_chance_do_not():
    rng = np.random.default_rng(0)
    originals = copied_rows(np.tile(rng.integers(100, size=(50, 4)), (4, 1)))
    assert (originals == np.arange(200) % 50).all()
    assert (copied_rows(rng.integers(2, size=(200, 3))) == np.arange(200)).all()


def test_a_copy_of_a_recording_shares_its_fold():
    clips = np.random.default_rng(0).integers(100, size=(16, 40))
    clips[12:] = clips[:4]
    labels, first = np.repeat(np.arange(16) % 2, 40), np.arange(640) % 40 == 0
    rows = Rows(clips.reshape(-1, 1), {"y": labels}, first)
    output = Field("y", "y", "bit", BIT_LABELS)
    folds = Decisions.of(output, rows, np.flatnonzero(rows.last()), True).split.folds
    assert (folds[12:] == folds[:4]).all() and len(set(folds)) > 2


def test_a_split_serves_scikit_learn():
    groups = np.repeat(np.arange(12), 10)
    # A row's nearest neighbour has its label only within its own group.
    x, labels = groups[:, None], groups % 2
    split = split_rows(rows_of(120, groups=groups), labels, timed=False)
    scores = cross_val_score(KNeighborsClassifier(1), x, labels, cv=split)
    assert len(scores) == FOLDS and scores.mean() < 0.5
