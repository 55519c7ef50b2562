"""The units of imported models: activations, strides and decision trees."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field as Check

from lnn_hw.graph import ops, windows
from lnn_hw.graph.state import Count
from lnn_hw.model.tracer import Amount, Entries, Integer, Tracer
from lnn_hw.model.truth import Truth
from lnn_hw.rules.limits import MAX_WINDOW


@dataclass(frozen=True)
class Clipped:
    """`(weights . signals + bias) >> shift`, held within `least .. most`: a ReLU, for one."""

    name: str
    weights: dict[str, Integer]
    bias: Integer
    shift: Amount
    least: Integer
    most: Integer
    kind: Literal["clipped"] = "clipped"

    def forward(self, g: Tracer) -> int:
        total = g.scaled_sum(self.weights, self.bias, self.shift)
        return g.add(ops.Clamp(self.least, max(self.least, self.most)), total)


@dataclass(frozen=True)
class Knots:
    """A smooth function of an integer: straight lines between `values`, `2**spacing` apart.

    The first is at `first`. Beyond its ends it is flat.
    """

    first: Integer
    spacing: Annotated[int, Check(ge=0, le=32)]
    values: Entries

    @classmethod
    def of(cls, function: Callable[[NDArray], NDArray], bits: int, span: int = 1) -> "Knots":
        """For a function of signed integers of so many bits, which is rounded at the knots.

        The knots reach `span` times as far as those integers do.
        """
        # A sigmoid is within one part in 20,000 of 256 lines, and in 80,000 of 512.
        spacing = 0 if bits <= 9 else bits - 8 if bits < 15 else bits - 9
        places = np.arange(-(span << bits - 1), (span << bits - 1) + 1, 1 << spacing)
        values = function(places).round().astype(int)
        first, last = np.flatnonzero(np.diff(values))[[0, -1]] if np.ptp(values) else (0, -1)
        return cls(int(places[first]), spacing, tuple(values[first : last + 2].tolist()))

    def at(self, g: Tracer, x: int) -> int:
        gap, values = 1 << self.spacing, self.values
        x = g.add(ops.Clamp(0, (len(values) - 1) * gap), g.dot([(x, 1)], -self.first))
        index = g.add(ops.Shift(self.spacing), x)
        base = g.add(ops.Table(0, values), index)
        if not self.spacing:
            return base
        along = g.add(ops.Dot((1, -gap)), x, index, within=ops.Range(0, gap - 1))
        rise = g.add(ops.Table(0, (*(b - a for a, b in pairwise(values)), 0)), index)
        part = g.dot([(g.add(ops.Multiply(), rise, along), 1)], gap // 2)
        within = ops.Range(min(values), max(values))
        return g.add(ops.Dot((1, 1)), base, g.add(ops.Shift(self.spacing), part), within=within)


@dataclass(frozen=True)
class Activation:
    """A smooth `function` of `(weights . signals + bias) >> shift`."""

    name: str
    weights: dict[str, Integer]
    bias: Integer
    shift: Amount
    function: Knots
    kind: Literal["activation"] = "activation"

    def forward(self, g: Tracer) -> int:
        return self.function.at(g, g.scaled_sum(self.weights, self.bias, self.shift))


@dataclass(frozen=True)
class Tick:
    """True where the number of a stream's sample, modulo `period`, is `phase`."""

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


@dataclass(frozen=True)
class Strided:
    """A signal `length` ticks ago, or its sum, least or greatest over that many.

    The ticks are the samples on which the crisp signal `when` is true, or else all samples.
    """

    name: str
    op: Literal["ago", "sum", "min", "max"]
    source: str
    length: Annotated[int, Check(ge=1, le=MAX_WINDOW)]
    when: str | None = None
    kind: Literal["strided"] = "strided"

    def forward(self, g: Tracer) -> int:
        x, when = g.names[self.source], crisp(g, self.when) if self.when else None
        if self.op == "ago":
            return windows.ago(g, x, self.length, when)
        if self.op == "sum":
            return windows.window_sum(g, x, self.length, when)
        return windows.window_extreme(g, x, self.length, self.op == "max", when)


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
    """`entries[source]`. Beyond its ends the table holds its first and last entries."""

    name: str
    source: str
    entries: Entries
    kind: Literal["lookup"] = "lookup"

    def forward(self, g: Tracer) -> int:
        index = g.add(ops.Clamp(0, len(self.entries) - 1), g.names[self.source])
        return g.add(ops.Table(0, self.entries), index)
