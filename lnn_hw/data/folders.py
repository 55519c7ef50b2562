"""The recordings in a folder, and what they must have in common."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lnn_hw.data import cells, sidecar, tracks
from lnn_hw.data.columns import split_unit
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules import units
from lnn_hw.rules.source import listing, shown

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".lvm", ".xlsx", ".xlsm", ".wav")
MAX_FILES, MAX_DEPTH = 100_000, 8
_HIDDEN = re.compile(r"\.|~\$|__MACOSX$")
_PROSE = re.compile(r"(readme|licen[cs]e|notes)\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class Recording:
    """`name` is its path within the folder, and `label` the first subfolder on that, if any.

    `track` is the label track that lies beside it.
    """

    path: Path
    name: str = ""
    label: str = ""
    track: Path | None = None


def recordings(path: Path, quiet: bool = False) -> list[Recording]:
    """A file, or those of a folder with their numbers in order: 2.csv comes before 10.csv."""
    if not path.is_dir():
        return [Recording(path, track=_track_of(path))]
    files = list(islice(_walk(path, MAX_DEPTH), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise LnnError(f"{path}: it holds over {MAX_FILES:,} files and folders. Use fewer.")
    found, others = [], []
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == tracks.SUFFIX}
    beside = {
        file: _track_of(file, texts[stem])
        for file in files
        if (stem := file.with_suffix("")) in texts
    }
    taken = set(beside.values())
    for file in (file for file in files if not file.is_dir() and file not in taken):
        parts = file.relative_to(path).parts
        if file.suffix.lower() in SUFFIXES and not _PROSE.fullmatch(file.name) and file.is_file():
            label = parts[0] if len(parts) > 1 else ""
            found.append(Recording(file, "/".join(parts), label, beside.get(file)))
        elif file.name != sidecar.NAME:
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


def _track_of(path: Path, text: Path | None = None) -> Path | None:
    """The `text` file that has a recording's name, if it is a label track."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES or suffix == tracks.SUFFIX:
        return None
    text = text or path.with_suffix(tracks.SUFFIX)
    return text if text.is_file() and (suffix == ".wav" or tracks.is_track(text)) else None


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
    """Refuses a recording whose columns differ from the first's, or their units if those count."""

    def __init__(self) -> None:
        self.columns: tuple[set[str], Path] | None = None
        self.units: dict[str, tuple[str, Path]] = {}

    def check_columns(self, path: Path, header: tuple[str, ...]) -> None:
        names = {cells.folded(split_unit(name)[0]) for name in header} - {""}
        expected, source = self.columns = self.columns or (names, path)
        if names != expected:
            differences = (("lacks", expected - names), ("has", names - expected))
            cause = " and ".join(f"{verb} {listing(sorted(n))}" for verb, n in differences if n)
            raise LnnError(
                f"{path}: its columns are not those of {source}: it {cause}. "
                "Give all the recordings the same columns."
            )

    def check_unit(self, path: Path, title: str, unit: str) -> None:
        """For a column that the rules give no unit to which it could be converted."""
        if not unit:
            return
        expected, source = self.units.setdefault(title, (unit, path))
        if units.conversion(unit, expected) != (1, 0):
            raise LnnError(
                f"{path}: its column {shown(title)} is in {shown(unit)}, and that of {source} is "
                f"in {shown(expected)}. Convert it, or declare the input's unit in the rules."
            )
