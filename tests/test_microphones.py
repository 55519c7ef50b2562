"""A microphone's clock, and the numbers that its sound becomes. All sounds here are synthetic."""

from fractions import Fraction

import numpy as np
import pytest
from rigs import chip_of, top_for

from lnn_hw import LnnError, boards
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.host import frames
from lnn_hw.sensors import pdm
from lnn_hw.verification import top_level
from lnn_hw.verification.top_level import Rig

BOARDS = [board.name for board in boards.list_boards()]
# From the data sheets: the peak for 94 dB SPL as a share of the T3903's full scale, and in the
# counts of a 16-bit file from a microphone of -26 dBFS.
PEAK_IN_BITS, PEAK_IN_A_FILE = 10 ** (-37 / 20), 420_426 / 256


def link_for(board, part, rate):
    return BuildGoal.of(board, sensor=part, rate=rate).link.slowest(None, CorePace())


def amplitude(samples, cycles_a_sample):
    """The amplitude of a tone in some samples, and what is left without it."""
    turns = 2 * np.pi * cycles_a_sample * np.arange(len(samples))
    basis = np.stack([np.sin(turns), np.cos(turns)], axis=1)
    weights = np.linalg.lstsq(basis, samples)[0]
    return np.hypot(*weights), samples - basis @ weights


def modulated(levels):
    """The bits of a sigma-delta modulator with two integrators."""
    bits, first, second, out = [], 0.0, 0.0, 1
    for level in levels.tolist():
        first += level - out
        second += first - out
        out = 1 if second >= 0 else -1
        bits.append(out > 0)
    return bits


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 22_050])
def test_the_t3903s_clock_is_steady_and_well_inside_its_mode(board, rate):
    link = link_for(board, "t3903", rate)
    cycles = 2 / link.reader.edges
    assert cycles.denominator == 1
    assert 2.04e6 < link.clock.lowest_hz / cycles <= link.clock.highest_hz / cycles < 3.24e6
    assert link.report()["rate"] == pytest.approx(link.clock.hz / cycles / link.reader.clocks)
    assert link.report()["rate"] == pytest.approx(rate, rel=0.005)


@pytest.mark.parametrize(("board", "rate"), [("upduino", 8000), ("tangnano9k", 50_000)])
def test_an_i2s_clock_that_may_leave_its_limits_is_refused(board, rate):
    with pytest.raises(LnnError, match=f"on this board the inmp441 samples at .* make {rate:,}"):
        link_for(board, "inmp441", rate)


@pytest.mark.parametrize("clocks", [64, 150])
@pytest.mark.parametrize("hz", [100, 1000, 2000, 4000, 5000])
def test_the_filter_is_flat_over_speech_and_keeps_no_offset(hz, clocks):
    decimator = pdm.Decimator(clocks, Fraction(16_000))
    time = np.arange(clocks * 1600) / clocks / 16_000
    samples = decimator.samples(modulated(0.03 + 0.01 * np.sin(2 * np.pi * hz * time)))
    found, rest = amplitude(np.array(samples[-320:]) / float(decimator.swing / 2), hz / 16_000)
    assert found == pytest.approx(0.01, rel=0.04 if hz <= 4000 else 0.13)
    assert np.abs(rest).max() < 3e-4


@pytest.mark.slow
def test_the_t3903_gives_the_counts_of_a_sound_file(tmp_path):
    """The level is set at the modulator, so that the part's file has no say in it."""

    def sound(number):
        return [32768 * (1 + PEAK_IN_BITS * np.sin(np.pi * number / 8) * (number > 16))]

    top = top_for("t3903", rate=16_000)
    rig = Rig(chip_of(top, tmp_path), top, sound)
    rig.parts.gain = 1
    rig.start()
    rig.run(64 * rig.period)
    reports = map(top.link.reports.parse, frames.FRAME.findall(rig.receiver.take()))
    counts = np.array([report.sample - 32768 for report in reports if report and not report.fault])
    assert np.abs(counts[:6]).max() <= 3
    found, rest = amplitude(counts[-32:], 1 / 16)
    assert found == pytest.approx(PEAK_IN_A_FILE, rel=0.02)
    assert np.abs(rest).max() < 0.02 * found


@pytest.mark.slow
@pytest.mark.parametrize("rate", [22_050, 48_000])
def test_the_filters_hardware_is_exact_on_the_loudest_noise(tmp_path, rate):
    top = top_for("t3903", rate=rate)
    counts = np.random.default_rng(rate).choice([0, 9000, 32768, 65535], (24, 1))
    assert top_level.through_sensors(chip_of(top, tmp_path), top, [counts]).samples == 24
