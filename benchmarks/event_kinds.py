"""Synthetic recordings of many kinds of event, each with two labels and a label track.

The trigger's search was developed on the kinds in `DEVELOPED`. Those in `HELD_BACK` were written at
the same time, and first run once it was finished.
"""

import wave
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

LABELS = "first", "second"
Shape = Callable[[Generator, int], NDArray]
Background = Callable[[Generator, int, int], NDArray]


def white(deviation: float) -> Background:
    return lambda rng, samples, channels: rng.normal(0, deviation, (samples, channels))


def drifting(deviation: float, drift: float, samples_a_swing: int) -> Background:
    def background(rng: Generator, samples: int, channels: int) -> NDArray:
        turns = np.arange(samples)[:, None] / samples_a_swing + rng.random(channels)
        swing = np.sin(2 * np.pi * turns) + np.sin(2.7 * turns)
        return drift * swing / 2 + white(deviation)(rng, samples, channels)

    return background


def humming(deviation: float, amplitude: float, period: float) -> Background:
    def background(rng: Generator, samples: int, channels: int) -> NDArray:
        angle = 2 * np.pi * (np.arange(samples)[:, None] / period + rng.random(channels))
        hum = np.sin(angle) + 0.1 * np.sin(3 * angle) + 0.04 * np.sin(5 * angle)
        return amplitude * hum + white(deviation)(rng, samples, channels)

    return background


def rumbling(deviation: float, rumble: float) -> Background:
    def background(rng: Generator, samples: int, channels: int) -> NDArray:
        low = lfilter([0.14], [1, -0.99], rng.normal(0, rumble, (samples, channels)), axis=0)
        return low + white(deviation)(rng, samples, channels)

    return background


def ringing(periods: tuple[float, float], decay: float, rise: float = 1) -> Shape:
    def shape(rng: Generator, label: int) -> NDArray:
        t, period = np.arange(6 * decay), periods[label] * rng.uniform(0.95, 1.05)
        modes = sum(np.sin(2 * np.pi * t / period * k + 6 * rng.random()) / k for k in (1, 1.13))
        return modes * np.exp(-t / decay) * (1 - np.exp(-t / rise))

    return shape


def pulse(widths: tuple[float, float], sign: int = 1) -> Shape:
    def shape(rng: Generator, label: int) -> NDArray:
        t = np.arange(8 * widths[1]) / (widths[label] * rng.uniform(0.9, 1.1))
        return sign * t * np.exp(1 - t)

    return shape


def tone(periods: tuple[float, float], length: int) -> Shape:
    def shape(rng: Generator, label: int) -> NDArray:
        angle = 2 * np.pi * (np.arange(length) / periods[label] + rng.random())
        return np.sin(angle) * np.hanning(length) ** 0.5

    return shape


def footfall(rng: Generator, label: int) -> NDArray:
    """A heel's blow and a later push, in a direction that changes from step to step."""
    t, direction = np.arange(45), rng.normal(0, 1, 3)
    blow = np.exp(-t / (3, 7)[label]) * np.sin(t * (1.1, 0.5)[label])
    push = 0.3 * np.exp(-np.square((t - 25) / 5))
    return np.outer(blow + push, direction / np.linalg.norm(direction))


def arc(rng: Generator, label: int) -> NDArray:
    """Crackle, for a short time or for a long one."""
    length = round((60, 200)[label] * rng.uniform(0.8, 1.2))
    return rng.laplace(0, 0.5, length) * (rng.random(length) < 0.6)


def in_channel(shape: Shape, channel: int, channels: int) -> Shape:
    return lambda rng, label: np.outer(shape(rng, label), np.arange(channels) == channel)


@dataclass(frozen=True)
class Kind:
    """A kind of event. Lengths are in samples, and `heights` and `gaps` are ranges.

    Attributes:
        events: How many a recording has.
        early: How long before its event a mark is, give or take a deviation of `jitter`.
        gains: The range of a gain that each recording has as a whole.
        multiplies: Whether an event scales the background, as a sag does, and is not added to it.
        decoy: The shape of disturbances that are as frequent as events, and are not marked.
    """

    rate: int
    shape: Shape
    background: Background
    heights: tuple[float, float]
    gaps: tuple[int, int]
    events: int = 40
    recordings: int = 4
    channels: int = 1
    early: int = 0
    jitter: float = 0
    gains: tuple[float, float] = (1, 1)
    multiplies: bool = False
    decoy: Shape | None = None

    def recording(self, rng: Generator) -> tuple[NDArray, NDArray, NDArray]:
        """The readings by sample and channel, and the sample and the label of each mark."""
        count = self.events * (2 if self.decoy else 1)
        starts = np.cumsum(rng.integers(*self.gaps, count))
        readings = self.background(rng, starts[-1] + self.gaps[1], self.channels)
        labels = rng.permutation(count) % 2
        real = rng.permutation(count) < self.events
        for start, label, is_real in zip(starts, labels, real, strict=True):
            shape = self.shape if is_real else self.decoy
            event = _between(rng, self.heights) * shape(rng, label)
            event = event.reshape(len(event), -1)[: len(readings) - start]
            part = readings[start : start + len(event)]
            part += part * event if self.multiplies else event
        marks = starts - self.early + rng.normal(0, self.jitter, count).round().astype(int)
        return readings * _between(rng, self.gains), marks[real].clip(0), labels[real]

    def write(self, folder: Path, seed: int, recordings: int | None = None) -> None:
        """Writes 16-bit .wav files, each with its label track."""
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(seed)
        for number in range(recordings or self.recordings):
            readings, marks, labels = self.recording(rng)
            with wave.open(str(folder / f"{number}.wav"), "wb") as file:
                file.setparams((self.channels, 2, self.rate, 0, "NONE", ""))
                file.writeframes(readings.round().clip(-32768, 32767).astype("<i2").tobytes())
            times = (f"{mark / self.rate:.8f}" for mark in marks)
            lines = (f"{t}\t{t}\t{LABELS[y]}\n" for t, y in zip(times, labels, strict=True))
            (folder / f"{number}.txt").write_text("".join(lines))


def _between(rng: Generator, ends: tuple[float, float]) -> float:
    return float(np.exp(rng.uniform(*np.log(ends))))


def _sag(rng: Generator, label: int) -> NDArray:
    return -np.ones((120, 320)[label])


def _edge(rng: Generator, label: int) -> NDArray:
    """A step up or down, which then creeps back."""
    return (1, -1)[label] * np.exp(-np.arange(1500) / 250)


DEVELOPED = {
    "knocks": Kind(
        16_000, ringing((9, 23), 120), rumbling(30, 300), (500, 10_000), (2000, 8000), early=300,
        jitter=100,
    ),
    "hits": Kind(10_000_000, ringing((14, 30), 150, 20), white(20), (200, 4000), (2500, 9000)),
    "steps": Kind(
        100, footfall, drifting(25, 3000, 3000), (1500, 4000), (50, 75), 150, channels=3, jitter=2
    ),
    "dips": Kind(1000, pulse((6, 14), -1), drifting(20, 5000, 5000), (250, 2000), (300, 900)),
    "tones": Kind(8000, tone((8, 5.3), 480), white(1000), (1100, 1600), (3000, 6000)),
    "one channel of eight": Kind(
        500, in_channel(ringing((5, 11), 12), 5, 8), rumbling(60, 600), (900, 3000), (200, 600),
        channels=8,
    ),
    "twenty marks": Kind(
        1000, ringing((6, 15), 20), white(30), (400, 8000), (600, 3000), 10, 2, jitter=15
    ),
    "hours apart": Kind(
        50, pulse((4, 10)), drifting(20, 4000, 100_000), (200, 1500), (100_000, 300_000), 6
    ),
    "gains twentyfold": Kind(
        250, pulse((2, 5)), white(12), (300, 450), (150, 300), 60, 12, gains=(1, 20)
    ),
    "decoys": Kind(
        2000, ringing((8, 12), 30), white(30), (1000, 4000), (500, 1200), 60,
        decoy=ringing((8, 12), 6),
    ),
}  # fmt: skip
HELD_BACK = {
    "arcs": Kind(20_000, arc, humming(15, 12_000, 400), (300, 3000), (2000, 9000), jitter=60),
    "sags": Kind(2000, _sag, humming(40, 15_000, 40), (0.25, 0.7), (1500, 4000), multiplies=True),
    "edges": Kind(200, _edge, drifting(15, 2000, 9000), (200, 4000), (1500, 3000), early=20),
    "claps": Kind(
        48_000, ringing((7, 19), 700, 30), rumbling(50, 900), (700, 14_000), (20_000, 60_000), 8,
        jitter=1000,
    ),
    "faint chirps": Kind(
        4000, in_channel(tone((6.5, 7.5), 600), 1, 4), humming(800, 6000, 80), (700, 1000),
        (2500, 5000), channels=4,
    ),
    "crowded pulses": Kind(
        1_000_000, pulse((1.5, 4), -1), white(8), (100, 2000), (30, 200), 300, gains=(1, 3)
    ),
}  # fmt: skip
