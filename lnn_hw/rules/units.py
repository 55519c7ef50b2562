"""Units of measurement, and the conversions between them.

A unit is a symbol with any SI prefix, or a product of those such as `m/s2`. Any other is a label.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from fractions import Fraction
from functools import lru_cache
from itertools import product
from typing import NamedTuple

# The unit of the whole numbers that a converter gives.
COUNTS = "counts"
_GRAVITY = Fraction("9.80665")
# Pi as a fraction that is within three parts in a thousand million million.
_RADIAN = 180 / Fraction(math.pi).limit_denominator(10**7)
_POUND, _INCH = Fraction("0.45359237"), Fraction("0.0254")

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
_PREFIXES = {"G": 9, "M": 6, "k": 3, "h": 2, "d": -1, "c": -2, "m": -3, "u": -6, "n": -9, "p": -12}
_PREFIX_WORDS = {"giga": "G", "mega": "M", "kilo": "k", "hecto": "h", "centi": "c"}
_PREFIX_WORDS |= {"milli": "m", "micro": "u", "nano": "n"}
# Each symbol, the prefixes that it takes, and its size in the symbols above it. A symbol that is
# listed twice has two meanings, and the unit that it meets tells which one holds.
_DEFINITIONS: list[tuple[str, str, Fraction | int | str, str]] = [
    *((name, "", size, "s") for name, size in SECONDS.items() if name != "s"),
    ("Hz", "GMkm", 1, "1/s"),
    ("bpm", "", 1, "1/min"),
    ("m", "kdcmun", 1, "metre"),
    ("in", "", _INCH, "m"),
    ("ft", "", 12, "in"),
    ("mph", "", 5280, "ft/h"),
    ("L", "dcmu", 1, "dm3"),
    ("g", "mu", _GRAVITY, "m/s2"),
    ("g", "mu", "0.001", "kg"),
    ("lb", "", _POUND, "kg"),
    ("rad", "mu", _RADIAN, "deg"),
    ("dps", "m", 1, "deg/s"),
    ("rpm", "k", 360, "deg/min"),
    ("N", "Mkm", 1, "kg*m/s2"),
    ("lbf", "", _POUND * _GRAVITY, "N"),
    ("Nm", "km", 1, "N*m"),
    ("Pa", "GMkhmu", 1, "N/m2"),
    ("bar", "m", 100, "kPa"),
    ("psi", "k", 1, "lbf/in2"),
    ("atm", "", 101_325, "Pa"),
    ("Torr", "m", Fraction(1, 760), "atm"),
    ("mmHg", "", "133.322387415", "Pa"),
    ("inHg", "", "25.4", "mmHg"),
    ("J", "GMkmu", 1, "N*m"),
    ("W", "GMkmun", 1, "J/s"),
    ("Wh", "GMkm", 1, "W*h"),
    ("A", "kmunp", 1, "ampere"),
    ("Ah", "m", 1, "A*h"),
    ("V", "Mkmun", 1, "W/A"),
    ("ohm", "GMkmu", 1, "V/A"),
    ("T", "kmun", 1, "V*s/m2"),
    ("G", "m", _GRAVITY, "m/s2"),
    ("G", "m", 100, "uT"),
    ("gauss", "m", 100, "uT"),
]
# Other ways to write some symbols, in any case. A word may take a prefix and a plural `s`.
_WORDS = {"volt": "V", "amp": "A", "ampere": "A", "watt": "W", "joule": "J", "newton": "N"}
_WORDS |= {"pascal": "Pa", "bar": "bar", "tesla": "T", "ohm": "ohm", "hertz": "Hz", "gram": "g"}
_WORDS |= {"meter": "m", "metre": "m", "liter": "L", "litre": "L", "radian": "rad", "degree": "deg"}
_WORDS |= {"second": "s", "sec": "s", "minute": "min", "min": "min", "hour": "h", "hr": "h"}
_WORDS |= {"day": "d", "kelvin": "K", "count": COUNTS, "lsb": COUNTS, "lb": "lb", "gauss": "gauss"}
_SPELLINGS = {"celsius": "degC", "fahrenheit": "degF", "degk": "K", "mps2": "m/s2", "kph": "km/h"}
_SPELLINGS |= {"r/min": "rpm", "rev/min": "rpm", "inch": "in", "feet": "ft", "v": "V", "w": "W"}
_SPELLINGS |= {"l": "L", "percent": "%", "pct": "%", "%rh": "%", "rh%": "%", "sample": "samples"}
# These could have another prefix or symbol in another case, which nobody means by them.
_LOWER_CASE = {"mv": "mV", "pa": "Pa"}
# What tables write for a column that has no unit.
_NO_UNIT = ("", "-", "--", "1", "n/a", "na", "none", "unitless", "dimensionless")
# The units that an error suggests.
_USUAL = "g mg m/s2 deg/s dps mdps rad/s rpm degC K degF Pa hPa kPa mbar bar V mV uV T mT uT"
_TERM = re.compile(r"([*/]?)([A-Za-z]+)(-?[1-4])?")
_MOST_TERMS = 8


class _UnitMeaning(NamedTuple):
    """A unit as `size` times some powers of the base units. It reads `freezing` at 0 degC."""

    size: Fraction
    powers: frozenset[tuple[str, int]]
    freezing: Fraction = Fraction(0)


def _base(name: str, size: Fraction = Fraction(1), freezing: str = "0") -> list[_UnitMeaning]:
    return [_UnitMeaning(size, frozenset([(name, 1)]), Fraction(freezing))]


def _product(unit: str, symbols: dict[str, list[_UnitMeaning]]) -> list[_UnitMeaning]:
    """Each meaning of a product of symbols. There is none if it is no such product."""
    if unit in symbols:
        return symbols[unit]
    unit = re.sub("^1/", "/", unit)
    terms = _TERM.findall(unit)
    if not 0 < len(terms) <= _MOST_TERMS or "".join(map("".join, terms)) != unit:
        return []
    if re.search(r"/.*\*", unit):
        return []  # What follows the divisor may be meant above the line or below it.
    exponents = [int(power or 1) * (-1 if sign == "/" else 1) for sign, _, power in terms]
    products = []
    for meanings in product(*(symbols.get(symbol, []) for _, symbol, _ in terms)):
        size, powers = Fraction(1), Counter[str]()
        for meaning, exponent in zip(meanings, exponents, strict=True):
            size *= meaning.size**exponent
            powers.update({base: power * exponent for base, power in meaning.powers})
        products.append(_UnitMeaning(size, frozenset(pair for pair in powers.items() if pair[1])))
    return products


def _symbols() -> dict[str, list[_UnitMeaning]]:
    symbols = {name: _base(name) for name in ("s", "metre", "kg", "ampere", "deg", COUNTS)}
    symbols["K"] = _base("K", freezing="273.15")
    symbols["degC"] = symbols["C"] = _base("K")
    symbols["degF"] = symbols["F"] = _base("K", Fraction(5, 9), "32")
    for symbol, prefixes, size, unit in _DEFINITIONS:
        meaning = _product(unit, symbols)[0]
        for prefix in ("", *prefixes):
            scaled = meaning.size * Fraction(size) * Fraction(10) ** _PREFIXES.get(prefix, 0)
            symbols.setdefault(prefix + symbol, []).append(meaning._replace(size=scaled))
    del symbols["metre"], symbols["ampere"]
    return symbols


def _in_any_case() -> dict[str, str]:
    """The symbol for each spelling in lower case. `mw` has none, as it could be mW or MW."""
    alike = defaultdict(list)
    for symbol in _SYMBOLS:
        alike[symbol.lower()].append(symbol)
    spellings = {
        key: symbols[0] for key, symbols in alike.items() if len(symbols) == 1 and len(key) > 1
    }
    prefixes = {"": "", **_PREFIX_WORDS}
    for (word, symbol), (spelt, prefix) in product(_WORDS.items(), prefixes.items()):
        if prefix + symbol in _SYMBOLS:
            spellings[spelt + word] = spellings[f"{spelt}{word}s"] = prefix + symbol
    return spellings | _SPELLINGS


_SYMBOLS = _symbols()
_ANY_CASE = _in_any_case()


def _symbol(word: str) -> str:
    if word in _SYMBOLS:
        return word
    if symbol := _LOWER_CASE.get(word) or _ANY_CASE.get(word.lower()):
        return symbol
    # A prefix keeps its case, as in `Mpa` and `msec`, unless the whole word may have lost it.
    if word.islower() and word in map(str.lower, _SYMBOLS):
        return word
    rest = word[1:].lower()
    prefixed = word[:1] + (_LOWER_CASE.get(rest) or _ANY_CASE.get(rest, rest))
    return prefixed if word[:1] in _PREFIXES and prefixed in _SYMBOLS else word


@lru_cache(1024)
def plain(unit: str) -> str:
    """A unit as the tables here spell it. It is empty for a mark such as `-`, which names none."""
    unit = unicodedata.normalize("NFKC", unit.replace("º", "°")).strip()
    for old, new in (
        ("μ", "u"),
        ("Ω", "ohm"),
        ("°", "deg"),
        ("**", ""),
        ("^", ""),
        ("\u2212", "-"),
    ):
        unit = unit.replace(old, new)
    unit = re.sub(r"(?i)^deg(rees?)?[ _.]*(c|f|k)(elsius|ahrenheit|elvin)?$", r"deg\2", unit)
    unit = re.sub(r"(?i) per ", "/", unit)
    unit = re.sub(r"(?<=\w)[ ·⋅.]+(?=[A-Za-z])", "*", unit).replace(" ", "")
    if unit.lower() in _NO_UNIT:
        return ""
    return _SPELLINGS.get(unit.lower()) or re.sub("[A-Za-z]+", lambda m: _symbol(m[0]), unit)


@lru_cache(1024)
def _meanings(unit: str) -> list[_UnitMeaning]:
    return _product(plain(unit), _SYMBOLS)


def conversion(source: str, target: str) -> tuple[Fraction, Fraction] | None:
    """The factor and the offset that take a value to another unit, if it measures the same."""
    if {plain(source), plain(target)} <= {"", COUNTS}:
        return Fraction(1), Fraction(0)
    if not is_known(source) and not is_known(target):
        same = plain(source).casefold() == plain(target).casefold()
        return (Fraction(1), Fraction(0)) if same else None
    for old, new in product(_meanings(source), _meanings(target)):
        if old.powers == new.powers:
            factor = old.size / new.size
            return factor, new.freezing - factor * old.freezing
    return None


def pure_number(unit: str) -> Fraction | None:
    """The number that a unit such as `mV/V` stands for, if its parts cancel."""
    return next((meaning.size for meaning in _meanings(unit) if not meaning.powers), None)


def multiplied(first: str, second: str, divide: bool = False) -> str:
    """The unit of a product or a quotient. It is empty unless both units are known."""
    if not is_known(first) or not is_known(second):
        return ""
    above, below = list[str](), list[str]()
    for unit, inverted in ((first, False), (second, divide)):
        for sign, symbol, power in _TERM.findall(plain(unit)):
            (above if (sign == "/") == inverted else below).append(symbol + power)
    unit = "/".join(["*".join(above) or "1", *below])
    return unit if is_known(unit) else ""


def root(unit: str) -> str:
    """The unit whose square this is, or nothing if there is none."""
    first = re.split(r"[*/\d]", plain(unit))[0]
    return first if is_known(first) and conversion(unit, f"{first}2") == (1, 0) else ""


def alike(unit: str) -> list[str]:
    """The usual units to which a value in `unit` can be converted."""
    return [other for other in _USUAL.split() if conversion(unit, other)] or [unit]


def is_known(unit: str) -> bool:
    return bool(_meanings(unit))


def split_amount(text: str) -> tuple[Fraction, str] | None:
    """The number and the unit in a text such as `3.3V` or `-250 ms`, if it is one."""
    match = re.fullmatch(r"\s*([+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d\d?)?)(.*)", text)
    return (Fraction(match[1]), match[4].strip()) if match else None
