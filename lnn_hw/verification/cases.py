"""What a bench is given, and how its results compare with the reference."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.model.ports import Word
from lnn_hw.sim.job import CoreTiming, Record
from lnn_hw.verification.evidence import ComparedResults, Reasons
from lnn_hw.verification.subject import Streams, Words

# The codes that are worked on at once, at eight bytes each.
CODES = 1 << 24
# The kinds of case that hold the user's rows: a spread of them, a stretch for each rule that
# decides in them, and further such stretches.
ROWS, DECIDING, FURTHER = "rows", "deciding rows", "further rows"
# The streams around each duration. The bulk simulator plays them again after a reset.
DURATIONS = "durations"
# Events one after another, and the longest clips. It plays them again, wholly in real time.
EVENTS, CLIPS = "events", "clips"


@dataclass(frozen=True)
class Case:
    """Streams of one kind. For cocotb, `pace` holds the other fields of each one's `Stream`.

    Where the user's rows do not fill their streams, `sizes` tells how many samples are theirs.
    """

    kind: str
    streams: Streams
    pace: Mapping[str, Any] = field(default_factory=dict)
    sizes: NDArray[np.int64] | None = None

    @property
    def smooth(self) -> bool:
        return not any(self.pace.get(hindrance) for hindrance in ("gaps", "stalls"))

    @property
    def length(self) -> int:
        return self.streams.shape[1]

    @property
    def samples(self) -> int:
        return len(self.streams) * self.length

    def own(self, rows: NDArray) -> NDArray[np.bool_]:
        """Which of some samples, counted through the streams, are no filling."""
        stream, step = np.divmod(rows, self.length)
        return step < (self.length if self.sizes is None else self.sizes[stream])


@dataclass(frozen=True)
class Outcome:
    """The results that came, those of the reference, and the number of each one's sample.

    `fault` is any failure but a wrong result.
    """

    case: Case
    rows: NDArray[np.int64]
    results: Words
    expected: Words
    fault: str = ""
    record: Record = field(default_factory=Record)

    @property
    def wrong(self) -> NDArray:
        return np.flatnonzero((self.results != self.expected).any(axis=1))

    @property
    def mismatches(self) -> int:
        return len(self.wrong) + bool(self.fault)


def failures(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.mismatches]


def timing(core: Mapping[str, Any]) -> CoreTiming:
    """What the `core` section of a report promises."""
    bounds = core.get("steady", True), core.get("lead_cycles", 0), core.get("backlog", 0)
    interval = core["interval_cycles"]
    clips, pacing = core.get("clips"), core.get("pacing")
    return CoreTiming(
        core["latency_cycles"],
        interval,
        *bounds,
        core.get("pace_cycles", interval),
        core.get("span_cycles", 0),
        (pacing["spacing"], pacing["burst"]) if pacing else (),
        (clips["samples"], clips["interval"], clips["cycles"]) if clips else (),
    )


def in_cycles(count: int) -> str:
    return "1 cycle" if count == 1 else f"{count} cycles"


def inexact(stated: CoreTiming, latencies: NDArray, intervals: NDArray, due: NDArray) -> str:
    """How a steady core missed its timing. `due` tells which intervals follow a result's sample."""
    for cycles in latencies[latencies != stated.latency][:1]:
        return f"the latency is {in_cycles(cycles)}, not the stated {stated.latency}"
    missed = (intervals > stated.interval) | due & (intervals < stated.interval)
    for cycles in intervals[missed][:1]:
        return f"the interval is {in_cycles(cycles)}, not the stated {stated.interval}"
    return ""


def tally(
    check: str,
    outputs: Word,
    bulk: Sequence[Outcome],
    watched: Sequence[Outcome],
    reasons: Reasons,
) -> dict[str, Any]:
    """A check's section of the report. `watched` are cocotb's outcomes.

    A vector that both simulators ran counts once. A check with no mismatch must have had results.
    """
    words: list[dict[str, list[Words]]] = [defaultdict(list), defaultdict(list)]
    counts = Counter[str](), Counter[str]()
    for side, outcomes in enumerate((bulk, watched)):
        for outcome in outcomes:
            own = outcome.results[outcome.case.own(outcome.rows)]
            words[side][outcome.case.kind].append(own)
            counts[side][outcome.case.kind] += len(own)
    kinds = counts[0] | counts[1]
    section = {
        "vectors": kinds.total(),
        "mismatches": sum(outcome.mismatches for outcome in (*bulk, *watched)),
        "under_cocotb": counts[1].total(),
        "kinds": dict(kinds),
    }
    if section["mismatches"]:
        return section
    seen = ComparedResults(outputs, reasons)
    for kind, count in kinds.items():
        for own in words[0 if counts[0][kind] == count else 1][kind]:
            seen.add(outputs.unpack(own))
    return section | seen.judge(check)
