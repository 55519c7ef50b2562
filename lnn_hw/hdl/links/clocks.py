"""Chooses the clock for a converter: the board's own, or else one from the chip's PLL."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import LinkClock
from lnn_hw.hdl.links.sensors import READERS
from lnn_hw.sensors.description import FAST_BUSES
from lnn_hw.sensors.matching import RATE_TOLERANCE, SensorPlan
from lnn_hw.tools import pll
from lnn_hw.tools.devices import Device

# Links and cores meet timing up to this clock on the slowest chip. A faster one is a last resort.
EASY_HZ = 36_000_000
# A rate that is off by no more than this share counts as exact.
EXACT = Fraction(1, 1000)
# The clocks that a part on the sequencer's bus is tried on, if the board's is too slow for it.
SEQUENCER_HZ = 24_000_000, 36_000_000, 50_000_000


def clock_for(plan: SensorPlan, board: LinkClock, device: Device) -> LinkClock:
    """The slowest clock that makes the plan's rate, and that leaves time to read the part."""
    if plan.bus not in FAST_BUSES and not plan.devices[0].sensor.part.frame:
        return board
    # A PLL does not lock to an oscillator that wanders.
    settings = () if board.tolerance else pll.settings(device, board.hz)
    from_pll = [replace(board, pll=setting) for setting in settings]
    if plan.bus in FAST_BUSES:
        clocks = _making_rate(plan, [board, *from_pll])
    else:
        clocks = [board, *_nearest(from_pll, board)]
    refusals = []
    for clock in clocks:
        try:
            READERS[plan.bus](plan, clock)
        except LnnError as refusal:
            refusals.append(refusal)
        else:
            return clock
    raise refusals[0]


def _nearest(clocks: list[LinkClock], board: LinkClock) -> Iterator[LinkClock]:
    for hz in SEQUENCER_HZ if clocks else ():
        if hz > board.hz:
            yield min(clocks, key=lambda clock: abs(clock.hz - hz))


def _making_rate(plan: SensorPlan, clocks: list[LinkClock]) -> list[LinkClock]:
    """The clocks that are a whole multiple of the rate, or nearly so, with the best first."""

    def multiple(clock: LinkClock) -> int:
        return max(round(clock.hz / plan.rate), 1)

    def error(clock: LinkClock) -> Fraction:
        return abs(clock.hz / multiple(clock) / plan.rate - 1)

    def rank(clock: LinkClock) -> tuple:
        fast_multiple = multiple(clock) if clock.hz > EASY_HZ else 0
        return fast_multiple, max(error(clock), EXACT), bool(clock.pll), error(clock) > 0, clock.hz

    if fitting := [clock for clock in clocks if error(clock) <= RATE_TOLERANCE]:
        return sorted(fitting, key=rank)
    nearest = min(clocks, key=error)
    # The part's own limits are the better reason, if it has one.
    READERS[plan.bus](plan, nearest)
    raise LnnError(
        f"--rate: no clock of this board makes {float(plan.rate):,.10g} samples a second. The "
        f"nearest rate is {float(nearest.hz / multiple(nearest)):,.10g}. Record and train at that."
    )
