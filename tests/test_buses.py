"""The core on a processor's bus, under `benches/buses_bench.py`."""

import json
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from folders import make_folder
from test_integration import library, lint

from lnn_hw import LnnError, generate, words
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.tools import icarus
from lnn_hw.tools.process import capture

BENCHES = Path(__file__).parent / "benches"
RULES = """
input a, b, c, d: 0 .. 1023 bits 10
output loud, late: bit
tunable limit = 600 in 0 .. 1000 step 1
every recording up to 8
if max(a over recording) > limit then loud
if d > b and c > 100 then late
"""
FIRMWARE = """
static uintptr_t base;
static uint8_t results[99];
static int taken;
void attach(uint32_t (*l)(uintptr_t), void (*s)(uintptr_t, uint32_t), uintptr_t b) {
    load = l, store = s, base = b;
}
static void collect(void) { taken += lnn_core_bus_receive(base, results + taken); }
void feed(const uint8_t *sample, int last) {
    while (!lnn_core_bus_send(base, sample, last)) collect();
}
int tune(int write, uint32_t code) {
    int done;
    while (!lnn_core_bus_tune(base, LNN_CORE_TUNABLE_LIMIT, write, code)) collect();
    while (!(done = lnn_core_bus_tuned(base, &code))) collect();
    return done < 0 ? -1 : (int)code;
}
int result(int k) { while (taken <= k) collect(); return results[k]; }
"""
HOOKS = """
#include <stdint.h>
static uint32_t (*load)(uintptr_t);
static void (*store)(uintptr_t, uint32_t);
#define LNN_CORE_LOAD(base, offset) load((base) + (offset))
#define LNN_CORE_STORE(base, offset, word) store((base) + (offset), word)
"""


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    @cache
    def make(bus, style):
        return make_folder(tmp_path_factory.mktemp(bus), RULES, bus=bus, style=style)

    return make


def run_bench(folder, cxx, monkeypatch, sources, top, base=0):
    """The offsets come from the folder's table, and the results from the rules themselves."""
    here, rng = Folder(folder), np.random.default_rng(1)
    ports, core = here.ports, here.require("core")
    recordings = [
        (int(rng.integers(500, 1001)), rng.integers(0, 1024, (k, 4))) for k in (3, 1, 2) * 2
    ]
    results = [
        int(rows[:, 0].max() > limit) + 2 * int(rows[-1, 3] > rows[-1, 1] and rows[-1, 2] > 100)
        for limit, rows in recordings
    ]
    assert len(set(results)) > 2
    table = re.findall(r"\| (0x\w+).*? \| `(\w+)`", (folder / "lnn_core_registers.md").read_text())
    case = {
        "bus": core["bus"],
        "base": base,
        "offsets": {name: int(offset, 16) for offset, name in table},
        "hash": ports.hash,
        "default": 600,
        "top": 1000,
        "span": CorePace.of(core).span,
        "recordings": [(k, words.to_ints(ports.inputs.pack(rows))) for k, rows in recordings],
        "results": results,
    }
    (folder / "case.json").write_text(json.dumps(case))
    library(folder, cxx, FIRMWARE, HOOKS)
    monkeypatch.syspath_prepend(BENCHES)
    icarus.compile_design(folder, [*sources, CORE], top)
    return icarus.run_cocotb(folder, top, "buses_bench", seconds=100)


@pytest.mark.slow
@pytest.mark.parametrize(("bus", "style"), [("wishbone", "folded"), ("axi-lite", "parallel")])
def test_firmware_drives_the_wrapper(wrapped, cxx, monkeypatch, bus, style):
    folder, top = wrapped(bus, style), f"lnn_core_{bus.replace('-', '_')}"
    log = run_bench(folder, cxx, monkeypatch, [f"{top}.v"], top)
    assert "PASS=2 FAIL=0" in log, log
    lint(folder, f"{top}.v")
    lint(folder, "lnn_core_example.v")
    icarus.compile_design(folder, ["lnn_core_tb.v", CORE], "lnn_core_tb")
    assert "PASS: 32 results" in icarus.run(folder, seconds=60).stdout


@pytest.mark.slow
def test_it_works_in_a_litex_soc(wrapped, cxx, monkeypatch, tmp_path):
    folder = shutil.copytree(wrapped("wishbone", "folded"), tmp_path / "soc")
    made = capture([sys.executable, BENCHES / "litex_soc.py", 4], folder)
    assert made.returncode == 0, made.stdout
    log = run_bench(folder, cxx, monkeypatch, ["soc.v", "lnn_core_wishbone.v"], "soc", 0x3000_0000)
    assert "PASS=2 FAIL=0" in log, log


def test_another_bus_is_refused(wrapped):
    with pytest.raises(LnnError, match="--bus is wishbone or axi-lite"):
        generate(wrapped("wishbone", "folded"), bus="apb")
