"""What every link has: pins, a component, a capacity and a report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Any, Literal

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.errors import LnnError
from lnn_hw.host.frames import DEFAULT_BAUD, Frames
from lnn_hw.tools.pll import Pll

# Rates that USB bridges and serial drivers make.
BAUDS = [9600, 19_200, 38_400, 57_600, DEFAULT_BAUD, 230_400, 250_000, 460_800, 500_000, 921_600]
BAUDS += [1_000_000, 1_500_000, 2_000_000, 3_000_000]
# The most by which a bit's time may be off, as a share. The host's own error and the sampling take
# up the rest of a UART's 5% margin.
MAX_BAUD_ERROR = Fraction(2, 100)
# The cycles that a link adds to a core's times, including a restart.
LINK_CYCLES = 8


@dataclass(frozen=True)
class LinkClock:
    """A board's clock, which may be off by the share `tolerance`, divided by `divisor`.

    With a `pll`, that makes the design's clock from the board's. `round_trip_ns` bounds the time
    from a clock edge, out through a pad's flip-flop and a short wire, and back into another.
    """

    board_mhz: float
    tolerance: float = 0
    divisible: bool = False
    divisor: int = 1
    pll: Pll | None = None
    round_trip_ns: tuple[float, float] = (0, 0)

    @property
    def mhz(self) -> float:
        return float(self.hz / 1_000_000)

    @property
    def hz(self) -> Fraction:
        return self.pll.hz if self.pll else Fraction(round(self.board_mhz * 1e6), self.divisor)

    @property
    def highest_hz(self) -> Fraction:
        return self.hz * (1 + Fraction(str(self.tolerance)))

    @property
    def lowest_hz(self) -> Fraction:
        return 2 * self.hz - self.highest_hz

    def bit_cycles(self, baud: int, least: int) -> int:
        """The cycles of a UART's bit, or 0 if that rate cannot be made with at least `least`."""
        cycles = round(self.hz / baud) if baud > 0 else 0
        exact = cycles >= least and abs(cycles * baud / self.hz - 1) <= MAX_BAUD_ERROR
        return cycles if exact else 0

    def bauds(self, asked: int | None, least: int) -> list[int]:
        """The baud rate that was asked for, or else all that the clock can make, slowest first."""
        bauds = [b for b in (BAUDS if asked is None else [asked]) if self.bit_cycles(b, least)]
        if not bauds:
            baud = "a usual rate" if asked is None else f"{asked} baud"
            raise LnnError(
                f"--baud: a clock of {self.mhz:g} MHz cannot make {baud}. Divide the clock by a "
                f"whole number of {least} or more."
            )
        return bauds


@dataclass(frozen=True)
class CorePace:
    """A core's timing and size, as a link needs to know them.

    `interval` is the most cycles from one sample to the next, and `latency` from a sample to its
    result. `cells` is the estimated size, which tells what a faster clock costs in power. `fields`
    has the width of each field of a sample, if the core asks for them one at a time.

    A core whose results come on events states its `response`: the cycles that it needs for a sample
    when it is idle. One that queues clips needs `clip_interval` cycles for each sample's time. A
    steady core gives each result exactly `exact_latency` cycles after the sample was offered.
    """

    interval: int = 1
    latency: int = 1
    cells: int = 0
    fields: tuple[int, ...] = ()
    response: int = 0
    clip_interval: float = 0
    exact_latency: int | None = None

    @classmethod
    def of(cls, core: Mapping[str, Any]) -> "CorePace":
        """Reads the pace from the `core` section of a report."""
        cells = core.get("estimate", {}).get("cells", 0)
        fields = tuple(core.get("reads_fields", ()))
        if clips := core.get("clips"):
            # A link sends one clip at a time, and the queue holds all of it.
            spread = clips["cycles"] / clips["spacing"]
            return cls(clips["interval"], clips["cycles"], cells, clip_interval=spread)
        response = core.get("response_cycles") or 0
        latency = core["latency_cycles"]
        exact = core["lead_cycles"] + latency if core.get("steady") else None
        return cls(core["interval_cycles"], latency, cells, fields, response, exact_latency=exact)

    @property
    def live_interval(self) -> float:
        """The fewest cycles between the samples of a source that cannot wait."""
        return max(self.interval, self.clip_interval)

    @property
    def wait(self) -> int:
        """The `span` for a link that offers each sample only after the last has had its time."""
        return self.response + LINK_CYCLES if self.response else self.span

    @property
    def span(self) -> int:
        """The cycles from offering a sample until a link holds its result."""
        return self.interval + self.latency + LINK_CYCLES

    def in_bytes(self, byte_cycles: float) -> tuple[int, int]:
        """The bytes that pass until a sample's result comes, and until the core takes another."""
        return ceil(self.wait / byte_cycles), ceil((self.interval + LINK_CYCLES) / byte_cycles)


@dataclass(frozen=True)
class Wire:
    """A pin. `role` is its place in a board's file, such as `spi.cs` or `selects.0`.

    The pin `x` of an `open_drain` wire is pulled low by the port `x_low`. An output floats unless
    any port named by `enable` is high. An `optional` wire is left out where it has no pin.

    A `registered` wire passes through the flip-flop in its pad, so its timing does not depend on
    placing and routing. A `clock` has no port: its pad repeats the design's clock.
    """

    role: str
    kind: Literal["input", "output", "open_drain", "clock"]
    invert: bool = False
    enable: str = ""
    optional: bool = False
    registered: bool = False


class Link(ABC):
    """A way to feed one model at `rate` samples a second, if that is known, on one clock."""

    layout: Frames
    clock: LinkClock
    rate: Fraction | None
    # Whether the latest result goes on header pins, and whether a host can get it.
    drives_results = sends_results = True
    # Whether a design that cannot keep up with the rate is refused.
    binding = True
    # The block RAMs that it takes, counted in those of an iCE40.
    rams = 0
    # How many of its lines are held low against a pull-up resistor, as a mean over time.
    lines_low = 0.0
    # Whether a host may feed the core with test vectors, whose results must not reach the pins.
    takes_tests = False

    @property
    @abstractmethod
    def wires(self) -> dict[str, Wire]:
        """The link's pins, by the names of its component's ports."""

    @abstractmethod
    def component(self, pace: CorePace) -> wiring.Component:
        """Builds the link's hardware, with ports for the wires and a `core_signature` as `core`."""

    @abstractmethod
    def capacity(self, pace: CorePace) -> float:
        """The samples a second that the link gets through a core of this pace."""

    @abstractmethod
    def core_cycles(self) -> float | None:
        """The cycles that the link leaves to the core for each sample, at its rate."""

    @abstractmethod
    def cells(self) -> int:
        """About how many logic cells the link adds to the core."""

    @abstractmethod
    def report(self) -> dict[str, Any]:
        """The link's entries in the `build` section of the report."""

    def delay_report(self, pace: CorePace) -> dict[str, Any]:
        """The link's entries in the `build` section that depend on the core's timing."""
        return {}

    def abilities(self) -> object:
        """A value that sums up what the link can do, which a slower clock must not change."""
        return None

    def keeps_up(self, pace: CorePace) -> bool:
        return self.rate is None or self.capacity(pace) >= float(self.rate)


def core_signature(layout: Frames, fields: int = 0) -> wiring.Signature:
    """A core as a link sees it. `result` is the latest one, and `done` pulses as it is renewed.

    `restart` starts a new stream, and `fault` makes the latest result invalid. The members that
    start with `tune_` are the core's own. So is `asked`, if it asks for one of so many `fields`.
    """
    members = {
        "sample": Out(layout.sample_bits),
        **dict.fromkeys(("valid", "last", "restart", "fault"), Out(1)),
        **dict.fromkeys(("ready", "done"), In(1)),
        "result": In(layout.result_bits),
    }
    if fields:
        members["asked"] = In(range(fields))
    return wiring.Signature(members | tuning_members(layout))


def tuning_members(layout: Frames) -> dict[str, wiring.Member]:
    """The core's port for tunables, as a host sees it, if it has one."""
    request = {"valid": 1, "write": 1, "address": layout.address_bits, "data": layout.code_bits}
    response = {"ready": 1, "value": layout.code_bits, "refused": 1}
    members = {f"tune_{name}": Out(bits) for name, bits in request.items()}
    members |= {f"tune_{name}": In(bits) for name, bits in response.items()}
    return members if layout.tunables else {}
