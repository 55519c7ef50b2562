"""Rolls a graph into loops, by the units that its nodes came from.

A turn is one unit of the model, such as a filter, a statistic, a threshold or a neuron. A unit that
is large or rare is taken one operation at a time instead, with those that only finish its value.
Turns that do the same steps are the turns of one loop.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Node
from lnn_hw.graph.loops import (
    COPY,
    PREVIOUS,
    CellOperand,
    InputCell,
    LoopProgram,
    LoopSection,
    LoopStep,
    Operand,
    Output,
    RingArray,
    Row,
    StepOperand,
    Turn,
)
from lnn_hw.graph.ops import Op, Range
from lnn_hw.graph.rates import NodeRates
from lnn_hw.graph.registers import spell_out
from lnn_hw.graph.tapes import Scan, Tape

# A unit is one turn if it has at most the first number of steps, or if it has at most the second
# and its section has `COMMON` units like it.
SMALL_UNIT, LARGE_UNIT, COMMON = 8, 24, 4
# A sum is a row from the first number of terms if it reads only other turns, else from the second.
SHORT_ROW, LONG_ROW = 3, 9

Places = list[int]


def roll(rates: NodeRates) -> LoopProgram:
    """The loops of the graph of `rates`, which must be optimised."""
    return _Roller(rates).program


class _Roller:
    """A writer of the `LoopProgram` of one graph: it finds turns, orders them and gives cells."""

    def __init__(self, rates: NodeRates) -> None:
        self.spelt = spelt = spell_out(rates)
        self.nodes = nodes = spelt.nodes
        self.updates = {n.args[0]: p for p, n in enumerate(nodes) if n.op == state.Update()}
        self.reads = [n.args[1:] if isinstance(n.op, state.Update) else n.args for n in nodes]
        self.readers: list[Places] = [[] for _ in nodes]
        for place, args in enumerate(self.reads):
            for arg in args:
                self.readers[arg].append(place)
        self.guards = {s.guard: s.start for s in spelt.stretches if s.guard is not None}
        # A register is read in its own cell, unless that happens after its update.
        self.copied = {
            register
            for register, update in self.updates.items()
            if max([self.guards.get(register, 0), *self.readers[register]]) > update
        }
        self.rows: set[int] = set()
        starts = [*(stretch.start for stretch in spelt.stretches), len(nodes)]
        self.turns = [self._ordered(self._turns(range(*ends))) for ends in pairwise(starts)]
        self.tables = _merged_tables(node.op for node in nodes if isinstance(node.op, ops.Table))
        self.program = self._program(rates.graph.tunables)

    def _units(self, places: range) -> list[Places]:
        """The steps of each unit. A register is copied just before it is first used."""
        copies = defaultdict[int, Places](list)
        for register in sorted(self.copied.intersection(places)):
            used = min([self.updates[register], *self.readers[register]])
            copies[used if used in places else register].append(register)
        units: list[Places] = []
        unit_of: dict[int, int] = {}
        origin: str | None = None
        for place in places:
            node = self.nodes[place]
            if place in self.spelt.cuts:
                origin = None
            needs_no_step = isinstance(node.op, ops.Const | InputCell | state.Register)
            if not (steps := copies[place] + ([] if needs_no_step else [place])):
                continue
            # The optimiser moves the last sum of a unit into its reader, and this moves it back.
            sources = {unit_of.get(x) for x in node.args} if len(node.args) >= SHORT_ROW else {None}
            if isinstance(node.op, ops.Dot) and len(sources) == 1 and steps == [place]:
                (source,) = sources
                if source is not None and all(
                    self._is_within(x, units[source], place) for x in node.args
                ):
                    units[source].append(place)
                    unit_of[place] = source
                    continue
            if node.origin != origin:
                units.append([])
                origin = node.origin
            units[-1] += steps
            unit_of |= dict.fromkeys(steps, len(units) - 1)
        return units

    def _is_within(self, place: int, unit: Places, last: int) -> bool:
        """Whether nothing reads a value but the steps of a small unit, and one more."""
        return len(unit) < LARGE_UNIT and all(x == last or x in unit for x in self.readers[place])

    def _turns(self, places: range) -> list[Places]:
        units = self._units(places)
        for unit in units:
            self._find_rows(unit)
        shapes = [self._wiring(unit) if len(unit) <= LARGE_UNIT else None for unit in units]
        counts, turns = Counter(shapes), []
        for unit, shape in zip(units, shapes, strict=True):
            if self._is_one_turn(unit, counts[shape] if shape else 0):
                turns.append(unit)
                continue
            for chain in self._chains(unit):
                self._find_rows(chain)
                turns.append(chain)
        return turns

    def _is_one_turn(self, unit: Places, alike: int) -> bool:
        if isinstance(self.nodes[unit[0]].op, Output) or alike >= COMMON:
            return True
        return len(unit) <= SMALL_UNIT or (alike > 0 and unit[0] in self.spelt.clocks)

    def _find_rows(self, turn: Places) -> None:
        in_turn = {
            *turn,
            *(self.nodes[p].args[0] for p in turn if self.nodes[p].op == state.Update()),
        }
        for place in turn:
            node = self.nodes[place]
            if isinstance(node.op, ops.Dot) and len(node.args) >= SHORT_ROW:
                constant = any(isinstance(self.nodes[x].op, ops.Const) for x in node.args)
                if not constant and (len(node.args) >= LONG_ROW or in_turn.isdisjoint(node.args)):
                    self.rows.add(place)

    def _chains(self, unit: Places) -> list[Places]:
        """Each operation of a unit, with the steps after it that bring in no other value.

        A choice that several steps read ends one round of an algorithm, such as a root's.
        """
        chains, known = [[unit[0]]], {unit[0], *self.reads[unit[0]]}
        for before, place in pairwise(unit):
            args = {x for x in self.reads[place] if not isinstance(self.nodes[x].op, ops.Const)}
            chosen = self.nodes[before].op == ops.Select() and self.readers[before] != [place]
            tests = any(isinstance(self.nodes[x].op, ops.Compare) for x in chains[-1])
            follows = args == {before} or (tests and args <= known)
            if follows and not chosen and len(chains[-1]) < SMALL_UNIT:
                chains[-1].append(place)
            else:
                chains.append([place])
                known = set()
            known |= {place, *args}
        return chains

    def _wiring(self, unit: Places) -> Hashable:
        """A key for a unit's operations and connections, which ignores its numbers."""
        steps = {place: k for k, place in enumerate(unit)}
        return tuple(
            Row if p in self.rows else (_kind(self.nodes[p].op), *map(steps.get, self.reads[p]))
            for p in unit
        )

    def _ordered(self, turns: list[Places]) -> list[Places]:
        """The turns in the order of running.

        The clocks come first. The only turn that reads a value comes straight after it.
        """
        turn_of = {place: k for k, turn in enumerate(turns) for place in turn}
        after: list[set[int]] = [set() for _ in turns]
        for place, k in turn_of.items():
            after[k].update(turn_of[x] for x in self.readers[place] if x in turn_of)
        for register, update in self.updates.items():
            early = [register] if register in self.copied else self.readers[register]
            for place in early if update in turn_of else ():
                if place in turn_of:
                    after[turn_of[place]].add(turn_of[update])
        if turns and isinstance(self.nodes[turns[-1][0]].op, Output):
            for later in after:
                later.add(len(turns) - 1)
        waits = Counter(k for before, later in enumerate(after) for k in later - {before})

        # A value that one turn reads is computed just before it, so that it needs no cell for long.
        due, listed = (
            list(range(len(turns))),
            {x for row in self.rows for x in self.nodes[row].args},
        )
        for k, (*_, last) in reversed(list(enumerate(turns))):
            readers = {turn_of.get(x) for x in self.readers[last]}
            stores = last in listed or self.nodes[last].op == state.Update()
            if len(readers) == 1 and readers <= after[k] - {k} and not stores:
                due[k] = min(due[later] for later in after[k] - {k})

        def rank(k: int) -> tuple[bool, int, int]:
            return turns[k][-1] not in self.spelt.clocks, due[k], k

        ready, order = sorted(rank(k) for k in range(len(turns)) if not waits[k]), []
        following: int | None = None
        while ready or following is not None:
            now = heapq.heappop(ready)[-1] if following is None else following
            order.append(turns[now])
            readers, following = {turn_of.get(x) for x in self.readers[turns[now][-1]]}, None
            for k in after[now] - {now}:
                waits[k] -= 1
                if not waits[k] and readers == {k}:
                    following = k
                elif not waits[k]:
                    heapq.heappush(ready, rank(k))
        return order

    def _program(self, tunables: Sequence[state.Register]) -> LoopProgram:
        nodes = self.nodes
        registers = {p: n.op for p, n in enumerate(nodes) if isinstance(n.op, state.Register)}
        restarts = any(not register.tunable for register in registers.values())
        ported = [node.op for node in nodes if isinstance(node.op, InputCell)]
        readings = list(dict.fromkeys([*ported, InputCell(state.First())] if restarts else ported))
        self.cells = [reading.range() for reading in readings]
        numbers = {reading: k for k, reading in enumerate(readings)}
        self.cell_of = {
            p: numbers[n.op] for p, n in enumerate(nodes) if isinstance(n.op, InputCell)
        }
        self.cells += [register.bounds for register in tunables]
        self.homes = {
            p: len(readings) + tunables.index(r) for p, r in registers.items() if r.tunable
        }

        start = len(self.cells)
        fixed = [p for p, r in registers.items() if not r.tunable and p not in self.updates]
        for register in fixed:
            self.homes[register] = self._new_cell(nodes[register].range)
        listed = {x for row in self.rows for x in nodes[row].args}
        for place in (place for turns in self.turns for turn in turns for place in turn):
            node = nodes[place]
            if isinstance(node.op, state.Update):
                if node.args[0] not in self.homes:
                    self.homes[node.args[0]] = self._new_cell(node.range)
                self.cell_of[place] = self.homes[node.args[0]]
            elif place in listed:
                self.cell_of[place] = self._new_cell(node.range)
        self.cell_of |= {p: home for p, home in self.homes.items() if p not in self.copied}
        self.frame = range(start, len(self.cells))

        self.free: list[int] = []
        self.unread = [len(readers) for readers in self.readers]
        sections = [self._section(number) for number, turns in enumerate(self.turns) if turns]
        initial = {
            self.homes[p]: r.initial for p, r in registers.items() if r.initial and not r.tunable
        }
        return LoopProgram(
            tuple(readings),
            tuple(self.cells),
            len(readings),
            self.frame,
            tuple(sorted(home for home in self.homes.values() if home in self.frame)),
            numbers[InputCell(state.First())] if restarts else None,
            initial,
            tuple(dict.fromkeys(self.tables.values())),
            tuple(node.op for node in nodes if isinstance(node.op, RingArray)),
            tuple(sections),
            tuple(dict.fromkeys(node.op.tape for node in nodes if isinstance(node.op, Scan))),
        )

    def _new_cell(self, bounds: Range) -> int:
        self.cells.append(bounds)
        return len(self.cells) - 1

    def _section(self, number: int) -> LoopSection:
        stretch, turns = self.spelt.stretches[number], self.turns[number]
        loops: dict[Hashable, list[Turn]] = {}
        shapes, passed = [], self._passed(turns)
        for k, places in enumerate(turns):
            turn = self._turn(places, passed.get(k - 1), passed.get(k))
            shapes.append(self._shape(turn))
            loops.setdefault(shapes[-1], []).append(turn)
        numbers = {shape: k for k, shape in enumerate(loops)}
        guard = None if stretch.guard is None else self.cell_of[stretch.guard]
        order = tuple(numbers[shape] for shape in shapes)
        return LoopSection(stretch.need, guard, tuple(map(tuple, loops.values())), order)

    def _passed(self, turns: list[Places]) -> dict[int, int]:
        """The values that go straight to the next turn, by the number of the turn that gives them.

        They need no cell. But that makes a loop of its own, which a few turns are not worth.
        """
        passed = {
            k: last
            for k, ((*_, last), following) in enumerate(pairwise(turns))
            if self.readers[last] and set(self.readers[last]) <= set(following)
            if last not in self.cell_of and last not in self.guards
        }
        wirings = [self._wiring(turn) for turn in turns]
        alike = Counter(wirings)
        while True:
            ways = [
                (
                    wiring,
                    k in passed,
                    *(x == passed.get(k - 1) for p in turn for x in self.reads[p]),
                )
                if k - 1 in passed
                else (wiring, k in passed)
                for k, (wiring, turn) in enumerate(zip(wirings, turns, strict=True))
            ]
            counts = Counter(ways)
            rare = {k for k, way in enumerate(ways) if counts[way] < min(COMMON, alike[way[0]])}
            still_passed = {k: last for k, last in passed.items() if rare.isdisjoint((k, k + 1))}
            if still_passed == passed:
                return passed
            passed = still_passed

    def _turn(self, places: Places, previous: int | None, passed: int | None) -> Turn:
        """The steps of some nodes. The one that is `passed` is read only by the next turn."""
        earlier = {place: StepOperand(k) for k, place in enumerate(places)}
        if previous is not None:
            earlier[previous] = PREVIOUS
        steps = []
        for place in places:
            node, reads = self.nodes[place], self.reads[place]
            op, args = self._operation(place, node), [self._operand(x, earlier) for x in reads]
            bounds = tuple(self.nodes[x].range for x in reads)
            if isinstance(op, Row):
                args = [CellOperand(self.cell_of[x]) for x in reads]
            elif place in self.copied:
                args, bounds = [CellOperand(self.homes[place])], (node.range,)
            for x in reads:
                self.unread[x] -= 1
                self._release(x)
            readers = self.readers[place]
            local = readers and place not in self.guards and all(x in earlier for x in readers)
            needs_cell = not (local or place == passed or isinstance(op, Output))
            if needs_cell and place not in self.cell_of:
                self.cell_of[place] = cell = (
                    self.free.pop() if self.free else self._new_cell(node.range)
                )
                self.cells[cell] |= node.range
                self._release(place)
            names = self.spelt.names.get(place, ())
            steps.append(
                LoopStep(
                    op, tuple(args), bounds, node.range, self.cell_of.get(place), node.origin, names
                )
            )
        return tuple(steps)

    def _operation(self, place: int, node: Node) -> Op:
        match node.op:
            case state.Register() | state.Update():
                return COPY
            case ops.Dot(weights, bias) if place in self.rows:
                return Row(weights, bias)
            case ops.Table():
                return self.tables[node.op]
        return node.op

    def _operand(self, place: int, earlier: dict[int, StepOperand]) -> Operand:
        if isinstance(op := self.nodes[place].op, ops.Const):
            return op
        return earlier[place] if place in earlier else CellOperand(self.cell_of[place])

    def _release(self, place: int) -> None:
        """Frees a value's cell once nothing more reads it. A guard's cell is never freed."""
        shared = self.cell_of.get(place, -1) >= self.frame.stop
        if shared and not self.unread[place] and place not in self.guards:
            self.free.append(self.cell_of[place])

    def _shape(self, turn: Turn) -> Hashable:
        """A key that is the same for the turns of one loop."""
        return tuple(
            (
                _kind(step.op),
                None if step.cell is None else step.cell in self.frame,
                *(() if isinstance(step.op, Row) else map(_source, step.args)),
            )
            for step in turn
        )


def _source(arg: Operand) -> Hashable:
    return arg.step if isinstance(arg, StepOperand) else type(arg).__name__


def _kind(op: Op) -> Hashable:
    """An operation without its numbers. A plain sum or difference is a kind of its own."""
    match op:
        case Row():
            return Row
        case ops.Dot(weights) if all(abs(weight) == 1 for weight in weights):
            return weights
        case ops.TNorm(1) | ops.Extreme() | ops.NearestExample() | Output() | Tape():
            return op
        case Scan():
            return op.tape, op.kind, op.shape, op.is_tap, op.is_weighted, op.gap > 0
    return type(op)


def _merged_tables(tables: Iterable[ops.Table]) -> dict[ops.Table, ops.Table]:
    """For each table, one that holds it. The optimiser cuts one curve to many operands' ranges."""
    merged: list[ops.Table] = []
    numbers = {}
    for table in sorted(dict.fromkeys(tables), key=lambda table: -len(table.entries)):
        for number, longer in enumerate(merged):
            a, b = sorted((table, longer), key=lambda table: table.first)
            common = a.entries[b.first - a.first :][: len(b.entries)]
            if common and common == b.entries[: len(common)]:
                numbers[table] = number
                merged[number] = replace(a, entries=a.entries + b.entries[len(common) :])
                break
        else:
            numbers[table] = len(merged)
            merged.append(table)
    return {table: merged[number] for table, number in numbers.items()}
