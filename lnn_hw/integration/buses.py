# amaranth: UnusedElaboratable=no
"""Wraps a core in the registers of `register_map`, on a Wishbone or an AXI4-Lite bus."""

import shutil
import tempfile
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from amaranth import Cat, Const, Module, Mux, ResetSignal, Signal, Value
from amaranth.back import rtlil
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from lnn_hw import hdl
from lnn_hw.errors import LnnError
from lnn_hw.hdl.links.link import core_signature
from lnn_hw.hdl.links.top import core_instance
from lnn_hw.hdl.lint import tidied
from lnn_hw.host.frames import Frames
from lnn_hw.integration.registers import WORD_BITS, register_map
from lnn_hw.model.ports import Ports
from lnn_hw.tools.yowasp import yosys

_SCRIPT = """
read_rtlil bus.il
proc -noopt
opt_dff -nosdff
techmap -max_iter 1 -map widen.v
opt_clean -purge
write_verilog -noattr bus.v
"""


@dataclass(frozen=True)
class Accesses:
    """A bus as the registers see it. `reads` and `writes` are high for one cycle an access.

    Addresses count words. `read_data` is loaded as `reads` ends.
    """

    reads: Value
    read_address: Value
    read_data: Signal
    writes: Value
    write_address: Value
    write_data: Value
    lanes: Value


class Wrapper(wiring.Component):
    """A bus interface that puts the core `module` behind registers. No access waits for the core.

    A core that asks for one of so many `fields` at a time gets them all from the registers.
    """

    title: str

    def __init__(self, ports: Ports, module: str, fields: int = 0) -> None:
        self.ports, self.module, self.layout = ports, module, Frames.of(ports)
        self.fields = fields
        self.registers = register_map(self.layout)
        self.address_bits = (
            sum(register.words for register in self.registers.values()) - 1
        ).bit_length()
        super().__init__({**self.members(), "irq": Out(1)})

    @abstractmethod
    def members(self) -> dict[str, wiring.Member]:
        """The ports of the bus."""

    @abstractmethod
    def accesses(self, m: Module) -> Accesses:
        """Carries out the handshakes of the bus."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        layout, registers, bus = self.layout, self.registers, self.accesses(m)
        core, data = core_signature(layout, self.fields).create(path=("core",)), bus.write_data
        result = Signal(self.ports.outputs.width)
        ready, refused, enabled, release, marked = (
            Signal(name=name)
            for name in ("ready", "refused", "enabled", "release_result", "marked")
        )
        reset = Signal(init=1)
        busy = core.valid | core.tune_valid if layout.tunables else core.valid
        m.submodules.core = core_instance(
            self.ports,
            self.module,
            core,
            reset | ResetSignal(),
            result,
            ready,
            release,
        )

        def written(name: str, word: int = 0) -> Value:
            at = registers[name].address + word
            return bus.writes & bus.lanes.all() & (bus.write_address == at)

        def told(name: str) -> Value:
            return written("CONTROL") & data[registers["CONTROL"].bit(name)]

        def fed(name: str, word: int = 0, fits: Value | int = 1) -> Value:
            """Whether the core is given this write. If it is not, that is noted."""
            accepted = written(name, word) & ~busy & ~refused & fits
            with m.If(written(name, word) & ~accepted):
                m.d.sync += refused.eq(1)
            return accepted

        m.d.comb += release.eq(told("RELEASE"))
        m.d.sync += [reset.eq(told("RESTART")), self.irq.eq(enabled & ready & ~release & ~reset)]
        with m.If(told("CLEAR")):
            m.d.sync += refused.eq(0)
        with m.If(bus.writes & ~bus.lanes.all()):
            m.d.sync += refused.eq(1)
        with m.If(written("INTERRUPT")):
            m.d.sync += enabled.eq(data[registers["INTERRUPT"].bit("ENABLE")])

        with m.If(core.valid & core.ready | told("RESTART")):
            m.d.sync += [core.valid.eq(0), core.last.eq(0)]
        sample = Signal(layout.sample_bits, reset_less=True)
        m.d.comb += core.sample.eq(sample)
        for word in range(count := registers["SAMPLE"].words):
            with m.If(fed("SAMPLE", word)):
                m.d.sync += sample[WORD_BITS * word :][:WORD_BITS].eq(data)
                if word == count - 1:
                    m.d.sync += [core.valid.eq(1), core.last.eq(marked), marked.eq(0)]
        if layout.framed:
            with m.If(told("LAST") | told("RESTART")):
                m.d.sync += marked.eq(told("LAST"))

        status = {"BUSY": busy, "READY": ready, "REFUSED": refused}
        readable = {
            "HASH": Const(layout.hash, WORD_BITS),
            "STATUS": Cat(status[flag.name] for flag in registers["STATUS"].flags),
            "INTERRUPT": enabled,
            "RESULT": Mux(ready, result, 0),
        }
        if layout.tunables:
            readable["CODE"], writing = core.tune_data, registers["TUNE"].bit("WRITE")
            with m.If(fed("CODE", fits=data[layout.code_bits :] == 0)):
                m.d.sync += core.tune_data.eq(data)
            with m.If(fed("TUNE", fits=data[layout.address_bits : writing] == 0)):
                m.d.sync += [core.tune_address.eq(data), core.tune_write.eq(data[writing])]
                m.d.sync += core.tune_valid.eq(1)
            with m.If(core.tune_valid & core.tune_ready):
                m.d.sync += [core.tune_valid.eq(0), core.tune_data.eq(core.tune_value)]
                with m.If(core.tune_refused):
                    m.d.sync += refused.eq(1)

        answer: Value = Const(0, WORD_BITS)
        for name, value in readable.items():
            for word in range(registers[name].words):
                chosen = bus.read_address == registers[name].address + word
                answer |= Mux(chosen, value[WORD_BITS * word :][:WORD_BITS], 0)
        with m.If(bus.reads):
            m.d.sync += bus.read_data.eq(answer)
        return m


class Wishbone(Wrapper):
    """A wrapper for a Wishbone B4 classic bus."""

    title = "Wishbone B4 classic, with `wb_adr` in words"

    def members(self) -> dict[str, wiring.Member]:
        inputs = {
            "cyc": 1,
            "stb": 1,
            "we": 1,
            "adr": self.address_bits,
            "sel": 4,
            "dat_w": WORD_BITS,
        }
        members = {f"wb_{name}": In(bits) for name, bits in inputs.items()}
        return members | {"wb_dat_r": Out(WORD_BITS), "wb_ack": Out(1)}

    def accesses(self, m: Module) -> Accesses:
        asked, answered = self.wb_cyc & self.wb_stb, Signal()
        begins, address = asked & ~answered, self.wb_adr
        m.d.sync += answered.eq(begins)
        m.d.comb += self.wb_ack.eq(asked & answered)
        writes = begins & self.wb_we
        return Accesses(begins, address, self.wb_dat_r, writes, address, self.wb_dat_w, self.wb_sel)


class AxiLite(Wrapper):
    """A wrapper for an AXI4-Lite bus."""

    title = "AXI4-Lite"

    def members(self) -> dict[str, wiring.Member]:
        address = self.address_bits + 2
        inputs = {"awaddr": address, "wdata": WORD_BITS, "wstrb": 4, "araddr": address}
        inputs |= dict.fromkeys(("awvalid", "wvalid", "bready", "arvalid", "rready"), 1)
        outputs = {"rdata": WORD_BITS, "bresp": 2, "rresp": 2}
        outputs |= dict.fromkeys(("awready", "wready", "bvalid", "arready", "rvalid"), 1)
        return {f"s_axil_{name}": In(bits) for name, bits in inputs.items()} | {
            f"s_axil_{name}": Out(bits) for name, bits in outputs.items()
        }

    def accesses(self, m: Module) -> Accesses:
        writes, reads = Signal(), self.s_axil_arvalid & ~self.s_axil_rvalid
        offered = self.s_axil_awvalid & self.s_axil_wvalid
        m.d.sync += [
            writes.eq(offered & ~writes & ~self.s_axil_bvalid),
            self.s_axil_bvalid.eq(writes | self.s_axil_bvalid & ~self.s_axil_bready),
            self.s_axil_rvalid.eq(reads | self.s_axil_rvalid & ~self.s_axil_rready),
        ]
        m.d.comb += [self.s_axil_awready.eq(writes), self.s_axil_wready.eq(writes)]
        m.d.comb += self.s_axil_arready.eq(~self.s_axil_rvalid)
        reading = reads, self.s_axil_araddr[2:], self.s_axil_rdata
        return Accesses(
            *reading, writes, self.s_axil_awaddr[2:], self.s_axil_wdata, self.s_axil_wstrb
        )


BUSES: dict[str, type[Wrapper]] = {"wishbone": Wishbone, "axi-lite": AxiLite}


def wrapper_name(stem: str, bus: str) -> str:
    if bus not in BUSES:
        raise LnnError(f"--bus is {' or '.join(BUSES)}, not {bus!r}.")
    return f"{stem}_{bus.replace('-', '_')}"


def wrapper_verilog(wrapper: Wrapper, name: str) -> str:
    """Returns a wrapper as a Verilog module, which instantiates the core but does not hold it.

    The module has `clk`, a synchronous `rst`, the bus and `irq`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "bus.il").write_bytes(rtlil.convert(wrapper, name, emit_src=False).encode())
        shutil.copy(Path(hdl.__file__).with_name("widen.v"), folder)
        yosys(_SCRIPT, folder)
        text = (folder / "bus.v").read_text(encoding="utf-8")
    return tidied(text[text.index(f"module {name}(") :])
