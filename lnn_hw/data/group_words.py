"""What the words in a column's title or a path say about groups."""

import re
from collections.abc import Collection
from enum import IntEnum

from lnn_hw.data import cells


class GroupKind(IntEnum):
    """What a word names. Where nothing else decides, the earlier kind is held out."""

    PERSON = 0
    THING = 1
    PART = 2  # A thing whose name may also stand for its reading, such as a motor's speed.
    UNKNOWN = 3
    OCCASION = 4
    RUN = 5  # Runs are often counted anew for each person or thing.
    TAKE = 6
    SETTING = 7


_WORDS = {
    GroupKind.PERSON: "person subject subj participant patient speaker user volunteer driver "
    "operator worker wearer athlete animal",
    GroupKind.THING: "machine device vehicle robot specimen site unit serial sn asset rig id uuid",
    GroupKind.PART: "motor pump bearing fan valve engine turbine gearbox compressor sensor tool",
    GroupKind.OCCASION: "day batch",
    GroupKind.RUN: "run session",
    GroupKind.TAKE: "take trial rep repeat repetition clip sample recording record rec file "
    "filename segment seg chunk part window frame row",
    GroupKind.SETTING: "gear speed rpm hz khz load grade mode level setting type class label state "
    "status stage phase step program recipe material product size gain ch channel axis",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_STATES = {"on", "off", "low", "mid", "medium", "high", "slow", "fast", "idle", "left", "right"}
_STATES |= {"open", "closed", "running", "stopped", "forward", "reverse", "auto", "manual"}
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def words_in(text: str) -> list[str]:
    """The words and numbers of a name such as `motor_3` or `SensorID`, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.findall(r"[^\W\d_]+|\d+", cells.folded(spaced))


def kind_of(word: str) -> GroupKind:
    return _KINDS.get(word.lower(), GroupKind.UNKNOWN)


def are_settings(names: Collection[str]) -> bool:
    """Whether some names are all states or settings, such as `slow`, `gear2` and `1200rpm`."""
    for name in names:
        words = [word for word in words_in(name) if not word.isdigit()]
        if not words or not all(w in _STATES or kind_of(w) is GroupKind.SETTING for w in words):
            return False
    return True
