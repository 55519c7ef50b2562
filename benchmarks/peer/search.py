"""What the search for either side's best designs has in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from operator import attrgetter
from pathlib import Path

from lnn_hw.flow.folder import Folder
from peer.harness import Bench, Entry, Result

SEEDS, NOISE = 3, 0.04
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

    def climb(
        self, make: Callable[[int], Entry], ladder: Sequence[int], start: int
    ) -> tuple[int, float]:
        """Steps along a ladder of settings while results per cell improve, and gives the best.

        Placement is noisy, so each way goes on past a design that is only a little worse.
        A design that needs an ECP5 takes minutes to place, so there it goes only down, by twos.
        """
        rung = ladder.index(start)
        chosen, best = start, self.attempt(make(start)).rate_per_cell
        up, down = ladder[rung + 1 :], ladder[:rung][::-1]
        for settings in [down[1::2]] if self.bench.large else [up, down]:
            for setting in settings:
                found = self.attempt(make(setting)).rate_per_cell
                if found < (1 - NOISE) * best:
                    break
                if found > best:
                    chosen, best = setting, found
        return chosen, best

    def densest(self, check: Callable[[Entry], None]) -> dict | None:
        """Of the designs so far, the one with the most results a second per cell.

        On an iCE40, that design also goes through ABC's other scripts, and the best one counts.
        """
        entry, result = max(self.tried.values(), key=lambda pair: pair[1].rate_per_cell)
        if not result.rate:
            return None
        check(entry)
        best = self.bench.measure(entry, SEEDS)
        for other in self._other_mappings(entry):
            if self.attempt(other).rate_per_cell > best.rate_per_cell:
                best = max(best, self.bench.measure(other, SEEDS), key=attrgetter("rate_per_cell"))
        return asdict(best)

    def smallest(self, entries: Iterable[Entry], check: Callable[[Entry], None]) -> dict | None:
        """The smallest of some designs that fits the chip and is not too slow."""
        for entry in sorted(entries, key=self.bench.pack):
            mapped = min([entry, *self._other_mappings(entry)], key=self.bench.pack)
            if (result := self.bench.measure(mapped)).rate >= LEAST_RATE:
                check(entry)
                return asdict(result)
        return None

    def _other_mappings(self, entry: Entry) -> list[Entry]:
        """A design under ABC's other scripts. One that needs an ECP5 would take too long there."""
        if self.bench.large:
            return []
        lean = replace(entry, label=f"{entry.label}, mapped for area", area=True)
        if not entry.rewritten:
            return [lean]
        return [lean, replace(entry, label=f"{entry.label}, not rewritten", rewritten=False)]
