"""Compiles a `SensorPlan` into the `BusProgram` that sets up its parts and reads them."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

from lnn_hw.errors import LnnError
from lnn_hw.sensors.description import Bits, Expect, Pause, Send, Step, Write
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import SensorPlan, conversions, merged
from lnn_hw.sensors.program import CHECKS, FRAME_WORD, BusOp, BusProgram, BusWord, spi_mode

MAX_WORDS = 8192
# A free-running part is given this many of its periods to make its first reading.
FIRST_READING = Fraction(5, 4)
# A part's identity is reported in pieces of up to this many bits.
IDENTITY_BITS = 8


def assemble(
    plan: SensorPlan, hz: Fraction, word_cycles: int, twice: bool, drift: Fraction, most_rests: int
) -> BusProgram:
    """Writes the program for a plan, on a clock of at most `hz` with `word_cycles` for a word.

    A part's own clock may differ by the share `drift`. With `twice`, data are read until two reads
    agree. A wait of up to `most_rests` bits is spelt out, which takes more words than a pause but
    ends sooner.
    """
    steps = (s for d in plan.devices for s in (*d.sensor.part.setup, *d.sensor.part.trigger))
    pauses = [step.pause_ms / 1000 for step in steps if isinstance(step, Pause)]
    running = [d.hz for d in plan.devices if d.hz and d.sensor.part.free_running]
    pauses += [FIRST_READING / min(running)] if running else []
    unit = max(min(pauses, default=0) / 4, max(pauses, default=0) / 32) * hz
    kind: type[_Assembler] = _SpiAssembler
    if plan.bus == "i2c":
        kind = _I2cAssembler
    elif plan.devices[0].sensor.part.frame:
        kind = _FramedSpiAssembler

    def assembled(piece_bits: int) -> BusProgram:
        program = BusProgram(1 << max(int(unit), 8 * word_cycles).bit_length() - 1)
        assembler = kind(plan, program, hz, word_cycles, twice, drift, most_rests)
        assembler.set_up(piece_bits)
        if running:
            assembler.pause(pauses[-1])
        assembler.sample()
        return program

    program = assembled(0)
    if plan.identifies:
        # Identities pass through the first segment, whose length is known only now.
        program = assembled(min(program.segments[0], IDENTITY_BITS))
    if len(program.words) > MAX_WORDS:
        raise LnnError(
            f"--sensor: these parts take {len(program.words):,} bits on the bus, and the sequencer "
            f"holds {MAX_WORDS:,}. Use fewer parts or steps."
        )
    return program


def _sent(value: int, bits: int = 8) -> list[BusWord]:
    return [BusWord(BusOp.SEND, value >> k & 1) for k in reversed(range(bits))]


class _Assembler:
    """A writer of a bus program, for one part at a time.

    Each bus has a subclass, which says how bytes are written and read.
    """

    def __init__(
        self,
        plan: SensorPlan,
        program: BusProgram,
        hz: Fraction,
        word_cycles: int,
        twice: bool,
        drift: Fraction,
        most_rests: int,
    ) -> None:
        self.word_seconds = word_cycles / hz
        # The words for which a reading may be early or late.
        self.drift_words = ceil(2 * drift / plan.rate / self.word_seconds)
        self.plan, self.program, self.hz, self.twice = plan, program, hz, twice
        self.words, self.most_rests = program.words, most_rests
        self.written: dict[tuple[int, int], int] = {}
        self.use(0)

    def use(self, index: int) -> None:
        self.index, self.device = index, self.plan.devices[index]
        self.part = self.device.sensor.part
        self.width = 8 * self.part.register_bytes

    def recover(self) -> None:
        raise NotImplementedError

    def send(self, data: Sequence[int]) -> None:
        raise NotImplementedError

    def write(self, step: Write, value: int) -> None:
        raise NotImplementedError

    def read(self, at: int, bits: Sequence[BusWord], command: str | None = None) -> None:
        raise NotImplementedError

    def set_up(self, piece_bits: int) -> None:
        """Writes the set-up. It reports identities in pieces of `piece_bits`, unless that is 0."""
        self.recover()
        for index in range(len(self.plan.devices)):
            self.use(index)
            for step in self.part.setup:
                if piece_bits and step is self.part.identity:
                    self.report_identity(step.at, piece_bits)
                self.step(step, self.device.bits)
                self.words.append(BusWord(BusOp.LAP))
            self.read_back()

    def report_identity(self, at: int, piece_bits: int) -> None:
        for start in range(0, self.width, piece_bits):
            piece = range(start, min(start + piece_bits, self.width))
            self.read(
                at, [BusWord(BusOp.KEEP if k in piece else BusOp.SKIP) for k in range(self.width)]
            )
            self.words.append(BusWord(BusOp.PAUSE, level=0))
            self.program.identities.append((self.index, len(piece)))

    def checking(self, fault: Fault) -> int:
        """The `index` of a word that finds this fault of the present part."""
        return len(CHECKS) * self.index + CHECKS.index(fault)

    def read_back(self) -> None:
        """Finds a damaged write, and a part that lost power half way through its set-up."""
        last = {step.at: step for step in self.part.setup if isinstance(step, Write)}
        confirm = self.part.confirm
        for at in (at for at, step in last.items() if step.read_back):
            mask = confirm.mask if confirm and confirm.at == at else -1
            self.expect(at, self.written[self.index, at], mask)
            self.words.append(BusWord(BusOp.LAP))

    def step(self, step: Step, bits: Bits) -> None:
        match step:
            case Write():
                self.written[self.index, step.at] = value = step.write | bits.get(step.at, 0)
                self.write(step, value)
            case Expect():
                self.expect(
                    step.at,
                    step.expect,
                    step.mask,
                    self.lookalikes(step),
                    step is self.part.identity,
                )
            case Send():
                self.send(step.send)
            case Pause():
                self.pause(step.pause_ms / 1000)

    def pause(self, seconds: Fraction) -> Fraction:
        """Adds a pause of at least so many seconds, and returns how long it really takes."""
        count = ceil(seconds * self.hz / self.program.pause)
        self.words += [BusWord(BusOp.LAP), *[BusWord(BusOp.PAUSE)] * count]
        return count * self.program.pause / self.hz

    def lookalikes(self, step: Expect) -> Sequence[int]:
        """The other identities that are accepted: none, if they would scale a field otherwise."""
        alike = all(self.part.quantity(name).lookalikes for name in self.device.fields)
        return step.lookalikes if alike else ()

    def expect(
        self, at: int, value: int, mask: int, others: Sequence[int] = (), identity: bool = False
    ) -> None:
        """Fails unless a register holds `value` or one of `others`. It is read once for each."""
        targets = self.program.targets
        for other in others:
            self.words.append(BusWord(BusOp.LAP))
            self.read(at, self.masked(BusOp.POLL, mask, other))
            self.words.append(BusWord(BusOp.REPEAT, level=0, index=len(targets)))
        fault = Fault.WRONG_IDENTITY if identity else Fault.LOST_SETTING
        self.read(at, self.masked(BusOp.EXPECT, mask, value, self.checking(fault)))
        if others:
            self.target()

    def masked(self, op: BusOp, mask: int, value: int = -1, index: int = 0) -> list[BusWord]:
        places = reversed(range(self.width))
        return [
            BusWord(op, value >> k & 1, index) if mask >> k & 1 else BusWord(BusOp.SKIP)
            for k in places
        ]

    def target(self) -> int:
        self.program.targets.append(len(self.words))
        return len(self.program.targets) - 1

    def sample(self) -> None:
        program = self.program
        start = program.targets[0] = len(self.words)
        self.words.append(BusWord(BusOp.SLEEP))
        for index, device in enumerate(self.plan.devices):
            self.use(index)
            for fields in conversions(device.sensor, device.fields):
                self.measure(fields)
        # It also ends the last SPI transfer.
        self.words[-1:] = [w for w in self.words[-1:] if w.op != BusOp.REST] + [
            BusWord(BusOp.OFFER)
        ]
        program.read_words += len(self.words) - start - program.poll_words

    def measure(self, fields: list[str]) -> None:
        part, program = self.part, self.program
        for step in part.trigger:
            if not isinstance(step, Pause):
                self.step(step, merged(self.device.bits, part.fields[fields[0]].set))
            elif self.plan.self_paced:
                raise LnnError(f"--sensor: name the {self.device.sensor.name} first: it pauses.")
            else:
                program.waiting += self.pause(step.pause_ms / 1000)
        start = len(self.words)
        self.await_reading(fields)
        if part.free_running and self.index == 0 and self.rereads:
            self.outwait_false_flag(fields)
        # A part that runs beside the first may change its reading between two reads.
        beside = part.free_running and self.index > 0
        for at, length, burst_fields in self.bursts(fields):
            rereading = self.fetch(at, length, burst_fields)
            if beside:
                program.read_words += rereading
        if not self.confirms_between:
            self.confirm()
        if beside:
            program.windows.append((self.device, len(self.words) - start))

    @property
    def rereads(self) -> bool:
        return self.twice and self.part.reread

    @property
    def confirms_between(self) -> bool:
        """Whether the `confirm` register is checked between the two reads of the data.

        SPI has no acknowledge, so only this shows a line that is stuck through both reads.
        """
        return self.rereads and self.plan.bus == "spi"

    def confirm(self) -> None:
        if confirm := self.part.confirm:
            self.expect(confirm.at, self.written[self.index, confirm.at], confirm.mask)

    def await_reading(self, fields: list[str]) -> None:
        part, program, start = self.part, self.program, len(self.words)
        if not (ready := part.ready):
            return
        mask = ready.mask
        for name in fields:
            mask |= part.quantity(name).ready
        if part.free_running and self.index > 0:
            self.read(ready.at, self.masked(BusOp.POLL, mask))
            self.words.append(BusWord(BusOp.DROP))
            return
        target = self.target()
        # Where it can, it asks again, so that one wrong bit does not pass an old reading as new.
        for _ in range(2 if ready.stays and self.twice else 1):
            self.read(ready.at, self.masked(BusOp.PACE if part.free_running else BusOp.POLL, mask))
            self.words.append(BusWord(BusOp.REPEAT, index=target))
            if part.free_running:
                program.poll_words = program.poll_words or len(self.words) - start
        if not part.free_running:
            # The conversion may end just after a poll. The part's clock may be slow.
            program.read_words += len(self.words) - start
            conversion = 1 / self.device.hz if self.device.hz else 0
            program.waiting += (1 + part.tolerance) * conversion
            program.polling += conversion

    def outwait_false_flag(self, fields: list[str]) -> None:
        """Waits until the reading that was nearly due must have come.

        A ready flag that is cleared by reading it cannot be asked for twice, and one wrong bit may
        fake it. The first read, whose address takes as long as a poll, counts towards the wait.
        """
        assert self.part.ready
        words = self.drift_words - self.bursts(fields)[0][1]
        if self.part.ready.stays:
            return
        if words <= self.most_rests:
            self.words += [BusWord(BusOp.REST)] * words
        else:
            self.program.waiting += self.pause(words * self.word_seconds)

    def bursts(self, fields: list[str]) -> list[tuple[int, int, list[str]]]:
        """The first register of each read, its bits, and its fields."""
        part = self.part
        if part.fields[fields[0]].command is not None:
            return [(0, part.quantity(f).bits + part.quantity(f).shift, [f]) for f in fields]
        if part.register_bytes > 1:
            return [(part.fields[f].at, 8 * part.quantity(f).size, [f]) for f in fields]
        # Some parts clear their ready flag only once all axes have been read.
        kinds = {part.fields[name].quantity for name in fields}
        spanned = [name for name, channel in part.fields.items() if channel.quantity in kinds]
        first = min(part.fields[name].at for name in spanned)
        if part.i2c and not part.i2c.pointer:
            first = 0
        end = max(part.fields[name].at + part.quantity(name).size for name in spanned)
        return [(first, 8 * (end - first), fields)]

    def keep(self, times: dict[str, list[int]]) -> list[int]:
        """Adds a segment for the bits of some fields, and returns when all of those pass."""
        program = self.program
        kept_times = sorted(
            {time for field_times in times.values() for time in field_times}, reverse=True
        )
        for name, field_times in times.items():
            places = [(len(program.segments), kept_times.index(time)) for time in field_times]
            program.places[self.index, name] = places
        program.segments.append(len(kept_times))
        return kept_times

    def fetch(self, at: int, length: int, fields: list[str]) -> int:
        """Reads fields into a new segment. Returns the words of the second read."""
        segment, command = len(self.program.segments), self.part.fields[fields[0]].command
        kept_times = self.keep({name: self.times(name, at, length) for name in fields})

        def read(op: BusOp) -> None:
            bits = [
                BusWord(op, 1, segment) if t in kept_times else BusWord(BusOp.SKIP)
                for t in range(length)
            ]
            self.read(at, bits, command)

        read(BusOp.KEEP)
        start = len(self.words)
        if self.rereads:
            target = self.target()
            if self.confirms_between:
                self.confirm()
            read(BusOp.COMPARE)
            self.words.append(BusWord(BusOp.REPEAT, index=target))
        return len(self.words) - start

    def times(self, name: str, at: int, length: int) -> list[int]:
        """When each bit of a field passes in a read, for the bits that its input takes."""
        channel, quantity = self.part.fields[name], self.part.quantity(name)
        reading = next(r for r in self.plan.readings if (r.device, r.field) == (self.index, name))
        end = quantity.shift + quantity.bits
        places = range(end - reading.bits, end)
        if channel.command is not None:
            return [length - 1 - place for place in places]
        order = range(quantity.size)[:: -1 if quantity.order == "big" else 1]
        return [8 * (channel.at - at + order[place // 8]) + 7 - place % 8 for place in places]


class _I2cAssembler(_Assembler):
    """The assembler for parts on I2C."""

    def recover(self) -> None:
        # A part that holds the data line lets go within nine clocks, and then sees a start. Plain
        # clocks would not do, since a part that was being written to would take them for data.
        self.words += [*[BusWord(BusOp.EDGE, 1)] * 10, BusWord(BusOp.EDGE, 0), BusWord(BusOp.LAP)]

    def begin(self, reading: bool, data: Sequence[int] = ()) -> None:
        self.words.append(BusWord(BusOp.EDGE, 1))
        for byte in ((self.device.address or 0) << 1 | reading, *data):
            self.words += [
                *_sent(byte),
                BusWord(BusOp.EXPECT, 0, self.checking(Fault.NO_ACKNOWLEDGE)),
            ]

    def send(self, data: Sequence[int]) -> None:
        self.begin(False, data)
        self.words.append(BusWord(BusOp.EDGE, 0))

    def write(self, step: Write, value: int) -> None:
        self.send([step.at, *value.to_bytes(self.part.register_bytes)])

    def read(self, at: int, bits: Sequence[BusWord], command: str | None = None) -> None:
        i2c = self.part.i2c
        assert i2c
        if i2c.pointer:
            burst = i2c.burst if len(bits) > self.width else 0
            self.begin(False, [at | burst])
        self.begin(True)
        for start in range(0, len(bits), 8):
            self.words += [*bits[start : start + 8], BusWord(BusOp.SEND, start + 8 == len(bits))]
        self.words.append(BusWord(BusOp.EDGE, 0))


class _SpiAssembler(_Assembler):
    """The assembler for parts on SPI."""

    def recover(self) -> None:
        self.words.append(BusWord(BusOp.LAP))

    def transfer(self, bits: Sequence[BusWord]) -> None:
        # In modes 0 and 2 the clock is idle during the first half of a bit, which can select too.
        if len(self.plan.devices) > 1 or spi_mode(self.plan) % 2:
            self.words.append(BusWord(BusOp.SELECT, 1, self.index))
        self.words += [*bits, BusWord(BusOp.REST)]

    def send(self, data: Sequence[int]) -> None:
        self.transfer([word for byte in data for word in _sent(byte)])

    def write(self, step: Write, value: int) -> None:
        assert self.part.spi
        self.send([step.at | self.part.spi.write, *value.to_bytes(self.part.register_bytes)])

    def read(self, at: int, bits: Sequence[BusWord], command: str | None = None) -> None:
        spi = self.part.spi
        assert spi
        if command is None:
            burst = spi.burst if len(bits) > self.width else 0
            command = f"{at | spi.read | burst:08b}"
        ops = {
            "0": BusOp.SEND,
            "1": BusOp.SEND,
            "L": BusOp.EXPECT,
            "H": BusOp.EXPECT,
            "-": BusOp.SKIP,
        }
        framing = self.checking(Fault.BAD_FRAME)
        lead = [BusWord(ops[c], c not in "0L", framing if c in "LH" else 0) for c in command]
        self.transfer([*lead, *bits])


class _FramedSpiAssembler(_SpiAssembler):
    """The assembler for a part with a `frame`.

    The set-up cuts each frame short after the words that it needs.
    """

    def command(self, opcode: int, at: int) -> list[BusWord]:
        return _sent((opcode << 8 | at << 7) << 8, FRAME_WORD)

    def write(self, step: Write, value: int) -> None:
        assert self.part.spi
        self.transfer(self.command(self.part.spi.write, step.at) + _sent(value << 8, FRAME_WORD))

    def read(self, at: int, bits: Sequence[BusWord], command: str | None = None) -> None:
        assert self.part.spi
        self.transfer(self.command(self.part.spi.read, at))
        self.transfer([*bits, *[BusWord(BusOp.SKIP)] * (FRAME_WORD - len(bits))])

    def measure(self, fields: list[str]) -> None:
        frame, program = self.part.frame, self.program
        assert frame
        target = self.target()
        self.words += [BusWord(BusOp.PACE), BusWord(BusOp.REPEAT, index=target)]
        program.poll_words = 2
        times = {}
        for reading in self.plan.readings:
            start = FRAME_WORD * (1 + self.part.fields[reading.field].word)
            times[reading.field] = list(reversed(range(start, start + reading.bits)))
        kept_times = self.keep(times)
        bits = self.masked(
            BusOp.EXPECT, frame.mask, frame.status, self.checking(Fault.LOST_SETTING)
        )
        later = range(len(bits), FRAME_WORD * (frame.channels + 2))
        self.transfer(
            bits + [BusWord(BusOp.KEEP if time in kept_times else BusOp.SKIP) for time in later]
        )
        self.words.append(BusWord(BusOp.DROP))
