"""The features that formats 1 and 2 computed in another way than `rules/features.py` does."""

import math
from collections.abc import Callable
from typing import Any

from lnn_hw.model.format2.waves import FixedWave
from lnn_hw.rules.features import FIRST, Band, Order, bandpass

# A value is cut to this many bits and a sign before it is squared.
SQUARED_BITS = 16
# The bits that a sum of powers may take, so that a few times that sum still fits a word.
MOMENT_BITS = 54


def rms(x: FixedWave, n: int) -> FixedWave:
    return _square(x).mean(n).sqrt()


def std(x: FixedWave, n: int) -> FixedWave:
    return _moment(_centred(x, n, 2), n, 2).sqrt()


def skew(x: FixedWave, n: int) -> FixedWave:
    x = _centred(x, n, 3)
    variance = _moment(x, n, 2).narrowed(32)
    return _moment(x, n, 3).divided(variance.times(variance.sqrt()), most=32, bits=13)


def kurtosis(x: FixedWave, n: int) -> FixedWave:
    x = _centred(x, n, 4)
    variance = _moment(x, n, 2).narrowed(26)
    return _moment(x, n, 4).narrowed(48).divided(variance.times(variance), most=256, bits=15)


def correlation(x: FixedWave, y: FixedWave, n: int) -> FixedWave:
    x, y = _centred(x, n, 2), _centred(y, n, 2)
    a, b = _middle(x, n), _middle(y, n)
    total = x.times(y).sum(n) - a.times(y.sum(n) - b.times(y.count(n))) - b.times(x.sum(n))
    covariance = total.averaged(n, x.magnitude * y.magnitude).narrowed(32)
    spread = _moment(x, n, 2).sqrt().times(_moment(y, n, 2).sqrt())
    return covariance.divided(spread, most=2, bits=10).clipped(-1, 1)


def energy(x: FixedWave, band: Band, n: int, order: Order = FIRST) -> FixedWave:
    passed: Any = bandpass(x, band, order)
    return _square(passed).mean(n)


def length(*axes: FixedWave) -> FixedWave:
    first, *others = map(_square, axes)
    return sum(others, first).sqrt()


FUNCTIONS: dict[str, Callable[..., FixedWave]] = {
    "rms": rms,
    "std": std,
    "skew": skew,
    "kurtosis": kurtosis,
    "correlation": correlation,
    "energy": energy,
    "length": length,
    "sqrt": FixedWave.sqrt,
}


def _square(x: FixedWave) -> FixedWave:
    x = x.narrowed(SQUARED_BITS)
    return x.times(x)


def _centred(x: FixedWave, n: int, power: int) -> FixedWave:
    """A signal centred on zero, and cut so that the sum of its powers fits `MOMENT_BITS`."""
    room = MOMENT_BITS - (x.most_samples(n) - 1).bit_length()
    return x.middled(min(SQUARED_BITS, room // power))


def _middle(x: FixedWave, n: int) -> FixedWave:
    return x.mean(n).rounded(x.step)


def _moment(x: FixedWave, n: int, power: int) -> FixedWave:
    """The mean of `(x - middle) ** power`.

    The middle is known only at the end of a window, so this expands the power and applies Horner's
    rule to the sums of the powers of `x`. The middle is a whole step, so nothing is lost to
    cancellation.
    """
    middle, total, term = _middle(x, n) * -1, x.count(n), x
    for k in range(1, power + 1):
        total = total.times(middle) + term.sum(n) * math.comb(power, k)
        term = term.times(x) if k < power else term
    most = x.magnitude**2 if power == 2 else 2 * x.magnitude**power
    return total.averaged(n, most).clipped(-most if power % 2 else 0, most)
