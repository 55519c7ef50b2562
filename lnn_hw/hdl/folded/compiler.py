"""Writes the program that computes a graph, one node after another."""

from collections import Counter
from dataclasses import dataclass

from lnn_hw.graph import ops, state
from lnn_hw.graph.graph import Graph, Node
from lnn_hw.graph.ops import Range
from lnn_hw.hdl.folded.machine import Machine
from lnn_hw.hdl.folded.program import Action, Keep, Program

BIT = Range(0, 1)
# Up to this many samples, moving each value of a delay is quicker than keeping a ring's pointers.
SHORT_DELAY = 6
# Above this many inputs, the multiplexer on the port gets a register in front as well as behind.
FEW_INPUTS = 8


@dataclass(frozen=True)
class Reading:
    """An input without its low `dropped` bits. With no index it is the start-of-stream flag."""

    index: int | None
    dropped: int = 0


class Compiler:
    """`moments` holds, for each node, the cycle in which the accumulator has it, less an offset."""

    def __init__(self, graph: Graph, lanes: int, serial: bool) -> None:
        self.graph, self.serial = graph, serial
        self.program = Program(lanes, lag=(1 if serial else 2) + (lanes - 1).bit_length())
        self.cells: dict[int, int] = {}
        self.moments: dict[int, tuple[int, int]] = {}
        self.unread = Counter([*graph.outputs, *(arg for node in graph.nodes for arg in node.args)])
        self.temporary: set[int] = set()
        self.current: int | None = None
        self.factor_bits = 0

        ported = self._readings()
        self.readings = list(dict.fromkeys(ported.values()))
        if graph.stateful and Reading(None) not in self.readings:
            self.readings.append(Reading(None))
        self.wait = 1 if len(self.readings) <= FEW_INPUTS else 2
        self.accepted = self.program.load(len(self.readings), self.wait)
        self.machine = Machine(self.program, lanes, serial, reserved=self.accepted - 1)
        homes = {reading: k + self.wait for k, reading in enumerate(self.readings)}
        self.first = homes.get(Reading(None), 0)
        for place, reading in ported.items():
            self.cells[place] = homes[reading]
            self.machine.holds(graph.nodes[place].range)

        for place, node in enumerate(graph.nodes):
            if place not in ported and not isinstance(node.op, ops.Input | ops.Const):
                self._compute(place, node)
        self._emit()

    def _readings(self) -> dict[int, Reading]:
        """The nodes that come straight from the port."""
        found, users = {}, self.graph.users()
        for place, node in enumerate(self.graph.nodes):
            if isinstance(node.op, state.First):
                found[place] = Reading(None)
            elif isinstance(node.op, ops.Input):
                (reader, *others) = users[place]
                op = self.graph.nodes[reader].op
                if reader >= 0 and not others and isinstance(op, ops.Shift):
                    found[reader] = Reading(node.op.index, op.amount)
                else:
                    found[place] = Reading(node.op.index)
        return found

    def _compute(self, place: int, node: Node) -> None:
        carried = self._carried(node)
        self._spill(unless=carried)
        if carried is not None and carried != self.current:
            self.machine.load(self._cell(carried))
        self._node(place, node, carried)
        self.program.settle()
        self.current, self.moments[place] = place, (self.program.now + 1, self.machine.pending)
        for arg in node.args:
            self.unread[arg] -= 1
            if not self.unread[arg] and arg in self.temporary:
                self.machine.release(self.cells[arg])

    def _carried(self, node: Node) -> int | None:
        """The operand that an operation takes in the accumulator. It reads the rest from memory."""
        match node.op:
            case ops.Shift() | ops.Clamp() | ops.Compare() | ops.Table():
                return node.args[0]
            case ops.Select():
                return node.args[2]
            case ops.Extreme():
                return max(node.args)
            case ops.Dot(weights) if not self.serial or max(map(abs, weights)) == 1:
                terms = zip(node.args, weights, strict=True)
                return next((x for x, weight in terms if (x, weight) == (self.current, 1)), None)
            case ops.TNorm() | ops.Multiply() if self.serial:
                return min(node.args, key=lambda arg: (self.graph.nodes[arg].range.width, -arg))
        return None

    def _spill(self, unless: int | None = None) -> None:
        """Stores the accumulator's node, if anything but the next operation is still to read it."""
        place = self.current
        if place is not None and place not in self.cells and self.unread[place] > (place == unless):
            self.cells[place] = self.machine.variable()
            self.temporary.add(place)
            self.machine.store(self.cells[place], self.graph.nodes[place].range)

    def _cell(self, place: int) -> int:
        op = self.graph.nodes[place].op
        return self.machine.constant(op.value) if isinstance(op, ops.Const) else self.cells[place]

    def _node(self, place: int, node: Node, carried: int | None) -> None:
        machine = self.machine
        rest = list(node.args)
        if carried is not None:
            rest.pop(len(rest) - 1 - rest[::-1].index(carried))
        if isinstance(node.op, ops.Multiply | ops.TNorm):
            rest.sort(key=lambda arg: -self.graph.nodes[arg].range.signed_width)
        cells = [self._cell(arg) for arg in rest]
        ranges = [self.graph.nodes[arg].range for arg in node.args]
        own = self.graph.nodes[rest[-1] if carried is None else carried].range
        match node.op:
            case ops.Dot(weights, bias):
                weights = tuple(w for x, w in zip(node.args, weights, strict=True) if x != carried)
                keep = Keep.NOTHING if carried is None else Keep.ALL
                machine.dot(list(zip(cells, weights, strict=True)), bias, keep)
            case ops.Shift(amount):
                machine.shift(amount, own)
            case ops.Clamp():
                machine.clamp(own, node.range)
            case ops.Compare(at):
                machine.compare(at, own)
            case ops.Table(first, entries):
                machine.fetch(machine.table(entries) - first)
            case ops.Select():
                machine.replace_if(*cells)
            case ops.Extreme(largest):
                gap = ops.Dot((1, -1)).range(own, self.graph.nodes[rest[0]].range)
                machine.dot([(cells[0], -1)], keep=Keep.ALL)
                machine.clamp(gap, Range(0, gap.hi) if largest else Range(gap.lo, 0))
                machine.dot([(cells[0], 1)], keep=Keep.ALL)
            case ops.Multiply():
                self._multiply(cells, own)
            case ops.TNorm(bits) if self.serial:
                self._serial_t_norm(cells[0], own, bits)
            case ops.TNorm(bits):
                self._multiply(cells, own)
                machine.pending += (1 << bits) - 1
                machine.shift(bits, Range(0, ranges[0].hi * ranges[1].hi + machine.pending))
            case state.Delay(samples) if samples <= SHORT_DELAY:
                self._short_delay(cells[0], samples, ranges[0])
            case state.Delay(samples):
                self._ring(cells[0], samples, ranges[0])
            case state.Accumulate(_, leak):
                self.cells[place] = self._accumulate(cells[0], leak, node.range)
            case _:
                raise TypeError(f"the folded style has no program for {node.op}")

    def _multiply(self, cells: list[int], multiplier: Range) -> None:
        """A serial engine has the multiplier in its accumulator, and adds for each of its ones."""
        machine, program = self.machine, self.program
        if not self.serial:
            program.add([(cells[0], 0)], Keep.NOTHING, times=cells[1])
            self.factor_bits = max(self.factor_bits, multiplier.signed_width)
            machine.pending = 0
            return
        # a * b = a * (b + 2**k) - a * 2**k makes a signed multiplier unsigned.
        lift = (multiplier.lo < 0) << multiplier.signed_width - 1
        machine.pending += lift
        digits = machine.binary_digits(Range(0, max(multiplier.hi + lift, lift)))
        machine.dot([(cells[0], -1)] if lift else [])
        machine.flush()
        for position, digit in reversed(list(enumerate(digits))):
            program.add([(cells[0], 1)], if_odd=digit)
            machine.release(digit)
            if position:
                program.double()

    def _serial_t_norm(self, cell: int, multiplier: Range, bits: int) -> None:
        """Halving after each partial product rounds just as one shift at the end does."""
        machine = self.machine
        digits = machine.binary_digits(multiplier)
        machine.load(machine.constant((1 << bits) - 1))
        for position in range(bits):
            if position < len(digits):
                self.program.add([(cell, 1)], if_odd=digits[position])
                machine.release(digits[position])
            machine.shift(1, Range(0, (2 << bits) - 1))

    def _restart(self, cell: int, initial: int | None = None) -> None:
        """Loads a cell that the last sample left, or its initial value at a stream's start."""
        self.machine.load(cell)
        self.machine.replace_if(self.first, initial)

    def _short_delay(self, x: int, samples: int, bounds: Range) -> None:
        machine = self.machine
        line = [machine.reserve() for _ in range(samples + 1)]
        for k in reversed(range(samples)):
            self._restart(line[k], x)
            machine.store(line[k + 1], bounds)
        machine.load(x)
        machine.store(line[0], bounds)
        machine.load(line[-1])

    def _ring(self, x: int, samples: int, bounds: Range) -> None:
        """Until the ring is full, its oldest value is the first, at its base."""
        machine, slots = self.machine, Range(0, samples)
        base, head, full = machine.array(samples + 1), machine.reserve(), machine.reserve()
        wraps = machine.variable()
        self._restart(head)
        machine.store(head, slots)
        machine.pending += base
        machine.flush()
        self.program.point()
        machine.load(x)
        machine.store(0, bounds, Action.PUT)
        machine.load(head)
        machine.compare(samples, slots)
        machine.store(wraps, BIT)
        machine.dot([(head, 1)], 1)
        machine.replace_if(wraps, None)
        machine.store(head, slots)
        self._restart(full)
        machine.replace_if(wraps, wraps)
        machine.store(full, BIT)
        machine.dot([])
        machine.replace_if(full, head)
        machine.fetch(base)
        machine.release(wraps)

    def _accumulate(self, x: int, leak: int | None, bounds: Range) -> int:
        machine, total = self.machine, self.machine.reserve()
        self._restart(total)
        if leak is None:
            machine.dot([(x, 1)], keep=Keep.ALL)
        else:
            lost = machine.variable()
            machine.store(total, bounds)
            machine.shift(leak, bounds | Range(0, 0))
            machine.store(lost, bounds)
            machine.dot([(total, 1), (x, 1), (lost, -1)])
            machine.release(lost)
        machine.store(total, bounds)
        return total

    def _emit(self) -> None:
        """Each output but the last has a register, which its number in the address field picks."""
        machine, outputs = self.machine, self.graph.outputs
        self._spill(unless=outputs[0])
        for number, place in enumerate(outputs):
            if place != self.current:
                machine.load(self._cell(place))
            machine.flush()
            self.current = place
            if number < len(outputs) - 1:
                self.program.emit(number)
        self.ended = self.program.end()
