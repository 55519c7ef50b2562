"""What a table or a folder holds, where nothing is declared yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import files, frames, wav
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.folders import Likeness, Recording, recordings
from lnn_hw.data.rates import Rates, stretches
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.data.sources import Notices, Table, blocks, check_frame, is_path, place_of, stated_units
from lnn_hw.data.stamps import Step
from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions
from lnn_hw.rules.fields import Field

# So many cells are read as text, and of each file at least so many rows.
MOST_CELLS, LEAST_ROWS = 1_000_000, 40
# Of each block of numbers, so many different values are kept.
KEPT_VALUES = 64
MOST_DECIMALS = 6


@dataclass
class Survey:
    """The first rows of each file, as a list of texts for each column. A .wav file has no texts.

    `header` is empty if the table has none. `lines` tells where each row stands in its file, and
    `starts` the first row of each file. The survey is `whole` if it holds every row.

    `units` and `ranges` are what the files state of each column. `steps` are those of any time
    stamps, with their column's title. `wav_scale` is what the full scale of the .wav files should
    read, and None if they hold floats that are no share of it.
    """

    header: list[str] = field(default_factory=list)
    columns: list[list[str]] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    files: list[Recording] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    rate: Fraction | None = None
    whole: bool = True
    sound: bool = False
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    steps: list[tuple[str, Step]] = field(default_factory=list)
    wav_scale: Fraction | None = Fraction(1)

    @property
    def tracked(self) -> bool:
        """Whether label tracks hold the labels. The subfolders then do not."""
        return any(file.track for file in self.files)

    def place(self, row: int) -> str:
        if not self.files:
            return f"index {row}"
        name = self.files[np.searchsorted(self.starts, row, "right") - 1].name
        return f"{name}:{self.lines[row]}" if name else f"line {self.lines[row]}"


def survey(source: Table, target: str | None, rate: float | None, stream: bool) -> Survey:
    """`target` helps to find the header, and overrides any tracks.

    The stamps of a `stream` must show one rate.
    """
    named = (Field(target, target, "number"),) if target else ()
    wanted = Wanted(place_of(source), named, closed=False)
    rates = Rates(None, rate, stream)
    if not is_path(source):
        header, arrays = frames.columns_of(source)
        table = Survey(header, [list(map(frames.text, array)) for array in arrays])
        table.units = [split_unit(title)[1] for title in header]
        if stream:
            check_frame(frames.stamp_columns(source, header, arrays), wanted, rates)
    else:
        table = Survey(files=recordings(Path(source)))
        if target is not None:
            table.files = [replace(file, track=None) for file in table.files]
        elif table.tracked:
            table.files = [replace(file, label="") for file in table.files]
            rates.stream = stream = True
        surveyor = _Surveyor(table, rates, stream)
        for recording in table.files:
            table.starts.append(len(table.lines))
            if wav.is_wav(recording.path):
                surveyor.add_sound(recording.path)
            else:
                surveyor.add_table(replace(wanted, place=str(recording.path)))
        surveyor.notices.close()
    if not table.sound and not any(table.columns):
        raise LnnError(f"{wanted.place}: the table has no rows. Name one that has.")
    table.rate, table.steps = rates.found(), rates.steps
    return table


class _Surveyor:
    """Adds one file after another to a survey."""

    def __init__(self, table: Survey, rates: Rates, stream: bool) -> None:
        self.table, self.rates, self.stream = table, rates, stream
        self.likeness, self.notices, self.sidecar_for = Likeness(), Notices(), cache(sidecar_for)

    def add_sound(self, path: Path) -> None:
        table = self.table
        with wav.opened(path) as sound:
            self.rates.check_stated(str(path), sound.samplerate, exact=True)
            self.likeness.check_columns(path, tuple(header := wav.titles(sound.channels)))
            if loss := wav.loss(path, sound.frames):
                self.notices.lost(loss)
            table.sound, table.whole = True, False
            if not table.columns:
                table.header, table.columns = header, [[] for _ in header]
            if table.wav_scale is None:
                return
            if not wav.has_floats(sound):
                table.wav_scale = Fraction(FULL_SCALE_COUNTS)
            elif wav.peak(sound)[0] > wav.MOST_OVERSHOOT:
                table.wav_scale = None

    def add_table(self, wanted: Wanted) -> None:
        table, path = self.table, Path(wanted.place)
        # Later files are looked through for the names of the first.
        names = [title for title in table.header if title.strip()]
        if names:
            wanted = replace(wanted, fields=tuple(Field(name, name, "number") for name in names))
        sidecar = self.sidecar_for(path.parent)
        if sidecar.rate:
            self.rates.check_stated(wanted.place, sidecar.rate, exact=False)
        with files.opened(path, wanted, self.rates if self.stream else None) as file:
            layout, rows, units = file.layout, file.rows(), stated_units(file, sidecar)
            self.likeness.check_columns(path, tuple(layout.titles()))
            for title, unit in zip(layout.titles(), units, strict=True):
                self.likeness.check_unit(path, split_unit(title)[0].strip(), unit)
            if not table.columns:
                table.header, table.units = list(layout.header), units
                table.columns = [[] for _ in units]
                table.ranges = {k: each.range for k, each in sidecar.columns.items() if each.range}
            most = max(LEAST_ROWS, MOST_CELLS // layout.width // len(table.files))
            records = list(islice(rows, most))
            for stretch in stretches(len(records)):
                file.check_stamps(records[stretch])
            table.whole &= next(rows, None) is None
            self.notices.skipped(file)
        places: dict[int, int] = {k: k for k in range(layout.width)}
        if names and list(layout.header) != table.header:
            kept = (k for k, title in enumerate(table.header) if title.strip())
            places = dict(zip(kept, wanted.by_name(layout.header), strict=True))
        table.lines += [line for line, _ in records]
        for k, column in enumerate(table.columns):
            column += [row[places[k]] for _, row in records] if k in places else [""] * len(records)


@dataclass(frozen=True)
class Extent:
    """What all the rows hold: some `numbers` that stand for each column of them, or its `texts`."""

    numbers: dict[str, NDArray[np.float64]]
    texts: dict[str, dict[str, int]]
    shortest: int
    longest: int


def extent(
    source: Table, fields: Sequence[Field], recording: str, conventions: Conventions
) -> Extent:
    """Reads every row quickly. A field of labels that declares none takes any text."""
    marker = [Field(recording, recording, "labels")] if recording else []
    optional = frozenset(field.name for field in fields)
    wanted = Wanted(
        place_of(source),
        (*fields, *marker),
        closed=False,
        optional=optional,
        conventions=conventions,
    )
    kept = {field.column: [np.zeros(0)] for field in fields if field.kind == "number"}
    starts, count, previous = [0], 0, -1.0
    for block in blocks(source, wanted, len(fields), quiet=True):
        for title, column in zip(wanted.titles, block.columns, strict=True):
            if title in kept:
                kept[title].append(_telling(column[np.isfinite(column)]))
        starts += [count] * bool(block.starts)
        if recording:
            starts += list(count + np.flatnonzero(np.diff(block.columns[-1], prepend=previous)))
        count, previous = count + len(block.columns[0]), block.columns[-1][-1]
    numbers = {title: np.unique(np.concatenate(parts)) for title, parts in kept.items()}
    lengths = np.diff(np.unique([*starts, count]))
    return Extent(numbers, wanted.texts, int(lengths.min()), int(lengths.max()))


def _telling(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The extremes, some values between them, and one with the most decimals."""
    values = np.unique(values)
    if len(values) <= KEPT_VALUES:
        return values
    spread = np.linspace(0, len(values) - 1, KEPT_VALUES).astype(int)
    return values[[*spread, decimals(values).argmax()]]


def decimals(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """How many each value has, or one more than `MOST_DECIMALS`."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values * 10.0 ** np.arange(MOST_DECIMALS + 1)[:, None]
        return np.cumprod(np.abs(scaled - scaled.round()) > 1e-6, axis=0).sum(axis=0)
