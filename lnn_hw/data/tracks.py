"""Label tracks, as Audacity exports them: each line has a start and an end time, and a label."""

import codecs
import math
import re
from dataclasses import dataclass
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.rules.source import shown

SUFFIX = ".txt"
MAX_BYTES = 1 << 26
_TIME = r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?"
# Editors may turn the tabs into spaces. With tabs, a point may leave out its end.
_LINE = re.compile(rf"\s*({_TIME})\s+({_TIME})(?:\s+(.*))?|\s*({_TIME})\t()\t(.*)", re.ASCII)


@dataclass(frozen=True)
class TrackEntry:
    """One line of a track. A point has its `end` equal to its `start`, and `label` may be empty."""

    start: float
    end: float
    label: str
    line: int


def is_track(path: Path) -> bool:
    """Whether a text file beside a table is its track, and no table of its own."""
    with path.open("rb") as file:
        lines = [line for line in _decoded(file.read(1 << 12)).splitlines() if line.strip()]
    if not lines:
        return True
    if not (match := _LINE.fullmatch(lines[0])):
        return False
    readings = (match[3] or "").split()
    return len(readings) < 2 or not all(re.fullmatch(_TIME, cell) for cell in readings)


def read_track(path: Path) -> list[TrackEntry]:
    """The entries of a track in the order of time, with repeated lines taken once."""
    if path.stat().st_size > MAX_BYTES:
        raise LnnError(f"{path}: this is too long for a label track. Cut its recording in parts.")
    entries: dict[tuple[float, float, str], TrackEntry] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", _decoded(path.read_bytes())), 1):
        # A line that starts with a backslash gives the frequencies of the label above it.
        if line.strip() and not line.lstrip().startswith("\\"):
            entry = _entry(path, number, line)
            entries.setdefault((entry.start, entry.end, entry.label), entry)
    return [entries[key] for key in sorted(entries)]


def are_points(entries: list[TrackEntry]) -> bool:
    """Whether most entries are points, which can only mark events."""
    return 2 * sum(entry.start == entry.end for entry in entries) > len(entries)


def _entry(path: Path, number: int, line: str) -> TrackEntry:
    if not (match := _LINE.fullmatch(line)):
        raise LnnError(
            f"{path}:{number}: {shown(line.strip())} is no line of a label track. Give a start and "
            "an end in seconds and a label, separated by tabs. If the file is no track, rename it."
        )
    first, last, label = match.groups()[:3] if match[1] else match.groups()[3:]
    start, end = (float(text.replace(",", ".")) for text in (first, last or first))
    if not (math.isfinite(end - start) and start <= end):
        raise LnnError(
            f"{path}:{number}: this label starts at {start:g} s and ends at {end:g} s. "
            "Give its start and then its end, and not its length."
        )
    return TrackEntry(start, end, (label or "").strip(), number)


def _decoded(data: bytes) -> str:
    """Text in UTF-8 or UTF-16, or else in the code page that older Windows programs write."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
