"""An imported model in real numbers: a list of signals, each computed once for every sample.

A tap is a signal as it was some samples ago. What a model computes alike at several places of its
window, as a convolution does, is therefore one signal that is read through several taps.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.importers.limits import MAX_TAPS, MAX_WEIGHTS, brief
from lnn_hw.importers.symbolic.trees import FittedTree
from lnn_hw.model.quantise import gptq_factors
from lnn_hw.model.units.recurrent import CellKind
from lnn_hw.rules.fields import Field


class ValueStatistics(NamedTuple):
    """The statistics of one value on the examples.

    `mean` and `typical` are its mean and deviation on the typical examples. `wide` is its deviation
    on those from all over the declared ranges, and `reach` its greatest magnitude on any.
    """

    mean: float
    typical: float
    wide: float
    reach: float


def extents(examples: NDArray) -> NDArray[np.float64]:
    """The statistics of each row of values. The first half of the examples are the typical ones."""
    typical, wide = np.array_split(examples.astype(np.float64), 2, -1)
    statistics = typical.mean(-1), typical.std(-1), wide.std(-1), np.abs(examples).max(-1)
    return np.stack(statistics, -1)


def pooled(statistics: NDArray[np.float64]) -> ValueStatistics:
    """The extent of several values together."""
    if len(statistics) == 1:
        return ValueStatistics(*statistics[0].tolist())
    typical, wide = np.sqrt((statistics[:, 1:3] ** 2).mean(0)).tolist()
    return ValueStatistics(
        float(statistics[:, 0].mean()), typical, wide, float(statistics[:, 3].max())
    )


def _moments(examples: NDArray) -> NDArray[np.float64]:
    """How a neuron's inputs move together, on the typical examples and on the wide ones alike.

    `examples` has a row for each input. Its last axis holds typical values, and then wide ones.
    """
    halves = np.array_split(examples.astype(float), 2, -1)
    typical, wide = (half.reshape(len(half), -1) for half in halves)
    centred = (half - typical.mean(1, keepdims=True) for half in (typical, wide))
    moments = np.sum([half @ half.T / ((half**2).sum() or 1) for half in centred], 0)
    # The fewer examples there are for each input, the less their correlations are trusted.
    damping = max(0.01, 0.3 * len(typical) / typical.shape[1])
    return moments + np.diag(damping * np.where(np.diag(moments) > 0, np.diag(moments), 1))


@dataclass(frozen=True, eq=False)
class AffineExpression:
    """A `bias` plus a weighted sum of `signals`, each as it was `delays` samples ago.

    The importer calls this a "form". An operation's forms are its arguments.

    Each row of `taps` is a place in the window where the model computes it.
    """

    signals: NDArray[np.int64]
    delays: NDArray[np.int64]
    weights: NDArray[np.float64]
    bias: float
    extent: ValueStatistics
    taps: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, signal: int, extent: ValueStatistics) -> "AffineExpression":
        return cls(np.array([signal]), np.zeros(1, np.int64), np.ones(1), 0.0, extent)

    def scaled(self, factor: float, offset: float = 0) -> "AffineExpression":
        mean, typical, wide, reach = self.extent
        typical, wide, reach = (abs(factor) * size for size in (typical, wide, reach))
        extent = ValueStatistics(factor * mean + offset, typical, wide, reach + abs(offset))
        bias = self.bias * factor + offset
        return replace(self, weights=self.weights * factor, bias=bias, extent=extent)


@dataclass(frozen=True)
class InputSignal:
    """A reading: `step` times the code of the integer signal `name`.

    The code runs from `least` to `most`.

    With the `offset` it is the input or the quantity that the rule file calls `title`.
    """

    title: str
    name: str
    offset: Fraction
    step: Fraction
    least: int
    most: int

    def values(self, codes: NDArray) -> NDArray[np.float64]:
        return Field("", "", "number", low=self.offset, step=self.step).values(codes)


@dataclass(frozen=True)
class Clip:
    """The operation that clamps its argument between limits, which may be infinite."""

    least: float = -np.inf
    most: float = np.inf


@dataclass(frozen=True)
class SmoothFunction:
    """A smooth function of its form, no steeper than `slope`, and flat beyond `+- reach`."""

    function: Callable[[NDArray], NDArray]
    reach: float
    slope: float


@dataclass(frozen=True)
class Round:
    """The whole number nearest to its form, within limits: a value of a quantised model.

    `unrounded` is the value that the model rounds, if its form has taken that value's place.
    """

    least: int
    most: int
    unrounded: AffineExpression | None = None


@dataclass(frozen=True, eq=False)
class LookupSignal:
    """A table with one of `values` for each code of a `Round` signal, from `least` on.

    Its form names that signal. The entries are the rounded values of the form `unrounded`.
    """

    least: int
    values: tuple[int, ...]
    unrounded: AffineExpression


@dataclass(frozen=True)
class Positive:
    """The operation that gives 1 where its argument is above zero, and otherwise 0."""


@dataclass(frozen=True)
class Greatest:
    """The operation that gives the greatest of its arguments."""


@dataclass(frozen=True)
class Product:
    """The operation that multiplies its two arguments."""


@dataclass(frozen=True)
class TapReduction:
    """The sum, least or greatest of `count` taps of one signal, `spacing` samples apart."""

    op: Literal["sum", "min", "max"]
    count: int
    spacing: int


@dataclass(frozen=True)
class Logic:
    """An L-neuron that reads its forms."""

    n: tuple[float, ...]
    alpha: float


@dataclass(frozen=True)
class Softmax:
    """Element number `place` of a softmax. It has no hardware, so it can only end a model."""

    place: int


@dataclass(frozen=True)
class LoopSchedule:
    """The timing of a recurrent layer that runs as a loop in hardware.

    A loop starts afresh `lead` samples before a decision, and steps every `spacing` samples.

    It serves decision number `turn` of each `turns`. With no turns, it runs from a stream's start.
    """

    lead: int
    spacing: int
    turn: int
    turns: int


@dataclass(frozen=True, eq=False)
class RecurrentCell:
    """A recurrent layer. Its forms are what the inputs add to each gate, step after step.

    With a `schedule` there is one step, which is fed back. `HiddenState` signals read the results.
    `start` holds the hidden values before the first step, and then an LSTM's memories.
    """

    kind: CellKind
    weights: NDArray[np.float64]
    biases: NDArray[np.float64]
    start: NDArray[np.float64]
    steps: int
    schedule: LoopSchedule | None


@dataclass(frozen=True)
class HiddenState:
    """One hidden value of the `RecurrentCell` that its form names, after one step."""

    step: int
    place: int


@dataclass(frozen=True)
class Turns:
    """The operation that selects each of its arguments in turn, for one decision each."""


@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees. Its forms are their features, and `Vote` signals read their sums.

    `features` maps a batch of the model's examples to the very numbers that the source compares.
    """

    trees: Sequence[FittedTree]
    intercept: NDArray[np.float64]
    features: Callable[[NDArray], NDArray]


@dataclass(frozen=True)
class Vote:
    """One column of the sum of the leaves of the `Forest` that its form names."""

    column: int


Operation = (
    InputSignal
    | Clip
    | SmoothFunction
    | Round
    | LookupSignal
    | Positive
    | Greatest
    | Product
    | TapReduction
    | Logic
    | Softmax
    | RecurrentCell
    | HiddenState
    | Turns
    | Forest
    | Vote
)


@dataclass(frozen=True, eq=False)
class NetworkSignal:
    """One signal of a network: an operation on the affine expressions in `forms`.

    `layer` is the user's name for the part of the model that it comes from.
    """

    op: Operation
    forms: Sequence[AffineExpression]
    extent: ValueStatistics
    layer: str

    @cached_property
    def magnitude(self) -> float:
        """About the most that it can reach, even if it was silent on every example."""
        match self.op:
            case InputSignal(step=step, least=least, most=most):
                return float(abs(step) * max(abs(least), abs(most)))
            case Clip():
                return max([self.extent.reach, *(form.extent.reach for form in self.forms)])
        return max(self.extent.reach, 1)


@dataclass(eq=False)
class ImportedNetwork:
    """A model in real numbers, as the list of signals that translation builds up.

    `layer` names what is being translated. A result is due on `every` so many samples.

    If the window is a whole recording, `recording_length` is its length here, and other recordings
    may reach `longest`.
    `examples` holds each tap's value in a few hundred decisions, from which the scales come.
    `unslid` names a layer that is made to slide along time, and was given just one step.
    While a loop is examined, `probe` stands in for every curve. See `loops.py`.
    """

    every: int
    recording_length: int = 0
    longest: int = 0
    layer: str = "The model"
    signals: list[NetworkSignal] = field(default_factory=list)
    examples: list[NDArray[np.float32]] = field(default_factory=list)
    # The signal and the delay of each tap.
    taps: NDArray[np.int64] = field(default_factory=lambda: np.zeros((MAX_TAPS, 2), np.int64))
    magnitudes: NDArray[np.float64] = field(default_factory=lambda: np.zeros(MAX_TAPS))
    runs: dict[tuple[int, TapReduction], int] = field(default_factory=dict)
    weights: int = 0
    work: int = 0
    unslid: str = ""
    probe: Callable[[Any, SmoothFunction], Any] | None = None
    _factors: dict[bytes, NDArray[np.float64]] = field(default_factory=dict)
    _numbers: dict[tuple[int, int], int] = field(default_factory=dict)

    def refuse(self, cause: str) -> NoReturn:
        raise LnnError(f"{self.layer} {cause}")

    def unsupported(self, what: str = "") -> NoReturn:
        self.refuse(f"does not lower{what}. docs/guides/importing.md lists what does.")

    @contextmanager
    def translating(self, layer: str) -> Iterator[None]:
        """Names a layer of a file in any error. `NotImplementedError` may tell what it lacks."""
        outer, self.layer = self.layer, layer
        try:
            yield
        except LnnError:
            raise
        except NotImplementedError as error:
            self.unsupported(str(error))
        except Exception as error:  # A damaged file can make any step fail in any way.
            self.refuse(f"makes no sense ({brief(error)}). Export the model again.")
        self.layer = outer

    def check_finite(self, values: NDArray | ValueStatistics) -> None:
        if not np.isfinite(values).all():
            self.refuse("overflows within the declared ranges. Check its weights and the units.")

    def add(self, op: Operation, forms: Sequence[AffineExpression], extent: ValueStatistics) -> int:
        self.weights += sum(len(form.weights) for form in forms)
        if self.weights > MAX_WEIGHTS:
            self.refuse(f"takes the model over the limit of {MAX_WEIGHTS:,} weights. Shrink it.")
        self.check_finite(extent)
        self.signals.append(NetworkSignal(op, forms, extent, self.layer))
        return len(self.signals) - 1

    def part(self, op: Operation, source: int, extent: ValueStatistics) -> int:
        """A signal that is computed from just one other."""
        return self.add(op, [AffineExpression.of(source, extent)], extent)

    def tap(self, signal: int, delay: int, examples: NDArray) -> int:
        if (signal, delay) not in self._numbers:
            if len(self.examples) == MAX_TAPS:
                self.refuse(f"takes the model over the limit of {MAX_TAPS:,} values. Shrink it.")
            self.taps[len(self.examples)] = signal, delay
            self.magnitudes[len(self.examples)] = self.signals[signal].magnitude
            self._numbers[signal, delay] = len(self.examples)
            self.examples.append(examples.astype(np.float32, copy=False))
        return self._numbers[signal, delay]

    def gptq_factors(self, taps: NDArray[np.int64]) -> NDArray[np.float64]:
        """Returns the factors for rounding the weights on some taps with error feedback.

        They are cached, since the neurons of a layer share them.
        """
        if (key := taps.tobytes()) not in self._factors:
            examples = [[self.examples[tap] for tap in places] for places in taps.T]
            self._factors[key] = gptq_factors(_moments(np.array(examples)))
        return self._factors[key]

    def find(self, signal: int, delay: int) -> int:
        return self._numbers[signal, delay]
