"""Simulates one copy of a circuit, and computes only the gates whose inputs have changed.

A link spends most of its cycles waiting on a counter, and such a cycle costs a few dozen gates.
Each gate and each port of a memory is a *node*, and has a bit in `CircuitState.due`.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from lnn_hw.sim.circuit import Circuit, SimulatedDesign
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

# The places in `CircuitState.counts`.
TOGGLES, COMPUTED = 0, 1
ONE = np.uint64(1)
# Counting the references to the arguments would take most of the time.
_njit_no_refcounts: Any = cached_njit(forceinline=True, _nrt=False)


class EventCircuit(NamedTuple):
    """A `Circuit` in which no two gates share a row, with the nodes that read each row.

    A row of `nodes` is a gate as in a circuit, or else starts with `~k` for the row `k` of `ports`.
    The nodes from the word `clocked` of `CircuitState.due` on act at the clock's edge. Those that
    read row `k` are `readers[starts[k] : starts[k + 1]]`. `counted` marks the rows whose toggles
    count.
    """

    nodes: NDArray[np.int32]
    clocked: int
    ports: NDArray[np.int64]
    wires: NDArray[np.int64]
    tables: NDArray[np.uint64]
    starts: NDArray[np.int32]
    readers: NDArray[np.int32]
    counted: NDArray[np.uint8]


class CircuitState(NamedTuple):
    """The state of a circuit during simulation.

    `bits` has the value of each row, and `held` marks the rows that their gates may not change.
    `due` has a bit for each node that must be computed. `edge` is working space.
    """

    bits: NDArray[np.uint8]
    held: NDArray[np.bool_]
    due: NDArray[np.uint64]
    edge: NDArray[np.uint64]
    counts: NDArray[np.int64]


def network(design: SimulatedDesign) -> EventCircuit:
    """Prepares a design for event-driven simulation."""
    circuit = design.circuit
    gates, size = _separated(circuit)
    nodes: list[list[int]] = []
    done = 0
    for number, before in enumerate(circuit.reads[:, 0].tolist()):
        nodes += [*gates[done:before], [~number, 0, 0, 0, 0]]
        done = before
    nodes += gates[done : circuit.clocked]
    nodes += [[0, 0, 0, 0, 0]] * (-len(nodes) % 64)
    clocked = len(nodes) // 64
    nodes += [[~(len(circuit.reads) + k), 0, 0, 0, 0] for k in range(len(circuit.writes))]
    nodes += gates[circuit.clocked :]
    nodes += [[0, 0, 0, 0, 0]] * (-len(nodes) % 64)

    port_inputs = _port_inputs(circuit)
    pairs = [
        (row, number)
        for number, (y, *operands) in enumerate(nodes)
        for row in (port_inputs[~y] if y < 0 else set(operands))
    ]
    rows, readers = np.array(sorted(pairs), np.int32).reshape(-1, 2).T.copy()
    return EventCircuit(
        np.array(nodes, np.int32).reshape(-1, 5),
        clocked,
        np.concatenate([circuit.reads, circuit.writes]),
        circuit.wires,
        circuit.tables,
        np.searchsorted(rows, np.arange(size + 1)).astype(np.int32),
        readers,
        np.isin(np.arange(size), design.nets).astype(np.uint8),
    )


def _separated(circuit: Circuit) -> tuple[list[list[int]], int]:
    """Returns the gates, changed so that no two share a row, and the number of rows."""
    gates, size = circuit.gates.tolist(), len(circuit.known)
    writers, latest = Counter(y for y, *_ in gates), dict[int, int]()
    for gate in gates:
        gate[1:] = [latest.get(row, row) for row in gate[1:]]
        if writers[gate[0]] > 1:
            latest[gate[0]] = size
            gate[0], size = size, size + 1
    return gates, size


def _port_inputs(circuit: Circuit) -> list[set[int]]:
    """Returns the rows that each port depends on. A memory's first row stands for all of it."""
    wires, written = circuit.wires.tolist(), defaultdict[int, set[int]](set)
    for _, base, _, abits, width, _, start in circuit.writes.tolist():
        written[base].update(wires[start : start + abits + 2 * width])
    reads = [
        {*wires[start : start + abits], *([base] if table < 0 else [])}
        for _, base, _, abits, _, table, start in circuit.reads.tolist()
    ]
    # The write ports of a memory act together, so that the last one wins.
    return reads + [written[base] for base in circuit.writes[:, 1].tolist()]


def cone(net: EventCircuit, circuit: Circuit, rows: NDArray, ends: NDArray) -> NDArray[np.bool_]:
    """Marks the rows on which some `rows` depend in any cycle, without passing any of `ends`."""
    sources = defaultdict[int, set[int]](set)
    for y, *operands in net.nodes.tolist():
        sources[y].update(operands)
    for number, inputs in enumerate(_port_inputs(circuit)):
        _, base, _, abits, width, _, start = net.ports[number].tolist()
        reading = number < len(circuit.reads)
        for row in net.wires[start + abits :][:width].tolist() if reading else [base]:
            sources[row] |= inputs
    in_cone, waiting, stops = np.zeros(len(net.counted), bool), rows.tolist(), set(ends.tolist())
    while waiting:
        if not in_cone[row := waiting.pop()] and row not in stops:
            in_cone[row] = True
            waiting += sources[row]
    return in_cone


def power_up(net: EventCircuit, circuit: Circuit) -> CircuitState:
    """Returns the initial state, in which the bits with no initial value are random."""
    bits = np.zeros(len(net.counted), np.uint8)
    noise = np.random.default_rng(0).integers(0, 2, len(circuit.known))
    bits[: len(noise)] = np.where(circuit.known < 0, noise, circuit.known)
    due = np.full(len(net.nodes) // 64, ~np.uint64(0))
    return CircuitState(bits, np.zeros(len(bits), bool), due, 0 * due, np.zeros(2, np.int64))


def _lower_lowest_bit(_: Any, word: Any) -> Any:
    """Emits the single instruction that finds the lowest 1 in a word."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.int64(types.uint64), generate


_lowest_bit: Any = intrinsic(_lower_lowest_bit)


@_njit_no_refcounts
def _wake(net: EventCircuit, state: CircuitState, row: int) -> None:
    for k in range(net.starts[row], net.starts[row + 1]):
        node = net.readers[k]
        state.due[node >> 6] |= ONE << np.uint64(node & 63)


@_njit_no_refcounts
def _set(net: EventCircuit, state: CircuitState, row: int, bit: int) -> None:
    if state.bits[row] != bit:
        state.bits[row] = bit
        state.counts[TOGGLES] += net.counted[row]
        _wake(net, state, row)


@_njit_no_refcounts
def _serve(net: EventCircuit, state: CircuitState, number: int, write: bool) -> None:
    _, base, size, abits, width, table, start = net.ports[number]
    bits, wires, address = state.bits, net.wires, np.int64(0)
    for k in range(abits):
        address |= np.int64(bits[wires[start + k]]) << k
    for k in range(width if address < size else 0):
        cell, wire = base + address * width + k, wires[start + abits + k]
        if write:
            if bits[wires[start + abits + width + k]] and bits[cell] != bits[wire]:
                bits[cell] = bits[wire]
                _wake(net, state, base)
        elif table < 0:
            _set(net, state, wire, bits[cell])
        else:
            _set(net, state, wire, np.uint8(net.tables[table + address] >> np.uint64(k) & ONE))


@_njit_no_refcounts
def _compute(net: EventCircuit, state: CircuitState, due: NDArray, first: int, end: int) -> None:
    """Computes the nodes that are marked in some words of `due`, in their order."""
    nodes, bits, computed = net.nodes, state.bits, 0
    for word in range(first, end):
        while due[word]:
            marks = due[word]
            due[word] = marks & (marks - ONE)
            node = 64 * word + _lowest_bit(marks)
            y, computed = nodes[node, 0], computed + 1
            if y < 0:
                _serve(net, state, ~y, word >= net.clocked)
            elif not state.held[y]:
                a, b = bits[nodes[node, 1]], bits[nodes[node, 2]]
                _set(net, state, y, (a ^ b) & bits[nodes[node, 3]] ^ bits[nodes[node, 4]])
    state.counts[COMPUTED] += computed + (end - first) // 4


@_njit_no_refcounts
def settle(net: EventCircuit, state: CircuitState) -> None:
    _compute(net, state, state.due, 0, net.clocked)


@_njit_no_refcounts
def cycle(net: EventCircuit, state: CircuitState) -> None:
    """Applies a rising clock edge to a circuit that has settled, and lets it settle again."""
    # A register that changes now is due again at the next edge, and not at this one.
    for word in range(net.clocked, len(state.due)):
        state.edge[word], state.due[word] = state.due[word], 0
    _compute(net, state, state.edge, net.clocked, len(state.due))
    settle(net, state)


@_njit_no_refcounts
def put(net: EventCircuit, state: CircuitState, rows: NDArray, bits: NDArray) -> None:
    """Gives each of some rows a bit. Rows 0 and 1 are the constants, and stay so."""
    for k in range(len(rows)):
        if rows[k] > 1:
            _set(net, state, rows[k], bits[k])
