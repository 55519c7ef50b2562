"""Runs cases on the cocotb bench, which unlike the bulk simulator can see an X or a Z."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.sim.job import JOB, RECORDS, CoreTiming, Record, Stream
from lnn_hw.tools import icarus
from lnn_hw.verification.cases import Case, Outcome, inexact
from lnn_hw.verification.subject import Subject


class _RequestFields(NamedTuple):
    """A request to the tuning port, with the answer that is expected.

    The first three fields are those of a request in a `Stream`. `value` is None if any will do.
    """

    sample: int
    address: int
    write: int | None
    value: int | None = None
    refused: bool = False


@dataclass(frozen=True)
class Bench:
    """The cocotb bench for the module `top` of a design that Icarus has compiled in `folder`."""

    folder: Path
    top: str
    subject: Subject
    timing: CoreTiming

    def run(self, cases: Sequence[Case], *, waves: bool = False) -> list[Outcome]:
        """Plays cases of one stream each. It stops after the first that breaks the handshake."""
        expected = [self.subject.expect(case.streams) for case in cases]
        requests = list(self._requests(cases))
        streams = [
            Stream(
                words.to_ints(self.subject.words(case.streams)),
                np.isin(np.arange(case.length), rows).tolist(),
                [request[:3] for request in case_requests],
                **case.pace,
            )
            for case, (rows, _), case_requests in zip(cases, expected, requests, strict=True)
        ]
        outcomes = []
        for case, (rows, expected_words), case_requests, record in zip(
            cases, expected, requests, self._records(streams, waves), strict=False
        ):
            size, count = self.subject.ports.outputs.size, len(record.results)
            if any(result >> 8 * size for result in record.results):
                raise LnnError(f"m_axis_tdata is wider than the {8 * size} bits of ports.json.")
            fault = record.fault or self._mistuned(case_requests, record)
            if case.smooth and self.timing.steady and not fault:
                fault = self._late(rows, case_requests, record)
            results = words.from_ints(record.results, size)
            outcomes.append(
                Outcome(case, rows[:count], results, expected_words[:count], fault, record)
            )
        return outcomes

    def _records(self, streams: list[Stream], waves: bool) -> list[Record]:
        job = {"timing": asdict(self.timing), "streams": list(map(vars, streams))}
        (self.folder / JOB).write_text(json.dumps(job))
        (self.folder / RECORDS).unlink(missing_ok=True)
        cycles = sum(len(s.words) * self.timing.interval + self.timing.span for s in streams)
        log = icarus.run_cocotb(
            self.folder, self.top, "lnn_hw.sim.stream_bench", waves=waves, seconds=600 + cycles / 10
        )
        path = self.folder / RECORDS
        records = [Record(**r) for r in json.loads(path.read_bytes())] if path.exists() else []
        if not records or ("FAIL=0" not in log and not records[-1].fault):
            lines = [line.strip() for line in log.splitlines() if "*****" not in line]
            raise LnnError("\n  ".join(["The cocotb bench could not run:", *lines[-12:]]))
        return records

    def _requests(self, cases: Sequence[Case]) -> Iterator[list[_RequestFields]]:
        """Yields each case's requests to the tuning port.

        A case first reads what power-up or the case before it has left, then makes its writes, and
        at the end reads every tunable again. The first write of each tunable is followed by writes
        that must be refused, and is then read back.
        """
        subject, current_codes = self.subject, self.subject.defaults
        tops = [register.bounds.hi for register in subject.tunables]
        for case in cases:
            requests = [_RequestFields(0, k, None, value) for k, value in enumerate(current_codes)]
            for sample, k in np.argwhere(subject.writes(case.streams)).tolist():
                value = int(case.streams[0, sample, subject.inputs + k])
                requests.append(_RequestFields(sample, k, value))
                if not sample:
                    if (tops[k] + 1).bit_length() <= max(tops).bit_length():
                        requests.append(_RequestFields(0, k, tops[k] + 1, refused=True))
                    if len(tops).bit_count() > 1:
                        requests.append(_RequestFields(0, len(tops), 0, refused=True))
                    requests.append(_RequestFields(0, k, None, value))
            current_codes = subject.tuned(case.streams[0])
            yield requests + [
                _RequestFields(case.length, k, None, value) for k, value in enumerate(current_codes)
            ]
            if case.pace.get("cut"):
                current_codes = []

    def _mistuned(self, requests: list[_RequestFields], record: Record) -> str:
        """Describes the first wrong answer of the tuning port, or returns ""."""
        for request, (value, refused) in zip(requests, record.answers, strict=False):
            where = f"address {request.address} of the tuning port"
            if refused != request.refused:
                did = "a read" if request.write is None else f"a write of {request.write}"
                return f"{did} at {where} was {'refused' if refused else 'not refused'}"
            if request.value not in (None, value):
                return f"{where} reads {value}, not {request.value}"
        return ""

    def _late(self, rows: np.ndarray, requests: list[_RequestFields], record: Record) -> str:
        """Describes how a steady core missed its stated timing, or returns ""."""
        accepted, delivered = np.array(record.accepted, int), np.array(record.delivered, int)
        samples = np.arange(len(accepted) - 1)
        uninterrupted = samples[~np.isin(samples + 1, [request.sample for request in requests])]
        latencies = delivered - accepted[rows[: len(delivered)]]
        return inexact(
            self.timing, latencies, np.diff(accepted)[uninterrupted], np.isin(uninterrupted, rows)
        )
