"""The filter that turns a PDM microphone's bits into the numbers of a sound file."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import log2, pi

import numpy as np

# With fewer bits than this for a sample, a CIC filter of order three lets through more of the
# modulator's noise than the microphone has of its own, so the order is four.
FEW_CLOCKS = 100
# The highest bits of the CIC filter's sum that are kept: four more than a 16-bit file has.
LEVEL_BITS = 20
# About where the high-pass begins, in Hz. A microphone's own corner is several times higher.
CORNER = 8
# The time constants of the high-pass in which an offset falls below one count.
SETTLING = 10


@dataclass(frozen=True)
class Decimator:
    """A filter that makes one sample of `clocks` bits, `rate` times a second.

    A CIC filter comes first. Three taps then lift the high tones that it has weakened: they
    subtract `order` sixteenths of the second difference. Last, a high-pass takes away the running
    mean, which is the microphone's offset.
    """

    clocks: int
    rate: Fraction

    @property
    def order(self) -> int:
        """The order of the CIC filter."""
        return 4 if self.clocks < FEW_CLOCKS else 3

    @property
    def fill(self) -> int:
        """The samples that pass before the filter has forgotten how it powered up."""
        return self.order + 2

    @property
    def sum_bits(self) -> int:
        """The bits of the CIC filter's sum."""
        return (self.clocks**self.order).bit_length()

    @property
    def dropped_bits(self) -> int:
        return max(self.sum_bits - LEVEL_BITS, 0)

    @property
    def bits(self) -> int:
        """The bits of a sample. It is signed, and the lift may take it beyond the full swing."""
        return self.sum_bits - self.dropped_bits + 2

    @property
    def swing(self) -> Fraction:
        """The step in the samples from a line that is always low to one that is always high."""
        return Fraction(self.clocks**self.order, 1 << self.dropped_bits)

    @property
    def mean_shift(self) -> int:
        """The running mean has a time constant of two to this power, in samples."""
        return max(round(log2(self.rate / (2 * pi * CORNER))), 1)

    def samples(self, bits: Sequence[int]) -> list[int]:
        """What the hardware gives for a stream of bits, from the sample `fill + 1` on.

        Earlier samples are 0 here, and the hardware does not pass them on.
        """
        # A CIC filter is a few moving sums in a row. Each integrator but the first lags by a bit.
        sums = np.array([0] * (self.order - 1) + list(bits))
        for _ in range(self.order):
            sums = np.cumsum(sums)
            sums[self.clocks :] = sums[self.clocks :] - sums[: -self.clocks]
        levels = np.pad(sums[self.clocks - 1 :: self.clocks] >> self.dropped_bits, (2, 0))
        lifted = levels[1:-1] - (self.order * np.diff(levels, 2) >> 4)
        samples, mean = [], 0
        for number, level in enumerate(lifted.tolist()):
            if number <= self.fill:
                mean = level << self.mean_shift
            samples.append(level - (mean >> self.mean_shift))
            mean += samples[-1]
        return samples
