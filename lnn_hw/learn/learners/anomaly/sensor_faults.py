"""The conditions that every sample must meet, which a broken sensor would fail.

No input may be clamped, be stuck, change too fast, or have a label that was never seen.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.learn.learners.anomaly.results import any_between, fault_marks, recording_starts
from lnn_hw.learn.learners.anomaly.writing import Limits, labels_among
from lnn_hw.model.normal import LEARN, learns
from lnn_hw.rules import spelling
from lnn_hw.rules.elements import RECORDING
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory

# Clamped readings may cause this part of the false alarms. Any more are a healthy state.
CLAMPED_PART = 0.25
# An input is stuck once it has stood still so many times as long as it ever did while healthy.
STUCK_FACTOR, SHORTEST_STUCK = 4, 8
# A healthy input that stood still for so many times as long as usual may have been dead.
SUSPECT_FACTOR = 25
# A bit races once two changes come so many times as close as they ever did while healthy.
RACING_FACTOR = 3
# An input that changes less often than this is a setting, which may stay as it is.
LEAST_CHANGES = 50


@dataclass(frozen=True)
class SensorChecks:
    """The checks that keep a broken sensor from counting as normal.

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
    begins = recording_starts(rows, due) if theory.block == RECORDING else due - (theory.every - 1)
    first = np.zeros(len(rows), bool)
    first[rows.bounds()[:-1]] = True
    (output,) = (field for field in theory.outputs if field.anomaly)
    faulty = fault_marks(output, rows) == 1
    numbers = [field for field in theory.inputs if field.kind == "number"]
    allowed = CLAMPED_PART * share / max(len(numbers), 1)

    def in_blocks(marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Whether each healthy result has a marked sample in its block."""
        return any_between(marks, begins, due)

    for field in numbers:
        codes, name = rows.codes[:, theory.inputs.index(field)], spelling.name(field.name)
        least, most, sides = field.low, field.low + field.top * field.step, []
        for code, end, comparison in ((0, least, ">"), (field.top, most, "<")):
            clamped = in_blocks(codes == code)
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
        limits[field.name] = Limits(field, least, most)
        # The range of an input that is watched itself keeps the ends out, unless the chip moves it.
        if field.name not in names or learns(theory):
            tests += sides
    for field, codes in zip(theory.inputs, rows.codes.T, strict=True):
        if field.name == LEARN:
            continue
        if theory.timed and field.kind != "labels":
            pace_tests, pace_notes = _pace_checks(field, _changes(codes[~faulty]), first[~faulty])
            tests, notes = tests + pace_tests, notes + pace_notes
        if theory.block is not None and field.labels:
            seen = [code for code in np.unique(codes) if in_blocks(codes == code).any()]
            tests += labels_among([field], [np.array(seen)])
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


def _changes(codes: NDArray) -> NDArray[np.bool_]:
    """Whether each reading differs from the one before it."""
    changes = np.zeros(len(codes), bool)
    changes[1:] = codes[1:] != codes[:-1]
    return changes


def _pace_checks(
    field: Field, changes: NDArray[np.bool_], first: NDArray[np.bool_]
) -> tuple[list[str], list[str]]:
    """The conditions that an input is not stuck and, for a bit, that it does not change too fast.

    Among the healthy readings, `changes` marks those that differ from the one before, and `first`
    those that start a recording. An input that seldom changes gets no condition. The second list
    holds a note if some healthy readings look stuck themselves.
    """
    changes = changes & ~first
    if changes.sum() < LEAST_CHANGES:
        return [], []
    name, starts_run = spelling.name(field.name), changes | first
    runs = np.diff(np.flatnonzero(np.append(starts_run, True)))
    stuck = max(STUCK_FACTOR * int(runs.max()), SHORTEST_STUCK)
    tests = [f"not (change({name} over 1) == 0 for {stuck})"]
    # The ends of a recording cut its first and its last run short.
    after_change = changes[starts_run]
    complete = runs[:-1][after_change[:-1] & after_change[1:]]
    if field.kind == "bit" and len(complete) and (racing := int(complete.min()) // RACING_FACTOR):
        flips = f"(ends({name}) or ends(not {name}))"
        tests.append(f"not ({flips} and since({flips} ago 1) < {racing})")
    if field.kind == "bit" or runs.max() < SUSPECT_FACTOR * runs.mean():
        return tests, []
    return tests, [
        f"Healthy readings of '{field.name}' stand still for up to {runs.max():,} samples, so it "
        f"counts as stuck only after {stuck:,}. If its sensor was dead then, remove those readings."
    ]
