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

# The most codes that are held in one array, at eight bytes each.
CODES = 1 << 24
# The kinds of case that hold the user's rows: a spread of them, a stretch for each rule that
# decides in them, and further such stretches.
ROWS, DECIDING, FURTHER = "rows", "deciding rows", "further rows"
# The streams around each duration. The bulk simulator plays them again after a reset.
DURATIONS = "durations"
# Events one after another, and the longest clips. The bulk simulator replays them in real time.
EVENTS, CLIPS = "events", "clips"


@dataclass(frozen=True)
class Case:
    """A batch of test streams of one kind and one length.

    For cocotb, `pace` holds further fields of each `Stream`, such as its gaps and stalls. Where the
    user's rows do not fill the streams, `sizes` gives each stream's length without its padding.
    """

    kind: str
    streams: Streams
    pace: Mapping[str, Any] = field(default_factory=dict)
    sizes: NDArray[np.int64] | None = None

    @property
    def smooth(self) -> bool:
        """Whether the streams are played with no gaps and no stalls."""
        return not any(self.pace.get(hindrance) for hindrance in ("gaps", "stalls"))

    @property
    def length(self) -> int:
        return self.streams.shape[1]

    @property
    def samples(self) -> int:
        return len(self.streams) * self.length

    def is_unpadded(self, rows: NDArray) -> NDArray[np.bool_]:
        """Returns which of some samples, numbered through all the streams, are not padding."""
        stream, step = np.divmod(rows, self.length)
        return step < (self.length if self.sizes is None else self.sizes[stream])


@dataclass(frozen=True)
class Outcome:
    """What came of playing a case.

    `results` are the words that came, `expected` are those of the reference, and `rows` gives the
    number of each one's sample. `fault` describes any failure other than a wrong result.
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
    """Returns the timing that the `core` section of a report promises."""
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
    """Describes how a steady core missed its stated timing, or returns "".

    `due` marks the intervals that follow a sample with a result. The others may be shorter.
    """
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
    """Returns a check's section of the report, from the outcomes of both simulators.

    `watched` holds cocotb's outcomes. A vector that both simulators ran counts once. A check that
    has no mismatch raises an error if it compared no result.
    """
    words: list[dict[str, list[Words]]] = [defaultdict(list), defaultdict(list)]
    counts = Counter[str](), Counter[str]()
    for side, outcomes in enumerate((bulk, watched)):
        for outcome in outcomes:
            results = outcome.results[outcome.case.is_unpadded(outcome.rows)]
            words[side][outcome.case.kind].append(results)
            counts[side][outcome.case.kind] += len(results)
    kinds = counts[0] | counts[1]
    section = {
        "vectors": kinds.total(),
        "mismatches": sum(outcome.mismatches for outcome in (*bulk, *watched)),
        "under_cocotb": counts[1].total(),
        "kinds": dict(kinds),
    }
    if section["mismatches"]:
        return section
    compared = ComparedResults(outputs, reasons)
    for kind, count in kinds.items():
        for results in words[0 if counts[0][kind] == count else 1][kind]:
            compared.add(outputs.unpack(results))
    return section | compared.judge(check)
