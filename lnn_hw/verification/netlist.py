"""Simulates the core as synthesis left it, on the models of the chip's cells."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Ports
from lnn_hw.tools import gates, icarus, implement, yowasp
from lnn_hw.tools.devices import GOWIN, Device
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench, tally, timing
from lnn_hw.verification.vectors import choose, within

_DEFINE = "-DNO_ICE40_DEFAULT_ASSIGNMENTS"
SOURCE = "lnn_core.v"
# Cells times clock cycles: what Icarus does in a few seconds.
EFFORT = 2_000_000
LEAST_VECTORS, ENOUGH_VECTORS = 4, 1000


def check(
    work: Path, ports: Ports, core: Mapping[str, Any], device: Device, count: int | None = None
) -> dict[str, Any]:
    """Checks the netlist that `implement.synthesise` wrote in `work`, or raises an error."""
    family, name, promised = device.family, core["name"], timing(ports, core)
    cells = _cells(work)
    scope = "the netlist that was placed"
    if unmodelled := sorted(kind for kind in set(cells) if re.match(family.unmodelled, kind)):
        second = work / "plain"
        second.mkdir()
        (second / SOURCE).write_bytes((work / SOURCE).read_bytes())
        work = second
        implement.synthesise(work, [SOURCE], name, device, dsp=False, ram=False, keep=name)
        cells = _cells(work)
        scope = (
            "a second netlist with logic in place of block RAMs and multipliers, "
            f"since Yosys has no model of {' or '.join(unmodelled)}"
        )
    cycles = EFFORT // max(len(cells), 1)
    most = min(max(cycles // promised.interval, LEAST_VECTORS), count or ENOUGH_VECTORS)
    groups = within(choose(ports, count=count), count) if count else choose(ports)
    bulk, watched = [], []
    # Icarus 13 crashes on the model of Gowin's adder, where one wire feeds two of its inputs.
    if family is not GOWIN:
        models = yowasp.share(family.models)
        options = "-g2012", _DEFINE, f"-I{models.parent}"
        icarus.compile_design(work, [implement.NETLIST, str(models)], name, options)
        cases = [
            *plan.smooth(within(groups, most)),
            *plan.rough(groups, promised, min(cycles // 4, 500))[:2],
        ]
        watched = Bench(work, name, ports, promised).run(cases)
    # Icarus would see an X, but it is too slow for a large or a folded core to get enough vectors.
    if not watched or most < (count or ENOUGH_VECTORS):
        from lnn_hw.verification.bulk import Bulk  # Numba is slow to import.

        library = f"read_verilog -defer {_DEFINE} +/{family.models}"
        design = gates.load(work, [library, yowasp.read(implement.NETLIST)], name)
        bulk = Bulk(design, ports, promised).run(plan.smooth(groups))
    for outcome in watched + bulk:
        if outcome.mismatches:
            problem = "Synthesis changed what the core computes, so no bitstream was written."
            raise LnnError("\n".join([problem, *diagnose.describe(ports, outcome)]))
    return tally(bulk, watched) | {"checked": scope, "cell_kinds": sorted(set(cells))}


def _cells(work: Path) -> list[str]:
    """The kind of each cell in the netlist."""
    return re.findall(r"^  ([A-Z]\w+) ", (work / implement.NETLIST).read_text(), re.MULTILINE)
