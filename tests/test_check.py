"""`check`, on simulated boards with each fault that it should tell."""

import re
from contextlib import nullcontext
from functools import cache

import pandas as pd
import pytest
from folders import command, make_folder
from rigs import built

from lnn_hw import LnnError, check, generate, train
from lnn_hw.flow import attach
from lnn_hw.flow.folder import Folder
from lnn_hw.host import reports
from lnn_hw.host.driver import Driver
from lnn_hw.verification import simulated_board

pytestmark = pytest.mark.slow
TILT = """input ax: -2 .. 2 g step 0.01
output y: bit
tunable limit = 0.5 in 0 .. 1
rate 500 Hz
if mean(ax over 2) > limit then y
"""
LEVEL = "input x: 0 .. 4095 counts step 1\noutput y: bit\nif x > 3000 then y\n"
CLIPS = """input x: 0 .. 4095 counts step 1
output y: bit
every recording up to 8
if max(x over recording) > 3000 then y
"""
BUILDS = {
    "tilt": (TILT, "mpu6050", {}),
    "fast": (LEVEL, "ad9226", {"rate": 12e6}),
    "clips": (CLIPS, "ad9226", {"rate": 12e6, "trigger": "x > 2500, 2 before"}),
    "slow": (None, "ad9280", {"rate": 1e6}),
    "two": (None, ["lis3dh:ax", "ina219:bus"], {"rate": 200}),
    "spi": (None, "lis3dh:spi,ax", {"rate": 400}),
    "microphone": (None, "inmp441", {}),
    "serial": (None, "ad7476a", {"rate": 2e5}),
    "eight": (None, "ad7606:ch0", {"rate": 1e4}),
    "frames": (None, "ads131m08:ch0", {"rate": 4000}),
}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    """A build's folder. Its design is flattened once, for all of its faults."""
    chips, make_chip = {}, simulated_board.chip_of

    def chip_of(top, verilog):
        key = top.link.layout.hash, verilog
        chips[key] = chips.get(key) or make_chip(top, verilog)
        chips[key].power_up()
        return chips[key]

    @cache
    def make(name):
        (rules, sensor, options), folder = BUILDS[name], tmp_path_factory.mktemp(name)
        return built(
            sensor, make_folder(folder, rules, style="parallel") if rules else folder, **options
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulated_board, "chip_of", chip_of)
        yield make


def troubles(found):
    return [f"{each.topic}: {each.text}" for each in found if each.verdict == "problem"]


@pytest.mark.parametrize("name", BUILDS)
def test_a_sound_board_passes_each_step_in_order(folder_of, name):
    found = check(folder_of(name), port="sim")
    topics = [
        "board",
        *(["core"] if BUILDS[name][0] else []),
        "identity",
        "fault",
        "rate",
        "readings",
    ]
    assert list(dict.fromkeys(each.topic for each in found)) == topics
    assert [each for each in found if each.verdict != "ok"] == []


@pytest.mark.parametrize(
    ("name", "fault", "expected"),
    [
        ("tilt", "tx=1", ["Nothing answers"]),
        ("tilt", "rx=1", ["does not hear the computer"]),
        ("tilt", "unplugged", ["nothing acknowledged the mpu6050's address, 0x68"]),
        ("tilt", "sda=0", ["SDA stayed low"]),
        ("tilt", "scl=0", ["SCL stayed low"]),
        (
            "tilt",
            "identity=0x71",
            ["answers 0x71, and should answer 0x68", "not give its identity"],
        ),
        ("tilt", "identity=0x70", []),
        ("tilt", "speed=1.08", ["rate: 5"]),
        ("tilt", "speed=0.5", ["no new reading came in time"]),
        ("two", "identity=0x44", ["lis3dh answers 0x44", "lis3dh did not give its identity"]),
        ("spi", "unplugged", ["answers 0xff", "not give its identity"]),
        ("spi", "cipo=0", ["answers 0x00", "not give its identity"]),
        ("microphone", "unplugged", ["data line holds still"]),
        ("fast", "unplugged", ["lines stayed high"]),
        ("fast", "d3=0", ["d3 is always 0"]),
        ("serial", "d1=1", ["data line was high"]),
        ("eight", "d0=0", ["ch0 is 0 V"]),
        ("eight", "d0=1", ["ch0 is -0.000305176 V"]),
        ("eight", "busy=0", ["did not become busy"]),
        ("eight", "unplugged", ["still busy"]),
        ("frames", "ready=1", ["no new reading came in time"]),
        ("frames", "identity=0x2405", ["answers 0x2405, and should answer 0x2800", "identity"]),
    ],
)
def test_each_fault_gives_its_finding_and_a_remedy(folder_of, name, fault, expected):
    found = check(folder_of(name), port=f"sim:{fault}")
    problems = troubles(found)
    assert len(problems) == len(expected), problems
    assert all(words in problem for words, problem in zip(expected, problems, strict=True))
    assert all(each.remedy for each in found if each.verdict != "ok")


@pytest.mark.parametrize(
    ("name", "fault", "expected"),
    [
        ("fast", "d11=0", "may be stuck: d11."),
        ("slow", "sck=0", "Check the wire `sck`"),
        ("eight", "sck=0", "Check the wires `d0`, `cs` and `sck`"),
    ],
)
def test_a_short_that_looks_like_a_quiet_signal_names_its_wire(folder_of, name, fault, expected):
    found = check(folder_of(name), port=f"sim:{fault}")
    (told,) = (f"{each.text} {each.remedy}" for each in found if each.verdict != "ok")
    assert expected in told


def test_a_simulated_table_is_read_by_its_header_and_its_units(folder_of, tmp_path):
    table = tmp_path / "signal.csv"
    table.write_text("note,ch1,ch0\n0,3000,10\n0,3001,11\n0,3002,12\n")
    found = check(folder_of("serial"), port=f"sim:{table}")
    assert [each.text for each in found[-2:]] == [
        "ch0 is 10 to 12 counts.",
        "ch1 is 3000 to 3002 counts.",
    ]
    table.write_text("ch0 [mV]\n-2500\n1250\n0\n")
    assert check(folder_of("eight"), port=f"sim:{table}")[-1].text == "ch0 is -2.5 to 1.25 V."
    with pytest.raises(LnnError, match="no column 'ch1'"):
        check(folder_of("serial"), port=f"sim:{table}")


@pytest.fixture
def board_of(monkeypatch):
    """Keeps one simulated board plugged in, whatever folder is checked."""

    def plug_in(folder):
        with attach.attach(Folder(folder), "sim") as attached:
            monkeypatch.setattr(attach, "attach", lambda *_: nullcontext(attached))
        return attached[0]

    return plug_in


def test_another_build_on_the_board_is_told(folder_of, board_of):
    board_of(folder_of("clips"))
    (problem,) = troubles(check(folder_of("fast"), port="sim"))
    assert "it is not this build" in problem


def test_a_wrong_core_is_told(folder_of, monkeypatch):
    folder = folder_of("fast")
    flipped = re.subn(
        rb"(assign m_axis_tdata\[0\] = )(.*);", rb"\1!(\2);", Folder(folder).verilog()
    )
    assert flipped[1] == 1
    monkeypatch.setattr(Folder, "verilog", lambda _: flipped[0])
    (problem,) = troubles(check(folder, port="sim"))
    assert problem.startswith("core: ")


def test_a_fault_that_has_passed_is_remembered_and_tuning_is_kept(folder_of, board_of):
    folder = folder_of("tilt")
    board = board_of(folder)
    board.start()
    driver = Driver(board, Folder(folder).ports, 1)
    driver.write(0, 7)
    board.parts.parts[0].written.clear()
    board.run(3 * board.period)
    board.start_seconds += 0.3  # Reports pause after tuning.
    found = {each.topic: each for each in check(folder, port="sim")}
    assert (found["core"].verdict, found["fault"].verdict) == ("ok", "note")
    assert "did not hold what was written" in found["fault"].text
    assert driver.read(0) == 7


def test_a_test_never_reaches_the_pins_and_stray_bytes_start_none(folder_of, board_of):
    board = board_of(folder_of("fast"))
    chip, key = board.chip, bytes([reports.KEY])
    board.send(bytes(range(256)) + b"AT\r" + 2 * key + bytes(9))
    assert (chip["fault"], chip["valid"], chip["result"]) == (0, 1, 0)
    board.send(5 * key + reports.loading(4000, 12) + reports.command(reports.OFFER) + bytes([1]))
    assert (chip["fault"], chip["valid"], chip["result"], chip["decision"]) == (1, 0, 0, 0)
    # It was left in the test, as by a check that was killed.
    assert troubles(check(folder_of("fast"), port="sim")) == []
    assert (chip["fault"], chip["valid"]) == (0, 1)


def test_readings_are_shown_beside_those_of_training(tmp_path):
    rows = pd.DataFrame({"x": [900, 950, 1000, 1100, 1150, 1200] * 5, "y": [0, 0, 0, 1, 1, 1] * 5})
    train(LEVEL.replace("3000", "1050"), rows, out=tmp_path, hidden=())
    generate(tmp_path, style="parallel")
    built("ad9226", tmp_path, rate=12e6)

    def told(counts):
        pd.DataFrame({"x": counts}).to_csv(tmp_path / "signal.csv", index=False)
        return troubles(check(tmp_path, port=f"sim:{tmp_path / 'signal.csv'}"))

    assert told([3000, 3001, 3002, 3001, 3003, 3000, 3002]) == [
        "readings: x is 3000 to 3003 counts, and in training was 900 to 1200 counts."
    ]
    mirrored = [int(f"{1000 + k % 37:012b}"[::-1], 2) for k in range(997)]
    assert "data lines in reverse order" in told(mirrored)[-1]


def test_a_board_with_no_sensor_is_checked_over_its_link(generated, cxx):
    done = command("check", generated("timed"), "--port", "sim")
    assert done.returncode == 0, done.stderr
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["Board:", "ok"],
        ["Core:", "ok"],
    ]


def test_what_cannot_be_checked_is_refused(folder_of, tmp_path):
    for port, message in (
        ("sim:smoke", "nothing that can be simulated"),
        ("sim:d77=0", "no wire 'd77'"),
    ):
        with pytest.raises(LnnError, match=message):
            check(folder_of("fast"), port=port)
    with pytest.raises(LnnError, match="does not read the wire 'range'"):
        check(folder_of("eight"), port="sim:range=0")
    with pytest.raises(LnnError, match="built with --no-check"):
        check(built("mpu6050", tmp_path, check=False), port="sim")
