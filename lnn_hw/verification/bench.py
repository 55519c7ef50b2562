"""A design under the cocotb stream bench, and the comparison of its results with the reference."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Ports
from lnn_hw.model.reference import Reference
from lnn_hw.sim.job import JOB, RECORDS, Record, Stream, Timing
from lnn_hw.tools import icarus
from lnn_hw.verification.vectors import Codes

Words = NDArray[np.uint8]


@dataclass(frozen=True)
class Case:
    """A stream of samples after a reset. `pace` holds the other fields of its `Stream`."""

    kind: str
    codes: Codes
    pace: Mapping[str, Any] = field(default_factory=dict)

    @property
    def smooth(self) -> bool:
        return not any(self.pace.get(hindrance) for hindrance in ("gaps", "stalls"))


@dataclass(frozen=True)
class Outcome:
    """`wrong` holds the numbers of the results that differ. `fault` is any other failure.

    With `length`, the case was cut into streams of so many samples.
    """

    case: Case
    results: Words
    expected: Words
    fault: str = ""
    record: Record = field(default_factory=Record)
    length: int | None = None

    @property
    def wrong(self) -> NDArray:
        return np.flatnonzero((self.results != self.expected[: len(self.results)]).any(axis=1))

    @property
    def mismatches(self) -> int:
        return len(self.wrong) + bool(self.fault)


def expect(ports: Ports, codes: Codes, first: NDArray | None = None) -> Words:
    """The result words of the PyTorch reference for one stream, or one from each `first`."""
    results = Reference(ports.graph)(torch.tensor(codes), first).numpy()
    return ports.outputs.pack(results[ports.graph.stride - 1 :: ports.graph.stride])


def timing(ports: Ports, core: Mapping[str, Any]) -> Timing:
    return Timing(core["latency_cycles"], core["interval_cycles"], ports.graph.stride)


def tally(bulk: Sequence[Outcome], watched: Sequence[Outcome]) -> dict[str, Any]:
    """Counts for a report. `watched` are cocotb's outcomes. A vector that both ran counts once."""
    kinds = Counter[str]()
    for outcome in watched:
        kinds[outcome.case.kind] += len(outcome.results)
    under_cocotb = kinds.total()
    kinds |= Counter({outcome.case.kind: len(outcome.results) for outcome in bulk})
    return {
        "vectors": kinds.total(),
        "mismatches": sum(outcome.mismatches for outcome in (*bulk, *watched)),
        "under_cocotb": under_cocotb,
        "kinds": dict(kinds),
    }


@dataclass(frozen=True)
class Bench:
    """The module `top` of a design that Icarus has compiled in `folder`."""

    folder: Path
    top: str
    ports: Ports
    timing: Timing

    def run(self, cases: Sequence[Case], *, waves: bool = False) -> list[Outcome]:
        """Plays the cases in order, as far as the first that breaks a rule of the ports."""
        streams = [vars(Stream(self._words(case), **case.pace)) for case in cases]
        job = {"timing": asdict(self.timing), "streams": streams}
        (self.folder / JOB).write_text(json.dumps(job))
        (self.folder / RECORDS).unlink(missing_ok=True)
        cycles = sum(len(case.codes) * self.timing.interval + self.timing.span for case in cases)
        log = icarus.run_cocotb(
            self.folder, self.top, "lnn_hw.sim.stream_bench", waves=waves, seconds=120 + cycles / 10
        )
        path = self.folder / RECORDS
        records = [Record(**r) for r in json.loads(path.read_bytes())] if path.exists() else []
        if not records or ("FAIL=0" not in log and not records[-1].fault):
            lines = [line.strip() for line in log.splitlines() if "*****" not in line]
            raise LnnError("\n  ".join(["The cocotb bench could not run:", *lines[-12:]]))
        return [self._judge(case, record) for case, record in zip(cases, records, strict=False)]

    def _words(self, case: Case) -> list[int]:
        """Spare input bits are set at random, since the core must ignore them."""
        inputs = self.ports.inputs
        packed, spare = inputs.pack(case.codes), inputs.width - sum(inputs.widths)
        noise = np.random.default_rng(0).integers(0, 1 << spare, len(packed)) << (8 - spare)
        packed[:, -1] |= noise.astype(np.uint8)
        return words.to_ints(packed)

    def _judge(self, case: Case, record: Record) -> Outcome:
        size = self.ports.outputs.size
        if any(result >> 8 * size for result in record.results):
            raise LnnError(f"m_axis_tdata is wider than the {8 * size} bits of ports.json.")
        fault = record.fault or (self._late(record) if case.smooth else "")
        results = words.from_ints(record.results, size)
        return Outcome(case, results, expect(self.ports, case.codes), fault, record)

    def _late(self, record: Record) -> str:
        stated = self.timing
        answered = record.accepted[stated.every - 1 :: stated.every]
        for sample, result in zip(answered, record.delivered, strict=False):
            if result - sample != stated.latency:
                return f"the latency is {result - sample} cycles, not the stated {stated.latency}"
        for sent, (first, second) in enumerate(pairwise(record.accepted), 1):
            early = second - first < stated.interval and not sent % stated.every
            if early or second - first > stated.interval:
                return f"the interval is {second - first} cycles, not the stated {stated.interval}"
        return ""
