"""What both styles of core have in common: their ports, and what they tell of themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from lnn_hw.graph.graph import Graph


@dataclass(frozen=True)
class Resources:
    """Logic cells (a 4-input LUT with its flip-flop), block RAMs of 4 kbit, and multipliers."""

    cells: int = 0
    rams: int = 0
    dsps: int = 0


@dataclass(frozen=True)
class Probe:
    """Where the Verilog holds a named signal of the model.

    At the clock edge `cycle` edges after the one that accepts a sample, if nothing has stalled,
    `wire & mask` equals `(value - offset) & mask`. `cycle` is negative in a folded core, which
    works on a sample while it is still on the input port.
    """

    wire: str
    cycle: int
    offset: int
    mask: int


def positions(widths: Sequence[int]) -> list[int]:
    """The lowest bit of each field of a stream's word. The first field is lowest."""
    return [0, *accumulate(widths)][:-1]


def word_width(widths: Sequence[int]) -> int:
    """AXI4-Stream carries whole bytes. Spare input bits are ignored and spare output bits are 0."""
    return -(-sum(widths) // 8) * 8


class Core(wiring.Component):
    """A graph behind two streams, with one transfer for each sample and each result.

    If nothing stalls, a result is transferred `latency` clock edges after its sample, and a sample
    is accepted every `interval` edges. Reset drops all samples in flight.
    """

    samples: stream.Interface
    results: stream.Interface
    latency: int
    interval: int
    estimate: Resources
    probes: dict[str, Probe]

    def __init__(self, graph: Graph, output_widths: Sequence[int]) -> None:
        self.input_widths, self.output_widths = graph.inputs, tuple(output_widths)
        super().__init__(
            {
                "samples": In(stream.Signature(word_width(graph.inputs))),
                "results": Out(stream.Signature(word_width(output_widths))),
            }
        )
