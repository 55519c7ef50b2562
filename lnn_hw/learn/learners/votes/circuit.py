"""A circuit of thresholds, truth tables and counters, as arrays that compiled loops can edit.

A table has four slots. Each reads a threshold on a feature, or the result of a table below it, or
nothing. A table that no other reads is a vote: where it holds, it adds one to a counter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

SLOTS = 4
# No bin lies above this cut, so a slot that has it reads nothing.
UNUSED = 255
# The parent of a vote, and that of a place which holds no table.
VOTE, FREE = -1, -2

compiled = cached_njit(nogil=True, fastmath=True, error_model="numpy")


class VoteCircuit(NamedTuple):
    """The tables of a model, with their values on the training rows.

    Attributes:
        columns: By row, the bin of each feature and then the result of each table.
        sources: By table and slot, the column that is read. It holds above its entry in `cuts`.
        truths: Each table's 16 entries. The first slot is the lowest bit of an entry's number.
        parents: The table that reads each table, or `VOTE` or `FREE`.
        counters: The counter that each table serves.
        spans: The first row that each counter judges, and the row after its last.
        counts: By counter and row, the number of votes that hold.
        weights: By counter, two weights for each row.
        losses: By counter, two losses for each count. A row's loss is their sum under its weights.
        uses: By feature and cut, the slots that read it. That at `UNUSED` is their total.
        cells: By feature and cut, the comparison's cost. That at `UNUSED` is the feature's own.
        cut_counts: How many cuts each feature has.
    """

    columns: NDArray[np.uint8]
    sources: NDArray[np.int64]
    cuts: NDArray[np.int64]
    truths: NDArray[np.int64]
    parents: NDArray[np.int64]
    counters: NDArray[np.int64]
    spans: NDArray[np.int64]
    counts: NDArray[np.uint16]
    weights: NDArray[np.float32]
    losses: NDArray[np.float32]
    uses: NDArray[np.int64]
    cells: NDArray[np.float64]
    cut_counts: NDArray[np.int64]


@compiled
def look_up(
    columns: NDArray, sources: NDArray, cuts: NDArray, truth: int, start: int, results: NDArray
) -> None:
    """Fills `results` with one table's values on the rows from `start` on."""
    a, b = columns[sources[0], start:], columns[sources[1], start:]
    c, d = columns[sources[2], start:], columns[sources[3], start:]
    cut_a, cut_b = np.int16(cuts[0]), np.int16(cuts[1])
    cut_c, cut_d = np.int16(cuts[2]), np.int16(cuts[3])
    low, high = np.uint8(truth & 255), np.uint8(truth >> 8)
    # Halving the table by selections keeps every value in a byte, which vectorises well.
    for row in range(len(results)):
        entries = high if d[row] > cut_d else low
        entries = np.uint8(entries >> 4) if c[row] > cut_c else entries
        entries = np.uint8(entries >> 2) if b[row] > cut_b else entries
        entries = np.uint8(entries >> 1) if a[row] > cut_a else entries
        results[row] = entries & 1


@compiled
def refresh(circuit: VoteCircuit, table: int) -> None:
    """Recomputes a table that has changed, the tables above it, and their counter."""
    counter, features = circuit.counters[table], len(circuit.uses)
    start, end = circuit.spans[counter, 0], circuit.spans[counter, 1]
    counts = circuit.counts[counter, start:end]
    while table != VOTE:
        results, is_vote = (
            circuit.columns[features + table, start:end],
            circuit.parents[table] == VOTE,
        )
        if is_vote:
            for row in range(len(counts)):
                counts[row] -= results[row]
        sources, cuts = circuit.sources[table], circuit.cuts[table]
        look_up(circuit.columns, sources, cuts, circuit.truths[table], start, results)
        if is_vote:
            for row in range(len(counts)):
                counts[row] += results[row]
        table = circuit.parents[table]


@compiled
def used_slots(cuts: NDArray) -> int:
    used = 0
    for slot in range(SLOTS):
        used += cuts[slot] != UNUSED
    return used


@compiled
def count_uses(circuit: VoteCircuit, source: int, cut: int, change: int) -> float:
    """Notes one more reader of a source, or one fewer, and gives the cells that come or go.

    A table brings all that it reads.
    """
    features, cells, pending = len(circuit.uses), 0.0, [(source, cut)]
    while pending:
        source, cut = pending.pop()
        if cut == UNUSED:
            continue
        if source < features:
            for entry in (cut, UNUSED):
                before = circuit.uses[source, entry]
                circuit.uses[source, entry] += change
                if before == 0 or before + change == 0:
                    cells += circuit.cells[source, entry]
            continue
        table = source - features
        cells += used_slots(circuit.cuts[table]) > 1
        for slot in range(SLOTS):
            pending.append((circuit.sources[table, slot], circuit.cuts[table, slot]))
    return cells


@compiled
def free(circuit: VoteCircuit, table: int) -> None:
    """Gives up the places of a table and of all those below it."""
    features, pending = len(circuit.uses), [table]
    while pending:
        table = pending.pop()
        circuit.parents[table] = FREE
        for source in circuit.sources[table]:
            if source >= features:
                pending.append(source - features)
