"""Exact values of a theory's integer signals, as the float networks read them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.reference import reference_results
from lnn_hw.graph.state import Past
from lnn_hw.model.compiler.knowledge import compile_knowledge
from lnn_hw.model.compiler.linear import Scaled
from lnn_hw.model.network import Model, extend, trace
from lnn_hw.model.tracer import Tracer
from lnn_hw.model.units.basic import Choice, Unit
from lnn_hw.rules.elements import Quantity
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in, unused
from lnn_hw.rules.theory import Theory

BLOCK, MAX_VALUES = 1 << 14, 1 << 22


def read_signals(
    inputs: Sequence[Field], units: Sequence[Unit], names: Sequence[str], rows: Rows
) -> NDArray[np.int64]:
    """The codes of the named signals, with a column for each."""
    return read_traced(trace(inputs, units if names else ()), names, rows)


def read_traced(g: Tracer, names: Sequence[str], rows: Rows) -> NDArray[np.int64]:
    """The codes of the named signals of a traced graph, with a column for each.

    Training reads most graphs once, so it would not pay to optimise them first.
    """
    codes = np.zeros((len(rows), len(names)), np.int64)
    graph = g.finish(g.names[name] for name in names)
    past: Past = {}
    size = max(MAX_VALUES // len(graph.nodes), 64)
    for start in range(0, len(rows) if names else 0, size):
        block = slice(start, start + size)
        first = None if rows.first is None else rows.first[block]
        codes[block] = reference_results(
            graph, np, np.asfortranarray(rows.codes[block]), first, past
        )
    return codes


def read_truths(theory: Theory, names: Sequence[str], rows: Rows) -> NDArray[np.float64]:
    """The named truth signals, from 0 to 1."""
    if not names:
        return np.zeros((len(rows), 0))
    g = compile_knowledge(theory).tracer
    return read_traced(g, names, rows) / np.array([g.truths[name].true for name in names])


def read_quantities(
    theory: Theory, quantities: Sequence[Quantity], rows: Rows
) -> tuple[NDArray[np.int64], list[Scaled]]:
    """Codes that rise with each of any quantities, and what the codes mean."""
    g, scales = _scaled(theory, quantities)
    signs = np.array([1 if s.step > 0 else -1 for s in scales], np.int64)
    codes = read_traced(g, [s.name for s in scales], rows)
    return codes * signs, [replace(s, step=abs(s.step)) for s in scales]


def code_ranges(theory: Theory, quantities: Sequence[Quantity]) -> list[tuple[int, int]]:
    """The least and the greatest code that `read_quantities` can give for each."""
    g, scales = _scaled(theory, quantities)
    ranges = ((g.range(g.names[s.name]), s.step > 0) for s in scales)
    return [(lo, hi) if rising else (-hi, -lo) for (lo, hi), rising in ranges]


def value_ranges(theory: Theory, quantities: Sequence[Quantity]) -> list[list[float]]:
    """The least and the greatest value of each quantity, in the user's units."""
    g, scales = _scaled(theory, quantities) if quantities else (None, [])
    return [
        sorted(float(s.offset + s.step * x) for x in g.range(g.names[s.name])) for s in scales if g
    ]


def _scaled(theory: Theory, quantities: Sequence[Quantity]) -> tuple[Tracer, list[Scaled]]:
    taken = names_in(theory)
    extra = {q: unused(f"quantity {k}", taken) for k, q in enumerate(quantities)}
    probes = {name: q for q, name in extra.items() if not isinstance(q, str)}
    knowledge = compile_knowledge(replace(theory, quantities={**theory.quantities, **probes}))
    scales = [knowledge.quantities[q if isinstance(q, str) else extra[q]] for q in quantities]
    return knowledge.tracer, scales


def read_values(theory: Theory, quantities: Sequence[Quantity], rows: Rows) -> NDArray[np.float64]:
    """Any quantities, in the user's units."""
    codes, scales = read_quantities(theory, quantities, rows)
    return codes * np.array([float(s.step) for s in scales]) + [float(s.offset) for s in scales]


def answers(model: Model, rows: Rows) -> NDArray[np.int64]:
    """A model's decisions, with a column for each output that a choice of label decides."""
    names = [unit.name for unit in model.units if isinstance(unit, Choice)]
    return read_signals(model.inputs, model.units, names, rows)


def decide(theory: Theory, rows: Rows) -> NDArray[np.int64]:
    """What the rules alone, as integers, make of each row."""
    knowledge = compile_knowledge(theory)
    for choice in knowledge.choices:
        extend(knowledge.tracer, choice)
    return read_traced(knowledge.tracer, [choice.name for choice in knowledge.choices], rows)
