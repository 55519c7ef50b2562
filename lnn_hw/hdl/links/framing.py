"""The board's side of `host.frames`, one bit at a time, for a UART and SPI alike."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.host import frames
from lnn_hw.host.frames import CRC_BITS, CRC_SLOTS, HASH_SLOTS, SLOT_BITS, Frames

# `tick` says that `data` is bit `place` of a byte. The bit that goes back at the same time is that
# same bit if `echo`, else `reply`. Those two follow a tick or a new `place` within two cycles.
BITS = wiring.Signature(
    {"tick": Out(1), "data": Out(1), "place": Out(3), "echo": In(1), "reply": In(1)}
)


def core_signature(sample_bits: int, result_bits: int) -> wiring.Signature:
    """A core as a link sees it. `result` is the latest one, and `done` pulses as it changes."""
    return wiring.Signature(
        {
            "sample": Out(sample_bits),
            "valid": Out(1),
            "ready": In(1),
            "restart": Out(1),
            "result": In(result_bits),
            "done": In(1),
        }
    )


class Framing(wiring.Component):
    """Checks each request, hands its sample to the core, and sends the answer.

    The sample stays in the register into which it was shifted, so a frame that starts while the
    core is busy is dropped. A core with state takes each sample once: a frame whose toggle bit is
    that of the one before is answered again, and none is taken before the first restart.
    """

    def __init__(self, layout: Frames) -> None:
        self.layout = layout
        core = core_signature(layout.sample_bits, layout.result_bits)
        super().__init__({"bits": In(BITS), "core": Out(core)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout, bits = self.layout, self.bits
        check = 1 + layout.sample_slots
        answer = check + CRC_SLOTS
        sign = answer + layout.answer_slots
        last = sign + CRC_SLOTS - 1

        slot = Signal(range(last + 1), reset_less=True)
        live, waiting, busy = Signal(), Signal(), Signal()
        flags = Signal(3, reset_less=True)
        identify = flags[frames.IDENTIFY]
        crc = Signal(CRC_BITS, reset_less=True)

        def later(value: Value, name: str) -> Signal:
            """Ticks are far apart, so any decoding may take a cycle of its own."""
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

        def lookup(value: Value, first: int, name: str, index: Value = slot) -> Signal:
            """The bit of `value` that is due, where its first seven belong to slot `first`."""
            table = [Const(0, 1)] * (8 << len(index))
            for k, bit in enumerate(value):
                table[8 * ((first + k // SLOT_BITS) % (1 << len(index))) + 1 + k % SLOT_BITS] = bit
            return later(Cat(table).bit_select(Cat(bits.place, index), 1), name)

        has_result = Signal(init=1)
        answer_index = slot[: (layout.answer_slots - 1).bit_length()]
        answer_bit = lookup(
            Cat(1, has_result, self.core.result), answer, "answer_bit", answer_index
        )
        hash_bit = lookup(Const(layout.hash, 32), 1, "hash_bit", slot[: HASH_SLOTS.bit_length()])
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

        with m.If(start):
            m.d.sync += [slot.eq(0), live.eq(~busy), waiting.eq(0), crc.eq(layout.seed)]
        with m.Elif(advance):
            m.d.sync += waiting.eq(busy)
            with m.If(~busy):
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

        for flag in range(len(flags)) if layout.stateful else [frames.IDENTIFY]:
            with m.If(step & later(in_header & (bits.place == 1 + flag), "at_flag")):
                m.d.sync += flags[flag].eq(data)

        # The sample is followed by padding, which is not shifted in.
        used = layout.sample_bits - SLOT_BITS * (layout.sample_slots - 1)
        padding = among(check - 1, check, "ends_sample") & later(bits.place > used, "spare")
        sample = Signal(layout.sample_bits, reset_less=True)
        with m.If(later(bits.tick & ~marker & speaking & in_sample & ~padding, "shift")):
            m.d.sync += sample.eq(Cat(sample[1:], data))
        m.d.comb += self.core.sample.eq(sample)

        checked = later(step & ends_request & last_bit & ~identify, "checked") & live
        self._submit(m, checked, flags, live, busy, has_result)
        return m

    def _submit(
        self, m: Module, go: Value, flags: Signal, live: Signal, busy: Signal, has_result: Signal
    ) -> None:
        core, stride = self.core, self.layout.stride
        accepted = core.valid & core.ready
        count = Signal(range(stride))
        with m.If(accepted):
            m.d.sync += core.valid.eq(0)
        if stride > 1:
            m.d.comb += has_result.eq(count == 0)
            with m.If(accepted & (count == stride - 1)):
                m.d.sync += count.eq(0)
            with m.Elif(accepted):
                m.d.sync += [count.eq(count + 1), busy.eq(0)]
        with m.If(core.done):
            m.d.sync += busy.eq(0)
        if not self.layout.stateful:
            with m.If(go):
                m.d.sync += [busy.eq(1), core.valid.eq(1)]
            return

        restart, toggle = flags[frames.RESTART], flags[frames.TOGGLE]
        started, toggled, restarted = Signal(), Signal(), Signal()
        m.d.sync += [core.restart.eq(go & restart), restarted.eq(core.restart)]
        with m.If(go & restart):
            m.d.sync += [busy.eq(1), started.eq(1), toggled.eq(toggle), count.eq(0)]
        with m.Elif(go & ~started):
            m.d.sync += live.eq(0)
        with m.Elif(go & (toggle != toggled)):
            m.d.sync += [busy.eq(1), core.valid.eq(1), toggled.eq(toggle)]
        with m.If(restarted):
            m.d.sync += core.valid.eq(1)
