"""Parts that behave at their pins as their files say, to try a netlist with.

They show that a design does what the file asks for, and not that the file is right.
"""

from binascii import crc_hqx
from collections.abc import Callable, Generator, Iterator, Sequence
from fractions import Fraction
from itertools import count, repeat
from typing import Protocol

from lnn_hw.sensors.description import Expect, Write
from lnn_hw.sensors.matching import SensorPlan
from lnn_hw.sensors.pdm import Decimator
from lnn_hw.sensors.program import FRAME_WORD, spi_mode

# Gives the level that a part drives for each bit, and is sent the level that the bit had.
Transfer = Generator[int, int, None]
NEVER = 1 << 62


class Pins(Protocol):
    """The ports of a simulated design, by name, and the clock `cycles` that have passed."""

    @property
    def cycles(self) -> int: ...
    def __getitem__(self, port: str) -> int: ...
    def __setitem__(self, port: str, value: int) -> None: ...


class Emulator:
    """A model of some sensors at their pins, which a simulation of the design drives.

    `counts` gives the unsigned count of each reading for a sample's number. `react` must be called
    whenever a port in `watched` has changed, and in the cycle `wakes`. `served` is the number of
    the latest sample that has been read.
    """

    watched: tuple[str, ...]
    wakes = NEVER

    def __init__(
        self, pins: Pins, plan: SensorPlan, hz: Fraction, counts: Callable[[int], Sequence[int]]
    ) -> None:
        self.pins, self.plan, self.hz, self.counts, self.served = pins, plan, hz, counts, -1

    def react(self) -> None:
        raise NotImplementedError


class _Registers:
    """The registers of one part on a bus. A new sample comes each period from `bus.epoch`."""

    def __init__(self, bus: "_Bus", index: int) -> None:
        self.bus, self.index, self.device = bus, index, bus.plan.devices[index]
        self.part, self.pointer = self.device.sensor.part, 0
        self.written: dict[int, int] = {}
        # What the set-up expects of a register, by what it has last written there.
        self.known: dict[tuple[int, int | None], int] = {}
        latest: dict[int, int] = {}
        for step in (*self.part.setup, *self.part.trigger):
            if isinstance(step, Write):
                latest[step.at] = step.write | self.device.bits.get(step.at, 0)
            elif isinstance(step, Expect):
                self.known[step.at, latest.get(step.at)] = step.expect
        paces = index == 0 and self.part.free_running
        self.period = bus.period if paces else round(bus.hz / (self.device.hz or bus.hz))
        self.ready_from = 0

    def write(self, data: Sequence[int]) -> None:
        self.pointer = data[0]
        if len(data) == 1 + self.part.register_bytes:
            self.written[data[0]] = int.from_bytes(data[1:])
            if self.part.trigger:
                self.ready_from = self.bus.now + self.period

    def fields(self) -> dict[str, int]:
        """The present count of each field that is read, as the part gives it."""
        bus, number = self.bus, self.bus.now // self.bus.period
        counts = {}
        for reading, value in zip(bus.plan.readings, bus.counts(number), strict=True):
            if reading.device == self.index and self._selected(reading.field):
                quantity = self.part.quantity(reading.field)
                value ^= reading.signed << reading.bits - 1
                counts[reading.field] = value << quantity.shift + quantity.bits - reading.bits
        return counts

    def _selected(self, field: str) -> bool:
        others = [channel.set for channel in self.part.fields.values()]
        return all(
            self.written.get(at, 0) & other[at]
            == self.part.fields[field].set.get(at, 0) & other[at]
            for other in others
            for at in other
        )

    def note_reading(self) -> None:
        if self.index == 0:
            self.bus.served = self.bus.now // self.bus.period

    def read(self, start: int) -> Iterator[Transfer]:
        """The transfer of each byte from a register on."""
        part, size = self.part, self.part.register_bytes
        data: dict[int, int] = {}
        for name, value in self.fields().items():
            quantity = part.quantity(name)
            raw = value.to_bytes(quantity.size, quantity.order)
            data |= dict(enumerate(raw, part.fields[name].at * size))
        ready, is_ready = part.ready, self.bus.now >= self.ready_from
        masks = [
            ready.mask if ready else 0,
            *(measured.ready for measured in part.quantities.values()),
        ]
        for at in count(start):
            value = self.known.get((at, self.written.get(at)), self.written.get(at, 0))
            if polled := ready is not None and at == ready.at:
                for mask in masks:
                    value = value | mask if is_ready else value & ~mask
            has_data = at * size in data
            clears = has_data if ready and ready.stays else polled
            is_reading = has_data and (is_ready or not polled)
            effects = is_reading, clears and part.free_running and is_ready
            for place, byte in enumerate(value.to_bytes(size), at * size):
                yield self._byte(byte | data.get(place, 0), *effects)
                effects = False, False

    def _byte(self, value: int, is_reading: bool, clears_flag: bool) -> Transfer:
        """Sends one byte.

        It counts as read only once a bit is clocked, since SPI offers a bit after every byte.
        """
        yield value >> 7
        if is_reading:
            self.note_reading()
        if clears_flag:
            self.ready_from = (self.bus.now // self.period + 1) * self.period
        yield from _sent(value, 7)


def _received(bits: int, levels: Sequence[int] = ()) -> Generator[int, int, int]:
    value = 0
    for level in levels or repeat(1, bits):
        value = value << 1 | (yield level)
    return value


def _sent(value: int, bits: int = 8) -> Transfer:
    for place in reversed(range(bits)):
        yield value >> place & 1


def _silence() -> Transfer:
    while True:
        yield 1


class _Bus(Emulator):
    """A bus with emulated parts on it, and the transfer that is under way."""

    def __init__(
        self, pins: Pins, plan: SensorPlan, hz: Fraction, counts: Callable[[int], Sequence[int]]
    ) -> None:
        super().__init__(pins, plan, hz, counts)
        self.epoch, self.period = pins.cycles, round(hz / plan.rate)
        self.parts = [_Registers(self, index) for index in range(len(plan.devices))]
        self.clock = self.level = 1
        self.begin(_silence())

    @property
    def now(self) -> int:
        return self.pins.cycles - self.epoch

    def begin(self, transfer: Transfer) -> None:
        self.transfer, self.next_level = transfer, next(transfer)


class I2cBus(_Bus):
    """An I2C bus with emulated parts on it."""

    watched = "scl_low", "sda_low"
    line = 1

    def react(self) -> None:
        pins = self.pins
        clock = 1 - pins["scl_low"]
        if self.clock > clock:
            self.level = self.next_level
        line = self.level & 1 - pins["sda_low"]
        if self.clock < clock:
            self.next_level = self.transfer.send(line)
        elif clock and line != self.line:
            self.begin(_silence() if line else self._transfer())
        pins["scl"], pins["sda"] = self.clock, self.line = clock, line

    def _transfer(self) -> Transfer:
        address, reading = divmod((yield from _received(8)), 2)
        for part in (candidate for candidate in self.parts if candidate.device.address == address):
            i2c, data = part.part.i2c, []
            assert i2c
            yield 0
            while not reading:
                data.append((yield from _received(8)))
                part.write([data[0] & ~i2c.burst, *data[1:]])
                yield 0
            for byte in part.read(part.pointer if i2c.pointer else 0):
                yield from byte
                if (yield 1):
                    break
        yield from _silence()


class SpiBus(_Bus):
    """An SPI bus with emulated parts on it, each with its own select."""

    def __init__(
        self, pins: Pins, plan: SensorPlan, hz: Fraction, counts: Callable[[int], Sequence[int]]
    ) -> None:
        super().__init__(pins, plan, hz, counts)
        self.selects = ["cs", *(f"cs_{k + 1}" for k in range(1, len(self.parts)))]
        self.watched, self.chosen = ("sck", *self.selects), -1
        self.inverted = spi_mode(plan) in (1, 2)

    def react(self) -> None:
        pins = self.pins
        clock = pins["sck"] ^ self.inverted
        chosen = next((k for k, name in enumerate(self.selects) if pins[name]), -1)
        if chosen != self.chosen:
            self.begin(_silence() if chosen < 0 else self._transfer(self.parts[chosen]))
        if self.clock < clock:
            self.next_level = self.transfer.send(pins["copi"])
        else:
            pins["cipo"] = self.next_level
        self.clock, self.chosen = clock, chosen

    def _transfer(self, registers: _Registers) -> Transfer:
        part, spi = registers.part, registers.part.spi
        assert spi
        commands = {name: part.fields[name].command for name in registers.device.fields}
        if (pattern := next(iter(commands.values()))) is not None:
            heard = yield from _received(len(pattern), [int(symbol != "L") for symbol in pattern])
            for name, command in commands.items():
                asked = zip(command or "", f"{heard:0{len(pattern)}b}", strict=False)
                if all(want == got for want, got in asked if want in "01"):
                    registers.note_reading()
                    quantity = part.quantity(name)
                    yield from _sent(registers.fields()[name], quantity.bits + quantity.shift)
                    break
        else:
            first = yield from _received(8)
            data = [first & ~(spi.read | spi.write | spi.burst)]
            while first & (spi.read | spi.write) != spi.read:
                data.append((yield from _received(8)))
                registers.write(data)
            for byte in registers.read(data[0]):
                yield from byte
        yield from _silence()


class FramedSpiBus(SpiBus):
    """An SPI bus with one part that has a `frame`.

    The part's ready pin is true from each new sample until that is read.
    """

    def __init__(
        self, pins: Pins, plan: SensorPlan, hz: Fraction, counts: Callable[[int], Sequence[int]]
    ) -> None:
        super().__init__(pins, plan, hz, counts)
        self.asked: int | None = None
        self.wakes = self.epoch + self.period

    def react(self) -> None:
        super().react()
        number = self.now // self.period
        self.pins["ready"], self.wakes = (
            self.served < number,
            self.epoch + self.period * (number + 1),
        )

    def _transfer(self, registers: _Registers) -> Transfer:
        part, number = registers.part, self.now // self.period
        frame, spi = part.frame, part.spi
        assert frame
        assert spi
        # Like a real one, it shows a reset until it has been set up.
        answer = frame.status if registers.written else frame.status ^ frame.mask
        if (at := self.asked) is not None:
            written = registers.written.get(at)
            answer = registers.known.get((at, written), written or 0)
        words = [answer << 8, *[0] * frame.channels]
        for name, value in registers.fields().items():
            words[1 + part.fields[name].word] = value << FRAME_WORD - part.quantity(name).bits
        words.append(crc_hqx(b"".join(word.to_bytes(3) for word in words), 0xFFFF) << 8)
        heard = []
        for word in words:
            levels = [word >> k & 1 for k in reversed(range(FRAME_WORD))]
            heard.append((yield from _received(FRAME_WORD, levels)) >> 8)
            opcode, at = heard[0] >> 8 & 0xE0, heard[0] >> 7 & 0x3F
            self.asked = at if opcode == spi.read else None
            if opcode == spi.write and len(heard) == 2:
                registers.written[at] = heard[1]
        self.served = number
        yield from _silence()


class I2sMicrophone(Emulator):
    """An emulated I2S microphone on the left channel.

    The bits below those that are read hold a pattern, as noise would.
    """

    watched = ("sck",)
    clock = select = place = word = 0

    def react(self) -> None:
        pins, (reading,) = self.pins, self.plan.readings
        if self.clock > (clock := pins["sck"]):
            select = pins["ws"]
            if select > self.select:
                self.served += 1
            self.place, self.select = 0 if select < self.select else self.place + 1, select
            if self.place == 1:
                value = self.counts(self.served + 1)[0] ^ reading.signed << reading.bits - 1
                self.word = value << 24 - reading.bits | 0x555555 >> reading.bits
            pins["sd"] = self.word >> 24 - self.place & 1 if 1 <= self.place <= 24 else 1
        self.clock = clock


class EmulatedPdmMicrophone(Emulator):
    """A sigma-delta modulator of the second order, which keeps the `bits` that it has sent.

    A count is the sound as a file would hold it, and lasts for `clocks` bits. The modulator has the
    part's sensitivity and an offset, and stays off the ends of its scale, where it is unstable.
    """

    watched = ("sck",)
    clock = 0
    # As shares of its full scale. The offset is the one in the T3903's data sheet.
    OFFSET, LOUDEST = 0.03, 0.75

    def __init__(
        self,
        pins: Pins,
        plan: SensorPlan,
        hz: Fraction,
        counts: Callable[[int], Sequence[int]],
        clocks: int,
    ) -> None:
        super().__init__(pins, plan, hz, counts)
        microphone = plan.devices[0].sensor.part.pdm
        assert microphone
        self.clocks, self.gain, self.bits = clocks, microphone.gain, list[int]()
        self.silence, self.errors = 1 << plan.readings[0].bits - 1, (0.0, 0.0)

    def react(self) -> None:
        if self.clock < (clock := self.pins["sck"]):
            self.served = (len(self.bits) + 1) // self.clocks - 1
            sound = self.counts(len(self.bits) // self.clocks)[0] / self.silence - 1
            level = min(max(sound / self.gain + self.OFFSET, -self.LOUDEST), self.LOUDEST)
            wanted = level + 2 * self.errors[0] - self.errors[1]
            self.pins["sd"] = bit = int(wanted >= 0)
            self.errors = wanted - (2 * bit - 1), self.errors[0]
            self.bits.append(bit)
        self.clock = clock

    def samples(self) -> list[int]:
        """The unsigned counts that the FPGA's filter should make of the bits so far."""
        decimator = Decimator(self.clocks, self.plan.rate)
        return [sample + (1 << decimator.bits - 1) for sample in decimator.samples(self.bits)]
