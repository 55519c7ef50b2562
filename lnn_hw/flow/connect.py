"""Opens the serial port of a board that should hold a folder's model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import Folder
from lnn_hw.host import lines
from lnn_hw.host.driver import Driver
from lnn_hw.host.frames import DEFAULT_BAUD

SIMULATED = "sim"


@contextmanager
def connect(port: str, folder: Folder, baud: int | None = None) -> Iterator[Driver]:
    """`port` is a serial device, or `sim` for the top level in simulation.

    The baud rate is that of the folder's build, unless it is given.
    """
    core, build = folder.require("core"), folder.report().get("build", {})
    if port != SIMULATED and build.get("link", "uart") != "uart":
        raise LnnError(
            f"{folder.path} was built with --link {build['link']}, which has no serial port. "
            "Build it with --link uart."
        )
    baud = baud or build.get("baud", DEFAULT_BAUD)
    bit_cycles, timeout = build.get("clock_mhz", 12) * 1e6 / baud, lines.TIMEOUT
    with ExitStack() as stack:
        if port == SIMULATED:
            simulation = lines.simulated_port(folder.ports, core["name"], folder.verilog())
            port, bit_cycles, timeout = stack.enter_context(simulation), 10, 10
        line = stack.enter_context(lines.open_serial(port, baud, timeout))
        cycles = core["latency_cycles"] + core["interval_cycles"] + 8
        yield Driver(line, folder.ports, cycles / (10 * bit_cycles))
