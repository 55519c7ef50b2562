"""`verify`: shows that the Verilog on disk, or a board, equals the PyTorch reference."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from itertools import takewhile
from pathlib import Path

from lnn_hw.data.reader import Table, read_rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.connect import connect
from lnn_hw.flow.folder import CORE, File, Folder, Section
from lnn_hw.progress import say, step
from lnn_hw.tools import gates, icarus, yowasp
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench, Case, Outcome, expect, tally, timing
from lnn_hw.verification.vectors import Codes, choose

WAVEFORM = "mismatch.vcd"
# Vectors are held in memory, at eight bytes a code.
MAX_CODES, ALWAYS_ALLOWED = 100_000_000, 1_000_000
# What cocotb takes on, in vectors, in cycles, and in cells times cycles. Each is some ten seconds'
# work. The bulk simulator takes any more.
COCOTB_VECTORS, COCOTB_CYCLES, COCOTB_EFFORT = 25_000, 400_000, 25_000_000
ROUGH_CYCLES = 4000


class Mismatch(LnnError):
    """Hardware that differs from the reference."""


def verify(
    folder: File,
    data: Table = None,
    *,
    vectors: int | None = None,
    port: str | None = None,
    baud: int | None = None,
) -> Section:
    """Returns the `verify` section of the report, or raises `Mismatch`.

    The vectors are the rows of `data`, chosen ones, and `vectors` random ones. With `port`, they
    are replayed on the board there, and the folder does not change.
    """
    here = Folder(folder)
    here.verilog()
    groups = _groups(here, data, vectors)
    return _replay(here, groups, port, baud) if port else _simulate(here, groups)


def _groups(here: Folder, data: Table, count: int | None) -> dict[str, Codes]:
    model = here.model
    most = max(MAX_CODES // (len(model.inputs) + 4), ALWAYS_ALLOWED)
    if count is not None and not 0 < count <= most:
        raise LnnError(f"--vectors runs from 1 to {most:,} for this model, not {count}.")
    rows = None if data is None else read_rows(data, model.inputs, model.outputs, labelled=False)
    return choose(here.ports, None if rows is None else rows.codes, count)


def _simulate(here: Folder, groups: dict[str, Codes]) -> Section:
    core, ports = here.require("core"), here.ports
    total = sum(map(len, groups.values()))
    with tempfile.TemporaryDirectory() as name, step(f"Verifying {total:,} vectors"):
        work = Path(name)
        (work / CORE).write_bytes(here.verilog())
        icarus.compile_design(work, [CORE], core["name"])
        bench = Bench(work, core["name"], ports, timing(ports, core))
        bulk, watched = _run(bench, groups, core.get("estimate", {}).get("cells", 1))
        tools = {"cocotb": metadata.version("cocotb"), "Icarus Verilog": icarus.version()}
        section = tally(bulk, watched) | {"tools": tools}
        if not section["mismatches"]:
            return here.write("verify", section | {"diagram": plan.drawn(watched[-1])})
        failed = _failed(watched + bulk)[0]
        before = [o.case for o in takewhile(lambda o: not o.mismatches, watched) if not bulk]
        lines = diagnose.describe(ports, failed)
        lines += diagnose.replay(bench, failed, before, core.get("probes", {}))
        here.write("verify", section, {WAVEFORM: (work / icarus.WAVES).read_bytes()})
    edited = " It was edited after it was generated." * here.edited(CORE)
    head = f"{here.path / CORE} differs from the reference: {_counted(section)}.{edited}"
    raise Mismatch("\n".join([head, *lines, f"Waveform: {here.path / WAVEFORM}"]))


def _run(bench: Bench, groups: dict[str, Codes], cells: int) -> tuple[list[Outcome], list[Outcome]]:
    """The outcomes of the bulk simulator, if it was needed, and those of cocotb."""
    cycles = min(COCOTB_CYCLES, COCOTB_EFFORT // max(cells, 1))
    most = min(COCOTB_VECTORS, max(cycles // bench.timing.interval, 8))
    control = plan.rough(groups, bench.timing, min(ROUGH_CYCLES, cycles // 3))
    control.append(plan.diagram(bench.ports, groups))
    if sum(map(len, groups.values())) > most:
        with ThreadPoolExecutor(1) as pool:
            bulk = pool.submit(_in_bulk, bench, plan.smooth(groups))
            watched = bench.run(plan.smooth(plan.share(groups, most)) + control)
        try:
            return [] if _failed(watched) else bulk.result(), watched
        except LnnError as error:
            say(f"cocotb takes every vector, since the bulk simulator cannot: {error}")
    return [], bench.run(plan.smooth(groups) + control)


def _in_bulk(bench: Bench, cases: list[Case]) -> list[Outcome]:
    from lnn_hw.verification.bulk import Bulk  # Numba is slow to import.

    design = gates.load(bench.folder, [yowasp.read(CORE)], bench.top)
    return Bulk(design, bench.ports, bench.timing).run(cases)


def _replay(here: Folder, groups: dict[str, Codes], port: str, baud: int | None) -> Section:
    ports, stride = here.ports, here.ports.graph.stride
    outcomes = []
    total = sum(map(len, groups.values()))
    with connect(port, here, baud) as board, step(f"Replaying on {port}", total) as advance:
        for kind, codes in groups.items():
            results = board.stream(codes, advance)[stride - 1 :: stride]
            outcomes.append(
                Outcome(Case(kind, codes), ports.outputs.pack(results), expect(ports, codes))
            )
    section = tally(outcomes, []) | {"port": port, "retries": board.retries}
    for failed in _failed(outcomes):
        head = f"The board on {port} differs from the reference: {_counted(section)}."
        raise Mismatch("\n".join([head, *diagnose.describe(ports, failed)]))
    return section


def _failed(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.mismatches]


def _counted(section: Section) -> str:
    return f"{section['mismatches']:,} of {section['vectors']:,} vectors failed"
