"""`record`: saves the samples of a board's sensor as recordings to train on."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import TextIO

from lnn_hw.data import cells, sidecar
from lnn_hw.data.rates import RATE_TOLERANCE
from lnn_hw.errors import LnnError
from lnn_hw.flow.folder import File, Folder, Section
from lnn_hw.host import lines
from lnn_hw.host.frames import Report, Reports
from lnn_hw.host.listener import listen
from lnn_hw.progress import say
from lnn_hw.rules.spelling import shortest

# The seconds that a sensor may take to start, beyond a few of its periods.
PATIENCE = 3.0


def record(
    folder: File, *, port: str, label: str, out: File, seconds: float | None = None
) -> list[Path]:
    """Writes a board's samples to a new table in `out/label`, and returns a list with its path.

    No table spans a gap. After one, recording goes on in another table, and ends in an error.
    The rate and the units go into `out/signals.toml`, where `init` finds them.

    Args:
        folder: The folder whose build, with a sensor, is on the board.
        port: The board's serial port.
        label: What is being recorded. It names the subfolder.
        out: The folder of recordings.
        seconds: How long to record. By default, until interrupted.
    """
    if not re.fullmatch(r'[^\\/:*?"<>|\x00-\x1f. ][^\\/:*?"<>|\x00-\x1f]{0,99}(?<![. ])', label):
        raise LnnError(f"--label: {label!r} cannot name a folder. Use letters, digits, - and _.")
    if seconds is not None and not 0 < seconds < 1e9:
        raise LnnError(f"--seconds: {seconds} is no length of time. Give one such as 10.")
    build = _build(Folder(folder))
    total = None if seconds is None else math.ceil(seconds * build["rate"])
    signals = sidecar.merged(Path(out), _signals(build), RATE_TOLERANCE)
    paths: list[Path] = []
    gaps: list[str] = []
    with lines.open_serial(port, build["baud"]) as line, suppress(KeyboardInterrupt):
        say(f"Recording '{label}' at {build['rate']:g} Hz. Ctrl-C ends it.")
        reports = listen(line, Reports(**build["reports"]), PATIENCE + 4 / build["rate"])
        _save(islice(reports, total), build["columns"], signals, Path(out) / label, paths, gaps)
    if gaps:
        raise LnnError(
            f"The recording has {len(gaps):,} gap{'s' * (len(gaps) > 1)}, the first because "
            f"{gaps[0]}. The stretches between gaps are {paths[0]} to {paths[-1].name}. Delete "
            "them if each recording must be whole."
        )
    return paths


def _build(here: Folder) -> Section:
    build = here.report().get("build", {})
    if not build.get("reports", {}).get("sample_bits"):
        cause = (
            "sends only results, at this baud rate" if "reports" in build else "sends no samples"
        )
        raise LnnError(
            f"{here.path} has no current build, or one that {cause}. Run `lnn-hw build {here.path} "
            "--sensor NAME`, and `lnn-hw program`."
        )
    return build


def _signals(build: Section) -> sidecar.Sidecar:
    """What a build's samples mean. A divided clock's last digits are no part of the rate."""
    columns = {}
    for column in build["columns"]:
        low, step = Fraction(column["low"]), Fraction(column["step"])
        ends = float(low), float(low + step * column["top"])
        columns[column["name"]] = sidecar.Signal(unit=column.get("unit", ""), range=ends)
    rate = shortest(build["rate"], build["rate"] / 1000)
    return sidecar.Sidecar(rate=float(rate), columns=columns)


def _save(
    reports: Iterable[tuple[Report, str]],
    columns: list[Section],
    signals: sidecar.Sidecar,
    folder: Path,
    paths: list[Path],
    gaps: list[str],
) -> None:
    """Adds to `paths` and `gaps` as it goes, so that they hold after an interrupt."""
    text = _row_writer(columns)
    with ExitStack() as stack:
        for report, gap in reports:
            if gap or not paths:
                stack.close()
                gaps += [gap] * bool(gap)
                table = stack.enter_context(_new_table(folder))
                sidecar.write(folder.parent, signals)
                paths.append(Path(table.name))
                table.write(",".join(cells.written(column["name"]) for column in columns) + "\n")
            table.write(text(report.sample))


def _new_table(folder: Path) -> TextIO:
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{number:04}.csv" for number in count(len(list(folder.iterdir()))))
    path = next(path for path in paths if not path.exists())
    return path.open("x", encoding="utf-8", newline="")


def _row_writer(columns: list[Section]) -> Callable[[int], str]:
    """What turns a sample into a line of readings. One division comes last, to keep them exact."""
    codings = []
    for column in columns:
        low, step = Fraction(column["low"]), Fraction(column["step"])
        scale = math.lcm(low.denominator, step.denominator)
        codings.append((column["top"], int(low * scale), int(step * scale), scale))

    def text(sample: int) -> str:
        readings = []
        for top, low, step, scale in codings:
            sample, code = divmod(sample, 1 << top.bit_length())
            readings.append(f"{(low + step * min(code, top)) / scale:.15g}")
        return ",".join(readings) + "\n"

    return text
