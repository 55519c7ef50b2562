"""The search of stored examples, which goes in front of a core of either style."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring

from lnn_hw.errors import LnnError
from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.passes import prune
from lnn_hw.hdl.core import Core, Resources, Target
from lnn_hw.hdl.memories import read_only
from lnn_hw.hdl.parallel import ParallelCore
from lnn_hw.hdl.units import pick, register, tree_sum
from lnn_hw.words import positions


class SearchingCore(Core):
    """A core that finds the stored examples nearest to a sample, for an inner core to use.

    It compares the sample with each example in block RAM while the sample waits on the port. The
    inner core then takes the sample, with the results of the search as further inputs. `lanes`
    features are compared in a cycle, or all of them if it is None.
    """

    inner: Core

    def __init__(
        self,
        graph: Graph,
        output_widths: Sequence[int],
        target: Target,
        lanes: int | None,
        make_inner: Callable[[Graph, Target], Core],
    ) -> None:
        super().__init__(graph, output_widths)
        self.target = target
        places = [
            p for p, node in enumerate(graph.nodes) if isinstance(node.op, ops.NearestExample)
        ]
        groups = [node.op for node in graph.nodes if isinstance(node.op, ops.NearestExample)]
        args = graph.nodes[places[0]].args
        features = prune(Graph(graph.inputs, graph.nodes, args, {}), keep_tunables=False)
        self._examples = [example for group in groups for example in group.examples]
        self._ends = list(accumulate(len(group.examples) for group in groups))
        self._number_bits = groups[0].number_bits
        alike = {
            (graph.nodes[p].args, op.number_bits) for p, op in zip(places, groups, strict=True)
        }
        if (
            features.stateful
            or len(alike) > 1
            or [op.first for op in groups] != [0, *self._ends[:-1]]
        ):
            raise LnnError(
                "Hardware searches one list of examples, by features of a single sample."
            )
        columns = zip(args, *self._examples, strict=True)
        self._widths = [max(1, graph.nodes[x].range.hi, *seen).bit_length() for x, *seen in columns]
        self._features = ParallelCore(features, self._widths, replace(target, rams=0, dsps=0))

        self._lanes = min(lanes or len(args), len(args))
        self._steps = -(-len(args) // self._lanes)
        self._slots = [max(self._widths[k :: self._lanes]) for k in range(self._lanes)]
        self._nearest_bits = max(graph.nodes[p].range.hi for p in places).bit_length()
        length = len(self._examples) * self._steps
        self._depth = min(1 << length.bit_length(), -(-length // 512) * 512)
        rams = target.blocks(self._depth, sum(self._slots))

        nodes = list(graph.nodes)
        for k, place in enumerate(places):
            port = ops.Input(len(graph.inputs) + k, self._nearest_bits)
            nodes[place] = replace(nodes[place], op=port, args=())
        inputs = (*graph.inputs, *[self._nearest_bits] * len(places))
        rest = replace(target, rams=max(0, target.rams - rams))
        self.inner = inner = make_inner(replace(graph, inputs=inputs, nodes=tuple(nodes)), rest)

        # The features settle, each example is read, and the last one goes through the lanes.
        self._settling = self._features.latency + 2
        scan = self._settling + length + (self._lanes - 1).bit_length() + 4
        self.lead, self.latency, self.probes = scan + inner.lead, inner.latency, inner.probes
        self.steady, self.backlog, self.pacing = inner.steady, inner.backlog, inner.pacing
        self.interval = max(inner.interval, self.lead + 1)
        features_cells = self._features.estimate.cells - 2 * sum(self._widths)
        cells = (
            features_cells + (sum(self._widths) - sum(self._slots)) * 0.9
            + 5 * sum(self._slots) + 3 * self._lanes
            + (len(places) + 2) * self._nearest_bits + 2 * length.bit_length() + 30
        )  # fmt: skip
        self.estimate = inner.estimate + Resources(round(cells), rams)

    @property
    def mean_interval(self) -> int:
        return max(self.inner.mean_interval, self.lead + 1)

    def elaborate(self, platform: object) -> Module:
        # The inner core is not a submodule, so that its named signals stay at the top.
        m, inner = self.inner.elaborate(platform), self.inner
        done = Signal(name="searched")
        taken = done & inner.samples.ready
        settled = Signal(self._settling, name="settled")
        m.d.sync += settled.eq(Mux(taken, 0, Cat(self.samples.valid, settled)))
        distance, complete = self._distances(m, settled[-1])

        best = Signal(self._nearest_bits, name="nearest", reset_less=True)
        number = Signal(self._number_bits, name="example")
        opens = Signal(name="class_opens", init=1)
        last = number == len(self._examples) - 1
        with m.If(complete):
            m.d.sync += number.eq(Mux(last, 0, number + 1))
            m.d.sync += opens.eq(number.matches(*(end - 1 for end in self._ends)))
            with m.If(opens | (distance < best[self._number_bits :])):
                m.d.sync += best.eq(Cat(number, distance))
        m.d.sync += done.eq(complete & last | done & ~taken)
        nearest: list[Value] = [best]
        for k in range(1, len(self._ends)):
            nearest.insert(0, register(m, nearest[0], f"nearest{k}", complete & opens))

        m.d.comb += [
            inner.samples.payload.eq(Cat(self.samples.payload[: sum(self.input_widths)], *nearest)),
            inner.samples.valid.eq(done),
            self.samples.ready.eq(taken),
            self.results.payload.eq(inner.results.payload),
            self.results.valid.eq(inner.results.valid),
            inner.results.ready.eq(self.results.ready),
        ]
        if self.framed:
            m.d.comb += inner.last.eq(self.last)
        if self.tunables:
            wiring.connect(m, wiring.flipped(self.tuning), inner.tuning)
        return m

    def _distances(self, m: Module, settled: Value) -> tuple[Value, Value]:
        """The distance to one example after another, and when each is complete."""
        m.submodules.features = features = self._features
        m.d.comb += [
            features.samples.payload.eq(self.samples.payload),
            features.samples.valid.eq(1),
            features.results.ready.eq(1),
        ]
        fields = zip(positions(self._widths), self._widths, strict=True)
        values = [features.results.payload[lsb : lsb + width] for lsb, width in fields]

        length = len(self._examples) * self._steps
        address, step = (
            Signal(range(length), name="address"),
            Signal(range(self._steps), name="step"),
        )
        read_all = Signal(name="read_all")
        reads, closes = settled & ~read_all, step == self._steps - 1
        m.d.sync += [
            address.eq(Mux(reads, address + 1, 0)),
            step.eq(Mux(reads & ~closes, step + 1, 0)),
            read_all.eq(settled & (read_all | (address == length - 1))),
        ]
        word = read_only(m, "examples", self._words(), sum(self._slots), self.target, address)
        gaps = []
        for lane, start in enumerate(positions(self._slots)):
            lane_values = values[lane :: self._lanes]
            value = lane_values[0]
            if self._steps > 1:
                value = register(
                    m,
                    pick(step, [*lane_values, *[0] * (self._steps - len(lane_values))]),
                    f"feature{lane}",
                )
            gap = register(m, value - word[start : start + self._slots[lane]], f"gap{lane}")
            gaps.append(register(m, abs(gap)[: self._slots[lane]], f"size{lane}"))

        complete = reads & closes
        for stage in range(4 + (self._lanes - 1).bit_length()):
            flows = Signal(name=f"complete{stage}")
            m.d.sync += flows.eq(complete)
            complete = flows
        total = Signal(self._nearest_bits - self._number_bits, name="distance", reset_less=True)
        part = tree_sum(m, gaps, len(total), "gaps")
        if self._steps == 1:
            m.d.sync += total.eq(part)
            return total, complete
        goes_on = step != 0
        for stage in range(3 + (self._lanes - 1).bit_length()):
            goes_on = register(m, goes_on, f"goes_on{stage}")
        m.d.sync += total.eq((total & goes_on.replicate(len(total))) + part)
        return total, complete

    def _words(self) -> list[int]:
        starts = positions(self._slots)
        words = [
            sum(v << start for v, start in zip(example[k : k + self._lanes], starts, strict=False))
            for example in self._examples
            for k in range(0, len(example), self._lanes)
        ]
        return words + [0] * (self._depth - len(words))
