"""Matches the fields of some sensors to a model's inputs, and chooses their ranges and rates."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.rules import units
from lnn_hw.rules.conventions import Conventions
from lnn_hw.rules.fields import Field
from lnn_hw.sensors.catalogue import Sensor
from lnn_hw.sensors.description import Bits, MeasuringRange, Quantity, Rate
from lnn_hw.sensors.scales import SensorFeed, fitting_range

DEFAULT_RATE, DEFAULT_AUDIO_RATE = Fraction(100), Fraction(16_000)
# A part's nominal rate may differ from the model's by this share, as 417 Hz does from 416.
RATE_TOLERANCE = Fraction(1, 100)
# How much faster than the model a part must run, to have a new reading whenever it is asked.
HEADROOM = Fraction(5, 4)


@dataclass(frozen=True)
class CountScaling:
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
class ConfiguredPart:
    """A part as it is set up. `bits` go into its registers. It converts `hz` times a second.

    `range_pin` is the level of the pin that chooses its range, if it has one.
    """

    sensor: Sensor
    address: int | None
    fields: tuple[str, ...]
    bits: Bits
    hz: Fraction | None
    range_pin: int | None = None


@dataclass(frozen=True)
class SensorPlan:
    """The parts on one bus, with a reading for each input, `rate` times a second.

    `notes` tell the user of any choice that the declarations left open. If it `identifies`, the
    set-up reports what each part says of its identity.
    """

    bus: str
    rate: Fraction
    devices: tuple[ConfiguredPart, ...]
    readings: tuple[CountScaling, ...]
    notes: tuple[str, ...] = ()
    identifies: bool = False

    @property
    def self_paced(self) -> bool:
        """Whether the first part's clock sets the pace, and not the FPGA's."""
        return self.devices[0].sensor.part.free_running


def native_inputs(sensors: Sequence[Sensor]) -> list[Field]:
    """Inputs that take each count as it is, in the widest range, for when there is no model."""
    inputs = []
    for (k, field), name in _names(sensors).items():
        quantity = sensors[k].part.quantity(field)
        widest = max(quantity.ranges, key=lambda span: span.step)
        low, high = quantity.span(widest)
        is_counts = not quantity.unit and (widest.step, quantity.offset) == (1, 0)
        unit = units.COUNTS if is_counts else quantity.unit
        inputs.append(Field(name, name, "number", (), low, high, widest.step, "bits", unit))
    return inputs


def plan(
    sensors: Sequence[Sensor],
    inputs: Sequence[Field],
    rate: Fraction | None,
    conventions: Conventions | None = None,
    wholly: Collection[str] = (),
) -> SensorPlan:
    """Plans how some sensors feed the inputs: their bus, ranges, rates and scaling.

    Without a `rate`, it takes the usual one for the first part. The inputs named in `wholly` get a
    range that reaches both of their ends, if the part has one.
    """
    conventions = conventions or Conventions()
    bus, sources = _bus(sensors), _sources(sensors, inputs)
    rate = rate or _usual_rate(sensors[0], bus)
    devices, readings, notes = [], {}, []
    for k, (sensor, address) in enumerate(zip(sensors, _addresses(sensors, bus), strict=True)):
        part = sensor.part
        fed_inputs = {
            field: declared for declared, (j, field) in zip(inputs, sources, strict=True) if j == k
        }
        if not fed_inputs:
            raise LnnError(
                f"--sensor: no input reads the {sensor.name}, whose fields are "
                f"{', '.join(part.fields)}. Leave it out, or give an input one of those names."
            )
        chosen = _rate(sensor, tuple(fed_inputs), rate, paces=k == 0)
        rate = chosen.hz if chosen and k == 0 and part.free_running else rate
        options, range_pin = [chosen.set] if chosen else [], None
        for name, quantity in part.quantities.items():
            feeds = {
                field: SensorFeed(sensor, field, declared, conventions)
                for field, declared in fed_inputs.items()
                if part.fields[field].quantity == name
            }
            fitting = fitting_range(sensor, quantity, feeds, wholly)
            options.append(fitting.set)
            range_pin = fitting.pin
            for field, feed in feeds.items():
                readings[feed.declared.name] = _reading(feed, k, field, fitting)
            counted = any(feed.unit == units.COUNTS for feed in feeds.values())
            if counted and len(quantity.ranges) > 1 and not sensor.named_range(quantity):
                notes.append(_counts_note(sensor, quantity, fitting))
        fields = tuple(field for field in part.fields if field in fed_inputs)
        hz = chosen.hz if chosen else None
        devices.append(ConfiguredPart(sensor, address, fields, merged(*options), hz, range_pin))
    return SensorPlan(
        bus,
        rate,
        tuple(devices),
        tuple(readings[declared.name] for declared in inputs),
        tuple(notes),
    )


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
        if all(bus in sensor.part.buses and sensor.bus in (None, bus) for sensor in sensors)
    ]
    if not shared or (len(sensors) > 1 and shared[0] not in ("i2c", "spi")):
        buses = (f"the {s.name} on {s.bus or ' or '.join(s.part.buses)}" for s in sensors)
        raise LnnError(f"--sensor: parts must share one I2C or SPI bus, not {' and '.join(buses)}.")
    if framed := [sensor.name for sensor in sensors if sensor.part.frame and len(sensors) > 1]:
        raise LnnError(f"--sensor: the {framed[0]} needs the bus to itself. Leave the others out.")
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
    matches = [_named(sensors, names, declared) for declared in inputs]
    listed = all(sensor.fields for sensor in sensors)
    converters = all(sensors[k].part.quantity(field).ratiometric for k, field in names)
    if listed or (not any(matches) and (converters or len(names) == 1)):
        if len(inputs) > len(names) or (len(inputs) < len(names) and not converters):
            raise LnnError(
                f"--sensor: the model has {len(inputs)} inputs, and the sensor's fields are "
                f"{', '.join(names.values())}. Each input needs one field."
            )
        return list(names)[: len(inputs)]
    for declared, source in zip(inputs, matches, strict=True):
        if source is None or matches.count(source) > 1:
            cause = "no field" if source is None else "the same field as another"
            raise LnnError(
                f"--sensor: the input '{declared.name}' matches {cause}. The fields are "
                f"{', '.join(names.values())}. Use those names, or list a field for each input in "
                f"order, as in {sensors[0].name}:{next(iter(names.values()))}."
            )
    return [source for source in matches if source]


def _named(
    sensors: Sequence[Sensor], names: dict[tuple[int, str], str], declared: Field
) -> tuple[int, str] | None:
    exact = {_normalised(name): source for source, name in names.items()}
    loose = {
        _normalised(alias): (k, field)
        for k, field in reversed(names)
        for alias in (f"{sensors[k].name} {field}", *sensors[k].part.fields[field].aliases)
    }
    spelled = _normalised(declared.name), _normalised(declared.column)
    return next((table[s] for table in (exact, loose) for s in spelled if s in table), None)


def _normalised(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _reading(feed: SensorFeed, device: int, field: str, chosen: MeasuringRange) -> CountScaling:
    declared, quantity = feed.declared, feed.quantity
    if feed.takes_highest_bits:
        bits = declared.width
        if bits > quantity.bits:
            raise LnnError(
                f"The input '{declared.name}' does not take the counts of an {feed.sensor.name}. "
                f"Declare it as `input NAME: LOW .. HIGH bits {quantity.bits}`, with the readings "
                "at 0 V and at the converter's full scale."
            )
        return CountScaling(
            declared, device, field, bits, quantity.signed, Fraction(1), Fraction(0)
        )
    gain = feed.scale(chosen).factor / declared.step
    start = (feed.span(chosen)[0] - declared.low) / declared.step
    return CountScaling(declared, device, field, quantity.bits, quantity.signed, gain, start)


def _counts_note(sensor: Sensor, quantity: Quantity, chosen: MeasuringRange) -> str:
    def named(span: MeasuringRange) -> str:
        return f"{float(quantity.span(span)[1] + span.step):.4g}{quantity.unit}"

    other = next(span for span in quantity.ranges if span is not chosen)
    return (
        f"The {sensor.name}'s counts are those of its range of {named(chosen)}. If the recordings "
        f"were made in another, name it, as in --sensor {sensor.name}:counts,{named(other)}."
    )


def _usual_rate(sensor: Sensor, bus: str) -> Fraction:
    if bus == "parallel":
        raise LnnError(
            f"--sensor: say how fast the {sensor.name} is to sample, as in --rate 10e6, or add a "
            "line such as 'rate 10 MHz' to the rules."
        )
    if not sensor.part.free_running:
        return DEFAULT_AUDIO_RATE if bus in ("i2s", "pdm") else DEFAULT_RATE
    return min((setting.hz for setting in sensor.part.rates), key=lambda hz: abs(hz - DEFAULT_RATE))


def _rate(sensor: Sensor, fields: Sequence[str], rate: Fraction, paces: bool) -> Rate | None:
    """The slowest setting that serves, since that is the least noisy."""
    part = sensor.part
    rates = sorted(part.rates, key=lambda setting: setting.hz)
    if not rates:
        return None
    if not part.free_running:
        # Conversions get up to half of a period, and the bus the rest.
        needed = 2 * rate * len(conversions(sensor, fields))
        return next((setting for setting in rates if setting.hz >= needed), rates[-1])
    for setting in rates:
        if abs(setting.hz / rate - 1) <= RATE_TOLERANCE if paces else setting.hz >= HEADROOM * rate:
            return setting
    if paces:
        raise LnnError(
            f"The {sensor.name} cannot sample at {float(rate):g} Hz. Its rates are "
            f"{', '.join(f'{float(setting.hz):g}' for setting in rates)}. Record and train at one."
        )
    raise LnnError(
        f"The {sensor.name} would give stale readings at {float(rate):g} Hz. After the first part, "
        f"it has a new one at up to {float(rates[-1].hz / HEADROOM):.3g} Hz. Use a lower rate."
    )
