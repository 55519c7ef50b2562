"""Units of measurement, and the conversions between them."""

import math
import re
import unicodedata
from collections.abc import Mapping
from fractions import Fraction

# The unit of the whole numbers that a converter gives.
COUNTS = "counts"
_GRAVITY = Fraction("9.80665")
# Pi as a fraction that is within three parts in a thousand million million.
_RADIAN = 180 / Fraction(math.pi).limit_denominator(10**7)


def _prefixed(unit: str) -> dict[str, Fraction]:
    return {p + unit: Fraction(10) ** e for p, e in (("k", 3), ("", 0), ("m", -3), ("u", -6))}


# Units of time in seconds, and units of frequency in hertz.
SECONDS: dict[str, Fraction] = {
    "d": Fraction(86_400),
    "h": Fraction(3600),
    "min": Fraction(60),
    "s": Fraction(1),
    "ms": Fraction(1, 10**3),
    "us": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
HERTZ: dict[str, Fraction] = {
    "mHz": Fraction(1, 1000),
    "Hz": Fraction(1),
    "kHz": Fraction(10**3),
    "MHz": Fraction(10**6),
}
# Each unit in terms of the others of its kind.
_KINDS: list[Mapping[str, Fraction | int]] = [
    {"g": _GRAVITY, "mg": _GRAVITY / 1000, "m/s2": 1, "m/s/s": 1, "mps2": 1},
    {"deg/s": 1, "dps": 1, "mdps": Fraction(1, 1000), "rad/s": _RADIAN, "rpm": 6},
    {"degC": 1, "C": 1, "K": 1, "degF": Fraction(5, 9), "F": Fraction(5, 9)},
    {**_prefixed("Pa"), "hPa": 100, "mbar": 100, "bar": 100_000},
    {"": 1, COUNTS: 1},
    *map(_prefixed, "VAWT"),
    SECONDS,
    HERTZ,
]
# Other ways to write some of them, in any case.
_SPELLINGS = {"count": COUNTS, "lsb": COUNTS, "volt": "V", "volts": "V", "deg/sec": "deg/s"}
_SPELLINGS |= {"rad/sec": "rad/s", "m/sec2": "m/s2", "celsius": "degC", "fahrenheit": "degF"}
# What 0 degC is, in the units where that is not 0.
_FREEZING = {"K": Fraction("273.15"), "degF": Fraction(32), "F": Fraction(32)}


def conversion(source: str, target: str) -> tuple[Fraction, Fraction] | None:
    """The factor and the offset that take a value to another unit, if it measures the same."""
    source, target = plain(source), plain(target)
    if source == target:
        return Fraction(1), Fraction(0)
    for kind in _KINDS:
        if source in kind and target in kind:
            factor = Fraction(kind[source]) / kind[target]
            return factor, _FREEZING.get(target, 0) - factor * _FREEZING.get(source, 0)
    return None


def alike(unit: str) -> list[str]:
    """The units to which a value in `unit` can be converted."""
    return next((list(filter(None, kind)) for kind in _KINDS if plain(unit) in kind), [unit])


def is_known(unit: str) -> bool:
    return bool(unit) and any(plain(unit) in kind for kind in _KINDS)


def split_amount(text: str) -> tuple[Fraction, str] | None:
    """The number and the unit in a text such as `3.3V` or `-250 ms`, if it is one."""
    found = re.fullmatch(r"\s*([+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d\d?)?)(.*)", text)
    return (Fraction(found[1]), found[4].strip()) if found else None


def plain(unit: str) -> str:
    """A unit as the tables here spell it."""
    unit = unicodedata.normalize("NFKC", unit).replace("\N{GREEK SMALL LETTER MU}", "u")
    unit = unit.replace("°", "deg").replace("^", "").replace(" ", "")
    return _SPELLINGS.get(unit.lower(), unit)
