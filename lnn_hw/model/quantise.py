"""From real numbers to integers: rounding with error feedback, and the search for the fewest bits.

Learners, imported models and imported rule bases all use these, each with its own test of what is
good enough.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

State = TypeVar("State")


def gptq_factors(hessian: NDArray) -> NDArray[np.float64]:
    """The upper Cholesky factor of the inverse of a loss's Hessian by some weights.

    Row `k` tells how the later weights best make up for an error in weight `k`. Once they have, an
    error `e` adds `(e / factors[k, k]) ** 2 / 2` to the loss.
    """
    sizes = np.sqrt(np.diag(hessian))  # Weights of very different scales would spoil the inverse.
    return np.linalg.cholesky(np.linalg.inv(hessian / np.outer(sizes, sizes)), upper=True) / sizes


def round_with_feedback(
    weights: NDArray, factors: NDArray, rounded: Callable[[int, Any], Any]
) -> NDArray[np.float64]:
    """Rounds weights in turn along the last axis, and lets the later ones make up for each error.

    This is GPTQ (Frantar et al., 2022), with `factors` from `gptq_factors`. `rounded` is given a
    weight's number and its present value, and returns the value to keep.
    """
    weights = np.array(weights, float).T
    for k, row in enumerate(factors):
        quantised = rounded(k, weights[k])
        weights[k:] += np.multiply.outer(row[k:], (quantised - weights[k]) / row[k])
        weights[k] = quantised
    return weights.T


@dataclass(frozen=True)
class Ladder(Generic[State]):
    """One way to make a model cheaper: some `settings`, from the dearest to the cheapest.

    `apply` gives a state with one of them. No trial goes down more than `stride` settings at once.
    """

    settings: Sequence[Any]
    apply: Callable[[State, Any], State]
    stride: int | None = None


def cheapest(
    start: State,
    ladders: Sequence[Ladder[State]],
    passes: Callable[[State], bool],
    max_trials: int | None = None,
) -> State:
    """The cheapest state that is found to pass, or else `start`.

    Each ladder is bisected. They take turns, so that none uses up all of the room, and each trial
    starts from the last state that passed.
    """
    # Each ladder's settings from `first` up to `end` are still in question.
    state, turns = start, deque((ladder, 0, len(ladder.settings)) for ladder in ladders)
    trials = 0
    while turns and trials != max_trials:
        ladder, first, end = turns.popleft()
        if first == end:
            continue
        place = (first + end - 1) // 2
        if ladder.stride:
            place = min(place, first + ladder.stride - 1)
        trial, trials = ladder.apply(state, ladder.settings[place]), trials + 1
        if passes(trial):
            state, first = trial, place + 1
        else:
            end = place
        turns.append((ladder, first, end))
    return state


def fewest_bits(choices: Sequence[int], passes: Callable[[int], bool]) -> int:
    """The least of some rising `choices` that is found to pass, or else the last, untried."""
    return cheapest(choices[-1], [Ladder(choices[-2::-1], lambda _, bits: bits)], passes)
