"""Drafts a rule file for a table or a folder of recordings."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import Literal

import numpy as np

from lnn_hw.data import cells, folders, groups, stamps, summary
from lnn_hw.data.columns import Wanted, split_unit
from lnn_hw.data.counters import order_only
from lnn_hw.data.declare import (
    JUDGED_CELLS,
    MOST_EMPTY,
    Contents,
    UnusableError,
    contents,
    declared,
)
from lnn_hw.data.detect import sensors
from lnn_hw.data.detect.findings import InitOptions
from lnn_hw.data.draft_events import MARKS, marks_line, track_output
from lnn_hw.data.draft_example import example_rule
from lnn_hw.data.draft_timing import event_rate_line, longest_clip, recording_columns
from lnn_hw.data.extent import extent
from lnn_hw.data.group_words import SPLITS
from lnn_hw.data.reader import chunks_for, rows_for
from lnn_hw.data.settling import Settlement
from lnn_hw.data.sources import Table, is_folder, is_path, place_of
from lnn_hw.data.survey import survey
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import BIT_LABELS, Field
from lnn_hw.rules.limits import MAX_NAME
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import Subject, to_text
from lnn_hw.rules.source import listing, shown
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import Theory

FOLDER_LABEL, ANOMALY = "label", "anomaly"
# Fewer healthy recordings than this cannot show how much whole ones vary.
LEAST_HEALTHY = 20


class RuleFileDraft:
    """The rule file that `init` proposes for some data. `text` writes it out.

    `column_contents` holds the contents of each column that is declared, by its number from 0.
    """

    def __init__(self, data: Table, choices: InitOptions) -> None:
        self.data, self.place = data, place_of(data)
        self.every, self.healthy = choices.every, choices.healthy
        self.events, self.event_rate = choices.events, choices.event_rate
        self.table = table = survey(data, choices)
        self.stream = table.stream or bool(table.rate)
        # What was understood of the recordings, and what the user should check of it.
        self.summary: list[str] = []
        self.titles = [" ".join(title.split()) for title in table.header] or [
            f"column{k + 1}" for k in range(len(table.columns))
        ]
        self.notes: list[str] = []
        self.target = self._target(table.target)
        # The rows on which a recording starts.
        self.first = np.isin(np.arange(len(table.columns[0])), [0, *table.starts, *table.breaks])
        self.settled = Settlement(table, self.titles, self.target, self.place, self.notes)
        labels = [label.strip() for label in self._labels()]
        self.settled.find_identifiers(labels, self.stream, guess=choices.groups != "")
        if choices.groups is None:
            self.settled.propose_groups(labels, self.healthy)
        elif choices.groups:
            self.settled.take_groups(choices.groups)
        if self.healthy:
            self.settled.settle_health(choices.healthy_folders)
        self.settled.settle_time()
        self.names = recording_columns(table, self.target, self.stream)
        self.recording = self._recording()
        # The rows of each recording, and the name of its file.
        firsts = np.flatnonzero(self.first)
        self.lengths = np.diff([*firsts, len(self.first)]).tolist()
        owners = np.searchsorted(table.starts, firsts, "right") - 1 if table.files else ()
        self.owners = [table.files[k].name for k in owners]
        starts = (cell for column in table.columns for cell in column[:JUDGED_CELLS])
        marks, self.column_contents = cells.decimal_marks(starts), dict[int, Contents]()
        for k, column in enumerate(table.columns):
            try:
                self.column_contents[k] = contents(column, marks)
                if k == self.target and table.has_classes:
                    self.column_contents[k] = Contents({}, list(dict.fromkeys(column)), set())
                if k != self.target and not table.sound:
                    self._check_input(k)
            except UnusableError as cause:
                self._leave_out(k, cause)
        if not table.sound and (table.header or is_path(data)):
            self._leave_out_counters()
        if not table.whole:
            self._read_the_rest()

    def text(self) -> str:
        fields = self._fields()
        is_readable = self._note_gaps()
        if self.healthy:
            output = self._anomaly(None if self.target is None else fields.pop(self.target))
            header = "A draft for healthy rows. The ranges leave room for faults."
        else:
            output = self._outer_label() if self.target is None else fields.pop(self.target)
            header = "A draft. Check the ranges, and remove any input that gives the answer away."
        if not fields:
            raise LnnError(f"{self.place}: no column could be an input. Add one with readings.")
        theory, columns = Theory(tuple(fields.values()), (output,), {}, {}, ()), self.table.columns
        warnings: dict[Subject, str] = {
            field.name: "may give the answer away"
            for k, field in fields.items()
            if field.labels and output.labels and not self.healthy
            if _leaks_target(columns[k], self._labels())
        }
        timing = "".join(
            f"{line}\n" for line in [*self._timing(), *self.settled.lines(theory.inputs)]
        )
        if self.stream and self.table.files:
            self.summary = self._summary(theory.inputs, output)
        declarations = to_text(theory, warnings, "\n".join([header, *self.summary, *self.notes]))
        if self.events:
            marks = MARKS
            if is_readable:
                marks = marks_line(rows_for(parse(f"{declarations}{timing}{MARKS}\n"), self.data))
            timing += f"{marks}\n"
        elif self.table.tracked and is_readable:
            for _ in chunks_for(parse(declarations + timing), self.data):
                pass  # Reading refuses tracks that do not fit.
        return declarations + timing + example_rule(theory.inputs, output, self.stream, self.events)

    def _summary(self, inputs: tuple[Field, ...], output: Field) -> list[str]:
        table, conventions = self.table, self.settled.conventions
        label_of = {file.name: file.label for file in table.files}
        labels = [label_of[name] for name in self.owners] if self._has_outer_labels() else []
        names = [groups.group_of(conventions.group_pattern, file.key) for file in table.files]
        if conventions.group_column:
            names = table.columns[self.titles.index(conventions.group_column)]
        counted: Counter[str] | tuple[str, ...] = () if output.anomaly else output.labels
        if any(labels):
            spellings = {cells.folded(label): label for label in reversed(labels)}
            counted = Counter(spellings[cells.folded(label)] for label in labels)
        lines = summary.understood(
            self.lengths,
            sum(len(file.sensors) or 1 for file in table.files),
            len(table.held_back),
            counted or ([] if output.labels else [output.name]),
            list({groups.identity(name): name for name in dict.fromkeys(names) if name}.values()),
            [field.name for field in inputs],
            self.settled.rate,
        )
        owners = [name or self.place for name in self.owners]
        return [
            *lines,
            *table.notes,
            *summary.too_short(owners, self.lengths, labels, self.every or 1),
        ]

    def _has_outer_labels(self) -> bool:
        """Whether each recording has one label, from its path or from a list."""
        files = self.table.files
        return self.target is None and not any(file.track or file.spans for file in files)

    def _target(self, target: str | None) -> int | None:
        """Returns the target's column, or None if no column holds the labels."""
        table = self.table
        if table.tracked and self.healthy:
            track = next(file.track for file in table.files if file.track)
            raise LnnError(f"{track}: this track holds labels. Remove it, or drop --healthy.")
        if target is None and not table.conventions.arrangement.labels:
            usual = (ANOMALY, FOLDER_LABEL) if self.healthy else (FOLDER_LABEL,)
            target = next((name for name in usual if name in map(cells.folded, table.header)), None)
        if target is None and (self.healthy or table.tracked):
            return None
        if target is None:
            loose = [str(file.path) for file in table.files if not file.label]
            if loose or not table.files:
                where = loose[0] if 0 < len(loose) < len(table.files) else self.place
                remedy = "Name their column with --target, or keep" if not table.sound else "Keep"
                raise LnnError(
                    f"{where}: nothing says what the labels are. "
                    f"{remedy} the recordings in a subfolder for each label, or put a label track "
                    "NAME.txt beside each, or say with --labels where their paths have them. "
                    "If all show normal running, give --healthy."
                )
            return None
        if table.header:
            wanted = Wanted(self.place, (Field(target, target, "number"),))
            return wanted.by_name(table.header)[0]
        if target not in [str(k + 1) for k in range(len(table.columns))]:
            raise LnnError(
                f"{self.place}: the table has no header, so no column is called '{target}'. "
                f"Give the target's number, from 1 to {len(table.columns)}."
            )
        return int(target) - 1

    def _labels(self) -> list[str]:
        """The label of each row."""
        table = self.table
        if self.target is not None:
            return table.columns[self.target]
        if not table.files:
            return [""] * len(self.first)
        lengths = np.diff([*table.starts, len(table.lines)])
        return np.repeat([file.label for file in table.files], lengths).tolist()

    def _recording(self) -> str:
        """Chooses the column that names the recordings, and marks the rows on which they start.

        It is the candidate that changes most often, if any cuts finer than the files do.
        """
        known = self.first.copy()
        known[self.table.after_gaps] = False
        finer = {k: changes for k, changes in self.names.items() if (changes & ~known).any()}
        if not finer:
            return ""
        best = max(finer, key=lambda k: finer[k].sum())
        self.first |= finer[best]
        return self.titles[best]

    def _check_input(self, k: int) -> None:
        column_contents, column, title = (
            self.column_contents[k],
            self.table.columns[k],
            self.titles[k],
        )
        if column_contents.labels and 2 * sum(map(cells.is_clock, column[:20])) > len(column[:20]):
            raise UnusableError("it is a date or a time")
        if self.stream:
            sensors.check_rows(self.place, title, column)
        if not self.table.header:
            return
        if not title or not title.isprintable() or len(title) > MAX_NAME:
            raise UnusableError("it has no usable name")
        if self.titles.count(title) > 1:
            raise UnusableError("another column has the same name")
        if title == self.settled.conventions.group_column:
            raise UnusableError("it names the groups")
        if title == self.settled.conventions.time_column:
            raise UnusableError("it is a date or a time")
        if cells.folded(title) == FOLDER_LABEL and self.table.conventions.arrangement.labels:
            raise UnusableError("the labels are written elsewhere")
        if k in self.names:
            raise UnusableError("it names recordings")
        if k in self.settled.identifiers:
            raise UnusableError("it names who or what was recorded")
        if (gaps := len(self._gaps(k))) > MOST_EMPTY * len(column):
            raise UnusableError(f"{gaps:,} of its cells have no value")

    def _leave_out_counters(self) -> None:
        causes = {}
        for k, column_contents in self.column_contents.items():
            if column_contents.values and k != self.target:
                column = self.table.columns[k]
                values = np.array(
                    [column_contents.values.get(cell.strip(), np.nan) for cell in column]
                )
                if cause := order_only(self.titles[k], values, self.first, self.stream):
                    causes[k] = cause
        others = self.column_contents.keys() - {self.target, *causes}
        for k, cause in causes.items():
            # The only input of a plain table may be swept, as in a calibration.
            if others or self.stream or stamps.is_time(self.titles[k]):
                self._leave_out(k, UnusableError(cause), skipped=self.settled.adopt_counter(k))

    def _gaps(self, k: int) -> list[int]:
        gaps = self.column_contents[k].gaps
        column = self.table.columns[k] if gaps else []
        return [row for row, cell in enumerate(column) if cell.strip() in gaps]

    def _leave_out(self, k: int, cause: UnusableError, skipped: bool = False) -> None:
        """Drops a column from the draft with a note, or refuses if it cannot be dropped.

        A table with no header can only do without a column of times, which the reader skips.
        `skipped` says that this column is one.
        """
        self.column_contents.pop(k, None)
        if k == self.target or not (
            self.table.header or skipped or cells.is_clock(self.table.columns[k][0])
        ):
            raise LnnError(
                f"{self.place}: column {k + 1} cannot be declared: {cause}. "
                + ("Choose another target." if k == self.target else "Add a header row.")
            ) from None
        title = self.titles[k]
        if title != self.recording or not title:
            name = ascii(title) if not title.isprintable() else title or k + 1
            self.notes.append(f"Left out: {name}: {cause}.")

    def _read_the_rest(self) -> None:
        """Widens the ranges and adds labels, by the rows that the survey left."""
        fields = {
            k: Field(str(k), self.titles[k], self._kind(k), position=k)
            for k in self.column_contents
        }
        for k, unit in enumerate(self.table.units):
            if k in fields and fields[k].kind == "number":
                fields[k] = replace(fields[k], unit=unit)
        scales = self.settled.scales(list(fields.values()))
        conventions = replace(self.settled.conventions, wav_scales=scales)
        rate = float(self.settled.rate) if self.settled.rate else None
        try:
            rest = extent(
                self.data,
                self.table.files,
                list(fields.values()),
                self.recording,
                conventions,
                rate,
            )
        except LnnError as error:
            if self.table.sound or conventions.arrangement.resampled_to:
                raise
            self.notes.append(f"Only {len(self.first):,} rows were read, because of {error}")
            return
        self.lengths, self.owners = rest.lengths, rest.files
        for k, field in fields.items():
            more = rest.numbers.get(field.column, ()), rest.texts.get(field.column, ())
            if field.kind == "labels" and not self.column_contents[k].labels:
                self.column_contents[k] = contents(list(more[1]), set())
            else:
                self.column_contents[k] = self.column_contents[k].extended(*more)

    def _kind(self, k: int) -> Literal["labels", "number"]:
        """Returns how to read the rest of a column. A target with no label yet takes any text."""
        column_contents = self.column_contents[k]
        return (
            "labels"
            if column_contents.labels or (k == self.target and not column_contents.values)
            else "number"
        )

    def _fields(self) -> dict[int, Field]:
        fields, table = dict[int, Field](), self.table
        taken = {FOLDER_LABEL} if self.target is None else set()
        taken = {ANOMALY, f"{ANOMALY}_score"} if self.healthy else taken
        for k, column_contents in list(self.column_contents.items()):
            try:
                droppable = table.header and not table.sound and k != self.target
                # A healthy constant stays, since any change in it is an anomaly.
                droppable = droppable and not (self.healthy and column_contents.values)
                if (
                    droppable
                    and len({*column_contents.values.values(), *column_contents.labels}) < 2
                ):
                    raise UnusableError("it is constant")
                field = declared(
                    column_contents,
                    k == self.target,
                    self.stream,
                    self.healthy,
                    table.ranges.get(self.titles[k]),
                )
            except UnusableError as cause:
                self._leave_out(k, cause)
                continue
            if table.sound and field.labels:
                field = Field("", "", "number", low=Fraction(-1), grid="step")  # A silent channel.
            name, unit = _name(self.titles[k], taken)
            taken.add(name)
            unit = unit or "".join(table.units[k : k + 1])
            unit = (
                unit
                if field.kind == "number" and unit.isprintable() and len(unit) <= MAX_NAME
                else ""
            )
            fields[k] = replace(field, name=name, column=self.titles[k], unit=unit, position=k)
        return fields

    def _note_gaps(self) -> bool:
        """Notes any cells that lack a value, and tells whether none does."""
        gaps = {
            row: self.table.columns[k][row].strip()
            for k in self.column_contents
            for row in self._gaps(k)
            if k != self.target
            or self.table.columns[k][row].strip()
            or not (self.stream or self.recording)
        }
        if gaps:
            examples = [
                f"{self.table.place(row)} ({shown(gaps[row]) if gaps[row] else 'empty'})"
                for row in sorted(gaps)[:10]
            ]
            self.notes.append(
                f"Fill in or remove the rows in which a cell has no value ({len(gaps):,}): "
                + ", ".join([*examples, "..."] if len(gaps) > 10 else examples)
            )
        return not gaps

    def _anomaly(self, target: Field | None) -> Field:
        """Returns the anomaly output. A target of bits says which rows are faulty, for scoring."""
        if target and target.kind == "bit":
            return replace(target, name=ANOMALY, anomaly=True)
        if target:
            self.notes.append(f"Left out: {target.column}: it holds labels, and is not a bit.")
        return Field(ANOMALY, ANOMALY, "bit", BIT_LABELS, position=len(self.titles), anomaly=True)

    def _outer_label(self) -> Field:
        """The output, where no column holds it."""
        if self.table.tracked:
            field = track_output(self.table.files, self.events, self.place)
        else:
            field = self._folder_label()
        return replace(field, name=FOLDER_LABEL, column=FOLDER_LABEL, position=len(self.titles))

    def _folder_label(self) -> Field:
        names = folders.labels_of(self.table.files)
        if len(names) < 2 or {name.lower() for name in names} <= SPLITS:
            raise LnnError(
                f"{self.place}: its subfolders are {listing(names)}, which are not labels. "
                "Name the folder that has a subfolder for each label, or give --target."
            )
        try:
            return declared(Contents({}, names, set()), is_target=True, stream=True)
        except UnusableError as cause:
            raise LnnError(
                f"{self.place}: its subfolders cannot be labels: {cause}. Rename them."
            ) from None

    def _timing(self) -> list[str]:
        rate, lines = self.settled.rate, []
        if rate:
            lines.append(f"rate {spelling.number(rate)} Hz")
        if self.recording:
            lines.append(f"recording from {spelling.quoted(self.recording)}")
        if self.every:
            lines.append(f"every {self.every}")
        elif has_clips := self._has_clips():
            shortest, longest = min(self.lengths), max(self.lengths)
            most = longest_clip(self.place, shortest, longest, rate, self.event_rate)
            lines.append(f"every recording up to {most}")
        if not self.event_rate:
            return lines
        if self.every or not (self.events or has_clips):
            raise LnnError(
                f"{self.place}: --event-rate is for events and clips, and these results are due "
                "at fixed times. Drop it, or give --events and no --every."
            )
        return [*lines, event_rate_line(self.place, rate, self.event_rate)]

    def _has_clips(self) -> bool:
        """Whether each recording has one result."""
        table, arrangement = self.table, self.table.conventions.arrangement
        if self.events or table.tracked or any(file.spans for file in table.files):
            return False
        is_cut = bool(table.breaks) and (arrangement.empty_lines or not arrangement.follows_stamps)
        if not (is_folder(self.data) or is_cut or (self.settled.rate and self.recording)):
            return False
        if self.healthy and max(len(self.lengths), len(table.files)) < LEAST_HEALTHY:
            return False
        labelled = zip(self.first.cumsum().tolist(), self._labels(), strict=True)
        pairs = {(recording, label.strip()) for recording, label in labelled if label.strip()}
        if len(pairs) > len(dict(pairs)):
            self.notes.append("Labels change within a recording, so a result is due on every row.")
            return False
        return True


def _leaks_target(column: list[str], target: list[str]) -> bool:
    """Whether some value always comes with one rare label, and too often for chance."""
    values, labels = Counter(column), Counter(target)
    return any(
        count == values[value] >= 20 and 2 * labels[label] <= len(target)
        for (value, label), count in Counter(zip(column, target, strict=True)).items()
    )


def _name(title: str, taken: set[str]) -> tuple[str, str]:
    """A plain name, and the unit that some titles give in brackets."""
    stem, unit = split_unit(title)
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", stem)).strip("_")
    if not name.isidentifier() or spelling.name(name) != name:
        name = f"x_{name}"[:MAX_NAME]
    return unused(name, taken), unit
