"""A recording whose rows follow from time stamps: cut at gaps, resampled, or joined from files."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import cells, resampling, stamps
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.files import OpenTable
from lnn_hw.data.layout import TableLayout
from lnn_hw.data.limits import MAX_RATE_RATIO, check_readings
from lnn_hw.data.lines import Break, Record
from lnn_hw.errors import LnnError

# Beside other sensors, one that is so many times slower than the rate holds each reading until the
# next, as it does on the chip.
HELD_RATIO = 4
# The user is told if joining loses over this share of a sensor's time.
NOTABLE_LOSS = 0.1
# A column of at most so many whole numbers has no values between them.
MOST_STATES = 12


@dataclass(frozen=True)
class SensorFile:
    """One sensor's file in a recording, with the `seconds` of its `count` rows and its `breaks`."""

    name: str
    table: OpenTable
    seconds: NDArray[np.float64] | None
    count: int
    breaks: list[Break]


@dataclass(frozen=True)
class _StreamRows:
    """Where the samples of one stream lie in a sensor's rows from `start` to `end`.

    `places` count from `start`, and lie about `ratio` rows apart.
    """

    start: int
    end: int
    places: NDArray[np.float64]
    ratio: float = 1


class JoinedSensors:
    """An `OpenTable` of the files of some sensors. `seconds` holds its rows' times, if known."""

    def __init__(self, sensors: Sequence[SensorFile], wanted: Wanted) -> None:
        self.sensors, self.place, self.notes = sensors, wanted.place, list[str]()
        self.arrangement, first = wanted.conventions.arrangement, sensors[0]
        self.has_classes, self.breaks = first.table.has_classes, list[Break]()
        self.seconds: NDArray[np.float64] | None = None
        self.rate = None if self.arrangement.resampled_to else first.table.rate
        limits = (sensor.table.rate_limits for sensor in sensors if sensor.seconds is None)
        self.rate_limits = next(filter(None, limits), None)
        self.layout = first.table.layout
        # The sensor and the column that each column comes from.
        self.origins = [(0, k) for k in range(self.layout.width)]
        if len(sensors) > 1:
            self._join_columns(wanted)
        # For each stream, the stretch of each sensor. It is None if the rows are taken as they are.
        self.streams: list[list[_StreamRows]] | None = None
        for sensor in sensors:
            _check_stamps(sensor)
        if not any(sensor.count for sensor in sensors):
            return
        if self._share_rows():
            self._follow_one_clock()
        else:
            self._follow_several_clocks()

    def _join_columns(self, wanted: Wanted) -> None:
        """Builds the joined header.

        If a sensor shares a title with another, its name goes before each of its titles.
        """
        time_column = cells.folded(wanted.conventions.time_column)
        columns = [
            (s, k, title.strip(), unit)
            for s, layout in enumerate(sensor.table.layout for sensor in self.sensors)
            for k, (title, unit) in enumerate(
                zip(layout.titles(), layout.stated_units(), strict=True)
            )
            if title.strip() and not stamps.is_time(title) and k not in layout.clocks
            if cells.folded(title) != time_column
        ]
        if not columns:
            raise LnnError(f"{self.place}: its files hold only times. Join files with readings.")
        fields = (*wanted.fields, *wanted.unread)
        declared = {cells.folded(field.column) for field in fields}
        # A column of labels may stand in every file, and is then read from the first.
        outputs = [f for f in fields if f in wanted.unread or f.name in wanted.optional]
        read_once = {
            "label",
            *(cells.folded(f.column) for f in (outputs if wanted.closed else fields)),
        }
        firsts = {cells.folded(title): s for s, _, title, _ in reversed(columns)}
        columns = [
            column
            for column in columns
            if (key := cells.folded(column[2])) not in read_once or firsts[key] == column[0]
        ]
        stems = [cells.folded(split_unit(title)[0]) for _, _, title, _ in columns]
        counts = Counter(stems)
        sharing = {
            column[0] for column, stem in zip(columns, stems, strict=True) if counts[stem] > 1
        }
        header = []
        for (s, _, title, _), stem in zip(columns, stems, strict=True):
            full = f"{self.sensors[s].name} {title}"
            is_kept = counts[stem] == 1 and cells.folded(title) in read_once | declared
            is_named = cells.folded(full) in declared or (s in sharing and not is_kept)
            header.append(full if is_named else title)
        units = ((0, [unit for *_, unit in columns]),)
        self.layout = TableLayout("", 0, len(header), len(header), (), tuple(header), units)
        self.origins = [(s, k) for s, k, _, _ in columns]

    def _share_rows(self) -> bool:
        """Whether the files' rows belong together one by one. If not, all must have stamps."""
        first, rest = self.sensors[0], self.sensors[1:]
        timed = [sensor.seconds for sensor in self.sensors if sensor.seconds is not None]
        if all(sensor.count == first.count for sensor in rest):
            within = resampling.usual_step(timed[0]) / 10 if timed else 0
            if all(np.abs(seconds - timed[0]).max() <= within for seconds in timed):
                return True
        if len(timed) < len(self.sensors) or not all(sensor.count for sensor in self.sensors):
            counts = ", ".join(f"{sensor.name} has {sensor.count:,}" for sensor in self.sensors)
            raise LnnError(
                f"{self.place}: its files differ in their rows ({counts}), and no time stamps of a "
                "known unit show which belong together. Add those, or give `init` --rate."
            )
        if not self.arrangement.resampled_to:
            raise LnnError(
                f"{self.place}: its files have different time stamps. To join them on the model's "
                "rate, give the rules a 'rate' and the line 'resample'."
            )
        return False

    def _follow_one_clock(self) -> None:
        """Cuts files that share their rows at any gaps, and resamples them if the rules say so."""
        first = self.sensors[0]
        self.breaks = first.breaks
        seconds = next(
            (sensor.seconds for sensor in self.sensors if sensor.seconds is not None), None
        )
        if seconds is None:
            return
        gap = float(self.arrangement.longest_gap or resampling.usual_gap(seconds))
        tags = dict.fromkeys(resampling.stretch_starts(seconds, gap).tolist(), "") | dict(
            first.breaks
        )
        self.seconds, self.breaks = seconds, [Break(*pair) for pair in sorted(tags.items())]
        if not (rate := float(self.arrangement.resampled_to or 0)):
            return
        ratio = self._ratio(first, seconds, rate)
        self.streams, self.breaks, times, count = [], [], [], 0
        for start, end in resampling.bounds(list(tags), len(seconds)):
            taken = resampling.steadied(seconds[start:end])
            check_readings(self.place, (count + (taken[-1] - taken[0]) * rate) * self.layout.width)
            if resampling.is_at_rate(taken, rate):
                stretch = _StreamRows(start, end, np.arange(end - start, dtype=float))
                times.append(taken)
            else:
                times.append(resampling.grid(taken[0], taken[-1], rate))
                stretch = _StreamRows(start, end, resampling.places_of(times[-1], taken), ratio)
            self.streams.append([stretch] * len(self.sensors))
            if start in tags:
                self.breaks.append(Break(count, tags[start]))
            count += len(stretch.places)
        self.seconds = np.concatenate(times)

    def _follow_several_clocks(self) -> None:
        """Resamples files with different stamps. Each span that they all cover is a stream."""
        rate, stated_gap = float(self.arrangement.resampled_to or 0), self.arrangement.longest_gap
        clocks, ratios, spans, longest = [], [], [(-np.inf, np.inf)], 0.0
        for sensor in self.sensors:
            seconds = sensor.seconds
            assert seconds is not None
            if len(resampling.stretch_starts(seconds, np.inf)):
                raise LnnError(
                    f"{sensor.table.place}: its time stamps start again, so it cannot be joined "
                    "with the other files. Keep each session in files of its own."
                )
            gap = max(float(stated_gap or 0), resampling.usual_gap(seconds))
            rows = resampling.bounds(resampling.stretch_starts(seconds, gap), len(seconds))
            stretch_times = [resampling.steadied(seconds[start:end]) for start, end in rows]
            clocks.append(clock := np.maximum.accumulate(np.concatenate(stretch_times)))
            ratios.append(self._ratio(sensor, seconds, rate))
            spans = resampling.shared_spans(spans, [(clock[a], clock[b - 1]) for a, b in rows])
            longest = max(longest, sum(part[-1] - part[0] for part in stretch_times))
        self._check_shared(sum(end - start for start, end in spans), longest, rate)
        # The samples fall on those of the first sensor whose rate is nearest.
        leader = clocks[int(np.abs(np.log(ratios)).round(1).argmin())]
        self.streams, times, count = [], [], 0
        for start, end in spans:
            first = min(leader[min(int(leader.searchsorted(start)), len(leader) - 1)], end)
            times.append(grid := resampling.grid(first, end, rate))
            stretches = []
            for clock, ratio in zip(clocks, ratios, strict=True):
                a = max(int(clock.searchsorted(start, "right")) - 1, 0)
                b = int(clock.searchsorted(end)) + 1
                places = resampling.places_of(grid, clock[a:b])
                is_held = ratio < 1 / HELD_RATIO
                stretches.append(_StreamRows(a, b, np.floor(places) if is_held else places, ratio))
            self.streams.append(stretches)
            if count:
                self.breaks.append(Break(count, ""))
            count += len(grid)
        self.seconds = np.concatenate(times)

    def _ratio(self, sensor: SensorFile, seconds: NDArray[np.float64], rate: float) -> float:
        """How many of a sensor's rows there are to each sample."""
        ratio = 1 / (resampling.usual_step(seconds) * rate or 1)
        if not 1 / MAX_RATE_RATIO <= ratio <= MAX_RATE_RATIO:
            raise LnnError(
                f"{sensor.table.place}: it has {ratio * rate:,.4g} samples a second, which is over "
                f"{MAX_RATE_RATIO:,} times from the rate of {rate:,.10g}. Correct the rate, or the "
                "unit in 'time from'."
            )
        if abs(ratio - 1) > 0.05:
            self.notes.append(
                f"{sensor.table.place}: resampled from {ratio * rate:,.4g} to {rate:,.10g} Hz."
            )
        return ratio

    def _check_shared(self, shared: float, longest: float, rate: float) -> None:
        if not shared:
            raise LnnError(
                f"{self.place}: its files have no time in common, so they were not recorded "
                "together. Correct their stamps, or remove 'join files' from the rules."
            )
        check_readings(self.place, shared * rate * self.layout.width)
        if shared < (1 - NOTABLE_LOSS) * longest:
            self.notes.append(
                f"{self.place}: only for {shared:.4g} of its {longest:.4g} s do all the sensors "
                "have readings. The rest is left out."
            )

    def rows(self) -> Iterator[Record]:
        """Each sample, as the texts of the last row that each file had by then."""
        for records in zip(*map(self._rows_of, range(len(self.sensors))), strict=True):
            yield records[0][0], [records[s][1][k] for s, k in self.origins]

    def _rows_of(self, s: int) -> Iterator[Record]:
        rows, reached = self.sensors[s].table.rows(), -1
        if self.streams is None:
            yield from rows
            return
        for stream in self.streams:
            for index in (stream[s].start + stream[s].places.astype(int)).tolist():
                while reached < index:
                    record, reached = next(rows), reached + 1
                yield record

    def blocks(
        self, wanted: Wanted, columns: Sequence[int] | None = None
    ) -> Iterator[NDArray[np.float64]]:
        if self.streams is None and len(self.sensors) == 1:
            yield from self.sensors[0].table.blocks(wanted, columns)
            return
        places = self.layout.columns(wanted) if columns is None else columns
        read: dict[int, NDArray[np.float64]] = {}
        for s, sensor in enumerate(self.sensors):
            field_numbers = [n for n, k in enumerate(places) if self.origins[k][0] == s]
            if not field_numbers or not sensor.count:
                continue
            fields = tuple(wanted.fields[n] for n in field_numbers)
            asked = dataclasses.replace(wanted, place=sensor.table.place, fields=fields)
            sources = [self.origins[places[n]][1] for n in field_numbers]
            values = np.concatenate(list(sensor.table.blocks(asked, sources)))
            for n, field, column in zip(field_numbers, fields, values.T, strict=True):
                read[n] = self._sampled(s, column, is_signal=field.kind == "number")
        if read:
            yield np.array([read[n] for n in range(len(places))]).T

    def _sampled(self, s: int, column: NDArray[np.float64], is_signal: bool) -> NDArray[np.float64]:
        """Resamples one column of sensor `s`.

        A signal is interpolated. A label, a state or a number with gaps holds its value.
        """
        if self.streams is None:
            return column
        is_state = (column == column.round()).all() and len(np.unique(column)) <= MOST_STATES
        streams, is_signal = [], is_signal and not is_state and bool(np.isfinite(column).all())
        for stretch in (stream[s] for stream in self.streams):
            readings = column[stretch.start : stretch.end]
            if is_signal:
                streams.append(resampling.interpolated(readings, stretch.places, stretch.ratio))
            else:
                streams.append(readings[stretch.places.astype(int)])
        return np.concatenate(streams)

    def stamps(self, k: int) -> tuple[NDArray[np.float64], bool]:
        return stamps.parsed([row[k] for _, row in self.rows()])

    def check_stamps(self, rows: list[Record]) -> None:
        if len(self.sensors) == 1:
            self.sensors[0].table.check_stamps(rows)

    def remarks(self) -> list[str]:
        gaps = sum(not start.tag for start in self.breaks)
        notes = [f"{self.place}: gaps in its time stamps cut it into {gaps + 1:,} streams."]
        others = (remark for sensor in self.sensors for remark in sensor.table.remarks())
        return [*others, *self.notes, *(notes if gaps else [])]


def _check_stamps(sensor: SensorFile) -> None:
    if sensor.seconds is None:
        return
    if len(bad := np.flatnonzero(~(np.abs(sensor.seconds) < 1e15))):
        raise LnnError(
            f"{sensor.table.place}: row {bad[0] + 1:,} has no time stamp that can be read. "
            "Fill it in, or remove the row."
        )
    steps = np.diff(sensor.seconds)
    if (steps < 0).sum() > max((steps > 0).sum(), 2):
        raise LnnError(
            f"{sensor.table.place}: its times fall, so its newest row comes first. "
            "Reverse the rows."
        )
