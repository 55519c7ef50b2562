"""Groups of recordings: those of one person, machine or day."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from lnn_hw.data import cells
from lnn_hw.rules.fields import BIT_WORDS

# Words for what recordings share. Those that hold the most together come first.
_SHARED = [
    "person|subject|subj|participant|patient|speaker|user|volunteer|driver|operator|animal",
    "machine|device|vehicle|robot|specimen|site",
    "day|session|batch",
    "run",
]
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_FIRST_FOLDER, _SECOND_FOLDER = r"^[^/]+(?=/)", r"(?<=/)[^/]+(?=/)"
# A name between underscores, and one that opens a file's name.
_NAMES = [r"(?<=_)[A-Za-z]+(?=_[^/]*$)", r"(?<![^/])[A-Za-z]+(?=[_-][^/]*$)"]
# Where no word says what it is, a part of a file's name must take so many values to be a group.
LEAST_UNNAMED_GROUPS = 3
# A group in a column has this many rows on average, at least.
LEAST_GROUP_ROWS = 3


def group_of(pattern: str, path: str) -> str:
    """The name of a recording's group, which is empty if the pattern does not match its path."""
    found = re.search(pattern, path)
    return found[0] if found else ""


def proposed_column(titles: Sequence[str], columns: Sequence[Sequence[str]], whole: bool) -> str:
    """The title of a column that plainly names groups, if there is one.

    Unless the `whole` of each column is given, its other groups may lie further down.
    """
    for words in _SHARED:
        for title, column in zip(titles, columns, strict=True):
            plain = re.sub("[_-]", " ", cells.folded(title))
            if re.fullmatch(f"({words})( ?(id|name|no|nr|number))?", plain):
                names = set(map(cells.folded, column))
                measured = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", name) for name in names)
                repeated = len(names) * LEAST_GROUP_ROWS <= len(column)
                several = not whole or (len(names) > 1 and not names <= BIT_WORDS.keys())
                if repeated and several and not measured and "" not in names:
                    return title
    return ""


def proposed_pattern(paths: Sequence[str], labels: Sequence[frozenset[str]]) -> str:
    """A pattern for the groups that some paths plainly show, if they show any.

    `labels` are those that each recording holds.
    """
    for pattern, is_named in _candidates(paths[0]):
        groups = [group_of(pattern, path) for path in paths]
        names = set(groups)
        if "" in names or not 1 < len(names) < len(paths) or set(map(str.lower, names)) <= SPLITS:
            continue
        pairs = Counter((g, label) for g, own in zip(groups, labels, strict=True) for label in own)
        groups_of_label = Counter(label for _, label in pairs)
        if max(groups_of_label.values(), default=0) < 2:
            continue  # These are the labels themselves.
        if is_named:
            return pattern
        if len(pairs) > len(names):  # Some group has several labels.
            # A mere count, as in clip1 and clip2, has one file for each label.
            repeated = max(pairs.values()) > 1 and len(names) >= LEAST_UNNAMED_GROUPS
            if repeated or pattern in (_FIRST_FOLDER, _SECOND_FOLDER):
                return pattern
    return ""


def _candidates(path: str) -> Iterator[tuple[str, bool]]:
    """Patterns that might fit a path, each with whether a word in it names a kind of group."""
    stems = re.findall(r"(?<![A-Za-z])([A-Za-z]+[ _-]?)\d", path)
    numbered = {stem: stem + r"\d+" for stem in stems}
    for words in _SHARED:
        for stem, pattern in numbered.items():
            if re.fullmatch(f"({words})[ _-]?", stem.lower()):
                yield pattern, True
    yield from ((pattern, False) for pattern in (_FIRST_FOLDER, _SECOND_FOLDER, *_NAMES))
    for stem, pattern in numbered.items():
        if stem.isalpha():
            yield f"(?<![A-Za-z]){pattern}", False
