"""Runs a whole top level's netlist from pins to pins, with a host or with emulated sensors.

The core's netlist has a check of its own, so it is enough here that every output shows two values.
Where a result takes more samples than there is time to send, those in the middle of the stream go
straight into the core, at its own pace. The first and last still come through the pins.
"""

from collections.abc import Sequence
from functools import partial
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
from lnn_hw.host.driver import Driver, Line
from lnn_hw.host.reports import Report, Reports
from lnn_hw.sensors import emulation
from lnn_hw.sensors.matching import CountScaling
from lnn_hw.sim.serial_lines import SpiLine, UartLine
from lnn_hw.verification import converters, examples, pin_streams
from lnn_hw.verification.pin_streams import HEAD, PinRun
from lnn_hw.verification.rig import (
    CORE,
    Rig,
    compare_pins,
    expected_results,
    feed_core,
    nearest_counts,
    reset,
    wrong,
)
from lnn_hw.verification.subject import Streams, Subject
from lnn_hw.verification.vectors import Vectors

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

# The samples of the first stream, and the cycles that there is time for in it: some seconds' work.
SAMPLES, CYCLES = 8, 20_000_000
# A check takes a dozen samples or so. It is left out where one takes more cycles than this.
SLOWEST = 30_000_000
# The samples that the core gets from a sensor before the first one of a script.
LEAD = 2
# A PDM microphone's filter delays the samples by up to this many.
PDM_DELAY = 4


def affordable(top: Top) -> int:
    """Returns the samples that the first stream has time for, or 0 to leave out the check."""
    cycles = float(top.link.clock.hz) / top.link.capacity(top.pace)
    return 0 if cycles > SLOWEST else int(np.clip(CYCLES / cycles, HEAD, SAMPLES))


def check(
    chip: "Chip", top: Top, samples: int, chosen: Vectors | None = None, pace: int | None = None
) -> PinRun:
    """Raises an error unless the pins show results, and only what the reference gives.

    The first stream has this many `samples`. `pace` is the core's mean cycles for a sample.
    """
    link = top.link
    if not top.ports:
        assert isinstance(link, SensorLink)
        tops = np.array([(1 << reading.bits) - 1 for reading in link.plan.readings])
        counts = np.random.default_rng(0).integers(0, tops + 1, (samples, len(tops)))
        if link.is_fast:
            return converters.Player(chip, top).play_counts(counts)
        return through_sensors(chip, top, [counts])
    subject = Subject(top.ports, fixed=True)
    first = subject.completed(examples.example(top.ports, samples)[None])
    tour = partial(pin_streams.tour, chip, subject, pace or top.pace.interval)
    if isinstance(link, SensorLink) and link.is_fast:
        possible = partial(converters.as_converted, link, subject)
        return tour(possible(first)[0], converters.Player(chip, top), possible, chosen)
    if isinstance(link, SensorLink):
        possible = partial(_as_sensed, link, subject)
        return tour(possible(first)[0], partial(_play_to_sensors, chip, top), possible, chosen)

    def play(stream: NDArray, direct: int) -> PinRun:
        ended = subject.framed and bool(stream[-1, -1])
        return through_host(chip, top, stream[:, : subject.inputs], ended, direct)

    return tour(first[0], play, lambda streams: streams, chosen)


def _as_sensed(link: SensorLink, subject: Subject, streams: Streams) -> Streams:
    """Returns the streams that the core would get if the sensors measured these."""
    sensed = streams.astype(np.int64)
    columns = [link.inputs.index(scaling.input) for scaling in link.plan.readings]
    if isinstance(link.reader, PdmReader) and streams.shape[1] > HEAD:
        # Its filter takes the level at the start for an offset, so the stream starts in silence.
        (reading,) = link.plan.readings
        sensed[:, :HEAD, columns] = reading.code(1 << reading.bits - 1)
    sensed[..., columns] = nearest_counts(link, sensed)[1]
    if link.learn_at is not None:
        sensed[..., link.learn_at] = sensed[:, :1, link.learn_at]
    if not link.gated:
        sensed[:, : LEAD + 1] = sensed[:, :1]
        if subject.framed:
            sensed[..., -1] = 0
    return sensed


def _play_to_sensors(chip: "Chip", top: Top, stream: NDArray, direct: int) -> PinRun:
    link = top.link
    assert isinstance(link, SensorLink)
    # A gate cannot be held for a single sample, and the lead repeats a script's first.
    least = 2 if link.gated else LEAD + 1
    stream = np.pad(stream, [(max(least - len(stream), 0), 0), (0, 0)], "edge")
    counts = nearest_counts(link, np.delete(stream, slice(HEAD, HEAD + direct), axis=0))[0]
    if not link.gated:
        delay = PDM_DELAY if isinstance(link.reader, PdmReader) else 0
        counts = np.pad(counts[LEAD:], [(0, delay), (0, 0)], "edge")
    learning = link.learn_at is not None and bool(stream[0, link.learn_at])
    fed = stream[HEAD : HEAD + direct, : len(link.inputs)] if direct else None
    return through_sensors(chip, top, [counts], learning, fed)


def host_line(chip: "Chip", top: Top) -> Line:
    """Resets a top level that a host feeds, and gives the host's end of its link."""
    reset(chip, top)
    chip.advance(4)
    if isinstance(top.link, UartLink):
        return UartLine(chip, top.link.byte_cycles // 10)
    return SpiLine(chip, SPI_BIT_CYCLES)


class _Host(Driver):
    """A host that can be told of samples which the core got in another way."""

    def skip(self, samples: int) -> None:
        self._age += samples


def through_host(chip: "Chip", top: Top, codes: NDArray, ended: bool, direct: int = 0) -> PinRun:
    """Sends one stream of input codes, whose recording may have `ended` with the last.

    After the first `HEAD` samples, the next `direct` go straight into the core.
    """
    link, ports, line = top.link, top.ports, host_line(chip, top)
    assert isinstance(link, HostLink)
    assert ports
    if not link.layout.stateful:
        # The driver sends equal samples only once, and the pins show the last that it has sent.
        codes = codes[np.sort(np.unique(codes, axis=0, return_index=True)[1])]
    places = np.arange(len(codes))
    sent = np.delete(places, slice(HEAD, HEAD + direct))
    rows, results = [], []
    try:
        host = _Host(line, ports, *top.pace.in_bytes(link.byte_cycles))
        toggles, cycles = chip.toggles, chip.cycles
        for part in np.split(sent, [HEAD] if direct else []):
            if part[0]:
                feed_core(chip, top, codes[HEAD : HEAD + direct], pause=False)
                host.skip(direct)
            due, values = host.decisions(codes[part], None, (part == places[-1]) & ended)
            rows += part[due].tolist()
            results += words.to_ints(ports.outputs.pack(values))
    except LnnError:
        raise wrong("the link does not answer") from None
    toggles, cycles = chip.toggles - toggles, chip.cycles - cycles
    due, expected = expected_results(ports, [codes], ended)
    heard = np.flatnonzero(np.isin(due, sent))
    if (rows, results) != (due[heard].tolist(), [expected[k] for k in heard]):
        raise wrong("the link gives other results than the model")
    if host.retries or (expected and (chip["valid"], chip["result"]) != (1, expected[-1])):
        raise wrong("frames are lost, or the pins do not show the result")
    # Between samples, an idle link and core hardly change.
    rate = float(link.rate or link.clock.hz * len(sent) / cycles)
    rate = min(rate, link.capacity(top.pace))
    return PinRun(
        len(sent), results, rate, toggles / len(sent) * rate / float(link.clock.hz), direct
    )


class _SensorScript:
    """The counts that an emulated sensor gives, and the samples on which its gate is held.

    The script stays at its first sample until the sensor has given `origin` samples.
    """

    def __init__(self, link: SensorLink, recordings: Sequence[NDArray]) -> None:
        pause, self.origin = 2 if link.gated else 0, 1 << 62
        self.counts: list[list[int]] = []
        self.spans = []
        for recording in recordings:
            self.counts += [recording[0].tolist()] * pause + recording.tolist()
            self.spans.append(range(len(self.counts) - len(recording), len(self.counts)))
        # The first sample after the gate is let go is the last of its recording.
        self.gate_held = {k for span in self.spans for k in span[:-1]}

    def __call__(self, number: int) -> list[int]:
        return self.counts[min(max(number - self.origin, 0), len(self.counts) - 1)]


def through_sensors(
    chip: "Chip",
    top: Top,
    recordings: Sequence[NDArray],
    learning: bool = True,
    direct: NDArray | None = None,
) -> PinRun:
    """Plays recordings through the emulated sensors, and checks the pins and the reports.

    Each recording has a row of unsigned counts for each sample. Several recordings need a gate. Any
    `learn` button is held down throughout if `learning`. The input codes in `direct` go straight
    into the core once it has had `HEAD` samples.
    """
    link = top.link
    assert isinstance(link, SensorLink)
    script, reader = _SensorScript(link, recordings), link.reader
    rig = Rig(chip, top, script)
    if link.learn_at is not None:
        chip[LEARN] = learning
    offer, offers, offered = f"{CORE}.s_axis_tvalid", 0, 0
    if direct is not None:
        rig.watched += (offer,)
    rig.start()
    emulator = rig.parts
    first = served = emulator.served
    script.origin, toggles, cycles = first + LEAD, chip.toggles, chip.cycles
    end = cycles + (len(script.counts) + LEAD) * rig.period + top.pace.span
    # What the pins showed when the core was fed, if they showed anything.
    stale: list[int] = []
    while chip.cycles < end:
        if direct is not None and offers <= HEAD:
            offers, offered = offers + (chip[offer] > offered), chip[offer]
            if offers > HEAD:
                feed_core(chip, top, direct, pause=True)
                stale, rig.shown = rig.shown[-1:], rig.shown[-1:]
        rig.step(end)
        if chip["fault"]:
            raise wrong("a sample is lost")
        if link.gated and served != emulator.served:
            chip["gate"], served = (
                emulator.served - script.origin in script.gate_held,
                emulator.served,
            )
    activity = (chip.toggles - toggles) / (chip.cycles - cycles)

    counts = [script(number) for number in range(first, emulator.served + 1)]
    if isinstance(emulator, emulation.EmulatedPdmMicrophone):
        counts = [[count] for count in emulator.samples()[first:]]
    codes = np.array([list(map(CountScaling.code, reader.readings, row)) for row in counts])
    if link.learn_at is not None:
        codes = np.insert(codes, link.learn_at, learning, axis=1)
    sent, skipped = LEAD + len(script.counts), 0 if direct is None else len(direct)
    reports = rig.reports()
    if link.reports and link.reports.sample_bits and not link.reports.skips:
        _compare_reports(link, link.reports, reports, codes, sent - 1)
    if not top.ports:
        return PinRun(sum(map(len, recordings)), [], reader.rate, activity)
    streams = [codes]
    if link.gated:
        streams = [codes[LEAD:][span.start : span.stop] for span in script.spans]
        streams = [stream[: link.duties.longest or None] for stream in streams]
    if direct is not None:
        streams[0] = np.insert(streams[0], HEAD, direct, axis=0)
    rows, expected = expected_results(top.ports, streams, link.gated)
    reported = iter(expected)
    if not all(report.result in reported for report in reports if report.fresh):
        raise wrong("the reports hold other results than the model's")
    later = np.flatnonzero(rows >= (HEAD + skipped if skipped else 0))
    needed = [expected[k] for k in later if rows[k] < sent + skipped]
    compare_pins(rig.shown, stale + needed, stale + [expected[k] for k in later])
    samples = sum(map(len, recordings)) + (0 if link.gated else LEAD)
    return PinRun(samples, needed, reader.rate, activity, skipped)


def _compare_reports(
    link: SensorLink,
    layout: Reports,
    reports: list[Report],
    codes: NDArray,
    least: int,
) -> None:
    samples = [report.sample for report in reports]
    fields = link.inputs
    widths, size = [field.width for field in fields], -(-layout.sample_bits // 8)
    reported = words.unpack(widths, words.from_ints(samples, size))
    reported = np.minimum(reported, [field.top for field in fields])
    # The first sample's report is left out if that of the start-up's fault is still on the line.
    if len(reported) < least - 1 or not any(
        np.array_equal(reported, codes[k:][: len(reported)]) for k in (0, 1)
    ):
        raise wrong("the reports do not hold the sensor's readings")
