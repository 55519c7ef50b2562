"""Finds the part that `--sensor` names."""

import os
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from lnn_hw import descriptions
from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.sensors.description import Part


@dataclass(frozen=True)
class Sensor:
    """A part, with what the user chose for it.

    `fields` feed the model's inputs in order. `unit` is that of inputs that declare none.
    """

    name: str
    part: Part
    bus: str | None = None
    address: int | None = None
    fields: tuple[str, ...] = ()
    unit: str = ""


def list_sensors() -> list[Sensor]:
    """The built-in parts."""
    return [find(name) for name in _names()]


def find(text: str | os.PathLike[str]) -> Sensor:
    """`NAME` or `FILE.toml`, and after a colon any of: a bus, an address, fields and a unit."""
    text = os.fspath(text)
    if match := re.fullmatch(r"(?is)(.*\.toml)(?::([^:]*))?", text):
        name, options = re.sub(r"\W", "_", Path(match[1]).stem.lower()), match[2] or ""
        sensor = Sensor(name, _read(Path(match[1])))
    else:
        name, _, options = text.partition(":")
        name = re.sub(r"[^a-z0-9]", "", name.lower())
        if name not in _names():
            guess = "".join(f"Did you mean '{n}'? " for n in get_close_matches(name, _names(), 1))
            raise LnnError(
                f"There is no sensor called '{text}'. {guess}`lnn-hw sensors` lists them."
            )
        sensor = Sensor(name, _read(resources.files(__package__) / "parts" / f"{name}.toml"))
    for option in filter(None, map(str.strip, options.split(","))):
        sensor = _with(sensor, option)
    return sensor


def _with(sensor: Sensor, option: str) -> Sensor:
    part = sensor.part
    addresses = {f"{address:#04x}": address for address in (part.i2c.addresses if part.i2c else ())}
    if option in part.buses:
        return replace(sensor, bus=option)
    if option.lower() in addresses:
        return replace(sensor, bus="i2c", address=addresses[option.lower()])
    if option in sensor.fields:
        raise LnnError(f"--sensor: '{option}' is listed twice. A field feeds one input.")
    if option in part.fields:
        return replace(sensor, fields=(*sensor.fields, option))
    if any(units.conversion(quantity.unit, option) for quantity in part.quantities.values()):
        return replace(sensor, unit=option)
    raise LnnError(
        f"--sensor: the {sensor.name} has no '{option}'. After the colon, name a unit or any of "
        f"{', '.join([*part.buses, *addresses, *part.fields])}."
    )


def _names() -> list[str]:
    files = (resources.files(__package__) / "parts").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def _read(file: Traversable) -> Part:
    return descriptions.read(Part, file, "docs/guides/sensors.md")
