"""What a weighted rule can test, and what each test costs in logic cells."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.cost import RAMP_CELLS, gate_cells

MAX_CUTS = 255


class Test(NamedTuple):
    """Whether a feature has reached its cut of that number, or with `below`, whether it has not."""

    feature: int
    cut: int
    below: bool


class Ramp(NamedTuple):
    """A feature's `2**width` codes from `low` on, as a truth value: a coarse linear input."""

    feature: int
    low: int
    width: int


# A conjunction of tests, which is always true if it has none, or a ramp.
Term = tuple[Test, ...] | Ramp


@dataclass(frozen=True)
class Features:
    """Numbers and bits, as `codes` from 0 up, with a row for each feature.

    A feature's `cuts` are the codes at which a test may first hold, and `bins` tells how many of
    them each code has reached. `cut_cells` is the cost of each comparison.
    """

    codes: NDArray[np.int64]
    cuts: list[NDArray[np.int64]]
    bins: NDArray[np.uint8]
    cut_cells: NDArray[np.float64]

    @classmethod
    def of(cls, codes: NDArray, tops: list[int], weights: NDArray) -> "Features":
        cuts = [_cuts(column[weights > 0], weights[weights > 0]) for column in codes]
        cut_cells = np.full((len(codes), MAX_CUTS), np.inf)
        for k, own in enumerate(cuts):
            significant = tops[k].bit_length() - np.log2(own & -own)
            cut_cells[k, : len(own)] = gate_cells(significant)
        return cls(codes, cuts, codes.astype(np.uint8), cut_cells).at(codes)

    def at(self, codes: NDArray) -> "Features":
        """The same features on other rows."""
        bins = [np.searchsorted(*pair, "right") for pair in zip(self.cuts, codes, strict=True)]
        return replace(self, codes=codes, bins=np.array(bins, np.uint8).reshape(codes.shape))

    def column(self, term: Term, bits: int | None = None) -> NDArray[np.float32]:
        """A term's value on each row, from 0 to 1. With `bits`, a ramp's code in so many bits."""
        if isinstance(term, Ramp):
            codes = (self.codes[term.feature] - np.int64(term.low)).clip(0, (1 << term.width) - 1)
            exact = codes / (1 << term.width) if bits is None else codes >> (term.width - bits)
            return exact.astype(np.float32)
        holds = np.ones(self.bins.shape[1], bool)
        for feature, cut, below in term:
            holds &= (self.bins[feature] > cut) != below
        return holds.astype(np.float32)

    def ramps(self, feature: int, halvings: int) -> list[Ramp]:
        """Windows over nearly all of a feature's cuts, and ever narrower ones along them."""
        cuts = self.cuts[feature]
        if len(cuts) < 2:
            return []
        low, high = int(cuts[len(cuts) // 100]) - 1, int(cuts[-1 - len(cuts) // 100])
        widest, ramps = (high - low).bit_length(), []
        for width in range(widest, max(widest - halvings, 2) - 1, -1):
            # A window that starts on a round code needs only a short adder.
            step = 1 << width >> (2 if width == widest else 1)
            last = low if width == widest else max(high - (1 << width) + step, low)
            ramps += [Ramp(feature, at, width) for at in range(low // step * step, last + 1, step)]
        return ramps

    def term_cells(self, term: Term) -> float:
        """What a term costs beyond its comparisons."""
        return RAMP_CELLS if isinstance(term, Ramp) else gate_cells(len(term))


def _cuts(codes: NDArray, weights: NDArray) -> NDArray[np.int64]:
    """Between each two quantiles, the roundest code, which is the cheapest to compare with."""
    ends = np.unique(codes)
    if len(ends) > MAX_CUTS + 1:
        shares = np.linspace(0, 1, MAX_CUTS + 1)
        ends = np.unique(np.quantile(codes, shares, method="inverted_cdf", weights=weights))
        low, high = ends[:-1], ends[1:]
    else:
        # No row tells where in a gap the cut belongs, so it keeps away from both sides.
        margin = np.diff(ends) // 4
        low, high = ends[:-1] + margin, ends[1:] - margin
    differing = np.floor(np.log2(low ^ high)).astype(np.int64)
    return high >> differing << differing
