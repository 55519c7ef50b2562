"""What the sequencer and the microphones have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.link import Wire
from lnn_hw.sensors.matching import Plan, Reading

# Every bus uses the board's four `spi` pins, in the places that Pmods give to its signals.
_CLOCK, _DATA = Wire("spi.sck", "output"), Wire("spi.cipo", "input")
BUS_WIRES = {
    "i2c": {"scl": Wire("spi.cipo", "open_drain"), "sda": Wire("spi.sck", "open_drain")},
    "spi": {
        "cs": Wire("spi.cs", "output", invert=True),
        "sck": _CLOCK,
        "copi": Wire("spi.copi", "output"),
        "cipo": _DATA,
    },
    "i2s": {"sck": _CLOCK, "ws": Wire("spi.cs", "output"), "sd": _DATA},
    "pdm": {"sck": _CLOCK, "sd": _DATA},
}


class Reader(ABC):
    """Gets raw counts from sensors. All times are in clock cycles.

    `plan` has the rate that it really makes, where that is not the one that was asked for.
    `places` gives, for each of `readings`, where its bits are in `raw`, lowest first. Samples come
    at least `spacing` apart, and `raw` stays as it is for at least `hold` after each.
    """

    plan: Plan
    readings: Sequence[Reading]
    places: Sequence[Sequence[int]]
    wires: dict[str, Wire]
    rate: float
    spacing: int
    hold: int
    cells: int
    # The cycles of its set-up, but for the waits.
    setup_cycles = rams = 0
    # Whether it lacks the time for a second read that the parts would allow.
    unchecked = False
    # As for a `Link`.
    lines_low = 0.0

    @abstractmethod
    def component(self) -> wiring.Component:
        """Its hardware, with the `members`."""

    @property
    def raw_bits(self) -> int:
        return 1 + max(max(each) for each in self.places)

    @property
    def pins(self) -> dict[str, wiring.Member]:
        pins = {}
        for name, wire in self.wires.items():
            pins[name] = Out(1) if wire.kind == "output" else In(1)
            pins |= {f"{name}_low": Out(1)} if wire.kind == "open_drain" else {}
        return pins

    @property
    def members(self) -> dict[str, wiring.Member]:
        """Pulses tell that `raw` is `fresh`, that it is `changing`, or that a sample was `lost`.

        `foreign` comes with `lost` if a part has answered with the wrong identity.
        `skip_waits` is for simulation: it cuts short the time that a part is given to start,
        and that a button is given to settle.
        """
        pulses = dict.fromkeys(("fresh", "changing", "lost", "foreign"), Out(1))
        return {**self.pins, **pulses, "raw": Out(self.raw_bits), "skip_waits": In(1)}
