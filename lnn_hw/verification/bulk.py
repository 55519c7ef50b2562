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
from lnn_hw.verification.sliced import COPIES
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
        """Gives each copy `length` of the samples. Returns their results, and any fault."""
        size, count = self.ports.outputs.size, length // self.timing.every
        pins = tuple(self.design.ports[name] for name in ("rst", *PORT_WIRES))
        if (len(pins[3]), len(pins[6])) != (self.ports.inputs.width, 8 * size):
            return np.zeros((0, size), np.uint8), "the ports are not as wide as ports.json says"
        circuit, stateful = self.design.circuit, self.ports.graph.stateful
        # Long windows make for a few long streams.
        copies = min(-(-len(samples) // length), COPIES)
        results = np.empty((copies * count, -(-size // 8)), "<u8")

        def dealt(limbs: sliced.Rows) -> sliced.Rows:
            """A view by step and copy. With no state, copies may take turns, which is faster."""
            if stateful:
                return limbs.reshape(copies, -1, limbs.shape[1]).swapaxes(0, 1)
            return limbs.reshape(-1, copies, limbs.shape[1])

        sent = dealt(to_limbs(samples, copies * length))
        steps, fault = sliced.stream(
            sliced.power_up(circuit), circuit, pins, astuple(self.timing), sent, dealt(results)
        )
        whole = len(results) if not fault else steps if stateful else steps * copies
        return results.view(np.uint8)[:whole, :size], sliced.FAULTS[fault]
