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
    """The results of each of the `labels`, as `OUTPUT=LABEL`, in the time of so many `samples`.

    That time is `seconds`. It leaves out `gaps`, which has the cause of each. `out_of_range` tells
    whether a parallel converter's input left its range.
    """

    labels: dict[str, int]
    samples: int
    seconds: float
    gaps: list[str]
    out_of_range: bool


def count(folder: File, *, port: str, seconds: float | None = None) -> LabelCounts:
    """Counts a running board's results by their labels, however fast they come.

    Args:
        folder: The folder whose build, with a sensor, is on the board.
        port: The board's serial port, or `sim`.
        seconds: How long to count, by the sensor's samples. By default, until interrupted.
    """
    if seconds is not None and not 0 < seconds < 1e9:
        raise LnnError(f"--seconds: {seconds} is no length of time. Give one such as 10.")
    here = Folder(folder)
    if not sensor_build(here)["reports"]["sample_bits"] and not sensor_build(here)["reports"].get(
        "skips"
    ):
        raise LnnError(
            f"{here.path}: this build does not number its samples. Build without --no-check."
        )
    if not (labels := labels_of(here.ports.outputs.fields)):
        raise LnnError(f"{here.path}: the model gives only numbers, so there is no label to count.")
    tally, samples, gaps, over, previous = Counter[str](), 0, [], False, None
    with attach(here, port) as (line, build), suppress(KeyboardInterrupt):
        layout, rate = Reports(**build["reports"]), build["rate"]
        say("Counting. Ctrl-C ends it.")
        for report, gap in listen(line, layout, line.start_seconds + 4 / rate):
            if gap:
                gaps.append(gap)
            elif previous:
                samples, over = samples + layout.between(previous, report), over or report.over
                for label, now, then in zip(labels, report.counts, previous.counts, strict=False):
                    tally[label.title] += (now - then) % (1 << layout.counter_bits)
                if report.fresh and not layout.counters:
                    tally.update(each.title for each in labels if each.is_in_word(report.result))
            previous = report
            if seconds is not None and samples >= seconds * rate:
                break
    counted = {label.title: tally[label.title] for label in labels}
    return LabelCounts(counted, samples, samples / sensor_build(here)["rate"], gaps, over)
