"""From the user's options to a link, on the clock that takes the least power."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.hosts import SpiLink, UartLink
from lnn_hw.hdl.links.link import Clock, Link, Pace
from lnn_hw.hdl.links.planning import plan_for
from lnn_hw.hdl.links.sensors import LEARN, SensorLink
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import Ports
from lnn_hw.sensors import catalogue, matching
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.tools import power

# `--link` also takes these for a sensor, whose channels then feed the inputs in order.
CONVERTERS = ("mcp3008", "mcp3208")
LINKS = ("uart", "spi", "none", *CONVERTERS)
# Below some tens of kHz, the chip's static power is all that is left.
MAX_HALVINGS = 8


@dataclass(frozen=True)
class LinkOptions:
    """`kind` is one of `LINKS`. Without a `rate`, the model's own holds."""

    kind: str
    clock: Clock
    baud: int | None = None
    rate: float | None = None
    sensors: Sequence[Sensor] = ()

    def __post_init__(self) -> None:
        if self.kind not in LINKS:
            raise LnnError(f"--link: there is no '{self.kind}'. Use one of {', '.join(LINKS)}.")
        if self.rate is not None and not 1e-6 <= self.rate < float("inf"):
            raise LnnError(f"--rate: {self.rate} is no rate. Give samples a second, such as 100.")
        if self.sensors and self.kind not in ("uart", "none"):
            raise LnnError(f"--link {self.kind} needs the sensor's pins. Use --link uart or none.")
        if self.kind == "none" and not self.sensors:
            raise LnnError("--link none leaves the core no samples. Name a --sensor too.")

    def link(self, ports: Ports | None) -> Link:
        """The link on the board's own clock. Without `ports`, it only reports samples."""
        return self._maker(ports)(self.clock)

    def slowest(self, ports: Ports | None, pace: Pace) -> Link:
        """The link on a clock that is divided as far as that saves power.

        It must do all that it does on the board's clock, and the core must keep up. A slower clock
        keeps an I2C bus busy for longer, so the pull-ups may take more than the chip saves.
        """
        make = self._maker(ports)
        full = make(self.clock)
        if not (self.clock.divisible and full.rate):
            return full
        links = [full]
        for halvings in range(1, MAX_HALVINGS + 1):
            with suppress(LnnError):
                link = make(replace(self.clock, divisor=1 << halvings))
                same = link.abilities() == full.abilities() and link.rams <= full.rams
                if same and link.keeps_up(pace):
                    links.append(link)

        def milliwatts(link: Link) -> float:
            core = power.core_milliwatts(link.clock.mhz, link.cells() + pace.cells)
            return core + power.PULL_UP_MW * link.lines_low

        return min(links, key=milliwatts)

    def core_rate(self, ports: Ports) -> float | None:
        """The samples a second that a core must be able to take at the board's clock."""
        cycles = self.link(ports).core_cycles()
        return cycles and ceil(float(self.clock.hz) / cycles)

    def _maker(self, ports: Ports | None) -> Callable[[Clock], Link]:
        declared = ports.model.rate if ports else None
        rate = declared if self.rate is None else Fraction(str(self.rate))
        if ports and not self.sensors and self.kind not in CONVERTERS:
            layout, binding = Frames.of(ports), self.rate is not None
            if self.kind == "spi":
                return lambda clock: SpiLink(layout, clock, rate, binding)
            return lambda clock: UartLink(layout, clock, rate, self.baud, binding)

        if rate and declared and abs(rate / declared - 1) > matching.RATE_TOLERANCE:
            raise LnnError(
                f"--rate: the model is made for {float(declared):,.10g} samples a second, so a "
                "sensor cannot feed it at another rate. Leave the option out."
            )
        sensors = self.sensors
        if not sensors:
            converter = catalogue.find(self.kind)
            sensors = [replace(converter, fields=tuple(converter.part.fields))]
        if not ports:
            sensors = list(map(_for_lookalikes, sensors))
        inputs = ports.inputs.fields if ports else matching.native_inputs(sensors)
        button = (LEARN, "bit") if self.sensors else None
        sensed = [f for f in inputs if (f.name, f.kind) != button]
        plan = plan_for(ports.model if ports else None, sensors, sensed, rate)
        if ports:
            layout = Frames.of(ports)
        else:
            digest = hashlib.sha256(repr((inputs, plan.rate)).encode()).digest()
            layout = Frames(int.from_bytes(digest[:4]), sum(each.width for each in inputs), 0)
        longest = ports.model.longest if ports else 0
        return lambda clock: SensorLink(
            layout, clock, plan, inputs, self.kind == "uart", self.baud, longest
        )


def _for_lookalikes(sensor: Sensor) -> Sensor:
    """Unless fields are listed, it leaves out those that a look-alike would scale otherwise."""
    part = sensor.part
    common = tuple(field for field in part.fields if part.quantity(field).lookalikes)
    if sensor.fields or len(common) == len(part.fields):
        return sensor
    return replace(sensor, fields=common)


def overhead(ports: Ports) -> int:
    """About how many cells the usual link adds to a core."""
    return UartLink(Frames.of(ports), Clock(12)).cells()
