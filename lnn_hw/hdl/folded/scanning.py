"""Tapes on the folded engine: the instructions that write one, and the inner loop of a scan."""

from collections.abc import Iterator, Sequence

from lnn_hw.graph import ops
from lnn_hw.graph.ops import Range
from lnn_hw.graph.tapes import Scan, Tape
from lnn_hw.hdl.folded.instructions import Action, Base, BasicBlock, Column
from lnn_hw.hdl.folded.writer import InstructionWriter, is_uniform


def point_at(writer: InstructionWriter, tape: Tape, spare: int) -> None:
    """Points at the word of a tape whose age is in the accumulator. `spare` is a scratch cell.

    A captured tape's memory ignores the top bit of an age, so that needs no wrapping.
    """
    base, length = writer.storage.bases[tape], tape.samples
    writer.exact([Range(-length, 2 * length), Range(base, base + 2 * length)])
    if tape.captured:
        writer.number(Action.ADD, writer.same(base))
    else:
        writer.storage.holds(Range(-length, length))
        writer.at(Action.SUBTRACT, _constant(writer, length))
        writer.at(Action.STORE, writer.same(spare))
        writer.emit(Action.COMPARE)
        writer.at(Action.LOAD, _constant(writer, base + length))
        writer.at(Action.LOAD_IF, _constant(writer, base))
        writer.at(Action.ADD, writer.same(spare))
    writer.emit(Action.INDEX)
    writer.pointer = None


def fetch(writer: InstructionWriter, tape: Tape, spare: int) -> None:
    """Loads the word of the age in the accumulator. Before the stream, that is the first word."""
    writer.emit(Action.FLOOR)
    point_at(writer, tape, spare)
    writer.emit(Action.LOAD, Base.POINTER)


def add_scans(writer: InstructionWriter, scans: Sequence[Scan], cells: Iterator[int]) -> None:
    """Computes one scan in each of the writer's passes.

    The accumulator must hold one more than the age of the scan's first term. The scans are of one
    kind, and `cells` are free scratch cells.
    """
    first, storage = scans[0], writer.storage
    age, total, spare = next(cells), next(cells), next(cells)
    storage.holds(Range(-first.tape.samples, 2 * first.tape.samples))
    for scan in scans:
        storage.holds(scan.so_far | scan.term | scan.unshaped | scan.tape.bounds)
        writer.exact([scan.unshaped, ops.Dot((1, -1)).range(scan.term, scan.term)])
    writer.at(Action.STORE, writer.same(age))
    gap = _in_a_cell(writer, tuple(scan.gap for scan in scans), cells)
    bias = _in_a_cell(writer, tuple(scan.bias for scan in scans), cells)
    starts = ({"sum": 0, "max": s.term.lo, "min": s.term.hi}[s.kind] for s in scans)
    writer.number(Action.LOAD, tuple(starts))
    writer.at(Action.STORE, writer.same(total))

    inner = InstructionWriter(writer.machine, sum(len(scan.weights) for scan in scans))

    def at(action: Action, cell: int) -> None:
        inner.at(action, inner.same(cell))

    at(Action.LOAD, age)
    at(Action.SUBTRACT, storage.constant(1))
    at(Action.STORE, age)
    if gap is not None:
        older = next(cells)
        at(Action.SUBTRACT, gap)
        fetch(inner, first.tape, spare)
        at(Action.STORE, older)
        at(Action.LOAD, age)
    fetch(inner, first.tape, spare)
    if gap is not None:
        at(Action.SUBTRACT, older)
    if bias is not None:
        at(Action.ADD, bias)
    if first.shape == "magnitude":
        inner.emit(Action.MAGNITUDE)
    elif first.shape == "square":
        _square(inner, max(scan.unshaped.signed_width for scan in scans), spare)
    if first.is_weighted:
        at(Action.STORE, spare)
        at(Action.LOAD, total)
        inner.weigh(Action.WEIGH, inner.same(spare), sum((scan.weights for scan in scans), ()))
    else:
        if first.kind != "sum":
            at(Action.SUBTRACT, total)
            inner.emit(Action.FLOOR if first.kind == "max" else Action.CEILING)
        at(Action.ADD, total)
    at(Action.STORE, total)

    goes_on = [left > 0 for scan in scans for left in reversed(range(len(scan.weights)))]
    again = inner.emit(Action.BRANCH)
    again.target = inner.blocks[0]
    again.goes = [again.target if more else None for more in goes_on]
    again.feed = [((1 if more else 0, 1),) for more in goes_on]
    writer.blocks += [*inner.blocks, BasicBlock()]
    writer.pointer = writer.width = None


def _square(writer: InstructionWriter, bits: int, spare: int) -> None:
    writer.machine.factor_bits = max(writer.machine.factor_bits, bits)
    writer.at(Action.STORE, writer.same(spare))
    width = writer.widen(writer.same(writer.path.symbols(bits)))
    writer.at(Action.FACTOR, writer.same(spare))
    writer.at(Action.TIMES, writer.same(spare)).cycles = width


def _in_a_cell(writer: InstructionWriter, numbers: Column, cells: Iterator[int]) -> int | None:
    """The one cell that holds each pass's number, or None if they are all 0."""
    if is_uniform(numbers):
        return writer.storage.constant(numbers[0]) if numbers[0] else None
    cell = next(cells)
    writer.storage.holds(Range(min(numbers), max(numbers)))
    writer.number(Action.LOAD, numbers)
    writer.at(Action.STORE, writer.same(cell))
    return cell


def _constant(writer: InstructionWriter, number: int) -> Column:
    return writer.same(writer.storage.constant(number))
