"""What the dense side reads: readings, quantities and truth signals, each on a common scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.network import trace
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import Between, Unit
from lnn_hw.nn.signals import read_traced
from lnn_hw.rules.elements import Is, Quantity
from lnn_hw.rules.reserved import verdict
from lnn_hw.rules.structure import depths, gates_of, labelled, unused
from lnn_hw.rules.theory import Theory


@dataclass(frozen=True)
class Column:
    """One input of a dense network: the integer signal `name`, read as `(code - centre) * unit`.

    `meaning` is the number or the label that it is in a rule file, and None for a truth signal of
    the theory. `depth` is the layer of L-neurons that it comes from.
    """

    name: str
    centre: float = 0.0
    unit: float = 1.0
    meaning: Quantity | Is | None = None
    depth: int = 0


@dataclass(frozen=True)
class Columns:
    """All the inputs of a dense network, with the `units` that compute them.

    The first `plain` of the `items` are inputs and quantities, and the rest are the theory's truth
    signals.
    """

    theory: Theory
    units: tuple[Unit, ...]
    items: tuple[Column, ...]
    plain: int

    @cached_property
    def tracer(self) -> Tracer:
        return trace(self.theory.inputs, self.units)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.items]

    def codes(self, rows: Rows) -> NDArray[np.int64]:
        return read_traced(self.tracer, self.names, rows)

    def scale(self, codes: NDArray) -> torch.Tensor:
        centred = codes - np.array([column.centre for column in self.items])
        return torch.from_numpy(centred * [column.unit for column in self.items]).float()

    def verdicts(self) -> list[int]:
        """The column of each label's verdict, output by output."""
        outputs = labelled(self.theory)
        return [self.names.index(verdict(o, label)) for o in outputs for label in o.labels]


def columns_of(theory: Theory, rows: Rows) -> Columns:
    """Every input, named quantity and truth signal. Numbers are standardised on `rows`."""
    knowledge = compile_knowledge(theory)
    units, g = list(knowledge.units), knowledge.tracer
    taken = {*g.names, *(output.name for output in theory.outputs)}
    numbers = [f.name for f in theory.inputs if f.kind == "number" and f.top]
    numbers += theory.quantities
    names = [knowledge.quantities[number].name for number in numbers]
    codes = read_traced(g, names, rows)
    items = [_standard(*column) for column in zip(names, numbers, codes.T, strict=True)]
    for field in theory.inputs:
        if field.kind == "bit":
            items.append(Column(field.name, meaning=Is(field.name, "1")))
        elif field.kind == "labels":
            for code, label in enumerate(field.labels):
                name = unused(f"{field.name} has {label}", taken)
                taken.add(name)
                units.append(Between(name, field.name, code, code))
                items.append(Column(name, meaning=Is(field.name, label)))
    reading_count, gates = len(items), gates_of(theory)
    depth = depths(gates)
    for name in {**theory.signals, **gates}:
        if not isinstance(theory.signals.get(name), Is):
            items.append(Column(name, unit=1 / g.truths[name].true, depth=depth.get(name, 0)))
    return Columns(theory, tuple(units), tuple(items), reading_count)


def _standard(name: str, meaning: Quantity, codes: NDArray) -> Column:
    return Column(name, float(codes.mean()), 1 / max(float(codes.std()), 1.0), meaning)


def readers(columns: Columns, hidden: Sequence[int]) -> list[int]:
    """The dense layer that reads each column: the one after its own, and the last for a verdict."""
    layers = [min(column.depth, max(len(hidden) - 1, 0)) for column in columns.items]
    for place in columns.verdicts():
        layers[place] = len(hidden)
    return layers
