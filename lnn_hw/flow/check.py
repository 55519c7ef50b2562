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

# The first test streams have enough samples for about `RESULTS` results, within the limits in
# `SAMPLES`. Each further stream may have up to `LONGEST` samples.
RESULTS, SAMPLES, LONGEST = 16, (64, 1024), 1 << 12
PROGRAM_ADVICE = "Run `lnn-hw program {}`, and check that this is that board's port."
WRONG_CORE_ADVICE = (
    "Run `lnn-hw program {}` again, and check the board's supply. If it stays, build with another "
    "--seed, since the tools may have made a mistake that no simulation shows."
)

# A function that plays a stream to the board and returns the result words. It takes the input
# codes, whether the last sample ends a recording, and the rows that should have a result.
Play = Callable[[NDArray, bool, list[int]], list[int]]


def check(
    folder: File, *, port: str, show: Callable[[Finding], None] | None = None
) -> list[Finding]:
    """Tests a programmed board and its sensor, and tells what is wrong if they do not work.

    A running model pauses while its core is tested, and the `fault` pin is high meanwhile. The
    model then starts afresh.

    Args:
        folder: The folder whose bitstream should be on the board.
        port: The board's serial port. `"sim"` simulates the board, and can add a fault, as in
            `"sim:sda=0"`.
        show: A function to call with each finding as soon as it is known.

    Returns:
        The findings, in order. Each has a `topic`, a `verdict` of `"ok"`, `"note"` or `"problem"`,
        a `text` and a `remedy`.
    """
    here = Folder(folder)
    build = here.report().get("build") or ({} if port == SIMULATED else here.require("build"))
    all_findings = []
    examine = _with_sensor if "sensors" in build else _with_host
    for finding in examine(here, port):
        all_findings.append(finding)
        if show:
            show(finding)
    return all_findings


def _with_host(here: Folder, port: str) -> Iterator[Finding]:
    """Yields the findings for a build that gets its samples from a host."""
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
    """Yields the findings for a build that reads a sensor."""
    if not attach.sensor_build(here).get("options", {}).get("check", True):
        raise LnnError(f"{here.path} was built with --no-check. Build it again without that.")
    top = attach.top_of(here, fastest=attach.is_simulated(port))
    link = top.link
    assert isinstance(link, SensorLink)
    with attach.attach(here, port) as (line, _):
        checkup, earlier = Checkup(line, link, top.pace), None
        report, foreign_frames = checkup.overhear()
        if top.ports and not report:
            # An earlier check that was cut off may have left it waiting for test samples.
            line.send(END_OF_TEST)
            report, foreign_frames = checkup.overhear()
        if top.ports and report:
            tunables = _tunables_beside_reports(top, line)
            with checkup.testing() as earlier:
                yield _board(here, link, True, foreign_frames, is_deaf=not earlier)
                if earlier:
                    yield _tested_core(here, checkup, link, tunables)
        else:
            yield _board(here, link, bool(report), foreign_frames)
        if not report:
            return
        watch = checkup.watch()
    yield from findings.identities(link, watch)
    yield findings.fault(link, watch, earlier)
    yield findings.rate(link, checkup.rate(watch))
    trained_ranges = here.report().get("train", {}).get("input_ranges", {})
    yield from findings.readings(link, watch, trained_ranges)


def _board(
    here: Folder, link: SensorLink, answers: bool, foreign_frames: int, is_deaf: bool = False
) -> Finding:
    """Returns the finding on whether the board answers, and holds this build."""
    pins = here.report()["build"].get("pins", {})
    if not answers and foreign_frames:
        text = "Something answers, but it is not this build, or not at this baud rate."
        return Finding("board", "problem", text, PROGRAM_ADVICE.format(here.path))
    if not answers:
        remedy = f"{PROGRAM_ADVICE.format(here.path)} Its UART sends on pin {pins.get('tx')}."
        return Finding("board", "problem", "Nothing answers.", remedy)
    if is_deaf:
        text = "It reports and has this model, but it does not hear the computer."
        return Finding("board", "problem", text, f"Check the wire to its pin {pins.get('rx')}.")
    what = "this model" if link.takes_tests else "this build for recording"
    return Finding("board", "ok", f"It answers, and has {what}, {link.layout.hash:08x}.")


def _tunables(ports: Ports, board: Driver) -> dict[str, int]:
    return {register.tunable: board.read(k) for k, register in enumerate(ports.graph.tunables)}


def _tunables_beside_reports(top: Top, line: SensorLine) -> dict[str, int] | None:
    """Reads the tunables' codes while the board sends reports. Returns None if that fails."""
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
    """Tests the core of a build with a sensor.

    The host stands in for the sensor, so the test also covers the scaling from counts to codes.
    """
    if tunables is None:
        return Finding("core", "problem", "It does not tell its tunables.", "Check again.")
    readings = link.reader.readings
    columns = [link.inputs.index(scaling.input) for scaling in readings]
    gains, offsets = np.array([(scaling.gain, scaling.offset) for scaling in readings], float).T

    def counts(codes: NDArray) -> NDArray:
        nearest = np.rint((codes[..., columns] - offsets) / gains).astype(np.int64)
        return nearest.clip(0, [(1 << scaling.bits) - 1 for scaling in readings])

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
    """Plays streams until every output has shown two values, and compares with the reference.

    `possible` turns streams into the nearest ones that can reach the core.
    """
    ports = here.ports
    subject, compared, samples = Subject(ports, fixed=True), ComparedResults(ports.outputs), 0
    spacing = ports.graph.stride or min(ports.model.longest or SAMPLES[0], SAMPLES[0])
    varied = examples.example(ports, int(np.clip(RESULTS * spacing, *SAMPLES)))
    length = min(spacing, len(varied)) if subject.framed else len(varied)
    streams = varied[: len(varied) // length * length].reshape(-1, length, subject.inputs)
    first_streams = possible(subject.completed(streams))
    candidates = map(
        possible, examples.candidates(subject, here.require("core")["pace_cycles"], compared)
    )
    further_streams = islice(
        examples.telling(subject, candidates, compared, LONGEST), 4 * len(compared.fields)
    )
    for stream in chain(first_streams, further_streams):
        codes, rows = stream[:, : subject.inputs], np.arange(len(stream))
        ended = subject.framed and bool(stream[-1, -1])
        last = (rows == rows[-1]) & ended
        past: Past = dict(tunables.items())
        due, results = reference_decisions(ports.graph, np, codes, rows == 0, past, last)
        expected = words.to_ints(ports.outputs.pack(results))
        received = play(codes, ended, due.tolist())
        if received != expected:
            right = sum(a == b for a, b in zip(received, expected, strict=False))
            text = (
                f"For {len(stream):,} test samples it gave {len(received):,} results, where "
                f"{len(expected):,} were due. Only {right:,} of them were right."
            )
            return Finding("core", "problem", text, WRONG_CORE_ADVICE.format(here.path))
        compared.add(results)
        samples += len(stream)
    try:
        verdict = compared.judge("The test")
    except NothingCompared:
        text = "No test samples were found that make a result due."
        return Finding("core", "note", text, "Run `lnn-hw verify` with rows that do.")
    text = f"It gave the right {compared.results:,} results for {samples:,} test samples."
    if verdict["constant"]:
        remedy = "`lnn-hw verify` has more time, and tests the Verilog with more."
        return Finding("core", "note", " ".join([text, *verdict["findings"]]), remedy)
    return Finding("core", "ok", f"{text} {verdict['findings'][0]}")
