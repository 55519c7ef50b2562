# amaranth: UnusedElaboratable=no
"""The link that reads sensors itself, with no host."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil, inf
from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links import reporter, scaling, serial
from lnn_hw.hdl.links.framing import Framing
from lnn_hw.hdl.links.hosts import UART_WIRES, Framed, pass_through
from lnn_hw.hdl.links.link import Clock, Link, Pace, Wire, core_signature, tuning_members
from lnn_hw.hdl.links.microphones import I2sReader, PdmReader
from lnn_hw.hdl.links.reader import Reader
from lnn_hw.hdl.links.sequencer import BusReader
from lnn_hw.hdl.links.timer import ticks
from lnn_hw.host.frames import DEFAULT_BAUD, Frames, Reports
from lnn_hw.rules.fields import Field
from lnn_hw.sensors.matching import Plan

READERS: dict[str, Callable[[Plan, Clock], Reader]] = {
    "i2c": BusReader,
    "spi": BusReader,
    "i2s": I2sReader,
    "pdm": PdmReader,
}
# The gate must hold a new level for this long, since buttons bounce.
BOUNCE = Fraction(1, 100)
# A bit input of this name is read from a button, and not from a sensor.
LEARN = "learn"
# Reports pause for at least this long after a host has spoken.
HUSH = Fraction(1, 10)


class SensorLink(Link):
    """With `uart`, it reports each sample and the latest result, or results alone at a low `baud`.

    `inputs` are those of the plan's readings, and perhaps `LEARN` among them. A recording that the
    gate holds open ends after `longest` samples, unless that is 0.
    """

    def __init__(
        self,
        layout: Frames,
        clock: Clock,
        plan: Plan,
        inputs: Sequence[Field],
        uart: bool = True,
        baud: int | None = None,
        longest: int = 0,
    ) -> None:
        self.layout, self.clock, self.longest = layout, clock, longest
        # A model that finds the ends of its own clips runs all the time, with no button.
        self.gated = layout.framed and bool(layout.due_at_last or longest)
        self.inputs, sensed = inputs, [reading.input for reading in plan.readings]
        self.learn_at = next((k for k, each in enumerate(inputs) if each not in sensed), None)
        self.reader = reader = READERS[plan.bus](plan, clock)
        self.plan = plan = reader.plan
        self.rate, self.rams, self.lines_low = plan.rate, reader.rams, reader.lines_low
        self.converter = converter = scaling.converter(reader.readings, reader.places)
        if converter.cycles > reader.hold:
            raise LnnError(
                f"--rate: at {float(plan.rate):,.10g} Hz there is no time to convert the counts. "
                "Declare each input with the sensor's own range and step, or ask for a lower rate."
            )
        # The cycles for which a sample stays as it is.
        self.hold = reader.spacing - converter.cycles if converter.cycles else reader.hold
        self.least_bit = (serial if layout.tunables else reporter).MIN_BIT_CYCLES
        self.reports: Reports | None
        self.reports, self.baud = self._reporting(baud) if uart else (None, 0)
        self.sends_results, self.bounce = uart, ceil(BOUNCE * plan.rate)

    def _reporting(self, asked: int | None) -> tuple[Reports, int]:
        layout, bauds = self.layout, self.clock.bauds(asked, self.least_bit)
        bauds.sort(key=lambda baud: baud != DEFAULT_BAUD)
        whole = Reports(layout.hash, layout.sample_bits, layout.result_bits)
        choices = [
            (whole, 1.0),
            (Reports(layout.hash, 0, layout.result_bits), layout.stride or inf),
        ]
        for reports, samples in choices[: 1 + bool(layout.result_bits)]:
            for baud in bauds:
                cycles = 10 * reports.size * self.clock.bit_cycles(baud, self.least_bit) + 4
                if cycles <= self.reader.spacing * samples:
                    return reports, baud
        raise LnnError(
            f"--baud: {max(bauds)} baud cannot carry {float(self.plan.rate):,.10g} reports a "
            f"second. Use {'a higher one' if asked else 'fewer fields'}, or --link none."
        )

    @property
    def wires(self) -> dict[str, Wire]:
        wires = self.reader.wires | {"fault": Wire("fault", "output", optional=True)}
        if self.layout.result_bits:
            wires["changed"] = Wire("changed", "output", optional=True)
        buttons = ["gate"] * self.gated + [LEARN] * (self.learn_at is not None)
        for k, name in enumerate(buttons):
            wires[name] = Wire(f"buttons.{k}", "input", invert=True)
        if self.reports:
            wires |= UART_WIRES if self.layout.tunables else {"tx": UART_WIRES["tx"]}
        return wires

    def component(self, pace: Pace) -> wiring.Component:
        return Feeder(self, pace)

    def capacity(self, pace: Pace) -> float:
        return float(self.plan.rate) * min(1, self.core_cycles() / pace.live_interval)

    def core_cycles(self) -> float:
        return max(self.hold - 4, 1)

    def cells(self) -> int:
        layout = self.layout
        cells = self.reader.cells + self.converter.cells + 2 * layout.result_bits + 35 * self.gated
        cells += 70 + sum(self.reports.widths) if self.reports else 0
        return cells + (160 + 2 * layout.code_bits if self.reports and layout.tunables else 0)

    def report(self) -> dict[str, Any]:
        plan = self.plan
        parts = [
            {"part": device.sensor.name}
            | ({"address": f"{device.address:#04x}"} if device.address else {})
            | {"inputs": {r.input.name: r.field for r in plan.readings if r.device == index}}
            for index, device in enumerate(plan.devices)
        ]
        section = {
            "link": "uart" if self.reports else "none",
            "rate": self.reader.rate,
            "sensors": {"bus": plan.bus, "parts": parts, "unchecked": self.reader.unchecked},
        }
        if not self.reports:
            return section
        columns = [
            {
                "name": each.column,
                "low": str(each.low),
                "step": str(each.step),
                "top": each.top,
                "unit": each.unit,
            }
            for each in self.inputs
        ]
        return section | {"baud": self.baud, "reports": vars(self.reports), "columns": columns}

    def abilities(self) -> object:
        return self.reader.unchecked, self.reports


class Feeder(wiring.Component):
    """`fault` is high from a lost sample, and from the start, until the next good one.

    Each loss starts a new stream, so that no window joins the samples on both sides of a gap.
    """

    def __init__(self, link: SensorLink, pace: Pace) -> None:
        self.link, self.pace = link, pace
        own = {
            name: (In if wire.kind == "input" else Out)(1, init=name in ("fault", "rx", "tx"))
            for name, wire in link.wires.items()
        }
        core = Out(core_signature(link.layout))
        super().__init__({**own, **link.reader.pins, "skip_waits": In(1), "core": core})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        link, core = self.link, self.core
        m.submodules.reader = reader = link.reader.component()
        pass_through(m, self, reader, link.reader.pins | {"skip_waits": In(1)})
        lost = Signal()
        converter = scaling.converter(link.reader.readings, link.reader.places)
        m.submodules.converter = ResetInserter(lost)(converter)
        m.d.comb += [converter.raw.eq(reader.raw), converter.start.eq(reader.fresh)]

        overwritten = converter.start if converter.cycles else reader.changing
        overrun = Signal()
        m.d.sync += overrun.eq(overwritten & core.valid & ~core.ready)
        m.d.comb += lost.eq(reader.lost | overrun)
        arrives = converter.done & ~lost
        m.d.comb += [
            core.sample.eq(self._with_learn(m, converter.sample, overwritten)),
            core.restart.eq(lost),
            core.fault.eq(self.fault),
        ]
        m.d.sync += self.fault.eq(lost | self.fault & ~arrives)
        passes = self._gate(m, arrives, lost) if link.gated else arrives
        m.d.sync += core.valid.eq(passes | core.valid & ~core.ready & ~lost)

        if link.layout.result_bits:
            previous, known = Signal(link.layout.result_bits, reset_less=True), Signal()
            m.d.sync += [previous.eq(core.result), known.eq((known | core.done) & ~self.fault)]
            differs = core.done & (~known | (previous != core.result))
            m.d.sync += self.changed.eq(differs | self.changed & ~arrives & ~lost)
        if link.reports:
            self._report(m, link.reports, arrives, lost, reader.foreign)
        return m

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

    def _gate(self, m: Module, arrives: Value, lost: Value) -> Value:
        """A recording runs while the gate is held, and ends with the first sample after that."""
        link, level, held, recording = self.link, Signal(), Signal(), Signal()
        m.submodules += FFSynchronizer(self.gate, level)
        doubt, spoiled = Signal(range(link.bounce)), Signal()
        length = Signal(range(max(link.longest, 1)))
        turns = (level != held) & ((doubt == link.bounce - 1) | self.skip_waits)
        holding = held ^ turns
        last = ~holding | (length == link.longest - 1 if link.longest else 0)
        passes = arrives & (recording | holding & ~spoiled)
        with m.If(arrives):
            m.d.sync += [doubt.eq(Mux((level == held) | turns, 0, doubt + 1)), held.eq(holding)]
            m.d.sync += spoiled.eq(holding & (spoiled | passes & last))
        with m.If(passes):
            m.d.sync += [recording.eq(~last), self.core.last.eq(last)]
            m.d.sync += length.eq(Mux(last, 0, length + 1))
        # What is left of a recording with a gap is no recording.
        with m.If(lost):
            m.d.sync += [recording.eq(0), length.eq(0), spoiled.eq(held)]
        return passes

    def _report(
        self, m: Module, layout: Reports, arrives: Value, lost: Value, foreign: Value
    ) -> None:
        link, core = self.link, self.core
        divisor = link.clock.bit_cycles(link.baud, link.least_bit)
        m.submodules.reporter = sender = reporter.Reporter(layout, divisor)
        due = arrives if layout.sample_bits else core.done
        if layout.sample_bits and layout.result_bits and self.pace.span < link.core_cycles():
            # There is time to wait for the sample's own result, or it goes with a later one.
            waiting = Signal()
            due = ticks(m, waiting, self.pace.span)
            m.d.sync += waiting.eq(arrives | waiting & ~due & ~lost)
        m.d.comb += [
            sender.send.eq(due | lost),
            sender.fault.eq(lost | self.fault & ~arrives),
            sender.renewed.eq(core.done),
            sender.sample.eq(Cat(Mux(sender.fault, foreign, core.sample[0]), core.sample[1:])),
            sender.result.eq(core.result),
            self.tx.eq(sender.tx),
        ]
        if not link.layout.tunables:
            return
        host = Framed(serial.Uart(divisor), Framing(link.layout, tunes_only=True))
        m.submodules.host = host
        pass_through(m, core, host.core, tuning_members(link.layout))
        silence = Signal(ceil(HUSH * link.clock.hz).bit_length() + 1, init=-1)
        m.d.sync += silence.eq(Mux(host.end.bits.data, silence + ~silence[-1], 0))
        m.d.comb += [host.rx.eq(self.rx), sender.quiet.eq(~silence[-1])]
        with m.If(sender.quiet):
            m.d.comb += self.tx.eq(host.tx)
