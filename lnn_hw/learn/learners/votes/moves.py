"""The moves of the annealer. Each finds what every row would gain, and then samples an edit.

One histogram of those gains judges all the thresholds of a feature at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.votes.circuit import (
    FREE,
    SLOTS,
    UNUSED,
    VOTE,
    VoteCircuit,
    compiled,
    count_uses,
    free,
    refresh,
    used_slots,
)

ALL_TRUE, ZERO = 0xFFFF, np.float32(0)
# How many patterns the other three slots can read.
OTHERS = 1 << (SLOTS - 1)
# So many histograms fill in one pass. A single one would keep waiting for its own last sum.
LANES = 3
# The chance that a full table tries a new one below it.
BRANCHING = 0.2
# A vote has at most so many levels of tables. More were no smaller, and are harder to read.
LEVELS = 3
# Steps of the golden ratio spread chances evenly over 32 bits.
GOLDEN_STEP = 0x9E3779B9
# Gumbel noise, which makes the best of some options a sample from their Boltzmann distribution.
NOISE = np.random.default_rng(0).gumbel(size=4096).astype(np.float32)


class MoveSettings(NamedTuple):
    """How the moves judge and search. The first four are in nats.

    Attributes:
        price: What a cell costs.
        slot_price: What it costs to use a slot, which keeps tables as simple as the rows allow.
        heat: The temperature.
        faint: Rows that would gain less than this are sampled.
        tries: How many other features a slot tries at a time.
    """

    price: float
    slot_price: float
    heat: float
    faint: float
    tries: int


@compiled
def sweep(circuit: VoteCircuit, tables: NDArray, setting: MoveSettings, seed: int) -> None:
    """Rewires each of some tables. Now and then it tries a new table below a full one."""
    np.random.seed(seed)
    for table in tables:
        if circuit.parents[table] == FREE:
            continue
        rows, gains = _table_gains(circuit, table, setting.faint)
        _rewire(circuit, table, rows, gains, setting, setting.price)
        _settle(circuit, table)
        full = used_slots(circuit.cuts[table]) == SLOTS
        if full and np.random.random() < BRANCHING:
            _branch(circuit, table, np.random.randint(SLOTS), setting)


@compiled
def wire_vote(circuit: VoteCircuit, table: int, setting: MoveSettings, seed: int) -> None:
    """Gives a new vote its first wiring."""
    np.random.seed(seed)
    rows, gains = _table_gains(circuit, table, setting.faint)
    # Where nearly all rows pull one way, no single threshold would change an entry.
    lean = np.float32(gains.sum() / (np.abs(gains).sum() + 1e-9))
    _rewire(circuit, table, rows, gains - lean * np.abs(gains), setting, 0.0)
    _rewire(circuit, table, rows, gains, setting, 0.0)
    refresh(circuit, table)


@compiled
def _table_gains(circuit: VoteCircuit, table: int, faint: float) -> tuple[NDArray, NDArray]:
    """The rows that a table matters to, and the loss that each is spared if the table holds."""
    counter, truth = circuit.counters[table], circuit.truths[table]
    start, end = circuit.spans[counter, 0], circuit.spans[counter, 1]
    circuit.truths[table] = 0
    refresh(circuit, table)
    without = circuit.counts[counter, start:end].copy()
    circuit.truths[table] = ALL_TRUE
    refresh(circuit, table)
    circuit.truths[table] = truth
    within = circuit.counts[counter, start:end]
    weights_a, weights_b = circuit.weights[counter, 0, start:], circuit.weights[counter, 1, start:]
    losses_a, losses_b = circuit.losses[counter, 0], circuit.losses[counter, 1]
    gains = np.empty(end - start, np.float32)
    for row in range(len(gains)):
        old, new = without[row], within[row]
        gains[row] = weights_a[row] * (losses_a[old] - losses_a[new])
        gains[row] += weights_b[row] * (losses_b[old] - losses_b[new])
    return _thinned(gains, start, faint)


@compiled
def _thinned(gains: NDArray, start: int, faint: float) -> tuple[NDArray, NDArray]:
    """Rows with their gains. Of those whose gain is below `faint`, a few stand for the rest."""
    rows, kept_gains = np.empty(len(gains) + 1, np.uint32), np.empty(len(gains) + 1, np.float32)
    least, scale, count = np.float32(faint), np.float32(faint / 2.0**32), 0
    phase = np.uint32(np.random.randint(1 << 32))
    for row in range(len(gains)):
        gain = gains[row]
        phase = np.uint32(phase + GOLDEN_STEP)
        rows[count], kept_gains[count] = start + row, np.copysign(max(abs(gain), least), gain)
        count += abs(gain) > np.float32(phase) * scale
    return rows[:count], kept_gains[:count]


@compiled
def _rewire(
    circuit: VoteCircuit,
    table: int,
    rows: NDArray,
    gains: NDArray,
    setting: MoveSettings,
    table_price: float,
) -> None:
    """Samples a source for each slot in turn, and then sets the entries.

    `table_price` is charged for the table's own cell, once it reads two sources.
    """
    sources, cuts = circuit.sources[table], circuit.cuts[table]
    entries = np.zeros(len(rows), np.uint8)
    for slot in range(SLOTS - 2, -1, -1):
        _shift_in(entries, circuit.columns[sources[slot]], cuts[slot], rows)
    for _ in range(SLOTS):
        # The last slot is chosen anew and becomes the first, so that each has its turn.
        old = sources[-1], cuts[-1]
        for slot in range(SLOTS - 1, 0, -1):
            sources[slot], cuts[slot] = sources[slot - 1], cuts[slot - 1]
        cuts[0] = UNUSED
        fee = setting.slot_price + (table_price if used_slots(cuts) == 1 else 0)
        sources[0], cuts[0] = _replacement(circuit, old, rows, entries, gains, setting, fee)
        _shift_in(entries, circuit.columns[sources[0]], cuts[0], rows)
    circuit.truths[table] = _truth(cuts, entries, gains)


@compiled
def _replacement(
    circuit: VoteCircuit, old: tuple[int, int], rows: NDArray, entries: NDArray, gains: NDArray,
    setting: MoveSettings, fee: float,
) -> tuple[int, int]:  # fmt: skip
    """The source and the cut that take the place of the `old` ones. To use any costs a `fee`."""
    features, (old_source, old_cut) = len(circuit.uses), old
    freed = count_uses(circuit, old_source, old_cut, -1)
    sums = np.zeros((LANES, (UNUSED + 1) * OTHERS), np.float32)
    totals = np.zeros(OTHERS, np.float32)
    for k in range(len(rows)):
        totals[entries[k] % OTHERS] += gains[k]
    best, source, cut = _worth(totals) + fee, 0, UNUSED
    tried = _tried_sources(features, old, setting.tries)
    for first in range(0, len(tried), LANES):
        some = tried[first : first + LANES]
        _add_gains(sums, circuit.columns, some, rows, entries, gains)
        for lane, candidate in enumerate(some):
            if candidate < features:
                value, at = _sampled_cut(circuit, candidate, sums[lane], totals, setting)
            else:
                value = _worth(sums[lane, :OTHERS]) + _worth(sums[lane, OTHERS : 2 * OTHERS])
                value, at = value - setting.price * freed, old_cut
                sums[lane, : 2 * OTHERS] = 0
            if value > best:
                best, source, cut = value, candidate, at
    if old_source >= features and source != old_source:
        free(circuit, old_source - features)
    count_uses(circuit, source, cut, 1)
    return source, cut


@compiled
def _tried_sources(features: int, old: tuple[int, int], tries: int) -> NDArray:
    """The sources that a slot tries: its `old` one, and some evenly spaced features."""
    tries, start, (old_source, old_cut) = min(tries, features), np.random.randint(features), old
    tried, count = np.empty(tries + 1, np.int64), 0
    if old_source >= features:
        tried[0], count = old_source, 1
    for turn in range(tries):
        feature = (start + turn * features // tries) % features
        if feature != old_source or old_cut == UNUSED:
            tried[count], count = feature, count + 1
    if old_source < features and old_cut != UNUSED:
        tried[count], count = old_source, count + 1
    return tried[:count]


@compiled
def _worth(sums: NDArray) -> float:
    """What some entries gain, if each holds just where that pays."""
    worth = 0.0
    for gain in sums:
        worth += max(gain, 0)
    return worth


@compiled
def _shift_in(entries: NDArray, column: NDArray, cut: int, rows: NDArray) -> None:
    for k in range(len(rows)):
        entries[k] = entries[k] % OTHERS << 1 | (column[rows[k]] > cut)


@compiled
def _add_gains(
    sums: NDArray, columns: NDArray, sources: NDArray, rows: NDArray, entries: NDArray,
    gains: NDArray,
) -> None:  # fmt: skip
    """Adds the gains to a row of `sums` for each source, by bin and by what the other slots read.

    There are up to `LANES` sources. Any rows of `sums` beyond them are spoiled.
    """
    a, b, c = columns[sources[0]], columns[sources[len(sources) // 2]], columns[sources[-1]]
    sums_a, sums_b, sums_c = sums[0], sums[1], sums[2]
    for k in range(len(rows)):
        row, entry, gain = rows[k], entries[k] % OTHERS, gains[k]
        sums_a[np.uint32(a[row] * OTHERS + entry)] += gain
        sums_b[np.uint32(b[row] * OTHERS + entry)] += gain
        sums_c[np.uint32(c[row] * OTHERS + entry)] += gain


@compiled
def _sampled_cut(
    circuit: VoteCircuit, feature: int, sums: NDArray, totals: NDArray, setting: MoveSettings
) -> tuple[float, int]:
    """The worth of a sampled cut, less the price of its cells, and that cut. It empties `sums`."""
    uses, cells, count = circuit.uses[feature], circuit.cells[feature], circuit.cut_counts[feature]
    noise = NOISE[np.random.randint(len(NOISE) - UNUSED) :]
    lows, best, chosen = np.zeros(OTHERS, np.float32), -1e30, 0
    for cut in range(count):
        worth = np.float32(0)
        for entry in range(OTHERS):
            lows[entry] += sums[cut * OTHERS + entry]
            worth += max(lows[entry], ZERO) + max(totals[entry] - lows[entry], ZERO)
        value = worth + setting.heat * noise[cut]
        if not uses[cut]:
            value -= setting.price * cells[cut]
        if value > best:
            best, chosen = value, cut
    sums[: OTHERS * (count + 1)] = 0
    if not uses[UNUSED]:
        best -= setting.price * cells[UNUSED]
    return best, chosen


@compiled
def _truth(cuts: NDArray, entries: NDArray, gains: NDArray) -> int:
    """An entry holds if its rows gain by that. One with no rows follows the nearest that have."""
    sums = np.zeros(1 << SLOTS)
    for k in range(len(entries)):
        sums[entries[k]] += gains[k]
    for slot in range(SLOTS):
        share = 1.0 if cuts[slot] == UNUSED else 1e-4
        for entry in range(len(sums)):
            if entry >> slot & 1:
                other = entry ^ 1 << slot
                entry_sum, other_sum = sums[entry], sums[other]
                sums[entry], sums[other] = (
                    entry_sum + share * other_sum,
                    other_sum + share * entry_sum,
                )
    truth = 0
    for entry in range(len(sums)):
        truth |= (sums[entry] > 0) << entry
    return truth


@compiled
def _branch(circuit: VoteCircuit, parent: int, slot: int, setting: MoveSettings) -> None:
    """Tries a new table between a slot and the threshold that it reads."""
    features, table = len(circuit.uses), int(np.argmin(circuit.parents))
    source, cut = circuit.sources[parent, slot], circuit.cuts[parent, slot]
    level, above = 1, circuit.parents[parent]
    while above != VOTE:
        level, above = level + 1, circuit.parents[above]
    if level == LEVELS or source >= features or circuit.parents[table] != FREE:
        return
    circuit.sources[table], circuit.cuts[table] = 0, UNUSED
    circuit.sources[table, 0], circuit.cuts[table, 0] = source, cut
    circuit.parents[table], circuit.counters[table] = parent, circuit.counters[parent]
    circuit.sources[parent, slot], circuit.cuts[parent, slot] = features + table, 0
    rows, gains = _table_gains(circuit, table, setting.faint)
    # The first turn is spared the table's own cell, which one more slot alone would seldom earn.
    _rewire(circuit, table, rows, gains, setting, 0.0)
    if used_slots(circuit.cuts[table]) > 1:
        _rewire(circuit, table, rows, gains, setting, setting.price)
    _settle(circuit, table)


@compiled
def _settle(circuit: VoteCircuit, table: int) -> None:
    """Recomputes a rewired table. If it has at most one source, its parent reads that instead."""
    refresh(circuit, table)
    features, parent = len(circuit.uses), circuit.parents[table]
    if parent == VOTE or used_slots(circuit.cuts[table]) > 1:
        return
    used_slot = np.argmin(circuit.cuts[table])
    source, truth = circuit.sources[table, used_slot], 0
    for slot in range(SLOTS):
        if circuit.sources[parent, slot] == features + table:
            for entry in range(1 << SLOTS):
                result = circuit.truths[table] >> ((entry >> slot & 1) << used_slot) & 1
                before = entry & ~(1 << slot) | result << slot
                truth |= (circuit.truths[parent] >> before & 1) << entry
            circuit.sources[parent, slot] = source
            circuit.cuts[parent, slot] = circuit.cuts[table, used_slot]
    circuit.truths[parent], circuit.parents[table] = truth, FREE
    if source >= features:
        circuit.parents[source - features] = parent
