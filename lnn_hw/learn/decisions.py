"""Which results of a stream are due, which label each has, and which fold holds it out."""

import zlib
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.learn.split import Split, copied_rows, split_rows
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# Shorter recordings than this may well be equal by chance.
LEAST_COPIED_SAMPLES = 16


@dataclass(frozen=True)
class Decisions:
    """The results that are due and have a label for one output.

    `places` are the numbers of their samples, `rows` are those samples, and `split` divides them.
    """

    output: Field
    places: NDArray[np.int64]
    rows: Rows
    split: Split

    @classmethod
    def of(cls, output: Field, samples: Rows, due: NDArray, timed: bool) -> "Decisions":
        """The decisions among the `due` places of some `samples`. `timed` says if order matters."""
        places = due[samples.known(output.name)[due]]
        if not len(places):
            raise LnnError(f"No row on which a result is due has a label for '{output.name}'.")
        rows = samples.take(places)
        originals = _copied_results(samples, places) if timed else copied_rows(rows.codes)
        labels = rows.targets[output.name] if output.labels else None
        return cls(output, places, rows, split_rows(rows, labels, timed, originals))


def due_places(theory: Theory, rows: Rows) -> NDArray[np.int64]:
    """The numbers of the samples that have a result."""
    if theory.every == 1 and not theory.due:
        return np.arange(len(rows))
    return decisions(compile_rules(theory).graph, rows.codes, rows.first, signals=[0])[0]


def _copied_results(samples: Rows, places: NDArray) -> NDArray[np.int64]:
    """For each result, the same one in the first recording that has the very same samples."""
    bounds, seen = samples.bounds(), dict[tuple[int, int], int]()
    starts = np.zeros(len(bounds) - 1, np.int64)
    for recording, (start, end) in enumerate(pairwise(bounds)):
        codes = np.ascontiguousarray(samples.codes[start:end])
        starts[recording] = start
        if len(codes) >= LEAST_COPIED_SAMPLES and (codes != codes[0]).any():
            starts[recording] = seen.setdefault((len(codes), zlib.crc32(codes.data)), start)
    recordings = np.searchsorted(bounds, places, "right") - 1
    twins = places - bounds[recordings] + starts[recordings]
    nearest = np.searchsorted(places, twins)
    return np.where(places[nearest] == twins, nearest, np.arange(len(places)))
