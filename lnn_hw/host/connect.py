"""Opens the serial port of a board that should hold a folder's model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.serial import MIN_BIT_CYCLES
from lnn_hw.host import lines
from lnn_hw.host.driver import Driver
from lnn_hw.host.frames import DEFAULT_BAUD
from lnn_hw.model.ports import Ports

SIMULATED = "sim"


class Built(Protocol):
    """The part of `flow.folder.Folder` that is needed to connect to a board."""

    path: Path

    @property
    def ports(self) -> Ports: ...
    def verilog(self) -> bytes: ...
    def report(self) -> dict[str, dict[str, Any]]: ...
    def require(self, section: str) -> dict[str, Any]: ...


@contextmanager
def connect(
    port: str, folder: Built, baud: int | None = None, samples: bool = True
) -> Iterator[Driver]:
    """Yields a driver for the board on `port`, which is a serial device or `sim`.

    The default baud rate is that of the folder's build. A board that reads a sensor is refused if
    `samples` are to be sent.
    """
    core, build = folder.require("core"), folder.report().get("build", {})
    if port != SIMULATED and (
        build.get("link", "uart") != "uart" or (samples and "sensors" in build)
    ):
        cause = "has no serial port" if build["link"] != "uart" else "takes samples from its sensor"
        options = "--link uart, and no --sensor" if samples else "--link uart"
        raise LnnError(f"The build in {folder.path} {cause}. Build it with {options}.")
    baud, pace = baud or build.get("baud", DEFAULT_BAUD), CorePace.of(core)
    bit_cycles, timeout = build.get("clock_mhz", 12) * 1e6 / baud, lines.TIMEOUT
    with ExitStack() as stack:
        if port == SIMULATED:
            simulation = lines.simulated_port(folder.ports, core["name"], folder.verilog(), pace)
            port, bit_cycles, timeout = stack.enter_context(simulation), MIN_BIT_CYCLES, 10
        line = stack.enter_context(lines.open_serial(port, baud, timeout))
        yield Driver(line, folder.ports, *pace.in_bytes(10 * bit_cycles))
