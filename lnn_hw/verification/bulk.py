"""Many vectors through a design's gates, at full pace. Unlike cocotb, this knows no X or Z."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from lnn_hw.model.ports import Ports
from lnn_hw.sim.job import Timing
from lnn_hw.tools.gates import Design
from lnn_hw.verification import sliced
from lnn_hw.verification.bench import Case, Outcome, Words, expect
from lnn_hw.verification.plan import PORT_WIRES
from lnn_hw.verification.sliced import COPIES, WORDS
from lnn_hw.verification.vectors import settling
from lnn_hw.words import to_limbs


@dataclass(frozen=True)
class Bulk:
    design: Design
    ports: Ports
    timing: Timing

    def run(self, cases: Sequence[Case]) -> list[Outcome]:
        """Plays the cases in order, as far as the first that breaks the timing."""
        outcomes: list[Outcome] = []
        for case in cases:
            length = self.length(len(case.codes))
            results, fault = self.simulate(self.ports.inputs.pack(case.codes), length)
            expected = expect(self.ports, case.codes, np.arange(len(case.codes)) % length == 0)
            outcomes.append(Outcome(case, results[: len(expected)], expected, fault, length=length))
            if fault:
                break
        return outcomes

    def length(self, samples: int) -> int:
        """The samples that each copy of the core takes. With windows, enough to fill them."""
        graph = self.ports.graph
        least = min(8 * settling(graph), samples) if graph.stateful else 1
        return -(-max(-(-samples // COPIES), least) // graph.stride) * graph.stride

    def simulate(self, samples: Words, length: int) -> tuple[Words, str]:
        """Gives each copy the next `length` samples. Returns their results, and any fault."""
        size, count = self.ports.outputs.size, length // self.timing.every
        planes = np.zeros((count, 64 * -(-size // 8), WORDS), np.uint64)
        circuit = self.design.circuit
        pins = tuple(self.design.ports[name] for name in ("rst", *PORT_WIRES))
        if (len(pins[3]), len(pins[6])) != (self.ports.inputs.width, 8 * size):
            return np.zeros((0, size), np.uint8), "the ports are not as wide as ports.json says"
        state = sliced.power_up(circuit)
        received, fault = sliced.stream(
            state, circuit, pins, astuple(self.timing), _to_planes(samples, length), planes
        )
        results = _from_planes(planes)[:, :size]
        return results[:received] if fault else results, sliced.FAULTS[fault]


def _to_planes(words: Words, length: int) -> sliced.Rows:
    """`planes[step, bit]` holds that bit of that step's word, for every copy."""
    by_copy = to_limbs(words, COPIES * length).reshape(64, WORDS, length, -1)
    planes = np.ascontiguousarray(by_copy.transpose(2, 3, 0, 1))
    sliced.transpose(planes.reshape(-1, 64, WORDS))
    return planes.reshape(length, -1, WORDS)


def _from_planes(planes: sliced.Rows) -> Words:
    sliced.transpose(planes.reshape(-1, 64, WORDS))
    by_copy = planes.reshape(len(planes), -1, 64, WORDS).transpose(2, 3, 0, 1)
    return np.ascontiguousarray(by_copy).view(np.uint8).reshape(COPIES * len(planes), -1)
