"""Draws rows from a table, and makes up plausible ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.rules.fields import Field


def stratified(strata: NDArray, most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The numbers of up to `most` rows, in their order.

    When rows must be dropped, they are taken from the most common strata first.
    """
    if len(strata) <= most:
        return np.arange(len(strata))
    keys = rng.random(len(strata)) * np.sqrt(np.bincount(strata)[strata])
    return np.sort(np.argpartition(keys, most)[:most])


def crossed(
    inputs: Sequence[Field], codes: NDArray, count: int, mixing: float, rng: np.random.Generator
) -> Rows:
    """Synthetic rows, which take a share of their readings from other rows and get some noise."""
    drawn = codes[rng.integers(len(codes), size=count)]
    drawn = np.where(rng.random(drawn.shape) < mixing, rng.permutation(drawn), drawn)
    return shaken(inputs, drawn, 0.2 * codes.std(0) * rng.standard_normal(drawn.shape))


def shaken(inputs: Sequence[Field], codes: NDArray, moves: NDArray) -> Rows:
    """Rows whose numbers have moved, within their ranges. Bits and labels stay."""
    moves = (moves * [field.kind == "number" for field in inputs]).round().astype(np.int64)
    return Rows((codes + moves).clip(0, [field.top for field in inputs]), {})


def anywhere(inputs: Sequence[Field], count: int, rng: np.random.Generator) -> Rows:
    """Rows drawn evenly from the declared ranges."""
    return Rows(rng.integers([field.top + 1 for field in inputs], size=(count, len(inputs))), {})
