"""SERV and PicoRV32: their sizes on a UP5K, and the cycles and memory that a model's C takes."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pythondata_cpu_picorv32
import pythondata_cpu_serv
import ziglang
from peer.harness import Bench, Entry, Result

from lnn_hw.firmware import SOURCE
from lnn_hw.tools import cxxrtl
from soft.workload import Trial, Workload

HERE = Path(__file__).parent.resolve()
# The block RAMs of the memory that `computer` is built with.
BUILT_RAMS = 2
# Yosys 0.72 crashes if it takes this register of PicoRV32 for a state machine's.
WORD_SIZE = "reg [1:0] mem_wordsize;"


@dataclass(frozen=True)
class Processor:
    name: str
    isa: str
    parameters: str

    def sources(self) -> dict[str, str]:
        head = f"`define PARAMETERS {self.parameters}\n"
        paths = [Path(pythondata_cpu_picorv32.data_location) / "picorv32.v"]
        if self.name.startswith("SERV"):
            head += "`define SERV\n"
            paths = sorted(Path(pythondata_cpu_serv.data_location).glob("rtl/serv_*.v"))
        wrapper = {"processors.v": head + (HERE / "processors.v").read_text()}
        kept = f'(* fsm_encoding = "none" *) {WORD_SIZE}'
        return wrapper | {path.name: path.read_text().replace(WORD_SIZE, kept) for path in paths}

    def built(self, bench: Bench) -> Result:
        instance = "computer soft(clk, control[0], sample, result);"
        return bench.measure(Entry(self.name, self.sources(), instance, 8, 8, controls=1, dsp=True))

    def simulator(self, work: Path) -> Path:
        folder = work / self.name
        if not (folder / "driver").exists():
            folder.mkdir(exist_ok=True)
            for name, text in (sources := self.sources()).items():
                (folder / name).write_text(text)
            cxxrtl.compile_design(folder, list(sources), "processor", HERE / "processor.cpp")
        return folder / "driver"


PROCESSORS = (
    Processor("SERV", "rv32i", ".COMPRESSED(0)"),
    Processor("SERV C", "rv32ic", ".COMPRESSED(1)"),
    Processor("PicoRV32", "rv32i", ".COMPRESSED_ISA(0)"),
    Processor("PicoRV32 MC", "rv32ic_zmmul", ".COMPRESSED_ISA(1), .ENABLE_MUL(1)"),
    Processor(
        "PicoRV32 MC DSP",
        "rv32ic_zmmul",
        ".COMPRESSED_ISA(1), .ENABLE_FAST_MUL(1), .BARREL_SHIFTER(1)",
    ),
)


def compile_firmware(folder: Path, isa: str, level: str) -> Path:
    """The image of the program around a folder's C."""
    image, zig = folder / f"{isa}{level}.bin", [sys.executable, "-m", "ziglang"]
    if not image.exists():
        headers = Path(ziglang.__file__).parent / "lib" / "include"
        options = "--target=riscv32", f"-march={isa}", level, "-ffreestanding", "-nostdinc"
        options += "-ffunction-sections", "-fdata-sections", "-isystem", headers, "-I."
        # One file lets the compiler see the whole program.
        compile_ = [
            "clang",
            *options,
            "-include",
            SOURCE,
            "-c",
            HERE / "firmware.c",
            "-o",
            "soft.o",
        ]
        link = ["ld.lld", "-T", HERE / "firmware.ld", "--gc-sections", "--oformat=binary", "soft.o"]
        for command in compile_, [*link, "-o", image.name]:
            subprocess.run([*zig, *command], cwd=folder, check=True)
    return image


def run(simulator: Path, image: Path, load: Workload, trials: Sequence[Trial]) -> tuple[float, int]:
    """The cycles of a decision, and the bytes of the program, the state and the stack."""
    script = image.with_suffix(".trials")
    script.write_bytes(b"".join(trial.before + trial.sample for trial in trials))
    sizes = len(trials[0].before), load.ports.inputs.size, load.ports.outputs.size
    output = subprocess.check_output([simulator, image, script, *map(str, sizes)], text=True)
    total = memory = 0
    for trial, line in zip(trials, output.splitlines(), strict=True):
        cycles, end, stack, due, result, state = line.split()
        found = bytes.fromhex(result) if int(due) else None
        if (found, bytes.fromhex(state)) != (trial.result, trial.after):
            raise SystemExit(f"{image} computed something else on {simulator.parent.name}.")
        total += trial.weight * int(cycles)
        memory = int(end) + int(stack)
    return total / len(load.results), memory
