# amaranth: UnusedElaboratable=no
"""Sends `host.reports.Reports` over a UART, unasked."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.timer import ticks
from lnn_hw.host import frames
from lnn_hw.host.reports import Reports

# Sending alone needs few cycles for a bit.
MIN_BIT_CYCLES = 3


class Reporter(wiring.Component):
    """A UART transmitter of reports.

    A pulse of `send` numbers a report, and sends it unless the line is busy or must be `quiet`. A
    pulse of `renewed` or of `over` sets that flag in the next report.
    """

    def __init__(self, layout: Reports, divisor: int) -> None:
        self.layout, self.divisor = layout, divisor
        super().__init__(
            {
                **dict.fromkeys(("send", "quiet", "fault", "renewed", "over"), In(1)),
                "sample": In(layout.sample_bits),
                "result": In(layout.result_bits),
                "counts": In(layout.counters * layout.counter_bits),
                "sending": Out(1),
                "tx": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout = self.layout
        sending, signing, fresh, over = self.sending, Signal(reset_less=True), Signal(), Signal()
        number = Signal(layout.widths[2], reset_less=True)
        content = Signal(sum(layout.widths), reset_less=True)
        crc = Signal(frames.CRC_BITS, reset_less=True)
        place, slot = (
            Signal(range(10), reset_less=True),
            Signal(range(layout.size), reset_less=True),
        )
        tick = ticks(m, sending, self.divisor)
        m.d.sync += [number.eq(number + self.send), fresh.eq(fresh | self.renewed)]
        m.d.sync += over.eq(over | self.over)

        bit = Mux(signing, crc[-1], content[0])
        with m.If(~sending):
            head = Cat(self.fault, fresh | self.renewed, number)
            report = Cat(
                head, (over | self.over)[: layout.over_bits], self.counts, self.sample, self.result
            )
            m.d.sync += [content.eq(report), crc.eq(frames.seed(layout.hash))]
            m.d.sync += [place.eq(0), slot.eq(0), signing.eq(0)]
            with m.If(self.send & ~self.quiet):
                m.d.sync += [sending.eq(1), fresh.eq(0), over.eq(0)]
        with m.Elif(tick):
            m.d.sync += place.eq(place + 1)
            with m.Switch(place):
                with m.Case(0):
                    m.d.sync += self.tx.eq(0)
                with m.Case(1):
                    m.d.sync += self.tx.eq(slot == 0)
                with m.Case("1--1"):
                    m.d.sync += [self.tx.eq(1), place.eq(0), slot.eq(slot + 1)]
                    m.d.sync += signing.eq(signing | (slot == layout.slots - 1))
                    m.d.sync += sending.eq(slot != layout.size - 1)
                with m.Default():
                    feedback = Mux(crc[-1] ^ bit, frames.CRC_POLYNOMIAL, 0)
                    m.d.sync += [self.tx.eq(bit), crc.eq(crc << 1 ^ feedback)]
                    m.d.sync += content[:-1].eq(content[1:])
        return m
