"""The samples and results of the Verilog bench, `lnn_core_tb.v`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.model.ports import Ports
from lnn_hw.verification import evidence, examples, guards
from lnn_hw.verification.subject import Subject

# The varied samples that every bench has: at least so many, and enough for so many blocks.
SAMPLES, BLOCKS = 256, 4
# To see an output's second value, it adds a stream of up to so many samples.
LONGEST = 1 << 22
# A stream of events has no long runs of equal words, so each of its samples takes a line.
LONGEST_OF_EVENTS = 1 << 14
REMEDY = "`lnn-hw verify DIR DATA` checks the core on rows in which a result is due."


@dataclass(frozen=True)
class BenchTables:
    """The tables of a bench. An entry stands for a run of equal words, so a long wait is short.

    An entry of `samples` is a count, whether a reset comes first, `tlast` and a word. One of
    `results` is a count and a word. `verdict` holds the lines to print if all results are right.
    """

    samples: list[tuple[int, ...]]
    results: list[tuple[int, int]]
    passes: bool
    verdict: list[str]


def plan(ports: Ports, pace: int) -> BenchTables:
    """Chooses the streams of a bench: for interlocks, durations and outputs, then a varied one."""
    subject, seen = Subject(ports, fixed=True), evidence.ComparedResults(ports.outputs)
    streams, missed = guards.streams(subject, pace)
    streams.append(_varied(subject))
    seen.add(results := _results(ports, streams))
    if seen.lacking:
        candidates = examples.candidates(subject, pace, seen)
        longest = LONGEST_OF_EVENTS if ports.graph.on_events and ports.graph.pacing else LONGEST
        for stream in examples.telling(subject, candidates, seen, longest):
            seen.add(subject.run(subject.graph, stream[None])[1])
            streams.insert(-1, stream)
        # What the chip learns outlasts a reset, so the streams are judged in their order.
        seen = evidence.ComparedResults(ports.outputs, seen.reasons)
        seen.add(results := _results(ports, streams))
    try:
        verdict = seen.judge("The bench", REMEDY)["findings"]
        verdict += [f"No samples were found in which '{title}' decides." for title in missed]
    except evidence.NothingCompared as error:
        verdict = [str(error)]
    codes, first, last = _joined(ports, streams)
    counts, starts = _runs(np.column_stack([first, last, codes]))
    sample_words = words.to_ints(ports.inputs.pack(codes[starts]))
    marks = (x[starts].astype(int).tolist() for x in (first, last))
    samples = list(zip(counts, *marks, sample_words, strict=True))
    counts, starts = _runs(results)
    expected = list(zip(counts, words.to_ints(ports.outputs.pack(results[starts])), strict=True))
    return BenchTables(samples, expected, seen.results > 0, verdict)


def _varied(subject: Subject) -> NDArray:
    """One stream, which for a core that is told of their ends holds a few recordings."""
    ports = subject.ports
    codes = examples.example(ports, max(SAMPLES, BLOCKS * ports.graph.stride))
    stream = subject.completed(codes[None])[0]
    if subject.framed:
        length = min(len(codes) // BLOCKS, ports.model.longest or len(codes))
        stream[length - 1 :: length, -1] = 1
    return stream


def _joined(ports: Ports, streams: list[NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    """The input codes of all the streams, and where streams start and recordings end."""
    samples = np.concatenate(streams)
    first = np.concatenate([np.arange(len(stream)) == 0 for stream in streams])
    last = (samples[:, -1] > 0) & ports.graph.framed
    return samples[:, : len(ports.graph.inputs)], first, last


def _results(ports: Ports, streams: list[NDArray]) -> NDArray:
    codes, first, last = _joined(ports, streams)
    return reference_decisions(ports.graph, np, codes, first, None, last)[1]


def _runs(rows: NDArray) -> tuple[list[int], NDArray]:
    """The length and the start of each run of equal rows."""
    starts = np.flatnonzero(np.diff(rows, axis=0, prepend=-1).any(axis=1))
    return np.diff(starts, append=len(rows)).tolist(), starts
