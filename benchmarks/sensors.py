"""Plays recordings into a sensor's pins, and compares what the board reports with `predict`.

    python benchmarks/sensors.py DIR SENSOR REST FILE...

DIR holds a model that runs with no button. It is built for an iCEBreaker, and its top level's
Verilog is compiled, since a netlist is too slow for whole recordings. Each FILE is followed by
REST samples of its last reading. It needs a C++ compiler.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import lnn_hw
from lnn_hw.data.reader import read_rows
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.host.frames import FRAME
from lnn_hw.tools import yowasp
from lnn_hw.verification.top_level import Rig

SHIM = """
#include "design.h"
static cxxrtl_design::p_top top;
#define PORT(name) \\
    extern "C" uint64_t get_##name() {{ return top.name.get<uint64_t>(); }}
#define INPUT(name) PORT(name) \\
    extern "C" void set_##name(uint64_t value) {{ top.name.set<uint64_t>(value); }}
{ports}
extern "C" uint64_t advance(uint64_t most) {{
    auto outputs = [] {{ return std::make_tuple({outputs}); }};
    auto before = outputs();
    for (uint64_t cycles = 1; cycles <= most; cycles++) {{
        top.p_clk.set(false), top.step(), top.p_clk.set(true), top.step(), top.step();
        if (outputs() != before) return cycles;
    }}
    return most;
}}
"""


class Compiled:
    """Stands in for a `sim.chip.Chip`. It stops whenever any output changes."""

    def __init__(self, top: Top, verilog: bytes, work: Path) -> None:
        (work / CORE).write_bytes(verilog)
        (work / "top.il").write_text(top.rtlil("top"))
        script = f"read_rtlil top.il; read_verilog {CORE}; hierarchy -top top; proc; flatten"
        yowasp.yosys(f"{script}; opt -fast; splitnets -driver; write_cxxrtl -g0 design.h", work)
        inputs = [
            "rst",
            *(n for n, port in top.signature.members.items() if port.flow.name == "In"),
        ]
        self.names = {n: "p_" + n.replace("_", "__") for n in ("rst", *top.signature.members)}
        ports = (f"{'INPUT' if n in inputs else 'PORT'}({c})" for n, c in self.names.items())
        outputs = (f"get_{c}()" for name, c in self.names.items() if name not in inputs)
        (work / "shim.cpp").write_text(
            SHIM.format(ports=" ".join(ports), outputs=", ".join(outputs))
        )
        runtime = yowasp.share("include/backends/cxxrtl/runtime")
        options = "-std=c++17", "-O1", "-DNDEBUG", "-w", "-shared", "-fPIC", f"-I{runtime}"
        subprocess.run(["c++", *options, "shim.cpp", "-o", "top.so"], cwd=work, check=True)
        self.code, self.cycles = ctypes.CDLL(str(work / "top.so")), 0

    def __getitem__(self, port: str) -> int:
        return getattr(self.code, f"get_{self.names[port]}")()

    def __setitem__(self, port: str, value: int) -> None:
        getattr(self.code, f"set_{self.names[port]}")(value)

    def advance(self, cycles: int, until: tuple[str, ...] = ()) -> None:
        self.cycles += self.code.advance(cycles)


def main(folder: str, sensor: str, rest: str, *files: str) -> None:
    build, here = lnn_hw.build(folder, sensor=sensor), Folder(folder)
    ports, core = here.ports, here.require("core")
    link = BuildGoal.of("icebreaker", sensor=sensor).link.slowest(ports, CorePace.of(core))
    top = Top(ports, core["name"], link, CorePace.of(core))

    clips = [read_rows(file, ports.model.inputs, labelled=False).codes for file in files]
    codes = np.concatenate([np.pad(clip, ((0, int(rest)), (0, 0)), "edge") for clip in clips])
    gains, offsets = np.array([(r.gain, r.offset) for r in link.plan.readings], float).T
    counts = np.round((codes - offsets) / gains).astype(int).tolist()
    with tempfile.TemporaryDirectory() as work:
        chip = Compiled(top, here.verilog(), Path(work))
        rig = Rig(chip, top, lambda number: counts[min(number, len(counts) - 1)])
        rig.start()
        first = rig.parts.served
        rig.run((len(counts) - first) * rig.period + top.pace.span)
    reports = map(link.reports.parse, FRAME.findall(rig.receiver.take()))
    heard = [report.result for report in reports if report and report.fresh]

    fields = ports.inputs.fields
    table = {f.name: float(f.low) + float(f.step) * x for f, x in zip(fields, codes.T, strict=True)}
    (output,) = ports.outputs.fields
    predicted = lnn_hw.predict(folder, pd.DataFrame(table)[first:])[output.name].dropna()
    print({key: build[key] for key in ("cells", "rams", "dsps", "clock_mhz", "power_mw")})
    print(f"{len(counts) - first:,} samples, of", *(Path(file).parent.name for file in files))
    print("board:  ", *(labels := [output.labels[code] for code in heard]))
    print("predict:", *predicted)
    sys.exit(not labels or labels != list(predicted))


if __name__ == "__main__":
    main(*sys.argv[1:])
