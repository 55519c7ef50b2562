"""Verilog as Yosys reads it, reduced to one kind of gate, to registers and to memories."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.tools import yowasp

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
# The commonest cells stay whole words, which is far quicker. Yosys breaks the others into bits,
# in up to three steps.
_OTHERS = "t:$not t:$and t:$or t:$xor t:$mux t:$add t:$dff %% %n"
_SCRIPT = """
hierarchy -check -top {top}
proc; flatten; opt_expr -keepdc; opt_clean; wreduce -keepdc; memory_collect; memory_nordff
async2sync; dffunmap
techmap {others}; techmap {others}; techmap {others}
opt_expr -keepdc; opt_clean -purge
write_json gates.json
"""


class Unsupported(LnnError):
    """Logic that is not plainly synchronous, as a hand may write it."""


class Circuit(NamedTuple):
    """Each bit of logic or memory has a number. `known` holds its first value, or -1.

    A row of `gates` is `(y, a, b, s, c)`, in the order of computing. Those from `clocked` on update
    the registers. A row of `reads` or `writes` is a memory's port: the gate before which it acts,
    the memory's first bit, its words, its address bits, its width, where a table's words start
    in `tables` (or -1), and where its address starts in `wires`. Its data follows the address
    there, and a write's enables follow that.
    """

    known: NDArray[np.int8]
    gates: NDArray[np.uint32]
    clocked: int
    reads: NDArray[np.int64]
    writes: NDArray[np.int64]
    wires: NDArray[np.int64]
    tables: NDArray[np.uint64]


@dataclass(frozen=True)
class Design:
    circuit: Circuit
    ports: dict[str, NDArray[np.int64]]


def load(folder: Path, commands: Sequence[str], top: str) -> Design:
    """The module `top`, clocked by `clk`, of what some Yosys commands read."""
    yowasp.yosys("\n".join([*commands, _SCRIPT.format(top=top, others=_OTHERS)]), folder)
    return _Reader(json.loads((folder / "gates.json").read_bytes())["modules"][top]).design()


class _Reader:
    def __init__(self, module: dict[str, Any]) -> None:
        self.ports = {name: _bits(port["bits"]) for name, port in module["ports"].items()}
        self.clock = self.ports["clk"]
        nets = module["netnames"].values()
        self.known = [0, 1] + [-1] * max(max(_bits(net["bits"]), default=0) for net in nets)
        for net in nets:
            for bit, value in zip(
                net["bits"], net["attributes"].get("init", "")[::-1], strict=False
            ):
                if isinstance(bit, int) and value in "01":
                    self.known[bit] = int(value)
        # What computes each bit: a gate's operands, or the number of a read port.
        self.gates: dict[int, tuple[int, ...]] = {}
        self.read_by: dict[int, int] = {}
        self.registers: dict[int, int] = {}
        self.reads: list[list[int]] = []
        self.writes: list[list[int]] = []
        self.wires: list[int] = []
        self.tables: list[int] = []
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
        elif kind != "$scopeinfo":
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
        shape = [len(self.known), size, abits, width, len(self.tables) if is_table else -1]
        self.known += ["01".find(bit) for bit in bits]
        if is_table:
            self.tables += [int(bits[k : k + width][::-1], 2) for k in range(0, len(bits), width)]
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

    def _updates(self) -> list[tuple[int, ...]]:
        """A gate for each register, which replaces the one before it if nothing else reads that."""
        sources = self.registers.values()
        uses = Counter(chain(sources, self.wires, *self.ports.values(), *self.gates.values()))
        # Registers change one after another, so each reads a copy of any other.
        copy = cache(lambda bit: self._new(ZERO, ZERO, ZERO, bit))
        updates = []
        for q, d in self.registers.items():
            gate = self.gates.pop(d) if uses[d] == 1 and d in self.gates else (ZERO, ZERO, ZERO, d)
            updates.append((q, *(copy(x) if x in self.registers and x != q else x for x in gate)))
        return updates

    def design(self) -> Design:
        updates = self._updates()
        # In this graph, the read port `k` is the node `~k`.
        needs = self.gates | {bit: (~port,) for bit, port in self.read_by.items()}
        for port, (*_, abits, _, _, start) in enumerate(self.reads):
            needs[~port] = tuple(self.wires[start : start + abits])
        gates: list[tuple[int, ...]] = []
        reads = []
        try:
            for node in TopologicalSorter(needs).static_order():
                if node < 0:
                    reads.append([len(gates), *self.reads[~node][1:]])
                elif node in self.gates:
                    gates.append((node, *self.gates[node]))
        except CycleError:
            raise Unsupported("it holds a loop with no register") from None
        circuit = Circuit(
            np.array(self.known, np.int8),
            np.array(gates + updates, np.uint32).reshape(-1, 5),
            len(gates),
            np.array(reads, np.int64).reshape(-1, 7),
            np.array(self.writes, np.int64).reshape(-1, 7),
            np.array(self.wires, np.int64),
            np.array(self.tables, np.uint64),
        )
        return Design(circuit, {name: np.array(bits) for name, bits in self.ports.items()})


def _bits(bits: list[int | str]) -> list[int]:
    """Yosys numbers its wires from 2. An X or a Z is taken as 0."""
    return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]
