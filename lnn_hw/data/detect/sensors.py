"""Finds the files that hold the sensors of one recording, as phones' loggers write them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise

from lnn_hw.data import cells, names, resampling, wav
from lnn_hw.data.detect.findings import Findings
from lnn_hw.data.detect.glance import Glance, glance_at
from lnn_hw.data.folders import Recording, stem_of
from lnn_hw.data.group_words import words_in
from lnn_hw.data.names import PLACES, SENSORS
from lnn_hw.data.stamps import LEAST_STAMPS, epoch_unit
from lnn_hw.errors import LnnError
from lnn_hw.rules.limits import MAX_NAME
from lnn_hw.rules.source import listing, shown

MOST_SENSORS = 32
# A sensor that is so many times slower than the fastest is joined only if the user names it.
SLOW_RATIO = 20
_SENSOR_TITLE = re.compile(r"(sensor )?type|(sensor|imu|node) (id|name|no|number)")
# MetaWear's logger writes each sensor's own rate after its name.
_WITH_SETTINGS = re.compile(rf"(?:{SENSORS.pattern})(?:[_ -][\d.]+ ?Hz)?", re.IGNORECASE)
_EXPORT_NOTES = re.compile(r"(^|/)meta/(device|time)\.csv$", re.IGNORECASE)


def find(findings: Findings) -> None:
    """Declares the sensors whose files are joined."""
    recordings = [
        recording for recording in findings.recordings() if not wav.is_sound(recording.path)
    ]
    if (named := findings.choices.join) is not None:
        _take_option(findings, [name for name in named if name])
    elif recordings and (
        sensors := _by_whole_names(findings, recordings) or _by_words(findings, recordings)
    ):
        findings.settle(sensors=tuple(sensors))


def check_rows(place: str, title: str, column: Sequence[str]) -> None:
    """Refuses a stream in which a column shows that each row is from one of several sensors."""
    texts = [text for text in dict.fromkeys(map(str.strip, column)) if text]
    if not 1 < len(texts) <= MOST_SENSORS:
        return
    words = " ".join(words_in(title))
    is_titled = _SENSOR_TITLE.fullmatch(words) or (
        words == "sensor" and not any(map(cells.is_number, texts))
    )
    take_turns = is_titled and 4 * sum(a != b for a, b in pairwise(column)) > len(column)
    if take_turns or all(map(SENSORS.search, texts)):
        raise LnnError(
            f"{place}: by its column {shown(title)}, each row is from one of the sensors "
            f"{listing(texts, 3)}. Save each sensor's rows in a file of that name, with their "
            "time stamps, and they will be joined."
        )


def _take_option(findings: Findings, named: list[str]) -> None:
    if not all(name.isprintable() and name.strip() and len(name) <= MAX_NAME for name in named):
        raise LnnError(f"--join: give each sensor's name in up to {MAX_NAME} characters.")
    findings.settle(sensors=tuple(dict.fromkeys(map(stem_of, named))))
    if named and not findings.recordings()[0].sensors:
        raise LnnError(f"--join: no file is named after {listing(named)}. Give the files' names.")


def _by_whole_names(findings: Findings, recordings: Sequence[Recording]) -> list[str]:
    """The sensors, if every session's folder has the same few files."""
    sessions: dict[str, dict[str, Recording]] = {}
    for recording in (
        recording for recording in recordings if not _EXPORT_NOTES.search(recording.name)
    ):
        folder, _, stem = stem_of(recording.name).rpartition("/")
        sessions.setdefault(folder, {})[stem] = recording
    first = next(iter(sessions.values()), {})
    counts = Counter(stem for session in sessions.values() for stem in session)
    shared = [stem for stem in first if counts[stem] == len(sessions) and stem.isprintable()]
    if not shared or len(counts) > MOST_SENSORS:
        return []
    sensor_stems = [stem for stem in counts if SENSORS.fullmatch(stem)]
    is_export = sum(map(len, sessions.values())) < len(recordings) or bool(
        sensor_stems and "Metadata" in counts
    )
    is_named = len(sensor_stems) > 1 or {stem.lower() for stem in counts} == {"x", "y", "z"}
    if not (is_export or is_named) and (len(shared) < len(counts) or len(shared) < 2):
        return []
    glances = {}
    for stem in shared:
        with suppress(LnnError):
            glances[stem] = glance_at(first[stem].path, findings.wanted(first[stem].path))
    if not (is_export or is_named or _differ(glances, len(sessions))):
        _ask_if_simultaneous(findings, glances)
        return []
    sensors = _usable(glances)
    readings = [stem for stem in counts if stem not in shared or stem in _with_readings(glances)]
    if sensors and (others := [stem for stem in readings if stem not in sensors]):
        findings.notes.append(
            f"Not joined, since they are slow, lack time stamps or are missing from some "
            f"recordings: {listing(others)}. To choose, give --join for each sensor."
        )
    return sensors


def _differ(glances: dict[str, Glance], sessions: int) -> bool:
    """Whether files have stamps and no channel in common, and so cannot be takes of one kind."""
    channels = [title for glance in glances.values() for title in glance.channels]
    timed = sum(glance.stamps is not None for glance in glances.values()) > 1
    return timed and len(set(map(cells.folded, channels))) == len(channels)


def _ask_if_simultaneous(findings: Findings, glances: dict[str, Glance]) -> None:
    """Asks whether files with the same columns are takes, or sensors in different places."""
    spans = [
        (glance.stamps[0], glance.stamps[-1])
        for glance in glances.values()
        if glance.stamps is not None and epoch_unit(glance.stamps)
    ]
    overlap = len(spans) > 1 and max(start for start, _ in spans) < min(end for _, end in spans)
    is_numbered = all(stem[-1:].isdigit() for stem in glances)
    if len(glances) > 1 and (all(map(PLACES.search, glances)) or (overlap and not is_numbered)):
        raise join_question(findings, _paired(findings.recordings(), PLACES) or glances)


def join_question(findings: Findings, sensors: Collection[str]) -> LnnError:
    """Returns the error that asks whether some files are the sensors of one recording."""
    options = " ".join(f'--join "{name}"' for name in sensors)
    return LnnError(
        f"{findings.path}: the files {listing(sensors)} may have been recorded at the same "
        f'time. If they are the sensors of one recording, give {options}. If not, --join "".'
    )


def _with_readings(glances: dict[str, Glance]) -> dict[str, Glance]:
    return {
        k: glance
        for k, glance in glances.items()
        if glance.count >= LEAST_STAMPS and glance.channels
    }


def _usable(glances: dict[str, Glance]) -> list[str]:
    """The files that hold readings, and that are not far slower than the fastest."""
    filled = _with_readings(glances)
    steps = {
        stem: resampling.usual_step(glance.stamps) * (glance.unit_seconds or 1)
        for stem, glance in filled.items()
        if glance.stamps is not None
    }
    if not steps:
        return list(filled)
    return [stem for stem, step in steps.items() if step <= SLOW_RATIO * min(steps.values())]


def _by_words(findings: Findings, recordings: Sequence[Recording]) -> list[str]:
    """The sensors, if such words as `acc` and `gyro` are in the paths of most files."""
    words = [
        hits[-1].lower() for file in recordings if (hits := SENSORS.findall(stem_of(file.name)))
    ]
    if len(set(words)) < 2 or 2 * len(words) <= len(recordings):
        if places := _paired(recordings, PLACES):
            raise join_question(findings, places)
        return []
    if sensors := _paired(recordings, SENSORS) or _paired(recordings, _WITH_SETTINGS):
        return sensors
    raise LnnError(
        f"{findings.path}: its files are named after the sensors {listing(sorted(set(words)))}, "
        "and nothing shows which belong together. Rename them so that the files of one recording "
        'differ only in that word. If each is a whole recording, give --join "".'
    )


def _paired(recordings: Sequence[Recording], pattern: re.Pattern[str]) -> list[str]:
    """The matches of a pattern, if the paths of most files differ only in those."""
    sessions: dict[str, set[str]] = {}
    for recording in recordings:
        if words := pattern.findall(stem_of(recording.name)):
            key = names.word_pattern((words[-1].lower(),)).sub(names.ANY_SENSOR, recording.name)
            sessions.setdefault(key, set()).add(words[-1])
    several = [words for words in sessions.values() if len(words) > 1]
    if 2 * sum(map(len, several)) <= len(recordings):
        return []
    return sorted({word.lower(): word for words in several for word in words}.values())
