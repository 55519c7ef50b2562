"""Any module, driven at its ports from one clock edge to the next."""

import numpy as np
from lnn_hw.sim import events
from lnn_hw.sim.circuit import SimulatedDesign
from lnn_hw.sim.events import COMPUTED, TOGGLES, CircuitState, EventCircuit, cycle, put, settle
from numpy.typing import NDArray

from lnn_hw.jit import cached_njit

# A return to Python takes about as long as computing this many gates.
CALL_EFFORT = 2000


class Chip:
    """A simulated design, whose ports are set and read by name. Its inputs start at 0.

    `toggles` counts the changes of its nets in all `cycles` so far. `effort` measures the time that
    the simulation has taken, in gates, and so is the same in every run.
    """

    def __init__(self, design: SimulatedDesign) -> None:
        self.design, self.cycles, self.toggles, self.effort = design, 0, 0, 0
        self._net = events.network(design)
        self._ports = {name: rows.tolist() for name, rows in (design.ports | design.probes).items()}
        self._watched: dict[tuple[str, ...], NDArray] = {}
        self.power_up()

    def power_up(self) -> None:
        """Starts again from the state that the design is configured with."""
        self._state = events.power_up(self._net, self.design.circuit)
        # The inputs' rows that are to change before the next cycle, and their bits.
        self._inputs: dict[int, int] = {}
        for port in self.design.ports.keys() - self.design.outputs:
            self[port] = 0
        toggles = self.toggles
        self.advance(0)
        self.toggles = toggles

    def __setitem__(self, port: str, value: int) -> None:
        for k, row in enumerate(self._ports[port]):
            self._inputs[row] = value >> k & 1

    def __getitem__(self, port: str) -> int:
        """Returns an input as it was set, or an output or a probe as `advance` left it."""
        value, bits = 0, self._state.bits
        for k, row in enumerate(self._ports[port]):
            value |= self._inputs.get(row, bits.item(row)) << k
        return value

    def advance(self, cycles: int, until: tuple[str, ...] = ()) -> int:
        """Runs for some cycles, or until an edge changes a port in `until`. Returns the cycles."""
        self._drive()
        ran = _advance(self._net, self._state, self._rows(until), cycles)
        self._count(ran)
        return ran

    def play(self, inputs: tuple[str, ...], levels: NDArray, cycles: int, output: str) -> NDArray:
        """Gives some inputs each row of `levels` in turn, for `cycles` cycles each.

        Returns the bit of an `output` after every cycle.
        """
        self._drive()
        heard = np.empty((len(levels), cycles), np.uint8)
        rows, (source,) = self._rows(inputs), self._ports[output]
        _play(self._net, self._state, rows, levels.astype(np.uint8), source, heard)
        self._count(heard.size)
        return heard

    def feed(self, instance: str, words: NDArray, patience: int, *, pause: bool) -> bool:
        """Gives words straight to the stream port of an instance with probes, and lets it finish.

        Each row of `words` holds a word's bytes, lowest first. With `pause`, the rest of the design
        stands still meanwhile. The port is left as it was, and no `cycles` or `toggles` count.
        Returns whether the instance took each word within `patience` cycles.
        """
        self.advance(0)
        net, state, probes = self._net, self._state, self.design.probes
        data, valid, ready = (probes[f"{instance}.s_axis_t{x}"] for x in ("data", "valid", "ready"))
        forced, inverted = self._origins(np.append(data, valid))
        before = state.bits[forced]
        if pause:
            instance_outputs = [probes[f"{instance}.m_axis_t{x}"] for x in ("data", "valid")]
            names = (name for name in probes if name.startswith(f"{instance}."))
            instance_inputs = [probes[name] for name in names if name not in self.design.outputs]
            ends = self._origins(np.concatenate(instance_inputs))[0]
            in_instance = events.cone(
                net, self.design.circuit, np.concatenate([ready, *instance_outputs]), ends
            )
            state.held[:] = ~in_instance
        state.held[forced] = True
        bits = np.unpackbits(words, axis=1, count=len(data), bitorder="little") ^ inverted[:-1]
        fed = _feed(net, state, forced[:-1], forced[-1:], inverted[-1:], ready[0], bits, patience)
        put(net, state, forced, before)
        state.held[:], state.due[:] = False, ~np.uint64(0)
        settle(net, state)
        state.counts[TOGGLES] = 0
        self._count(0)
        return fed

    def _origins(self, rows: NDArray) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Traces each row back through any inverters. Returns the sources, and which are inverted.

        Yosys merges an inverter into the gates that read it, even across an instance's port. Those
        gates then read the inverter's input, and not the probe.
        """
        inverters = {}
        for y, *operands in self._net.nodes[: 64 * self._net.clocked].tolist():
            if y > 1 and len(sources := {*operands} - {0, 1}) == 1:
                a, b, select, c = (x if x <= 1 else 0 for x in operands)
                # No gate is constant or a buffer, so one that turns 0 into 1 is an inverter.
                if (a ^ b) & select ^ c:
                    inverters[y] = sources.pop()
        origins, inverted = rows.astype(np.int64), np.zeros(len(rows), np.uint8)
        for k in range(len(rows)):
            while origins[k] in inverters:
                origins[k], inverted[k] = inverters[origins[k]], 1 - inverted[k]
        return origins, inverted

    def _rows(self, ports: tuple[str, ...]) -> NDArray[np.int64]:
        if ports not in self._watched:
            rows = [row for port in ports for row in self._ports[port]]
            self._watched[ports] = np.array(rows, np.int64)
        return self._watched[ports]

    def _drive(self) -> None:
        bits = self._state.bits
        changed = {row: bit for row, bit in self._inputs.items() if bits.item(row) != bit}
        self._inputs.clear()
        if changed:
            rows, levels = np.array(list(changed)), np.array(list(changed.values()), np.uint8)
            put(self._net, self._state, rows, levels)

    def _count(self, cycles: int) -> None:
        counts = self._state.counts
        self.cycles, self.toggles = self.cycles + cycles, self.toggles + counts.item(TOGGLES)
        self.effort += counts.item(COMPUTED) + CALL_EFFORT
        counts.fill(0)


@cached_njit(nogil=True)
def _advance(net: EventCircuit, state: CircuitState, watched: NDArray, cycles: int) -> int:
    settle(net, state)
    bits = state.bits
    before = bits[watched]
    for done in range(cycles):
        cycle(net, state)
        for k in range(len(watched)):
            if bits[watched[k]] != before[k]:
                return done + 1
    return cycles


@cached_njit(nogil=True)
def _play(
    net: EventCircuit,
    state: CircuitState,
    rows: NDArray,
    levels: NDArray,
    source: int,
    heard: NDArray,
) -> None:
    for step in range(len(levels)):
        put(net, state, rows, levels[step])
        settle(net, state)
        for k in range(heard.shape[1]):
            cycle(net, state)
            heard[step, k] = state.bits[source]


@cached_njit(nogil=True)
def _feed(
    net: EventCircuit,
    state: CircuitState,
    data: NDArray,
    valid: NDArray,
    idle: NDArray,
    ready: int,
    words: NDArray,
    patience: int,
) -> bool:
    put(net, state, valid, idle ^ np.uint8(1))
    for word in words:
        put(net, state, data, word)
        settle(net, state)
        waited = 0
        while not state.bits[ready]:
            cycle(net, state)
            if (waited := waited + 1) > patience:
                return False
        cycle(net, state)
    put(net, state, valid, idle)
    settle(net, state)
    for _ in range(patience):
        cycle(net, state)
    return True
