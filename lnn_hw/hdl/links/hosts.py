# amaranth: UnusedElaboratable=no
"""The links over which a host sends the samples."""

from abc import abstractmethod
from fractions import Fraction
from math import ceil
from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.framing import Framing
from lnn_hw.hdl.links.link import CorePace, Link, LinkClock, Wire
from lnn_hw.hdl.links.serial import MIN_BIT_CYCLES, SPI_BIT_CYCLES, SpiTarget, Uart
from lnn_hw.host.frames import DEFAULT_BAUD, WINDOW, Frames

# What a computer's USB port takes to turn round, for each 2 kB that the driver sends.
ROUND_TRIP, ROUND_TRIP_BYTES = Fraction(2, 1000), 2048
# The share of a period that a core behind numbered frames may take. The rest is for catching up.
NUMBERED_SHARE = Fraction(2, 3)
UART_WIRES = {"rx": Wire("uart.rx", "input"), "tx": Wire("uart.tx", "output")}


class Framed(wiring.Component):
    """A UART or an SPI target, with the framing behind it."""

    def __init__(self, end: Uart | SpiTarget, framing: Framing) -> None:
        self.end, self.framing = end, framing
        self.pins = {
            name: member for name, member in end.signature.members.items() if member.is_port
        }
        super().__init__({**self.pins, "core": framing.signature.members["core"]})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.wires, m.submodules.framing = self.end, self.framing
        wiring.connect(m, self.end.bits, self.framing.bits)
        wiring.connect(m, wiring.flipped(self.core), self.framing.core)
        pass_through(m, self, self.end, self.pins)
        return m


def pass_through(m: Module, outer: Any, inner: Any, members: dict[str, wiring.Member]) -> None:
    """Gives a component the ports of one inside it."""
    for name, member in members.items():
        there, here = getattr(inner, name), getattr(outer, name)
        m.d.comb += here.eq(there) if member.flow == Out else there.eq(here)


class HostLink(Link):
    """A link over which a host sends each sample and gets each result.

    The host waits for the board, so a rate that is not `binding` may be missed with no loss.
    """

    def __init__(
        self, layout: Frames, clock: LinkClock, rate: Fraction | None, binding: bool
    ) -> None:
        self.layout, self.clock, self.rate, self.binding = layout, clock, rate, binding

    @property
    @abstractmethod
    def byte_cycles(self) -> int: ...

    @property
    @abstractmethod
    def round_trip(self) -> Fraction:
        """The seconds between an answer and the host's next byte."""

    def capacity(self, pace: CorePace) -> float:
        layout, byte = self.layout, self.byte_cycles
        span, interval = pace.in_bytes(byte)
        if layout.numbered:
            block = min(layout.stride or WINDOW, WINDOW)
            sent = block * max(layout.request_bytes, interval) + span + layout.answer_bytes
            idle = ceil(sent / ROUND_TRIP_BYTES) * self.round_trip
            return float(block / (sent * byte / self.clock.hz + idle))
        waits = 0 if layout.due_at_last else (span - interval) / (layout.stride or 1)
        sent = layout.request_bytes + layout.answer_bytes + interval
        return float(self.clock.hz / byte) / (sent + waits)

    def core_cycles(self) -> float | None:
        if self.rate is None:
            return None
        layout, period = self.layout, self.clock.hz / self.rate
        if not self.binding and (layout.on_events or not self.keeps_up(CorePace())):
            return float(period)
        if layout.numbered:
            return float(NUMBERED_SHARE * period)
        frame = (layout.request_bytes + layout.answer_bytes + 1) * self.byte_cycles
        return max(float(period - frame), 1)

    def cells(self) -> int:
        layout = self.layout
        second = 45 + layout.sample_bits if layout.numbered else 0
        tuning = 2 * layout.code_bits + 10 if layout.tunables else 0
        bits = layout.payload_bits + 2 * layout.result_bits
        return 150 + bits + (20 if layout.stateful else 0) + second + tuning

    def _framing(self, pace: CorePace) -> Framing:
        # An access to a tunable needs the register that would otherwise hold the sample.
        return Framing(self.layout, pace.wait, fields=() if self.layout.tunables else pace.fields)

    def refuse_if_slow(self, what: str, remedy: str) -> None:
        if self.binding and not self.keeps_up(CorePace()):
            raise LnnError(
                f"--rate: {what} carries at most {self.capacity(CorePace()):,.0f} of these samples "
                f"a second, and {float(self.rate or 0):,.10g} are needed. {remedy}"
            )


class UartLink(HostLink):
    """A link to a host over a UART.

    Without a `baud`, it takes the usual one, or a faster one where the rate needs that.
    """

    # Anything may be plugged into the headers of a board that is only used over USB.
    drives_results = False
    round_trip = ROUND_TRIP

    def __init__(
        self,
        layout: Frames,
        clock: LinkClock,
        rate: Fraction | None = None,
        baud: int | None = None,
        binding: bool = True,
    ) -> None:
        super().__init__(layout, clock, rate, binding)
        bauds = clock.bauds(baud, MIN_BIT_CYCLES)
        # The core works while the line is idle, so the line may take only half of the time.
        for self.baud in [usable for usable in bauds if usable >= DEFAULT_BAUD] or bauds[-1:]:
            if rate is None or self.capacity(CorePace()) >= 2 * rate:
                break
        faster = "Leave out --baud" if baud else "Use a board with a faster clock"
        remedy = f"{faster}, give the inputs fewer bits, or use the core in your own design."
        self.refuse_if_slow(f"a UART at {self.baud} baud", remedy)

    @property
    def byte_cycles(self) -> int:
        return 10 * self.clock.bit_cycles(self.baud, MIN_BIT_CYCLES)

    @property
    def wires(self) -> dict[str, Wire]:
        return UART_WIRES

    def component(self, pace: CorePace) -> wiring.Component:
        return Framed(Uart(self.byte_cycles // 10), self._framing(pace))

    def report(self) -> dict[str, Any]:
        return {"link": "uart", "baud": self.baud}

    def abilities(self) -> object:
        return self.baud


class SpiLink(HostLink):
    """A link on which the FPGA is a host's SPI target.

    Its capacity assumes the fastest SPI clock that the board's own clock allows.
    """

    byte_cycles = 8 * SPI_BIT_CYCLES
    round_trip = Fraction(0)

    def __init__(
        self, layout: Frames, clock: LinkClock, rate: Fraction | None = None, binding: bool = True
    ) -> None:
        super().__init__(layout, clock, rate, binding)
        remedy = "Give the inputs fewer bits, or use the core in your own design."
        self.refuse_if_slow(f"SPI at {clock.mhz / SPI_BIT_CYCLES:g} MHz", remedy)

    @property
    def wires(self) -> dict[str, Wire]:
        return {
            "cs": Wire("spi.cs", "input", invert=True),
            "sck": Wire("spi.sck", "input"),
            "copi": Wire("spi.copi", "input"),
            # A target shares its data line with others, so it lets go when not selected.
            "cipo": Wire("spi.cipo", "output", enable="cs"),
        }

    def component(self, pace: CorePace) -> wiring.Component:
        return Framed(SpiTarget(), self._framing(pace))

    def report(self) -> dict[str, Any]:
        return {"link": "spi"}

    def abilities(self) -> object:
        return self.clock.mhz
