"""Says what any feature measures, in plain words and with its unit."""

from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

from lnn_hw.learn.frontend.amounts import band_text, duration_text, frequency_text
from lnn_hw.rules import spelling, units
from lnn_hw.rules.phrases import Phrases
from lnn_hw.rules.theory import (
    RECORDING,
    Arithmetic,
    Feature,
    Literal,
    Previous,
    Quantity,
    Theory,
    Tunable,
)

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
    "neg": "negative",
    "fir": "weighted sum",
}
# These functions give a pure number.
UNITLESS = "crossings", "skew", "kurtosis", "correlation", "peak"
LOGARITHMS = {"log": "ln", "log10": "log10"}
# A longer list of operands is summed up in a few words.
MOST_LISTED = 4


@dataclass(frozen=True)
class Description:
    """What a quantity measures, such as "level of x from 48 to 60 Hz over 2 s".

    The `unit` is empty for a pure number, and where no unit is declared. That of a logarithm is
    such as "ln mV", or "ln ratio".
    """

    text: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.unit})" if self.unit else self.text


def describe_feature(theory: Theory, feature: Quantity) -> Description:
    """Describes a quantity, or the name of an input or a quantity, whoever wrote it."""
    if isinstance(feature, str) and not isinstance(theory.quantities.get(feature), Tunable):
        feature = theory.quantities.get(feature, feature)
    wording = _Wording(theory)
    return Description(wording.text(feature), wording.unit(feature))


class _Wording:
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
                return self._arithmetic(part)
            case Feature():
                return self._idiom(part) or self._feature(part)
        return "each event"

    def unit(self, part: Quantity | Literal) -> str:
        match part:
            case str() if part in self.theory.quantities:
                return self.unit(self.theory.quantities[part])
            case str(name) | Previous(name):
                return self.fields[name].unit if name in self.fields else ""
            case Tunable(field):
                return field.unit
            case Feature(op, operand) if op in LOGARITHMS:
                return f"{LOGARITHMS[op]} {self.unit(operand)}".strip()
            case Feature("since"):
                return "samples"
            case Feature("period"):
                return "s" if self.rate else "samples"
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
        found = [self.unit(x) for x in operands if not isinstance(x, Fraction)]
        if op in ("*", "/") and len(found) < len(operands):
            return ""  # The constant may be a conversion, to a unit that nobody has named.
        if op == "*":
            return reduce(_product, found)
        if op == "-" and len(found) == 2 and all(map(_is_logarithm, found)):
            return f"{found[0].split()[0]} ratio"
        return found[0] if len(set(found)) == 1 else ""

    def _idiom(self, feature: Feature) -> str:
        """The engineer's word for a common combination of functions, or nothing."""
        operand = feature.operand
        if feature.op == "log":
            match operand:
                case Feature("mean", Arithmetic("abs", (signal,))):
                    signal, lag = _undelayed(signal)
                    return f"{self._level(signal)}{self._window(operand, lag)}"
                case Feature("range" | "std" | "max") | Arithmetic("+"):
                    return self.text(operand)  # The unit says that it is a logarithm.
        if not isinstance(operand, Arithmetic | Feature):
            return ""
        inner, lag = _undelayed(operand)
        window = self._window(feature, lag)
        match feature.op, inner:
            case "max", Arithmetic("abs", (signal,)):
                signal, lag = _undelayed(signal)
                if isinstance(signal, Feature) and _is_step(signal):
                    return (
                        f"steepest step of {self.text(signal.operand)}{self._window(feature, lag)}"
                    )
                return f"peak of {self.text(signal)}{self._window(feature, lag)}"
            case "max" | "min", Feature(operand=x) as step if _is_step(step):
                way = "rise" if feature.op == "max" else "fall"
                return f"steepest {way} of {self.text(x)}{window}"
            case "crossings", Feature(operand=x) as step if _is_step(step):
                return f"number of turns of {self.text(x)}{window}"
            case "mean", Feature("crossings", Feature("change", x, 1), 1):
                return f"share of turns of {self.text(x)}{window}"
        return ""

    def _level(self, signal: Quantity | Literal) -> str:
        match signal:
            case Feature("change", x, lag) if lag and not _counts_events(signal):
                apart = f" at steps of {duration_text(lag, self.rate)}" if lag > 1 else ""
                return f"roughness of {self.text(x)}{apart}"
            case Feature("bandpass", Arithmetic("abs", (Feature("change", x, 1),)), settings=band):
                return f"level of beats in {self.text(x)} {band_text(*band[:2])}"
        return f"level of {self.text(signal)}"

    def _feature(self, feature: Feature) -> str:
        operand, lag = _undelayed(feature.operand) if feature.length else (feature.operand, 0)
        x, settings, window = self.text(operand), feature.settings, self._window(feature, lag)
        match feature.op:
            case "ago":
                return f"{x} {self._length(feature, lag)} ago"
            case "at":
                return f"{x} at the last {self.text(feature.others[0])}"
            case "since":
                return f"time since {x}"
            case "period":
                return "interval before the event" if x == "each event" else f"period of {x}"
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
                return f"length of the vector of {self._listed(feature.operands)}"
        noun = NOUNS.get(feature.op, feature.op)
        return f"{noun} of {self._listed((operand, *feature.others))}{window}"

    def _arithmetic(self, arithmetic: Arithmetic) -> str:
        op, operands = arithmetic.op, arithmetic.operands
        if op == "-" and self.unit(arithmetic).endswith(" ratio"):
            return " relative to ".join(map(self._operand, operands))
        if op not in ("+", "-", "*", "/"):
            return f"{NOUNS[op]} of {self._listed(operands)}"
        if len(operands) > MOST_LISTED:
            return f"{'product' if op == '*' else 'sum'} of {self._listed(operands)}"
        word = {"+": " plus ", "-": " less ", "*": " times ", "/": " divided by "}[op]
        return word.join(map(self._operand, operands))

    def _operand(self, part: Quantity | Literal) -> str:
        is_sum = isinstance(part, Arithmetic) and part.op in ("+", "-")
        return f"({self.text(part)})" if is_sum else self.text(part)

    def _listed(self, operands: tuple[Quantity | Literal, ...]) -> str:
        if len(operands) > MOST_LISTED:
            read = self.theory.sources(operands)
            inputs = tuple(field.name for field in self.theory.inputs if field.name in read)
            named = self._listed(inputs) if 0 < len(inputs) <= MOST_LISTED else "the inputs"
            return f"{len(operands)} values of {named}"
        *others, last = map(self._operand, operands)
        return f"{', '.join(others)} and {last}" if others else last

    def _window(self, feature: Feature, lag: int = 0) -> str:
        if feature.length is None:
            return ""
        if feature.length == RECORDING:
            return " over the recording"
        if lag:
            start = duration_text(lag + feature.length, self.rate)
            return f" from {start} to {duration_text(lag, self.rate)} ago"
        return f" over {self._length(feature)}"

    def _length(self, feature: Feature, lag: int = 0) -> str:
        length = (feature.length or 0) + lag
        if _counts_events(feature):
            return f"{length} event{'' if length == 1 else 's'}"
        return duration_text(length, self.rate)


def _counts_events(feature: Feature) -> bool:
    return getattr(feature, "events", False)


def _is_step(feature: Feature) -> bool:
    return feature.op == "change" and feature.length == 1 and not _counts_events(feature)


def _undelayed(signal: Quantity | Literal) -> tuple[Quantity | Literal, int]:
    """A signal without the delay that it or its change is read with, and that delay in samples."""
    match signal:
        case Feature("ago", inner, lag) if lag and not _counts_events(signal):
            return inner, lag
        case Feature("change", inner, length) if not _counts_events(signal):
            inner, lag = _undelayed(inner)
            return Feature("change", inner, length), lag
    return signal, 0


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
