"""Netlists of all three families run with their RAMs and multipliers, and damage to them shows."""

import re

import numpy as np
import pytest
from folders import ROOM, make_folder

from lnn_hw import LnnError, boards
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.tools import implement
from lnn_hw.verification import netlist

# Address bits and widths that take each shape of port. The last is read where it is written.
SHAPES = [(14, 1), (13, 2), (12, 4), (11, 9), (10, 18), (9, 36), (10, 16)]
BLOCKS = """
module blocks (
    input clk, write, input [13:0] to, from, input [35:0] data,
    output reg [35:0] {words}, output [35:0] product, output [17:0] narrow
);
    assign product = $signed(data[17:0]) * $signed(data[35:18]), narrow = to[7:0] * from[7:0];
    {memories}
endmodule
"""
PRODUCT = "input a, b: 0 .. 1023 bits 10\noutput y: bit\nif a * b > 200000 then y"
MEMORY = """
    (* ram_style = "block" *) reg [{width} - 1:0] memory{k}[0:(1 << {bits}) - 1];
    initial $readmemh("{k}.hex", memory{k});
    always @(posedge clk) begin
        if (write) memory{k}[to[{bits} - 1:0]] <= data;
        else word{k} <= memory{k}[{address}[{bits} - 1:0]];
    end
"""


pytestmark = pytest.mark.slow


@pytest.mark.parametrize("board", ["ulx3s", "tangnano9k"])
def test_our_models_of_the_blocks_compute_what_was_mapped_to_them(tmp_path, board):
    rng, device, cycles = np.random.default_rng(0), boards.find(board).device, 3000
    contents = [rng.integers(0, 1 << width, 1 << bits) for bits, width in SHAPES]
    addresses = ["from"] * (len(SHAPES) - 1) + ["to"]
    memories = ""
    for k, (bits, width) in enumerate(SHAPES):
        np.savetxt(tmp_path / f"{k}.hex", contents[k], "%x")
        memories += MEMORY.format(k=k, bits=bits, width=width, address=addresses[k])
    words = ", ".join(f"word{k}" for k in range(len(SHAPES)))
    (tmp_path / "blocks.v").write_text(BLOCKS.format(words=words, memories=memories))
    implement.synthesise(tmp_path, ["blocks.v"], "blocks", device, keep="blocks")
    text = (tmp_path / implement.NETLIST).read_text()
    assert len(re.findall(r"^  (DP16KD|S?D?P(X9)?B?) ", text, re.MULTILINE)) == len(SHAPES)
    assert text.count("  MULT") == 2

    pins = {name: rng.choice(rng.integers(0, 1 << 14, 300), cycles) for name in ("to", "from")}
    pins["from"][::2] = rng.permutation(pins["to"])[::2]
    pins |= {"write": rng.integers(0, 2, cycles), "data": rng.integers(0, 1 << 36, cycles)}
    chip = netlist.simulator(tmp_path, device, "blocks")
    for to, source, write, data in np.column_stack(list(pins.values())).tolist():
        chip["to"], chip["from"], chip["write"], chip["data"] = to, source, write, data
        chip.advance(1)
        low, high = (((data >> k) + 2**17) % 2**18 - 2**17 for k in (0, 18))
        assert (chip["product"], chip["narrow"]) == (low * high % 2**36, to % 256 * (source % 256))
        for k, (memory, (_, width)) in enumerate(zip(contents, SHAPES, strict=True)):
            if write:
                memory[to % len(memory)] = data % (1 << width)
            else:
                assert chip[f"word{k}"] == memory[chip[addresses[k]] % len(memory)]

    busy = chip.toggles
    assert busy > 30 * cycles
    chip["write"], chip["from"] = 0, 1
    assert [chip.advance(1000, until=("word5",)) for _ in range(2)] == [1, 1000]
    assert (chip.cycles, chip.toggles - busy < 500) == (cycles + 1001, True)


@pytest.mark.parametrize(
    ("board", "rules", "style", "blocks", "right", "wrong"),
    [
        ("icebreaker", PRODUCT, "parallel", "SB_MAC16", ".A_REG(1'h1)", ".A_REG(1'h0)"),
        ("ulx3s", ROOM, "folded", "DP16KD", ".CSA0(1'h0)", ".CSA0(1'h1)"),
        ("tangnano9k", ROOM, "folded", "X9", ".BLK_SEL(3'h0)", ".BLK_SEL(3'h1)"),
    ],
    ids=["ice40", "ecp5", "gowin"],
)
def test_the_check_runs_the_blocks_and_sees_what_synthesis_broke(
    tmp_path, board, rules, style, blocks, right, wrong
):
    here, device = (
        Folder(folder := make_folder(tmp_path, rules, style=style)),
        boards.find(board).device,
    )
    core = here.require("core")
    implement.synthesise(folder, [CORE], core["name"], device, keep=core["name"])
    checked = netlist.check(folder, here.ports, core, device, 3000)
    assert all(block in " ".join(checked["cell_kinds"]) for block in blocks.split())
    assert checked["vectors"] > 2500 > checked["under_cocotb"] > 0

    text = (folder / implement.NETLIST).read_text()
    assert "x" not in "".join(line for line in text.splitlines() if ".INIT_" in line)
    assert right in text
    (folder / implement.NETLIST).write_text(text.replace(right, wrong))
    with pytest.raises(LnnError, match="Synthesis changed what the core computes"):
        netlist.check(folder, here.ports, core, device, 8)
