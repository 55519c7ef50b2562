"""The parts of a draft that concern label tracks and events."""

from collections.abc import Sequence
from fractions import Fraction

from lnn_hw.data import cells, tracks
from lnn_hw.data.declare import Contents, UnusableError, contents, declared
from lnn_hw.data.folders import Recording
from lnn_hw.data.marks import Tracking, default_tolerance
from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.rules import spelling
from lnn_hw.rules.fields import Field

MARKS = "labels mark events"


def track_output(files: Sequence[Recording], events: bool, place: str) -> Field:
    """The output that the label tracks of some recordings suggest, with no name yet."""
    entries_by_track = {file.track: tracks.read_track(file.track) for file in files if file.track}
    Tracking(events).settle(entries_by_track)
    labels = [
        entry.label for entries in entries_by_track.values() for entry in entries if entry.label
    ]
    if not labels:
        raise LnnError(
            f"{place}: no line of its label tracks has a label, so there is nothing to learn. "
            "Give each a label. If all events are of one kind, any word will do."
        )
    try:
        track_contents = contents(labels, cells.decimal_marks(labels))
        if track_contents.values and track_contents.gaps:
            track_contents = Contents({}, list(dict.fromkeys(labels)), set())
        output = declared(track_contents, is_target=True, stream=True)
    except UnusableError as cause:
        raise LnnError(
            f"{place}: the labels of its tracks cannot be declared: {cause}. Rename them."
        ) from None
    if len(output.labels) == 1 and not events:
        raise LnnError(
            f"{place}: every span has the label '{output.labels[0]}', so there is nothing to tell "
            "apart. If the spans mark events, give --events. Otherwise label the rest too."
        )
    return output


def marks_line(rows: Rows) -> str:
    """The statement that labels mark events, with the tolerance that some rows suggest."""
    if rows.marks is None:
        return f"{MARKS}    # None is marked, so every event has the label of its recording."
    samples = default_tolerance(rows)
    time = str(samples)
    if rows.rate:
        seconds = spelling.shortest(samples / rows.rate, Fraction(2, 5) / rows.rate)
        time = f"{spelling.number(seconds)} s"
        if seconds < 1:
            time = f"{spelling.number(1000 * seconds)} ms"
    return f"{MARKS} within {time}    # A mark may be this early or late."
