"""Real samples for a model, what `predict` gives for them, and the few to simulate."""

import ctypes
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lnn_hw.data.reader import rows_for
from lnn_hw.firmware import HEADER, SOURCE
from lnn_hw.flow.folder import Folder
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.reference import reference_values
from lnn_hw.tools import c_compiler

DECISIONS = 4
# So many samples of each kind are simulated.
TRIALS = 4


@dataclass(frozen=True)
class Trial:
    """One step from a known state. It stands for `weight` samples of the workload."""

    before: bytes
    sample: bytes
    result: bytes | None
    after: bytes
    weight: float


class Workload:
    """The rows of some data, up to `DECISIONS` results. A sample ends in a byte for `last`."""

    def __init__(self, folder: Path, data: Path) -> None:
        self.folder, self.ports = folder, Folder(folder).ports
        graph, rows = self.ports.graph, rows_for(self.ports.model, data, labelled=False)
        # A core with no `tlast` takes all the rows as one stream.
        first, last = (
            (rows.first, rows.last()) if graph.framed else (None, np.zeros(len(rows), bool))
        )
        due, codes = decisions(graph, rows.codes, first)
        self.results = [word.tobytes() for word in self.ports.outputs.pack(codes[:DECISIONS])]
        self.due = dict(zip(due[:DECISIONS].tolist(), self.results, strict=True))
        taken = slice(max(self.due) + 1)
        self.codes, self.last = rows.codes[taken], last[taken]
        self.samples = np.c_[self.ports.inputs.pack(self.codes), self.last.astype(np.uint8)]

    def trials(self) -> list[Trial]:
        """A spread of each kind of sample. Those of one kind run the same sections of the C.

        SERV takes minutes to simulate for one decision. So this computer runs the same C on all the
        samples, and notes the state before and after each of the chosen ones.
        """
        weights = {}
        for rows in self._kinds():
            chosen = rows[:: -(-len(rows) // TRIALS)]
            weights |= dict.fromkeys(chosen, len(rows) / len(chosen))
        size = f'#include "{HEADER}"\nint state_bytes(void) {{ return sizeof(lnn_core_state); }}\n'
        (self.folder / "size.c").write_text(size)
        command = [c_compiler.find(), "-O1", "-shared", "-fPIC", SOURCE, "size.c", "-o", "model.so"]
        subprocess.run(command, cwd=self.folder, check=True)
        library = ctypes.CDLL(str(self.folder / "model.so"))
        state = ctypes.create_string_buffer(library.state_bytes())
        result, trials = ctypes.create_string_buffer(self.ports.outputs.size), []
        library.lnn_core_reset(state)
        for row, sample in enumerate(map(bytes, self.samples)):
            before = state.raw
            library.lnn_core_step(state, sample, sample[-1], result)
            if row in weights:
                trials.append(Trial(before, sample, self.due.get(row), state.raw, weights[row]))
        return trials

    def _kinds(self) -> list[list[int]]:
        graph = optimise(self.ports.graph)
        guards = {guard for section in NodeRates(graph).sections() for guard in section.need or ()}
        first = np.r_[True, self.last[:-1]]
        values = reference_values(graph, np, self.codes, first, last=self.last)
        kinds = defaultdict(list)
        for row in range(len(self.codes)):
            kinds[first[row], row in self.due, *(values[guard][row] for guard in guards)].append(
                row
            )
        return list(kinds.values())
