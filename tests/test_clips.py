"""Models that were trained on synthetic clips, at work on long and endless streams."""

from dataclasses import replace

import numpy as np
import pytest

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.events.clips.choosing import ClipFinder, obstacle
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

HEAD = "input x: 0 .. 1023 step 1\noutput y: low | high\nrate 1 kHz\nevery recording up to 256\n"
RULE = "if mean(abs(change(x over 1)) over recording) > {} then y is high\notherwise y is low\n"
QUICK = Options("rules", repair=False, features=False)


def burst(rng, label, length=64):
    time = np.arange(length)
    swell = np.exp(-np.square((time - 0.4 * length) / 9))
    return 512 + 200 * swell * np.sin(time * (0.5, 1.6)[label]) + rng.normal(0, 1, length)


def hiss(rng, label, length=64):
    return 512 + rng.normal(0, (10, 40)[label], length)


def recordings(clips, labels):
    lengths = [len(clip) for clip in clips]
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    codes = np.concatenate(clips).round().astype(np.int64)[:, None]
    return Rows(codes, {"y": np.repeat(labels, lengths)}, first)


def clips_of(maker, seed, count=24):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    return recordings([maker(rng, label) for label in labels], labels)


def endless(model, readings):
    codes = np.round(readings).astype(np.int64)[:, None]
    due, results = decisions(model.graph, codes, last=np.zeros(len(codes), bool))
    return due, results[:, 0]


@pytest.mark.slow
def test_rules_that_were_tuned_on_clips_find_them_in_an_endless_stream():
    trained = learn(parse(HEAD + RULE.format("30 +- 10")), clips_of(burst, 0), QUICK)
    model, rng = file.loads(file.dumps(trained.model)), np.random.default_rng(1)
    labels = rng.integers(2, size=30)
    parts = [np.r_[rng.normal(512, 1, rng.integers(80, 900)), burst(rng, y)] for y in labels]
    parts[3][20] += 300
    due, results = endless(model, np.concatenate([*parts, np.full(99, 512)]))
    assert results.tolist() == labels.tolist()
    assert np.abs(due - np.cumsum([len(part) for part in parts])).max() < 32
    assert "100.0% get the one result" in trained.notes[0]


def test_a_steady_signal_gets_a_fresh_result_for_each_clips_length():
    trained = learn(parse(HEAD + RULE.format("25 +- 10")), clips_of(hiss, 0), QUICK)
    rng, labels = np.random.default_rng(1), [0] * 20 + [1, 0, 1]
    due, results = endless(trained.model, np.concatenate([hiss(rng, y) for y in labels]))
    assert due.tolist() == list(range(63, 23 * 64, 64)) and results.tolist() == labels
    assert "for every 64 samples" in trained.notes[0]


@pytest.mark.parametrize("maker", [burst, hiss])
def test_no_framing_changes_what_a_short_recording_gets(maker):
    rules = HEAD.replace("low | high", "0 .. 300000 step 1")
    theory = parse(rules + "otherwise y is sum(x over recording)")
    rng = np.random.default_rng(2)
    lengths = [1, 2, 64, *rng.integers(3, 64, 30)]
    others = [rng.choice([burst, hiss])(rng, k % 2)[-n:] for k, n in enumerate(lengths)]
    test = recordings(others, np.zeros(len(others)))
    expected = decisions(compile_rules(theory).graph, test.codes, test.first)
    framings = ClipFinder(parse(HEAD), clips_of(maker, 0)).framings
    assert len(framings) == (6 if maker is burst else 1)
    for framing in framings:
        graph = compile_rules(parse(to_text(framing.written(theory)))).graph
        found = decisions(graph, test.codes, test.first)
        assert all(np.array_equal(*pair) for pair in zip(found, expected, strict=True))


def test_no_result_comes_from_more_samples_than_the_sums_have_room_for():
    rules = HEAD.replace("low | high", "0 .. 999 step 1")
    theory, rng = parse(rules + "otherwise y is sum(true over recording)"), np.random.default_rng(3)
    quiet = np.full(700, 512)
    stream = np.r_[quiet, 512 + 200 * np.sin(np.arange(3000)), quiet, burst(rng, 0), quiet]
    for framing in ClipFinder(parse(HEAD), clips_of(burst, 0)).framings:
        counts = endless(compile_rules(framing.written(theory)), stream)[1]
        assert len(counts) == 2 and counts.max() < 128


def test_a_label_for_rest_does_not_set_the_thresholds():
    rng, labels = np.random.default_rng(4), np.arange(24) % 2
    rows = recordings([burst(rng, 1) if y else rng.normal(512, 1, 64) for y in labels], labels)
    assert ClipFinder(parse(HEAD), rows).framings[0].weak > 10


@pytest.mark.slow
def test_a_budget_with_no_room_keeps_the_model_of_clips():
    theory, rows = parse(HEAD + RULE.format("30 +- 10")), clips_of(burst, 0)
    whole = learn(theory, rows, replace(QUICK, rams=0))
    tight = learn(theory, rows, replace(QUICK, rams=0, cells=whole.cost.cells - 50))
    assert whole.theory.events.restart and not tight.theory.events.restart
    assert "finds none in a stream" in tight.notes[0]


@pytest.mark.parametrize(
    "line", ["always if x > 900 then y is high", "if x > 9 until x < 2 then y is high"]
)
def test_rules_that_would_mean_something_else_in_a_stream_are_left_alone(line):
    assert obstacle(parse(HEAD + line)) and not obstacle(parse(HEAD + RULE.format(3)))
