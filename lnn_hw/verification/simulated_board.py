"""`--port sim` for a build with a sensor: its top level with emulated parts, and any faults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.sensors import emulation
from lnn_hw.sim.chip import Chip
from lnn_hw.sim.serial_lines import uart_levels
from lnn_hw.verification.bulk import load
from lnn_hw.verification.rig import Rig, emulator

# Where reports skip samples, a simulated sensor is watched for the time of this many reports.
WATCHED_REPORTS = 64
# A parallel converter counts as unplugged after up to this many seconds.
PINNED_SECONDS = 0.0025
# No emulated converter follows these wires.
UNHEEDED_WIRES = frozenset({"range", "reset"})


@dataclass(frozen=True)
class Faults:
    """What is wrong with a simulated board.

    `stuck` has the level of each wire that is shorted. Parts that are `unplugged` leave every wire
    to its pull-up. The first part may give another `identity`, and run at another `speed`.
    """

    stuck: Mapping[str, int] = field(default_factory=dict)
    unplugged: bool = False
    identity: int | None = None
    speed: float = 1


def chip_of(top: Top, verilog: bytes) -> Chip:
    """Returns a simulator for a top level with the core in `verilog`."""
    with TemporaryDirectory() as name:
        work = Path(name)
        (work / "top.il").write_text(top.rtlil("lnn_hw__top"), encoding="utf-8")
        (work / "core.v").write_bytes(verilog)
        return Chip(load(work, ["read_rtlil top.il", "read_verilog core.v"], "lnn_hw__top"))


class _BoardWires:
    """A chip's ports as the parts see them, through wires of which some are `stuck`."""

    def __init__(self, chip: Chip, stuck: Mapping[str, int]) -> None:
        self.chip, self.stuck = chip, stuck

    @property
    def cycles(self) -> int:
        return self.chip.cycles

    def __getitem__(self, port: str) -> int:
        return self.stuck.get(port, self.chip[port])

    def __setitem__(self, port: str, value: int) -> None:
        self.chip[port] = self.stuck.get(port, value)


class SimulatedBoard(Rig):
    """A simulated board, which serves as a `host.listener.SensorLine` in simulated time.

    Its parts give the rows of unsigned `counts` over and over.
    """

    name = "sim"

    def __init__(self, chip: Chip, top: Top, counts: NDArray, faults: Faults) -> None:
        link, rows = top.link, counts.tolist()
        assert isinstance(link, SensorLink)
        assert link.reports
        super().__init__(chip, top, lambda number: rows[number % len(rows)])
        self.counts, self.stuck = counts, self._stuck_ports(faults)
        self.parts = emulator(_BoardWires(chip, self.stuck), link, self.parts.counts)
        self._alter_part(faults)
        for port in self.stuck.keys() - chip.design.outputs:
            chip[port] = self.stuck[port]
        self.report_cycles = link.report_cycles(link.reports, link.baud)
        hz, between = float(link.clock.hz), max(self.report_cycles, self.period)
        self.start_seconds = (self.start_cycles + 4 * between) / hz
        if link.plan.bus == "parallel":
            self.start_seconds += PINNED_SECONDS
        self.watch_seconds = (WATCHED_REPORTS if link.reports.skips else 16) * between / hz

    def _stuck_ports(self, faults: Faults) -> dict[str, int]:
        wires, stuck = self.link.wires, dict(faults.stuck)
        if unknown := stuck.keys() - {name for name in wires if wires[name].kind != "clock"}:
            known = ", ".join(name for name in wires if wires[name].kind != "clock")
            raise LnnError(
                f"--port: there is no wire '{min(unknown)}' to short. There are {known}."
            )
        if unheeded := stuck.keys() & UNHEEDED_WIRES:
            raise LnnError(
                f"--port: the simulated part does not read the wire '{min(unheeded)}', so a short "
                "there would change nothing. Short another wire."
            )
        if faults.unplugged and self.link.plan.bus != "i2c":
            driven = (name for name, wire in self.link.reader.wires.items() if wire.kind == "input")
            stuck = dict.fromkeys(driven, 1) | stuck
        return {name: level ^ wires[name].invert for name, level in stuck.items()}

    def _alter_part(self, faults: Faults) -> None:
        bus = self.parts
        part = self.link.plan.devices[0].sensor.part
        if faults.identity is not None and not part.identity:
            raise LnnError("--port: this part has no identity to change.")
        if faults.speed != 1 and not part.free_running:
            raise LnnError("--port: this part has no clock of its own, whose speed could change.")
        if isinstance(bus, emulation.I2cBus | emulation.SpiBus):
            first = bus.parts[0]
            if part.identity and faults.identity is not None:
                first.known[part.identity.at, None] = faults.identity
            if faults.speed != 1:
                bus.period = first.period = round(bus.period / faults.speed)
            for emulated in bus.parts if faults.unplugged else ():
                emulated.device = replace(emulated.device, address=None)

    def now(self) -> float:
        return self.chip.cycles / float(self.link.clock.hz)

    def listen(self) -> bytes:
        return self._run(np.ones(max(self.report_cycles, self.period) // 4, np.uint8))

    def send(self, data: bytes) -> bytes:
        return self._run(np.repeat(np.array(uart_levels(data), np.uint8), self.link.bit_cycles))

    exchange = send

    def _run(self, rx: NDArray) -> bytes:
        """Gives `rx` these levels, one in each cycle. Returns the bytes that have come."""
        chip = self.chip
        if "rx" in self.stuck:
            rx = np.full_like(rx, self.stuck["rx"])
        if self.link.plan.bus == "parallel":
            self._run_in_bulk(rx)
        else:
            for level, same in groupby(rx.tolist()):
                if "rx" in self.link.wires:
                    chip["rx"] = level
                self.run(len(list(same)))
        heard = self.receiver.take()
        return b"" if "tx" in self.stuck else heard

    def _run_in_bulk(self, rx: NDArray) -> None:
        """Runs a parallel converter from precomputed levels, far faster than edge by edge."""
        chip, (reading,) = self.chip, self.link.plan.readings
        bits = self.link.plan.devices[0].sensor.part.quantity(reading.field).bits
        numbers = (chip.cycles + np.arange(len(rx))) // self.period % len(self.counts)
        if "sck" in self.stuck:
            numbers[:] = 0  # With no clock, the converter holds its last word.
        word = (self.counts[numbers, 0] ^ reading.signed << reading.bits - 1) << bits - reading.bits
        levels = {f"d{k}": word >> k & 1 for k in range(bits)} | {"over": 0 * rx}
        if "rx" in self.link.wires:
            levels["rx"] = rx
        levels |= {port: 0 * rx + self.stuck[port] for port in self.stuck.keys() & levels.keys()}
        start = chip.cycles
        tx = chip.play(tuple(levels), np.column_stack([*levels.values()]), 1, "tx")
        self.receiver.add(start, tx.ravel())
