"""A board: its chip, its clock, and the pins of a top level."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from importlib import resources
from pathlib import Path

from amaranth.build import Attrs, Clock, Pins, Resource, ResourceError, Subsignal
from lnn_hw.boards import platforms
from lnn_hw.boards.description import Description, parse
from lnn_hw.boards.platforms import Platform

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links import link
from lnn_hw.tools import pll
from lnn_hw.tools.devices import ICE40, Device

DEFAULT = "icebreaker"
_OSCILLATOR_DIVIDERS = {48: 0, 24: 1, 12: 2, 6: 3}
# A chip's own oscillator may be off by this share.
OSCILLATOR_TOLERANCE = 0.1
# The least and the most nanoseconds from a clock edge, out through a pad's flip-flop and a wire of
# up to 10 cm, and back into another pad's flip-flop. nextpnr does not time pads, and these
# estimates were not confirmed against the chips' data sheets.
ROUND_TRIP_NS = {"ice40": (2.0, 10.0), "ecp5": (2.0, 8.0), "gowin": (2.0, 10.0)}
_PULL_UPS: dict[str, dict] = {
    "ice40": {"PULLUP": 1},
    "ecp5": {"PULLMODE": "UP"},
    "gowin": {"PULL_MODE": "UP"},
}


@dataclass(frozen=True)
class Board:
    """An FPGA board: its chip, its description and its Amaranth platform.

    `place` is the name or path for which `find` gives this board again. `pll_mhz` is the clock that
    its PLL makes, if the PLL is used.
    """

    name: str
    described: Description
    base: Platform
    device: Device
    place: str
    pll_mhz: float | None = None

    @property
    def core_mhz(self) -> float:
        return self.pll_mhz or self.mhz

    def for_rate(self, rate: float | Fraction | None) -> "Board":
        """The board, on a PLL's clock if a fast converter needs one to sample at this rate."""
        if self.pll_mhz or not rate or rate <= self.clock.hz or self.clock.tolerance:
            return self
        faster = (
            setting.hz for setting in pll.settings(self.device, self.clock.hz) if setting.hz >= rate
        )
        hz = next(faster, None)
        return replace(self, pll_mhz=float(hz / 1_000_000)) if hz else self

    @cached_property
    def mhz(self) -> float:
        try:
            platform = self.platform()
            # A Gowin chip's oscillator has no resource.
            is_internal = platform.default_clk == "OSC"
            hz = platform.osc_frequency if is_internal else platform.default_clk_frequency
            return float(hz / 1e6)
        except (AttributeError, ResourceError):
            raise LnnError(
                f"{self.name}: the board has no clock of a known rate. Give it a file with "
                '`clock = { pin = "35", mhz = 12 }`; see docs/guides/boards.md.'
            ) from None

    @cached_property
    def clock(self) -> link.LinkClock:
        """The board's clock, as a link needs to know it.

        Only an iCE40's clock is ever divided, since nothing is known of what that saves on other
        chips.
        """
        platform = self.platform()
        tolerance = OSCILLATOR_TOLERANCE if "OSC" in str(platform.default_clk) else 0.0
        allows_divider = platform.default_rst is None and platform.default_clk != "SB_LFOSC"
        family = self.device.family
        divisible, round_trip = allows_divider and family is ICE40, ROUND_TRIP_NS[family.name]
        return link.LinkClock(self.mhz, tolerance, divisible, round_trip_ns=round_trip)

    def has(self, role: str) -> bool:
        """Whether the board has a pin for a link's wire, such as `spi.cs`."""
        is_platform_uart = role.startswith("uart") and ("uart", 0) in self.platform().resources
        return is_platform_uart or self.described.pin(role) is not None

    def pin(self, role: str) -> str:
        """The chip's pin for a wire, with the connector's if the board's file names one."""
        named = self.described.pin(role)
        connectors = dict(pin for connector in self.base.connectors for pin in connector)
        return f"{connectors[named]} ({named})" if named in connectors else named or "no pin"

    @property
    def links(self) -> list[str]:
        """The kinds of link that it has pins for."""
        roles = {
            "uart": "uart.rx",
            "spi": "spi.cs",
            "sensors": "spi.cs",
            "parallel": "parallel.over",
        }
        return [kind for kind, role in roles.items() if self.has(role)]

    def platform(self) -> Platform:
        """A fresh platform, as each design needs, with the described clock."""
        platform, clock = self.base(), self.described.clock
        if clock:
            pins = Pins(clock.pin, dir="i")
            platform.add_resources([self.resource("lnn_clock", pins, Clock(clock.mhz * 1e6))])
            platform.default_clk = "lnn_clock"
        elif mhz := self.described.oscillator_mhz:
            if mhz not in _OSCILLATOR_DIVIDERS or not re.search("UP|U[124]K", self.device.name):
                raise LnnError(
                    f"{self.name}: `oscillator_mhz` is for an iCE40 UltraPlus, at 48, 24, 12 or 6."
                )
            platform.default_clk, platform.hfosc_div = "SB_HFOSC", _OSCILLATOR_DIVIDERS[mhz]
        return platform

    def resource(
        self,
        name: str,
        *members: Pins | Subsignal | Clock,
        pull_up: bool = False,
        volts: str = "3.3",
    ) -> Resource:
        family = self.device.family
        standard = {"IO_TYPE": f"LVCMOS{volts.replace('.', '')}"}
        standard = {"IO_STANDARD": "SB_LVCMOS"} if family is ICE40 else standard
        attrs = Attrs(**standard, **(_PULL_UPS[family.name] if pull_up else {}))
        return Resource(name, 0, *members, attrs)


def built_in() -> dict[str, Description]:
    files = sorted(resources.files("lnn_hw.boards").iterdir(), key=lambda file: file.name)
    return {
        file.name.removesuffix(".toml"): parse(file)
        for file in files
        if file.name.endswith(".toml")
    }


def find(board: "str | os.PathLike[str] | Board") -> Board:
    """A built-in board, a platform of amaranth-boards, or the board in a `.toml` file."""
    if isinstance(board, Board):
        return board
    place, known = os.fspath(board), built_in()
    if place.lower().endswith(".toml"):
        name = re.sub(r"[^\w-]", "_", Path(place).stem)
        return _described(name, parse(Path(place)), place)
    name = platforms.plain(place)
    if name in known:
        return _described(name, known[name], place)
    base = platforms.named(place)
    if base is None:
        close = get_close_matches(name, [*known, *platforms.catalogue()], 1)
        guess = f"Did you mean '{close[0]}'? " if close else ""
        raise LnnError(f"There is no board called '{place}'. {guess}`lnn-hw boards` lists them.")
    # A variant of a built-in board has the same pins and loader.
    relatives = (d for d in known.values() if _base(d, place).__module__ == base.__module__)
    return Board(name, next(relatives, Description()), base, platforms.device(base, place), place)


def list_boards(*, everything: bool = False) -> list[Board]:
    """The built-in boards, and with `everything` each platform of amaranth-boards that can work."""
    boards = [find(name) for name in built_in()]
    others = {base: name for name, base in platforms.catalogue().items()} if everything else {}
    for base, name in others.items():
        if all(base is not board.base for board in boards):
            with suppress(LnnError):
                board = find(name)
                if board.mhz:
                    boards.append(board)
    return boards


def _described(name: str, described: Description, place: str) -> Board:
    base = _base(described, place)
    absolute_place = str(Path(place).resolve()) if place.lower().endswith(".toml") else place
    return Board(name, described, base, platforms.device(base, place), absolute_place)


def _base(described: Description, place: str) -> Platform:
    if (described.platform is None) == (described.chip is None):
        raise LnnError(f"{place}: give either `platform` or `chip`. See docs/guides/boards.md.")
    if described.platform is None:
        return platforms.custom(described)
    base = platforms.named(described.platform)
    if base is None:
        raise LnnError(
            f"{place}: amaranth-boards has no platform '{described.platform}'. "
            "`lnn-hw boards --all` lists those that it has."
        )
    return base
