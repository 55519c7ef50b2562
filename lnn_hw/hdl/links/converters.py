# amaranth: UnusedElaboratable=no
"""Reads a parallel or a fast serial converter, which samples when the FPGA's clock says.

Every pin goes through the flip-flop in its pad. So an output reaches its pin one cycle after its
port, and an input's port shows what the pin held at the last clock edge.
"""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from math import ceil

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import LinkClock, Wire
from lnn_hw.hdl.links.reader import SensorReader, shift_in
from lnn_hw.sensors.description import SensorPart
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import SensorPlan

NANOSECOND = Fraction(1, 10**9)
# Data are taken this much later than they must be, where a later clock edge allows it.
SPARE_NS = 5
# A parallel converter that reads as unplugged for this many seconds, and 16 samples, is a fault.
PINNED_SECONDS = Fraction(1, 1000)
# A serial clock is no faster than this unless the rate needs it, since jumper wires ring.
CALM_HZ = 6_000_000
# A pulse that starts a conversion lasts this long, and the part is busy this soon after it.
CONVERT_NS = 100
# The faults of a serial converter, whose codes start at 1.
SERIAL_FAULTS = Fault.BAD_FRAME, Fault.NEVER_BUSY, Fault.STILL_BUSY


def converter_wires(part: SensorPart) -> dict[str, Wire]:
    """All the wires that a fast converter may need."""
    (quantity,) = part.quantities.values()
    if part.parallel:
        outputs = {"sck": "parallel.clock"}
        inputs = {f"d{k}": f"parallel.data.{k}" for k in range(quantity.bits)}
        inputs["over"] = "parallel.over"
    else:
        assert part.serial
        outputs = {"cs": "spi.cs", "sck": "spi.sck"}
        lines = sorted({field.line for field in part.fields.values()})
        inputs = {f"d{line}": ("spi.copi", "spi.cipo")[line] for line in lines}
        if part.serial.conversion_ns:
            outputs |= {"convert": "controls.0", "reset": "controls.1"}
            inputs["busy"] = "controls.2"
        if len(quantity.ranges) > 1:
            outputs["range"] = "controls.3"
    # These are high at rest, as their ports are low while the design is held in reset.
    inverted = ("cs", "sck", "convert") if part.serial else ()
    wires = {
        name: Wire(role, "output", name in inverted, registered=True)
        for name, role in outputs.items()
    }
    return wires | {name: Wire(role, "input", registered=True) for name, role in inputs.items()}


class ConverterReader(SensorReader):
    """The timing for reading a fast converter, which samples every `spacing` cycles.

    A sample is `fresh` exactly `intake` cycles after it was taken. The data are valid for the two
    `margins_ns` before and after the edge that takes them, with the slowest and the fastest part
    and pads.
    """

    margin = 0
    intake: int
    margins_ns: tuple[float, float]

    def __init__(
        self, plan: SensorPlan, clock: LinkClock, lowest_hz: Fraction, highest_hz: Fraction
    ) -> None:
        self.clock, self.sensor = clock, plan.devices[0].sensor
        self.spacing = max(round(clock.hz / plan.rate), 1)
        if not lowest_hz <= plan.rate <= highest_hz:
            raise LnnError(
                f"--rate: the {self.sensor.name} takes {float(lowest_hz):,.10g} to "
                f"{float(highest_hz):,.10g} samples a second, not {float(plan.rate):,.10g}."
            )
        self.plan, self.readings = replace(plan, rate=clock.hz / self.spacing), plan.readings
        self.rate = float(self.plan.rate)
        self.wires = converter_wires(self.sensor.part)
        self.cycle_ns = 1 / (clock.highest_hz * NANOSECOND)
        if self.plan.rate > highest_hz:
            raise self.too_fast("its clock would be too fast")

    def too_fast(self, cause: str) -> LnnError:
        return LnnError(
            f"--rate: this board cannot read the {self.sensor.name} {self.rate:,.10g} times a "
            f"second, since {cause}. Ask for a lower rate."
        )

    def cycles(self, nanoseconds: Fraction | float) -> int:
        return ceil(Fraction(nanoseconds) / self.cycle_ns)

    def capture(self, output_ns: tuple[Fraction, Fraction], earliest: int, period: int) -> int:
        """The cycles from an edge that launches data to the one that takes them.

        The next data are launched after `period` cycles. It also sets the `margins_ns`.
        """
        least, most = map(Fraction, self.clock.round_trip_ns)
        valid, held_until = most + output_ns[1], period * self.cycle_ns + least + output_ns[0]
        cycles = max(self.cycles(valid), earliest, min(self.cycles(valid + SPARE_NS), period))
        margins = cycles * self.cycle_ns - valid, held_until - cycles * self.cycle_ns
        if margins[1] < 0:
            raise self.too_fast(
                f"its data take up to {float(valid):.3g} ns to come back through the pads"
            )
        self.margins_ns = round(float(margins[0]), 1), round(float(margins[1]), 1)
        return cycles


class ParallelReader(ConverterReader):
    """The timing for reading a converter that has a pin for each bit.

    The converter's clock is high for the first `high` cycles of a period. If a period is one cycle,
    the converter gets the design's own clock.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock) -> None:
        timing = plan.devices[0].sensor.part.parallel
        assert timing
        super().__init__(plan, clock, *(mhz * 1_000_000 for mhz in timing.mhz))
        self.high = self.spacing // 2
        if (self.high or Fraction(1, 2)) * self.cycle_ns < timing.pulse_ns:
            raise self.too_fast("its clock's pulses would be too short")
        if self.spacing == 1:
            self.wires["sck"] = Wire("parallel.clock", "clock")
        self.taken_at = self.capture(timing.output_ns, 1, self.spacing)
        self.intake = timing.latency * self.spacing + self.taken_at
        self.setup_cycles = self.intake
        self.hold, self.places = self.spacing, [range(plan.readings[0].bits)]
        self.pinned_bits = max(ceil(PINNED_SECONDS * self.plan.rate), 16).bit_length()
        self.causes = {1: (Fault.PINNED, 0)}
        self.cells = 12 + self.raw_bits + self.pinned_bits + 2 * self.high.bit_length()

    def component(self) -> wiring.Component:
        return ParallelPort(self)


class ParallelPort(wiring.Component):
    """The hardware that clocks a parallel converter, reads it, and notices if it is unplugged."""

    def __init__(self, reader: ParallelReader) -> None:
        self.reader = reader
        super().__init__(reader.members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reader, period = self.reader, self.reader.spacing
        takes = Signal(init=1, reset_less=True)
        if period > 1:
            # The clock runs through a reset too, so the part's pipeline is full by its end.
            phase, high = Signal(range(period), reset_less=True), Signal(reset_less=True)
            m.d.sync += [
                phase.eq(Mux(phase == period - 1, 0, phase + 1)),
                high.eq((phase == period - 2) | high & (phase != (reader.high - 2) % period)),
                takes.eq(phase == (reader.taken_at - 1) % period),
            ]
            m.d.comb += self.sck.eq(high)

        data = Cat(getattr(self, name) for name in reader.wires if name.startswith("d"))
        raw, alive, running = Signal.like(self.raw, reset_less=True), Signal(), Signal()
        m.d.sync += running.eq(1)
        with m.If(takes & running):
            m.d.sync += raw.eq(data[-len(raw) :])
        shift_in(m, self, raw)
        m.d.comb += [self.raw.eq(raw), self.fresh.eq(takes & alive), self.changing.eq(takes)]

        # The pads' pull-ups make an unplugged converter read as all ones, and out of range.
        pinned, age = Signal(init=1), Signal(reader.pinned_bits + 1)
        cause = Signal(reset_less=True)
        with m.If(takes):
            m.d.sync += pinned.eq(data.all() & self.over)
        m.d.sync += [
            age.eq(Mux(~pinned | age[-1], 0, age + takes)),
            alive.eq(~pinned | alive & ~age[-1]),
            cause.eq(cause | age[-1]),
        ]
        m.d.comb += [self.lost.eq(age[-1]), self.cause.eq(cause)]
        m.d.comb += self.out_of_range.eq(takes & self.over)
        return m


class SerialReader(ConverterReader):
    """The timing for reading a converter that shifts out its words with no command.

    Each period starts with a frame of `clocks` bits, and each half of a bit takes `half` cycles. A
    bit is taken `late` cycles after the clock has fallen. Any conversion starts `wait` cycles
    before the frame that reads it, and so may run beside the frame before.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock) -> None:
        part = plan.devices[0].sensor.part
        timing, (quantity,) = part.serial, part.quantities.values()
        assert timing
        super().__init__(plan, clock, Fraction(1), timing.khz * 1000)
        self.zeros, self.range_pin = timing.zeros, plan.devices[0].range_pin
        word_bits = timing.zeros + quantity.bits
        channels = [part.fields[reading.field] for reading in plan.readings]
        self.clocks = word_bits * (1 + max(channel.word for channel in channels))
        # For each data line, the bits of a frame that are kept.
        self.kept: dict[int, list[int]] = {}
        spans = []
        for reading, channel in zip(plan.readings, channels, strict=True):
            start = channel.word * word_bits + timing.zeros
            spans.append([(channel.line, k) for k in range(start, start + reading.bits)])
        order = sorted((bit for span in spans for bit in span), key=lambda bit: (bit[0], -bit[1]))
        self.places = [[order.index(bit) for bit in reversed(span)] for span in spans]
        for line, bit in order:
            self.kept.setdefault(line, []).append(bit)
        unused = {f"d{line}" for line in (0, 1) if line not in self.kept}
        self.wires = {name: wire for name, wire in self.wires.items() if name not in unused}

        self.wait, self.pulse = 0, self.cycles(CONVERT_NS)
        room = self.spacing
        if timing.conversion_ns:
            shortest, longest = timing.conversion_ns
            self.wait = self.cycles(longest + CONVERT_NS) + 2
            if self.wait + self.pulse >= self.spacing:
                raise self.too_fast("a conversion takes too long")
            # A frame must end before the next conversion does.
            early = int((shortest - CONVERT_NS) * NANOSECOND * clock.lowest_hz)
            room = min(room, self.spacing - self.wait + early)
        fastest = ceil(clock.highest_hz / (2 * timing.mhz * 1_000_000))
        for self.half in range(max(ceil(clock.hz / (2 * CALM_HZ)), fastest), fastest - 1, -1):
            last_fall = self.half * (2 * self.clocks - 1)
            if last_fall + max(self.cycles(timing.quiet_ns), self.half + 3) <= room:
                break
        else:
            raise self.too_fast("there is no time to shift the bits out")
        to_fall = self.half if timing.launch == "rising" else 2 * self.half
        self.late = self.capture(timing.output_ns, to_fall, 2 * self.half) - to_fall
        self.intake = self.wait + last_fall + self.late + 1
        changing = 2 * self.half * (self.clocks - 1 - min(bit for _, bit in order))
        self.hold = self.spacing - changing - 1
        self.causes = dict(enumerate([(f, 0) for f in SERIAL_FAULTS], 1))
        self.cells = 30 + self.raw_bits + 2 * self.spacing.bit_length()
        if self.wait:
            self.cells += 15

    def component(self) -> wiring.Component:
        return SerialPort(self)


class SerialPort(wiring.Component):
    """The hardware that clocks a serial converter, and shifts its words in.

    After a start or a fault, it resets the part for one frame, and drops the next frame too.
    """

    def __init__(self, reader: SerialReader) -> None:
        self.reader = reader
        super().__init__(reader.members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reader = self.reader
        age, starts = Signal(range(reader.spacing)), Signal()
        m.d.sync += [age.eq(Mux(starts, 0, age + 1)), starts.eq(age == reader.spacing - 2)]
        takes, bit = self._frame(m, starts), Signal(range(reader.clocks))
        ends = takes & (bit == reader.clocks - 1)
        with m.If(takes):
            m.d.sync += bit.eq(Mux(ends, 0, bit + 1))

        def among(bits: Iterable[int]) -> Value:
            table = sum(1 << k for k in bits)
            return takes & Const(table, 1 << len(bit)).bit_select(bit, 1)

        lines = {line: getattr(self, f"d{line}") for line in reader.kept}
        registers = []
        for line, kept_bits in reader.kept.items():
            registers.append(Signal(len(kept_bits), reset_less=True, name="kept"))
            with m.If(among(kept_bits)):
                m.d.sync += registers[-1].eq(Cat(lines[line], registers[-1]))
        shift_in(m, self, Cat(registers))
        everything = {k for kept_bits in reader.kept.values() for k in kept_bits}
        m.d.comb += [self.raw.eq(Cat(registers)), self.changing.eq(among(everything))]

        frames, bad, cause = Signal(2), Signal(), Signal(2, reset_less=True)
        faults = {Fault.BAD_FRAME: among(range(1, reader.zeros)) & Cat(lines.values()).any()}
        if reader.wait:
            faults |= self._convert(m, age, starts, ~frames[0])
        with m.If(ends):
            m.d.sync += [frames.eq(Mux(bad, 0, Cat(1, frames))), bad.eq(0)]
        for fault, occurs in faults.items():
            with m.If(occurs & frames[1]):
                m.d.sync += [bad.eq(1), cause.eq(1 + SERIAL_FAULTS.index(fault))]
        m.d.sync += [self.fresh.eq(ends & frames[1] & ~bad), self.lost.eq(ends & bad)]
        m.d.comb += self.cause.eq(cause)
        if "range" in reader.wires:
            m.d.comb += self.range.eq(reader.range_pin)
        return m

    def _frame(self, m: Module, starts: Value) -> Value:
        """Drives `cs` and `sck`, which are true while their pins are low.

        Returns a pulse for each bit, while the data lines' ports show it.
        """
        reader = self.reader
        count, edges = Signal(range(reader.half)), Signal(range(2 * reader.clocks))
        turns = self.cs & (count == reader.half - 1)
        closes = edges == 2 * reader.clocks - 1
        m.d.sync += count.eq(Mux(turns | ~self.cs, 0, count + 1))
        with m.If(starts):
            m.d.sync += self.cs.eq(1)
        with m.Elif(turns):
            m.d.sync += [edges.eq(Mux(closes, 0, edges + 1)), self.cs.eq(~closes)]
        m.d.comb += self.sck.eq(edges[0])
        fallen = Signal(reader.late + 2)
        m.d.sync += fallen.eq(Cat(turns & ~edges[0], fallen))
        return fallen[-1]

    def _convert(
        self, m: Module, age: Value, starts: Value, resetting: Value
    ) -> dict[Fault, Value]:
        """Drives `convert` and `reset`. Returns a pulse for each way in which `busy` is wrong."""
        reader = self.reader
        rises = reader.spacing - reader.wait
        m.d.comb += self.reset.eq(resetting)
        with m.If(age == rises - 1):
            m.d.sync += self.convert.eq(0)
        with m.Elif((age == rises - 1 - reader.pulse) & ~resetting):
            m.d.sync += self.convert.eq(1)
        should_be_busy = Signal()
        m.d.sync += should_be_busy.eq(age == rises + reader.pulse + 1)
        return {Fault.NEVER_BUSY: should_be_busy & ~self.busy, Fault.STILL_BUSY: starts & self.busy}
