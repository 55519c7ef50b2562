"""The pass that replaces delay lines with accumulators, where they are read only at block ends."""

from collections import defaultdict
from dataclasses import dataclass, replace

from lnn_hw.graph import ops, windows
from lnn_hw.graph.graph import Builder, Graph, rewrite, tick_period
from lnn_hw.graph.ops import Range
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.state import Count, Delay, History, Window


def by_blocks(graph: Graph) -> Graph:
    """Replaces each window with simpler operations, and with accumulators where they serve.

    A node that is then right only on some samples loses its name.
    """
    g, rates = Builder(graph.inputs), NodeRates(graph)
    shapes = {p: _shape(rates, p) for p, n in enumerate(graph.nodes) if isinstance(n.op, History)}
    # The delays of one signal share a line, which pays unless they are few and far back.
    lines = defaultdict[tuple[int, ...], list[tuple[int, int]]](list)
    for place, (length, _) in shapes.items():
        if isinstance(op := graph.nodes[place].op, Delay):
            lines[graph.nodes[place].args].append((op.samples, op.samples // length + 2))
    sparse = {line for line, taps in lines.items() if 2 * sum(t[1] for t in taps) <= max(taps)[0]}

    def write(place: int, args: list[int]) -> int | None:
        node = graph.nodes[place]
        if not isinstance(node.op, Delay | Window):
            return None
        block = _BlockFunctions(g, *shapes[place], *args)
        if not isinstance(node.op, Window):
            return block.ago(node.op.samples) if node.args in sparse else None
        if block.length == 1 or node.op.samples <= windows.SHORT_WINDOW:
            return g.add(ops.Dot((1,)), windows.slide(g, node.op, *args), within=node.range)
        return g.add(ops.Dot((1,)), block.window(node.op), within=node.range)

    due = rates.ticks(graph.due)
    names = {name: p for name, p in graph.names.items() if rates.covers(rates.reads[p], due)}
    return rewrite(replace(graph, names=names), g, write)


def _shape(rates: NodeRates, place: int) -> tuple[int, int]:
    """The ticks in a block, if a node is read only at block ends, and the samples in a tick."""
    node = rates.graph.nodes[place]
    step = tick_period(rates.graph.nodes, node.args[1]) if len(node.args) > 1 else 1
    period = rates.period(rates.reads[place])
    return (period // step, step) if step and period % step == 0 else (1, 1)


@dataclass(frozen=True)
class _BlockFunctions:
    """A writer of windows and delays of `x` that are right only at the end of each block.

    A block has `length` ticks of `when`, and a tick has `step` samples.
    """

    g: Builder
    length: int
    step: int
    x: int
    when: int | None = None

    def window(self, window: Window) -> int:
        """A window as some whole blocks, and the tail of the block before them."""
        g, (blocks, rest) = self.g, divmod(window.samples, self.length)
        if window.samples <= self.length:
            return self._tail(window, window.samples)
        ends = g.tick(self.length * self.step)
        ticks = self._from_the_start(ends) if window.kind == "sum" else ends

        def padded(length: int) -> int:
            """The tail of a block. For a sum, it first stands for what came before the stream."""
            part = self._tail(window, length)
            if window.kind != "sum":
                return part
            return g.add(ops.Select(), ends, part, g.dot([(self.x, length)]))

        over_blocks = windows.slide(g, replace(window, samples=blocks), padded(self.length), ticks)
        if not rest:
            return over_blocks
        tail = windows.ago(g, padded(rest), blocks, ticks)
        if window.kind == "sum":
            return g.dot([(over_blocks, 1), (tail, 1)])
        return g.add(ops.Extreme(window.kind == "max"), over_blocks, tail)

    def ago(self, samples: int) -> int:
        """A delay that keeps one sample of each block, since no other is ever read."""
        blocks, rest = divmod(samples, self.length)
        at = (self.length - rest) * self.step - 1
        reached = self._reached(at)
        sampled = self.g.dot([(reached, 1), (self._reached(at + 1), -1)]) if rest else reached
        ticks = self._from_the_start(self.g.add(ops.Dot((1,)), sampled, within=Range(0, 1)))
        return windows.ago(self.g, self.x, blocks + 1 if rest else blocks, ticks)

    def _tail(self, window: Window, length: int) -> int:
        """The window over a block's last `length` ticks. It starts afresh until they begin."""
        g, x = self.g, self.x
        if length == 1:
            return x
        goes_on = self._reached((self.length - length + 1) * self.step)
        bounds = replace(window, samples=length).range(g.range(x))
        # The ticks that are still to come count as `base`, which keeps a sum within its bounds.
        base = min(max(0, g.range(x).lo), g.range(x).hi)
        so_far = g.register(bounds, min(max(0, bounds.lo), bounds.hi))
        if window.kind == "sum":
            previous = g.add(ops.Select(), goes_on, so_far, g.const(length * base))
            value = g.add(ops.Dot((1, 1), -base), previous, x, within=bounds)
        else:
            value = g.add(ops.Extreme(window.kind == "max"), so_far, x)
            value = g.add(ops.Select(), goes_on, value, x)
        return g.update(so_far, value, self.when)

    def _reached(self, at: int) -> int:
        return self.g.add(ops.Compare(at), self.g.add(Count(self.length * self.step)))

    def _from_the_start(self, ticks: int) -> int:
        """A node that is 1 on the given `ticks`, and on the very first tick of `when`."""
        g, first = self.g, windows.starting(self.g, self.when)
        if self.when is not None:
            first = g.add(ops.Select(), self.when, first, g.const(0))
        return g.add(ops.Extreme(largest=True), ticks, first)
