"""The units that find events, time them, take or lose them, and end a clip."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Range
from lnn_hw.graph.state import BIT
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.truth import Truth, complement, holds
from lnn_hw.model.units.memory import Duration
from lnn_hw.rules.fields import Field
from lnn_hw.rules.limits import MAX_FIELDS, MAX_QUEUE
from lnn_hw.rules.reserved import LOST

MOST_LOST = 255
LOST_FIELD = Field(LOST, LOST, "number", high=Fraction(MOST_LOST), grid="step", position=MAX_FIELDS)


@dataclass(frozen=True)
class Onset:
    """A bit that is 1 where a literal is over one half, and was not on the sample before."""

    name: str
    source: str
    negated: bool = False
    kind: Literal["onset"] = "onset"

    def forward(self, g: Tracer) -> Truth:
        now, is_armed = holds(g, g.literal(self.source, self.negated)), g.register(BIT, 1)
        g.update(is_armed, complement(g, Truth(now, 1)).node)
        return Truth(g.both(now, is_armed), 1)


@dataclass(frozen=True)
class Repeated:
    """A bit that is 1 on each sample on which `source` holds, except the first."""

    name: str
    source: str
    kind: Literal["repeated"] = "repeated"

    def forward(self, g: Tracer) -> Truth:
        now, seen = g.crisp(self.source), g.register(BIT)
        g.update(seen, g.const(1), now)
        return Truth(g.both(now, seen), 1)


@dataclass(frozen=True)
class Interval:
    """The number of samples between the last two on which `source` held.

    It starts at `most`, and saturates there.
    """

    name: str
    source: str
    most: Duration
    kind: Literal["interval"] = "interval"

    def forward(self, g: Tracer) -> int:
        now, bounds = g.crisp(self.source), Range(1, self.most)
        age, latest = g.register(bounds, self.most), g.register(bounds, self.most)
        g.update(age, g.add(ops.Select(), now, g.const(1), g.dot([(age, 1)], 1)))
        return g.update(latest, age, now)


@dataclass(frozen=True)
class Admitted:
    """A token bucket, whose bit is 1 on the events of `source` that are taken.

    Each event that is taken adds `spacing` samples of work to a backlog, and each sample takes one
    away. An event is lost if it would have to wait for more than `queue` events' work.
    """

    name: str
    source: str
    spacing: Duration
    queue: Annotated[int, Check(ge=0, le=MAX_QUEUE)]
    kind: Literal["admitted"] = "admitted"

    def forward(self, g: Tracer) -> Truth:
        patience = self.queue * self.spacing
        # It holds the work that is left on the next sample, so no sum lies before the comparison.
        backlog = g.register(Range(0, max(patience + self.spacing - 1, 1)))
        has_room = complement(g, Truth(g.add(ops.Compare(patience + 1), backlog), 1))
        taken = g.both(holds(g, g.truths[self.source]), has_room.node)
        g.update(backlog, g.dot([(backlog, 1), (taken, self.spacing)], -1))
        return Truth(taken, 1)


@dataclass(frozen=True)
class Paced:
    """A bit that is 1 where a trip of `source` has its result: at once, but `spacing` apart.

    A trip that comes sooner waits. Where a stream is known to end first, its result is due there.
    """

    name: str
    source: str
    spacing: Duration
    kind: Literal["paced"] = "paced"

    def forward(self, g: Tracer) -> Truth:
        waits, pause = g.register(BIT), g.register(Range(0, max(self.spacing - 1, 1)))
        wanted = g.extreme([waits, g.crisp(self.source)], largest=True)
        is_busy = Truth(g.add(ops.Compare(1), pause), 1)
        served = g.both(wanted, complement(g, is_busy).node)
        g.update(pause, g.dot([(pause, 1), (served, self.spacing)], -1))
        g.trips.append(Truth(g.update(waits, g.both(wanted, is_busy.node)), 1))
        return Truth(served, 1)


@dataclass(frozen=True)
class Waiting:
    """A bit that is 1 if `source` held on an earlier sample, and has not been `served` since."""

    name: str
    source: str
    served: str
    kind: Literal["waiting"] = "waiting"

    def forward(self, g: Tracer) -> Truth:
        waits = g.register(BIT)
        wanted = g.extreme([waits, g.crisp(self.source)], largest=True)
        g.update(waits, g.add(ops.Select(), g.crisp(self.served), g.const(0), wanted))
        return Truth(waits, 1)


@dataclass(frozen=True)
class Lost:
    """A count of the events that were `offered` but not `taken` since the last result sent.

    One counter runs from `trigger` to trigger. Where results may be withheld, a second `carries`
    its count past them, so that nothing which runs on every sample waits for the classifier.
    """

    name: str
    offered: str
    taken: str
    trigger: str
    carries: bool = False
    kind: Literal["lost"] = "lost"

    def forward(self, g: Tracer) -> int:
        offered, taken, trigger = (g.crisp(k) for k in (self.offered, self.taken, self.trigger))
        bounds, zero = Range(0, MOST_LOST), g.const(0)
        counter = g.register(bounds)
        missed = g.add(ops.Select(), taken, zero, offered)
        lately = g.add(ops.Clamp(*bounds), g.dot([(counter, 1), (missed, 1)]))
        g.update(counter, g.add(ops.Select(), trigger, zero, lately))
        if not self.carries:
            return lately
        carried = g.register(bounds)
        total = g.add(ops.Clamp(*bounds), g.dot([(carried, 1), (lately, 1)]))
        g.at_triggers(carried, lambda: g.add(ops.Select(), g.sent, zero, total))
        return total


@dataclass(frozen=True)
class Restart:
    """The end of a clip. After a sample on which a literal holds, `Tracer.afresh` restarts."""

    name: str
    source: str
    negated: bool = False
    kind: Literal["restart"] = "restart"

    def forward(self, g: Tracer) -> Truth:
        ends = holds(g, g.literal(self.source, self.negated))
        g.end_clips(ends)
        return Truth(ends, 1)
