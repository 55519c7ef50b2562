"""The clocks that each family's PLL can make, within the limits that its open tools keep to."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import product

from lnn_hw.tools.devices import ECP5, ICE40, Device

MHZ = 1_000_000
# No design of ours meets timing above this.
MOST_HZ = 150 * MHZ
GOWIN_OUTPUT_DIVIDERS = 2, 4, 8, 16, 32, 48, 64, 80, 96, 112, 128


@dataclass(frozen=True)
class Pll:
    """A PLL's setting: its output frequency, and its reference, feedback and output dividers."""

    hz: Fraction
    reference: int
    feedback: int
    output: int


@cache
def settings(device: Device, input_hz: Fraction) -> tuple[Pll, ...]:
    """Returns one setting for each clock that can be made, the slowest first.

    Of several, it is the one that divides the reference least, since that has the least jitter.
    """
    search = _ice40 if device.family is ICE40 else _ecp5 if device.family is ECP5 else _gowin
    by_frequency: dict[Fraction, Pll] = {}
    for pll in search(device, input_hz):
        by_frequency.setdefault(pll.hz, pll)
    return tuple(by_frequency[hz] for hz in sorted(by_frequency) if hz <= MOST_HZ)


def _ice40(device: Device, input_hz: Fraction) -> Iterator[Pll]:
    """Yields the settings within the limits of IceStorm's `icepll`. The LP384 has no PLL."""
    for reference in range(1, 17) if "LP384" not in device.name else ():
        compared = input_hz / reference
        for feedback in range(1, 129) if 10 * MHZ <= compared <= 133 * MHZ else ():
            if 533 * MHZ <= (oscillator := compared * feedback) <= 1066 * MHZ:
                for output in (2, 4, 8, 16, 32, 64):
                    if oscillator / output >= 16 * MHZ:
                        yield Pll(oscillator / output, reference, feedback, output)


def _ecp5(device: Device, input_hz: Fraction) -> Iterator[Pll]:
    """Yields the settings within the limits of Trellis's `ecppll`, with the VCO near 600 MHz."""
    for reference in range(1, int(input_hz / (Fraction("3.125") * MHZ)) + 1):
        for feedback in range(1, 81) if input_hz >= 8 * MHZ else ():
            hz = input_hz / reference * feedback
            output = min(max(round(600 * MHZ / hz), 1), 128)
            if hz >= 10 * MHZ and 400 * MHZ <= hz * output <= 800 * MHZ:
                yield Pll(hz, reference, feedback, output)


def _gowin(device: Device, input_hz: Fraction) -> Iterator[Pll]:
    """Yields the settings within the limits of Apycula's `gowin_pll`, for a GW1N-9 only."""
    references = range(1, min(int(input_hz / (3 * MHZ)), 64) + 1)
    if device.select_packer[-1].startswith("GW1N-9"):
        for reference, feedback in product(references, range(1, 65)):
            hz = input_hz / reference * feedback
            output = min(GOWIN_OUTPUT_DIVIDERS, key=lambda divider: abs(hz * divider - 800 * MHZ))
            if 400 * MHZ <= hz * output <= 1200 * MHZ:
                yield Pll(hz, reference, feedback, output)
