"""Reads LabVIEW's measurement files: a header, and then segments that may each have a header."""

import math
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import stamps
from lnn_hw.data.formats.delimited import cells_of, number_in, read_columns, text_lines
from lnn_hw.data.formats.loaded import Loaded, rate_for
from lnn_hw.data.lines import Break
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling

_OPENING, _TIME, _COMMENT = "LabVIEW Measurement", "X_Value", "Comment"
# A step whose printed digits leave the rate in doubt by over this share gives no rate.
MOST_DOUBT = 0.01
# The time between two rows may differ from the stated step by the share `STEP_TOLERANCE`. A time of
# over `PAUSE_STEPS` steps is a pause.
STEP_TOLERANCE, PAUSE_STEPS = 0.05, 1.5
# These usual rates of converters can print as a round step: 51,200 Hz prints as 0.000020.
_CONVERTER_RATES = (44_100, 48_000, 51_200, 96_000, 102_400, 192_000, 204_800, 1_250_000)


@dataclass(frozen=True)
class _Step:
    """The time between two samples, and the most by which rounding may have changed it."""

    seconds: float
    error: float

    @property
    def is_doubtful(self) -> bool:
        return self.error > MOST_DOUBT * self.seconds

    @property
    def rate_limits(self) -> tuple[float, float]:
        return 1 / (self.seconds + self.error), 1 / (self.seconds - self.error)

    @property
    def looks_exact(self) -> bool:
        """Whether people choose such a step, and no usual rate prints with the same digits."""
        milliseconds, rate = 1000 * self.seconds, 1 / self.seconds
        is_round = any(math.isclose(x, round(x, 0), rel_tol=1e-9) for x in (milliseconds, rate))
        lowest, highest = self.rate_limits
        return is_round and not any(lowest <= usual <= highest for usual in _CONVERTER_RATES)


@dataclass(frozen=True)
class _Segment:
    """The rows under one line of titles.

    `stated` is the header's `Delta_X`, if that is a time. `measured` is the mean step of the X
    column, if the header states a step and the rows have such a column. `starts` holds the time of
    the first row, by the header's `X0` and by its date and time. `after_breaks` are the rows on
    which the X column starts again, or goes on after a pause.
    """

    line: int
    header: list[str]
    units: list[str]
    columns: list[NDArray]
    stated: _Step | None
    measured: _Step | None
    starts: tuple[float, float]
    after_breaks: list[int]

    @property
    def layout(self) -> tuple[list[str], list[str], float | None]:
        """What all the segments of a file must share."""
        return self.header, self.units, self.stated.seconds if self.stated else None

    def continues(self, earlier: "_Segment", step: _Step | None) -> bool:
        """Whether these rows follow those of the segment before without a pause."""
        if not step:
            times = earlier.columns[0][-1], self.columns[0][0]
            return self.header[0] == _TIME and all(map(np.isreal, times)) and times[1] > times[0]
        rows = len(earlier.columns[0])
        lasted, tolerance = rows * step.seconds, step.seconds / 2 + rows * step.error
        passed = (now - then for now, then in zip(self.starts, earlier.starts, strict=True))
        return any(abs(seconds - lasted) <= tolerance for seconds in passed)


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
    first, count, step = segments[0], 0, _best_step(segments)
    breaks = [Break(row, "") for row in first.after_breaks]
    for earlier, later in pairwise(segments):
        if later.layout != first.layout:
            raise LnnError(
                f"{path}:{later.line}: this segment has other channels, units or times between "
                "samples than the first. Save it in a file of its own."
            )
        count += len(earlier.columns[0])
        if not later.continues(earlier, step):
            breaks.append(Break(count, f":{later.line}"))
        breaks += [Break(count + row, "") for row in later.after_breaks]
    columns = [
        np.concatenate(pieces) for pieces in zip(*(s.columns for s in segments), strict=True)
    ]
    rate = rate_for(path, step.seconds) if step else None
    limits = None
    if step and step.is_doubtful:
        rate, limits = None, step.rate_limits
    count = len(columns)
    if first.header[-1] == _COMMENT and not any(columns[-1]):
        count -= 1
    header, units = first.header[:count], first.units[:count]
    return Loaded(columns[:count], header, units, rate, breaks, rate_limits=limits)


def _best_step(segments: list[_Segment]) -> _Step | None:
    """Returns the header's step, or the X column's where that shows the header's to be rounded."""
    if not (stated := segments[0].stated):
        return None
    believed = _Step(stated.seconds, 0) if stated.looks_exact else stated
    measurements = (segment.measured for segment in segments if segment.measured)
    measured = min(measurements, key=lambda step: step.error, default=None)
    if not measured or measured.is_doubtful or measured.error >= stated.error:
        return believed
    difference = abs(measured.seconds - stated.seconds)
    if stated.looks_exact and difference <= measured.error:
        return believed
    if difference > stated.error + measured.error:
        return believed  # The times drift a little, by more than rounding can explain.
    rate = spelling.shortest(1 / measured.seconds, measured.error / measured.seconds**2)
    return _Step(float(1 / rate), measured.error)


def _last_digit(cell: str) -> float:
    """Returns what a unit in a finite number's last printed digit is worth: 1e-6 for `2.0E-5`."""
    try:
        exponent = Decimal(cell.replace(",", ".")).as_tuple().exponent
    except ArithmeticError:
        return 0.0
    return float(f"1e{exponent}")


def _checked_times(
    place: str, columns: list[NDArray], digit: float, stated: _Step
) -> tuple[_Step | None, list[int]]:
    """Checks a segment's X columns against the `stated` step. `digit` is their last printed one.

    Returns their mean step in the longest unbroken stretch, if they rise there, and the rows on
    which they start again or go on after a pause.
    """
    times, steps = columns[0], np.diff(columns[0])
    digit += float(np.spacing(np.abs(times).max()))
    tolerance = stated.error + 2 * digit + STEP_TOLERANCE * stated.seconds
    if any(np.abs(other - times).max() > stated.seconds + tolerance for other in columns[1:]):
        raise LnnError(f"{place}: its channels have different times. Save each in its own file.")
    is_uneven = np.abs(steps - stated.seconds) > tolerance
    is_break = is_uneven & ((steps < 0) | (steps > PAUSE_STEPS * stated.seconds))
    follows_break = np.append(False, is_break[:-1])[: len(steps)]
    for row in np.flatnonzero(is_uneven & (~is_break | follows_break))[:1]:
        raise LnnError(
            f"{place}: the header's Delta_X is {stated.seconds:g} s, but rows {row + 1:,} and "
            f"{row + 2:,} below it are {steps[row]:g} s apart. Correct the header. With a Delta_X "
            "of 1, the times of the rows alone count."
        )
    after_breaks = np.flatnonzero(is_break) + 1
    longest = max(np.split(times, after_breaks), key=len)
    duration, count = float(longest[-1] - longest[0]), len(longest) - 1
    measured = _Step(duration / count, digit / count) if 1e-12 < duration < 1e12 else None
    return measured, after_breaks.tolist()


def _segment(
    path: Path, lines: list[str], start: int, delimiter: str, settings: dict[str, list[str]]
) -> _Segment:
    """Reads one segment, whose titles are on the first of the `lines`."""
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
    seconds, stated, measured = number_in(setting("Delta_X")), None, None
    # LabVIEW writes a step of 1 for samples that have no timing of their own.
    is_time = setting("X_Dimension") in ("Time", "")
    if is_time and 0 < seconds < math.inf and seconds != 1:
        rate_for(path, seconds)  # This refuses an impossible step.
        stated = _Step(seconds, _last_digit(setting("Delta_X")) / 2)
    places = [0, *channels] if 0 in filled and is_time and not stated else channels
    if _COMMENT in titles:
        places = [*places, titles.index(_COMMENT)]
    columns = read_columns(path, lines[1:], start + 1, delimiter, places)
    after_breaks: list[int] = []
    if stated and 0 in filled:
        last_row = cells_of(next(filter(str.strip, reversed(lines))), delimiter)
        timed = [k for k in filled if titles[k] == _TIME]
        times = read_columns(path, lines[1:], start + 1, delimiter, timed)
        if all(column.dtype != object for column in times):
            place, digit = f"{path}:{start + 1}", _last_digit(last_row[0])
            measured, after_breaks = _checked_times(place, times, digit, stated)
    units = [setting("Y_Unit_Label", k) if k else "s" for k in places]
    moment = f"{setting('Date').replace('/', '-')} {setting('Time')}"
    starts = number_in(setting("X0")), float(stamps.parsed([moment])[0][0])
    header = [titles[k] for k in places]
    return _Segment(start + 1, header, units, columns, stated, measured, starts, after_breaks)
