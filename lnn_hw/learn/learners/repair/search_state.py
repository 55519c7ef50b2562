"""Crisp logic in arrays, evaluated on 64 rows to a word: what the compiled search works on.

Nodes are numbered facts first, then gates in the order of computing, then cuts. A cut is true where
a feature is above some code. A literal is `2 * node + negated`.

`genes` has a row for each gate: its `NEED`, its `SIZE`, and its literals from `FIRST` on. The last
gates are the verdicts, one for each label. Where several fire, the lowest `RANK` wins, and where
none does, the one marked `FALLBACK`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from lnn_hw.learn.drafts import ALL, XOR

NEED, SIZE, RANK, FALLBACK, FIRST = range(5)
# `NEED` is `ALL`, `XOR`, or how many literals must hold, so 1 makes an `or`.
LOCKED, CONCEPT, WRITTEN, SPARE, VERDICT = range(5)

# Without reference counts, and inlined, so that a call does not copy the arrays' descriptors.
_INLINE: dict[str, Any] = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(**_INLINE, **_UNWRAPPED)


class EditPrior(NamedTuple):
    """The pull toward what the user wrote, in nats for each edit."""

    drop: float = 1.0
    flip: float = 2.0
    relax: float = 3.0
    reorder: float = 2.0
    gate: float = 1.0
    xor: float = 1.0
    counting: float = 6.0
    # Added to the log of the number of things that a new literal could have read.
    literal: float = -1.0
    cut: float = 2.5
    reuse: float = 3.0


class Space(NamedTuple):
    """All that stays the same during a search."""

    written: NDArray[np.int32]  # the genes of the rules as written
    had: NDArray[np.uint8]  # by gate and node: 1 if it was written, 2 if negated, 4 if it must stay
    kinds: NDArray[np.int32]
    sources: NDArray[np.int32]  # what a new literal may read: a node, or -1 - feature
    tests: int  # how many of the sources come before the written gates
    reach: NDArray[np.int32]  # how many of the sources each gate may read
    pools: NDArray[np.int32]  # by gate, the range of spare gates that it may take
    facts: int
    starts: NDArray[np.int32]  # the first node of each feature's cuts, and one past the last
    feature: NDArray[np.int32]  # by node
    position: NDArray[np.float64]  # by node, a cut's code
    anchors: NDArray[np.float64]  # by gate, a concept's written threshold and spread, in codes
    labels: int
    open_order: int  # 1 if ranks may change, and 2 if the fallback may
    prior: EditPrior = EditPrior()


class LabelledRows(NamedTuple):
    """The labels that a search must match.

    `wanted` marks the rows of each label, and `nats` is the cost of missing one of them.
    """

    wanted: NDArray[np.uint64]
    nats: NDArray[np.float64]


def pack(truths: NDArray) -> NDArray[np.uint64]:
    """Rows of truth values as rows of words."""
    padded = np.pad(truths.astype(bool), ((0, 0), (0, -truths.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.uint64)


@kernel
def ones(x: np.uint64) -> np.uint64:
    """The number of set bits. The compiler knows this idiom, and emits one instruction."""
    x = x - ((x >> np.uint64(1)) & np.uint64(0x5555555555555555))
    x = (x & np.uint64(0x3333333333333333)) + ((x >> np.uint64(2)) & np.uint64(0x3333333333333333))
    x = (x + (x >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (x * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def compute(genes: NDArray, g: int, words: NDArray, at: NDArray, to: int, counts: NDArray) -> None:
    """Writes a gate's truth on every row to `words[to]`. Node `k` is now in `words[at[k]]`."""
    need, literals, out = genes[g, NEED], genes[g, FIRST : FIRST + genes[g, SIZE]], words[to]
    if need > 1:
        _at_least(need, literals, words, at, out, counts)
    elif need == XOR:
        out[:] = 0
        for literal in literals:
            source, flip = _read(literal, words, at)
            for w in range(len(out)):
                out[w] ^= source[w] ^ flip
    else:
        # An `and` is computed as the complement of the `or` of complements.
        _any(literals, np.int32(need == ALL), words, at, out)


@kernel
def _read(literal: int, words: NDArray, at: NDArray) -> tuple[NDArray, np.uint64]:
    """The words of a literal's node, and the mask that turns them into the literal's truth."""
    return words[at[literal >> 1]], np.uint64(0) - np.uint64(literal & 1)


@kernel
def _any(literals: NDArray, negated: np.int32, words: NDArray, at: NDArray, out: NDArray) -> None:
    """The `or` of some literals. If `negated`, both the literals and the result are negated."""
    invert, last = np.uint64(0) - np.uint64(negated), len(literals) - 1
    out[:] = invert
    # Reading four literals in each pass spares most of the writing. The last one may be repeated.
    for k in range(0, len(literals), 4):
        a, flip_a = _read(literals[k] ^ negated, words, at)
        b, flip_b = _read(literals[min(k + 1, last)] ^ negated, words, at)
        c, flip_c = _read(literals[min(k + 2, last)] ^ negated, words, at)
        d, flip_d = _read(literals[min(k + 3, last)] ^ negated, words, at)
        for w in range(len(out)):
            some = (a[w] ^ flip_a) | (b[w] ^ flip_b) | (c[w] ^ flip_c) | (d[w] ^ flip_d)
            out[w] = ((out[w] ^ invert) | some) ^ invert


@kernel
def _at_least(
    need: int, literals: NDArray, words: NDArray, at: NDArray, out: NDArray, counts: NDArray
) -> None:
    """Where at least `need` literals hold. `counts[k]` marks the rows where `k` have so far."""
    counts[: need + 1] = 0
    counts[0] = ~np.uint64(0)
    for literal in literals:
        source, flip = _read(literal, words, at)
        for level in range(need, 0, -1):
            for w in range(len(out)):
                counts[level, w] |= counts[level - 1, w] & (source[w] ^ flip)
    for w in range(len(out)):
        out[w] = counts[need, w]


@kernel
def misses(
    space: Space,
    evidence: LabelledRows,
    genes: NDArray,
    words: NDArray,
    at: NDArray,
    wrong: NDArray,
) -> float:
    """The cost of the rows that are decided wrongly. `wrong` gets those of each label."""
    labels, width = evidence.wanted.shape
    base, total, taken = len(genes) - labels, 0.0, wrong[labels]
    taken[:] = 0
    for rank in range(labels):
        k = 0
        while genes[base + k, RANK] != rank:
            k += 1
        fires, wanted, missed = words[at[space.facts + base + k]], evidence.wanted[k], wrong[k]
        for w in range(width):
            missed[w] = wanted[w] & (taken[w] | ~fires[w])
            taken[w] |= fires[w]
    for k in range(labels):
        count, missed = np.uint64(0), wrong[k]
        otherwise = np.uint64(0) - np.uint64(genes[base + k, FALLBACK])
        for w in range(width):
            missed[w] &= taken[w] | ~otherwise
            count += ones(missed[w])
        total += evidence.nats[k] * count
    return total


def drift(distance: Any) -> Any:
    """The prior on moving a threshold by some spreads. Its tails are heavy: guesses are rough."""
    return 2.0 * np.log1p(distance * distance / 3.0)


_drift = kernel(drift)


@kernel
def edits(space: Space, genes: NDArray, g: int) -> float:
    """The prior cost of a gate as it now is."""
    size, kind, prior = genes[g, SIZE], space.kinds[g], space.prior
    if kind == CONCEPT:
        code = space.position[genes[g, FIRST] >> 1]
        return _drift((code - space.anchors[g, 0]) / space.anchors[g, 1])
    choice = np.log(2.0 * space.tests) + prior.literal
    need, was = genes[g, NEED], space.written[g, NEED]
    total = 0.0
    if size > 0 and need > 1 and was <= 1:
        total = prior.counting
    elif size > 0 and need == XOR and was != XOR:
        total = prior.xor
    if kind == SPARE:
        total += prior.gate if size > 0 else 0.0
    else:
        total += prior.drop * space.written[g, SIZE] + (prior.relax if need != was else 0.0)
        for column in (RANK, FALLBACK):
            if genes[g, column] != space.written[g, column]:
                total += prior.reorder / 2
    for slot in range(FIRST, FIRST + size):
        node, negated = genes[g, slot] >> 1, genes[g, slot] & 1
        if node >= space.starts[0]:
            total += choice + prior.cut
        elif space.had[g, node]:
            total += (0.0 if space.had[g, node] >> negated & 1 else prior.flip) - prior.drop
        elif node < space.facts or space.kinds[node - space.facts] == CONCEPT:
            total += choice
        elif space.kinds[node - space.facts] != SPARE:
            total += np.log(2.0 * space.reach[g]) + prior.reuse
    return total
