"""Files with a clip or a channel on each line, as NanoEdge and the UCR archive write them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells
from lnn_hw.data.formats.loaded import Loaded, of_clips
from lnn_hw.data.limits import check_bytes, check_readings
from lnn_hw.data.lines import COMMENT, Text, is_workbook, records, sheet, used
from lnn_hw.errors import LnnError
from lnn_hw.rules.arrangement import LineClips
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.source import shown

# A line's number and its cells, which are texts or numbers.
Line = tuple[int, Sequence[Any]]


def lines_of(path: Path, loaded: Loaded | None) -> Iterator[Line]:
    """The lines of a table that hold anything, with decimal points. A header is one of them."""
    if loaded:
        if loaded.header:
            yield 0, loaded.header
        kind = float if all(column.dtype.kind in "biuf" for column in loaded.columns) else object
        yield from enumerate(np.array(loaded.columns, kind).T, 1)
        return
    rows = sheet(path) if is_workbook(path) else _text_lines(path)
    yield from ((n, row[: used(row)]) for n, row in rows if used(row) and not COMMENT.match(row[0]))


def _text_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = Text(file, str(path))
        longest = max(text.sample, key=len, default="").strip()
        delimiter = next((mark for mark in "\t;,|" if mark in longest), " ")
        if (
            delimiter == ","
            and longest.count(" ") >= longest.count(",") - 1
            and ", " not in longest
        ):
            delimiter = " "  # The commas are decimal marks.
        lines: Iterable[str] = chain.from_iterable(iter(lambda: text.block(1 << 20), []))
        if delimiter != ",":
            lines = (line.replace(",", ".") for line in lines)
        yield from records(lines, delimiter)


def is_heading(line: Line) -> bool:
    """Whether a line is a title or a header. Some headers only number the columns."""
    row = [str(cell).strip() for cell in line[1][:64]]
    if 2 * sum(cells.is_number(cell) or cell.lower() == "nan" for cell in row) <= len(row):
        return True
    inner = row[1:-1]
    counts = len(inner) > 8 and inner in (
        [str(k + s) for k in range(len(inner))] for s in (0, 1, 2)
    )
    return counts and line[0] <= 1 and isinstance(line[1][0], str)


def from_lines(path: Path, lines: Iterable[Line], layout: LineClips) -> Loaded:
    """Loads a clip from each line.

    Clips may differ in length. Shorter ones may be filled up with NaN or with empty cells.
    """
    check_bytes(path)
    clips, tags, labels, count = [], [], [], 0
    for number, row in dropwhile(is_heading, lines):
        start, end = layout.skipped, len(row)
        if layout.label == "first":
            label, start = row[0], start + 1
        elif layout.label == "last":
            label, end = row[-1], end - 1
        if layout.label:
            labels.append(str(label).strip())
        values = _samples(f"{path}:{number}", row[start:end])
        if len(values) % layout.channels:
            raise LnnError(
                f"{path}:{number}: the line has {len(values):,} readings, which do not divide "
                f"among {layout.channels} channels. "
                "Complete it, or correct 'lines hold' in the rules."
            )
        check_readings(path, count := count + len(values))
        clips.append(values.reshape(-1, layout.channels, order="F" if layout.in_blocks else "C"))
        tags.append(f":{number}")
    return of_clips(path, clips, tags, labels)


def from_channels(path: Path, lines: Iterable[Line]) -> Loaded:
    """One recording, with a channel on each line."""
    check_bytes(path)
    channels = []
    for number, row in dropwhile(is_heading, lines):
        channels.append(_samples(f"{path}:{number}", row))
        if len(channels) > MAX_FIELDS or len(channels[-1]) != len(channels[0]):
            raise LnnError(
                f"{path}:{number}: this line does not fit those above as one more channel. Give "
                f"at most {MAX_FIELDS:,} lines of one length, or correct 'lines hold' in the rules."
            )
    return replace(of_clips(path, [np.array(channels).T] if channels else [], [""]), breaks=[])


def from_ts(path: Path) -> Loaded:
    """Loads the format of sktime and aeon, in which colons separate a line's channels and label."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((n, text) for n, line in enumerate(file, 1) if (text := line.strip()))
        settings = {}
        for _, text in lines:
            key, *values = text.lower().split()
            settings[key] = values[:1] == ["true"]
            if key == "@data":
                break
        if settings.get("@timestamps"):
            raise LnnError(f"{path}: its readings have time stamps. Save it without them.")
        is_labelled = settings.get("@classlabel") or settings.get("@targetlabel")
        clips, tags, labels, count = list[NDArray](), [], [], 0
        for number, text in (
            numbered for numbered in lines if not numbered[1].startswith(("#", "%"))
        ):
            fields = text.removesuffix(":").split(":")
            if is_labelled:
                labels.append(fields.pop().strip())
            channels = [_samples(f"{path}:{number}", part.split(",")) for part in fields]
            expected = clips[0].shape[1] if clips else min(len(channels), MAX_FIELDS)
            if len(set(map(len, channels))) != 1 or len(channels) != expected:
                raise LnnError(
                    f"{path}:{number}: this clip lacks a channel, or its channels differ in "
                    "length. Give every clip the same channels, each of that clip's length."
                )
            clips.append(np.array(channels).T)
            check_readings(path, count := count + clips[-1].size)
            tags.append(f":{number}")
    loaded = of_clips(path, clips, tags, labels)
    return replace(loaded, has_classes=False) if settings.get("@targetlabel") else loaded


def filled_length(row: Sequence[Any]) -> int:
    """The number of a line's cells, less any missing ones at its end."""
    end = len(row)
    while end and str(row[end - 1]).strip().lower() in cells.MISSING:
        end -= 1
    return end


def _samples(place: str, row: Sequence[Any]) -> NDArray[np.float64]:
    end = filled_length(row)
    values = numbers(row[:end])
    if not end:
        raise LnnError(f"{place}: the line has no readings. Remove it.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise LnnError(
            f"{place}: reading {bad[0] + 1:,} is {shown(str(row[bad[0]]).strip())}, which is not a "
            "number. Fill it in, or remove the line."
        )
    return values


def numbers(row: Sequence[Any]) -> NDArray[np.float64]:
    """Some cells as numbers, with NaN for each that is none."""
    try:
        return np.array(row, float)
    except (ValueError, TypeError):
        return np.array(list(map(_number, row)))


def _number(cell: Any) -> float:
    try:
        return float(str(cell).replace("\u2212", "-"))
    except (ValueError, TypeError):
        return math.nan
