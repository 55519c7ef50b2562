"""A learned model: votes of truth tables, which part the labels or correct a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class CutThreshold(NamedTuple):
    """The test of whether a feature has reached its cut of that number."""

    feature: int
    cut: int


@dataclass(frozen=True)
class TruthTable:
    """A truth table of up to four inputs. The first is the lowest bit of an entry's number."""

    inputs: tuple["CutThreshold | TruthTable", ...]
    entries: tuple[bool, ...]

    def holds(self, bins: NDArray) -> NDArray[np.uint8]:
        """One on the rows where it holds, and zero on the others."""
        entry = np.zeros(bins.shape[1], np.uint8)
        for source in reversed(self.inputs):
            entry += entry
            if isinstance(source, TruthTable):
                entry += source.holds(bins)
            else:
                entry += bins[source.feature] > source.cut
        return np.array(self.entries, np.uint8).take(entry)


@dataclass(frozen=True)
class Poll:
    """Some tables that vote. Their margin is the number of them that hold, less the `bias`."""

    votes: tuple[TruthTable, ...]
    bias: float

    @classmethod
    def joined(cls, polls: Sequence["Poll"]) -> "Poll":
        """The poll whose margin is the sum of theirs."""
        return cls(sum((poll.votes for poll in polls), ()), sum(poll.bias for poll in polls))

    def margins(self, bins: NDArray) -> NDArray:
        counts = np.zeros(bins.shape[1], np.uint16)
        for vote in self.votes:
            counts += vote.holds(bins)
        return counts - self.bias


class Dichotomy(NamedTuple):
    """Two sets of labels. A poll with a positive margin chooses the `upper` set."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]


def dichotomies(bins: NDArray, labels: NDArray, weights: NDArray) -> list[Dichotomy]:
    """A tree that parts the labels, parents first. Each part is the cleanest of any one threshold.

    These are nested dichotomies (Frank and Kramer, 2004), which need no score for each label.
    """
    size = labels.max() + 1
    histograms = [np.bincount(labels * 256 + column, weights, size * 256) for column in bins]
    below = np.hstack([histogram.reshape(size, 256).cumsum(1) for histogram in histograms])
    above = below[:, -1:] - below
    tree, pending = [], [np.unique(labels)]
    while pending:
        if len(subset := pending.pop()) < 2:
            continue
        shares = above[subset] / below[subset, -1:]
        upper, order, cuts = shares > 0.5, shares.argsort(0), np.arange(shares.shape[1])
        upper[order[0], cuts], upper[order[-1], cuts] = False, True
        best = upper[:, np.where(upper, below[subset], above[subset]).sum(0).argmin()]
        # The first label is always on the lower side, as it is when there are only two.
        best = best != best[0]
        tree.append(Dichotomy(tuple(subset[~best].tolist()), tuple(subset[best].tolist())))
        pending += subset[best], subset[~best]
    return tree
