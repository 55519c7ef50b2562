# amaranth: UnusedElaboratable=no
"""The hardware that passes samples from a sensor's reader to the core, and reports to a host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Any

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links import decision, scaling, serial
from lnn_hw.hdl.links.bursts import BurstRecorder, Clipper
from lnn_hw.hdl.links.commands import HEARD, Commands, Receiver
from lnn_hw.hdl.links.framing import Framing
from lnn_hw.hdl.links.hosts import Framed, pass_through
from lnn_hw.hdl.links.link import Wire, core_signature, tuning_members
from lnn_hw.hdl.links.reader import SensorReader
from lnn_hw.hdl.links.reporter import Reporter
from lnn_hw.hdl.links.timer import ticks
from lnn_hw.host.frames import Frames
from lnn_hw.host.reports import Reports
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.trigger import BurstTrigger

# Reports pause for at least this many seconds after a host has spoken of tunables.
REPORT_PAUSE = Fraction(1, 10)


@dataclass(frozen=True, kw_only=True)
class FeederSettings:
    """Everything that decides a `Feeder`'s hardware. Times are in clock cycles unless they say."""

    hz: Fraction
    wires: Mapping[str, Wire]
    layout: Frames
    reader: SensorReader
    scaler: type[scaling.CountScaler]
    # The width of each input, and the number of any input that the `learn` button feeds.
    widths: Sequence[int]
    learn_at: int | None

    # Recordings are cut by the trigger, or by the gate button if the feeder is `gated`.
    trigger: BurstTrigger | None
    gated: bool
    bounce_samples: int
    # The most samples of a gated recording, or 0 for no limit.
    longest_recording: int
    # The fewest samples from one result to the next.
    result_spacing: int

    # The decision pin pulses for the results that have this label, or else for all.
    decision_label: decision.OutputValue | None
    # The delay from a due sample to that pulse, or 0 if it follows the core's result.
    decision_timer: int
    pulse_cycles: int

    # The layout of the reports, or None if there is no UART.
    reports: Reports | None
    bit_cycles: int
    # How long a report waits for its sample's result, or 0 if there is no time for that.
    result_wait: int
    # The labels whose results the reports may count.
    labels: Sequence[decision.OutputValue]
    # The samples of a burst that can be recorded, or 0 for no recorder.
    burst_depth: int
    takes_commands: bool
    answers_checks: bool
    identity_bits: int


class Feeder(wiring.Component):
    """The hardware that scales a reader's counts, offers them to the core, and sends reports.

    `fault` is high from a lost sample, and from the start, until the next good one. Each loss
    starts a new stream, so that no window joins the samples on both sides of a gap. While a host
    tests the core, the reader is held in reset, and `fault` is high too.
    """

    def __init__(self, settings: FeederSettings) -> None:
        self.settings = settings
        pins = {
            name: (In if wire.kind == "input" else Out)(1, init=name in ("fault", "rx", "tx"))
            for name, wire in settings.wires.items()
            if name not in settings.reader.wires
        }
        core = Out(core_signature(settings.layout))
        super().__init__({**pins, **settings.reader.pins, "skip_waits": In(1), "core": core})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings, core = self.settings, self.core
        tuner, commands = self._listen(m)
        testing, lost, overrun = commands.testing, Signal(), Signal()
        reader = settings.reader.component()
        m.submodules.reader = ResetInserter(testing | commands.restart)(reader)
        pass_through(m, self, reader, settings.reader.pins | {"skip_waits": In(1)})
        converter = settings.scaler(settings.reader.readings, settings.reader.places)
        m.submodules.converter = ResetInserter(lost)(converter)
        m.d.comb += [
            reader.shift.eq(commands.shift & testing),
            reader.bit.eq(commands.data),
            converter.raw.eq(reader.raw),
            converter.start.eq(reader.fresh | commands.offer & testing),
            lost.eq(reader.lost | overrun | commands.restart),
            core.restart.eq(lost),
            core.fault.eq(self.fault),
        ]
        arrives = converter.done & ~lost
        m.d.sync += self.fault.eq(lost | testing | self.fault & ~arrives)

        overwritten = {
            scaling.DirectWiring: reader.changing,
            scaling.Scaler: converter.start,
            scaling.PipelinedScaler: converter.done,
        }[type(converter)]
        sample = offered = self._with_learn(m, converter.sample, overwritten)
        passes, last = arrives, Const(0)
        if settings.trigger:
            clipper = Clipper(settings.trigger, settings.widths, settings.result_spacing)
            m.submodules.clipper = ResetInserter(lost)(clipper)
            m.d.comb += [clipper.arrives.eq(arrives), clipper.sample.eq(sample)]
            m.d.comb += clipper.testing.eq(testing)
            passes, last = clipper.passes & ~lost, Signal()
            with m.If(clipper.changing):
                m.d.sync += last.eq(clipper.last)
            offered, overwritten = clipper.delayed, clipper.changing
        elif settings.gated:
            passes, last = self._gate(m, arrives & ~testing, lost)
            passes |= arrives & testing
        m.d.comb += [core.sample.eq(offered), core.last.eq(last | commands.last)]
        m.d.sync += [
            core.valid.eq(passes | core.valid & ~core.ready & ~lost),
            overrun.eq(overwritten & core.valid & ~core.ready & ~lost),
        ]

        # Whether the core has a new result that does not come from a host's test.
        done = core.done & ~self.fault
        if settings.layout.result_bits:
            previous, known = Signal(settings.layout.result_bits, reset_less=True), Signal()
            m.d.sync += [previous.eq(core.result), known.eq((known | done) & ~self.fault)]
            differs = done & (~known | (previous != core.result))
            m.d.sync += self.changed.eq(differs | self.changed & ~arrives & ~lost)
        if "decision" in settings.wires:
            self._decide(m, done, lost)
        if settings.reports:
            sender = self._report(m, settings.reports, reader, testing, arrives, lost)
            sent = Mux(sender.fault, self._detail(m, reader, testing, overrun), sample)
            m.d.comb += [sender.sample.eq(sent), sender.counts.eq(self._count(m, done))]
            if settings.burst_depth:
                self._record_bursts(m, sender, commands, sample, arrives, lost)
            if tuner:
                self._share_line(m, sender, tuner, testing)
        return m

    def _listen(self, m: Module) -> tuple[Framed | None, Commands]:
        """Adds what listens to the host. Returns any port for tunables, and the command decoder.

        If the feeder takes no commands, the decoder is left out of the design, and its outputs stay
        low.
        """
        settings, tuner = self.settings, None
        commands = Commands(keyed=bool(settings.layout.result_bits))
        if settings.reports and settings.layout.tunables:
            tuner = Framed(
                serial.Uart(settings.bit_cycles), Framing(settings.layout, tunes_only=True)
            )
            m.submodules.tuner = tuner
            pass_through(m, self.core, tuner.core, tuning_members(settings.layout))
            m.d.comb += tuner.rx.eq(self.rx)
        if settings.takes_commands:
            if tuner:
                heard = tuner.end.bits
            else:
                m.submodules.receiver = heard = Receiver(settings.bit_cycles)
                m.d.comb += heard.rx.eq(self.rx)
            m.submodules.commands = commands
            pass_through(m, commands, heard, HEARD)
        return tuner, commands

    def _with_learn(self, m: Module, sensed: Value, overwritten: Value) -> Value:
        settings = self.settings
        if settings.learn_at is None:
            return sensed
        level, learning = Signal(), Signal()
        m.submodules += FFSynchronizer(self.learn, level)
        with m.If(overwritten):
            m.d.sync += learning.eq(level)
        below = sum(settings.widths[: settings.learn_at])
        return Cat(sensed[:below], learning, sensed[below:])

    def _gate(self, m: Module, arrives: Value, lost: Value) -> tuple[Value, Value]:
        """Cuts recordings by the gate button.

        A recording runs while the gate is held, and ends with the first sample after that. Returns
        a pulse for each of its samples, and from a cycle later whether that is the last.
        """
        settings, level, held, recording = self.settings, Signal(), Signal(), Signal()
        longest = settings.longest_recording
        m.submodules += FFSynchronizer(self.gate, level)
        doubt, spoiled, ended = Signal(range(settings.bounce_samples)), Signal(), Signal()
        length = Signal(range(max(longest, 1)))
        turns = (level != held) & ((doubt == settings.bounce_samples - 1) | self.skip_waits)
        holding = held ^ turns
        last = ~holding | (length == longest - 1 if longest else 0)
        passes = arrives & (recording | holding & ~spoiled)
        with m.If(arrives):
            m.d.sync += [doubt.eq(Mux((level == held) | turns, 0, doubt + 1)), held.eq(holding)]
            m.d.sync += spoiled.eq(holding & (spoiled | passes & last))
        with m.If(passes):
            m.d.sync += [recording.eq(~last), ended.eq(last)]
            m.d.sync += length.eq(Mux(last, 0, length + 1))
        # A lost sample spoils the recording, so the rest of it is dropped.
        with m.If(lost):
            m.d.sync += [recording.eq(0), length.eq(0), spoiled.eq(held), ended.eq(0)]
        return passes, ended

    def _decide(self, m: Module, done: Value, lost: Value) -> None:
        """Drives `decision`. A timer evens out the delay of a core whose own varies."""
        settings, core = self.settings, self.core
        if cycles := settings.decision_timer:
            taken, ends = core.valid & core.ready, core.last
            if stride := settings.layout.stride:
                count = Signal(range(stride))
                ends = count == stride - 1
                with m.If(taken | lost):
                    m.d.sync += count.eq(Mux(ends | lost, 0, count + 1))
            waiting, timer = Signal(), Module()
            m.d.sync += waiting.eq(core.valid & ~core.ready)
            done = decision.held_back(timer, core.valid & ~waiting & ends, cycles) & ~self.fault
            m.submodules.timer = ResetInserter(lost)(timer)
        if label := settings.decision_label:
            done &= label.is_in(core.result)
        m.d.comb += self.decision.eq(decision.stretched(m, done, settings.pulse_cycles))

    def _report(
        self, m: Module, layout: Reports, reader: Any, testing: Value, arrives: Value, lost: Value
    ) -> Reporter:
        settings, core = self.settings, self.core
        m.submodules.reporter = sender = Reporter(layout, settings.bit_cycles)
        due = Signal()
        if not (layout.sample_bits or layout.skips):
            due = core.done
        elif layout.result_bits and not layout.skips and settings.result_wait:
            # There is time to wait for the sample's own result, or it goes with a later one.
            waiting = Signal()
            due = ticks(m, waiting, settings.result_wait)
            m.d.sync += waiting.eq(arrives | waiting & ~due & ~lost)
        else:
            m.d.sync += due.eq(arrives)
        m.d.comb += [
            sender.send.eq(Mux(testing, core.done, due) | lost | reader.identifying),
            sender.fault.eq(lost | self.fault),
            sender.renewed.eq(core.done),
            sender.result.eq(core.result),
            sender.over.eq(reader.out_of_range),
            reader.reporting.eq(sender.sending),
            self.tx.eq(sender.tx),
        ]
        return sender

    def _detail(self, m: Module, reader: Any, testing: Value, overrun: Value) -> Value:
        """The bits of a `host.reports.Detail`."""
        settings = self.settings
        # SPI has no acknowledge, so it cannot tell another part from none.
        wrong = [
            k for k, (fault, _) in settings.reader.causes.items() if fault is Fault.WRONG_IDENTITY
        ]
        foreign = reader.cause.matches(*wrong) if settings.reader.plan.bus == "i2c" else Const(0)
        if not settings.answers_checks:
            return foreign
        overran = Signal()
        m.d.sync += overran.eq(overrun | overran & ~reader.lost)
        identity = reader.raw[: settings.identity_bits]
        return Cat(foreign, testing, overran, reader.identifying, reader.cause, identity)

    def _count(self, m: Module, done: Value) -> Value:
        layout = self.settings.reports
        assert layout
        counters = []
        for label in self.settings.labels[: layout.counters]:
            found, count = Signal(name="found"), Signal(layout.counter_bits, name="count")
            m.d.sync += [found.eq(done & label.is_in(self.core.result)), count.eq(count + found)]
            counters.append(count)
        return Cat(counters)

    def _record_bursts(
        self,
        m: Module,
        sender: Reporter,
        commands: Commands,
        sample: Value,
        arrives: Value,
        lost: Value,
    ) -> None:
        """Adds the burst recorder. While a burst drains, its samples are reported as `fresh`."""
        m.submodules.recorder = recorder = BurstRecorder(
            self.settings.widths, self.settings.burst_depth
        )
        m.d.comb += [
            recorder.sample.eq(sample),
            recorder.arrives.eq(arrives),
            recorder.lost.eq(lost),
            recorder.shift.eq(commands.shift),
            recorder.bit.eq(commands.data),
            recorder.arm.eq(commands.offer),
            recorder.reporting.eq(sender.sending),
        ]
        with m.If(recorder.draining):
            m.d.comb += [sender.send.eq(recorder.send), sender.renewed.eq(recorder.send)]
            m.d.comb += [sender.sample.eq(recorder.kept), sender.fault.eq(0)]

    def _share_line(self, m: Module, sender: Reporter, tuner: Framed, testing: Value) -> None:
        """Pauses the reports while a host accesses tunables, and gives the line to the answers."""
        silence = Signal(ceil(REPORT_PAUSE * self.settings.hz).bit_length() + 1, init=-1)
        m.d.sync += silence.eq(Mux(tuner.end.bits.data, silence + ~silence[-1], 0))
        with m.If(testing):
            m.d.sync += silence[-1].eq(1)
        m.d.comb += sender.quiet.eq(~silence[-1])
        with m.If(sender.quiet):
            m.d.comb += self.tx.eq(tuner.tx)
