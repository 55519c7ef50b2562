"""What the names of files and folders say: a label, a part of the split, or a sensor."""

import re
from collections.abc import Sequence
from functools import cache

from lnn_hw.data.group_words import GroupKind, kind_of

# In a joined recording's name, this stands for the name of each sensor.
ANY_SENSOR = "*"
SENSORS = re.compile(
    r"(?<![^\W\d_])(?:(?:linear|total)[ _]?)?(?:acc(?:el(?:erometer|eration)?)?|gyro?(?:scope)?|"
    r"mag(?:n|neto(?:meter)?)?|gravity|orientation|baro(?:meter)?|ch\d)(?![^\W\d_])",
    re.IGNORECASE,
)
# Where a sensor is worn, or which chip it is. Such a name may also be that of a take or a label.
PLACES = re.compile(
    r"(?<![^\W\d_])(?:(?:left|right)[ _-]?)?(?:wrist|ankle|hip|chest|waist|thigh|shin|phone|watch|"
    r"(?:imu|node|mpu|bm[aeimp]|lis|lsm|adxl|icm|[hq]mc)\d[^\W_]*)(?![^\W\d_])",
    re.IGNORECASE,
)
_SEPARATORS = "_. -"
_PART = re.compile(r"[^_. *-]+")
_NUMBER = r"\d+(?:T\d+Z?)?|\(\d+\)"
_NUMBERS = re.compile(rf"(?:^|[_ -]+)(?:{_NUMBER})(?=$|[_ -])|\(\d+\)$")
_NUMBERED = re.compile(r"(?:^|[_ -]+)([^\W\d_]+)([_ -]?)\d+(?=$|[_ -])")


def natural(name: str) -> str:
    """A key that sorts names by their numbers, so that 2.csv comes before 10.csv."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def parts_of(stem: str) -> list[str]:
    """The parts of a file's name, which underscores, dots, hyphens and spaces separate."""
    return _PART.findall(stem)


def label_in(stem: str) -> str:
    """The label in a file's name: what comes before the first dot, less any numbers and persons.

    So `wave.3`, `wave_07`, `wave7`, `person2_wave_take1` and `wave 2024-03-01` all give `wave`.
    """
    head, dot, _ = stem.replace(ANY_SENSOR, "").strip(_SEPARATORS).partition(".")
    label = _without_groups(head)
    label = _NUMBERS.sub("", label).strip(_SEPARATORS) or "".join(parts_of(label)[:1])
    if not dot and stem.endswith(label):
        return label.rstrip("0123456789") or label
    return label


def _without_groups(name: str) -> str:
    """A name without parts such as `person2` and `take_3`. One stays if nothing else would."""
    numbered = [match for match in _NUMBERED.finditer(name) if _numbers_a_group(*match.groups())]
    rest = name
    for match in reversed(numbered):
        rest = rest[: match.start()] + rest[match.end() :]
    if not numbered or re.search(r"[^\W_]", rest):
        return rest
    # In `person1_run_3`, the label is `run`.
    return max((match[1] for match in numbered), key=lambda word: kind_of(word) is GroupKind.RUN)


def _numbers_a_group(word: str, separator: str) -> bool:
    kind = GroupKind.PERSON if word.lower() in ("p", "s") else kind_of(word)
    if separator:
        return kind in (GroupKind.PERSON, GroupKind.TAKE) or word.lower() in ("session", "id")
    return kind not in (GroupKind.PART, GroupKind.UNKNOWN, GroupKind.SETTING)


@cache
def word_pattern(words: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern for any of some names as a whole word, in any case. The longest name wins."""
    choices = (
        re.escape(word) + (r"(?!\d)" if word[-1].isdigit() else r"(?![^\W\d_])")
        for word in sorted(words, key=len, reverse=True)
    )
    return re.compile(rf"(?<![^\W\d_])(?:{'|'.join(choices)})" if words else "(?!)", re.IGNORECASE)


def without_split(name: str, words: Sequence[str], in_file: bool) -> tuple[str, str]:
    """A path without the folder that one of some `words` names, and that word in lower case.

    If no folder has such a name, the word may be a part of the name `in_file`.
    """
    *folders, file = name.split("/")
    lowered = [word.lower() for word in words]
    for k, folder in enumerate(folders):
        if folder.lower() in lowered:
            return "/".join([*folders[:k], *folders[k + 1 :], file]), folder.lower()
    stem, dot, suffix = file.rpartition(".")
    if in_file and (match := word_pattern(tuple(words)).search(stem)):
        stem = stem[: match.start()].rstrip(_SEPARATORS) + stem[match.end() :]
        return "/".join([*folders, stem.lstrip(_SEPARATORS) + dot + suffix]), match[0].lower()
    return name, ""
