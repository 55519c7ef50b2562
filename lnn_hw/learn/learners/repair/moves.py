"""Random edits of crisp logic. Each returns whether it changed anything.

`touched` holds a count and then the gates that an edit has written to, so that the edit can be
judged and undone.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.repair.search_state import (
    ALL,
    CONCEPT,
    FALLBACK,
    FIRST,
    NEED,
    RANK,
    SIZE,
    SPARE,
    VERDICT,
    WRITTEN,
    XOR,
    Space,
    kernel,
)

# The bit of `Space.had` that marks a literal which no edit may remove.
KEEP = 4


@kernel
def below(state: NDArray, bound: int) -> Any:
    """A random integer below a bound, by SplitMix64: several times faster here than NumPy."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((z >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@kernel
def propose(
    space: Space,
    genes: NDArray,
    g: int,
    touched: NDArray,
    words: NDArray,
    at: NDArray,
    wrong: NDArray,
    state: NDArray,
) -> bool:
    """Edits gate `g`, or adds a rule for a row that is now decided wrongly."""
    kind, size, move = space.kinds[g], genes[g, SIZE], below(state, 100)
    slot = FIRST + below(state, size)
    if kind != CONCEPT and move < 10:
        label = below(state, len(wrong) - 1)
        g, row = len(genes) - len(wrong) + 1 + label, _some_row(wrong[label], state)
        _touch(touched, g)
        return row >= 0 and _grow(space, genes, g, -1, row, touched, words, at, state)
    _touch(touched, g)
    if kind == CONCEPT or (size > 0 and move < 50 and genes[g, slot] >> 1 >= space.starts[0]):
        return _shift(space, genes, g, slot, state)
    move = below(state, 100)
    if move < 18:
        added = _append(genes, g, _literal(space, g, -1, words, at, state))
        genes[g, NEED] += added and genes[g, NEED] > 1 and below(state, 2) == 0
        return added
    if move < 21 and kind == WRITTEN:
        return _recount(space, genes, g, state)
    if move < 32:
        old = space.written[g, SIZE]
        return old > 0 and _append(genes, g, space.written[g, FIRST + below(state, old)])
    if move < 42:
        return (
            _reorder(space, genes, g, touched, state)
            if kind == VERDICT
            else _relax(genes, g, state)
        )
    if move < 46:
        return _grow(space, genes, g, -1, -1, touched, words, at, state)
    node = genes[g, slot] >> 1
    if size == 0 or (node < space.starts[0] and space.had[g, node] & KEEP):
        return False
    if move < 54:
        return _grow(space, genes, g, slot, -1, touched, words, at, state)
    if move < 62:
        genes[g, slot] ^= 1
        return True
    if move < 78 and not _append(genes, g, _literal(space, g, -1, words, at, state)):
        return False
    return _drop(space, genes, g, slot, touched, state)


@kernel
def _touch(touched: NDArray, g: int) -> None:
    touched[0] += 1
    touched[touched[0]] = g


@kernel
def _some_row(rows: NDArray, state: NDArray) -> int:
    """The number of a random row whose bit is set, or -1 if there is none."""
    start, turn = below(state, len(rows)), below(state, 64)
    for k in range(len(rows)):
        w = (start + k) % len(rows)
        if rows[w]:
            while not rows[w] >> np.uint64(turn) & np.uint64(1):
                turn = (turn + 1) % 64
            return 64 * w + turn
    return -1


@kernel
def _literal(space: Space, g: int, row: int, words: NDArray, at: NDArray, state: NDArray) -> Any:
    """A literal that gate `g` may read. If a row is given, it is true on that row."""
    node = np.int64(space.sources[below(state, space.tests if below(state, 2) else space.reach[g])])
    if node < 0:
        first, last = space.starts[-1 - node], space.starts[-node]
        node = first + below(state, last - first)
    if row < 0:
        return 2 * node + below(state, 2)
    return 2 * node + 1 - np.int64(words[at[node], row // 64] >> np.uint64(row % 64) & np.uint64(1))


@kernel
def _append(genes: NDArray, g: int, literal: int) -> bool:
    """Adds a literal to gate `g`, unless the gate reads that node already or is full."""
    end = FIRST + genes[g, SIZE]
    for slot in range(FIRST, end):
        if genes[g, slot] >> 1 == literal >> 1:
            return False
    if end == genes.shape[1]:
        return False
    genes[g, end] = literal
    genes[g, SIZE] += 1
    return True


@kernel
def _shift(space: Space, genes: NDArray, g: int, slot: int, state: NDArray) -> bool:
    """Moves the cut in one slot to another cut of the same feature."""
    node = genes[g, slot] >> 1
    first, last = space.starts[space.feature[node]], space.starts[space.feature[node] + 1]
    step = 1 + below(state, 1 + ((last - first) >> below(state, 9)))
    step *= 2 * below(state, 2) - 1
    genes[g, slot] += 2 * step
    return first <= node + step < last


@kernel
def _relax(genes: NDArray, g: int, state: NDArray) -> bool:
    """Swaps `and`, `or` and `xor`, or asks for one literal more or fewer."""
    size, old = genes[g, SIZE], genes[g, NEED]
    if size == 2:
        genes[g, NEED] = (old + 2 + below(state, 2)) % 3 - 1
        return True
    need = (size if old == ALL else old) + 2 * below(state, 2) - 1
    if below(state, 2):
        need = 1 if old == ALL else size
    genes[g, NEED] = ALL if need == size and (size > 1 or old != ALL) else need
    return 0 <= need <= size and genes[g, NEED] != old


@kernel
def _recount(space: Space, genes: NDArray, g: int, state: NDArray) -> bool:
    """Goes back to the written literals, and asks for any number of them."""
    for slot in range(FIRST, FIRST + genes[g, SIZE]):
        source = (genes[g, slot] >> 1) - space.facts
        if 0 <= source < g and space.kinds[source] == SPARE:
            return False
    for column in range(genes.shape[1]):
        genes[g, column] = space.written[g, column]
    genes[g, NEED] = below(state, genes[g, SIZE])
    return True


@kernel
def _reorder(space: Space, genes: NDArray, g: int, touched: NDArray, state: NDArray) -> bool:
    """Swaps the ranks of two labels, or which of them is the fallback."""
    other, which = len(genes) - space.labels + below(state, space.labels), below(state, 2)
    _touch(touched, other)
    column = RANK + which
    genes[g, column], genes[other, column] = genes[other, column], genes[g, column]
    allowed = space.open_order >> (column == FALLBACK) & 1
    return allowed > 0 and genes[g, column] != genes[other, column]


@kernel
def _drop(
    space: Space, genes: NDArray, g: int, slot: int, touched: NDArray, state: NDArray
) -> bool:
    """Removes a literal. If that read a spare gate, which has no other reader, it is emptied."""
    child = (genes[g, slot] >> 1) - space.facts
    genes[g, SIZE] -= 1
    genes[g, slot] = genes[g, FIRST + genes[g, SIZE]]
    genes[g, NEED] -= genes[g, NEED] > 1 and below(state, 2) == 0
    if 0 <= child < g and space.kinds[child] == SPARE:
        _touch(touched, child)
        done = touched[0]
        while done <= touched[0]:
            spare, done = touched[done], done + 1
            for k in range(FIRST, FIRST + genes[spare, SIZE]):
                inner = (genes[spare, k] >> 1) - space.facts
                if 0 <= inner < spare and space.kinds[inner] == SPARE:
                    _touch(touched, inner)
            genes[spare, SIZE] = 0
    return space.kinds[g] != SPARE or genes[g, SIZE] > 0


@kernel
def _grow(
    space: Space,
    genes: NDArray,
    g: int,
    slot: int,
    row: int,
    touched: NDArray,
    words: NDArray,
    at: NDArray,
    state: NDArray,
) -> bool:
    """Fills a spare gate for `g` to read. If a slot is given, its literal moves into the spare."""
    first, last = space.pools[g, 0], space.pools[g, 1]
    spare = last - 1 - below(state, 1 + (last - first) // 2)
    while spare >= first and genes[spare, SIZE] > 0:
        spare -= 1
    if spare < first:
        return False
    _touch(touched, spare)
    genes[spare, NEED] = 1 if genes[g, NEED] == ALL else ALL
    if slot < 0 and below(state, 4) == 0:
        genes[spare, NEED] = XOR
        _append(genes, spare, _literal(space, spare, row, words, at, state))
        paired = _append(genes, spare, _literal(space, spare, row, words, at, state) ^ 1)
        return paired and _append(genes, g, 2 * (space.facts + spare))
    if slot < 0:
        for _ in range(1 + below(state, 3)):
            _append(genes, spare, _literal(space, spare, row, words, at, state))
        return _append(genes, g, 2 * (space.facts + spare))
    literal, genes[g, slot] = genes[g, slot], 2 * (space.facts + spare)
    if space.facts + spare <= literal >> 1 < space.starts[0]:
        return False
    if below(state, 4) == 0:
        genes[spare, NEED] = 1 - genes[spare, NEED]
    _append(genes, spare, literal)
    return _append(genes, spare, _literal(space, spare, row, words, at, state))
