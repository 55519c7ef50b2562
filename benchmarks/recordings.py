"""Measures `init` on a folder of many files, and the memory that `train` takes for a long sound.

    python benchmarks/recordings.py many|long

The data is synthetic. Times are CPU times of the whole command, and memory is its peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

FILES, ROWS, RATE = 10_000, 100, 16_000
# The long sound has so many stretches of so many samples, which are 180 MB.
STRETCHES, STRETCH = 90, 1_000_000


def measure(title: str, *arguments: object) -> str:
    """Runs a command, prints what it took, and returns its output."""
    call = [sys.executable, "-c", "from lnn_hw.cli import main; main()", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(call, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{title}: the command failed.")
        seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
        print(f"{title}: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)
        output.seek(0)
        return output.read()


def many(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for k in range(FILES):
        label, name = f"move{'abcde'[k % 5]}", f"person{k % 12}_{k}"
        rows = np.c_[10 * np.arange(ROWS), rng.normal(size=(ROWS, 3))]
        text = "timestamp,ax,ay,az\n" + "%d,%.3f,%.3f,%.3f\n" * ROWS % tuple(rows.ravel())
        for path in (
            folder / "tables" / label / f"{name}.csv",
            folder / "names" / f"{label}_{name}.csv",
        ):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (folder / "sounds" / label).mkdir(parents=True, exist_ok=True)
        samples = rng.integers(-9000, 9000, RATE, np.int16)
        soundfile.write(folder / "sounds" / label / f"{name}.wav", samples, RATE)
    measure("init, tables in subfolders", "init", folder / "tables", "--rate", 100)
    measure("init, tables with labels in their names", "init", folder / "names", "--rate", 100)
    measure("init, sounds of one second", "init", folder / "sounds")


def long(folder: Path) -> None:
    rng, seconds = np.random.default_rng(0), np.arange(STRETCH) / RATE
    with soundfile.SoundFile(path := folder / "a.wav", "w", RATE, 1, "PCM_16") as sound:
        for k in range(STRETCHES):
            tone = np.sin(2 * np.pi * (400, 900)[k % 2] * seconds)
            sound.write(0.1 * tone + 0.05 * rng.normal(size=STRETCH))
    for kind, options in (("healthy", ["--healthy"]), ("label track", [])):
        if not options:
            length = STRETCH / RATE
            spans = (f"{k * length}\t{(k + 1) * length}\t{'ab'[k % 2]}\n" for k in range(STRETCHES))
            path.with_suffix(".txt").write_text("".join(spans))
        draft = measure(f"init, {kind}", "init", path, "--every", 1024, *options)
        (rules := folder / "a.rules").write_text(draft)
        measure(f"train, {kind}", "train", rules, path, "--out", folder / kind)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["many", "long"])
    case = {"many": many, "long": long}[parser.parse_args().case]
    with tempfile.TemporaryDirectory() as folder:
        case(Path(folder))


if __name__ == "__main__":
    main()
