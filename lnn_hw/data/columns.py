"""Finds the declared columns of a table, by its header or else by their order."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lnn_hw.data import cells
from lnn_hw.data.cells import folded
from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.conventions import Conventions, Scale
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_NAME
from lnn_hw.rules.source import listing, shown, suggestion

_NORMALISERS: list[Callable[[str], str]] = [
    str.strip,
    folded,
    lambda text: re.sub(r"(?<=\w)[ _-](?=\w)", "", folded(text)),
]
_BRACKETED = re.compile(r"(.+?) ?[\[(]([^\[\]()]*[^\d\[\]()][^\[\]()]*)[\])]")


def split_unit(title: str) -> tuple[str, str]:
    """A title's stem, and the unit that it gives in brackets, as `Air [K]` and `ax(g)` do."""
    match = _BRACKETED.fullmatch(title.strip()) if len(title) <= 2 * MAX_NAME else None
    if match and (" " in title.strip() or units.is_known(match[2])):
        return match[1], match[2].strip()
    return title, ""


def conversion(place: str, field: Field, unit: str) -> Scale | None:
    """Returns the scale that converts a column in `unit` to its field's unit, if they differ."""
    if not units.plain(unit) or not units.plain(field.unit):
        return None
    change = units.conversion(unit, field.unit)
    if change is None and folded(unit) == folded(split_unit(field.column)[1]):
        return None  # The rules name this very title, which may be one such as `Heat (min)`.
    if change is None:
        raise LnnError(
            f"{place}: the column of '{field.name}' is in {shown(unit)}, and the rules declare "
            f"{shown(field.unit)}, to which that does not convert. Convert the column, or spell "
            "its unit as the rules do, or correct the rules."
        )
    return None if change == (1, 0) else Scale(*change)


@dataclass(frozen=True)
class Wanted:
    """A request for some `fields` of the table at `place`. `unread` are the other declared fields.

    A field of labels that declares none takes any text: `texts` numbers those of each such column.
    The fields named in `optional` may have empty cells, and those in `spare` no column at all.
    The table is `closed` if it has no other columns than those declared, and `recording` is the
    name of a column that needs a header. The field `group` names each row's group, and a table may
    lack it. `faulty` gathers how each subfolder was counted, where an anomaly had no column.
    With `by_label`, recordings come in the order of their labels, as training takes them.
    """

    place: str
    fields: tuple[Field, ...]
    unread: tuple[Field, ...] = ()
    recording: str = ""
    closed: bool = True
    optional: frozenset[str] = frozenset()
    spare: tuple[Field, ...] = ()
    texts: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    group: Field | None = None
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    faulty: dict[str, bool] = dataclasses.field(default_factory=dict)
    by_label: bool = False

    @property
    def titles(self) -> list[str]:
        return [field.column for field in self.fields]

    def without(self, *fields: Field) -> "Wanted":
        return dataclasses.replace(self, fields=tuple(f for f in self.fields if f not in fields))

    def absent(self, fields: Sequence[Field], header: Sequence[str], width: int) -> list[Field]:
        """Returns those of some fields that have no column.

        A table with no header that is too narrow is taken to lack the first few of them.
        """
        if header:
            hits = dict(zip(self.fields, self.matches(header), strict=True))
            return [field for field in fields if not hits[field]]
        return list(fields[: max(len(set(self.titles)) - width, 0)])

    def reader(self, field: Field, marks: set[str]) -> cells.Reader:
        read = cells.reader(field, marks)
        if field.kind == "labels" and not field.labels:
            read = cells.numbering(self.texts.setdefault(field.column, {}))
        if field.name not in self.optional:
            return read
        return lambda cell: read(cell) if cell.strip() else cells.no_label(field)

    def matches(self, header: Sequence[str]) -> list[list[int]]:
        """For each wanted column, the cells of a header that are most like its name."""
        exact = {*self.titles, *(field.column for field in self.unread)}
        indexes: list[dict[str, list[int]]] = [{} for _ in _NORMALISERS]
        for normalise, index in zip(_NORMALISERS, indexes, strict=True):
            for k, cell in enumerate(header):
                if normalise is str.strip or cell.strip() not in exact:
                    index.setdefault(normalise(cell), []).append(k)
        places = []
        for field in self.fields:
            names = [field.column, *([field.name] if field.name not in exact else [])]
            hits = (
                index.get(normalise(name))
                for name in names
                for normalise, index in zip(_NORMALISERS, indexes, strict=True)
            )
            places.append(next(filter(None, hits), []) or _in_another_unit(field, header, exact))
        return places

    def by_name(self, header: Sequence[str]) -> list[int]:
        places = self.matches(header)
        for title, hits in zip(self.titles, places, strict=True):
            if len(hits) > 1:
                raise LnnError(
                    f"{self.place}: columns {hits[0] + 1} and {hits[1] + 1} are both called "
                    f"'{title}'. Rename one of them."
                )
            if not hits:
                others = (cell for k, cell in enumerate(header) if [k] not in places)
                remedy = suggestion(title, others, f"It has {listing(header)}.")
                raise LnnError(
                    f"{self.place}: the table has no column '{title}'. {remedy} "
                    'The rules can name another column: NAME from "Column".'
                )
        return [hits[0] for hits in places]

    def by_order(self, width: int) -> list[int]:
        """The columns of a table with no header. A forecast shares the column of its input."""
        declared = sorted((*self.fields, *self.unread), key=lambda field: field.position)
        all_titles = list(dict.fromkeys(field.column for field in declared))
        wanted_titles = [title for title in all_titles if title in self.titles]
        if self.recording:
            raise LnnError(f"{self.place}: the column '{self.recording}' needs a header. Add one.")
        if width == len(wanted_titles):
            return [wanted_titles.index(title) for title in self.titles]
        columns = [all_titles.index(title) for title in self.titles]
        # A caller that names no outputs cannot say how many columns should follow the inputs.
        if not max(columns) < width <= (len(all_titles) if self.closed else width):
            raise LnnError(
                f"{self.place}: the table has {width} columns and no header, and the rules "
                f"declare {len(all_titles)}: {listing(all_titles)}. "
                "Add a header that names the columns."
            )
        return columns


def _in_another_unit(field: Field, header: Sequence[str], taken: set[str]) -> list[int]:
    """The cells of a header that name a field's column with a unit that converts to its own."""
    if not units.is_known(field.unit):
        return []
    stem = folded(split_unit(field.column)[0])
    titles = ((k, *split_unit(cell)) for k, cell in enumerate(header) if cell.strip() not in taken)
    return [
        k
        for k, name, unit in titles
        if unit and folded(name) == stem and units.conversion(unit, field.unit)
    ]
