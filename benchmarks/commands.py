"""CPU seconds of every command and API call, on a synthetic task of a usual size and ten times it.

    python benchmarks/commands.py [SCALE ...]

The usual task has 8 inputs, 6 rules, 2,000 labelled rows and a log of 100,000. Each is multiplied
by the scale, as are 100,000 samples of vibration. The rules miss a slope in the truth.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from clock import command, cpu

import lnn_hw
from lnn_hw.demos import vibration

INPUTS, RULES, ROWS, LOG = 8, 6, 2000, 100_000
Step = tuple[str, list[object], Callable[[], object]]


def write_task(folder: Path, scale: int) -> None:
    rng = np.random.default_rng(scale)
    names = [f"x{k}" for k in range(INPUTS * scale)]
    pairs = np.array([rng.choice(len(names), 2, replace=False) for _ in range(RULES * scale)])
    # However many rules there are, they fire on about a fifth of the rows.
    at = 100 - 100 * (0.22 / len(pairs)) ** 0.5
    x = rng.uniform(0, 100, (LOG * scale, len(names))).round(1)
    log = pd.DataFrame(x, columns=names)
    log.to_csv(folder / "log.csv", index=False)
    x = x[: ROWS * scale]
    fires = (x[:, pairs] > at).all(2)
    slope = x[:, 0] + x[:, 1] - x[:, 2]
    rows = log[: len(x)].assign(
        alarm=(fires.any(1) | (slope > 110)).astype(int),
        level=(20 * fires.any(1) + slope / 4 + rng.normal(30, 2, len(x))).round(1),
    )
    rows.to_csv(folder / "rows.csv", index=False)
    guesses = at + rng.normal(0, (100 - at) / 5, pairs.shape)
    tests = [
        " and ".join(f"x{k} > {t:.0f} +- 5" for k, t in zip(*rule, strict=True))
        for rule in zip(pairs, guesses, strict=True)
    ]
    for name, output, result, last in (
        ("alarm", "bit", "alarm", ""),
        ("level", "0 .. 110", "level is 60", "otherwise level is 40\n"),
    ):
        head = f"input {', '.join(names)}: 0 .. 100 step 0.1\noutput {name}: {output}\n"
        lines = "".join(f"if {test} then {result}\n" for test in tests)
        (folder / f"{name}.rules").write_text(head + lines + last)


def write_recordings(folder: Path, scale: int) -> None:
    rng = np.random.default_rng(scale)
    for label in vibration.LABELS:
        (folder / "sound" / label).mkdir(parents=True)
        for k in range(4):
            samples = vibration.recording(label, LOG * scale // 16, rng)
            soundfile.write(folder / "sound" / label / f"{k}.wav", samples, vibration.RATE)
    (folder / "sound.rules").write_text(lnn_hw.init(folder / "sound", every=256))
    draft = lnn_hw.init(folder / "sound/healthy", every=128, healthy=True)
    (folder / "healthy.rules").write_text(draft)


def steps(folder: Path) -> Iterator[Step]:
    """Each step's title, its command line and its call."""
    rules, numeric, rows, log, out = (
        folder / name for name in ("alarm.rules", "level.rules", "rows.csv", "log.csv", "out")
    )
    train, predict, explain = lnn_hw.train, lnn_hw.predict, lnn_hw.explain
    yield "`init`", ["init", rows, "--target", "alarm"], partial(lnn_hw.init, rows, "alarm")
    for title, files in (
        ("`train`, no rows", [rules]),
        ("`train`, recordings", [folder / "sound.rules", folder / "sound"]),
        ("`train`, healthy data", [folder / "healthy.rules", folder / "sound/healthy"]),
        ("`train`, a number", [numeric, rows]),
        ("`train`", [rules, rows]),
    ):
        yield title, ["train", *files, "--out", out], partial(train, *files, out=out)
    yield "`explain`", ["explain", out], partial(explain, out)
    # The default model of this task has no dense side to explain.
    train(rules, rows, out=(network := folder / "network"), network="plain")
    dense = ["explain", network, rows, "--dense"]
    yield "`explain --dense`", dense, partial(explain, network, rows, dense=True)
    yield "`predict`", ["predict", out, log], partial(predict, out, log)
    yield "`predict --why`", ["predict", out, log, "--why"], partial(predict, out, log, why=True)
    yield "`suggest`", ["suggest", out, log], partial(lnn_hw.suggest, out, log)
    yield "`generate`", ["generate", out], partial(lnn_hw.generate, out)
    yield "`verify`", ["verify", out, rows], partial(lnn_hw.verify, out, rows)
    yield "`build`", ["build", out], partial(lnn_hw.build, out)
    yield "`report`", ["report", out, rows], partial(lnn_hw.write_report, out, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scales", type=int, nargs="*", default=[1, 10])
    scales = parser.parse_args().scales
    for light in ("--help", "boards"):
        print(f"{light}: {command(light)[0]:.2f} s")
    for scale in scales:
        print(f"\n| At {scale} times the usual size | Command, s | Python, s |")
        with tempfile.TemporaryDirectory() as name:
            write_task(Path(name), scale)
            write_recordings(Path(name), scale)
            for title, line, call in steps(Path(name)):
                seconds, start = command(*line)[0], cpu()
                call()
                print(f"| {title} | {seconds:.1f} | {cpu() - start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
