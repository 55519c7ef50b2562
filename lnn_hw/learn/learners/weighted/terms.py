"""What a sum can weigh: ramps along numbers, and conditions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.readings import Cuts

# Ramps are offered down to so many halvings of a feature's range.
HALVINGS = 2


class CrispFeature(NamedTuple):
    """A feature that is a crisp condition."""

    feature: int


class RampFeature(NamedTuple):
    """A feature's `2**width` codes from `low` on, as a truth value: a coarse linear input."""

    feature: int
    low: int
    width: int


# None is the term of a bias, which always holds.
Term = CrispFeature | RampFeature | None


@dataclass(frozen=True)
class Features:
    """Numbers and bits, as `codes` from 0 up, with a row for each feature."""

    codes: NDArray[np.int64]
    cuts: Cuts

    def column(self, term: Term, bits: int | None = None) -> NDArray[np.float32]:
        """A term's value on each row, from 0 to 1. With `bits`, a ramp's code in so many bits."""
        if term is None:
            return np.ones(self.codes.shape[1], np.float32)
        if isinstance(term, CrispFeature):
            return self.codes[term.feature].astype(np.float32)
        codes = (self.codes[term.feature] - np.int64(term.low)).clip(0, (1 << term.width) - 1)
        exact = codes / (1 << term.width) if bits is None else codes >> (term.width - bits)
        return exact.astype(np.float32)

    def ramps(self, feature: int) -> list[RampFeature]:
        """Windows over nearly all of a feature's cuts, and ever narrower ones along them."""
        cuts = self.cuts.codes[feature]
        if len(cuts) < 2:
            return []
        low, high = int(cuts[len(cuts) // 100]) - 1, int(cuts[-1 - len(cuts) // 100])
        widest, ramps = (high - low).bit_length(), []
        for width in range(widest, max(widest - HALVINGS, 2) - 1, -1):
            # A window that starts on a round code needs only a short adder.
            step = 1 << width >> (2 if width == widest else 1)
            last = low if width == widest else max(high - (1 << width) + step, low)
            ramps += [
                RampFeature(feature, at, width) for at in range(low // step * step, last + 1, step)
            ]
        return ramps
