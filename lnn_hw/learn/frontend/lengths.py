"""Keeps a model from telling clips apart by how long somebody happened to record them."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from lnn_hw.data.rows import Rows
from lnn_hw.rules.elements import RECORDING, Feature, Lately
from lnn_hw.rules.theory import Theory

# A difference counts if chance would give it no more often than this.
SIGNIFICANCE = 0.01
# Lengths tell the labels if these explain so much of the variance of their logarithms.
TELLING = 0.2
# A clip is cut into so many parts to see whether it is steady. Then their roughness differs by less
# than this ratio, and their means bend by less than their spread.
PARTS, STEADY_RATIO = 4, 2
# A feature reads the length if cutting the clips moves its mean by this share of its deviation.
MOVED = 0.2


def equalised(theory: Theory, rows: Rows) -> tuple[Rows, list[str]]:
    """Clips whose lengths say nothing of their labels, and a note if they had to be cut for that.

    Nearly every statistic shows something of a clip's length, if only by scattering less in a
    longer one. So where the labels' lengths differ, each clip of a steady signal is cut to the
    length that it would have among the shortest label's. A gesture or a word is left whole, since
    it lasts as long as it does. So is everything if the user's rules measure time.
    """
    if theory.block != RECORDING or _measures_time(theory):
        return rows, []
    for output in (output for output in theory.outputs if output.labels and not output.anomaly):
        bounds = rows.bounds()
        lengths, labels = np.diff(bounds), rows.targets[output.name][bounds[1:] - 1]
        if not tell_labels(lengths, labels):
            continue
        cut_lengths = np.where(steady_clips(rows, labels), _matched(lengths, labels), lengths)
        notes, cause = [], f"The length of a clip goes with its {output.name}"
        if (cut_lengths < lengths).any():
            notes.append(
                f"{cause}, so {(cut_lengths < lengths).sum():,} steady clips were cut to the "
                "lengths of the shortest label's. If the length matters, define a quantity that "
                "measures it, such as `samples = sum(true over recording)`."
            )
        if tell_labels(cut_lengths, labels):
            notes.append(
                f"{cause}, and clips that rise and fall cannot be cut. The model may go by how "
                "long an action lasts, so leave the same rest around the actions of every label."
            )
        return rows.take(
            np.flatnonzero(rows.ages() >= np.repeat(lengths - cut_lengths, lengths))
        ), notes
    return rows, []


def moved_by_cutting(cut: NDArray, uncut: NDArray) -> NDArray[np.bool_]:
    """The features, one in each column, that are higher or lower on whole clips than on cut ones.

    A maximum grows with a clip's length, for one, and so does the level of a filter that is slow
    to settle. A model that read those would meet other values in the field than it learned from.
    """
    moves = (uncut - cut)[(uncut != cut).any(1)]
    if len(moves) < 2:
        return np.zeros(cut.shape[1], bool)
    chance = 2 * moves.std(0, ddof=1) / len(moves) ** 0.5
    return np.abs(moves.mean(0)) > np.maximum(MOVED * cut.std(0), chance)


def _measures_time(theory: Theory) -> bool:
    """Whether the rules count samples, sum over a recording or wait for something."""
    for part in theory.parts():
        if isinstance(part, Lately) and part.op == "for":
            return True
        if isinstance(part, Feature):
            counts = part.op in ("sum", "crossings") and part.length == RECORDING
            if counts or part.op == "since":
                return True
    return False


def tell_labels(lengths: NDArray, labels: NDArray) -> bool:
    """Whether the labels explain much of recordings' lengths, by an analysis of variance."""
    values = np.log(lengths)
    _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centred, between, within = values - values.mean(), len(counts) - 1, len(values) - len(counts)
    share = (np.bincount(kinds, centred) ** 2 / counts).sum() / (np.square(centred).sum() + 1e-12)
    if share < TELLING or min(between, within) < 1:
        return False
    return fdtrc(between, within, share / between / (max(1 - share, 1e-12) / within)) < SIGNIFICANCE


def steady_clips(rows: Rows, labels: NDArray) -> NDArray[np.bool_]:
    """For each clip, whether the usual one of its label is the same all along, in every input."""
    swells, bends = np.full((len(labels), rows.codes.shape[1]), np.inf), []
    line = np.polynomial.polynomial.polyvander(np.arange(PARTS), 1)
    detrend = np.eye(PARTS) - line @ np.linalg.pinv(line)  # A steady drift is no shape.
    for swell, (start, end) in zip(swells, pairwise(rows.bounds()), strict=True):
        bends.append(np.zeros((PARTS, len(swell))))
        if end - start >= 4 * PARTS:
            pieces = np.array_split(rows.codes[start:end], PARTS)
            # Rounding alone can move a quiet input by a code.
            roughness = np.array([np.abs(np.diff(part, axis=0)).mean(0) + 1 for part in pieces])
            swell[:] = roughness.max(0) / roughness.min(0)
            spread = np.mean([part.std(0) + 1 for part in pieces], 0)
            bends[-1] = detrend @ [part.mean(0) for part in pieces] / spread
    steady = [
        label
        for label in np.unique(labels)
        if np.median(swells[labels == label], 0).max() < STEADY_RATIO
        and np.ptp(np.median(np.array(bends)[labels == label], 0), axis=0).max() < 1
    ]
    return np.isin(labels, steady)


def _matched(lengths: NDArray, labels: NDArray) -> NDArray[np.int64]:
    """For each clip, the least length that any label has at the clip's rank within its own."""
    ranks = np.zeros(len(lengths))
    for label in np.unique(labels):
        within = labels == label
        ranks[within] = (lengths[within].argsort(stable=True).argsort() + 0.5) / within.sum()
    quantiles = [np.quantile(lengths[labels == label], ranks) for label in np.unique(labels)]
    return np.minimum(np.min(quantiles, 0).round().astype(np.int64), lengths)
