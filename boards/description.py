"""What a board's file may say. docs/guides/boards.md explains each key."""

from importlib.resources.abc import Traversable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from lnn_hw import descriptions

# A pin of the package, or of one of the platform's connectors. It is written into constraints.
Pin = Annotated[str, Field(pattern=r"^[A-Za-z0-9]+(_[0-9]+:[A-Za-z0-9_+-]+)?$")]
Part = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9/_-]*$")]


class _Strict(BaseModel):
    """A table of a board's file, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Clock(_Strict):
    """The pin and the frequency of a board's oscillator."""

    pin: Pin
    mhz: Annotated[float, Field(ge=0.1, le=500)]


class UartPins(_Strict):
    """The pins on which the FPGA receives and transmits."""

    rx: Pin
    tx: Pin


class SpiPins(_Strict):
    """The four pins that an SPI link or a sensor's bus uses."""

    cs: Pin
    sck: Pin
    copi: Pin
    cipo: Pin


class ParallelPins(_Strict):
    """The pins of a parallel converter. `data` starts with the lowest bit."""

    clock: Pin
    over: Pin
    data: tuple[Pin, ...]


class Description(_Strict):
    """The contents of a board's file.

    It names either a `platform` of amaranth-boards, to which the other keys add, or a `chip` and a
    `clock`.
    """

    title: str = ""
    platform: str | None = None
    chip: Part | None = None
    package: Part = "SG48"
    speed: Part = "6"
    part: Part | None = None
    clock: Clock | None = None
    oscillator_mhz: int | None = None
    uart: UartPins | None = None
    spi: SpiPins | None = None
    parallel: ParallelPins | None = None
    controls: tuple[Pin, ...] = ()
    decision: Pin | None = None
    leds: tuple[Pin, ...] = ()
    leds_active_low: bool = False
    led_volts: Annotated[str, Field(pattern=r"^(3\.3|2\.5|1\.8)$")] = "3.3"
    rgb: tuple[Pin, Pin, Pin] | None = None
    valid: Pin | None = None
    results: tuple[Pin, ...] = ()
    fault: Pin | None = None
    changed: Pin | None = None
    buttons: tuple[Pin, ...] = ()
    selects: tuple[Pin, ...] = ()
    high: tuple[Pin, ...] = ()
    pulled_up: tuple[Pin, ...] = ()
    loader: tuple[str, ...] = ()

    def pin(self, role: str) -> str | None:
        """The pin at a place such as `fault`, `spi.cs` or `parallel.data.0`."""
        entry: Any = self
        for key in role.split("."):
            if isinstance(entry, tuple):
                entry = next(iter(entry[int(key) :]), None)
            elif entry is not None:
                entry = getattr(entry, key)
        return entry


def parse(file: Traversable) -> Description:
    return descriptions.read(Description, file, "docs/guides/boards.md")
