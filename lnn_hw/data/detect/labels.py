"""Finds where the labels of a folder's recordings are written: in a list, folders or names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice

from lnn_hw.data import cells, folders, health, label_lists, names, stamps, tables, wav
from lnn_hw.data.columns import Wanted
from lnn_hw.data.detect.findings import Findings, spread
from lnn_hw.data.folders import FIRST_FOLDER, Listing, Recording, stem_of, suffix_of
from lnn_hw.data.formats.loaded import LABEL
from lnn_hw.data.group_words import GroupKind, are_settings, kind_of, words_in
from lnn_hw.errors import LnnError
from lnn_hw.rules.arrangement import MAX_DEPTH, MAX_PART, LabelSource, pattern_fault
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_LABELS, MAX_NAME
from lnn_hw.rules.source import listing, shown

# Beyond so many files that each have a name of their own, the names are no labels.
MOST_LONE_NAMES = 32
JUDGED_ROWS = 2000
_TABLES = ("csv", "tsv", "txt", "xlsx")
_LIST_NAME = re.compile(r"label|meta|annotation|index|manifest|class", re.IGNORECASE)
_LABEL_TITLE = re.compile(r"(labels?|class|category)( ?name)?")
_FAULTS = r"abnormal|anomal\w+|fault\w*|fail\w*|broken|bad|damaged|defect\w*|(un|im)balanced?"
# Words that are far more often labels than the names of persons or machines.
_LABEL_WORDS = re.compile(
    rf"{_FAULTS}|ok|good|normal|nominal|healthy|idle|rest|still|noise|silence|background|"
    r"walk\w*|running|jog\w*|sit(ting)?|stand(ing)?|jump\w*|fall\w*|lying|\w*stairs|"
    r"wave|punch|flex|circle|shake|tap|swipe|knock|clap|yes|no|zero|one|two|three"
)
_FIRST_NAMES = re.compile(
    "alice|bob|carol|dave|david|eve|ann|anna|ben|john|james|mary|maria|mike|tom|sarah?|emma|peter"
)
# The word before a number: in a file's name, in its folder's, or in the first folder's.
_BEFORE_NUMBERS = tuple(
    rf"([^/\d]*[^/\d _-])[ _-]*\d{rest}" for rest in ("[^/]*$", "[^/]*/[^/]*$", "")
)
_DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d")


class Likelihood(IntEnum):
    """What some names look like, from the most to the least likely to be labels."""

    LABELS = 0
    WORDS = 1
    NUMBERS = 2
    GROUPS = 3
    OCCASIONS = 4


@dataclass(frozen=True)
class PathLabelling:
    """One way to take the labels from the paths, and the label that each recording then has."""

    source: LabelSource
    labels: list[str]

    @property
    def distinct(self) -> list[str]:
        return list(dict.fromkeys(self.labels))

    @property
    def likelihood(self) -> Likelihood:
        spelled = [words_in(label) for label in self.distinct]
        kinds = [_numbered_kind(label) for label in self.distinct]
        if min(kinds) >= GroupKind.OCCASION and max(kinds) < GroupKind.SETTING:
            return Likelihood.OCCASIONS
        if any(_LABEL_WORDS.fullmatch(word) for words in spelled for word in words):
            return Likelihood.LABELS
        if (
            max(kinds) < GroupKind.UNKNOWN
            or sum(map(bool, map(_FIRST_NAMES.fullmatch, self.distinct))) > 1
        ):
            return Likelihood.GROUPS
        if all("".join(words).isdigit() for words in spelled) or are_settings(self.distinct):
            return Likelihood.NUMBERS
        return Likelihood.WORDS

    def crosses(self, other: "PathLabelling") -> bool:
        """Whether neither labelling merely subdivides the labels of the other."""
        pairs = len(set(zip(self.labels, other.labels, strict=True)))
        return pairs > max(len(self.distinct), len(other.distinct))

    @property
    def option(self) -> str:
        number = f":{self.source.number}" if self.source.number else ""
        return f"--labels {self.source.kind}{number} ({listing(self.distinct, 3)})"


def find_list(findings: Findings, files: Listing) -> None:
    """Takes the labels from `info.labels`, or from a table that names the other files."""
    option = findings.choices.labels
    if option and not any(f"/{name}".endswith(f"/{option}") for name in files.files):
        return
    exported = any(name.rpartition("/")[2] == label_lists.EDGE_IMPULSE for name in files.files)
    if option == label_lists.EDGE_IMPULSE or (exported and not option and not findings.target):
        findings.settle(labels=LabelSource("list", 0, label_lists.EDGE_IMPULSE))
        return
    readable = files.readable()
    texts = [name for name in readable if suffix_of(name) in _TABLES]
    if option:
        texts = [name for name in texts if f"/{name}".endswith(f"/{option}")]
    elif 2 * len(texts) >= len(readable):
        texts = [name for name in texts if _LIST_NAME.search(stem_of(name).rpartition("/")[2])]
    others = [name for name in readable if name not in texts[:3]]
    for name in texts[:3]:
        header, rows = list[str](), dict[str, list[str]]()
        with suppress(LnnError):
            header, rows = label_lists.listed_rows(files.root / name, others)
        if option or (len(rows) > 1 and 2 * len(rows) > len(others)):
            column = _listed_column(findings, files, name, header, bool(rows))
            findings.settle(labels=LabelSource("list", 0, name, column))
            findings.target = None
            return


def _listed_column(
    findings: Findings, files: Listing, name: str, header: list[str], names_files: bool
) -> str:
    place, target = str(files.root / name), findings.target
    if not names_files:
        raise LnnError(
            f"{place}: none of its columns names each recording once. Add one that does."
        )
    if target:
        return header[Wanted(place, (Field(target, target, "labels"),)).by_name(header)[0]]
    titled = [title for title in header if _LABEL_TITLE.fullmatch(" ".join(words_in(title)))]
    if len(titled) != 1:
        raise LnnError(
            f"{place}: this table lists the recordings. Name its column of labels with --target. "
            f"It has {listing(header)}."
        )
    return titled[0]


def find_in_paths(findings: Findings) -> None:
    """Takes the labels from folders or from names, unless something else holds them."""
    choices, recordings = findings.choices, findings.training()
    if findings.arrangement.labels:
        return
    if choices.labels:
        if findings.target or any(recording.track for recording in recordings):
            raise LnnError(
                f"{findings.path}: --target or label tracks give the labels. Drop --labels."
            )
        findings.settle(labels=_source_from_option(choices.labels, recordings))
        return
    if (
        findings.target
        or any(recording.track for recording in recordings)
        or _have_label_column(findings, recordings)
    ):
        return
    if any(recording.label for recording in recordings) and not all(
        recording.label for recording in recordings
    ):
        return  # The draft names the files that lie outside the subfolders.
    if choices.healthy:
        recordings = findings.recordings()  # It may be that only the test has faults.
    levels = _labellings([LabelSource("folder", k + 1) for k in range(MAX_DEPTH)], recordings)
    by_name = _name_labellings(recordings)
    if choices.healthy:
        chosen = _for_health([*levels, *by_name], choices.healthy_folders)
    else:
        chosen = _most_likely(findings, _without_sessions(levels, by_name, recordings), by_name)
    if chosen and chosen.source.kind == "name" and not choices.healthy:
        _ask_about_texts(findings, recordings[0], chosen)
    if chosen and not choices.healthy:
        _ask_about_takes(findings, recordings, chosen)
    if chosen:
        findings.settle(labels=chosen.source)


def _ask_about_takes(
    findings: Findings, recordings: Sequence[Recording], labelling: PathLabelling
) -> None:
    """Asks whether labels such as `walk_1` and `walk_2`, of one recording each, number takes."""
    words = [re.sub(r"[ _-]*\d.*", "", label) for label in labelling.labels]
    counts = Counter(words)
    if len(labelling.distinct) < len(recordings) or len(counts) < 2 or min(counts.values()) < 2:
        return
    for pattern in _BEFORE_NUMBERS:
        source = LabelSource("pattern", 0, pattern)
        if [
            cells.folded(folders.label_of(recording.key, source)) for recording in recordings
        ] == words:
            raise LnnError(
                f"{findings.path}: its labels could be read in several ways. Give --labels "
                f'"{pattern}" ({listing(counts, 3)}); or {labelling.option}.'
            )


def _ask_about_texts(findings: Findings, recording: Recording, labelling: PathLabelling) -> None:
    """Asks whether the labels are in a column of words or in the files' names."""
    if wav.is_sound(recording.path):
        return
    with tables.opened(recording, findings.wanted(recording.place)) as table:
        columns = zip(*(row for _, row in islice(table.rows(), JUDGED_ROWS)), strict=True)
    for title, column in zip(table.layout.header, columns, strict=False):
        texts = {cells.folded(cell) for cell in column} - cells.MISSING
        is_words = not any(cells.is_number(text) or cells.is_clock(text) for text in texts)
        if is_words and texts - {labelling.labels[0]} and not stamps.is_time(title):
            raise LnnError(
                f"{findings.path}: its labels could be in the column {shown(title)} or in the "
                f"files' names. Give --target with that column, or {labelling.option}."
            )


def _source_from_option(text: str, recordings: Sequence[Recording]) -> LabelSource:
    """The source that `--labels` names."""
    if named := re.fullmatch(r"(folder|name)(?::([1-9]\d?))?", text):
        number = int(named[2] or 0)
        if named[1] == "folder":
            source = LabelSource("folder", min(number or 1, MAX_DEPTH))
        else:
            source = LabelSource("name", min(number, MAX_PART))
    elif fault := pattern_fault(text) or len(text) > MAX_NAME or not text.isprintable():
        cause = fault if isinstance(fault, str) else "this pattern is long or unprintable"
        raise LnnError(f"--labels: {cause}. Give folder:N, name, name:N, a list or a pattern.")
    else:
        source = LabelSource("pattern", 0, text)
    if unlabelled := [
        recording.name for recording in recordings if not folders.label_of(recording.key, source)
    ]:
        raise LnnError(
            f"--labels: {shown(text)} gives no label to {listing(unlabelled, 3)}. Give folder:N, "
            "name, name:N, a list in the folder, or a pattern that matches every path."
        )
    return source


def _have_label_column(findings: Findings, recordings: Sequence[Recording]) -> bool:
    """Whether the tables have a column of labels, and not one that their logger left empty."""
    titles = {LABEL, "anomaly"} if findings.choices.healthy else {LABEL}
    for recording in (file for file in spread(recordings, 20) if not wav.is_sound(file.path)):
        with tables.opened(recording, findings.wanted(recording.place)) as table:
            header = enumerate(table.layout.header)
            if not (places := [k for k, title in header if cells.folded(title) in titles]):
                return False
            if any(row[k].strip() for _, row in table.rows() for k in places):
                return True
    return False


def _labellings(
    sources: Sequence[LabelSource], recordings: Sequence[Recording]
) -> list[PathLabelling]:
    """Returns the labellings by those sources that label every recording, in two ways or more."""
    labellings = []
    for source in sources:
        if folders.label_of(recordings[0].key, source):
            labels = [
                cells.folded(folders.label_of(recording.key, source)) for recording in recordings
            ]
            if (all(labels) and 1 < len(set(labels)) <= MAX_LABELS) or source == FIRST_FOLDER:
                labellings.append(PathLabelling(source, labels))
    return [option for option in labellings if all(option.labels) and len(option.distinct) > 1]


def _name_labellings(recordings: Sequence[Recording]) -> list[PathLabelling]:
    """Returns the labelling by whole file names, then any by a part that differs from it."""
    by_whole_name = _labellings([LabelSource("name")], recordings)
    if by_whole_name and len(by_whole_name[0].distinct) == len(recordings):
        is_numbered = by_whole_name[0].likelihood >= Likelihood.NUMBERS
        by_whole_name = [] if is_numbered or len(recordings) > MOST_LONE_NAMES else by_whole_name
    split = [
        names.parts_of(folders.file_stem(recording.key).partition(".")[0])
        for recording in recordings
    ]
    counts = set(map(len, split))
    count = min(*counts, MAX_PART) if len(counts) == 1 else 1
    by_part = _labellings([LabelSource("name", k + 1) for k in range(count)], recordings)
    if not by_whole_name and all(
        re.fullmatch(r"(class|label|gesture)\d+", "".join(s)) for s in split
    ):
        return by_part[-1:]
    if (
        by_whole_name
        and by_part
        and len(by_whole_name[0].distinct) == len(recordings) > len(by_part[0].distinct)
    ):
        # What tells each file from the next is a serial number, if it has digits.
        by_whole_name = (
            [] if all(re.search(r"\d", "".join(pieces[1:])) for pieces in split) else by_whole_name
        )
    labellings = list(by_whole_name)
    for part in by_part:
        # The last number counts the takes.
        is_take = part.source.number == count and len(counts) == 1 and part.labels[0][-1].isdigit()
        if len(part.distinct) == len(recordings) or (
            is_take and folders.file_stem(recordings[0].key).count(".") == 0
        ):
            continue
        crossed = any(
            part.crosses(other) for other in by_part if not _ends_in_numbers(other, count)
        )
        if not by_whole_name or (
            not _same(part, by_whole_name[0])
            and (crossed or part.crosses(by_whole_name[0]) or _is_divided(part, by_whole_name[0]))
        ):
            labellings.append(part)
    return labellings


def _ends_in_numbers(part: PathLabelling, count: int) -> bool:
    return part.source.number == count and all(label.isdigit() for label in part.distinct)


def _is_divided(part: PathLabelling, whole_name: PathLabelling) -> bool:
    """Whether each label from a part of the names occurs in several different whole names."""
    pairs = set(zip(part.labels, whole_name.labels, strict=True))
    return min(Counter(label for label, _ in pairs).values()) > 1


def _same(first: PathLabelling, second: PathLabelling) -> bool:
    return len(first.distinct) == len(second.distinct) and not first.crosses(second)


def _without_sessions(
    levels: list[PathLabelling], by_name: list[PathLabelling], recordings: Sequence[Recording]
) -> list[PathLabelling]:
    """Drops the innermost level of folders if each only holds one recording's joined files.

    Such folders have names like `walk_1` and `walk_2`.
    """
    if not (by_name and levels and recordings[0].sensors) or len(levels[-1].distinct) < len(
        recordings
    ):
        return levels
    is_dated = all(map(_DATE.search, levels[-1].distinct))
    is_repeated = min(Counter(by_name[0].labels).values()) > 1
    return levels[:-1] if is_dated or is_repeated else levels


def _for_health(
    labellings: list[PathLabelling], healthy_folders: Sequence[str]
) -> PathLabelling | None:
    """Chooses the labelling that tells healthy recordings from faulty ones.

    That is the first with a label in `healthy_folders` or, if none are given, with a word for a
    fault. Failing that, it is the first level of folders that varies.
    """
    for labelling in labellings:
        if healthy_folders and health.healthy_folders(labelling.distinct, healthy_folders):
            return labelling
    for labelling in labellings if not healthy_folders else ():
        words = (word for label in labelling.distinct for word in words_in(label))
        if any(re.fullmatch(_FAULTS, word) for word in words):
            return labelling
    return next((option for option in labellings if option.source.kind == "folder"), None)


def _most_likely(
    findings: Findings, levels: list[PathLabelling], by_name: list[PathLabelling]
) -> PathLabelling | None:
    """Chooses the most likely labelling, and asks the user if another is about as likely."""
    labellings = [option for option in levels if option.likelihood < Likelihood.OCCASIONS]
    labellings += [option for option in by_name if option.likelihood < Likelihood.GROUPS]
    if not labellings:
        if levels:
            raise LnnError(
                f"{findings.path}: its subfolders {listing(levels[0].distinct, 3)} name days or "
                "sessions, and nothing says what the labels are. Give --target or --labels. If "
                f"those are the labels, give --labels folder:{levels[0].source.number}."
            )
        return None
    # Folders of persons or machines are the labels only if nothing else could be.
    others = [option for option in labellings if option.likelihood < Likelihood.GROUPS]
    if labellings[0].likelihood is Likelihood.GROUPS and any(map(_is_worded, others)):
        labellings = others
    first, *rest = labellings
    rivals = list(_rivals(first, rest))
    strong = [rival for rival in rivals if _is_as_likely(rival, first)]
    # A number among several in a name may as well count anything else.
    is_number = first.source.kind == "name" and all(map(str.isdigit, first.distinct))
    if is_number and len(names.parts_of(folders.file_stem(findings.training()[0].key))) > 2:
        options = "; or ".join(option.option for option in labellings)
        raise LnnError(
            f"{findings.path}: nothing says what the labels are, unless they are numbers in the "
            f"files' names. If so, give {options}."
        )
    if strong:
        options = "; or ".join(option.option for option in (first, *strong))
        raise LnnError(
            f"{findings.path}: its labels could be read in several ways. Give {options}."
        )
    for rival in (option for option in rivals[:1] if option.likelihood <= first.likelihood):
        findings.notes.append(f"If these are not the labels, give {rival.option}.")
    return first


def _is_worded(labelling: PathLabelling) -> bool:
    return labelling.likelihood <= Likelihood.WORDS


def _rivals(first: PathLabelling, rest: list[PathLabelling]) -> Iterator[PathLabelling]:
    for other in rest:
        is_part = first.source.kind == "name" and not first.source.number
        if other.likelihood < Likelihood.GROUPS and (is_part or first.crosses(other)):
            yield other


def _is_as_likely(rival: PathLabelling, first: PathLabelling) -> bool:
    """Whether the user must choose. A folder is the label more often than a part of a name is."""
    if first.source.kind == "name":
        # In `7_ann_32`, the first part may be the label, however it looks.
        is_first_number = rival.source.number == 1 and first.likelihood is not Likelihood.LABELS
        return _is_worded(rival) or is_first_number
    if first.likelihood is Likelihood.LABELS:
        return False
    if rival.source.kind == "name":
        are_codes = all(re.fullmatch(r"[a-z]{1,2}\d+", label) for label in first.distinct)
        return rival.likelihood is Likelihood.LABELS or (are_codes and _is_worded(rival))
    return rival.likelihood <= first.likelihood or not _is_worded(first)


def _numbered_kind(name: str) -> GroupKind:
    """What a name such as `person_03`, `S1` or a date stands for."""
    words = words_in(name)
    if _DATE.search(name) and not re.search(r"[^\W\d_]{2}", _DATE.sub("", name)):
        return GroupKind.OCCASION
    if len(words) < 2 or not (all(map(str.isdigit, words[1:])) or len(words[1]) == 1):
        return GroupKind.UNKNOWN
    return GroupKind.PERSON if words[0] in ("p", "s") else kind_of(words[0])
