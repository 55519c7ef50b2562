# amaranth: UnusedElaboratable=no
"""Drives I2C or SPI from a program in block RAM, which has a word for each bit on the bus."""

from fractions import Fraction
from itertools import accumulate
from math import ceil, floor

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import LinkClock, Wire
from lnn_hw.hdl.links.reader import BUS_WIRES, READY_WIRE, SensorReader, shift_in
from lnn_hw.sensors.assembler import assemble
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import ConfiguredPart, SensorPlan
from lnn_hw.sensors.program import CHECKS, BusOp, spi_mode

MICROSECOND = Fraction(1, 1_000_000)
# By the bus's kHz: a quarter of a bit, which meets each least time of I2C, and the rise time.
I2C_TIMES = {400: (Fraction("0.65"), Fraction("0.3")), 100: (Fraction("4.7"), Fraction(1))}
# In periods: the longest poll, and the time without a sample after which all starts again, where
# the FPGA sets the pace.
LONGEST_POLL, DEADLINE = Fraction(3, 20), Fraction(12, 5)
# Where a pause is too coarse to fit, a wait of up to this many bits is spelt out.
MOST_RESTS = 512
# A divided clock must make the rate to within this share.
RATE_ERROR = Fraction(1, 1000)
# A frame's CRC is x^16 + x^12 + x^5 + 1, from all ones.
FRAME_POLYNOMIAL = 0x1021
# The causes of faults. An odd code is twice the `index` of a word whose bit was wrong, plus 1.
CAUSES = {
    Fault.MISSED_READING: 2,
    Fault.NO_READING: 4,
    Fault.CLOCK_HELD_LOW: 6,
    Fault.DATA_HELD_LOW: 8,
    Fault.BAD_CHECKSUM: 10,
}


class BusReader(SensorReader):
    """The program and the timing for reading parts over I2C or SPI, on one clock.

    It reads the data twice where there is the time.
    """

    def __init__(self, plan: SensorPlan, clock: LinkClock) -> None:
        self.plan, self.clock, self.readings = plan, clock, plan.readings
        parts = [device.sensor.part for device in plan.devices]
        self.i2c, self.wires = plan.bus == "i2c", dict(BUS_WIRES[plan.bus])
        self.framed = parts[0].frame is not None
        if self.framed:
            self.wires["ready"] = READY_WIRE
        if self.i2c:
            quarter, rise = I2C_TIMES[min(part.i2c.khz for part in parts if part.i2c)]
            self.quarter = ceil(quarter * MICROSECOND * clock.highest_hz)
            # The clock is seen to be high two cycles after it has risen.
            self.word = 4 * self.quarter + 2 + floor(rise * MICROSECOND * clock.highest_hz)
        else:
            mhz = min(part.spi.mhz for part in parts if part.spi)
            self.quarter = ceil(clock.highest_hz * MICROSECOND / mhz / 4)
            self.word = 4 * self.quarter
            self.selects = ["cs", *(f"cs_{k + 2}" for k in range(len(parts) - 1))]
            for k, name in enumerate(self.selects[1:]):
                self.wires[name] = Wire(f"selects.{k}", "output", invert=True)

        self.period = round(clock.hz / plan.rate)
        self.shortest, self.longest = self._periods(plan.devices[0])
        # The gap between two samples that tells a missed reading from a slow part.
        self.gap_limit = (self.longest + 2 * self.shortest) / 2
        for twice, rests in ((True, 0), (True, MOST_RESTS), (False, 0)):
            drift = 1 - self.shortest
            self.program = assemble(plan, clock.highest_hz, self.word, twice, drift, rests)
            if (fastest := self._fastest()) >= plan.rate:
                break
        self._check(fastest)
        for device in plan.devices:
            self._check_bus_clock(device)
        self.unchecked = not twice and any(part.reread for part in parts)
        self._set_times()
        self.setup_cycles = len(self.program.words) * self.word
        self.lines_low = self._lines_low() if self.i2c else 0.0

        starts = [0, *accumulate(self.program.segments)]
        self.places = [
            [
                starts[segment] + k
                for segment, k in self.program.places[reading.device, reading.field]
            ]
            for reading in plan.readings
        ]
        self.identities = self.program.identities
        self.causes = {code: (fault, 0) for fault, code in CAUSES.items()}
        for index in range(len(CHECKS) * len(parts)):
            self.causes[2 * index + 1] = CHECKS[index % len(CHECKS)], index // len(CHECKS)
        highest = max(word.index for word in self.program.words)
        self.layout = data.StructLayout({"op": 4, "level": 1, "index": range(highest + 1)})
        size = self.layout.size
        self.rams = min(
            ceil(len(self.program.words) * bits / 4096) * ceil(size / bits)
            for bits in (2, 4, 8, 16)
        )
        self.cells = 95 + self.raw_bits + 3 * self.period.bit_length()
        if self.framed:
            self.cells += 25

    def _periods(self, device: ConfiguredPart) -> tuple[Fraction, Fraction]:
        """A part's shortest and longest period by the FPGA's clock, in usual periods."""
        tolerance, clock = device.sensor.part.tolerance, self.clock
        shortest = (1 - tolerance) * clock.lowest_hz / clock.hz
        return shortest, (1 + tolerance) * clock.highest_hz / clock.hz

    def _fastest(self) -> Fraction:
        """The highest rate that leaves the bus enough time."""
        program, hz, word = self.program, self.clock.hz, self.word
        poll, read = program.poll_words * word / hz, (program.read_words * word + 3) / hz
        needs = [read + program.waiting]
        if self.plan.self_paced:
            longest_poll = min(LONGEST_POLL, self.gap_limit - self.longest)
            needs = [(2 * poll + needs[0]) / self.shortest, poll / longest_poll]
        for device, words in program.windows:
            period, window = 1 / Fraction(device.hz or 1), words * word / hz
            shortest, longest = self._periods(device)
            # It must hold still while it is read twice, and be ready again by the next sample.
            if window > period * shortest:
                return Fraction(0)
            needs.append(period * longest + window + poll)
        return 1 / max(needs)

    def _check(self, fastest: Fraction) -> None:
        plan = self.plan
        if fastest < plan.rate:
            names = [device.sensor.name for device in plan.devices]
            spi = self.i2c and all(device.sensor.part.spi for device in plan.devices)
            raise LnnError(
                f"--rate: over {plan.bus.upper()}, the {' and '.join(names)} can give "
                f"{len(plan.readings)} readings at most {float(fastest):.0f} times a second. Ask "
                f"for fewer{f', or use --sensor {names[0]}:spi' if spi else ''}."
            )
        inexact = abs(self.period * plan.rate / self.clock.hz - 1) > RATE_ERROR
        if inexact and self.clock.divisor > 1 and not plan.self_paced:
            raise LnnError(f"A clock of {self.clock.mhz:g} MHz cannot make this rate.")

    def _check_bus_clock(self, device: ConfiguredPart) -> None:
        """Some parts time out, droop or miss readings if their bus is too slow."""
        name, part, bus = device.sensor.name, device.sensor.part, self.plan.bus
        least = getattr(part, bus).least_khz
        least = max([least, *(rate.least_khz for rate in part.rates if rate.hz == device.hz)])
        khz = self.clock.lowest_hz / self.word / 1000
        if khz < least:
            remedy = f"--sensor {name}:spi" if self.i2c and part.spi else "a faster board"
            raise LnnError(
                f"--sensor: at {float(self.plan.rate):,.10g} Hz the {name} needs a bus clock of "
                f"{float(least):,g} kHz, and {bus.upper()} reaches {float(khz):,.0f} kHz on this "
                f"board. Use {remedy}."
            )

    def _lines_low(self) -> float:
        """How many of SCL and SDA are low, as a mean. Half of the part's bits are taken to be 0."""
        program = self.program
        bits = [word for word in program.words[program.targets[0] :] if word.op <= BusOp.EDGE]
        ones = sum(word.level if word.op in (BusOp.SEND, BusOp.EXPECT) else 0.5 for word in bits)
        while_busy = 2 * self.quarter / self.word + 1 - ones / len(bits)
        busy_cycles = len(bits) * self.word + program.polling * self.clock.hz
        if self.plan.self_paced:
            busy_cycles += self.period - self.wake
        return while_busy * min(float(busy_cycles / self.period), 1)

    def _set_times(self) -> None:
        program, word, period = self.program, self.word, self.period
        first = [bus_word.op for bus_word in program.words].index(BusOp.KEEP, program.targets[0])
        if self.plan.self_paced:
            # A sample is the only new one if it is read this soon after a poll that found none.
            self.age_limit = floor(self.shortest * period)
            self.wake = self.age_limit - program.poll_words * word
            self.deadline = ceil(self.gap_limit * period)
            self.spacing, self.rate = self.wake, float(self.plan.rate)
        else:
            self.deadline = ceil(DEADLINE * period)
            # Waits for conversions vary, and so do the times of their results.
            jitter = ceil(program.waiting * self.clock.hz / 4)
            self.spacing, self.rate = period - jitter, float(self.clock.hz / period)
        later = ceil(program.waiting * self.clock.hz) if len(program.segments) > 1 else 0
        self.hold = max(self.spacing - (len(program.words) - first) * word - later, 0)

    def component(self) -> wiring.Component:
        return BusSequencer(self)


def _reached(count: Signal, cycles: int) -> Value:
    """True when a count from 0 first gets to `cycles`, and at times after that."""
    return count & cycles == cycles


class BusSequencer(wiring.Component):
    """The hardware that runs a `BusProgram` on the pins of I2C or SPI.

    A word takes four steps: the clock falls, the data change, the clock rises, and the bit is
    sampled.
    """

    def __init__(self, reader: BusReader) -> None:
        self.reader = reader
        super().__init__(reader.members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reader, program = self.reader, self.reader.program
        init = [vars(word) | {"op": int(word.op)} for word in program.words]
        m.submodules.program = memory = Memory(
            shape=reader.layout, depth=len(init), init=init, attrs={"rom_style": "block"}
        )
        port = memory.read_port()
        word = port.data

        def doing(*ops: BusOp) -> Value:
            return word.op.matches(*map(int, ops))

        # After a failure the program's first word is loaded, and `pc` then points to the next.
        failed, loading, waiting, stale = Signal(init=1), Signal(), Signal(), Signal(init=1)
        pc, phase = Signal(range(len(init) + 1), reset_less=True), Signal(2, reset_less=True)
        running, tick = ~(failed | loading | waiting & (phase == 3)), Signal()
        count = Signal(range(reader.quarter), reset_less=True)
        m.d.comb += tick.eq(running & _reached(count, reader.quarter - 1))
        m.d.sync += [count.eq(Mux(running & ~tick, count + 1, 0)), loading.eq(failed)]
        steps = [tick & (phase == k) for k in range(4)]
        ends = steps[3]
        heard, stretched = (self._i2c if reader.i2c else self._spi)(m, word, steps)

        differs, unlike = Signal(reset_less=True), heard != word.level
        jumps = doing(BusOp.OFFER) | doing(BusOp.REPEAT) & (differs == word.level)
        m.d.comb += [port.addr.eq(pc), port.en.eq(ends | loading)]
        with m.If(failed):
            m.d.sync += [pc.eq(0), phase.eq(0)]
        with m.Else():
            m.d.sync += phase.eq(phase + tick)
            with m.If(steps[1] & jumps):
                m.d.sync += pc.eq(Array(Const(target) for target in program.targets)[word.index])
            with m.Elif(port.en):
                m.d.sync += pc.eq(pc + 1)

        segments = [Signal(bits, reset_less=True, name="segment") for bits in program.segments]
        m.d.comb += [
            self.raw.eq(Cat(segments)),
            self.changing.eq(ends & doing(BusOp.KEEP, BusOp.COMPARE)),
        ]
        for index, segment in enumerate(segments):
            with m.If(self.changing & (word.index == index if len(segments) > 1 else 1)):
                m.d.sync += segment.eq(Cat(heard, segment[:-1]))
        shift_in(m, self, Cat(segments))
        earlier = Array(segment[-1] for segment in segments)[word.index if len(segments) > 1 else 0]
        with m.If(ends):
            with m.If(doing(BusOp.REPEAT, BusOp.DROP, BusOp.LAP, BusOp.SLEEP)):
                m.d.sync += differs.eq(0)
            with m.If(
                doing(BusOp.POLL, BusOp.PACE) & unlike | doing(BusOp.COMPARE) & (heard != earlier)
            ):
                m.d.sync += differs.eq(1)

        watchdog = Signal(max(reader.deadline, program.pause).bit_length(), reset_less=True)
        pausing = doing(BusOp.PAUSE)
        lap = failed | ends & doing(BusOp.LAP, BusOp.PAUSE, BusOp.OFFER)
        m.d.sync += watchdog.eq(Mux(lap, 0, watchdog + 1))
        paused = _reached(watchdog, program.pause) | self.skip_waits
        if program.identities:
            paused = Mux(word.level, paused, ~self.reporting)
            m.d.sync += self.identifying.eq(ends & pausing & ~word.level)
        checked = doing(BusOp.EXPECT, BusOp.SEND) if reader.i2c else doing(BusOp.EXPECT)
        overdue = _reached(watchdog, reader.deadline) & ~pausing & ~loading
        damaged = self._damaged(m, word, ends, heard) if reader.framed else Const(0)
        fails = ~failed & (ends & checked & unlike | overdue | damaged)
        m.d.sync += failed.eq(fails)

        asleep = doing(BusOp.SLEEP)
        if reader.plan.self_paced:
            awake, missed = self._follow(m, ends & doing(BusOp.PACE) & ~heard, stale)
        else:
            awake, missed = self._lead(m, asleep & (phase == 3), ends & asleep, stale)
        with m.If(failed | ends & doing(BusOp.DROP) & differs):
            m.d.sync += stale.eq(1)
        m.d.comb += waiting.eq(stretched | pausing & ~paused | asleep & ~awake)
        offers = ends & doing(BusOp.OFFER)
        m.d.sync += [self.fresh.eq(offers & ~stale), self.lost.eq(offers & stale | failed | missed)]

        # The first sample after a set-up may be dropped as late, which does not count as a fault.
        cause, healthy = Signal.like(self.cause, reset_less=True), Signal()
        m.d.comb += self.cause.eq(cause)
        m.d.sync += healthy.eq(self.fresh | healthy & ~failed)
        with m.If(fails & overdue):
            m.d.sync += cause.eq(
                Mux(stretched, CAUSES[Fault.CLOCK_HELD_LOW], CAUSES[Fault.NO_READING])
            )
        with m.Elif(damaged):
            m.d.sync += cause.eq(CAUSES[Fault.BAD_CHECKSUM])
        with m.Elif(fails):
            expected = word.op[1]  # Of the two operations that can fail, only EXPECT has this bit.
            m.d.sync += cause.eq(Mux(expected, Cat(1, word.index), CAUSES[Fault.DATA_HELD_LOW]))
        with m.Elif(self.lost & healthy):
            m.d.sync += cause.eq(CAUSES[Fault.MISSED_READING])
        return m

    def _damaged(self, m: Module, word: data.View, ends: Value, heard: Value) -> Value:
        """A pulse after a frame whose bits, with their CRC, leave a remainder."""
        crc, wrong = Signal(16, reset_less=True), Signal(reset_less=True)
        with m.If(word.op == BusOp.SELECT):
            m.d.sync += crc.eq(-1)
        with m.Elif(ends & ~word.op[3]):
            m.d.sync += crc.eq(crc << 1 ^ Mux(crc[-1] ^ heard, FRAME_POLYNOMIAL, 0))
        m.d.sync += wrong.eq(crc.any() & (word.op == BusOp.DROP))
        return ends & wrong

    def _follow(self, m: Module, none_new: Value, stale: Signal) -> tuple[Value, Value]:
        """Follows a part that sets the pace, by timing the last poll that found no new reading.

        Like `_lead`, it returns whether to wake, and a pulse for a missed sample, which here stays
        low.
        """
        reader = self.reader
        age, awake = Signal(range(reader.age_limit + 1), reset_less=True), Signal(init=1)
        m.d.sync += [
            age.eq(Mux(none_new, 0, age + 1)),
            awake.eq(~none_new & (awake | _reached(age, reader.wake))),
            stale.eq(~none_new & (stale | _reached(age, reader.age_limit))),
        ]
        return awake, Const(0)

    def _lead(self, m: Module, idle: Value, wakes: Value, stale: Signal) -> tuple[Value, Value]:
        """Starts a sample each period. One that is not over by the next is lost."""
        age, awake = Signal(range(self.reader.period), reset_less=True), Signal()
        due = _reached(age, self.reader.period - 1)
        m.d.sync += [age.eq(Mux(due, 0, age + 1)), awake.eq((awake | due & idle) & ~wakes)]
        with m.If(wakes):
            m.d.sync += stale.eq(0)
        with m.If(due & ~idle):
            m.d.sync += stale.eq(1)
        return awake, due & ~idle

    def _i2c(self, m: Module, word: data.View, steps: list[Value]) -> tuple[Value, Value]:
        """Drives the pins. Returns the data line, and whether a part is holding the clock."""
        scl, sda, clocked = Signal(), Signal(), ~word.op[3]
        m.submodules += [FFSynchronizer(self.scl, scl), FFSynchronizer(self.sda, sda)]
        edge = word.op == BusOp.EDGE
        with m.If(steps[0] | steps[2]):
            m.d.sync += self.scl_low.eq(steps[0] & clocked)
        with m.If(steps[1]):
            m.d.sync += self.sda_low.eq((edge | (word.op == BusOp.SEND)) & ~word.level)
        with m.If(steps[3] & edge):
            m.d.sync += self.sda_low.eq(word.level)
        return sda, clocked & ~scl

    def _spi(self, m: Module, word: data.View, steps: list[Value]) -> tuple[Value, Value]:
        polarity, late = divmod(spi_mode(self.reader.plan), 2)
        clocked, selecting = ~word.op[3], word.op == BusOp.SELECT
        heard, high = Signal(reset_less=True), Signal(init=late)
        chosen = Signal(range(len(self.reader.selects)), reset_less=True)
        # The part changes its output by our own clock, so one flip-flop is enough.
        m.d.sync += heard.eq(self.cipo)
        sent = word.level
        if self.reader.framed:
            ready, polling = Signal(), word.op == BusOp.PACE
            m.submodules += FFSynchronizer(self.ready, ready)
            with m.If(polling):
                m.d.sync += heard.eq(ready)
            # It takes a command in every frame, so it gets zeros while it is read.
            clocked, sent = clocked & ~polling, word.level & (word.op == BusOp.SEND)
        m.d.comb += self.sck.eq(high ^ (polarity ^ late))
        with m.If(steps[0]):
            m.d.sync += high.eq(~clocked & late)
            with m.If(selecting):
                m.d.sync += chosen.eq(word.index)
        with m.If(steps[1]):
            m.d.sync += self.copi.eq(sent)
            for index, name in enumerate(self.reader.selects):
                m.d.sync += getattr(self, name).eq((clocked | selecting) & (chosen == index))
        with m.If(steps[2] & clocked):
            m.d.sync += high.eq(1)
        return heard, Const(0)
