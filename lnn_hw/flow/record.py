"""`record`: saves the samples of a board's sensor as recordings to train on."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import TextIO

from numpy.typing import NDArray

from lnn_hw import words
from lnn_hw.data import cells, sidecar
from lnn_hw.data.rates import RATE_TOLERANCE
from lnn_hw.errors import LnnError
from lnn_hw.flow.attach import attach, is_simulated, sensor_build
from lnn_hw.flow.folder import File, Folder, Section
from lnn_hw.host.bursts import fetch_bursts
from lnn_hw.host.listener import Listener, SensorLine, listen
from lnn_hw.host.reports import Reports
from lnn_hw.progress import say
from lnn_hw.rules.fields import Field
from lnn_hw.rules.spelling import shortest
from lnn_hw.sensors.trigger import BurstTrigger

# Recording stops when the damaged bursts outnumber the saved ones by more than this.
DAMAGED_BURSTS = 10


def record(
    folder: File,
    *,
    port: str,
    label: str,
    out: File,
    seconds: float | None = None,
    trigger: str | None = None,
    bursts: int | None = None,
) -> list[Path]:
    """Saves the samples of a board's sensor as new CSV files in `out/label`, to train on.

    No file spans a gap in the samples. After a gap, recording goes on in a new file, and an error
    is raised at the end. If the converter is too fast for the UART, each file holds one burst of
    samples. The rate and the units are written to `out/signals.toml`, where `init` finds them.

    Args:
        folder: The folder whose bitstream is on the board. It must have been built with a sensor.
        port: The board's serial port, or `"sim"` to simulate the board.
        label: The label of what is being recorded. It names the subfolder.
        out: The folder of recordings.
        seconds: How long to record. By default, it records until it is interrupted.
        trigger: The condition that starts a burst, such as `"ch0 > 2200, 8 before, 64 samples"`.
            The default is the trigger of the recordings that are already in `out`. With no trigger,
            each burst starts at once, and is as long as the board allows.
        bursts: The number of bursts to record. By default, it records until it is interrupted.

    Returns:
        The paths of the new files.
    """
    if not re.fullmatch(r'[^\\/:*?"<>|\x00-\x1f. ][^\\/:*?"<>|\x00-\x1f]{0,99}(?<![. ])', label):
        raise LnnError(f"--label: {label!r} cannot name a folder. Use letters, digits, - and _.")
    if seconds is not None and not 0 < seconds < 1e9:
        raise LnnError(f"--seconds: {seconds} is no length of time. Give one such as 10.")
    if bursts is not None and bursts < 1:
        raise LnnError(f"--bursts: {bursts} is no number of bursts. Give one such as 100.")
    here, place = Folder(folder), Path(out) / label
    build = sensor_build(here)
    if build.get("burst_samples"):
        if seconds is not None:
            raise LnnError("--seconds: this build records bursts. Say how many with --bursts.")
        return _record_bursts(here, port, place, trigger, bursts)
    if build["reports"].get("skips") or not build["reports"]["sample_bits"]:
        raise LnnError(
            f"{here.path}: at this baud rate the build cannot send every sample. To record, build "
            "in a folder with no model, as in `lnn-hw build rec --sensor NAME --rate N`."
        )
    if trigger is not None or bursts is not None:
        raise LnnError(
            "--trigger and --bursts are for a converter that is too fast for the UART. This build "
            "sends every sample, so use --seconds."
        )
    return _record_stream(here, port, place, seconds)


def _record_stream(here: Folder, port: str, place: Path, seconds: float | None) -> list[Path]:
    signals = _merged_sidecar(place.parent, _signals(sensor_build(here)))
    paths: list[Path] = []
    gaps: list[str] = []
    with attach(here, port) as (line, build), suppress(KeyboardInterrupt):
        total = None if seconds is None else math.ceil(seconds * build["rate"])
        say(f"Recording '{place.name}' at {build['rate']:g} Hz. Ctrl-C ends it.")
        reports = listen(line, Reports(**build["reports"]), line.start_seconds + 4 / build["rate"])
        samples = ((report.sample, gap) for report, gap in islice(reports, total))
        _save(samples, build["columns"], signals, place, paths, gaps)
    if gaps:
        noun = "gap" if len(gaps) == 1 else "gaps"
        raise LnnError(
            f"The recording has {len(gaps):,} {noun}, the first because "
            f"{gaps[0]}. The stretches between gaps are {paths[0]} to {paths[-1].name}. Delete "
            "them if each recording must be whole."
        )
    return paths


def _record_bursts(
    here: Folder, port: str, place: Path, text: str | None, total: int | None
) -> list[Path]:
    build = sensor_build(here)
    inputs, depth = _inputs(build), build["burst_samples"]
    text = text or sidecar.sidecar_for(place).trigger
    trigger = BurstTrigger.parse(text, inputs) if text else BurstTrigger(0, False, 0, 0, depth)
    if trigger.samples > depth:
        raise LnnError(
            f"--trigger: this board holds bursts of up to {depth:,} samples, not "
            f"{trigger.samples:,}. Ask for fewer, or build with fewer fields."
        )
    signals = _signals(build).model_copy(update={"trigger": text and trigger.text(inputs)})
    signals = _merged_sidecar(place.parent, signals)
    widths, tops = [field.width for field in inputs], [field.top for field in inputs]

    def codes(samples: list[int]) -> NDArray:
        return words.unpack(widths, words.from_ints(samples, build["report_bytes"]))

    def waiting(live: list[int]) -> None:
        field, seen = inputs[trigger.channel], codes(live)[:, trigger.channel]
        span = f"{field.shown(int(seen.min()))} to {field.shown(int(seen.max()))}"
        say(f"Waiting for the trigger. Meanwhile {field.name} has been {span}.")

    paths: list[Path] = []
    damaged = clipped = 0
    with attach(here, port) as (line, live), suppress(KeyboardInterrupt):
        if text and is_simulated(port):
            _check_fires(line, trigger, inputs)
        say(f"Recording bursts of '{place.name}', of {trigger.samples:,} samples. Ctrl-C ends it.")
        listener = Listener(line, Reports(**live["reports"]))
        for burst in fetch_bursts(listener, widths, depth, trigger, not text, waiting):
            if burst is None:
                damaged += 1
                if damaged > DAMAGED_BURSTS + len(paths):
                    raise LnnError(
                        f"{line.name}: most bursts arrive damaged. Build with a lower --baud."
                    )
                continue
            paths += _write_burst(burst, build["columns"], signals, place)
            clipped += bool(((codes(burst) == 0) | (codes(burst) == tops)).any())
            if len(paths) == total:
                break
    if damaged:
        say(f"{damaged:,} bursts were damaged on their way, and were left out.")
    if clipped:
        say(f"{clipped:,} of {len(paths):,} bursts reach the end of the converter's range.")
    return paths


def _check_fires(board: SensorLine, trigger: BurstTrigger, inputs: list[Field]) -> None:
    """Refuses a trigger that a simulated board's samples never cross.

    The board repeats those samples, so it would wait for ever.
    """
    from lnn_hw.verification.simulated_board import SimulatedBoard  # Numba is slow to import.

    # With no model, the counts are the inputs' codes.
    if isinstance(board, SimulatedBoard) and len(set(trigger.is_beyond(board.counts))) == 1:
        field, codes = inputs[trigger.channel], board.counts[:, trigger.channel]
        raise LnnError(
            f"--trigger: on this simulated board {field.name} runs from "
            f"{field.shown(int(codes.min()))} to {field.shown(int(codes.max()))}, so it never "
            "crosses that level. Give a level between those, or play another table."
        )


def _write_burst(
    burst: list[int], columns: list[Section], signals: sidecar.Sidecar, place: Path
) -> list[Path]:
    """Writes a burst's table. An interrupt removes the file, because part of a burst is no use."""
    paths: list[Path] = []
    try:
        _save(((sample, "") for sample in burst), columns, signals, place, paths, [])
    except KeyboardInterrupt:
        for path in paths:
            path.unlink()
        raise
    return paths


def _inputs(build: Section) -> list[Field]:
    """Returns a field for each column that a build sends."""
    inputs = []
    for column in build["columns"]:
        name, low, step = column["name"], Fraction(column["low"]), Fraction(column["step"])
        high, unit = low + step * column["top"], column.get("unit", "")
        inputs.append(Field(name, name, "number", (), low, high, step, "step", unit))
    return inputs


def _signals(build: Section) -> sidecar.Sidecar:
    """Returns the rate, the units and the ranges of a build's samples, for `signals.toml`.

    The rate is rounded to within 0.1%, to drop the odd digits that come from dividing a clock.
    """
    columns = {
        field.name: sidecar.RecordedSignal(
            unit=field.unit, range=(float(field.low), float(field.high))
        )
        for field in _inputs(build)
    }
    rate = shortest(build["rate"], build["rate"] / 1000)
    return sidecar.Sidecar(rate=float(rate), columns=columns)


def _merged_sidecar(out: Path, new: sidecar.Sidecar) -> sidecar.Sidecar:
    """Returns the folder's `signals.toml`, merged with that of the new recordings.

    It refuses to mix recordings that were cut with a trigger and recordings that were not.
    """
    signals = sidecar.merged(out, new, RATE_TOLERANCE)
    if (out / sidecar.NAME).exists() and any(out.glob("*/*.csv")):
        old = sidecar.sidecar_for(out)
        if bool(old.trigger) != bool(new.trigger):
            these, those = ("a", "none") if old.trigger else ("no", "one")
            raise LnnError(
                f"{out / sidecar.NAME}: the recordings here were cut with {these} trigger, and the "
                f"new ones would have {those}. A model would learn to tell the two kinds apart. "
                "Record into another folder."
            )
    return signals


def _save(
    samples: Iterable[tuple[int, str]],
    columns: list[Section],
    signals: sidecar.Sidecar,
    folder: Path,
    paths: list[Path],
    gaps: list[str],
) -> None:
    """Writes samples to a table, and starts a new table after each gap.

    Each sample comes with the cause of any gap before it. The function appends to `paths` and
    `gaps` as it goes, so the caller still has them after an interrupt.
    """
    text = _row_writer(columns)
    with ExitStack() as stack:
        for sample, gap in samples:
            if gap or not paths:
                stack.close()
                if gap:
                    gaps.append(gap)
                table = stack.enter_context(_new_table(folder))
                sidecar.write(folder.parent, signals)
                paths.append(Path(table.name))
                table.write(",".join(cells.written(column["name"]) for column in columns) + "\n")
            table.write(text(sample))


def _new_table(folder: Path) -> TextIO:
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{number:04}.csv" for number in count(len(list(folder.iterdir()))))
    path = next(path for path in paths if not path.exists())
    return path.open("x", encoding="utf-8", newline="")


def _row_writer(columns: list[Section]) -> Callable[[int], str]:
    """Returns a function that turns a packed sample into a CSV line of readings.

    It computes in integers and divides once, at the end, so that rounding errors do not add up.
    """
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
