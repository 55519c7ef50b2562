"""`count`: how many results of each label a board with a sensor gives."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from lnn_hw.errors import LnnError
from lnn_hw.flow.attach import attach, sensor_build
from lnn_hw.flow.folder import File, Folder
from lnn_hw.hdl.links.decision import labels_of
from lnn_hw.host.listener import listen
from lnn_hw.host.reports import Reports
from lnn_hw.progress import say


@dataclass(frozen=True)
class LabelCounts:
    """How many results of each label a board gave.

    Attributes:
        labels: The number of results for each label, by a key of the form `OUTPUT=LABEL`.
        samples: The number of samples during which the results were counted.
        seconds: The time that those samples took. It leaves out any gaps.
        gaps: The cause of each gap in the board's reports.
        out_of_range: Whether a parallel converter's input left its range.
    """

    labels: dict[str, int]
    samples: int
    seconds: float
    gaps: list[str]
    out_of_range: bool


def count(folder: File, *, port: str, seconds: float | None = None) -> LabelCounts:
    """Counts the results of a running board by their labels, however fast they come.

    Args:
        folder: The folder whose bitstream is on the board. It must have been built with a sensor.
        port: The board's serial port, or `"sim"` to simulate the board.
        seconds: How long to count, measured by the sensor's samples. By default, it counts until it
            is interrupted.

    Returns:
        The counts, in the attribute `labels`, with the `samples` and the `seconds` that they cover.
        `gaps` lists the cause of each gap in which results were missed.
    """
    if seconds is not None and not 0 < seconds < 1e9:
        raise LnnError(f"--seconds: {seconds} is no length of time. Give one such as 10.")
    here = Folder(folder)
    reports = sensor_build(here)["reports"]
    if not reports["sample_bits"] and not reports.get("skips"):
        raise LnnError(
            f"{here.path}: this build does not number its samples. Build without --no-check."
        )
    if not (labels := labels_of(here.ports.outputs.fields)):
        raise LnnError(f"{here.path}: the model gives only numbers, so there is no label to count.")
    tally, samples, gaps, out_of_range, previous = Counter[str](), 0, [], False, None
    with attach(here, port) as (line, build), suppress(KeyboardInterrupt):
        layout, rate = Reports(**build["reports"]), build["rate"]
        say("Counting. Ctrl-C ends it.")
        for report, gap in listen(line, layout, line.start_seconds + 4 / rate):
            if gap:
                gaps.append(gap)
            elif previous:
                samples, out_of_range = (
                    samples + layout.between(previous, report),
                    out_of_range or report.over,
                )
                for label, now, then in zip(labels, report.counts, previous.counts, strict=False):
                    tally[label.title] += (now - then) % (1 << layout.counter_bits)
                if report.fresh and not layout.counters:
                    tally.update(label.title for label in labels if label.is_in_word(report.result))
            previous = report
            if seconds is not None and samples >= seconds * rate:
                break
    counted = {label.title: tally[label.title] for label in labels}
    return LabelCounts(counted, samples, samples / sensor_build(here)["rate"], gaps, out_of_range)
