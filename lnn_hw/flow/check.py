"""`check`: tells whether a board works, and if not, why."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.errors import LnnError
from lnn_hw.flow import attach
from lnn_hw.flow.folder import File, Folder
from lnn_hw.graph.reference import reference_decisions
from lnn_hw.graph.state import Past
from lnn_hw.hdl.links.sensors import SensorLink
from lnn_hw.hdl.links.top import Top
from lnn_hw.host import findings
from lnn_hw.host.checkup import Checkup
from lnn_hw.host.connect import SIMULATED, connect
from lnn_hw.host.driver import Driver
from lnn_hw.host.findings import Finding
from lnn_hw.host.listener import SensorLine
from lnn_hw.host.reports import END_OF_TEST
from lnn_hw.model.ports import Ports
from lnn_hw.verification import examples
from lnn_hw.verification.evidence import ComparedResults, NothingCompared
from lnn_hw.verification.subject import Streams, Subject

# The first streams have enough samples for about so many results, within these limits. Further
# ones may have up to `LONGEST` each.
RESULTS, SAMPLES, LONGEST = 16, (64, 1024), 1 << 12
LOAD = "Run `lnn-hw program {}`, and check that this is that board's port."
WRONG_CORE = (
    "Run `lnn-hw program {}` again, and check the board's supply. If it stays, build with another "
    "--seed, since the tools may have made a mistake that no simulation shows."
)

# Plays a stream of input codes, of which the last may end a recording. It is told the rows that
# should have a result, and returns the result words.
Play = Callable[[NDArray, bool, list[int]], list[int]]


def check(
    folder: File, *, port: str, show: Callable[[Finding], None] | None = None
) -> list[Finding]:
    """Examines a board that should hold a folder's build, and returns what it has found, in order.

    Each finding has a `topic`, a `verdict` of "ok", "note" or "problem", a `text` and a `remedy`.
    A running model pauses while its core is tested, with `fault` high. It then starts afresh.

    Args:
        folder: The folder whose build is on the board.
        port: The board's serial port, or `sim`, or a simulated fault such as `sim:sda=0`.
        show: Is called with each finding as soon as it is known.
    """
    here = Folder(folder)
    build = here.report().get("build") or ({} if port == SIMULATED else here.require("build"))
    found = []
    for finding in (_with_sensor if "sensors" in build else _with_host)(here, port):
        found.append(finding)
        if show:
            show(finding)
    return found


def _with_host(here: Folder, port: str) -> Iterator[Finding]:
    if attach.is_simulated(port) and port != SIMULATED:
        raise LnnError("--port: faults are simulated only for a build with a sensor. Use `sim`.")
    here.require("core")
    try:
        with connect(port, here) as board:
            yield Finding("board", "ok", f"It answers, and has this model, {here.ports.hash:08x}.")

            def play(codes: NDArray, ended: bool, due: list[int]) -> list[int]:
                rows = np.arange(len(codes))
                _, results = board.decisions(codes, rows == 0, (rows == rows[-1]) & ended)
                return words.to_ints(here.ports.outputs.pack(results))

            yield _core(here, _tunables(here.ports, board), play, lambda streams: streams)
    except LnnError as error:
        text, _, remedy = str(error).partition(". ")
        yield Finding("board", "problem", f"{text.rstrip('.')}.", remedy)


def _with_sensor(here: Folder, port: str) -> Iterator[Finding]:
    if not attach.sensor_build(here).get("options", {}).get("check", True):
        raise LnnError(f"{here.path} was built with --no-check. Build it again without that.")
    top = attach.top_of(here, fastest=attach.is_simulated(port))
    link = top.link
    assert isinstance(link, SensorLink)
    with attach.attach(here, port) as (line, _):
        checkup, earlier = Checkup(line, link, top.pace), None
        report, others = checkup.overhear()
        if top.ports and not report:
            # An earlier check that was cut off may have left it waiting for test samples.
            line.send(END_OF_TEST)
            report, others = checkup.overhear()
        if top.ports and report:
            tunables = _tunables_beside_reports(top, line)
            with checkup.testing() as earlier:
                yield _board(here, link, True, others, is_deaf=not earlier)
                if earlier:
                    yield _tested_core(here, checkup, link, tunables)
        else:
            yield _board(here, link, bool(report), others)
        if not report:
            return
        watch = checkup.watch()
    yield from findings.identities(link, watch)
    yield findings.fault(link, watch, earlier)
    yield findings.rate(link, checkup.rate(watch))
    trained = here.report().get("train", {}).get("input_ranges", {})
    yield from findings.readings(link, watch, trained)


def _board(
    here: Folder, link: SensorLink, answers: bool, others: int, is_deaf: bool = False
) -> Finding:
    pins = here.report()["build"].get("pins", {})
    if not answers and others:
        text = "Something answers, but it is not this build, or not at this baud rate."
        return Finding("board", "problem", text, LOAD.format(here.path))
    if not answers:
        remedy = f"{LOAD.format(here.path)} Its UART sends on pin {pins.get('tx')}."
        return Finding("board", "problem", "Nothing answers.", remedy)
    if is_deaf:
        text = "It reports and has this model, but it does not hear the computer."
        return Finding("board", "problem", text, f"Check the wire to its pin {pins.get('rx')}.")
    what = "this model" if link.takes_tests else "this build for recording"
    return Finding("board", "ok", f"It answers, and has {what}, {link.layout.hash:08x}.")


def _tunables(ports: Ports, board: Driver) -> dict[str, int]:
    return {each.tunable: board.read(k) for k, each in enumerate(ports.graph.tunables)}


def _tunables_beside_reports(top: Top, line: SensorLine) -> dict[str, int] | None:
    """The codes of a board's tunables, or None if it does not tell them."""
    assert top.ports
    assert isinstance(top.link, SensorLink)
    if not top.ports.graph.tunables:
        return {}
    try:
        waits = top.pace.in_bytes(10 * top.link.bit_cycles)
        return _tunables(top.ports, Driver(line, top.ports, *waits))
    except LnnError:
        return None


def _tested_core(
    here: Folder, checkup: Checkup, link: SensorLink, tunables: dict[str, int] | None
) -> Finding:
    """The host stands in for the sensor, so the vectors pass through any scaling too."""
    if tunables is None:
        return Finding("core", "problem", "It does not tell its tunables.", "Check again.")
    readings = link.reader.readings
    columns = [link.inputs.index(each.input) for each in readings]
    gains, offsets = np.array([(each.gain, each.offset) for each in readings], float).T

    def counts(codes: NDArray) -> NDArray:
        nearest = np.rint((codes[..., columns] - offsets) / gains).astype(np.int64)
        return nearest.clip(0, [(1 << each.bits) - 1 for each in readings])

    def possible(streams: Streams) -> Streams:
        sensed, nearest = streams.astype(np.int64), counts(streams)
        for k, (column, reading) in enumerate(zip(columns, readings, strict=True)):
            values, places = np.unique(nearest[..., k], return_inverse=True)
            sensed[..., column] = np.array([*map(reading.code, values.tolist())])[places]
        if link.learn_at is not None:
            sensed[..., link.learn_at] = 0
        return sensed

    def play(codes: NDArray, ended: bool, due: list[int]) -> list[int]:
        return checkup.results(counts(codes), ended, due)

    return _core(here, tunables, play, possible)


def _core(
    here: Folder, tunables: dict[str, int], play: Play, possible: Callable[[Streams], Streams]
) -> Finding:
    """Plays streams until every output has shown two values, and compares with the reference."""
    ports = here.ports
    subject, seen, samples = Subject(ports, fixed=True), ComparedResults(ports.outputs), 0
    spacing = ports.graph.stride or min(ports.model.longest or SAMPLES[0], SAMPLES[0])
    varied = examples.example(ports, int(np.clip(RESULTS * spacing, *SAMPLES)))
    length = min(spacing, len(varied)) if subject.framed else len(varied)
    streams = varied[: len(varied) // length * length].reshape(-1, length, subject.inputs)
    first = possible(subject.completed(streams))
    candidates = map(
        possible, examples.candidates(subject, here.require("core")["pace_cycles"], seen)
    )
    more = islice(examples.telling(subject, candidates, seen, LONGEST), 4 * len(seen.fields))
    for stream in chain(first, more):
        codes, rows = stream[:, : subject.inputs], np.arange(len(stream))
        ended = subject.framed and bool(stream[-1, -1])
        last = (rows == rows[-1]) & ended
        past: Past = dict(tunables.items())
        due, results = reference_decisions(ports.graph, np, codes, rows == 0, past, last)
        expected, given = (
            words.to_ints(ports.outputs.pack(results)),
            play(codes, ended, due.tolist()),
        )
        if given != expected:
            right = sum(a == b for a, b in zip(given, expected, strict=False))
            text = (
                f"For {len(stream):,} test samples it gave {len(given):,} results, where "
                f"{len(expected):,} were due. Only {right:,} of them were right."
            )
            return Finding("core", "problem", text, WRONG_CORE.format(here.path))
        seen.add(results)
        samples += len(stream)
    try:
        verdict = seen.judge("The test")
    except NothingCompared:
        text = "No test samples were found that make a result due."
        return Finding("core", "note", text, "Run `lnn-hw verify` with rows that do.")
    text = f"It gave the right {seen.results:,} results for {samples:,} test samples."
    if verdict["constant"]:
        remedy = "`lnn-hw verify` has more time, and tests the Verilog with more."
        return Finding("core", "note", " ".join([text, *verdict["findings"]]), remedy)
    return Finding("core", "ok", f"{text} {verdict['findings'][0]}")
