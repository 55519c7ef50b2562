"""The recordings in a folder, and what they must have in common."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np

from lnn_hw.data import cells
from lnn_hw.data.layout import Layout
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.source import listing

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".lvm", ".xlsx", ".xlsm", ".wav")
MAX_FILES, MAX_DEPTH = 100_000, 8
# Time steps that differ by more than this factor are different rates, and not jitter.
RATE_TOLERANCE = 1.2
_HIDDEN = re.compile(r"\.|~\$|__MACOSX$")
_PROSE = re.compile(r"(readme|licen[cs]e|notes)\.txt", re.IGNORECASE)
_TIME = re.compile(
    r"(t(?=$| ?\W?[mu]?s\b)|time|time ?stamp|date ?time|elapsed|seconds|millis|micros|x value)\b.*"
)


@dataclass(frozen=True)
class Recording:
    """`name` is its path within the folder, and `label` the first subfolder on that, if any."""

    path: Path
    name: str = ""
    label: str = ""


def recordings(path: Path, quiet: bool = False) -> list[Recording]:
    """A file, or those of a folder with their numbers in order: 2.csv comes before 10.csv."""
    if not path.is_dir():
        return [Recording(path)]
    files = list(islice(_walk(path, MAX_DEPTH), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise LnnError(f"{path}: it holds over {MAX_FILES:,} files and folders. Use fewer.")
    found, others = [], []
    for file in (file for file in files if not file.is_dir()):
        parts = file.relative_to(path).parts
        if file.suffix.lower() in SUFFIXES and not _PROSE.fullmatch(file.name) and file.is_file():
            found.append(Recording(file, "/".join(parts), parts[0] if len(parts) > 1 else ""))
        else:
            others.append("/".join(parts))
    if not found:
        raise LnnError(f"{path}: the folder has no recordings. Add {', '.join(SUFFIXES)} files.")
    if others and not quiet:
        say(
            f"{path}: skipped files that are no recordings ({len(others):,}): {listing(others, 3)}."
        )
    return found


def subfolders(found: list[Recording]) -> list[str]:
    """The names of the first subfolders in which some recordings lie."""
    return list(dict.fromkeys(each.label for each in found if each.label))


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    if not depth:
        raise LnnError(f"{folder}: folders are nested over {MAX_DEPTH} deep. Remove some levels.")
    for path in sorted(folder.iterdir(), key=_natural):
        if not _HIDDEN.match(path.name):
            yield path
            yield from _walk(path, depth - 1) if path.is_dir() else ()


def _natural(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name) + path.name


class Likeness:
    """Refuses a recording whose rate or columns differ from those declared, or from the first's."""

    def __init__(self, rate: float | None) -> None:
        self.rate = (rate, "the rate declared") if rate else None
        self.columns: tuple[set[str], Path] | None = None
        self.steps: tuple[list[float], Path] | None = None

    def check_rate(self, path: Path, rate: int) -> None:
        expected, source = self.rate = self.rate or (rate, f"that of {path}")
        # A .wav file's rate is a whole number.
        if abs(rate - expected) >= 1:
            raise LnnError(
                f"{path}: it has {rate:,} samples a second, and {source} is {expected:,g}. "
                "Resample it, or leave it out."
            )

    def check_columns(self, path: Path, header: tuple[str, ...]) -> None:
        names = {cells.folded(name) for name in header} - {""}
        expected, source = self.columns = self.columns or (names, path)
        if names != expected:
            differences = (("lacks", expected - names), ("has", names - expected))
            cause = " and ".join(f"{verb} {listing(sorted(n))}" for verb, n in differences if n)
            raise LnnError(
                f"{path}: its columns are not those of {source}: it {cause}. "
                "Give all the recordings the same columns."
            )

    def check_times(self, path: Path, layout: Layout) -> None:
        if not (steps := _time_steps(layout)):
            return
        expected, source = self.steps = self.steps or (steps, path)
        if max(steps[0], expected[0]) > RATE_TOLERANCE * min(steps[-1], expected[-1]):
            raise LnnError(
                f"{path}: it has another rate: its times rise by {steps[1]:g} a row, and those of "
                f"{source} by {expected[1]:g}. Resample it, or leave it out."
            )


def is_time(title: str) -> bool:
    return bool(_TIME.fullmatch(cells.folded(title).replace("_", " ")))


def _time_steps(layout: Layout) -> list[float]:
    """A short, the usual and a long step of a table's time column. Stamps jitter, and have gaps."""
    for k, title in enumerate(layout.header):
        if is_time(title):
            with suppress(ValueError, IndexError):
                steps = np.diff([_seconds(row[k].strip()) for _, row in layout.sample[:100]])
                if len(steps) >= 10 and steps.min() >= 0 and steps.any():
                    return np.sort(steps)[[len(steps) // 10, len(steps) // 2, -1]].tolist()
    return []


def _seconds(text: str) -> float:
    if ":" not in text:
        return float(text.replace(",", "."))
    moment = datetime.fromisoformat(text if text[2] != ":" else f"2000-01-01 {text}")
    return (moment.replace(tzinfo=None) - datetime(2000, 1, 1)).total_seconds()
