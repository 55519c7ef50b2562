"""Fast converters that behave as their files say, as the ports of a link see them through its pads.

An output reaches its pin one cycle after its port. An input's port shows the pin's level at the
last clock edge.
"""

from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil

from lnn_hw.sensors.emulation import NEVER, Emulator, Pins
from lnn_hw.sensors.matching import SensorPlan


class EmulatedConverter(Emulator):
    """An emulated fast converter. `times` holds the clock edge at which it took each sample.

    Its data come as late as its file and the pads' `round_trip_ns` allow.
    """

    def __init__(
        self,
        pins: Pins,
        plan: SensorPlan,
        hz: Fraction,
        counts: Callable[[int], Sequence[int]],
        round_trip_ns: float,
    ) -> None:
        super().__init__(pins, plan, hz, counts)
        self.part, self.times = plan.devices[0].sensor.part, list[int]()
        timing = self.part.parallel or self.part.serial
        assert timing
        self.delay = ceil((Fraction(round_trip_ns) + timing.output_ns[1]) * hz / 10**9)
        self.coming: deque[tuple[int, dict[str, int]]] = deque()
        self.power_up()
        self.levels = {name: pins[name] for name in self.watched}

    def power_up(self) -> None:
        raise NotImplementedError

    def sample(self, edge: int) -> dict[str, int]:
        """Takes a sample, and returns each field's word as the part gives it."""
        self.served += 1
        self.times.append(edge)
        return {
            reading.field: (count ^ reading.signed << reading.bits - 1)
            << self.part.quantity(reading.field).bits - reading.bits
            for reading, count in zip(self.plan.readings, self.counts(self.served), strict=True)
        }

    def launch(self, edge: int, levels: dict[str, int]) -> None:
        self.coming.append((edge + self.delay, levels))

    def react(self) -> None:
        pins, now = self.pins, self.pins.cycles
        before, self.levels = self.levels, {name: pins[name] for name in self.levels}
        self.follow(now + 1, {name: self.levels[name] - before[name] for name in before})
        while self.coming and self.coming[0][0] <= now:
            for name, level in self.coming.popleft()[1].items():
                pins[name] = level
        self.wakes = self.coming[0][0] if self.coming else NEVER

    def follow(self, edge: int, changes: dict[str, int]) -> None:
        """Acts on the watched ports that have risen, by 1, or fallen, by -1."""
        raise NotImplementedError


class ParallelConverter(EmulatedConverter):
    """An emulated converter with a pin for each bit.

    If its clock is the design's own, it has no port to watch, and samples at every edge.
    """

    def power_up(self) -> None:
        pins, plan = self.pins, self.plan
        self.watched = () if plan.rate == self.hz else ("sck",)
        assert self.part.parallel
        self.bits = self.part.quantity(plan.readings[0].field).bits
        # Until its pipeline is full, it reads as if it were unplugged.
        self.pipeline: deque[int | None] = deque([None] * self.part.parallel.latency)
        for name, level in self.data(None).items():
            pins[name] = level
        self.wakes = pins.cycles + 1

    def data(self, word: int | None) -> dict[str, int]:
        levels = {f"d{k}": 1 if word is None else word >> k & 1 for k in range(self.bits)}
        return levels | {"over": word is None}

    def follow(self, edge: int, changes: dict[str, int]) -> None:
        if changes.get("sck", 1) > 0:
            self.pipeline.extend(self.sample(edge).values())
            self.launch(edge, self.data(self.pipeline.popleft()))

    def react(self) -> None:
        super().react()
        if not self.watched:
            self.wakes = self.pins.cycles + 1


class SerialConverter(EmulatedConverter):
    """An emulated converter that shifts out its words.

    The ports `cs`, `sck` and `convert` are true while their pins are low.
    """

    def power_up(self) -> None:
        timing = self.part.serial
        assert timing
        self.timing = timing
        self.watched = ("cs", "sck", "convert") if timing.conversion_ns else ("cs", "sck")
        self.words, self.frame, self.bit = dict[str, int](), dict[str, int](), 0
        # The edge at which the conversion under way ends, and its words.
        self.converting: tuple[int, dict[str, int]] | None = None

    def follow(self, edge: int, changes: dict[str, int]) -> None:
        timing = self.timing
        if self.converting and self.converting[0] <= edge:
            self.words, self.converting = self.converting[1], None
        if timing.conversion_ns and changes["convert"] < 0:
            ends = edge + ceil(timing.conversion_ns[1] * self.hz / 10**9)
            self.converting = ends, self.sample(edge)
            self.coming.extend([(edge + self.delay, {"busy": 1}), (ends + 1, {"busy": 0})])
        if changes["cs"] > 0:
            self.frame, self.bit = self.words if timing.conversion_ns else self.sample(edge), 0
            self.launch(edge, self.data())
        elif changes["sck"] == (1 if timing.launch == "falling" else -1):
            self.bit += 1
            self.launch(edge, self.data())
        self.coming = deque(sorted(self.coming, key=lambda change: change[0]))

    def data(self) -> dict[str, int]:
        """The present bit on each line that is read."""
        levels: dict[str, int] = {}
        for reading in self.plan.readings:
            channel = self.part.fields[reading.field]
            size = self.timing.zeros + self.part.quantity(reading.field).bits
            word, place = divmod(self.bit, size)
            levels.setdefault(f"d{channel.line}", 0)
            if word == channel.word:
                levels[f"d{channel.line}"] = (
                    self.frame.get(reading.field, 0) >> size - 1 - place & 1
                )
        return levels
