"""The bank of kernels: its units against plain NumPy, and its learner on synthetic recordings."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from graphs import expected, output_widths, simulate

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.hdl.styles import make_core
from lnn_hw.learn import preparation
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.frontend.proposals import Proposal
from lnn_hw.learn.learners.kernels.bank import bank_of
from lnn_hw.learn.learners.kernels.drawing import drawn
from lnn_hw.learn.learners.kernels.learner import kernels, sums_of
from lnn_hw.learn.learners.thresholds import written_rules
from lnn_hw.learn.learners.votes.learner import truth_tables
from lnn_hw.learn.options import Options
from lnn_hw.learn.preparation import prepared_tasks
from lnn_hw.learn.results import due_results
from lnn_hw.learn.split import MEMBERS
from lnn_hw.learn.training import learn
from lnn_hw.model import file
from lnn_hw.model.network import trace
from lnn_hw.model.units.kernels import Channel, KernelFeature, Pooling, Tap
from lnn_hw.model.units.memory import LastSample
from lnn_hw.rules.elements import Feature
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import parse

KERNELS = Options("kernels", features=False)
AXES = "input ax, ay, az: -512 .. 511 step 1\nrate 100 Hz\n"
SHAPES = "output shape: rising | falling | even\n"


def stream_of(clips, name, targets):
    lengths = [len(clip) for clip in clips]
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    codes = np.vstack(clips).round().clip(-512, 511).astype(np.int64) + 512
    return Rows(codes, {name: np.repeat(targets, lengths)}, first)


def teeth(count, lengths, seed, noise=25, axes=3):
    """Saw teeth and triangles on the second axis. Their spectra and moments hardly differ."""
    rng, labels, clips = np.random.default_rng(seed), np.arange(count) % 3, []
    for label in labels:
        phase = (np.arange(rng.integers(*lengths)) / rng.uniform(9, 14) + rng.random()) % 1
        wave = [phase, 1 - phase, abs(2 * phase - 1)][label]
        clips.append(rng.normal(rng.normal(0, 40, axes), noise, (len(wave), axes)))
        clips[-1][:, 1] += rng.uniform(150, 300) * (wave - 0.5)
    return stream_of(clips, "shape", labels)


def chirps(count, seed):
    """Long clips of a tone that rises, falls or stays."""
    rng, labels, clips = np.random.default_rng(seed), np.arange(count) % 3, []
    for label in labels:
        pitch = np.linspace(
            *[(0.05, 0.3), (0.3, 0.05), (0.15, 0.15)][label], rng.integers(800, 1100)
        )
        clips.append(
            (200 * np.sin(2 * np.pi * pitch.cumsum()) + rng.normal(0, 30, len(pitch)))[:, None]
        )
    return stream_of(clips, "shape", labels)


def paces(count, seed):
    rng, clips = np.random.default_rng(seed), []
    periods = rng.uniform(6, 20, count)
    for period in periods:
        clips.append(
            200 * np.sin(2 * np.pi * np.arange(48)[:, None] / period + rng.uniform(0, 7, 3))
        )
    return stream_of(clips, "period", periods)


def task_of(text, rows, options=KERNELS):
    theory = parse(text)
    budget = Budget.of(options, float(theory.rate))
    return prepared_tasks(theory, rows, options, budget, 0, None)[1][0]


@pytest.mark.parametrize("seed", range(12))
def test_a_feature_is_the_logarithm_of_its_statistic(seed):
    rng = np.random.default_rng(seed)
    statistic, period = ("share", "level", "peak")[seed % 3], int(rng.integers(1, 4))
    stride, skipped = period * int(rng.integers(1, 4)), int(rng.integers(3))
    lags, weights = np.sort(rng.choice(8, 4, replace=False)), rng.choice([-1, 1], 4)
    taps = tuple(Tap("line", int(lag), int(w)) for lag, w in zip(lags, weights, strict=True))
    units = [
        LastSample("end"),
        Channel("line", "x", period, period, 100 * period, -1, 8),
        Pooling("some", stride, None, skipped, 500),
        KernelFeature("feature", statistic, taps, 7, "some", 20, 1, 0, 0),
    ]
    g = trace([Field("x", "x", "number", (), Fraction(0), Fraction(255))], units)
    graph = g.finish([g.names["feature[total]"], g.names["some"]], g.names["end"])
    x = rng.integers(256, size=int(rng.integers(60, 200)))

    sums = x[: len(x) // period * period].reshape(-1, period).sum(1)
    line = np.pad((sums - 100 * period) // 2, (8, 0), "edge")
    kernel = np.bincount(lags, weights, 9)
    step = stride // period
    responses = (np.convolve(line, kernel, "valid") - 7)[step - 1 :: step][skipped:]
    totals = {"share": (responses >= 0).sum(), "level": abs(responses).sum()}
    total = totals.get(statistic, responses.max(initial=0))
    found = reference_decisions(graph, np, x[:, None])[1]
    assert found.tolist() == [[total + 1 + len(responses) // 16, len(responses)]]


RULES = "if max(change(ay over 1) over recording) > 150 +- 60 then shape is falling\n"
RULES += "if min(change(ay over 1) over recording) < -150 +- 60 then shape is rising\n"
RULES += "otherwise shape is even\nsize = range(ay over recording)\n"
CASES = {
    "clips": (AXES + SHAPES + "every recording", lambda: teeth(30, (5, 160), 0)),
    "equal clips": (AXES + SHAPES + "every recording", lambda: teeth(30, (70, 71), 1)),
    "blocks": (AXES + SHAPES + "every 60", lambda: teeth(12, (200, 330), 2)),
    "rules": (AXES + SHAPES + "every recording\n" + RULES, lambda: teeth(24, (40, 60), 3, 15)),
    "bands": (
        "input x: -512 .. 511 step 1\nrate 8 kHz\nevery recording\n" + SHAPES,
        lambda: chirps(18, 4),
    ),
    "a number": (AXES + "output period: 5 .. 21 step 0.05\nevery recording", lambda: paces(40, 5)),
}


def drawn_over_bands(*arguments):
    return (pair for pair in drawn(*arguments) if pair[0].features[0].view)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_validation_scores_what_the_model_computes(case, monkeypatch):
    text, make = CASES[case]
    if case == "bands":  # Kernels over the waveform would tell these tones apart on their own.
        monkeypatch.setattr("lnn_hw.learn.learners.kernels.bank.drawn", drawn_over_bands)
    task = task_of(text, rows := make())
    with one_thread():
        candidate, scores = sums_of(task, bank_of(task, task.stream))[0]
    model = file.loads(file.dumps(task.assemble([candidate])[1]))
    last = next(unit for unit in model.units if unit.name == task.output.name)
    names = last.scores[-scores.shape[1] :] if task.output.labels else [last.source]
    found = decisions(model.graph, rows.codes, rows.first, signals=names)[1]
    worth = np.abs(scores).max() / np.abs(found).max()
    assert (np.round(scores / worth) == found).all()
    assert len(np.unique(found)) > len(found) // 2
    if case == "rules":
        assert "with rules" in candidate.kind
    if case == "bands":
        assert any("Hz" in name for name in candidate.front.quantities)


@pytest.fixture(scope="module")
def trained():
    return learn(
        parse(AXES + SHAPES + "every recording up to 128"), teeth(102, (40, 80), 6), KERNELS
    )


@pytest.mark.slow
def test_kernels_tell_shapes_apart_in_little_memory(trained):
    unseen = teeth(90, (40, 80), 7)
    due, results = due_results(trained.model, unseen)
    assert (results["shape"] == unseen.targets["shape"][due]).mean() >= 0.95
    assert trained.cost.rams <= 10 and trained.cost.cells <= 1000


@pytest.mark.slow
def test_a_folded_core_of_kernels_computes_the_model(trained):
    graph, codes = trained.model.graph, teeth(2, (9, 14), 8).codes
    (results,), *_ = simulate(make_core(graph, output_widths(graph), lanes=4), [codes])
    np.testing.assert_array_equal(results, expected(graph, codes))


def test_kernels_are_refused_where_there_is_no_stretch_to_pool():
    rows = teeth(12, (20, 30), 9)
    with pytest.raises(LnnError, match="needs a rule file that says 'every recording' or"):
        learn(parse(AXES + SHAPES), rows, KERNELS)
    with pytest.raises(LnnError, match="needs at least 8 samples"):
        learn(parse(AXES + SHAPES + "every 4"), rows, KERNELS)


@pytest.mark.slow
def test_no_features_adds_none_under_the_default_network():
    theory = parse(AXES + SHAPES + "every recording\ncrest = max(ay over recording)")
    rows = teeth(30, (70, 71), 1)
    trained = learn(theory, rows, Options(features=False, repair=False))
    kinds = [candidate.kind for candidate in trained.choices["shape"].tried]
    assert not [kind for kind in kinds if "kernel" in kind or "recurrent" in kind]
    assert set(trained.theory.quantities) <= {"crest"}


@pytest.mark.slow
def test_votes_are_not_sought_where_kernels_are_far_ahead():
    task = task_of(
        AXES + SHAPES + "every recording", teeth(30, (70, 71), 1), Options(features=False)
    )
    with one_thread():
        written = written_rules(task, [])
        sums = kernels(task, written)
        assert min(each.error for each in sums) < 0.3
        assert not truth_tables(task, [*written, *sums])
        assert truth_tables(task, [*written, *(replace(each, cost=None) for each in sums)])


@pytest.mark.parametrize("finder", MEMBERS)
def test_a_written_feature_counts_in_every_fold_though_one_member_also_finds_it(
    finder, monkeypatch
):
    rule = "if mean(ay over recording) > 0 +- 20 then high\n"
    theory = parse(AXES + "output high: bit\nevery recording\n" + rule)
    (written,) = (part for part in theory.parts() if isinstance(part, Feature))
    found = [[Proposal(0, "ay_mean", written)] if member == finder else [] for member in MEMBERS]
    monkeypatch.setattr(preparation, "find_features", lambda *_: found)
    rng, labels = np.random.default_rng(0), np.arange(16) % 2
    rows = stream_of([rng.normal(200 * y - 100, 30, (20, 3)) for y in labels], "high", labels)
    (choice,) = learn(theory, rows, Options("rules")).choices.values()
    assert [each.error for each in choice.tried if each.kind == "as written"] == [0]
