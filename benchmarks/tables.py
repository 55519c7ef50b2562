"""The CPU time and peak memory of `lnn-hw predict` on a long synthetic table.

python benchmarks/tables.py [--rows 10000000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from clock import command

from lnn_hw import train

RULES = """
input heat: 15 .. 30
input damp: 0 .. 100
input light: 0 .. 1700
input door: bit
output busy: bit
if light > 200 +- 150 or (door and heat > 22 +- 1 and damp > 40 +- 10) then busy
"""
BLOCK = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    blocks = parser.parse_args().rows // BLOCK
    values = np.random.default_rng(0).uniform([15, 0, 0, 0], [30, 100, 400, 1], (BLOCK, 4))
    block = "".join(f"12:00,{a:.2f},{b:.1f},{c:.1f},{d:.0f}\n" for a, b, c, d in values)
    print("| Table | Rows | CPU seconds | Peak MB |")
    with tempfile.TemporaryDirectory() as name:
        train(RULES, out=name)
        for title, style in (("commas", {}), ("semicolons", str.maketrans(",.", ";,"))):
            table = Path(name, "rows.csv")
            with table.open("w") as file:
                file.write("time,heat,damp,light,door\n".translate(style))
                file.writelines([block.translate(style)] * blocks)
            seconds, memory = command("predict", name, table)
            print(f"| {title} | {blocks * BLOCK:,} | {seconds:.1f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
