# amaranth: UnusedElaboratable=no
"""Connects a top level to a board's pins and clock."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from amaranth import Cat, ClockSignal, Const, Instance, Module, ResetSignal, Signal, Value
from amaranth.build import Pins, ResourceError
from amaranth.lib import io
from amaranth.lib.wiring import Out
from lnn_hw.boards import clocking
from lnn_hw.boards.board import Board

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import Wire
from lnn_hw.hdl.links.top import Top
from lnn_hw.tools import power
from lnn_hw.tools.devices import GOWIN, UP5K

# The whole design, and the module in it that holds the link and the core. The core may have any
# other name.
TOP, LINK = "lnn_hw__top", "lnn_hw__link"


class Pinout:
    """A top level wired to a board's pins, as the files that Yosys and nextpnr read.

    `files` holds the text of the `sources` and the `constraints`. `pins` gives each signal's pin.
    `router_options` are the options that nextpnr needs for this design.
    """

    sources = "link.il", "top.il"

    def __init__(self, board: Board, top: Top) -> None:
        self.board, self.platform, self.m = board, board.platform(), Module()
        self.top = top
        self.pins: dict[str, str] = {}
        self.router_options: list[str] = []
        link, members = top.link, top.signature.members
        self.ports = {name: Signal(member.shape, name=name) for name, member in members.items()}
        connections = {
            f"{'o' if members[name].flow == Out else 'i'}_{name}": signal
            for name, signal in self.ports.items()
        }
        clock = {"i_clk": ClockSignal(), "i_rst": ResetSignal(allow_reset_less=True)}
        self.m.submodules.link = Instance(LINK, **clock, **connections)
        try:
            if link.clock.pll:
                clocking.multiply(self.m, board.device, link.clock, self._clock_port())
            elif link.clock.divisor > 1:
                clocking.divide(self.m, self.platform, link.clock, self._clock_port())
                self.router_options.append("--no-promote-globals")
            self._wire(link.wires)
            if top.ports:
                self._results(top)
            for pin in board.described.high:
                self._drive(f"high_{pin}", self._port(pin), Const(1))
            for pin in board.described.pulled_up:
                # An output that is never enabled stays in the netlist, unlike an unused input.
                self._drive(f"pulled_up_{pin}", self._port(pin, "oe"), Const(1), Const(0))
            plan = self.platform.prepare(self.m, TOP)
        except (ResourceError, NameError) as error:
            raise LnnError(f"{board.name}: {error}. Check the board's pins.") from None
        self.constraints = f"top.{board.device.family.pins}"
        self.files = {"link.il": top.rtlil(LINK)} | {
            name: plan.files[name.replace("top", TOP)] for name in ("top.il", self.constraints)
        }

    def milliwatts(self, cells: int, toggles: float) -> dict[str, float]:
        """The power by where it goes, or nothing for a chip with no figures.

        The design has `cells`, and `toggles` of its nets change in each cycle.
        """
        if self.board.device.name != UP5K.name:
            return {}
        link = self.top.link
        shares = {"core": power.core_milliwatts(link.clock.mhz, cells, toggles)}
        if link.clock.pll:
            # Nothing is known of what the PLL takes, nor of the pads at these rates.
            return {}
        if link.lines_low:
            shares["pull-ups"] = power.PULL_UP_MW * link.lines_low
        if self.top.ports and self.board.described.rgb:
            shares["LED driver"] = power.LED_DRIVER_MW
        return shares

    def _clock_port(self) -> Any:
        """The board's clock pin, or None for the chip's own oscillator.

        The pin is requested anew, since the platform's resource may ask for the global network.
        """
        if self.platform.default_clk == "SB_HFOSC":
            return None
        (pin,) = self.platform.lookup(self.platform.default_clk).ios[0].names
        return self._port(pin, "i")

    def _wire(self, wires: dict[str, Wire]) -> None:
        described, uart = self.board.described, None
        if self.board.device.family is GOWIN and any(wire.registered for wire in wires.values()):
            self.router_options += ["--vopt=ireg_in_iob", "--vopt=oreg_in_iob"]
        for name, wire in wires.items():
            direction = {"input": "i", "open_drain": "io"}.get(wire.kind, "o")
            if pin := described.pin(wire.role):
                port = self._port(pin, direction, wire.invert)
            elif self.board.has(wire.role):
                uart = uart or self.platform.request("uart", 0, dir="-")
                port = getattr(uart, name)
            else:
                continue
            if wire.kind == "clock":
                self.m.d.comb += self._buffer(name, "o", port, io.DDRBuffer).o.eq(Cat(1, 0))
                continue
            kind = io.FFBuffer if wire.registered else io.Buffer
            if wire.kind == "output":
                self._drive(name, port, self.ports[name], self.ports.get(wire.enable), kind)
                continue
            buffer = self._buffer(name, direction, port, kind)
            self.m.d.comb += self.ports[name].eq(buffer.i)
            if wire.kind == "open_drain":
                self.m.d.comb += [buffer.o.eq(0), buffer.oe.eq(self.ports[f"{name}_low"])]

    def _results(self, top: Top) -> None:
        assert top.ports
        described, fields = self.board.described, top.ports.outputs.fields
        names = [
            f"{f.name}[{k}]" if f.width > 1 else f.name for f in fields for k in range(f.width)
        ]
        bits = list(zip(names, self.ports["result"], strict=True))
        shown = self._light_rgb(bits, described.rgb) if described.rgb else 0
        for (name, bit), led in zip(bits[shown:], self._leds(), strict=False):
            self._drive(f"LED {name}", led, bit)
            shown += 1
        if not top.link.drives_results:
            return
        taken = {described.pin(wire.role) for wire in top.link.wires.values()}
        pins = [pin for pin in described.results if pin not in taken]
        if len(pins) < len(described.results):
            # A converter has taken some, and never shares its bus, so the selects are free.
            pins += [pin for pin in described.selects if pin not in taken]
        for (name, bit), pin in zip(bits, pins, strict=False):
            self._drive(f"result {name}", self._port(pin), bit)
        if described.valid:
            self._drive("valid", self._port(described.valid), self.ports["valid"])
        if not top.link.sends_results and len(bits) > max(shown, len(pins)):
            raise LnnError(
                f"{self.board.name}: the result has {len(bits)} bits, and the board names "
                f"{len(pins)} free pins for them. Add to `results`; see "
                "docs/guides/boards.md."
            )

    def _light_rgb(self, bits: Sequence[tuple[str, Value]], pins: Sequence[str]) -> int:
        """Shows the first bits on an RGB LED, and returns how many it shows.

        The LED has no resistors, so an UltraPlus's own current sources feed it, with 2 mA each.
        """
        connections: dict[str, Any] = {}
        for k, ((name, bit), pin) in enumerate(zip(bits, pins, strict=False)):
            port = self._port(pin)
            self.pins[f"LED {name}"] = port.io.metadata[0].name
            connections |= {f"i_RGB{k}PWM": bit, f"o_RGB{k}": port.io}
            connections[f"p_RGB{k}_CURRENT"] = "0b000001"
        self.m.submodules += Instance(
            "SB_RGBA_DRV", p_CURRENT_MODE="0b1", i_CURREN=1, i_RGBLEDEN=1, **connections
        )
        return min(len(bits), len(pins))

    def _leds(self) -> Iterator[Any]:
        described = self.board.described
        for pin in described.leds:
            yield self._port(pin, invert=described.leds_active_low, volts=described.led_volts)
        with suppress(ResourceError):
            for number in () if described.leds else count():
                yield self.platform.request("led", number, dir="-")

    def _port(
        self, pin: str, direction: str = "o", invert: bool = False, volts: str = "3.3"
    ) -> Any:
        name = f"lnn_{len(self.platform.resources)}"
        pins = Pins(pin, dir=direction, invert=invert)
        resource = self.board.resource(name, pins, pull_up=direction != "o", volts=volts)
        self.platform.add_resources([resource])
        return self.platform.request(name, dir="-")

    def _drive(
        self, name: str, port: Any, value: Value, enable: Value | None = None, kind: Any = io.Buffer
    ) -> None:
        buffer = self._buffer(name, "o", port, kind)
        self.m.d.comb += buffer.o.eq(value)
        if enable is not None:
            self.m.d.comb += buffer.oe.eq(enable)

    def _buffer(self, name: str, direction: str, port: Any, kind: Any) -> Any:
        self.pins[name] = port.io.metadata[0].name
        buffer = kind(direction, port)
        self.m.submodules += buffer
        return buffer
