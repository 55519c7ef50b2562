"""Finds pairs of streams that are one code apart and have different results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.evaluate import evaluate
from lnn_hw.verification import stimuli
from lnn_hw.verification.search import WitnessSearch
from lnn_hw.verification.subject import Streams, Subject

# The most streams in which a tunable is written just after a sample that it decides.
MOST_WRITES = 32


def pairs(
    subject: Subject, pool: Streams, count: int, rng: np.random.Generator
) -> tuple[Streams, Streams]:
    """Draws pairs of streams whose results differ. Rare results are drawn as often as others."""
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
    digests_of_a = subject.digests(subject.graph, a)
    differ = np.flatnonzero((subject.digests(subject.graph, b) != digests_of_a).any(axis=1))[:most]
    a, b, digests_of_a = a[differ], b[differ], digests_of_a[differ]

    def halve(which: NDArray, middle: Streams) -> None:
        same = (subject.digests(subject.graph, middle) == digests_of_a[which]).all(axis=1)
        a[which[same]], b[which[~same]] = middle[same], middle[~same]

    # Half of the pairs close up in time first, which finds how long something has to last.
    timed = np.arange(0, len(a), 2)
    for _ in range((a.shape[1] - 1).bit_length() if len(a) else 0):
        unlike = (a[timed] != b[timed]).any(axis=2).cumsum(axis=1)
        halve(timed, np.where((2 * unlike <= unlike[:, -1:])[..., None], b[timed], a[timed]))
    while (apart := np.flatnonzero(np.abs(a - b).sum(axis=(1, 2)) > 1)).size:
        ends = a[apart] + b[apart]
        halve(apart, (ends + rng.integers(0, 2, ends.shape, np.uint8)) >> 1)
    return np.stack([a, b], axis=1).reshape(-1, *a.shape[1:])


def rewritten(subject: Subject, streams: Streams, rng: np.random.Generator) -> Streams:
    """Returns streams in which a tunable is written just after a sample that it decides.

    The write takes the tunable to an end of its range. That sample is then still inside the core,
    and must not see the write.
    """
    columns = range(subject.inputs, subject.inputs + len(subject.tunables))
    written = [column for column in columns if column not in subject.learned.values()]
    if not written:
        return streams[:0]
    streams = streams[rng.integers(0, len(streams), MOST_WRITES)]
    numbers, chosen = np.arange(MOST_WRITES), np.resize(written, MOST_WRITES)
    codes = subject.tops[chosen] * rng.integers(0, 2, MOST_WRITES)
    original = subject.digests(subject.graph, streams)

    def written_before(samples: NDArray) -> Streams:
        changed, after = streams.copy(), np.arange(streams.shape[1]) >= samples[:, None]
        changed[numbers, :, chosen] = np.where(after, codes[:, None], streams[numbers, :, chosen])
        return changed

    # A write before the sample `early` changes a result, and one before `late` changes none.
    early, late = np.zeros(MOST_WRITES, int), np.full(MOST_WRITES, streams.shape[1])
    while (late - early > 1).any():
        middle = (early + late) // 2
        same = (subject.digests(subject.graph, written_before(middle)) == original).all(axis=1)
        early, late = np.where(same, early, middle), np.where(same, middle, late)
    return written_before(late)


def near_ties(search: WitnessSearch, numbers: Sequence[int], pool: Streams) -> None:
    """Searches for witnesses among the decision edges at which each goal's condition holds.

    A rule that adds few points to a score decides a result only near a tie.
    """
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
