"""Finds a machine's ways of running, and the signals that drift through all of them."""

import numpy as np
from numpy.typing import NDArray

# A mode has this many rows at least, and must add this many nats to the mean log density.
LEAST_ROWS, LEAST_GAIN = 20, 0.1
# A split is tried on so many columns.
TRIED_COLUMNS = 3
# To find drift, a log is cut into `STRETCHES` parts. A change between neighbouring parts that is
# over `JUMP` times the median change is a jump.
STRETCHES, JUMP = 32, 5
# A random walk is expected to stray by `STRAYING` more of its deviations. No range is widened by a
# factor of more than `WIDEST`.
STRAYING, WIDEST = 2, 20


def find_modes(
    x: NDArray, start: NDArray, most: int, overlap: float = 1, lasting: float = 0
) -> NDArray[np.int64]:
    """Each row's mode, from splitting the `start` groups while Gaussians then fit much better.

    So many neighbouring rows `overlap`, and count as one. A mode is visited for `lasting` rows at a
    time, on average, or it is only noise.
    """
    x = np.c_[x, 0 * start]  # There may be no other column.
    # A reading with a few levels is no narrower than the gap between them.
    resolutions = np.array([np.median(np.diff(np.unique(c))) if np.ptp(c) else 1 for c in x.T])
    x, penalty = x / resolutions, overlap * x.shape[1] * (x.shape[1] + 3) / 2

    def cost(rows: NDArray) -> float:
        covariance = np.cov(x[rows].T, ddof=0) + np.eye(x.shape[1]) / 12
        return len(rows) * (np.linalg.slogdet(covariance)[1] / 2 - np.log(len(rows))) + penalty

    def split(rows: NDArray) -> tuple[float, list[NDArray]]:
        cuts = _cuts(x[rows], max(LEAST_ROWS, round(2 * overlap)))
        halves = (h for h in cuts if min(h.sum(), (~h).sum()) >= lasting * np.diff(h).sum() / 2)
        options = [
            (cost(rows) - cost(rows[h]) - cost(rows[~h]), [rows[h], rows[~h]]) for h in halves
        ]
        return max(options, key=lambda option: option[0], default=(-np.inf, []))

    groups = [np.flatnonzero(start == label) for label in np.unique(start)]
    splits, best, gain, best_gain = [split(rows) for rows in groups], groups, 0.0, 0.0
    # One split of evenly spaced modes gains little, so the search goes on past it.
    while len(groups) < most and splits[k := int(np.argmax([s[0] for s in splits]))][1]:
        split_gain, new_groups = splits.pop(k)
        groups = [*groups[:k], *groups[k + 1 :], *new_groups]
        splits += map(split, new_groups)
        if (gain := gain + split_gain - LEAST_GAIN * len(x)) > best_gain:
            best, best_gain = groups, gain
    # A cut may leave a few rows on its wrong side, so each row joins the mode that fits it best.
    costs = []
    for rows in sorted(best, key=lambda rows: np.median(rows)):
        distances = np.abs(x - np.median(x[rows], 0))
        scales = distances[rows].mean(0) + 1 / 4
        row_costs = (distances / scales).sum(1) + np.log(scales).sum() - np.log(len(rows))
        costs.append(np.where(start == start[rows[0]], row_costs, np.inf))
    return np.unique(np.argmin(costs, 0), return_inverse=True)[1]


def _cuts(x: NDArray, least: int) -> list[NDArray[np.bool_]]:
    """Candidate splits of the rows: one for each of the columns that two Gaussians fit best.

    Each is a mask of the rows below the cut, and leaves at `least` so many rows on either side.
    """
    if len(x) < 2 * least:
        return []
    ranked, counts = np.sort(x - x.mean(0), axis=0), np.arange(1, len(x) + 1)[:, None]

    def cost(run: NDArray) -> NDArray:
        variance = np.cumsum(run**2, 0) / counts - (np.cumsum(run, 0) / counts) ** 2
        return counts * (np.log(variance.clip(0) + 1 / 12) / 2 - np.log(counts))

    below = cost(ranked)
    gains = np.where(
        np.diff(ranked, axis=0), below[-1] - below[:-1] - cost(ranked[::-1])[-2::-1], -np.inf
    )
    gains[: least - 1] = gains[len(x) - least :] = -np.inf
    columns = (k for k in np.argsort(-gains.max(0))[:TRIED_COLUMNS] if gains[:, k].max() > -np.inf)
    return [x[:, k] <= np.sort(x[:, k])[gains[:, k].argmax()] for k in columns]


def widening(x: NDArray, raw: NDArray, lag: int) -> float:
    """How much wider than its readings the range of a signal must be, to allow for its drift.

    It drifts if its stretches differ less from their neighbours than from the mean, which is von
    Neumann's test. A jump is a change of mode, and starts a new mean. `raw` is the signal before
    any smoothing, and its values that are `lag` apart share no sample.
    """
    if (count := min(STRETCHES, len(x) // (2 * lag))) < STRETCHES / 2:
        return 1
    stretches = np.array_split(x, count)
    levels, starts = np.array([p.mean() for p in stretches]), np.cumsum([len(p) for p in stretches])
    steps = np.abs(np.diff(levels))
    jumps = np.flatnonzero(steps > JUMP * np.median(steps))

    def variance(values: NDArray, cuts: NDArray) -> float:
        return sum(np.var(part) * len(part) for part in np.split(values, cuts)) / len(values)

    spread, chance = variance(levels, jumps + 1), np.square(np.delete(steps, jumps)).mean() / 2
    if spread <= 2 * chance:
        return 1
    # A random walk goes on to stray this much further, and a smooth trend further still.
    walk = np.sqrt(1 + STRAYING**2 * (spread - chance) / variance(x, starts[jumps]))
    trend = variance(raw, starts[jumps]) / max(np.var(raw[lag:] - raw[:-lag]) / 2, 1e-30)
    return float(min(max(walk, trend**2), WIDEST))
