"""A flattened Yosys module, reduced to one kind of gate, to registers and to memories."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError

ZERO, ONE = 0, 1
# Yosys's bitwise cells, by their ports and constants, as `((a ^ b) & s) ^ c`.
_BITWISE: dict[str, tuple[str | int, ...]] = {
    "buf": (ZERO, ZERO, ZERO, "A"),
    "not": ("A", ZERO, ONE, ONE),
    "and": ("A", ZERO, "B", ZERO),
    "or": ("A", ONE, "B", "A"),
    "xor": ("A", ZERO, ONE, "B"),
    "xnor": ("A", ONE, ONE, "B"),
    "mux": ("A", "B", "S", "A"),
}
# The truth tables of four variables.
_VARIABLES = 0xAAAA, 0xCCCC, 0xF0F0, 0xFF00

Gate = tuple[int, ...]


class Unsupported(LnnError):
    """The error for logic that is not plainly synchronous, which an edit by hand may bring in."""


class Circuit(NamedTuple):
    """A design as arrays of gates and memory ports, which compiled code can simulate.

    Each bit of logic or memory has a row of the state. `known` holds its initial value, or -1.

    A row of `gates` is `(y, a, b, s, c)`, and means `y = ((a ^ b) & s) ^ c`. The gates are in the
    order of computing. Those from `clocked` on update the registers.

    A row of `reads` or `writes` is a memory's port. It holds the gate before which the port acts,
    the memory's first bit, its words, its address bits, its width, where a table's words start in
    `tables` (or -1), and where its address starts in `wires`. Its data follows the address there,
    and a write's enables follow that.
    """

    known: NDArray[np.int8]
    gates: NDArray[np.uint32]
    clocked: int
    reads: NDArray[np.int64]
    writes: NDArray[np.int64]
    wires: NDArray[np.int64]
    tables: NDArray[np.uint64]


@dataclass(frozen=True)
class SimulatedDesign:
    """A circuit, and the rows in it that can be driven or watched.

    `ports` holds the rows of each port's bits, `nets` those of the wires marked `keep`, and
    `probes` those of each inner wire marked `probe`. `outputs` names the ports that are outputs,
    and the probes whose mark is 1.
    """

    circuit: Circuit
    ports: dict[str, NDArray[np.int64]]
    outputs: tuple[str, ...]
    nets: NDArray[np.int64]
    probes: dict[str, NDArray[np.int64]]


def read(module: dict[str, Any]) -> SimulatedDesign:
    """Converts a module that `tools.gates` has flattened. Its clock must be `clk`."""
    return _NetlistReader(module).design()


class _NetlistReader:
    """A converter from Yosys's JSON form of a module to a `SimulatedDesign`."""

    def __init__(self, module: dict[str, Any]) -> None:
        self.ports = {name: _bits(port["bits"]) for name, port in module["ports"].items()}
        self.outputs = tuple(k for k, p in module["ports"].items() if p["direction"] == "output")
        self.clock = self.ports["clk"]
        probed = {k: net for k, net in module["netnames"].items() if "probe" in net["attributes"]}
        self.probes = {name: _bits(net["bits"]) for name, net in probed.items()}
        self.outputs += tuple(k for k, net in probed.items() if "1" in net["attributes"]["probe"])
        nets = module["netnames"].values()
        self.nets = [b for net in nets if "keep" in net["attributes"] for b in _bits(net["bits"])]
        self.known = [0, 1] + [-1] * max(max(_bits(net["bits"]), default=0) for net in nets)
        for net in nets:
            for bit, value in zip(
                net["bits"], net["attributes"].get("init", "")[::-1], strict=False
            ):
                if isinstance(bit, int) and value in "01":
                    self.known[bit] = int(value)
        # What computes each bit: a gate's operands, or the number of a read port.
        self.gates: dict[int, Gate] = {}
        self.read_by: dict[int, int] = {}
        self.registers: dict[int, int] = {}
        self.reads: list[list[int]] = []
        self.writes: list[list[int]] = []
        self.wires: list[int] = []
        self.tables: list[int] = []
        self.stored: list[int] = []
        for cell in module["cells"].values():
            self._add(cell["type"], cell["parameters"], cell["connections"])

    def _add(self, kind: str, parameters: dict[str, str], connections: dict[str, list]) -> None:
        pins = {name: _bits(bits) for name, bits in connections.items()}
        name = kind.strip("$_").lower()
        rising = name == "dff_p" or "1" in parameters.get("CLK_POLARITY", "")
        if name in _BITWISE or name == "add":
            self._add_logic(name, "1" in parameters.get("A_SIGNED", ""), pins)
        elif name in ("dff", "dff_p") and rising and pins.get("CLK", pins.get("C")) == self.clock:
            self.registers |= zip(pins["Q"], pins["D"], strict=True)
        elif kind == "$mem_v2":
            self._add_memory(parameters, pins)
        # A register whose clock is tied off feeds itself, and keeps its first value.
        elif kind != "$scopeinfo" and not (name == "ff" and pins["D"] == pins["Q"]):
            raise Unsupported(f"it holds a cell of the kind {kind}")

    def _add_logic(self, name: str, signed: bool, pins: dict[str, list[int]]) -> None:
        def operand(port: str | int, k: int) -> int:
            if isinstance(port, int):
                return port
            bits = pins[port]
            return bits[k] if k < len(bits) else bits[-1] if signed or port == "S" else ZERO

        carry = ZERO
        for k, y in enumerate(pins["Y"]):
            if name != "add":
                self.gates[y] = tuple(operand(port, k) for port in _BITWISE[name])
                continue
            a, b = operand("A", k), operand("B", k)
            self.gates[y] = a, b, ONE, carry
            if k + 1 == len(pins["Y"]):
                break
            if ZERO in (a, b, carry):
                _, a, b = sorted((a, b, carry))
                carry = self._new(a, ZERO, b, ZERO) if a != ZERO else ZERO
            else:
                carry = self._new(a, b, self._new(a, ZERO, ONE, carry), a)

    def _new(self, *operands: int) -> int:
        self.gates[len(self.known)] = operands
        self.known.append(0)
        return len(self.known) - 1

    def _add_memory(self, parameters: dict[str, str], pins: dict[str, list[int]]) -> None:
        size, width, abits = (int(parameters[key], 2) for key in ("SIZE", "WIDTH", "ABITS"))
        odd = "1" in parameters["OFFSET"] or set(pins["WR_CLK"]) - {ZERO, *self.clock}
        if odd or (pins["WR_CLK"] and "0" in parameters["WR_CLK_POLARITY"]):
            raise Unsupported("it holds a memory with an offset, or on another clock edge")
        bits = parameters["INIT"][::-1].ljust(size * width, "x")
        is_table = width <= 64 and "x" not in bits and set(pins["WR_CLK"]) <= {ZERO}
        shape = [len(self.stored), size, abits, width, len(self.tables) if is_table else -1]
        if is_table:
            self.tables += [int(bits[k : k + width][::-1], 2) for k in range(0, len(bits), width)]
        else:
            self.stored += ["01".find(bit) for bit in bits]
        for side, ports, data in ("RD", self.reads, ["DATA"]), ("WR", self.writes, ["DATA", "EN"]):
            for k in range(len(pins[f"{side}_DATA"]) // width):
                if side == "WR" and pins["WR_CLK"][k] == ZERO:
                    continue
                if side == "RD":
                    self.read_by |= dict.fromkeys(pins["RD_DATA"][k * width :][:width], len(ports))
                ports.append([0, *shape, len(self.wires)])
                self.wires += pins[f"{side}_ADDR"][k * abits :][:abits]
                for name in data:
                    self.wires += pins[f"{side}_{name}"][k * width :][:width]

    def _order(self) -> list[int]:
        """Returns the gates' bits in an order of computing, with the read port `k` as `~k`."""
        needs = self.gates | {bit: (~port,) for bit, port in self.read_by.items()}
        for port, (*_, abits, _, _, start) in enumerate(self.reads):
            needs[~port] = tuple(self.wires[start : start + abits])
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError:
            raise Unsupported("it holds a loop with no register") from None

    def _simplify(self) -> None:
        """Drops each gate that is constant, equals an operand or another gate, or is not read.

        A LUT's model is a tree of fifteen multiplexers, of which about three remain.
        """
        same: dict[int, int] = {}
        seen: dict[Gate, int] = {}
        gates = {}
        for y in filter(self.gates.__contains__, self._order()):
            operands = [same.get(x, x) for x in self.gates[y]]
            variables = sorted({*operands} - {ZERO, ONE})
            tables = {ZERO: 0, ONE: 0xFFFF} | dict(zip(variables, _VARIABLES, strict=False))
            a, b, s, c = (tables[x] for x in operands)
            table = (a ^ b) & s ^ c
            equal = next((x for x in tables if tables[x] == table), None)
            same[y] = seen.setdefault((table, *variables), y) if equal is None else equal
            if same[y] == y:
                gates[y] = tuple(operands)
        self.registers = {q: same.get(d, d) for q, d in self.registers.items()}
        for bits in (self.wires, self.nets, *self.ports.values(), *self.probes.values()):
            bits[:] = [same.get(bit, bit) for bit in bits]
        live, pending = set(), list(self._visible())
        while pending:
            if (bit := pending.pop()) not in live:
                live.add(bit)
                pending += gates.get(bit) or [self.registers.get(bit, ZERO)]
        self.gates = {y: gate for y, gate in gates.items() if y in live}
        self.registers = {q: d for q, d in self.registers.items() if q in live}

    def _visible(self) -> Iterable[int]:
        return chain((ZERO, ONE), self.wires, self.nets, *self.ports.values())

    def _updates(self) -> list[Gate]:
        """Returns a gate for each register. It absorbs the gate before, if only it reads that."""
        uses = Counter(chain(self.registers.values(), self._visible(), *self.gates.values()))
        # Registers change one after another, so each reads a copy of any other.
        copy = cache(lambda bit: self._new(ZERO, ZERO, ZERO, bit))
        updates = []
        for q, d in self.registers.items():
            gate = self.gates.pop(d) if uses[d] == 1 and d in self.gates else (ZERO, ZERO, ZERO, d)
            updates.append((q, *(copy(x) if x in self.registers and x != q else x for x in gate)))
        return updates

    def _rows(self, gates: list[Gate]) -> NDArray[np.int64]:
        """Assigns each bit a row. Rows are reused, so that the state stays in the CPU's cache."""
        passing = self.gates.keys() - set(self._visible())
        lasting = sorted({*self._visible(), *chain(*gates)} - passing)
        rows = {bit: row for row, bit in enumerate(lasting)}
        last_use = {bit: place for place, gate in enumerate(gates) for bit in gate}
        free: list[int] = []
        unused = count(len(lasting))
        for place, (y, *operands) in enumerate(gates):
            free += [rows[x] for x in {*operands} if x in passing and last_use[x] == place]
            if y in passing:
                rows[y] = free.pop() if free else next(unused)
        table = np.zeros(len(self.known), np.int64)
        table[list(rows)] = list(rows.values())
        return table

    def design(self) -> SimulatedDesign:
        self._simplify()
        updates = self._updates()
        gates: list[Gate] = []
        reads = []
        for node in self._order():
            if node < 0:
                reads.append([len(gates), *self.reads[~node][1:]])
            elif node in self.gates:
                gates.append((node, *self.gates[node]))
        rows = self._rows(gates + updates)
        known = np.zeros(rows.max() + 1, np.int8)
        known[rows[rows > 0]] = np.array(self.known)[rows > 0]
        # The memories' bits follow those of the logic.
        ports = [np.array(side, np.int64).reshape(-1, 7) for side in (reads, self.writes)]
        for side in ports:
            side[:, 1] += len(known)
        circuit = Circuit(
            np.concatenate([known, np.array(self.stored, np.int8)]),
            rows[np.array(gates + updates, np.int64).reshape(-1, 5)].astype(np.uint32),
            len(gates),
            ports[0],
            ports[1],
            rows[self.wires],
            np.array(self.tables, np.uint64),
        )
        pins = {name: rows[bits] for name, bits in self.ports.items()}
        probes = {name: rows[bits] for name, bits in self.probes.items()}
        return SimulatedDesign(circuit, pins, self.outputs, np.unique(rows[self.nets]), probes)


def _bits(bits: list[int | str]) -> list[int]:
    """Returns the numbers of some bits. 0 and 1 are the constants, and an X or a Z becomes 0."""
    return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]
