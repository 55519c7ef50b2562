"""One known signal means the same in counts, in units and as a .wav file, and on every part."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import soundfile
from folders import model_of
from rigs import chip_of, top_for

from lnn_hw import LnnError, generate, init, predict, train
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import Folder
from lnn_hw.model.ports import layout
from lnn_hw.rules.parser import parse
from lnn_hw.rules.phrases import type_text
from lnn_hw.sensors import catalogue
from lnn_hw.verification import top_level
from lnn_hw.verification.converters import Player

G = 9.80665


@dataclass(frozen=True)
class Sheet:
    """A count of `field` is `step` of `unit`, by the data sheet, where no range is set.

    `others` gives that step for each other value of the bits that set the range.
    """

    field: str
    unit: str
    step: float
    rate: int
    others: tuple[tuple[int, int, float], ...] = ()
    zero: float = 0
    options: str = ""


SHEETS = {
    "mpu6050": Sheet("ax", "m/s2", G / 16384, 500, ((0x1C, 0x08, G / 8192),)),
    "adxl345": Sheet("ay", "mg", 1000 / 256, 400),
    "lis3dh": Sheet(
        "az", "m/s2", G * 0.004, 400, ((0x23, 0x10, G * 0.008), (0x23, 0x20, G * 0.016))
    ),
    "lsm6dso": Sheet("ax", "mg", 0.061, 416, ((0x10, 0x08, 0.122),)),
    "tmp117": Sheet("temp", "degF", 9 / 5 / 128, 8, zero=32),
    "ina219": Sheet("bus", "mV", 4, 200),
    "ads1115": Sheet("ch1", "mV", 0.1875, 200, ((1, 0x0A00, 1 / 128), (1, 0x0800, 1 / 64))),
    "mcp3008": Sheet("ch2", "V", 3.3 / 1024, 2000, options=",3.3V"),
    "mcp3208": Sheet("ch0", "mV", 2500 / 4096, 2000, options=",2.5V"),
    "ad9226": Sheet("ch0", "mV", 2000 / 4096, 1_000_000, options=",2V"),
    "ad9280": Sheet("ch0", "mV", 2000 / 256, 1_000_000, options=",2V"),
    "ad7476a": Sheet("ch1", "V", 3.3 / 4096, 2000, options=",3.3V"),
    "ad7606": Sheet("ch5", "mV", 5000 / 32768, 2000),
    "ads131m08": Sheet(
        "ch3",
        "uV",
        1.2e6 / 2**23,
        2000,
        tuple((4, 0x1111 * k, 1.2e6 / 2 ** (23 + k)) for k in range(7, 0, -1)),
    ),
    "inmp441": Sheet("sound", "", 1 / 32768, 32_000),
    "t3903": Sheet("sound", "", 1 / 32768, 48_000),
}
FORMS = ("counts", "units", "wav")
LEVELS = 48 * np.array([3, 9, 1, 7, 0, 5])


def signal_for(part):
    """In counts. A PDM microphone passes no steady level, so it gets a tone."""
    if part == "t3903":
        return np.round(2000 * np.sin(np.arange(48) * np.pi / 8))
    return LEVELS // 2 if part == "ad9280" else LEVELS


def recorded(folder, part, form):
    """Writes the signal, and returns the draft and what `--sensor` must say of it."""
    sheet, counts = SHEETS[part], signal_for(part)
    for label in ("a", "b"):
        (folder / label).mkdir(parents=True)
        if form == "wav":
            soundfile.write(folder / label / "1.wav", counts / 32768, sheet.rate, "PCM_24")
        elif form == "units" and not sheet.unit:
            soundfile.write(folder / label / "1.wav", counts * sheet.step, sheet.rate, "FLOAT")
        else:
            column = {"level": counts}
            if form == "units":
                column = {f"level [{sheet.unit}]": sheet.zero + sheet.step * counts}
            times = np.arange(len(counts)) / sheet.rate
            pd.DataFrame({"time [s]": times, **column}).to_csv(
                folder / label / "1.csv", index=False
            )
    told = ",counts" if form == "counts" or (form == "wav" and sheet.unit) else sheet.options
    return init(folder, every=1), f"{part}:{sheet.field}{told}"


def echo(draft, out):
    """Trains the draft with an output that repeats its input, in place of its label."""
    (field,) = parse(draft).inputs
    lines = [line for line in draft.splitlines() if not line.startswith("output")]
    lines += [f"output y: {type_text(field)}", f"otherwise y is {field.name}"]
    train("\n".join(lines), out=out)
    return Folder(out).model


def played(part, plan):
    """The unsigned counts that the part gives for the signal, in the range that the plan sets."""
    sheet, (reading,), (device,) = SHEETS[part], plan.readings, plan.devices
    steps = (step for at, bits, step in sheet.others if device.bits[at] & bits == bits)
    counts = np.round(signal_for(part) * sheet.step / next(steps, sheet.step)).astype(int)
    return counts + (reading.signed << reading.bits - 1)


def test_every_part_has_a_sheet():
    assert {sensor.name for sensor in catalogue.list_sensors()} == set(SHEETS)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("part", SHEETS)
def test_a_part_gives_the_codes_of_its_recordings(tmp_path, part, form):
    draft, sensor = recorded(tmp_path / "data", part, form)
    model = echo(draft, tmp_path / "m")
    assert model.rate == SHEETS[part].rate
    plan = BuildGoal.of("icebreaker", sensor=sensor).link.link(layout(model)).plan
    codes = np.array([plan.readings[0].code(int(count)) for count in played(part, plan)])
    expected = predict(tmp_path / "m", tmp_path / "data" / "a").y
    assert expected.nunique() > 5
    assert model.inputs[0].values(codes).tolist() == expected.tolist()
    if sensor.endswith("counts") and SHEETS[part].unit:
        with pytest.raises(LnnError, match="counts"):
            BuildGoal.of("icebreaker", sensor=sensor.removesuffix(",counts")).link.link(
                layout(model)
            )


@pytest.mark.slow
@pytest.mark.parametrize(("part", "form"), [(p, FORMS[(k + 1) % 3]) for k, p in enumerate(SHEETS)])
def test_the_pins_show_what_predict_gives_for_the_recordings(tmp_path, part, form):
    draft, sensor = recorded(tmp_path / "data", part, form)
    (output,) = echo(draft, tmp_path).outputs
    generate(tmp_path, style="parallel")
    top = top_for(sensor, tmp_path, link="none")
    counts = played(part, top.link.plan)[:, None]
    chip = chip_of(top, tmp_path)
    if top.link.is_fast:
        run = Player(chip, top).play_counts(counts)
    else:
        run = top_level.through_sensors(chip, top, [counts])
    seen = output.values(np.array(run.results))
    expected = predict(tmp_path, tmp_path / "data" / "a").y.to_numpy()
    if part == "t3903":  # Its filters delay the tone, so only its level is the same.
        assert np.std(seen[-32:]) == pytest.approx(np.std(expected), rel=0.04)
    else:
        assert seen[-len(expected) :].tolist() == expected.tolist()


def plan_of(rules, sensor, **options):
    ports = layout(model_of(f"output o: bit\n{rules}\n"))
    return BuildGoal.of("icebreaker", sensor=sensor, **options).link.link(ports).plan


@pytest.mark.parametrize(
    ("condition", "bits"),
    [
        ("ax > 1.99", 0),
        ("ax >= -2 and ax > 1", 0),
        ("ax > 2", 0x08),
        ("ax < -2", 0x08),
        ("abs(ax) > 2 for 3", 0x08),
        ("ax * ax > 4", 0x08),
        ("max(ax over 9) > 2", 0x08),
        ("ax > limit", 0x08),
        ("ax > 2 or ax < -1", 0x08),
        ("not ax <= 2", 0x08),
        ("mean(ax > 2 over 9) > 0.5 or ax < -1", 0x08),
    ],
)
def test_an_interlock_gets_a_range_in_which_it_can_trip(condition, bits):
    rules = "input ax: -2.005 .. 2.005 g step 0.001\ntunable limit = 2 in 0 .. 2\n"
    plan = plan_of(f"{rules}always if {condition} then o", "mpu6050")
    assert plan.devices[0].bits[0x1C] == bits


@pytest.mark.parametrize(
    ("declared", "condition", "sensor"),
    [
        ("-16.384 .. 16.383 g", "ax > 16", "mpu6050"),
        ("-2.005 .. 2.005 g", "ax > 2", "mpu6050:2g"),
        ("-2 .. 2 g step 0.001", "ax in 1.001 .. 1.003", "adxl345"),
        ("-2 .. 2 g step 0.001", "ax == 1.002", "adxl345"),
        ("0 .. 2047 step 1", "ax > 1023", "mcp3008:counts"),
        ("0 .. 4 V", "ax > 3.3", "mcp3008:3.3V"),
    ],
)
def test_an_interlock_that_the_part_cannot_trip_is_refused(declared, condition, sensor):
    with pytest.raises(LnnError, match=r":3:\d+: with this sensor, .* is never true"):
        plan_of(f"input ax: {declared}\nalways if {condition} then o", sensor)


def test_a_narrow_interlock_that_holds_a_count_is_built():
    plan = plan_of("input ax: -2 .. 2 g step 0.001\nalways if ax == 1.004 then o", "adxl345")
    assert plan.readings[0].code(4096 + 257) == 3004


@pytest.mark.parametrize(
    ("rules", "sensor", "message"),
    [
        ("input az: -16 .. 16", "mpu6050", "declares no unit"),
        ("input ch0: 0 .. 511 step 1", "mcp3008", "mcp3008:counts"),
        ("input volts: 0 .. 4.095 V step 0.001", "mcp3208", "converter's reference"),
        ("input x: -8 .. 8 Pa", "inmp441", "wav scale"),
        ("input x: -1 .. 1\nwav scale 1", "inmp441:counts", "not in counts"),
        ("input ax: -32768 .. 32767", "lis3dh:counts", "measures only from -512"),
        ("input ax: -2 .. 2 g", "mpu6050:32g", "no range of the mpu6050 reaches 32 g"),
        ("input ax: -2 .. 2 g\ntime from t step 10", "mpu6050", "do not say their rate"),
    ],
)
def test_an_unknown_scale_or_rate_is_refused(rules, sensor, message):
    with pytest.raises(LnnError, match=message):
        plan_of(rules, sensor)


def test_counts_are_those_of_the_range_that_is_named():
    for sensor, bits in (("mpu6050:counts", 0), ("mpu6050:counts,8g", 0x10)):
        plan = plan_of("input ax: -32768 .. 32767 step 1", sensor)
        assert plan.devices[0].bits[0x1C] == bits and plan.readings[0].gain == 1
        assert ("range of 2g" in "".join(plan.notes)) == (bits == 0)
