"""The ordinary neuron, whether trained or imported, and its activation functions."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field as Check

from lnn_hw.graph import ops
from lnn_hw.model.tracer import Amount, Entries, Integer, Tracer


@dataclass(frozen=True)
class Saturation:
    """The function that holds an integer within `least .. most`. A ReLU is one."""

    least: Integer
    most: Integer

    def at(self, g: Tracer, x: int) -> int:
        return g.add(ops.Clamp(self.least, max(self.least, self.most)), x)


@dataclass(frozen=True)
class Knots:
    """A function of an integer: straight lines between `values`, `2**spacing` apart.

    The first value is at `first`, and the function is flat beyond its ends. With a `spacing` of 0
    it is a plain table.
    """

    first: Integer
    spacing: Annotated[int, Check(ge=0, le=32)]
    values: Entries

    @classmethod
    def of(cls, function: Callable[[NDArray], NDArray], bits: int, span: int = 1) -> "Knots":
        """The knots of a function of signed integers of so many bits, rounded at each knot.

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
        if not self.spacing:
            index = g.add(ops.Clamp(self.first, self.first + len(values) - 1), x)
            return g.add(ops.Table(self.first, values), index)
        x = g.add(ops.Clamp(0, (len(values) - 1) * gap), g.dot([(x, 1)], -self.first))
        index = g.add(ops.Shift(self.spacing), x)
        base = g.add(ops.Table(0, values), index)
        along = g.add(ops.Dot((1, -gap)), x, index, within=ops.Range(0, gap - 1))
        rise = g.add(ops.Table(0, (*(b - a for a, b in pairwise(values)), 0)), index)
        part = g.dot([(g.add(ops.Multiply(), rise, along), 1)], gap // 2)
        within = ops.Range(min(values), max(values))
        return g.add(ops.Dot((1, 1)), base, g.add(ops.Shift(self.spacing), part), within=within)


@dataclass(frozen=True)
class Neuron:
    """An ordinary neuron: the `activation` of `(weights . signals + bias) >> shift`."""

    name: str
    weights: dict[str, Integer]
    bias: Integer
    shift: Amount
    activation: Knots | Saturation
    kind: Literal["neuron"] = "neuron"

    def forward(self, g: Tracer) -> int:
        return self.activation.at(g, g.scaled_sum(self.weights, self.bias, self.shift))
