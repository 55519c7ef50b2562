"""`tune`: reads and sets the tunable numbers of a running board."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder
from lnn_hw.host.connect import connect
from lnn_hw.rules import units
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import shown

PAGE = "docs/guides/integration.md"
MAX_FILE_BYTES = 10_000_000


def tune(
    folder: File,
    values: Mapping[str, float | str] | None = None,
    *,
    port: str,
    save: File | None = None,
    load: File | None = None,
) -> dict[str, float]:
    """Sets some of a board's tunables, and returns them all as the board then has them.

    If any value is refused, none is set. The board forgets them when it loses power.

    Args:
        folder: The folder whose build is on the board.
        values: New values by name. Each goes to its nearest step. A number is in the tunable's
            own unit, and a text such as "250 ms" is converted to it.
        port: The board's serial port, or `sim`.
        save: A file that gets the result, with what the chip has learned.
        load: A file that `save` wrote for the same model. `values` are set on top of it.
    """
    here = Folder(folder)
    fields = {field.name: field for field in here.ports.tunables.fields}
    if not fields:
        raise LnnError(f"{here.path}: the model has no tunable number. See {PAGE}.")
    stamp, codes = f"{here.ports.hash:08x}", {}
    if save is not None and Path(save).exists() and _saved(Path(save)) is None:
        raise LnnError(f"{save} is in the way, and --save did not write it. Name another file.")
    restored = {} if load is None else _restored(Path(load), stamp)
    for name, given in {**restored, **(values or {})}.items():
        if name not in fields:
            raise LnnError(f"The model has no tunable '{name}'. It has {', '.join(fields)}.")
        field = fields[name]
        value = _in_own_unit(field, given) if isinstance(given, str) else given
        if not (math.isfinite(value) and float(field.low) <= value <= float(field.high)):
            raise LnnError(
                f"'{name}' runs from {field.shown(0)} to {field.shown(field.top)}, so it cannot be "
                f"{value:g}. Nothing was changed."
            )
        codes[list(fields).index(name)] = field.code(value)
    with connect(port, here, samples=False) as board:
        for address, code in codes.items():
            board.write(address, code)
        found = {
            name: float(field.low + field.step * board.read(address))
            for address, (name, field) in enumerate(fields.items())
        }
    if save is not None:
        text = json.dumps({"hash": stamp, "tunables": found}, indent=2)
        Path(save).write_text(text + "\n", encoding="utf-8")
    return found


def _in_own_unit(field: Field, text: str) -> float:
    """The value of a text such as `0.5` or `250 ms`."""
    if not (amount := units.split_amount(text)):
        raise LnnError(
            f"'{field.name}={text}' sets nothing. Write NAME=VALUE, as in limit=0.5 or delay=250ms."
        )
    number, unit = amount
    change = units.conversion(unit or field.unit, field.unit)
    if change is None:
        own = f"is in {field.unit}" if field.unit else "has no unit"
        raise LnnError(
            f"'{field.name}' {own}, so it cannot be set in {shown(unit)}. Nothing was changed."
        )
    return float(change[0] * number + change[1])


def _saved(path: Path) -> tuple[str, dict[str, float]] | None:
    """The hash and the values in a file, or None if it is of another kind."""
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        match json.loads(file.read(MAX_FILE_BYTES), parse_int=float):
            case {"hash": str(stamp), "tunables": dict(values)}:
                if all(isinstance(value, float) for value in values.values()):
                    return stamp, values
    return None


def _restored(path: Path, stamp: str) -> dict[str, float]:
    saved = _saved(path)
    if saved is None or saved[0] != stamp:
        cause = (
            "was saved from another model" if saved else "is damaged, or --save did not write it"
        )
        raise LnnError(f"{path} {cause}. Nothing was changed.")
    return saved[1]
