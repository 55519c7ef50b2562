"""The readings on which an imported model gets its scales and is checked."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.learn.objectives import class_weights
from lnn_hw.rules.elements import RECORDING

MAX_READINGS = 1 << 22
# A stretch of a stream is at least this long, so that the rule file's own windows fill.
LEAST_STRETCH = 1024
# The noise that makes a typical row an unseen one, as a share of each input's deviation.
JITTER = 0.2


class Samples(NamedTuple):
    """The user's rows, new rows near those, and rows from all over the declared ranges."""

    given: Rows
    near: Rows
    wide: Rows


def draw(
    feed: ExampleFeed, rows: Rows, decisions: int, seed: int = 0, labels: NDArray | None = None
) -> Samples:
    """About so many decisions of each kind. The same rows always give the same samples.

    `labels` may hold a column of labels for each output, with a row for each decision. Half of the
    draws are then shared equally between the labels, so that a rare one is well tried.
    """
    rng, every, inputs = np.random.default_rng(seed), feed.theory.every, feed.theory.inputs
    ends, length = feed.decisions(rows), max(LEAST_STRETCH, 4 * feed.window)
    if feed.theory.block == RECORDING:
        length = int(np.diff(rows.bounds()).max())
    elif feed.theory.due:
        length = max(length, 2 * len(rows) // len(ends))
    length = -(-length // every) * every if feed.streamed else 1
    apart = len(rows) // len(ends) if feed.theory.due else every
    samples = max(min(decisions * apart, MAX_READINGS // len(inputs)), 4 * length)
    tops = np.array([field.top for field in inputs])
    chances = None
    if labels is not None and labels.size:
        balanced = np.mean([class_weights(column) for column in labels.astype(np.int64).T], 0)
        chances = (balanced + 1 / len(ends)) / 2

    def stretches() -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        return _stretches(rows, ends, chances, length, samples, rng)

    user_rows = rows
    if len(rows) > samples:
        index, first = stretches()
        readings = None if rows.readings is None else rows.readings[index]
        user_rows = Rows(rows.codes[index], {}, first, readings=readings)

    index, first = stretches()
    numeric = np.array([not field.labels for field in inputs])
    noise = rng.normal(0, JITTER, (len(index), len(inputs))) * user_rows.codes.std(0) * numeric
    moved = (rows.codes[index] + noise).round().astype(np.int64)
    # Clamping would heap readings at the ends of their ranges, where a rare label is often easy.
    near = Rows(np.where((moved >= 0) & (moved <= tops), moved, rows.codes[index]), {}, first)

    # Half of the stretches are all made up. In the others only a few inputs leave their rows.
    stretch = first.cumsum() - 1
    count = stretch[-1] + 1
    chance = np.where(np.arange(count) % 2, 1.0, max(1 / len(inputs), 0.1))
    changed = rng.random((count, len(inputs))) <= chance[:, None]
    changed[np.arange(count), rng.integers(len(inputs), size=count)] = True
    # Levels are held for anything from one sample to the whole stretch. A tenth are at the ends.
    levels = (rng.uniform(-0.05, 1.05, noise.shape) * (tops + 1)).clip(0, tops).astype(np.int64)
    hold = float(length) ** rng.random((count, len(inputs)))
    moves = (rng.random(noise.shape) * hold[stretch] < 1) | first[:, None]
    last_move = np.maximum.accumulate(moves * np.arange(len(index))[:, None])
    codes = np.where(changed[stretch], np.take_along_axis(levels, last_move, 0), rows.codes[index])
    return Samples(user_rows, near, Rows(codes, {}, first))


def spanning(feed: ExampleFeed, samples: Samples) -> Rows:
    """The user's rows, with each input scaled so that it spans its whole declared range.

    Unlike in the wide sample, inputs that move together still do. A constant one takes any value.
    """
    codes, inputs = samples.given.codes, feed.theory.inputs
    tops, spans = np.array([field.top for field in inputs]), np.ptp(codes, axis=0)
    scaled = ((codes - codes.min(0)) * (tops / np.maximum(spans, 1))).round().astype(np.int64)
    scaled = np.where([bool(field.labels) for field in inputs], codes, scaled)
    anything = np.resize(samples.wide.codes, codes.shape)
    return Rows(np.where(spans > 0, scaled, anything), {}, samples.given.first)


def _stretches(
    rows: Rows,
    ends: NDArray[np.int64],
    chances: NDArray | None,
    length: int,
    samples: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The rows of random stretches that each hold a decision, and where each stretch starts."""
    if length == 1:
        return rng.choice(ends, samples, p=chances), np.ones(samples, bool)
    bounds = rows.bounds()
    count = -(-samples // min(length, len(rows) // (len(bounds) - 1)))
    ends = rng.choice(ends, count, p=chances) + 1
    recordings = np.searchsorted(bounds, ends) - 1
    starts = np.maximum(ends - length, bounds[recordings])
    stops = np.minimum(starts + length, bounds[recordings + 1])
    index = starts[:, None] + np.arange(length)
    inside = index < stops[:, None]
    return index[inside], np.broadcast_to(np.arange(length) == 0, index.shape)[inside]
