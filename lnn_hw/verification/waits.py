"""Reaches what follows a long `for` or `since`, by searching a graph whose counters run fast.

If each counter adds a thousand for each sample, a short stream gets through the wait. The same
stream does so in the real graph once each piece of it is repeated a thousand times.
"""

from dataclasses import replace

import numpy as np

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, rewrite
from lnn_hw.graph.state import Register
from lnn_hw.verification.subject import Streams, Subject

# The samples in a piece: one holds a level, and more keep up an oscillation.
PIECES = 1, 8, 32


def factors(wait: int, length: int) -> list[int]:
    """Returns the speed-ups at which a wait fills about half of a stream of `length` samples.

    A rule may ask for an exact count, which a counter only meets at a speed that divides it.
    """
    least = -(-2 * wait // length)
    dividing = (
        next((factor for factor in range(least, 2 * least) if count % factor == 0), least)
        for count in (wait, wait - 1)
    )
    return list(dict.fromkeys([*dividing, 2 * least]))


def hastened(subject: Subject, factor: int) -> tuple[Subject, list[int]]:
    """Returns the model with counters that add `factor` and not 1, and each node's new place."""
    graph, g = subject.ports.graph, Builder(subject.ports.graph.inputs)
    moved: list[int] = []

    def write(place: int, args: list[int]) -> int:
        node = graph.nodes[place]
        if node.op == ops.Dot((1,), 1) and isinstance(graph.nodes[node.args[0]].op, Register):
            moved.append(g.add(ops.Clamp(*node.range), g.dot([(args[0], 1)], factor)))
        else:
            moved.append(g.add(node.op, *args, within=node.range))
        return moved[-1]

    ports = replace(subject.ports, graph=rewrite(graph, g, write))
    return Subject(ports, subject.fixed), moved


def stretched(subject: Subject, streams: Streams, factor: int, piece: int) -> Streams:
    """Repeats every `piece` samples of the streams `factor` times. Each is then one recording."""
    count, length, columns = streams.shape
    pieces = streams[:, : length - length % piece].reshape(count, -1, 1, piece, columns).copy()
    # Each change of a tunable is a write, so a piece keeps its first values.
    pieces[..., subject.inputs :] = pieces[..., :1, subject.inputs :]
    longer = np.repeat(pieces, factor, axis=2).reshape(count, -1, columns)
    if subject.framed:
        longer[..., -1] = 0
        longer[:, -1, -1] = 1
    return longer
