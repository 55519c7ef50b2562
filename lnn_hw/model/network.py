"""The integer network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from lnn_hw.graph import ops
from lnn_hw.graph.graph import Graph, Pacing
from lnn_hw.graph.state import Last, Stateful
from lnn_hw.model.summary import Summary
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.truth import Truth, holds, t_conorm, t_norm
from lnn_hw.model.units.basic import Unit
from lnn_hw.model.units.events import Paced, Restart
from lnn_hw.model.units.memory import LastSample, Tripped
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import unused
from lnn_hw.rules.theory import FORMAT


@dataclass(frozen=True)
class Model:
    """An integer network: its ports, its units, and the rules that it was made from.

    Units read inputs and earlier units by name. Each output is the unit of the same name.
    `written` is the user's rule file, and `learned` the rule file that training made of it.
    A result is due on `every` so many samples, or where the truth value `due` holds. The column
    `recording` tells streams apart, and there are `rate` samples in a second. A recording may have
    the `longest` number of samples, unless that is 0.

    Where the unit `send_when` is 0, a result is computed but withheld, unless the truth value
    `urgent` says that an interlock tripped. A result comes `event_delay` samples after its event.
    Events or clips come at most at the `event_rate`, and `pacing` tells a core what time it has.

    The `summaries` tell how much each feature counted for each output in training.

    `format` is that of the release that trained it, and tells how its rules are to be read. A model
    of an earlier format keeps its file's text in `original`, since a board knows it by the hash of
    that text.
    """

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    units: tuple[Unit, ...]
    written: str = ""
    learned: str = ""
    every: int = 1
    recording: str = ""
    rate: Fraction | None = None
    due: str = ""
    longest: int = 0
    format: int = FORMAT
    send_when: str = ""
    urgent: str = ""
    event_delay: int | None = None
    event_rate: Fraction | None = None
    pacing: Pacing | None = None
    summaries: tuple[Summary, ...] = ()
    original: str = field(default="", init=False, compare=False, repr=False)

    @property
    def timed(self) -> bool:
        """Whether the order of rows matters."""
        if self.every > 1 or self.due or self.recording or self.rate:
            return True
        state = (node.op for node in self.graph.nodes if isinstance(node.op, Stateful))
        return any(f.ahead for f in self.outputs) or any(
            op not in self.graph.tunables for op in state
        )

    @cached_property
    def graph(self) -> Graph:
        """The forward pass as it is defined, before any optimisation."""
        g = trace(self.inputs, self.units)
        return self.closed(g, [g.names[output.name] for output in self.outputs])

    @cached_property
    def with_ends(self) -> "Model":
        """The model for streams whose ends are known, where a trip that waits is a result too."""
        if not any(isinstance(unit, Tripped | Paced) for unit in self.units) or self.graph.framed:
            return self
        end = LastSample(unused("the end of the stream", self.graph.names))
        return replace(self, units=(*self.units, end))

    def closed(self, g: Tracer, outputs: Iterable[int]) -> Graph:
        """Finishes a trace of the units, whose results are then due where the model's are.

        A trace that stops short of the unit `send_when` withholds nothing.
        """
        trigger = due = g.ticks(self.due or self.every)
        if trigger is None:
            g.close(None)
            return g.finish(outputs)
        wanted = None
        if self.send_when in g.names:
            wanted = g.add(ops.Compare(1), g.names[self.send_when])
            if self.urgent:
                wanted = g.extreme([wanted, g.crisp(self.urgent)], largest=True)
            due = g.both(trigger, wanted)
        g.close(trigger, due)
        if g.trips and any(node.op == Last() for node in g.nodes):
            tripped = t_conorm(g, [Truth(holds(g, trip), 1) for trip in g.trips])
            owed = t_norm(g, [Truth(g.add(Last()), 1), tripped]).node
            trigger = due = g.extreme([trigger, owed], largest=True)
            if wanted is not None:
                due = g.both(trigger, g.extreme([wanted, owed], largest=True))
        return g.finish(outputs, due, None if wanted is None else trigger, self.pacing)


def trace(inputs: Sequence[Field], units: Sequence[Unit], has_clips: bool = False) -> Tracer:
    """Writes inputs and units onto a graph. `has_clips` says that a `Restart` will follow."""
    has_clips = has_clips or any(isinstance(unit, Restart) for unit in units)
    g = Tracer([port.width for port in inputs], has_clips)
    for index, port in enumerate(inputs):
        g.origin = port.name
        # A port can carry codes above the declared range. They read as its top.
        code = g.add(ops.Clamp(0, port.top), g.add(ops.Input(index, port.width)))
        g.define(port.name, Truth(code, 1) if port.kind == "bit" else code)
    for unit in units:
        extend(g, unit)
    return g


def extend(g: Tracer, unit: Unit) -> None:
    g.origin = unit.name
    g.define(unit.name, unit.forward(g))
