"""The second demo's task: a motor's faults, from a folder of synthetic vibration recordings."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from lnn_hw.demos.files import wav_bytes, write_new

RATE, EVERY = 4000, 512
LABELS = ("healthy", "unbalance", "bearing", "cavitation")
RECORDINGS = {"train": 8, "test": 4}


def recording(label: str, samples: int, rng: np.random.Generator) -> NDArray[np.int16]:
    """Returns one recording. Its speed and gain are random, so loudness alone tells little."""
    turns = rng.uniform(45, 52) * np.arange(samples) / RATE + rng.random()
    shaft = np.sin(2 * np.pi * turns) * (3 if label == "unbalance" else 1)
    shaking = shaft + 0.8 * np.sin(2 * np.pi * 6 * turns) + rng.normal(0, 0.7, samples)
    if label == "bearing":
        # Each ball that passes the flaw makes the housing ring.
        knocks = np.diff(np.floor(3.6 * turns), prepend=0) > 0
        shaking += signal.lfilter(*signal.iirpeak(1400, 8, fs=RATE), 14 * knocks)
    if label == "cavitation":
        hiss = signal.butter(2, (500, 900), "bandpass", fs=RATE)
        shaking += signal.lfilter(*hiss, rng.normal(0, 1.4, samples))
    return np.round(shaking * rng.uniform(120, 220)).astype(np.int16)


def write_recordings(folder: Path | str, seed: int = 0) -> list[Path]:
    """Writes the folders `train` and `test`, with a subfolder for each label, and returns them.

    No other file is overwritten.
    """
    folder, rng = Path(folder), np.random.default_rng(seed)
    for part, count in RECORDINGS.items():
        for label in LABELS:
            for k in range(count):
                samples = recording(label, int(RATE * rng.uniform(1.5, 2.5)), rng)
                write_new(folder / part / label / f"{k + 1}.wav", wav_bytes(samples, RATE))
    return [folder / part for part in RECORDINGS]
