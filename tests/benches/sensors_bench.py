"""cocotb tests of a sensor's top level, on the parts of cocotbext-i2c and cocotbext-spi.

The parts' registers are written out here again, so that a mistake in a part's file shows.
`case.json` comes from `test_sensor_faults.py`.
"""

import json
import random
from collections import Counter
from pathlib import Path

import cocotb
import cocotb.clock
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import First, ReadOnly, Timer, with_timeout
from cocotb.types import Logic
from cocotbext.i2c import I2cDevice

# cocotbext-spi 0.5 uses two names that cocotb 2 has dropped.
cocotb.clock.BaseClock, Logic.integer = object, property(int)
from cocotbext.spi import SpiBus, SpiFrameError  # noqa: E402
from cocotbext.spi.devices.ADI import ADXL345  # noqa: E402

CASE = json.loads(Path("case.json").read_text())
CYCLE, PERIOD = CASE["cycle_ns"], CASE["period_ns"]
# In periods: from a reading to its result, and from the end of a fault to the next result.
OLDEST, RECOVERY = 1.6, 8
rng = random.Random(CASE["seed"])


def wait(ns):
    return Timer(max(round(ns), 1), "ns")


class World:
    """What a part measures. A result holds x and y, and z of the sample before."""

    def __init__(self):
        self.readings, self.times, self.numbers = [], [], {}

    def measure(self):
        """In 256ths of a g, which both parts can give exactly. No two readings are alike."""
        while (reading := tuple(rng.randrange(-512, 512) for _ in range(3)))[:2] in self.numbers:
            pass
        self.numbers[reading[:2]] = len(self.readings)
        self.readings.append(reading)
        self.times.append(get_sim_time("ns"))
        return reading


class Part:
    """It measures on a clock of its own, which is off by up to 5%."""

    frozen = False

    def start(self):
        self.world, self.speed = World(), CASE["speed"]
        self.power_up()
        cocotb.start_soon(self.measure())

    async def measure(self):
        while True:
            if self.hz() and not self.frozen:
                self.store(self.world.measure())
            await wait(1e9 / (self.hz() or 2000) / self.speed)


class Mpu6050(Part, I2cDevice):
    addr, stretch = 0x68, 0

    def __init__(self, dut):
        I2cDevice.__init__(self, dut.sda, dut.part_sda, dut.scl, dut.part_scl)
        self.log.setLevel("WARNING")
        self.identity, self.at = 0x68, 0
        self.start()

    def power_up(self):
        self.registers, self.pending = Counter({0x6B: 0x40, 0x75: self.identity}), None

    def hz(self):
        base = 1000 if 1 <= self.registers[0x1A] <= 6 else 8000
        return 0 if self.registers[0x6B] & 0x40 else base / (1 + self.registers[0x19])

    def store(self, reading):
        counts = (64 * axis >> (self.registers[0x1C] >> 3 & 3) for axis in reading)
        self.pending = b"".join(count.to_bytes(2, signed=True) for count in counts)

    def handle_start(self):
        """A burst gives one reading whole, since a new one is shown only between transfers."""
        self.addressed = False
        if self.pending:
            for at, byte in enumerate(bytes([self.registers[0x38] & 1]) + self.pending, 0x3A):
                self.registers[at] = byte
            self.pending = None

    async def handle_write(self, data):
        await self.hold_clock()
        if not self.addressed:
            self.at, self.addressed = data, True
        elif self.at == 0x6B and data & 0x80:
            self.power_up()
        else:
            if self.at not in (0x75, *range(0x3A, 0x49)):
                self.registers[self.at] = data
            self.at += 1

    async def handle_read(self):
        value, self.at = self.registers[self.at], self.at + 1
        if self.at == 0x3B:
            self.registers[0x3A] = 0
        return value

    async def hold_clock(self):
        if self.stretch:
            await wait(rng.uniform(0, self.stretch))


class Registers(dict):
    """Reading the data clears DATA_READY. Unlike in the model, some registers are read-only."""

    def __getitem__(self, at):
        if 0x32 <= at <= 0x37:
            self.update({0x30: 0})
        return self.get(at, 0)

    def __setitem__(self, at, value):
        if at not in (0x00, 0x30, *range(0x32, 0x38)):
            self.update({at: value})


class Adxl345(Part, ADXL345):
    broken_frames = 0

    def __init__(self, dut):
        ADXL345.__init__(self, SpiBus.from_prefix(dut, "part"))
        self.defaults, self.identity = dict(self._registers), 0xE5
        self.start()

    def power_up(self):
        self._registers, self.pending = Registers(self.defaults | {0: self.identity}), None

    def hz(self):
        return 3200 / 2 ** (15 - (self._registers[0x2C] & 15)) * (self._registers[0x2D] >> 3 & 1)

    def store(self, reading):
        coarse = 0 if self._registers[0x31] & 8 else self._registers[0x31] & 3
        self.pending = b"".join((n >> coarse).to_bytes(2, "little", signed=True) for n in reading)

    async def _transaction(self, frame_start, frame_end):
        async def selected():
            await frame_start
            if self.pending:
                self._registers.update({0x30: 0x80, **dict(enumerate(self.pending, 0x32))})
                self.pending = None

        try:
            await super()._transaction(selected(), frame_end)
        except SpiFrameError:
            self.broken_frames += 1


class Monitor:
    """Every result must be that of a recent reading, and follow the one before or a fault."""

    def __init__(self, dut, world):
        self.dut, self.world, self.latest, self.gap = dut, world, -1, True
        self.results = self.faults = 0
        self.wrong = []
        cocotb.start_soon(self.watch())
        cocotb.start_soon(self.watch_faults())

    async def watch_faults(self):
        while True:
            await self.dut.fault.rising_edge
            self.gap, self.faults = True, self.faults + 1
            await wait(1.5 * CYCLE)
            assert not self.dut.valid.value, "a result is shown during a fault"

    async def watch(self):
        while True:
            await self.dut.done.rising_edge
            await ReadOnly()
            if self.dut.valid.value and (problem := self.judge(int(self.dut.result.value))):
                self.wrong.append(f"{problem}, at {get_sim_time('ns')} ns")

    def judge(self, word):
        x, y, z = ((word >> 10 * k & 1023) - 512 for k in range(3))
        world, before, gap = self.world, self.latest, self.gap
        self.results, self.gap = self.results + 1, False
        if (number := world.numbers.get((x, y))) is None:
            return "a reading that never was"
        self.latest = number
        if number <= before or get_sim_time("ns") - world.times[number] > OLDEST * PERIOD:
            return "a stale reading"
        if not gap and number != before + 1:
            return "a sample lost in silence"
        if z != world.readings[number if gap else before][2]:
            return "a wrong window"
        return ""

    async def more(self, count):
        target = self.results + count
        while self.results < target:
            await self.dut.done.falling_edge


async def start(dut):
    dut.rst.value, dut.skip_waits.value, dut.force_low.value, dut.force_high.value = 1, 1, 0, 0
    Clock(dut.clk, CYCLE, "ns", impl="gpi").start(start_high=False)
    await wait(4 * CYCLE)
    part = (Mpu6050 if CASE["bus"] == "i2c" else Adxl345)(dut)
    await wait(4 * CYCLE)
    dut.rst.value = 0
    monitor = Monitor(dut, part.world)
    await recovery(monitor)
    return part, monitor


def recovery(monitor):
    return with_timeout(monitor.more(2), (RECOVERY + 1) * PERIOD, "ns")


async def during(owner, name, value, ns):
    before = getattr(owner, name)
    setattr(owner, name, value)
    await wait(ns)
    setattr(owner, name, before)


def faults(dut, part, monitor):
    """Each fault by its name. Those that last must raise `fault`."""

    async def lasting(fault):
        """Nothing is shown once it has been noticed."""
        task = cocotb.start_soon(fault)
        await wait(2.5 * PERIOD)
        assert dut.fault.value, "a fault is not shown"
        await First(dut.fault.falling_edge, task.complete)
        assert dut.fault.value, "a fault is forgotten"

    def long():
        return rng.uniform(2.6, 3.5) * PERIOD

    def brief():
        return CYCLE * 10 ** rng.uniform(0, 3)

    async def force(wires, line, ns):
        wires.value = 1 << line
        await wait(ns)
        wires.value = 0

    async def power_loss():
        """And another, during the set-up that follows."""
        part.power_up()
        await First(dut.fault.rising_edge, wait(2 * PERIOD))
        await wait(rng.uniform(0, PERIOD))
        part.power_up()

    async def impostor(ns):
        right, part.identity = part.identity, 0x78
        part.power_up()
        await wait(ns)
        part.identity = right
        part.power_up()

    async def missing(ns):
        await force(dut.force_high, 0, ns)
        part.power_up()

    async def swap():
        await recovery(monitor)  # No part is swapped in the moment after it was asked its name.
        await lasting(impostor(2 * long()))

    found = {
        "missing": lambda: lasting(missing(long())),
        "identity": swap,
        "frozen": lambda: lasting(during(part, "frozen", True, long())),
        "power loss": power_loss,
        "data stuck": lambda: lasting(force(dut.force_low, 0, long())),
        "clock stuck": lambda: lasting(force(dut.force_low, 1, long())),
        "data low": lambda: force(dut.force_low, 0, brief()),
        "data open": lambda: force(dut.force_high, 0, brief()),
        "clock low": lambda: force(dut.force_low, 1, brief()),
    }
    if CASE["bus"] == "i2c":
        found["nack"] = lambda: during(part, "addr", 0, 30 * brief() ** 0.5 * CYCLE**0.5)
        found["stretch"] = lambda: during(part, "stretch", PERIOD / 2, PERIOD)
    else:
        found["command low"] = lambda: force(dut.force_low, 2, brief())
        found["command high"] = lambda: force(dut.force_high, 2, brief())
    return found


@cocotb.test()
async def undisturbed(dut):
    """A part that stretches the clock a little costs no sample."""
    part, monitor = await start(dut)
    part.stretch, monitor.faults = 12 * CYCLE, 0
    await with_timeout(monitor.more(8), 9 * PERIOD, "ns")
    assert (monitor.wrong, monitor.faults, getattr(part, "broken_frames", 0)) == ([], 0, 0)


@cocotb.test()
async def disturbed(dut):
    """Each fault starts while the bus is busy, and some strike again during the recovery."""
    part, monitor = await start(dut)
    kinds, blamed = faults(dut, part, monitor), []
    for number in range(CASE["faults"]):
        await First(dut.busy.value_change, wait(PERIOD))
        await wait(rng.uniform(0, CASE["busy_ns"]))
        cocotb.log.info(kind := list(kinds)[number % len(kinds)])
        await kinds[kind]()
        if rng.random() < 0.8 or number == CASE["faults"] - 1:
            await recovery(monitor)
        blamed += [f"{kind}: {problem}" for problem in monitor.wrong[len(blamed) :]]
    print(f"{CASE['faults']} faults, {monitor.faults} shown, {monitor.results} results", blamed)
    assert not blamed
