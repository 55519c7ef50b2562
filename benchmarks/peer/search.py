"""What the search for either side's best designs has in common."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from lnn_hw.flow.folder import Folder
from peer.harness import Bench, Entry, Result

SEEDS = 3
LEAST_RATE = 10_000


class Side:
    """The designs that one side has tried."""

    def __init__(self, folder: Path, bench: Bench) -> None:
        self.folder, self.bench = folder, bench
        self.graph = Folder(folder).model.graph
        self.tried: dict[str, tuple[Entry, Result]] = {}

    def attempt(self, entry: Entry) -> Result:
        if entry.label not in self.tried:
            self.tried[entry.label] = entry, self.bench.measure(entry)
        return self.tried[entry.label][1]

    def climb(self, make: Callable[[int], Entry], ladder: Sequence[int], start: int) -> None:
        """Steps along a ladder of settings while results per cell improve.

        Placement is noisy, so the way down, to smaller designs, looks past one setback.
        A design that needs an ECP5 takes minutes to place, so there it goes only down, by twos.
        """
        rung = ladder.index(start)
        best = self.attempt(make(start)).rate_per_cell
        up, down = ladder[rung + 1 :], ladder[:rung][::-1]
        for settings, patience in [(down[1::2], 1)] if self.bench.large else [(up, 1), (down, 2)]:
            setbacks = 0
            for setting in settings:
                found = self.attempt(make(setting)).rate_per_cell
                setbacks = setbacks + 1 if found <= best and best else 0
                best = max(best, found)
                if setbacks == patience:
                    break

    def summary(self, check: Callable[[Entry], None]) -> dict | None:
        fitting = [pair for pair in self.tried.values() if pair[1].rate >= LEAST_RATE]
        pipelines = [p for p in fitting if p[0].interval == 1 and self.bench.times(p[1].dsps)]
        if not pipelines:
            return None
        densest = max(pipelines, key=lambda pair: pair[1].rate_per_cell)
        smallest = min(fitting, key=lambda pair: pair[1].cells)
        for entry, _ in (densest, smallest):
            check(entry)
        return {
            "densest": asdict(self.bench.measure(densest[0], SEEDS)),
            "smallest": asdict(smallest[1]),
            "tried": [asdict(result) for _, result in self.tried.values()],
        }
