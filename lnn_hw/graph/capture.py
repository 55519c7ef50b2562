"""Splits a stream's graph in two: a front for every sample, and a back for every event."""

from dataclasses import dataclass, replace

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph, tick_period
from lnn_hw.graph.ops import Range
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.state import Delay, Register, Stateful, Update
from lnn_hw.graph.tapes import Scan, Tape


@dataclass(frozen=True)
class Track:
    """A captured tape, and the numbers of the front's outputs that give its value and its age.

    Its scans reach back over `history` samples.
    """

    tape: Tape
    value: int
    age: int
    history: int


@dataclass(frozen=True)
class Capture:
    """A graph in two parts: a front that runs on every sample, and a back that runs on events.

    The `front` has a result on every sample, and its output 0 is the trigger. The `back` takes one
    sample for each trigger. Its inputs are the front's outputs of the numbers in `held`, and it
    scans the `tracks` as they were then.
    """

    front: Graph
    back: Graph
    held: tuple[int, ...]
    tracks: tuple[Track, ...]


def split(graph: Graph) -> Capture | None:
    """Splits an optimised graph. Returns None if it needs a scan to tell when its events come.

    The front is the trigger and all state that moves between events, with what they depend on.
    """
    assert graph.event is not None and graph.due is not None and not graph.framed
    rates, nodes = NodeRates(graph), graph.nodes
    front = graph.cone([graph.event, *(p for p in range(len(nodes)) if _is_fast(rates, p))])
    if any(isinstance(nodes[place].op, Scan) for place in front):
        return None
    back = [place for place in range(len(nodes)) if place not in front]
    read = {x for place in back for x in nodes[place].args} | {*graph.outputs, graph.due}
    held = [p for p in sorted(read & front) if p != graph.event and nodes[p].range.width]

    g, moved, tapes = _front(graph, sorted(front))
    numbers: dict[tuple[int, int], int] = {}
    outputs: list[int] = []

    def output(place: int, least: int = 0) -> int:
        """The number of the output that gives a node of the graph, less its `least` value."""
        if (key := (moved[place], least)) not in numbers:
            numbers[key] = len(outputs)
            outputs.append(g.dot([(moved[place], 1)], -least))
        return numbers[key]

    output(graph.event)
    tracks = []
    for place, tape in tapes.items():
        source, *when = nodes[place].args
        step = tick_period(nodes, when[0]) if when else 1
        original = _tape_at(graph, place)
        value, history = output(source, original.bounds.lo), (original.samples + len(when)) * step
        tracks.append(Track(tape, value, output(place), history))
    ranges = {place: g.range(moved[place]) for place in held}
    captured = {_tape_at(graph, place): tape for place, tape in tapes.items()}
    return Capture(
        held=tuple(output(place, bounds.lo) for place, bounds in ranges.items()),
        front=optimise(g.finish(outputs)),
        back=optimise(_back(graph, back, ranges, captured)),
        tracks=tuple(tracks),
    )


def _is_fast(rates: NodeRates, place: int) -> bool:
    """Whether a node is an input, or state that can change between events."""
    node = rates.graph.nodes[place]
    match node.op:
        case Register():
            return bool(node.op.tunable)
        case Update() | Delay():
            ticks = rates.ticks(node.op.when(node.args))
            return not rates.covers(rates.ticks(rates.graph.event), ticks)
        case Scan():
            return False
    return isinstance(node.op, Stateful | ops.Input)


def _tape_at(graph: Graph, place: int) -> Tape:
    tape = graph.nodes[place].op
    assert isinstance(tape, Tape)
    return tape


def _front(graph: Graph, places: list[int]) -> tuple[Builder, dict[int, int], dict[int, Tape]]:
    """Copies some nodes, with a counter for each tape. Returns their places and captured tapes.

    A captured tape's length is a power of two, and its values start at 0.
    """
    g, moved, tapes = Builder(graph.inputs), dict[int, int](), dict[int, Tape]()
    ages: dict[tuple[int, ...], int] = {}
    for place in places:
        node = graph.nodes[place]
        g.origin, args = node.origin, [moved[x] for x in node.args]
        if not isinstance(node.op, Tape):
            moved[place] = g.add(node.op, *args, within=node.range)
            continue
        length, (lo, hi) = 1 << (node.op.samples - 1).bit_length(), node.op.bounds
        tapes[place] = Tape(length, Range(0, hi - lo), node.op.number, captured=True)
        if (key := (length, *args[1:])) not in ages:
            ages[key] = age = g.register(ages_range := tapes[place].range())
            wraps, older = g.add(ops.Compare(ages_range.hi), age), g.dot([(age, 1)], 1)
            following = g.add(ops.Select(), wraps, g.const(length), older, within=ages_range)
            g.update(age, following, *args[1:])
        moved[place] = ages[key]
    g.names = {name: moved[place] for name, place in graph.names.items() if place in moved}
    return g, moved, tapes


def _back(
    graph: Graph, places: list[int], held: dict[int, Range], captured: dict[Tape, Tape]
) -> Graph:
    """The graph of some nodes for the samples that trigger, with the `held` nodes as its inputs."""
    g = Builder([bounds.width for bounds in held.values()] or [1])
    moved = {p: g.const(n.range.lo) for p, n in enumerate(graph.nodes) if not n.range.width}
    assert graph.event is not None and graph.due is not None
    moved[graph.event] = g.const(1)
    for index, (place, bounds) in enumerate(held.items()):
        g.origin = graph.nodes[place].origin
        code = g.add(ops.Input(index, bounds.width))
        moved[place] = g.add(ops.Dot((1,), bounds.lo), code, within=bounds)
    for place in places:
        node = graph.nodes[place]
        g.origin, op = node.origin, node.op
        if isinstance(op, Scan):
            offset = 0 if op.gap else op.tape.bounds.lo
            op = replace(op, tape=captured[op.tape], bias=op.bias + offset)
        moved[place] = g.add(op, *(moved[x] for x in node.args), within=node.range)
    return g.finish([moved[place] for place in graph.outputs], moved[graph.due])
