"""What a reader gives for a file that it reads whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.lines import Break
from lnn_hw.data.wav import titles
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling

LABEL = "label"


@dataclass(frozen=True)
class Loaded:
    """The columns of one file, all of one length.

    Attributes:
        columns: The cells of each.
        header: Their titles. It is empty if the file gives none.
        units: Their units, as far as the file states them.
        rate: The rows a second, if the file states it.
        breaks: The rows on which recordings start, if the file holds several.
        remarks: What the user should know of how it was read.
        is_clips: Whether the columns are the unnamed channels of clips, and then any label.
        has_classes: Whether that label names a class, even if it is a number.
        rate_limits: The lowest and highest possible rate, if the file states only a rounded one.
    """

    columns: list[NDArray]
    header: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    rate: float | None = None
    breaks: list[Break] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    is_clips: bool = False
    has_classes: bool = False
    rate_limits: tuple[float, float] | None = None


def rate_for(path: Path, seconds: float) -> float:
    """The rate of samples that lie some seconds apart, without the digits that rounding made."""
    if not 1e-12 <= seconds <= 1e9:
        raise LnnError(f"{path}: it states {seconds:g} s between its samples. Correct that time.")
    return float(spelling.shortest(1 / seconds, 1e-6 / seconds))


def of_clips(
    path: Path, clips: Sequence[NDArray], tags: Sequence[str], labels: Sequence[str] = ()
) -> Loaded:
    """Clips with a row for each sample, one after another. `tags` tell them apart in messages."""
    if not len(clips):
        raise LnnError(f"{path}: it holds no clips. Name a file that does.")
    lengths, samples = [len(clip) for clip in clips], np.concatenate(clips)
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    columns, header = list(samples.T), titles(samples.shape[1])
    classes = [_class_name(label) for label in labels]
    if labels:
        columns.append(np.repeat(np.array(classes if all(classes) else labels, object), lengths))
        header.append(LABEL)
    breaks = list(map(Break, starts, tags))
    return Loaded(columns, header, breaks=breaks, is_clips=True, has_classes=all(classes))


def _class_name(label: str) -> str:
    """A label as a class's name, so that 1.0e+00 is 1. A number with a fraction is no class."""
    try:
        number = float(label)
    except ValueError:
        return label
    return str(int(number)) if number.is_integer() else ""
