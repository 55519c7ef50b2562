"""The board's side of `host.frames`, one bit at a time, for a UART and SPI alike."""

from collections.abc import Callable, Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.link import core_signature
from lnn_hw.hdl.links.store import stored_sample
from lnn_hw.hdl.links.timer import ticks
from lnn_hw.host import frames
from lnn_hw.host.frames import CRC_BITS, CRC_SLOTS, HASH_SLOTS, SLOT_BITS, Frames

# `tick` says that `data` is bit `place` of a byte. The bit that goes back at the same time is that
# same bit if `echo`, else `reply`. Those two follow a tick or a new `place` within two cycles.
BITS = wiring.Signature(
    {"tick": Out(1), "data": Out(1), "place": Out(3), "echo": In(1), "reply": In(1)}
)


class Framing(wiring.Component):
    """The hardware that checks each request, hands its sample to the core, and sends the answer.

    The sample stays in the register into which it was shifted, so a frame that starts while the
    core is busy is dropped. Only numbered frames have a second register, and need the core to be
    free only as they end. A core with state takes each sample once: a frame that is not new is
    answered again, and none is taken before the first restart.

    A result that is due on an event comes within `span` cycles of its frame. With `tunes_only`,
    something else feeds the core, and frames with samples get no answer. Given the widths of the
    `fields` that the core asks for, the samples go to a block RAM in place of those registers.
    """

    def __init__(
        self, layout: Frames, span: int = 0, tunes_only: bool = False, fields: Sequence[int] = ()
    ) -> None:
        self.layout, self.span, self.tunes_only = layout, span, tunes_only
        self.fields = fields
        super().__init__({"bits": In(BITS), "core": Out(core_signature(layout, len(fields)))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout, bits, core = self.layout, self.bits, self.core
        first = 1 + layout.number_slots
        check = first + layout.sample_slots
        answer = check + CRC_SLOTS
        sign = answer + layout.answer_slots
        last = sign + CRC_SLOTS - 1

        slot = Signal(range(last + 1), reset_less=True)
        live, waiting, working, tuning = Signal(), Signal(), Signal(), Signal()
        busy = working | tuning
        flags = Signal(SLOT_BITS, reset_less=True)
        identify, tune = flags[frames.IDENTIFY], flags[frames.TUNE]
        crc = Signal(CRC_BITS, reset_less=True)
        payload = Signal(layout.payload_bits, reset_less=True)

        def later(value: Value, name: str) -> Signal:
            """Registers a value. Ticks are far apart, so any decoding may take a cycle."""
            signal = Signal(name=name, reset_less=True)
            m.d.sync += signal.eq(value)
            return signal

        def among(first: int, end: int, name: str) -> Signal:
            return later(slot.matches(*range(first, end)), name)

        in_header, in_sample = among(0, 1, "in_header"), among(1, check, "in_sample")
        in_check, in_answer = among(check, answer, "in_check"), among(answer, sign, "in_answer")
        in_sign = among(sign, last + 1, "in_sign")
        ends_request = among(answer - 1, answer, "ends_request")
        ends_frame = among(last, last + 1, "ends_frame")
        marker = later(bits.place == 0, "marker")

        def lookup(value: Value, first: int, count: int, name: str) -> Signal:
            """The bit of `value` that is due, in the `count` slots from the slot `first`."""
            index = slot[: (count - 1).bit_length()]
            table = [Const(0, 1)] * (8 << len(index))
            for k, bit in enumerate(value):
                table[8 * ((first + k // SLOT_BITS) % (1 << len(index))) + 1 + k % SLOT_BITS] = bit
            return later(Cat(table).bit_select(Cat(bits.place, index), 1), name)

        has_result, accepted = Signal(init=1), Signal(reset_less=True)
        answer_word = Cat(has_result, core.result)
        if layout.tunables:
            read = Cat(accepted, payload[: layout.code_bits])
            answer_word = read if self.tunes_only else Mux(tune, read, answer_word)
        answer_bit = lookup(Cat(1, answer_word), answer, layout.answer_slots, "answer_bit")
        hash_bit = lookup(Const(layout.hash, 32), 1, HASH_SLOTS, "hash_bit")
        speaking = live & ~waiting
        m.d.sync += [
            bits.echo.eq(marker | speaking & (in_header | ~identify & (in_sample | in_check))),
            bits.reply.eq(speaking & Mux(identify, hash_bit, Mux(in_sign, crc[-1], answer_bit))),
        ]

        start = later(bits.tick & marker & bits.data, "start")
        advance = later(bits.tick & marker & ~bits.data, "advance")
        step = later(bits.tick & ~marker & speaking, "step")
        data = later(bits.data, "data")
        last_bit = later(bits.place == 7, "last_bit")

        holding = busy & ends_request & ~identify if layout.numbered else busy
        with m.If(start):
            free = ~tuning if layout.numbered else ~busy
            m.d.sync += [slot.eq(0), live.eq(free), waiting.eq(0), crc.eq(layout.seed)]
        with m.Elif(advance):
            m.d.sync += waiting.eq(holding)
            with m.If(~holding):
                m.d.sync += slot.eq(slot + 1)
            with m.If(ends_frame):
                m.d.sync += live.eq(0)
        with m.Elif(step):
            # While a CRC is compared or sent it goes round, and so comes back to what it was.
            circling = in_check | in_sign
            feedback = crc[-1] ^ (~circling & Mux(in_answer, answer_bit, data))
            taps = Mux(feedback & ~circling, frames.CRC_POLYNOMIAL & ~1, 0)
            m.d.sync += crc.eq(Cat(feedback, crc[:-1]) ^ taps)
            with m.If(in_check & ~identify & (data != crc[-1])):
                m.d.sync += live.eq(0)

        used = {
            frames.IDENTIFY: True,
            frames.RESTART: layout.stateful,
            frames.TOGGLE: layout.stateful,
            frames.TUNE: bool(layout.tunables),
            frames.LAST: layout.framed,
        }
        for flag in (flag for flag, needed in used.items() if needed):
            with m.If(step & later(in_header & (bits.place == 1 + flag), "at_flag")):
                m.d.sync += flags[flag].eq(data)

        # The payload is followed by padding, which is not shifted in.
        filled = layout.payload_bits - SLOT_BITS * (layout.sample_slots - 1)
        padding = among(check - 1, check, "ends_sample") & later(bits.place > filled, "spare")
        shift = later(bits.tick & ~marker & speaking & in_sample & ~padding, "shift")
        with m.If(shift):
            m.d.sync += payload.eq(Cat(payload[1:], data))

        checked = later(step & ends_request & last_bit & ~identify, "checked") & live
        if layout.tunables:
            request = Cat(core.tune_data, core.tune_address, core.tune_write)
            m.d.comb += [request.eq(payload), core.tune_valid.eq(tuning)]
            with m.If(checked & tune):
                m.d.sync += tuning.eq(1)
            with m.If(tuning & core.tune_ready):
                m.d.sync += [tuning.eq(0), accepted.eq(~core.tune_refused)]
                m.d.sync += payload[: layout.code_bits].eq(core.tune_value)
        go = checked & ~tune
        if self.tunes_only:
            with m.If(go):
                m.d.sync += live.eq(0)
            return m

        restart, taken = flags[frames.RESTART], Signal()
        if layout.numbered:
            in_number = among(1, first, "in_number")
            new, old = self._order(m, start, step & in_number, data, lookup, taken, restart)
        else:
            toggled = Signal()
            new, old = flags[frames.TOGGLE] != toggled, flags[frames.TOGGLE] == toggled
            with m.If(taken):
                m.d.sync += toggled.eq(flags[frames.TOGGLE])
        if layout.stateful:
            started = Signal()
            m.d.comb += taken.eq(go & (restart | started & new) & ~working)
            m.d.sync += started.eq(started | taken)
            with m.If(go & ~taken & ~(started & old & ~restart)):
                m.d.sync += live.eq(0)
        else:
            m.d.comb += taken.eq(go)

        offered = Cat(payload[: layout.sample_bits], flags[frames.LAST])
        if layout.numbered:
            held = Signal(len(offered), reset_less=True)
            with m.If(taken):
                m.d.sync += held.eq(offered)
            offered = held
        if self.fields:
            # A frame's number comes first, and would fall out of a register's other end.
            swap, before = (taken, start | in_number) if layout.numbered else (None, start)
            sample = stored_sample(m, self.fields, before, shift, data, core.asked, swap)
            offered = Cat(sample, offered[-1])
        m.d.comb += Cat(core.sample, core.last).eq(offered)
        self._submit(m, taken, restart, working, has_result)
        return m

    def _order(
        self,
        m: Module,
        start: Value,
        step: Value,
        data: Value,
        lookup: Callable[[Value, int, int, str], Signal],
        taken: Value,
        restart: Value,
    ) -> tuple[Value, Value]:
        """Whether a frame's number is the next one, and whether it is an earlier one.

        It adds the complement of the latest number, bit by bit: that gives 0 for the next.
        """
        latest = Signal(frames.NUMBER_BITS, reset_less=True)
        with m.If(taken):
            m.d.sync += latest.eq(Mux(restart, 0, latest + 1))
        complement = ~lookup(latest, 1, frames.NUMBER_SLOTS, "number_bit")
        carry, zero, negative = (Signal(name=n, reset_less=True) for n in ("carry", "zero", "sign"))
        total = data + complement + carry
        with m.If(start):
            m.d.sync += [carry.eq(0), zero.eq(1)]
        with m.Elif(step):
            m.d.sync += [carry.eq(total[1]), zero.eq(zero & ~total[0]), negative.eq(total[0])]
        return zero, negative

    def _submit(
        self, m: Module, taken: Value, restart: Value, working: Signal, has_result: Signal
    ) -> None:
        """Offers a sample. The core is `working` until it has taken that and given any result."""
        core, layout = self.core, self.layout
        accepted, restarted = core.valid & core.ready, Signal()
        with m.If(accepted):
            m.d.sync += core.valid.eq(0)
        with m.If(taken):
            m.d.sync += [working.eq(1), core.valid.eq(~restart)]
        if layout.stateful:
            m.d.sync += [core.restart.eq(taken & restart), restarted.eq(core.restart)]
            with m.If(restarted):
                m.d.sync += core.valid.eq(1)

        if layout.on_events:
            with m.If(taken):
                m.d.sync += has_result.eq(0)
            with m.If(core.done):
                m.d.sync += has_result.eq(1)
            with m.If(ticks(m, working, self.span)):
                m.d.sync += working.eq(0)
        elif layout.stride != 1:
            due = core.last
            if layout.stride:
                count = Signal(range(layout.stride), reset_less=True)
                # It counts up from 0, so it is complete when the stride's bits are first all set.
                due = count & layout.stride - 1 == layout.stride - 1
                with m.If(accepted | core.restart):
                    m.d.sync += count.eq(Mux(due | core.last | core.restart, 0, count + 1))
            with m.If(accepted):
                m.d.sync += [has_result.eq(due), working.eq(due)]
        with m.If(core.done):
            m.d.sync += working.eq(0)
