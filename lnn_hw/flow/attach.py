# amaranth: UnusedElaboratable=no
"""Opens the serial line to a board that reads a sensor, or to a simulation of that board."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.reader import read_rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import Folder, Section
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import lines
from lnn_hw.host.connect import SIMULATED
from lnn_hw.host.listener import SensorLine
from lnn_hw.progress import say, step
from lnn_hw.rules.source import shown
from lnn_hw.verification.rig import nearest_counts

PAGE = "docs/guides/checking.md"
# Unless it is given a table, a simulated sensor repeats this many noisy readings.
NOISY_READINGS = 997


def sensor_build(here: Folder) -> Section:
    """Returns the report's `build` section, which must be for a sensor and a UART."""
    build = here.report().get("build", {})
    if "reports" not in build:
        raise LnnError(
            f"{here.path} has no current build, or one that sends no samples. Run `lnn-hw build "
            f"{here.path} --sensor NAME`, and `lnn-hw program`."
        )
    return build


def top_of(here: Folder, fastest: bool = False) -> Top:
    """Returns the top-level design of the folder's build.

    With `fastest`, a fast converter's UART gets the highest baud rate, which is quicker to
    simulate.
    """
    build, core = sensor_build(here), here.report().get("core")
    ports, pace = (here.ports, CorePace.of(core)) if core else (None, CorePace())
    again = f"Run `lnn-hw build {here.path}` again with its options, and `lnn-hw program`."
    if "options" not in build:
        raise LnnError(f"{here.path}: an earlier version of lnn-hw made this build. {again}")
    options = BuildGoal.of(**build["options"]).link
    link = options.slowest(ports, pace)
    if any(build.get(key) != value for key, value in link.report().items() if key != "link"):
        raise LnnError(
            f"{here.path}: a part, the board or lnn-hw has changed since the build. {again}"
        )
    assert isinstance(link, SensorLink)
    if fastest and link.is_fast and link.reports and link.reports.skips:
        quicker = replace(options, baud=link.clock.bauds(None, link.least_bit)[-1]).link(ports)
        assert isinstance(quicker, SensorLink)
        if quicker.reports and quicker.reports.skips:
            link = quicker
    return Top(ports, core["name"] if core else "", link, pace)


def is_simulated(port: str) -> bool:
    return port.partition(":")[0] == SIMULATED


@contextmanager
def attach(here: Folder, port: str) -> Iterator[tuple[SensorLine, Section]]:
    """Yields the open line, and the `build` section of the design at its other end.

    `port` is a serial device, or `sim`. After `sim:` comes a list of faults to simulate, or a CSV
    file for the sensor to play.
    """
    build = sensor_build(here)
    if not is_simulated(port):
        with lines.open_serial(port, build["baud"]) as line:
            yield line, build
        return
    from lnn_hw.verification import simulated_board  # Numba is slow to import.

    top = top_of(here, fastest=True)
    assert isinstance(top.link, SensorLink)
    faults, counts = simulated_board.Faults(), _noisy_counts(here, top.link)
    for option in filter(None, port.partition(":")[2].split(",")):
        if option.lower().endswith(".csv"):
            counts = _table_counts(Path(option), top.link)
        elif option == "unplugged":
            faults = replace(faults, unplugged=True)
        elif match := re.fullmatch(r"identity=0x([0-9A-Fa-f]{1,4})", option):
            faults = replace(faults, identity=int(match[1], 16))
        elif match := re.fullmatch(r"speed=(0\.[5-9]\d*|1\.\d+)", option):
            faults = replace(faults, speed=float(match[1]))
        elif match := re.fullmatch(r"(\w+)=([01])", option):
            faults = replace(faults, stuck={**faults.stuck, match[1]: int(match[2])})
        else:
            raise LnnError(
                f"--port: {shown(option)} is nothing that can be simulated. After `sim:`, name a "
                f".csv file, `unplugged`, or a fault such as sda=0 or speed=1.08. See {PAGE}."
            )
    with step("Preparing the simulated board"):
        chip = simulated_board.chip_of(top, here.verilog() if top.ports else b"")
    yield simulated_board.SimulatedBoard(chip, top, counts, faults), build | top.link.report()


def _noisy_counts(here: Folder, link: SensorLink) -> NDArray:
    """Returns sensor counts that scatter around the middle of each input's range.

    The range is the one that was seen in training, if that is known, or else the declared one.
    """
    trained_ranges = here.report().get("train", {}).get("input_ranges", {})
    ends = [
        [field.code(end) for end in trained_ranges.get(field.name, (field.low, field.high))]
        for field in link.inputs
    ]
    low, high = np.array(ends).T
    noise = np.random.default_rng(0).normal(0, 1 / 16, (NOISY_READINGS, len(ends)))
    return nearest_counts(link, low + (high - low) * (0.5 + noise))[0]


def _table_counts(path: Path, link: SensorLink) -> NDArray:
    """Returns a table's rows as sensor counts. Its columns are read as `predict` reads them."""
    rows = read_rows(path, link.inputs, clamp=True)
    for name, count in rows.clamped.items():
        say(f"{path}: {count:,} readings of '{name}' are out of its range, and play as its ends.")
    return nearest_counts(link, rows.codes)[0]
