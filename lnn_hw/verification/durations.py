"""Streams that test each duration: a sample too short, just long enough, and interrupted.

Each stream is a pulse of one level on a background of another. A wrong count shows only where no
other rule hides it. So the levels are chosen such that a model with a slightly different duration
gives different results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lnn_hw.model.network import trace
from lnn_hw.model.units.basic import Recent, Unit
from lnn_hw.model.units.memory import Lasting, Since
from lnn_hw.verification.subject import Streams, Subject

Timer = Lasting | Since | Recent

# At most this many timers are tested with pulses. docs/guides/verification.md states the limit.
MOST_TIMERS = 32
# The budgets, in codes, for finding the timers' levels and for trying them out.
SOUGHT, TRIED = 1 << 21, 1 << 22
# The pairs of levels that are drawn, the most that are tried, and the most that are kept.
DRAWN, MOST_TRIED, KEPT = 512, 48, 2
# A level is this many samples, over and over, so that it can keep up an oscillation.
CYCLE = 64
# How long a condition lags behind a level is measured on a pulse of up to this many samples.
LONGEST_PROBE = 1024
# In blocks of up to this many samples, a pulse ends at every place.
ALL_PHASES = 8
# Pulses around a block of this many samples take longer to simulate than all other vectors.
LONG_BLOCK = 256


class _Levels(NamedTuple):
    """The samples of a pulse and of its background.

    The timer's condition holds for `lag` fewer samples than the pulse lasts.
    """

    pulse: NDArray
    background: NDArray
    lag: int


@dataclass(frozen=True)
class _PulseShapes:
    """A maker of the test streams for one timer.

    The timer lasts `samples` samples, and counts once every `step`. Its effect can show for `after`
    more samples once the pulse has ended.
    """

    subject: Subject
    samples: int
    step: int
    after: int

    @property
    def stride(self) -> int:
        return self.subject.graph.stride or 1

    def phases(self) -> list[int]:
        """Returns places in a block for a pulse to end, so that its effect borders a result."""
        places = [1, 0, -self.after, 1 - self.after]
        return list(dict.fromkeys(place % self.stride for place in places))

    def further_phases(self) -> list[int]:
        places = range(self.stride) if self.stride <= ALL_PHASES else (self.stride // 2, -1)
        return [place for place in places if place % self.stride not in self.phases()]

    def edges(self, levels: _Levels, phases: Sequence[int]) -> list[NDArray]:
        """Returns pulses that are just long enough, and pulses that are one step too short."""
        full_length = self.samples + levels.lag
        return [
            self.stream(levels, [length], phase)
            for phase, length in product(phases, (full_length, full_length - self.step))
        ]

    def all(self, levels: _Levels) -> Iterator[NDArray]:
        """Yields all the streams, those that are most likely to show a fault first."""
        full_length, step, phases = self.samples + levels.lag, self.step, self.phases()
        half, gap = full_length // 2, step + abs(levels.lag)
        yield from self.edges(levels, phases[:2])
        yield self.stream(levels, [half, gap, full_length - step], phases[0])
        # These start on one level and end on the pulse, which a reset must make the core forget.
        # One pulse stops early in a block, where other rules are least likely to hide a trip.
        early = full_length - step - (full_length - step - 1) % self.stride
        for length in dict.fromkeys([full_length - step, max(early, 1), 0]):
            opening = self.stream(levels, [length], None)
            yield np.concatenate([opening, _repeated(levels.pulse, full_length + self.stride)])
        yield from self.edges(levels, [*phases[2:], *self.further_phases()])
        for phase in (*phases, *self.further_phases()):
            for runs in (
                [full_length + step],
                [full_length - 2 * step],
                [step],
                [half, gap, full_length],
            ):
                yield self.stream(levels, runs, phase)
        if self.subject.framed:
            opening = _repeated(levels.pulse, max(half, 1))
            opening[-1, -1] = 1
            for length in full_length - step, full_length:
                yield np.concatenate([opening, self.stream(levels, [length], None)])

    def stream(self, levels: _Levels, runs: Sequence[int], phase: int | None) -> NDArray:
        """Returns a stream of pulses and gaps in turn, whose lengths are `runs`.

        The last pulse ends at a `phase` of a block. With no phase, the first starts the stream.
        """
        lead = 0 if phase is None else self.stride + (phase - sum(runs)) % self.stride
        tail = self.after + abs(levels.lag) + self.step + self.stride
        tail += -(lead + sum(runs) + tail) % self.stride
        lengths = enumerate([lead, *runs, tail])
        segments = [_repeated(levels.pulse if k % 2 else levels.background, n) for k, n in lengths]
        stream = np.concatenate(segments)
        stream[-1, -1] |= self.subject.framed
        return stream


def timers(subject: Subject) -> list[Timer]:
    """Returns the units that count samples, those of conditions first.

    A sum of readings is left out, since any vector at a threshold shows a sample too many in it. So
    is any window of readings that is just one long block, since it has no counter of its own.
    """
    counting_units: list[Timer] = []
    live = subject.graph.cone(subject.graph.roots())
    for unit in subject.ports.model.units:
        if isinstance(unit, Recent):
            if isinstance(unit.period, str):
                continue  # It counts events, which no steady level makes.
            is_block = LONG_BLOCK <= unit.length * unit.period == subject.graph.stride
            if unit.op == "ema" or (not unit.from_zero and (unit.op == "sum" or is_block)):
                continue
        elif not isinstance(unit, Lasting | Since):
            continue
        if _count(unit) > 1 and subject.graph.names.get(unit.name) in live:
            counting_units.append(unit)
    counting_units.sort(key=lambda unit: isinstance(unit, Recent) and not unit.from_zero)
    return counting_units[:MOST_TIMERS]


def around(
    subject: Subject, seeds: Sequence[Streams], longest: int, room: int, rng: Generator
) -> Iterator[list[NDArray]]:
    """Yields the streams for each timer of up to `longest` samples. Levels come from `seeds`.

    Each timer gets its first two streams, and then as many as its share of `room` samples holds.
    """
    all_timers = timers(subject)
    for timer in all_timers:
        if isinstance(timer, Lasting):
            step, after = (subject.graph.stride or 1) if timer.decisions else 1, 0
        else:
            step = int(timer.period) if isinstance(timer, Recent) else 1
            after = step * _count(timer)
        shapes = _PulseShapes(subject, step * _count(timer), step, after)
        if shapes.samples + after > longest:
            continue
        chosen = _best_levels(
            shapes, timer, _levels(subject, timer, seeds, len(all_timers), rng), len(all_timers)
        )
        streams, left = list[NDArray](), room // len(all_timers)
        for stream in (stream for levels in chosen for stream in shapes.all(levels)):
            if (left := left - len(stream)) < 0 and len(streams) > 1:
                break
            streams.append(stream)
        if streams:
            yield streams


def padded(streams: Sequence[NDArray]) -> Streams:
    """Returns the streams at one length. The shorter ones repeat their last sample."""
    length = max(map(len, streams))
    return np.stack([np.pad(x, ((0, length - len(x)), (0, 0)), "edge") for x in streams])


def _count(timer: Timer) -> int:
    return timer.most if isinstance(timer, Since) else timer.length


def _repeated(level: NDArray, length: int) -> NDArray:
    return np.resize(level, (max(length, 0), level.shape[1]))


def _levels(
    subject: Subject, timer: Timer, seeds: Sequence[Streams], shares: int, rng: Generator
) -> list[_Levels]:
    """Returns pairs of levels on which a timer's source differs.

    The budget is divided into `shares`, of which this timer gets one.
    """
    model, columns = subject.ports.model, len(subject.tops)
    truth = trace(model.inputs, model.units).truths.get(timer.source)
    source = replace(subject.graph, outputs=(subject.graph.names[timer.source],), due=None)

    def values(streams: Streams) -> NDArray:
        codes = subject.run(source, streams)[1].reshape(streams.shape[:2])
        return codes >> (truth.bits - 1) if truth else codes

    # Half of the pulses are taken from where the source is high, however rare that is.
    stretches = []
    for streams in seeds:
        streams = streams[: max(SOUGHT // (len(seeds) * shares * streams[0].size), 1)]
        levels = values(streams).ravel()
        high = np.flatnonzero(levels >= (levels.max() + levels.mean()) / 2)
        size = max(DRAWN // (2 * len(seeds)), 8)
        places = np.r_[rng.choice(high, size), rng.integers(0, len(levels), size)]
        stream, end = np.divmod(places, streams.shape[1])
        stretches.append(streams[stream[:, None], (end[:, None] - np.arange(CYCLE)[::-1]).clip(0)])
    pulses = rng.permutation(np.concatenate(stretches))
    # Most pulses are steady. A background is the same with one input changed, or another level.
    steady = np.arange(len(pulses)) < 3 * len(pulses) // 4
    pulses[steady] = pulses[steady, -1:]
    backgrounds = rng.permutation(pulses[:, -1])
    for background, pulse in zip(backgrounds, pulses[:, -1], strict=True):
        column, kind = rng.integers(0, subject.inputs), rng.integers(0, 4)
        if kind < 2:
            background[:] = pulse
        if kind < 3:
            background[column] = subject.tops[column] * rng.integers(0, 3) // 2
    backgrounds = np.repeat(backgrounds[:, None], CYCLE, axis=1)
    # Each change of a tunable is a write, so a pair keeps one value of it.
    pulses[..., subject.inputs :] = backgrounds[..., subject.inputs :] = pulses[
        :, -1:, subject.inputs :
    ]
    if subject.framed:
        pulses[..., -1] = backgrounds[..., -1] = 0

    times = -(-min(4 * subject.horizon + 1, LONGEST_PROBE) // CYCLE)
    probe = times * CYCLE
    picked = rng.permutation(len(pulses))[: max(SOUGHT // (2 * shares * probe * columns), 32)]
    pulses, backgrounds = pulses[picked], backgrounds[picked]
    segments = [backgrounds[:, :1], np.tile(pulses, (times, 1)), np.tile(backgrounds, (times, 1))]
    source_values = values(np.concatenate(segments, axis=1))
    moved = (source_values != source_values[:, :1]).sum(axis=1)
    pairs = []
    for pulse, background, length, rest in zip(
        pulses, backgrounds, moved, source_values[:, 0], strict=True
    ):
        # A `for` counts only while its source is true.
        if length and not (isinstance(timer, Lasting) and rest):
            follows = truth and probe / 2 < length < 3 * probe / 2
            pairs.append(_Levels(pulse, background, probe - int(length) if follows else 0))
    return sorted(pairs, key=lambda levels: bool(np.ptp(levels.pulse, axis=0).any()))


def _best_levels(
    shapes: _PulseShapes, timer: Timer, candidates: list[_Levels], shares: int
) -> list[_Levels]:
    """Returns the levels that best tell the model from copies whose timer counts wrongly."""
    if not candidates:
        return []
    subject, model, phases = shapes.subject, shapes.subject.ports.model, shapes.phases()
    size = padded(shapes.edges(candidates[0], phases)).size
    candidates = candidates[: int(np.clip(TRIED // (shares * size), 2, MOST_TRIED))]
    streams = padded([stream for levels in candidates for stream in shapes.edges(levels, phases)])

    def digests(unit: Unit) -> NDArray:
        units = tuple(unit if other is timer else other for other in model.units)
        ports = replace(subject.ports, graph=replace(model, units=units).graph)
        changed = Subject(ports, subject.fixed)
        return changed.digests(changed.graph, streams)

    wrong: list[Unit]
    if isinstance(timer, Since):
        wrong = [replace(timer, most=timer.most - less) for less in (1, 2) if less < timer.most]
    else:
        wrong = [replace(timer, length=timer.length + more) for more in (-1, 1)]
    right = digests(timer)
    shown = np.array([(digests(unit) != right).any(axis=1) for unit in wrong])
    shown = shown.reshape(len(wrong), len(candidates), -1)
    # It counts most to show every wrong count, and then to do so at many phases.
    scores = shown.any(axis=2).sum(axis=0) + shown.mean(axis=(0, 2))
    return [candidates[k] for k in np.argsort(-scores, kind="stable")[:KEPT] if scores[k]]
