"""`init` and `train` on synthetic sensors with many channels, beside a forest and MiniRocket.

    python benchmarks/channels.py [TASK ...] [--out DIR] [--run]

`electrodes-64` and `electrodes-256` are clips in which one of four rhythms, each under a patch of
an electrode grid, is stronger than usual. `swipes` are clips of a warm hand that crosses an 8 by 8
thermal array in one of four directions. The columns are those of streams.py.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from scipy.signal import lfilter
from stream_sets import StreamSet
from streams import compare

LABELS, TRAINING_CLIPS, TEST_CLIPS = 4, 80, 50


def blob(side: int, x: NDArray, y: NDArray, width: float) -> NDArray:
    """For each position in the unit square, a hump around it on a grid, by cell."""
    columns, rows = (each.ravel() for each in np.meshgrid(*[np.linspace(0, 1, side)] * 2))
    return np.exp(-((columns - x[:, None]) ** 2 + (rows - y[:, None]) ** 2) / (2 * width**2))


def electrodes(side: int, label: int, rng: np.random.Generator) -> NDArray:
    time = np.arange(128)[:, None]
    strengths = np.exp(rng.normal(0, 0.25, LABELS)) * np.where(np.arange(LABELS) == label, 2.2, 1)
    rhythms = strengths * np.sin(time * rng.uniform(0.45, 0.7, LABELS) + rng.uniform(0, 7, LABELS))
    patches = blob(side, np.array([0.2, 0.8, 0.3, 0.7]), np.array([0.2, 0.3, 0.8, 0.7]), 0.15)
    background = lfilter([1], [1, -0.9], rng.normal(size=(len(time), 6)), axis=0)
    shared = 0.3 * background @ blob(side, *rng.random((2, 6)), 0.5)
    return 100 * (rhythms @ patches + shared + rng.normal(size=shared.shape))


def swipes(label: int, rng: np.random.Generator) -> NDArray:
    angle = label * np.pi / 2 + rng.normal(0, 0.25)
    along = (np.arange(24) - rng.uniform(7, 17)) * rng.uniform(0.1, 0.25)
    x, y = rng.uniform(0.25, 0.75, (2, 1)) + along * [[np.cos(angle)], [np.sin(angle)]]
    hand = rng.uniform(3, 9) * blob(8, x, y, rng.uniform(0.12, 0.25))
    return 4 * (rng.uniform(18, 26) + hand + rng.normal(0, 0.6, hand.shape))


TASKS: dict[str, tuple[Callable[[int, np.random.Generator], NDArray], int]] = {
    "electrodes-64": (partial(electrodes, 8), 128),
    "electrodes-256": (partial(electrodes, 16), 128),
    "swipes": (swipes, 10),
}


def written(name: str, folder: Path) -> StreamSet:
    (clip, rate), rng = TASKS[name], np.random.default_rng(0)
    for part, count in (("train", TRAINING_CLIPS), ("test", TEST_CLIPS)):
        for label in range(LABELS):
            (subfolder := folder / name / part / f"kind_{label}").mkdir(parents=True)
            for number in range(count):
                samples = clip(label, rng).round().astype(np.int16)
                soundfile.write(subfolder / f"{number:03}.wav", samples, rate)
    return StreamSet(name, folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--out", type=Path, help="keeps the models and the peers' scores here")
    parser.add_argument("--run", action="store_true", help="goes on to a verified bitstream")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sets = (written(name, Path(scratch)) for name in given.tasks)
        compare(sets, given.out or Path(scratch, "out"), whole=given.run)


if __name__ == "__main__":
    main()
