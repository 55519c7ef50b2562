"""Files that list the label of each recording: Edge Impulse's `info.labels`, or a table."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field, ValidationError

from lnn_hw.data import files
from lnn_hw.data.columns import Wanted
from lnn_hw.data.limits import MAX_DOCUMENT_BYTES, check_bytes
from lnn_hw.errors import LnnError
from lnn_hw.rules import fields
from lnn_hw.rules.arrangement import LabelSource
from lnn_hw.rules.source import shown

EDGE_IMPULSE = "info.labels"


class Span(NamedTuple):
    """The label of the rows from `start` up to but not including `end`."""

    start: int
    end: int
    label: str


@dataclass(frozen=True)
class LabelListEntry:
    """What a list says of one recording. With several `spans`, `label` is that of the first."""

    label: str
    spans: tuple[Span, ...] = ()
    is_test: bool = False


class _ListedSpan(BaseModel):
    """A labelled stretch in `info.labels`. `last` is the index of its last sample."""

    label: str
    start: int = Field(alias="startIndex", ge=0)
    last: int = Field(alias="endIndex", ge=0)


class _ListedLabel(BaseModel):
    """A file's label in `info.labels`: one for the whole file, or one for each stretch."""

    label: str | None = None
    labels: list[_ListedSpan] = []


class _ListedFile(BaseModel):
    """One file's entry in `info.labels`."""

    path: str
    category: str = ""
    label: _ListedLabel = _ListedLabel()


class _Export(BaseModel):
    """The contents of Edge Impulse's `info.labels`."""

    files: list[_ListedFile]


def is_list(name: str, source: LabelSource) -> bool:
    """Whether a path within a folder is that of the declared list, at any level."""
    return source.kind == "list" and f"/{name}".endswith(f"/{source.text}")


def read(
    root: Path, lists: Sequence[str], source: LabelSource, recordings: Sequence[str]
) -> dict[str, LabelListEntry]:
    """The entries of some `lists` in a folder, by the paths of its `recordings`."""
    entries: dict[str, LabelListEntry] = {}
    for name in lists:
        check_bytes(root / name, MAX_DOCUMENT_BYTES)
        if source.column:
            entries |= _from_table(root / name, source.column, recordings)
        else:
            entries |= _from_export(root / name, posixpath.dirname(name))
    return entries


def _from_export(path: Path, folder: str) -> dict[str, LabelListEntry]:
    try:
        export = _Export.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise LnnError(
            f"{path}: this is not a list of labels as Edge Impulse exports it ({where}: "
            f"{first['msg']}). Export it again. For a table, name its column in 'labels from'."
        ) from None
    entries = {}
    for file in export.files:
        spans = tuple(Span(span.start, span.last + 1, span.label) for span in file.label.labels)
        label = spans[0].label if spans else file.label.label or ""
        name = posixpath.normpath(posixpath.join(folder, file.path.replace("\\", "/")))
        entries[name] = LabelListEntry(label.strip(), spans, file.category == "testing")
    return entries


def listed_rows(path: Path, recordings: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """A table's header, and its row for each recording that it names by path, name or stem."""
    spellings: dict[str, list[str]] = {}
    for name in recordings:
        parts = name.split("/")
        endings = ["/".join(parts[k:]) for k in range(len(parts))]
        for spelling in {*endings, *(posixpath.splitext(ending)[0] for ending in endings)}:
            spellings.setdefault(spelling, []).append(name)

    def named(cell: str) -> str:
        parts = cell.strip().replace("\\", "/").split("/")
        endings = (spellings.get("/".join(parts[k:])) for k in range(len(parts)))
        matches = next(filter(None, endings), [])
        return matches[0] if len(matches) == 1 else ""

    with files.opened(path, Wanted(str(path), (), closed=False)) as table:
        rows = list(table.rows())
    columns = ([named(row[k]) for _, row in rows] for k in range(table.layout.width))
    listed: dict[str, list[str]] = {}
    for name, (line, row) in zip(max(columns, key=lambda c: len(set(c))), rows, strict=True):
        if name and listed.setdefault(name, row) != row:
            raise LnnError(f"{path}:{line}: {shown(name)} is listed twice. Keep one of its rows.")
    return table.layout.titles(), listed


def _from_table(path: Path, column: str, recordings: Sequence[str]) -> dict[str, LabelListEntry]:
    header, rows = listed_rows(path, recordings)
    (k,) = Wanted(str(path), (fields.Field(column, column, "labels"),)).by_name(header)
    return {name: LabelListEntry(row[k].strip()) for name, row in rows.items()}
