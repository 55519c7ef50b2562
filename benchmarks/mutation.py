# amaranth: UnusedElaboratable=no
"""How many single edits of generated cores each check catches, of those that change some output.

    python benchmarks/mutation.py [--edits 200] [--seed 0] [--checks verify,bench] [CORE ...]

An edit swaps an operator, drops an inversion, flips a bit of a constant or of a memory's word,
reads a neighbouring bit, or ties a term to 0 or 1. One that a check fails has changed an output.
Any other is judged without the checks: ABC compares the edited core with the original, cycle by
cycle, under any samples, writes, stalls and resets. It finds a difference, which is a miss, or
proves that there is none, or runs out of time.

The checks are `verify`; `port`, which is `verify --port sim`; `netlist` and `pins`, the two checks
of `build`, for which the edited core is synthesised behind its link; and `bench`, `lnn_core_tb.v`.
"""

import argparse
import random
import re
import resource
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from lnn_hw.boards.pinout import LINK
from lnn_hw.sim.circuit import Unsupported

from lnn_hw import LnnError, generate, progress, verify
from lnn_hw.flow.build_goal import BuildGoal
from lnn_hw.flow.folder import CORE, Folder
from lnn_hw.hdl.links.link import CorePace
from lnn_hw.hdl.links.top import Top
from lnn_hw.model import file
from lnn_hw.model.compiler.knowledge import compile_rules
from lnn_hw.rules.parser import parse
from lnn_hw.tools import conda, icarus, implement, yowasp
from lnn_hw.verification import bulk, netlist, top_level, verilog
from lnn_hw.verification.cases import failures, timing
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import choose, within

CHECKS = "verify", "port", "netlist", "pins", "bench"
NARROW = """
input t, p, f: 0 .. 1000 step 1
output y: bit
if t > 990 then y
always if t in 400 .. 420 and p in 700 .. 720 and f in 100 .. 120 then y
"""
WINDOWS = """
input x, y: 0 .. 255 step 1
output state: calm | rising | alarm
every 4
if change(x over 3) > 20 and mean(y over 8) in 100 .. 110 then state is rising
always if max(x over 4) - min(y over 4) > 240 then state is alarm
otherwise state is calm
"""
EVENTS = """
input a, b: 0 .. 255 step 1
output move: none | tap | push
tunable level = 200 in 150 .. 250 step 1
active = a > level until a < 100
decide when ends(active)
if since(starts(active)) < 12 then move is tap
if move was tap and b > 128 for 3 then move is push
"""
FILTER = """
rate 1 kHz
input x: -128 .. 127 step 1
output hum: bit
every 16
if mean(abs(bandpass(x, 100 Hz .. 200 Hz)) over 16) > 20 then hum
"""
BLOCKS = """
rate 100 Hz
input ax: -1.5 .. 1.5 g step 0.02
output state: still | tilted | shaken
every 1024
if mean(ax over 256) > 0.5 then state is tilted
always if ax > 1.4 for 8 then state is shaken
otherwise state is still
"""
RECORDINGS = """
input x: -128 .. 127 step 1
output side: rest | left
every recording up to 200
if max(x over recording) > 100 and x < 0 then side is left
"""
SUSTAINED = """
rate 100 Hz
input ax: -1.5 .. 1.5 g step 0.02
output hard: bit
decide when starts(ax > 1 for 300)
if ax > 1.2 then hard
"""
WAITING = """
rate 1 kHz
input x: 0 .. 255 step 1
output trip: bit
always if x > 200 for {} then trip
"""
# Rules, or a trained model of `models/`; the style; and any sensor that feeds the core.
CORES = {
    "narrow": (NARROW, "parallel"),
    "narrow-folded": (NARROW, "folded"),
    "windows": (WINDOWS, "parallel"),
    "windows-folded": (WINDOWS, "folded"),
    "events": (EVENTS, "parallel"),
    "filter-folded": (FILTER, "folded"),
    "blocks": (BLOCKS, "parallel", "lis3dh"),
    "recordings-folded": (RECORDINGS, "folded"),
    "sustained": (SUSTAINED, "parallel", "adxl345"),
    "wait-folded": (WAITING.format("3 s"), "folded"),
    "long-wait": (WAITING.format("5 min"), "parallel"),
    "demo": ("demo", "parallel"),
    "machine": ("machine", "parallel"),
    "robot": ("robot", "parallel"),
    "occupancy-folded": ("occupancy", "folded"),
}
# The source keeps to AXI4-Stream, and resets are rare enough for random runs to go deep.
MITER = """
module miter (
    input clk, offer, input [1:0] take, input [11:0] reset, input [{top}:0] next, input [3:0] ask,
    input [31:0] request, output differ
);
    reg started = 0, valid = 0, asking = 0;
    reg [{top}:0] data = 0;
    reg [31:0] asked = 0;
    wire rst = !started || &reset;
    wire [1:0] ready, shown, answered, refused;
    wire [{width} - 1:0] a, b;
    wire [31:0] c, d;
    always @(posedge clk) begin
        started <= 1;
        if (rst || !valid || ready[0]) {{valid, data}} <= {{offer && !rst, next}};
        if (rst || !asking || answered[0]) {{asking, asked}} <= {{&ask && !rst, request}};
    end
`define PORTS(k, word, value) (.clk(clk), .rst(rst), .s_axis_tdata(data), {tuning} \\
    .s_axis_tvalid(valid && !rst), .s_axis_tready(ready[k]), .m_axis_tdata(word), \\
    .m_axis_tvalid(shown[k]), .m_axis_tready(|take));
    lnn_core original `PORTS(0, a, c)
    edited edited `PORTS(1, b, d)
    assign differ = !rst && (valid && ^ready || ^shown || shown[0] && a != b
        || asking && (^answered || answered[0] && (^refused || !refused[0] && c != d)));
endmodule
"""
TUNING = (
    ".tune_valid(asking && !rst), .tune_write(asked[31]), .tune_address(asked[30]), "
    ".tune_data(asked), .tune_ready(answered[k]), .tune_refused(refused[k]), .tune_value(value),"
)
TO_AIGER = """
read_verilog original.v edited.v miter.v; hierarchy -top miter; proc; flatten; memory -nomap
setundef -zero -params; memory_map; setundef -zero -undriven -init; opt -fast; dffunmap; techmap
opt -fast -noff; aigmap; setundef -zero; write_aiger -zinit miter.aig
"""
ABC_SECONDS = 5
SWAPS = {"&": "|^", "|": "&^", "^": "&|", "+": "-", "-": "+", "*": "+", "==": ["!="], "<": [">="]}


def edits(text: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Endless edits, each as a description and the whole edited text."""
    tops = {name: int(k) for k, name in re.findall(r"(?:wire|reg) \w* ?\[(\d+):0\] (\w+)", text)}

    def flipped(found: re.Match) -> str:
        return f"{found[1]}'{found[2]}h{int(found[3], 16) ^ 1 << rng.randrange(int(found[1])):x}"

    def beside(found: re.Match) -> str:
        bit, top = int(found[2]), tops.get(found[1], 0)
        return (
            f"{found[1]}[{rng.choice([k for k in (bit - 1, bit + 1) if 0 <= k <= top] or [bit])}]"
        )

    name = r"(?<![\w'])[A-Za-z_]\w*"
    term = rf"(?<=[&|^] ){name}(\[\d+\]|(?=;))|{name}(\[\d+\])?(?= [&|^?] )"
    kinds = {
        r"(?<= )([&|^+*<-]|==)(?= )": lambda found: rng.choice(SWAPS[found[0]]),
        r"~ ": lambda _: "",
        r"(\d+)'(s?)h([0-9a-f]+)\b": flipped,
        rf"({name})\[(\d+)\]": beside,
        term: lambda _: f"1'h{rng.randrange(2)}",
    }
    # What the core computes: the right side of each assignment, and each word of a memory.
    sides = list(re.finditer(r"^(?:  assign [^=]*|    .* <|    \w+\[\d+\] )=(.*)", text, re.M))
    sites = {
        kind: [found for side in sides for found in re.compile(kind).finditer(text, *side.span(1))]
        for kind in kinds
    }
    while True:
        kind = rng.choice([kind for kind in kinds if sites[kind]])
        found = rng.choice(sites[kind])
        before, new, after = text[: found.start()], kinds[kind](found), text[found.end() :]
        line = before.rpartition("\n")[2].strip()[-70:], after.partition("\n")[0][:20]
        yield f"{line[0]} <{found[0]} to {new}>{line[1]}", before + new + after


def changes_an_output(here: Folder, edited: str, work: Path) -> bool | None:
    """ABC's verdict, or None if it has none in time."""
    abc = conda.program("yosys-abc", "yosys", without=("graphviz",))
    ports = here.ports
    shutil.copy(here.path / CORE, work / "original.v")
    (work / "edited.v").write_text(edited.replace("module lnn_core(", "module edited("))
    top, tuning = ports.inputs.width - 1, TUNING if ports.graph.tunables else ""
    (work / "miter.v").write_text(MITER.format(top=top, width=ports.outputs.width, tuning=tuning))
    yosys = [abc.with_name("yosys"), "-p", TO_AIGER]
    subprocess.run(yosys, cwd=work, check=True, capture_output=True)
    for commands in "sim3 -F 400 -W 4 -R 4", "dprove":
        log = subprocess.run(
            [abc, "-c", f"read miter.aig; strash; {commands}"],
            cwd=work,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (ABC_SECONDS,) * 2),
        ).stdout
        if re.search(r"asserted output|was asserted|not equivalent", log, re.IGNORECASE):
            return True
    return False if "Networks are equivalent" in log else None


class Checks:
    """Runs the checks on edited versions of a folder's core, in the folder `work`."""

    def __init__(self, here: Folder, sensor: Sequence[str], work: Path) -> None:
        self.here, self.work, self.core = here, work, here.require("core")
        self.subject, self.timing = Subject(here.ports), timing(self.core)
        self.chosen = choose(self.subject, self.timing.pace)
        goal, pace = BuildGoal.of("icebreaker", sensor=sensor), CorePace.of(self.core)
        self.device = goal.board.device
        self.top = Top(here.ports, self.core["name"], goal.link.slowest(here.ports, pace), pace)
        shutil.copytree(here.path, work, dirs_exist_ok=True)
        self.synthesised = False

    def edit(self, text: str) -> None:
        (self.work / CORE).write_text(text)
        self.synthesised = False

    def fails(self, check: str) -> bool:
        try:
            return bool(getattr(self, f"_{check}")())
        except LnnError:
            return True

    def fails_in_bulk(self) -> bool:
        """`verify` fails if either of its simulators does, and this is the quicker one."""
        with suppress(Unsupported):
            design = bulk.load(self.work, [yowasp.read(CORE)], self.core["name"])
            simulator, cases = bulk.Bulk(design, self.subject, self.timing), self.chosen.cases
            return any(failures(simulator.run(some)) for some in (within(cases, 1 << 14), cases))
        return False

    def _verify(self) -> list[str]:
        text = (self.work / CORE).read_bytes()
        return verilog.check(text, self.core, self.subject, self.chosen).problem

    def _port(self) -> None:
        verify(self.work, port="sim")

    def _netlist(self) -> None:
        self._synthesise()
        netlist.check(self.work, self.here.ports, self.core, self.device)

    def _pins(self) -> None:
        self._synthesise()
        chip = netlist.simulator(self.work, self.device, LINK, self.top.module)
        samples = top_level.affordable(self.top)
        top_level.check(chip, self.top, samples, self.chosen, self.timing.pace)

    def _bench(self) -> bool:
        icarus.compile_design(self.work, ["lnn_core_tb.v", CORE], "lnn_core_tb")
        return "PASS: " not in icarus.run(self.work, seconds=600).stdout

    def _synthesise(self) -> None:
        if not self.synthesised:
            (self.work / "link.il").write_text(self.top.rtlil(LINK))
            kept = f"{LINK} {self.top.module}"
            implement.synthesise(self.work, [CORE, "link.il"], LINK, self.device, keep=kept)
            self.synthesised = True


def trial(checks: Checks, names: Sequence[str], count: int, rng: random.Random) -> Counter[str]:
    """Edits a core until `count` edits have changed an output, and counts the verdicts."""
    counts, here = Counter[str](), checks.here
    if failing := [name for name in names if checks.fails(name)]:
        raise SystemExit(f"With no edit, the core fails these checks: {', '.join(failing)}.")
    for what, text in edits(here.verilog().decode(), rng):
        checks.edit(text)
        in_bulk = checks.fails_in_bulk()
        changes = in_bulk or changes_an_output(here, text, checks.work)
        if changes is False:
            counts["equivalent"] += 1
            continue
        caught = [name for name in names if (in_bulk and name == "verify") or checks.fails(name)]
        if changes or caught:
            counts.update(["changing", *caught])
            if missed := [name for name in names if name not in caught]:
                print(f"  missed by {', '.join(missed)}: {what}", flush=True)
        else:
            counts["undecided"] += 1
            print(f"  undecided: {what}", flush=True)
        if counts["changing"] == count:
            break
    return counts


def prepare(path: Path, source: str, style: str) -> Folder:
    saved = Path(__file__).parent / "models" / source / "model.json"
    model = compile_rules(parse(source), source, source) if "\n" in source else file.load(saved)
    Folder(path).save(model, {})
    generate(path, style=style)
    return Folder(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cores", nargs="*", default=list(CORES), help=", ".join(CORES))
    parser.add_argument("--edits", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checks", default=",".join(CHECKS), help="Some of %(default)s")
    options = parser.parse_args()
    if unknown := set(names := options.checks.split(",")) - set(CHECKS):
        parser.error(f"there is no check called {unknown.pop()}")
    progress.console.quiet = True
    columns = "changing", *names, "equivalent", "undecided"
    print(f"| Core | {' | '.join(map(str.capitalize, columns))} |")
    print(f"{'| --- ' * (1 + len(columns))}|")
    total, count = Counter[str](), max(options.edits // len(options.cores), 1)
    for name in options.cores:
        source, style, *sensor = CORES[name]
        with tempfile.TemporaryDirectory() as path:
            checks = Checks(prepare(Path(path, "core"), source, style), sensor, Path(path, "work"))
            counts = trial(checks, names, count, random.Random(f"{options.seed} {name}"))
        total += counts
        print(f"| {name} | {' | '.join(str(counts[k]) for k in columns)} |", flush=True)
    print(f"| All | {' | '.join(str(total[k]) for k in columns)} |")


if __name__ == "__main__":
    main()
