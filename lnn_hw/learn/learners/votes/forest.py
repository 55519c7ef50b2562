"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), which label rows for a student."""

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.learners.votes.circuit import compiled

# A node tries half the features, but no more than so many unless there are very many.
TREES, LEAF_ROWS, MOST_TRIES = 40, 2, 12


def forest_sums(
    codes: NDArray, outputs: NDArray, values: NDArray, weights: NDArray, asked: NDArray,
    rng: np.random.Generator,
) -> NDArray:  # fmt: skip
    """For each `asked` row and each output, the mean of weight times value in the row's leaves.

    A last column has the mean weight. `codes` and `asked` are by feature and row. Each training row
    has a value for one of the `outputs`: a one for its label, or its number for the only output.
    """
    sums = np.zeros((asked.shape[1], outputs.max() + 2), np.float32)
    codes, asked = (np.ascontiguousarray(array, np.float32) for array in (codes, asked))
    tries = min((len(codes) + 1) // 2, max(MOST_TRIES, round(len(codes) ** 0.5)))
    for seed in rng.integers(1 << 30, size=TREES).tolist():
        _add_tree(codes, outputs, values, weights, asked, sums, tries, seed)
    return sums / TREES


@compiled
def _add_tree(
    codes: NDArray, outputs: NDArray, values: NDArray, weights: NDArray, asked: NDArray,
    sums: NDArray, tries: int, seed: int,
) -> None:  # fmt: skip
    """Grows one tree, and sends the asked rows down it meanwhile."""
    np.random.seed(seed)
    rows, asked_rows = np.arange(codes.shape[1]), np.arange(asked.shape[1])
    totals, lows = np.zeros(sums.shape[1] - 1), np.zeros(sums.shape[1] - 1)
    pending = [(0, len(rows), 0, len(asked_rows))]
    while pending:
        start, end, first, last = pending.pop()
        node_rows, mixed = rows[start:end], False
        totals[:] = 0
        for row in node_rows:
            totals[outputs[row]] += values[row]
            mixed |= outputs[row] != outputs[node_rows[0]] or values[row] != values[node_rows[0]]
        best, feature, cut = -1.0, -1, np.float32(0)
        tries_left = tries if mixed and len(node_rows) > LEAF_ROWS else 0
        # A feature that is constant here uses up no try.
        for _ in range(4 * tries_left):
            tried = np.random.randint(len(codes))
            gain, at = _random_split(codes[tried], node_rows, outputs, values, totals, lows)
            if gain > best:
                best, feature, cut = gain, tried, at
            tries_left -= gain >= 0
            if not tries_left:
                break
        if feature < 0:
            totals[:], weight = 0, 0.0
            for row in node_rows:
                totals[outputs[row]] += weights[row] * values[row] / len(node_rows)
                weight += weights[row] / len(node_rows)
            for row in asked_rows[first:last]:
                for output in range(len(totals)):
                    sums[row, output] += totals[output]
                sums[row, -1] += weight
            continue
        middle = start + _partition(node_rows, codes[feature], cut)
        asked_middle = first + _partition(asked_rows[first:last], asked[feature], cut)
        if asked_middle > first:
            pending.append((start, middle, first, asked_middle))
        if asked_middle < last:
            pending.append((middle, end, asked_middle, last))


@compiled
def _random_split(
    column: NDArray, rows: NDArray, outputs: NDArray, values: NDArray, totals: NDArray,
    lows: NDArray,
) -> tuple[float, np.float32]:  # fmt: skip
    """How well a random cut parts the values, or -1 if it parts no rows, and that cut."""
    least = most = column[rows[0]]
    for row in rows:
        least, most = min(least, column[row]), max(most, column[row])
    cut, count = np.float32(least + np.random.random() * (most - least)), 0
    lows[:] = 0
    for row in rows:
        below = column[row] <= cut
        lows[outputs[row]] += values[row] * below
        count += below
    if count in (0, len(rows)):
        return -1.0, cut
    gain = 0.0
    for output in range(len(totals)):
        low, high = lows[output], totals[output] - lows[output]
        gain += low * low / count + high * high / (len(rows) - count)
    return gain, cut


@compiled
def _partition(rows: NDArray, column: NDArray, cut: np.float32) -> int:
    """Moves the rows that are at most at the cut to the front, and counts them."""
    count = 0
    for k in range(len(rows)):
        row = rows[k]
        rows[k], rows[count] = rows[count], row
        count += column[row] <= cut
    return count
