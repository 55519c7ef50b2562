"""Gates for functions that are given by their values: tables and comparisons with a constant."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lnn_hw.hdl.parallel.netlist import FALSE, MAJORITY, OR, PARITY, TRUE, Bit, Netlist, truth_of

# Two LUTs in a row compare this many bits. Wider comparisons are split into a tree.
CHAIN = 7
_GREATER = truth_of(lambda above, reached, low: above or (reached and low), 3)


def at_least(netlist: Netlist, bits: Sequence[Bit], bound: int) -> Bit:
    """Whether the unsigned number in `bits` is `bound` or more."""
    if bound <= 0 or bound >> len(bits):
        return TRUE if bound <= 0 else FALSE
    if bound % 2 == 0:
        return at_least(netlist, bits[1:], bound >> 1)
    if len(bits) > CHAIN:
        split = max(4, len(bits) // 2) if len(bits) > CHAIN + 4 else len(bits) - 4
        high = [at_least(netlist, bits[split:], (bound >> split) + k) for k in (1, 0)]
        return netlist.gate(_GREATER, *high, at_least(netlist, bits[:split], bound % (1 << split)))
    result = TRUE
    for k, bit in enumerate(bits):
        result = (
            netlist.mux(bit, result, FALSE) if bound >> k & 1 else netlist.mux(bit, TRUE, result)
        )
    return result


def sum_at_least(netlist: Netlist, columns: Sequence[Sequence[Bit]], bound: int) -> Bit:
    """Whether some bits add up to `bound` or more, where those of `columns[k]` count `2**k`.

    A constant raises the bound to a power of two. Full adders then clear each column below that
    one, and any bit that lands in it decides. No bit of the sum itself is made.
    """
    most = sum(len(column) << k for k, column in enumerate(columns))
    if not 0 < bound <= most:
        return TRUE if bound <= 0 else FALSE
    if 2 * bound > most + 1:
        complements = [[bit ^ 1 for bit in column] for column in columns]
        return sum_at_least(netlist, complements, most + 1 - bound) ^ 1
    top, carries = (bound - 1).bit_length(), list[Bit]()
    for k in range(top):
        bits, carries = [*(columns[k] if k < len(columns) else ()), *carries], []
        # The earliest bits go first, and the constant last, where it takes no LUT of its own.
        bits.sort(key=lambda bit: netlist.levels[bit >> 1])
        while len(bits) > 2:
            carries.append(netlist.gate(MAJORITY, *bits[:3]))
            bits = [*bits[3:], netlist.gate(PARITY, *bits[:3])]
        carries.append(netlist.gate(MAJORITY, *[*bits, FALSE, FALSE][:2], -bound >> k & 1))
        carries = [bit for bit in carries if bit != FALSE]
    return netlist.tree(
        OR, [*carries, *(bit for column in columns[top:] for bit in column)] or [FALSE]
    )


def table(
    netlist: Netlist, index: Sequence[Bit], entries: NDArray, cares: NDArray, width: int
) -> list[Bit]:
    """The bits of `entries[index]`. Entries where `cares` is false may come out as anything."""
    made: dict[bytes, Bit] = {}

    def function(ones: NDArray, zeros: NDArray) -> Bit:
        if not ones.any() or not zeros.any():
            return TRUE if ones.any() else FALSE
        key, complement = ones.tobytes() + zeros.tobytes(), zeros.tobytes() + ones.tobytes()
        if complement in made:
            return made[complement] ^ 1
        if key not in made:
            half = len(ones) // 2
            merged = ones[:half] | ones[half:], zeros[:half] | zeros[half:]
            if not (merged[0] & merged[1]).any():
                made[key] = function(*merged)
            else:
                high, low = function(ones[half:], zeros[half:]), function(ones[:half], zeros[:half])
                made[key] = netlist.mux(index[half.bit_length() - 1], high, low)
        return made[key]

    planes = ((entries >> k & 1).astype(bool) for k in range(width))
    return [function(plane & cares, ~plane & cares) for plane in planes]


def table_cells(entries: NDArray, width: int) -> float:
    """About how many LUTs `table` comes to: one for each distinct part of its decision diagram."""
    planes = (entries >> np.arange(width)[:, None] & 1).astype(np.uint8)
    if len(entries) <= 16:
        return width
    subtables = np.packbits(planes, axis=1).view(np.uint16).astype(np.int64)
    # Constants are 0 and 1 at every level, and other parts count up from 2.
    subtables = np.where(subtables == 0xFFFF, 1, np.where(subtables == 0, 0, subtables + 1))
    distinct = np.unique(subtables[subtables > 1]) - 1
    cells = 0.8 * len(np.unique(np.minimum(distinct, 0xFFFF - distinct)))
    while subtables.shape[1] > 1:
        low, high = subtables[:, ::2], subtables[:, 1::2]
        pairs, numbers = np.unique(low << 32 | high, return_inverse=True)
        lows, highs = pairs >> 32, pairs & 0xFFFFFFFF
        # A choice between a part and a constant takes only a third of a LUT.
        cells += np.where(np.minimum(lows, highs) > 1, 1, 0.4)[lows != highs].sum()
        subtables = np.where((low == high) & (low < 2), low, numbers.reshape(low.shape) + 2)
    return cells
