"""The features of a signal. Each is one function, which the parser, printer and compiler all read.

A function's name is the feature's name in a rule file, and its annotations are its syntax: values
first, then settings, and last `over` a length. Its body says how to compute it.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, NewType, Protocol, Self, TypeVar

from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import MAX_DURATION, MAX_MEDIAN

# The settings. A length is in the signal's own samples, and a `Span` may also be `RECORDING`.
Length = NewType("Length", int)
Span = NewType("Span", int)
Duration = NewType("Duration", int)
Hertz = NewType("Hertz", Fraction)
Order = NewType("Order", int)
Factor = NewType("Factor", int)
Step = NewType("Step", Fraction)
# All the remaining arguments, which are constants.
Weights = NewType("Weights", tuple[Fraction, ...])
LENGTHS = (Length, Span, Duration)

# The significant bits of each moment that goes into a skew, a kurtosis or a correlation.
MOMENT_BITS = 12
# Those three statistics have no unit, and are kept to this step.
SHAPE_STEP = Fraction(1, 1024)
# The filter of an energy keeps this many more bits, since its rounding would add to the result.
ENERGY_EXTRA_BITS = 4
# In a band of a wider ratio, sections that peak far apart would each lose the others' signal.
NARROW_BAND = 3
FIRST, SECOND = Order(1), Order(2)
LONG_AGO = Duration(MAX_DURATION)


class Band(NamedTuple):
    """A range of frequencies, in hertz."""

    low: Fraction
    high: Fraction


class FloatingValue(Protocol):
    """A floating-point number that is being compiled. See `model/compiler/floating.py`."""

    def __mul__(self, other: Any) -> Self: ...
    def with_bits(self, bits: int) -> Self: ...
    def divided(self, other: Any, bits: int) -> Self: ...
    def sqrt(self) -> Self: ...


class ExactValue(Protocol):
    """A number of any width that is never rounded. `model/compiler/exact.py` implements it."""

    def __add__(self, other: Any) -> Self: ...
    def __sub__(self, other: Any) -> Self: ...
    def __mul__(self, other: Any) -> Self: ...
    def floating(self, bits: int, stride: int = 2, signed: bool = True) -> FloatingValue: ...


class WaveValue(Protocol):
    """A quantity that is being compiled. See `model/compiler/waves.py`."""

    @property
    def rate(self) -> Fraction: ...
    def __add__(self, other: Self) -> Self: ...
    def __sub__(self, other: Self) -> Self: ...
    def __mul__(self, factor: Fraction | int) -> Self: ...
    def __abs__(self) -> Self: ...
    def ago(self, n: int) -> Self: ...
    def sum(self, n: int) -> Self: ...
    def mean(self, n: int) -> Self: ...
    def extreme(self, n: int, largest: bool) -> Self: ...
    def median(self, n: int) -> Self: ...
    def peak(self, n: int) -> Self: ...
    def ema(self, n: int) -> Self: ...
    def count(self, n: int) -> Self: ...
    def most_samples(self, n: int) -> int: ...
    def since(self, most: int) -> Self: ...
    def interval(self, most: int) -> Self: ...
    def negative(self) -> Self: ...
    def rounded(self, step: Fraction) -> Self: ...
    def divided(self, other: Self) -> Self: ...
    def log(self) -> Self: ...
    def filtered(self, sections: Sequence[Sequence[float]], finer: int = 0) -> Self: ...
    def decimated(self, factor: int) -> Self: ...
    def exact(self) -> ExactValue: ...
    def centred(self) -> ExactValue: ...
    def total(self, term: Any, n: int) -> ExactValue: ...
    def mean_of(self, term: Any, n: int) -> Self: ...
    def root_of(self, square: Any, divisor: Any = None) -> Self: ...
    def fixed(self, x: Any, finest: Fraction, most: Fraction | None = None) -> Self: ...


Value = TypeVar("Value", bound=WaveValue)


@dataclass(frozen=True)
class Signature:
    """A feature's function, and the arguments that a rule file gives it.

    `values` is how many quantities it takes, or 0 for two or more. `settings` are the kinds of its
    constants, of which the first few are `required`. `length` is the kind of its length, or None.
    """

    function: Callable[..., Any]
    values: int
    settings: tuple[Any, ...]
    required: int
    length: Any

    def call(self, values: Sequence[Value], numbers: Sequence[Fraction], n: int | None) -> Value:
        settings = [value for _, value in self.grouped(numbers)]
        required, optional = settings[: self.required], settings[self.required :]
        return self.function(*values, *required, *([] if n is None else [n]), *optional)

    def slowing(self, numbers: Sequence[Fraction]) -> int:
        """The number of its operands' values that make one value of the feature."""
        return math.prod(value for kind, value in self.grouped(numbers) if kind is Factor)

    @property
    def timed(self) -> bool:
        """Whether the feature reads earlier samples."""
        if self.length is not None or self.function is at:
            return True
        return bool({Hertz, Band, Factor, Weights} & set(self.settings))

    def grouped(self, numbers: Sequence[Fraction]) -> list[tuple[Any, Any]]:
        """The kind and the value of each setting that a feature's numbers give."""
        rest, settings = list(numbers), []
        for kind in self.settings:
            if kind is Weights:
                settings.append((kind, tuple(rest)))
            elif rest:
                convert: Any = int if kind in (Order, Factor) else Fraction
                value = Band(rest.pop(0), rest.pop(0)) if kind is Band else convert(rest.pop(0))
                settings.append((kind, value))
        return settings


FEATURES: dict[str, Signature] = {}
Function = TypeVar("Function", bound=Callable[..., WaveValue])


def feature(function: Function) -> Function:
    """Enters a function in the table. A trailing `_`, as in `sum_`, is no part of its name."""
    parameters = inspect.signature(function).parameters.values()
    values = [p for p in parameters if p.annotation is WaveValue]
    settings = [p for p in parameters if p.annotation not in (WaveValue, *LENGTHS)]
    FEATURES[function.__name__.removesuffix("_")] = Signature(
        function,
        0 if values[0].kind is values[0].VAR_POSITIONAL else len(values),
        tuple(p.annotation for p in settings),
        sum(p.default is p.empty for p in settings),
        next((p.annotation for p in parameters if p.annotation in LENGTHS), None),
    )
    return function


@feature
def ago(x: WaveValue, n: Length) -> WaveValue:
    return x.ago(n)


@feature
def change(x: WaveValue, n: Length) -> WaveValue:
    return x - x.ago(n)


@feature
def sum_(x: WaveValue, n: Span) -> WaveValue:
    return x.sum(n)


@feature
def mean(x: WaveValue, n: Span) -> WaveValue:
    return x.mean(n)


@feature
def min_(x: WaveValue, n: Span) -> WaveValue:
    return x.extreme(n, largest=False)


@feature
def max_(x: WaveValue, n: Span) -> WaveValue:
    return x.extreme(n, largest=True)


@feature
def range_(x: WaveValue, n: Span) -> WaveValue:
    return max_(x, n) - min_(x, n)


@feature
def haar(x: WaveValue, n: Length) -> WaveValue:
    """The mean of the newer half less that of the older half."""
    if n % 2:
        raise LnnError("'haar' halves its window. Use an even length.")
    return (x - x.ago(n // 2)).mean(n // 2)


@feature
def ema(x: WaveValue, n: Length) -> WaveValue:
    return x.ema(_power_of_two("ema", n))


@feature
def peak(x: WaveValue, n: Length) -> WaveValue:
    """A peak follower, which jumps up to `x` and otherwise falls one `n`th of the way to 0."""
    return x.peak(_power_of_two("peak", n))


@feature
def median(x: WaveValue, n: Length) -> WaveValue:
    if n > MAX_MEDIAN:
        raise LnnError(
            f"a median is of at most {MAX_MEDIAN} values, and this is of {n}. "
            "Shorten it, or take the median of a decimated signal."
        )
    return x.median(n)


@feature
def fir(x: WaveValue, weights: Weights) -> WaveValue:
    """A weighted sum of the latest samples, newest first."""
    return sum((x.ago(k) * w for k, w in enumerate(weights) if k and w), x * weights[0])


@feature
def at(x: WaveValue, condition: WaveValue) -> WaveValue:
    """The value `x`, which `model/compiler/clocked.py` holds between a condition's events."""
    return x


@feature
def period(condition: WaveValue, most: Duration = LONG_AGO) -> WaveValue:
    """The time between the last two events: in seconds, or in samples if there is no rate."""
    return condition.interval(most)


@feature
def since(condition: WaveValue, most: Duration = LONG_AGO) -> WaveValue:
    return condition.since(most)


@feature
def crossings(x: WaveValue, n: Span) -> WaveValue:
    below = x.negative()
    return abs(below - below.ago(1)).sum(n)


@feature
def rms(x: WaveValue, n: Span) -> WaveValue:
    return x.root_of(x.total(_square(x), n), x.count(n).exact())


@feature
def std(x: WaveValue, n: Span) -> WaveValue:
    count = x.count(n).exact()
    return x.root_of(_covariance(x, x, n), count * count)


@feature
def skew(x: WaveValue, n: Span) -> WaveValue:
    count, code, second = x.count(n).exact(), x.centred(), _covariance(x, x, n)
    sum1, sum2, sum3 = (x.total(term, n) for term in (code, code * code, code * code * code))
    # This is the third central moment, times the cube of the count.
    third = count * count * sum3 - sum1 * (count * sum2 + second * 2)
    variance = second.floating(MOMENT_BITS, signed=False)
    deviation = variance.with_bits(2 * MOMENT_BITS).sqrt()
    most = Fraction(math.isqrt(x.most_samples(n)) + 1)
    return x.fixed(_quotient(third.floating(MOMENT_BITS), variance * deviation), SHAPE_STEP, most)


@feature
def kurtosis(x: WaveValue, n: Span) -> WaveValue:
    """Pearson's kurtosis, which is 3 for a normal distribution."""
    count, code, second = x.count(n).exact(), x.centred(), _covariance(x, x, n)
    square = code * code
    terms = code, square, square * code, square * square
    sum1, sum2, sum3, sum4 = (x.total(term, n) for term in terms)
    # This is the fourth central moment times the fourth power of the count, by Horner's rule.
    inner = count * count * sum3 * 4 - sum1 * (count * sum2 + second) * 3
    fourth = (count * count * count * sum4 - sum1 * inner).floating(MOMENT_BITS, signed=False)
    variance = second.floating(MOMENT_BITS, signed=False)
    return x.fixed(_quotient(fourth, variance * variance), SHAPE_STEP, Fraction(x.most_samples(n)))


@feature
def correlation(x: WaveValue, y: WaveValue, n: Span) -> WaveValue:
    a, b = (_covariance(z, z, n).floating(MOMENT_BITS, signed=False) for z in (x, y))
    covariance = _covariance(x, y, n).floating(MOMENT_BITS)
    return x.fixed(_quotient(covariance, (a * b).sqrt()), SHAPE_STEP, Fraction(1))


@feature
def energy(x: WaveValue, band: Band, n: Span, order: Order = FIRST) -> WaveValue:
    """The mean square within a band."""
    return x.mean_of(_square(_butterworth(x, "bandpass", band, order, ENERGY_EXTRA_BITS)), n)


@feature
def lowpass(x: WaveValue, corner: Hertz, order: Order = SECOND) -> WaveValue:
    return _butterworth(x, "lowpass", [corner], order)


@feature
def highpass(x: WaveValue, corner: Hertz, order: Order = SECOND) -> WaveValue:
    return _butterworth(x, "highpass", [corner], order)


@feature
def bandpass(x: WaveValue, band: Band, order: Order = FIRST) -> WaveValue:
    return _butterworth(x, "bandpass", band, order)


@feature
def bandstop(x: WaveValue, band: Band, order: Order = FIRST) -> WaveValue:
    return _butterworth(x, "bandstop", band, order)


@feature
def envelope(x: WaveValue, corner: Hertz) -> WaveValue:
    """The low-passed magnitude, scaled so that the envelope of a sine is its amplitude."""
    return lowpass(abs(x), corner) * Fraction("1.5708")


@feature
def decimate(x: WaveValue, factor: Factor) -> WaveValue:
    return x.decimated(factor)


@feature
def length(*axes: WaveValue) -> WaveValue:
    first, *others = map(_square, axes)
    return axes[0].root_of(sum(others, first))


@feature
def sqrt(x: WaveValue) -> WaveValue:
    return x.root_of(x.exact())


@feature
def log(x: WaveValue) -> WaveValue:
    return x.log()


@feature
def log10(x: WaveValue) -> WaveValue:
    return x.log() * Fraction("0.4342945")


@feature
def ratio(a: WaveValue, b: WaveValue) -> WaveValue:
    return a.divided(b)


@feature
def round_(x: WaveValue, step: Step) -> WaveValue:
    return x.rounded(step)


def _power_of_two(name: str, n: int) -> int:
    if n.bit_count() > 1:
        raise LnnError(f"'{name}' needs a power of two. Use {1 << n.bit_length()} or half that.")
    return n


def _square(x: WaveValue) -> ExactValue:
    value = x.exact()
    return value * value


def _covariance(x: WaveValue, y: WaveValue, n: int) -> ExactValue:
    """The covariance times the square of the count. It is exact, so no offset cancels its bits."""
    a, b = x.centred(), y.centred()
    return x.count(n).exact() * x.total(a * b, n) - x.total(a, n) * x.total(b, n)


def _quotient(numerator: FloatingValue, denominator: FloatingValue) -> FloatingValue:
    return numerator.divided(denominator.with_bits(MOMENT_BITS), MOMENT_BITS)


def _butterworth(
    x: WaveValue, kind: str, corners: Sequence[Fraction], order: int, finer: int = 0
) -> WaveValue:
    from scipy.signal import butter  # Slow to load, and most rule files have no filter.

    if 2 * max(corners) >= x.rate:
        raise LnnError(
            f"{float(max(corners)):g} Hz is not below half of this signal's {float(x.rate):g} "
            "samples a second. Lower the frequency."
        )
    edges = [float(2 * corner / x.rate) for corner in corners]
    sections = butter(order, edges if edges[1:] else edges[0], kind, output="sos")
    if kind == "bandpass" and corners[1] < NARROW_BAND * corners[0]:
        # With one of each kind of zero, a section needs no multiplier for its input.
        gain = sections[:, 0].prod()
        sections[:, :3] = 1, 0, -1
        sections[0, :3] *= gain
    return x.filtered(sections.tolist(), finer)
