"""Classifies synthetic neutron and gamma pulses from an AD9226, from its pins to the decision pin.

    python benchmarks/converters.py [FOLDER]

Each model is trained and built for an iCEBreaker at 36 MHz, and for a ULX3S at 65 MHz. All
test pulses then go through the top level's Verilog in one unbroken stream. That checks each result
against `predict`, and each pulse of the decision pin against the stated delay.

In `frames`, a pulse starts near the beginning of every 64 samples. In `arrivals`, pulses come when
they like, 64 to 128 samples apart, and the rules find them.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import lnn_hw
from lnn_hw.flow.attach import top_of
from lnn_hw.flow.folder import Folder
from lnn_hw.verification.converters import Player
from lnn_hw.verification.simulated_board import chip_of

LABELS, SLOW_SHARES = ("gamma", "neutron"), (0.03, 0.07)
TRAINING_PULSES, TEST_PULSES, FRAME = 3000, 1500, 64
RATES = {"icebreaker": 36e6, "ulx3s": 65e6}
# The most cells for the core. The converter's reader and the link add about 300.
CELLS = 500
HEAD = "input adc: 0 .. 2047 counts step 1\noutput label: gamma | neutron\n"
# The windows and the factors are those that part the training pulses best.
RULES = {
    "frames": f"""{HEAD}every 64
        tail = sum(adc - 100 over 44)
        total = sum(adc - 100 over 64)
        if tail - 0.18 * total > 0 +- 50 then label is neutron
        """,
    "arrivals": f"""{HEAD}labels mark events
        decide when since(starts(any(adc > 140 over 8))) == 44
        tail = sum(adc - 100 over 38)
        total = sum(adc - 100 over 48)
        if tail - 0.28 * total > 0 +- 50 then label is neutron
        """,
}


def stream(task: str, count: int, seed: int) -> tuple[pd.DataFrame, NDArray]:
    """A table of pulses in random order, and the number of each one's label."""
    rng = np.random.default_rng(seed)
    kinds, counts, labels = rng.permutation(count) % 2, [], []
    for kind in kinds:
        length = FRAME if task == "frames" else rng.integers(FRAME, 2 * FRAME + 1)
        start, height, slow = rng.uniform(6, 10), 150 * 20 ** rng.random(), SLOW_SHARES[kind]
        time = np.maximum(np.arange(length) - start, 0)
        tails = (1 - slow) * np.exp(-time / 2.5) + slow * np.exp(-time / 22)
        pulse = height * (1 - np.exp(-time / 0.7)) * tails
        counts.append(np.round(100 + pulse + rng.normal(0, np.sqrt(9 + pulse))).astype(int))
        marked = range(length) if task == "frames" else [round(start)]
        labels += [LABELS[kind] if k in marked else "" for k in range(length)]
    return pd.DataFrame({"adc": np.concatenate(counts), "label": labels}), kinds


def measure(task: str, board: str, work: Path) -> None:
    rate, folder = RATES[board], work / f"{task}-{board}"
    if not folder.exists():
        stream(task, TRAINING_PULSES, 0)[0].to_csv(work / f"{task}.csv", index=False)
        # Without the rate, the budget of cells would be that of a folded core, which is too slow.
        lines = [f"rate {rate:.0f} Hz", *(line.strip() for line in RULES[task].splitlines())]
        options: dict[str, Any] = {"board": board, "cells": CELLS, "network": "rules"}
        lnn_hw.train("\n".join(lines), work / f"{task}.csv", out=folder, features=False, **options)
    test, kinds = stream(task, TEST_PULSES, 1)
    predicted = lnn_hw.predict(folder, test[["adc"]]).label.dropna()
    # A pipeline that is cut for just this clock has the fewest stages.
    lnn_hw.generate(folder, board=board, mhz=rate / 1e6)
    build = lnn_hw.build(folder, board=board, sensor="ad9226")
    top = top_of(Folder(folder))
    player = Player(chip_of(top, Folder(folder).verilog()), top)
    results = player.play_counts(test[["adc"]].to_numpy()).results
    if [LABELS[code] for code in results] != predicted.tolist():
        sys.exit(f"{task} on the {board}: the pins differ from predict")
    delay = build["decision"]
    print(
        f"{task} on the {board} at {rate / 1e6:g} MHz: {len(results):,} results, "
        f"{share_right(test, predicted, kinds):.4f} of the pulses right, "
        f"{build['cells']} cells, {build['rams']} RAMs, {build['dsps']} DSPs, "
        f"Fmax {build['fmax_mhz']} MHz, delay {delay['cycles']} cycles or {delay['ns']} ns, "
        f"of which the converter takes {delay['converter_cycles']}",
        flush=True,
    )


def share_right(test: pd.DataFrame, predicted: pd.Series, kinds: NDArray) -> float:
    """The share of the pulses that have just one result, with their own label."""
    marks = np.flatnonzero(test.label != "")
    starts = marks[::FRAME] if len(marks) == len(test) else marks
    owners = np.searchsorted(starts, predicted.index, "right") - 1
    is_only = np.bincount(owners, minlength=len(kinds))[owners] == 1
    return float(
        (is_only & (predicted.to_numpy() == np.take(LABELS, kinds[owners]))).sum() / len(kinds)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        place = Path(sys.argv[1] if sys.argv[1:] else scratch)
        place.mkdir(exist_ok=True)
        for name, board_name in product(RULES, RATES):
            measure(name, board_name, place)
