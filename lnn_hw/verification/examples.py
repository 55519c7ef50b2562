"""A few short streams in which every output takes two values, for the checks with little time."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lnn_hw.graph.passes import optimise
from lnn_hw.model.ports import Ports
from lnn_hw.verification import edges, stimuli, vectors
from lnn_hw.verification.cases import Case
from lnn_hw.verification.evidence import ComparedResults, Reasons, never_changes, too_long
from lnn_hw.verification.subject import Streams, Subject

TWO_VALUES = "two values"
# The random streams that are tried before any search, as far as `QUICK_CODES` codes hold them.
QUICK_STREAMS, QUICK_CODES = 256, 1 << 20


def example(ports: Ports, count: int) -> NDArray[np.int64]:
    """Returns the input codes of one stream with varied samples, without any search."""
    subject, rng = Subject(ports), np.random.default_rng(0)
    if subject.remembers:
        length = max(count // 8, min(2 * subject.horizon, count // 2), 2)
        streams = stimuli.signals(subject, -(-count // length), length, rng)
        return streams.reshape(-1, len(subject.tops))[:count, : subject.inputs]
    pool = np.concatenate([stimuli.corners(subject, rng), stimuli.signals(subject, 2048, 1, rng)])
    pool = subject.completed(pool[..., : subject.inputs])
    near = edges.bisected(subject, *edges.pairs(subject, pool, count // 4, rng), rng)
    return np.concatenate([near, pool])[:count, 0, : subject.inputs]


def telling(
    subject: Subject, candidates: Iterable[Streams], seen: ComparedResults, longest: int
) -> Iterator[NDArray]:
    """Yields the shortest streams that give an output a value which `seen` lacks.

    Each stream is cut off after that result, and the caller adds its results to `seen`. A stream of
    over `longest` samples is yielded only if there has been no result at all. Otherwise `seen`
    records its length as the reason why the value is missing.
    """
    # Once a stream has not given its value, others that are just as short are unlikely to.
    rng, in_vain = np.random.default_rng(0), False
    shortest: dict[int, float] = {}
    for streams in candidates if seen.lacking else ():
        rows, codes = subject.run(subject.graph, streams)
        stream, step = np.divmod(rows, streams.shape[1])
        # A stream starts afresh after the end of a recording.
        starts = np.zeros_like(rows)
        if subject.framed:
            ends = np.append(-1, np.flatnonzero(streams[..., -1]))
            starts = (ends[np.searchsorted(ends, rows) - 1] + 1 - (rows - step)).clip(0)
        lengths, untried = step + 1 - starts, np.ones(len(rows), bool)
        for output in seen.lacking if len(rows) else ():
            while output in seen.lacking:
                new = np.flatnonzero(untried & ~np.isin(codes[:, output], seen.values[output]))
                if not len(new):
                    break
                best = new[lengths[new].argmin()]
                if lengths[best] > longest and seen.results:
                    shortest[output] = min(int(lengths[best]), shortest.get(output, math.inf))
                    seen.reasons[seen.fields[output].name] = too_long(int(shortest[output]))
                    break
                if in_vain:
                    best = rng.choice(new[lengths[new] <= max(longest, lengths[best])])
                untried &= (stream != stream[best]) | (codes[:, output] != codes[best, output])
                yield streams[stream[best], starts[best] : step[best] + 1].astype(np.int64)
                in_vain = in_vain or codes[best, output] not in seen.values[output]
        if not seen.lacking:
            return


def topped_up(
    subject: Subject, share: Sequence[Case], chosen: vectors.Vectors, longest: int
) -> tuple[list[Case], Reasons]:
    """Returns a share of the vectors, with streams added until each output has two values."""
    seen, cases = ComparedResults(subject.ports.outputs, chosen.reasons), list(share)
    for case in sorted(share, key=lambda case: case.samples):
        if seen.lacking:
            rows, codes = subject.run(subject.graph, case.streams)
            seen.add(codes[case.is_unpadded(rows)])
    for stream in telling(subject, _by_length(chosen.cases), seen, longest):
        seen.add(subject.run(subject.graph, stream[None])[1])
        cases.append(Case(TWO_VALUES, stream[None]))
    return cases, seen.reasons


def candidates(
    subject: Subject, pace: int, seen: ComparedResults, known_cases: Sequence[Case] = ()
) -> Iterator[Streams]:
    """Yields streams for `telling`, cheapest first: random, `known_cases`, then searched.

    The subject's tunables are fixed. `seen` learns which outputs are proven never to change.
    """
    rng, graph = np.random.default_rng(0), optimise(subject.graph)
    for field, place in zip(seen.fields, graph.outputs, strict=True):
        if graph.nodes[place].range.lo == graph.nodes[place].range.hi:
            seen.reasons[field.name] = never_changes(subject)
    length = vectors.stream_length(subject, pace) if subject.remembers else 1
    count = min(max(QUICK_CODES // (length * len(subject.tops)), 4), QUICK_STREAMS)
    yield stimuli.signals(subject, count, length, rng)
    for streams in _by_length(known_cases):
        fixed = subject.completed(streams[..., : subject.inputs])
        if subject.framed:
            fixed[..., -1] = streams[..., -1]
        yield fixed
    searched = vectors.witnesses(subject, pace, seen)
    seen.reasons = {**searched.reasons, **seen.reasons}
    yield from _by_length(searched.cases)


def _by_length(cases: Sequence[Case]) -> Iterator[Streams]:
    """Yields each case's streams, the shortest first. Edges are least robust, so come later."""
    order = sorted(cases, key=lambda case: (case.length, case.kind in vectors.EDGES))
    return (case.streams for case in order)
