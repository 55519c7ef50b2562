"""Reads the reports of a board that has a sensor, and finds any gap between them."""

import time
from collections.abc import Iterator
from typing import Protocol

from lnn_hw.errors import LnnError
from lnn_hw.host import frames
from lnn_hw.host.frames import Report, Reports

# Why no sample comes, and what to do.
_PROGRAMMED = "Check the port, and that the board was programmed with this folder's bitstream."
SILENCE = f"nothing is heard. {_PROGRAMMED}"
OTHER_BUILD = f"what is heard is not from this build. {_PROGRAMMED}"
FAULT = "the board reports a fault of its sensor. Check the sensor's wiring, supply and address."
FOREIGN = (
    "a chip answers at the sensor's address, so the wiring is good, but its identity is not that "
    "of the part. Read the marking on the chip, and see 'Look-alikes' in docs/guides/sensors.md."
)


class Source(Protocol):
    name: str

    def listen(self) -> bytes:
        """The bytes that have come, after a short wait if there are none."""


def listen(line: Source, layout: Reports, patience: float) -> Iterator[tuple[Report, str]]:
    """Each report that has no fault, with the cause of any gap before it, or "".

    It is an error if none comes for `patience` seconds.
    """
    pending, expected, gap = b"", None, ""
    trouble, deadline = SILENCE, time.monotonic() + patience
    while True:
        heard = frames.FRAME.findall(pending + line.listen())
        pending = heard.pop() if heard and len(heard[-1]) < layout.size else b""
        for frame in heard:
            report = layout.parse(frame[: layout.size])
            if report is None:
                trouble = OTHER_BUILD
                gap = gap or "a report was damaged"
            elif report.fault:
                trouble, gap = FOREIGN if report.foreign else FAULT, "the sensor had a fault"
            else:
                gap = gap or "reports were lost" * (report.number != expected)
                yield report, "" if expected is None else gap
                expected, gap = (report.number + 1) % (1 << layout.widths[2]), ""
                trouble, deadline = SILENCE, time.monotonic() + patience
        if time.monotonic() > deadline:
            raise LnnError(f"{line.name}: {trouble}")
