"""Reads a Microchip MCP3008 or MCP3208 at a steady rate, for a sensor with no host."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.framing import core_signature
from lnn_hw.hdl.links.timer import ticks

CONVERTER_BITS = {"mcp3008": 10, "mcp3208": 12}
CHANNELS = 8
# Both converters take this clock at any supply voltage that they allow.
MAX_CLOCK_HZ = 1e6
# Clock periods before the first bit of a result: start, single-ended, three for the channel, one
# for sampling, and a null bit.
COMMAND_CLOCKS = 7
# A rest between conversions, with the chip not selected. It must last 500 ns.
REST_CLOCKS = 1


@dataclass(frozen=True)
class Schedule:
    """Input `k` is the highest `widths[k]` bits of channel `k`. Times are in clock cycles."""

    converter: str
    widths: Sequence[int]
    half_clock: int
    period: int

    @staticmethod
    def fastest_half_clock(hz: float) -> int:
        return max(math.ceil(hz / MAX_CLOCK_HZ / 2), 3)

    @property
    def clocks(self) -> int:
        return COMMAND_CLOCKS + CONVERTER_BITS[self.converter] + REST_CLOCKS

    @property
    def scan(self) -> int:
        """The time that reading all the channels takes."""
        return 2 * self.half_clock * (self.clocks * len(self.widths) + 1)


class AdcReader(wiring.Component):
    """Starts a scan of the channels each period, and offers the readings as one sample.

    The period must leave the core time to take the sample before the next scan overwrites it.
    """

    def __init__(self, schedule: Schedule, result_bits: int) -> None:
        self.schedule = schedule
        core = core_signature(sum(schedule.widths), result_bits)
        pins = {"cs": Out(1), "sck": Out(1), "copi": Out(1), "cipo": In(1)}
        super().__init__({**pins, "core": Out(core)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        schedule, widths = self.schedule, self.schedule.widths
        heard, scanning, high = Signal(), Signal(), Signal()
        m.submodules += FFSynchronizer(self.cipo, heard)

        due, turn = ticks(m, Const(1), schedule.period), ticks(m, scanning, schedule.half_clock)

        # Channels are read from the last to the first, so that one shift register orders them.
        channel = Signal(3, init=len(widths) - 1)
        clock = Signal(range(schedule.clocks))
        resting, kept = Signal(), Signal()
        m.d.sync += resting.eq(clock == schedule.clocks - 1)
        with m.Switch(channel):
            for index, width in enumerate(widths):
                with m.Case(index):
                    m.d.sync += kept.eq(clock.matches(*(COMMAND_CLOCKS + k for k in range(width))))
        selected = scanning & (clock != schedule.clocks - 1)
        m.d.sync += [
            self.cs.eq(selected),
            self.sck.eq(high & selected),
            self.copi.eq(Cat(Const(0b11, 2), channel[::-1]).bit_select(clock, 1)),
        ]

        sample = Signal(sum(widths), reset_less=True)
        m.d.comb += self.core.sample.eq(sample)
        with m.If(self.core.ready):
            m.d.sync += self.core.valid.eq(0)
        with m.If(due):
            m.d.sync += scanning.eq(1)
        with m.If(turn):
            m.d.sync += high.eq(~high)
        # A bit is taken just before the falling edge that replaces it, when it has long settled.
        with m.If(turn & high):
            m.d.sync += clock.eq(Mux(resting, 0, clock + 1))
            with m.If(kept):
                m.d.sync += sample.eq(Cat(heard, sample[:-1]))
            with m.If(resting & (channel == 0)):
                m.d.sync += [scanning.eq(0), self.core.valid.eq(1), channel.eq(channel.init)]
            with m.Elif(resting):
                m.d.sync += channel.eq(channel - 1)
        return m
