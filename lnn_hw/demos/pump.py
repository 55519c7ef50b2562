"""The demo's task: a pump monitor. Its rows are synthetic, made from the formulas below."""

import numpy as np

RULES = """\
# Is the pump in trouble? The numbers are rough guesses for training to refine.
input temperature: 20 .. 120 degC
input vibration: 0 .. 20 mm/s
input pressure: 0 .. 8 bar
input flow: 0 .. 60 l/min
input speed: 600 .. 3000 rpm
input leak: bit
output trouble: bit

hot = temperature > 60 +- 25
shaking = vibration > 7 +- 6
low_pressure = pressure < 2.5 +- 2
fast = speed > 1800 +- 900

if (hot and shaking) or (low_pressure and fast) then trouble
always if leak or temperature > 115 then trouble
"""


def table(count: int, rng: np.random.Generator) -> str:
    """Returns a table of synthetic rows, as CSV.

    Heat with vibration, and speed with low pressure, do harm by degrees, as the rules say. But the
    rules' numbers are off, and the rules do not know that the flow must suit the speed.
    """
    temperature, vibration = rng.uniform(30, 116, count), rng.uniform(1, 19, count)
    pressure, speed = rng.uniform(0.5, 7.5, count), rng.uniform(700, 2900, count)
    flow = np.clip(0.016 * speed + rng.normal(0, 7, count), 0, 60)
    leak = (rng.random(count) < 0.02).astype(int)
    wear = np.clip((temperature - 40) / 75, 0, 1) * np.clip((vibration - 2) / 17, 0, 1)
    cavitation = np.clip((6 - pressure) / 6, 0, 1) * np.clip((speed - 800) / 2200, 0, 1)
    harm = wear + cavitation - wear * cavitation
    clogged = flow < 0.016 * speed - 9
    trouble = ((harm > 0.5) | clogged | (leak > 0) | (temperature > 115)).astype(int)
    rows = zip(temperature, vibration, pressure, flow, speed, leak, trouble, strict=True)
    lines = ("{:.1f},{:.2f},{:.2f},{:.1f},{:.0f},{:d},{:d}\n".format(*row) for row in rows)
    return "temperature,vibration,pressure,flow,speed,leak,trouble\n" + "".join(lines)


def files(seed: int = 0) -> dict[str, str]:
    """Returns the rule file and both tables, by file name."""
    rng = np.random.default_rng(seed)
    return {"pump.rules": RULES, "train.csv": table(800, rng), "test.csv": table(2000, rng)}
