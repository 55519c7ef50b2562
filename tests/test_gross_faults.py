"""An anomaly detector flags gross faults, and keeps its false-alarm rate on new recordings.

All the data is synthetic.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lnn_hw
from lnn_hw.data.reader import rows_for
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.options import Options
from lnn_hw.learn.training import learn
from lnn_hw.rules.parser import parse

OUTPUT = "output anomaly: anomaly\n"
TABLE = "input temp: -1000 .. 1000 step 0.1\ninput amp: -100 .. 100 step 0.01\n" + OUTPUT
HUM = f"input x: -40 .. 40 step 0.01\n{OUTPUT}rate 2000\n"
RUNS = "recording from run\n"


def learned(rules, table):
    theory = parse(rules)
    return learn(theory, rows_for(theory, pd.DataFrame(table), labelled=False), Options()).detector


def flags(found, table):
    rows = rows_for(found.theory, pd.DataFrame(table), labelled=False)
    return decisions(found.model.graph, rows.codes, rows.first, last=rows.last())[1][:, 0]


def hum(rng, count, hertz=50):
    phase = 2 * np.pi * (hertz * np.arange(count) / 2000 + rng.random())
    return np.sin(phase) + 0.1 * rng.normal(size=count)


def fans(rng, count, length, hertz=50, gain=1, spread=0.1):
    """Recordings whose levels differ by that `spread`, and whose speeds by a tenth of it."""
    levels, speeds = np.exp(spread * rng.normal(size=(2, count)) * [[1], [0.1]])
    x = [gain * a * hum(rng, length, hertz * b) for a, b in zip(levels, speeds, strict=True)]
    return pd.DataFrame({"x": np.concatenate(x), "run": np.arange(count).repeat(length)})


@pytest.mark.parametrize("drift", ["warm-up", "ramp", "walk", "day"])
def test_a_reading_far_beyond_a_drifting_signal_is_flagged(drift):
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 2000)
    walk = rng.normal(size=2000).cumsum()
    shapes = {"warm-up": -np.exp(-5 * time), "ramp": time, "walk": walk, "day": np.sin(7 * time)}
    temp = 20 + 40 * (shapes[drift] - shapes[drift].min()) / np.ptp(shapes[drift])
    found = learned(
        TABLE, {"temp": temp + rng.normal(0, 0.1, 2000), "amp": rng.normal(5, 0.2, 2000)}
    )
    new = {"temp": [-70, 150, 500, 15, 65, 40], "amp": [5, 5, 5, 5, 5, 8]}
    assert flags(found, new).tolist() == [1, 1, 1, 0, 0, 1]


def test_one_odd_row_does_not_blind_the_other_ranges():
    rng = np.random.default_rng(0)
    found = learned(TABLE, {"temp": [900, *rng.normal(40, 1, 119)], "amp": rng.normal(5, 0.2, 120)})
    assert flags(found, {"temp": [40, 40, 0], "amp": [5, 8, 5]}).tolist() == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", "input learn: bit", "rate 1", "every 2", "every 8"])
@pytest.mark.parametrize("grid", ["", "step 0.1", "bits 8"])
def test_a_clamped_reading_is_flagged_at_either_end(tmp_path, grid, more):
    table = pd.DataFrame({"temp": np.random.default_rng(0).uniform(0.1, 5.9, 960)})
    rules = f"input temp: 0 .. 6 {grid}\n{OUTPUT}{more}\n"
    assert lnn_hw.train(rules, table, test=table, out=tmp_path)["false_alarms"] < 0.03
    for reading in (-127, 85):
        faulty = table[:64].copy()
        faulty.loc[47, "temp"] = reading
        assert lnn_hw.predict(tmp_path, faulty)["anomaly"][47] == 1


def test_a_users_excuse_covers_a_clamped_reading():
    rules = f"input speed: 0 .. 99 step 1\n{OUTPUT}if speed < 1 then not anomaly"
    found = learned(rules, {"speed": np.random.default_rng(0).integers(40, 60, 200)})
    assert flags(found, {"speed": [0, 50, 200]}).tolist() == [0, 0, 1]


def test_a_range_that_hides_faults_is_refused(tmp_path):
    rules = f"input temp: 0 .. 50 step 0.1\n{OUTPUT}"
    with pytest.raises(lnn_hw.LnnError, match=r"'temp in -5 \.\. 8' goes beyond .* wider input"):
        lnn_hw.train(rules + "normal cool = temp in -5 .. 8", out=tmp_path)
    temp = np.random.default_rng(0).normal(47, 3, 300)
    with pytest.raises(lnn_hw.LnnError, match="readings of 'temp' lie outside its range"):
        learned(rules, {"temp": temp})
    (note,) = learned(rules, {"temp": temp.clip(0, 50)}).notes
    assert "'temp' lie at 50" in note


@pytest.fixture(scope="module")
def two_speeds():
    rng = np.random.default_rng(0)
    x = np.r_[hum(rng, 9600, 62.5), hum(rng, 9600, 250)]
    return learned(HUM + "input learn: bit\nevery 128", {"x": x})


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("fault", ["dead", "stuck", "hiss", "clamped", "loud"])
def test_the_chip_does_not_learn_a_gross_fault(two_speeds, fault, early):
    rng = np.random.default_rng(1)
    faults = {"dead": 0, "stuck": 0.7, "hiss": rng.normal(0, 0.02, 1280), "clamped": 99}
    broken = np.zeros(1280) + faults.get(fault, 30 * hum(rng, 1280))
    running, later = np.split(2 * hum(rng, 14_080, 62.5), [11_520])
    lesson = np.r_[broken, running] if early else np.r_[running, broken]
    x = np.r_[lesson, later, broken]
    found = flags(two_speeds, {"x": x, "learn": np.arange(len(x)) < len(lesson)})
    assert found[102:120].mean() < 0.1  # It has learned a machine that is twice as loud.
    assert found[120:].all()


def test_the_chip_does_not_learn_a_dead_or_clamped_reading_in_written_ranges(tmp_path):
    rules = f"input amp: -9 .. 20 step 0.1\ninput learn: bit\n{OUTPUT}normal on = amp in 4 .. 6\n"
    lnn_hw.train(rules, out=tmp_path)
    table = {"amp": [0, 7, 8, 99, -5, 7.5, 0, 99, 5], "learn": [1] * 5 + [0] * 4}
    assert lnn_hw.predict(tmp_path, table)["anomaly"].tolist() == [1, 0, 0, 1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "every, window", [("32", "32"), ("recording up to 32\nrecording from take", "recording")]
)
def test_why_names_the_one_sensor_that_is_stuck(tmp_path, every, window):
    rules = f"""
    input a, b, c: -9 .. 9 step 0.01
    {OUTPUT}every {every}
    moves_a = not (change(a over 1) == 0 for 8)
    moves_b = not (change(b over 1) == 0 for 8)
    normal on = all(c < 8 and moves_a and moves_b over {window})
    """
    lnn_hw.train(rules, out=tmp_path)
    table = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 128)), strict=True))
    table["a"][40:52], table["b"][72:84], table["c"][100] = 1, 1, 8.5
    found = lnn_hw.predict(tmp_path, table | {"take": np.arange(128) // 32}, why=True).dropna()
    named = [re.findall(r"moves_\w|c < 8", text) for text in found["why"]]
    assert named == [[], ["moves_a"], ["moves_b"], ["c < 8"]]
    assert found["anomaly"].tolist() == [0, 1, 1, 1]


def test_why_blames_no_healthy_sensor_for_being_in_another_mode(tmp_path):
    rules = f"""
    input speed, heat: 0 .. 100 step 0.1
    input wired: bit
    {OUTPUT}
    normal slow = speed in 9 .. 11 and heat in 29 .. 31 and wired
    normal fast = speed in 40 .. 60 and heat in 60 .. 80 and wired
    """
    lnn_hw.train(rules, out=tmp_path)
    table = {"speed": [10, 99, 10], "heat": [99, 30, 99], "wired": [1, 1, 0]}
    assert lnn_hw.predict(tmp_path, table, why=True)["why"].tolist() == [
        "heat is 99: 68 above its normal 29 .. 31 for slow",
        "speed is 99: 88 above its normal 9 .. 11 for slow",
        "this condition of normal running for slow fails: wired",
    ]


def test_a_slow_sensor_that_sticks_in_its_normal_range_is_flagged():
    temp = np.random.default_rng(0).normal(40, 0.2, 150)
    found = learned(TABLE + "rate 1", {"temp": temp, "amp": 5})
    assert flags(found, {"temp": [*temp[:20], *[40] * 40], "amp": 5})[45:].all()
    assert found.false_alarms < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(("every", "length"), [("every 128", 200), ("", 40)])
def test_the_start_of_a_stream_is_excused_only_if_it_looks_healthy(every, length):
    rng = np.random.default_rng(0)
    found = learned(HUM + RUNS + every, fans(rng, 1, 16_000, spread=0))
    assert "windows_full" in found.theory.signals
    assert flags(found, fans(rng, 60, length, spread=0)).mean() <= 0.02
    for gain in (20, 0):
        clips = flags(found, fans(rng, 10, length, gain=gain, spread=0)).reshape(10, -1)
        assert clips[:, -1].all()


@pytest.mark.slow
def test_a_learned_stream_compiles_and_trains_again_to_the_same_rules(tmp_path):
    table = fans(np.random.default_rng(0), 1, 9000)
    lnn_hw.train(HUM + "every 64", table, out=tmp_path)
    text = lnn_hw.explain(tmp_path)
    for data in (None, table):
        lnn_hw.train(text, data, out=tmp_path)
        assert parse(lnn_hw.explain(tmp_path)).signals == parse(text).signals


@pytest.mark.slow
def test_every_input_of_a_wide_stream_is_watched():
    names = [f"x{k}" for k in range(33)]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(960, 33)), columns=names)
    found = learned(f"input {', '.join(names)}: -99 .. 99 step 0.1\n{OUTPUT}every 8", table)
    assert flags(found, table[:80].assign(x32=20 * table["x32"])).all()


@pytest.mark.slow
def test_false_alarms_hold_on_new_recordings_and_faults_are_found():
    healthy, loud = [], []
    for rng in map(np.random.default_rng, range(5)):
        found = learned(HUM + RUNS + "every 128", fans(rng, 5, 3200))
        assert found.held_out == "whole recordings, of 5"
        assert not found.wandering
        healthy.append(flags(found, fans(rng, 60, 640)).mean())
        loud.append(flags(found, fans(rng, 10, 640, gain=4)).mean())
    assert np.mean(healthy) <= 0.02
    assert np.mean(loud) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 7])
def test_prototypes_allow_for_a_recording_that_is_louder_than_the_few_seen(seed):
    """The levels vary by 10%, so one in 400 healthy recordings is 35% louder."""
    rng = np.random.default_rng(seed)
    found = learned(HUM + RUNS + "every 256", fans(rng, 5, 10_240))
    assert "distance_from_healthy" in found.theory.quantities
    assert flags(found, fans(rng, 8, 2048, gain=1.35, spread=0)).mean() < 0.2
    assert flags(found, fans(rng, 8, 2048, gain=4, spread=0)).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("offsets", [3, 15])
def test_false_alarms_hold_on_new_groups_of_a_table(offsets):
    """Each machine has its own offsets, which all of its recordings share."""
    theory, shares = parse(TABLE + RUNS), []

    def machines(rng, count, length):
        x = rng.normal(0, offsets, (count, 2)).repeat(length, 0)
        x += rng.normal(size=x.shape) * 3 / offsets
        return pd.DataFrame({"temp": x[:, 0], "amp": x[:, 1], "run": np.arange(len(x)) // 10})

    for rng in map(np.random.default_rng, range(10)):
        rows = rows_for(theory, machines(rng, 5, 200), labelled=False)
        rows = replace(rows, groups=np.arange(5).repeat(200))
        found = learn(theory, rows, Options(features=False)).detector
        shares.append(flags(found, machines(rng, 200, 10)).mean())
    assert found.held_out == "whole groups, of 5"
    assert np.mean(shares) <= 0.02


def test_too_few_recordings_say_how_many_are_needed():
    rng, rules = np.random.default_rng(0), HUM + RUNS + "every 128"
    with pytest.raises(lnn_hw.LnnError, match=r"needs 4 recordings .* at least 1 more"):
        learned(rules, fans(rng, 3, 6400))
    table = fans(rng, 4, 3840, spread=0)
    table["x"] *= 1.4 ** table["run"]
    with pytest.raises(lnn_hw.LnnError, match=r"The 4 healthy .* needs [5-7] recordings"):
        learned(rules, table)


@pytest.mark.slow
def test_recordings_of_plainly_different_speeds_are_modes():
    rng = np.random.default_rng(0)
    table = pd.concat([fans(rng, 1, 9600, hertz).assign(run=hertz) for hertz in (50, 200)])
    found = learned(HUM + RUNS + "every 128", table)
    assert len(found.theory.normal) == 2
    assert found.held_out == "stretches of the 2 recordings"
    assert flags(found, fans(rng, 5, 1280, 100))[1:10].all()


@pytest.mark.parametrize(
    ("timing", "length"), [("every 32", 128), ("every recording up to 32", 32)]
)
def test_a_signal_that_fades_to_a_tenth_is_flagged_in_short_windows(timing, length):
    rng = np.random.default_rng(0)
    detector = learned(f"{HUM}{RUNS}{timing}\n", fans(rng, 150, length, hertz=190, spread=0.3))
    assert flags(detector, fans(rng, 200, 32, hertz=190, spread=0.3)).mean() <= 0.03
    assert flags(detector, fans(rng, 40, 32, hertz=190, gain=0.1, spread=0.2)).mean() >= 0.9


def test_dead_clips_among_the_healthy_ones_are_named():
    rules, clips = f"{HUM}{RUNS}every recording up to 40\n", fans(np.random.default_rng(0), 120, 40)
    assert not learned(rules, clips).notes
    (note,) = learned(rules, clips.assign(x=clips["x"] * (clips["run"] % 40 != 7))).notes
    assert "'x' stand still for up to 40 samples" in note
