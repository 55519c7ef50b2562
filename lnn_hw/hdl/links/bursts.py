# amaranth: UnusedElaboratable=no
"""Cuts clips out of a fast stream where a level trigger fires, for a model or for `record`.

Like a reader's `fresh`, each pulse that announces a sample comes one cycle before it.
"""

from collections.abc import Sequence
from itertools import accumulate

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from lnn_hw.sensors.trigger import BurstTrigger

# The cycles from a sample's arrival at a `Clipper` to its leaving, without the samples `before`.
CLIPPER_CYCLES = 2


def _fields(sample: Value, widths: Sequence[int]) -> list[Value]:
    return [sample[end - w : end] for end, w in zip(accumulate(widths), widths, strict=True)]


class Clipper(wiring.Component):
    """A level trigger that passes on only the samples of clips.

    Clips start at least `spacing` samples apart. While `testing`, it passes every sample as it
    comes.
    """

    def __init__(self, trigger: BurstTrigger, widths: Sequence[int], spacing: int) -> None:
        self.trigger, self.widths, self.spacing = trigger, widths, spacing
        pulses = dict.fromkeys(("changing", "passes", "last"), Out(1))
        samples = {"sample": In(sum(widths)), "delayed": Out(sum(widths))}
        super().__init__({"arrives": In(1), "testing": In(1), **pulses, **samples})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        trigger, present, judged = self.trigger, Signal(), self.changing
        m.d.sync += [present.eq(self.arrives), judged.eq(present)]

        bits = (trigger.before + 1).bit_length()
        m.submodules.ring = ring = Memory(shape=len(self.sample), depth=1 << bits, init=[])
        write, read = ring.write_port(), ring.read_port()
        behind = Signal(bits, reset_less=True)
        m.d.comb += [write.data.eq(self.sample), write.en.eq(present)]
        m.d.comb += [read.addr.eq(behind), read.en.eq(judged), self.delayed.eq(read.data)]

        place, filled = Signal(bits), Signal()
        beyond, crossed = Signal(init=1), Signal(reset_less=True)
        reading = _fields(self.sample, self.widths)[trigger.channel]
        is_beyond = reading < trigger.level if trigger.falling else reading > trigger.level
        m.d.comb += write.addr.eq(place)
        with m.If(present):
            m.d.sync += [
                place.eq(place + 1),
                behind.eq(place - Mux(self.testing, 0, trigger.before)),
                filled.eq(filled | (place == trigger.before)),
                beyond.eq(is_beyond),
                crossed.eq(~beyond),
            ]

        age, clipping, resting = Signal(range(self.spacing)), Signal(), Signal()
        fires = beyond & crossed & filled & ~resting
        ends, rested = (age & count - 1 == count - 1 for count in (trigger.samples, self.spacing))
        m.d.comb += [
            self.passes.eq(judged & (fires | clipping | self.testing)),
            self.last.eq(ends & ~self.testing),
        ]
        with m.If(judged & (fires | resting)):
            m.d.sync += [
                age.eq(Mux(rested, 0, age + 1)),
                clipping.eq((fires | clipping) & ~ends),
                resting.eq(~rested),
            ]
        return m


def burst_settings(widths: Sequence[int], depth: int) -> data.StructLayout:
    """The layout of a `BurstRecorder`'s settings. With `forced`, it does not wait for the level."""
    counts = dict.fromkeys(("before", "after", "samples"), range(depth + 1))
    level = {"channel": range(len(widths)), "level": max(widths), "falling": 1, "forced": 1}
    return data.StructLayout(counts | level)


class BurstRecorder(wiring.Component):
    """A ring buffer of the latest samples, which freezes a set time after the trigger fires.

    A host shifts its settings in, and then may `arm` it for one burst at a time. While the burst is
    `draining`, a pulse of `send` asks for a report of each `kept` sample when the line is free. A
    sample that is `lost` spoils the burst under way, so the recorder waits for the next.
    """

    def __init__(self, widths: Sequence[int], depth: int) -> None:
        self.widths, self.depth = widths, depth
        controls = dict.fromkeys(("arrives", "lost", "shift", "bit", "arm", "reporting"), In(1))
        samples = {"sample": In(sum(widths)), "kept": Out(sum(widths))}
        super().__init__({**controls, **samples, "draining": Out(1), "send": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        settings = Signal(burst_settings(self.widths, self.depth), reset_less=True)
        with m.If(self.shift):
            m.d.sync += settings.eq(Cat(self.bit, settings.as_value()[:-1]))
        due, sample, crosses = self._compare(m, settings)

        m.submodules.ring = ring = Memory(shape=len(sample), depth=self.depth, init=[])
        write, read = ring.write_port(), ring.read_port()
        m.d.comb += [write.data.eq(sample), read.addr.eq(write.addr), self.kept.eq(read.data)]
        filling, waiting, finishing, rewinding = (Signal() for _ in range(4))
        # It counts down past 0, so that its highest bit alone tells the end.
        left = Signal(len(settings.samples) + 1, reset_less=True)
        ended, pause = left[-1], Signal(2)
        m.d.comb += write.en.eq(due & ~(finishing & ended | rewinding | self.draining))
        m.d.sync += [pause.eq(Cat(rewinding | self.send, pause)), self.send.eq(0)]
        with m.If(write.en | self.send):
            m.d.sync += [write.addr.eq(write.addr + 1), left.eq(left - ~ended)]

        with m.If(self.shift):
            m.d.sync += Cat(filling, waiting, finishing, rewinding, self.draining).eq(0)
        with m.Elif(self.arm | self.lost & (filling | waiting | finishing)):
            m.d.sync += [Cat(filling, waiting, finishing).eq(1), left.eq(settings.before)]
            m.d.sync += [rewinding.eq(0), self.draining.eq(0)]
        with m.Elif(filling & ended):
            m.d.sync += [filling.eq(0), waiting.eq(1)]
        with m.Elif(waiting & due & crosses):
            m.d.sync += [waiting.eq(0), finishing.eq(1), left.eq(settings.after - 1)]
        with m.Elif(finishing & ended):
            m.d.sync += [finishing.eq(0), rewinding.eq(1)]
        with m.Elif(rewinding):
            m.d.sync += [rewinding.eq(0), self.draining.eq(1), left.eq(settings.samples - 1)]
            m.d.sync += write.addr.eq(write.addr - settings.samples)
        with m.Elif(self.draining & ~(self.reporting | self.send | pause.any())):
            m.d.sync += [self.send.eq(~ended), self.draining.eq(~ended)]
        return m

    def _compare(self, m: Module, settings: data.View) -> tuple[Value, Value, Value]:
        """Compares each sample with the level, in steps of a cycle.

        Returns a pulse for each sample, and with it the sample and whether the trigger fires on it.
        """
        steps, samples = Signal(4), [self.sample]
        m.d.sync += steps.eq(Cat(self.arrives, steps))
        for _ in range(3):
            samples.append(Signal.like(self.sample, reset_less=True))
            m.d.sync += samples[-1].eq(samples[-2])
        reading, level = (Signal(max(self.widths), reset_less=True) for _ in range(2))
        beyond, before, crosses = (Signal(reset_less=True) for _ in range(3))
        inverted = settings.falling.replicate(len(level))
        m.d.sync += [
            reading.eq(Array(_fields(self.sample, self.widths))[settings.channel] ^ inverted),
            level.eq(settings.level ^ inverted),
            beyond.eq(reading > level),
        ]
        with m.If(steps[2]):
            m.d.sync += [before.eq(beyond), crosses.eq(beyond & ~before | settings.forced)]
        return steps[3], samples[3], crosses
