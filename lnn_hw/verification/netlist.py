"""Simulates a module as synthesis left it, on the models of the chip's cells.

Each function takes the folder in which `implement.synthesise` has kept the module.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.model.ports import Ports
from lnn_hw.sim import cells
from lnn_hw.tools import icarus, implement, yowasp
from lnn_hw.tools.devices import Device
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench
from lnn_hw.verification.cases import DECIDING, failures, tally, timing
from lnn_hw.verification.examples import topped_up
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import LONGEST_WAIT, choose, within

if TYPE_CHECKING:
    from lnn_hw.sim.chip import Chip

_DEFINE = "-DNO_ICE40_DEFAULT_ASSIGNMENTS"
_MODELLED, _MODELS = "modelled.v", "models.v"
# What Icarus can do in a second or two: `EFFORT` cells times clock cycles, and `MOST_VECTORS`.
EFFORT, MOST_VECTORS = 500_000, 300


def check(
    work: Path,
    ports: Ports,
    core: Mapping[str, Any],
    device: Device,
    count: int | None = None,
    tables: Sequence[Rows] = (),
) -> dict[str, Any]:
    """Checks the core's netlist, and returns its section of the report or raises an error.

    It uses the vectors of `verify`, or about `count` of them.
    """
    name, promised, subject = core["name"], timing(core), Subject(ports)
    kinds = re.findall(r"^  ([A-Z]\w+) ", (work / implement.NETLIST).read_text(), re.MULTILINE)
    chosen = choose(subject, promised.pace, tables, count)
    cases, reasons = chosen.cases, chosen.reasons
    if count:
        subset = within([case for case in cases if case.kind != DECIDING], count)
        subset += [case for case in cases if case.kind == DECIDING]
        cases, reasons = topped_up(subject, subset, chosen, LONGEST_WAIT)
    cycles = EFFORT // max(len(kinds), 1)
    most = min(max(cycles // promised.pace, 2), MOST_VECTORS)
    share = plan.share(subject, cases, most, most)
    compile_for_icarus(work, device, name)
    control = plan.rough(subject, cases, promised, min(cycles // 4, 500))[:2]
    watched, bulk = Bench(work, name, subject, promised).run(share + control), []
    # Icarus would see an X, but it is too slow on a netlist to get many vectors.
    if sum(c.samples for c in share) < sum(c.samples for c in cases) and not failures(watched):
        from lnn_hw.verification.bulk import Bulk, load  # Numba is slow to import.

        bulk = Bulk(load(work, _reading(work, device), name), subject, promised).run(cases)
    for outcome in failures(watched + bulk):
        problem = "Synthesis changed what the core computes, so no bitstream was written."
        raise LnnError("\n".join([problem, *diagnose.describe(subject, outcome)]))
    scope = {"checked": "the netlist that was placed", "cell_kinds": sorted(set(kinds))}
    return tally("The check of the core's netlist", ports.outputs, bulk, watched, reasons) | scope


def compile_for_icarus(work: Path, device: Device, top: str, sources: Sequence[str] = ()) -> None:
    """Compiles the netlist, with any other `sources`, for `icarus.run_cocotb`."""
    library = yowasp.share(device.family.models)
    options = "-g2012", _DEFINE, f"-I{library.parent}"
    _write_models(work)
    icarus.compile_design(work, [*sources, _MODELLED, _MODELS, str(library)], top, options)


def simulator(work: Path, device: Device, module: str, core: str = "") -> "Chip":
    """Returns a simulator for the netlist of a module whose only clock is `clk`.

    The ports of any module `core` inside it become probes.
    """
    from lnn_hw.sim.chip import Chip
    from lnn_hw.verification.bulk import load

    marks = [f"setattr -set keep 1 {module}/w:*", *(probing(core) if core else ())]
    return Chip(load(work, [*_reading(work, device), *marks], module))


def probing(core: str) -> list[str]:
    """Returns the Yosys commands that count a module's toggles, and make probes of its ports."""
    return [
        f"setattr -set keep 1 {core}/w:*",
        f"setattr -set probe 0 {core}/i:*",
        f"setattr -set probe 1 {core}/o:*",
    ]


def _write_models(work: Path) -> None:
    (work / _MODELLED).write_text(cells.with_models((work / implement.NETLIST).read_text()))
    (work / _MODELS).write_text(cells.models())


def _reading(work: Path, device: Device) -> list[str]:
    _write_models(work)
    library = f"read_verilog -defer {_DEFINE} +/{device.family.models} {_MODELS}"
    return [library, yowasp.read(_MODELLED)]
