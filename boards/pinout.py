# amaranth: UnusedElaboratable=no
"""Connects a top level to a board's pins and clock."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from math import ceil
from typing import Any

from amaranth import (
    ClockDomain,
    ClockSignal,
    Const,
    Instance,
    Module,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.build import Pins, ResourceError
from amaranth.lib import io
from amaranth.lib.wiring import Out
from lnn_hw.boards.board import Board

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import Wire
from lnn_hw.hdl.links.top import Top
from lnn_hw.tools import power
from lnn_hw.tools.devices import UP5K

# The whole design, and the module in it that holds the link and the core. The core may have any
# other name.
TOP, LINK = "lnn_hw__top", "lnn_hw__link"
# An iCE40's oscillator is steady after this many microseconds, and its block RAMs long before.
POWER_UP = 100


class Pinout:
    """`files` are the `sources` and the `constraints`. `pins` tells each signal's pin.

    `router_options` are those that nextpnr needs for this design.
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
            if link.clock.divisor > 1:
                self._divide_clock(link.clock.divisor, link.clock.mhz)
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
        if link.lines_low:
            shares["pull-ups"] = power.PULL_UP_MW * link.lines_low
        if self.top.ports and self.board.described.rgb:
            shares["LED driver"] = power.LED_DRIVER_MW
        return shares

    def _divide_clock(self, divisor: int, mhz: float) -> None:
        """A ripple of flip-flops on an iCE40. Only the slow clock gets onto the global network."""
        m, platform, clock = self.m, self.platform, Signal()
        if platform.default_clk == "SB_HFOSC":
            own = min(divisor.bit_length() - 1, 3 - platform.hfosc_div)
            divisor >>= own
            m.submodules += Instance(
                "SB_HFOSC",
                a_ROUTE_THROUGH_FABRIC=1,
                p_CLKHF_DIV=f"0b{platform.hfosc_div + own:02b}",
                i_CLKHFEN=1,
                i_CLKHFPU=1,
                o_CLKHF=clock,
            )
        else:
            # The board's own resource may ask for the global network.
            (pin,) = platform.lookup(platform.default_clk).ios[0].names
            m.submodules += (pad := io.Buffer("i", self._port(pin, "i")))
            m.d.comb += clock.eq(pad.i)
        for _ in range(divisor.bit_length() - 1):
            half = Signal()
            m.submodules += Instance("SB_DFF", i_C=clock, i_D=~half, o_Q=half)
            clock = half
        m.domains.sync = domain = ClockDomain()
        m.submodules += Instance(
            "SB_GB", i_USER_SIGNAL_TO_GLOBAL_BUFFER=clock, o_GLOBAL_BUFFER_OUTPUT=domain.clk
        )
        age = Signal(ceil(POWER_UP * mhz).bit_length() + 1, reset_less=True)
        m.d.sync += age.eq(age + ~age[-1])
        m.d.comb += domain.rst.eq(~age[-1])
        self.router_options.append("--no-promote-globals")

    def _wire(self, wires: dict[str, Wire]) -> None:
        described, uart = self.board.described, None
        for name, wire in wires.items():
            direction = {"input": "i", "output": "o", "open_drain": "io"}[wire.kind]
            if pin := described.pin(wire.role):
                port = self._port(pin, direction, wire.invert)
            elif self.board.has(wire.role):
                uart = uart or self.platform.request("uart", 0, dir="-")
                port = getattr(uart, name)
            else:
                continue
            if wire.kind == "output":
                self._drive(name, port, self.ports[name], self.ports.get(wire.enable))
                continue
            buffer = self._buffer(name, direction, port)
            self.m.d.comb += self.ports[name].eq(buffer.i)
            if wire.kind == "open_drain":
                self.m.d.comb += [buffer.o.eq(0), buffer.oe.eq(self.ports[f"{name}_low"])]

    def _results(self, top: Top) -> None:
        assert top.ports
        described, fields = self.board.described, top.ports.outputs.fields
        names = [f.name + f"[{k}]" * (f.width > 1) for f in fields for k in range(f.width)]
        bits = list(zip(names, self.ports["result"], strict=True))
        shown = self._light_rgb(bits, described.rgb) if described.rgb else 0
        for (name, bit), led in zip(bits[shown:], self._leds(), strict=False):
            self._drive(f"LED {name}", led, bit)
            shown += 1
        if not top.link.drives_results:
            return
        for (name, bit), pin in zip(bits, described.results, strict=False):
            self._drive(f"result {name}", self._port(pin), bit)
        if described.valid:
            self._drive("valid", self._port(described.valid), self.ports["valid"])
        if not top.link.sends_results and len(bits) > max(shown, len(described.results)):
            raise LnnError(
                f"{self.board.name}: the result has {len(bits)} bits, and the board names "
                f"{len(described.results)} pins for them. Add to `results`; see "
                "docs/guides/boards.md."
            )

    def _light_rgb(self, bits: Sequence[tuple[str, Value]], pins: Sequence[str]) -> int:
        """An UltraPlus's own current sources feed an LED that has no resistors, with 2 mA each."""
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

    def _drive(self, name: str, port: Any, value: Value, enable: Value | None = None) -> None:
        buffer = self._buffer(name, "o", port)
        self.m.d.comb += buffer.o.eq(value)
        if enable is not None:
            self.m.d.comb += buffer.oe.eq(enable)

    def _buffer(self, name: str, direction: str, port: Any) -> Any:
        self.pins[name] = port.io.metadata[0].name
        buffer = io.Buffer(direction, port)
        self.m.submodules += buffer
        return buffer
