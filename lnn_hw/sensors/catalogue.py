"""Finds the part that `--sensor` names."""

import os
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

from lnn_hw import descriptions
from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.source import suggestion
from lnn_hw.sensors.description import MeasuringRange, Quantity, SensorPart

# A range may stop a little short of its name: 32,767 counts of 0.061 mg are not quite 2 g.
NAME_TOLERANCE = Fraction(98, 100)


@dataclass(frozen=True)
class Sensor:
    """A part, with what the user chose for it.

    `fields` feed the model's inputs in order. `unit` is that of inputs that declare none.
    `full_scales` name ranges by a reading and its unit, and `reference` is a converter's, in volts.
    `find` gives the same sensor for its `text`, from any folder.
    """

    name: str
    part: SensorPart
    bus: str | None = None
    address: int | None = None
    fields: tuple[str, ...] = ()
    unit: str = ""
    full_scales: tuple[tuple[Fraction, str], ...] = ()
    reference: Fraction | None = None
    text: str = ""

    def named_range(self, quantity: Quantity) -> MeasuringRange | None:
        """The finest range of a quantity that reaches the full scale named for it, if one is."""
        for reading, unit in self.full_scales:
            if change := units.conversion(unit, quantity.unit):
                wanted = NAME_TOLERANCE * (change[0] * reading + change[1])
                reaching = [
                    candidate
                    for candidate in quantity.ranges
                    if quantity.span(candidate)[1] >= wanted
                ]
                if not reaching:
                    raise LnnError(
                        f"--sensor: no range of the {self.name} reaches {float(reading):g} {unit}. "
                        "`lnn-hw sensors` lists what it measures."
                    )
                return min(reaching, key=lambda candidate: candidate.step)
        return None


def list_sensors() -> list[Sensor]:
    """The built-in parts."""
    return [find(name) for name in _names()]


def find(text: str | os.PathLike[str]) -> Sensor:
    """Finds a sensor by `NAME` or `FILE.toml`.

    Any bus, address, fields, unit and ranges follow after a colon.
    """
    text = os.fspath(text)
    if match := re.fullmatch(r"(?is)(.*\.toml)(?::([^:]*))?", text):
        name, options = re.sub(r"\W", "_", Path(match[1]).stem.lower()), match[2] or ""
        sensor = Sensor(name, _read(Path(match[1])))
        text = f"{Path(match[1]).resolve()}:{options}"
    else:
        name, _, options = text.partition(":")
        name = re.sub(r"[^a-z0-9]", "", name.lower())
        if name not in _names():
            remedy = suggestion(name, _names(), "`lnn-hw sensors` lists them.")
            raise LnnError(f"There is no sensor called '{text}'. {remedy}")
        sensor = Sensor(name, _read(resources.files(__package__) / "parts" / f"{name}.toml"))
    for option in filter(None, map(str.strip, options.split(","))):
        sensor = _with_option(sensor, option)
    return replace(sensor, text=text)


def _with_option(sensor: Sensor, option: str) -> Sensor:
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
    ratiometric = any(quantity.ratiometric for quantity in part.quantities.values())
    part_units = ["V" if q.ratiometric else q.unit for q in part.quantities.values()]
    size, unit = units.split_amount(option) or (None, option)
    if size is None and units.plain(unit) == units.COUNTS:
        return replace(sensor, unit=units.COUNTS)
    if unit and any(units.conversion(known, unit) for known in filter(None, part_units)):
        if size is None:
            return replace(sensor, unit=unit)
        if size > 0 and ratiometric and (to_volts := units.conversion(unit, "V")):
            return replace(sensor, reference=size * to_volts[0])
        if size > 0:
            return replace(sensor, full_scales=(*sensor.full_scales, (size, unit)))
    raise LnnError(
        f"--sensor: the {sensor.name} has no '{option}'. After the colon, name a unit, `counts`, a "
        "range such as 8g or 3.3V, or any of "
        f"{', '.join([*part.buses, *addresses, *part.fields])}."
    )


def _names() -> list[str]:
    files = (resources.files(__package__) / "parts").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def _read(file: Traversable) -> SensorPart:
    return descriptions.read(SensorPart, file, "docs/guides/sensors.md")
