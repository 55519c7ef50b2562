"""Tunables, and what a chip has learned, through each link and the C header."""

import ctypes
import json
from contextlib import contextmanager

import numpy as np
import pytest
from folders import make_folder
from rigs import chip_of, top_for
from test_integration import library

from lnn_hw import LnnError
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import Folder
from lnn_hw.flow.tune import tune
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import lines
from lnn_hw.host.driver import Driver
from lnn_hw.host.frames import FRAME
from lnn_hw.verification import top_level
from lnn_hw.verification.top_level import Rig

pytestmark = pytest.mark.slow
LIMITS = """
input ch0: 0 .. 1023 bits 10
output high, low: bit
tunable upper = 600 in 100 .. 1000 step 1
tunable lower = 2.5 in 0 .. 50 step 0.5
if ch0 > upper then high
if ch0 < lower then low
"""
# With a rate and `every`, frames are numbered.
BLOCKS = LIMITS.replace("ch0 >", "max(ch0 over 2) >") + "rate 100 Hz\nevery 2\n"
LEARNER = """
input learn: bit
input x: 0 .. 1023 bits 10
output anomaly: anomaly
normal running = x in 100 .. 200
"""


def board(folder, kind):
    """The ports of a folder's model, and a line to its top level."""
    here = Folder(folder)
    link = BuildGoal.of("icebreaker", kind, 1_000_000).link.link(here.ports)
    top = Top(here.ports, "lnn_core", link, CorePace.of(here.require("core")))
    return here.ports, top_level.host_line(chip_of(top, folder), top)


def plug_in(monkeypatch, line):
    monkeypatch.setattr(lines, "open_serial", contextmanager(lambda *_: (yield line)))


@pytest.fixture(scope="module")
def limits(tmp_path_factory):
    return make_folder(tmp_path_factory.mktemp("limits"), LIMITS, style="parallel")


@pytest.mark.parametrize(
    ("rules", "kind", "style"),
    [(LIMITS, "spi", "parallel"), (BLOCKS, "uart", "folded")],
    ids=["spi", "uart"],
)
def test_a_write_holds_from_the_next_sample_and_over_a_restart(tmp_path, rules, kind, style):
    ports, line = board(make_folder(tmp_path, rules, style=style), kind)
    driver, upper = Driver(line, ports, 3), [f.name for f in ports.tunables.fields].index("upper")

    def high(*readings, first=False):
        return driver.evaluate(np.array([readings]).T, np.array([first, False]))[-1, 0]

    assert (driver.read(upper), high(0, 601), high(0, 600)) == (500, 1, 0)
    driver.write(upper, 200)
    assert (high(0, 301), high(0, 300), high(0, 301, first=True)) == (1, 0, 1)
    with pytest.raises(LnnError, match="does not take the code 901"):
        driver.write(upper, 901)
    request = driver.frames.access(upper, 7)
    for place in range(8, 8 * len(request), 3):
        damaged = int.from_bytes(request, "little") ^ 1 << place
        line.exchange(damaged.to_bytes(len(request), "little") + bytes(2))
    assert (driver.read(upper), driver.read(1 - upper)) == (200, 5)


def test_the_c_header_tunes(limits, cxx):
    source = """
    static lnn_core_link link;
    void open_link(uint8_t (*transfer)(void *, uint8_t)) { link.transfer = transfer; }
    int set(double value) {
        uint64_t code = lnn_core_lower_code(value);
        return lnn_core_tune(&link, LNN_CORE_TUNABLE_LOWER, 1, &code);
    }
    double get(void) {
        uint64_t code = 0;
        return lnn_core_tune(&link, LNN_CORE_TUNABLE_LOWER, 0, &code) > 0
            ? lnn_core_lower_value(code) : -1;
    }
    """
    c, (ports, line) = library(limits, cxx, source), board(limits, "uart")
    c.get.restype, c.set.argtypes = ctypes.c_double, [ctypes.c_double]
    kind = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_uint8)
    c.open_link(transfer := kind(lambda _, byte: line.exchange(bytes([byte]))[0]))
    assert [c.get(), c.set(30.5), c.get(), c.set(51), c.get()] == [2.5, 1, 30.5, 0, 30.5]
    assert Driver(line, ports, 1).evaluate(np.array([[30], [31]]))[:, 1].tolist() == [1, 0]
    del transfer


def test_tune_saves_and_restores_and_changes_nothing_on_a_refusal(limits, tmp_path, monkeypatch):
    saved, wanted = tmp_path / "saved.json", {"upper": 700, "lower": 7.5}
    plug_in(monkeypatch, board(limits, "uart")[1])
    assert tune(limits, {"upper": 700, "lower": 7.4}, port="", save=saved) == wanted
    plug_in(monkeypatch, board(limits, "uart")[1])
    (tmp_path / "other.json").write_text(json.dumps(json.loads(saved.read_text()) | {"hash": "0"}))
    (tmp_path / "notes.txt").write_text("mine")
    for values, options, message in [
        ({"lower": 3, "upper": 1001}, {}, "'upper' runs from 100 to 1000"),
        ({"lower": 3, "uper": 1}, {}, "no tunable 'uper'"),
        ({}, {"load": tmp_path / "other.json"}, "another model"),
        ({}, {"load": tmp_path / "notes.txt"}, "is damaged"),
        ({"lower": 3}, {"save": tmp_path / "notes.txt"}, "is in the way"),
    ]:
        with pytest.raises(LnnError, match=message):
            tune(limits, values, port="", **options)
    assert tune(limits, port="") == {"upper": 600, "lower": 2.5}
    assert tune(limits, port="", load=saved) == wanted


def test_a_board_with_a_sensor_is_tuned_while_it_runs_and_while_it_has_a_fault(limits):
    top = top_for("mcp3008", limits)
    rig = Rig(chip := chip_of(top, limits), top, lambda _: [400])
    rig.start()
    rig.run(rig.period)
    driver = Driver(rig, top.ports, 1)
    upper = [field.name for field in top.ports.tunables.fields].index("upper")
    driver.write(upper, 299)
    rig.run(2 * rig.period)
    assert rig.shown == [0, 1]

    react, rig.parts.react, chip["cipo"] = rig.parts.react, lambda: None, 1
    rig.run(2 * rig.period)
    assert chip["fault"]
    assert driver.read(upper) == 299
    driver.write(upper, 300)
    rig.parts.react = react
    rig.run(30 * rig.period)
    assert rig.shown == [0, 1, 0]
    assert top.link.reports.parse(FRAME.findall(rig.receiver.take())[-2]).sample == 400


def test_what_the_chip_learns_from_its_button_is_saved_and_restored(tmp_path, monkeypatch):
    folder, saved, level = make_folder(tmp_path / "m", LEARNER), tmp_path / "saved.json", [700]
    top = top_for("mcp3008:ch0", folder)
    Folder(folder).write("build", top.link.report() | {"clock_mhz": top.link.clock.mhz})

    def powered_up():
        rig = Rig(chip_of(top, folder), top, lambda _: level)
        rig.start()
        plug_in(monkeypatch, rig)
        return rig

    def is_anomaly(rig):
        rig.run(2 * rig.period)
        return rig.chip["result"] & 1

    rig = powered_up()
    assert is_anomaly(rig)
    rig.chip["learn"] = 1
    rig.run(3 * rig.period)
    rig.chip["learn"] = 0
    assert not is_anomaly(rig)
    tune(folder, port="", save=saved)
    rig = powered_up()
    assert is_anomaly(rig)
    tune(folder, port="", load=saved)
    assert not is_anomaly(rig)
