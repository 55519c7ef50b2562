"""Unrolls the loops in which finding the operands would take longer than the work on them."""

from dataclasses import replace

from lnn_hw.graph.loops import CellOperand, Loop, LoopProgram, LoopSection, Row, Turn
from lnn_hw.graph.rates import NodeRates

# Only a loop of so few steps is unrolled, and a program gains no more than so many steps by it.
SHORT_LOOP, MOST_STEPS = 3, 80


def unrolled(program: LoopProgram, rates: NodeRates) -> LoopProgram:
    """The same program with fewer cycles on the samples that come most often, and more words."""
    sections, spare = [], MOST_STEPS
    for section in program.sections:
        chosen = set()
        for number, loop in enumerate(section.loops if rates.share(section.need) == 1 else ()):
            added = (len(loop) - 1) * len(loop[0])
            if added <= spare and len(loop[0]) <= SHORT_LOOP and _is_scattered(loop, program):
                chosen.add(number)
                spare -= added
        sections.append(_apart(section, chosen))
    return replace(program, sections=tuple(sections))


def _is_scattered(loop: Loop, program: LoopProgram) -> bool:
    """Whether some operand of a loop changes its cell between turns, and leaves the frame."""
    if any(isinstance(step.op, Row) for step in loop[0]):
        return False
    columns = (set(column) for column in zip(*map(_cells, loop), strict=True))
    return any(len(cells) > 1 and max(cells) >= program.frame.stop for cells in columns)


def _cells(turn: Turn) -> list[int]:
    read = [arg.number for step in turn for arg in step.args if isinstance(arg, CellOperand)]
    return [*read, *(step.cell for step in turn if step.cell is not None)]


def _apart(section: LoopSection, chosen: set[int]) -> LoopSection:
    """A section in which each turn of some loops is a loop of its own."""
    turns, order = [iter(loop) for loop in section.loops], []
    loops: dict[tuple[int, int], list[Turn]] = {}
    for position, number in enumerate(section.order):
        order.append((number, position if number in chosen else 0))
        loops.setdefault(order[-1], []).append(next(turns[number]))
    numbers = {key: k for k, key in enumerate(loops)}
    renumbered = tuple(numbers[key] for key in order)
    return replace(section, loops=tuple(map(tuple, loops.values())), order=renumbered)
