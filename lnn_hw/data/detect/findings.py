"""What the user has said of some recordings, and what has been worked out so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lnn_hw.data import folders
from lnn_hw.data.columns import Wanted
from lnn_hw.data.folders import Listing, Recording
from lnn_hw.rules.arrangement import Arrangement
from lnn_hw.rules.conventions import Conventions
from lnn_hw.rules.fields import Field

Item = TypeVar("Item")


@dataclass(frozen=True)
class InitOptions:
    """The options of `init`, which `lnn_hw.init` describes. None lets `init` work it out."""

    target: str | None = None
    rate: float | None = None
    every: int | None = None
    healthy: bool = False
    healthy_folders: Sequence[str] = ()
    groups: str | None = None
    events: bool = False
    event_rate: float | None = None
    labels: str | None = None
    lines: str | None = None
    channels: int | None = None
    empty_lines: str | None = None
    join: Sequence[str] | None = None
    resample: bool = False

    @property
    def ask_for_a_stream(self) -> bool:
        """Whether the options show that the rows are samples in time order."""
        timing = self.rate, self.every, self.events, self.event_rate, self.resample
        return any(timing) or self.empty_lines == "split"


@dataclass
class Findings:
    """How the recordings at `path` are arranged, as far as that is worked out.

    Attributes:
        path: A file or a folder.
        choices: What the user has said.
        listing: The folder's files.
        target: The column of labels, if they have one that must be named.
        rate: The samples a second, if the user gave them or the recordings are resampled.
        stream: Whether the rows are samples in time order.
        conventions: The statements for the draft.
        notes: What the user should check.
    """

    path: Path
    choices: InitOptions
    listing: Listing | None
    target: str | None
    rate: float | None
    stream: bool
    conventions: Conventions = field(default_factory=Conventions)
    notes: list[str] = field(default_factory=list)
    _recordings: list[Recording] | None = None

    @property
    def arrangement(self) -> Arrangement:
        return self.conventions.arrangement

    def settle(self, **settings: Any) -> None:
        """Sets some attributes of the arrangement."""
        arrangement = replace(self.arrangement, **settings)
        self.conventions = replace(self.conventions, arrangement=arrangement)
        if settings.keys() & {"suffixes", "sensors", "training", "testing", "labels"}:
            self._recordings = None

    def recordings(self) -> list[Recording]:
        """All the recordings, as they are arranged so far."""
        if self._recordings is None:
            if self.listing:
                self._recordings = self.listing.recordings(self.arrangement)
            else:
                self._recordings = folders.recordings(self.path, self.arrangement)
        return self._recordings

    def training(self) -> list[Recording]:
        return folders.part_of_split(self.recordings(), is_test=False)

    def wanted(self, place: Path | str) -> Wanted:
        """What to ask of a table whose columns are not known yet."""
        named = (Field(self.target, self.target, "number"),) if self.target else ()
        return Wanted(str(place), named, closed=False, conventions=self.conventions)


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Returns up to `most` evenly spaced items of a list, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[k] for k in np.linspace(0, len(items) - 1, most).astype(int)]
