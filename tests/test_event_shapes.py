"""Features of events, on synthetic streams in which each label has one known mark."""

from dataclasses import replace

import numpy as np
import pytest

from lnn_hw.data.reader import rows_for
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.frontend import bank
from lnn_hw.learn.frontend.context import in_order, reads_earlier_events
from lnn_hw.learn.frontend.invariants import shares, vectors
from lnn_hw.learn.frontend.naming import with_named_parts
from lnn_hw.learn.frontend.proposals import Context, EventExtent, Scales, Stretch
from lnn_hw.learn.frontend.sample import DecisionSample
from lnn_hw.learn.frontend.scales import decision_scales
from lnn_hw.learn.frontend.search import find_features
from lnn_hw.learn.frontend.signals import QuantityProbe, with_quantities
from lnn_hw.learn.frontend.templates import fit_templates
from lnn_hw.learn.frontend.view import hide_windows
from lnn_hw.learn.frontend.wording import describe_feature
from lnn_hw.learn.options import Options
from lnn_hw.learn.results import due_results
from lnn_hw.learn.split import FINAL
from lnn_hw.learn.training import learn
from lnn_hw.rules.elements import Feature
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

EVENTS = """
input x: -2048 .. 2047 step 1
input go: bit
output y: a | b
rate 1000 Hz
recording from run
decide when go
"""
DELAY, TIME = 40, np.arange(24)


def knocks(labels, rng, decay=lambda label: 4, gap=lambda label: 100):
    """A recording for each row of labels. Each knock has its result `DELAY` samples after it."""
    tables = []
    for run, run_labels in enumerate(labels):
        starts = np.cumsum([gap(label) + rng.integers(4) for label in run_labels])
        x, gain = rng.normal(0, 3, starts[-1] + 60), rng.uniform(200, 900)
        go, y = np.zeros(len(x), int), np.full(len(x), "", object)
        for start, label in zip(starts, run_labels, strict=True):
            x[start + TIME] += gain * rng.uniform(0.7, 1.4) * np.exp(-TIME / decay(label))
            go[start + DELAY], y[start + DELAY] = 1, "ab"[label]
        tables.append({"x": x, "go": go, "y": y, "run": np.full(len(x), run)})
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


def decided(theory, table):
    rows = rows_for(theory, table)
    return rows, Decisions.of(theory.outputs[0], rows, due_places(theory, rows), timed=True)


def found(theory, table):
    budget = Budget.of(Options(), theory.rate and float(theory.rate)).for_features()
    return bank.named(theory, *find_features(theory, *decided(theory, table), budget, [FINAL]))


def values(theory, features, table):
    """A column for each feature, with its value at each result."""
    probe = QuantityProbe.of(with_quantities(theory, features), list(features))
    return probe.values(rows_for(theory, table, labelled=False))[1]


def best_threshold(column, labels):
    """The accuracy of the best single threshold on some values."""
    above = column[:, None] > np.unique(column)
    accuracies = (above == labels[:, None]).mean(axis=0)
    return max(accuracies.max(), 1 - accuracies.min())


def test_the_extent_holds_the_event_and_not_the_one_before():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    extent = decision_scales(
        theory, *decided(theory, knocks(rng.integers(2, size=(4, 30)), rng))
    ).extent
    assert extent.core.lag <= DELAY < extent.core.reach and extent.core.length <= 16
    assert extent.whole.lag <= DELAY - 15 and extent.whole.reach <= DELAY + 100 - len(TIME)


def test_no_window_reaches_back_before_the_recordings_of_any_label():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    table = knocks(np.arange(40)[:, None] % 2, rng, gap=lambda label: 8 + 200 * label)
    assert DELAY < decision_scales(theory, *decided(theory, table)).span <= DELAY + 12


@pytest.mark.slow
def test_a_slower_decay_is_told_at_any_gain():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    labels = np.arange(8)[:, None].repeat(20, axis=1) % 2
    features = found(theory, knocks(labels, rng, decay=lambda label: 3 + 2 * label))
    assert not any(map(reads_earlier_events, features.values()))
    mixed = rng.integers(2, size=(6, 30))
    columns = values(theory, features, knocks(mixed, rng, decay=lambda label: 3 + 2 * label))
    assert max(best_threshold(column, mixed.ravel()) for column in columns.T) > 0.98


@pytest.mark.parametrize(
    ("labels", "is_ordered"),
    [
        (np.arange(8)[:, None].repeat(40, axis=1) % 2, True),
        (np.tile(np.arange(80) // 10 % 3, (4, 1)), True),
        (np.tile(np.arange(80) % 3, (4, 1)), True),
        (np.tile(np.arange(80) // 3 % 2, (4, 1)), True),
        (np.tile(np.arange(500) >= 470, (2, 1)), True),
        (np.random.default_rng(0).integers(3, size=(4, 80)), False),
        (np.random.default_rng(0).random((4, 200)) < 0.1, False),
    ],
    ids=["folders", "runs", "turns", "triples", "faults last", "random", "rare"],
)
def test_labels_that_were_recorded_in_an_order_are_noticed(labels, is_ordered):
    recordings = np.arange(len(labels)).repeat(labels.shape[1])
    assert in_order(labels.ravel().astype(int), recordings) == is_ordered


@pytest.mark.slow
def test_a_pace_that_goes_with_the_folder_is_not_read():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    labels = np.arange(8)[:, None].repeat(30, axis=1) % 2
    table = knocks(labels, rng, gap=lambda label: 100 + 60 * label)
    features = found(theory, table)
    assert not any(map(reads_earlier_events, features.values()))
    columns = values(theory, features, knocks(labels, rng, gap=lambda label: 100 + 60 * label))
    assert all(best_threshold(column, labels.ravel()) < 0.9 for column in columns.T)


@pytest.mark.slow
def test_labels_that_an_event_tells_alone_are_not_read_from_earlier_events():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    labels = rng.integers(2, size=(4, 24))
    features = found(theory, knocks(labels, rng, decay=lambda label: 3 + 4 * label))
    assert features and not any(map(reads_earlier_events, features.values()))


@pytest.mark.slow
def test_an_early_event_is_learned_from_its_context_at_any_pace():
    rng, theory = np.random.default_rng(0), parse(EVENTS)

    def recorded(paces):
        labels = (rng.random((len(paces), 100)) < 0.15).astype(int)
        labels[:, :8] = 0
        tables = [
            knocks([run_labels], rng, gap=lambda label, pace=pace: int(pace * (1 - 0.3 * label)))
            for run_labels, pace in zip(labels, paces, strict=True)
        ]
        table = {key: np.concatenate([each[key] for each in tables]) for key in tables[0]}
        table["run"] = np.arange(len(paces)).repeat([len(each["x"]) for each in tables])
        return rows_for(theory, table), labels.ravel()

    trained = learn(theory, recorded(np.linspace(110, 220, 8))[0], Options(network="weighted"))
    (linear, *_) = (c for c in trained.choices["y"].tried if c.kind == "linear score")
    rows, labels = recorded([120, 250])
    assert linear.error < 0.03
    assert (due_results(trained.model, rows)[1]["y"] == labels).mean() > 0.97


def pulses(count, rng):
    """Blocks of 64 samples, each with a pulse of any height whose tail tells its label."""
    labels = np.arange(count) * 8 // count % 2
    time = np.maximum(np.arange(64) - rng.uniform(6, 10, (count, 1)), 0)
    slow = 0.03 + 0.04 * labels[:, None]
    wave = (1 - np.exp(-time / 0.7)) * (np.exp(-time / 2.5) + slow * np.exp(-time / 22))
    x = 100 + wave * np.exp(rng.uniform(5.5, 7.5, (count, 1))) + rng.normal(0, 3, wave.shape)
    y, run = np.array(["a", "b"])[labels], np.arange(count) * 8 // count
    return {"x": x.ravel(), "y": y.repeat(64), "run": run.repeat(64)}, labels


BLOCKS = "input x: 0 .. 2047 step 1\noutput y: a | b\nrecording from run\nrate 10 MHz\nevery 64"


@pytest.mark.slow
def test_pulses_at_a_sample_a_cycle_get_a_contrast_of_sums_within_their_own_block():
    rng, theory = np.random.default_rng(0), parse(BLOCKS)
    features = found(theory, pulses(800, rng)[0])
    assert next(iter(features)) == "x_contrast_b"
    assert all(p.length <= 64 for p in theory.inside(features.values()) if getattr(p, "length", 0))
    table, labels = pulses(400, rng)
    assert best_threshold(values(theory, features, table)[:, 0], labels) > 0.98


def test_a_template_of_noise_is_seen_to_tell_nothing():
    rng, theory = np.random.default_rng(0), parse(BLOCKS)
    rows, labelled = decided(theory, pulses(96, rng)[0])
    scales = decision_scales(theory, rows, labelled)
    lesson = DecisionSample.of(theory, rows, labelled, scales).lesson(FINAL)
    noise = rng.integers(2048, size=(96, 64))
    templates = list(fit_templates("x", noise, scales.extent, theory.outputs[0], lesson))
    table = {"x": noise[:, ::-1].ravel(), "run": np.zeros(noise.size, int)}
    fitted = values(theory, {f"t{k}": t.proposal.quantity for k, t in enumerate(templates)}, table)

    def best(columns):
        return max(np.corrcoef(column, lesson.targets)[0, 1] for column in columns)

    assert best(fitted.T) > 0.6 and best(each.held_out for each in templates) < 0.35


def event_proposals(theory):
    extent, context = EventExtent(Stretch(32, 16), Stretch(8, 72)), Context(100, 64, True, False)
    scales = Scales(1000, (80,), 80, extent=extent, shaped=("x",), context=context)
    return bank.named(theory, bank.propose(theory.inputs, scales))


@pytest.mark.slow
def test_ratios_and_comparisons_of_events_ignore_gain_and_offset():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    marks = "_to_core", "_time", "_width", "unlike", "_to_usual", "_by_height"
    features = {k: q for k, q in event_proposals(theory).items() if any(m in k for m in marks)}
    table = knocks(rng.integers(2, size=(1, 30)), rng, decay=lambda label: 3 + 4 * label)
    table["x"] = np.round(table["x"] / 2)
    before = values(theory, features, table)[2:]
    after = values(theory, features, {**table, "x": 3 * table["x"] - 700})[2:]
    assert len(features) > 40 and np.abs(after - before).max() < 0.05 < before.std(axis=0).mean()


@pytest.mark.parametrize(("rise", "fall"), [(4, 16), (10, 10), (16, 5)])
def test_a_triangle_has_its_rise_time_fall_time_and_width(rise, fall):
    theory, names = parse(EVENTS), ["x_rise_time", "x_fall_time", "x_peak_width"]
    features = {name: event_proposals(theory)[name] for name in names}
    x = np.interp(np.arange(120), [60, 60 + rise, 60 + rise + fall], [100, 900, 100])
    table = {"x": x, "go": np.arange(120) == 119, "y": ["a"] * 120, "run": [0] * 120}
    # A width is a share of the event's 72 samples.
    expected = rise, fall, (rise + fall) / 2 / 72
    assert np.exp(values(theory, features, table)[0]) == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
def test_named_parts_change_no_value_and_no_description():
    rng, theory = np.random.default_rng(0), parse(EVENTS)
    features = {k: q for k, q in event_proposals(theory).items() if reads_earlier_events(q)}
    inline = with_quantities(theory, features)
    short = parse(to_text(with_named_parts(inline, features)))
    table = knocks(rng.integers(2, size=(1, 30)), rng, decay=lambda label: 3 + 4 * label)
    again = QuantityProbe.of(short, list(features)).values(rows_for(theory, table))[1]
    assert np.allclose(again, values(theory, features, table), atol=0.02)
    assert "x_slope_" in to_text(short) and len(to_text(short)) < len(to_text(inline))
    assert all(describe_feature(short, k) == describe_feature(inline, k) for k in features)
    assert describe_feature(short, "x_core_unlike_last").text == (
        "how unlike the shape of x from 47 ms to 32 ms ago is to that of the last event"
    )
    assert describe_feature(short, "earliness").text.startswith("how early the event is")


def test_learners_are_kept_from_a_triggers_threshold_unless_a_rule_reads_it():
    rules = EVENTS.replace(
        "decide when go", "floor = ema(abs(x) over 512)\ndecide when x > 4 * floor"
    )

    def timing(rules):
        theory = with_quantities(parse(rules), {"found": Feature("max", "x", 8)})
        return hide_windows(theory, found=["found"]).timing

    assert timing(rules) == {"floor"}
    assert not timing(rules + "if floor > 9 +- 3 then y is b")
    # Once the event is over, the input itself tells only its baseline.
    assert timing(rules + "labels mark events\nevent delay 40") == {"floor", "x"}


AXES = "input ax, ay, az: -40 .. 40 step 0.02\noutput y: a | b\nrate 50 Hz\nevery 128"


def test_features_of_a_vector_ignore_how_the_sensor_is_turned():
    rng, theory, time = np.random.default_rng(0), parse(AXES), np.arange(640)
    features = bank.named(theory, vectors(theory.inputs, 128, Scales(50, (128,), 128)))
    motion = np.c_[np.sin(time), 0.3 * np.sin(0.7 * time), 9.8 + 3 * np.sin(1.3 * time)]
    turned = motion @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    before, after = (
        values(theory, features, dict(zip(["ax", "ay", "az"], each.T, strict=True)))
        for each in (motion, turned)
    )
    assert np.abs(after - before).max() < 0.05
    along = before[-1, list(features).index("axyz_along_gravity")]
    assert np.exp(along) == pytest.approx(3 * 2 / np.pi, rel=0.05)


def test_shares_ignore_a_gain_or_an_offset_that_all_inputs_have():
    rng, theory = np.random.default_rng(0), parse(AXES)
    features = bank.named(theory, shares(theory.inputs, 128, Scales(50, (128,), 128)))
    table = {x: rng.normal(k, k + 1, 256) for k, x in enumerate(["ax", "ay", "az"])}
    before = values(theory, features, table)
    louder = values(theory, features, {x: 2 * readings for x, readings in table.items()})
    higher = values(theory, features, {x: readings + 7 for x, readings in table.items()})
    assert np.allclose(higher, before, atol=0.03)
    assert np.allclose(louder[:, ::2], before[:, ::2], atol=0.03)


@pytest.mark.slow
def test_the_last_of_many_inputs_is_found_as_readily_as_the_first():
    rng, names = np.random.default_rng(0), [f"c{k}" for k in range(128)]
    rules = f"input {', '.join(names)}: -512 .. 511 step 1\noutput y: a | b\nevery 32"
    theory = replace(parse(rules + "\nrate 100 Hz"), recording="run")
    labels = np.arange(120).repeat(32) // 5 % 2
    x = rng.normal(0, 30, (len(labels), len(names)))
    x[:, -1] += 60 * labels * np.sin(1.2 * np.arange(len(labels)))
    table = dict(zip(names, x.T, strict=True))
    table |= {"y": np.array(["a", "b"])[labels], "run": np.arange(len(labels)) // 160}
    assert next(iter(found(theory, table))).startswith("c127_")
