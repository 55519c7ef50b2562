"""The results on healthy rows that a detector learns from, and which of their signals drift."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.learners.anomaly import signals
from lnn_hw.learn.learners.anomaly.boxes import WatchedSignals
from lnn_hw.learn.learners.anomaly.modes import widening
from lnn_hw.learn.learners.anomaly.prototypes import RESULTS_EACH
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.learn.learners.anomaly.signals import MOST_WATCHED
from lnn_hw.learn.learners.anomaly.variation import are_few, without_levels
from lnn_hw.learn.learners.anomaly.writing import settling
from lnn_hw.rules.elements import RECORDING, Feature
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# Up to so many rows of a long log shape the boxes. All its rows set how far the ranges reach.
FITTED_ROWS = 8000
# A signal whose range is widened for drift by more than this factor is not used to find modes.
WANDERING = 2
# A mean that has under this share of its input's variance is mostly noise, as that of a sound is.
LEAST_MEAN_VARIANCE = 0.05


@dataclass(frozen=True)
class Healthy:
    """The results on healthy rows, group by group and in time order within each.

    Attributes:
        names: The watched numbers, which have these `values`.
        due: The place of each result in its stream.
        codes: The inputs that have labels.
        labels: Results with different labels never share a mode.
        groups: The group of each result, numbered from 0.
        overlap: The number of neighbouring results whose windows share samples.
        worth: The number of results that count as one independent result.
        sliding: Whether the windows slide.
        inputs: The number of inputs.
        compared: Marks the signals that the distance from a prototype may read.
        faults: The values of the watched numbers on any results that are marked as faults.
    """

    names: list[str]
    values: NDArray[np.float64]
    due: NDArray[np.int64]
    codes: NDArray[np.int64]
    labels: NDArray[np.int64]
    groups: NDArray[np.int64]
    columns: WatchedSignals
    overlap: float
    worth: float
    sliding: bool
    inputs: int
    compared: NDArray[np.bool_]
    faults: NDArray[np.float64]

    @classmethod
    def of(cls, theory: Theory, output: Field, rows: Rows, share: float) -> "Healthy":
        """Reads a theory's signals, and refuses too few results for a false-alarm `share`."""
        if not 0 < (width := signals.width(theory)) <= MOST_WATCHED:
            raise LnnError(
                f"{output.name} would watch {width:,} signals, counting each label of an input as "
                f"one. Declare from 1 to {MOST_WATCHED} inputs or named quantities."
            )
        names = signals.numbers(theory)
        warm_up = signals.warm_up(theory, names, rows)
        readings = signals.read(settling(theory, output, warm_up), output, names, rows)
        marks, result_groups = fault_marks(output, readings.rows), readings.rows.groups
        assert result_groups is not None
        label_output = classified_output(theory)
        labels = readings.rows.targets[label_output.name] if label_output else marks
        places = np.flatnonzero(~readings.ruled & (marks != 1) & (labels >= 0))
        places = places[np.argsort(result_groups[places], kind="stable")]
        worth = max(readings.overlap / signals.SLIDING_WORTH, 1)
        _check_count(len(places), worth, len(rows), share)

        due, x = readings.due[places], readings.values[places]
        inputs, groups = rows.codes[due], np.unique(result_groups[places], return_inverse=True)[1]
        few_groups = groups if are_few(groups, share) else None
        wider = _drifts(theory, names, x, inputs, few_groups, readings.overlap)
        logs, contrasts = signals.logarithms(theory, names), signals.contrasts(theory, names)
        return cls(
            names=names,
            values=x,
            due=due,
            codes=inputs[:, [theory.inputs.index(field) for field in signals.categories(theory)]],
            labels=labels[places],
            groups=groups,
            columns=WatchedSignals(readings.steps, np.array(wider), logs, contrasts),
            overlap=readings.overlap,
            worth=worth,
            sliding=theory.block is None and readings.overlap > 1,
            inputs=len(theory.inputs),
            compared=_comparable(theory, names, x, rows, wider),
            faults=readings.values[marks == 1],
        )

    @property
    def stride(self) -> int:
        """One result in so many shapes the boxes and the prototypes."""
        return len(self.values) // FITTED_ROWS + 1

    def prototype_count(self, most: int) -> int:
        """How many prototypes the results support, up to the `most`."""
        return min(most, int(len(self.values) / max(self.overlap, self.stride) / RESULTS_EACH))


def classified_output(theory: Theory) -> Field | None:
    """The first output with labels beside the anomaly. Each of its labels is a mode."""
    return next((field for field in theory.outputs if field.labels and not field.anomaly), None)


def _comparable(
    theory: Theory, names: list[str], x: NDArray, rows: Rows, wider: list[float]
) -> NDArray[np.bool_]:
    """Marks the signals that the distance from a prototype may read.

    A signal that drifts is left out, and so is the mean of an input that only swings around a fixed
    level.
    """
    comparable = np.array(wider) <= WANDERING
    for k, name in enumerate(names):
        if (column := _averaged_input(theory, name)) is not None:
            deviation = rows.codes[:, column].std() * theory.inputs[column].step
            comparable[k] &= x[:, k].var() >= LEAST_MEAN_VARIANCE * deviation**2
    return comparable


def _averaged_input(theory: Theory, name: str) -> int | None:
    """The column of the input that a signal is the mean of, or None if it is no such mean."""
    inputs = [field.name for field in theory.inputs]
    match theory.quantities.get(name):
        case Feature("mean", str(source)) if source in inputs:
            return inputs.index(source)
    return None


def _drifts(
    theory: Theory,
    names: list[str],
    x: NDArray,
    codes: NDArray,
    groups: NDArray | None,
    overlap: float,
) -> list[float]:
    """The factor by which each signal's range is widened for drift.

    A change of level between `groups` does not count as drift.
    """
    if groups is not None:
        x, codes = without_levels(x, groups), without_levels(codes, groups)
    return [_drift_widening(theory, name, codes, x[:, k], overlap) for k, name in enumerate(names)]


def _drift_widening(
    theory: Theory, name: str, codes: NDArray, values: NDArray, overlap: float
) -> float:
    """The factor by which one signal's range is widened for its drift.

    A sliding mean drifts as its input does, so the input is tested, whose noise tells more. Clips
    are often sorted by person or by kind, which would look like a drift in every signal. So of
    clips, only an input's mean is tested.
    """
    inputs = [field.name for field in theory.inputs]
    source = _averaged_input(theory, name)
    if theory.block is None and source is not None:
        return widening(values, codes[:, source].astype(float), 1)
    if theory.block == RECORDING and source is None:
        return 1
    return widening(values, values, 1 if name in inputs else math.ceil(overlap))


def _check_count(count: int, worth: float, rows: int, share: float) -> None:
    """Refuses healthy results that are too few to show a false-alarm rate of `share`.

    A new reading exceeds the highest of `n` independent ones once in `n + 1`.
    """
    if count < (needed := (1 / share - 1) * worth):
        if not count:
            raise LnnError("No result is due on a healthy row. Bring longer healthy recordings.")
        wanted = math.ceil(round(needed * rows / count, 6))
        least = math.ceil(1000 / (count / worth + 1)) / 1000
        other = f", or give --false-alarms {least:g} or more" if least <= 0.5 else ""
        raise LnnError(
            f"A false-alarm rate of {share:g} needs {wanted:,} rows like these, and there are "
            f"{rows:,}. Bring more healthy ones{other}."
        )
