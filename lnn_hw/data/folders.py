"""The structure of a folder: its recordings, their labels, and which are for the test.

No recording is read here, and nothing is guessed. `detect` works out the arrangement for a draft.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from lnn_hw.data import formats, label_lists, names, sidecar, tracks, wav
from lnn_hw.data.formats.arrays import labels_beside
from lnn_hw.data.label_lists import Span
from lnn_hw.data.limits import MAX_FILES
from lnn_hw.errors import LnnError
from lnn_hw.progress import say
from lnn_hw.rules.arrangement import MAX_DEPTH, Arrangement, LabelSource
from lnn_hw.rules.source import listing, shown

# Where a folder holds files of these kinds and the rules name none, no others are recordings.
USUAL_SUFFIXES = ("csv", "tsv", "txt", "dat", "log", "lvm", "xlsx", "xlsm", "wav")
SUFFIXES = (*USUAL_SUFFIXES, "flac", *formats.LOADERS)
FIRST_FOLDER = LabelSource("folder", 1)
_HIDDEN = re.compile(r"\.|~\$|__MACOSX$")
_PROSE = re.compile(r"(.*/)?(readme|licen[cs]e|notes)\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class Recording:
    """One file of a folder, or the files of several sensors that recorded together.

    Attributes:
        path: The file, or the first of them.
        name: Its path within the folder. It is empty for a file that was named alone.
        key: That path without the folder or the word that names its part of the split.
        label: Its label, if its path or a list gives one.
        track: The label track that lies beside it.
        sensors: The name and the file of each sensor, if it is joined from several.
        is_test: Whether it is held back for the test.
        spans: The labels of its stretches, if a list gives it several.
    """

    path: Path
    name: str = ""
    key: str = ""
    label: str = ""
    track: Path | None = None
    sensors: tuple[tuple[str, Path], ...] = ()
    is_test: bool = False
    spans: tuple[Span, ...] = ()

    @property
    def place(self) -> str:
        """Its name in messages. A joined recording has `*` in place of each sensor's name."""
        if len(self.sensors) < 2:
            return str(self.path)
        return str(self.path.parents[self.name.count("/")] / self.name)


class Listing:
    """The files under a folder, by their paths within it, in the order of their numbers."""

    def __init__(self, root: Path) -> None:
        self.root = root
        entries = list(islice(_walk(os.fspath(root), "", MAX_DEPTH), MAX_FILES + 1))
        if len(entries) > MAX_FILES:
            raise LnnError(f"{root}: it holds over {MAX_FILES:,} files and folders. Use fewer.")
        files = [name for name, is_file in entries if is_file]
        texts = {stem_of(name): name for name in files if suffix_of(name) == "txt"}
        self.tracks = {
            name: root / texts[stem]
            for name in files
            if (stem := stem_of(name)) in texts and _is_track(root / name, root / texts[stem])
        }
        taken = {texts[stem_of(name)] for name in self.tracks}
        labels = (labels_beside(root / name) for name in files if suffix_of(name) == "npy")
        taken |= {path.relative_to(root).as_posix() for path in labels if path}
        self.files = [name for name in files if name not in taken]

    def readable(self, suffixes: Sequence[str] = SUFFIXES) -> list[str]:
        """The files of some kinds that may hold recordings."""
        return [
            name
            for name in self.files
            if (suffix := suffix_of(name)) in suffixes and not _PROSE.fullmatch(name)
            if suffix not in formats.SHARED_SUFFIXES or formats.holds_samples(self.root / name)
        ]

    def recordings(self, arrangement: Arrangement) -> list[Recording]:
        source = arrangement.labels or FIRST_FOLDER
        listed = {name for name in self.files if label_lists.is_list(name, source)}
        kinds = arrangement.suffixes, USUAL_SUFFIXES, SUFFIXES
        candidates = (
            [name for name in self.readable(suffixes) if name not in listed] for suffixes in kinds
        )
        if not (files := next(filter(None, candidates), None)):
            remedy = f"Add files of one of these kinds: {', '.join(SUFFIXES)}."
            if any(suffix_of(name) == "zip" for name in self.files):
                remedy = "Unpack its .zip files, each into a folder of its own."
            raise LnnError(f"{self.root}: the folder has no recordings. {remedy}")
        unlabelled = [
            Recording(self.root / name, name, name, track=self.tracks.get(name)) for name in files
        ]
        if arrangement.sensors:
            unlabelled = _joined(self.root, unlabelled, arrangement.sensors)
        if arrangement.training or arrangement.testing:
            unlabelled = _split(unlabelled, arrangement)
        if source.kind == "list":
            entries = label_lists.read(self.root, sorted(listed), source, files)
            return [_listed(file, entries, bool(arrangement.testing)) for file in unlabelled]
        return [replace(file, label=label_of(file.key, source)) for file in unlabelled]

    def say_skipped(self, members: Sequence[Recording], arrangement: Arrangement) -> None:
        """Tells the user which files belong to none of the recordings."""
        used = {file.name for file in members}
        joined = (path for file in members for _, path in file.sensors)
        used |= {path.relative_to(self.root).as_posix() for path in joined}
        source = arrangement.labels or FIRST_FOLDER
        others = [
            name
            for name in self.files
            if name not in used and not name.endswith(sidecar.NAME)
            if not label_lists.is_list(name, source)
        ]
        if others:
            say(
                f"{self.root}: skipped files that are no recordings ({len(others):,}): "
                f"{listing(others, 3)}."
            )


def recordings(
    path: Path, arrangement: Arrangement | None = None, quiet: bool = False
) -> list[Recording]:
    """The recordings of a folder, or the one of a file."""
    arrangement = arrangement or Arrangement()
    if not path.is_dir():
        return [_alone(path, arrangement)]
    files = Listing(path)
    members = files.recordings(arrangement)
    if not quiet:
        files.say_skipped(members, arrangement)
    return members


def part_of_split(members: Sequence[Recording], is_test: bool) -> list[Recording]:
    """The recordings for the test, or those for training. If there are none, all serve."""
    return [file for file in members if file.is_test == is_test] or list(members)


def in_label_order(members: Sequence[Recording]) -> list[Recording]:
    """Recordings in the order that a subfolder for each label would give them.

    Training depends on the order, and so gives the same model however the labels are written.
    """
    keys = {label: names.natural(label) for label in {file.label for file in members}}
    return sorted(members, key=lambda file: keys[file.label])


def labels_of(members: Sequence[Recording]) -> list[str]:
    """The different labels that some recordings have from their paths or from a list."""
    spans = (span.label for file in members for span in file.spans)
    return list(filter(None, dict.fromkeys([*(file.label for file in members), *spans])))


def label_of(key: str, source: LabelSource) -> str:
    """The label that a recording's path gives, which may be empty."""
    if source.kind == "pattern":
        match = re.search(source.text, key)
        if not match:
            return ""
        return (match[1] if match.re.groups else match[0]) or ""
    if source.kind == "folder":
        return "".join(key.split("/")[:-1][source.number - 1 : source.number])
    stem = file_stem(key)
    if source.number:
        return "".join(names.parts_of(stem)[source.number - 1 : source.number])
    return names.label_in(stem)


def file_stem(key: str) -> str:
    """Returns a file's name without its suffix, or its folder's if it only names a sensor."""
    *folders, stem = stem_of(key).split("/")
    return folders[-1] if folders and stem == names.ANY_SENSOR else stem


def suffix_of(name: str) -> str:
    return name[len(stem_of(name)) + 1 :].lower()


def stem_of(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and "/" not in suffix else name


def _alone(path: Path, arrangement: Arrangement) -> Recording:
    text = path.with_suffix(tracks.SUFFIX) if path.name else path
    recording = Recording(path, track=text if _is_track(path, text) else None)
    source = arrangement.labels or FIRST_FOLDER
    if source.kind == "list":
        lists = [source.text] if (path.parent / source.text).is_file() else []
        entries = label_lists.read(path.parent, lists, source, [path.name])
        return replace(_listed(replace(recording, name=path.name), entries, False), name="")
    key, _ = names.without_split(path.name, (*arrangement.training, *arrangement.testing), True)
    return replace(recording, label=label_of(key, source))


def _listed(
    recording: Recording, entries: dict[str, label_lists.LabelListEntry], split: bool
) -> Recording:
    if not (entry := entries.get(recording.name)):
        return recording
    is_test = recording.is_test or (split and entry.is_test)
    return replace(recording, label=entry.label, spans=entry.spans, is_test=is_test)


def _split(members: list[Recording], arrangement: Arrangement) -> list[Recording]:
    """Marks the recordings for the test, and takes the split's word out of their keys.

    Files' names tell the split only if no folder does, and if each name does.
    """
    words, testing = (*arrangement.training, *arrangement.testing), arrangement.testing
    marked = [names.without_split(file.key, words, False) for file in members]
    if not any(word for _, word in marked):
        by_file = [names.without_split(file.key, words, True) for file in members]
        marked = by_file if all(word for _, word in by_file) else marked
    return [
        replace(file, key=key, is_test=word in map(str.lower, testing))
        for file, (key, word) in zip(members, marked, strict=True)
    ]


def _joined(root: Path, files: list[Recording], sensors: tuple[str, ...]) -> list[Recording]:
    """The files whose paths differ only in a sensor's name, as one recording each.

    If no file is named after a sensor, each holds all the sensors, as `record` writes them.
    """
    spelled = {sensor.lower(): sensor for sensor in sensors}
    sessions: dict[str, dict[str, Recording]] = {}
    stems = {file.name: stem_of(file.name).rpartition("/") for file in files}
    # Beside `Gyroscope.csv`, the file `Gyroscope uncalibrated.csv` is another sensor's.
    exact = {folder for folder, _, stem in stems.values() if stem.lower() in spelled}
    for file in files:
        folder, _, stem = stems[file.name]
        matches = list(names.word_pattern(sensors).finditer(stem_of(file.name)))
        if matches and (folder not in exact or stem.lower() in spelled):
            sensor = matches[-1][0].lower()
            name = names.word_pattern((sensor,)).sub(names.ANY_SENSOR, stem_of(file.name))
            name += f".{suffix_of(file.name)}"
            sessions.setdefault(name, {})[spelled.get(sensor, sensor)] = file
    joined = []
    for name, by_sensor in sessions.items():
        if missing := [sensor for sensor in sensors if sensor not in by_sensor]:
            raise LnnError(
                f"{root / name}: this recording has no file for {shown(missing[0])}. Add the file, "
                "or remove the recording, or take that name out of 'join files' in the rules."
            )
        paths = tuple((sensor, by_sensor[sensor].path) for sensor in sensors)
        track = next((file.track for file in by_sensor.values() if file.track), None)
        joined.append(Recording(paths[0][1], name, name, track=track, sensors=paths))
    return joined or files


def _is_track(recording: Path, text: Path) -> bool:
    """Whether a text file that has a recording's name is its label track."""
    suffix = suffix_of(recording.name)
    if suffix not in SUFFIXES or suffix == "txt" or not text.is_file():
        return False
    return wav.is_sound(recording) or tracks.is_track(text)


def _walk(folder: str, within: str, depth: int) -> Iterator[tuple[str, bool]]:
    """The path of each entry within the top folder, and whether it is a regular file."""
    if not depth:
        raise LnnError(f"{folder}: folders are nested over {MAX_DEPTH} deep. Remove some levels.")
    with os.scandir(folder) as scanned:
        entries = [e for e in islice(scanned, MAX_FILES + 1) if not _HIDDEN.match(e.name)]
    for entry in sorted(entries, key=lambda e: names.natural(e.name)):
        yield within + entry.name, entry.is_file()
        if entry.is_dir():
            yield from _walk(entry.path, f"{within}{entry.name}/", depth - 1)
