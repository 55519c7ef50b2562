"""Simulates the core as synthesis left it, on the models of the chip's cells."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Ports
from lnn_hw.tools import icarus, implement, yowasp
from lnn_hw.tools.devices import Device
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench, timing
from lnn_hw.verification.vectors import choose, within

SOURCE = "lnn_core.v"
# Cells times clock cycles: what Icarus does in some five seconds.
EFFORT = 3_000_000
LEAST_VECTORS, MOST_VECTORS = 6, 2000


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
    count = count or min(max(cycles // promised.interval, LEAST_VECTORS), MOST_VECTORS)
    groups = choose(ports)
    cases = [
        *plan.smooth(within(groups, count * promised.every)),
        *plan.rough(groups, promised, min(cycles // 4, 500))[:2],
    ]
    outcomes = Bench(work, name, ports, promised).run(cases)
    for outcome in outcomes:
        if outcome.mismatches:
            problem = "Synthesis changed what the core computes, so no bitstream was written."
            raise LnnError("\n".join([problem, *diagnose.describe(ports, outcome)]))
    return {
        "vectors": sum(len(outcome.results) for outcome in outcomes),
        "mismatches": sum(outcome.mismatches for outcome in outcomes),
        "checked": scope,
        "cell_kinds": sorted(set(cells)),
    }


def _cells(work: Path) -> list[str]:
    """The kind of each cell in the netlist."""
    return re.findall(r"^  ([A-Z]\w+) ", (work / implement.NETLIST).read_text(), re.MULTILINE)
