"""The bank of a task: its features on the task's decisions, and on augmented copies of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.decisions import due_places
from lnn_hw.learn.frontend.lengths import moved_by_cutting
from lnn_hw.learn.learners.kernels.drawing import Entry, drawn
from lnn_hw.learn.learners.kernels.fitting import REAL, REMOUNTED, RETIMED, FeatureTable
from lnn_hw.learn.learners.kernels.knowledge import Known
from lnn_hw.learn.learners.kernels.prices import MOVE_CYCLES, RESPONSE_CYCLES, Prices, rooms
from lnn_hw.learn.learners.kernels.signals import Signals, Sources, sources_of
from lnn_hw.learn.learners.kernels.variation import Takes, varied
from lnn_hw.learn.make_task import only
from lnn_hw.learn.objectives import Classification
from lnn_hw.learn.sampling import stratified
from lnn_hw.learn.task import Task, TaskStream

# Augmented copies ("takes") fill the rows up to about so many, with at most so many pairs for each
# decision.
FILLED_ROWS, MOST_PAIRS = 5000, 4
# Each kernel responds about so many times in all while training.
MOST_RESPONSES = 3_000_000
# The cycles must allow `FEATURES_IN_TIME` features at the finest stride, and shifting
# `VALUES_IN_TIME` values along the delay lines at the finest period.
FEATURES_IN_TIME, VALUES_IN_TIME = 48, 100
# With no `--rams`, a model stays within so many bits.
USUAL_BITS = 15 * 4096
# Features may take this share of the cycles.
CYCLE_SHARE = 0.95
# A feature is not offered if it and the lines that it reads would take over this share of the room.
LARGEST_SHARE = 0.8
# Each of the user's signals starts out with the prior variance of so many kernel features.
KNOWN_VARIANCE = 20


@dataclass(frozen=True)
class Bank:
    """All the features that a task's kernel models may choose from.

    Each of the `entries` is a column of the `table`, and either reads the `views` or is one of the
    user's `known` signals. The chosen features must fit in one of the `rooms`, each of which is a
    limit on the three parts of a price.
    """

    sources: Sources
    views: Sequence[Signals]
    known: Known
    entries: Sequence[Entry]
    table: FeatureTable
    rooms: Sequence[NDArray[np.float64]]


def bank_of(task: Task, stream: TaskStream) -> Bank | None:
    """The bank, or None if the budget has room for no feature."""
    rng, real_rows, cycles = task.rng("kernels"), len(task.rows), _cycles(task)
    sources = sources_of(only(stream.theory, task.output), stream.rows, cycles)
    if not (offered := rooms(_room_bits(task, sources.span), CYCLE_SHARE * cycles)):
        return None
    places = due_places(stream.theory, stream.rows)[stream.kept]
    known = Known.of(task, sources, stream.rows, places)
    pairs = int(np.clip(round((FILLED_ROWS / real_rows - 1) / 2), 1, MOST_PAIRS))
    takes = Takes.of(stratified(task.objective.strata, FILLED_ROWS // 3, rng), pairs, rng)
    views = _views(sources, stream, places, takes, rng)

    responses = len(views[0].stretches) * sources.span
    least_stride = max(RESPONSE_CYCLES * FEATURES_IN_TIME / cycles, responses / MOST_RESPONSES)
    finest = math.ceil(MOVE_CYCLES * VALUES_IN_TIME / cycles)
    families = list(drawn(sources, views, real_rows, math.ceil(least_stride), finest, rng))
    if not families:
        return None
    entries: list[Entry] = [(f, k) for f, _ in families for k in range(len(f.features))]
    entries += [(None, k) for k in range(len(known.signals))]
    origins = np.r_[np.arange(real_rows), takes.sources]
    codes, uncut_codes = np.vsplit(np.hstack([codes for _, codes in families]), [len(origins)])
    codes = np.hstack([codes, known.truths[origins]])

    features = [family.features[k] if family else None for family, k in entries]
    prices = Prices.of(features, views, sources.span, task.objective.size)
    first_prices = prices.alone + prices.shared()
    usable = np.any([(first_prices <= LARGEST_SHARE * room).all(1) for room in offered], 0)
    usable &= np.ptp(codes[:real_rows], axis=0) > 0
    if len(uncut_codes):
        cut = codes[:real_rows, : uncut_codes.shape[1]]
        usable[: uncut_codes.shape[1]] &= ~moved_by_cutting(cut, uncut_codes.astype(float))
    if not usable.any():
        return None
    usable_columns = np.flatnonzero(usable)
    entries = [entries[k] for k in usable_columns]
    table = FeatureTable(
        codes.take(usable_columns, 1),
        np.r_[np.full(real_rows, REAL), np.where(takes.remounted, REMOUNTED, RETIMED)],
        origins,
        _wanted(task),
        (known.codes @ known.contrast).astype(np.float32),
        _groupings(entries),
        np.array([1 if family else KNOWN_VARIANCE for family, _ in entries], np.float32),
        prices.take(usable_columns),
    )
    return Bank(sources, views, known, entries, table, offered)


def most_bits(task: Task) -> int:
    """The bits of RAM that a model may take."""
    most = task.budget.most.rams * task.budget.chip.ram_bits
    return most if task.options.rams is not None else min(most, USUAL_BITS)


def _cycles(task: Task) -> int:
    """The cycles that the engine has for a sample."""
    cycles, pacing = min(task.budget.most.cycles, 1 << 30), task.budget.pacing
    if pacing and pacing.longest:  # The budget is that of a whole clip.
        cycles //= pacing.longest
    return max(cycles, 1)


def _room_bits(task: Task, span: int) -> int:
    """The bits of RAM that are left for the engine."""
    bits, pacing = most_bits(task), task.budget.pacing
    if pacing and pacing.longest and task.stream:  # A clip waits in a queue.
        bits -= span * sum(field.width for field in task.stream.theory.inputs)
    return bits


def _views(
    sources: Sources, stream: TaskStream, places: NDArray, takes: Takes, rng: np.random.Generator
) -> list[Signals]:
    """The task's decisions, then the takes, and last the whole of any clips that were cut."""
    views, block = sources.read(stream.rows, places), sources.block or 0
    views = [view.followed_by(varied(view, takes, block // view.period, rng)) for view in views]
    if stream.uncut is stream.rows:
        return views
    ends = stream.uncut.bounds()[1:][stream.rows.recordings()[places]] - 1
    uncut_views = sources.read(stream.uncut, ends)
    return [view.followed_by(uncut) for view, uncut in zip(views, uncut_views, strict=True)]


def _wanted(task: Task) -> NDArray[np.float32]:
    """The scores to learn by least squares. The one score of two labels is -1 or 1."""
    objective = task.objective
    if isinstance(objective, Classification):
        return objective.contrast[objective.targets].astype(np.float32)
    return objective.wanted.astype(np.float32)


def _groupings(entries: Sequence[Entry]) -> tuple[NDArray[np.int64], ...]:
    """Three ways to group the features for the prior on their weights.

    They are by statistic and time scale, by the part of the stretch that is read, and by signal.
    """
    keys: list[tuple[object, ...]] = []
    for family, k in entries:
        if family is None:
            keys.append((("known", k), "known", "known"))
            continue
        feature = family.features[k]
        is_change = not feature.stride and len(feature.taps) > 1
        kind = feature.kind, feature.view, feature.samples, is_change
        part = feature.skipped > 0, len(feature.lines) > 1
        keys.append((kind, part, (feature.view, int(feature.taps[0, 0]))))
    groupings = []
    for column in zip(*keys, strict=True):
        numbers = {key: number for number, key in enumerate(dict.fromkeys(column))}
        groupings.append(np.array([numbers[key] for key in column]))
    return tuple(groupings)
