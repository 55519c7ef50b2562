"""The time and memory that `lnn-hw train` takes on the demo's synthetic task.

python benchmarks/training_time.py 10000 1000000
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lnn_hw.learn import example

PIECE = 50_000


def measure(count: int, folder: Path) -> None:
    rules, rows, rng = folder / "pump.rules", folder / "rows.csv", np.random.default_rng(1)
    rules.write_text(example.RULES)
    with rows.open("w") as file:
        for start in range(0, count, PIECE):
            text = example.table(min(PIECE, count - start), rng)
            file.write(text.partition("\n")[2] if start else text)
    command = [sys.executable, "-c", "from lnn_hw.cli import main; main()", "train", rules, rows]
    start_time = time.perf_counter()
    child = subprocess.Popen([*map(str, command), "--out", str(folder / "model")])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"train failed on {count:,} rows")
    print(
        f"{count:,} rows: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{time.perf_counter() - start_time:.1f} s in all, {usage.ru_maxrss / 1024:.0f} MB"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:] or ["10000"]:
        with TemporaryDirectory() as work:
            measure(int(argument), Path(work))
