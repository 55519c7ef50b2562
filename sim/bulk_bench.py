"""The bulk bench: sends each copy of a core its own stream, and records every transfer.

The copies go through their streams in step: the next transfer is offered once all have taken this
one. A transfer is a sample, or a write to the tuning port.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from lnn_hw.sim.bitsliced import (
    ALL,
    COPIES,
    ONE,
    WORDS,
    Rows,
    clock,
    get,
    power_up,
    put,
    put_all,
    settle,
)
from lnn_hw.sim.circuit import Circuit, SimulatedDesign
from lnn_hw.sim.job import LAST, CoreTiming
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

SAMPLE = -1
# A run returns to Python this many times, to report progress and to notice an interrupt.
PARTS = 32
# Before its reset, a core has this many cycles to fill, beyond those that a sample takes.
FILLING_CYCLES = 16
# A run may use only the first few copies, and those should not start side by side.
STARTING_ORDER = np.random.default_rng(0).permutation(COPIES)


class Script(NamedTuple):
    """The transfers that the bench offers to the copies, one in each step.

    `words[step, copy, limb]` holds their data. `addresses` holds each step's address on the tuning
    port, or `SAMPLE`.

    A step is offered no sooner than `idle` cycles after the one before was taken, and `spacing`
    cycles after that one was offered. While it is the next step, each result waits for `stall`
    cycles.
    """

    words: Rows
    addresses: NDArray[np.int64]
    idle: NDArray[np.int64]
    spacing: NDArray[np.int64]
    stall: NDArray[np.int64]


class Transfers(NamedTuple):
    """The record of a run's transfers.

    `offered[step]` and `accepted[step, copy]` are cycles, or -1 if that never happened. A copy gave
    `counts[copy]` results. They are in `results[number, copy, limb]`, and their cycles are in
    `delivered[number, copy]`.
    """

    offered: NDArray[np.int32]
    accepted: NDArray[np.int32]
    counts: NDArray[np.int64]
    results: Rows
    delivered: NDArray[np.int32]


class _PortRows(NamedTuple):
    """The rows of the ports. `valid` and `ready` have one for samples, then one for tuning."""

    valid: NDArray
    ready: NDArray
    sample: NDArray
    address: NDArray
    value: NDArray
    result_valid: NDArray
    result_ready: NDArray
    result: NDArray


def play(
    design: SimulatedDesign,
    timing: CoreTiming,
    script: Script,
    results: int,
    advance: Callable[[int], None],
    state: Rows | None = None,
) -> Transfers:
    """Resets the copies and runs the script until any hang. Keeps up to `results` results a copy.

    The copies are powered up first, unless their `state` is given, which is then changed in place.
    """
    ports, circuit = design.ports, design.circuit
    if state is None:
        state = power_up(circuit)

    def rows(*names: str) -> NDArray:
        return np.concatenate([ports.get(name, np.zeros(0, np.int64)) for name in names])

    pins = _PortRows(
        rows("s_axis_tvalid", "tune_valid"),
        rows("s_axis_tready", "tune_ready"),
        rows("s_axis_tdata", LAST),
        *map(rows, ("tune_address", "tune_data", "m_axis_tvalid", "m_axis_tready", "m_axis_tdata")),
    )
    put_all(state, rows("tune_write"), 1)
    cycles = 3 * timing.interval // 2 + timing.latency + FILLING_CYCLES
    _disturb(state, circuit, pins, ports["rst"], cycles, STARTING_ORDER)
    steps, copies, _ = script.words.shape
    transfers = Transfers(
        np.full(steps, -1, np.int32),
        np.full((steps, copies), -1, np.int32),
        np.zeros(copies, np.int64),
        np.zeros((results, copies, -(-len(pins.result) // 64)), np.uint64),
        np.zeros((results, copies), np.int32),
    )
    cycle, part = 0, -(-steps // PARTS)
    for start in range(0, steps + 1, part):
        end = min(start + part, steps + 1)
        cycle = _run(state, circuit, pins, script, transfers, start, end, cycle, timing.patience)
        advance(min(end, steps) - start)
        if cycle < 0:
            break
    return transfers


@cached_njit()
def _disturb(
    state: Rows, circuit: Circuit, pins: _PortRows, reset: NDArray, cycles: int, order: NDArray
) -> None:
    """Resets the copies, sets them to work one by one, and resets them all at once.

    So the second reset finds each copy at another point of its work, and the last ones idle.
    """
    put_all(state, pins.valid, 0)
    put_all(state, pins.result_ready, 0)
    offering, started = state[pins.valid[0]], 0
    for cycle in range(cycles + 2):
        working = 0 < cycle <= cycles
        put_all(state, reset, int(not working))
        while working and started < cycle * COPIES // (cycles + 1):
            copy, started = order[started], started + 1
            offering[copy % WORDS] |= ONE << np.uint64(copy // WORDS)
        if not working:
            offering[:] = 0
        settle(state, circuit)
        clock(state, circuit)
    put_all(state, reset, 0)


@cached_njit()
def _has(mask: Rows, copy: int) -> bool:
    return mask[copy % WORDS] >> np.uint64(copy // WORDS) & ONE != 0


@cached_njit(nogil=True)
def _run(
    state: Rows,
    circuit: Circuit,
    pins: _PortRows,
    script: Script,
    transfers: Transfers,
    start: int,
    end: int,
    cycle: int,
    patience: int,
) -> int:
    """Plays some steps. The one after the last waits for results. Returns the cycle, or -1."""
    steps, copies, _ = script.words.shape
    block, pending, moved = np.zeros(COPIES, np.uint64), state[0].copy(), state[0].copy()
    result = np.zeros((copies, transfers.results.shape[2]), np.uint64)
    waited = 0
    for step in range(start, end):
        draining = step == steps
        tuning = not draining and script.addresses[step] != SAMPLE
        valid, ready = pins.valid[int(tuning)], pins.ready[int(tuning)]
        stall = 0 if draining else script.stall[step]
        earliest = cycle + patience
        if not draining:
            earliest = max(
                cycle + script.idle[step], transfers.offered[step - 1] + script.spacing[step]
            )
        limit = earliest + patience + stall
        while True:
            if cycle == earliest:
                if draining:
                    return cycle
                transfers.offered[step], pending[:] = cycle, ALL
                put(state, pins.value if tuning else pins.sample, script.words[step], block)
                put_all(state, pins.address, script.addresses[step])
            taking = waited >= stall
            put_all(state, pins.result_ready, int(taking))
            for k in range(WORDS):
                state[valid, k] = pending[k]
            settle(state, circuit)
            accepted = shown = left = np.uint64(0)
            for k in range(WORDS):
                moved[k] = pending[k] & state[ready, k]
                pending[k] ^= moved[k]
                accepted, left = accepted | moved[k], left | pending[k]
                shown |= state[pins.result_valid[0], k]
            for copy in range(copies if accepted else 0):
                if _has(moved, copy):
                    transfers.accepted[step, copy] = cycle
            if shown and taking:
                get(state, pins.result, result, block)
                if not _collect(state[pins.result_valid[0]], result, transfers, cycle):
                    return -1
                limit = max(limit, cycle + patience + stall)
            waited = waited + 1 if shown and not taking else 0
            clock(state, circuit)
            cycle += 1
            if accepted and not left:
                put_all(state, pins.valid, 0)
                break
            if cycle > limit:
                return -1
    return cycle


@cached_njit()
def _collect(valid: Rows, result: Rows, transfers: Transfers, cycle: int) -> bool:
    """Keeps the result of each copy that has one. Returns whether there was room."""
    room = True
    for copy in range(len(result)):
        if _has(valid, copy):
            number = transfers.counts[copy]
            transfers.counts[copy] += 1
            room &= number < len(transfers.results)
            for limb in range(result.shape[1] * room):
                transfers.results[number, copy, limb] = result[copy, limb]
                transfers.delivered[number, copy] = cycle
    return room
