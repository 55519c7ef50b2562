"""Checks a core's Verilog: under cocotb as far as time allows, and wholly in the bulk simulator."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lnn_hw.errors import LnnError
from lnn_hw.progress import say, step
from lnn_hw.tools import icarus, yowasp
from lnn_hw.verification import diagnose, plan
from lnn_hw.verification.bench import Bench
from lnn_hw.verification.cases import DECIDING, Case, Outcome, failures, tally, timing
from lnn_hw.verification.evidence import Reasons
from lnn_hw.verification.examples import topped_up
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import Vectors

SOURCE = "lnn_core.v"
# cocotb runs as many of the user's rows as it can in a few seconds. These are its limits in
# samples, in cycles, and in cells times cycles.
COCOTB_ROWS, COCOTB_CYCLES, COCOTB_EFFORT = 25_000, 400_000, 25_000_000
# Its share of the other vectors is `OTHERS_PART` times smaller. A stream that shows an output's
# second value may be `FOR_A_VALUE` times larger.
OTHERS_PART, FOR_A_VALUE = 16, 4
# The cycles to spend on streams with stalls and resets.
ROUGH_CYCLES = 1500


@dataclass(frozen=True)
class Verdict:
    """The result of a check: its section of the report, and any mismatch with its waveform."""

    section: dict[str, Any]
    problem: list[str] = field(default_factory=list)
    waveform: bytes | None = None


def check(verilog: bytes, core: Mapping[str, Any], subject: Subject, chosen: Vectors) -> Verdict:
    """Simulates Verilog on the chosen vectors. `core` is the report's section for that core."""
    total = sum(case.samples for case in chosen.cases)
    with TemporaryDirectory() as name, step(f"Simulating {total:,} samples", total) as advance:
        work = Path(name)
        (work / SOURCE).write_bytes(verilog)
        icarus.compile_design(work, [SOURCE], core["name"])
        bench = Bench(work, core["name"], subject, timing(core))
        cells = core.get("estimate", {}).get("cells", 1)
        bulk, watched, reasons = _run(bench, chosen, cells, advance)
        tools = {"cocotb": metadata.version("cocotb"), "Icarus Verilog": icarus.version()}
        section = tally("`verify`", subject.ports.outputs, bulk, watched, reasons)
        section["tools"] = tools
        if not section["mismatches"]:
            return Verdict(section | {"diagram": plan.drawn(watched[-1])})
        failed = failures(watched + bulk)[0]
        before = [o.case for o in takewhile(lambda o: not o.mismatches, watched) if not bulk]
        lines = diagnose.describe(subject, failed)
        lines += diagnose.replay(bench, failed, before, core.get("probes", {}))
        waves = work / icarus.WAVES
        return Verdict(section, lines, waves.read_bytes() if waves.exists() else None)


def _run(
    bench: Bench, chosen: Vectors, cells: int, advance: Callable[[int], None]
) -> tuple[list[Outcome], list[Outcome], Reasons]:
    """Returns the bulk simulator's outcomes, cocotb's, and the reasons for constant outputs."""
    subject, cases = bench.subject, chosen.cases
    cycles = min(COCOTB_CYCLES, COCOTB_EFFORT // max(cells, 1))
    rows = min(COCOTB_ROWS, max(cycles // bench.timing.pace, 8))
    control = plan.rough(subject, cases, bench.timing, min(ROUGH_CYCLES, cycles // 3))
    control.append(plan.diagram(subject, cases))
    share = plan.share(subject, cases, rows, max(rows // OTHERS_PART, 8))
    if sum(case.samples for case in share) == sum(case.samples for case in cases):
        return [], bench.run(share + control), chosen.reasons
    longest = min(COCOTB_ROWS, FOR_A_VALUE * rows)
    share = plan.with_values(subject, share, chosen, longest)
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(bench.run, share + control)
        try:
            bulk = _in_bulk(bench, cases, advance)
        except LnnError as error:
            bulk, problem = [], error
    if failures(watched := watching.result()):
        return [], watched, chosen.reasons
    if bulk:
        return bulk, watched, chosen.reasons
    say(f"cocotb takes more vectors, since the bulk simulator cannot take any: {problem}")
    share = plan.share(subject, [case for case in cases if case.kind != DECIDING], rows, rows)
    share += plan.singly(subject, [case for case in cases if case.kind == DECIDING])
    share, reasons = topped_up(subject, share, chosen, longest)
    return [], bench.run(share + control), reasons


def _in_bulk(bench: Bench, cases: list[Case], advance: Callable[[int], None]) -> list[Outcome]:
    from lnn_hw.verification import bulk  # Numba is slow to import.

    design = bulk.load(bench.folder, [yowasp.read(SOURCE)], bench.top)
    return bulk.Bulk(design, bench.subject, bench.timing).run(cases, advance)
