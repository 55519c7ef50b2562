"""What the readers of buses, microphones and fast converters have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from amaranth import Cat, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.hdl.links.link import Wire
from lnn_hw.sensors.faults import Fault
from lnn_hw.sensors.matching import CountScaling, SensorPlan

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
# A part with a `frame` pulls this low when it has a sample.
READY_WIRE = Wire("controls.0", "input", invert=True)


class SensorReader(ABC):
    """The timing and the wires for getting raw counts from sensors. All times are in clock cycles.

    `plan` has the rate that the reader really makes, which may not be the one that was asked for.
    `places` gives, for each of `readings`, where its bits are in `raw`, lowest first. Samples come
    at least `spacing` apart, and `raw` stays as it is for at least `hold` after each. `causes`
    gives the fault and the part's number for each code of the port `cause` but 0.
    """

    plan: SensorPlan
    readings: Sequence[CountScaling]
    places: Sequence[Sequence[int]]
    wires: dict[str, Wire]
    rate: float
    spacing: int
    hold: int
    cells: int
    causes: Mapping[int, tuple[Fault, int]]
    # The part and the bits of each piece of an identity that it reports as it starts.
    identities: Sequence[tuple[int, int]] = ()
    # The cycles of `hold` that are not left to the core, as a margin for its uneven pace.
    margin = 4
    # The cycles of its set-up, but for the waits.
    setup_cycles = rams = 0
    # Whether it lacks the time for a second read that the parts would allow.
    unchecked = False
    # How many of its lines are held low against a pull-up resistor, as a mean over time.
    lines_low = 0.0

    @abstractmethod
    def component(self) -> wiring.Component:
        """Builds the reader's hardware, whose ports are the `members`."""

    @property
    def raw_bits(self) -> int:
        return 1 + max(max(bits) for bits in self.places)

    @property
    def cause_bits(self) -> int:
        return max(self.causes).bit_length()

    @property
    def pins(self) -> dict[str, wiring.Member]:
        pins = {}
        for name, wire in self.wires.items():
            if wire.kind != "clock":
                pins[name] = Out(1) if wire.kind == "output" else In(1)
            if wire.kind == "open_drain":
                pins[f"{name}_low"] = Out(1)
        return pins

    @property
    def members(self) -> dict[str, wiring.Member]:
        """The ports of the reader's hardware.

        Pulses tell that `raw` is `fresh`, that it is `changing`, or that a sample was `lost`.

        `fresh` may come one cycle before the sample does. `cause` keeps the code of the last fault,
        even through a reset. A pulse of `identifying` asks for a report of the lowest bits of
        `raw`, and waits while the line is `reporting`. `out_of_range` pulses for such an input.
        While the reader is held in reset, each pulse of `shift` moves `bit` into `raw`.
        `skip_waits` is for simulation: it cuts short the time that a part is given to start, and
        that a button is given to settle.
        """
        pulses = dict.fromkeys(("fresh", "changing", "lost", "identifying", "out_of_range"), Out(1))
        controls = dict.fromkeys(("skip_waits", "reporting", "shift", "bit"), In(1))
        words = {"raw": Out(self.raw_bits), "cause": Out(self.cause_bits)}
        return {**self.pins, **pulses, **controls, **words}


def shift_in(m: Module, reader: Any, raw: Value) -> None:
    """Lets a host's test load the registers behind a reader's `raw`."""
    with m.If(reader.shift):
        m.d.sync += raw.eq(Cat(reader.bit, raw[:-1]))
