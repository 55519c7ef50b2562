"""Recurrent layers, for every front end: as a loop where time allows it, else step by step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from lnn_hw.importers.symbolic.network import (
    HiddenState,
    LoopSchedule,
    RecurrentCell,
    Turns,
    extents,
    pooled,
)
from lnn_hw.importers.symbolic.values import Tensor, Values, joined
from lnn_hw.model.units.recurrent import GATES, CellKind


def recurrent(
    kind: CellKind,
    x: Values,
    input_weights: NDArray,
    state_weights: NDArray,
    input_biases: NDArray | float = 0,
    state_biases: NDArray | float = 0,
    *,
    start: Sequence[Tensor] = (),
) -> Values:
    """The states after each row of `x`, with PyTorch's order of gates.

    The first axis holds the hidden state and, of an LSTM, the memory. So does `start`, unless it is
    empty for zeros.
    """
    return driven(kind, x @ input_weights.T + input_biases, state_weights, state_biases, start)


def driven(
    kind: CellKind,
    drives: Values,
    state_weights: NDArray,
    state_biases: NDArray | float,
    start: Sequence[Tensor],
) -> Values:
    """Returns the states as `recurrent` does, given what the inputs add to each gate and step."""
    network, steps, size = drives.network, drives.shape[0], state_weights.shape[1]
    if drives.shape != (steps, GATES[kind] * size) or len(state_weights) != drives.shape[1]:
        raise ValueError("its weights do not match")
    weights = drives.lift(state_weights).bias
    biases = drives.lift(np.broadcast_to(state_biases, len(weights))).bias
    first = np.zeros(2 * size if kind == "lstm" else size)
    for place, state in enumerate(map(drives.lift, start)):
        if state.weights.nnz:
            network.refuse("starts from a state that depends on the readings. Use a constant one.")
        first[place * size : (place + 1) * size] = state.bias
    extent = drives.extent()
    examples = states_of(kind, drives.examples, weights, biases, first[:, None])
    statistics = extents(examples)
    if steps == 1:
        network.unslid = network.layer

    forms, _, delays = drives.pruned().distinct()
    spacing = delays[0] - delays[min(1, steps - 1)]
    regular = len(forms) == 1 and spacing > 0 and (np.diff(delays) == -spacing).all()
    # Windows that overlap take turns on copies of the loop.
    copies = -(-steps * spacing // network.every)
    from_start = regular and steps == network.recording_length and delays[0] == steps - 1
    if not from_start and (not regular or network.every % spacing or copies >= steps):
        cell = network.add(
            RecurrentCell(kind, weights, biases, first, steps, None), drives.forms(), extent
        )
        taps = [
            network.tap(
                network.part(HiddenState(*at), cell, pooled(statistics[at][None])), 0, examples[at]
            )
            for at in np.ndindex(examples.shape[:2])
        ]
        states = Values.of_taps(network, np.array(taps))
        return states.reshape(steps, -1, size).moveaxis(1, 0)

    loops, copies = [], 1 if from_start else copies
    for turn in range(1, copies + 1):
        schedule = LoopSchedule(delays[0], spacing, turn, 0 if from_start else copies)
        cell = network.add(
            RecurrentCell(kind, weights, biases, first, steps, schedule), forms[0], extent
        )
        signals = [
            network.part(HiddenState(0, k), cell, pooled(unit_statistics))
            for k, unit_statistics in enumerate(statistics.swapaxes(0, 1))
        ]
        taps = [
            network.tap(signals[k], delays[step], examples[step, k])
            for step, k in np.ndindex(examples.shape[:2])
        ]
        loops.append(Values.of_taps(network, np.array(taps)))
    states = loops[0]
    if copies > 1:
        turns = joined(loops).reshape(copies, -1).moveaxis(0, 1)
        states = turns.computed(Turns(), turns.examples[:, 0], shifted=False)
    return states.reshape(steps, -1, size).moveaxis(1, 0)


def states_of(
    kind: CellKind, drives: NDArray, weights: NDArray, biases: NDArray, start: NDArray
) -> NDArray:
    """The hidden values and then any memories, for each step and example."""
    h, c = np.split(start, [weights.shape[1]])
    states = []
    for drive in drives:
        x, from_state = (
            np.split(sums, GATES[kind]) for sums in (drive, weights @ h + biases[:, None])
        )
        gates = [expit(a + b) for a, b in zip(x, from_state, strict=True)]
        if kind == "lstm":
            c = gates[1] * c + gates[0] * np.tanh(x[2] + from_state[2])
            h = gates[3] * np.tanh(c)
        elif kind == "rnn":
            h = np.tanh(x[0] + from_state[0])
        else:
            last = slice(2 * len(h), None)
            reset_first = weights[last] @ (gates[0] * h) + biases[last, None]
            new = np.tanh(x[2] + (gates[0] * from_state[2] if kind == "gru" else reset_first))
            h = new + gates[1] * (h - new)
        states.append(np.vstack([h, c]) if kind == "lstm" else h)
    return np.array(states, np.float32)
