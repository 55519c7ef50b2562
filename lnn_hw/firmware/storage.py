"""Where a program's cells, rings and tables lie: in one array for each type."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from lnn_hw.firmware.symbols import CType, hull, stored_type
from lnn_hw.graph import ops
from lnn_hw.graph.loops import CellOperand, LoopProgram, LoopStep, RingArray, Row
from lnn_hw.graph.ops import Range


@dataclass(eq=False)
class Array:
    """A C array, whose `length` grows as items are placed in it."""

    name: str
    ctype: CType
    length: int = 0


class ArrayPlace(NamedTuple):
    """The array that holds a cell, a ring or a table, and the index at which that starts."""

    array: Array
    start: int


class CStorage:
    """The place of each cell, by its number, and of each ring and table.

    Those that one step uses in its several turns share an array, of the narrowest type for them
    all. The cells of an array keep their order.
    """

    def __init__(self, program: LoopProgram, tunables: int) -> None:
        cells = {number: (bounds, 1) for number, bounds in enumerate(program.cells)}
        rings = {ring: (ring.bounds, ring.length) for ring in program.rings}
        tables = {
            table: (Range(min(table.entries), max(table.entries)), len(table.entries))
            for table in program.tables
        }
        together = DisjointSet([*cells, *rings, *tables])
        for group in [range(program.tuned, program.tuned + tunables), *_groups(program)]:
            for item in group:
                together.merge(group[0], item)
        self.cells = _packed("cells", cells, together)
        self.rings = _packed("rings", rings, together)
        self.tables = _packed("tables", tables, together)

    @property
    def state(self) -> list[Array]:
        """The arrays that change. The cells come first, where short offsets reach them."""
        return [*arrays_of(self.cells.values()), *arrays_of(self.rings.values())]


def arrays_of(places: Iterable[ArrayPlace]) -> list[Array]:
    """The arrays of some places, the widest type first, which leaves no padding in a struct."""
    arrays = dict.fromkeys(place.array for place in places)
    return sorted(arrays, key=lambda array: -array.ctype.bits)


def _groups(program: LoopProgram) -> Iterator[Sequence[Hashable]]:
    for section in program.sections:
        for loop in section.loops:
            for steps in zip(*loop, strict=True):
                yield from _groups_of_step(steps)


def _groups_of_step(steps: Sequence[LoopStep]) -> Iterator[Sequence[Hashable]]:
    yield [step.cell for step in steps if step.cell is not None]
    if isinstance(steps[0].op, RingArray | ops.Table):
        yield [step.op for step in steps]
    if isinstance(steps[0].op, Row):
        operands = [tuple(x for step in steps for x in step.args)]
    else:
        operands = list(zip(*(step.args for step in steps), strict=True))
    for args in operands:
        yield list(dict.fromkeys(x.number for x in args if isinstance(x, CellOperand)))


def _packed(kind: str, sizes: Mapping, together: DisjointSet) -> dict[Hashable, ArrayPlace]:
    """Places each item in the array of its group's type. `sizes` has its range and its length."""
    types: dict[Hashable, CType] = {}
    arrays: dict[CType, Array] = {}
    places = {}
    for item, (_, length) in sizes.items():
        if (root := together[item]) not in types:
            types[root] = stored_type(hull(sizes[x][0] for x in together.subset(root)))
        ctype = types[root]
        array = arrays.setdefault(ctype, Array(f"{kind}_{str(ctype).removesuffix('_t')}", ctype))
        places[item] = ArrayPlace(array, array.length)
        array.length += length
    return places
