"""Runs rule text on readings."""

from dataclasses import replace

import numpy as np

from lnn_hw.graph import ops
from lnn_hw.graph.evaluate import decisions
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.reference import reference_values
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_knowledge, compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.rules.printer import to_text


def codes_of(fields, columns):
    def code(field, x):
        if field.labels:
            return field.labels.index(str(x))
        return min(max(field.code(x), 0), field.top)

    return np.array([[code(f, x) for x in xs] for f, xs in zip(fields, columns, strict=True)]).T


def printed(text):
    """The theory of a text once it has been printed and read again."""
    return parse(to_text(parse(text)))


def results(text, *columns, first=None, past=None):
    """The first output on each row where it is due, else None, once printed, saved and loaded."""
    model = file.loads(file.dumps(compile_rules(printed(text))))
    rows, codes = decisions(model.graph, codes_of(model.inputs, columns), first, past)
    output, found = model.outputs[0], [None] * len(columns[0])
    for row, code in zip(rows.tolist(), codes[:, 0].tolist(), strict=True):
        number = float(output.low + output.step * code)
        found[row] = output.labels[code] if output.kind == "labels" else number
    return found


def quantity(text, *columns, first=None):
    """The values of `q`, and its step. Each node must keep its range, and a divider fit a word."""
    theory = printed(text + "\noutput y: bit")
    k = compile_knowledge(theory)
    graph, scaled = k.model(theory, (*k.units, *k.choices)).graph, k.quantities["q"]
    optimise(replace(graph, outputs=(graph.names[scaled.name],)), decompose=(ops.Divide,))
    values = reference_values(graph, np, codes_of(theory.inputs, columns), first)
    for node, value in zip(graph.nodes, values, strict=True):
        assert node.range.lo <= value.min() and value.max() <= node.range.hi, node
    codes = values[graph.names[scaled.name]]
    return float(scaled.offset) + float(scaled.step) * codes, abs(float(scaled.step))
