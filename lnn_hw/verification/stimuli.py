"""Samples and signals that are likely to show a fault, made without regard to the rules."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lnn_hw.graph import ops
from lnn_hw.graph.reference import reference_values
from lnn_hw.verification.subject import Streams, Subject


def exhaustive(widths: tuple[int, ...]) -> NDArray[np.int64]:
    return np.indices([1 << width for width in widths]).reshape(len(widths), -1).T


def patterns(subject: Subject, count: int, length: int, rng: Generator) -> Streams:
    """Returns streams of random bits, which include codes above the declared ranges."""
    highest = subject.limits[: subject.inputs]
    return subject.completed(rng.integers(0, highest + 1, (count, length, len(highest))))


def corners(subject: Subject, rng: Generator) -> Streams:
    """Returns the corners of the ranges, codes beside and beyond them, and the largest sums.

    This is for a model with no memory.
    """
    tops, limits, size = subject.tops, subject.limits, len(subject.tops)
    sides = exhaustive((1,) * size) if size <= 8 else rng.integers(0, 2, (256, size))
    ends = np.stack([0 * tops, 0 * tops + 1, tops - 1, tops, tops + 1, limits]).clip(0, limits)
    mixed = np.take_along_axis(ends, rng.integers(0, len(ends), (128, size)), axis=0)
    # An input that raises a sum when it alone is at its top is at its top in the largest sum.
    alone = reference_values(subject.graph, np, np.concatenate([ends[:1], np.diag(tops)]))
    nodes = zip(alone, subject.graph.nodes, strict=True)
    sums = [values for values, node in nodes if isinstance(node.op, ops.Dot)]
    extremes = [tops * (sign * (v[1:] - v[0]) > 0) for v in sums for sign in (1, -1)]
    rows = np.unique(np.vstack([sides * tops, ends, mixed, *extremes]), axis=0)
    return rng.permutation(rows)[:, None]


def signals(subject: Subject, count: int, length: int, rng: Generator) -> Streams:
    """Returns streams in which each input has a random waveform, level and centre.

    The levels run from one code to more than the whole range. Half of the streams have other
    values of the tunables. A stream of one sample is a random one within the declared ranges.
    """
    inputs, tops = subject.inputs, subject.tops
    if length == 1:
        streams = subject.completed(rng.integers(0, tops[:inputs] + 1, (count, 1, inputs)))
    else:
        streams = subject.completed(np.zeros((count, length, 1), np.int64))
        loudness = rng.random((count, 1))
        for column in range(inputs):
            top = int(tops[column])
            shares = (loudness + rng.normal(0, 0.15, (count, 1))).clip(0, 1)
            level = np.where(rng.random((count, 1)) < 0.2, top, top ** np.sqrt(shares) / 2)
            centre = top * np.where(rng.random((count, 1)) < 0.5, 0.5, rng.random((count, 1)))
            wave = np.rint(centre + level * _waves(count, length, rng))
            streams[..., column] = wave.clip(0, subject.limits[column])
    for column in range(inputs, inputs + len(subject.tunables)):
        values = rng.uniform(-0.1, 1.1, (count // 2, 2)) * tops[column]
        values = np.rint(values).clip(0, tops[column])
        streams[1::2, :, column] = values[:, :1]
        streams[1::4, length // 2 :, column] = values[::2, 1:]
    if subject.framed:
        # Recordings end at the same few places in all streams, which keeps the copies in step.
        for end in rng.integers(0, length, 4):
            streams[:, end, -1] |= rng.random(count) < 0.25
    return streams


def _waves(count: int, length: int, rng: Generator) -> NDArray[np.float32]:
    """Returns tones, sweeps, square waves, noise, drift, steps and spikes, about 1 high."""
    time = np.arange(length, dtype=np.float32)

    def turns(n: int) -> NDArray:
        """Frequencies up to half the rate, spread evenly or evenly over the octaves."""
        octaves = (2.0 * length) ** -rng.random((n, 1))
        frequency = np.where(rng.random((n, 1)) < 0.5, rng.random((n, 1)), octaves) / 2
        return frequency.astype(np.float32) * time + rng.random((n, 1), np.float32)

    def tone(n: int) -> NDArray:
        return np.sin(np.float32(2 * np.pi) * turns(n))

    def noise(n: int) -> NDArray:
        return rng.standard_normal((n, length), np.float32) / 2

    def events(n: int) -> NDArray:
        return rng.random((n, length), np.float32) < float(length) ** -rng.random((n, 1))

    def steps(n: int) -> NDArray:
        return np.take_along_axis(2 * noise(n), events(n).cumsum(axis=1) % length, axis=1)

    kinds = (
        tone,
        lambda n: (tone(n) + tone(n) * rng.random((n, 1)) + noise(n) * rng.random((n, 1))) / 2,
        lambda n: np.sin(np.pi * turns(n) * time / length),
        lambda n: np.sign(tone(n)),
        noise,
        lambda n: noise(n).cumsum(axis=1) / np.sqrt(length / 4),
        steps,
        lambda n: events(n) * np.sign(noise(n)),
        lambda n: np.sign(rng.normal(size=(n, 1))),
    )
    waves, kind = np.empty((count, length), np.float32), rng.integers(0, len(kinds), count)
    for number, make in enumerate(kinds):
        waves[kind == number] = make(int((kind == number).sum()))
    return waves * _stretches(count, length, 0.25, rng)


def _stretches(count: int, length: int, share: float, rng: Generator) -> NDArray[np.bool_]:
    """Returns masks of whole streams, or for a `share` of them a stretch, often near the end."""
    back = np.floor((length + 1.0) ** rng.random((count, 1)))
    early = np.where(rng.random((count, 1)) < 0.5, 0, back * rng.random((count, 1))).astype(int)
    part, left = rng.random((count, 1)) < share, np.arange(length, 0, -1)
    return ~part | (left <= back) & (left > early)


def varied(subject: Subject, streams: Streams, mates: Streams, rng: Generator) -> Streams:
    """Mutates one column of each stream: by a little, by a lot, or towards one of `mates`."""
    count, length, _ = streams.shape
    numbers = np.arange(count)
    columns: NDArray = rng.integers(0, len(subject.tops) - subject.framed, (count,))
    x, limit = streams[numbers, :, columns], subject.limits[columns, None]
    mate = mates[rng.integers(0, len(mates), count), :, columns]
    size = np.floor((limit + 1.0) ** rng.random((count, 1))).astype(np.int64)
    changes = [x + size * rng.choice([-1, 1], (count, 1)), mate, rng.integers(0, limit + 1)]
    if length == 1:
        changes.append(x ^ 1 << np.log2(size).astype(np.int64))
    else:
        gain = 2 ** (rng.normal(size=(count, 1)) * rng.choice([0.05, 0.5, 2], (count, 1)))
        swing, other = (y - y.mean(axis=1, keepdims=True) for y in (x, mate))
        changes += [np.rint(x + (gain - 1) * swing), np.rint(x + gain * other / 4)]
        changes.append(x + np.rint(size * rng.uniform(-1, 1, x.shape)))
    changed = np.choose(rng.integers(0, len(changes), (count, 1)), changes).clip(0, limit)
    # A tunable keeps one value, since each change of it is a write.
    tunable = columns[:, None] >= subject.inputs
    changed = np.where(_stretches(count, length, 0.5, rng), changed, x)
    streams = streams.copy()
    streams[numbers, :, columns] = np.where(tunable, changed[:, -1:], changed)
    return streams
