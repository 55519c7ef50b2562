"""What the makers ask of boards and parts: pins, identities, bus clocks, and what power it takes.

The figures are written out here again, so that a mistake in a part's or a board's file shows.
"""

import re
import time
from dataclasses import replace
from fractions import Fraction

import pytest
from folders import model_of
from lnn_hw.boards.pinout import Pinout
from rigs import chip_of, top_for

from lnn_hw import LnnError, boards
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import frames
from lnn_hw.host.listener import listen
from lnn_hw.model.ports import layout
from lnn_hw.tools import gowin, power
from lnn_hw.verification import top_level
from lnn_hw.verification.top_level import Rig

BOARDS = [board.name for board in boards.list_boards()]
TILT = "input ax: -2 .. 1.99 g step 0.01\noutput y: bit\nif ax > 1 then y\n"


def link_for(board, sensor, rate=None):
    return BuildGoal.of(board, sensor=sensor, rate=rate).link.slowest(None, CorePace())


def pinout_of(board, **options):
    goal, ports = BuildGoal.of(board, **options), layout(model_of(TILT))
    return Pinout(
        goal.board, Top(ports, "lnn_core", goal.link.slowest(ports, CorePace()), CorePace())
    )


@pytest.mark.parametrize("board", ["ulx3s", "ulx3s-85f"])
def test_the_ulx3s_keeps_its_esp32_from_loading_another_design(board):
    pinout = pinout_of(board)
    assert pinout.pins["high_L2"] == "L2"
    assert re.search(r'SITE "F1";\s+IOBUF .*PULLMODE=UP', pinout.files["top.lpf"])


def test_a_gowins_configuration_pins_are_freed_if_they_are_used(tmp_path):
    pinout, device = pinout_of("tangnano9k", sensor="lis3dh"), boards.find("tangnano9k").device
    constraints = pinout.files["top.cst"]
    (tmp_path / "top.cst").write_text(constraints)
    assert gowin.pin_options(tmp_path, device) == ["--sspi_as_gpio"]
    (tmp_path / "top.cst").write_text(constraints.replace(" 54;", " 61;"))
    assert gowin.pin_options(tmp_path, device) == ["--mspi_as_gpio"]
    (tmp_path / "top.cst").write_text(constraints.replace(" 54;", " 6;"))
    with pytest.raises(LnnError, match=r"Pin 6 .* JTAG"):
        gowin.pin_options(tmp_path, device)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize(
    ("sensor", "rate", "least_khz"),
    [
        ("adxl345:spi", 3200, 2000),
        ("adxl345:spi", 1600, 2000),
        ("adxl345:spi", 800, 400),
        ("adxl345:spi", 200, 100),
        ("adxl345", 400, 200),
        ("ads1115:ch0", 0.01, 10),
    ],
)
def test_a_bus_is_never_slower_than_its_part_needs(board, sensor, rate, least_khz):
    link = link_for(board, sensor, rate)
    assert link.clock.lowest_hz / link.reader.word >= 1000 * least_khz


def test_i2c_is_refused_where_it_is_too_slow_for_the_rate():
    with pytest.raises(LnnError, match=r"needs a bus clock of 400 kHz.*adxl345:spi"):
        link_for("icebreaker", "adxl345", 800)


def test_the_lis3dh_passes_half_its_rate():
    plan = link_for("icebreaker", "lis3dh").plan
    (device,) = plan.devices
    written = {s.at: s.write for s in device.sensor.part.setup if hasattr(s, "write")}
    low_power, high_resolution = ((written[at] | device.bits[at]) & 0x08 for at in (0x20, 0x23))
    assert (low_power, high_resolution) == (0, 0)
    # In the widest range, a count of the ten highest bits is 48 mg.
    assert (plan.readings[0].bits, plan.readings[0].input.step) == (10, Fraction("0.048"))


class Cable:
    name, now = "cable", staticmethod(time.monotonic)

    def __init__(self, rig):
        self.rig = rig

    def listen(self):
        self.rig.run(6 * self.rig.period)
        return self.rig.receiver.take()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensor", "accepted", "refused"),
    [("mpu6050", (0x68, 0x70, 0x98), (0x78, 0x60)), ("mpu6050:ax,die_temp", (0x68,), (0x70,))],
)
def test_a_lookalike_serves_unless_it_would_read_wrongly(tmp_path, sensor, accepted, refused):
    top = top_for(sensor, rate=250)
    chip, size = chip_of(top, tmp_path), len(top.link.plan.readings)

    def first_report(identity, address=0x68):
        rig = Rig(chip, top, lambda _: [40_000] * size)
        (part,) = rig.parts.parts
        part.known[0x75, None], part.device = identity, replace(part.device, address=address)
        return part, next(listen(Cable(rig), top.link.reports, 0))[0]

    for identity in accepted:
        part, report = first_report(identity)
        assert report.sample & 0xFFFF == 40_000
        assert part.written[0x1D] == part.written[0x1A] == 2
    for identity in refused:
        with pytest.raises(LnnError, match="the wiring is good, but its identity"):
            first_report(identity)
    with pytest.raises(LnnError, match="Check the sensor's wiring"):
        first_report(0x68, address=0x69)


@pytest.mark.slow
def test_a_tmp117_that_is_fast_or_slow_loses_no_sample(tmp_path):
    top = top_for("tmp117")
    chip = chip_of(top, tmp_path)
    for ms in (13, 17.5):
        rig = Rig(chip, top, lambda number: [32768 + number])
        rig.parts.period = rig.parts.parts[0].period = round(top.link.clock.hz * ms / 1000)
        rig.start()
        rig.run(rig.period)
        rig.receiver.take()
        rig.run(7 * rig.period)
        reports = [top.link.reports.parse(f) for f in frames.FRAME.findall(rig.receiver.take())]
        samples = [report.sample for report in reports if report]
        assert len(samples) >= 5
        assert samples == list(range(samples[0], samples[0] + len(samples)))


@pytest.mark.slow
@pytest.mark.parametrize(("sensor", "rate"), [("mpu6050:ax,ay,az", 100), ("ads1115:ch0", 100)])
def test_the_estimate_for_the_pull_ups_is_near_the_simulated_lines(tmp_path, sensor, rate):
    top = top_for(sensor, rate=rate)
    chip, size = chip_of(top, tmp_path), len(top.link.plan.readings)
    rig = Rig(chip, top, lambda number: [0x5A5A + number] * size)
    rig.start()
    chip["skip_waits"], start, low = 0, chip.cycles, 0
    while chip.cycles < start + 4 * rig.period:
        lines, before = 2 - chip["scl"] - chip["sda"], chip.cycles
        rig.step(start + 4 * rig.period)
        low += lines * (chip.cycles - before)
    assert top.link.lines_low == pytest.approx(low / (4 * rig.period), rel=0.2)


def test_the_clock_is_chosen_by_the_total_power():
    options = BuildGoal.of("icebreaker", sensor="mpu6050:ax,ay,az", rate=100).link

    def total(link):
        return power.core_milliwatts(link.clock.mhz, 300) + 3.3**2 / 4.7 * link.lines_low

    clocks = [replace(options.clock, divisor=1 << halvings) for halvings in range(5)]
    totals = [total(replace(options, clock=clock).link(None)) for clock in clocks]
    assert (
        total(options.slowest(None, CorePace())) == min(totals) < 0.8 * min(totals[0], totals[-1])
    )


def test_the_power_has_the_pull_ups_and_the_led_driver_where_there_are_any():
    assert set(pinout_of("icebreaker", sensor="lis3dh:spi").milliwatts(200, 5)) == {"core"}
    shares = pinout_of("upduino", sensor="lis3dh").milliwatts(200, 5)
    assert shares["LED driver"] == pytest.approx(1.04, abs=0.01)
    assert 0.2 < shares["pull-ups"] < 1.2
    assert pinout_of("icestick").milliwatts(200, 5) == {}


@pytest.mark.slow
@pytest.mark.parametrize("part", ["lis3dh:spi", "lsm6dso:spi", "ina219:bus"])
def test_an_emulated_part_tells_a_poll_from_a_reading(tmp_path, part):
    """The LIS3DH's data follow its ready flag, and the INA219's share a register with it."""
    top = top_for(part)
    assert top_level.check(chip_of(top, tmp_path), top, 3).samples == 3
