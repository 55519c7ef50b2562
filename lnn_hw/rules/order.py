"""Sorts definitions so that each comes after those that it reads."""

import heapq
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter


def in_order(reads: Mapping[str, Iterable[str]]) -> list[str]:
    """The keys, as nearly in their given order as possible. Raises `graphlib.CycleError`."""
    rank = {name: k for k, name in enumerate(reads)}
    sorter = TopologicalSorter({k: [n for n in names if n in rank] for k, names in reads.items()})
    sorter.prepare()
    ready: list[tuple[int, str]] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (rank[name], name))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered
