"""Streams that press a core hard: events one after another, and clips of the greatest length."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from lnn_hw.graph.graph import Graph
from lnn_hw.verification import stimuli
from lnn_hw.verification.subject import Streams, Subject

# A stream should hold so many events, which fill the windows over earlier ones.
EVENTS = 24
# Each round of the search tries about so many samples, in at least and at most so many streams.
ROUNDS, TRIED, FEWEST, MOST = 2, 1 << 21, 12, 192
# The streams that are kept for each thing that is sought, and those of the longest clips.
KEPT, CLIPS = 2, 8


def event_streams(subject: Subject, seeds: list[Streams], longest: int, rng: Generator) -> Streams:
    """A few streams of up to `longest` samples, joined from what led to events in some `seeds`.

    They are those with the most events, the closest events, the most even mix of results that are
    sent and withheld, and the most values of each output, such as the count of lost events. Under
    an event rate they are long enough for the core's queue to fill, drain and fill again.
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
        best = [codes[number] for number in _most_telling(subject, graph, streams)]
        pieces += _pieces(subject, graph, subject.completed(np.stack(best)), rng)
    return subject.completed(np.stack(best))


def clip_streams(subject: Subject, samples: int, rng: Generator) -> Streams:
    """Streams of two clips of so many samples."""
    codes = stimuli.signals(subject, CLIPS, 2 * samples, rng)[..., : subject.inputs]
    streams = subject.completed(codes)
    streams[:, samples - 1, -1] = 1
    return streams


def keep_to(subject: Subject, streams: Streams, start: int, spacing: int, burst: int) -> NDArray:
    """For each stream, whether its events from the sample `start` on keep to a pacing."""
    rows, _ = subject.run(_triggers(subject.graph), streams)
    kept, done = np.ones(len(streams), bool), np.zeros(len(streams), np.int64)
    for stream, sample in zip(*np.divmod(rows, streams.shape[1]), strict=True):
        if sample >= start:
            kept[stream] &= done[stream] - sample <= (burst - 1) * spacing
            done[stream] = max(done[stream], sample) + spacing
    return kept


def _triggers(graph: Graph) -> Graph:
    """The graph with a result on every event, which starts with whether it is sent."""
    assert graph.due is not None
    outputs = graph.due, *graph.outputs
    return Graph(graph.inputs, graph.nodes, outputs, {}, graph.event, graph.framed)


def _pieces(subject: Subject, graph: Graph, streams: Streams, rng: Generator) -> list[NDArray]:
    """Stretches of input codes that end on an event, and start after the one before it or later."""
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
    """One or a few pieces in a random order, over and over, with some noise or none."""
    own = [pieces[k] for k in rng.integers(0, len(pieces), rng.choice([1, 2, 8]))]
    once = np.concatenate([own[k] for k in rng.integers(0, len(own), EVENTS)])
    codes = np.resize(once, (length, subject.inputs)).astype(np.int64)
    noise = rng.choice([0, 1, 4])
    codes += rng.integers(-noise, noise + 1, codes.shape) * (subject.tops[: subject.inputs] > 15)
    return codes.clip(0, subject.limits[: subject.inputs])


def _most_telling(subject: Subject, graph: Graph, streams: Streams) -> list[int]:
    rows, results = subject.run(graph, streams)
    owners, merits = rows // streams.shape[1], []
    for number in range(len(streams)):
        places, own = rows[owners == number], results[owners == number]
        sent = own[own[:, 0] > 0, 1:]
        closest = np.diff(places).min(initial=streams.shape[1])
        values = [len(np.unique(column)) for column in sent.T]
        merits.append([len(own), -closest, min(len(sent), len(own) - len(sent)), *values])
    ranks = np.argsort(-np.array(merits), axis=0, kind="stable")
    return np.unique(ranks[:KEPT]).tolist()
