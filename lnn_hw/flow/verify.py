"""`verify`: shows that the Verilog on disk, or a board, equals the PyTorch reference."""

from collections.abc import Iterator, Sequence

from lnn_hw import firmware
from lnn_hw.data.reader import Table, rows_for
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import CORE, File, Folder, Section
from lnn_hw.host.connect import connect
from lnn_hw.progress import say, step
from lnn_hw.verification import board, c_model, diagnose, verilog
from lnn_hw.verification.cases import Case, failures, tally, timing
from lnn_hw.verification.evidence import Reasons
from lnn_hw.verification.goals import redundant_interlocks
from lnn_hw.verification.subject import Subject
from lnn_hw.verification.vectors import Vectors, choose

WAVEFORM = "mismatch.vcd"
# Of each kind of rule that decided no result, this many are printed.
SHOWN = 3
UNREACHABLE = "Unreachable: no input lets `{}` decide a result."
REDUNDANT = "Redundant: wherever `{}` applies, the rest of the model already gives the same result."
NOT_REACHED = "Not reached: no vector made `{}` decide. Give rows in which it does."


class Mismatch(LnnError):
    """The error for hardware or C whose results differ from the reference."""


def verify(
    folder: File,
    data: Table = None,
    *,
    vectors: int | None = None,
    port: str | None = None,
    baud: int | None = None,
) -> Section:
    """Simulates a folder's Verilog, and compares every result with the PyTorch reference.

    It raises `Mismatch`, a kind of `LnnError`, if any result differs. It also raises an error if no
    test vector made a result due, because nothing was compared then. Any C from `generate(c=True)`
    is checked on the same vectors, if there is a C compiler.

    Args:
        folder: The folder of a model with a generated core.
        data: Rows or recordings to add to the test vectors, which are otherwise chosen from the
            model alone.
        vectors: The number of random samples among the test vectors. The default is 2,000.
        port: The serial port of a board to check in place of the Verilog, or `"sim"` to simulate
            the board. The folder then does not change.
        baud: The port's baud rate. The default is that of the build.

    Returns:
        The `verify` section of the folder's `report.json`.
    """
    here = Folder(folder)
    here.require("core")
    tables = [] if data is None else [rows_for(here.model, data, labelled=False)]
    return verify_in(here, tables, vectors, port, baud)


def verify_in(
    here: Folder,
    tables: Sequence[Rows],
    vectors: int | None = None,
    port: str | None = None,
    baud: int | None = None,
) -> Section:
    """Does the work of `verify`, with any number of tables that have already been read."""
    text, core, subject = here.verilog(), here.require("core"), Subject(here.ports)
    with step("Choosing vectors that make each rule decide"):
        chosen = choose(subject, timing(core).pace, tables, vectors)
    for line in _coverage_notes(subject, chosen):
        say(line)
    if port:
        return _on_board(here, subject, *board.share(subject, chosen, vectors), port, baud)
    verdict = verilog.check(text, core, subject, chosen)
    files = {WAVEFORM: verdict.waveform} if verdict.waveform else {}
    section = verdict.section | {"coverage": chosen.coverage}
    if c_verdict := _check_c(here, subject, chosen):
        section["c"] = c_verdict.section
    here.write("verify", section, files)
    if verdict.problem:
        edited = " It was edited after it was generated." if here.edited(CORE) else ""
        head = f"{here.path / CORE} differs from the reference: {_counted(section)}.{edited}"
        waveforms = (f"Waveform: {here.path / name}" for name in files)
        raise Mismatch("\n".join([head, *verdict.problem, *waveforms]))
    if c_verdict and c_verdict.problem:
        head = f"{here.path / firmware.SOURCE} differs from the reference"
        head += f": {_counted(c_verdict.section)}." if c_verdict.section["vectors"] else "."
        if here.edited(firmware.SOURCE) or here.edited(firmware.HEADER):
            head += f" It was edited: `lnn-hw generate {here.path} --c` writes it again."
        raise Mismatch("\n".join([head, *c_verdict.problem]))
    return section


def _check_c(here: Folder, subject: Subject, chosen: Vectors) -> verilog.Verdict | None:
    if not (core := here.require("core")).get("c"):
        return None
    files = {name: here.generated(name, "--c") for name in (firmware.SOURCE, firmware.HEADER)}
    with step("Checking the C"):
        return c_model.check(files, firmware.prefix(core["name"]), subject, chosen)


def _coverage_notes(subject: Subject, chosen: Vectors) -> Iterator[str]:
    """Yields lines on what decided no result: the first few of each kind, and how many more."""
    coverage = chosen.coverage
    if unused := len(coverage["unused"]):
        yield f"Unreachable: the trained model does not read {unused} of the rules."
    batches = [case.streams for case in chosen.cases]
    redundant = redundant_interlocks(subject, coverage["unreachable"][:SHOWN], batches)
    for key, line in (("unreachable", UNREACHABLE), ("not_reached", NOT_REACHED)):
        for title in coverage[key][:SHOWN]:
            yield (REDUNDANT if title in redundant else line).format(title)
        if others := len(coverage[key][SHOWN:]):
            yield f"{others} more: see report.json, under verify.coverage.{key}."


def _on_board(
    here: Folder, subject: Subject, cases: list[Case], reasons: Reasons, port: str, baud: int | None
) -> Section:
    total = sum(case.samples for case in cases)
    with connect(port, here, baud) as link, step(f"Replaying on {port}", total) as advance:
        outcomes = board.run(link, subject, cases, advance)
    section = tally(f"The replay on {port}", subject.ports.outputs, outcomes, [], reasons)
    section |= {"port": port, "retries": link.retries}
    for failed in failures(outcomes):
        head = f"The board on {port} differs from the reference: {_counted(section)}."
        raise Mismatch("\n".join([head, *diagnose.describe(subject, failed)]))
    return section


def _counted(section: Section) -> str:
    return f"{section['mismatches']:,} of {section['vectors']:,} vectors failed"
