"""Finds pairs of streams that are one code apart and have different results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.evaluate import evaluate
from lnn_hw.verification import stimuli
from lnn_hw.verification.search import Search
from lnn_hw.verification.subject import Streams, Subject


def pairs(
    subject: Subject, pool: Streams, count: int, rng: np.random.Generator
) -> tuple[Streams, Streams]:
    """Pairs of streams whose results differ. Rare results are chosen as often as others."""
    digests = subject.digests(subject.graph, pool)
    _, kind, counts = np.unique(digests, axis=0, return_inverse=True, return_counts=True)
    drawn = rng.choice(len(pool), (4 * count, 2), p=1 / (counts[kind] * len(counts)))
    drawn = drawn[kind[drawn[:, 0]] != kind[drawn[:, 1]]][:count]
    return pool[drawn[:, 0]], pool[drawn[:, 1]]


def bisected(
    subject: Subject, a: Streams, b: Streams, rng: np.random.Generator, most: int | None = None
) -> Streams:
    """Bisects the pairs whose results differ, until they are one code of one sample apart."""
    if not len(a):
        return a
    if subject.remembers:
        b[..., subject.inputs :] = a[..., subject.inputs :]
    kept = subject.digests(subject.graph, a)
    differ = np.flatnonzero((subject.digests(subject.graph, b) != kept).any(axis=1))[:most]
    a, b, kept = a[differ], b[differ], kept[differ]

    def halve(which: NDArray, middle: Streams) -> None:
        same = (subject.digests(subject.graph, middle) == kept[which]).all(axis=1)
        a[which[same]], b[which[~same]] = middle[same], middle[~same]

    # Half of the pairs close up in time first, which finds how long something has to last.
    timed = np.arange(0, len(a), 2)
    for _ in range((a.shape[1] - 1).bit_length() * bool(len(a))):
        unlike = (a[timed] != b[timed]).any(axis=2).cumsum(axis=1)
        halve(timed, np.where((2 * unlike <= unlike[:, -1:])[..., None], b[timed], a[timed]))
    while (apart := np.flatnonzero(np.abs(a - b).sum(axis=(1, 2)) > 1)).size:
        ends = a[apart] + b[apart]
        halve(apart, (ends + rng.integers(0, 2, ends.shape, np.uint8)) >> 1)
    return np.stack([a, b], axis=1).reshape(-1, *a.shape[1:])


def near_ties(search: Search, numbers: Sequence[int], pool: Streams) -> None:
    """A rule of few points decides only at a near tie. This tries the edges where each holds."""
    subject, rng = search.subject, search.rng
    for number in numbers:
        goal, holding = search.goals[number], pool
        site = replace(subject.graph, outputs=(goal.place,))
        for _ in range(8):
            holding = holding[evaluate(site, holding[:, 0])[:, 0] != goal.value]
            if not len(holding):
                break
            starts = holding[rng.integers(0, len(holding), 512)]
            holding = np.concatenate([starts, stimuli.varied(subject, starts, pool, rng)])
        else:
            if len(near := bisected(subject, *pairs(subject, holding, 512, rng), rng)):
                search.test([number], near[None])
