"""Simulates many copies of a circuit at once, cycle by cycle, in code that Numba compiles.

Each bit of the circuit is a row of `state`, which holds one bit for each copy. So one vector
instruction serves a gate in every copy. Copy `k` is bit `k // WORDS` of the word `k % WORDS`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from lnn_hw.sim.circuit import Circuit
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

WORDS = 8
COPIES = 64 * WORDS
ONE, ALL = np.uint64(1), ~np.uint64(0)
# A table that the copies read at more addresses than this is read copy by copy.
FEW_ADDRESSES = 8

Rows = NDArray[np.uint64]


def _lower_gate(_: Any, state: Any, y: Any, a: Any, b: Any, s: Any, c: Any) -> Any:
    """Emits vector code for `state[y] = ((state[a] ^ state[b]) & state[s]) ^ state[c]`.

    Written as a loop, it is not vectorised: the compiler cannot tell that rows do not overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        rows = builder.bitcast(data, ir.VectorType(ir.IntType(64), WORDS).as_pointer())
        y, *operands = (builder.gep(rows, [index]) for index in args[1:])
        a, b, s, c = (builder.load(row, align=8) for row in operands)
        builder.store(builder.xor(builder.and_(builder.xor(a, b), s), c), y, align=8)

    return types.void(state, *[types.int64] * 5), generate


_gate: Any = intrinsic(_lower_gate)


# For code that makes no array. Counting the references to its arguments would take half its time.
_njit_no_refcounts: Any = cached_njit(_nrt=False)


@_njit_no_refcounts
def _gates(state: Rows, gates: NDArray, first: int, end: int) -> None:
    for k in range(first, end):
        _gate(state, gates[k, 0], gates[k, 1], gates[k, 2], gates[k, 3], gates[k, 4])


@_njit_no_refcounts
def _access(state: Rows, port: NDArray, wires: NDArray, tables: NDArray, write: bool) -> None:
    """Serves a memory's port: each address that some copy has, for all the copies that have it."""
    _, base, size, abits, width, table, start = port
    data, enables = start + abits, start + abits + width
    left, chosen, mask = len(state) - 1, len(state) - 2, len(state) - 3
    _gate(state, left, 0, 0, 0, int(not write))
    for k in range(width * write):
        _gate(state, left, left, 1, wires[enables + k], left)
    served = 0
    for word in range(WORDS):
        while state[left, word]:
            served += 1
            if table >= 0 and served > FEW_ADDRESSES:
                _look_up(state, port, wires, tables)
                return
            copy = state[left, word] & (~state[left, word] + ONE)
            address = 0
            _gate(state, chosen, 0, 0, 0, left)
            for k in range(abits):
                bit = int(state[wires[start + k], word] & copy != 0)
                address |= bit << k
                _gate(state, chosen, wires[start + k], 1 - bit, chosen, 0)
            _gate(state, left, chosen, 0, 1, left)
            for k in range(width if 0 <= address < size else 0):
                cell, wire = base + address * width + k, wires[data + k]
                if table >= 0:
                    cell = np.int64(tables[table + address] >> np.uint64(k) & ONE)
                if write:
                    _gate(state, mask, chosen, 0, wires[enables + k], 0)
                    _gate(state, cell, cell, wire, mask, cell)
                else:
                    _gate(state, wire, wire, cell, chosen, wire)


@cached_njit(_nrt=True)
def _look_up(state: Rows, port: NDArray, wires: NDArray, tables: NDArray) -> None:
    """Reads a table copy by copy."""
    _, _, size, abits, width, table, start = port
    values = np.empty(64, np.uint64)
    for word in range(WORDS):
        values[:] = 0
        for k in range(abits):
            row = state[wires[start + k], word]
            for copy in range(len(values)):
                values[copy] |= (row >> np.uint64(copy) & ONE) << np.uint64(k)
        for copy in range(len(values)):
            values[copy] = tables[table + min(np.int64(values[copy]), size - 1)]
        for k in range(width):
            row = np.uint64(0)
            for copy in range(len(values)):
                row |= (values[copy] >> np.uint64(k) & ONE) << np.uint64(copy)
            state[wires[start + abits + k], word] = row


@_njit_no_refcounts
def settle(state: Rows, circuit: Circuit) -> None:
    """Computes all that follows from the inputs, the registers and the memories."""
    done = 0
    for port in circuit.reads:
        _gates(state, circuit.gates, done, port[0])
        _access(state, port, circuit.wires, circuit.tables, False)
        done = port[0]
    _gates(state, circuit.gates, done, circuit.clocked)


@_njit_no_refcounts
def clock(state: Rows, circuit: Circuit) -> None:
    """Applies a rising clock edge to a circuit that has settled."""
    for port in circuit.writes:
        _access(state, port, circuit.wires, circuit.tables, True)
    _gates(state, circuit.gates, circuit.clocked, len(circuit.gates))


@cached_njit()
def _transpose(block: Rows) -> None:
    """Transposes, in place, the `WORDS` matrices of 64 by 64 bits that are interleaved in it."""
    span, mask = 32, np.uint64(0xFFFFFFFF)
    while span:
        shift, size = np.uint64(span), span * WORDS
        for start in range(0, COPIES, 2 * size):
            low, high = block[start : start + size], block[start + size : start + 2 * size]
            for k in range(size):
                swapped = (low[k] >> shift ^ high[k]) & mask
                low[k] ^= swapped << shift
                high[k] ^= swapped
        span //= 2
        mask ^= mask << np.uint64(span)


@_njit_no_refcounts
def put_all(state: Rows, port: NDArray, value: int) -> None:
    """Drives a port with the same value in every copy."""
    for bit, wire in enumerate(port):
        _gate(state, wire, 0, 0, 0, value >> min(bit, 63) & 1)


@cached_njit()
def put(state: Rows, port: NDArray, words: Rows, block: Rows) -> None:
    """Drives a port with `words[copy, limb]`, and spare copies as the first.

    `block` is working space.
    """
    for limb in range(words.shape[1]):
        block[len(words) :] = words[0, limb]
        for copy in range(len(words)):
            block[copy] = words[copy, limb]
        _transpose(block)
        for bit, wire in enumerate(port[64 * limb : 64 * limb + 64]):
            for k in range(WORDS):
                state[wire, k] = block[bit * WORDS + k]


@cached_njit()
def get(state: Rows, port: NDArray, words: Rows, block: Rows) -> None:
    """Reads a port into `words[copy, limb]`."""
    for limb in range(words.shape[1]):
        block[:] = 0
        for bit, wire in enumerate(port[64 * limb : 64 * limb + 64]):
            for k in range(WORDS):
                block[bit * WORDS + k] = state[wire, k]
        _transpose(block)
        for copy in range(len(words)):
            words[copy, limb] = block[copy]


def power_up(circuit: Circuit) -> Rows:
    """Returns the initial state. Bits with no initial value are random in each copy."""
    rows = len(circuit.known) + 3  # with the working rows of `_access`
    space = np.random.default_rng(0).integers(0, ALL, (rows + 1) * WORDS, np.uint64, endpoint=True)
    # A row that straddles two cache lines takes twice as long.
    state = space[-space.ctypes.data % 64 // 8 :][: rows * WORDS].reshape(rows, WORDS)
    state[:-3][circuit.known == 0], state[:-3][circuit.known == 1] = 0, ALL
    return state
