"""Says what any feature measures, in plain words and with its unit."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from lnn_hw.learn.frontend.amounts import band_text, duration_text, frequency_text
from lnn_hw.learn.frontend.idioms import idiom, undelayed
from lnn_hw.learn.frontend.naming import with_operands
from lnn_hw.rules import spelling, units
from lnn_hw.rules.elements import (
    RECORDING,
    Arithmetic,
    Feature,
    Literal,
    Previous,
    Quantity,
    Tunable,
)
from lnn_hw.rules.phrases import Phrases
from lnn_hw.rules.theory import Theory

# What each function is called, as in "the mean of x". Any other is called by its own name.
NOUNS = {
    "min": "minimum",
    "max": "maximum",
    "haar": "slope",
    "ema": "running average",
    "crossings": "zero crossings",
    "rms": "RMS",
    "std": "standard deviation",
    "sqrt": "square root",
    "abs": "magnitude",
    "fir": "weighted sum",
}
# These functions give a pure number.
UNITLESS = "crossings", "skew", "kurtosis", "correlation", "peak"
LOGARITHMS = {"log": "ln", "log10": "log10"}
# A longer list of operands is summed up in a few words.
MOST_LISTED = 4
# Named parts are described too, down to this depth, unless the words would be longer than this.
NAMES_DEEP, LONGEST = 2, 160


@dataclass(frozen=True)
class FeatureDescription:
    """What a quantity measures, such as "level of x from 48 to 60 Hz over 2 s".

    The `unit` is empty for a pure number, and where no unit is declared. That of a logarithm is
    such as "ln mV", or "ln ratio".
    """

    text: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.unit})" if self.unit else self.text


def describe_feature(theory: Theory, feature: Quantity) -> FeatureDescription:
    """Describes a quantity, or the name of an input or a quantity, whoever wrote it."""
    if isinstance(feature, str) and not isinstance(theory.quantities.get(feature), Tunable):
        feature = theory.quantities.get(feature, feature)
    wording = _FeatureWording(theory)
    expanded = _written_out(theory, feature, NAMES_DEEP)
    text = wording.text(expanded)
    return FeatureDescription(
        text if len(text) <= LONGEST else wording.text(feature), wording.unit(expanded)
    )


def _written_out(theory: Theory, part: Any, depth: int) -> Any:
    """A quantity with the definitions of those that it names, down to some depth."""
    if not isinstance(part, str):
        return with_operands(part, lambda operand: _written_out(theory, operand, depth))
    definition = theory.quantities.get(part)
    if definition is None or isinstance(definition, Tunable) or not depth:
        return part
    return _written_out(theory, definition, depth - 1)


class _FeatureWording:
    """Puts the quantities of one theory into words, and works out their units."""

    def __init__(self, theory: Theory) -> None:
        self.theory, self.rate = theory, theory.rate
        self.fields = {field.name: field for field in (*theory.inputs, *theory.outputs)}

    def text(self, part: Quantity | Literal) -> str:
        match part:
            case str():
                return part
            case Fraction():
                return spelling.number(part)
            case Literal():
                return f"'{Phrases(self.theory).condition(part)}'"
            case Previous(output):
                return f"previous {output}"
            case Tunable(field):
                return field.name
            case Arithmetic():
                return idiom(self, part) or self._arithmetic(part)
            case Feature():
                return idiom(self, part) or self._feature(part)
        return "'each_event'"

    def unit(self, part: Quantity | Literal) -> str:
        match part:
            case str() if part in self.theory.quantities:
                return self.unit(self.theory.quantities[part])
            case str(name) | Previous(name):
                return self.fields[name].unit if name in self.fields else ""
            case Tunable(field):
                return field.unit
            case Feature("change", operand) if _is_logarithm(unit := self.unit(operand)):
                return f"{unit.split()[0]} ratio"
            case Feature(op, operand) if op in LOGARITHMS:
                unit = self.unit(operand)
                return LOGARITHMS[op] if _is_logarithm(unit) else f"{LOGARITHMS[op]} {unit}".strip()
            case Feature("since"):
                return "samples"
            case Feature("period"):
                return "s" if self.rate else "samples"
            case Feature("ratio", Fraction() as above, others=(below,)) if above != 1:
                return "1/min" if (above, self.unit(below)) == (60, "s") else ""
            case Feature("ratio", above, others=(below,)):
                return _quotient(self.unit(above), self.unit(below))
            case Feature("energy", operand):
                return _product(self.unit(operand), self.unit(operand))
            case Feature("sqrt", operand):
                return units.root(self.unit(operand))
            case Feature(op, operand) if op not in UNITLESS:
                return self.unit(operand)
            case Arithmetic(op, operands):
                return self._unit_of(op, operands)
        return ""

    def _unit_of(self, op: str, operands: tuple[Quantity, ...]) -> str:
        operand_units = [self.unit(x) for x in operands if not isinstance(x, Fraction)]
        match op, operands:
            case "/", (Arithmetic("+", terms), count) if count == len(terms):
                return operand_units[0]
        if op in ("*", "/") and len(operand_units) < len(operands):
            return ""  # The constant may be a conversion, to a unit that nobody has named.
        if op == "*":
            return reduce(_product, operand_units)
        if op == "-" and len(operand_units) == 2 and all(map(_is_logarithm, operand_units)):
            (base, _, above), (_, _, below) = (unit.partition(" ") for unit in operand_units)
            is_pure = "ratio" in (above, below) or not _quotient(above, below)
            return f"{base} {'ratio' if is_pure else _quotient(above, below)}"
        return operand_units[0] if len(set(operand_units)) == 1 else ""

    def _feature(self, feature: Feature) -> str:
        operand, lag = feature.operand, 0
        if feature.length and not feature.events:
            operand, lag = undelayed(operand)
        x, settings, window = self.text(operand), feature.settings, self.window(feature, lag)
        match feature.op:
            case "ago":
                return f"{x} {self._length(feature, lag)} ago"
            case "at":
                return f"{x} at the last {self.text(feature.others[0])}"
            case "since":
                return f"time since {x}"
            case "period":
                return f"period of {x}"
            case "bandpass":
                return f"{x} {band_text(*settings[:2])}"
            case "bandstop":
                return f"{x} except {band_text(*settings[:2])}"
            case "energy":
                return f"energy of {x} {band_text(*settings[:2])}{window}"
            case "lowpass" | "highpass":
                side = "below" if feature.op == "lowpass" else "above"
                return f"{x} {side} {frequency_text(settings[0])}"
            case "decimate":
                return f"{x} in means of {settings[0]} samples"
            case "round":
                return x
            case "ratio":
                return f"{self._operand(operand)} divided by {self._operand(feature.others[0])}"
            case "log" | "log10":
                return f"logarithm of {x}"
            case "length":
                return f"length of the vector of {self.listed(feature.operands)}"
        noun = NOUNS.get(feature.op, feature.op)
        return f"{noun} of {self.listed((operand, *feature.others))}{window}"

    def _arithmetic(self, arithmetic: Arithmetic) -> str:
        op, operands = arithmetic.op, arithmetic.operands
        if self._is_ratio(arithmetic):
            sides = (self._operand(side).removeprefix("logarithm of ") for side in operands)
            return " relative to ".join(sides)
        if op == "neg":
            return f"negative of {self._term(operands[0])}"
        if op not in ("+", "-", "*", "/"):
            return f"{NOUNS[op]} of {self.listed(operands)}"
        if len(operands) > MOST_LISTED:
            return f"{'product' if op == '*' else 'sum'} of {self.listed(operands)}"
        word = {"+": " plus ", "-": " less ", "*": " times ", "/": " divided by "}[op]
        text = self._term(operands[0])
        for operand in operands[1:]:
            if op == "+" and isinstance(operand, Arithmetic) and operand.op == "neg":
                text += f" less {self._term(operand.operands[0])}"
            else:
                text += word + self._term(operand)
        return text.replace(" plus -", " less ")

    def _is_ratio(self, arithmetic: Arithmetic) -> bool:
        """Whether some arithmetic is a difference of logarithms, which is worded as a ratio."""
        return arithmetic.op == "-" and all(
            _is_logarithm(self.unit(x)) for x in arithmetic.operands
        )

    def _term(self, part: Quantity) -> str:
        """The words for an operand of a sum or a product, such as "ln(level of x)".

        Elsewhere only the unit tells that a level is a logarithm. A sum may have no such unit.
        """
        unit = self.unit(part)
        is_spelled_out = (
            isinstance(part, Arithmetic)
            and part.op in ("+", "-", "*", "/", "neg")
            and not (self._is_ratio(part) or idiom(self, part))
        )
        if not _is_logarithm(unit) or isinstance(part, str) or is_spelled_out:
            return self._operand(part)
        return f"{unit.split()[0]}({self.text(part).removeprefix('logarithm of ')})"

    def _operand(self, part: Quantity | Literal) -> str:
        is_sum = isinstance(part, Arithmetic) and part.op in ("+", "-") and not idiom(self, part)
        return f"({self.text(part)})" if is_sum else self.text(part)

    def listed(self, operands: tuple[Quantity | Literal, ...]) -> str:
        if len(operands) > MOST_LISTED:
            read = self.theory.sources(operands)
            inputs = tuple(field.name for field in self.theory.inputs if field.name in read)
            named = self.listed(inputs) if 0 < len(inputs) <= MOST_LISTED else "the inputs"
            return f"{len(operands)} values of {named}"
        *others, last = map(self._operand, operands)
        return f"{', '.join(others)} and {last}" if others else last

    def window(self, feature: Feature, lag: int = 0) -> str:
        if feature.length is None:
            return ""
        if feature.length == RECORDING:
            return " over the recording"
        if lag:
            return self.between(lag + feature.length, lag)
        return f" over {self._length(feature)}"

    def between(self, oldest: int, newest: int) -> str:
        """The words for a stretch between two lags."""
        start, end = (duration_text(lag, self.rate) for lag in (oldest, newest))
        return f" from {start} to {end} ago" if newest else f" over {start}"

    def _length(self, feature: Feature, lag: int = 0) -> str:
        length = (feature.length or 0) + lag
        if feature.events:
            return f"{length} event{'' if length == 1 else 's'}"
        return duration_text(length, self.rate)


def _is_logarithm(unit: str) -> bool:
    return unit.partition(" ")[0] in LOGARITHMS.values()


def _product(first: str, second: str) -> str:
    if not first or not second:
        return ""
    return f"{first}²" if first == second else f"{first}·{second}"


def _quotient(above: str, below: str) -> str:
    if above == f"{below}²":
        return below
    if above == below or not below:
        return "" if below else above
    return f"{above or 1}/{below}"
