"""Groups of recordings, such as those of one person, machine or day, and which to hold out."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lnn_hw.data import cells
from lnn_hw.data.group_words import GroupKind


def group_of(pattern: str, path: str) -> str:
    """The name of a recording's group, which is empty if the pattern does not match its path."""
    match = re.search(pattern, path)
    return match[0] if match else ""


def identity(name: str) -> str:
    """What all spellings of a group's name share, such as `person3` and `Person_03`."""
    name = re.sub(r"^(\d+)\.0+$", r"\1", cells.folded(name))
    name = re.sub(r"(?<=[^\W\d_])[ _-](?=\d)", "", name)
    return re.sub(r"(?<!\d)(?<!\d\.)0+(?=\d)", "", name)


def identities(names: Sequence[str]) -> list[str]:
    by_name = {name: identity(name) for name in set(names)}
    return [by_name[name] for name in names]


@dataclass(frozen=True)
class Grouping:
    """One way to group the data, by the column or the pattern that `text` gives.

    `members` holds the identity of the group of each row, or else of each recording.
    """

    text: str
    is_column: bool
    kind: GroupKind
    members: Sequence[str]

    def encloses(self, other: "Grouping") -> bool:
        """Whether each group of the other lies within one of these."""
        return len(set(zip(self.members, other.members, strict=True))) == len(set(other.members))

    def goes_with(self, labels: Sequence[str]) -> bool:
        """Whether knowing the group saves over half of the errors in guessing the label."""
        commonest: dict[str, int] = {}
        for (group, _), count in Counter(zip(self.members, labels, strict=True)).items():
            commonest[group] = max(count, commonest.get(group, 0))
        blind_errors = len(labels) - max(Counter(labels).values())
        return 2 * (len(labels) - sum(commonest.values())) < blind_errors


def groups_per_label(pairs: Iterable[tuple[str, str]]) -> list[int]:
    """How many groups each label has, given pairs of a group and a label."""
    return list(Counter(label for _, label in set(pairs)).values())


def outermost(groupings: Sequence[Grouping], labels: Sequence[str]) -> list[Grouping]:
    """The groupings that lie within no other, with the one to hold out first.

    One that has a single group counts only if there is no other. So does one that may be the labels
    under other names, unless it is known to name persons or things.

    Where two groupings cross, runs come last. Of the others, one that goes with the labels (see
    `Grouping.goes_with`) comes first, and then the earlier `GroupKind`.
    """

    def is_informative(grouping: Grouping) -> bool:
        if grouping.kind < GroupKind.UNKNOWN:
            return len(set(grouping.members)) > 1
        counts = groups_per_label(zip(grouping.members, labels, strict=True))
        # A number to predict may have another value in every row.
        return max(counts) > 1 or 1 < len(set(grouping.members)) < len(counts)

    def rank(grouping: Grouping) -> tuple[bool, bool, GroupKind]:
        return grouping.kind >= GroupKind.RUN, not grouping.goes_with(labels), grouping.kind

    ranked = sorted(list(filter(is_informative, groupings)) or groupings, key=rank)
    outer: list[Grouping] = []
    for grouping in ranked:
        enclosing = (other for other in ranked if other.encloses(grouping))
        # Of two that are the same groups under other names, the first is kept.
        if not any(other in outer or not grouping.encloses(other) for other in enclosing):
            outer.append(grouping)
    return outer
