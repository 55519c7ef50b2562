"""The UART and the SPI target of a framed link. Each sends a bit back for each that it receives."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.framing import BITS
from lnn_hw.hdl.links.timer import ticks

# The framing needs this many clock cycles for a bit. SPI's synchronisers add two.
MIN_BIT_CYCLES, SPI_BIT_CYCLES = 8, 10


class Uart(wiring.Component):
    """An 8N1 UART at `divisor` cycles a bit.

    It sends half a bit behind what it receives, so one timer serves both directions.
    """

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"rx": In(1, init=1), "tx": Out(1, init=1), "bits": Out(BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = self.bits
        m.submodules += FFSynchronizer(self.rx, bits.data, init=1)
        before, running, started, stopping = Signal(), Signal(), Signal(), Signal()
        m.d.sync += before.eq(bits.data)

        middle = ticks(m, running, self.divisor, first=(~started, self.divisor // 2))
        m.d.comb += bits.tick.eq(middle & started & ~stopping)

        with m.If(before & ~bits.data):
            m.d.sync += running.eq(1)
        with m.If(middle & stopping):
            m.d.sync += [running.eq(0), started.eq(0), stopping.eq(0), self.tx.eq(1)]
        with m.Elif(middle & ~started):
            # A start bit that has not lasted was a glitch.
            m.d.sync += [running.eq(~bits.data), started.eq(~bits.data), self.tx.eq(bits.data)]
        with m.Elif(middle):
            m.d.sync += [
                self.tx.eq(Mux(bits.echo, bits.data, bits.reply)),
                bits.place.eq(bits.place + 1),
                stopping.eq(bits.place == 7),
            ]
        return m


class SpiTarget(wiring.Component):
    """An SPI target in mode 0. `cs` is true while selected, and marks only where bytes start."""

    def __init__(self) -> None:
        pins = {"cs": In(1), "sck": In(1), "copi": In(1), "cipo": Out(1)}
        super().__init__({**pins, "bits": Out(BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = self.bits
        selected, clock, before, data = Signal(), Signal(), Signal(), Signal()
        for pin, inside in (self.cs, selected), (self.sck, clock), (self.copi, data):
            m.submodules += FFSynchronizer(pin, inside)
        m.d.sync += before.eq(clock)
        m.d.comb += [bits.tick.eq(selected & clock & ~before), bits.data.eq(data)]
        with m.If(~selected):
            m.d.sync += bits.place.eq(0)
        with m.Elif(bits.tick):
            m.d.sync += bits.place.eq(bits.place + 1)
        m.d.comb += self.cipo.eq(Mux(bits.echo, self.copi, bits.reply))
        return m
