"""Our models of the FPGAs' cells, where Yosys has none that works."""

import re
from functools import cache
from importlib import resources

from jinja2 import StrictUndefined, Template


@cache
def models() -> str:
    """Returns the Verilog of the models. Each is named after its cell, with `lnn_` in front."""
    source = resources.files("lnn_hw.sim").joinpath("templates/cells.v.jinja").read_text("utf-8")
    return Template(source, trim_blocks=True, undefined=StrictUndefined).render()


def with_models(netlist: str) -> str:
    """Returns a netlist from Yosys with our models in place of the cells that they stand for."""
    modelled = "|".join(re.findall(r"^module lnn_([A-Z]\w+)", models(), re.MULTILINE))
    return re.sub(rf"^  ({modelled}) ", r"  lnn_\1 ", netlist, flags=re.MULTILINE)
