"""A core as one Verilog-2005 module."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from amaranth import ClockDomain
from amaranth.back import rtlil

from lnn_hw.errors import LnnError
from lnn_hw.hdl.core import Core
from lnn_hw.hdl.datapath import Datapath
from lnn_hw.hdl.lint import tidied
from lnn_hw.hdl.memories import SCRATCH
from lnn_hw.tools.yowasp import yosys

# `proc` leaves no `always @*`, which some simulators never start. `opt_dff` finds the enables.
# A scratch memory loses its first contents, which would take a line of Verilog for each word.
_SCRIPT = f"""
read_rtlil core.il
proc -noopt
flatten -noscopeinfo
opt_dff -nosdff
techmap -max_iter 1 -map widen.v
rename -hide w:*.* w:port__* w:*signature__* w:read__* w:write__* w:samples__* w:results__*
rename -hide w:tuning__* w:last
opt_clean
memory_collect
setparam -set INIT 1'bx a:{SCRATCH}
setattr -unset {SCRATCH} -unset keep -unset src -unset hdlname
write_verilog core.v
"""
_TUNING = "valid", "ready", "write", "address", "data", "value", "refused"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise LnnError(
            f"{name!r} cannot name a Verilog module. Use a letter, then up to 63 letters, digits "
            "and underscores."
        )


def to_verilog(core: Core, name: str = "lnn_core", header: Iterable[str] = ()) -> str:
    """Returns a core as the text of one Verilog module, with `header` as its top comment.

    The module has `clk`, `rst`, two AXI4-Stream ports, and `tune_*` for tunable registers.
    """
    check_name(name)
    m = core.elaborate(datapath := Datapath())
    m.domains.sync = domain = ClockDomain()
    ports = {"clk": domain.clk, "rst": domain.rst}
    for axis, stream in (("s_axis", core.samples), ("m_axis", core.results)):
        for wire, signal in (
            ("tdata", stream.payload),
            ("tvalid", stream.valid),
            ("tready", stream.ready),
        ):
            ports[f"{axis}_{wire}"] = signal
    if core.framed:
        ports["s_axis_tlast"] = core.last
    if core.asked is not None:
        ports["s_axis_tfield"] = core.asked
    if core.tunables:
        ports |= {f"tune_{wire}": getattr(core.tuning, wire) for wire in _TUNING}
    # What the datapath shares with the rest is a port until the two are joined.
    links = {k: (v, None) for k, v in (ports | datapath.imports | datapath.exports).items()}
    text = rtlil.convert(m, name, ports=links, emit_src=False)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "core.il").write_text(text, encoding="utf-8", newline="\n")
        shutil.copy(Path(__file__).with_name("widen.v"), folder)
        yosys(_SCRIPT, folder)
        module = (folder / "core.v").read_text(encoding="utf-8")
    if f"module {name}(" not in module:
        raise LnnError(f"'{name}' is a keyword of Verilog. Choose another name for the module.")
    comments = "".join(f"// {_comment_safe(line)}".rstrip() + "\n" for line in header)
    # The file is called lnn_core.v whatever the module is.
    if name != "lnn_core":
        comments += "// verilator lint_off DECLFILENAME\n"
    body = _joined(module.partition(f"module {name}(")[2].partition(");\n")[2], datapath)
    return f"{comments}\n" + tidied(f"module {name}({', '.join(ports)});\n{body}endmodule\n")


def _joined(body: str, datapath: Datapath) -> str:
    """The body of the module that Yosys wrote, with the datapath inside it."""
    links = datapath.imports | datapath.exports

    def unless_shared(declared: re.Match[str]) -> str:
        dropped = datapath.exports if declared[1] == "wire" else links
        return "" if declared[2] in dropped else declared[0]

    rest = re.sub(r"(?m)^  (input|output|wire) (?:\[\d+:0\] )?(\w+);\n", unless_shared, body)
    return datapath.declarations() + rest.rpartition("endmodule")[0] + datapath.statements()


def _comment_safe(text: str) -> str:
    """Printable ASCII that can neither end a comment nor start another, such as a pragma."""
    printable = re.sub(r"[^ -~]|\\$", lambda match: f"<U+{ord(match[0]):04X}>", text.rstrip())
    return re.sub(r"(?<=[/*])(?=/)|(?<=/)(?=\*)", " ", printable)
