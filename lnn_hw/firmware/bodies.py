"""The body of one loop in C. `s` points to the state, and `t` to the numbers of the turn."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from itertools import pairwise

from lnn_hw import words
from lnn_hw.firmware.constants import Constants, indented, type_of
from lnn_hw.firmware.storage import ArrayPlace, CStorage
from lnn_hw.firmware.symbols import (
    BYTE,
    INT32,
    CExpression,
    CType,
    Elements,
    Expressions,
    choice,
    hull,
    symbol,
    working_type,
)
from lnn_hw.graph import ops
from lnn_hw.graph.loops import (
    CellOperand,
    Loop,
    LoopStep,
    Operand,
    Output,
    RingArray,
    Row,
    StepOperand,
)
from lnn_hw.graph.ops import Range

Ranges = Sequence[Range]


class Body:
    """The C statements of a loop's body, and the table of numbers in which its turns differ.

    A turn is one iteration of the loop. `comments` has one comment for each turn.
    """

    def __init__(self, storage: CStorage, constants: Constants, comments: Sequence[str]) -> None:
        self.storage, self.constants, self.comments = storage, constants, comments
        self._lines: list[str] = []
        self._members: dict[tuple[int, ...], str] = {}

    def numbers(self, stem: str, values: Sequence[int]) -> CExpression:
        """An expression for a number that has one value in each turn."""
        if len(set(values)) == 1:
            return symbol(values[0])
        member = self._members.setdefault(tuple(values), f"{stem}{len(self._members)}")
        return CExpression(f"t->{member}", type_of(values), [Range(x, x) for x in values])

    def store(self, cells: Sequence[int], value: CExpression) -> None:
        self.assign(self._cell(cells, value.ranges), value)

    def assign(self, target: CExpression, value: CExpression) -> None:
        assert target.ctype
        self._lines.append(f"{target.text} = {value.assigned(target.ctype)};")

    def finish(self) -> tuple[list[str], str | None]:
        """Returns the statements whose values are used, and the name of any table they read."""
        used, live_lines = set[str](), []
        for line in reversed(self._lines):
            declared = re.match(r"const \w+ (v\d+) =", line)
            if not declared or declared[1] in used:
                used.update(re.findall(r"\w+", line))
                live_lines.append(line)
        columns = {member: values for values, member in self._members.items() if member in used}
        return live_lines[::-1], self.constants.records(columns, self.comments) if columns else None

    def _elements(self, owner: str, places: Sequence[ArrayPlace], ranges: Ranges) -> Elements:
        (array,) = {place.array for place in places}
        start = self.numbers(array.name.split("s_")[0], [place.start for place in places])
        return Elements(owner + array.name, array.ctype, start, ranges)

    def _cell(self, cells: Sequence[int], ranges: Ranges) -> CExpression:
        return self._elements("s->", [self.storage.cells[cell] for cell in cells], ranges).at()


class Steps(Body):
    """The body of one of a program's loops, written step by step.

    The C variable `previous` carries a value from one turn to the next.
    """

    def write(self, loop: Loop, previous: CType, output_widths: Sequence[int]) -> CExpression:
        """Writes the statements of a loop's steps, and returns the value of the last step."""
        self._previous, self._output_widths = previous, output_widths
        self._values: list[CExpression] = []
        self._locals: set[str] = set()
        for steps in zip(*loop, strict=True):
            value = self._local(self._compute(steps), [step.range for step in steps])
            self._values.append(value)
            if cells := [step.cell for step in steps if step.cell is not None]:
                self.store(cells, value)
        return self._values[-1]

    def _local(self, value: CExpression, ranges: Ranges) -> CExpression:
        """Assigns a value to a local variable, unless it is a constant or is in one already.

        `ranges` are proven, and may be tighter than those of the expression.
        """
        if value.constant is not None:
            return symbol(value.constant)
        if value.text in self._locals:
            return CExpression(value.text, value.ctype, ranges)
        name, ctype = f"v{len(self._locals)}", working_type(hull(ranges))
        self._lines.append(f"const {ctype} {name} = {value.assigned(ctype)};")
        self._locals.add(name)
        return CExpression(name, ctype, ranges)

    def _operand(self, args: Sequence[Operand], ranges: Ranges) -> CExpression:
        match args[0]:
            case StepOperand(-1):
                return CExpression("previous", self._previous, ranges)
            case StepOperand(step):
                return self._values[step]
            case CellOperand():
                return self._cell([x.number for x in args if isinstance(x, CellOperand)], ranges)
        return self.numbers("value", [x.value for x in args if isinstance(x, ops.Const)])

    def _compute(self, steps: Sequence[LoopStep]) -> CExpression:
        op, ranges = steps[0].op, [step.range for step in steps]
        if isinstance(op, Row):
            return self._row(steps)
        args = [
            self._operand([step.args[k] for step in steps], [step.bounds[k] for step in steps])
            for k in range(len(steps[0].args))
        ]
        match op:
            case RingArray():
                places = [self.storage.rings[step.op] for step in steps]
                return self._ring(self._elements("s->", places, ranges), *args)
            case Output(number):
                return self._output(number, args[0])
            case ops.NearestExample():
                return self._nearest(op, args, hull(ranges))
        assert isinstance(op, ops.Pure)
        return self._with_symbols(op, steps).apply(Expressions, *args)

    def _with_symbols(self, op: ops.Pure, steps: Sequence[LoopStep]) -> ops.Pure:
        """The operation with a symbol in place of each number that differs between the turns."""
        changes: dict[str, object] = {}
        for name in (field.name for field in fields(op)):  # type: ignore[arg-type]
            values = [getattr(step.op, name) for step in steps]
            if isinstance(op, ops.Table) and name == "entries":
                places = [self.storage.tables[step.op] for step in steps]
                changes[name] = self._elements("", places, [step.range for step in steps])
            elif isinstance(values[0], tuple):
                columns = zip(*values, strict=True)
                changes[name] = tuple(self.numbers(name.removesuffix("s"), x) for x in columns)
            elif len(set(values)) > 1:
                changes[name] = self.numbers(name, values)
        return replace(op, **changes)  # type: ignore[type-var]

    def _row(self, steps: Sequence[LoopStep]) -> CExpression:
        """Writes a sum as an inner loop. Each term is a `Dot` whose bias is the sum so far."""
        weights, offsets, starts, biases, operands, sums = [], [], [], [], [], []
        for step in steps:
            assert isinstance(step.op, Row)
            places = [self.storage.cells[x.number] for x in step.args if isinstance(x, CellOperand)]
            indices = (place.start for place in places)
            terms = sorted(zip(indices, step.op.weights, step.bounds, strict=True))
            starts.append(terms[0][0])
            biases.append(step.op.bias)
            offsets.append(tuple(index - starts[-1] for index, _, _ in terms))
            weights.append(tuple(weight for _, weight, _ in terms))
            operands += [bounds for _, _, bounds in terms]
            so_far = Range(step.op.bias, step.op.bias)
            for _, weight, bounds in terms:
                sums.append(so_far)
                so_far = ops.Dot((1, weight)).range(so_far, bounds)
        ctype = working_type(hull([*sums, *(step.range for step in steps)]))
        total, array = CExpression(f"total{len(self._values)}", ctype, sums), places[0].array

        offset = "k"
        if any(row != tuple(range(len(row))) for row in offsets):
            offset = self._of_term("offset", offsets).text
        cell = f"s->{array.name}[{_plus(self.numbers('cell', starts), offset)}]"
        term = ops.Dot((self._of_term("weight", weights),), total)  # type: ignore[arg-type]
        added = term.apply(Expressions, CExpression(cell, array.ctype, operands))
        count = self.numbers("terms", [len(row) for row in weights])
        self._lines += [
            f"{ctype} {total.text} = {self.numbers('bias', biases).assigned(ctype)};",
            f"for (int32_t k = 0; k < {count.cast(INT32)}; k++)",
            *indented([f"{total.text} = {added.assigned(ctype)};"]),
        ]
        return CExpression(total.text, ctype, [step.range for step in steps])

    def _of_term(self, stem: str, rows: Sequence[tuple[int, ...]]) -> CExpression:
        """An expression for element `k` of the row of numbers that the present turn has."""
        name, ctype, starts = self.constants.pool(f"{stem}s", rows)
        index = _plus(self.numbers(f"first_{stem}", starts), "k")
        return CExpression(f"{name}[{index}]", ctype, [Range(x, x) for row in rows for x in row])

    def _ring(self, ring: Elements, *args: CExpression) -> CExpression:
        x, started, oldest, newest = args
        value = self._local(choice(started, ring.at(oldest), x), ring.ranges)
        self.assign(ring.at(newest), x)
        return value

    def _output(self, number: int, value: CExpression) -> CExpression:
        """Writes an output into the bytes of the result.

        The outputs come in order, so one that starts within a byte is ORed into that byte.
        """
        value = self._local(value, value.ranges)
        start = words.positions(self._output_widths)[number]
        for lo, hi in pairwise(byte_cuts(start, self._output_widths[number])):
            byte = CExpression(f"result[{lo // 8}]", BYTE, [Range(0, 255)])
            bits = (value >> (lo - start)).masked((1 << (hi - lo)) - 1) << lo % 8
            self.assign(byte, byte | bits if lo % 8 else bits)
        return value

    def _nearest(
        self, op: ops.NearestExample, args: Sequence[CExpression], bounds: Range
    ) -> CExpression:
        """Writes the search for the nearest example, as loops over examples and features.

        Each term of a distance is a `NearestExample` of one operand.
        """
        values = [value for example in op.examples for value in example]
        examples, stored = self.constants.array("examples", values)
        point, best, example = (f"{x}{len(self._values)}" for x in ("point", "best", "example"))
        spread, last = hull(x.bounds for x in args), op.first + len(op.examples) - 1
        operand = CExpression(f"{point}[k]", ctype := working_type(spread), [spread])
        value = CExpression(f"{example}[k]", stored, [Range(0, max(*values, 1))])
        single = ops.NearestExample(((value,),), 0, 0)  # type: ignore[arg-type]
        (term,) = single.apply(Expressions, operand)
        farthest = Range(0, op.range(*(x.bounds for x in args)).hi >> op.number_bits)
        summed, keyed = working_type(farthest), working_type(bounds)
        distance, least = (
            CExpression("distance", summed, [farthest]),
            CExpression(best, keyed, [bounds]),
        )
        key = op.key(distance, CExpression("number", INT32, [Range(op.first, last)]))
        self._lines += [
            f"const {ctype} {point}[] = {{{', '.join(x.assigned(ctype) for x in args)}}};",
            f"const {stored} *{example} = {examples};",
            f"{keyed} {best} = {bounds.hi};",
            f"for (int32_t number = {op.first}; number <= {last}; number++) {{",
            *indented(
                [
                    f"{summed} distance = 0;",
                    f"for (int32_t k = 0; k < {len(args)}; k++)",
                    *indented([f"distance = {(distance + term).assigned(summed)};"]),
                    f"{best} = {Expressions.minimum(least, key).assigned(keyed)};",
                    f"{example} += {len(args)};",
                ]
            ),
            "}",
        ]
        return least


def byte_cuts(start: int, width: int) -> list[int]:
    """The bit positions of a field's two ends, and of the byte boundaries between them."""
    return [start, *range(start // 8 * 8 + 8, start + width, 8), start + width]


def _plus(start: CExpression, index: str) -> str:
    return index if start.constant == 0 else f"{start.text} + {index}"
