"""LabVIEW's measurement files: a header, and then segments that may each have one of their own."""

import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import stamps
from lnn_hw.data.formats.delimited import cells_of, number_in, read_columns, text_lines
from lnn_hw.data.formats.loaded import Loaded, rate_for
from lnn_hw.data.lines import Break
from lnn_hw.errors import LnnError

_OPENING, _TIME, _COMMENT = "LabVIEW Measurement", "X_Value", "Comment"


@dataclass(frozen=True)
class _Segment:
    """The rows under one line of titles.

    `step` is the time between them, where the header states it and no column does. `starts` holds
    the time of the first row, by the header's `X0` and by its time of day.
    """

    line: int
    header: list[str]
    units: list[str]
    columns: list[NDArray]
    step: float | None
    starts: tuple[float, float]

    def continues(self, earlier: "_Segment") -> bool:
        """Whether these rows follow those of the segment before without a pause."""
        if not earlier.step:
            times = earlier.columns[0][-1], self.columns[0][0]
            return self.header[0] == _TIME and all(map(np.isreal, times)) and times[1] > times[0]
        lasted = len(earlier.columns[0]) * earlier.step
        passed = (now - then for now, then in zip(self.starts, earlier.starts, strict=True))
        return any(abs(each - lasted) <= earlier.step / 2 for each in passed)


def starts(head: str) -> bool:
    return head.startswith(_OPENING)


def load(path: Path) -> Loaded:
    lines = text_lines(path)
    delimiter = "," if any(line.startswith("Separator,") for line in lines[:20]) else "\t"
    titled = [k for k, line in enumerate(lines) if line.startswith(_TIME + delimiter)]
    if not titled:
        raise LnnError(f"{path}: no line of titles starts with '{_TIME}'. Save it again.")
    segments, settings, end = [], dict[str, list[str]](), 0
    for start, following in pairwise([*titled, len(lines)]):
        rows = (cells_of(line, delimiter) for line in lines[end:start])
        settings |= {row[0]: row for row in rows if row}
        end = following
        if following < len(lines):
            openings = _OPENING, "Channels", "Notes", "***"
            end = next((k for k in range(start, end) if lines[k].startswith(openings)), end)
        if any(map(str.strip, lines[start + 1 : end])):
            segments.append(_segment(path, lines[start:end], start, delimiter, settings))
    if not segments:
        raise LnnError(f"{path}: it has no readings under its header. Save it again.")
    first, breaks, count = segments[0], [], 0
    for earlier, later in pairwise(segments):
        if (later.header, later.units, later.step) != (first.header, first.units, first.step):
            raise LnnError(
                f"{path}:{later.line}: this segment has other channels, units or times between "
                "samples than the first. Save it in a file of its own."
            )
        count += len(earlier.columns[0])
        if not later.continues(earlier):
            breaks.append(Break(count, f":{later.line}"))
    columns = [np.concatenate(each) for each in zip(*(s.columns for s in segments), strict=True)]
    rate = rate_for(path, first.step) if first.step else None
    count = len(columns)
    if first.header[-1] == _COMMENT and not any(columns[-1]):
        count -= 1
    return Loaded(columns[:count], first.header[:count], first.units[:count], rate, breaks)


def _segment(
    path: Path, lines: list[str], start: int, delimiter: str, settings: dict[str, list[str]]
) -> _Segment:
    """The first of some `lines` holds the titles."""
    titles = cells_of(lines[0], delimiter)
    first_row = cells_of(next(filter(str.strip, lines[1:])), delimiter)
    filled = [k for k, cell in enumerate(first_row[: len(titles)]) if cell and titles[k]]
    channels = [k for k in filled if titles[k] not in (_TIME, _COMMENT)]
    if not channels:
        raise LnnError(f"{path}:{start + 2}: this row has no readings. Remove it.")

    def setting(key: str, k: int = channels[0]) -> str:
        return "".join(settings.get(key, [])[k : k + 1])

    if len({setting("Delta_X", k) for k in channels}) > 1:
        raise LnnError(
            f"{path}:{start + 1}: its channels have different rates. Save each in its own file."
        )
    step: float | None = number_in(setting("Delta_X"))
    # LabVIEW writes a step of 1 for samples that have no timing of their own.
    is_time = setting("X_Dimension") in ("Time", "")
    if not (is_time and step and 0 < step < math.inf and step != 1):
        step = None
    places = [0, *channels] if 0 in filled and is_time and not step else channels
    if _COMMENT in titles:
        places = [*places, titles.index(_COMMENT)]
    columns = read_columns(path, lines[1:], start + 1, delimiter, places)
    units = [setting("Y_Unit_Label", k) if k else "s" for k in places]
    of_day = stamps.parsed([setting("Time")])[0][0]
    starts = number_in(setting("X0")), float(of_day)
    return _Segment(start + 1, [titles[k] for k in places], units, columns, step, starts)
