"""Summaries, evidence and pictures name the causes that are known to lie behind a model."""

import json
import re
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from test_kernels import AXES, stream_of, task_of

from lnn_hw import explain, predict
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.explanation.describe import describe
from lnn_hw.explanation.evidence import DecidingFeatures
from lnn_hw.explanation.heads import Heads, known_features
from lnn_hw.explanation.kernels import in_bands
from lnn_hw.explanation.measuring import summarised
from lnn_hw.explanation.summary import SCREEN, summary_lines
from lnn_hw.explanation.themes import overall_shares, shares_by, signal_keys
from lnn_hw.explanation.waveforms import telling_lobes
from lnn_hw.flow.report import write_report
from lnn_hw.graph.evaluate import decisions
from lnn_hw.hdl.core import Resources
from lnn_hw.learn.learners.kernels.bank import bank_of
from lnn_hw.learn.learners.kernels.learner import sums_of
from lnn_hw.learn.sampling import anywhere
from lnn_hw.learn.training import Trained
from lnn_hw.learn.unread import without_unread
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.splice import Head, with_head
from lnn_hw.model.units.basic import Sum
from lnn_hw.model.units.kernels import Channel, KernelFeature, Pooling, Tap
from lnn_hw.model.units.neurons import Knots, Neuron
from lnn_hw.model.units.recurrent import LightCell, Part
from lnn_hw.report import features as pictures
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text

SAVED = Path(__file__).parent / "saved"
FOUR = "input a, b, c, d: 0 .. 100 mV step 1\noutput y: bit\n"
ZERO = Sum("zero", {})


def model_of(text, *units, scores=("zero", "lead")):
    """A model of some rules, in which any units decide the output `y`."""
    model = compile_rules(parse(text), text, text)
    return with_head(model, "y", Head((ZERO, *units), scores)) if units else model


def readings(model, count=3000):
    return anywhere(model.inputs, count, np.random.default_rng(0))


def signal_shares(model):
    known, (summary,) = known_features(model), model.summaries
    return shares_by(signal_keys, [known[k] for k in summary.features], overall_shares(summary))


def saved(model, folder):
    (folder / "model.json").write_text(file.dumps(model))
    return folder


def test_a_linear_head_is_attributed_exactly():
    model = model_of(FOUR, Sum("lead", {"a": 3, "b": -2, "c": 1}, -100))
    heads, rows = Heads(model, model.outputs), readings(model, 50)
    (head,) = heads.heads
    seen = head.observed(heads.trace(rows))
    weights = head.weights(seen.forced, np.ones(50, int), np.zeros(50, int))
    orders = head.attribution.orders(2, np.random.default_rng(0))
    found = head.attribution.contributions(seen.moments, rows.codes[::-1, :3], weights, orders)
    assert [feature.text for feature in head.features] == ["a", "b", "c"]
    assert (found == (rows.codes - rows.codes[::-1])[:, :3] * [3, -2, 1]).all()


@pytest.mark.parametrize("seed", range(3))
def test_any_head_gets_the_shapley_values_of_the_whole_model(seed):
    rng, table = np.random.default_rng(seed), tuple(np.arange(-8, 8) ** 3 // 20)
    weights = [dict(zip("abc", rng.integers(1, 6, 3).tolist(), strict=True)) for _ in range(2)]
    neurons = [
        Neuron(
            f"n{k}",
            neuron_weights,
            -50 * sum(neuron_weights.values()),
            5,
            Knots(-8, 0, tuple(map(int, table))),
        )
        for k, neuron_weights in enumerate(weights)
    ]
    model = model_of(FOUR, *neurons, Sum("lead", {"n0": 4, "n1": -3, "d": 1}))
    heads, rows = Heads(model, model.outputs), readings(model, 20)
    (head,), references = heads.heads, rows.codes[::-1]

    def lead(real):
        codes = np.where(np.isin(range(4), real), rows.codes, references)
        return decisions(model.graph, codes, signals=["lead"])[1][:, 0]

    wanted = np.zeros((20, 4))
    for order in permutations(range(4)):
        for turn, player in enumerate(order):
            wanted[:, player] += (lead(order[: turn + 1]) - lead(order[:turn])) / 24
    moments, orders = head.observed(heads.trace(rows)).moments, head.attribution.orders(6, rng)
    found = head.attribution.contributions(moments, references, np.tile([-1, 1], (20, 1)), orders)
    assert len(head.attribution.players) == 3 and np.allclose(found, wanted)


@pytest.mark.parametrize(
    ("rule", "causes"),
    [
        ("if a > 30 and b > 30 and c > 30 then y", "abc"),
        ("if a > 50 xor d > 50 then y", "ad"),
        ("if at least 2 of (b > 50, c > 50, d > 50) then y", "bcd"),
        ("y += -1\nif a > 50 +- 20 then y += 1\nif c > 50 +- 20 then y += 1", "ac"),
        ("always if b > 80 or c > 80 then y", "bc"),
    ],
)
def test_equal_causes_in_rules_get_equal_shares(rule, causes):
    model = model_of(FOUR + rule)
    wanted = dict.fromkeys(causes, 1 / len(causes))
    assert signal_shares(summarised(model, readings(model))) == pytest.approx(wanted, abs=0.04)


def test_the_summary_gives_directions_and_values_in_units(tmp_path):
    model = model_of(FOUR + "if a > 80 and b < 50 then y\n")
    text = explain(saved(summarised(model, readings(model)), tmp_path))
    assert text.startswith("# y is decided by 1 rule.\n") and parse(text) == parse(model.learned)
    (high,), (low,) = (
        re.findall(rf"{x}, (\d+) mV against", text) for x in ("a: higher", "b: lower")
    )
    assert abs(int(high) - 90) <= 2 and abs(int(low) - 25) <= 4


def findings_of(text):
    """By label and feature: the share, and the words of the comparison."""
    model, found = model_of(text), {}
    for line in summary_lines(summarised(model, readings(model))):
        if title := re.match(r"(\w+) \(", line):
            found[label := title[1]] = {}
        elif finding := re.match(r" +(\d+)% (\w+): (.*)", line):
            found[label][finding[2]] = int(finding[1]), finding[3]
    return found


def test_a_rare_label_does_not_stand_for_half_of_the_others():
    text = FOUR.replace("bit", "rare | bad | good") + "if d > 98 then y is rare\n"
    found = findings_of(text + "if a > 50 then y is bad\notherwise y is good\n")
    assert found["good"]["a"][0] > 90 and found["bad"]["a"][0] > 90
    ours, theirs = re.fullmatch(r"higher, (\d+) mV against (\d+)", found["rare"]["d"][1]).groups()
    assert int(ours) > 98 and abs(int(theirs) - 49) <= 3


def test_a_feature_is_compared_with_the_label_that_it_rules_out():
    text = FOUR.replace("bit", "p | q | r | rest") + "otherwise y is rest\n"
    text += "if a > 75 then y is p\nif b > 67 then y is q\nif c > 50 then y is r\n"
    ours, theirs = re.fullmatch(
        r"lower, (\d+) mV against (\d+) for p", findings_of(text)["rest"]["a"][1]
    ).groups()
    assert abs(int(ours) - 37) <= 4 and abs(int(theirs) - 88) <= 2


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("a in 30 .. 70", r"about (4[7-9]|5[0-3]) mV, with others on both sides"),
        ("a < 20 or a > 80", r"low or high, with others in between at about (4[7-9]|5[0-3]) mV"),
        ("a < 25 or a > 88", r"low or high, .*"),
        ("a in 0 .. 24 or a in 50 .. 74", r"lower, .*"),
        (
            "a > 50 xor b > 50",
            r"about \d+ mV, and neither clearly higher nor lower than for others",
        ),
    ],
)
def test_a_feature_with_no_one_direction_is_described_by_its_shape(condition, words):
    assert re.fullmatch(words, findings_of(FOUR + f"if {condition} then y\n")["y"]["a"][1])


def test_close_values_get_the_digits_that_tell_them_apart():
    model = model_of("input t: 36.5 .. 36.54 degC step 0.001\noutput y: bit\nif t > 36.52 then y\n")
    assert "36.53 degC against 36.51" in summary_lines(summarised(model, readings(model)))[-1]


@pytest.mark.parametrize("count", [3, 12, 30, 90])
def test_a_summary_of_many_labels_fits_one_screen(count):
    labels = [f"l{k}" for k in range(count)]
    text = f"input a, b: 0 .. {count - 1} step 1\noutput y: {' | '.join(labels)}\n"
    model = model_of(text + "".join(f"if a == {k} then y is l{k}\n" for k in range(count)))
    lines = summary_lines(summarised(model, readings(model)))
    assert len(lines) <= SCREEN
    assert sum(line.startswith("l") for line in lines) >= min(count, SCREEN - 5)


def test_rules_that_decide_are_the_whole_reason(tmp_path):
    model = model_of(FOUR + "if a > 80 or b > 80 then y\nalways if d > 95 then not y\n")
    saved(summarised(model, readings(model)), tmp_path)
    found = predict(tmp_path, [[90, 5, 5, 5], [5, 85, 5, 5], [90, 5, 5, 99]], why=True)
    assert found.why.tolist() == ["a > 80", "b > 80", "always if d > 95"]


def test_why_names_the_features_wherever_a_head_decides(tmp_path):
    text = FOUR + "always if d > 95 then not y\n"
    model = model_of(text, Sum("lead", {"a": 1, "b": 1}, -100))
    saved(model := summarised(model, readings(model)), tmp_path)
    a, b = model.summaries[0].profiles[0].codes[:2]
    found = predict(tmp_path, [[a + 45, b + 15, 5, 5], [a, 99, 5, 5], [90, 90, 5, 99]], why=True)
    assert found.why.tolist() == [
        f"the network decides: a is {a + 45} mV, against {a} for not y (75%); "
        f"b is {b + 15} mV, against {b} for not y (25%)",
        f"the network decides: b is 99 mV, against {b} for not y (100%)",
        "always if d > 95",
    ]


def test_why_names_the_features_behind_conditions_that_training_has_named(tmp_path):
    model = replace(model_of(FOUR + "voter = a > 80 or b > 80\nif voter then y\n"), written=FOUR)
    saved(summarised(model, readings(model)), tmp_path)
    (why,) = predict(tmp_path, [[5, 85, 5, 5]], why=True).why
    assert re.fullmatch(r"voter: b is 85 mV, against \d+ for not y \(100%\)", why)


def test_why_contrasts_crisp_rules_with_the_commonest_label_and_not_the_first(tmp_path):
    written = FOUR.replace("bit", "rare | high | usual")
    text = written + "odd = c < 9 and d < 9\nif odd then y is rare\n"
    text += "if not odd and a > 80 then y is high\nif not odd and a <= 80 then y is usual\n"
    model = replace(model_of(text), written=written)
    saved(summarised(model, readings(model)), tmp_path)
    (why,) = predict(tmp_path, [[95, 50, 70, 70]], why=True).why
    assert re.search(r": a is 95 mV, against \d+ for usual \(100%\)$", why)


def test_a_number_is_explained_by_amounts(tmp_path):
    text = FOUR.replace("bit", "0 .. 400 step 1") + "always if d > 90 then y is 0\n"
    model = model_of(text, Sum("lead", {"a": 3, "b": 1}), scores=("lead",))
    model = summarised(model, readings(model))
    shares = signal_shares(model)
    assert shares["a"] > shares["d"] > shares["b"] > 0.03 and "c" not in shares
    a, b, _ = model.summaries[0].profiles[1].codes
    rows = [[a + 20, b - 30, 0, 0], [a, b, 0, 99]]
    free, forced = predict(saved(model, tmp_path), rows, why=True).why
    assert re.search(rf": a is {a + 20} mV, .* \(\+60\); b is {b - 30} mV, .* \(-30\)$", free)
    assert forced == "always if d > 90"


def test_events_are_explained_with_their_trigger_and_their_gate():
    text = "rate 100 Hz\ndecide when c > 90\nsend when real\nif d > 50 then real\n"
    model = model_of(FOUR + text + "if a > 50 then y\n")
    model = summarised(model, rows := readings(model))
    lines = summary_lines(model)
    assert lines[0].endswith("It reads c.") and "the gate `real`" in lines[1]
    assert [line.split()[1] for line in lines if "100%" in line] == ["a:", "d:"]
    sent, triggers = (sum(p.count for p in summary.profiles) for summary in model.summaries)
    assert triggers == (rows.codes[:, 2] > 90).sum()
    assert sent == ((rows.codes[:, 2] > 90) & (rows.codes[:, 3] > 50)).sum()
    assert [counting.output for counting in pictures.draw(model, rows)] == ["y", "real"]


def test_an_anomaly_lists_its_normal_ranges_in_units():
    text = FOUR.replace("bit", "anomaly") + "level = log(mean(abs(b) over 4))\n"
    text += "normal idle = a in 10 .. 20 and level in 1 .. 2\nnormal busy = a in 30 .. 45\n"
    lines = summary_lines(replace(model_of(text), written=FOUR))
    assert lines[2:] == ["  a: 10 to 45 mV", "  level of b over 4 samples: 2.72 to 7.39 mV"]


def test_an_anomaly_words_its_distance_and_its_relations_between_logarithms():
    text = FOUR.replace("bit", "anomaly") + "".join(f"{x}_log = log({x})\n" for x in "abc")
    text += "distance_from_healthy = min(abs(a - 10), abs(a - 30))\n"
    text += "normal healthy = distance_from_healthy in 0 .. 5"
    text += " and a_log + 0.4 * d - 0.8 * b_log in 1 .. 2 and (a_log - c_log) + 1 in 1 .. 2\n"
    assert summary_lines(replace(model_of(text), written=FOUR))[2:] == [
        "  distance from the nearest healthy prototype: 0 to 5",
        "  ln(a) plus 0.4 times d less 0.8 times ln(b): 1 to 2",
        "  ln(a relative to c) plus 1: 1 to 2 ln ratio",
    ]


@pytest.mark.parametrize(
    ("rules", "ties"),
    [
        ("if a > 59 then y is p\nif a > 39 then y is q", ["41"]),
        ("if a > 59 then y is p\nif a > 39 then y is q\nalways if a > 90 then y is p", ["31"]),
        ("if a > 59 then y is p\nif a < 39 then y is q", []),
        # Both are over one half from 61 on, but the second is always the truer.
        ("if a > 60 +- 200 bits 8 then y is p\nif a > 20 +- 200 bits 8 then y is q", []),
    ],
)
def test_the_learned_rules_say_when_the_order_of_labels_breaks_ties(rules, ties):
    theory = parse(f"input a: 0 .. 100 step 1\noutput y: p | q | r\n{rules}\notherwise y is r\n")
    model, rows = compile_rules(theory), Rows(np.arange(101)[:, None], {"y": np.zeros(101, int)})
    text = describe(theory, Trained(theory, model, Resources(), model, rows, {}))
    assert re.findall(r"declared earlier wins: on (\d+) rows for y", text) == ties


def test_windows_and_levels_are_read_in_units():
    text = "input x, z: -500 .. 500 mV step 1\noutput y: bit\nrate 100 Hz\nevery 50\n"
    model = model_of(text + "if log(mean(abs(x) over 50)) > 4 +- 0.2 then y\n")
    sizes = np.tile([20, 200], 20).repeat(50) * (-1) ** np.arange(2000)
    lines = summary_lines(summarised(model, Rows(np.c_[sizes, sizes] + 500, {})))
    ((ours, theirs),) = re.findall(
        r"level of x over 500 ms: higher, (\S+) mV against (\S+)", lines[-1]
    )
    assert (float(ours), float(theirs)) == pytest.approx((200, 20), rel=0.02)


def test_a_recurrent_cell_is_attributed_over_its_clip_in_any_pieces():
    """The cell keeps the peak of `b`, which rises early in a clip, and hardly hears `a`."""
    centred = [Sum(f"{x} centred", {x: 1}, -50) for x in "ab"]
    cell = LightCell(
        "cell", ("a centred", "b centred"), ((0, 0, 0), (0, 1, 16)), (1024, 0), ((1,),), 4, 6, 4
    )
    parts = Part("peak", "cell", 0), Sum("lead", {"peak": 1}, -25)
    model = model_of(FOUR + "every recording\n", *centred, cell, *parts)
    codes = np.random.default_rng(0).integers(40, 60, (60, 30, 4))
    codes[::2, 4:12, 1] += 40
    rows = Rows(codes.reshape(-1, 4), {}, np.arange(1800) % 30 == 0)
    model = summarised(model, rows)
    assert signal_shares(model)["b"] > 0.9
    course = pictures.draw(model, rows)[0].cards[0].plots[0]
    ours, theirs = (np.array(curve)[:, 1] for curve in course.curves.values())
    assert np.flatnonzero(abs(ours - theirs) > 0.5).tolist() == list(range(4, 12))

    def texts(size):
        evidence = DecidingFeatures(model, ["y"])
        for start in range(0, 1800, size):
            piece = Rows(rows.codes[some := slice(start, start + size)], {}, rows.first[some])
            yield from evidence(piece, rows.last()[some], {"y": np.ones(len(piece), bool)})["y"]

    whole = list(texts(1800))
    assert whole == list(texts(47))
    assert {text[:10] for text in whole[29::60]} == {"b averages"}, whole[29::60]


@pytest.mark.parametrize(
    ("statistic", "offset", "words", "value"),
    [
        ("level", 0, "level of x from 13 to 37 Hz", 200 / np.pi * 1.09),
        ("peak", 0, "peak of x from 13 to 37 Hz", 100),
        ("share", 200, "time that x from 13 to 37 Hz is over 50 mV", 25),
    ],
)
def test_a_kernel_feature_is_described_and_measured_in_its_signals_unit(
    statistic, offset, words, value
):
    """The difference over two samples passes a quarter of the rate, and a tone is there."""
    text = "input x: -200 .. 200 mV step 0.5\noutput y: bit\nrate 100 Hz\nevery 400\n"
    taps = Tap("line", 0, 1), Tap("line", 2, -1)
    feature = KernelFeature("f", statistic, taps, offset, "all", 20, 1, 0, 3)
    units = Channel("line", "x", 1, 1, 400, 0, 2), Pooling("all", 1, 400, 0, 400), feature
    model = model_of(text, *units, Sum("lead", {"f": 1}, -9))
    heads = Heads(model, model.outputs)
    phase = np.pi / 2 * np.arange(800) + (0.5 if statistic == "level" else 0)
    rows = Rows((400 + 2 * (30 + 100 * np.sin(phase))).round().astype(np.int64)[:, None], {})
    (head,) = heads.heads
    assert head.features[0].text.replace("12 to 38", "13 to 37") == words
    assert head.observed(heads.trace(rows)).values[1, 0] == pytest.approx(value, rel=0.03)


@pytest.fixture(scope="module")
def hums():
    """A hum at 7 or 38 Hz on the second axis tells the label. Loud decoys are on all three."""
    rng, labels, time = np.random.default_rng(0), np.arange(90) % 3, np.arange(128)[:, None] / 100
    clips = []
    for label in labels:
        decoys = rng.uniform(0, 90, 3) * np.sin(2 * np.pi * 20 * time + rng.uniform(0, 7, 3))
        hum = np.sin(2 * np.pi * [0, 7, 38][label] * time + rng.uniform(0, 7)) * bool(label)
        clips.append(rng.normal(0, 12, (128, 3)) + decoys + hum * [0, 80, 0])
    text = AXES + 'output shape: "<b>quiet</b>" | low | high\nevery recording\n'
    task = task_of(text, rows := stream_of(clips, "shape", labels))
    theory, model = task.assemble([sums_of(task, bank_of(task, task.stream))[0][0]])
    return summarised(replace(model, written=text, learned=to_text(theory)), rows), rows


@pytest.mark.slow
def test_kernels_are_gathered_into_the_signal_and_the_band_that_tell(hums):
    model, _ = hums
    assert signal_shares(model)["ay"] > 0.6
    lines = summary_lines(model)
    for label, hertz in (("low", 7), ("high", 38)):
        first = lines[next(k for k, line in enumerate(lines) if line.startswith(label)) + 1]
        band = first.rpartition("mainly")[2]
        assert " ay " in first and names_frequency(band, hertz), first
        assert not names_frequency(band, 45 - hertz), first


def names_frequency(text, hertz):
    bands = re.findall(r"from ([\d.]+) to ([\d.]+) Hz", text)
    return any(float(low) <= hertz <= float(high) for low, high in bands)


@pytest.mark.parametrize("sizes", [(100, 100), (150, 40)])
def test_a_kernel_that_hears_each_label_in_another_band_names_both(sizes):
    """The difference over four samples passes 12.5 and 37.5 Hz alike."""
    text = "input x: -200 .. 200 mV step 0.5\noutput y: none | low | high\nrate 100 Hz\nevery 400\n"
    taps = Tap("line", 0, 1), Tap("line", 4, -1)
    feature = KernelFeature("f", "level", taps, 0, "all", 20, 1, 0, 3)
    units = Channel("line", "x", 1, 1, 400, 0, 4), Pooling("all", 1, 400, 0, 400), feature
    model = model_of(text, *units, Sum("lead", {"f": 1}), scores=("zero", "lead", "lead"))
    tones = np.sin(2 * np.pi * np.outer([0, 0.125, 0.375], np.arange(400)))
    rows = Rows((400 + 2 * tones * np.c_[[0, *sizes]]).round().astype(np.int64).reshape(-1, 1), {})
    named, starts = known_features(model)["f"], np.arange(3) * 400

    for labels, wanted in (([0, 1], [12.5]), ([0, 2], [37.5]), ([0, 1, 2], [12.5, 37.5])):
        stretches = starts[labels], starts[labels] + 399
        lobes = telling_lobes(model, [named], rows, *stretches, np.array(labels))["f"]
        name = in_bands(named, lobes.frequencies).text
        assert [hertz for hertz in (12.5, 37.5) if names_frequency(name, hertz)] == wanted
    assert lobes.main == pytest.approx({1: 0.125, 2: 0.375}, abs=0.005)


@pytest.mark.slow
def test_the_signal_with_the_largest_share_is_the_one_that_the_score_cannot_do_without(hums):
    model, rows = hums
    before, changed = decisions(model.graph, rows.codes, rows.first)[1], {}
    for column, field in enumerate(model.inputs):
        codes = rows.codes.copy()
        codes[:, column] = np.roll(codes[:, column], 128)
        changed[field.name] = (decisions(model.graph, codes, rows.first)[1] != before).mean()
    leader = next(iter(signal_shares(model)))
    assert changed.pop(leader) > 0.9 and max(changed.values()) < 0.1


@pytest.mark.slow
def test_the_report_draws_kernels_and_keeps_labels_as_text(hums, tmp_path):
    model, rows = hums
    (counting,) = pictures.draw(model, rows)
    gain, _, strongest = counting.cards[0].plots
    across, heights = np.array(gain.curves[""]).T
    assert heights[(across >= gain.marked[0]) & (across <= gain.marked[1])].max() > 0.3
    assert counting.signals[0] == "ay" and "ay" in strongest.curves
    page = write_report(saved(model, tmp_path)).read_text()
    assert "Gain against hertz" in page and "&lt;b&gt;quiet" in page and "<b>quiet" not in page


def test_what_a_head_does_not_read_is_dropped_and_interlocks_stay():
    written = FOUR + "hot = a > 50\ntunable limit = 90 in 0 .. 100\nalways if d > limit then y\n"
    learned = written + "found = max(c over 4)\nhigh = found > 9\nif hot and high then y\n"
    model = model_of(learned, Sum("lead", {"a": 1, "b": -1}))
    kept = without_unread(parse(learned), model, parse(written))
    assert to_text(kept) == to_text(parse(written))
    reading = model_of(learned, Sum("lead", {"y is 1": 50, "b": -1}))
    assert without_unread(parse(learned), reading, parse(written)) == parse(learned)


def test_a_model_with_no_summary_is_measured_on_rows_that_are_named(tmp_path):
    shutil.copy(SAVED / "examples-1.json", tmp_path / "model.json")
    assert "%" not in explain(tmp_path).partition("\n\n")[0]
    assert re.search(r"% temp: higher", explain(tmp_path, SAVED / "rows.csv"))


@pytest.mark.parametrize(("key", "value"), [("shares", []), ("rivals", [2])])
def test_a_damaged_summary_is_refused(tmp_path, key, value):
    model = model_of(FOUR + "if a > 80 then y\n")
    content = json.loads(file.dumps(summarised(model, readings(model))))
    content["summaries"][0]["profiles"][0][key] = value
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(LnnError, match="summary of 'y' is damaged"):
        explain(tmp_path)
