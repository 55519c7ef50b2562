"""Finds the folders and the parts of files' names that name persons, machines or days."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from lnn_hw.data.group_words import SPLITS, GroupKind, are_settings, kind_of, words_in
from lnn_hw.data.groups import Grouping, group_of, groups_per_label, identities, identity

_FIRST_FOLDER, _SECOND_FOLDER = r"^[^/]+(?=/)", r"(?<=/)[^/]+(?=/)"
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"([T_ -]\d\d([-_.:]\d\d){1,2}(?!\d))?"
# A part of a file's name, and what stands between two parts.
_PART, _GAP = r"[^/_. -]+", r"[_. -]+"
_LETTERS = r"[^\W\d_]+"


def groupings_in(paths: Sequence[str], labels: Sequence[frozenset[str]]) -> list[Grouping]:
    """The ways in which some paths show groups. `labels` are those that each recording holds."""
    groupings, taken = [], set[int]()
    for pattern, kind, is_folder in _candidates(paths):
        first = re.search(pattern, paths[0])
        if not first or (not is_folder and taken.intersection(range(*first.span()))):
            continue
        members = identities([group_of(pattern, path) for path in paths])
        if "" in members:
            continue
        if pattern == _DATE:
            first = re.search(_DATE + _TIME, paths[0]) or first
        if _are_groups(members, labels, kind, is_folder):
            groupings.append(Grouping(pattern, False, kind, members))
        if kind is not GroupKind.UNKNOWN:
            taken.update(range(*first.span()))
    return groupings


def names_a_group(folder: str) -> bool:
    """Whether a folder's name says that it holds one person or thing, as `motor_2` does."""
    words = words_in(folder)
    return len(words) == 2 and kind_of(words[0]) < GroupKind.UNKNOWN


def _are_groups(
    members: Sequence[str], labels: Sequence[frozenset[str]], kind: GroupKind, is_folder: bool
) -> bool:
    names = set(members)
    if kind >= GroupKind.TAKE or names <= SPLITS or are_settings(names):
        return False
    pairs = Counter(
        (g, label)
        for g, member_labels in zip(members, labels, strict=True)
        for label in member_labels
    )
    spelled = {label: identity(label) for _, label in pairs}
    if len(names) == len(members) or all(group in spelled[label] for group, label in pairs):
        return False
    if kind is not GroupKind.UNKNOWN:
        return True
    counts = groups_per_label(pairs)
    if len(counts) > len(members):  # The target is a number, and has many values.
        return len(names) > 1
    if is_folder:
        return max(counts) > 1
    # A mere count, as in audio1 and audio2, has one file for each label. P1 and S3 are no counts.
    repeated = max(pairs.values()) > 1 or all(re.fullmatch(r"[ps]\d+", name) for name in names)
    # A name that few labels vary tells their kinds, as in fault/inner_1 and fault/outer_1.
    varied = 2 * sum(count > 1 for count in counts) > len(counts)
    return repeated and varied


def _candidates(paths: Sequence[str]) -> Iterator[tuple[str, GroupKind, bool]]:
    """Patterns that might fit, each with what it names and whether it matches a whole folder."""
    path = paths[0]
    yield _DATE, GroupKind.OCCASION, False
    for word in dict.fromkeys(re.findall(_LETTERS, path)):
        if kind_of(word) is not GroupKind.UNKNOWN:
            yield _after_word(word, paths), kind_of(word), False
    *folders, name = path.split("/")
    for level, folder in enumerate(folders):
        deeper = rf"[^/]+(?=(/[^/]+){{{len(folders) - level}}}$)"
        pattern = (_FIRST_FOLDER, _SECOND_FOLDER, deeper)[min(level, 2)]
        kinds = [kind_of(word) for word in words_in(folder) if not word.isdigit()]
        if len(kinds) == 1 and kinds[0] in (GroupKind.RUN, GroupKind.TAKE):
            yield pattern, GroupKind.RUN, True
        else:
            yield pattern, GroupKind.UNKNOWN, True
    name_parts = re.findall(_PART, name)[:-1]
    for k, part in enumerate(name_parts):
        later = name_parts[k + 1 :]
        if part.isdigit() and not re.search(r"\d", "".join(later)):
            continue  # The last number counts the takes.
        if re.fullmatch(rf"{_LETTERS}\d+", part):
            for word in re.findall(_LETTERS, part):
                yield _after_word(word, paths), GroupKind.UNKNOWN, False
        if k == 0:
            yield rf"{_PART}(?=[^/]*$)", GroupKind.UNKNOWN, False
        else:
            yield rf"{_PART}(?=({_GAP}{_PART}){{{len(later) + 1}}}$)", GroupKind.UNKNOWN, False
    if len(name_parts) == 1:
        yield rf"{_LETTERS}(?=\d+\.\w+$)", GroupKind.UNKNOWN, False  # As in ann1.wav.


def _after_word(word: str, paths: Sequence[str]) -> str:
    """The plainest pattern for a word with its number or letter, however the paths spell it."""
    gap = "".join(re.findall(rf"{word}([ _-]?)\d", paths[0])[:1])
    endings = [rf"{gap}\d+", r"[ _-]?\d+"]
    if kind_of(word) < GroupKind.UNKNOWN:
        endings.append(f"[ _-]{_PART}")  # As in machine_A.
    for ending, case, edge in product(endings, ("", "(?i)"), ("", "(?<![A-Za-z])")):
        pattern = f"{case}{edge}{word}{ending}"
        matches = (re.search(pattern, path) for path in paths)
        if all(match and not match.string[: match.start()][-1:].isalpha() for match in matches):
            return pattern
    return rf"(?<![A-Za-z]){word}\d+"
