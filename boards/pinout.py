# amaranth: UnusedElaboratable=no
"""Connects a top level to a board's pins."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from amaranth import Const, Module, Value
from amaranth.build import Pins, ResourceError
from amaranth.lib import io
from amaranth.lib.wiring import Out
from lnn_hw.boards.board import Board

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.top import Link, Top

# The core may have any other name.
TOP = "lnn_hw__top"


class Pinout:
    """`files` are the design, as `top.il`, and its constraints. `pins` tells each signal's pin."""

    def __init__(self, board: Board, top: Top, link: Link) -> None:
        self.board, self.platform, self.m = board, board.platform(), Module()
        self.pins: dict[str, str] = {}
        self.m.submodules.link = top
        try:
            self._link(top, link)
            self._results(top, link)
            for pin in board.described.high:
                self._drive(f"high_{pin}", self._port(pin), Const(1))
            plan = self.platform.prepare(self.m, TOP)
        except (ResourceError, NameError) as error:
            raise LnnError(f"{board.name}: {error}. Check the board's pins.") from None
        self.constraints = f"top.{board.device.family.pins}"
        self.files = {
            name: plan.files[name.replace("top", TOP)] for name in ("top.il", self.constraints)
        }

    def _link(self, top: Top, link: Link) -> None:
        if described := getattr(self.board.described, link.wires):
            ports = {
                name: self._port(pin, "o" if top.pins[name].flow == Out else "i", name == "cs")
                for name, pin in described
            }
        else:
            uart = self.platform.request("uart", 0, dir="-")
            ports = {"rx": uart.rx, "tx": uart.tx}
        for name, port in ports.items():
            if top.pins[name].flow == Out:
                # A target shares its data line with others, so it lets go when not selected.
                self._drive(name, port, getattr(top, name), top.cs if link.kind == "spi" else None)
            else:
                self.m.d.comb += getattr(top, name).eq(self._buffer(name, "i", port).i)

    def _results(self, top: Top, link: Link) -> None:
        described, fields = self.board.described, top.ports.outputs.fields
        names = [f.name + f"[{k}]" * (f.width > 1) for f in fields for k in range(f.width)]
        bits = list(zip(names, top.result, strict=True))
        lit = 0
        for (name, bit), led in zip(bits, self._leds(), strict=False):
            self._drive(f"LED {name}", led, bit)
            lit += 1
        # With a UART the headers stay undriven, since anything may be plugged into them.
        if link.kind == "uart":
            return
        for (name, bit), pin in zip(bits, described.results, strict=False):
            self._drive(f"result {name}", self._port(pin), bit)
        if described.valid:
            self._drive("valid", self._port(described.valid), top.valid)
        if link.reads_adc and len(bits) > max(lit, len(described.results)):
            raise LnnError(
                f"{self.board.name}: the result has {len(bits)} bits, and the board names "
                f"{len(described.results)} pins for them. Add to `results`; see docs/boards.md."
            )

    def _leds(self) -> Iterator[Any]:
        described = self.board.described
        for pin in described.leds:
            yield self._port(pin, invert=described.leds_active_low)
        with suppress(ResourceError):
            for number in () if described.leds else count():
                yield self.platform.request("led", number, dir="-")

    def _port(self, pin: str, direction: str = "o", invert: bool = False) -> Any:
        name = f"lnn_{len(self.platform.resources)}"
        pins = Pins(pin, dir=direction, invert=invert)
        self.platform.add_resources([self.board.resource(name, pins, pull_up=direction == "i")])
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
