"""Reads the reports of a board that has a sensor, and finds any gap between them."""

from collections.abc import Iterator
from typing import Protocol

from lnn_hw.errors import LnnError
from lnn_hw.host import frames
from lnn_hw.host.reports import Report, Reports

# Why no sample comes, and what to do.
_PROGRAMMED = "Check the port, and that the board was programmed with this folder's bitstream."
SILENCE = f"nothing is heard. {_PROGRAMMED}"
OTHER_BUILD = f"what is heard is not from this build. {_PROGRAMMED}"
FAULT = (
    "the board reports a fault of its sensor. Check the sensor's wiring, supply and address. "
    "`lnn-hw check` tells the cause."
)
FOREIGN = (
    "a chip answers at the sensor's address, so the wiring is good, but its identity is not that "
    "of the part. Read the marking on the chip, and see 'Look-alikes' in docs/guides/sensors.md."
)


class SensorLine(Protocol):
    """The line to a board that has a sensor.

    A sensor needs up to `start_seconds` to start, beyond a few of its periods. `watch_seconds` are
    enough to measure a rate by this line's clock.
    """

    name: str
    start_seconds: float
    watch_seconds: float

    def now(self) -> float:
        """Returns the time in seconds."""

    def listen(self) -> bytes:
        """Returns the bytes that have come, after a short wait if there are none."""

    def send(self, data: bytes) -> bytes:
        """Sends bytes, and returns those that have come meanwhile."""

    def exchange(self, data: bytes) -> bytes:
        """Does the same as `driver.Line.exchange`."""


class Listener:
    """A parser that turns the bytes of a line into reports. A damaged report comes as None."""

    def __init__(self, line: SensorLine, layout: Reports) -> None:
        self.line, self.layout, self._pending = line, layout, b""

    def hear(self) -> list[Report | None]:
        return self._parsed(self.line.listen())

    def tell(self, data: bytes) -> list[Report | None]:
        """Sends bytes, and returns the reports that have come meanwhile."""
        return self._parsed(self.line.send(data))

    def during(self, seconds: float) -> Iterator[Report | None]:
        deadline = self.line.now() + seconds
        while self.line.now() < deadline:
            yield from self.hear()

    def trouble(self, report: Report | None) -> str:
        """Returns the cause and the remedy to give if only reports like this one come."""
        if report is None:
            return OTHER_BUILD
        return FOREIGN if self.layout.detail(report).foreign else FAULT

    def _parsed(self, data: bytes) -> list[Report | None]:
        size, heard = self.layout.size, frames.FRAME.findall(self._pending + data)
        self._pending = heard.pop() if heard and len(heard[-1]) < size else b""
        return [self.layout.parse(frame[:size]) for frame in heard]


def listen(line: SensorLine, layout: Reports, patience: float) -> Iterator[tuple[Report, str]]:
    """Yields each report that has no fault, with the cause of any gap before it, or "".

    It is an error if none comes for `patience` seconds.
    """
    listener, previous, gap = Listener(line, layout), None, ""
    trouble, deadline = SILENCE, line.now() + patience
    # Where samples are skipped, a longer step than this could hide a wrap of the counts.
    longest_step = (1 << layout.number_bits) // 2 if layout.skips else 1
    while True:
        for report in listener.hear():
            if report is None or report.fault:
                trouble = listener.trouble(report)
                gap = "the sensor had a fault" if report else gap or "a report was damaged"
                continue
            if previous and not gap and not 0 < layout.between(previous, report) <= longest_step:
                gap = "reports were lost"
            yield report, gap if previous else ""
            previous, gap, trouble, deadline = report, "", SILENCE, line.now() + patience
        if line.now() > deadline:
            raise LnnError(f"{line.name}: {trouble}")
