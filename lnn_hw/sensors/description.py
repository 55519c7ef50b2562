"""What a part's file may say. docs/guides/sensors.md explains each key."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_DIGITS = 18
# The sensitivity of most digital microphones: a sound of 120 dB SPL just fills a file's range.
USUAL_DBFS = -26.0


def _exact(number: Any) -> Fraction:
    """Reads a number exactly: 0.1 is a tenth, and a string such as "1/65.5" is a quotient."""
    if not isinstance(number, float) and not re.fullmatch(r"-?[\d.]+(/[\d.]+)?", str(number)):
        raise ValueError('write a number, or a quotient such as "1/65.5"')
    top, _, bottom = str(number).partition("/")
    try:
        exact = Fraction(top) / Fraction(bottom or 1)
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None
    if max(abs(exact.numerator), exact.denominator) > 10**MAX_DIGITS:
        raise ValueError(f"it has over {MAX_DIGITS} digits")
    return exact


def _address(key: Any) -> Any:
    return int(key, 0) if isinstance(key, str) else key


Exact = Annotated[Fraction, BeforeValidator(_exact)]
Positive = Annotated[Exact, Field(gt=0)]
Byte = Annotated[int, BeforeValidator(_address), Field(ge=0, le=0xFF)]
Value = Annotated[int, Field(ge=0, le=0xFFFF)]
# Bits to add to what is written to each of some registers.
Bits = dict[Byte, Value]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
Text = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=200)]
Megahertz = Annotated[Exact, Field(gt=0.0001, le=1000)]
Kilohertz = Annotated[Exact, Field(ge=0, le=10**6)]
Nanoseconds = Annotated[Exact, Field(ge=0, le=10**6)]
# The buses of converters that sample when the FPGA's clock says, at a fixed time before a result.
FAST_BUSES = "parallel", "serial"


class _StrictTable(BaseModel):
    """A table of a part's file, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, populate_by_name=True)


class I2c(_StrictTable):
    """A part's I2C interface.

    `burst` is ORed into a register's address to read several registers. A part with no `pointer` is
    read without being sent an address.
    """

    addresses: Annotated[tuple[Annotated[int, Field(ge=8, le=0x77)], ...], Field(min_length=1)]
    khz: Literal[100, 400] = 400
    least_khz: Kilohertz = Fraction(0)
    burst: Byte = 0
    pointer: bool = True


class Frame(_StrictTable):
    """SPI frames of 24-bit words that answer the command of the frame before, as TI's ADS131M do.

    A frame of samples has a word of status, in which the bits of `mask` must equal `status`, a word
    for each of so many `channels`, and a CRC-16. A pin goes low when one is ready.
    """

    channels: Annotated[int, Field(ge=1, le=16)]
    status: Value
    mask: Value


class Spi(_StrictTable):
    """A part's SPI interface.

    `read`, `write` and `burst` are ORed into a register's address to read it, to write it and to
    read several registers.
    """

    modes: Annotated[tuple[Literal[0, 1, 2, 3], ...], Field(min_length=1)]
    mhz: Megahertz
    least_khz: Kilohertz = Fraction(0)
    read: Byte = 0x80
    write: Byte = 0
    burst: Byte = 0
    frame: Frame | None = None


class Parallel(_StrictTable):
    """A converter with a pin for each bit, which samples at each rising edge of its clock.

    A sample comes out `latency` clocks later. After an edge, the old one stays for the first of
    `output_ns`, and the new one is valid after the second. `pulse_ns` is its clock's least half.
    """

    mhz: tuple[Megahertz, Megahertz]
    pulse_ns: Nanoseconds
    latency: Annotated[int, Field(ge=0, le=32)]
    output_ns: tuple[Nanoseconds, Nanoseconds]


class Serial(_StrictTable):
    """A converter that needs no command, and shifts words out of one or two data lines.

    Each word starts with so many `zeros`. Selecting it brings out the first bit, and each `launch`
    edge of its clock the next, with `output_ns` as for a `Parallel` one. `quiet_ns` must pass from
    the last falling edge until it is selected again. It samples as it is selected, up to `khz`
    times a millisecond, unless it has a pin to start a conversion, which takes `conversion_ns`.
    """

    mhz: Megahertz
    khz: Annotated[Kilohertz, Field(gt=0)]
    launch: Literal["rising", "falling"]
    output_ns: tuple[Nanoseconds, Nanoseconds]
    zeros: Annotated[int, Field(ge=0, le=16)] = 0
    quiet_ns: Nanoseconds = Fraction(0)
    conversion_ns: tuple[Nanoseconds, Nanoseconds] | None = None


class Microphone(_StrictTable):
    """A microphone's limits for its clock, and its time to start, in clocks and milliseconds."""

    mhz: tuple[Megahertz, Megahertz]
    start_clocks: Annotated[int, Field(ge=0, le=1 << 24)] = 0
    start_ms: Annotated[Exact, Field(ge=0, le=10_000)] = Fraction(0)


class PdmMicrophone(Microphone):
    """A microphone that gives `dbfs` of its full scale for a sound of 94 dB SPL."""

    dbfs: Annotated[float, Field(ge=-60, le=-20)] = USUAL_DBFS

    @property
    def gain(self) -> float:
        """What brings its numbers to those of a microphone of the usual sensitivity."""
        return 10 ** ((USUAL_DBFS - self.dbfs) / 20)


class Write(_StrictTable):
    """A step that writes a register. With `read_back`, the set-up checks the value afterwards."""

    at: Byte = Field(alias="register")
    write: Value
    read_back: bool = True


class Expect(_StrictTable):
    """A check of a register. `lookalikes` are the values of other chips that serve as well."""

    at: Byte = Field(alias="register")
    expect: Value
    lookalikes: Annotated[tuple[Value, ...], Field(max_length=8)] = ()
    mask: Value = 0xFFFF


class Send(_StrictTable):
    """A step that sends some bytes as they are."""

    send: Annotated[tuple[Byte, ...], Field(min_length=1, max_length=16)]


class Pause(_StrictTable):
    """A step that waits."""

    pause_ms: Annotated[Positive, Field(le=60_000)]


Step = Write | Expect | Send | Pause
Steps = Annotated[tuple[Step, ...], Field(max_length=64)]


class Ready(_StrictTable):
    """A register's bits that are all set when there is a new reading.

    With `stays`, reading the register leaves them set.
    """

    at: Byte = Field(alias="register")
    mask: Value = 0
    stays: bool = False


class Confirm(_StrictTable):
    """A register that must still hold what was written, as it would not after a loss of power."""

    at: Byte = Field(alias="register")
    mask: Value = 0xFFFF


class Rate(_StrictTable):
    """A setting for `hz` readings a second, which needs a bus clock of at least `least_khz`."""

    hz: Annotated[Exact, Field(gt=0.0001, le=10**6)]
    least_khz: Kilohertz = Fraction(0)
    set: Bits = {}


class MeasuringRange(_StrictTable):
    """One of a quantity's ranges, in which a count is worth `step`.

    The register bits in `set` choose it, or else the level `pin` on a converter's pin.
    """

    step: Positive
    pin: Literal[0, 1] | None = None
    set: Bits = {}


class Quantity(_StrictTable):
    """Something that a part measures, and how its counts are encoded.

    A count of `bits` bits, `shift` bits up in its bytes, means `offset + step * count`. Without
    `lookalikes`, that holds only for the part itself, so no other chip may stand in.
    """

    unit: Text = ""
    bits: Annotated[int, Field(ge=1, le=32)] = 16
    shift: Annotated[int, Field(ge=0, le=15)] = 0
    signed: bool = True
    order: Literal["big", "little"] = "big"
    offset: Exact = Fraction(0)
    ranges: Annotated[tuple[MeasuringRange, ...], Field(min_length=1, max_length=32)] = (
        MeasuringRange(step=Fraction(1)),
    )
    ready: Value = 0
    ratiometric: bool = False
    lookalikes: bool = True

    @property
    def size(self) -> int:
        """The bytes that a count takes."""
        return -(-(self.bits + self.shift) // 8)

    def span(self, chosen: MeasuringRange) -> tuple[Fraction, Fraction]:
        """What its lowest and its highest count mean."""
        low = self.offset - chosen.step * (self.signed << self.bits - 1)
        return low, low + chosen.step * ((1 << self.bits) - 1)


class PartChannel(_StrictTable):
    """A field of the part. `command` is an SPI converter's bits before those of its count.

    A converter that sends all its channels at once has this one as a `word` on a data `line`.
    """

    quantity: Name
    at: Byte = Field(0, alias="register")
    command: Annotated[str, Field(pattern=r"^[01LH-]{0,64}$")] | None = None
    set: Bits = {}
    line: Literal[0, 1] = 0
    word: Annotated[int, Field(ge=0, le=15)] = 0
    aliases: tuple[Text, ...] = ()


class SensorPart(_StrictTable):
    """The contents of a part's file: its buses, its set-up and what it measures."""

    title: Text = ""
    sources: tuple[Text, ...] = ()
    wiring: Text = ""
    i2c: I2c | None = None
    spi: Spi | None = None
    i2s: Microphone | None = None
    pdm: PdmMicrophone | None = None
    parallel: Parallel | None = None
    serial: Serial | None = None
    register_bytes: Literal[1, 2] = 1
    setup: Steps = ()
    trigger: Steps = ()
    ready: Ready | None = None
    confirm: Confirm | None = None
    reread: bool = True
    # The share by which the periods of its own clock may be short or long.
    tolerance: Annotated[Exact, Field(ge=0, le=0.2)] = Fraction(1, 10)
    rates: Annotated[tuple[Rate, ...], Field(max_length=256)] = ()
    quantities: Annotated[dict[Name, Quantity], Field(max_length=32)]
    fields: Annotated[dict[Name, PartChannel], Field(min_length=1, max_length=32)]

    @property
    def buses(self) -> list[str]:
        return [bus for bus in ("i2c", "spi", "i2s", "pdm", *FAST_BUSES) if getattr(self, bus)]

    @property
    def frame(self) -> Frame | None:
        return self.spi.frame if self.spi else None

    @property
    def free_running(self) -> bool:
        """Whether it measures by its own clock, and not when it is told to."""
        return bool(self.rates) and not self.trigger

    @property
    def identity(self) -> Expect | None:
        """The step that checks which part it is: the first check of its set-up."""
        return next((step for step in self.setup if isinstance(step, Expect)), None)

    def quantity(self, field: str) -> Quantity:
        return self.quantities[self.fields[field].quantity]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        writes = [step for step in (*self.setup, *self.trigger) if isinstance(step, Write)]
        ranges = [span for quantity in self.quantities.values() for span in quantity.ranges]
        options: list[Rate | MeasuringRange | PartChannel] = [
            *self.rates,
            *ranges,
            *self.fields.values(),
        ]
        changed = {at for option in options for at in option.set}
        changed |= {self.confirm.at} if self.confirm else set()
        values = [step.write for step in writes] + [v for o in options for v in o.set.values()]
        checks = [step for step in (*self.setup, *self.trigger) if isinstance(step, Expect)]
        values += [value for step in checks for value in (step.expect, *step.lookalikes)]
        if not self.buses:
            raise ValueError("name its bus with `i2c`, `spi`, `i2s`, `pdm`, `parallel` or `serial`")
        if unknown := {field.quantity for field in self.fields.values()} - set(self.quantities):
            raise ValueError(f"`quantities` has no '{min(unknown)}'")
        if unwritten := changed - {step.at for step in writes}:
            raise ValueError(f"no step writes the register {min(unwritten):#04x}")
        if max(values, default=0) >> 8 * self.register_bytes:
            raise ValueError(f"{max(values):#x} does not fit a register of one byte")
        if any(isinstance(step, Expect) and step.lookalikes for step in self.trigger):
            raise ValueError("`lookalikes` are for the steps of `setup`")
        if self.free_running and not (self.ready or self.frame):
            raise ValueError("a part with `rates` needs `ready` or `trigger`, to tell new readings")
        if self.ready and not all(
            0 < self.ready.mask | quantity.ready < 1 << 8 * self.register_bytes
            for quantity in self.quantities.values()
        ):
            raise ValueError("`ready` needs a `mask` of bits that its register has")
        commands = {field.command is not None for field in self.fields.values()}
        if True in commands and (len(commands) > 1 or self.buses != ["spi"]):
            raise ValueError("`command` is for all the fields of a part that has only SPI")
        if any(field.set for field in self.fields.values()) and not self.trigger:
            raise ValueError("a field's `set` needs a `trigger`")
        if (self.i2s or self.pdm) and (len(self.fields) > 1 or len(self.buses) > 1):
            raise ValueError("a microphone has one bus and one field")
        if (self.i2s or self.pdm) and (self.setup or self.trigger or self.rates):
            raise ValueError("a microphone has no `setup`, `trigger` or `rates`")
        if self.i2s and max(quantity.bits for quantity in self.quantities.values()) > 24:
            raise ValueError("an I2S word has at most 24 bits")
        return self

    @model_validator(mode="after")
    def _check_converter(self) -> Self:
        if not (self.parallel or self.serial or self.frame):
            return self
        if len(self.buses) > 1 or len(self.quantities) > 1 or self.trigger:
            raise ValueError("such a converter has one bus, one quantity and no `trigger`")
        (quantity,), fields = self.quantities.values(), self.fields.values()
        if len({(field.line, field.word) for field in fields}) < len(fields):
            raise ValueError("two fields have the same `line` and `word`")
        if frame := self.frame:
            if self.register_bytes != 2 or not self.rates or self.ready or self.confirm:
                raise ValueError("a `frame` needs `rates` and wide registers, and no other check")
            if quantity.bits > 24 or any(f.line or f.word >= frame.channels for f in fields):
                raise ValueError("a `frame` has a word of 24 bits for each channel, on line 0")
        elif self.setup or self.rates:
            raise ValueError("a `parallel` or `serial` converter has no `setup` or `rates`")
        elif len({span.pin for span in quantity.ranges} - {None}) < len(quantity.ranges) > 1:
            raise ValueError("each of its ranges needs a level of its own for the `pin`")
        if self.parallel and len(fields) > 1:
            raise ValueError("a `parallel` converter has one field")
        if self.serial and self.serial.launch == "falling" and not self.serial.zeros:
            raise ValueError("the first bit is not read with this `launch`, so it needs `zeros`")
        return self
