"""The rows of a layer on the folded engine: one instruction, and their weights in the stream.

A row is cut into runs of cells that lie close together. A dense run has a weight for each of its
cells, a sparse one has a gap before each weight, and a varied one the length of each weight. A
loop's rows all take the shortest form.

With one lane, a gap in a sparse row takes two bits for up to two missing weights, and two more for
each further three. In a varied row each weight takes two bits for its length, and is up to six bits
shorter than the widest.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lnn_hw.hdl.folded.instructions import Action, Base, BasicBlock, EngineParts, Packed
from lnn_hw.hdl.folded.writer import InstructionWriter

# The bits of the stream, roughly, that tell where a run lies and how wide its weights are.
RUN_BITS = 24
FORMS = Action.ROW, Action.SPARSE_ROW, Action.VARIED_ROW

# A cell and its weight.
Term = tuple[int, int]


class TermRun(NamedTuple):
    """A run of a row's terms, ordered by cell, whose weights have up to `width` symbols."""

    terms: list[Term]
    width: int
    ends_row: bool


def add_rows(writer: InstructionWriter, rows: Sequence[Sequence[Term]]) -> None:
    """Adds one row to the accumulator in each of the writer's passes."""
    path, ordered = writer.path, [_merged(row) for row in rows]
    forms = {form: _runs(ordered, form, path) for form in FORMS}
    form = min(FORMS, key=lambda form: forms[form][0])
    runs, sparse = forms[form][1], form == Action.SPARSE_ROW

    inner = InstructionWriter(writer.machine, len(runs))
    widths = inner.widen(tuple(run.width for run in runs))
    ends = [(run.terms[0][0], run.terms[-1][0]) for run in runs]
    counts = [len(run.terms) for run in runs] if sparse else [b - a + 1 for a, b in ends]
    inner.span(tuple(first for first, _ in ends), tuple(counts))
    row = inner.emit(form, Base.POINTER)
    row.feed = [_feed(run.terms, n, form, path) for run, n in zip(runs, widths, strict=True)]
    row.cycles = [sum(symbols for _, symbols in feed) for feed in row.feed]
    if len(runs) > len(rows):
        again = inner.emit(Action.BRANCH)
        again.target = inner.blocks[0]
        again.goes = [None if run.ends_row else again.target for run in runs]
        again.feed = [((0 if run.ends_row else 1, 1),) for run in runs]
    writer.blocks += [*inner.blocks, BasicBlock()]
    writer.pointer = writer.width = None


def _merged(row: Sequence[Term]) -> list[Term]:
    weights = Counter[int]()
    for cell, weight in row:
        weights[cell] += weight
    return sorted(weights.items())


def _runs(rows: list[list[Term]], form: Action, path: EngineParts) -> tuple[int, list[TermRun]]:
    """The symbols that some rows take in one form, and their runs."""
    overhead, longest = path.symbols(RUN_BITS) + 3, (1 << path.gap_bits) - 1
    total, runs = 0, []
    for terms in rows:
        digits = [path.digits(weight) for _, weight in terms]
        width, gaps = max(digits), [b - a - 1 for (a, _), (b, _) in pairwise(terms)]
        if form == Action.SPARSE_ROW:
            costs = [gap // longest + 1 for gap in gaps]
        elif form == Action.VARIED_ROW:
            costs = [gap * (1 + _shortest(width, path)) for gap in gaps]
        else:
            costs = [gap * width for gap in gaps]
        cuts = [0, *(k for k, cost in enumerate(costs, 1) if cost > overhead), len(terms)]
        total += sum(min(cost, overhead) for cost in costs)
        for start, stop in pairwise(cuts):
            width = max(digits[start:stop])
            runs.append(TermRun(terms[start:stop], width, stop == len(terms)))
            if form == Action.VARIED_ROW:
                least = _shortest(width, path)
                total += sum(1 + max(n, least) for n in digits[start:stop])
            else:
                total += width * (stop - start)
    return total, runs


def _shortest(width: int, path: EngineParts) -> int:
    """The fewest symbols of a weight in a varied row. Only the full width may be one symbol."""
    return max(width - (1 << path.gap_bits) + 1, min(width, 2))


def _feed(terms: list[Term], width: int, form: Action, path: EngineParts) -> list[Packed]:
    feed, before, longest = [], terms[0][0] - 1, (1 << path.gap_bits) - 1
    least = _shortest(width, path)
    for cell, weight in terms:
        gap, before = cell - before - 1, cell
        if form == Action.SPARSE_ROW:
            feed += [*[(longest, 1)] * (gap // longest), (gap % longest, 1), (weight, width)]
        elif form == Action.VARIED_ROW:
            digits = max(path.digits(weight), least)
            feed += [*[(width - least, 1), (0, least)] * gap, (width - digits, 1), (weight, digits)]
        else:
            feed += [(0, gap * width), (weight, width)]
    return feed
