"""A first look at one file: its channels, its time stamps, and the lines that divide its rows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, stamps, tables, wav
from lnn_hw.data.columns import Wanted
from lnn_hw.data.files import OpenTable, TableFile
from lnn_hw.data.rates import STRETCH_ROWS, time_columns
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.errors import LnnError
from lnn_hw.rules import units


@dataclass(frozen=True)
class Glance:
    """What one file shows before anything is declared.

    Attributes:
        count: The number of its rows.
        rate: The rate that it states, if it does.
        channels: The titles of its columns of numbers, other than times.
        starts: Row 0, and the rows that follow an empty line or start a clip.
        empty_lines: Whether it is empty lines that make those starts.
        title: The title of its time stamps, if it has some.
        unit: Their unit, if that is known.
        stamps: Their values.
    """

    count: int
    rate: float | None = None
    channels: tuple[str, ...] = ()
    starts: tuple[int, ...] = (0,)
    empty_lines: bool = False
    title: str = ""
    unit: str = ""
    stamps: NDArray[np.float64] | None = None

    @property
    def unit_seconds(self) -> float | None:
        return float(units.SECONDS[self.unit]) if self.unit else None


def _all_stamps(path: Path, wanted: Wanted, k: int) -> tuple[OpenTable, NDArray[np.float64]]:
    """Reads column `k` as stamps, with NaN for any damaged cell, and also returns the table."""
    with suppress(LnnError), tables.opened_file(path, wanted) as table:
        return table, table.stamps(k)[0]
    with tables.opened_file(path, wanted) as table:
        return table, stamps.parsed([row[k] for _, row in table.rows()])[0]


def glance_at(path: Path, wanted: Wanted) -> Glance:
    if wav.is_sound(path):
        with wav.opened(path) as sound:
            return Glance(sound.frames, sound.samplerate)
    conventions = wanted.conventions
    arrangement = replace(conventions.arrangement, empty_lines=True)
    wanted = replace(wanted, conventions=replace(conventions, arrangement=arrangement))
    with tables.opened_file(path, wanted) as table:
        layout, rows = table.layout, [row for _, row in islice(table.rows(), STRETCH_ROWS)]
    rate = table.rate or sidecar_for(path.parent).rate
    if not rows:
        return Glance(0, rate)
    titles, stated = layout.titles(), layout.stated_units()
    columns = [list(column) for column in zip(*rows, strict=True)]
    times = time_columns(wanted, layout.header, stated, columns.__getitem__) or list(layout.clocks)
    channels = tuple(
        title for k, title in enumerate(titles) if k not in times and cells.is_number(rows[0][k])
    )
    units_of = {k: stamps.unit_in(stated[k]) or stamps.unit_in(titles[k]) for k in times}
    finest = stamps.finest_step((titles[k], columns[k], units_of[k]) for k in times)
    k = titles.index(finest[0]) if finest else 0
    count, values = len(rows), stamps.parsed(columns[k])[0] if finest else None
    if count == STRETCH_ROWS or not layout.delimiter:
        table, values = _all_stamps(path, wanted, k)
        count = len(values)
    starts = tuple(sorted({0, *(start.row for start in table.breaks)}))
    has_empty_lines = len(starts) > 1 and isinstance(table, TableFile)
    glance = Glance(count, rate, channels, starts, has_empty_lines)
    if not finest or values is None:
        return glance
    readable = np.flatnonzero(np.abs(values) < 1e30)
    if not len(readable):
        return glance
    values = np.interp(np.arange(count), readable, values[readable])  # Some may be damaged.
    return replace(glance, title=" ".join(finest[0].split()), unit=finest[1].unit, stamps=values)
