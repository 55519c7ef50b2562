"""The statements that say how recordings are arranged in folders and files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling, timing, units
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.source import SourceText, shown
from lnn_hw.rules.syntax import SyntaxNode, name_of, place

# How each of these statements starts.
OPENINGS = (
    "read files",
    "join files",
    "train on",
    "test on",
    "labels from",
    "labels matching",
    "lines hold",
    "split at",
)
MAX_DEPTH, MAX_PART = 8, 32
# What the errors call each kind of line. A rule file may have one line of each name.
_NAMES = {
    "read_files": "read files",
    "join_files": "join files",
    "train_on": "train on",
    "test_on": "test on",
    "label_folder": "labels from",
    "label_name": "labels from",
    "label_list": "labels from",
    "label_pattern": "labels from",
    "line_clips": "lines hold",
    "line_channels": "lines hold",
    "empty_lines": "split at empty lines",
    "gaps": "split at gaps",
    "resample": "resample",
}


@dataclass(frozen=True)
class LabelSource:
    """The place where each recording's label is written, if not in the recording itself.

    Attributes:
        kind: In the name of a folder, in the file's name, in a file that lists the labels, or
            wherever a pattern matches the path.
        number: The folder's level, or the part of the name. Both count from 1, and part 0 is the
            whole name without the number of its take.
        text: The name of the list, or the pattern.
        column: The list's column of labels, if it is a table.
    """

    kind: Literal["folder", "name", "list", "pattern"]
    number: int = 0
    text: str = ""
    column: str = ""

    def __str__(self) -> str:
        if self.kind == "folder":
            return f"labels from folder {self.number}"
        if self.kind == "name":
            return "labels from file name" + (f" part {self.number}" if self.number else "")
        if self.kind == "pattern":
            return f"labels matching {quoted_pattern(self.text)}"
        if "\n" in self.text or "\r" in self.text:
            raise LnnError(f"The name {self.text!r} holds a line break. Rename the list of labels.")
        column = f" column {spelling.quoted(self.column)}" if self.column else ""
        return f"labels from {spelling.quoted(self.text)}{column}"


@dataclass(frozen=True)
class LineClips:
    """A table in which each line is one clip, with its samples one after another.

    Attributes:
        channels: How many cells make one sample.
        skipped: How many cells before the first sample are neither samples nor the label.
        label: Which cell of the line is its label, if one is.
        in_blocks: Whether each channel has all its samples in a row. Otherwise they take turns.
    """

    channels: int = 1
    skipped: int = 0
    label: Literal["", "first", "last"] = ""
    in_blocks: bool = False

    def __str__(self) -> str:
        line = f"lines hold clips of {self.channels} channel{'s' if self.channels > 1 else ''}"
        if self.in_blocks:
            line += " in blocks"
        if self.skipped:
            line += f", skip {self.skipped}"
        return f"{line}, label {self.label}" if self.label else line


@dataclass(frozen=True)
class Arrangement:
    """The way in which recordings lie in folders and files.

    By default, each file is one recording, each line is one sample, and the first subfolder is the
    label.

    Attributes:
        suffixes: The kinds of file that are recordings, where a folder holds several kinds.
        sensors: The names of the files that together are one recording.
        training: The names of the folders or files that are for training.
        testing: The names of those that are held back for the test.
        labels: Where the labels are written.
        line_clips: How each line holds a clip, if it does.
        line_channels: Whether each line holds one channel.
        empty_lines: Whether an empty line starts a new recording.
        longest_gap: The seconds between two time stamps beyond which a new recording starts.
        resampled_to: The samples a second to which every recording is resampled.
    """

    suffixes: tuple[str, ...] = ()
    sensors: tuple[str, ...] = ()
    training: tuple[str, ...] = ()
    testing: tuple[str, ...] = ()
    labels: LabelSource | None = None
    line_clips: LineClips | None = None
    line_channels: bool = False
    empty_lines: bool = False
    longest_gap: Fraction | None = None
    resampled_to: Fraction | None = None

    @property
    def follows_stamps(self) -> bool:
        """Whether time stamps decide which samples a recording has."""
        return bool(self.sensors or self.longest_gap or self.resampled_to)

    @property
    def splits_files(self) -> bool:
        """Whether one file may hold several recordings."""
        return bool(self.line_clips or self.empty_lines or self.follows_stamps)

    def lines(self) -> Iterator[str]:
        """The statements, as a rule file has them."""
        lists = self.suffixes, self.sensors, self.training, self.testing
        for opening, names in zip(OPENINGS, lists, strict=False):
            if names:
                yield f"{opening} {' | '.join(map(spelling.label, names))}"
        yield from (str(setting) for setting in (self.labels, self.line_clips) if setting)
        if self.line_channels:
            yield "lines hold channels"
        if self.empty_lines:
            yield "split at empty lines"
        if self.longest_gap:
            yield f"split at gaps over {spelling.number(self.longest_gap)} s"
        if self.resampled_to:
            yield "resample"


def quoted_pattern(pattern: str) -> str:
    """A regular expression in quotes. A backslash is doubled only where it could escape."""
    return '"' + re.sub(r'"|\\(?=["\\]|$)', r"\\\g<0>", pattern) + '"'


def pattern_fault(pattern: str) -> str:
    """Says why a text is not a regular expression. It is empty if the text is one."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"{shown(pattern)} is not a regular expression ({error})"
    return ""


def read_arrangement(source: SourceText, lines: Sequence[SyntaxNode]) -> Arrangement:
    """The arrangement among the statements of a rule file."""
    arrangement, seen = Arrangement(), set[str]()
    for line in (line for line in lines if line.data in _NAMES):
        name, at = _NAMES[line.data], place(line.children[0])
        if name in seen:
            raise source.error(at, f"'{name}' is set twice. Keep one.")
        seen.add(name)
        if line.data != "resample":
            arrangement = replace(arrangement, **_settings(source, line.data, line.children[1:]))
        elif rate := next((timing.rate_of(source, x) for x in lines if x.data == "rate"), None):
            arrangement = replace(arrangement, resampled_to=rate)
        else:
            raise source.error(at, "this needs the sample rate. Add a line such as 'rate 100 Hz'.")
    return arrangement


def _settings(source: SourceText, kind: str, arguments: list[Any]) -> dict[str, Any]:
    """The attributes of an `Arrangement` that one statement sets."""

    def names() -> tuple[str, ...]:
        return tuple(dict.fromkeys(name_of(source, token) for token in arguments[0].children))

    def count(token: Any, what: str, least: int, most: int) -> int:
        return source.whole(place(token), token, what, least, most) if token else 0

    match kind:
        case "read_files":
            return {"suffixes": tuple(name.lower().lstrip("*.") for name in names())}
        case "join_files":
            return {"sensors": names()}
        case "train_on":
            return {"training": names()}
        case "test_on":
            return {"testing": names()}
        case "label_folder":
            return {"labels": LabelSource("folder", count(arguments[0], "a level", 1, MAX_DEPTH))}
        case "label_name":
            return {"labels": LabelSource("name", count(arguments[0], "a part", 1, MAX_PART))}
        case "label_list":
            name, column = (name_of(source, token) if token else "" for token in arguments)
            return {"labels": LabelSource("list", 0, name, column)}
        case "label_pattern":
            if fault := pattern_fault(pattern := name_of(source, arguments[0])):
                raise source.error(place(arguments[0]), f'{fault}. Write one such as "_([a-z]+)_".')
            return {"labels": LabelSource("pattern", 0, pattern)}
        case "line_clips":
            channels = count(arguments[0], "a number of channels", 1, MAX_FIELDS) or 1
            skipped = count(arguments[2], "a number of cells", 0, MAX_FIELDS)
            label: Any = str(arguments[3].children[0]) if arguments[3] else ""
            return {"line_clips": LineClips(channels, skipped, label, arguments[1] is not None)}
        case "line_channels":
            return {"line_channels": True}
        case "empty_lines":
            return {"empty_lines": True}
    number, unit = arguments
    seconds = source.number(place(number), number) * units.SECONDS.get(units.plain(unit), 0)
    if not seconds:
        raise source.error(place(number), "a gap is a time above zero. Write one such as 0.5 s.")
    return {"longest_gap": seconds}
