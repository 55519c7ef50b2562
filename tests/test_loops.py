"""The loops of a graph, run just as `graph/loops.py` describes them, against the reference."""

import numpy as np
import pytest
from graphs import ends, expected, random_codes, random_graph, recurrent_graph

from lnn_hw.graph import ops, state
from lnn_hw.graph.loops import CellOperand, Output, RingArray, StepOperand
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.rolling import roll


def run(program, tunables, codes, marks):
    """The cells start out with nonsense, and the rings with nothing."""
    cells = dict.fromkeys(range(len(program.cells)), 987_654_321)
    cells |= {program.tuned + k: register.initial for k, register in enumerate(tunables)}
    rings, results, first = {ring: {} for ring in program.rings}, [], True

    def reading(source, row, last):
        if isinstance(source, ops.Input):
            return int(row[source.index])
        return int(first if isinstance(source, state.First) else last)

    def compute(op, args):
        if isinstance(op, RingArray):
            x, started, oldest, newest = args
            assert 0 <= newest < op.length
            value, rings[op][newest] = rings[op][oldest] if started else x, x
            return value
        if isinstance(op, Output):
            results.append(args[0])
            return args[0]
        return int(op.apply(np, *(np.array([x]) for x in args))[0])

    def operand(arg, values):
        if isinstance(arg, CellOperand):
            return cells[arg.number]
        return values[arg.step] if isinstance(arg, StepOperand) else arg.value

    for row, last in zip(codes, marks, strict=True):
        for k, each in enumerate(program.readings):
            cells[k] = reading(each.source, row, last) >> each.dropped
        if program.first is not None and cells[program.first]:
            cells |= dict.fromkeys(program.state, 0) | program.initial
        for section in program.sections:
            if section.guard is not None and not cells[section.guard]:
                continue
            turns, value = [iter(loop) for loop in section.loops], None
            for loop in section.order:
                values = {-1: value}
                for k, step in enumerate(next(turns[loop])):
                    value = values[k] = compute(step.op, [operand(x, values) for x in step.args])
                    assert step.range.lo <= value <= step.range.hi
                    if step.cell is not None:
                        assert program.cells[step.cell].lo <= value <= program.cells[step.cell].hi
                        cells[step.cell] = value
        first = last
    return results


def loops_of(graph):
    return roll(NodeRates(optimise(graph)))


@pytest.mark.parametrize("seed", range(40))
def test_the_loops_compute_what_the_graph_does(seed):
    graph = random_graph(seed, steps=12, timed=seed % 4 > 0)
    codes = random_codes(graph, 50)
    marks = ends(codes) & graph.framed
    got = run(loops_of(graph), graph.tunables, codes, marks)
    assert got == expected(graph, codes).ravel().tolist()


def test_more_filters_and_neurons_take_more_turns_and_no_more_steps():
    def steps(filters, cells):
        sections = loops_of(recurrent_graph(filters, cells, block=64)).sections
        return sum(len(loop[0]) for section in sections for loop in section.loops)

    assert steps(64, 64) == steps(32, 32) < 60
