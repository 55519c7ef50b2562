"""The files of C for a graph: the loops of `graph/loops.py`, with a function for each section."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from lnn_hw import words
from lnn_hw.firmware import HEADER, SOURCE, prefix
from lnn_hw.firmware.arranging import arrange, stretches, turns_in_order
from lnn_hw.firmware.bodies import Body, Steps, byte_cuts
from lnn_hw.firmware.constants import Constants, comment, indented
from lnn_hw.firmware.storage import Array, CStorage, arrays_of
from lnn_hw.firmware.symbols import BYTE, CExpression, Elements, hull, symbol, working_type
from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph
from lnn_hw.graph.loops import PREVIOUS, LoopSection, Output
from lnn_hw.graph.ops import Range
from lnn_hw.graph.passes import optimise
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.rolling import roll


def c_files(
    graph: Graph, output_widths: Sequence[int], name: str = "lnn_core", model_hash: int = 0
) -> dict[str, str]:
    """Returns the text of the `SOURCE` and of the `HEADER`, by their file names."""
    writer = _CWriter(graph, output_widths)
    tunables, readings, frame = writer.tunables(), writer.readings(), writer.frame()
    sections = [writer.section(section) for section in writer.program.sections]
    section_lines = (line for section in sections for line in section.lines)
    used = _names_read([*readings, *frame, *section_lines])
    if tunables:
        used |= {tunables.tops, tunables.defaults}
    context = {
        "c": prefix(name),
        "C": prefix(name).upper(),
        "header": HEADER,
        "hash": f"{model_hash:08x}",
        "sample_bytes": words.word_width(graph.inputs) // 8,
        "result_bytes": words.word_width(output_widths) // 8,
        "state": writer.storage.state,
        "used": used,
        "constants": [text for x, text in writer.constants.definitions.items() if x in used],
        "tunables": tunables,
        "readings": [*_void_casts(["sample"], readings), *readings],
        "frame": frame,
        "sections": sections,
    }
    environment = Environment(
        loader=PackageLoader("lnn_hw.firmware"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates = {SOURCE: "model.c.jinja", HEADER: "model.h.jinja"}
    return {file: environment.get_template(x).render(context) for file, x in templates.items()}


class _CFunction(NamedTuple):
    """The C function for one section. `guard` is the condition on which it runs, if any."""

    lines: list[str]
    guard: str | None
    gives_result: bool


class _Tunables(NamedTuple):
    """Where the C keeps its `number` tunables: in `array`, from the index `start` on.

    `tops` and `defaults` name the constant arrays of their highest and their initial codes.
    """

    number: int
    array: Array
    start: int
    tops: str
    defaults: str


class _CWriter:
    """A writer of the statements of one graph's C, which collects the constants that they use."""

    def __init__(self, graph: Graph, output_widths: Sequence[int]) -> None:
        self.graph, self.output_widths = optimise(graph), output_widths
        self.program = arrange(roll(NodeRates(self.graph)))
        self.storage, self.constants = CStorage(self.program, len(graph.tunables)), Constants()
        for array in arrays_of(self.storage.tables.values()):
            tables = (x for x in self.program.tables if self.storage.tables[x].array is array)
            self.constants.define(array.name, array.ctype, [x for t in tables for x in t.entries])

    def tunables(self) -> _Tunables | None:
        if not (registers := self.graph.tunables):
            return None
        tops, _ = self.constants.array("tops", [register.bounds.hi for register in registers])
        defaults, _ = self.constants.array("defaults", [register.initial for register in registers])
        return _Tunables(len(registers), *self.storage.cells[self.program.tuned], tops, defaults)

    def readings(self) -> list[str]:
        """The statements that unpack a sample's fields into their cells.

        Fields that span the same number of bytes, and go to the same array, share one loop.
        """
        lines, starts = [], words.positions(self.graph.inputs)
        loops = defaultdict[tuple[Array, int], dict[int, list[int]]](dict)
        for cell, reading in enumerate(self.program.readings):
            if isinstance(source := reading.source, ops.Input):
                if (width := source.bits - reading.dropped) > 0:
                    cuts = byte_cuts(starts[source.index] + reading.dropped, width)
                    loops[self.storage.cells[cell].array, len(cuts)][cell] = cuts
            else:
                mark = "s->first" if isinstance(source, state.First) else "last != 0"
                lines.append(f"{self._cell(cell)} = {mark};")
        for fields in loops.values():
            lines += _loop(self._unpacking(list(fields), list(fields.values())))
        return lines

    def frame(self) -> list[str]:
        """The statements that set the state to its initial values at the start of a stream."""
        lines, places, initial = [], self.storage.cells, self.program.initial
        if self.program.first is None:
            return []
        for array in arrays_of(places[cell] for cell in self.program.frame):
            cells = [cell for cell in self.program.frame if places[cell].array is array]
            start, stop = places[cells[0]].start, places[cells[-1]].start + 1
            lines.append(f"for (int32_t k = {start}; k < {stop}; k++) s->{array.name}[k] = 0;")
            if cells := [cell for cell in cells if cell in initial]:
                body = Body(self.storage, self.constants, [""] * len(cells))
                body.store(cells, body.numbers("value", [initial[cell] for cell in cells]))
                lines += _loop(body)
        return lines

    def section(self, section: LoopSection) -> _CFunction:
        passing = {
            loop
            for (loop, _), (_, turn) in pairwise(turns_in_order(section))
            if any(PREVIOUS in step.args for step in turn)
        }
        passed = [turn[-1].range for loop in passing for turn in section.loops[loop]]
        ctype, bodies = working_type(hull([state.BIT, *passed])), []
        for number, loop in enumerate(section.loops):
            comments = [comment(step.origin for step in turn) for turn in loop]
            bodies.append(body := Steps(self.storage, self.constants, comments))
            last = body.write(loop, ctype, self.output_widths)
            if number in passing:
                body.assign(CExpression("previous", ctype, last.ranges), last)
        lines = []
        for order in stretches(section.order):
            alone = len(set(order)) == 1
            lines += _loop(bodies[order[0]]) if alone else self._interleaved(order, bodies)
        if passing:
            lines = [f"{ctype} previous = 0;", *_void_casts(["previous"], lines), *lines]
        lines = [*_void_casts(["s"], lines), *lines]
        guard = None if section.guard is None else self._cell(section.guard)
        steps = (step for loop in section.loops for step in loop[0])
        return _CFunction(lines, guard, any(isinstance(step.op, Output) for step in steps))

    def _cell(self, cell: int) -> str:
        array, index = self.storage.cells[cell]
        return f"s->{array.name}[{index}]"

    def _unpacking(self, cells: list[int], cuts: list[list[int]]) -> Body:
        """Reads a field into each cell, a byte at a time. `cuts` has the `byte_cuts` of each."""
        body = Body(self.storage, self.constants, [""] * len(cells))
        first = body.numbers("byte", [bits[0] // 8 for bits in cuts])
        sample, value = Elements("sample", BYTE, first, [Range(0, 255)]), symbol(0)
        for k in range(len(cuts[0]) - 1):
            dropped = body.numbers("dropped", [bits[k] % 8 for bits in cuts])
            ones = body.numbers("mask", [(1 << (bits[k + 1] - bits[k])) - 1 for bits in cuts])
            shift = body.numbers("shift", [bits[k] - bits[0] for bits in cuts])
            value |= (sample.at(k) >> dropped).masked(ones) << shift
        body.store(cells, value)
        return body

    def _interleaved(self, order: Sequence[int], bodies: Sequence[Body]) -> list[str]:
        """Writes loops whose turns alternate as a `switch`, with an array for the order."""
        cases = {loop: k for k, loop in enumerate(dict.fromkeys(order))}
        array, ctype = self.constants.array("order", [cases[loop] for loop in order])
        pointers, switch = [], []
        for loop, case in cases.items():
            lines, turns = bodies[loop].finish()
            if turns:
                pointers.append(f"const struct {turns} *next_{turns} = {turns};")
                lines = [f"const struct {turns} *const t = next_{turns}++;", *lines]
            title = "" if turns else bodies[loop].comments[0]
            switch += [f"case {case}: {{{title}", *indented([*lines, "break;"]), "}"]
        return [
            *pointers,
            f"for (const {ctype} *loop = {array}; loop != {array} + {len(order)}; loop++) {{",
            *indented(["switch (*loop) {", *switch, "}"]),
            "}",
        ]


def _loop(body: Body) -> list[str]:
    """The C loop that runs all the turns of a body, one after the other."""
    (lines, turns), count = body.finish(), len(body.comments)
    if turns:
        head = f"for (const struct {turns} *t = {turns}; t != {turns} + {count}; t++) {{"
    elif count > 1:
        head = f"for (int32_t turn = 0; turn < {count}; turn++) {{{body.comments[0]}"
    else:
        head = f"{{{body.comments[0]}"
    return [head, *indented(lines), "}"]


def _names_read(lines: Sequence[str]) -> set[str]:
    code = "\n".join(line.split("//")[0] for line in lines)
    return set(re.findall(r"\b\w+\b(?! = )", code))


def _void_casts(variables: Sequence[str], lines: Sequence[str]) -> Iterator[str]:
    """Keeps compilers from warning of the variables that some lines do not read."""
    read = _names_read(lines)
    return (f"(void){name};" for name in variables if name not in read)
