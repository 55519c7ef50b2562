"""Tells the columns that name who or what was recorded from readings and settings."""

import re
from collections.abc import Sequence
from itertools import groupby

from lnn_hw.data import cells
from lnn_hw.data.declare import MOST_INPUT_LABELS
from lnn_hw.data.group_words import GroupKind, are_settings, kind_of, words_in
from lnn_hw.data.groups import identities
from lnn_hw.rules import units
from lnn_hw.rules.fields import BIT_WORDS

# A column whose title says nothing must hold this many different names to count as groups.
LEAST_UNNAMED_GROUPS = 4
# A group in a column has this many rows on average, at least.
LEAST_GROUP_ROWS = 3
_IDS, _NUMBERS = {"id", "uuid", "serial", "sn"}, {"name", "no", "nr", "num", "number"}
# `person` or `machine` may head a bit that says whether one is there or is running. These do not.
_NEVER_BITS = {"subject", "subj", "participant", "patient", "volunteer"}


def titled_kind(title: str) -> tuple[GroupKind, bool]:
    """What a title names, and whether an ending such as `_id` says that its cells are names."""
    words = words_in(title)
    if len(words) == 1 and (joined := re.fullmatch("(.+?)(id|name|no|nr|number)", words[0])):
        words = list(joined.groups()) if kind_of(joined[1]) is not GroupKind.UNKNOWN else words
    stem = list(words)
    while stem and stem[-1] in _IDS | _NUMBERS:
        stem.pop()
    ending = set(words[len(stem) :])
    if not stem:
        return (GroupKind.THING, True) if ending & _IDS else (GroupKind.UNKNOWN, False)
    kind = kind_of(stem[-1])
    if any(kind_of(word) is GroupKind.SETTING for word in stem) and kind >= GroupKind.UNKNOWN:
        return GroupKind.SETTING, False
    if len(stem) > 1 and not ending:
        return GroupKind.UNKNOWN, False  # As in `hours per day`.
    return kind, bool(ending & _IDS) or (bool(ending) and kind is not GroupKind.UNKNOWN)


def identified(
    title: str, column: Sequence[str], labels: Sequence[str], stream: bool, guess: bool
) -> GroupKind | None:
    """What a column names, or None if it may be an input.

    Unless it may `guess`, only a title that leaves no doubt counts.
    """
    kind, is_id = titled_kind(title)
    texts = {text.strip() for text in set(column)}
    names = {cells.folded(text) for text in texts} - cells.MISSING
    if kind is GroupKind.SETTING or not names or any(map(_is_measured, names)):
        return None
    if is_id or cells.folded(title) in _NEVER_BITS:
        return kind
    if names <= {"0", "1"} and kind in (GroupKind.PERSON, GroupKind.THING):
        # A bit comes and goes, and the rows of two machines follow one another.
        return kind if guess and len(list(groupby(column))) <= 2 else None
    if names <= BIT_WORDS.keys() or are_settings(names):
        return None
    if cells.folded(title) == "unit" and all(map(units.is_known, texts)):
        return None
    if kind in (GroupKind.PERSON, GroupKind.THING):
        return kind
    if not guess or kind is GroupKind.TAKE or len(names) * LEAST_GROUP_ROWS > len(column):
        return None
    if kind in (GroupKind.OCCASION, GroupKind.RUN):
        return kind
    if kind is GroupKind.UNKNOWN and len(names) < LEAST_UNNAMED_GROUPS:
        return None
    return kind if _behaves_like_names(identities(column), labels, kind, stream) else None


def _is_measured(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?", text))


def _behaves_like_names(
    members: Sequence[str], labels: Sequence[str], kind: GroupKind, stream: bool
) -> bool:
    """Whether a column whose title leaves doubt holds names, by how its values lie.

    A value is "in a block" if all its rows are adjacent. Dates and times are no names. Nor are
    signed numbers, which are readings, or numbers that are all multiples of five, which are
    settings.

    Under the title of a part, such as `motor` or `pump`, any other texts are names. Whole numbers
    must stand in one block each, or be at most `MOST_INPUT_LABELS` in a table that is no stream.

    Under any other title, texts need two of these signs: they are numbered like `M1`, each is in a
    block, and each has one label. Whole numbers need both a block and one label each, and labels
    that do not follow their size.

    `identified` has already required that the values repeat, and that a title of no known kind has
    at least `LEAST_UNNAMED_GROUPS` of them.
    """
    names = set(members) - cells.MISSING
    in_blocks = sum(name in names for name, _ in groupby(members)) == len(names)
    pairs = {pair for pair in zip(members, labels, strict=True) if pair[0] in names and pair[1]}
    label_count = len({label for _, label in pairs})
    one_label_each = len(pairs) == len(names) > label_count > 1
    if not all(map(cells.is_number, names)):
        if any(map(cells.is_clock, names)):
            return False
        numbered = all(re.fullmatch(r"[^\W\d]+\d[\w-]*", name) for name in names)
        return kind is GroupKind.PART or sum([numbered, in_blocks, one_label_each]) >= 2
    if not all(map(str.isdecimal, names)) or all(name[-1] in "05" for name in names):
        return False  # Signed numbers are readings, and round ones are settings.
    if kind is GroupKind.PART:
        return in_blocks or (not stream and len(names) <= MOST_INPUT_LABELS)
    if not (in_blocks and one_label_each):
        return False
    # In the order of a reading, each label has a band or two. In that of names, they are mixed.
    ordered = (label for _, label in sorted(pairs, key=lambda pair: (len(pair[0]), pair[0])))
    return len(list(groupby(ordered))) >= 2 * label_count
