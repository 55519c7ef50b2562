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
    """Sets and reads the tunable numbers of a running board.

    If any value is refused, none is set. The board forgets the values when it loses power.

    Args:
        folder: The folder whose bitstream is on the board.
        values: The new values, by name. Each is rounded to the tunable's nearest step. A number is
            taken to be in the tunable's unit, and a text such as `"250 ms"` is converted to that
            unit.
        port: The board's serial port, or `"sim"` to simulate the board.
        save: A file to save all the values to, including those that the chip has learned.
        load: A file that `save` wrote for the same model. Its values are restored, except where
            `values` has others.

    Returns:
        The value of every tunable, as read back from the board.
    """
    here = Folder(folder)
    fields = {field.name: field for field in here.ports.tunables.fields}
    if not fields:
        raise LnnError(f"{here.path}: the model has no tunable number. See {PAGE}.")
    model_hash, codes = f"{here.ports.hash:08x}", {}
    if save is not None and Path(save).exists() and _saved(Path(save)) is None:
        raise LnnError(f"{save} is in the way, and --save did not write it. Name another file.")
    restored = {} if load is None else _restored(Path(load), model_hash)
    for name, requested in {**restored, **(values or {})}.items():
        if name not in fields:
            raise LnnError(f"The model has no tunable '{name}'. It has {', '.join(fields)}.")
        field = fields[name]
        value = _in_declared_unit(field, requested) if isinstance(requested, str) else requested
        if not (math.isfinite(value) and float(field.low) <= value <= float(field.high)):
            raise LnnError(
                f"'{name}' runs from {field.shown(0)} to {field.shown(field.top)}, so it cannot be "
                f"{value:g}. Nothing was changed."
            )
        codes[list(fields).index(name)] = field.code(value)
    with connect(port, here, samples=False) as board:
        for address, code in codes.items():
            board.write(address, code)
        current = {
            name: float(field.low + field.step * board.read(address))
            for address, (name, field) in enumerate(fields.items())
        }
    if save is not None:
        text = json.dumps({"hash": model_hash, "tunables": current}, indent=2)
        Path(save).write_text(text + "\n", encoding="utf-8")
    return current


def _in_declared_unit(field: Field, text: str) -> float:
    """Returns the value of a text such as `0.5` or `250 ms`, in the field's unit."""
    if not (amount := units.split_amount(text)):
        raise LnnError(
            f"'{field.name}={text}' sets nothing. Write NAME=VALUE, as in limit=0.5 or delay=250ms."
        )
    number, unit = amount
    change = units.conversion(unit or field.unit, field.unit)
    if change is None:
        unit_text = f"is in {field.unit}" if field.unit else "has no unit"
        raise LnnError(
            f"'{field.name}' {unit_text}, so it cannot be set in {shown(unit)}. "
            "Nothing was changed."
        )
    return float(change[0] * number + change[1])


def _saved(path: Path) -> tuple[str, dict[str, float]] | None:
    """Returns the model's hash and the values in a file, or None if `save` did not write it."""
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        match json.loads(file.read(MAX_FILE_BYTES), parse_int=float):
            case {"hash": str(model_hash), "tunables": dict(values)}:
                if all(isinstance(value, float) for value in values.values()):
                    return model_hash, values
    return None


def _restored(path: Path, model_hash: str) -> dict[str, float]:
    saved = _saved(path)
    if saved is None or saved[0] != model_hash:
        cause = (
            "was saved from another model" if saved else "is damaged, or --save did not write it"
        )
        raise LnnError(f"{path} {cause}. Nothing was changed.")
    return saved[1]
