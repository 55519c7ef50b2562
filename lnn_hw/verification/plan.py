"""Which of the vectors go through cocotb, and at what pace. Each case here is one stream."""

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
MOST_CHANGES = 48
# The samples among which a value is sought that cocotb has not been given.
OPENINGS = 1 << 20


def singly(subject: Subject, cases: Sequence[Case]) -> list[Case]:
    """The same samples. Those of a model with no memory follow each other without a reset."""
    if not subject.remembers:
        return [Case(case.kind, case.streams.swapaxes(0, 1)) for case in cases]
    return [
        Case(case.kind, stream[None, : None if case.sizes is None else case.sizes[k]])
        for case in cases
        for k, stream in enumerate(case.streams)
    ]


def share(subject: Subject, cases: Sequence[Case], rows: int, others: int) -> list[Case]:
    """Up to so many of the user's rows, as one stream, and about so many other samples."""
    own = [Case(ROWS, _joined([case], rows)) for case in cases if case.kind == ROWS]
    for case in singly(subject, within([case for case in cases if case.kind != ROWS], others)):
        if others > 0:
            own.append(Case(case.kind, case.streams[:, : others if subject.remembers else None]))
            others -= case.samples
    return own


def with_values(subject: Subject, shared: list[Case], chosen: Vectors, most: int) -> list[Case]:
    """`shared`, and streams of up to `most` samples for the values of the outputs that it lacks.

    Longer ones are left to the bulk simulator.
    """
    openings = [
        replace(case, streams=case.streams[:, :most]) for case in within(chosen.cases, OPENINGS)
    ]
    return topped_up(subject, shared, replace(chosen, cases=openings), most)[0]


def _joined(cases: Sequence[Case], most: int) -> Streams:
    """The first samples of each case, in one stream."""
    parts = []
    for case in cases:
        samples = case.streams.reshape(-1, case.streams.shape[2])[: 8 * most]
        parts.append(samples[case.own(np.arange(len(samples)))][:most])
    return np.concatenate(parts)[None]


def rough(subject: Subject, cases: Sequence[Case], timing: CoreTiming, cycles: int) -> list[Case]:
    """Streams of about `cycles` cycles in all, with stalls on both sides and untimely resets."""
    rng, pool = np.random.default_rng(1), _joined(cases, 4096)
    # A stream that reaches results is worth some more time, but those of long blocks are left to
    # the bulk simulator.
    stride = min(subject.graph.stride or 8, max(cycles // (12 * timing.interval), 1))
    size = max(cycles // (12 * timing.interval), 3 * stride)

    def some(count: int) -> Streams:
        return pool[:, rng.integers(0, pool.shape[1], count)]

    # Enough to fill the core, and to keep a sample waiting at its input.
    filling = timing.span // timing.interval + 3 * stride
    full = min(2 * timing.span + stride * timing.interval + 12, 2 * cycles)
    found = []
    for seed, (gaps, stalls) in enumerate([(0, 0.5), (0.5, 0), (0.4, 0.4)]):
        # The first reset finds the core full. The others come at any time.
        pace = {"stalls": 0.2, "cut": int(rng.integers(1, full))} if seed else {"stalls": 1}
        found.append(Case(RESETS, some(filling), {"cut": full, "seed": seed} | pace))
        pace = {"gaps": gaps, "stalls": stalls, "seed": seed, "cut": 2 * cycles}
        found.append(Case(STALLS, some(size), pace))
    return found


def diagram(subject: Subject, cases: Sequence[Case]) -> Case:
    """A few samples, with different results if they can be, whose ports are kept for the report."""
    pool = _joined(cases, 1024)
    if subject.remembers:
        return Case(DIAGRAM, pool[:, :8], {"watch": PORT_WIRES})
    rows, results = subject.expect(pool)
    firsts = np.append(rows[np.unique(results, axis=0, return_index=True)[1]], 0)
    return Case(
        DIAGRAM, pool[:, np.resize(firsts[: max(len(firsts) - 1, 1)], 4)], {"watch": PORT_WIRES}
    )


def drawn(outcome: Outcome) -> dict[str, str]:
    """Each port wire's changes in a run, as `cycle:hex` with a space between."""
    return {
        wire: " ".join(
            f"{cycle}:{int(bits, 2):x}" if set(bits) <= {"0", "1"} else f"{cycle}:x"
            for cycle, bits in changes[:MOST_CHANGES]
        )
        for wire, changes in outcome.record.changes.items()
    }
