"""What the cocotb bench is asked to do, and what it saw. Both travel as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field

JOB, RECORDS = "job.json", "records.json"
LAST = "s_axis_tlast"


@dataclass(frozen=True)
class Stream:
    """A stream of sample words to play after a reset. The bit above a word's data is `tlast`.

    `due` tells which samples have a result. Each of `requests` is for the tuning port: the number
    of the sample that it precedes, its address, and the value to write, or None to read.

    `gaps` and `stalls` are the shares of time for which the source and the sink hold back. With
    `cut`, the next reset comes after that many cycles, whatever is in flight. `watch` names wires
    whose changes are recorded.
    """

    words: list[int]
    due: list[bool]
    requests: list[tuple[int, int, int | None]] = field(default_factory=list)
    gaps: float = 0
    stalls: float = 0
    cut: int | None = None
    seed: int = 0
    watch: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CoreTiming:
    """The timing that a core promises. `hdl.core.Core` defines the figures.

    If it is `steady` the figures are exact, except that after a sample that has no result, the next
    may be taken early. Otherwise they are bounds, for samples that are `interval` cycles apart.
    `pace` is no promise, but the mean cycles of a sample, by which the work is planned.

    `drain` is the `span`, if the core states one. With a `pacing`, the bounds hold only while
    events keep to that spacing and burst. A core that takes `clips` has their samples, the cycles
    between two of those, and the cycles from the first to the result.
    """

    latency: int
    interval: int
    steady: bool = True
    lead: int = 0
    backlog: int = 0
    pace: int = 1
    drain: int = 0
    pacing: Sequence[int] = ()
    clips: Sequence[int] = ()

    @property
    def span(self) -> int:
        """Enough cycles for one sample to go in and its result to come out."""
        return self.drain or self.latency + self.interval * (1 + self.backlog)

    @property
    def patience(self) -> int:
        """The most cycles that the bench waits before it takes the core to have hung."""
        return 2 * self.span + 8


@dataclass
class Record:
    """What the bench saw while it played one stream.

    `accepted` and `delivered` hold the clock edge of each sample's and each result's transfer,
    counted from the reset. `results` holds the result words.

    `answers` holds, for each request, the value that was read and whether it was refused.
    `fault` tells of a broken rule of the ports, which ends the run. `changes` holds, for each
    watched wire, the edges at which it had new bits.
    """

    accepted: list[int] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    answers: list[tuple[int, int]] = field(default_factory=list)
    fault: str = ""
    changes: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
