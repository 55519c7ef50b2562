"""The learned trigger and its gate, on synthetic events."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from lnn_hw.data.rows import UNLABELLED, Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.describe import describe
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.cost import Budget
from lnn_hw.learn.decisions import due_places
from lnn_hw.learn.events.answers import labelled_samples
from lnn_hw.learn.events.detection import TriggerLearner, as_written
from lnn_hw.learn.events.trigger.bands import Averages, BandPass, Change
from lnn_hw.learn.events.trigger.excerpt import BLOCK, Marks, TriggerExcerpt
from lnn_hw.learn.events.trigger.form import (
    BandTerm,
    Picker,
    Trigger,
    TriggerLevel,
    TriggerThreshold,
)
from lnn_hw.learn.events.trigger.kernels import find_tops
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

HEAD = "rate 1 kHz\nlabels mark events\noutput y: slow | fast\n"
ONE = f"input x: -8192 .. 8191 step 1\n{HEAD}"
THREE = f"input a: -8192 .. 8191 V step 1\ninput b, c: -819.2 .. 819.1 mA step 0.1\n{HEAD}"
QUICK = Options("weighted", features=False)
FEATURES = """
swing = range(x over 100)
pitch = log(max(abs(change(x over 1)) over 100)) - log(swing)
ringing = log(mean(abs(change(x ago 20 over 1)) over 20)) - log(swing)
"""
TIME, ZERO = np.arange(60), 8192


def knock(rng, label, decay=12):
    return rng.uniform(400, 4000) * np.exp(-TIME / decay) * np.sin(TIME * (0.5, 1.3)[label] + 0.5)


def dip(rng, label):
    return -rng.uniform(300, 3000) * (width := TIME / (6, 2)[label]) * np.exp(1 - width)


def stream(seed, shape=knock, count=48, channels=1, early=0, decoys=False):
    """Four recordings whose last channel has events, on a baseline that drifts."""
    rng = np.random.default_rng(seed)
    starts = 200 + 300 * np.arange(count) + rng.integers(-60, 60, count)
    labels, time = rng.integers(2, size=count), np.arange(300 * count + 48)
    x = rng.normal(0, 15, (len(time), channels)) + 900 * np.sin(time / 700)[:, None]
    real = rng.random(count) < 0.6 if decoys else np.ones(count, bool)
    for start, label, is_real in zip(starts, labels, real, strict=True):
        x[start : start + 60, -1] += shape(rng, label) if is_real else knock(rng, label, 3)
    y, marks = np.full(len(time), UNLABELLED), np.zeros(len(time), np.int32)
    places = (starts - early + rng.integers(-4, 5, count))[real]
    y[places], marks[places] = labels[real], 1
    first = np.isin(time, np.arange(4) * 75 * count + [0, 48, 48, 48])
    codes = (x + ZERO).round().astype(np.int64)
    return Rows(codes, {"y": y}, first, rate=Fraction(1000), marks=marks)


def learned_trigger(rules, rows):
    found = TriggerLearner(parse(rules), rows, Budget.of(Options(), 1000)).detection()
    return replace(found, theory=parse(to_text(found.theory)))


def answers(model, rows):
    """The result of each mark, or None, and the number of other results."""
    due, codes = decisions(model.graph, rows.codes, rows.first)
    near = np.abs(due - model.event_delay - rows.mark_places()[:, None]) <= 30
    return [codes[is_near, 0][0] if is_near.any() else None for is_near in near], len(
        due
    ) - near.any(1).sum()


@pytest.mark.parametrize(
    "rules, kind",
    [(ONE, {"early": 70}), (ONE, {"shape": dip, "count": 20}), (THREE, {"channels": 3})],
)
def test_a_learned_trigger_finds_new_events_and_nothing_else(rules, kind):
    found = learned_trigger(rules, stream(0, **kind))
    test = stream(1, **kind | {"count": 100})
    new = as_written(found.theory, test)
    pairing = new.pairing(test)
    assert len(new.missed) <= 1 and len(new.false) == 0
    # The marks themselves are off by up to four samples.
    assert np.quantile(np.abs(pairing.results - pairing.marks - new.delay), 0.9) <= 8
    assert found.theory.sources([found.theory.due]) & set("abcx") == {found.theory.inputs[-1].name}


def test_marks_of_nothing_are_missed_when_held_out():
    rows = stream(0, shape=lambda rng, label: 0 * TIME, count=24)
    assert learned_trigger(ONE, rows).mistakes >= 12


def test_a_stated_delay_is_kept():
    found = learned_trigger(ONE + "event delay 45", rows := stream(0))
    pairing = found.pairing(rows)
    assert found.delay == 45 and abs(np.median(pairing.results - pairing.marks) - 45) <= 1
    with pytest.raises(LnnError, match="Raise 'event delay'"):
        learned_trigger(ONE + "event delay 45", stream(0, early=70))


def test_events_are_found_without_marks_and_noise_is_refused():
    rows = stream(0)
    unmarked = replace(rows, marks=None, targets={"y": rows.recordings().astype(np.int64) % 2})
    due = learned_trigger(ONE, unmarked).due
    assert len(due) == 48 and np.ptp(due - rows.mark_places()) < 25
    noise = stream(0, shape=lambda rng, label: 0 * TIME).codes
    with pytest.raises(LnnError, match="No events stand out"):
        learned_trigger(ONE, replace(unmarked, codes=noise))


@pytest.mark.parametrize("seed", range(6))
def test_the_printed_rules_find_what_the_search_counted(seed):
    rng, rows = np.random.default_rng(seed), stream(seed, channels=3)
    bands = Change(2), Averages(1, 8), Averages(2, 16, True), BandPass.between(60, 250, rows.rate)
    terms = BandTerm(2, bands[seed % 4]), BandTerm(0, bands[rng.integers(2)], -1)
    level = TriggerLevel(
        terms[: 1 + seed % 2], (1, 8)[seed // 3], ("either", "up", "down")[seed % 3]
    )
    threshold = [
        TriggerThreshold(200),
        TriggerThreshold(90, "ema", 3),
        TriggerThreshold(90, "peak", Fraction(1, 2)),
    ]
    trigger = Trigger(Picker(level, 20, 64, 512), threshold[seed % 3], 0)
    due = due_places(parse(to_text(trigger.written(parse(THREE), (30, 90)[seed % 2]))), rows)

    excerpt = TriggerExcerpt.of(
        Marks(rows, rows.mark_places(), np.ones(48), np.zeros(48, int), 9), 1 << 20
    )
    places, tops = find_tops(level.values(excerpt.signal, excerpt.bounds), excerpt.bounds, 64, 512)
    followed = tops[:, 1 if trigger.threshold.follows == "ema" else 2]
    limits = np.maximum(trigger.threshold.floor, float(trigger.threshold.factor) * followed)
    loud = places[tops[:, 0] > limits]
    peaks = loud[np.diff(loud, append=1 << 30) > 20] + (30, 90)[seed % 2]
    apart = np.abs(due[:, None] - peaks)
    # Rounding may move a flat peak by a few samples, but moves no others.
    assert np.median(apart.min(0)) == 0
    assert len(peaks) > 8 and (apart.min(0) > 8).sum() + (apart.min(1) > 8).sum() <= 4


def test_an_excerpt_stands_for_all_the_samples_and_keeps_rare_marks():
    rows = Rows(np.arange(100 * BLOCK)[:, None], {}, np.arange(100 * BLOCK) % (25 * BLOCK) == 0)
    places = np.array([5, 30 * BLOCK + 7, 31 * BLOCK, 99 * BLOCK])
    excerpt = TriggerExcerpt.of(Marks(rows, places, np.ones(4), np.arange(4), 9), 8 * BLOCK)
    lengths = np.diff(excerpt.zones, append=len(excerpt))
    assert len(excerpt) < len(rows) / 3 and lengths @ excerpt.weights == pytest.approx(len(rows))
    pieces = np.searchsorted(excerpt.bounds, excerpt.places, "right") - 1
    assert (excerpt.signal(0)[excerpt.places] + excerpt.sources[pieces] == places).all()
    assert excerpt.folds[excerpt.zone_of(excerpt.places)].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "due", ["since(go) == 5", "(since(go) == 3) ago 9", "since(since(go) == 6) == 2", "go ago 2"]
)
def test_no_two_events_come_closer_than_a_models_pacing_says(due):
    model = compile_rules(parse(f"input go: bit\noutput y: bit\ndecide when {due}\nif go then y"))
    rng = np.random.default_rng(0)
    places = decisions(model.graph, 1 * (rng.random((9000, 1)) < 0.2), rng.random(9000) < 0.02)[0]
    assert np.diff(places).min() == (model.pacing.spacing if model.pacing else 1)


@pytest.mark.slow
def test_labels_a_number_and_a_rate_come_with_each_event():
    more = "output size: 0 .. 99 step 1\noutput pace: 0 .. 9 Hz step 0.1\n"
    theory = parse(
        f"{ONE}{more}{FEATURES}pace = 1 / median(period(each_event over 2 s) over 5 events)"
    )

    def sized(rows):
        sizes = np.full(len(rows), np.nan)
        for mark in rows.mark_places():
            sizes[mark] = np.ptp(rows.codes[mark - 9 : mark + 40]) / 100
        return replace(rows, targets=rows.targets | {"size": sizes})

    model, test = learn(theory, sized(stream(0, count=96)), QUICK).model, sized(stream(1))
    results, false = answers(model, test)
    assert np.mean(results == test.targets["y"][test.mark_places()]) > 0.9 and not false
    _, sizes, paces = decisions(model.graph, test.codes, test.first)[1].T
    assert np.corrcoef(sizes, test.targets["size"][test.mark_places()])[0, 1] > 0.85
    assert abs(np.median(paces) / 10 - 1000 / 300) < 0.3


@pytest.mark.slow
def test_the_users_trigger_gets_a_delay_and_a_gate_for_its_false_events():
    theory = parse(
        ONE + FEATURES + "decide when since(starts(any(abs(change(x over 1)) > 120 over 60))) == 50"
    )
    trained = learn(theory, stream(0, count=160, decoys=True), QUICK)
    model, test = file.loads(file.dumps(trained.model)), stream(1, count=100, decoys=True)
    results, false = answers(model, test)
    assert model.send_when == "genuine" and [output.name for output in model.outputs] == ["y"]
    assert abs(model.event_delay - 50) <= 2 and false <= 3
    assert np.mean(results == test.targets["y"][test.mark_places()]) > 0.9
    text = describe(theory, replace(trained, rows=labelled_samples(theory, model, trained.rows)))
    assert parse(text).hidden == "genuine"


@pytest.mark.slow
def test_events_of_one_kind_need_no_classifier_and_clean_ones_no_gate():
    rows = stream(0)
    rows = replace(rows, targets={"y": rows.targets["y"].clip(max=0)})
    model = learn(parse(ONE.replace("slow | fast", "knock")), rows).model
    assert not model.send_when and answers(model, stream(1)) == ([0] * 48, 0)
