"""Our folded core, beside the same model's C on SERV and PicoRV32, on an iCE40 UP5K.

    python benchmarks/soft_processors.py DIR DATA [DIR DATA ...] [--work FOLDER]

Each DIR is a model with a rate, and DATA has samples for a few of its decisions. Both sides go
through one flow of tools, with no link, and are simulated as Verilog. Their results must equal
those of `predict`. Sizes are in cells, with each block at the chip's own ratio of cells to blocks.

Doubts go to the processors. Their memory is counted to the byte, in block RAMs or in a pair of
SPRAMs if that is less, with no cells to join the blocks or to load a program. They keep up if
they can do so on average at their highest clock, and our core must do so at the board's 12 MHz.
"""

import argparse
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from peer.harness import Bench
from soft import ours, processors
from soft.workload import Workload

import lnn_hw
from lnn_hw.flow.folder import MODEL
from lnn_hw.hdl.core import Resources, Target
from lnn_hw.tools.devices import UP5K

BOARD, BOARD_MHZ = "icebreaker", 12
CHIP = Target.of(UP5K, BOARD_MHZ)
LEVELS = "-Os", "-O2"
# An SPRAM is 16 bits wide, so a processor takes them in pairs.
RAM_BYTES, SPRAM_PAIR_BYTES = 512, 65536


@dataclass(frozen=True)
class Contender:
    """One way to run a model. `cycles` are those of a decision."""

    name: str
    needs: Resources
    cycles: float
    mhz: float

    @property
    def size(self) -> float:
        return CHIP.size(self.needs)

    @property
    def cost(self) -> float:
        return self.size * self.cycles

    def keeps_up(self, decisions_a_second: float) -> bool:
        return self.cycles * decisions_a_second <= self.mhz * 1e6


def peers(load: Workload, bench: Bench) -> Iterator[Contender]:
    trials = load.trials()
    for processor in processors.PROCESSORS:
        built, simulator = processor.built(bench), processor.simulator(bench.work)
        bare = Resources(built.cells, built.rams - processors.BUILT_RAMS, built.dsps)
        for level in LEVELS:
            image = processors.compile_firmware(load.folder, processor.isa, level)
            cycles, memory = processors.run(simulator, image, load, trials)
            in_rams = bare + Resources(rams=math.ceil(memory / RAM_BYTES))
            in_sprams = bare + Resources(sprams=2 * math.ceil(memory / SPRAM_PAIR_BYTES))
            needs = min(in_rams, in_sprams, key=CHIP.size)
            yield Contender(f"{processor.name} {level}", needs, cycles, built.mhz)


def compare(model: Path, data: Path, folder: Path, bench: Bench) -> str:
    """Prints every contender, and returns the model's row of the summary."""
    shutil.copy(model / MODEL, folder)
    lnn_hw.generate(folder, style="folded", board=BOARD, c=True)
    load = Workload(folder, data)
    rate = float(load.ports.model.rate) * len(load.results) / len(load.samples)
    others, built = list(peers(load, bench)), ours.built(load, bench)
    needs = Resources(built.cells, built.rams, built.dsps, sprams=built.sprams)
    core = Contender("lnn-hw", needs, ours.cycles(load), min(built.mhz, BOARD_MHZ))
    print(f"\n| {model.name} | Takes | Size | Cycles a decision | Size x cycles | Keeps up |")
    for each in core, *others:
        print(
            f"| {each.name} | {each.needs.in_words()} | {each.size:,.0f} | {each.cycles:,.0f} "
            f"| {each.cost / core.cost:.1f}x | {'yes' if each.keeps_up(rate) else 'no'} |",
            flush=True,
        )
    best = min(others, key=lambda each: each.cost)
    smallest = min((x for x in others if x.keeps_up(rate)), key=lambda x: x.size, default=None)
    least = f"{smallest.name}: {smallest.size:,.0f}" if smallest else "none"
    return (
        f"| {model.name} | {core.size:,.0f} | {core.cycles:,.0f} "
        f"| {best.name}: {best.cost / core.cost:.1f}x | {least} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, metavar="DIR DATA")
    parser.add_argument("--work", type=Path, help="keeps the built processors for the next run")
    options = parser.parse_args()
    if len(options.paths) % 2:
        parser.error("give data after each model")
    with tempfile.TemporaryDirectory() as scratch:
        bench, rows = Bench(UP5K, (options.work or Path(scratch)).resolve()), []
        for model, data in zip(options.paths[::2], options.paths[1::2], strict=True):
            rows.append(compare(model, data, Path(tempfile.mkdtemp(dir=scratch)), bench))
    print("\n| Model | Our size | Our cycles | Least size x cycles | Smallest that keeps up |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
