"""The conditions that catch a broken sensor: a clamped reading, and one that has stopped moving."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.learners.anomaly.results import fault_marks
from lnn_hw.model.normal import learns
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import RECORDING, Theory

# The lowest and the highest reading of an input that may be normal.
Limits = tuple[Fraction, Fraction]

# Clamped readings may cause this part of the false alarms. Any more are a healthy state.
CLAMPED_PART = 0.25
# An input is stuck once it has stood still so many times as long as it ever did while healthy.
STUCK_FACTOR, SHORTEST_STUCK = 4, 8
# An input that changes less often than this is a setting, which may stay as it is.
LEAST_CHANGES = 50


@dataclass(frozen=True)
class SensorChecks:
    """What keeps a broken sensor from being normal.

    Every `normal` line holds the `tests`, and its range for an input stays within the `limits`.
    `flagged` marks the healthy results that fail, and `notes` name what cannot be checked.
    """

    tests: list[str]
    limits: dict[str, Limits]
    flagged: NDArray[np.bool_]
    notes: list[str]


def find(theory: Theory, names: list[str], rows: Rows, due: NDArray, share: float) -> SensorChecks:
    """The checks of the inputs, given the watched `names` and the rows of the healthy results."""
    tests, limits, notes, flagged = [], {}, [], np.zeros(len(due), bool)
    ages = rows.ages()
    begins = due - (ages[due] if theory.block == RECORDING else theory.every - 1)
    (output,) = (field for field in theory.outputs if field.anomaly)
    faulty = fault_marks(output, rows) == 1
    numbers = [field for field in theory.inputs if field.kind == "number"]
    allowed = CLAMPED_PART * share / max(len(numbers), 1)
    for field in numbers:
        codes, name = rows.codes[:, theory.inputs.index(field)], spelling.name(field.name)
        least, most, sides = field.low, field.low + field.top * field.step, []
        for code, end, comparison in ((0, least, ">"), (field.top, most, "<")):
            counts = np.r_[0, np.cumsum(codes == code)]
            clamped = counts[due + 1] > counts[begins]
            if clamped.mean() <= allowed:
                flagged |= clamped
                sides.append(f"{name} {comparison} {spelling.number(end)}")
                least, most = (least, most - field.step) if code else (least + field.step, most)
            else:
                _check_range(field, rows, faulty, share)
                notes.append(
                    f"Healthy readings of '{field.name}' lie at {field.shown(code)}, the end of "
                    "its range, so one that is clamped to it is normal too. If the sensor can "
                    "read further, declare a wider range."
                )
        limits[field.name] = least, most
        # The range of an input that is watched itself keeps the ends out, unless the chip moves it.
        if field.name not in names or learns(theory):
            tests += sides
        if theory.timed and (length := _stuck_length(codes[~faulty], ages[~faulty])):
            tests.append(f"not (change({name} over 1) == 0 for {length})")
    if tests and theory.block is not None:
        window = "recording" if theory.block == RECORDING else theory.block
        tests = [f"all({' and '.join(tests)} over {window})"]
    return SensorChecks(tests, limits, flagged, notes)


def _check_range(field: Field, rows: Rows, faulty: NDArray[np.bool_], share: float) -> None:
    """Refuses a declared range that cuts off more healthy readings than may be false alarms."""
    if (count := rows.clamped.get(field.name, 0) - int(faulty.sum())) > share * len(rows):
        raise LnnError(
            f"{count:,} healthy readings of '{field.name}' lie outside its range, "
            f"{field.shown(0)} .. {field.shown(field.top)}. They are clamped, and a fault far "
            "beyond them would look the same. Declare a wider range."
        )


def _stuck_length(codes: NDArray, ages: NDArray) -> int | None:
    """The samples after which an unchanged reading is a fault, if healthy ones keep moving."""
    changes = (np.diff(codes, prepend=codes[:1]) != 0) & (ages > 0)
    if changes.sum() < LEAST_CHANGES:
        return None
    longest = int(np.diff(np.flatnonzero(changes | (ages == 0)), append=len(codes)).max())
    return max(STUCK_FACTOR * longest, SHORTEST_STUCK)
