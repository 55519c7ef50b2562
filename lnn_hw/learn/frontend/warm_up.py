"""Hides the start of a recording from training, where it could tell the label.

A window that is still filling shows how long ago its recording began. If the labels were always
recorded in one order, or for different times, that tells them apart, though it means nothing in an
endless stream.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows

# This gives the places of the results in some rows, and a row of values for each.
Reader = Callable[[Rows], tuple[NDArray, NDArray]]


def warm(
    places: NDArray, values: NDArray, columns: Sequence[int], read: Reader, rows: Rows, lead: int
) -> None:
    """Overwrites some `columns` of the values at `places`, as if each recording had begun earlier.

    Each start is led in by `lead` samples of its own mirror image, which must be whole blocks.
    """
    if not lead or not len(columns):
        return
    bounds = rows.bounds()
    ends = np.minimum(bounds[1:], bounds[:-1] + lead)
    starts = [np.arange(*pair) for pair in zip(bounds[:-1], ends, strict=True)]
    index = np.concatenate([np.pad(start, (lead, 0), "reflect") for start in starts])
    ages = np.concatenate([np.arange(-lead, len(start)) for start in starts])
    due, warmed = read(rows.in_pieces(index, ages == -lead))
    real = np.flatnonzero(ages[due] >= 0)
    _, ours, theirs = np.intersect1d(places, index[due[real]], True, return_indices=True)
    values[ours[:, None], list(columns)] = warmed[real[theirs]][:, list(columns)]
