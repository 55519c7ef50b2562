"""`signals.toml`: the rate, units and ranges of the tables in a folder and in its subfolders."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from lnn_hw import descriptions
from lnn_hw.errors import LnnError

NAME = "signals.toml"
Finite = Annotated[float, Field(gt=-1e30, lt=1e30)]


class RecordedSignal(BaseModel):
    """What a sidecar states of one column.

    `range` holds the lowest and the highest reading that its sensor can give.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    unit: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=60)] = ""
    range: tuple[Finite, Finite] | None = None


class Sidecar(BaseModel):
    """The contents of a `signals.toml`. Its tables have `rate` rows in a second.

    `trigger` is the trigger with which `record` cut them out of a fast converter's samples.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    rate: Annotated[float, Field(ge=1e-9, le=1e9)] | None = None
    trigger: Annotated[str, Field(max_length=200)] | None = None
    columns: dict[str, RecordedSignal] = {}


def sidecar_for(folder: Path) -> Sidecar:
    """Returns the sidecar in a folder or in its parent, or else an empty one."""
    for place in (folder, folder.absolute().parent):
        if (place / NAME).is_file():
            return _read(place / NAME)
    return Sidecar()


def merged(folder: Path, new: Sidecar, tolerance: float) -> Sidecar:
    """A folder's sidecar once new tables join it. They must have its rate and its units."""
    path = folder / NAME
    old = _read(path) if path.exists() else Sidecar()
    remedy = "Record into another folder."
    if old.rate and new.rate and abs(new.rate / old.rate - 1) > tolerance:
        raise LnnError(
            f"{path}: the recordings here have {old.rate:,g} samples a second, and this build "
            f"gives {new.rate:,g}. {remedy}"
        )
    if old.trigger and new.trigger and old.trigger != new.trigger:
        raise LnnError(
            f'{path}: the recordings here were cut with --trigger "{old.trigger}". A model would '
            f"learn to tell triggers apart, so use the same one. Or record into another folder."
        )
    columns = old.columns | new.columns
    for title in old.columns.keys() & new.columns.keys():
        before, after = old.columns[title], new.columns[title]
        if before.unit != after.unit:
            raise LnnError(
                f"{path}: the recordings here have '{title}' in {before.unit or 'no unit'}, and "
                f"this build gives it in {after.unit or 'no unit'}. {remedy}"
            )
        ends = [*(before.range or ()), *(after.range or ())]
        columns[title] = RecordedSignal(
            unit=after.unit, range=(min(ends), max(ends)) if ends else None
        )
    return Sidecar(rate=old.rate or new.rate, trigger=old.trigger or new.trigger, columns=columns)


def write(folder: Path, sidecar: Sidecar) -> None:
    lines = ["# What the tables in this folder hold. `lnn-hw init` reads it."]
    if sidecar.rate:
        lines.append(f"rate = {sidecar.rate!r}")
    if sidecar.trigger:
        lines.append(f"trigger = {json.dumps(sidecar.trigger, ensure_ascii=False)}")
    for title, signal in sidecar.columns.items():
        values = signal.model_dump(exclude_defaults=True).items()
        table = ", ".join(f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in values)
        lines.append(f"columns.{json.dumps(title, ensure_ascii=False)} = {{ {table} }}")
    (folder / NAME).write_text("\n".join(lines) + "\n", encoding="utf-8")


def _read(path: Path) -> Sidecar:
    return descriptions.read(Sidecar, path, "docs/guides/streams.md")
