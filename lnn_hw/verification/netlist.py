"""Simulates the core as synthesis left it, on the models of the chip's cells."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Ports
from lnn_hw.tools import gates, icarus, implement, yowasp
from lnn_hw.tools.devices import Device
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench, tally, timing
from lnn_hw.verification.vectors import choose, within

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
    models = yowasp.share(family.models)
    options = "-g2012", "-DNO_ICE40_DEFAULT_ASSIGNMENTS", f"-I{models.parent}"
    icarus.compile_design(work, [implement.NETLIST, str(models)], name, options)

    cycles = EFFORT // max(len(cells), 1)
    most = min(max(cycles // promised.interval, LEAST_VECTORS), count or ENOUGH_VECTORS)
    groups = within(choose(ports, count=count), count) if count else choose(ports)
    cases = [
        *plan.smooth(within(groups, most)),
        *plan.rough(groups, promised, min(cycles // 4, 500))[:2],
    ]
    outcomes = watched = Bench(work, name, ports, promised).run(cases)
    # Icarus would see an X, but it is too slow for a large or a folded core to get enough vectors.
    if most < (count or ENOUGH_VECTORS):
        from lnn_hw.verification.bulk import Bulk  # Numba is slow to import.

        library = f"read_verilog -defer -DNO_ICE40_DEFAULT_ASSIGNMENTS +/{family.models}"
        design = gates.load(work, [library, yowasp.read(implement.NETLIST)], name)
        outcomes = Bulk(design, ports, promised).run(plan.smooth(groups)) + watched
    for outcome in outcomes:
        if outcome.mismatches:
            problem = "Synthesis changed what the core computes, so no bitstream was written."
            raise LnnError("\n".join([problem, *diagnose.describe(ports, outcome)]))
    return tally(outcomes, watched) | {"checked": scope, "cell_kinds": sorted(set(cells))}


def _cells(work: Path) -> list[str]:
    """The kind of each cell in the netlist."""
    return re.findall(r"^  ([A-Z]\w+) ", (work / implement.NETLIST).read_text(), re.MULTILINE)
