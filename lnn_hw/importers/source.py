"""What a front end gives the importer, and how a model's results meet the declared outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.importers.declarations.names import outputs_by_name
from lnn_hw.importers.symbolic.layers import SIGMOID, pooled_last
from lnn_hw.importers.symbolic.network import (
    AffineExpression,
    Clip,
    ImportedNetwork,
    Logic,
    LookupSignal,
    NetworkSignal,
    Round,
    Softmax,
    Vote,
)
from lnn_hw.importers.symbolic.values import Values, joined
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.units.basic import Unit
from lnn_hw.rules.fields import BIT_WORDS, Field

Shape = tuple[int, ...]
_INLIER_WORDS = {"fine", "good", "healthy", "inlier", "nominal", "normal", "ok", "regular", "usual"}
_OUTLIER_WORDS = {
    *("abnormal", "alarm", "anomalous", "anomaly", "bad", "broken", "fault", "faulty", "novel"),
    *("odd", "outlier", "unusual"),
}


@dataclass(frozen=True)
class SourceResult:
    """Part of what a model gives for one example.

    With `classes` it is the class of the highest of `values`, or of two classes the second where
    one value is positive. Otherwise it is the values, which are `numbers` if they are no scores.
    Each `binary` value is the probability or the logit of the class 1, against the class 0. `name`
    is the model's own name for the result, if it has one. The classes of a detector of `outliers`
    are -1 for an outlier, and 1 for any other row.
    """

    values: Values
    classes: Sequence[Any] | None = None
    numbers: bool = False
    binary: bool = False
    name: str = ""
    outliers: bool = False


@dataclass(frozen=True)
class HybridReadings:
    """The readings that a hybrid model computes itself, with its knowledge side.

    `units` compute the `columns` that `translate` takes, and `read` gives what `run` takes.
    """

    units: Sequence[Unit]
    columns: Sequence[Scaled]
    read: Callable[[Rows], NDArray]


@dataclass(frozen=True)
class SourceModel:
    """A user's model. `translate` runs it on one symbolic example, and gives its results.

    `run` is the source library itself: for a batch of examples, it gives an array of classes or of
    values for each result. `shape` is that of an example, with None where the model leaves it
    open, and `names` are those of its columns, where it knows them. Only a hybrid has `hybrid`.
    A `quantised` model rounds the values between its layers. `channels_last` tells which axis of a
    square window is time. `ties` tells which of a batch of examples lie on the model's boundary, so
    that their class is an accident of its training.
    """

    title: str
    translate: Callable[[Values], list[SourceResult]]
    run: Callable[[NDArray[np.float64]], list[NDArray]]
    shape: tuple[int | None, ...] | None = None
    names: Sequence[str] | None = None
    hybrid: HybridReadings | None = None
    quantised: bool = False
    channels_last: bool = False
    ties: Callable[[NDArray[np.float64]], NDArray[np.bool_]] | None = None


@dataclass(frozen=True)
class SourceHead:
    """How the model decides one output: by the highest of `scores`, or as the number `scores[0]`.

    `codes` holds the label of each score. The source's own answer is in the columns `place` of
    result number `result`, as one of the `classes`, or as a value that decides at `middle`.
    If it detects `outliers`, they are its first class.
    """

    output: Field
    scores: list[AffineExpression]
    codes: list[int]
    result: int
    place: slice
    classes: Sequence[Any] | None = None
    middle: float = 0.0
    outliers: bool = False

    @property
    def by_name(self) -> bool:
        """Whether the source itself names its labels, so that they cannot have been mixed up."""
        return self.classes is not None and all(isinstance(value, str) for value in self.classes)

    def forest(self, network: ImportedNetwork) -> int | None:
        """The signal of the forest whose votes are all that the scores read, if there is one."""
        read = (network.signals[k] for form in self.scores for k in form.signals)
        forests = {int(s.forms[0].signals[0]) if isinstance(s.op, Vote) else None for s in read}
        return forests.pop() if len(forests) == 1 else None

    def votes(self, network: ImportedNetwork, columns: int) -> NDArray[np.float64]:
        """The weight of each column of that forest in each score."""
        weights = np.zeros((columns, len(self.scores)))
        for k, form in enumerate(self.scores):
            for signal, weight in zip(form.signals, form.weights, strict=True):
                vote = network.signals[signal].op
                assert isinstance(vote, Vote)
                weights[vote.column, k] = weight
        return weights

    def answers(self, results: list[NDArray]) -> NDArray:
        """The source's label numbers, or its numbers in steps of the output."""
        result = np.asarray(results[self.result])
        if self.classes is not None:
            return np.array(self.codes)[(result.reshape(-1, 1) == np.array(self.classes)).argmax(1)]
        values, output = result.reshape(len(result), -1)[:, self.place].astype(float), self.output
        if not output.labels:
            return (values[:, 0] - float(output.low)) / float(output.step)
        if values.shape[1] < len(self.codes):
            return np.where(values[:, 0] > self.middle, self.codes[1], self.codes[0])
        return values.argmax(1)


def heads_of(
    results: list[SourceResult], declared: Sequence[Field], title: str
) -> list[SourceHead]:
    """Matches a model's results to the declared outputs, and returns a head for each.

    An output takes the result of its name, or else the next in order. Several may share an array.
    """
    outputs = outputs_by_name(title, [result.name for result in results], declared)
    if any(result.classes is not None for result in results):
        if len(results) != len(outputs):
            raise LnnError(
                f"The {title} gives {len(results)} results, and the rules declare "
                f"{len(outputs)} outputs. Declare one for each."
            )
        slices = [(k, slice(0, result.values.size)) for k, result in enumerate(results)]
    else:
        slices = _output_slices([result.values.size for result in results], outputs, title)
    heads = {
        output: _head(output, results[k], k, place, title)
        for output, (k, place) in zip(outputs, slices, strict=True)
    }
    return [heads[output] for output in declared]


def _output_slices(
    sizes: list[int], outputs: Sequence[Field], title: str
) -> list[tuple[int, slice]]:
    """Returns each output's result and its slice of that result.

    An output takes a score for each label, or one value for two labels or for a number.
    """
    full = [len(output.labels) or 1 for output in outputs]
    for widths in (full, [1 if width == 2 else width for width in full]):
        ends, starts = np.cumsum([0, *widths]), np.cumsum([0, *sizes])
        if ends[-1] == starts[-1] and set(starts) <= set(ends):
            owners = (np.searchsorted(starts, ends[:-1], "right") - 1).tolist()
            return [(k, slice(*ends[n : n + 2] - starts[k])) for n, k in enumerate(owners)]
    if len(sizes) == len(outputs) and all(
        size == width or (size, width) == (1, 2) for size, width in zip(sizes, full, strict=True)
    ):
        return [(k, slice(0, size)) for k, size in enumerate(sizes)]
    raise LnnError(
        f"The {title} gives {' + '.join(map(str, sizes))} values, and the declared outputs need "
        f"{' + '.join(map(str, full))}: a score for each label, one for two labels, or a number."
    )


def _head(output: Field, result: SourceResult, number: int, place: slice, title: str) -> SourceHead:
    values = result.values.reshape(-1)[place]
    if (output.labels and result.numbers) or (not output.labels and result.classes is not None):
        gives, remedy = ("a number", "a range") if result.numbers else ("classes", "its labels")
        raise LnnError(f"The {title} gives {gives}, unlike '{output.name}'. Declare {remedy}.")
    if result.binary and values.size > 1:
        raise LnnError(f"The {title} gives {values.size} bits. Declare an output for each.")
    if result.classes is None:
        _output_slices([values.size], [output], title)
    if not output.labels:
        steps = (values - float(output.low)) / float(output.step)
        return SourceHead(output, pooled_last(steps).forms(), [], number, place)
    classes = result.classes
    if classes is None:
        codes = [*range(len(output.labels))]
    elif result.outliers and set(output.labels) != {"-1", "1"}:
        codes = _outlier_codes(output, title)
    else:
        codes = _codes(output, classes, title)
    if result.binary:
        codes = _codes(output, [0, 1], title)
    middle = 0.0
    if values.size < len(codes):
        middle = 0.5 if classes is None and _is_probability(values) else 0.0
        values = _margin(values, middle)
    scores = pooled_last(_margins(values)).forms()
    return SourceHead(output, scores, codes, number, place, classes, middle, result.outliers)


def _codes(output: Field, classes: Sequence[Any], title: str) -> list[int]:
    """Returns the label's code for each of a model's classes.

    A class is the label that its text would be in a table, or else the label with its number.
    """
    texts = [str(value) for value in classes]
    options: list[Sequence[float]] = []
    with suppress(cells.CellError):
        options.append([*map(cells.reader(output, {"."}), texts)])
    if all(isinstance(value, bool | np.bool_) for value in classes):
        meanings = [BIT_WORDS.get(cells.folded(label)) for label in output.labels]
        if set(meanings) == {0, 1}:
            options.append([meanings.index(int(value)) for value in classes])
    if not any(isinstance(value, str) for value in classes):
        options.append([float(value) for value in classes])
        if output.kind == "bit":
            options.append([(float(value) + 1) / 2 for value in classes])  # From -1 and 1.
    for codes in options:
        if len(set(codes) & set(range(len(output.labels)))) == len(classes):
            return [*map(int, codes)]
    raise LnnError(
        f"The {title} has the classes {', '.join(texts[:20])}, which are not labels of "
        f"'{output.name}'. Declare `output {output.name}: {' | '.join(texts[:20])}`."
    )


def _outlier_codes(output: Field, title: str) -> list[int]:
    """Returns the codes of an outlier and of an inlier.

    The outlier is the second label, unless the labels' words say otherwise.
    """
    if len(output.labels) != 2:
        raise LnnError(
            f"The {title} only tells outliers from other rows. Declare "
            f"`output {output.name}: normal | outlier`."
        )
    first, second = map(cells.folded, output.labels)
    return [0, 1] if first in _OUTLIER_WORDS or second in _INLIER_WORDS else [1, 0]


def _single_taps(values: Values) -> list[tuple[NetworkSignal, int]] | None:
    """The signal and the delay of each value, if each is just one tap."""
    # Scaling a value and scaling it back may leave the error of a float.
    errors = np.r_[values.weights.data - 1, values.bias.ravel()]
    if (values.terms != 1).any() or np.abs(errors).max() > 1e-12:
        return None
    taps = values.network.taps[values.weights.indices].tolist()
    return [(values.network.signals[signal], delay) for signal, delay in taps]


def _is_probability(value: Values) -> bool:
    """Whether a value is a probability or a truth value by construction, and so no logit."""
    least = most = float(value.bias.item())
    if value.weights.nnz == 1:
        number, delay = value.network.taps[value.weights.indices[0]]
        if (
            isinstance(op := value.network.signals[number].op, Round | LookupSignal)
            and op.unrounded
        ):
            unrounded = Values.of_forms(value.network, [op.unrounded], delay)
            return _is_probability(unrounded * value.weights.data + least)
    for tap, weight in zip(value.weights.indices, value.weights.data, strict=True):
        if not _gives_probability(value.network.signals[value.network.taps[tap, 0]]):
            return False
        least, most = least + min(weight, 0), most + max(weight, 0)
    return abs(least) + abs(most - 1) < 1e-6


def _gives_probability(signal: NetworkSignal) -> bool:
    return _squashing(signal) is not None or isinstance(signal.op, Logic) or signal.op == Clip(0, 1)


def _squashing(signal: NetworkSignal) -> Literal["sigmoid", "softmax"] | None:
    if isinstance(signal.op, Softmax):
        return "softmax"
    return "sigmoid" if getattr(signal.op, "function", None) is SIGMOID.function else None


def _margin(value: Values, middle: float) -> Values:
    """Two scores for one value that decides at `middle`."""
    if middle and (taps := _single_taps(value)):
        ((signal, delay),) = taps
        if isinstance(signal.op, Softmax) and len(signal.forms) == 2:
            pair = Values.of_forms(value.network, signal.forms, delay)
            return pair if signal.op.place else pair[::-1]
        if _squashing(signal) == "sigmoid":
            value, middle = Values.of_forms(value.network, signal.forms, delay), 0
    return joined([np.zeros(1), value - middle])


def _margins(scores: Values) -> Values:
    """Scores with the same order that cost less: a last softmax or sigmoid changes no label."""
    taps = _single_taps(scores) or []
    kinds = {_squashing(signal) for signal, _ in taps}
    if kinds == {"sigmoid"}:
        scores = joined([Values.of_forms(scores.network, s.forms, delay) for s, delay in taps])
    elif kinds == {"softmax"}:
        logits = [([s.forms[s.op.place]], delay) for s, delay in taps if isinstance(s.op, Softmax)]
        scores = joined([Values.of_forms(scores.network, *pair) for pair in logits])
    elif (
        scores.size == 2
        and _is_probability(scores[1])
        and not (both := scores[0] + scores[1]).weights.nnz
    ):
        scores = _margin(scores[1:], 0.5) if both.bias == 1 else scores
    margins = scores - scores[0]
    return margins if margins.weights.nnz <= scores.weights.nnz else scores
