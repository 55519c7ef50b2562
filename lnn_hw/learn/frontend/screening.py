"""Ranks many inputs or features cheaply, so that the slow steps of a search see only a few."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.extent import snippet_index
from lnn_hw.learn.frontend.proxy import Floats, standardised

# A glance at an input takes in at most so many samples, and all glances so many readings.
LONGEST_GLANCE, MOST_READINGS = 256, 20_000_000
# The spectrum is summed up in so many octaves, of which the lowest takes in all below it.
OCTAVES = 5


def glances(rows: Rows, columns: Sequence[int], places: NDArray, span: int) -> Floats:
    """Quick measures of the samples before each place: their mean, range and octave levels.

    The array is by input, measure and place. They are computed in floats, and only rank the inputs.
    """
    length = min(span, LONGEST_GLANCE, max(MOST_READINGS // (len(columns) * len(places)), 16))
    index, measures = snippet_index(rows, places, length), []
    edges = np.unique([1, *((length // 2 + 1) >> np.arange(OCTAVES)).clip(1)])
    for column in columns:
        snippets = np.ascontiguousarray(rows.codes[:, column], np.float32)[index]
        power = np.abs(np.fft.rfft(snippets)) ** 2
        sizes = [power[:, low:high].mean(axis=1) / length for low, high in pairwise(edges)]
        sizes.append(np.ptp(snippets, axis=1))
        measures.append([snippets.mean(axis=1), *np.log(np.add(sizes, 0.1))])
    return np.array(measures, np.float32)


def most_telling(measures: Floats, targets: NDArray, most: int) -> list[int]:
    """Chooses `most` inputs or features by forward selection, and returns their numbers.

    Each adds most to a linear fit by those before it. `measures` are by candidate, measure and row.
    A candidate counts by the best of its measures.
    """
    columns = standardised(measures).reshape(-1, len(targets))
    if targets.dtype.kind == "f":
        aims = standardised(targets[None].astype(np.float32))
    else:
        aims = standardised((targets == np.unique(targets)[:, None]).astype(np.float32))
    columns -= columns.mean(axis=1, keepdims=True)
    sizes, pulls = np.square(columns).sum(axis=1), columns @ aims.T
    owners = np.arange(len(measures)).repeat(measures.shape[1])
    chosen, directions = list[int](), np.zeros((0, len(columns)), np.float32)
    for _ in range(min(most, len(measures))):
        gains = np.square(pulls).sum(axis=1) / (sizes.clip(0) + 0.01 * len(targets))
        best = int(np.where(np.isin(owners, chosen), -1, gains).argmax())
        chosen.append(int(owners[best]))
        # What that column explains is taken out of the others, as in a Cholesky factorisation.
        root = np.sqrt(max(sizes[best], 0) + 0.01 * len(targets))
        shared = (columns @ columns[best] - directions[:, best] @ directions) / root
        pulls -= np.outer(shared, pulls[best] / root)
        sizes -= np.square(shared)
        directions = np.vstack([directions, shared])
    return chosen
