"""`init`: a draft rule file for a table or a folder of recordings."""

from collections.abc import Sequence

from lnn_hw.data.detect.findings import InitOptions
from lnn_hw.data.draft import RuleFileDraft
from lnn_hw.data.sources import Table, is_path
from lnn_hw.errors import LnnError
from lnn_hw.progress import say, step
from lnn_hw.rules.limits import MAX_FIELDS, MAX_WINDOW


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
    labels: str | None = None,
    lines: str | None = None,
    channels: int | None = None,
    empty_lines: str | None = None,
    join: Sequence[str] | None = None,
    resample: bool = False,
) -> str:
    """Drafts a rule file for some data. It declares the usable columns, and has no rules yet.

    For recordings, the draft also says how they are arranged. The last six options settle the
    arrangement where the files leave it in doubt.

    Args:
        data: A table, a `.wav` file, a folder of such files, a data frame or an array.
        target: The column to predict. Without it, the labels come from label tracks, or from the
            names of the folders or files.
        rate: The samples a second. It is not needed if a `.wav` file, a `signals.toml` or time
            stamps give it.
        every: The number of samples from one result to the next. By default, each recording gets
            one result.
        healthy: Whether all the rows show normal running. The output is then a bit that flags
            anomalies.
        healthy_folders: The subfolders that show normal running, where the others show faults.
            `"*"` stands for all the subfolders. This option implies `healthy`.
        groups: What identifies the person, machine or day of each recording. It is the name of a
            column, or a regular expression whose first match in the path names the group. By
            default, groups that the data clearly show are proposed. An empty text declares that
            there are none.
        events: Whether the labels mark events, which training then learns to find.
        event_rate: The most events or clips that come in a second. The core may work on each one
            until the next can come.
        labels: Which part of a path holds the label: `"folder:2"` for a level of folders, `"name"`
            for the file's name, `"name:2"` for a part of that name, or a regular expression. It may
            also be the name of a file in the folder that lists the labels.
        lines: What the lines of a table are: `"samples"`, `"clips"` or `"channels"`.
        channels: The number of channels that are interleaved on a line that holds a clip.
        empty_lines: `"split"` if an empty line starts a new recording, or `"skip"` to ignore empty
            lines.
        join: The names of the sensors whose files together make one recording. With an empty list,
            no files are joined.
        resample: Whether to resample every recording to `rate`, or without a `rate` to that of the
            slowest recording.

    Returns:
        The text of the rule file.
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
    if lines not in (None, "samples", "clips", "channels"):
        raise LnnError(f"--lines is {lines!r}. Give samples, clips or channels.")
    if empty_lines not in (None, "split", "skip"):
        raise LnnError(f"--empty-lines is {empty_lines!r}. Give split or skip.")
    if channels is not None and not (1 <= channels <= MAX_FIELDS and lines in (None, "clips")):
        raise LnnError(f"--channels is for lines that hold clips, and is from 1 to {MAX_FIELDS:,}.")
    layout = labels, lines, channels, empty_lines, [join] if isinstance(join, str) else join
    if (any(layout) or resample) and not is_path(data):
        raise LnnError("the data is in memory, and so has no layout to settle. Give a path.")
    column = None if target is None else str(target)
    choices = InitOptions(
        column, rate, every, healthy, folders, groups, events, event_rate, *layout, resample
    )
    with step("Reading the data"):
        draft = RuleFileDraft(data, choices)
        text = draft.text()
    if draft.summary:
        say("\n".join(draft.summary))
    return text
