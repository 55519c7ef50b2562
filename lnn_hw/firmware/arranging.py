"""Rearranges a program's loops for a 32-bit processor, and keeps its steps and their order.

Values of more than 32 bits get cells and loops of their own, so that the others do not pay for
them. Loops that always follow each other become one, which saves a jump.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lnn_hw.firmware.symbols import INT32
from lnn_hw.graph.loops import (
    CellOperand,
    LoopProgram,
    LoopSection,
    LoopStep,
    Output,
    Row,
    StepOperand,
    Turn,
)
from lnn_hw.graph.ops import Range

# A turn with the name of its loop.
Named = tuple[Hashable, Turn]


def arrange(program: LoopProgram) -> LoopProgram:
    cells, sections = _SharedCells(program), []
    for section in program.sections:
        guard = None if section.guard is None else cells.current(section.guard)
        turns: list[Named] = [
            ((loop, *map(_variant, turn)), tuple(map(cells.moved, turn)))
            for loop, turn in turns_in_order(section)
        ]
        loops = defaultdict[Hashable, list[Turn]](list)
        for name, turn in (turns := _fused(turns)):
            loops[name].append(turn)
        numbers = {name: k for k, name in enumerate(loops)}
        order = tuple(numbers[name] for name, _ in turns)
        sections.append(LoopSection(section.need, guard, tuple(map(tuple, loops.values())), order))
    return replace(program, cells=tuple(cells.ranges), sections=tuple(sections))


def turns_in_order(section: LoopSection) -> Iterator[tuple[int, Turn]]:
    """Yields a section's turns in the order of computing, each with the number of its loop."""
    turns = [iter(loop) for loop in section.loops]
    return ((loop, next(turns[loop])) for loop in section.order)


def stretches(order: Sequence[int]) -> Iterator[Sequence[int]]:
    """Cuts a sequence of loop numbers at each point that no loop has turns on both sides of."""
    last = {loop: k for k, loop in enumerate(order)}
    start = end = 0
    for k, loop in enumerate(order):
        end = max(end, last[loop])
        if k == end:
            yield order[start : k + 1]
            start = k + 1


class _SharedCells:
    """A renumbering that splits each reused cell in two: for narrow values and for wide ones."""

    def __init__(self, program: LoopProgram) -> None:
        self.shared_from = program.frame.stop
        self.ranges = list(program.cells[: self.shared_from])
        self._numbers: dict[tuple[int, bool], int] = {}
        self._latest: dict[int, int] = {}

    def current(self, cell: int) -> int:
        return cell if cell < self.shared_from else self._latest[cell]

    def moved(self, step: LoopStep) -> LoopStep:
        """Returns a step with its cells renumbered. Steps must come in the order of computing."""
        args = tuple(
            CellOperand(self.current(x.number)) if isinstance(x, CellOperand) else x
            for x in step.args
        )
        if step.cell is None or step.cell < self.shared_from:
            return step._replace(args=args)
        cell = self._numbers.setdefault((step.cell, _is_wide(step.range)), len(self.ranges))
        if cell == len(self.ranges):
            self.ranges.append(step.range)
        self.ranges[cell] |= step.range
        self._latest[step.cell] = cell
        return step._replace(args=args, cell=cell)


def _is_wide(bounds: Range) -> bool:
    return not INT32.holds(bounds)


def _variant(step: LoopStep) -> Hashable:
    """The key that a step must share in all turns, for those to become one loop of C."""
    if isinstance(step.op, Output):
        return step.op
    wide = tuple(map(_is_wide, step.bounds))
    return _is_wide(step.range), any(wide) if isinstance(step.op, Row) else wide


def _fused(turns: list[Named]) -> list[Named]:
    """Joins the turns of two loops if each turn of one comes straight after a turn of the other."""
    after, before = defaultdict[Hashable, set](set), defaultdict[Hashable, set](set)
    for earlier, later in pairwise([None, *(name for name, _ in turns), None]):
        after[earlier].add(later)
        before[later].add(earlier)
    counts, fused = Counter(name for name, _ in turns), turns[:1]
    for (earlier, _), (later, turn) in pairwise(turns):
        if counts[later] > 1 and after[earlier] == {later} and before[later] == {earlier}:
            name, earlier_steps = fused[-1]
            fused[-1] = (
                name,
                (*earlier_steps, *(_shifted(step, len(earlier_steps)) for step in turn)),
            )
        else:
            fused.append((later, turn))
    return fused


def _shifted(step: LoopStep, steps: int) -> LoopStep:
    """Renumbers the operands of a step that now has `steps` more steps before it."""
    args = (StepOperand(x.step + steps) if isinstance(x, StepOperand) else x for x in step.args)
    return step._replace(args=tuple(args))
