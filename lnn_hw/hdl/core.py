"""What both styles of core have in common: their ports, their target and their self-description."""

import re
import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amaranth import C, Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.graph.graph import Graph, Pacing
from lnn_hw.graph.state import Register
from lnn_hw.tools.devices import ICE40, UP5K, Device
from lnn_hw.words import word_width

DEFAULT_MHZ = 48.0
# A sample of this many bits or more takes less of a chip in a block RAM than in flip-flops.
WIDE_SAMPLE = 256
# The cells that it takes to keep a sample in a block RAM.
SAMPLE_RAM_CELLS = 50
# How many times faster than the UP5K's the logic of other chips is, by the start of their names.
SPEEDS = {"iCE40 HX": 2.2, "iCE40 LP": 1.4, "ECP5": 2.0, "GW": 1.3}


@dataclass(frozen=True)
class Resources:
    """A count of logic cells (a 4-input LUT with its flip-flop), block RAMs and multiplier blocks.

    For a whole core, `cycles` is the number of clock cycles that a sample takes, or under an event
    rate, the samples from one clip to the next. `sprams` are the UP5K's large single-port RAMs.
    """

    cells: int = 0
    rams: int = 0
    dsps: int = 0
    cycles: int = 0
    sprams: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(
            self.cells + other.cells,
            self.rams + other.rams,
            self.dsps + other.dsps,
            self.cycles + other.cycles,
            self.sprams + other.sprams,
        )

    def in_words(self) -> str:
        """The size as text, such as `434 cells and 6 RAMs`. Other blocks are named if used."""
        others = (self.dsps, "multiplier block"), (self.sprams, "SPRAM")
        counts = [(self.cells, "cell"), (self.rams, "RAM"), *(pair for pair in others if pair[0])]
        phrases = [f"{count:,} {name}{'' if count == 1 else 's'}" for count, name in counts]
        return f"{', '.join(phrases[:-1])} and {phrases[-1]}"


@dataclass(frozen=True)
class Target:
    """A chip: the clock to meet, and the room that a core may take. The default is an iCE40 UP5K.

    `speed` is how many times faster than the UP5K's the device's logic is. Other chips than an
    iCE40 have larger and slower RAMs, and need a LUT more to invert the result of an adder.
    `cycles` is the time between samples, if that is known, and `event_cycles` that between events.
    Only the target of a known chip has `sprams`, since no other chip takes the Verilog that uses
    them.
    """

    mhz: float = DEFAULT_MHZ
    rams: int = 30
    dsps: int = 8
    ice40: bool = True
    speed: float = 1.0
    cycles: int | None = None
    cells: int = UP5K.cells
    sprams: int = 0
    event_cycles: int | None = None

    @classmethod
    def of(cls, device: Device, mhz: float) -> "Target":
        """The target that may use all of a device, at a clock of `mhz`."""
        speed = next((s for start, s in SPEEDS.items() if device.name.startswith(start)), 1.0)
        ice40, room = device.family is ICE40, {"cells": device.cells, "sprams": device.sprams}
        return cls(mhz, device.rams, device.dsps, ice40, speed, **room)

    def size(self, needs: Resources) -> float:
        """One number for a core's share of the chip, in cells.

        A block of any kind counts for as many cells as the chip has for each block of that kind.
        """
        blocks = needs.rams / max(self.rams, 1) + needs.dsps / max(self.dsps, 1)
        return needs.cells + self.cells * (blocks + needs.sprams / max(self.sprams, 1))

    @property
    def ram_bits(self) -> int:
        return 4096 if self.ice40 else 18432

    @property
    def period(self) -> float:
        """The clock period in nanoseconds of UP5K logic, which the delay model counts in."""
        return 1000 / self.mhz * self.speed

    @property
    def usable_dsps(self) -> int:
        """The multiplier blocks that may be used at this clock.

        nextpnr does not time the inside of an iCE40's multiplier, so it gets 20 ns to itself.
        """
        return self.dsps if self.period >= 20 else 0

    def blocks(self, depth: int, width: int) -> int:
        """Block RAMs for a memory. A block trades depth for width, from 16 bits down to 2."""
        block_depths = (self.ram_bits // bits for bits in (2, 4, 8, 16))
        return min(-(-depth // d) * -(-width * d // self.ram_bits) for d in block_depths)


@dataclass(frozen=True)
class SignalProbe:
    """Where the Verilog holds a named signal of the model.

    At the clock edge `cycle` edges after the one that accepts a sample, if nothing has stalled,
    `wire & mask` equals `(value - offset) & mask`. `cycle` may be negative in a folded core, which
    works on a sample while it is still on the input port.
    """

    wire: str
    cycle: int
    offset: int
    mask: int


@dataclass(frozen=True)
class ClipTiming:
    """A core's timing for clips of up to `samples` samples that come `interval` cycles apart.

    The core takes each sample at once, and is done with the clip `cycles` after its first sample.
    The rules start clips at least `spacing` sample periods apart.
    """

    samples: int
    interval: int
    cycles: int
    spacing: int


def tuning_signature(tunables: Sequence[Register]) -> wiring.Signature:
    """The port for tunable registers, as the host sees it."""
    bits = max(1, *(register.bounds.width for register in tunables))
    request = {"valid": 1, "write": 1, "address": max(1, (len(tunables) - 1).bit_length())}
    members = {name: Out(width) for name, width in (request | {"data": bits}).items()}
    return wiring.Signature(members | {"ready": In(1), "value": In(bits), "refused": In(1)})


def _exceeds(value: Value, top: int) -> Value:
    """`value > top` as plain logic, which takes a third of the cells of a carry chain."""
    above: Value = C(0, 1)
    for position, bit in enumerate(value):
        above = bit & above if top >> position & 1 else bit | above
    return above


class Core(wiring.Component):
    """A graph behind two streams, with one transfer for each sample and each result.

    If nothing stalls, a result is transferred `latency` clock edges after its sample, and a sample
    is accepted every `interval` edges. An idle core works on a sample for `lead` edges before it
    accepts it. Reset drops all samples in flight and starts a new stream.

    A core that skips slow parts is not `steady`: those three are then upper bounds, for samples
    that are offered at least `interval` edges apart. Up to `backlog` samples can wait inside it.
    One that relies on a `pacing` which its graph cannot enforce keeps those bounds only while
    events are that far apart. One that has `clips` also takes those at a faster pace.

    A core that has `asked` reads one field of the sample at a time, and gives its number there a
    cycle before. The other fields do not matter then, so the sample may come from a memory.

    `last`, if the graph is framed, is part of a sample. `tuning`, if it has tunable registers,
    takes one access at a time, which is held until `ready`. On that edge, `value` is the register
    before any write, and no sample is accepted. Only later samples see the write.
    """

    # Cores are also made just for their estimates, which Amaranth would warn of.
    _MustUse__silence = True

    samples: stream.Interface
    results: stream.Interface
    last: Signal
    tuning: Any
    latency: int
    interval: int
    lead = 0
    steady = True
    backlog = 0
    pacing: Pacing | None = None
    clips: ClipTiming | None = None
    inner: "Core | None" = None
    asked: Signal | None = None
    estimate: Resources
    probes: dict[str, SignalProbe]

    def __init__(self, graph: Graph, output_widths: Sequence[int]) -> None:
        self.input_widths, self.output_widths = graph.inputs, tuple(output_widths)
        self.stride, self.framed, self.tunables = graph.stride, graph.framed, graph.tunables
        members = {
            "samples": In(stream.Signature(word_width(graph.inputs))),
            "results": Out(stream.Signature(word_width(output_widths))),
        }
        if self.framed:
            members["last"] = In(1)
        if self.tunables:
            members["tuning"] = In(tuning_signature(self.tunables))
        super().__init__(members)

    @property
    def mean_interval(self) -> int:
        """The cycles of a sample, averaged over a block."""
        return self.interval

    @property
    def span(self) -> int:
        """The most cycles from offering a sample to its result, behind any samples that wait."""
        return self.latency + self.interval * (1 + self.backlog)

    @property
    def response(self) -> int:
        """The most cycles for an idle core to take a sample, and to finish all its work on it."""
        return self.interval + self.latency

    @abstractmethod
    def elaborate(self, platform: object) -> Module: ...

    def _refuses(self, m: Module) -> Value:
        """Drives `tuning.refused`: no register has the address, or the code is out of its range."""
        port = self.tuning
        within = (
            (port.address == address) & ~(port.write & _exceeds(port.data, register.bounds.hi))
            for address, register in enumerate(self.tunables)
        )
        m.d.comb += port.refused.eq(~Cat(within).any())
        return port.refused


class Stems:
    """A mapping from users' names to distinct stems of Verilog identifiers.

    A wire's name is a stem and a suffix that ends in a digit, so it is never a keyword.
    """

    def __init__(self) -> None:
        self._stems: dict[str, str] = {}
        self._taken: set[str] = set()

    def __getitem__(self, name: str) -> str:
        if name not in self._stems:
            words = re.findall(r"[A-Za-z0-9]+", unicodedata.normalize("NFKD", name))
            stem = "_".join(words)[:48].rstrip("_")
            stem = stem if stem[:1].isalpha() else f"n{stem}"
            while stem in self._taken:
                stem = f"{stem}_{len(self._taken)}"
            self._taken.add(stem)
            self._stems[name] = stem
        return self._stems[name]
