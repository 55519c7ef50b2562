"""Many vectors through the Verilog, compiled to a program. It has no X or Z, and never stalls."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from lnn_hw.model.ports import Ports
from lnn_hw.sim.job import Timing
from lnn_hw.tools import cxxrtl, yowasp
from lnn_hw.tools.process import capture
from lnn_hw.verification.bench import Case, Outcome, Words, expect


@dataclass(frozen=True)
class Compiled:
    program: Path
    ports: Ports
    timing: Timing

    @classmethod
    def build(cls, source: Path, top: str, ports: Ports, timing: Timing) -> "Compiled":
        program = cxxrtl.compile_design(source.parent, [source.name], top, "stream_driver.cpp")
        return cls(program, ports, timing)

    def simulate(self, streams: Sequence[Words]) -> tuple[Words, str]:
        """The results of all the streams, and the fault that ended the run, if one did."""
        folder, sizes = self.program.parent, (self.ports.inputs.size, self.ports.outputs.size)
        with (folder / "samples").open("wb") as samples:
            for stream in streams:
                samples.write(stream.data)
        args = *astuple(self.timing), *sizes, "samples", "results", *map(len, streams)
        done = capture([self.program, *args], folder)
        if done.returncode or not (folder / "results").exists():
            raise yowasp.failure("The compiled simulation", done.stdout)
        return np.fromfile(folder / "results", np.uint8).reshape(-1, sizes[1]), done.stdout.strip()

    def run(self, cases: Sequence[Case]) -> list[Outcome]:
        results, fault = self.simulate([self.ports.inputs.pack(case.codes) for case in cases])
        outcomes = []
        for case in cases:
            expected = expect(self.ports, case.codes)
            own, results = np.split(results, [len(expected)])
            if fault and (len(own) < len(expected) or case is cases[-1]):
                return [*outcomes, Outcome(case, own, expected, fault)]
            outcomes.append(Outcome(case, own, expected))
        return outcomes
