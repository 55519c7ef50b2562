"""Times and frequencies as an engineer would say them, in sentences and in names."""

from fractions import Fraction
from functools import lru_cache

from lnn_hw.rules import spelling

TIMES = {
    "h": Fraction(3600),
    "min": Fraction(60),
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
FREQUENCIES = {
    "MHz": Fraction(10**6),
    "kHz": Fraction(10**3),
    "Hz": Fraction(1),
    "mHz": Fraction(1, 10**3),
    "uHz": Fraction(1, 10**6),
}


def duration_text(samples: int, rate: Fraction | float | None) -> str:
    """A number of samples in words, such as "1.28 s", or with no rate "64 samples"."""
    if not rate:
        return f"{samples:,} sample{'' if samples == 1 else 's'}"
    seconds = samples / Fraction(rate)
    unit = next((unit for unit, size in TIMES.items() if seconds >= size), "ns")
    return f"{_digits(seconds / TIMES[unit])} {unit}"


def duration_name(samples: int, rate: Fraction | float | None) -> str:
    """A number of samples as part of a name, such as `1300ms` or `64_samples`.

    A name has no decimal point.
    """
    if not rate:
        return f"{samples}_samples"
    seconds = samples / Fraction(rate)
    return _in_whole_units(seconds, seconds / 25, TIMES)


def frequency_text(hertz: Fraction) -> str:
    unit = _frequency_unit(hertz)
    return f"{spelling.number(hertz / FREQUENCIES[unit])} {unit}"


def band_text(low: Fraction, high: Fraction) -> str:
    """A band in words, such as "from 10.8 to 13.6 Hz"."""
    unit = _frequency_unit(low)
    start, end = (spelling.number(edge / FREQUENCIES[unit]) for edge in (low, high))
    return f"from {start} to {end} {unit}"


@lru_cache(1024)  # Every input, window and member has much the same bands.
def band_name(low: Fraction, high: Fraction) -> str:
    """A band as part of a name, such as `48_to_60Hz`.

    It is such as `near_2Hz` where whole numbers would misplace the edges.
    """
    width = high - low
    for unit in ("MHz", "kHz", "Hz"):
        size = FREQUENCIES[unit]
        start, end = (round(edge / size) for edge in (low, high))
        if start and max(abs(start * size - low), abs(end * size - high)) <= width / 6:
            return f"{start}_to_{end}{unit}"
    return f"near_{_in_whole_units((low + high) / 2, width / 4, FREQUENCIES)}"


def _frequency_unit(hertz: Fraction) -> str:
    return next((unit for unit in ("MHz", "kHz") if hertz >= FREQUENCIES[unit]), "Hz")


def _digits(value: Fraction) -> str:
    return spelling.number(spelling.shortest(value, value / 200))


def _in_whole_units(value: Fraction, within: Fraction, sizes: dict[str, Fraction]) -> str:
    """A value as a whole number of the largest unit that brings it `within` some distance."""
    for unit, size in sizes.items():
        count = spelling.shortest(value / size, within / size)
        if count.denominator == 1:
            return f"{count}{unit}"
    return f"{round(value / size)}{unit}"
