"""Rules over time on a UP5K: a long mean, and the smart-watch recordings of BasicMotions.

    python benchmarks/streams.py [--motions FOLDER]

FOLDER holds BasicMotions_TRAIN.ts and BasicMotions_TEST.ts, which the `aeon` package ships.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from lnn_hw import run

MEAN = """
input x: 0 .. 1023 step 1
output high: bit
if mean(x over 1024) > 600 then high
"""
CHANNELS = "ax", "ay", "az", "gx", "gy", "gz"
MOTIONS = """
input ax, ay, az, gx, gy, gz: -32 .. 32 bits 8
output activity: Standing | Walking | Running | Badminton
recording from take
every 100

swing = mean(abs(ax) over 100)
stride = mean(abs(ay) over 100)
sway = mean(abs(az) over 100)
twist = mean(abs(gx) over 100)
moving = stride > 2 +- 1
brisk = swing > 3 +- 2
steady = stride > 8 +- 3

if moving and not brisk then activity is Walking
if brisk and steady then activity is Running
if brisk and not steady then activity is Badminton
otherwise activity is Standing
"""


def recordings(path: Path) -> dict[str, np.ndarray]:
    """Each line is one recording: its channels, parted by colons, and then its label."""
    takes = [line.split(":") for line in path.read_text().split("@data")[1].split()]
    samples = np.array([[channel.split(",") for channel in take[:-1]] for take in takes], float)
    length = samples.shape[-1]
    return {name: samples[:, k].ravel() for k, name in enumerate(CHANNELS)} | {
        "take": np.arange(len(takes)).repeat(length),
        "activity": np.repeat([take[-1] for take in takes], length),
    }


def measure(title: str, rules: str, data: dict | None = None, test: dict | None = None) -> None:
    with tempfile.TemporaryDirectory() as out:
        report = run(rules, data, test=test, out=out)
    train, build = report["train"], report["build"]
    score = f"{train['test_score']:.3f}" if test else ""
    used = " | ".join(f"{build[key]:.0f}" for key in ("cells", "rams", "fmax_mhz"))
    print(f"| {title} | {score} | {used} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--motions", type=Path)
    folder = parser.parse_args().motions
    print("| Design | Balanced accuracy | Cells with the UART | RAMs | MHz |")
    measure("One comparison", MEAN.replace("mean(x over 1024)", "x"))
    measure("The same on a mean over 1,024 samples", MEAN)
    if folder:
        tables = [recordings(folder / f"BasicMotions_{part}.ts") for part in ("TRAIN", "TEST")]
        measure("BasicMotions, from windows and rules", MOTIONS, *tables)
        measure("BasicMotions, from the windows alone", MOTIONS.partition("moving")[0], *tables)


if __name__ == "__main__":
    main()
