"""Reads one threshold unit as logic, by SUBSET or by M-of-N (Towell and Shavlik, 1993).

`truths` has a row for each sample and a column for each literal, and every weight is positive.
`fires` tells where the unit is on. Literals are named by their columns.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

# M-of-N reads so many literals of a neuron, with weights of up to so many multiples of one unit.
MAX_LITERALS, MAX_LEVEL = 24, 3
# SUBSET takes so many of a neuron's strongest literals, lists up to so many minimal sets of them
# that fire it, and keeps so many of those.
SUBSET_LITERALS, MAX_SUBSETS, MAX_CLAUSES = 12, 2000, 8
# What a further literal or clause must add to the share of samples that are read rightly.
LITERAL_WORTH, CLAUSE_WORTH = 0.0003, 0.004


def refit(sums: NDArray, fires: NDArray) -> tuple[float, float]:
    """The least sum that should fire the unit, and the share of samples which that gets right."""
    levels, index = np.unique(sums, return_inverse=True)
    gains = np.bincount(index, 2.0 * fires - 1)
    right = (~fires).sum() + np.append(gains[::-1].cumsum()[::-1], 0)
    best = int(right.argmax())
    return float(np.append(levels, levels[-1] + 1)[best]), float(right[best] / len(fires))


def m_of_n(weights: NDArray, truths: NDArray, fires: NDArray) -> tuple[list[int], int]:
    """Literals, of which a heavy one is listed several times, and how many of them must hold.

    The weights are clustered on multiples of one unit. The cluster at zero cannot matter and is
    dropped, and the bias is fitted again to what is left.
    """
    strongest = _strongest(weights, truths, MAX_LITERALS)
    options = [(refit(np.zeros(len(fires)), fires), np.zeros(len(strongest), int))]
    for unit in weights[strongest].max(initial=0) / np.linspace(0.6, MAX_LEVEL + 1.4, 20):
        for most in range(1, MAX_LEVEL + 1):
            levels = np.minimum(np.round(weights[strongest] / max(unit, 1e-30)), most).astype(int)
            options.append((refit(truths[:, strongest] @ levels, fires), levels))
    (need, _), levels = max(options, key=lambda o: o[0][1] - LITERAL_WORTH * o[1].sum())
    return strongest.repeat(levels).tolist(), int(need)


def subset(weights: NDArray, truths: NDArray, fires: NDArray) -> list[list[int]]:
    """Sets of literals that each fire the unit alone: the few that cover the most samples."""
    strongest = _strongest(weights, truths, SUBSET_LITERALS)
    strongest = strongest[np.argsort(-weights[strongest], kind="stable")]
    need, _ = refit(truths[:, strongest] @ weights[strongest], fires)
    minimal_sets = _minimal(weights[strongest].tolist(), need - 1e-9, 0)
    sets = [
        strongest[columns].tolist()
        for columns, _ in zip(minimal_sets, range(MAX_SUBSETS), strict=False)
    ]
    covers = np.array([truths[:, columns].all(1) for columns in sets]).reshape(
        len(sets), len(fires)
    )
    gains, clauses = (2 * fires.astype(np.float32) - 1) / len(fires), list[list[int]]()
    while sets and len(clauses) < MAX_CLAUSES and (worth := covers @ gains).max() > CLAUSE_WORTH:
        clauses.append(sets[best := int(worth.argmax())])
        gains[covers[best]] = 0
    return clauses


def _strongest(weights: NDArray, truths: NDArray, count: int) -> NDArray[np.int64]:
    effect = weights * truths.std(0)
    return np.sort(np.argsort(-effect, kind="stable")[: min(count, np.count_nonzero(effect))])


def _minimal(weights: list[float], need: float, start: int) -> Iterator[list[int]]:
    """The sets of falling weights that reach `need`, and would not with one member fewer."""
    if need <= 0:
        yield []
        return
    for k in range(start, len(weights)):
        if sum(weights[k:]) < need:
            return
        yield from ([k, *rest] for rest in _minimal(weights, need - weights[k], k + 1))
