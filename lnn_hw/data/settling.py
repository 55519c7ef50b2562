"""Settles, for a draft, how its recordings are to be read: their groups, health and rate."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from lnn_hw.data import groups, health, rates, stamps
from lnn_hw.data.columns import Wanted
from lnn_hw.data.declare import MOST_EMPTY
from lnn_hw.data.folders import labels_of
from lnn_hw.data.group_columns import LEAST_GROUP_ROWS, identified
from lnn_hw.data.group_paths import groupings_in, names_a_group
from lnn_hw.data.group_words import GroupKind
from lnn_hw.data.groups import Grouping
from lnn_hw.data.label_lists import EDGE_IMPULSE
from lnn_hw.data.survey import FileSurvey
from lnn_hw.errors import LnnError
from lnn_hw.rules.arrangement import pattern_fault
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_NAME
from lnn_hw.rules.source import listing, shown, suggestion

_NO_LABEL = frozenset([""])
_COMMENTS = {
    "read": "Files of other kinds are no recordings.",
    "join": "Files whose paths differ only in these names are one recording.",
    "train": "Training reads the folders or files that are so named.",
    "test": "These are only scored, unless --test names others.",
    "labels": "Each recording's label is written there.",
    "lines": "Without this line, each line of a table is one sample.",
    "split": "A new recording starts after each.",
    "resample": "Every recording is brought to the rate above.",
    "groups": "Validation holds out whole groups: persons, machines or days.",
    "healthy": "These show normal running. Any other subfolder holds faults.",
    "time": "A table whose stamps show another rate is refused.",
    "wav": "What a sample at full scale reads, in any format.",
}


def _is_name(text: str) -> bool:
    return text.isprintable() and 0 < len(text.strip()) <= len(text) <= MAX_NAME


class Settlement:
    """The `conventions` and the `rate` of a draft, as far as they are settled.

    `target` is the number of the labels' column, if they have one. What is left open is added to
    the draft's `notes`. `identifiers` are the columns that name who or what was recorded.
    """

    def __init__(
        self, table: FileSurvey, titles: list[str], target: int | None, place: str, notes: list[str]
    ) -> None:
        self.table, self.titles, self.target = table, titles, target
        self.place, self.notes = place, notes
        self.conventions = table.conventions
        self.rate = table.rate
        self.identifiers: dict[int, GroupKind] = {}

    def lines(self, inputs: Sequence[Field]) -> list[str]:
        """The statements of the conventions, each with a comment that says what it does."""
        scales = self.scales(inputs)
        lines = replace(self.conventions, wav_scales=scales).lines(inputs)
        comments = dict(_COMMENTS)
        if self.conventions.arrangement.resampled_to:
            comments["time"] = "These stamps say when each row was taken."
        return [f"{line}    # {comments[line.split()[0]]}" for line in lines]

    def scales(self, inputs: Sequence[Field]) -> dict[str, Fraction | None]:
        """What the full scale of a .wav file reads, for each of some inputs."""
        return {field.name: self.table.wav_scale for field in inputs if self.table.sound}

    def take_groups(self, option: str) -> None:
        """Takes the groups that the user names, by a column or else by a pattern."""
        table = self.table
        if not _is_name(option):
            raise LnnError(f"--groups: give a column or a pattern of up to {MAX_NAME} characters.")
        wanted = Wanted(self.place, (Field(option, option, "labels"),))
        if not table.sound and wanted.matches(table.header)[0]:
            (k,) = wanted.by_name(table.header)
            if k == self.target:
                raise LnnError(f"--groups: {shown(option)} is the target. Name another column.")
            self.conventions = replace(self.conventions, group_column=self.titles[k])
            return
        if fault := pattern_fault(option):
            raise LnnError(f"--groups: {fault}, and no column has that name. Correct it.")
        paths = [file.key for file in table.files if file.name]
        unmatched = [path for path in paths if not groups.group_of(option, path)]
        if len(unmatched) == len(paths):
            remedy = suggestion(
                option, table.header, "Give a column, or a pattern like person\\d+."
            )
            raise LnnError(f"--groups: no column or path matches {shown(option)}. {remedy}")
        if unmatched:
            raise LnnError(
                f"--groups: nothing in {listing(unmatched, 3)} matches {shown(option)}. "
                "Rename those recordings, or correct the pattern."
            )
        self.conventions = replace(self.conventions, group_pattern=option)

    def find_identifiers(self, labels: Sequence[str], stream: bool, guess: bool) -> None:
        """Finds the columns that name who or what was recorded. `labels` are those of the rows."""
        for k, title in enumerate(self.titles):
            if self.table.header and k != self.target and self.titles.count(title) == 1:
                kind = identified(title, self.table.columns[k], labels, stream, guess)
                if kind is not None and _is_name(title):
                    self.identifiers[k] = kind

    def propose_groups(self, labels: Sequence[str], healthy: bool) -> None:
        """Takes the outermost groups that the columns and the paths show, and notes any rivals."""
        table = self.table
        if table.sound:
            labels = [file.label for file in table.files]
        if healthy and self.target is None:
            labels = [""] * len(labels)
        groupings = [*self._column_groupings(), *self._path_groupings(healthy)]
        if not groupings:
            return
        best, *rivals = groups.outermost(groupings, labels)
        if best.is_column:
            self.conventions = replace(self.conventions, group_column=best.text)
        else:
            self.conventions = replace(self.conventions, group_pattern=best.text)
        for rival in rivals:
            if rival.kind < GroupKind.RUN:
                self.notes.append(
                    f"The groups could be {shlex.quote(best.text)} or {shlex.quote(rival.text)}. "
                    "Hold out whichever will be new in the field: the first is declared, and "
                    f"--groups {shlex.quote(rival.text)} declares the second."
                )
        for lone in groupings:
            is_lone = len(set(lone.members)) == 1 < len(set(best.members))
            if is_lone and lone.kind < GroupKind.UNKNOWN and table.whole:
                self.notes.append(
                    f"There is only one {shlex.quote(lone.text)}, so no score speaks for another."
                )

    def _column_groupings(self) -> Iterator[Grouping]:
        for k, kind in self.identifiers.items():
            members = groups.identities(self.table.columns[k])
            repeated = len(set(members)) * LEAST_GROUP_ROWS <= len(members)
            # A few empty cells are for the user to fill in, as they are in an input.
            if repeated and members.count("") <= MOST_EMPTY * len(members):
                yield Grouping(self.titles[k], True, kind, members)

    def _path_groupings(self, healthy: bool) -> Iterator[Grouping]:
        table = self.table
        if len(table.files) < 2:
            return
        files, spans = table.files, list(pairwise([*table.starts, len(table.lines)]))
        if self.target is not None:
            # Only the files that were surveyed show their labels.
            surveyed = [k for k, (a, b) in enumerate(spans) if a < b] or range(len(files))
            files, spans = [files[k] for k in surveyed], [spans[k] for k in surveyed]
            labels = [frozenset(table.columns[self.target][a:b]) or _NO_LABEL for a, b in spans]
        else:
            # Healthy subfolders may be ways of running, which are no more groups than labels are.
            labels = [
                _NO_LABEL if healthy and names_a_group(file.label) else frozenset([file.label])
                for file in table.files
            ]
        source = self.conventions.arrangement.labels
        for grouping in groupings_in([file.key for file in files], labels):
            # Edge Impulse puts the names of its own servers into those of the files.
            is_noise = source and source.text == EDGE_IMPULSE and grouping.kind is GroupKind.UNKNOWN
            covers_all_files = all(
                groups.group_of(grouping.text, f.key)
                for f in table.files
                if files is not table.files
            )
            if is_noise or not covers_all_files or not _is_name(grouping.text):
                continue
            if table.sound:
                yield grouping
            else:
                pairs = zip(grouping.members, spans, strict=True)
                yield replace(
                    grouping, members=[name for name, span in pairs for _ in range(*span)]
                )

    def settle_health(self, named: Sequence[str]) -> None:
        """Declares which subfolders are healthy. If none is declared, none is a fault."""
        if self.target is not None:
            if named:
                raise LnnError(
                    f"{self.place}: the column '{self.titles[self.target]}' says which rows are "
                    "faulty. Leave out --healthy-folder."
                )
            return
        folders = labels_of([*self.table.files, *self.table.held_back])
        for name in named:
            if not health.healthy_folders(folders, [name]):
                remedy = suggestion(name, folders, f"It has {listing(folders) or 'none'}.")
                raise LnnError(f"{self.place}: no subfolder is called {shown(name)}. {remedy}")
        if not named:
            health.check_unambiguous(self.place, folders)
        healthy = health.healthy_folders(folders, named) or []
        declared = [health.EVERY] if health.EVERY in named else healthy
        if not all(map(_is_name, declared)):
            raise LnnError(f"{self.place}: a subfolder has a long or unprintable name. Rename it.")
        if folders:
            self.notes.append(health.account({n: n not in (healthy or folders) for n in folders}))
        self.conventions = replace(self.conventions, healthy_folders=tuple(declared))

    def settle_time(self) -> None:
        """Declares the time stamps, whose unit is their own or else follows from the rate.

        Where neither is known, the stamps' step stands for the rate.
        """
        if not self.table.steps or (self.conventions.time_column and self.rate):
            return
        title = Counter(title for title, _ in self.table.steps).most_common(1)[0][0]
        steps = [step for step_title, step in self.table.steps if step_title == title]
        title, unit, size = " ".join(title.split()), steps[0].unit, None
        if self.rate:
            unit = unit or rates.fitting_units(steps[0], float(self.rate))[0]
        elif unit or (settled := rates.settled_step(steps)) is None:
            self.notes.append(f"The times in {shown(title)} show no steady rate. Give --rate.")
        else:
            size = rates.rounded(settled, steps)
            self.notes.append(
                f"The times in {shown(title)} have no unit: the rate is {1 / settled:.4g} Hz if "
                f"they are in s, and {1000 / settled:.6g} Hz in ms. Give --rate."
            )
        if self.table.header and title in self.titles and _is_name(title) and (unit or size):
            self.conventions = replace(
                self.conventions, time_column=title, time_unit=unit, time_step=size
            )

    def adopt_counter(self, k: int) -> bool:
        """Declares a column that counts up as the time column if it can, and tells whether it did.

        Its title does not matter, but its step must fit the rate. In a table with no header it need
        not fit, since that is the only way to leave the column out.

        It does if its step fits the rate. In a table with no header, nothing else leaves it out.
        """
        table = self.table
        if self.conventions.time_column or not _is_name(self.titles[k]):
            return False
        column = table.columns[k][: table.starts[1] if table.starts[1:] else None]
        finest = stamps.finest_step([("", column[: rates.STRETCH_ROWS], "")])
        fitting = rates.fitting_units(finest[1], float(self.rate)) if finest and self.rate else []
        if table.header and not fitting:
            return False
        unit = fitting[0] if fitting else ""
        self.conventions = replace(self.conventions, time_column=self.titles[k], time_unit=unit)
        return True
