"""The parts of some recordings on which triggers are tried, and what each part counts for."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.events.trigger.bands import Band
from lnn_hw.learn.split import FOLDS

# An excerpt is made of blocks of so many samples.
BLOCK = 1 << 15
# A block is read with so many samples on either side, at least and at most, to settle the filters.
CONTEXT = 2048, 1 << 15
# However long that makes an excerpt, it has so many blocks with marks, and so many without.
LEAST_MARKED, LEAST_UNMARKED = 24, 6
# So many samples of filtered inputs are kept for the next trial.
CACHED_SAMPLES = 1 << 24


@dataclass(frozen=True)
class Marks:
    """The marked events of some `rows`.

    Attributes:
        places: The numbers of their samples.
        weights: What each counts for. It is 0 for a mark with no label.
        folds: The fold that holds each out.
        tolerance: By how many samples an event may be off its mark.
    """

    rows: Rows
    places: NDArray[np.int64]
    weights: NDArray[np.float64]
    folds: NDArray[np.int64]
    tolerance: int

    def gap(self, quantile: float = 0.5) -> int:
        """A quantile of the samples from mark to mark. A lone mark has its recording's length."""
        bounds = self.rows.bounds()
        recordings = np.searchsorted(bounds, self.places, "right") - 1
        gaps = np.diff(self.places)[np.diff(recordings) == 0]
        alone = np.diff(bounds)[np.bincount(recordings, minlength=len(bounds) - 1) == 1]
        return max(int(np.quantile(np.concatenate([gaps, alone]), quantile)), 1)

    def zones(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first sample of each stretch that one fold holds out, and that fold.

        A sample goes with the nearest mark of its recording. Recordings with none take turns.
        """
        bounds = self.rows.bounds()
        firsts, ends = np.searchsorted(self.places, [bounds[:-1], bounds[1:]])
        first_folds = self.folds[firsts.clip(max=len(self.folds) - 1)]
        opening = np.where(firsts < ends, first_folds, np.cumsum(firsts == ends) % FOLDS)
        changes = np.setdiff1d(np.flatnonzero(np.diff(self.folds)) + 1, firsts)
        middles = (self.places[changes - 1] + self.places[changes] + 1) // 2
        starts = np.concatenate([bounds[:-1], middles])
        order = starts.argsort()
        return starts[order], np.concatenate([opening, self.folds[changes]])[order]

    def folds_at(self, places: NDArray) -> NDArray[np.int64]:
        """The fold that holds out each of some samples."""
        starts, folds = self.zones()
        return folds[np.searchsorted(starts, places, "right") - 1]


@dataclass(frozen=True)
class TriggerExcerpt:
    """Pieces of the recordings, laid end to end between `bounds`.

    Attributes:
        whole: The marks of all the recordings.
        sources: The first sample of each piece, in the recordings.
        marks: The numbers, among all, of the marks in the pieces, which lie at these `places`.
        zones: The first sample of each stretch that has one entry in `folds` and in `weights`. A
            weight tells how many such stretches it stands for, and is 0 where filters only settle.
    """

    whole: Marks
    sources: NDArray[np.int64]
    bounds: NDArray[np.int64]
    marks: NDArray[np.int64]
    places: NDArray[np.int64]
    zones: NDArray[np.int64]
    folds: NDArray[np.int64]
    weights: NDArray[np.float64]
    _cache: dict[tuple[int, Band | None], NDArray] = field(default_factory=dict)

    @classmethod
    def of(cls, marks: Marks, most: int) -> "TriggerExcerpt":
        """About `most` samples from all over the recordings, in which rare marks are favoured."""
        recordings = marks.rows.bounds()
        starts = np.concatenate([np.arange(a, b, BLOCK) for a, b in pairwise(recordings)])
        ends = np.append(starts[1:], recordings[-1])
        weights = _block_weights(starts, ends, marks.places, most)
        context = int(np.clip(marks.gap(), *CONTEXT))
        chosen = np.flatnonzero(weights)
        owners = np.searchsorted(recordings, starts[chosen], "right") - 1
        firsts = np.maximum(starts[chosen] - context, recordings[owners])
        lasts = np.minimum(ends[chosen] + context, recordings[owners + 1])
        opens = np.append(True, (firsts[1:] > lasts[:-1]) | (np.diff(owners) > 0))
        sources, stops = firsts[opens], lasts[np.append(opens[1:], True)]
        bounds = np.append(0, np.cumsum(stops - sources))

        def inside(samples: NDArray) -> tuple[NDArray, NDArray]:
            """The numbers of the samples that lie in a piece, and their places in the excerpt."""
            piece = np.searchsorted(sources, samples, "right") - 1
            within = np.flatnonzero((piece >= 0) & (samples < stops[piece]))
            return within, (samples - sources[piece] + bounds[piece])[within]

        edges = np.unique(np.concatenate([starts, sources, marks.zones()[0]]))
        edges_inside, zones = inside(edges)
        blocks = np.searchsorted(starts, edges[edges_inside], "right") - 1
        folds = marks.folds_at(edges[edges_inside])
        return cls(marks, sources, bounds, *inside(marks.places), zones, folds, weights[blocks])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def zone_of(self, places: NDArray) -> NDArray[np.int64]:
        return np.searchsorted(self.zones, places, "right") - 1

    def signal(self, column: int, band: Band | None = None) -> NDArray[np.float32]:
        """An input's codes less those at the start of each piece, or a band of them."""
        if (values := self._cache.pop((column, band), None)) is None:
            if band:
                values = band.filtered(self.signal(column), self.bounds)
            else:
                values, codes = np.empty(len(self), np.float32), self.whole.rows.codes[:, column]
                for source, (start, end) in zip(self.sources, pairwise(self.bounds), strict=True):
                    values[start:end] = codes[source : source + end - start] - codes[source]
        while len(self._cache) > max(CACHED_SAMPLES // len(self), 1):
            del self._cache[next(iter(self._cache))]
        self._cache[column, band] = values
        return values


def _block_weights(starts: NDArray, ends: NDArray, marks: NDArray, most: int) -> NDArray:
    """For each block, how many blocks it stands for in the excerpt, or 0 if it is left out."""
    weights, marked = (
        np.zeros(len(starts)),
        np.searchsorted(marks, starts) < np.searchsorted(marks, ends),
    )
    room = int(most / (ends - starts).mean())
    unmarked = min((~marked).sum(), max(room // 4, room - marked.sum(), LEAST_UNMARKED))
    for kind, count in ((marked, max(room - unmarked, LEAST_MARKED)), (~marked, unmarked)):
        blocks = np.flatnonzero(kind)
        if count := min(count, len(blocks)):
            evenly = (2 * np.arange(count) + 1) * len(blocks) // (2 * count)
            weights[blocks[evenly]] = len(blocks) / count
    return weights
