"""Votes of truth tables: the annealer's books balance, and a table is one LUT and one rule."""

from itertools import product

import numpy as np
import pytest

from lnn_hw.data.reader import rows_for
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.learners.thresholds import written_rules
from lnn_hw.learn.learners.votes.circuit import FREE, UNUSED
from lnn_hw.learn.learners.votes.forest import forest_sums
from lnn_hw.learn.learners.votes.learner import truth_tables
from lnn_hw.learn.learners.votes.lessons import MadeUp
from lnn_hw.learn.learners.votes.members import LabelMember
from lnn_hw.learn.learners.votes.model import CutThreshold, Dichotomy, Poll, TruthTable, dichotomies
from lnn_hw.learn.learners.votes.writing import VoteWriter
from lnn_hw.learn.make_task import make_task
from lnn_hw.learn.options import Options
from lnn_hw.learn.readings import Cuts, FeatureReadings
from lnn_hw.learn.select import select
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.task import Candidate
from lnn_hw.nn.signals import decide
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

INPUTS = "input a, b, c, d: 0 .. 15 step 1\n"
GRID = dict(zip("abcd", np.array(list(product(range(0, 16, 3), repeat=4))).T, strict=True))


def task_of(rules, labels, withheld=(), columns=GRID, **options):
    theory = parse(INPUTS + rules)
    rows = rows_for(theory, columns | {"y": labels})
    return make_task(theory, theory.outputs[0], rows, Options(**options), withheld=withheld)


def three_labels():
    a, b, c, d = GRID.values()
    noise = np.random.default_rng(0).normal(0, 2, len(a))
    return np.array([*"pqr"])[np.digitize(a + b - c + d * (a > 7) + noise, [6, 16])]


def test_any_table_prints_as_a_rule_that_decides_the_same_in_one_lut():
    task, rng = task_of("output y: bit", 1 * (GRID["a"] > 7)), np.random.default_rng(0)
    readings = FeatureReadings.of(task.theory, task.rows)
    codes = readings.codes(task.rows)
    cuts = Cuts([np.array([4, 8, 12])] * 4, np.zeros((4, 3)))

    def written(inputs, entries):
        table = TruthTable(inputs, tuple(entries))
        writer = VoteWriter(readings, cuts)
        theory = parse(to_text(writer.labels([Poll((table,), 0.5)], [Dichotomy((0,), (1,))])))
        assert (decide(theory, task.rows)[:, 0] == table.holds(cuts.bins(codes))).all()
        return theory

    # A cut at 8 is an input's top bit, which takes no cell.
    top_bits = tuple(CutThreshold(feature, 1) for feature in range(4))
    bare = task.budget.cost(task.model(written(top_bits, np.arange(16) == 15)).graph).cells
    for _ in range(20):
        theory = written(top_bits, rng.random(16) < 0.5)
        assert task.budget.cost(task.model(theory).graph).cells <= bare
        inputs = tuple(CutThreshold(*rng.integers([2, 3]).tolist()) for _ in range(4))
        written(inputs, rng.random(16) < rng.random())


def test_the_annealer_keeps_its_counts_and_its_bill_through_every_move():
    task = task_of("output y: p | q | r", three_labels())
    member = LabelMember(task, task.theory, FINAL, None)
    annealer, circuit = member.annealer, member.annealer.circuit
    for price in (8, 1, 0.2, 3):
        annealer.settle(price)
        bins = circuit.columns[: annealer.features]
        for poll, counts, span in zip(annealer.polls(), circuit.counts, circuit.spans, strict=True):
            assert (poll.margins(bins) + poll.bias == counts)[slice(*span)].all()
        slots = (circuit.parents != FREE)[:, None] & (circuit.cuts != UNUSED)
        below = circuit.sources[slots & (circuit.sources >= annealer.features)]
        assert sorted(below - annealer.features) == np.flatnonzero(circuit.parents >= 0).tolist()
        slots &= circuit.sources < annealer.features
        uses = np.zeros_like(circuit.uses)
        np.add.at(uses, (circuit.sources[slots], circuit.cuts[slots]), 1)
        uses[:, UNUSED] = uses.sum(1)
        assert (uses == circuit.uses).all()


@pytest.mark.slow
def test_a_rule_of_four_thresholds_is_found_exactly_in_a_few_cells():
    a, b, c, d = GRID.values()
    order = np.random.default_rng(0).permutation(len(a))
    labels = 1 * np.where(a > 7, (b > 4) & (c < 10), d > 10)
    task = task_of("output y: bit", labels[order], columns={k: x[order] for k, x in GRID.items()})
    best = select(task, [c for c in truth_tables(task, written_rules(task, [])) if c.cost])
    assert best.error == 0 and best.cost.cells < 16


def test_no_member_learns_from_its_held_out_labels_or_from_withheld_inputs():
    labels = three_labels()
    task = task_of("output y: p | q | r", labels, withheld=[["a"], [], [], [], []])
    made_up = MadeUp.of(task)

    def first_members_polls():
        member = LabelMember(task, task.theories[0], 0, made_up)
        member.annealer.settle(2)
        assert "a" not in [axis.quantity for axis in member.readings.axes]
        return member.annealer.polls()

    before = first_members_polls()
    task.objective.targets[task.folds == 0] = 1
    assert first_members_polls() == before


def test_a_fixed_rule_is_outvoted_and_an_interlock_holds():
    rules = "output y: p | q | r\nfixed if b > 4 then y is p\nalways if d > 13 then y is q\n"
    task = task_of(rules, three_labels())
    member = LabelMember(task, task.theory, FINAL, None)
    member.annealer.settle(2)
    theory = member.theory(polls := member.annealer.polls())
    assert set(task.theory.rules) <= set(theory.rules)
    expected = np.where(GRID["d"] > 13, 1, member.scores(polls).argmax(1))
    assert (decide(parse(to_text(theory)), task.rows)[:, 0] == expected).all()


def test_the_labels_that_one_threshold_parts_cleanly_are_parted_first():
    labels = np.repeat(np.arange(4), 50)
    bins = np.array([[10, 100, 14, 104]])[:, labels] + np.arange(200) % 10
    assert dichotomies(bins, labels, np.ones(200)) == [((0, 2), (1, 3)), ((0,), (2,)), ((1,), (3,))]


def test_the_forest_follows_a_curve_on_new_rows():
    rng = np.random.default_rng(0)
    known, asked = rng.integers(1000, size=(2, 3, 1500))
    values, ones = np.sin(known[0] / 150), np.ones(1500)
    sums = forest_sums(known, np.zeros(1500, np.int64), values, ones, asked, rng)
    assert np.abs(sums[:, 0] / sums[:, 1] - np.sin(asked[0] / 150)).mean() < 0.05


@pytest.mark.parametrize(("gain", "cells"), [(0.012, 100), (0.03, 1000)])
def test_ten_times_the_cells_must_gain_more_than_a_point(gain, cells):
    task = task_of("output y: bit", 1 * (GRID["a"] > 7))
    even = np.full(len(task.rows), 1 / len(task.rows))
    models = [
        Candidate("", task.theory, even, even, error * even, 0, Resources(size))
        for size, error in ((20, 0.2), (100, 0.1), (1000, 0.1 - gain))
    ]
    assert select(task, models).cost.cells == cells
    assert select(task, models, thrifty=False).cost.cells == 1000
