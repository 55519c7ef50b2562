"""What the stream bench is asked to do, and what it saw. Both travel as JSON."""

from dataclasses import dataclass, field

JOB, RECORDS = "job.json", "records.json"


@dataclass(frozen=True)
class Stream:
    """Sample words that follow a reset.

    `gaps` and `stalls` are the shares of time for which the source and the sink hold back. With
    `cut`, the next reset comes after that many cycles, whatever is in flight. `watch` names wires
    whose changes are recorded.
    """

    words: list[int]
    gaps: float = 0
    stalls: float = 0
    cut: int | None = None
    seed: int = 0
    watch: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Timing:
    """What the core promises: see `hdl.core.Core`. The last of `every` samples has a result.

    After a sample that has none, the next may be taken early.
    """

    latency: int
    interval: int
    every: int = 1

    @property
    def span(self) -> int:
        """Cycles enough for one sample to go in and its result to come out."""
        return self.latency + self.interval


@dataclass
class Record:
    """The clock edges of each transfer, counted from the reset, and the result words.

    `fault` tells of a broken rule of the ports, which ends the run. `changes` holds, for each
    watched wire, the edges at which it had new bits.
    """

    accepted: list[int] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)
    fault: str = ""
    changes: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
