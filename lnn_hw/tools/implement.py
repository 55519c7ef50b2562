"""From Verilog to a bitstream: synthesis, placing and routing, and packing, in one folder."""

import json
import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lnn_hw.tools import gowin
from lnn_hw.tools.devices import GOWIN, ICE40, Device
from lnn_hw.tools.yowasp import call, failure, read, yosys

# Scripts for ABC, which maps logic to LUTs. Both keep our own structure among their choices. The
# stock script rewrites it first, and its `&mfs` can take minutes on designs full of adders.
MAP_FOR_SPEED = "&scorr;&sweep;&dch,-f,-r;&if,-W,{wire_delay}"
MAP_FOR_AREA = "&scorr;&sweep;&dch,-f,-r;&if,-W,250,-a"
# Yosys 0.71 reorders an iCE40 RAM's contents with exclusive ors, so that an unused bit, which is X,
# wipes out a used one. The RAMs are therefore chosen first, and their unused bits set to 0.
ICE40_RAMS = """
memory_libmap -lib +/ice40/brams.txt -lib +/ice40/spram.txt -no-auto-huge
setundef -zero -params t:$__ICE40_RAM4K_
"""
STUCK = "nextpnr did not finish"
NETLIST = "netlist.v"


@dataclass(frozen=True)
class Placed:
    """The result of placing and routing: the resources that a design needs, and its clock.

    If it does not fit, `fmax_mhz` is None and `problem` says why. `critical` names the two ends of
    the slowest path.
    """

    cells: int
    rams: int
    dsps: int
    fmax_mhz: float | None = None
    critical: tuple[str, ...] = ()
    problem: str = ""
    sprams: int = 0


def synthesise(
    folder: Path,
    sources: Sequence[str],
    top: str,
    device: Device,
    *,
    dsp: bool = True,
    ram: bool = True,
    mapping: str = MAP_FOR_SPEED,
    keep: str | None = None,
) -> None:
    """Synthesises sources to `netlist.json`. With `dsp`, each wide `*` takes a multiplier.

    `mapping` is the script for ABC. The modules named in `keep` are not merged with their parents,
    and also go to `NETLIST`.
    """
    family = device.family
    without_dsps, with_dsps = family.dsp
    dsp_option = with_dsps if dsp and device.dsps > 0 else without_dsps
    synth = f"{family.synth} {dsp_option} {'' if ram else '-nobram'} -top {top}"
    script = list(map(read, sources))
    if keep:
        script.append(f"setattr -mod -set keep_hierarchy 1 {keep}")
    if not ram:
        script.append("setattr -unset ram_style -unset rom_style")
    script.append(f"scratchpad -set abc9.script +{mapping.format(wire_delay=family.wire_delay)}")
    if ram and family is ICE40:
        script += [f"{synth} -run :map_ram", ICE40_RAMS]
        script.append(f"{synth} -run map_ram: -json netlist.json")
    else:
        script.append(f"{synth} -json netlist.json")
    if keep:
        # Icarus is many times slower on wide wires that have a driver for each bit.
        script.append(
            f"select {keep}; splitnets; opt_clean -purge; write_verilog -noattr -selected {NETLIST}"
        )
    yosys("\n".join(script), folder)


def place(
    folder: Path,
    device: Device,
    *,
    mhz: float,
    seed: int = 1,
    pins: str | None = None,
    seconds: float | None = None,
    options: Sequence[str] = (),
) -> Placed:
    """Places and routes `netlist.json`. `pins` names a constraint file; without it any will do.

    The router can go on for ever with some seeds. After `seconds` the problem is `STUCK`.
    """
    family = device.family
    report = folder / "routed-report.json"
    report.unlink(missing_ok=True)
    args = [
        *device.select,
        *family.route,
        *([family.pin_option.format(pins)] if pins else family.no_pins),
        *("--json", "netlist.json", "--report", report.name, "--timing-allow-fail"),
        *("--freq", str(mhz), "--seed", str(seed), *options),
    ]
    try:
        done = call(family.router, args, folder, seconds)
    except subprocess.TimeoutExpired:
        return Placed(0, 0, 0, problem=STUCK)
    (folder / "nextpnr.log").write_text(done.stdout, encoding="utf-8")
    # The log, unlike the report, has the use of a design that does not fit.
    use = {kind: int(n) for kind, n in re.findall(r"(\w+): +(\d+)/ *\d+ +\d+%", done.stdout)}
    if not use:
        raise failure("nextpnr", done.stdout)
    cells, rams = (max(use.get(kind, 0) for kind in kinds) for kinds in (family.cells, family.rams))
    dsps = math.ceil(sum(use.get(kind, 0) * size for kind, size in family.dsps))
    if done.returncode:
        return Placed(cells, rams, dsps, problem=str(failure("nextpnr", done.stdout)))
    timing = json.loads(report.read_bytes())
    fmax = min((clock["achieved"] for clock in timing["fmax"].values()), default=float("inf"))
    paths = [p["path"] for p in timing["critical_paths"] if p["from"] == p["to"] != "<async>"]
    nets = [step["net"] for step in paths[0] if "net" in step] if paths else []
    critical, sprams = (*nets[:1], *nets[-1:]), use.get("ICESTORM_SPRAM", 0)
    return Placed(cells, rams, dsps, round(fmax, 2), critical, sprams=sprams)


def pack(folder: Path, device: Device) -> bytes:
    """Returns the bitstream of the routed design."""
    options = gowin.pin_options(folder, device) if device.family is GOWIN else []
    args = [*device.select_packer, *options, *device.family.pack]
    done = call(device.family.packer, args, folder)
    if done.returncode:
        raise failure(device.family.packer, done.stdout)
    return (folder / "packed").read_bytes()


def implement(
    folder: Path,
    sources: Sequence[str],
    top: str,
    device: Device,
    *,
    mhz: float,
    seed: int = 1,
    dsp: bool = True,
) -> Placed:
    """Synthesises, places and routes Verilog files of a folder, on any pins."""
    synthesise(folder, sources, top, device, dsp=dsp)
    return place(folder, device, mhz=mhz, seed=seed)
