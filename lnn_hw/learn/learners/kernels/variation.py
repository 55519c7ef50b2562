"""Augments each decision with further takes: by time warp, or by gain, offset and rotation.

The first kind stands for another pace, and the second for another person or mounting.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from lnn_hw.learn.learners.kernels.signals import Signals
from lnn_hw.model.units.signals import LOG_STEPS

# The deviations of the logarithm of the pace, and of the start as a share of the stretch.
PACE, START = 0.1, 0.08
# The deviations of the logarithm of the gain: of any take, of another mounting, and of one signal.
TAKE_GAIN, MOUNTING_GAIN, SIGNAL_GAIN = 0.1, 0.3, 0.15
# The deviation of an offset, in those of the signal, and of the turn about each axis, in radians.
OFFSET, TURN = 0.2, 0.25


@dataclass(frozen=True)
class Takes:
    """The augmented copies of some decisions, with the decision that each comes from.

    A take that is `remounted` has another gain, offset and orientation. Any other has another
    `pace` and `start`, and a smaller change of gain. Every set of signals is varied by the same
    takes.
    """

    sources: NDArray[np.int64]
    remounted: NDArray[np.bool_]
    pace: NDArray[np.float64]
    start: NDArray[np.float64]
    gain: NDArray[np.float64]

    @classmethod
    def of(cls, decisions: NDArray[np.int64], pairs: int, rng: np.random.Generator) -> "Takes":
        """So many pairs of takes, one of each kind, for each of some decisions."""
        sources = np.tile(decisions, 2 * pairs)
        remounted = np.arange(len(sources)) >= len(sources) // 2
        pace, start, gain = rng.normal(size=(3, len(sources)))
        return cls(
            sources,
            remounted,
            np.exp(PACE * pace * ~remounted),
            START * start * ~remounted,
            gain * np.where(remounted, MOUNTING_GAIN, TAKE_GAIN),
        )


def varied(signals: Signals, takes: Takes, lead: int, rng: np.random.Generator) -> Signals:
    """Each take as a stream of its own, with `lead` values before its stretch."""
    count, size = len(takes.sources), len(signals.names)
    spreads = np.mean(
        [recording.std(1) for recording in signals.streams[:200] if recording.size] or [0], 0
    )
    signal_gains = SIGNAL_GAIN * rng.normal(size=(count, size)) * takes.remounted[:, None]
    gains = takes.gain[:, None] + signal_gains
    offsets = OFFSET * spreads * rng.normal(size=(count, size)) * takes.remounted[:, None]
    turns = Rotation.from_rotvec(TURN * rng.normal(size=(count, 3))).as_matrix()
    streams, stretches = [], []
    for k, (number, start, end) in enumerate(signals.stretches[takes.sources]):
        stream, length = signals.streams[number], end - start
        times = (np.arange(-lead, length) - length / 2) * takes.pace[k]
        times += start + length * (0.5 + takes.start[k])
        x = _at(stream, times) if length else stream[:, :0].astype(float)
        if signals.are_levels:
            x += gains[k, :, None] * LOG_STEPS / np.log(2)
        elif length:
            for axes in map(list, signals.vectors if takes.remounted[k] else ()):
                zeros = np.array(signals.zeros)[axes, None]
                x[axes] = turns[k] @ (x[axes] - zeros) + zeros
            means = x.mean(1, keepdims=True)
            x = (x - means) * np.exp(gains[k, :, None]) + means + offsets[k, :, None]
        streams.append(x.round().astype(np.float32))  # Takes fill most of training's memory.
        stretches.append((k, lead, lead + length))
    return replace(signals, streams=streams, stretches=np.array(stretches, np.int64))


def _at(stream: NDArray, times: NDArray) -> NDArray[np.float64]:
    """A stream at the nearest samples, mirrored beyond its ends. Interpolating would dull it."""
    last = stream.shape[1] - 1
    places = last - np.abs(last - np.abs(times))
    return stream[:, places.round().clip(0, last).astype(np.int64)].astype(float)
