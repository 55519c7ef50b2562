"""Runs a whole top level's netlist from pins to pins, with a host or with emulated sensors.

The core's netlist has a check of its own, so a few samples through the link are enough here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.hosts import HostLink, UartLink
from lnn_hw.hdl.links.microphones import PdmReader
from lnn_hw.hdl.links.sensors import LEARN, SensorLink
from lnn_hw.hdl.links.serial import SPI_BIT_CYCLES
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import frames
from lnn_hw.host.driver import Driver, Line
from lnn_hw.model.ports import Ports
from lnn_hw.sensors import emulation
from lnn_hw.sensors.matching import Reading
from lnn_hw.verification import examples

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

# The samples to aim for, and the gates times cycles that there is time for: some seconds' work.
SAMPLES, EFFORT = 8, 3 * 10**9
# The samples that a sensor may take to start, beyond the cycles of its set-up.
START_SAMPLES = 8
EMULATORS = {"i2c": emulation.I2cBus, "spi": emulation.SpiBus, "i2s": emulation.I2sMicrophone}


@dataclass(frozen=True)
class Run:
    """What went through, and how many nets changed in a cycle, at the link's `rate`."""

    samples: int
    results: list[int]
    rate: float
    toggles: float


def _wrong(what: str) -> LnnError:
    return LnnError(
        f"In a simulation of the top level's netlist, {what}, so no bitstream was written. If a "
        "sensor's file is your own, check that its steps agree with each other."
    )


def affordable(chip: "Chip", top: Top) -> int:
    """The samples that there is time to simulate: enough for a result, where that can be."""
    link, layout = top.link, top.link.layout
    cycles = float(link.clock.hz) / link.capacity(top.pace)
    lead, least = (3 + 2 * link.gated, 1 + link.gated) if isinstance(link, SensorLink) else (0, 1)
    room = int((EFFORT / len(chip.design.circuit.gates) - top.pace.span) / cycles) - lead
    wanted = max(SAMPLES, layout.stride)
    return wanted if wanted <= room else min(SAMPLES, room) * (room >= least)


def check(chip: "Chip", top: Top, samples: int) -> Run:
    """Raises an error unless the pins show what the reference gives."""
    link = top.link
    if isinstance(link, HostLink):
        assert top.ports
        return _through_host(chip, top, link, top.ports, examples.example(top.ports, samples))
    assert isinstance(link, SensorLink)
    readings = link.plan.readings
    tops = np.array([(1 << reading.bits) - 1 for reading in readings])
    counts = np.random.default_rng(0).integers(0, tops + 1, (samples, len(tops)))
    if top.ports:
        gains, offsets = np.array([(r.gain, r.offset) for r in readings], float).T
        sensed = [link.inputs.index(reading.input) for reading in readings]
        codes = examples.example(top.ports, samples)[:, sensed]
        counts = np.clip((codes - offsets) / gains, 0, tops)
    return through_sensors(chip, top, [counts.round().astype(np.int64)])


def _reset(chip: "Chip", top: Top) -> None:
    for name in {"rx", "scl", "sda", "skip_waits", "rst"} & {"rst", *top.pins}:
        chip[name] = 1
    chip.advance(2)
    chip["rst"] = 0


def _expected(
    ports: Ports, recordings: Sequence[NDArray], ended: bool = True
) -> tuple[NDArray, list[int]]:
    """The rows that have a result, and the result words, by the reference."""
    codes = np.concatenate(recordings)
    first = np.concatenate([np.arange(len(each)) == 0 for each in recordings])
    last = np.append(first[1:], ended)
    rows, results = ports.graph.decisions(np, codes, first, None, last)
    return rows, words.to_ints(ports.outputs.pack(results))


class _Receiver:
    """Decodes a UART from the times of its edges."""

    def __init__(self, chip: "Chip", divisor: int) -> None:
        self.chip, self.divisor, self.edges = chip, divisor, list[int]()

    def watch(self) -> None:
        if self.chip["tx"] == len(self.edges) % 2:
            self.edges.append(self.chip.cycles)

    def take(self) -> bytes:
        """The bytes that have been completed since the last call."""
        edges, data, at = np.array(self.edges), bytearray(), 0
        while at < len(edges) and edges[at] + 9 * self.divisor <= self.chip.cycles:
            middles = edges[at] + self.divisor * np.arange(1, 10) + self.divisor // 2
            *passed, at = np.searchsorted(edges, middles, "right")
            data.append(sum((1 - int(count) % 2) << k for k, count in enumerate(passed)))
        del self.edges[:at]
        return bytes(data)


def _over_uart(receiver: _Receiver, data: bytes, run: Callable[[int], None]) -> bytes:
    """Sends bytes and returns what came back. `run` lets some cycles pass."""
    levels = [(0x200 | byte << 1) >> k & 1 for byte in data for k in range(10)]
    for level, same in groupby([*levels, 1, 1]):
        receiver.chip["rx"] = level
        run(receiver.divisor * len(list(same)))
    return receiver.take()


class _UartLine:
    name = "the netlist"

    def __init__(self, chip: "Chip", divisor: int) -> None:
        self.chip, self.receiver = chip, _Receiver(chip, divisor)

    def run(self, cycles: int) -> None:
        while cycles:
            cycles -= self.chip.advance(cycles, ("tx",))
            self.receiver.watch()

    def exchange(self, data: bytes) -> bytes:
        return _over_uart(self.receiver, data, self.run)


class _SpiLine:
    name = "the netlist"

    def __init__(self, chip: "Chip") -> None:
        self.chip = chip

    def exchange(self, data: bytes) -> bytes:
        chip, sent, heard = self.chip, int.from_bytes(data, "little"), 0
        chip["cs"] = 1
        for place in range(8 * len(data)):
            chip["copi"], chip["sck"] = sent >> place & 1, 0
            chip.advance(SPI_BIT_CYCLES // 2)
            heard, chip["sck"] = heard | chip["cipo"] << place, 1
            chip.advance(SPI_BIT_CYCLES // 2)
        return heard.to_bytes(len(data), "little")


def host_line(chip: "Chip", top: Top) -> Line:
    """Resets a top level that a host feeds, and gives the host's end of its link."""
    _reset(chip, top)
    chip.advance(4)
    if isinstance(top.link, UartLink):
        return _UartLine(chip, top.link.byte_cycles // 10)
    return _SpiLine(chip)


def _through_host(chip: "Chip", top: Top, link: HostLink, ports: Ports, codes: NDArray) -> Run:
    line = host_line(chip, top)
    try:
        driver = Driver(line, ports, *top.pace.in_bytes(link.byte_cycles))
        toggles, cycles = chip.toggles, chip.cycles
        rows, results = driver.decisions(codes, None, np.arange(len(codes)) == len(codes) - 1)
    except LnnError:
        raise _wrong("the link does not answer") from None
    toggles, cycles = chip.toggles - toggles, chip.cycles - cycles
    due, expected = _expected(ports, [codes])
    if (list(rows), words.to_ints(ports.outputs.pack(results))) != (list(due), expected):
        raise _wrong("the link gives other results than the model")
    if driver.retries or (expected and (chip["valid"], chip["result"]) != (1, expected[-1])):
        raise _wrong("frames are lost, or the pins do not show the result")
    # Between samples, an idle link and core hardly change.
    rate = float(link.rate or link.clock.hz * len(codes) / cycles)
    rate = min(rate, link.capacity(top.pace))
    return Run(len(codes), expected, rate, toggles / len(codes) * rate / float(link.clock.hz))


class _Script:
    """The counts and the gate for each sample of the sensor. It waits at its start for `origin`."""

    def __init__(self, link: SensorLink, recordings: Sequence[NDArray]) -> None:
        pause, self.origin = 2 * link.gated, 1 << 62
        self.counts: list[list[int]] = []
        self.spans = []
        for recording in recordings:
            self.counts += [recording[0].tolist()] * pause + recording.tolist()
            self.spans.append(range(len(self.counts) - len(recording), len(self.counts)))
        # The first sample after the gate is let go is the last of its recording.
        self.held = {k for span in self.spans for k in span[:-1]}

    def __call__(self, number: int) -> list[int]:
        return self.counts[min(max(number - self.origin, 0), len(self.counts) - 1)]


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
        _reset(chip, top)
        wired = chip, link.plan, link.clock.hz, counts
        self.parts: emulation.Emulator = (
            emulation.PdmMicrophone(*wired, link.reader.clocks)
            if isinstance(link.reader, PdmReader)
            else EMULATORS[link.plan.bus](*wired)
        )
        self.receiver = _Receiver(chip, link.clock.bit_cycles(link.baud, 1))
        self.outputs = ("valid", "result") if top.ports else ()
        self.watched = (*self.parts.watched, "fault", *self.outputs, *("tx",) * bool(link.reports))

    def step(self, until: int) -> None:
        """Runs until a pin changes, and at most to the cycle `until`."""
        chip = self.chip
        chip.advance(until - chip.cycles, self.watched)
        self.parts.react()
        if self.link.reports:
            self.receiver.watch()
        if self.outputs and chip["valid"] and self.shown[-1:] != [result := chip["result"]]:
            self.shown.append(result)

    def run(self, cycles: int) -> None:
        until = self.chip.cycles + cycles
        while self.chip.cycles < until:
            self.step(until)

    def start(self) -> None:
        """Runs until the first sample has come."""
        deadline = self.chip.cycles + self.link.reader.setup_cycles + START_SAMPLES * self.period
        while self.chip["fault"]:
            if self.chip.cycles >= deadline:
                raise _wrong("the sensor never gives a sample")
            self.step(deadline)

    def exchange(self, data: bytes) -> bytes:
        return _over_uart(self.receiver, data, self.run)


def through_sensors(chip: "Chip", top: Top, recordings: Sequence[NDArray]) -> Run:
    """Each recording has a row of unsigned counts for each sample. Several need a gate.

    A `learn` button is held down throughout.
    """
    link = top.link
    assert isinstance(link, SensorLink)
    script, reader = _Script(link, recordings), link.reader
    rig = Rig(chip, top, script)
    if link.learn_at is not None:
        chip[LEARN] = 1
    rig.start()
    parts = rig.parts
    first = served = parts.served
    script.origin, toggles, cycles = first + 2, chip.toggles, chip.cycles
    end = cycles + (len(script.counts) + 2) * rig.period + top.pace.span
    while chip.cycles < end:
        rig.step(end)
        if chip["fault"]:
            raise _wrong("a sample is lost")
        if link.gated and served != parts.served:
            chip["gate"], served = parts.served - script.origin in script.held, parts.served
    activity = (chip.toggles - toggles) / (chip.cycles - cycles)

    counts = [script(number) for number in range(first, parts.served + 1)]
    if isinstance(parts, emulation.PdmMicrophone):
        counts = [[count] for count in parts.samples()[first:]]
    codes = np.array([list(map(Reading.code, reader.readings, row)) for row in counts])
    if link.learn_at is not None:
        codes = np.insert(codes, link.learn_at, 1, axis=1)
    sent = script.origin - first + len(script.counts)
    if link.reports and link.reports.sample_bits:
        _compare_reports(link, link.reports, rig.receiver.take(), codes, sent - 1)
    results = _compare_results(top, link, script, codes, sent, rig.shown) if top.ports else []
    return Run(sum(map(len, recordings)), results, reader.rate, activity)


def _compare_reports(
    link: SensorLink, layout: frames.Reports, data: bytes, codes: NDArray, least: int
) -> None:
    reports = [layout.parse(frame) for frame in frames.FRAME.findall(data)]
    samples = [report.sample for report in reports if report and not report.fault]
    fields = link.inputs
    widths, size = [field.width for field in fields], -(-layout.sample_bits // 8)
    seen = words.unpack(widths, words.from_ints(samples, size))
    seen = np.minimum(seen, [field.top for field in fields])
    # The first sample's report is left out if that of the start-up's fault is still on the line.
    if len(seen) < least - 1 or not any(
        np.array_equal(seen, codes[k:][: len(seen)]) for k in (0, 1)
    ):
        raise _wrong("the reports do not hold the sensor's readings")


def _compare_results(
    top: Top, link: SensorLink, script: _Script, codes: NDArray, sent: int, shown: list[int]
) -> list[int]:
    """The pins show each result that differs from the one before. Some may be on their way."""
    assert top.ports
    streams = [codes]
    if link.gated:
        scripted = codes[sent - len(script.counts) :]
        streams = [
            scripted[span.start : span.stop][: link.longest or None] for span in script.spans
        ]
    rows, expected = _expected(top.ports, streams, link.gated)
    needed = [word for row, word in zip(rows, expected, strict=True) if row < sent]
    least, most = ([word for word, _ in groupby(each)] for each in (needed, expected))
    if len(shown) < len(least) or shown != most[: len(shown)]:
        raise _wrong("the result pins differ from the model")
    return needed
