"""The one figure by which two sides' frontiers of score against cells are compared."""

import statistics
from collections.abc import Sequence

# The levels lie this far below the best test score, and no ratio counts for more than this.
LEVELS, MOST = (0.005, 0.01, 0.02, 0.04), 4


def cells_ratio(theirs: Sequence[int | None], ours: Sequence[int | None]) -> float:
    """The geometric mean of their fewest cells over ours. None is a level that a side misses."""
    ratios = []
    for their_cells, our_cells in zip(theirs, ours, strict=True):
        if our_cells is None:
            ratios.append(1 / MOST)
        elif their_cells is None:
            ratios.append(MOST)
        else:
            ratios.append(min(max(their_cells / our_cells, 1 / MOST), MOST))
    return statistics.geometric_mean(ratios)
