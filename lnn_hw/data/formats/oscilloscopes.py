"""Oscilloscopes' tables, which state their rate and units above or beside the readings."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.formats.delimited import cells_of, number_in, read_columns, text_lines
from lnn_hw.data.formats.loaded import Loaded, rate_for
from lnn_hw.data.rates import RATE_TOLERANCE
from lnn_hw.errors import LnnError
from lnn_hw.rules import units

HEADER_LINES = 100
_NUMBER = r"[+-]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?"
_RIGOL = re.compile(r'[^\n]*[,;\t]"?Start"?[,;\t]"?Increment\b|[^\n]*\btInc ?=')
_BESIDE = re.compile(r'"?Record Length"?([,;\t])[^\n]*?\1[^\n]*?\1 *[+-]?\d[^\n]*?\1 *[+-]?\d')
_ABOVE = re.compile(r'^"?(?:Sample Interval|Record Length|[Ss]econd)"?[,;\t]', re.MULTILINE)
_TIME = re.compile(r"(time|second|x|x-axis)( ?\(s\))?", re.IGNORECASE)


def loader_for(head: str) -> Callable[[Path], Loaded] | None:
    """The reader for a file that starts with some text, if an oscilloscope wrote it."""
    if _RIGOL.match(head):
        return _with_increment
    if _BESIDE.match(head):
        return _settings_beside
    if found := _ABOVE.search(head):
        # In an ordinary table, `second` may be the title of the first column.
        is_units = re.search(r"(?i)\b(volts?|value|amp(ere)?s?)\b", head[found.end() :][:40])
        return _settings_above if is_units or "econd" not in found[0] else None
    return None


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
        # These models write a channel's unit straight after its name, as in CH1V.
        named = [re.fullmatch(r"(CH\d)\(?([AVW])\)?|(.*)", title) for title in header]
        header = [found[1] or found[0] for found in named if found]
        stated = [found[2] or "" for found in named if found]
    places = [k for k in range(count) if header[k] and not _TIME.fullmatch(header[k])]
    columns = read_columns(path, lines[before:], before, delimiter, places)
    titles = [header[k] for k in places]
    return Loaded(columns, titles, [_unit(stated[k]) for k in places], rate_for(path, step))


def _settings_beside(path: Path) -> Loaded:
    """Tektronix's older tables: each channel has three columns of settings, a time and a value."""
    lines, delimiter, rows = _read(path)
    starts = [k for k, cell in enumerate(rows[0]) if cell == "Record Length"]
    settings = [{row[k]: row[k + 1] for row in rows if len(row) > k + 1} for k in starts]
    places = [k + offset for k in starts for offset in (3, 4)]
    columns = read_columns(path, lines, 0, delimiter, places)
    titles = [each.get("Source") or f"CH{k}" for k, each in enumerate(settings, 1)]
    stated = [_unit(each.get("Vertical Units", "")) for each in settings]
    step = number_in(settings[0].get("Sample Interval", ""))
    return Loaded(columns[1::2], titles, stated, _rate(path, step, columns[0]))


def _settings_above(path: Path) -> Loaded:
    """The tables of Siglent, Keysight and Tektronix: settings, then titles, then the readings."""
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
    rate = _rate(path, step, columns.pop(0) if times else np.zeros(0))
    return Loaded(columns, titles, stated if len(stated) == len(titles) else [], rate)


def _rate(path: Path, stated: float, times: NDArray) -> float | None:
    """The rate by the stated step, unless the times show that only some samples were saved."""
    if times.dtype == object or len(times) < 2 or times[-1] <= times[0]:
        return rate_for(path, stated) if stated > 0 else None
    step = (float(times[-1]) - float(times[0])) / (len(times) - 1)
    is_rounded = bool((times[1:] == times[:-1]).any()) and stated > 0
    fits = abs(step - stated) <= RATE_TOLERANCE * step
    return rate_for(path, stated if fits or is_rounded else step)


def _unit(text: str) -> str:
    return units.plain(text) if units.is_known(text) else text
