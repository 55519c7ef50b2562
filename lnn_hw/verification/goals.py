"""Coverage goals: each rule, interlock, label and comparison should decide some result.

A signal decides a result if holding it at another value changes that result. So a goal is a
stuck-at fault, and a stream that shows the fault is called its witness.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Builder, Graph
from lnn_hw.graph.state import Update
from lnn_hw.model.network import Model, trace
from lnn_hw.model.origin import origin_of
from lnn_hw.model.units.fuzzy import Number
from lnn_hw.rules.elements import Bound
from lnn_hw.rules.printer import Printer
from lnn_hw.verification.subject import Streams, Subject


@dataclass(frozen=True)
class CoverageGoal:
    """A stuck-at fault that some test vector should show.

    The node at `place` is stuck at `value`. For a `label`, the node is instead kept from taking
    that value.

    A goal with a `title` is one of the user's rules or labels. It is reported, and concerns one
    `output`. The readers named in `spared` still see the true value, as do other rules that share a
    rule's condition.
    """

    place: int
    value: int
    title: str = ""
    output: int | None = None
    label: bool = False
    spared: frozenset[str] = frozenset()
    interlock: bool = False


def goals(subject: Subject) -> tuple[list[CoverageGoal], list[str]]:
    """Returns the goals, the user's first, and the text of each rule that the model ignores."""
    model, graph = subject.ports.model, subject.graph
    truths, theory = trace(model.inputs, model.units).truths, origin_of(model)
    numbers, printer = {field.name: k for k, field in enumerate(model.outputs)}, Printer(theory)
    defined, limits = frozenset({*theory.signals, *theory.quantities}), _limits(model)
    # A belief in a group of labels reaches each of them through a signal of its own.
    shares = defaultdict(list)
    for condition in (rule.condition for rule in theory.rules if rule.condition):
        shares[printer.believed(condition)].append(condition.name)
    all_goals, unused, live = [], [], graph.cone(graph.roots())
    interlocks = set(theory.interlocks)
    for rule, text in printer.rules():
        # A rule for the hidden bit has no output of its own. It decides which results are sent.
        title, output, spared = " ".join(text.split()), numbers.get(rule.output), defined
        if test := rule.condition and printer.believed(rule.condition):
            if test.name not in truths or graph.names[test.name] not in live:
                unused.append(title)
                continue
            name, value = test.name, truths[test.name].true if test.negated else 0
            if test != rule.condition:
                spared -= theory.cone(shares[test]) - theory.cone([name])
        elif isinstance(rule, Bound) and limits[rule.output, rule.op]:
            name = limits[rule.output, rule.op].pop(0)
            value = model.outputs[numbers[rule.output]].top if rule.op == "<=" else 0
        else:
            continue
        place, interlock = graph.names[name], rule in interlocks
        all_goals.append(
            CoverageGoal(place, value, title, output, spared=spared, interlock=interlock)
        )
    for k, field in enumerate(model.outputs):
        for code, label in enumerate(field.labels):
            all_goals.append(
                CoverageGoal(graph.outputs[k], code, f"{field.name} is {label}", k, label=True)
            )
    named = {graph.names[name] for name in truths}
    for place in sorted(_driven(graph) & live):
        node = graph.nodes[place]
        if place in named or isinstance(node.op, ops.Compare):
            all_goals += [CoverageGoal(place, end) for end in node.range if node.range.width]
    return all_goals, unused


def redundant_interlocks(
    subject: Subject, unreachable: Sequence[str], batches: Sequence[Streams]
) -> set[str]:
    """Returns the titles of the `unreachable` interlocks that apply somewhere in the `batches`.

    Such an interlock never changes a result although its condition can hold, so the rest of the
    model must already give the same result there.
    """

    def applies(goal: CoverageGoal) -> bool:
        condition = replace(subject.graph, outputs=(goal.place,), due=None)
        return any((subject.run(condition, streams)[1] != goal.value).any() for streams in batches)

    if not unreachable:
        return set()
    interlocks = (goal for goal in goals(subject)[0] if goal.interlock)
    return {goal.title for goal in interlocks if goal.title in unreachable and applies(goal)}


def _limits(model: Model) -> dict[tuple[str, str], list[str]]:
    """Returns the signals that always bound a numeric output, by its name and the operator."""
    limits: dict[tuple[str, str], list[str]] = defaultdict(list)
    for unit in model.units:
        for override in unit.overrides if isinstance(unit, Number) else ():
            if override.op != "is" and not override.when:
                limits[unit.name, override.op].append(override.value)
    return limits


def _driven(graph: Graph) -> set[int]:
    """Returns the nodes that depend on the samples' values, and do not just count samples."""
    driven = set(graph.updates)
    for place, node in enumerate(graph.nodes):
        if isinstance(node.op, ops.Input) or driven.intersection(node.args):
            driven.add(place)
    return driven


def faulty(graph: Graph, faults: Sequence[CoverageGoal]) -> Graph:
    """Returns the graph with one more input, which selects one of the `faults`, from 1."""
    g = Builder((*graph.inputs, len(faults).bit_length()))
    chosen = g.add(ops.Input(len(graph.inputs), g.inputs[-1]))
    at = defaultdict(list)
    for number, goal in enumerate(faults, 1):
        at[goal.place].append((number, goal))
    moved: list[int] = []
    built: dict[tuple[int, int], int] = {}

    def equals(x: int, value: int) -> int:
        steps = [(g.add(ops.Compare(value + k), x), 1 - 2 * k) for k in (0, 1)]
        return g.add(ops.Clamp(0, 1), g.dot(steps))

    def read(place: int, reader: str) -> int:
        x = moved[place]
        for number, goal in at.get(place, ()):
            # A unit's parts are named after it, with a dot and a number.
            if goal.spared & {reader, reader.rpartition(".")[0]} or (goal.label and reader):
                continue
            if (x, number) not in built:
                stuck = g.const(goal.value)
                if goal.label:
                    stuck = g.dot([(x, 1), (equals(x, goal.value), 1)])
                built[x, number] = g.add(ops.Select(), equals(chosen, number), stuck, x)
            x = built[x, number]
        return x

    for node in graph.nodes:
        args = [read(arg, node.origin or ".") for arg in node.args]
        if isinstance(node.op, Update):
            args[0] = moved[node.args[0]]
        # A proven bound holds only while the operands keep to theirs.
        same_ranges = all(
            g.range(a) == graph.nodes[b].range for a, b in zip(args, node.args, strict=True)
        )
        g.origin = node.origin
        moved.append(g.add(node.op, *args, within=node.range if same_ranges else None))
    due = None if graph.due is None else moved[graph.due]
    outputs = [read(place, "") for place in graph.outputs]
    return replace(g.finish(outputs, due=due), framed=graph.framed)
