# amaranth: UnusedElaboratable=no
"""Takes the commands of `host.reports` from a UART, in very few cells."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.host import reports

# `tick` says that `data` is bit `place` of a byte.
HEARD = {"tick": Out(1), "data": Out(1), "place": Out(3)}


class Receiver(wiring.Component):
    """The receiving half of a UART, at `divisor` cycles a bit. Three cycles are enough."""

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"rx": In(1, init=1), **HEARD})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules += FFSynchronizer(self.rx, self.data, init=1)
        running, count = Signal(), Signal(range(self.divisor), reset_less=True)
        # The start bit is 7, the data are 8 to 15, and the stop bit is 0.
        bit = Signal(4, reset_less=True)
        middle = running & (count == (self.divisor - 3) // 2)
        ends = count & self.divisor - 1 == self.divisor - 1
        m.d.sync += [
            count.eq(Mux(ends | ~running, 0, count + 1)),
            bit.eq(Mux(running, bit + middle, 7)),
            running.eq(Mux(running, ~(middle & ~bit[3] & self.data), ~self.data)),
        ]
        m.d.comb += [self.tick.eq(middle & bit[3]), self.place.eq(bit)]
        return m


class Commands(wiring.Component):
    """A decoder of the host's commands.

    Its pulses tell of a data bit to `shift` in, and of the commands to `restart` and to `offer`. A
    `keyed` decoder obeys nothing until the key has come, so that stray bytes cannot disturb a
    model. From then on it is `testing`, until it is told to leave.
    """

    def __init__(self, keyed: bool) -> None:
        self.keyed = keyed
        heard = {name: member.flip() for name, member in HEARD.items()}
        outputs = dict.fromkeys(("testing", "shift", "restart", "offer", "last"), Out(1))
        super().__init__(heard | outputs)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        is_command, streak = Signal(reset_less=True), Signal(reports.KEY_BYTES)
        first = self.place == 0
        with m.If(self.tick):
            with m.If(first):
                m.d.sync += is_command.eq(self.data)
            with m.If(self.data != Const(reports.KEY, 8).bit_select(self.place, 1)):
                m.d.sync += streak.eq(0)
            with m.Elif(self.place == 7):
                m.d.sync += streak.eq(Cat(1, streak))

        obeys = self.tick & self.testing if self.keyed else self.tick
        m.d.comb += self.shift.eq(obeys & ~is_command & ~first)
        is_set = obeys & is_command & self.data
        m.d.sync += [
            self.restart.eq(is_set & (self.place == reports.RESTART)),
            self.offer.eq(is_set & (self.place == reports.OFFER)),
        ]
        if self.keyed:
            leaves = is_set & (self.place == reports.LEAVE)
            m.d.sync += self.testing.eq((streak[-1] | self.testing) & ~leaves)
        with m.If(obeys & is_command & (self.place == reports.LAST)):
            m.d.sync += self.last.eq(self.data)
        return m
