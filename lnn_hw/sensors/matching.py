"""Matches the fields of some sensors to a model's inputs, and chooses their ranges and rates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.fields import Field
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.sensors.description import Bits, Quantity, Range, Rate

DEFAULT_RATE, DEFAULT_AUDIO_RATE = Fraction(100), Fraction(16_000)
# A part's nominal rate may differ from the model's by this share, as 417 Hz does from 416.
RATE_TOLERANCE = Fraction(1, 100)
# A range may fall short by this share of its span: 32,767 counts of 0.061 mg are not quite 2 g.
RANGE_TOLERANCE = Fraction(1, 500)
# The widest may fall shorter: a draft for readings of up to 16 g runs to 16.384.
WIDEST_TOLERANCE = Fraction(1, 50)
# How much faster than the model a part must run, to have a new reading whenever it is asked.
HEADROOM = Fraction(5, 4)


@dataclass(frozen=True)
class Reading:
    """How the highest `bits` of a field's count become an input's code.

    With the count made unsigned by flipping any sign bit, the code is `gain * count + offset`,
    rounded half to even.
    """

    input: Field
    device: int
    field: str
    bits: int
    signed: bool
    gain: Fraction
    offset: Fraction

    def code(self, count: int) -> int:
        """The code of an unsigned count, in exact arithmetic."""
        return min(max(round(self.gain * count + self.offset), 0), self.input.top)


@dataclass(frozen=True)
class Device:
    """A part as it is set up. `bits` go into its registers. It converts `hz` times a second."""

    sensor: Sensor
    address: int | None
    fields: tuple[str, ...]
    bits: Bits
    hz: Fraction | None


@dataclass(frozen=True)
class Plan:
    """The parts on one bus, with a reading for each input, `rate` times a second."""

    bus: str
    rate: Fraction
    devices: tuple[Device, ...]
    readings: tuple[Reading, ...]

    @property
    def self_paced(self) -> bool:
        """Whether the first part's clock sets the pace, and not the FPGA's."""
        return self.devices[0].sensor.part.free_running


def native_inputs(sensors: Sequence[Sensor]) -> list[Field]:
    """Inputs that take each count as it is, in the widest range, for when there is no model."""
    inputs = []
    for (k, field), name in _names(sensors).items():
        quantity = sensors[k].part.quantity(field)
        widest = max(quantity.ranges, key=lambda each: each.step)
        low, high = quantity.span(widest)
        inputs.append(
            Field(name, name, "number", (), low, high, widest.step, "bits", quantity.unit)
        )
    return inputs


def plan(sensors: Sequence[Sensor], inputs: Sequence[Field], rate: Fraction | None) -> Plan:
    """Without a `rate`, it takes the usual one for the first part."""
    bus, sources = _bus(sensors), _sources(sensors, inputs)
    rate = rate or _usual_rate(sensors[0], bus)
    devices, readings = [], {}
    for k, (sensor, address) in enumerate(zip(sensors, _addresses(sensors, bus), strict=True)):
        part = sensor.part
        own = {field: each for each, (j, field) in zip(inputs, sources, strict=True) if j == k}
        if not own:
            raise LnnError(
                f"--sensor: no input reads the {sensor.name}, whose fields are "
                f"{', '.join(part.fields)}. Leave it out, or give an input one of those names."
            )
        chosen = _rate(sensor, tuple(own), rate, paces=k == 0)
        rate = chosen.hz if chosen and k == 0 and part.free_running else rate
        options = [chosen.set] if chosen else []
        for name, quantity in part.quantities.items():
            readers = {f: each for f, each in own.items() if part.fields[f].quantity == name}
            fitting = _range(sensor, quantity, readers)
            options.append(fitting.set)
            for field, each in readers.items():
                readings[each.name] = _reading(sensor, k, field, fitting, each)
        fields = tuple(field for field in part.fields if field in own)
        devices.append(
            Device(sensor, address, fields, merged(*options), chosen.hz if chosen else None)
        )
    return Plan(bus, rate, tuple(devices), tuple(readings[each.name] for each in inputs))


def merged(*options: Bits) -> Bits:
    bits: Bits = {}
    for option in options:
        bits |= {at: bits.get(at, 0) | value for at, value in option.items()}
    return bits


def conversions(sensor: Sensor, fields: Sequence[str]) -> list[list[str]]:
    """The fields that are measured together: those that need the same settings."""
    groups: dict[str, list[str]] = {}
    for field in fields:
        groups.setdefault(repr(sensor.part.fields[field].set), []).append(field)
    return list(groups.values())


def _bus(sensors: Sequence[Sensor]) -> str:
    shared = [
        bus
        for bus in sensors[0].part.buses
        if all(bus in each.part.buses and each.bus in (None, bus) for each in sensors)
    ]
    if not shared or (len(sensors) > 1 and shared[0] not in ("i2c", "spi")):
        each = (f"the {s.name} on {s.bus or ' or '.join(s.part.buses)}" for s in sensors)
        raise LnnError(f"--sensor: parts must share one I2C or SPI bus, not {' and '.join(each)}.")
    return shared[0]


def _addresses(sensors: Sequence[Sensor], bus: str) -> list[int | None]:
    addresses: list[int | None] = []
    for sensor in sensors:
        i2c = sensor.part.i2c if bus == "i2c" else None
        address = (sensor.address or i2c.addresses[0]) if i2c else None
        if i2c and address in addresses:
            free = [f"{sensor.name}:{a:#04x}" for a in i2c.addresses if a not in addresses]
            remedy = f" Wire one for another, and name it, as in {free[0]}." if free else ""
            raise LnnError(f"--sensor: two parts have the address {address:#04x}.{remedy}")
        addresses.append(address)
    return addresses


def _names(sensors: Sequence[Sensor]) -> dict[tuple[int, str], str]:
    """A name for each field. One that an earlier part has taken gets its part's number."""
    names: dict[tuple[int, str], str] = {}
    for k, sensor in enumerate(sensors):
        for field in sensor.fields or sensor.part.fields:
            names[k, field] = f"{field}_{k + 1}" if field in names.values() else field
    return names


def _sources(sensors: Sequence[Sensor], inputs: Sequence[Field]) -> list[tuple[int, str]]:
    """The part and the field of each input."""
    names = _names(sensors)
    found = [_named(sensors, names, each) for each in inputs]
    listed = all(sensor.fields for sensor in sensors)
    converters = all(sensors[k].part.quantity(field).ratiometric for k, field in names)
    if listed or (not any(found) and (converters or len(names) == 1)):
        if len(inputs) > len(names) or (len(inputs) < len(names) and not converters):
            raise LnnError(
                f"--sensor: the model has {len(inputs)} inputs, and the sensor's fields are "
                f"{', '.join(names.values())}. Each input needs one field."
            )
        return list(names)[: len(inputs)]
    for each, source in zip(inputs, found, strict=True):
        if source is None or found.count(source) > 1:
            cause = "no field" if source is None else "the same field as another"
            raise LnnError(
                f"--sensor: the input '{each.name}' matches {cause}. The fields are "
                f"{', '.join(names.values())}. Use those names, or list a field for each input in "
                f"order, as in {sensors[0].name}:{next(iter(names.values()))}."
            )
    return [source for source in found if source]


def _named(
    sensors: Sequence[Sensor], names: dict[tuple[int, str], str], declared: Field
) -> tuple[int, str] | None:
    exact = {_plain(name): source for source, name in names.items()}
    loose = {
        _plain(alias): (k, field)
        for k, field in reversed(names)
        for alias in (f"{sensors[k].name} {field}", *sensors[k].part.fields[field].aliases)
    }
    spelled = _plain(declared.name), _plain(declared.column)
    return next((table[s] for table in (exact, loose) for s in spelled if s in table), None)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_called(declared: Field, field: str) -> bool:
    """Whether an input has a field's own name, as the columns that `record` writes do."""
    return any(re.fullmatch(rf"{field}(_\d)?", name) for name in (declared.name, declared.column))


def _takes_full_scale(sensor: Sensor, field: str, declared: Field) -> bool:
    """Whether an input's range stands for a converter's whole scale, and not for its counts."""
    counts = _is_called(declared, field) and not (declared.unit or sensor.fields)
    return sensor.part.quantity(field).ratiometric and not (counts and declared.kind == "number")


def _conversion(sensor: Sensor, field: str, declared: Field) -> tuple[Fraction, Fraction]:
    own = sensor.part.quantity(field).unit
    what = f"The input '{declared.name}' reads the {sensor.name}'s {field}"
    if declared.kind != "number":
        raise LnnError(f"{what}, which is a number. Declare it with a range.")
    unit = declared.unit or sensor.unit or own * _is_called(declared, field)
    if found := units.conversion(own, unit):
        return found
    cause = f"is in '{unit}'" if unit else "declares no unit"
    known = units.alike(own)
    later = "" if declared.unit else f", or name it here, as in --sensor {sensor.name}:{known[0]}"
    raise LnnError(f"{what}, and {cause}. Declare it in one of {', '.join(known)}{later}.")


def _range(sensor: Sensor, quantity: Quantity, readers: dict[str, Field]) -> Range:
    """The finest range that covers what every input declares."""
    ranges = sorted(quantity.ranges, key=lambda each: each.step)
    for candidate in ranges:
        beyond, tolerance = [], WIDEST_TOLERANCE if candidate is ranges[-1] else RANGE_TOLERANCE
        for field, declared in readers.items():
            if not _takes_full_scale(sensor, field, declared):
                factor, offset = _conversion(sensor, field, declared)
                low, high = (factor * end + offset for end in quantity.span(candidate))
                slack = tolerance * (high - low)
                if declared.low < low - slack or declared.high > high + slack:
                    beyond.append((declared, low, high))
        if not beyond:
            return candidate
    declared, low, high = beyond[0]
    raise LnnError(
        f"The input '{declared.name}' runs from {float(declared.low):g} to "
        f"{float(declared.high):g}, and the {sensor.name} measures only from {float(low):g} to "
        f"{float(high):g}. Check the input's unit, or narrow its range."
    )


def _reading(sensor: Sensor, device: int, field: str, chosen: Range, declared: Field) -> Reading:
    quantity = sensor.part.quantity(field)
    if _takes_full_scale(sensor, field, declared):
        bits = declared.width
        if declared.kind == "labels" or bits > quantity.bits or declared.top != (1 << bits) - 1:
            raise LnnError(
                f"The input '{declared.name}' does not take the counts of an {sensor.name}. "
                f"Declare it as `input NAME: LOW .. HIGH bits {quantity.bits}`, with the readings "
                "at 0 V and at the converter's full scale."
            )
        return Reading(declared, device, field, bits, quantity.signed, Fraction(1), Fraction(0))
    factor, offset = _conversion(sensor, field, declared)
    lowest = factor * quantity.span(chosen)[0] + offset
    gain, start = factor * chosen.step / declared.step, (lowest - declared.low) / declared.step
    return Reading(declared, device, field, quantity.bits, quantity.signed, gain, start)


def _usual_rate(sensor: Sensor, bus: str) -> Fraction:
    if not sensor.part.free_running:
        return DEFAULT_RATE if bus in ("i2c", "spi") else DEFAULT_AUDIO_RATE
    return min((each.hz for each in sensor.part.rates), key=lambda hz: abs(hz - DEFAULT_RATE))


def _rate(sensor: Sensor, fields: Sequence[str], rate: Fraction, paces: bool) -> Rate | None:
    """The slowest setting that serves, since that is the least noisy."""
    part = sensor.part
    rates = sorted(part.rates, key=lambda each: each.hz)
    if not rates:
        return None
    if not part.free_running:
        # Conversions get up to half of a period, and the bus the rest.
        needed = 2 * rate * len(conversions(sensor, fields))
        return next((each for each in rates if each.hz >= needed), rates[-1])
    for each in rates:
        if abs(each.hz / rate - 1) <= RATE_TOLERANCE if paces else each.hz >= HEADROOM * rate:
            return each
    if paces:
        raise LnnError(
            f"The {sensor.name} cannot sample at {float(rate):g} Hz. Its rates are "
            f"{', '.join(f'{float(each.hz):g}' for each in rates)}. Record and train at one."
        )
    raise LnnError(
        f"The {sensor.name} would give stale readings at {float(rate):g} Hz. After the first part, "
        f"it has a new one at up to {float(rates[-1].hz / HEADROOM):.3g} Hz. Use a lower rate."
    )
