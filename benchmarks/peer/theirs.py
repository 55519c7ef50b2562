"""The peer's side: alkaid's Verilog, for a range of its settings."""

import math
import re
import tempfile
from functools import cache
from itertools import product, starmap
from pathlib import Path

import numpy as np
from alkaid.types import CombLogic

from lnn_hw import words
from lnn_hw.graph.reference import reference_results
from lnn_hw.progress import say
from lnn_hw.tools import icarus
from peer import translate
from peer.harness import Bench, Entry, registered
from peer.search import Side
from peer.translate import NAME, Settings

STAGES = (1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48, 64)
CHECKED_ROWS, SIMULATED_ROWS = 20_000, 200
# The stages are swept again without carry chains if a first try reaches this share of the best.
PROMISING = 0.7


def search(folder: Path, bench: Bench, smallest: bool = True) -> dict:
    """The densest design has no RAM or multiplier block. The smallest may have any.

    On an iCE40, each is the better of the flows with and without carry chains.
    """
    side, made = Side(folder, bench), {}
    graph, rng = side.graph, np.random.default_rng(0)
    codes = rng.integers(0, 1 << np.array(graph.inputs), (CHECKED_ROWS, len(graph.inputs)))
    expected = reference_results(graph, np, codes)
    logics: dict[Settings, CombLogic] = {}
    for settings in starmap(Settings, product((False, True), (-1, 0), (False, True))):
        logic = translate.to_alkaid(graph, settings)
        if not translate.agrees(logic, codes, expected):
            say(f"alkaid with {settings} computes other bits, and is left out.")
        elif logic not in logics.values():
            logics[settings] = logic
    if not logics:
        raise SystemExit("alkaid does not compute this network's bits with any of its settings.")

    @cache
    def design(settings: Settings, stages: int, blocks: bool = False, carry: bool = True) -> Entry:
        label = f"alkaid, {stages} stages{settings}"
        label += (", blocks" if blocks else "") + ("" if carry else ", -nocarry")
        made[label] = logics[settings], stages
        return entry_of(label, *made[label], dsp=blocks, ram=blocks, carry=carry, rewritten=True)

    def check(entry: Entry) -> None:
        simulate(entry, *made[entry.label], codes[:SIMULATED_ROWS], expected[:SIMULATED_ROWS])

    # alkaid counts its depth in 6-input LUTs, and one of those a stage is a good first guess.
    depth = max(1, *(logic.latency[1] for logic in logics.values()))
    start = min(STAGES, key=lambda stages: abs(math.log(stages / depth)))
    leanest = sorted(logics, key=lambda settings: bench.pack(design(settings, start)))
    best = max(leanest[:2], key=lambda s: side.attempt(design(s, start)).rate_per_cell)
    stages, density = side.climb(lambda stages: design(best, stages), STAGES, start)
    flows = (True,) if bench.large else (True, False)
    if not bench.large:
        bare = side.attempt(design(best, stages, carry=False))
        if bare.rate_per_cell > PROMISING * density:
            side.climb(lambda stages: design(best, stages, carry=False), STAGES, stages)
    found = {"densest": side.densest(check)}
    if smallest:
        # The fewest cells come with one stage, and with the solver free to go deep.
        deep = {s.tables: s for s in reversed(leanest) if s.depth < 0}.values()
        choices = [(best, False), *((settings, True) for settings in deep)]
        small = [design(s, 1, blocks, carry) for s, blocks in choices for carry in flows]
        found["smallest"] = side.smallest(small, check)
    return found


def entry_of(label: str, logic: CombLogic, stages: int, **flow: bool) -> Entry:
    inputs, outputs = (int(kifs.sum()) for kifs in (logic.inp_kifs, logic.out_kifs))
    files = translate.verilog(logic, stages)
    clock = ".clk(clk), " if re.search(r"input\s+clk", files[f"{NAME}.v"]) else ""
    instance = registered(f"{NAME} core({clock}.model_inp(sample), .model_out(found));", outputs)
    return Entry(label, files, instance, inputs, outputs, **flow)


def simulate(
    entry: Entry, logic: CombLogic, stages: int, codes: np.ndarray, expected: np.ndarray
) -> None:
    """Checks alkaid's Verilog itself, holding each sample until its result is out."""
    (in_kifs, out_kifs), rows = (logic.inp_kifs, logic.out_kifs), len(codes)

    def packed(kifs: np.ndarray, columns: np.ndarray) -> list[int]:
        widths, unused = kifs.sum(0).tolist(), np.maximum(0, -kifs[2].astype(int))
        fields = (columns >> unused) % (1 << np.array(widths))
        return words.to_ints(words.pack(widths, fields))

    steps = "".join(
        f"sample = {entry.inputs}'h{x:x}; repeat ({2 * stages + 4}) #1 clk = !clk;\n"
        f"#1 if (result === {entry.outputs}'h{y:x}) right = right + 1;\n"
        for x, y in zip(packed(in_kifs, codes), packed(out_kifs, expected), strict=True)
    )
    bench = (
        f"module bench; reg clk = 0; integer right = 0; reg [{entry.inputs - 1}:0] sample;\n"
        f"wire [{entry.outputs - 1}:0] result; {entry.instance}\n"
        f'initial begin {steps} $display("right: %0d.", right); end endmodule\n'
    )
    with tempfile.TemporaryDirectory() as name:
        files = entry.files | {"bench.v": bench}
        for file, text in files.items():
            Path(name, file).write_text(text)
        icarus.compile_design(
            Path(name), [f for f in files if f.endswith(".v")], "bench", ["-g2012"]
        )
        if f"right: {rows}." not in icarus.run(Path(name)).stdout:
            raise SystemExit(f"The Verilog of {entry.label} computes other bits.")
