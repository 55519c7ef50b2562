"""The third demo's task: what knocks on a door, from synthetic recordings with label tracks."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lnn_hw.demos.files import wav_bytes, write_new

RATE, SECONDS = 1600, 30
# For each label: the pitch at which the door rings in hertz, the seconds in which that fades, and
# the label's share of the knocks.
KNOCKS = {"knuckle": (170, 0.012, 0.6), "palm": (70, 0.018, 0.25), "key": (430, 0.008, 0.15)}
RECORDINGS = {"train": 8, "test": 4}
# Like a person's, a mark is early or late by up to this many seconds.
SLOPPINESS = 0.015


def recording(rng: np.random.Generator) -> tuple[NDArray[np.int16], str]:
    """Returns one door's samples and label track. Doors differ in pitch, gain and hum."""
    times = np.arange(RATE * SECONDS) / RATE
    tuning, gain = rng.uniform(0.85, 1.15), rng.uniform(500, 900)
    shaking = rng.uniform(5, 25) * np.sin(2 * np.pi * 50 * times) + rng.normal(0, 12, len(times))
    starts, lines = np.cumsum(rng.uniform(0.3, 1.1, 3 * SECONDS)), []
    for start in starts[starts < SECONDS - 0.5]:
        label = rng.choice(list(KNOCKS), p=[share for _, _, share in KNOCKS.values()])
        pitch, fading, _ = KNOCKS[label]
        since = (times - start).clip(0)
        ringing = np.sin(2 * np.pi * pitch * tuning * rng.uniform(0.85, 1.15) * since)
        shaking += gain * rng.uniform(0.3, 1.5) * ringing * np.exp(-since / fading)
        mark = start + rng.uniform(-SLOPPINESS, SLOPPINESS)
        lines.append(f"{mark:.6f}\t{mark:.6f}\t{label}\n")
    return np.round(shaking).astype(np.int16), "".join(lines)


def write_recordings(folder: Path | str, seed: int = 0) -> list[Path]:
    """Writes recordings with label tracks, and returns their folders `train` and `test`.

    No other file is overwritten.
    """
    folder, rng = Path(folder), np.random.default_rng(seed)
    for part, count in RECORDINGS.items():
        for k in range(count):
            samples, track = recording(rng)
            write_new(folder / part / f"{k + 1}.wav", wav_bytes(samples, RATE))
            write_new(folder / part / f"{k + 1}.txt", track.encode())
    return [folder / part for part in RECORDINGS]
