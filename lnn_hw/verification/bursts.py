"""Streams that load a core heavily: events one after another, and clips of the greatest length.

A stream of events is joined from stretches that made the trigger fire, in the user's rows and in
the other vectors. Many such streams are tried, and `event_streams` says which are kept.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lnn_hw.graph.graph import Graph
from lnn_hw.verification import stimuli
from lnn_hw.verification.subject import Streams, Subject

# A stream should hold this many events, which fill the windows over earlier ones.
EVENTS = 24
# Each of the search's `ROUNDS` tries about `TRIED` samples, in `FEWEST` to `MOST` streams.
ROUNDS, TRIED, FEWEST, MOST = 2, 1 << 21, 12, 192
# The number of streams that are kept for each criterion, and the number of streams of clips.
KEPT, CLIPS = 2, 8


def event_streams(subject: Subject, seeds: list[Streams], longest: int, rng: Generator) -> Streams:
    """Returns a few streams of up to `longest` samples, joined from the events in some `seeds`.

    It keeps the streams with the most events, the closest events, the most even mix of results that
    are sent and withheld, and the most values of each output, such as the count of lost events.
    Under an event rate they last two spacings or more, if `longest` allows, so that the core's
    queue fills, drains and fills again.
    """
    graph = _triggers(subject.graph)
    pieces = [piece for streams in seeds for piece in _pieces(subject, graph, streams, rng)]
    if not pieces:
        return np.zeros((0, 1, len(subject.tops)), np.int64)
    usual, pacing = int(np.median([len(piece) for piece in pieces])), subject.graph.pacing
    length = EVENTS * max(usual, subject.horizon // 4, 8)
    if pacing:
        length = max(length, 2 * (pacing.spacing + 2 * usual))
    length = max(min(length, longest), 2)
    count, best = int(np.clip(TRIED // length, FEWEST, MOST)), list[NDArray]()
    for _ in range(ROUNDS):
        codes = [*best, *(_joined(subject, pieces, length, rng) for _ in range(count))]
        streams = subject.completed(np.stack(codes))
        best = [codes[number] for number in _best_streams(subject, graph, streams)]
        pieces += _pieces(subject, graph, subject.completed(np.stack(best)), rng)
    return subject.completed(np.stack(best))


def clip_streams(subject: Subject, samples: int, rng: Generator) -> Streams:
    """Returns streams of two clips, each of which has this many `samples`."""
    codes = stimuli.signals(subject, CLIPS, 2 * samples, rng)[..., : subject.inputs]
    streams = subject.completed(codes)
    streams[:, samples - 1, -1] = 1
    return streams


def keep_to(subject: Subject, streams: Streams, start: int, spacing: int, burst: int) -> NDArray:
    """Returns whether each stream's events keep to a pacing, from the sample `start` on."""
    rows, _ = subject.run(_triggers(subject.graph), streams)
    keeps_pace, busy_until = np.ones(len(streams), bool), np.zeros(len(streams), np.int64)
    for stream, sample in zip(*np.divmod(rows, streams.shape[1]), strict=True):
        if sample >= start:
            keeps_pace[stream] &= busy_until[stream] - sample <= (burst - 1) * spacing
            busy_until[stream] = max(busy_until[stream], sample) + spacing
    return keeps_pace


def _triggers(graph: Graph) -> Graph:
    """Returns the graph with a result on every event. Its first output is whether that is sent."""
    assert graph.due is not None
    outputs = graph.due, *graph.outputs
    return Graph(graph.inputs, graph.nodes, outputs, {}, graph.event, graph.framed)


def _pieces(subject: Subject, graph: Graph, streams: Streams, rng: Generator) -> list[NDArray]:
    """Returns stretches of input codes that each end on an event, and hold no earlier one."""
    if not streams.size:
        return []
    rows, pieces = subject.run(graph, streams)[0], []
    for k in rng.permutation(len(rows))[:MOST]:
        stream, end = divmod(int(rows[k]), streams.shape[1])
        most = min(end + 1, rows[k] - rows[k - 1]) if k else end + 1
        for size in (most, int((most + 1) ** np.sqrt(rng.random()))):
            pieces.append(streams[stream, end + 1 - size : end + 1, : subject.inputs])
    return pieces


def _joined(subject: Subject, pieces: list[NDArray], length: int, rng: Generator) -> NDArray:
    """Returns a stream that repeats one or a few pieces in a random order, perhaps with noise."""
    picked = [pieces[k] for k in rng.integers(0, len(pieces), rng.choice([1, 2, 8]))]
    once = np.concatenate([picked[k] for k in rng.integers(0, len(picked), EVENTS)])
    codes = np.resize(once, (length, subject.inputs)).astype(np.int64)
    noise = rng.choice([0, 1, 4])
    codes += rng.integers(-noise, noise + 1, codes.shape) * (subject.tops[: subject.inputs] > 15)
    return codes.clip(0, subject.limits[: subject.inputs])


def _best_streams(subject: Subject, graph: Graph, streams: Streams) -> list[int]:
    """Returns the numbers of the streams that rank highest by any criterion of `event_streams`."""
    rows, results = subject.run(graph, streams)
    owners, merits = rows // streams.shape[1], []
    for number in range(len(streams)):
        places, stream_results = rows[owners == number], results[owners == number]
        sent = stream_results[stream_results[:, 0] > 0, 1:]
        closest = np.diff(places).min(initial=streams.shape[1])
        values = [len(np.unique(column)) for column in sent.T]
        merits.append(
            [
                len(stream_results),
                -closest,
                min(len(sent), len(stream_results) - len(sent)),
                *values,
            ]
        )
    ranks = np.argsort(-np.array(merits), axis=0, kind="stable")
    return np.unique(ranks[:KEPT]).tolist()
