"""Features found by training, on synthetic streams that each hide one known property."""

import numpy as np
import pytest
from scipy import signal

from lnn_hw.data.reader import rows_for
from lnn_hw.hdl.core import Target
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.frontend import bank, sample, search
from lnn_hw.learn.frontend.signals import with_quantities
from lnn_hw.learn.options import Options
from lnn_hw.learn.split import FINAL
from lnn_hw.rules.elements import Feature, parts
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

HEAD = "input x: -2048 .. 2047 step 1\noutput y: a | b\nrecording from run\n"
BLOCKS = HEAD + "rate 1000 Hz\nevery 256\n"
TIME = np.arange(2048) / 1000


def recorded(rules, make, count=12, seed=0):
    """`make` gives a recording of label 0 or 1. Each gets a gain of its own."""
    rng, theory = np.random.default_rng(seed), parse(rules)
    clips = [make(k % 2, rng) * rng.uniform(60, 120) for k in range(count)]
    run = np.repeat(np.arange(count), list(map(len, clips)))
    table = {"x": np.concatenate(clips), "run": run, "y": np.array(["a", "b"])[run % 2]}
    return theory, rows_for(theory, table)


def hum(label, rng):
    return rng.normal(size=len(TIME)) + np.sin(2 * np.pi * (200 + 20 * label) * TIME)


def found_by(members, theory, rows, labelled=None, **options):
    labelled = labelled or Decisions.of(theory.outputs[0], rows, due_places(theory, rows), True)
    budget = Budget.of(Options(**options), theory.rate and float(theory.rate)).for_features()
    return search.find_features(theory, rows, labelled, budget, members)


def added(theory, rows, **options):
    features = bank.named(theory, *found_by([FINAL], theory, rows, **options))
    found = with_quantities(theory, features)
    assert parse(to_text(found)).quantities == found.quantities
    return features


def bands(features):
    inside = (part for quantity in features.values() for part in parts(quantity))
    return [part.settings[:2] for part in inside if getattr(part, "op", "") == "bandpass"]


@pytest.mark.slow
def test_two_close_tones_get_bands_that_part_them():
    features = added(*recorded(BLOCKS, hum))
    assert len(features) <= 3 and all(name.startswith("x_") for name in features)
    assert any((low < 200 < high) != (low < 220 < high) for low, high in bands(features))


@pytest.mark.slow
def test_the_users_own_features_come_first():
    definitions = "".join(
        f"at{f} = log(rms(bandpass(x, {f - 4} Hz .. {f + 4} Hz, order 2) over 256))\n"
        for f in (200, 220)
    )
    assert len(added(*recorded(BLOCKS + definitions, hum))) == 0


@pytest.mark.slow
def test_noise_gets_hardly_any_feature():
    assert len(added(*recorded(BLOCKS, lambda _, rng: rng.normal(size=2048), count=24))) <= 2


@pytest.mark.slow
def test_a_members_features_owe_nothing_to_the_labels_of_its_fold():
    theory, rows = recorded(BLOCKS, hum, count=16)
    labelled = Decisions.of(theory.outputs[0], rows, due_places(theory, rows), True)
    before = found_by([0, 1], theory, rows, labelled)
    held = np.isin(rows.recordings(), labelled.rows.recordings()[labelled.split.folds == 0])
    rows.targets["y"][held] ^= 1
    after = found_by([0, 1], theory, rows, labelled)
    assert before[0] == after[0] and before[1] != after[1]


def test_one_function_adds_a_kind_of_feature(monkeypatch):
    def ramps(inputs, window, scales):
        yield bank.Proposal(0, "ramp", Feature("haar", "x", window))

    monkeypatch.setattr(bank, "FAMILIES", [ramps, bank.across_inputs])
    teeth = np.arange(2048) % 256 / 128
    assert list(added(*recorded(BLOCKS, lambda label, _: teeth[:: 1 - 2 * label]))) == ["ramp"]


@pytest.mark.slow
def test_a_slow_clock_rules_out_filters():
    theory, rows = recorded(BLOCKS, hum)
    features = added(theory, rows, chip=Target(mhz=0.05), cells=200)
    assert features and not bands(features)


def test_clips_with_no_rate_get_features_of_the_whole_recording():
    def walk(label, rng):
        return signal.lfilter([1], [1, -0.8 * label], rng.normal(size=rng.integers(80, 200)))

    features = added(*recorded(HEAD + "every recording up to 256", walk, count=40))
    lengths = {p.length for q in features.values() for p in parts(q) if isinstance(p, Feature)}
    assert 0 in lengths and not bands(features)


@pytest.mark.slow
def test_a_number_that_is_due_on_every_row_gets_windows():
    rng = np.random.default_rng(0)
    loudness = np.repeat(rng.uniform(10, 200, 30), 100)
    theory = parse("input x: -2048 .. 2047 step 1\noutput y: 0 .. 200\nrate 100 Hz")
    rows = rows_for(theory, {"x": loudness * rng.normal(size=3000), "y": loudness})
    first = next(iter(added(theory, rows).values()))
    assert 16 <= max(p.length or 0 for p in parts(first) if isinstance(p, Feature)) <= 128


@pytest.mark.slow
def test_a_long_stream_is_searched_in_excerpts_that_keep_every_label(monkeypatch):
    _, rows = recorded(BLOCKS, hum)
    rows.targets["y"][5000:5010] = 2
    monkeypatch.setattr("lnn_hw.data.rows.PIECE_ROWS", 512)
    part = rows.excerpt(6000, 8)
    assert 5000 < len(part) < 8000 and set(part.targets["y"]) == {0, 1, 2}
    assert set(np.diff(part.bounds())) == {512}
    monkeypatch.setattr(sample, "MOST_READINGS", 17_000)
    assert bands(added(*recorded(BLOCKS, hum)))
