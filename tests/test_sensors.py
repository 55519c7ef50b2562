"""Sensors: their files, their match to a model, and their top levels from pins to pins."""

import json
import random
import re
import time
import tomllib
from contextlib import contextmanager, suppress
from fractions import Fraction
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from amaranth.sim import Simulator
from folders import make_folder, model_of
from rigs import chip_of, top_for

from lnn_hw import LnnError, boards, init, predict
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.record import record
from lnn_hw.flow.sensors import describe_sensors
from lnn_hw.hdl.links import scaling
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.host import lines
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.model.ports import layout
from lnn_hw.rules import units
from lnn_hw.rules.fields import Field
from lnn_hw.rules.parser import parse
from lnn_hw.sensors import catalogue
from lnn_hw.sensors.matching import CountScaling
from lnn_hw.verification import top_level
from lnn_hw.verification.top_level import Rig

PARTS = [sensor.name for sensor in catalogue.list_sensors()]
GESTURE = """
input x, y: -19 .. 19 m/s2 step 0.01
output swung, tilted: bit
rate 100 Hz
every recording up to 6
if max(x over recording) - min(x over recording) > 25 then swung
if mean(y over recording) > 0 then tilted
"""


def link_for(inputs, sensors, **options):
    ports = layout(
        model_of(f"{inputs}\noutput y: bit\nif {inputs.split()[1].strip(',:')} > 0.5 then y\n")
    )
    return BuildGoal.of("icebreaker", sensor=sensors, **options).link.link(ports)


@pytest.mark.parametrize(
    ("inputs", "sensor", "rate", "fields", "bits"),
    [
        ("input ax, az: -2 .. 2 g", "mpu6050", 100, "ax az", {0x19: 9, 0x1A: 3, 0x1C: 0}),
        ("input ax: -16.384 .. 16.383 g", "mpu6050", 100, "ax", {0x1C: 0x18}),
        ("input accel_y: -50 .. 9 m/s2", "MPU-6050", 500, "ay", {0x19: 1, 0x1C: 0x10}),
        ("input a, b: -9 .. 9", "mpu6050:gz,gx,rad/s", 4, "gz gx", {0x19: 249, 0x1B: 0x10}),
        ("input x: -3000 .. 3000 mg", "lis3dh:0x19", 400, "ax", {0x20: 0x70, 0x23: 0x10}),
        ("input heat: 0 .. 200 degF", "tmp117", 4, "temp", {0x01: 0x0120}),
        ("input ain2: 0 .. 3.3 V", "ads1115", 10, "ch2", {0x01: 0x0240}),
    ],
)
def test_inputs_choose_the_fields_the_range_and_the_rate(inputs, sensor, rate, fields, bits):
    plan = link_for(inputs, sensor, rate=rate).plan
    assert [reading.field for reading in plan.readings] == fields.split()
    assert bits.items() <= plan.devices[0].bits.items()


@pytest.mark.parametrize(
    ("inputs", "sensors", "options", "message"),
    [
        ("input ax: 0 .. 1 g", "mpu650", {}, "Did you mean 'mpu6050'"),
        ("input ax, depth: 0 .. 1 g", "mpu6050", {}, "'depth' matches no field"),
        ("input ax, x: 0 .. 1 g", "mpu6050", {}, "the same field as another"),
        ("input ax: 0 .. 1 V", "mpu6050", {}, "'ax' reads the mpu6050's ax, and is in 'V'"),
        ("input x: 0 .. 1", "mpu6050", {}, "declares no unit.*mpu6050:g"),
        ("input ax: -20 .. 20 g", "mpu6050", {}, "measures only from -16"),
        ("input ax: 0 .. 1 g", "mpu6050", {"rate": 60}, "cannot sample at 60 Hz"),
        ("input ax: 0 .. 1 g\nrate 100 Hz", "mpu6050", {"rate": 50}, "is made for 100"),
        ("input ax: 0 .. 1 g", "mpu6050:spi", {}, "has no 'spi'"),
        ("input a, b: 0 .. 1 g", "mpu6050:ax,ax", {}, "listed twice"),
        ("input ax: 0 .. 1 g", "adxl345", {"rate": 3200}, "use --sensor adxl345:spi"),
        ("input ax: 0 .. 1 g", ["mpu6050", "tmp117"], {}, "no input reads the tmp117"),
        ("input ax: 0 .. 1 g", ["mpu6050", "inmp441"], {}, "must share one I2C or SPI bus"),
        ("input temp, a0: 0 .. 1", ["tmp117", "ads1115"], {}, "ads1115:0x49"),
        ("input ax: 0 .. 1 g\ninput temp: 0 .. 9 degC", ["lis3dh", "tmp117"], {}, "stale"),
        ("input sound: 0 .. 999", "inmp441", {"rate": 1000}, "samples at 7,812 to"),
        ("input ax: 0 .. 1 g", "mpu6050", {"link": "spi"}, "needs the sensor's pins"),
    ],
)
def test_a_mismatch_is_refused_by_name(inputs, sensors, options, message):
    with pytest.raises(LnnError, match=message):
        link_for(inputs, sensors, **options)


def test_units_convert_as_their_definitions_say():
    for source, target, given, expected in [
        ("degC", "°F", 100, 212),
        ("degC", "K", 0, "273.15"),
        ("g", "m/s²", 2, "19.6133"),
        ("mV", "µV", 1, 1000),
        ("deg/s", "rpm", 360, 60),
        ("min", "µs", 2, 120_000_000),
        ("kHz", "Hz", 3, 3000),
    ]:
        factor, offset = units.conversion(source, target)
        assert factor * given + offset == Fraction(expected)


def test_a_converters_clock_is_never_divided_below_its_least():
    sensor = BuildGoal.of("upduino", sensor="mcp3008:ch0", rate=1).link
    link = sensor.slowest(None, CorePace())
    assert link.clock.lowest_hz / link.reader.word >= 10_000


@pytest.mark.parametrize("kind", [scaling.Scaler, scaling.PipelinedScaler])
@pytest.mark.parametrize("seed", range(12))
def test_the_scaler_rounds_every_count_as_exact_arithmetic_does(seed, kind):
    rng, readings = random.Random(seed), []
    for k in range(2):
        top = rng.choice([7, 20, 31, 100])
        field = Field("x", "x", "number", high=Fraction(top), grid="step")
        gain = Fraction(rng.randrange(1, 40), rng.choice([1, 2, 8, 7, 10]))
        offset = Fraction(rng.randrange(-60, 20), rng.choice([1, 2, 3]))
        readings.append(CountScaling(field, 0, "x", 5, bool(k), gain, offset))
    scaler = kind(readings, [range(5), range(5, 10)])

    async def bench(ctx):
        for count in range(32):
            ctx.set(scaler.raw, count | (count ^ 16) << 5)
            ctx.set(scaler.start, 1)
            await ctx.tick()
            ctx.set(scaler.start, 0)
            for _ in range(scaler.cycles - 1):
                await ctx.tick()
            assert ctx.get(scaler.done)
            await ctx.tick()
            sample = ctx.get(scaler.sample)
            for each in readings:
                sample, code = divmod(sample, 1 << each.input.width)
                exact = round(each.gain * count + each.offset)
                assert min(code, each.input.top) == min(max(exact, 0), each.input.top)

    simulator = Simulator(scaler)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()


@pytest.mark.parametrize("board", [board.name for board in boards.list_boards()])
def test_each_part_has_its_wiring_on_each_board(board):
    text = describe_sensors(board)
    lacking = 2 if board == "upduino" else 0
    assert text.count(f"the {board} names no pins for it") == text.count("no pin") == lacking
    assert all(sensor.part.wiring in text != "" for sensor in catalogue.list_sensors())


def test_the_manuals_wiring_and_part_are_right(tmp_path):
    page = (Path(__file__).parents[1] / "docs/guides/sensors.md").read_text(encoding="utf-8")
    names = re.findall(r"`(\w+)`", re.search(r"\| Signal .*", page)[0])
    for title, role in ("SCK, SDA", "spi.sck"), ("CS, WS", "spi.cs"), ("Button", "buttons.0"):
        pins = (boards.find(name).pin(role).split()[0] for name in names)
        assert f"| {title} | {' | '.join(pins)} |" in page
    (tmp_path / "part.toml").write_text(re.search(r"(?s)```toml(.*?)```", page)[1])
    assert link_for("input p: 0 .. 2 bar", tmp_path / "part.toml").plan.readings[0].field == "p"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def part_text(name):
    return (resources.files("lnn_hw.sensors") / "parts" / f"{name}.toml").read_text()


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


ODD = [0, 1, 2, -1, 7, 24, 33, 255, 256, 2**63 - 1, 1e-300, 1e300, 0.001, float("nan"), True, False]
ODD += ["", "1/0", "1e999999999", "9" * 5000, "\x1b[2J", "0x100", "L", [], {}]


def mutated(rng):
    """A built-in part with values that are odd, missing, or taken from another part."""
    tree, other = (tomllib.loads(part_text(rng.choice(PARTS))) for _ in range(2))
    for _ in range(rng.choice([1, 1, 2])):
        owner, key = rng.choice(
            list(places(tree)) if rng.random() < 0.7 else [(tree, k) for k in tree]
        )
        match rng.randrange(4):
            case 0:
                del owner[key]
            case 1:
                tree[key] = other[key := rng.choice(list(other))]
            case _:
                owner[key] = rng.choice(ODD)
    return "\n".join(f"{json.dumps(key)} = {toml(value)}" for key, value in tree.items())


@pytest.mark.slow
def test_a_damaged_part_gives_hardware_or_a_clear_error(tmp_path):
    rng, file, made = random.Random(0), tmp_path / "part.toml", 0
    for _ in range(300):
        file.write_text(text := mutated(rng))
        with suppress(LnnError):
            top = top_for(file, full_clock=True, rate=10**6 if "parallel" in text else None)
            made += 1
            assert made % 8 or "module" in top.rtlil("top")
    assert 40 < made < 200


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title", "#" * 100_000 + "\ntitle", "longer than 100,000 bytes"),
        ("title", "a = " + "[" * 9000 + "\ntitle", "nested too deeply"),
        ("write = 0x80 ", "write = 0x180", "0x180 does not fit a register of one byte"),
        ("pause_ms = 100", "pause_ms = 1e9", r"setup\.2.*pause_ms"),
        ('"1/131"', "1e-300", "rotation.ranges.0.step: it has over 18 digits"),
        ("0x1C = 0x18", "0x1E = 0x18", "no step writes the register 0x1e"),
        ("ready =", "# ready =", "needs `ready` or `trigger`"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_in_a_file_is_named(tmp_path, old, new, message):
    (tmp_path / "own.toml").write_text(part_text("mpu6050").replace(old, new, 1))
    with pytest.raises(LnnError, match=f"own.toml: .*{message}"):
        catalogue.find(tmp_path / "own.toml")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensors", "rate"),
    [
        (["adxl345:spi", "lis3dh", "lsm6dso:gx"], 100),
        (["lis3dh", "tmp117", "ina219"], 50),
        (["ads1115:ch3,ch1", "lsm6dso:az,gy"], 20),
        (["inmp441"], 44_100),
        (["t3903"], 48_000),
    ],
    ids=str,
)
def test_readings_reach_the_host_with_no_model(tmp_path, sensors, rate):
    top = top_for(sensors, rate=rate)
    assert top_level.check(chip_of(top, tmp_path), top, 3).samples == 3


@pytest.fixture(scope="module")
def gesture(tmp_path_factory):
    folder = make_folder(tmp_path_factory.mktemp("gesture"), GESTURE, style="folded")
    return folder, top_for("mpu6050", folder, link="none")


@pytest.mark.slow
def test_gated_recordings_give_what_predict_gives_for_the_same_readings(gesture):
    folder, top = gesture
    rng = np.random.default_rng(1)
    recordings = [rng.integers(-30_000, 30_000, (size, 2)) for size in (2, 5, 3, 9, 4, 2)]
    expected = []
    for counts in recordings:
        table = predict(folder, pd.DataFrame(counts[:6] / 16384 * 9.80665, columns=["x", "y"]))
        expected.append(int(table["swung"].iloc[-1]) + 2 * int(table["tilted"].iloc[-1]))
    assert len(set(expected)) > 2
    unsigned = [counts + 32768 for counts in recordings]
    assert top_level.through_sensors(chip_of(top, folder), top, unsigned).results == expected


@pytest.mark.slow
def test_the_check_fails_a_top_level_that_converts_wrongly(gesture, monkeypatch):
    folder, top = gesture
    monkeypatch.setattr(scaling.CountScaler, "_count", lambda self, k: self.raw[16 * k :][:16])
    with pytest.raises(LnnError, match="the result pins differ"):
        top_level.through_sensors(chip_of(top, folder), top, [np.full((2, 2), 40_000)])


def test_a_model_that_finds_its_own_clips_needs_no_button():
    rules = "input ax: -2 .. 2 g\noutput y: bit\nif ax > 0 then y\n"
    for timing, gated in (
        ("every recording", True),
        ("decide when last_sample or ends(ax > 1)", False),
    ):
        ports = layout(model_of(f"{rules}{timing}\n"))
        assert ports.graph.framed
        assert (
            "gate" in BuildGoal.of("icebreaker", sensor="mpu6050").link.link(ports).wires
        ) == gated


@pytest.mark.slow
def test_the_gate_ignores_a_bounce(tmp_path):
    make_folder(tmp_path, GESTURE.replace("100 Hz", "500 Hz"), style="folded")
    top = top_for("mpu6050", tmp_path, link="none")
    rig = Rig(chip := chip_of(top, tmp_path), top, lambda _: [40_000, 40_000])
    rig.start()
    chip["skip_waits"] = 0
    for periods, shown in (3, []), (6, [2]):
        chip["gate"] = 1
        rig.run(periods * rig.period)
        chip["gate"] = 0
        rig.run(7 * rig.period)
        assert rig.shown == shown


@pytest.mark.slow
def test_the_changed_pin_marks_each_new_result(tmp_path):
    make_folder(tmp_path, "input ch0: 0 .. 1023 bits 10\noutput y: bit\nif ch0 > 500 then y\n")
    top, levels = top_for("mcp3008", tmp_path, link="none"), [0, 0, 0, 900, 900, 900, 0, 900, 900]
    rig = Rig(chip := chip_of(top, tmp_path), top, lambda k: [levels[min(k, 8)]])
    rig.watched += ("changed",)
    marked = set()
    while rig.parts.served < 9:
        rig.step(chip.cycles + rig.period)
        marked |= {rig.parts.served} if chip["changed"] and not chip["cs"] else set()
    assert {3, 6, 7} <= marked
    assert not {5, 9} & marked


class Cable:
    """The serial port of a rig. `each` is called with the count of its periods."""

    name, start_seconds = "cable", 60
    now = staticmethod(time.monotonic)

    def __init__(self, rig, each=lambda _: None):
        self.rig, self.each, self.periods = rig, each, 0

    def listen(self):
        self.each(self.periods)
        self.periods += 1
        self.rig.run(self.rig.period)
        return self.rig.receiver.take()


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    """Puts a build with no model in a folder, and its simulation at any port."""

    def make(sensor, counts, **options):
        top = top_for(sensor, **options)
        Folder(tmp_path).write("build", top.link.report())
        cable = Cable(Rig(chip_of(top, tmp_path), top, counts))
        monkeypatch.setattr(lines, "open_serial", contextmanager(lambda *_: (yield cable)))
        return cable

    return make


def ramp(number):
    return [32768 + 2048 * number, 32768 - 1024]


def recorded(folder, samples, rate=100):
    paths = record(folder, port="", label="wave", out=folder / "data", seconds=samples / rate)
    return [pd.read_csv(path) for path in paths]


@pytest.mark.slow
def test_record_writes_readings_in_their_units_into_the_labels_folder(recorder, tmp_path):
    recorder("mpu6050:ax,az", ramp)
    for _ in range(2):
        (table,) = recorded(tmp_path, 4)
        assert table.to_dict("list") == {
            "ax": [table.ax[0] + k for k in range(4)],
            "az": [-0.5] * 4,
        }
    assert sorted(path.name for path in (tmp_path / "data/wave").iterdir()) == [
        "0000.csv",
        "0001.csv",
    ]
    theory = parse(init(tmp_path / "data", healthy=True))
    assert (theory.rate, [field.unit for field in theory.inputs]) == (100, ["g", "g"])
    assert (
        BuildGoal.of("icebreaker", sensor="mpu6050").link.link(layout(compile_rules(theory))).plan
    )


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["reports were lost", "the sensor had a fault"])
def test_no_recording_spans_a_gap(recorder, tmp_path, trouble):
    cable = recorder("mpu6050:ax,az", ramp)
    cable.rig.start()

    def disturb(periods):
        if periods == 3 and "lost" in trouble:
            cable.rig.run(2 * cable.rig.period)
            cable.rig.receiver.take()
        elif periods == 3:
            cable.rig.parts.parts[0].written.clear()

    cable.each = disturb
    with pytest.raises(LnnError, match=f"1 gap, the first because ({trouble}|a report was dam)"):
        recorded(tmp_path, 6)
    tables = [pd.read_csv(path) for path in (tmp_path / "data/wave").iterdir()]
    assert (len(tables), sum(map(len, tables))) == (2, 6)
    assert all(set(np.diff(table.ax)) == {1} for table in tables)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [100, 250])
def test_a_false_ready_flag_repeats_no_reading(recorder, tmp_path, rate):
    cable = recorder("mpu6050:ax,az", ramp, rate=rate, full_clock=True)
    rig, bus = cable.rig, cable.rig.parts
    rig.start()
    rig.chip["skip_waits"] = 0

    def fake(periods):
        if periods == 2:
            rig.run((rig.period * 91 // 100 - bus.now) % rig.period)
            bus.parts[0].ready_from = 0

    cable.each = fake
    (table,) = recorded(tmp_path, 4, rate)
    assert set(np.diff(table.ax)) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("part", ["inmp441", "t3903"])
def test_a_microphone_that_falls_silent_is_a_fault(tmp_path, part):
    top = top_for(part, rate=32_000)
    rig = Rig(chip := chip_of(top, tmp_path), top, lambda number: [30_000 + number])
    rig.start()
    chip["sd"] = 1
    chip.advance(6 * rig.period)
    assert chip["fault"]
    rig.start()


def test_record_refuses_what_it_cannot_do(tmp_path):
    for options, message in [
        ({"label": "../up"}, "cannot name a folder"),
        ({"label": "a", "seconds": 0}, "no length of time"),
        ({"label": "a"}, "--sensor NAME"),
    ]:
        with pytest.raises(LnnError, match=message):
            record(tmp_path, port="none", out=tmp_path, **options)
