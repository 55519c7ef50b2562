"""From the user's options to a link, on the clock that takes the least power."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links import decision
from lnn_hw.hdl.links.clocks import clock_for
from lnn_hw.hdl.links.hosts import SpiLink, UartLink
from lnn_hw.hdl.links.link import CorePace, Link, LinkClock
from lnn_hw.hdl.links.planning import plan_for
from lnn_hw.hdl.links.sensors import LEARN, Duties, SensorLink
from lnn_hw.host.frames import Frames
from lnn_hw.model.ports import Ports
from lnn_hw.rules.fields import Field
from lnn_hw.sensors import catalogue, matching
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.sensors.description import FAST_BUSES
from lnn_hw.sensors.trigger import EXAMPLE, BurstTrigger
from lnn_hw.tools import power
from lnn_hw.tools.devices import ICE40, UP5K, Device

# `--link` also takes these for a sensor, whose channels then feed the inputs in order.
CONVERTERS = ("mcp3008", "mcp3208")
LINKS = ("uart", "spi", "none", *CONVERTERS)
# Below some tens of kHz, the chip's static power is all that is left.
MAX_HALVINGS = 8
# The share of a chip's block RAM that may hold a burst for `record`.
BURST_SHARE = Fraction(4, 5)


@dataclass(frozen=True)
class LinkOptions:
    """The user's options for a link, from which it makes the link for a model.

    `kind` is one of `LINKS`. Without a `rate`, the model's own holds. `check`, `trigger` and
    `decision` are the options of `build`.
    """

    kind: str
    clock: LinkClock
    baud: int | None = None
    rate: float | None = None
    sensors: Sequence[Sensor] = ()
    device: Device = UP5K
    check: bool = True
    trigger: str | None = None
    decision: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in LINKS:
            raise LnnError(f"--link: there is no '{self.kind}'. Use one of {', '.join(LINKS)}.")
        if self.rate is not None and not 1e-6 <= self.rate < float("inf"):
            raise LnnError(f"--rate: {self.rate} is no rate. Give samples a second, such as 100.")
        if self.sensors and self.kind not in ("uart", "none"):
            raise LnnError(f"--link {self.kind} needs the sensor's pins. Use --link uart or none.")
        if self.kind == "none" and not self.sensors:
            raise LnnError("--link none leaves the core no samples. Name a --sensor too.")
        for option in ("trigger", "decision"):
            if getattr(self, option) is not None and not self.is_fast:
                raise LnnError(
                    f"--{option} is for a parallel or a fast serial converter, such as "
                    "--sensor ad9226. See docs/guides/converters.md."
                )

    @property
    def is_fast(self) -> bool:
        """Whether the sensor is a converter that samples when the FPGA's clock says."""
        return any(bus in FAST_BUSES for sensor in self.sensors for bus in sensor.part.buses)

    def link(self, ports: Ports | None) -> Link:
        """The link on the board's own clock, or on a PLL's if the rate needs that.

        Without `ports`, it only reports samples.
        """
        make, clock = self._maker(ports)
        return make(clock)

    def slowest(self, ports: Ports | None, pace: CorePace) -> Link:
        """The link on a clock that is divided as far as that saves power.

        It must do all that it does on the board's clock, and the core must keep up. A slower clock
        keeps an I2C bus busy for longer, so the pull-ups may take more than the chip saves.
        """
        make, clock = self._maker(ports)
        full = make(clock)
        # A slower clock would lengthen a fast converter's delay.
        if not (clock.divisible and full.rate) or clock.pll or self.is_fast:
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
        """The samples a second that a core must be able to take at the link's full clock."""
        link = self.link(ports)
        cycles = link.core_cycles()
        return cycles and ceil(float(link.clock.hz) / cycles)

    def _maker(self, ports: Ports | None) -> tuple[Callable[[LinkClock], Link], LinkClock]:
        """Returns a function that makes the link on a clock, and the fastest clock to give it."""
        declared = ports.model.rate if ports else None
        rate = declared if self.rate is None else Fraction(str(self.rate))
        if ports and not self.sensors and self.kind not in CONVERTERS:
            layout, binding = Frames.of(ports), self.rate is not None
            if self.kind == "spi":
                return lambda clock: SpiLink(layout, clock, rate, binding), self.clock
            return lambda clock: UartLink(layout, clock, rate, self.baud, binding), self.clock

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
            layout = Frames(int.from_bytes(digest[:4]), sum(field.width for field in inputs), 0)
        duties = self._duties(ports, layout, inputs)
        fastest = clock_for(plan, self.clock, self.device)
        return lambda clock: SensorLink(layout, clock, plan, inputs, duties), fastest

    def _duties(self, ports: Ports | None, layout: Frames, inputs: Sequence[Field]) -> Duties:
        uart = self.kind == "uart"
        duties = Duties(uart, self.baud, self.check and uart)
        if not ports:
            if self.trigger or self.decision:
                raise LnnError(
                    "--trigger and --decision are for a build with a model. Give the trigger to "
                    "`lnn-hw record` instead."
                )
            block_bits = 4096 if self.device.family is ICE40 else 16384
            return replace(duties, ram_bits=int(BURST_SHARE * self.device.rams * block_bits))
        labels, pacing = decision.labels_of(ports.outputs.fields), ports.graph.pacing
        is_spaced = pacing and pacing.burst == 1 and not pacing.assumed
        return replace(
            duties,
            longest=ports.model.longest,
            trigger=self._trigger(ports, layout, inputs) if self.is_fast else None,
            spacing=pacing.spacing if pacing and is_spaced else layout.stride or 1,
            labels=tuple(labels),
            decision=None if self.decision is None else decision.find_label(self.decision, labels),
        )

    def _trigger(
        self, ports: Ports, layout: Frames, inputs: Sequence[Field]
    ) -> BurstTrigger | None:
        """What cuts a fast converter's samples into the clips that a model of recordings needs."""
        longest = ports.model.longest
        if self.trigger is None:
            if layout.framed and (layout.due_at_last or longest):
                raise LnnError(
                    "--sensor: the model decides on whole recordings, so something must cut them "
                    f"out of the stream. Give the trigger that they had, as in --trigger {EXAMPLE}."
                )
            return None
        if not layout.framed:
            raise LnnError(
                "--trigger: the model reads an endless stream, and no clips. Leave the option out, "
                "or write 'every recording' in the rules."
            )
        trigger = BurstTrigger.parse(self.trigger, inputs, longest)
        if trigger.samples > longest > 0:
            raise LnnError(
                f"--trigger: the model takes recordings of up to {longest:,} samples, not "
                f"{trigger.samples:,}."
            )
        return trigger


def _for_lookalikes(sensor: Sensor) -> Sensor:
    """Leaves out the fields that a look-alike would scale otherwise, unless fields are listed."""
    part = sensor.part
    common = tuple(field for field in part.fields if part.quantity(field).lookalikes)
    if sensor.fields or len(common) == len(part.fields):
        return sensor
    return replace(sensor, fields=common)


def overhead(ports: Ports) -> int:
    """About how many cells the usual link adds to a core."""
    return UartLink(Frames.of(ports), LinkClock(12)).cells()
