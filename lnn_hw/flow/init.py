"""`init`: a draft rule file for a table or a folder of recordings."""

from collections.abc import Sequence

from lnn_hw.data.draft import Draft
from lnn_hw.data.sources import Table
from lnn_hw.errors import LnnError
from lnn_hw.progress import step
from lnn_hw.rules.limits import MAX_WINDOW


def init(
    data: Table,
    target: str | None = None,
    *,
    rate: float | None = None,
    every: int | None = None,
    healthy: bool = False,
    healthy_folders: Sequence[str] = (),
    groups: str | None = None,
    events: bool = False,
    event_rate: float | None = None,
) -> str:
    """Returns a rule file that declares the usable columns, and has no rule yet.

    Args:
        data: A table, a .wav file, a folder of them, a data frame or an array.
        target: The column to predict. Without it, label tracks or subfolders hold the labels.
        rate: Samples a second. A .wav file, a `signals.toml` or time stamps may give it.
        every: A result is due on every so many samples, and not once for each recording.
        healthy: All the rows show normal running, and the output is an anomaly bit.
        healthy_folders: Only these subfolders show normal running, and the others show faults.
            `"*"` stands for all of them.
            It implies `healthy`.
        groups: What names each recording's person, machine or day: a column, or a regular
            expression whose first match in the path does. By default, groups that the data plainly
            show are proposed. An empty text declares none.
        events: The labels mark events, which training learns to find.
        event_rate: The most events or clips a second. The core may work on each until the next.
    """
    if rate is not None and not 1e-9 <= rate <= 1e9:
        raise LnnError(f"The rate is {rate:g}. Give the samples a second, from 1e-9 to 1e9.")
    if every is not None and not 1 <= every <= MAX_WINDOW:
        raise LnnError(f"--every is {every}. Give a number of samples from 1 to {MAX_WINDOW:,}.")
    folders = [healthy_folders] if isinstance(healthy_folders, str) else healthy_folders
    if event_rate is not None and not 1e-9 <= event_rate <= 1e9:
        raise LnnError(f"--event-rate is {event_rate:g}. Give the most events or clips a second.")
    healthy = healthy or bool(folders)
    if healthy and events:
        raise LnnError("--events learns from labels, and --healthy from none. Give one of them.")
    if every and events:
        raise LnnError("--events gives a result for each event, whenever it comes. Drop --every.")
    column = None if target is None else str(target)
    with step("Reading the data"):
        return Draft(data, column, rate, every, healthy, groups, folders, events, event_rate).text()
