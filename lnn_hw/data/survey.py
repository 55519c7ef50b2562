"""What a table or a folder holds, where nothing is declared yet."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import folders, frames, tables, wav
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.detect.arranging import arranged
from lnn_hw.data.detect.findings import InitOptions, spread
from lnn_hw.data.folders import Recording
from lnn_hw.data.likeness import Likeness
from lnn_hw.data.rates import RateCheck, span_of_rates, stretches
from lnn_hw.data.sidecar import sidecar_for
from lnn_hw.data.sources import Notices, Table, check_frame, is_path, place_of, stated_units
from lnn_hw.data.stamps import StampStep
from lnn_hw.errors import LnnError
from lnn_hw.rules.conventions import FULL_SCALE_COUNTS, Conventions
from lnn_hw.rules.fields import Field

# So many cells are read as text, from at most so many files, and of each at least so many rows.
MOST_CELLS, MOST_FILES, LEAST_ROWS = 1_000_000, 200, 40
MOST_DECIMALS = 6


@dataclass
class FileSurvey:
    """What `init` has read of a table or a folder, before anything is declared.

    It holds the first rows of some files, as a list of texts for each column. A sound has no texts.

    `header` is empty if the table has none. `lines` tells where each row stands in its file, and
    `starts` the first row of each file. `breaks` are the rows on which further recordings start,
    and `after_gaps` those of them on which only a new stream does. The survey is `whole` if it
    holds every row.

    `units` and `ranges` are what the files state of each column. `steps` are those of any time
    stamps, with their column's title. `wav_scale` is what the full scale of the .wav files should
    read, and None if they hold floats that are no share of it.

    `files` are the recordings for training, and `held_back` are those for the test. The
    `conventions` say how they are arranged, and the `notes` what the user should check of that.
    `target` is the name of the labels' column if one was given, and `has_classes` tells that the
    last column names classes even by numbers. The rows of a `stream` are in time order.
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
    steps: list[tuple[str, StampStep]] = field(default_factory=list)
    wav_scale: Fraction | None = Fraction(1)
    breaks: list[int] = field(default_factory=list)
    after_gaps: list[int] = field(default_factory=list)
    held_back: list[Recording] = field(default_factory=list)
    conventions: Conventions = field(default_factory=Conventions)
    notes: list[str] = field(default_factory=list)
    target: str | None = None
    has_classes: bool = False
    stream: bool = False

    @property
    def tracked(self) -> bool:
        """Whether label tracks hold the labels. The subfolders then do not."""
        return any(file.track for file in self.files)

    def place(self, row: int) -> str:
        if not self.files:
            return f"index {row}"
        name = self.files[np.searchsorted(self.starts, row, "right") - 1].name
        return f"{name}:{self.lines[row]}" if name else f"line {self.lines[row]}"


def survey(source: Table, choices: InitOptions) -> FileSurvey:
    """Reads the first rows of a table, or of files from all over a folder.

    A target helps to find the header, and overrides any tracks.

    The stamps of a stream must show one rate, unless it is resampled.
    """
    if is_path(source):
        table = _of_path(Path(source), choices)
    else:
        header, arrays = frames.columns_of(source)
        table = FileSurvey(header, [list(map(frames.text, array)) for array in arrays])
        table.units = [split_unit(title)[1] for title in header]
        table.target, table.stream = choices.target, choices.ask_for_a_stream
        rates = RateCheck(None, choices.rate, table.stream)
        if table.stream:
            wanted = _wanted(place_of(source), table)
            check_frame(frames.stamp_columns(source, header, arrays), wanted, rates)
        table.rate, table.steps = rates.found(), rates.steps
    if not table.sound and not any(table.columns):
        raise LnnError(f"{place_of(source)}: the table has no rows. Name one that has.")
    return table


def _wanted(place: str, table: FileSurvey) -> Wanted:
    named = (Field(table.target, table.target, "number"),) if table.target else ()
    return Wanted(place, named, closed=False, conventions=table.conventions)


def _of_path(path: Path, choices: InitOptions) -> FileSurvey:
    findings = arranged(path, choices)
    training, source = findings.training(), findings.arrangement.labels
    table = FileSurvey(
        files=training,
        held_back=[f for f in findings.recordings() if f.is_test and not training[0].is_test],
    )
    table.conventions, table.notes = findings.conventions, findings.notes
    table.target, table.stream = findings.target, findings.stream
    if table.target is not None:
        table.files = [replace(file, track=None) for file in training]
    elif table.tracked:
        table.files, table.stream = [replace(file, label="") for file in training], True
    elif source and source.kind == "list" and folders.labels_of(training):
        table.files = [file for file in training if file.label]
    rates = RateCheck(table.conventions, findings.rate, table.stream)
    surveyor = _Surveyor(table, rates)
    chosen = set(spread(range(len(table.files)), MOST_FILES))
    table.whole = len(chosen) == len(table.files) and not findings.arrangement.resampled_to
    for number, recording in enumerate(table.files):
        table.starts.append(len(table.lines))
        if number in chosen and wav.is_sound(recording.path):
            surveyor.add_sound(recording.path)
        elif number in chosen:
            surveyor.add_table(recording, _wanted(recording.place, table))
    surveyor.notices.close()
    table.rate, table.steps = rates.found(), rates.steps
    return table


class _Surveyor:
    """A builder that adds one file after another to a survey."""

    def __init__(self, table: FileSurvey, rates: RateCheck) -> None:
        self.table, self.rates = table, rates
        self.resamples = bool(table.conventions.arrangement.resampled_to)
        self.likeness, self.notices, self.sidecar_for = Likeness(), Notices(), cache(sidecar_for)

    def add_sound(self, path: Path) -> None:
        table = self.table
        with wav.opened(path) as sound:
            if not self.resamples:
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

    def _check_rounded_rate(self, place: str, lowest: float, highest: float) -> None:
        """Asks for the rate of a file that states it with too few digits, unless it is known."""
        if not self.rates.rate:
            raise LnnError(
                f"{place}: the time between its samples is printed with so few digits that it may "
                f"have {span_of_rates(lowest, highest)} samples a second. Give the true number "
                "with --rate."
            )
        self.rates.check_limits(place, lowest, highest)

    def add_table(self, recording: Recording, wanted: Wanted) -> None:
        table, path = self.table, recording.path
        # Later files are looked through for the names of the first.
        names = [title for title in table.header if title.strip()]
        if names:
            wanted = replace(wanted, fields=tuple(Field(name, name, "number") for name in names))
        sidecar = self.sidecar_for(path.parent)
        with tables.opened(recording, wanted, self.rates if table.stream else None) as file:
            if not self.resamples and (rate := file.rate or sidecar.rate):
                self.rates.check_stated(wanted.place, rate, exact=False)
            if file.rate_limits and not sidecar.rate:
                self._check_rounded_rate(wanted.place, *file.rate_limits)
            layout, rows, units = file.layout, file.rows(), stated_units(file, sidecar)
            self.likeness.check_columns(path, tuple(layout.titles()))
            bare = [split_unit(title)[0].strip() for title in layout.titles()]
            if any(map(self.likeness.needs_converting, bare, units)):
                table.whole = False  # It is read with the rest, in the first file's units.
                return
            for title, unit in zip(bare, units, strict=True):
                self.likeness.check_unit(path, title, unit)
            if not table.columns:
                table.header, table.units = list(layout.header), units
                table.columns = [[] for _ in units]
                table.ranges = {
                    k: signal.range for k, signal in sidecar.columns.items() if signal.range
                }
            most = max(LEAST_ROWS, MOST_CELLS // layout.width // min(len(table.files), MOST_FILES))
            records = list(islice(rows, most))
            for stretch in stretches(len(records)):
                file.check_stamps(records[stretch])
            table.whole &= next(rows, None) is None
            self.notices.remark_on(file)
        table.has_classes = file.has_classes and (table.has_classes or not table.lines)
        breaks = {len(table.lines) + row: tag for row, tag in file.breaks if row < len(records)}
        table.breaks += breaks
        table.after_gaps += [
            row for row, tag in breaks.items() if row > len(table.lines) and not tag
        ]
        places: dict[int, int] = {k: k for k in range(layout.width)}
        if names and list(layout.header) != table.header:
            titled = (k for k, title in enumerate(table.header) if title.strip())
            places = dict(zip(titled, wanted.by_name(layout.header), strict=True))
        table.lines += [line for line, _ in records]
        for k, column in enumerate(table.columns):
            column += [row[places[k]] for _, row in records] if k in places else [""] * len(records)


def decimals(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Returns each value's number of decimal places, up to one more than `MOST_DECIMALS`."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values * 10.0 ** np.arange(MOST_DECIMALS + 1)[:, None]
        return np.cumprod(np.abs(scaled - scaled.round()) > 1e-6, axis=0).sum(axis=0)
