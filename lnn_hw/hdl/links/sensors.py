# amaranth: UnusedElaboratable=no
"""The link that reads sensors itself, with no host."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, inf
from typing import Any

from amaranth.lib import wiring

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links import decision, reporter, scaling, serial
from lnn_hw.hdl.links.bursts import CLIPPER_CYCLES
from lnn_hw.hdl.links.converters import ConverterReader, ParallelReader, SerialReader
from lnn_hw.hdl.links.decision import OutputValue
from lnn_hw.hdl.links.feeder import Feeder, FeederSettings
from lnn_hw.hdl.links.hosts import UART_WIRES
from lnn_hw.hdl.links.link import CorePace, Link, LinkClock, Wire
from lnn_hw.hdl.links.microphones import I2sReader, PdmReader
from lnn_hw.hdl.links.reader import SensorReader
from lnn_hw.hdl.links.sequencer import BusReader
from lnn_hw.host.frames import DEFAULT_BAUD, Frames
from lnn_hw.host.reports import DETAIL_BITS, Reports
from lnn_hw.rules.fields import Field
from lnn_hw.sensors.matching import SensorPlan
from lnn_hw.sensors.trigger import BurstTrigger

READERS: dict[str, Callable[[SensorPlan, LinkClock], SensorReader]] = {
    "i2c": BusReader,
    "spi": BusReader,
    "i2s": I2sReader,
    "pdm": PdmReader,
    "parallel": ParallelReader,
    "serial": SerialReader,
}
# The gate must hold a new level for this long, since buttons bounce.
BOUNCE = Fraction(1, 100)
# A bit input of this name is read from a button, and not from a sensor.
LEARN = "learn"
# Where samples are skipped, the number and the counts wrap round after at least so many reports.
REPORTS_IN_A_WRAP = 4
# Bursts are sent at up to this rate, which every USB bridge keeps up with.
BURST_BAUD = 1_000_000
# The most samples of a burst.
DEEPEST_BURST = 1 << 14
# About what `check` adds to a build.
CHECK_CELLS = 55


@dataclass(frozen=True)
class Duties:
    """What a `SensorLink` does besides feeding the core.

    With `uart` it sends reports, and with `check` it answers `lnn-hw check` too. A recording that
    the gate holds open ends after `longest` samples, unless that is 0. If there is a `trigger`,
    that cuts the recordings instead.

    The model's results are at least `spacing` samples apart, and have `labels`. The decision pin
    pulses for results with the label `decision`, or else for all. With no model, a burst may take
    up to `ram_bits` of block RAM.
    """

    uart: bool = True
    baud: int | None = None
    check: bool = False
    longest: int = 0
    trigger: BurstTrigger | None = None
    spacing: int = 1
    labels: tuple[OutputValue, ...] = ()
    decision: OutputValue | None = None
    ram_bits: int = 0


class SensorLink(Link):
    """A link that reads sensors and feeds the core by itself. Its hardware is a `Feeder`.

    `inputs` are those of the plan's readings, and perhaps `LEARN` among them. The link reports
    every sample if the UART can carry them. Otherwise it skips some, and counts the results of each
    label unless it can report them all. With no model it then records bursts.
    """

    def __init__(
        self,
        layout: Frames,
        clock: LinkClock,
        plan: SensorPlan,
        inputs: Sequence[Field],
        duties: Duties,
    ) -> None:
        self.layout, self.clock, self.duties, self.trigger = layout, clock, duties, duties.trigger
        self.inputs, self.widths = inputs, [field.width for field in inputs]
        # A model that finds the ends of its own clips runs all the time, with no button.
        needs_clips = layout.framed and bool(layout.due_at_last or duties.longest)
        self.gated = needs_clips and not self.trigger
        sensed = [reading.input for reading in plan.readings]
        self.learn_at = next((k for k, field in enumerate(inputs) if field not in sensed), None)
        self.reader = reader = READERS[plan.bus](replace(plan, identifies=duties.check), clock)
        self.plan = plan = reader.plan
        self.rate, self.lines_low = plan.rate, reader.lines_low
        self.is_fast = isinstance(reader, ConverterReader)
        # A fast converter leaves few cycles, and the core should get most of them.
        spare = min(reader.hold, reader.spacing // 4) if self.is_fast else reader.hold
        self.converter = converter = scaling.converter(reader.readings, reader.places, spare)
        # The cycles for which a sample stays as it is.
        self.hold = reader.spacing - converter.interval if converter.cycles else reader.hold
        self.result_spacing = duties.spacing
        if self.trigger:
            self.hold = reader.spacing
            self.result_spacing = max(duties.spacing, self.trigger.samples)
        self.identity_bits = max((bits for _, bits in reader.identities), default=0)
        self.least_bit = (serial if layout.tunables else reporter).MIN_BIT_CYCLES
        self.reports: Reports | None
        self.reports, self.baud = self._reporting() if duties.uart else (None, 0)
        self.sends_results, self.bounce = duties.uart, ceil(BOUNCE * plan.rate)
        self.takes_tests = duties.check and bool(layout.result_bits)
        self.burst_depth = 0
        if self.reports and self.reports.skips and not layout.result_bits:
            fitting = max(duties.ram_bits // layout.sample_bits, 2)
            self.burst_depth = min(1 << fitting.bit_length() - 1, DEEPEST_BURST)
        self.takes_commands = duties.check or bool(self.burst_depth)
        self.rams = reader.rams
        if self.trigger:
            depth = 1 << (self.trigger.before + 1).bit_length()
            self.rams += ceil(max(depth, 256) * layout.sample_bits / 4096)

    @property
    def bit_cycles(self) -> int:
        return self.clock.bit_cycles(self.baud, self.least_bit)

    def report_cycles(self, reports: Reports, baud: int) -> int:
        return 10 * reports.size * self.clock.bit_cycles(baud, self.least_bit) + 4

    def _reporting(self) -> tuple[Reports, int]:
        choices = self._report_choices()
        return next((r, baud) for r, baud, limit in choices if self.report_cycles(r, baud) <= limit)

    def _report_choices(self) -> Iterator[tuple[Reports, int, float]]:
        """Each layout and baud rate, the best first, with the cycles that a report may take."""
        layout, duties, spacing = self.layout, self.duties, self.reader.spacing
        bauds = self.clock.bauds(duties.baud, self.least_bit)
        bauds.sort(key=lambda baud: baud != DEFAULT_BAUD)
        reports = Reports(layout.hash, layout.sample_bits, layout.result_bits)
        if self.plan.bus == "parallel":
            reports = replace(reports, over_bits=1)
        if duties.check:
            detail = 4 + self.reader.cause_bits + self.identity_bits
            reports = replace(reports, cause_bits=self.reader.cause_bits)
            if detail > layout.sample_bits:
                reports = replace(reports, sample_bits=max(detail, DETAIL_BITS))
        yield from ((reports, baud, spacing) for baud in bauds)

        if not layout.result_bits:
            baud = max((usable for usable in bauds if usable <= BURST_BAUD), default=bauds[0])
            yield self._skipping(reports, baud), baud, inf
        if not duties.check:
            reports = replace(reports, sample_bits=0)
            if not self.is_fast:
                yield from ((reports, baud, spacing * (layout.stride or inf)) for baud in bauds)
        # A result waits for the report that is under way, and then for a sample.
        between = spacing * (self.result_spacing - 1)
        yield from ((self._skipping(reports, baud), baud, between) for baud in bauds)
        if len(duties.labels) > decision.MOST_LABELS:
            raise LnnError(
                f"--link uart: results come too fast to send, and the model has too many labels to "
                f"count: {len(duties.labels)}, of at most {decision.MOST_LABELS}. Use --link none."
            )
        baud = bauds[0] if DEFAULT_BAUD in bauds else bauds[-1]
        yield self._skipping(replace(reports, counters=len(duties.labels)), baud), baud, inf

    def _skipping(self, reports: Reports, baud: int) -> Reports:
        """A layout with a number and counters that are wide enough for its own length."""
        reports, before = replace(reports, skips=True), None
        while reports != before:
            samples = REPORTS_IN_A_WRAP * ceil(
                self.report_cycles(reports, baud) / self.reader.spacing
            )
            counter_bits = (
                ceil(samples / self.result_spacing).bit_length() if reports.counters else 0
            )
            number_bits = max(samples.bit_length(), reports.number_bits)
            before, reports = (
                reports,
                replace(reports, number_bits=number_bits, counter_bits=counter_bits),
            )
        return reports

    @property
    def wires(self) -> dict[str, Wire]:
        wires = self.reader.wires | {"fault": Wire("fault", "output", optional=True)}
        if self.layout.result_bits:
            wires["changed"] = Wire("changed", "output", optional=True)
            if self.is_fast:
                optional = not self.duties.decision
                wires["decision"] = Wire("decision", "output", optional=optional, registered=True)
        buttons = ["gate"] if self.gated else []
        if self.learn_at is not None:
            buttons.append(LEARN)
        for k, name in enumerate(buttons):
            wires[name] = Wire(f"buttons.{k}", "input", invert=True)
        if self.reports:
            wires["tx"] = UART_WIRES["tx"]
            if self.layout.tunables or self.takes_commands:
                wires["rx"] = UART_WIRES["rx"]
        return wires

    def component(self, pace: CorePace) -> wiring.Component:
        settings = FeederSettings(
            hz=self.clock.hz,
            wires=self.wires,
            layout=self.layout,
            reader=self.reader,
            scaler=type(self.converter),
            widths=self.widths,
            learn_at=self.learn_at,
            trigger=self.trigger,
            gated=self.gated,
            bounce_samples=self.bounce,
            longest_recording=self.duties.longest,
            result_spacing=self.result_spacing,
            decision_label=self.duties.decision,
            decision_timer=self.decision_timer(pace),
            pulse_cycles=self.pulse_cycles,
            reports=self.reports,
            bit_cycles=self.bit_cycles,
            result_wait=pace.span if pace.span < self.core_cycles() else 0,
            labels=self.duties.labels,
            burst_depth=self.burst_depth,
            takes_commands=self.takes_commands,
            answers_checks=self.duties.check,
            identity_bits=self.identity_bits,
        )
        return Feeder(settings)

    def capacity(self, pace: CorePace) -> float:
        interval = pace.live_interval
        if self.trigger:
            # The trigger rests between clips, so a core that queues them has the time to catch up.
            interval = max(
                pace.interval, pace.clip_interval * self.duties.spacing / self.result_spacing
            )
        return float(self.plan.rate) * min(1, self.core_cycles() / interval)

    def core_cycles(self) -> float:
        return max(self.hold - self.reader.margin, 1)

    def cells(self) -> int:
        layout = self.layout
        cells = self.reader.cells + self.converter.cells + 2 * layout.result_bits
        if self.gated:
            cells += 35
        if self.reports:
            cells += (
                70 + sum(self.reports.widths) + self.reports.counters * self.reports.counter_bits
            )
            cells += 160 + 2 * layout.code_bits if layout.tunables else 0
        if self.trigger:
            cells += 40 + 2 * self.result_spacing.bit_length()
        return cells + (CHECK_CELLS if self.duties.check else 0)

    @property
    def arrival_cycles(self) -> int:
        """The cycles from a fast converter's sampling until the inputs' codes are ready."""
        assert isinstance(self.reader, ConverterReader)
        return self.reader.intake + self.converter.cycles + 1

    @property
    def offer_cycles(self) -> int:
        """The cycles from a fast converter's sampling until the core is offered that sample."""
        cycles = self.arrival_cycles
        if self.trigger:
            cycles += CLIPPER_CYCLES + self.trigger.before * self.reader.spacing
        return cycles

    @property
    def pulse_cycles(self) -> int:
        """How long the decision pin stays high. It is low for at least as long."""
        wanted = ceil(decision.PULSE_NS * self.clock.hz / 10**9)
        return max(min(wanted, self.result_spacing * self.reader.spacing // 2), 1)

    def decision_timer(self, pace: CorePace) -> int:
        """The cycles after a due sample at which a timer raises the decision pin, or 0 for none.

        It serves a core whose latency varies, if the link knows which samples have a result.
        """
        knows = self.layout.due_at_last or (self.layout.stride and not self.layout.framed)
        is_in_time = pace.span < self.result_spacing * self.reader.spacing
        return pace.span if pace.exact_latency is None and knows and is_in_time else 0

    def delay_report(self, pace: CorePace) -> dict[str, Any]:
        if "decision" not in self.wires:
            return {}
        assert isinstance(self.reader, ConverterReader)
        inside = pace.exact_latency + 1 if pace.exact_latency else self.decision_timer(pace)
        cycles = self.offer_cycles + (inside or pace.span) + 1
        nanoseconds = float(10**9 / self.clock.hz)
        label = self.duties.decision
        return {
            "decision": {
                "fixed": bool(inside),
                "cycles": cycles,
                "ns": round(cycles * nanoseconds, 1),
                "converter_cycles": self.reader.intake,
                "pulse_ns": round(self.pulse_cycles * nanoseconds, 1),
                "label": label.title if label else None,
            }
        }

    def report(self) -> dict[str, Any]:
        plan = self.plan
        parts = [
            {"part": device.sensor.name}
            | ({"address": f"{device.address:#04x}"} if device.address else {})
            | {"inputs": {r.input.name: r.field for r in plan.readings if r.device == index}}
            for index, device in enumerate(plan.devices)
        ]
        sensors = {"bus": plan.bus, "parts": parts, "unchecked": self.reader.unchecked}
        if isinstance(self.reader, ConverterReader):
            sensors |= dict(zip(("setup_ns", "hold_ns"), self.reader.margins_ns, strict=True))
        if self.trigger:
            sensors["trigger"] = self.trigger.text(self.inputs)
        link = "uart" if self.reports else "none"
        section = {"link": link, "rate": self.reader.rate, "sensors": sensors}
        if not self.reports:
            return section
        columns = [
            {
                "name": field.column,
                "low": str(field.low),
                "step": str(field.step),
                "top": field.top,
                "unit": field.unit,
            }
            for field in self.inputs
        ]
        section |= {"baud": self.baud, "reports": vars(self.reports), "columns": columns}
        counted = [label.title for label in self.duties.labels[: self.reports.counters]]
        section["report_bytes"] = self.reports.size
        return section | {"counted": counted, "burst_samples": self.burst_depth}

    def abilities(self) -> object:
        return self.reader.unchecked, self.reports, type(self.converter)
