"""Asks about files that may be the sensors of one recording, under unfamiliar names.

`walk1_front.csv` and `walk1_back.csv` may be two sensors or two takes. This step runs once the
labels are known, since a word that gives the label names no sensor.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from lnn_hw.data import cells, resampling, tables, wav
from lnn_hw.data.detect.findings import Findings, spread
from lnn_hw.data.detect.glance import Glance, glance_at
from lnn_hw.data.detect.labels import Likelihood, PathLabelling
from lnn_hw.data.detect.sensors import MOST_SENSORS, join_question
from lnn_hw.data.folders import FIRST_FOLDER, Recording, stem_of
from lnn_hw.data.formats.loaded import LABEL
from lnn_hw.data.group_words import SPLITS
from lnn_hw.data.groups import group_of
from lnn_hw.data.names import ANY_SENSOR
from lnn_hw.errors import LnnError

# The files of so many takes are opened.
JUDGED_TAKES = 4
# Sensors that recorded together start and end within this share of the take's duration.
MOST_OFFSET = 0.1

_WORD = re.compile(r"[^\W\d_]+")
_POSITIONS = {"front", "back", "rear", "left", "right", "top", "bottom", "upper", "lower"}

# The files of one take, by the word in which their names differ.
Take = dict[str, Recording]


def ask(findings: Findings) -> None:
    """Stops `init` if every take has the same few files, which may be simultaneous."""
    if findings.choices.join is not None or findings.arrangement.sensors:
        return
    recordings = findings.training()
    if any(wav.is_sound(recording.path) for recording in recordings):
        return
    for takes in _repeated_patterns(recordings):
        if _may_name_sensors(findings, takes) and _may_be_simultaneous(findings, takes):
            raise join_question(findings, list(takes[0]))


def _repeated_patterns(recordings: Sequence[Recording]) -> Iterator[list[Take]]:
    """Yields each way to sort all files into numbered takes that have the same set of words."""
    count = len(_WORD.findall(stem_of(recordings[0].name).rpartition("/")[2]))
    # A label may have several words, so the word's place is counted from either end of the name.
    for place in range(-count, count):
        takes = _takes_by_word(recordings, place)
        repeats = len(takes) > 1 and all(take.keys() == takes[0].keys() for take in takes)
        if repeats and 1 < len(takes[0]) <= MOST_SENSORS:
            yield takes


def _takes_by_word(recordings: Sequence[Recording], place: int) -> list[Take]:
    """Groups the files whose paths differ only in the word at one place of their names.

    The list is empty if some name lacks that word, or some path has no number to count the takes.
    """
    takes: dict[str, Take] = {}
    for recording in recordings:
        path = stem_of(recording.name)
        words = list(_WORD.finditer(path, path.rfind("/") + 1))
        if not -len(words) <= place < len(words) or not re.search(r"\d", path):
            return []
        word = words[place]
        pattern = path[: word.start()] + ANY_SENSOR + path[word.end() :]
        takes.setdefault(pattern, {})[word[0].lower()] = recording
    return list(takes.values())


def _may_name_sensors(findings: Findings, takes: list[Take]) -> bool:
    """Whether nothing shows the words to be labels, persons, settings or parts of the split."""
    choices, first = findings.choices, takes[0]
    if any(len({file.label for file in take.values()}) > 1 for take in takes):
        labels = {file.label for take in takes for file in take.values()}
        source = findings.arrangement.labels or FIRST_FOLDER
        # Labels such as `walk_front` and `sit_back` may only have been guessed from whole names.
        if choices.labels or source.kind == "list" or len(labels) <= len(first):
            return False
    if choices.groups and len({group_of(choices.groups, file.key) for file in first.values()}) > 1:
        return False
    if first.keys() <= _POSITIONS:
        return True
    likelihood = PathLabelling(FIRST_FOLDER, list(first)).likelihood
    return likelihood is Likelihood.WORDS and not first.keys() & SPLITS


def _may_be_simultaneous(findings: Findings, takes: list[Take]) -> bool:
    """Whether the files of each take have equal columns and labels, and cover the same time.

    Clips of one fixed length with no time stamps always seem to, so they count only if the words
    name positions, such as `front` and `back`.
    """
    glances: list[Glance] = []
    for take in spread(takes, JUDGED_TAKES):
        try:
            files = [glance_at(file.path, findings.wanted(file.path)) for file in take.values()]
            labels = {_first_label(findings, file) for file in take.values()}
        except LnnError:
            return False  # The survey names the file's fault.
        if len(labels) > 1 or not all(_cover_the_same_time(files[0], file) for file in files):
            return False
        glances.append(files[0])
    is_timed = all(glance.stamps is not None for glance in glances)
    lengths_vary = len({glance.count for glance in glances}) > 1
    return is_timed or lengths_vary or takes[0].keys() <= _POSITIONS


def _first_label(findings: Findings, recording: Recording) -> str:
    """Returns the first cell of a file's column of labels, or "" if it has none."""
    with tables.opened(recording, findings.wanted(recording.place)) as table:
        titles = list(map(cells.folded, table.layout.header))
        if (title := cells.folded(findings.target or LABEL)) not in titles:
            return ""
        return "".join(row[titles.index(title)].strip() for _, row in islice(table.rows(), 1))


def _cover_the_same_time(first: Glance, second: Glance) -> bool:
    """Whether two files have equal channels, and stamps that start and end together.

    Files with no stamps must have equally many rows.
    """
    if not first.channels or first.channels != second.channels:
        return False
    if first.stamps is None or second.stamps is None:
        return first.count == second.count
    tolerance = max(MOST_OFFSET * np.ptp(first.stamps), resampling.usual_step(first.stamps))
    return bool(np.abs(first.stamps[[0, -1]] - second.stamps[[0, -1]]).max() <= tolerance)
