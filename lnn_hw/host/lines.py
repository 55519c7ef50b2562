"""The ways in which bytes reach a board."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import serial

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.hosts import UartLink
from lnn_hw.hdl.links.link import CorePace, LinkClock
from lnn_hw.hdl.links.serial import MIN_BIT_CYCLES
from lnn_hw.hdl.links.top import Top
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import Ports
from lnn_hw.tools import cxxrtl

# Seconds allowed beyond the time that the bytes take on the wire.
TIMEOUT = 0.25
# The seconds for which one read waits.
READ_SECONDS = 0.02
# The most bytes that are sent at once. Each brings one back, and buffers are small.
PART_BYTES = 2048
# Where a board talks unasked, its bytes are fetched each time that this many have been sent.
SEND_BYTES = 256
# The seconds that a sensor may take to start, and for which its samples are watched.
START_SECONDS, WATCH_SECONDS = 3.0, 2.0


class SerialLine:
    """An open serial port. Its settings are never changed, not even its timeouts.

    pyserial sets the whole port up again for any change, which damages bytes that are on their way
    through an FTDI bridge on Windows and macOS.
    """

    start_seconds, watch_seconds = START_SECONDS, WATCH_SECONDS

    def __init__(self, port: serial.Serial, timeout: float) -> None:
        self.port, self.name, self.timeout = port, str(port.name), timeout

    def exchange(self, data: bytes) -> bytes:
        heard = b""
        for start in range(0, len(data), PART_BYTES):
            part = data[start : start + PART_BYTES]
            try:
                heard += self.port.read(self.port.in_waiting)
                self.port.write(part)
                heard += (answer := self._read(len(part)))
            except OSError as error:
                raise self._broken(error) from None
            if not answer:
                break
        return heard

    def listen(self) -> bytes:
        """Returns the bytes that have come unasked. If none has, it waits a moment for one."""
        try:
            return self.port.read(max(self.port.in_waiting, 1))
        except OSError as error:
            raise self._broken(error) from None

    def now(self) -> float:
        return time.monotonic()

    def send(self, data: bytes) -> bytes:
        """Sends bytes that need no answer. Returns what has come by the time they are out."""
        heard = b""
        for start in range(0, len(data), SEND_BYTES):
            try:
                self.port.write(data[start : start + SEND_BYTES])
                self.port.flush()
                heard += self.port.read(self.port.in_waiting)
            except OSError as error:
                raise self._broken(error) from None
        return heard

    def _read(self, count: int) -> bytes:
        """Waits for `count` bytes as long as they take on the wire, and `timeout` more."""
        deadline = time.monotonic() + self.timeout + 10 * count / self.port.baudrate
        heard = self.port.read(count)
        while len(heard) < count and time.monotonic() < deadline:
            heard += self.port.read(count - len(heard))
        return heard

    def _broken(self, error: OSError) -> LnnError:
        return LnnError(f"{self.name}: the port stopped working ({error}).")


@contextmanager
def open_serial(device: str, baud: int, timeout: float = TIMEOUT) -> Iterator[SerialLine]:
    try:
        port = serial.Serial(baudrate=baud, timeout=READ_SECONDS, exclusive=True)
        port.write_timeout = 4 * (timeout + 10 * PART_BYTES / max(baud, 1))
        # On an UPduino, asserting DTR selects the flash, which shares the wires of the UART.
        port.port, port.dtr, port.rts = device, False, False
        port.open()
    except (OSError, ValueError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise LnnError(
            f"{device}: cannot open the port ({cause}). `python -m serial.tools.list_ports` lists "
            "the ports. On Linux, you may need to be in the group `dialout`."
        ) from None
    with port:
        # An FTDI bridge otherwise sits on each answer for 16 ms. Other ports have no such mode.
        with suppress(AttributeError, NotImplementedError, ValueError):
            port.set_low_latency_mode(True)
        yield SerialLine(port, timeout)


def compile_top(
    folder: Path, ports: Ports, module: str, verilog: bytes, pace: CorePace | None = None
) -> list[str]:
    """Compiles the UART top level. Returns a command that runs it on its standard streams.

    Only a core whose results are due on events needs its `pace`.
    """
    link = UartLink(Frames.of(ports), LinkClock(MIN_BIT_CYCLES), baud=1_000_000)
    (folder / "core.v").write_bytes(verilog)
    top = Top(ports, module, link, pace or CorePace())
    (folder / "top.il").write_bytes(top.rtlil(f"{module}_top").encode())
    driver = cxxrtl.compile_design(folder, ["core.v", "top.il"], f"{module}_top", "link_driver.cpp")
    return [str(driver), str(MIN_BIT_CYCLES)]


@contextmanager
def simulated_port(ports: Ports, module: str, verilog: bytes, pace: CorePace) -> Iterator[str]:
    """Yields the name of a pseudo-terminal with the simulated top level at its other end."""
    if not hasattr(os, "openpty"):
        raise LnnError("--port sim needs pseudo-terminals, which this system does not have.")
    with tempfile.TemporaryDirectory() as work:
        command = compile_top(Path(work), ports, module, verilog, pace)
        far, near = os.openpty()
        with subprocess.Popen(command, stdin=far, stdout=far) as board:
            try:
                yield os.ttyname(near)
            finally:
                board.kill()
                os.close(near)
                os.close(far)
