"""Oscilloscopes' tables, which state their rate and units above or beside the readings."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.formats.delimited import cells_of, number_in, read_columns, text_lines
from lnn_hw.data.formats.loaded import Loaded, rate_for
from lnn_hw.data.lines import Break
from lnn_hw.data.rates import RATE_TOLERANCE
from lnn_hw.errors import LnnError
from lnn_hw.rules import units

HEADER_LINES = 100
_NUMBER = r"[+-]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?"
_RIGOL = re.compile(r'[^\n]*[,;\t] ?"?Start"? ?[,;\t] ?"?Increment\b|[^\n]*\btInc ?=')
_BESIDE = re.compile(r'"?Record Length"?([,;\t])[^\n]*?\1[^\n]*?\1 *[+-]?\d[^\n]*?\1 *[+-]?\d')
_ABOVE = re.compile(
    r'^"?(?:Sample Interval|Record Length)"?[,;\t]|\ALECROY'
    r'|^"?[Ss]econd"?(?:[,;\t]"?(?:Volts?|Value|Amps?|Ampere)"?)+[,;\t]?\s*$',
    re.MULTILINE,
)
_TIMES = re.compile(r"\w+[,;\t]\w+ [A-H]\b.*\n\([nuµm]?s\)[,;\t]|Time\(s\)[,;\t]CH\d[AVW]\b")
_TIME = re.compile(r"(time|second|x|x-axis)( ?\(s\))?", re.IGNORECASE)


def loader_for(head: str) -> Callable[[Path], Loaded] | None:
    """The reader for a file that starts with some text, if an oscilloscope wrote it."""
    if _RIGOL.match(head):
        return _with_increment
    if _BESIDE.match(head):
        return _settings_beside
    if _TIMES.match(head):
        return _with_times
    return _settings_above if _ABOVE.search(head) else None


def _read(path: Path) -> tuple[list[str], str, list[list[str]]]:
    """A file's lines, its delimiter, and the cells of its first lines."""
    lines = text_lines(path)
    delimiter = next((d for d in "\t;" if sum(d in line for line in lines[:8]) > 1), ",")
    return lines, delimiter, [cells_of(line, delimiter) for line in lines[:HEADER_LINES]]


def _with_increment(path: Path) -> Loaded:
    """Rigol's tables, in which the time between samples stands once, at the end of the header."""
    lines, delimiter, rows = _read(path)
    header = rows[0]
    if "Increment" in header and "Start" in header and len(rows) > 1:
        stated, count, before = [*rows[1], *[""] * len(header)], header.index("Start"), 2
        step = number_in(stated[header.index("Increment")])
    else:
        count, before = next((k for k, title in enumerate(header) if "=" in title), 0), 1
        step = number_in("".join(re.findall(rf"tInc ?= ?({_NUMBER})", lines[0])).rstrip(","))
        header, stated = _without_units(header)
    places = [k for k in range(count) if header[k] and not _TIME.fullmatch(header[k])]
    columns = read_columns(path, lines[before:], before, delimiter, places)
    titles = [header[k] for k in places]
    return Loaded(columns, titles, [_unit(stated[k]) for k in places], rate_for(path, step))


def _without_units(header: list[str]) -> tuple[list[str], list[str]]:
    """Titles and their units, where a unit follows the channel's name directly, as in CH1V."""
    named = [re.fullmatch(r"(CH\d)\(?([AVW])\)?|.*", title, re.DOTALL) for title in header]
    return [m[1] or m[0] for m in named if m], [m[2] or "" for m in named if m]


def _with_times(path: Path) -> Loaded:
    """The tables of PicoScope, with a row of units, and Rigol's with a column of times."""
    lines, delimiter, rows = _read(path)
    header, stated = rows[0], _without_units(rows[0])[1]
    before, seconds = 1, 1.0
    if len(rows) > 1 and rows[1][0].startswith("("):
        before, stated = 2, [cell.strip("()") for cell in (*rows[1], *[""] * len(header))]
        seconds = float(units.SECONDS.get(units.plain(stated[0]), 0))
    places = [k for k, title in enumerate(header) if title]
    times, *columns = read_columns(path, lines[before:], before, delimiter, places)
    rate, breaks = _timing(path, math.nan, times, seconds)
    titles, stated = [header[k] for k in places[1:]], [stated[k] for k in places[1:]]
    return Loaded(columns, titles, stated, rate, breaks)


def _settings_beside(path: Path) -> Loaded:
    """Tektronix's older tables: each channel has three columns of settings, a time and a value."""
    lines, delimiter, rows = _read(path)
    starts = [k for k, cell in enumerate(rows[0]) if cell == "Record Length"]
    settings = [{row[k]: row[k + 1] for row in rows if len(row) > k + 1} for k in starts]
    places = [k + offset for k in starts for offset in (3, 4)]
    columns = read_columns(path, lines, 0, delimiter, places)
    titles = [channel.get("Source") or f"CH{k}" for k, channel in enumerate(settings, 1)]
    stated = [_unit(channel.get("Vertical Units", "")) for channel in settings]
    step = number_in(settings[0].get("Sample Interval", ""))
    return Loaded(columns[1::2], titles, stated, *_timing(path, step, columns[0]))


def _settings_above(path: Path) -> Loaded:
    """The tables of Siglent, Keysight, LeCroy and Tektronix: settings, titles and readings."""
    lines, delimiter, rows = _read(path)
    start = next((k for k, row in enumerate(rows) if row and cells.is_number(row[0])), 0)
    above = [row for row in rows[:start] if any(row)]
    if not above:
        raise LnnError(f"{path}: no readings follow its first {HEADER_LINES} lines. Save it again.")
    settings = {row[0]: [cell for cell in row[1:] if cell not in ("", row[0])] for row in above}
    header = above[-1]
    places = [k for k, title in enumerate(header) if title and not _TIME.fullmatch(title)]
    titles = [header[k] for k in places]
    stated = " ".join(settings.get("Vertical Units", [])).split()
    stated = [_unit(re.sub(".*:", "", unit)) for unit in stated]
    if header[0].lower() == "second":
        # This row may be one of units, under the channels' names.
        if all(units.is_known(_unit(title)) for title in titles):
            stated = list(map(_unit, titles))
        names = next((settings[key] for key in ("x-axis", "X", "Source") if key in settings), [])
        if len(names) == len(titles) and (len(names) > 1 or "Source" not in settings):
            titles = [f"CH{name}" if name.isdigit() else name for name in names]
    times = [0] if _TIME.fullmatch(header[0]) else []
    columns = read_columns(path, lines[start:], start, delimiter, [*times, *places])
    interval = "".join(settings.get("Sample Interval", [])[:1]).partition(" ")[0]
    step = number_in(re.sub(".*:", "", interval))
    timing = _timing(path, step, columns.pop(0) if times else np.zeros(0))
    return Loaded(columns, titles, stated if len(stated) == len(titles) else [], *timing)


def _timing(
    path: Path, stated: float, times: NDArray, seconds: float = 1
) -> tuple[float | None, list[Break]]:
    """The rate, and the rows on which the times start again with a new capture."""
    if times.dtype == object:
        times = np.zeros(0)
    starts = (np.flatnonzero(times[1:] < times[:-1]) + 1).tolist()
    breaks = [Break(row, f"#{k}") for k, row in enumerate([0, *starts], 1)] if starts else []
    return _rate(path, stated, times[: min(starts, default=None)] * seconds), breaks


def _rate(path: Path, stated: float, times: NDArray) -> float | None:
    """The rate by the stated step, unless the times show that only some samples were saved."""
    if len(times) < 2 or times[-1] <= times[0]:
        return rate_for(path, stated) if stated > 0 else None
    step = (float(times[-1]) - float(times[0])) / (len(times) - 1)
    is_rounded = bool((times[1:] == times[:-1]).any()) and stated > 0
    fits = abs(step - stated) <= RATE_TOLERANCE * step
    return rate_for(path, stated if fits or is_rounded else step)


def _unit(text: str) -> str:
    return units.plain(text) if units.is_known(text) else text
