"""Carries the results of cells to the stages that read them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, groupby

from amaranth import C, Cat, Module, Mux, Signal, Value

from lnn_hw.hdl.datapath import Datapath
from lnn_hw.hdl.parallel.netlist import Bit, Cell
from lnn_hw.hdl.parallel.waits import Conveyor


class Wires:
    """The results of cells, in whichever stage they are read. Registers are made on demand.

    Given a `printed` datapath, these registers and the `plain` cells go there, and not into `m`.
    """

    def __init__(
        self, m: Module, moves: Signal, conveyors: Sequence[Conveyor], printed: Datapath | None
    ) -> None:
        self.m, self.moves, self.printed = m, moves, printed
        self.plain: set[int] = set()
        self.drivers: dict[int, int] = {}
        self.sources: dict[int, tuple[str, int, Value]] = {}
        self.static: set[int] = set()
        self.signals: dict[tuple[int, int], Signal] = {}
        # A net comes out of a conveyor as a net of its own, with a number beyond all others.
        self.exits: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.entrances = []
        numbers = count(1 << 40, 2)
        for k, conveyor in enumerate(conveyors):
            entrance, way_out = conveyor.build(m, f"waiting{k}", moves)
            self.entrances.append((entrance, conveyor.taps))
            for lane, (net, stage) in enumerate(conveyor.taps):
                new, due = next(numbers), stage + conveyor.length
                self.exits[net].append((due, new))
                self.drivers[new], self.sources[new] = (
                    new,
                    (f"waited{k}_{lane}", due, way_out[lane]),
                )

    def feed_conveyors(self) -> None:
        """Connects the inputs of the conveyors. Call it after every cell has been driven."""
        for entrance, taps in self.entrances:
            self.m.d.comb += entrance.eq(Cat(self.read([2 * net], stage) for net, stage in taps))

    def drive(self, cell: Cell, name: str, stage: int, value: Value) -> None:
        self.drivers |= dict.fromkeys(cell.nets, cell.net)
        self.sources[cell.net] = name, stage, value
        if cell.kind.plain:
            self.plain.add(cell.net)
        if cell.kind.static:
            self.static.add(cell.net)

    def show(self, name: str, bits: Sequence[Bit], stage: int) -> None:
        """Adds a named wire that is only there to be watched. No logic depends on it."""
        signal = Signal(len(bits), name=name, attrs={"keep": 1})
        self._assign(signal, self.read(bits, stage, plain=True), plain=True)

    def read(self, bits: Sequence[Bit], stage: int, plain: bool = False) -> Value:
        """Some bits as they are in a stage, for a `plain` cell or for any other use."""

        def run_of(item: tuple[int, Bit]) -> tuple[int, int, int]:
            """Equal for neighbouring bits of one cell, which become one slice."""
            position, bit = item
            return self.drivers.get(bit >> 1, 0), (bit >> 1) - position, bit & 1

        def latest(bit: Bit) -> Bit:
            passed = [new for due, new in self.exits.get(bit >> 1, ()) if due <= stage]
            return 2 * passed[-1] + (bit & 1) if passed else bit

        slices = []
        for (first, _, inverted), items in groupby(enumerate(map(latest, bits)), run_of):
            nets = [bit >> 1 for _, bit in items]
            if not first:
                slices.append(C(inverted, 1))
                continue
            signal = self._signal(first, stage)
            if self.printed and not plain:
                self.printed.share(signal)
            is_all = len(nets) == len(signal)
            part = signal if is_all else signal[nets[0] - first : nets[-1] - first + 1]
            slices.append(~part if inverted else part)
        return slices[0] if len(slices) == 1 else Cat(*slices)

    def _signal(self, first: int, stage: int) -> Signal:
        name, made, value = self.sources[first]
        stage = made if first in self.static else stage
        if (first, stage) in self.signals:
            return self.signals[first, stage]
        plain = first in self.plain
        for now in range(min(stage, made + 1) if plain else made, stage + 1):
            if (first, now) not in self.signals:
                signal = Signal(len(value), name=f"{name}_s{now}", reset_less=True)
                before = self.signals.get((first, now - 1), value)
                if now == made:
                    self._assign(signal, value, plain)
                elif self.printed:
                    self.printed.register(signal, before, self.moves)
                else:
                    self.m.d.sync += signal.eq(Mux(self.moves, before, signal))
                self.signals[first, now] = signal
        return self.signals[first, stage]

    def _assign(self, signal: Signal, value: Value, plain: bool) -> None:
        if self.printed and plain:
            self.printed.assign(signal, value)
        else:
            self.m.d.comb += signal.eq(value)
