"""The units of imported models: the ticks of strides, decision trees and lookups."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.graph.state import Count
from lnn_hw.model.tracer import Entries, Integer, Tracer
from lnn_hw.model.truth import Truth
from lnn_hw.rules.limits import MAX_WINDOW


@dataclass(frozen=True)
class Tick:
    """A bit that is 1 where the number of a stream's sample, modulo `period`, is `phase`."""

    name: str
    period: Annotated[int, Check(ge=2, le=4 * MAX_WINDOW)]
    phase: Integer
    kind: Literal["tick"] = "tick"

    def forward(self, g: Tracer) -> Truth:
        if self.phase == self.period - 1:
            return Truth(g.tick(self.period), 1)
        count = g.add(Count(self.period))
        reached, passed = (g.add(ops.Compare(self.phase + k), count) for k in (0, 1))
        return Truth(g.add(ops.Dot((1, -1)), reached, passed, within=ops.Range(0, 1)), 1)


def crisp(g: Tracer, name: str) -> int:
    if g.truths[name].bits > 1:
        raise ValueError(f"{name!r} is not crisp")
    return g.names[name]


@dataclass(frozen=True)
class Tree:
    """The value of the leaf that a decision tree reaches.

    The nodes are numbered from the `leaves` on through the `splits`, and the last is the root. A
    split is a crisp condition, the earlier node where it is false, and the one where it is true.
    """

    name: str
    leaves: Entries
    splits: tuple[tuple[str, int, int], ...]
    kind: Literal["tree"] = "tree"

    def forward(self, g: Tracer) -> int:
        constants = {leaf: g.const(leaf) for leaf in dict.fromkeys(self.leaves)}
        nodes = [constants[leaf] for leaf in self.leaves]
        for condition, no, yes in self.splits:
            if not 0 <= min(no, yes) <= max(no, yes) < len(nodes):
                raise ValueError(f"{self.name!r} is not a tree")
            nodes.append(g.add(ops.Select(), crisp(g, condition), nodes[yes], nodes[no]))
        return nodes[-1]


@dataclass(frozen=True)
class Lookup:
    """The table entry `entries[source]`. Beyond its ends the table holds its first and last."""

    name: str
    source: str
    entries: Entries
    kind: Literal["lookup"] = "lookup"

    def forward(self, g: Tracer) -> int:
        index = g.add(ops.Clamp(0, len(self.entries) - 1), g.names[self.source])
        return g.add(ops.Table(0, self.entries), index)
