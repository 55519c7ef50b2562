# amaranth: UnusedElaboratable=no
"""The top level: the Verilog core behind a link, with its latest result on pins."""

from dataclasses import dataclass

from amaranth import Cat, ClockSignal, Const, Instance, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links import adc
from lnn_hw.hdl.links.framing import Framing
from lnn_hw.hdl.links.serial import MIN_BIT_CYCLES, SpiTarget, Uart
from lnn_hw.host.frames import DEFAULT_BAUD, Frames
from lnn_hw.model.ports import Ports

LINKS = ("uart", "spi", *adc.CONVERTER_BITS)
DEFAULT_ADC_RATE = 100.0
# Of a bit's time. The host's own error and the sampling take up the rest of the 5% margin.
MAX_BAUD_ERROR = 0.02


@dataclass(frozen=True)
class Link:
    """One of `LINKS`, on a clock of `mhz`. An ADC is read `rate` times a second."""

    kind: str
    mhz: float
    baud: int = DEFAULT_BAUD
    rate: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in LINKS:
            raise LnnError(f"--link: there is no '{self.kind}'. Use one of {', '.join(LINKS)}.")
        if self.rate is not None and not 1e-6 <= self.rate < float("inf"):
            raise LnnError(f"--rate: {self.rate} is no rate. Give samples a second, such as 100.")
        if self.kind == "uart":
            cycles = self.mhz * 1e6 / max(self.baud, 1)
            if (
                self.baud < 1
                or abs(max(round(cycles), MIN_BIT_CYCLES) / cycles - 1) > MAX_BAUD_ERROR
            ):
                raise LnnError(
                    f"--baud: a clock of {self.mhz:g} MHz cannot make {self.baud} baud. Divide the "
                    f"clock by a whole number of {MIN_BIT_CYCLES} or more."
                )

    @property
    def divisor(self) -> int:
        return round(self.mhz * 1e6 / self.baud)

    @property
    def wires(self) -> str:
        """The key of its pins in a board's file."""
        return "uart" if self.kind == "uart" else "spi"

    @property
    def reads_adc(self) -> bool:
        return self.kind in adc.CONVERTER_BITS

    def schedule(self, ports: Ports) -> adc.Schedule:
        """How the ADC is read, or an error if the model's inputs are not the converter's counts."""
        fields, bits = ports.inputs.fields, adc.CONVERTER_BITS[self.kind]
        if len(fields) > adc.CHANNELS:
            raise LnnError(f"The {self.kind} has 8 channels, and the model {len(fields)} inputs.")
        for field in fields:
            if field.kind == "labels" or field.width > bits or field.top != (1 << field.width) - 1:
                raise LnnError(
                    f"The input '{field.name}' does not take the counts of an {self.kind}. Declare "
                    f"it as `input NAME: LOW .. HIGH bits {bits}`, with the readings at 0 V and at "
                    "the converter's full scale."
                )
        hz, rate = self.mhz * 1e6, self.rate or DEFAULT_ADC_RATE
        half_clock = adc.Schedule.fastest_half_clock(hz)
        schedule = adc.Schedule(self.kind, ports.inputs.widths, half_clock, round(hz / rate))
        if schedule.scan >= schedule.period:
            raise LnnError(
                f"--rate: the {self.kind} reads {len(fields)} channels at most "
                f"{hz // (schedule.scan + 1):.0f} times a second. Ask for fewer."
            )
        return schedule

    def core_rate(self, ports: Ports) -> float | None:
        """The samples a second that the core must manage. With an ADC it works between scans."""
        if not self.reads_adc:
            return self.rate
        schedule = self.schedule(ports)
        return self.mhz * 1e6 / max(schedule.period - schedule.scan - 4, 1)


def overhead(ports: Ports) -> int:
    """About how many cells a top level adds to its core."""
    bits = sum(ports.inputs.widths) + 2 * sum(ports.outputs.widths)
    return 150 + bits + 20 * ports.graph.stateful


class Top(wiring.Component):
    """Has the pins of its link, and `result`, whose `valid` is set once there has been one.

    `module` names the core's Verilog, which is not part of this design.
    """

    def __init__(self, ports: Ports, module: str, link: Link) -> None:
        self.ports, self.module = ports, module
        layout = Frames.of(ports)
        self.wires: wiring.Component
        if link.reads_adc:
            self.wires = self.feeder = adc.AdcReader(link.schedule(ports), layout.result_bits)
        else:
            self.wires = Uart(link.divisor) if link.kind == "uart" else SpiTarget()
            self.feeder = Framing(layout)
        self.pins = {name: m for name, m in self.wires.signature.members.items() if m.is_port}
        super().__init__({**self.pins, "result": Out(layout.result_bits), "valid": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.wires = self.wires
        if self.feeder is not self.wires:
            m.submodules.framing = self.feeder
            wiring.connect(m, self.wires.bits, self.feeder.bits)
        for name, member in self.pins.items():
            inner, outer = getattr(self.wires, name), getattr(self, name)
            m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        link = self.feeder.core
        reset = Signal(init=1, reset_less=True)
        m.d.sync += reset.eq(ResetSignal(allow_reset_less=True) | link.restart)
        result, arrived = Signal(self.ports.outputs.width), Signal()
        spare = Const(0, self.ports.inputs.width - len(link.sample))
        m.submodules.core = Instance(
            self.module,
            i_clk=ClockSignal(),
            i_rst=reset,
            i_s_axis_tdata=Cat(link.sample, spare),
            i_s_axis_tvalid=link.valid,
            o_s_axis_tready=link.ready,
            o_m_axis_tdata=result,
            o_m_axis_tvalid=arrived,
            i_m_axis_tready=Const(1),
        )
        m.d.sync += link.done.eq(arrived & ~reset)
        with m.If(arrived & ~reset):
            m.d.sync += [self.result.eq(result), self.valid.eq(1)]
        m.d.comb += link.result.eq(self.result)
        return m
