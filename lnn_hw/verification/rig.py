"""A simulated top level with emulated parts on its pins, and what the checks on one share."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.hdl.links.microphones import PdmReader
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import frames
from lnn_hw.host.reports import Report
from lnn_hw.model.ports import Ports
from lnn_hw.sensors import emulation
from lnn_hw.sensors.emulated_converters import ParallelConverter, SerialConverter
from lnn_hw.sim.serial_lines import UartDecoder, uart_levels
from lnn_hw.verification.subject import Streams

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

# The samples that a sensor may take to start, beyond the cycles of its set-up.
START_SAMPLES = 8
# The core's instance in the top level.
CORE = "core"
EMULATORS = {"i2c": emulation.I2cBus, "spi": emulation.SpiBus, "i2s": emulation.I2sMicrophone}
CONVERTERS = {"parallel": ParallelConverter, "serial": SerialConverter}


def wrong(what: str) -> LnnError:
    """Returns the error for a top level that failed its check in the way `what`."""
    return LnnError(
        f"In a simulation of the top level's netlist, {what}, so no bitstream was written. If a "
        "sensor's file is your own, check that its steps agree with each other."
    )


def nearest_counts(
    link: SensorLink, streams: Streams
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the unsigned counts that are nearest to the input codes, and those counts' codes."""
    readings = link.plan.readings
    gains, offsets = np.array([(reading.gain, reading.offset) for reading in readings], float).T
    codes = streams[..., [link.inputs.index(reading.input) for reading in readings]]
    counts = np.rint((codes - offsets) / gains).clip(0, [(1 << r.bits) - 1 for r in readings])
    codes = np.rint(gains * counts + offsets).clip(0, [reading.input.top for reading in readings])
    return counts.astype(np.int64), codes.astype(np.int64)


def reset(chip: "Chip", top: Top) -> None:
    for name in {"rx", "scl", "sda", "skip_waits", "rst"} & {"rst", *top.pins}:
        chip[name] = 1
    chip.advance(2)
    chip["rst"] = 0


def expected_results(
    ports: Ports, recordings: Sequence[NDArray], ended: bool = True
) -> tuple[NDArray, list[int]]:
    """Returns the rows that have a result, and the reference's result words."""
    codes = np.concatenate(recordings)
    first = np.concatenate([np.arange(len(recording)) == 0 for recording in recordings])
    last = np.append(first[1:], ended)
    rows, results = reference_decisions(ports.graph, np, codes, first, None, last)
    return rows, words.to_ints(ports.outputs.pack(results))


def feed_core(chip: "Chip", top: Top, codes: NDArray, *, pause: bool) -> None:
    assert top.ports
    if not chip.feed(CORE, top.ports.inputs.pack(codes), 2 * top.pace.span, pause=pause):
        raise wrong("the core takes no more samples")


def compare_pins(shown: list[int], needed: list[int], possible: list[int]) -> None:
    """Checks the results that the pins have `shown`, where a repeated result shows only once.

    They must start with all that are `needed`. The further `possible` ones may still be on their
    way.
    """
    least, most = ([word for word, _ in groupby(results)] for results in (needed, possible))
    if len(shown) < len(least) or shown != most[: len(shown)]:
        raise wrong("the result pins differ from the model")


def emulator(
    pins: emulation.Pins, link: SensorLink, counts: Callable[[int], Sequence[int]]
) -> emulation.Emulator:
    plan = link.plan
    wired = pins, plan, link.clock.hz, counts
    if isinstance(link.reader, PdmReader):
        return emulation.EmulatedPdmMicrophone(*wired, link.reader.clocks)
    if plan.bus in CONVERTERS:
        return CONVERTERS[plan.bus](*wired, link.clock.round_trip_ns[1])
    if plan.devices[0].sensor.part.frame:
        return emulation.FramedSpiBus(*wired)
    return EMULATORS[plan.bus](*wired)


class Rig:
    """A top level that has just been reset, with emulated parts and a host's UART on its pins.

    `counts` is as for an `Emulator`. `shown` gathers the results that the pins show in turn.
    """

    name = "the netlist"

    def __init__(self, chip: "Chip", top: Top, counts: Callable[[int], Sequence[int]]) -> None:
        link = top.link
        assert isinstance(link, SensorLink)
        self.chip, self.link, self.shown = chip, link, list[int]()
        self.period = int(link.clock.hz / link.plan.rate)
        reset(chip, top)
        self.parts = emulator(chip, link, counts)
        self.receiver = UartDecoder(chip, link.clock.bit_cycles(link.baud, 1))
        self.outputs = ("valid", "result") if top.ports else ()
        self.watched: tuple[str, ...] = (
            *self.parts.watched,
            "fault",
            *self.outputs,
        )
        if link.reports:
            self.watched += ("tx",)

    def step(self, until: int) -> None:
        """Runs until a pin changes, and at most to the cycle `until`."""
        chip = self.chip
        chip.advance(min(until, self.parts.wakes) - chip.cycles, self.watched)
        self.parts.react()
        if self.link.reports:
            self.receiver.watch()
        if self.outputs and chip["valid"] and self.shown[-1:] != [result := chip["result"]]:
            self.shown.append(result)

    def run(self, cycles: int) -> None:
        until = self.chip.cycles + cycles
        while self.chip.cycles < until:
            self.step(until)

    @property
    def start_cycles(self) -> int:
        """The cycles for the parts to be set up and give a sample, with their waits cut short."""
        link = self.link
        cycles = link.reader.setup_cycles + START_SAMPLES * self.period + link.converter.cycles
        if link.reports:
            cycles += (1 + len(link.reader.identities)) * link.report_cycles(
                link.reports, link.baud
            )
        return cycles

    def start(self) -> None:
        """Runs until the first sample has come."""
        deadline = self.chip.cycles + self.start_cycles
        while self.chip["fault"]:
            if self.chip.cycles >= deadline:
                raise wrong("the sensor never gives a sample")
            self.step(deadline)

    def reports(self) -> list[Report]:
        """Returns the intact reports since the last call, except those of faults."""
        if not (layout := self.link.reports):
            return []
        parsed = map(layout.parse, frames.FRAME.findall(self.receiver.take()))
        return [report for report in parsed if report and not report.fault]

    def exchange(self, data: bytes) -> bytes:
        for level, same in groupby(uart_levels(data)):
            self.chip["rx"] = level
            self.run(self.receiver.divisor * len(list(same)))
        return self.receiver.take()
