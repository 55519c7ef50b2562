"""Time stamps in their usual forms, and the step by which they rise from row to row."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.columns import split_unit
from lnn_hw.rules import units

# It takes this many rows to measure the step of stamps.
LEAST_STAMPS = 5
# A column whose title is not that of stamps is judged by so many cells.
FIRST_STAMPS = 100
# A step of over LONG_STEP times the median is long. Long steps are gaps if they are at most the
# share MOST_GAPS of all steps.
LONG_STEP, MOST_GAPS = 1.5, 0.1
_UNIT_WORDS = {
    "ns": "ns|nanos|nanoseconds?|nsecs?",
    "us": "us|micros|microseconds?|usecs?",
    "ms": "ms|millis|milliseconds?|msecs?",
    "s": "s|secs?|seconds?",
    "min": "min|mins|minutes?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
_STAMP_WORDS = "t|ts|time|timestamps?|stamp|datetime|date|elapsed|epoch|unix|uptime|utc|x value"
_STAMP_WORDS += "|zeit|uhrzeit|zeitstempel|datum|horodatage|tiempo|fecha|tijd|czas"
_CLOCK_WORDS = "seconds?|secs?|millis|milliseconds|micros|microseconds|ms|us"
_FILLERS = "in|since|start|of|day|sample|sensor|device|system|host|local|rel|relative|abs|log"
_WORD = "|".join([_STAMP_WORDS, _FILLERS, *_UNIT_WORDS.values()])
_TIME_OF_DAY = re.compile(
    r"(?<![\d:+])(?:(\d+):)?(\d\d?):(\d\d)(?:[.,:](\d+))?(?: ?([ap])m)?", re.IGNORECASE
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def _words(title: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).replace("µ", "u").replace("μ", "u")
    return " ".join(re.findall(r"[^\W_]+", parted.lower()))


def is_time(title: str) -> bool:
    """Whether a title is one that columns of time stamps have, such as `ts` or `Time (ms)`."""
    words = _words(title)
    if split_unit(title)[0].strip() == "T" and not unit_in(title):
        return False  # That is a temperature.
    if re.fullmatch(_CLOCK_WORDS, words):
        return True
    named = re.search(rf"\b({_STAMP_WORDS})\b", words)
    return bool(named) and not re.sub(rf"\b({_WORD})\b", "", words).strip()


def unit_in(title: str) -> str:
    """The unit of time that a title or a cell in a row of units names, if it names one."""
    words = re.sub(r"\bof day\b", "", _words(title))
    return next((u for u, spelt in _UNIT_WORDS.items() if re.search(rf"\b({spelt})\b", words)), "")


def epoch_unit(stamps: NDArray[np.float64]) -> str:
    """The unit in which some stamps count from 1970 to a day from 2001 to 2049, if there is one."""
    finite = stamps[np.isfinite(stamps)]
    for unit in ("s", "ms", "us", "ns") if len(finite) else ():
        size = float(units.SECONDS[unit])
        if finite.min() * size >= 1e9 and finite.max() * size <= 2.5e9:
            return unit
    return ""


def look_like_stamps(column: Any, unit: str) -> bool:
    """Whether a column's first cells are dates or times of day, or else times that run one way."""
    first = column[:FIRST_STAMPS]
    if units.plain(unit) in units.SECONDS:
        with np.errstate(all="ignore"):
            steps = np.diff(parsed(first)[0])
        return not ((steps > 0).any() and (steps < 0).any())
    kind = getattr(getattr(first, "dtype", None), "kind", "O")
    if kind in "mMbiuf":
        return kind in "mM"
    return any(cells.is_clock(str(cell)) for cell in first[:LEAST_STAMPS])


def parsed(column: Any) -> tuple[NDArray[np.float64], bool]:
    """Stamps as numbers, and whether they were clock times, which become seconds.

    A cell that is no stamp gives NaN.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        valid = column[~np.isnat(column)]
        return (column - valid[0]) / np.timedelta64(1, "s") if len(valid) else np.zeros(0), True
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return column.astype(float), False
    texts = [str(cell).strip() for cell in column]
    with suppress(ValueError):
        return np.array(texts, float), False
    if 2 * sum(":" in text or bool(_ISO_DATE.match(text)) for text in texts) > len(texts):
        return np.array(list(map(_clock_seconds, texts)), float), True
    read = cells.number_reader(cells.decimal_marks(texts) or {","})
    return np.array([_number(read, text) for text in texts], float), False


def _number(read: cells.Reader, text: str) -> float:
    try:
        return read(text)
    except cells.CellError:
        return math.nan


def _clock_seconds(text: str) -> float:
    """Returns a date or a time of day in seconds, or NaN.

    A date that is not in ISO's form is ignored, since the order of its day and month is in doubt.
    """
    if _ISO_DATE.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not (match := _TIME_OF_DAY.search(text[:80])):
        return math.nan
    hours, minutes, seconds, fraction, half = match.groups()
    if hours is None and fraction is None:  # As in 10:15. A spreadsheet's 15:01.2 has no hours.
        hours, minutes, seconds = minutes, seconds, "0"
    hour = int(hours or 0)
    if half:
        hour = hour % 12 + (12 if half.lower() == "p" else 0)
    return 3600 * hour + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


@dataclass(frozen=True)
class StampStep:
    """The amount by which time stamps rise from one row to the next.

    Attributes:
        steady: The mean step between gaps.
        overall: The mean step with the gaps, which is the true one if rows arrive in bursts.
        doubt: The share by which jitter and rounding may have moved those.
        unit: The unit of the stamps, if it is known.
        rows: How many rows were measured.
    """

    steady: float
    overall: float
    doubt: float
    unit: str
    rows: int

    def fits(self, step: float, tolerance: float) -> bool:
        limit = math.log1p(tolerance + self.doubt)
        return any(abs(math.log(mean / step)) <= limit for mean in (self.steady, self.overall))

    def rate(self, unit: str) -> float:
        """Rows a second, if the stamps are in some unit."""
        return 1 / (self.steady * float(units.SECONDS[unit]))


def mostly_rise(steps: NDArray[np.float64]) -> bool:
    """Whether some steps are those of stamps, which fall only where they start again."""
    rises, falls = steps[steps > 0], -steps[steps < 0]
    if len(falls) <= len(rises) / 20:
        return len(rises) > 0
    return 3 * len(falls) <= len(rises) and bool(np.median(falls) > 3 * np.median(rises))


def step_of(stamps: NDArray[np.float64], unit: str) -> StampStep | None:
    """The step of stamps that rise. They may jitter, have gaps, start again or be coarse."""
    with np.errstate(all="ignore"):
        steps = np.diff(stamps)
    steps = steps[np.abs(steps) < 1e30]
    if len(steps) < LEAST_STAMPS - 1 or not mostly_rise(steps):
        return None
    steps = steps[steps >= 0]
    ticks = np.flatnonzero(steps > 1e-30)
    if len(ticks) < 0.9 * len(steps):
        # Several rows share a stamp, so only whole runs of them count.
        if len(ticks) < 3:
            return None
        rises, lengths = steps[ticks[1:]], np.diff(ticks)
        is_regular = rises <= 10 * np.median(rises)
        mean = float(rises[is_regular].sum() / lengths[is_regular].sum())
        return StampStep(
            mean,
            mean,
            2 / float(lengths[is_regular].sum()) + _doubt(rises[is_regular]),
            unit,
            len(steps),
        )
    is_regular = steps <= LONG_STEP * np.median(steps)
    if is_regular.mean() < 1 - MOST_GAPS and not _are_lost_rows(steps, is_regular):
        is_regular = steps <= 10 * np.quantile(steps, 1 - MOST_GAPS)
    return StampStep(
        float(steps[is_regular].mean()),
        float(steps.mean()),
        _doubt(steps[is_regular]),
        unit,
        len(steps),
    )


def _are_lost_rows(steps: NDArray[np.float64], short: NDArray[np.bool_]) -> bool:
    """Whether many long steps are rows that a logger lost.

    The short steps are then all alike. The long ones come unevenly, unlike those that rounding
    makes: at 800 Hz, every fourth step of whole milliseconds is 2.
    """
    usual, waits = np.median(steps), np.diff(np.flatnonzero(~short))
    alike = (np.abs(steps[short] - usual) <= usual / 4).mean() >= 0.9
    return bool(alike and len(waits) > 1 and waits.std() > waits.mean() / 2)


def _doubt(steps: NDArray[np.float64]) -> float:
    """Three standard errors of the mean step, as a share of it.

    Jitter about a steady clock cancels from step to step, so the sums of several steps judge it.
    """
    size = max(1, math.isqrt(len(steps)) // 2)
    sums = steps[: len(steps) // size * size].reshape(-1, size).sum(axis=1)
    return float(3 * sums.std() / sums.mean() / math.sqrt(len(sums)))


def runs_backwards(column: Sequence[Any] | NDArray, unit: str) -> bool:
    """Whether a column holds stamps with the newest first."""
    return finest_step([("", column[::-1], unit)]) is not None


def finest_step(
    columns: Iterable[tuple[str, Sequence[Any] | NDArray, str]],
) -> tuple[str, StampStep] | None:
    """Of some titled columns with any units, the one that tells most rows apart, and its step."""
    best, most = None, 0.0
    for title, column, unit in columns:
        stamps, is_clock = parsed(column)
        step = step_of(stamps, "s" if is_clock else unit or epoch_unit(stamps))
        # Whole numbers that rise by one, in no unit, may merely count the rows.
        if step is None or (not step.unit and step.steady == 1):
            continue
        merit = len(np.unique(stamps)) + (0.5 if step.unit else 0)
        if merit > most:
            best, most = (title, step), merit
    return best
