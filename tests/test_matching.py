"""Marks and results are paired one to one, and the objective of events is their mean F1."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from lnn_hw.data.marks import default_tolerance
from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.learn.events.labelling import labelled
from lnn_hw.learn.events.matching import find_delay, match
from lnn_hw.learn.events.objective import for_events
from lnn_hw.learn.objectives import Classification
from lnn_hw.rules.parser import parse

BLOCKS = parse("input x: 0 .. 9 step 1\noutput y: a | b | c\nevery 20\n")


def marked(count, places, lengths=1, starts=(0,), rate=None):
    marks, first = np.zeros(count, np.int32), np.zeros(count, bool)
    marks[places], first[list(starts)] = lengths, True
    return Rows(np.zeros((count, 1), np.int64), {}, first, marks=marks, rate=rate)


@pytest.mark.parametrize("seed", range(30))
def test_every_mark_and_result_is_accounted_for_and_no_possible_pair_is_left(seed):
    rng = np.random.default_rng(seed)
    marks, results = (np.sort(rng.choice(600, rng.integers(60), replace=False)) for _ in "mr")
    lengths = rng.choice([1, 1, 9], len(marks))
    rows = marked(600, marks, lengths, starts=(0, 200, 390))
    delay, tolerance, recordings = rng.integers(30), rng.integers(12), rows.recordings()

    def may_pair(mark, result):
        inside = mark - tolerance <= result - delay < mark + rows.marks[mark] + tolerance
        return inside and recordings[mark] == recordings[result]

    found = match(rows, results, delay, tolerance)
    assert sorted([*found.marks, *found.missed]) == marks.tolist()
    assert sorted([*found.results, *found.false]) == results.tolist()
    assert all(map(may_pair, found.marks, found.results))
    assert not any(may_pair(mark, result) for mark in found.missed for result in found.false)


def test_close_events_that_are_marked_late_keep_their_order():
    found = match(marked(100, [26, 36]), np.array([20, 30]), 0, 20)
    assert (found.marks.tolist(), found.results.tolist()) == ([26, 36], [20, 30])


@pytest.mark.parametrize("spread", [0, 40])
def test_the_delay_is_found_among_missed_and_false_events(spread):
    rng = np.random.default_rng(0)
    events = np.cumsum(100 + rng.integers(spread + 1, size=50_000))
    rows = marked(events[-1] + 200, events + rng.integers(-8, 9, len(events)))
    results = np.union1d(events[rng.random(len(events)) < 0.9] + 70, rng.choice(len(rows), 2000))
    assert abs(find_delay(rows, results, 20) - 70) <= 1


def test_the_default_tolerance_follows_the_gaps_but_stays_short_for_rare_events():
    assert default_tolerance(marked(9000, np.arange(0, 9000, 270), rate=360)) == 54
    assert default_tolerance(marked(90_000, [10_000, 50_000, 80_000], rate=1000)) == 500


@pytest.mark.parametrize("offsets", [[19], [18, 19], [19, 20], [20, 21], [0], [3, 9, 15]])
def test_a_label_off_its_result_goes_to_the_block_that_it_belongs_to(offsets):
    rng = np.random.default_rng(0)
    truth, labels = rng.integers(3, size=30), np.full(610, UNLABELLED)
    labels[20 * np.arange(30) + rng.choice(offsets, 30)] = truth
    due = np.arange(19, 610, 20)
    found = labelled(BLOCKS, Rows(np.zeros((610, 1), np.int64), {"y": labels}), due)
    assert found.rows.targets["y"][due].tolist() == truth.tolist()
    assert not len(found.pairing.missed)


def test_a_second_label_for_one_result_is_missed():
    labels = np.full(40, UNLABELLED)
    labels[[16, 17, 39]] = 0, 1, 2
    found = labelled(BLOCKS, Rows(np.zeros((40, 1), np.int64), {"y": labels}), np.array([19, 39]))
    assert found.rows.targets["y"][[19, 39]].tolist() == [1, 2]
    assert found.pairing.missed.tolist() == [16]


def objective_for(targets, found, missed):
    ends = np.zeros(len(targets)), np.full(len(targets), 2)
    return for_events(Classification(BLOCKS.outputs[0], targets, *ends), found, missed)


@pytest.mark.parametrize("seed", range(5))
def test_the_errors_add_up_to_the_mean_f1_though_rows_are_a_sample(seed):
    rng = np.random.default_rng(seed)
    targets, missed = rng.choice(3, 200, p=[0.8, 0.15, 0.05]), rng.integers(3, size=9)
    results = np.where(rng.random(200) < 0.7, targets, rng.integers(3, size=200))
    copies = np.where(targets == 0, 3, 1)
    errors = objective_for(targets, targets.repeat(copies), missed).errors(results)
    truth, given = np.r_[targets.repeat(copies), missed], np.r_[results.repeat(copies), [3] * 9]
    expected = f1_score(truth, given, labels=[0, 1, 2], average="macro")
    assert 1 - errors.sum() == pytest.approx(expected)


def test_the_derivatives_are_those_of_the_loss():
    targets = np.array([0, 0, 0, 0, 0, 1, 1, 2])
    objective = objective_for(targets, targets, targets[:0])
    scores = torch.tensor(np.random.default_rng(0).normal(size=(8, 3)), requires_grad=True)
    objective.loss(scores, torch.tensor(objective.wanted)).sum().backward()
    found = objective.derivatives(scores.detach().numpy(), objective.wanted)
    assert found.gradient == pytest.approx(scores.grad.numpy())
