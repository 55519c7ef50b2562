"""A rough estimate of the power that an iCE40 UP5K takes, with its pull-ups and its LED driver.

The chip's figures are derived from tinyVision.ai's measurements of one UP5K, in the repository
tinyvision-ai-inc/ice40_power. They leave out block RAM, the sensors and the LEDs themselves.
"""

# Watts for a blank design, at 1.22 V.
STATIC = 104e-6
# Joules for each cycle: of the clock network, and of each cell that it reaches.
CLOCK, CELL = 52e-12, 14e-15
# Joules for each change of a net. A multiplier's cells took half of this a cycle, and are taken to
# have changed in every second one.
TOGGLE = 0.4e-12
# Milliwatts in a pull-up of 4.7 kilohms to 3.3 V, while its line is low.
PULL_UP_MW = 3.3**2 / 4.7
# Milliwatts for the RGB driver with its LEDs dark: 0.318 mA more from its bank's 3.283 V.
LED_DRIVER_MW = 0.318 * 3.283


def core_milliwatts(mhz: float, cells: int, toggles: float = 0) -> float:
    """Returns the power from the core supply, if `toggles` nets change in each cycle."""
    return 1000 * (STATIC + mhz * 1e6 * (CLOCK + CELL * cells + TOGGLE * toggles))
