"""One harness and one flow of tools for both sides."""

import hashlib
import json
import re
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from lnn_hw.progress import say
from lnn_hw.tools import implement, yowasp
from lnn_hw.tools.devices import UP5K, Device
from lnn_hw.tools.implement import Placed

# Above what any design reaches, so that the placer always does its best.
GOAL_MHZ = 200
# Seconds after which the router is taken to be stuck, and another seed is tried.
PATIENCE, LARGE_PATIENCE = 300, 1500
# The limit of an iCE40's multiplier, from the data sheet.
DSP_MHZ = 50.0
# alkaid compares by subtracting, and Yosys gives each subtraction a carry chain. Trees and rules
# are much smaller without, so the peers are also measured with this one change to the flow.
NO_CARRY = replace(UP5K, name="no carry", family=replace(UP5K.family, synth="synth_ice40 -nocarry"))
REWRITE_AND_MAP = "&scorr;&sweep;&dc2;&dch,-f,-r;&if,-W,250"

# Samples are shifted in from a pin, and out to another so that none of their registers is dropped.
_HARNESS = """
module harness(input clk, serial, input [2:0] controls, output [{last_out}:0] result, output tail);
  reg [{inputs}:0] sample;
  reg [2:0] control;
  assign tail = sample[{inputs}];
  always @(posedge clk) begin
    sample <= {{sample, serial}};
    control <= controls;
  end
  {instance}
endmodule
"""


def registered(instance: str, outputs: int) -> str:
    """Puts a register between an instance's `found` and the harness's `result`."""
    return f"""wire [{outputs - 1}:0] found;
  reg [{outputs - 1}:0] seen;
  always @(posedge clk) seen <= found;
  assign result = seen;
  {instance}"""


@dataclass(frozen=True)
class Entry:
    """A design to measure. `instance` joins it to `sample`, `control` and `result`.

    `dsp`, `ram` and `carry` tell whether synthesis may use multiplier blocks, block RAMs and carry
    chains. With `area`, it maps for the fewest LUTs instead of the shortest paths. A `rewritten`
    design has its logic restructured first, as Yosys does by default, which often suits alkaid's.
    """

    label: str
    files: dict[str, str] = field(repr=False)
    instance: str
    inputs: int
    outputs: int
    controls: int = 0
    interval: int = 1
    dsp: bool = False
    ram: bool = True
    carry: bool = True
    area: bool = False
    rewritten: bool = False


@dataclass(frozen=True)
class Result:
    """`cells` leaves out the registers of the sample. `mhz` is 0 for a design that does not fit."""

    label: str
    cells: int
    rams: int
    dsps: int
    mhz: float
    rate: float
    seeds: int
    sprams: int = 0

    @property
    def rate_per_cell(self) -> float:
        return self.rate / self.cells


class Bench:
    """Keeps each design's files under `work`, by their digest, and never repeats a tool's run."""

    def __init__(self, device: Device, work: Path) -> None:
        self.device, self.work = device, work
        self.large = device.family.name != "ice40"

    def measure(self, entry: Entry, seeds: int = 1) -> Result:
        runs = [self._placed(entry, seed) for seed in range(1, seeds + 1)]
        mhz = statistics.median(run.fmax_mhz or 0 for run in runs)
        cells, rams, dsps = runs[0].cells, runs[0].rams, runs[0].dsps
        if dsps and not self.large:  # nextpnr does not time the paths through them.
            mhz = min(mhz, DSP_MHZ)
        cells = max(1, cells - self._own_cells(entry))
        rate = mhz * 1e6 / entry.interval
        result = Result(entry.label, cells, rams, dsps, mhz, rate, seeds, runs[0].sprams)
        say(f"{entry.label}: {cells} cells, {rams} RAMs, {dsps} DSPs, {mhz} MHz ({seeds} seeds)")
        return result

    def pack(self, entry: Entry) -> int:
        """A design's cells, which are settled before it is placed."""
        folder, family = self._folder(entry), self.device.family
        record = folder / "packed.log"
        if not record.exists():
            self._synthesise(entry, folder)
            args = [*self.device.select, *family.no_pins, "--json", "netlist.json", "--pack-only"]
            record.write_text(yowasp.call(family.router, args, folder).stdout)
        counts = (re.findall(rf"{kind}: +(\d+)/", record.read_text())[0] for kind in family.cells)
        return max(1, max(map(int, counts)) - self._own_cells(entry))

    def _own_cells(self, entry: Entry) -> int:
        """An ECP5's flip-flops are counted apart from its LUTs, so there nothing is left out."""
        return 0 if self.large else entry.inputs + entry.controls

    def _flow(self, entry: Entry) -> Device:
        return self.device if entry.carry else NO_CARRY

    def _folder(self, entry: Entry) -> Path:
        flow = self._flow(entry).name + (
            ", area" if entry.area else "" if entry.rewritten else ", speed"
        )
        key = json.dumps([_sources(entry), flow, entry.dsp, entry.ram])
        return self.work / hashlib.sha256(key.encode()).hexdigest()[:16]

    def _synthesise(self, entry: Entry, folder: Path) -> None:
        if (folder / "netlist.json").exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (files := _sources(entry)).items():
            (folder / name).write_text(text)
        sources = [name for name in files if name.endswith(".v")]
        mapping = REWRITE_AND_MAP if entry.rewritten else implement.MAP_FOR_SPEED
        mapping = implement.MAP_FOR_AREA if entry.area else mapping
        options = {"dsp": entry.dsp, "ram": entry.ram, "mapping": mapping}
        implement.synthesise(folder, sources, "harness", self._flow(entry), **options)

    def _placed(self, entry: Entry, seed: int) -> Placed:
        folder = self._folder(entry)
        record = folder / f"seed{seed}.json"
        if not record.exists():
            self._synthesise(entry, folder)
            patience = LARGE_PATIENCE if self.large else PATIENCE
            for other in (seed, seed + 100, seed + 200):
                placed = implement.place(
                    folder, self.device, mhz=GOAL_MHZ, seed=other, seconds=patience
                )
                if placed.problem != implement.STUCK:
                    break
            record.write_text(json.dumps(asdict(placed)))
        return Placed(**json.loads(record.read_text()))


def _sources(entry: Entry) -> dict[str, str]:
    harness = _HARNESS.format(
        inputs=entry.inputs - 1, last_out=entry.outputs - 1, instance=entry.instance
    )
    bare = {name: re.sub(r"(?m)^//.*\n", "", text) for name, text in entry.files.items()}
    return bare | {"harness.v": harness}
