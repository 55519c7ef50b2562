"""Rounds a filter's sections to the shortest integer coefficients that keep its response."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.model.units.signals import MAX_RINGING, Biquad, noise_gain

# At no frequency is a whole filter's response off by more than this share of its passband's.
RESPONSE_ERROR = 0.01
MAX_COEFFICIENT_BITS = 48
_TOO_NARROW = (
    "this filter is too narrow for its sample rate, and would ring too long. "
    "Widen it, or filter a slower signal such as decimate(x, 64)."
)


def biquads(sections: Sequence[Sequence[float]]) -> list[tuple[Biquad, float]]:
    """An unnamed unit for each of SciPy's sections, with the ratio of its step to its source's."""
    poles = np.concatenate([np.roots(section[3:]) for section in sections])
    margins = 1 - np.abs(poles)
    if margins.min() < 1 / MAX_RINGING:
        raise LnnError(_TOO_NARROW)
    # The response changes fastest near a pole, within a few times its distance from the circle.
    near = np.angle(poles)[:, None] + margins[:, None] * np.linspace(-6, 6, 49)
    z = np.exp(-1j * np.concatenate([np.linspace(0, np.pi, 129), near.ravel()]))
    wanted = np.prod([polyval(z, s[:3]) / polyval(z, s[3:]) for s in sections], 0)
    for shift in range(2, MAX_COEFFICIENT_BITS):
        feedback = [(round(s[4] * 2**shift), round(s[5] * 2**shift)) for s in sections]
        if any(a2 >= 2**shift or abs(a1) >= 2**shift + a2 for a1, a2 in feedback):
            continue
        numerators = [_numerator(s, a, shift) for s, a in zip(sections, feedback, strict=True)]
        pairs = zip(numerators, feedback, strict=True)
        responses = [polyval(z, b) / polyval(z, (2**shift, *a)) for b, a in pairs]
        response = np.prod(responses, 0)
        # A filter that passes DC keeps a gain of exactly 1. Any other's is corrected at no cost.
        fitted = float(np.vdot(response, wanted).real / np.vdot(response, response).real)
        gain = 1.0 if all(map(sum, numerators)) else fitted
        if abs(gain * response - wanted).max() <= RESPONSE_ERROR:
            if not all(math.isfinite(noise_gain(a, shift)) for a in feedback):
                break
            units = [
                _unit(*stage, shift) for stage in zip(numerators, feedback, responses, strict=True)
            ]
            return [(units[0][0], units[0][1] * gain), *units[1:]]
    raise LnnError(_TOO_NARROW)


def _numerator(section: Sequence[float], a: tuple[int, int], shift: int) -> tuple[float, ...]:
    """A section's numerator, rounded to quarters so that its gain at DC is exactly 0 or 1."""
    b = np.array(section[:3]) / section[0]
    if abs(b.sum()) < 1e-12:
        return tuple(b.round() * 2**shift)
    passed = 2**shift + sum(a)
    outer, _, last = (4 * passed * b / b.sum()).round() / 4
    return outer, passed - outer - last, last


def _unit(
    b: tuple[float, ...], a: tuple[int, int], response: NDArray, shift: int
) -> tuple[Biquad, float]:
    guard, through = max(2, math.floor(math.log2(noise_gain(a, shift))) + 1), bool(sum(b))
    if through:
        b, scale = tuple(x - y for x, y in zip(b, (2**shift, *a), strict=True)), 0
    else:
        # The result has about the resolution of the source.
        scale = min(math.floor(math.log2(abs(response).max())), guard + shift)
    first, second, third = (round(x * 2.0 ** (guard - scale)) for x in b)
    return Biquad("", "", (first, second, third), a, shift, guard, through), 2.0**scale
