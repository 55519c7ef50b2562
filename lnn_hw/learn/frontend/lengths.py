"""Keeps a model from telling clips apart by how long somebody happened to record them."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from lnn_hw.data.rows import Rows
from lnn_hw.rules.theory import RECORDING, Feature, Lately, Theory

# A difference counts if chance would give it no more often than this.
SIGNIFICANCE = 0.01
# Lengths tell the labels if these explain so much of the variance of their logarithms.
TELLING = 0.2
# A clip is cut into so many parts to see whether it is steady. Then their spreads differ by less
# than this ratio, and their means by less than the spread.
PARTS, STEADY_RATIO = 4, 2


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
        if not _tells(np.log(lengths), labels):
            continue
        kept = np.where(_steady(rows, labels), _matched(lengths, labels), lengths)
        notes, cause = [], f"The length of a clip goes with its {output.name}"
        if (kept < lengths).any():
            notes.append(
                f"{cause}, so {(kept < lengths).sum():,} steady clips were cut to the lengths of "
                "the shortest label's. If the length matters, define a quantity that measures it, "
                "such as `samples = sum(true over recording)`."
            )
        if _tells(np.log(kept), labels):
            notes.append(
                f"{cause}, and clips that rise and fall cannot be cut. The model may go by how "
                "long an action lasts, so leave the same rest around the actions of every label."
            )
        return rows.take(np.flatnonzero(rows.ages() >= np.repeat(lengths - kept, lengths))), notes
    return rows, []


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


def _tells(values: NDArray, labels: NDArray) -> bool:
    """Whether the labels explain much of the values, by a one-way analysis of variance."""
    _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
    centred, between, within = values - values.mean(), len(counts) - 1, len(values) - len(counts)
    share = (np.bincount(kinds, centred) ** 2 / counts).sum() / (np.square(centred).sum() + 1e-12)
    if share < TELLING or min(between, within) < 1:
        return False
    return fdtrc(between, within, share / between / (max(1 - share, 1e-12) / within)) < SIGNIFICANCE


def _steady(rows: Rows, labels: NDArray) -> NDArray[np.bool_]:
    """For each clip, whether the usual one of its label is the same all along, in every input."""
    changes = np.full((len(labels), rows.codes.shape[1]), np.inf)
    for change, (start, end) in zip(changes, pairwise(rows.bounds()), strict=True):
        if end - start >= 2 * PARTS:
            parts = np.array_split(rows.codes[start:end], PARTS)
            means, spreads = (np.array([f(part, 0) for part in parts]) for f in (np.mean, np.std))
            spreads += 1  # Rounding alone can move a quiet input by a code.
            swell = spreads.max(0) / spreads.min(0) / STEADY_RATIO
            change[:] = np.maximum(swell, np.ptp(means, axis=0) / spreads.mean(0))
    steady = [y for y in np.unique(labels) if np.median(changes[labels == y], 0).max() < 1]
    return np.isin(labels, steady)


def _matched(lengths: NDArray, labels: NDArray) -> NDArray[np.int64]:
    """For each clip, the least length that any label has at the clip's rank within its own."""
    ranks = np.zeros(len(lengths))
    for label in np.unique(labels):
        within = labels == label
        ranks[within] = (lengths[within].argsort(stable=True).argsort() + 0.5) / within.sum()
    quantiles = [np.quantile(lengths[labels == label], ranks) for label in np.unique(labels)]
    return np.minimum(np.min(quantiles, 0).round().astype(np.int64), lengths)
