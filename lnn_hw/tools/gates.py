"""Verilog flattened by Yosys to simple gates, adders, registers and memories."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lnn_hw.tools import yowasp

# The commonest cells stay whole words, which is far quicker. Yosys breaks the others into bits,
# in up to three steps.
_OTHERS = "t:$not t:$and t:$or t:$xor t:$mux t:$add t:$dff %% %n"
_SCRIPT = """
hierarchy -check -top {top}
proc; flatten; opt_expr -keepdc; opt_clean; wreduce -keepdc
memory_share -nosat -nowiden; memory_collect; memory_nordff
async2sync; dffunmap
techmap {others}; techmap {others}; techmap {others}
opt_expr -keepdc; opt_clean -purge
write_json gates.json
"""


def flatten(folder: Path, commands: Sequence[str], top: str) -> dict[str, Any]:
    """Runs Yosys commands that read a design, and returns its module `top` in Yosys's JSON."""
    yowasp.yosys("\n".join([*commands, _SCRIPT.format(top=top, others=_OTHERS)]), folder)
    return json.loads((folder / "gates.json").read_bytes())["modules"][top]
