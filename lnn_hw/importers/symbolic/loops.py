"""Loops that a file spells out step by step, as Keras's exporters do with recurrent layers.

A loop whose step is a GRU, an LSTM or a plain RNN becomes one cell, whatever the order and the form
of its operations. To find its weights, a step is run with every sigmoid and tanh replaced by a
constant, so that their arguments are linear in the state. Any other loop is unrolled.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.importers.limits import MAX_STEPS
from lnn_hw.importers.symbolic.layers import SIGMOID, TANH
from lnn_hw.importers.symbolic.network import Clip, ImportedNetwork, SmoothFunction, ValueStatistics
from lnn_hw.importers.symbolic.recurrent import driven, states_of
from lnn_hw.importers.symbolic.values import Tensor, Values, joined
from lnn_hw.model.units.recurrent import CellKind

# The kinds of cell that a step could be, by how many sigmoids and tanhs it has for each unit.
_KINDS: dict[tuple[int, int], list[CellKind]] = {
    (0, 1): ["rnn"],
    (2, 1): ["gru", "gru reset first"],
    (3, 2): ["lstm"],
}


class Loop(NamedTuple):
    """A loop of a model's file, as its condition and its body.

    Both functions take the number of a step and the variables before it.

    `body` gives the variables after the step, and what the step adds to the loop's sequences.
    """

    proceeds: Callable[[int, list[Any]], bool]
    body: Callable[[int, list[Any]], tuple[list[Any], list[Any]]]


@dataclass(frozen=True)
class _TracedCell:
    """A step as a cell. Its curves are numbered in the order in which it computes them.

    `gates` holds the curve of each gate in PyTorch's order, and `states` the places of the hidden
    state and of any memory among the loop's variables.
    """

    kind: CellKind
    curves: list[SmoothFunction]
    gates: list[int]
    states: list[int]
    weights: NDArray[np.float64]
    biases: NDArray[np.float64]


def run_loop(
    network: ImportedNetwork, loop: Loop, start: list[Any]
) -> tuple[list[Any], list[list[Any]]]:
    """The variables after the last step, and what each step added to the sequences."""
    cell = _recognised(network, loop, start) if loop.proceeds(0, start) else None
    if cell is None:
        return _unrolled(network, loop, start)
    size, count = cell.weights.shape[1], len(cell.curves)
    with _probed(network, size, lambda *_: 0) as calls:
        steps = len(_unrolled(network, loop, _cleared(start, cell.states))[1])
    drives = [calls[step * count + gate][1] for step in range(steps) for gate in cell.gates]
    first = [start[place].reshape(-1) for place in cell.states]
    states = driven(cell.kind, joined(drives).reshape(steps, -1), cell.weights, cell.biases, first)

    def known(number: int, curve: SmoothFunction) -> Values | float:
        """With these results of its curves, a step gives the cell's states and computes nothing."""
        step, place = divmod(number, count)
        if curve == SIGMOID:
            return float(cell.kind == "lstm" and place != cell.gates[1])
        return states[int(cell.kind == "lstm" and place == cell.gates[2]), step]

    with _probed(network, size, known):
        return _unrolled(network, loop, start)


def _unrolled(
    network: ImportedNetwork, loop: Loop, variables: list[Any]
) -> tuple[list[Any], list[list[Any]]]:
    added: list[list[Any]] = []
    while loop.proceeds(len(added), variables):
        if len(added) == MAX_STEPS:
            network.refuse(f"takes over the limit of {MAX_STEPS:,} steps. Shorten its window.")
        variables, step_outputs = loop.body(len(added), variables)
        added.append(step_outputs)
    return variables, added


@contextmanager
def _probed(
    network: ImportedNetwork,
    size: int | None,
    answer: Callable[[int, SmoothFunction], Values | float],
) -> Iterator[list[tuple[SmoothFunction, Values]]]:
    """Lists each curve and its argument, `size` values at a time, and lets `answer` replace it."""
    calls: list[tuple[SmoothFunction, Values]] = []

    def probe(x: Values, curve: SmoothFunction) -> Values:
        rows, answers = x.reshape(-1, size or x.size), []
        for row in range(rows.shape[0]):
            answers.append(x.lift(answer(len(calls), curve)).broadcast(rows.shape[1:]))
            calls.append((curve, rows[row]))
        return joined(answers).reshape(*x.shape)

    network.probe = probe
    try:
        yield calls
    finally:
        network.probe = None


def _cleared(variables: list[Any], places: Sequence[int]) -> list[Any]:
    return [x * 0 if place in places else x for place, x in enumerate(variables)]


def _recognised(network: ImportedNetwork, loop: Loop, start: list[Any]) -> _TracedCell | None:
    """The cell whose step gives the same as the loop's first, from any state, if there is one."""
    if network.probe:
        return None

    def curves(
        size: int | None, variables: list[Any], gate: float
    ) -> list[tuple[SmoothFunction, Values]]:
        with _probed(network, size, lambda _, curve: gate if curve == SIGMOID else 0) as calls:
            loop.body(0, variables)
        return calls

    sizes = {x.size for _, x in curves(None, start, 0)}
    if not sizes or any(count % min(sizes) for count in sizes):
        return None
    size, after = min(sizes), loop.body(0, start)[0]
    free = {
        place: _unknown(network, old.shape)
        for place, (old, new) in enumerate(zip(start, after, strict=True))
        if isinstance(new, Values) and not isinstance(old, Values) and old.size == size
    }
    with_unknowns = [free.get(place, x) for place, x in enumerate(start)]
    gates_open, gates_shut = curves(size, with_unknowns, 1), curves(size, with_unknowns, 0)
    shapes = [curve for curve, _ in gates_open]
    sigmoids, tanhs = (
        [k for k, c in enumerate(shapes) if c == function] for function in (SIGMOID, TANH)
    )

    def weights_on(state: Values, number: int) -> NDArray[np.float64]:
        return gates_open[number][1].weights[:, state.weights.indices].toarray()

    # The first tanh reads the hidden state, and an LSTM's second reads the memory.
    states = [place for k in tanhs for place, x in free.items() if weights_on(x, k).any()]
    if len(states) != len(tanhs) or (len(sigmoids), len(tanhs)) not in _KINDS:
        return None
    drives, after = curves(size, _cleared(start, states), 0), loop.body(0, with_unknowns)[0]
    before, wanted = (
        joined([values[k] for k in states]).examples for values in (with_unknowns, after)
    )
    for kind in _KINDS[len(sigmoids), len(tanhs)]:
        for order in permutations(sigmoids):
            gates = [*order[:2], tanhs[0], *order[2:]]
            weights = np.vstack([weights_on(free[states[0]], gate) for gate in gates])
            biases = np.concatenate([gates_open[k][1].bias - gates_shut[k][1].bias for k in gates])
            driving = np.vstack([drives[gate][1].examples for gate in gates])
            if np.allclose(
                states_of(kind, driving[None], weights, biases, before), wanted, 0, 1e-4
            ):
                return _TracedCell(kind, shapes, gates, states, weights, biases)
    return None


def _unknown(network: ImportedNetwork, shape: tuple[int, ...]) -> Values:
    """New signals with random examples, which stand for any state."""
    rng = np.random.default_rng(len(network.signals))
    examples = rng.uniform(-1, 1, (int(np.prod(shape)), len(network.examples[0])))
    taps = [
        network.tap(network.add(Clip(), [], ValueStatistics(0, 1, 1, 1)), 0, row)
        for row in examples
    ]
    return Values.of_taps(network, np.array(taps).reshape(shape))


def settled(tensor: Tensor) -> Tensor:
    """Settles a tensor that a loop reads. Settled step by step, it would share no signals."""
    return tensor.settled() if isinstance(tensor, Values) else tensor
