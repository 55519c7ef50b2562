"""Checks a model's C on all the vectors that its Verilog gets, and on streams that end early."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lnn_hw.model.units.memory import Tripped
from lnn_hw.sim.c_bench import Bytes, CBench, Command, Failed, tuning
from lnn_hw.tools import c_compiler
from lnn_hw.verification import diagnose
from lnn_hw.verification.cases import CODES, DECIDING, Case, Outcome, failures, tally
from lnn_hw.verification.subject import Streams, Subject
from lnn_hw.verification.vectors import Vectors
from lnn_hw.verification.verilog import Verdict

# The kind of case in which streams end within a block.
UNFINISHED = "unfinished blocks"


def check(files: Mapping[str, bytes], prefix: str, subject: Subject, chosen: Vectors) -> Verdict:
    """Compiles a model's C, and compares its results with the reference.

    `files` holds the source and the header, by file name. The names in the C start with `prefix`.
    """
    if not (compiler := c_compiler.find()):
        return Verdict({"not_checked": f"there is no C compiler. {c_compiler.REMEDY}"})
    ports, cases = subject.ports, [case for case in chosen.cases if case.samples]
    if ports.with_ends is not ports:
        # Unlike the core, the C is told where a stream ends.
        subject = Subject(ports.with_ends)
        cases = [replace(c, streams=np.pad(c.streams, ((0, 0), (0, 0), (0, 1)))) for c in cases]
        cases += list(_unfinished(subject, cases))
    with TemporaryDirectory() as name:
        for file, content in files.items():
            (Path(name) / file).write_bytes(content)
        bench = CBench(
            Path(name), prefix, ports.inputs.size, ports.outputs.size, bool(subject.tunables)
        )
        try:
            bench.compile(compiler, next(file for file in files if file.endswith(".c")))
            outcomes = [_run(bench, subject, case) for case in cases]
        except Failed as error:
            return Verdict({"vectors": 0, "mismatches": 1}, [f"With {compiler}, {error}"])
    section = tally("The check of the C", ports.outputs, outcomes, [], chosen.reasons)
    del section["under_cocotb"]
    section["compiler"] = Path(compiler).name
    if failed := failures(outcomes):
        return Verdict(section, diagnose.describe(subject, failed[0], "the C"))
    return Verdict(section)


def _unfinished(subject: Subject, cases: list[Case]) -> Iterator[Case]:
    """Yields streams that end within a block: after an interlock has tripped, or anywhere."""
    model, graph, rng = subject.ports.model, subject.graph, np.random.default_rng(0)
    trips = tuple(graph.names[unit.name] for unit in model.units if isinstance(unit, Tripped))
    tops = np.array([graph.nodes[place].range.hi for place in trips])
    watched = replace(graph, outputs=trips, due=None)
    for case in cases:
        if case.kind not in ("rules", DECIDING, "random"):
            continue
        shape = case.streams.shape[:2]
        tripped = (2 * subject.run(watched, case.streams)[1] > tops).any(axis=1).reshape(shape)
        within = np.arange(1, case.length + 1) % model.every > 0
        for preferred in (within & tripped, within):
            streams, ends = case.streams.copy(), (preferred + rng.random(shape)).argmax(axis=1)
            streams[np.arange(len(streams)), ends, -1] = 1
            yield Case(UNFINISHED, streams)


def _run(bench: CBench, subject: Subject, case: Case) -> Outcome:
    size, batches, fault = max(CODES // case.streams[0].size, 1), [], ""
    for start in range(0, len(case.streams), size):
        streams = case.streams[start : start + size]
        rows, results = bench.run(b"".join(map(np.ndarray.tobytes, _script(subject, streams))))
        due, expected = subject.expect(streams)
        agreed = len(due)
        if len(disputed := np.setxor1d(rows, due)):
            agreed = int(np.searchsorted(due, disputed[0]))
            what = (
                "no result, though one is due" if disputed[0] in due else "a result that is not due"
            )
            fault = f"sample {disputed[0] % case.length + 1} of a stream gave {what}"
        batches.append((due[:agreed] + start * case.length, results[:agreed], expected[:agreed]))
        if fault:
            break
    rows, results, expected = map(np.concatenate, zip(*batches, strict=True))
    return Outcome(case, rows, results, expected, fault)


def _script(subject: Subject, streams: Streams) -> Iterator[Bytes]:
    """Yields the commands for the C's test driver.

    The first stream starts at power-up. Each later one starts in the state that the one before it
    left, which the restart must clear.
    """
    yield np.array([Command.POWER_UP], np.uint8)
    for address, register in enumerate(subject.tunables):
        yield tuning(Command.EXPECT_REFUSAL, address, [register.bounds.hi + 1])
        yield tuning(Command.EXPECT, address, [register.initial])
    if subject.tunables:
        yield tuning(Command.EXPECT_REFUSAL, len(subject.tunables), [0])
    commands = _commands(subject, streams)
    yield commands[0]
    if subject.tunables:
        for address, code in enumerate(subject.tuned(streams[0])):
            yield tuning(Command.EXPECT, address, [code])
    starts = np.full((len(streams) - 1, 1), Command.NEW_STREAM, np.uint8)
    yield np.hstack([starts, commands[1:]])


def _commands(subject: Subject, streams: Streams) -> Bytes:
    """Returns a row of bytes for each stream: its samples, with writes of tunables between."""
    count, length, _ = streams.shape
    words = subject.words(streams)
    marks = words[:, -1] if subject.framed else np.full(len(words), Command.SAMPLE, np.uint8)
    samples = np.c_[marks, words[:, : subject.ports.inputs.size]].reshape(count, length, -1)
    writes, pieces = subject.writes(streams), []
    for start, stop in pairwise(sorted({0, length, *np.flatnonzero(writes.any(axis=1))})):
        for address in np.flatnonzero(writes[start]).tolist():
            codes = streams[:, start, subject.inputs + address]
            pieces.append(tuning(Command.WRITE, address, codes))
        pieces.append(samples[:, start:stop].reshape(count, -1))
    return np.hstack(pieces)
