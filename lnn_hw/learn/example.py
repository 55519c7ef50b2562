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
output state: healthy | worn | starved | stop

hot = temperature > 60 +- 25
shaking = vibration > 7 +- 6
low_pressure = pressure < 2.5 +- 1

if hot and shaking then state is worn
if low_pressure then state is starved
otherwise state is healthy
always if leak or temperature > 115 then state is stop
"""


def table(count: int, rng: np.random.Generator) -> str:
    """Heat and vibration wear a bearing together, as the rules say, though not at their numbers.

    The rules do not know that the pressure which a pump needs depends on its flow and speed.
    """
    temperature, vibration = rng.uniform(40, 116, count), rng.uniform(2, 19, count)
    pressure, flow = rng.uniform(0.5, 7.5, count), rng.uniform(2, 58, count)
    speed, leak = rng.uniform(700, 2900, count), (rng.random(count) < 0.02).astype(int)
    wear = np.clip((temperature - 40) / 70, 0, 1) * np.clip((vibration - 1) / 17, 0, 1)
    needed = 0.3 + ((flow - 0.015 * speed) / 15) ** 2
    state = np.select(
        [(leak > 0) | (temperature > 115), wear > 0.5, pressure < needed],
        ["stop", "worn", "starved"],
        "healthy",
    )
    rows = zip(temperature, vibration, pressure, flow, speed, leak, state, strict=True)
    lines = ("{:.1f},{:.2f},{:.2f},{:.1f},{:.0f},{:d},{}\n".format(*row) for row in rows)
    return "temperature,vibration,pressure,flow,speed,leak,state\n" + "".join(lines)


def files(seed: int = 0) -> dict[str, str]:
    """The rule file and both tables, by file name."""
    rng = np.random.default_rng(seed)
    return {"pump.rules": RULES, "train.csv": table(2000, rng), "test.csv": table(2000, rng)}
