"""Fast converters: their clocks, their decision pin and counts, and `record` of their bursts."""

import re
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from folders import make_folder, model_of
from lnn_hw.boards.pinout import Pinout
from rigs import built, chip_of, top_for

from lnn_hw import LnnError, boards, count, init, predict, record
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.hdl.links import feeder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse
from lnn_hw.tools import pll
from lnn_hw.tools.process import capture
from lnn_hw.verification import top_level
from lnn_hw.verification.converters import Player
from lnn_hw.verification.rig import Rig

HEAD = "input x: 0 .. 2047 counts step 1\noutput y: low | high\n"
BLOCKS = HEAD + "every 8\nif sum(x over 8) > 8000 then y is high\notherwise y is low\n"
CLIPS = HEAD + "every recording up to 16\nif x ago 13 > 900 then y is high\notherwise y is low\n"


def link_for(sensor, rate, board="icebreaker", rules=BLOCKS, **options):
    goal = BuildGoal.of(board, sensor=sensor, rate=rate, **options)
    ports = rules and layout(model_of(rules))
    goal.check_pins(link := goal.link.link(ports))
    return link


@pytest.mark.parametrize(
    ("board", "sensor", "rate", "mhz", "has_pll"),
    [
        ("icebreaker", "ad9226", 36e6, 36, True),
        ("icebreaker", "ad9226", 10e6, 30, True),
        ("icebreaker", "ad9226", 4e6, 12, False),
        ("icebreaker", "ad7476a", 1e6, 36, True),
        ("icebreaker", "ad7476a", 1e5, 12, False),
        ("icebreaker", "ads131m08:counts,ch0", 16e3, 24, True),
        ("ulx3s", "ad9226", 65e6, 65, True),
        ("tangnano9k", "ad7476a", 1e6, 36, True),
    ],
)
def test_the_pll_is_used_only_where_the_rate_needs_it(board, sensor, rate, mhz, has_pll):
    link = link_for(sensor, rate, board)
    assert (link.clock.mhz, bool(link.clock.pll), link.rate) == (mhz, has_pll, rate)


@pytest.mark.parametrize(("board", "mhz"), [("icebreaker", 36), ("icebreaker", 30), ("ulx3s", 65)])
def test_a_plls_setting_gives_the_clock_as_the_familys_own_tool_does(tmp_path, board, mhz):
    found = boards.find(board)
    (ours,) = (x for x in pll.settings(found.device, found.clock.hz) if x.hz == mhz * 10**6)
    tool = "yowasp-ecppll" if board == "ulx3s" else "yowasp-icepll"
    said = capture(
        [Path(sys.executable).parent / tool, "-i", f"{found.mhz:g}", "-o", str(mhz)]
    ).stdout
    if board == "ulx3s":
        theirs = [
            int(re.search(rf"{name} divisor: (\d+)", said)[1])
            for name in ("Refclk", "Feedback", "clkout0")
        ]
    else:
        r, f, q = (int(re.search(rf"DIV{name}: +(\d+)", said)[1]) for name in "RFQ")
        theirs = [r + 1, f + 1, 1 << q]
    assert [ours.reference, ours.feedback, ours.output] == theirs


@pytest.mark.parametrize(
    ("sensor", "rate", "options", "message"),
    [
        ("ad9226", None, {}, "say how fast the ad9226 is to sample"),
        ("ad9226", 70e6, {}, "takes 500,000 to 65,000,000 samples a second"),
        ("ad9226", 60e6, {}, "its data take up to 17 ns"),
        ("ad9226", 10e6, {"board": "upduino"}, "upduino: .* no pins for the ad9226"),
        ("ad7476a", 2.7e5, {"board": "upduino"}, "The nearest rate is"),
        ("ad7476a", 1e6, {"board": "upduino"}, "no time to shift the bits out"),
        ("ad7606:ch3,counts", 2e5, {}, "no time to shift the bits out"),
        (["ads131m08", "lis3dh"], None, {}, "needs the bus to itself"),
        ("mcp3008", None, {"decision": "high"}, "--decision is for a parallel or a fast serial"),
        ("ad9226", 1e6, {"decision": "hi"}, "names no single label. The model has 'y=low'"),
        ("ad9226", 1e6, {"trigger": "x > 5"}, "the model reads an endless stream"),
        ("ad9226", 1e6, {"rules": CLIPS}, "Give the trigger that they had"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "x >= 5"}, "is no trigger"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "z > 5"}, "no input 'z'"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "x > 2047"}, "can never cross"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "x > 1 V"}, "cannot be in 'V'"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "x > 5, 17 samples"}, "of up to 16 samples"),
        ("ad9226", 1e6, {"rules": CLIPS, "trigger": "x > 5, 16 before"}, "needs more samples"),
    ],
)
def test_what_cannot_work_is_refused_by_name(sensor, rate, options, message):
    with pytest.raises(LnnError, match=message):
        link_for(sensor, rate, **options)


@pytest.mark.slow
@pytest.mark.parametrize("board", [board.name for board in boards.list_boards()])
@pytest.mark.parametrize("sensor", ["ad9226", "ad7606:counts,ch7", "ads131m08:counts,ch0"])
def test_no_pin_of_a_board_is_taken_twice(board, sensor):
    if (board, sensor) != ("upduino", "ad9226"):
        link = link_for(sensor, 1e6 if sensor == "ad9226" else 1000, board)
        top = Top(layout(model_of(BLOCKS)), "lnn_core", link, CorePace())
        pins = Pinout(boards.find(board), top).pins
        assert len(set(pins.values())) == len(pins)
        assert {"result y", "valid", *link.wires} <= pins.keys()


def test_the_manuals_wiring_is_right():
    page = (Path(__file__).parents[1] / "docs/guides/converters.md").read_text(encoding="utf-8")
    found = [
        boards.find(name) for name in re.findall(r"`(\w+)`", re.search(r"\| Wire .*", page)[0])
    ]
    rows = {
        "`d0` to `d7`": [f"parallel.data.{k}" for k in range(8)],
        "`d8` to `d11`": [f"parallel.data.{k}" for k in range(8, 12)],
        "`sck`, `over`": ["parallel.clock", "parallel.over"],
        "`cs`, `d0`, `d1`, `sck`": ["spi.cs", "spi.copi", "spi.cipo", "spi.sck"],
        "`convert`, `reset`, `busy`, `range`": [f"controls.{k}" for k in range(4)],
        "`decision`": ["decision"],
    }
    for title, roles in rows.items():
        cells = [
            " ".join(b.pin(r).split()[0] for r in roles) if b.has(roles[0]) else "None"
            for b in found
        ]
        assert f"{title} | {' | '.join(cells)} |" in page


@pytest.mark.parametrize(("volts", "level"), [(5, 0), (9, 1)])
def test_the_fpga_sets_the_ad7606s_range(volts, level):
    rules = f"input v1: -{volts} .. {volts} V\noutput y: bit\nif v1 > 1 then y\n"
    link = link_for("ad7606", 1000, rules=rules)
    (reading,) = link.plan.readings
    assert link.reader.range_pin == level
    assert reading.gain * reading.input.step == Fraction(5 << level, 32768)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("blocks"), BLOCKS, style="parallel")


def noisy_levels(count, seed=0):
    """Counts that go past the input's range too."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 2300, count // 8).repeat(8) + rng.integers(0, 200, count)


@pytest.mark.slow
def test_every_block_is_decided_with_no_dead_time_as_predict_does(blocks):
    top, counts = top_for("ad9226", blocks, rate=36e6, baud=3_000_000), noisy_levels(800)
    predicted = predict(blocks, pd.DataFrame({"x": counts})).y[7::8]
    expected = [int(label == "high") for label in predicted]
    assert (len(expected), set(expected)) == (100, {0, 1})
    assert Player(chip_of(top, blocks), top).play_counts(counts[:, None]).results == expected


@pytest.mark.slow
def test_a_timer_fixes_the_delay_of_a_core_whose_own_varies(tmp_path):
    rules = BLOCKS.replace("every 8", "every 64").replace("over 8) > 8000", "over 64) > 64000")
    top = top_for(
        "ad7476a",
        make_folder(tmp_path, rules, style="folded"),
        rate=5e4,
        link="none",
        decision="high",
    )
    assert top.link.decision_timer(top.pace)
    counts = np.repeat([2000, 10, 2000], 64)[:, None]
    assert Player(chip_of(top, tmp_path), top).play_counts(counts).results == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "wrong", "message"),
    [
        (SensorLink, "offer_cycles", property(lambda self: self.arrival_cycles + 1), "stated time"),
        (feeder.Feeder, "_count", lambda self, m, done: 5, "do not count the results"),
    ],
    ids=["delay", "counts"],
)
def test_the_check_fails_a_wrong_design(blocks, monkeypatch, owner, name, wrong, message):
    monkeypatch.setattr(owner, name, wrong)
    top = top_for("ad9226", blocks, rate=36e6, baud=3_000_000)
    with pytest.raises(LnnError, match=message):
        top_level.check(chip_of(top, blocks), top, 8)


def pulses(heights, gaps):
    """Each falls from its height to a rest of 100 in ten samples, and is followed by its gap."""
    fall = np.linspace(1, 0, 10)
    return np.concatenate(
        [np.r_[100 + (h - 100) * fall, [100] * gap] for h, gap in zip(heights, gaps, strict=True)]
    ).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [36e6, 10e6])
def test_a_trigger_cuts_clips_that_may_follow_with_no_pause(tmp_path, rate):
    make_folder(tmp_path, CLIPS, style="parallel")
    top = top_for("ad9226", tmp_path, rate=rate, link="none", trigger="x > 500, 2 before")
    # The fourth comes before the third clip has ended, and the fifth is too low.
    counts = np.r_[[100] * 5, pulses([1000, 800, 1200, 2000, 400, 901], [6, 6, 5, 9, 0, 20])]
    assert Player(chip_of(top, tmp_path), top).play_counts(counts[:, None]).results == [1, 0, 1, 1]


@pytest.mark.slow
def test_results_that_outrun_the_uart_are_all_counted(blocks, tmp_path):
    built("ad9226", blocks, rate=36e6)
    pd.DataFrame({"x": np.repeat([2000, 0, 0, 0, 0], 80)}).to_csv(tmp_path / "x.csv", index=False)
    counts = count(blocks, port=f"sim:{tmp_path / 'x.csv'}", seconds=0.002)
    assert counts.samples >= 72_000
    assert not counts.gaps
    assert sum(counts.labels.values()) == pytest.approx(counts.samples / 8, abs=2)
    assert counts.labels["y=high"] / counts.labels["y=low"] == pytest.approx(1 / 4, abs=0.04)


@pytest.mark.slow
def test_record_saves_bursts_with_the_samples_before_their_trigger(tmp_path):
    built("ad9226", tmp_path, rate=36e6)
    signal, out = pulses([1000, 300, 2000], [40, 31, 47]), tmp_path / "data"
    pd.DataFrame({"ch0": signal}).to_csv(tmp_path / "x.csv", index=False)
    port = f"sim:{tmp_path / 'x.csv'}"
    paths = record(
        tmp_path, port=port, label="a", out=out, trigger="ch0>500, 3 before, 20 samples", bursts=4
    )
    paths += record(tmp_path, port=port, label="b", out=out, bursts=4)
    clips = {tuple(pd.read_csv(path).ch0) for path in paths}
    assert len(paths) == 8
    assert clips == {tuple(np.roll(signal, 3 - start)[:20]) for start in (0, 91)}
    with pytest.raises(LnnError, match="were cut with --trigger"):
        record(tmp_path, port=port, label="a", out=out, trigger="ch0 > 600", bursts=1)

    theory = parse(draft := init(out))
    assert (theory.rate, "every recording" in draft) == (36e6, True)
    ports = layout(model_of(draft + "otherwise label is a\n"))
    link = BuildGoal.of("icebreaker", sensor="ad9226").with_trigger_of(out, ports).link.link(ports)
    assert link.report()["sensors"]["trigger"] == "ch0 > 500 counts, 3 before, 20 samples"


@pytest.mark.slow
def test_record_triggers_on_any_channel_and_on_a_fall(tmp_path):
    built("ad7476a", tmp_path, rate=4e5)
    table = pd.DataFrame({"ch0": np.arange(13), "ch1": [9] * 7 + [2] * 6})
    table.to_csv(tmp_path / "x.csv", index=False)
    options = {"trigger": "ch1 < 5, 0 before, 3 samples", "bursts": 1, "label": "a"}
    (path,) = record(tmp_path, port=f"sim:{tmp_path / 'x.csv'}", out=tmp_path / "data", **options)
    assert pd.read_csv(path).equals(table[7:10].reset_index(drop=True))
    options["trigger"] = "ch1 < 2"
    with pytest.raises(LnnError, match="ch1 runs from 2 counts to 9 counts, so it never crosses"):
        record(tmp_path, port=f"sim:{tmp_path / 'x.csv'}", out=tmp_path / "other", **options)


def test_record_keeps_clips_with_a_trigger_apart_from_those_with_none(tmp_path):
    built("ad9226", tmp_path, rate=36e6)
    (out := tmp_path / "data").joinpath("a").mkdir(parents=True)
    (out / "a" / "0000.csv").write_text("ch0\n1\n")
    (out / "signals.toml").write_text("rate = 36e6\n")
    with pytest.raises(LnnError, match="were cut with no trigger"):
        record(tmp_path, port="sim", label="b", out=out, trigger="ch0 > 2048", bursts=1)


@pytest.mark.slow
def test_a_damaged_frame_of_the_ads131m08_is_a_fault_and_no_sample(tmp_path):
    top = top_for("ads131m08:ch0", rate=4000)
    rig = Rig(chip := chip_of(top, tmp_path), top, lambda _: [1 << 23])
    rig.start()
    while not chip["cs"]:
        rig.step(chip.cycles + rig.period)
    rig.run(30 * top.link.reader.word)
    chip["cipo"] = 1
    chip.advance(top.link.reader.word)
    rig.receiver.take()
    rig.run(240 * top.link.reader.word)
    assert chip["fault"]
    rig.start()
    rig.run(2 * rig.period)
    assert {report.sample for report in rig.reports()} == {1 << 23}
