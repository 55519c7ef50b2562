"""Picks the vectors that go through cocotb, and their pace. Each case here is one stream."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lnn_hw.sim.job import CoreTiming
from lnn_hw.verification.cases import ROWS, Case, Outcome
from lnn_hw.verification.examples import topped_up
from lnn_hw.verification.subject import Streams, Subject
from lnn_hw.verification.vectors import Vectors, within

PORT_WIRES = [f"{side}_axis_t{part}" for side in "sm" for part in ("valid", "ready", "data")]
STALLS, RESETS, DIAGRAM = "stalls", "resets", "diagram"
# The report's timing diagram keeps this many changes of each wire.
MOST_CHANGES = 48
# This many samples are searched for an output value that cocotb's share lacks.
OPENINGS = 1 << 20


def singly(subject: Subject, cases: Sequence[Case]) -> list[Case]:
    """Returns the same samples as cases of one stream each.

    The samples of a model with no memory follow each other in one stream, without a reset.
    """
    if not subject.remembers:
        return [Case(case.kind, case.streams.swapaxes(0, 1)) for case in cases]
    return [
        Case(case.kind, stream[None, : None if case.sizes is None else case.sizes[k]])
        for case in cases
        for k, stream in enumerate(case.streams)
    ]


def share(subject: Subject, cases: Sequence[Case], rows: int, others: int) -> list[Case]:
    """Picks up to `rows` of the user's rows, as one stream, and about `others` other samples."""
    picked = [Case(ROWS, _joined([case], rows)) for case in cases if case.kind == ROWS]
    for case in singly(subject, within([case for case in cases if case.kind != ROWS], others)):
        if others > 0:
            picked.append(Case(case.kind, case.streams[:, : others if subject.remembers else None]))
            others -= case.samples
    return picked


def with_values(subject: Subject, shared: list[Case], chosen: Vectors, most: int) -> list[Case]:
    """Returns `shared`, with streams of up to `most` samples for the output values that it lacks.

    Longer ones are left to the bulk simulator.
    """
    openings = [
        replace(case, streams=case.streams[:, :most]) for case in within(chosen.cases, OPENINGS)
    ]
    return topped_up(subject, shared, replace(chosen, cases=openings), most)[0]


def _joined(cases: Sequence[Case], most: int) -> Streams:
    """Returns up to `most` of the first samples of each case, as one stream."""
    openings = []
    for case in cases:
        samples = case.streams.reshape(-1, case.streams.shape[2])[: 8 * most]
        openings.append(samples[case.is_unpadded(np.arange(len(samples)))][:most])
    return np.concatenate(openings)[None]


def rough(subject: Subject, cases: Sequence[Case], timing: CoreTiming, cycles: int) -> list[Case]:
    """Returns streams with stalls on both ports and sudden resets, of about `cycles` in all."""
    rng, pool = np.random.default_rng(1), _joined(cases, 4096)
    # A stream that reaches results is worth some more time, but those of long blocks are left to
    # the bulk simulator.
    stride = min(subject.graph.stride or 8, max(cycles // (12 * timing.interval), 1))
    size = max(cycles // (12 * timing.interval), 3 * stride)

    def random_samples(count: int) -> Streams:
        return pool[:, rng.integers(0, pool.shape[1], count)]

    # Enough to fill the core, and to keep a sample waiting at its input.
    filling = timing.span // timing.interval + 3 * stride
    full = min(2 * timing.span + stride * timing.interval + 12, 2 * cycles)
    rough_cases = []
    for seed, (gaps, stalls) in enumerate([(0, 0.5), (0.5, 0), (0.4, 0.4)]):
        # The first reset finds the core full. The others come at any time.
        pace = {"stalls": 0.2, "cut": int(rng.integers(1, full))} if seed else {"stalls": 1}
        rough_cases.append(
            Case(RESETS, random_samples(filling), {"cut": full, "seed": seed} | pace)
        )
        pace = {"gaps": gaps, "stalls": stalls, "seed": seed, "cut": 2 * cycles}
        rough_cases.append(Case(STALLS, random_samples(size), pace))
    return rough_cases


def diagram(subject: Subject, cases: Sequence[Case]) -> Case:
    """Returns a few samples for the report's timing diagram, if possible with varied results."""
    pool = _joined(cases, 1024)
    if subject.remembers:
        return Case(DIAGRAM, pool[:, :8], {"watch": PORT_WIRES})
    rows, results = subject.expect(pool)
    firsts = np.append(rows[np.unique(results, axis=0, return_index=True)[1]], 0)
    return Case(
        DIAGRAM, pool[:, np.resize(firsts[: max(len(firsts) - 1, 1)], 4)], {"watch": PORT_WIRES}
    )


def drawn(outcome: Outcome) -> dict[str, str]:
    """Returns each port wire's changes in a run, as `cycle:hex` with spaces between."""
    return {
        wire: " ".join(
            f"{cycle}:{int(bits, 2):x}" if set(bits) <= {"0", "1"} else f"{cycle}:x"
            for cycle, bits in changes[:MOST_CHANGES]
        )
        for wire, changes in outcome.record.changes.items()
    }
