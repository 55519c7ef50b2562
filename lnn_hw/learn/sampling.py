"""Cuts a long table down to the rows that training can use in good time."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.scores import class_weights
from lnn_hw.rules.structure import labelled
from lnn_hw.rules.theory import Theory

MAX_ROWS, MAX_CELLS, MAX_WIDTH = 30_000, 3_000_000, 8192


def stratified(labels: NDArray, most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Up to `most` labelled rows, in their order. Rare classes are the last to lose any."""
    weights = class_weights(labels).sum(1)
    useful = np.flatnonzero(weights)
    if len(useful) <= most:
        return useful
    keys = rng.random(len(useful)) / np.sqrt(weights[useful])
    return np.sort(useful[np.argpartition(keys, most)[:most]])


def affordable(theory: Theory, rows: Rows, rng: np.random.Generator) -> Rows:
    width = sum(len(f.labels) or 1 for f in theory.inputs) + len(theory.signals)
    if width > MAX_WIDTH:
        raise LnnError(
            f"Training would read {width:,} signals, counting each label of an input as one, and "
            f"the limit is {MAX_WIDTH:,}. Declare fewer, or compile the rules with no data."
        )
    most = min(MAX_ROWS, max(MAX_CELLS // width, 2000))
    if len(rows) <= most:
        return rows
    if not rows.targets:
        return rows.take(np.sort(rng.choice(len(rows), most, replace=False)))
    labels = np.stack([rows.targets[output.name] for output in labelled(theory)], 1)
    chosen = stratified(labels, most, rng)
    if rows.first is None:
        return rows.take(chosen)
    return replace(rows.take(chosen), first=np.diff(rows.first.cumsum()[chosen], prepend=-1) > 0)
