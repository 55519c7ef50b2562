"""The parts of a draft that say where recordings start, and how long and frequent they are."""

import math
import re
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.limits import LEAST_RECORDING
from lnn_hw.data.survey import FileSurvey
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import BIT_WORDS
from lnn_hw.rules.limits import LONGEST_RECORDING

_RECORDING = re.compile(
    "(recording|record|rec|run|take|trial|session|clip|file|filename|series|sequence|segment|"
    "experiment|subject|person|participant|user|id)( ?(id|name|no|nr|number))?"
)


def recording_columns(
    table: FileSurvey, target: int | None, stream: bool
) -> dict[int, NDArray[np.bool_]]:
    """The columns that name recordings, and the rows on which each changes.

    They keep a value for many rows. Either the title says what they are, or the table is a
    stream, and they have four or more names or serial numbers that never come back.
    """
    changes_by_column = {}
    for k, title in enumerate(table.header):
        column = np.array(table.columns[k], object)
        changes = np.append(True, column[1:] != column[:-1])
        if k == target or not 1 < changes.sum() <= len(column) / LEAST_RECORDING:
            continue
        runs = [text.strip() for text in column[changes]]
        serial = runs in ([str(n + start) for n in range(len(runs))] for start in (0, 1))
        named = not any(cells.is_number(text) or cells.is_clock(text) for text in runs)
        unique = stream and 4 <= len(runs) == len(set(runs)) and (serial or named)
        titled = _RECORDING.fullmatch(re.sub("[_-]", " ", cells.folded(title)))
        is_bit = {cells.folded(text) for text in runs} <= BIT_WORDS.keys()
        if all(runs) and not is_bit and (unique or titled):
            changes_by_column[k] = changes
    return changes_by_column


def longest_clip(
    place: str, shortest: int, longest: int, rate: Fraction | None, event_rate: float | None
) -> int:
    """The samples that a clip may have, with room for longer ones than were recorded.

    With an event rate a core stores each clip, so there is only the room that it has time for, and
    none if all clips have one length.
    """
    if longest > LONGEST_RECORDING:
        raise LnnError(
            f"{place}: a recording of {longest:,} samples is too long for one decision. "
            f"The limit is {LONGEST_RECORDING:,}. Give --every."
        )
    most = min(LONGEST_RECORDING, 1 << math.ceil(math.log2(3 * longest)))
    if not (event_rate and rate):
        return most
    if shortest == longest:
        return longest
    return max(min(most, int(rate / event_rate)), longest)


def event_rate_line(place: str, rate: Fraction | None, event_rate: float) -> str:
    if not rate:
        raise LnnError(f"{place}: --event-rate needs the rate of samples. Give --rate.")
    if event_rate > rate:
        raise LnnError(
            f"--event-rate is {event_rate:,g}, and there are only {float(rate):,g} samples a "
            "second. Give the most events or clips a second."
        )
    return f"event rate {spelling.number(Fraction(str(event_rate)))} Hz"
