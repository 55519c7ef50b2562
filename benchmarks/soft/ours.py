"""Our folded core: its size on a UP5K, and its cycles on the same samples."""

import subprocess
from pathlib import Path

from peer.harness import Bench, Entry, Result

from lnn_hw.flow.folder import CORE
from lnn_hw.tools import cxxrtl
from soft.workload import Workload

_WRAPPER = """module classifier(input clk, rst, valid, last, input [{sample}:0] sample,
  output ready, due, output [{result}:0] result);
  lnn_core core(.clk(clk), .rst(rst), .s_axis_tvalid(valid), .s_axis_tready(ready),
    .s_axis_tdata(sample), .m_axis_tvalid(due), .m_axis_tready(1'b1), .m_axis_tdata(result){more});
endmodule
"""


def _sources(load: Workload) -> dict[str, str]:
    ports, more = load.ports, ""
    if ports.graph.framed:
        more += ", .s_axis_tlast(last)"
    if ports.graph.tunables:
        more += ", .tune_valid(1'b0), .tune_write(1'b0), .tune_address(0), .tune_data(0)"
    tops = {"sample": ports.inputs.width - 1, "result": ports.outputs.width - 1}
    return {CORE: (load.folder / CORE).read_text(), "wrapper.v": _WRAPPER.format(**tops, more=more)}


def built(load: Workload, bench: Bench) -> Result:
    inputs, outputs = load.ports.inputs.width, load.ports.outputs.width
    instance = (
        "classifier ours(clk, control[0], control[1], control[2], sample, result[0], result[1], "
        f"result[{outputs + 1}:2]);"
    )
    entry = Entry("lnn-hw", _sources(load), instance, inputs, outputs + 2, controls=3, dsp=True)
    return bench.measure(entry)


def cycles(load: Workload) -> float:
    """The cycles of a decision."""
    folder, sources = load.folder, _sources(load)
    (folder / "wrapper.v").write_text(sources["wrapper.v"])
    driver = Path(__file__).parent / "core.cpp"
    simulator = cxxrtl.compile_design(folder, list(sources), "classifier", driver)
    (folder / "samples").write_bytes(load.samples.tobytes())
    sizes = load.ports.inputs.size, load.ports.outputs.size, len(load.results)
    output = subprocess.check_output([simulator, folder / "samples", *map(str, sizes)], text=True)
    times, results = zip(*map(str.split, output.splitlines()), strict=True)
    if list(map(bytes.fromhex, results)) != load.results:
        raise SystemExit(f"The core in {folder} computed something else.")
    return int(times[-1]) / len(results)
