# amaranth: UnusedElaboratable=no
"""Makes the design's clock and reset from the board's clock, by dividing it or by a PLL."""

from math import ceil
from typing import Any

from amaranth import ClockDomain, ClockSignal, Const, Instance, Module, Signal, Value
from amaranth.lib import io
from amaranth.lib.cdc import FFSynchronizer
from lnn_hw.boards.platforms import Platform

from lnn_hw.hdl.links.link import LinkClock
from lnn_hw.tools.devices import ECP5, ICE40, UP5K, Device
from lnn_hw.tools.pll import MHZ, Pll

# An iCE40's oscillator is steady after this many microseconds, and its block RAMs long before.
POWER_UP = 100
# On an UltraPlus, this pin reaches the PLL only by a path of its own.
PLL_PAD = "35"
# An iCE40's loop filter is set to the number of these frequencies, in MHz, that the divided
# reference clock reaches.
FILTER_STEPS = 0, 17, 26, 44, 66, 101


def divide(m: Module, platform: Platform, clock: LinkClock, port: Any) -> None:
    """Divides an iCE40's clock with a chain of flip-flops.

    Only the slow clock gets onto the global network. `port` is the board's clock pin, or None for
    the chip's own oscillator.
    """
    source, divisor = Signal(), clock.divisor
    if port is None:
        inside = min(divisor.bit_length() - 1, 3 - platform.hfosc_div)
        divisor >>= inside
        m.submodules += Instance(
            "SB_HFOSC",
            a_ROUTE_THROUGH_FABRIC=1,
            p_CLKHF_DIV=f"0b{platform.hfosc_div + inside:02b}",
            i_CLKHFEN=1,
            i_CLKHFPU=1,
            o_CLKHF=source,
        )
    else:
        m.d.comb += source.eq(_input(m, port))
    for _ in range(divisor.bit_length() - 1):
        half = Signal()
        m.submodules += Instance("SB_DFF", i_C=source, i_D=~half, o_Q=half)
        source = half
    m.submodules += Instance(
        "SB_GB", i_USER_SIGNAL_TO_GLOBAL_BUFFER=source, o_GLOBAL_BUFFER_OUTPUT=ClockSignal()
    )
    _domain(m, clock, Const(1))


def multiply(m: Module, device: Device, clock: LinkClock, port: Any) -> None:
    """Makes the clock with the chip's PLL, and holds the design in reset until that locks."""
    assert clock.pll
    locked, steady = Signal(name="locked"), Signal()
    make = (
        _ice40_pll if device.family is ICE40 else _ecp5_pll if device.family is ECP5 else _gowin_pll
    )
    m.submodules.pll = make(m, device, clock.board_mhz, clock.pll, port, locked)
    m.submodules += FFSynchronizer(locked, steady)
    _domain(m, clock, steady)


def _domain(m: Module, clock: LinkClock, steady: Value) -> None:
    """Holds the design in reset until its clock has been `steady` for `POWER_UP`."""
    m.domains.sync = domain = ClockDomain()
    age = Signal(ceil(POWER_UP * clock.mhz).bit_length() + 1, reset_less=True)
    m.d.sync += age.eq(age + ~age[-1])
    with m.If(~steady):
        m.d.sync += age.eq(0)
    m.d.comb += domain.rst.eq(~age[-1])


def _input(m: Module, port: Any) -> Value:
    m.submodules += (pad := io.Buffer("i", port))
    return pad.i


def _ice40_pll(
    m: Module, device: Device, mhz: float, pll: Pll, port: Any, locked: Signal
) -> Instance:
    if device.name == UP5K.name and port.io.metadata[0].name == PLL_PAD:
        kind, reference = "SB_PLL40_PAD", {"i_PACKAGEPIN": port.io}
    else:
        kind, reference = "SB_PLL40_CORE", {"i_REFERENCECLK": _input(m, port)}
    return Instance(
        kind,
        p_FEEDBACK_PATH="SIMPLE",
        p_DIVR=Const(pll.reference - 1, 4),
        p_DIVF=Const(pll.feedback - 1, 7),
        p_DIVQ=Const(pll.output.bit_length() - 1, 3),
        p_FILTER_RANGE=Const(sum(mhz / pll.reference >= step for step in FILTER_STEPS), 3),
        i_RESETB=1,
        i_BYPASS=0,
        o_PLLOUTGLOBAL=ClockSignal(),
        o_LOCK=locked,
        **reference,
    )


def _ecp5_pll(
    m: Module, device: Device, mhz: float, pll: Pll, port: Any, locked: Signal
) -> Instance:
    """An ECP5's PLL, with the loop settings that `ecppll` writes."""
    unused = "RST", "STDBY", "PHASESEL0", "PHASESEL1", "PLLWAKESYNC", "ENCLKOP"
    return Instance(
        "EHXPLLL",
        a_FREQUENCY_PIN_CLKI=f"{mhz:g}",
        a_FREQUENCY_PIN_CLKOP=f"{float(pll.hz / MHZ):g}",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_CLKI_DIV=pll.reference,
        p_CLKFB_DIV=pll.feedback,
        p_CLKOP_DIV=pll.output,
        p_CLKOP_CPHASE=pll.output // 2,
        p_CLKOP_ENABLE="ENABLED",
        p_FEEDBK_PATH="CLKOP",
        # Otherwise it would never tell of a lock that is lost.
        p_INT_LOCK_STICKY="DISABLED",
        i_CLKI=_input(m, port),
        i_CLKFB=ClockSignal(),
        o_CLKOP=ClockSignal(),
        o_LOCK=locked,
        **{f"i_{name}": 0 for name in unused},
        **{f"i_PHASE{name}": 1 for name in ("DIR", "STEP", "LOADREG")},
    )


def _gowin_pll(
    m: Module, device: Device, mhz: float, pll: Pll, port: Any, locked: Signal
) -> Instance:
    widths = {"FBDSEL": 6, "IDSEL": 6, "ODSEL": 6, "PSDA": 4, "DUTYDA": 4, "FDLY": 4}
    widths |= dict.fromkeys(("RESET", "RESET_P", "CLKFB"), 1)
    return Instance(
        "rPLL",
        p_DEVICE=device.select_packer[-1],
        p_FCLKIN=f"{mhz:g}",
        p_IDIV_SEL=pll.reference - 1,
        p_FBDIV_SEL=pll.feedback - 1,
        p_ODIV_SEL=pll.output,
        i_CLKIN=_input(m, port),
        o_CLKOUT=ClockSignal(),
        o_LOCK=locked,
        **{f"i_{name}": Const(0, width) for name, width in widths.items()},
    )
