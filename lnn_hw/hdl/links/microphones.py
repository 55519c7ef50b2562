# amaranth: UnusedElaboratable=no
"""Reads an I2S or a PDM microphone, whose clock the FPGA makes."""

from dataclasses import replace
from fractions import Fraction
from math import ceil, floor, frexp

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import LinkClock
from lnn_hw.hdl.links.reader import BUS_WIRES, SensorReader, shift_in
from lnn_hw.sensors import pdm
from lnn_hw.sensors.description import Microphone
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import RATE_TOLERANCE, SensorPlan

I2S_FRAME, I2S_WORD = 64, 24
# The fewest cycles for a period of the microphone's clock.
MIN_CYCLES = 4
# A line that holds still for this many samples in a row has no microphone on it. A real one's noise
# gives an I2S word of 24 equal bits once in some hundreds.
I2S_FLAT, PDM_FLAT = 4, 1
# The samples of a live I2S line that are dropped even in a simulation.
I2S_FILL = 3
# The periods of a PDM microphone's clock that may go into one sample.
DECIMATIONS = range(32, 1025)
# A PDM microphone takes its mode from its clock, so that stays this share inside the limits.
MODE_MARGIN = Fraction(1, 50)
# The bits of the factor that scales PDM samples. More would only widen the converter.
FACTOR_BITS = 12


class MicrophoneReader(SensorReader):
    """The timing for reading a microphone.

    The microphone gets `clocks` clock periods for each sample, and `start` samples' time to start
    up.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock, limits: Microphone, clocks: int) -> None:
        rate, self.clocks = plan.rate, clocks
        # The edges of its clock in each cycle of the FPGA's.
        self.edges: Fraction = 2 * clocks * rate / clock.hz
        if clock.divisor > 1 and self.edges.numerator > 1:
            name = plan.devices[0].sensor.name
            raise LnnError(f"A clock of {clock.mhz:g} MHz would make the {name}'s more uneven.")
        self.start = ceil(Fraction(limits.start_clocks, clocks) + limits.start_ms * rate / 1000)
        self.rate, self.spacing = float(rate), floor(clock.hz / rate) - 1
        self.wires, self.causes = BUS_WIRES[plan.bus], {1: (Fault.STILL_LINE, 0)}
        self.plan, self.hold, self.readings = plan, self.spacing - 2, plan.readings


def _periods(limits: Microphone, clock: LinkClock, margin: Fraction = Fraction(0)) -> range:
    """The cycles that a period of a microphone's clock may take, however far the FPGA's is off."""
    low, high = (mhz * 1_000_000 for mhz in limits.mhz)
    fewest = max(ceil(clock.highest_hz / (high * (1 - margin))), MIN_CYCLES)
    return range(fewest, floor(clock.lowest_hz / (low * (1 + margin))) + 1)


def _no_such_rate(
    plan: SensorPlan, clock: LinkClock, periods: range, decimations: range
) -> LnnError:
    name = plan.devices[0].sensor.name
    if not periods:
        return LnnError(
            f"--sensor: a clock of {clock.mhz:g} MHz cannot be divided into one that suits the "
            f"{name}. Use a board with a faster clock."
        )
    low, high = clock.hz / periods[-1] / decimations[-1], clock.hz / periods[0] / decimations[0]
    return LnnError(
        f"--rate: on this board the {name} samples at {float(low):,.0f} to {float(high):,.0f} Hz, "
        f"and cannot make {float(plan.rate):,.10g}. Record and train at another rate."
    )


class I2sReader(MicrophoneReader):
    """The timing for reading the left channel of an I2S microphone.

    Clock periods of two lengths are mixed, to make the rate exactly.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock) -> None:
        limits = plan.devices[0].sensor.part.i2s
        assert limits
        periods = _periods(limits, clock)
        if not (periods and periods[0] <= clock.hz / plan.rate / I2S_FRAME <= periods[-1]):
            raise _no_such_rate(plan, clock, periods, range(I2S_FRAME, I2S_FRAME + 1))
        super().__init__(plan, clock, limits, I2S_FRAME)
        self.places = [range(plan.readings[0].bits)]
        self.cells = 60 + 2 * self.raw_bits

    def component(self) -> wiring.Component:
        return I2s(self)


class PdmReader(MicrophoneReader):
    """The timing and the filter for a PDM microphone, on the channel of the clock's falling edge.

    The microphone samples by its clock, so that has periods of one length, and equal halves where
    it can. The rate may therefore be off by `RATE_TOLERANCE`, as that of any other part may.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock) -> None:
        limits = plan.devices[0].sensor.part.pdm
        assert limits
        periods, sample_cycles = _periods(limits, clock, MODE_MARGIN), clock.hz / plan.rate
        choices = []
        for cycles in periods:
            clocks = round(sample_cycles / cycles)
            error = abs(sample_cycles / cycles / clocks - 1) if clocks in DECIMATIONS else 1
            if error <= RATE_TOLERANCE:
                choices.append((cycles % 2, error, cycles, clocks))
        if not choices:
            raise _no_such_rate(plan, clock, periods, DECIMATIONS)
        *_, cycles, clocks = min(choices)
        plan = replace(plan, rate=clock.hz / (cycles * clocks))
        super().__init__(plan, clock, limits, clocks)
        self.decimator = decimator = pdm.Decimator(clocks, plan.rate)
        self.setup_cycles = decimator.fill * clocks * cycles
        self.start += decimator.fill + (pdm.SETTLING << decimator.mean_shift)

        # Silence is the middle count, both of the filter and of the part's file.
        (reading,) = plan.readings
        fraction, power = frexp(limits.gain * (1 << reading.bits) / decimator.swing)
        gain = (
            reading.gain * round(fraction * 2**FACTOR_BITS) * Fraction(2) ** (power - FACTOR_BITS)
        )
        silence = reading.offset + reading.gain * (1 << reading.bits - 1)
        offset = silence - gain * (1 << decimator.bits - 1)
        self.readings = [
            replace(reading, bits=decimator.bits, signed=True, gain=gain, offset=offset)
        ]
        self.places = [range(decimator.bits)]
        self.cells = 60 + (3 * decimator.order - 1) * decimator.sum_bits + 13 * decimator.bits

    def component(self) -> wiring.Component:
        return Pdm(self)


class _MicrophoneInput(wiring.Component):
    """The hardware that both kinds of microphone need: a clock, and a check for a dead line."""

    def __init__(self, reader: MicrophoneReader) -> None:
        self.reader = reader
        super().__init__(reader.members)
        self.sample = Signal.like(self.raw, reset_less=True)

    def _clock(self, m: Module) -> tuple[Value, Value, Value]:
        """Drives `sck`. Returns a pulse as it falls, and a later one with the data at that edge."""
        gain, modulus = self.reader.edges.as_integer_ratio()
        phase = Signal(signed(modulus.bit_length() + 1), init=-1)
        edge, bit = ~phase[-1], Signal()
        m.d.sync += phase.eq(phase + Mux(edge, gain - modulus, gain))
        m.d.sync += self.sck.eq(self.sck ^ edge)
        falls, heard = edge & self.sck, Signal()
        m.submodules += [FFSynchronizer(self.sd, bit), FFSynchronizer(falls, heard)]
        return falls, heard, bit

    def _check_line(self, m: Module, moves: Value, ends: Value, flat: int, fill: int) -> Value:
        """Passes a sample that `ends` only if the line `moves`, and has done so for a while.

        Returns a signal that is high until the sample `fill` of a line that has come to life ends.
        """
        moved, still = Signal(), Signal(range(flat))
        dead = ~moved & (still == flat - 1)
        age, started = Signal(range(max(self.reader.start, fill) + 1)), Signal()
        filling = Signal(init=1)
        with m.If(moves):
            m.d.sync += moved.eq(1)
        with m.If(ends):
            m.d.sync += [moved.eq(0), age.eq(Mux(dead, 0, age + 1))]
            m.d.sync += still.eq(Mux(moved, 0, still + ~dead))
            filled = ~filling | (age == fill)
            grown = Mux(self.skip_waits, filled, age == self.reader.start)
            m.d.sync += filling.eq(dead | ~filled)
            m.d.sync += started.eq(~dead & (started | grown))
        m.d.sync += [self.fresh.eq(ends & started & ~dead), self.lost.eq(ends & dead)]
        # A microphone's line is still while it starts, which does not count as a fault.
        cause = Signal(reset_less=True)
        m.d.sync += cause.eq(cause | ends & dead & started)
        m.d.comb += [self.changing.eq(ends), self.raw.eq(self.sample), self.cause.eq(cause)]
        shift_in(m, self, self.sample)
        return filling


class I2s(_MicrophoneInput):
    """The hardware that clocks an I2S microphone, and shifts in the words of its left channel."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        falls, heard, bit = self._clock(m)
        # The highest bit follows `ws` by a clock, and is heard after that one too.
        count = Signal(range(I2S_FRAME))
        m.d.sync += count.eq(count + falls)
        m.d.comb += self.ws.eq(count[-1])
        word, before = Signal(len(self.raw), reset_less=True), Signal(reset_less=True)
        with m.If(heard):
            m.d.sync += before.eq(bit)
            with m.If(count.matches(*range(2, 2 + len(word)))):
                m.d.sync += word.eq(Cat(bit, word[:-1]))
        ends = heard & (count == I2S_FRAME // 2)
        with m.If(ends):
            m.d.sync += self.sample.eq(word)
        moves = heard & count.matches(*range(3, 2 + I2S_WORD)) & (bit != before)
        self._check_line(m, moves, ends, I2S_FLAT, I2S_FILL)
        return m


class Pdm(_MicrophoneInput):
    """The hardware of a `pdm.Decimator`. Each of its steps takes a cycle."""

    reader: PdmReader

    def elaborate(self, platform: object) -> Module:
        m = Module()
        decimator = self.reader.decimator
        _, heard, bit = self._clock(m)
        lifted, ends = self._lift(m, *self._cic(m, heard, bit))
        before = Signal(reset_less=True)
        with m.If(heard):
            m.d.sync += before.eq(bit)
        filling = self._check_line(m, heard & (bit != before), ends, PDM_FLAT, decimator.fill)

        shift = decimator.mean_shift
        mean, sample = Signal(len(lifted) + shift, reset_less=True), Signal.like(self.raw)
        m.d.comb += sample.eq(lifted - mean[shift:])
        with m.If(ends):
            m.d.sync += self.sample.eq(sample)
            m.d.sync += mean.eq(Mux(filling, lifted << shift, mean + sample.as_signed()))
        return m

    def _lift(self, m: Module, level: Value, due: Value) -> tuple[Value, Value]:
        """Lifts the high tones. Returns the result, and a pulse as it is new."""
        latest, earlier = (Signal(len(level), reset_less=True) for _ in range(2))
        slope, bend = (Signal(signed(len(level) + 2), reset_less=True) for _ in range(2))
        lifted, steps = Signal(len(self.raw), reset_less=True), Signal(3)
        m.d.sync += steps.eq(Cat(due, steps))
        with m.If(due):
            m.d.sync += [latest.eq(level), earlier.eq(latest)]
        with m.If(steps[0]):
            m.d.sync += [slope.eq(latest - earlier), bend.eq(latest - earlier - slope)]
        # Written with shifts, so that synthesis takes no multiplier from the core.
        sixteenths = {3: (bend << 1) + bend, 4: bend << 2}[self.reader.decimator.order]
        m.d.sync += lifted.eq(earlier - (sixteenths >> 4))
        return lifted, steps[2]

    def _cic(self, m: Module, heard: Value, bit: Value) -> tuple[Value, Value]:
        """The CIC filter. Returns its level, and a pulse while that is valid.

        Its last integrator is cleared each sample, which stands for one comb.
        """
        decimator = self.reader.decimator

        def register(name: str) -> Signal:
            return Signal(decimator.sum_bits, reset_less=True, name=name)

        count, due = Signal(range(decimator.clocks)), Signal()
        full = count == decimator.clocks - 1
        m.d.sync += due.eq(heard & full)
        level = bit
        with m.If(heard):
            m.d.sync += count.eq(Mux(full, Const(0), count + 1))
            for _ in range(decimator.order):
                integral = register("integral")
                m.d.sync += integral.eq(integral + level)
                level = integral
        with m.If(due):
            m.d.sync += level.eq(0)
        for combs_left in reversed(range(decimator.order - 1)):
            earlier = register("earlier")
            with m.If(due):
                m.d.sync += earlier.eq(level)
            level = level - earlier
            if combs_left:
                held, later = register("comb"), Signal()
                m.d.sync += [held.eq(level), later.eq(due)]
                level, due = held, later
        return level[decimator.dropped_bits : decimator.sum_bits], due
