# amaranth: UnusedElaboratable=no
"""The hardware of a `SensorLink`: from the reader to the core, and from both to the host."""

from fractions import Fraction
from math import ceil
from typing import TYPE_CHECKING, Any

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links import decision, scaling, serial
from lnn_hw.hdl.links.bursts import BurstRecorder, Clipper
from lnn_hw.hdl.links.commands import HEARD, Commands, Receiver
from lnn_hw.hdl.links.framing import Framing
from lnn_hw.hdl.links.hosts import Framed, pass_through
from lnn_hw.hdl.links.link import CorePace, core_signature, tuning_members
from lnn_hw.hdl.links.reporter import Reporter
from lnn_hw.hdl.links.timer import ticks
from lnn_hw.host.reports import Reports
from lnn_hw.sensors.faults import Fault

if TYPE_CHECKING:
    from lnn_hw.hdl.links.sensors import SensorLink

# Reports pause for at least this long after a host has spoken of tunables.
HUSH = Fraction(1, 10)


class Feeder(wiring.Component):
    """`fault` is high from a lost sample, and from the start, until the next good one.

    Each loss starts a new stream, so that no window joins the samples on both sides of a gap.
    While a host tests the core, the reader is held in reset, and `fault` is high too.
    """

    def __init__(self, link: "SensorLink", pace: CorePace) -> None:
        self.link, self.pace = link, pace
        pins = {
            name: (In if wire.kind == "input" else Out)(1, init=name in ("fault", "rx", "tx"))
            for name, wire in link.wires.items()
            if name not in link.reader.wires
        }
        core = Out(core_signature(link.layout))
        super().__init__({**pins, **link.reader.pins, "skip_waits": In(1), "core": core})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        link, core = self.link, self.core
        tuner, commands = self._listen(m)
        testing, lost, overrun = commands.testing, Signal(), Signal()
        reader = link.reader.component()
        m.submodules.reader = ResetInserter(testing | commands.restart)(reader)
        pass_through(m, self, reader, link.reader.pins | {"skip_waits": In(1)})
        converter = type(link.converter)(link.reader.readings, link.reader.places)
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
        if link.trigger:
            clipper = Clipper(link.trigger, link.widths, link.result_spacing)
            m.submodules.clipper = ResetInserter(lost)(clipper)
            m.d.comb += [clipper.arrives.eq(arrives), clipper.sample.eq(sample)]
            m.d.comb += clipper.testing.eq(testing)
            passes, last = clipper.passes & ~lost, Signal()
            with m.If(clipper.changing):
                m.d.sync += last.eq(clipper.last)
            offered, overwritten = clipper.delayed, clipper.changing
        elif link.gated:
            passes, last = self._gate(m, arrives & ~testing, lost)
            passes |= arrives & testing
        m.d.comb += [core.sample.eq(offered), core.last.eq(last | commands.last)]
        m.d.sync += [
            core.valid.eq(passes | core.valid & ~core.ready & ~lost),
            overrun.eq(overwritten & core.valid & ~core.ready & ~lost),
        ]

        # Whether the core has a new result that is no test's.
        done = core.done & ~self.fault
        if link.layout.result_bits:
            previous, known = Signal(link.layout.result_bits, reset_less=True), Signal()
            m.d.sync += [previous.eq(core.result), known.eq((known | done) & ~self.fault)]
            differs = done & (~known | (previous != core.result))
            m.d.sync += self.changed.eq(differs | self.changed & ~arrives & ~lost)
        if "decision" in link.wires:
            self._decide(m, done, lost)
        if link.reports:
            sender = self._report(m, link.reports, reader, testing, arrives, lost)
            sent = Mux(sender.fault, self._detail(m, reader, testing, overrun), sample)
            m.d.comb += [sender.sample.eq(sent), sender.counts.eq(self._count(m, done))]
            if link.burst_depth:
                self._record_bursts(m, sender, commands, sample, arrives, lost)
            if tuner:
                self._share_line(m, sender, tuner, testing)
        return m

    def _listen(self, m: Module) -> tuple[Framed | None, Commands]:
        """What hears the host: the access to any tunables, and the commands, which may stay low."""
        link, tuner = self.link, None
        commands = Commands(keyed=bool(link.layout.result_bits))
        if link.reports and link.layout.tunables:
            tuner = Framed(serial.Uart(link.bit_cycles), Framing(link.layout, tunes_only=True))
            m.submodules.tuner = tuner
            pass_through(m, self.core, tuner.core, tuning_members(link.layout))
            m.d.comb += tuner.rx.eq(self.rx)
        if link.takes_commands:
            if tuner:
                heard = tuner.end.bits
            else:
                m.submodules.receiver = heard = Receiver(link.bit_cycles)
                m.d.comb += heard.rx.eq(self.rx)
            m.submodules.commands = commands
            pass_through(m, commands, heard, HEARD)
        return tuner, commands

    def _with_learn(self, m: Module, sensed: Value, overwritten: Value) -> Value:
        link = self.link
        if link.learn_at is None:
            return sensed
        level, learning = Signal(), Signal()
        m.submodules += FFSynchronizer(self.learn, level)
        with m.If(overwritten):
            m.d.sync += learning.eq(level)
        below = sum(each.width for each in link.inputs[: link.learn_at])
        return Cat(sensed[:below], learning, sensed[below:])

    def _gate(self, m: Module, arrives: Value, lost: Value) -> tuple[Value, Value]:
        """A recording runs while the gate is held, and ends with the first sample after that.

        Returns a pulse for each of its samples, and from a cycle later whether that is the last.
        """
        link, level, held, recording = self.link, Signal(), Signal(), Signal()
        longest = link.duties.longest
        m.submodules += FFSynchronizer(self.gate, level)
        doubt, spoiled, ended = Signal(range(link.bounce)), Signal(), Signal()
        length = Signal(range(max(longest, 1)))
        turns = (level != held) & ((doubt == link.bounce - 1) | self.skip_waits)
        holding = held ^ turns
        last = ~holding | (length == longest - 1 if longest else 0)
        passes = arrives & (recording | holding & ~spoiled)
        with m.If(arrives):
            m.d.sync += [doubt.eq(Mux((level == held) | turns, 0, doubt + 1)), held.eq(holding)]
            m.d.sync += spoiled.eq(holding & (spoiled | passes & last))
        with m.If(passes):
            m.d.sync += [recording.eq(~last), ended.eq(last)]
            m.d.sync += length.eq(Mux(last, 0, length + 1))
        # What is left of a recording with a gap is no recording.
        with m.If(lost):
            m.d.sync += [recording.eq(0), length.eq(0), spoiled.eq(held), ended.eq(0)]
        return passes, ended

    def _decide(self, m: Module, done: Value, lost: Value) -> None:
        """Drives `decision`. A timer evens out the delay of a core whose own varies."""
        link, core = self.link, self.core
        if cycles := link.decision_timer(self.pace):
            taken, ends = core.valid & core.ready, core.last
            if stride := link.layout.stride:
                count = Signal(range(stride))
                ends = count == stride - 1
                with m.If(taken | lost):
                    m.d.sync += count.eq(Mux(ends | lost, 0, count + 1))
            waiting, timer = Signal(), Module()
            m.d.sync += waiting.eq(core.valid & ~core.ready)
            done = decision.held_back(timer, core.valid & ~waiting & ends, cycles) & ~self.fault
            m.submodules.timer = ResetInserter(lost)(timer)
        if label := link.duties.decision:
            done &= label.is_in(core.result)
        m.d.comb += self.decision.eq(decision.stretched(m, done, link.pulse_cycles))

    def _report(
        self, m: Module, layout: Reports, reader: Any, testing: Value, arrives: Value, lost: Value
    ) -> Reporter:
        link, core = self.link, self.core
        m.submodules.reporter = sender = Reporter(layout, link.bit_cycles)
        due = Signal()
        if not (layout.sample_bits or layout.skips):
            due = core.done
        elif layout.result_bits and not layout.skips and self.pace.span < link.core_cycles():
            # There is time to wait for the sample's own result, or it goes with a later one.
            waiting = Signal()
            due = ticks(m, waiting, self.pace.span)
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
        link = self.link
        # SPI has no acknowledge, so it cannot tell another part from none.
        wrong = [k for k, (fault, _) in link.reader.causes.items() if fault is Fault.WRONG_IDENTITY]
        foreign = reader.cause.matches(*wrong) if link.plan.bus == "i2c" else Const(0)
        if not link.duties.check:
            return foreign
        overran = Signal()
        m.d.sync += overran.eq(overrun | overran & ~reader.lost)
        identity = reader.raw[: link.identity_bits]
        return Cat(foreign, testing, overran, reader.identifying, reader.cause, identity)

    def _count(self, m: Module, done: Value) -> Value:
        layout = self.link.reports
        assert layout
        counters = []
        for label in self.link.duties.labels[: layout.counters]:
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
        """While a burst drains, the reports are its samples, and are marked as `fresh`."""
        m.submodules.recorder = recorder = BurstRecorder(self.link.widths, self.link.burst_depth)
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
        silence = Signal(ceil(HUSH * self.link.clock.hz).bit_length() + 1, init=-1)
        m.d.sync += silence.eq(Mux(tuner.end.bits.data, silence + ~silence[-1], 0))
        with m.If(testing):
            m.d.sync += silence[-1].eq(1)
        m.d.comb += sender.quiet.eq(~silence[-1])
        with m.If(sender.quiet):
            m.d.comb += self.tx.eq(tuner.tx)
