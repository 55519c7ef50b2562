"""Any table or folder of recordings to rows of input codes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import folders, formats, health, summary
from lnn_hw.data.columns import Wanted
from lnn_hw.data.excerpts import most_samples, thinned
from lnn_hw.data.groups import group_of, identity
from lnn_hw.data.limits import MAX_READINGS
from lnn_hw.data.marks import Tracking, with_marks
from lnn_hw.data.ranges import Ranges
from lnn_hw.data.rates import RateCheck
from lnn_hw.data.rows import MARK_LABEL, NO_GROUP, Rows
from lnn_hw.data.sources import RowBlock, Table, blocks, is_folder, is_path, place_of
from lnn_hw.errors import LnnError
from lnn_hw.progress import say, step
from lnn_hw.rules.arrangement import Arrangement
from lnn_hw.rules.conventions import Conventions, conventions_in
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_FIELDS
from lnn_hw.rules.source import listing
from lnn_hw.rules.theory import Theory

# The bit that lets an anomaly detector adapt.
LEARN = "learn"


class ReadingModel(Protocol):
    """The attributes of a trained model that the reader needs."""

    @property
    def inputs(self) -> Sequence[Field]: ...
    @property
    def outputs(self) -> Sequence[Field]: ...
    @property
    def recording(self) -> str: ...
    @property
    def rate(self) -> Fraction | None: ...
    @property
    def longest(self) -> int: ...
    @property
    def due(self) -> str: ...
    @property
    def timed(self) -> bool: ...
    @property
    def written(self) -> str: ...
    @property
    def format(self) -> int: ...


Declared = Theory | ReadingModel


def rows_for(declared: Declared, source: Table, **options: Any) -> Rows:
    """A table or a folder of recordings, as a theory or a model declares it.

    For `training`, a very long stream is thinned to what training would take of it.
    """
    if isinstance(source, Rows) or not isinstance(declared, Theory) or declared.due:
        return read_rows(source, **_declarations(declared), **options)
    most = most_samples(declared)
    if most and options.get("training") and not declared.conventions.marks_events:
        options["excerpt"] = most, declared.every
    rows = read_rows(source, **_declarations(declared), **options)
    notes = summary.short_recordings(rows, declared.every, declared.ports)
    return replace(rows, notes=(*rows.notes, *notes))


def held_back_rows(theory: Theory, test: Table, data: Table) -> Rows | None:
    """The rows to score: those of `test`, or else any that the folder `data` holds back."""
    arrangement = theory.conventions.arrangement
    if test is None and arrangement.testing and is_folder(data):
        recordings = folders.recordings(Path(data), arrangement, quiet=True)
        if len({file.is_test for file in recordings}) > 1:
            test = data
    return None if test is None else rows_for(theory, test, testing=True)


def at_recorded_rate(theory: Theory, rows: Rows | None) -> Theory:
    """Gives rules for a stream that declare no rate the rate of their training rows."""
    if rows is None or theory.rate or not theory.timed:
        return theory
    return replace(theory, rate=rows.rate)


def with_marked_events(theory: Theory, rows: Rows | None) -> Theory:
    """Declares that labels mark events, if the rows have marks from tracks of points."""
    if rows is None or rows.marks is None:
        return theory
    return replace(theory, conventions=replace(theory.conventions, marks_events=True))


def chunks_for(declared: Declared, source: Table, **options: Any) -> Iterator[Rows]:
    return read_chunks(source, **_declarations(declared), **options)


def _declarations(declared: Declared) -> dict[str, Any]:
    """Returns the arguments of `read_chunks` that a theory or a model declares.

    Outputs that a model adds, such as scores and flags, are in no table and are left out.
    """
    sent = declared.ports if isinstance(declared, Theory) else declared.outputs
    outputs = [output for output in sent if output.position < MAX_FIELDS]
    timing = {"recording": declared.recording, "rate": declared.rate, "longest": declared.longest}
    if isinstance(declared, Theory):
        conventions = declared.conventions
    else:
        conventions = conventions_in(declared.written, declared.inputs, declared.format)
    fields = {"inputs": declared.inputs, "outputs": outputs}
    kind = {"stream": declared.timed, "triggered": bool(declared.due) and not declared.longest}
    return {**fields, **timing, **kind, "conventions": conventions}


def read_rows(
    source: Table,
    inputs: Sequence[Field],
    outputs: Sequence[Field] = (),
    excerpt: tuple[int, int] | None = None,
    **options: Any,
) -> Rows:
    """A whole table, or rows that were read already. See `read_chunks` for the options.

    A forecast's target is a later row's value, so the last rows of each recording are dropped.
    An `excerpt` gives the most rows to keep of a stream, and the rows of each result's block.
    """
    if isinstance(source, Rows):
        return source
    chunks, size, place = [], 0, place_of(source)
    rates = RateCheck(
        options.get("conventions"), options.pop("rate", None), options.get("stream", False)
    )
    with step(f"Reading {place}"):
        read = read_chunks(source, inputs, outputs, rate=rates, **options)
        for chunk in thinned(read, *excerpt) if excerpt else read:
            chunks.append(chunk)
            if (size := size + len(chunk) * (len(inputs) + len(chunk.targets))) > MAX_READINGS:
                raise LnnError(f"{place}: it holds over {MAX_READINGS:,} readings. Use a part.")
    if not size:
        raise LnnError(f"{place}: the table has no rows. Name one that has.")
    rows = _joined(chunks, {output.name: output for output in outputs}, rates.found())
    names = [o.name for o in outputs if not o.anomaly and o.name in rows.targets]
    for name in (name for name in names if not rows.known(name).any()):
        noun = "row" if rows.marks is None else "mark"
        raise LnnError(f"{place}: no {noun} has a value for '{name}'. Label some.")
    if names and (rates.conventions.marks_events or rows.marks is not None):
        rows = with_marks(rows, names, place)
    ahead = {output.name: output.ahead for output in outputs if output.name in rows.targets}
    if not (reach := max(ahead.values(), default=0)):
        return rows
    with_target = np.flatnonzero(rows.ages()[reach:] >= reach)
    if not len(with_target):
        raise LnnError(f"{place}: no recording is over {reach} rows long. Forecast less far ahead.")
    targets = {name: y[with_target + ahead[name]] for name, y in rows.targets.items()}
    return replace(rows.take(with_target), targets=targets)


def _joined(chunks: list[Rows], outputs: dict[str, Field], rate: Fraction | None) -> Rows:
    def joined(arrays: list[Any], kind: type) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays, dtype=kind)

    marks = None
    if any(chunk.marks is not None for chunk in chunks):
        arrays = [np.zeros(len(c), np.int32) if c.marks is None else c.marks for c in chunks]
        marks = np.concatenate(arrays)
    label_type = np.int64 if marks is None else MARK_LABEL
    kinds = {name: label_type if outputs[name].labels else float for name in chunks[0].targets}
    return Rows(
        joined([chunk.codes for chunk in chunks], np.int64),
        {name: joined([c.targets[name] for c in chunks], kind) for name, kind in kinds.items()},
        joined([chunk.first for chunk in chunks], bool),
        chunks[-1].clamped,
        tuple(name for chunk in chunks for name in chunk.names),
        joined([chunk.readings for chunk in chunks], float),
        joined([chunk.groups for chunk in chunks], np.int32) if chunks[-1].group_names else None,
        chunks[-1].group_names,
        chunks[-1].notes,
        rate,
        marks,
    )


def read_chunks(
    source: Table,
    inputs: Sequence[Field],
    outputs: Sequence[Field] = (),
    *,
    recording: str = "",
    rate: Fraction | float | RateCheck | None = None,
    longest: int = 0,
    stream: bool = False,
    triggered: bool = False,
    labelled: bool = True,
    clamp: bool = False,
    exact: bool = False,
    training: bool = False,
    testing: bool = False,
    conventions: Conventions | None = None,
) -> Iterator[Rows]:
    """A table in pieces of bounded size, at least one.

    Codes and labels are of the narrowest signed type that holds them. A piece's `clamped`,
    `group_names` and `notes` are those so far, and its `names` those of the recordings that start
    in it.

    A new recording starts with each file of a folder, and wherever the column `recording` changes.
    None may be longer than any `longest`, and all must have the `rate`, or else the first one's.
    In recordings and in any other `stream`, a label may be empty. Label tracks mark events if the
    `conventions` say so, or if they hold points and the rules are `triggered` by events.

    If not `labelled`, the outputs' columns are neither read nor needed. A table with most of a
    column far out of range is refused, unless `clamp` is set. `exact` keeps the readings too.

    Labelled rows get the groups that the `conventions` declare, where those can be read. Rows for
    `training` must each have one. Of a folder that is split, only one part is read for `training`,
    and only the other for `testing`.

    Where an output is an anomaly, any reading is clamped, since it may be the fault. Neither that
    output nor a bit `learn` needs a column.
    """
    read, unread = (outputs, ()) if labelled else ((), outputs)
    conventions = conventions or Conventions()
    arrangement, recordings = conventions.arrangement, None
    if is_path(source):
        recordings = _recordings_to_read(Path(source), arrangement, read, training, testing)
    may_hold_clips = is_path(source) and stream and formats.may_hold_clips(Path(source))
    marked = bool(recording) or is_folder(source) or may_hold_clips
    marked = marked or (arrangement.splits_files if is_path(source) else arrangement.follows_stamps)
    input_columns = {field.column for field in inputs}
    detects_anomalies = any(output.anomaly for output in outputs)
    switches = (f for f in inputs if detects_anomalies and f.kind == "bit" and f.name == LEARN)
    spare = (*(f for f in read if f.anomaly), *switches)
    tracking = Tracking(conventions.marks_events, triggered) if read else None
    tracked = any(file.track or file.spans for file in recordings or ())
    stream = stream or tracked or conventions.marks_events
    optional = [
        f for f in read if (stream or marked or f.anomaly) and f.column not in input_columns
    ]
    markers = [Field(recording, recording, "labels")] if recording else []
    column, group = conventions.group_column, None
    if labelled and column and column != recording:
        group = Field(f"the groups of {column}", column, "labels")
        markers.insert(0, group)
        if not training:
            optional.append(group)
    wanted = Wanted(
        place_of(source),
        (*inputs, *read, *markers),
        tuple(unread),
        recording,
        closed=bool(outputs),
        optional=frozenset(field.name for field in optional),
        spare=spare if len(spare) < len(inputs) + len(read) else (),
        group=group,
        conventions=conventions,
        by_label=training,
    )
    ranges = Ranges((*inputs, *read), wanted.optional, clamp or detects_anomalies)
    starts, grouping = _Starts(wanted, longest), _Groups(source, wanted, training)

    rates = rate if isinstance(rate, RateCheck) else RateCheck(conventions, rate, stream)

    def notes() -> tuple[str, ...]:
        healthy = (health.account(wanted.faulty),) if wanted.faulty else ()
        return (*healthy, *(tracking.notes() if tracking else ()))

    def rows(block: RowBlock) -> Rows:
        codes, columns = ranges.codes(block), block.columns
        targets = {
            field.name: codes[:, k] if field.labels else columns[k].astype(float)
            for k, field in enumerate(read, len(inputs))
        }
        first, names = starts(block) if marked or longest else (None, ())
        clamped = {field.name: n for field, n in zip(inputs, ranges.outside, strict=False) if n}
        readings = np.stack(columns[: len(inputs)], axis=1, dtype=float) if exact else None
        groups = grouping(block) if labelled else None
        details = (clamped, names, readings, groups, grouping.names(), notes())
        return Rows(codes[:, : len(inputs)], targets, first, *details, marks=block.marks)

    # A lone table whose rows have no order may have any stamps.
    timed = rates.rate or stream or marked or conventions.time_step
    row_blocks = blocks(
        source,
        wanted,
        len(inputs),
        rates if timed else None,
        tracking=tracking,
        recordings=recordings,
    )
    yield from map(rows, row_blocks)
    # What a track leaves out is known only at the end, so a last piece with no rows tells it.
    if not ranges.rows or (tracking and tracking.notes()):
        yield rows(RowBlock([np.zeros(0)] * len(wanted.fields), wanted.place))
    ranges.report(wanted.place, len(inputs))


def _recordings_to_read(
    path: Path, arrangement: Arrangement, outputs: Sequence[Field], training: bool, testing: bool
) -> list[folders.Recording]:
    """The recordings to read."""
    recordings = folders.recordings(path, arrangement, quiet=False)
    if training or testing:
        recordings = folders.part_of_split(recordings, is_test=testing)
    if outputs and arrangement.labels and arrangement.labels.kind == "list":
        unlisted = [file.name for file in recordings if not file.label]
        if 0 < len(unlisted) < len(recordings):
            say(
                f"{path}: skipped recordings with no label ({len(unlisted):,}): "
                f"{listing(unlisted, 3)}."
            )
            recordings = [file for file in recordings if file.label]
    has_default_layout = (
        arrangement.labels in (None, folders.FIRST_FOLDER) and not arrangement.training
    )
    return folders.in_label_order(recordings) if training and not has_default_layout else recordings


class _Starts:
    """A tracker of where recordings start in successive blocks, and of their names."""

    def __init__(self, wanted: Wanted, longest: int) -> None:
        self.wanted, self.longest = wanted, longest
        self.file, self.tag, self.previous, self.length = "", "", -1.0, 0

    def __call__(self, block: RowBlock) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
        first, numbers = np.zeros(len(block.columns[0]), bool), block.columns[-1]
        if not len(first):
            return first, ()
        first[0], self.file = bool(block.starts) or not self.length, block.starts or self.file
        self.tag = "" if block.starts else self.tag
        tags, names = ({0: ""} if first[0] else {}) | dict(block.breaks), []
        for row, tag in tags.items():
            first[row], self.tag = True, tag or self.tag
            names.append((self.file or block.place) + self.tag)
        if self.wanted.recording:
            first |= np.diff(numbers, prepend=self.previous) != 0
            self.previous, texts = numbers[-1], list(self.wanted.texts[self.wanted.recording])
            names = [f"{self.file} {texts[int(k)]}".strip() for k in numbers[first]]
        lengths = np.diff([-self.length, *np.flatnonzero(first), len(first)])
        self.length = int(lengths[-1])
        if 0 < self.longest < lengths.max():
            raise LnnError(
                f"{block.place}: a recording has over {self.longest:,} samples, the most that the "
                "rules allow. Cut it, or raise the number in 'every recording up to'."
            )
        return first, tuple(names)


class _Groups:
    """A tracker of the group of each row in successive blocks.

    If groups are `needed`, a row with none is refused.
    """

    def __init__(self, source: Table, wanted: Wanted, needed: bool) -> None:
        self.wanted, self.needed = wanted, needed
        self.column, self.pattern = (
            wanted.conventions.group_column,
            wanted.conventions.group_pattern,
        )
        self.path = Path(source).name if is_path(source) else ""
        self.texts = wanted.texts.setdefault(self.column, {}) if self.column else {}
        # Each group's number and first spelling, by its identity, and the group of each text.
        self.by_identity: dict[str, tuple[int, str]] = {}
        self.of_text: list[int] = []

    def names(self) -> tuple[str, ...]:
        return tuple(name for _, name in self.by_identity.values())

    def _number(self, name: str) -> int:
        return self.by_identity.setdefault(identity(name), (len(self.by_identity), name))[0]

    def __call__(self, block: RowBlock) -> NDArray[np.int32] | None:
        if self.column:
            return self._by_column(block)
        return self._by_path(block) if self.pattern else None

    def _by_column(self, block: RowBlock) -> NDArray[np.int32]:
        group = self.wanted.group
        groups = block.columns[self.wanted.fields.index(group) if group else -1].astype(np.int32)
        if self.needed and (groups == NO_GROUP).any():
            raise LnnError(
                f"{block.place}: it has no column '{self.column}' to name the groups. "
                "Add one, or correct the line 'groups from' in the rules."
            )
        self.of_text += map(self._number, islice(self.texts, len(self.of_text), None))
        # NO_GROUP is -1, and so picks the last entry.
        return np.array([*self.of_text, NO_GROUP], np.int32)[groups]

    def _by_path(self, block: RowBlock) -> NDArray[np.int32]:
        self.path, count = block.key or self.path, len(block.columns[0])
        if name := group_of(self.pattern, self.path):
            return np.full(count, self._number(name), np.int32)
        if self.needed and count:
            raise LnnError(
                f"{block.place}: nothing in its path matches '{self.pattern}', so it has no group. "
                "Rename it, or correct the line 'groups matching' in the rules."
            )
        return np.full(count, NO_GROUP, np.int32)
