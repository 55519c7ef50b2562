"""Ranks rows by how little it takes to change the model's mind about them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.evaluate import decisions, evaluate
from lnn_hw.learn.events.matching import nearest_pairs
from lnn_hw.learn.sampling import stratified
from lnn_hw.model.network import Model

# The sizes of the noise that is added to readings, in their standard deviations. An input that is
# no number is swapped with another row's instead, with a quarter of that as the chance.
STRENGTHS = np.geomspace(0.01, 0.6, 12)
# Each row is perturbed so many times at each strength.
SHAKES = 4
# Noise is added to about this many cells of a long table, and to at least this many rows for each
# row that is to be suggested.
MAX_CELLS, ROWS_A_SUGGESTION = 1_000_000, 100


def shortlist(model: Model, rows: Rows, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The rows to look at for `count` suggestions.

    When rows must be dropped, they are taken from the most common results first.
    """
    labelled = [bool(output.labels) for output in model.outputs]
    most = max(MAX_CELLS // len(model.inputs), ROWS_A_SUGGESTION * count)
    results = (evaluate(model.graph, rows.codes) * labelled) @ np.arange(1, len(labelled) + 1)
    return stratified(results, most, rng)


def doubts(model: Model, rows: Rows, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """For each row, how far noise moves its result, from 0 to 1, and which boundary it is near.

    This needs no scores, so it serves crisp rules, networks and numbers alike.
    """
    shaken = (evaluate(model.graph, codes, rows.first) for codes in _with_noise(model, rows, rng))
    return _changes(model, evaluate(model.graph, rows.codes, rows.first), shaken)


def event_doubts(
    model: Model, rows: Rows, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray, NDArray]:
    """The rows on which events have their results, and the `doubts` of those.

    Noise may move a result in time, so each is compared with the nearest. One that vanishes
    counts as unchanged.
    """
    due, unshaken = decisions(model.graph, rows.codes, rows.first)

    def answers(codes: NDArray) -> NDArray:
        moved, results = decisions(model.graph, codes, rows.first)
        reach = max((model.event_delay or 0) // 2, 1)
        paired, partners = nearest_pairs(due, moved, reach, reach)
        answered = unshaken.copy()
        answered[paired] = results[partners]
        return answered

    return due, *_changes(model, unshaken, map(answers, _with_noise(model, rows, rng)))


def _with_noise(model: Model, rows: Rows, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Yields noisy copies of the codes of some rows, from the strongest noise to the weakest."""
    numeric = np.array([field.kind == "number" for field in model.inputs])
    tops, deviations = [field.top for field in model.inputs], rows.codes.std(0)
    for strength in STRENGTHS[::-1].repeat(SHAKES):
        codes = rows.codes + (strength * deviations * rng.standard_normal(rows.codes.shape)).round()
        if not numeric.all():
            swapped = rng.random(codes.shape) < strength / 4
            others = np.where(swapped, rng.permuted(rows.codes, axis=0), rows.codes)
            codes = np.where(numeric, codes, others)
        yield codes.clip(0, tops).astype(np.int64)


def _changes(model: Model, unshaken: NDArray, shaken: Iterator[NDArray]) -> tuple[NDArray, NDArray]:
    # A label has changed or not. A number's change counts by its size.
    spans = [1 if o.labels else max(unshaken[:, k].std(), 1) for k, o in enumerate(model.outputs)]
    doubt, rival = np.zeros(len(unshaken)), unshaken[:, 0].copy()
    for results in shaken:
        doubt += np.minimum(np.abs(results - unshaken) / spans, 1).max(1)
        rival = np.where(results[:, 0] != unshaken[:, 0], results[:, 0], rival)
    pair = np.minimum(unshaken[:, 0], rival) * (model.outputs[0].top + 1) + np.maximum(
        unshaken[:, 0], rival
    )
    boundary = pair if model.outputs[0].labels else np.zeros_like(pair)
    return doubt / (len(STRENGTHS) * SHAKES), boundary


def ranked(doubt: NDArray, boundary: NDArray, rng: np.random.Generator) -> NDArray[np.int64]:
    """The numbers of the rows, in the order in which to suggest them.

    The boundaries take turns, so that a long one does not crowd out the rest. Within one, the order
    is drawn by doubt: rows that all lie on the model's own boundary would tell on which side the
    true one is, but not how far.
    """
    keys = rng.exponential(size=len(doubt)) / np.maximum(doubt, 1e-6) ** 3
    turn = np.zeros(len(doubt))
    for members in (np.flatnonzero(boundary == kind) for kind in np.unique(boundary)):
        turn[members[np.argsort(keys[members])]] = np.arange(len(members))
    return np.lexsort((keys, turn, doubt == 0))
