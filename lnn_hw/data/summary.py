"""Sentences on what some recordings hold, and on those that are too short to give a result."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from lnn_hw.data.rows import Rows
from lnn_hw.rules.fields import Field
from lnn_hw.rules.source import listing, shown

MOST_NAMED = 12


def understood(
    lengths: Sequence[int],
    files: int,
    held_back: int,
    labels: Counter[str] | Sequence[str],
    groups: Sequence[str],
    channels: Sequence[str],
    rate: Fraction | None,
) -> list[str]:
    """What `init` understood of some recordings, with a line for each matter.

    `labels` count the recordings, if each has one label.
    """
    span = " to ".join(f"{n:,}" for n in sorted({min(lengths), max(lengths)}))
    where = f" in {files:,} file{'s' if files > 1 else ''}" if files != len(lengths) else ""
    recordings = f"Recordings: {len(lengths):,}{where}, of {span} samples."
    if held_back:
        recordings += f" Files held back for the test: {held_back:,}."
    named = list(map(shown, labels))
    if isinstance(labels, Counter):
        named = [f"{shown(label)} ({count:,})" for label, count in labels.items()]
    return [
        recordings,
        f"Labels: {_listed(named)}.",
        f"Groups: {_listed(list(map(shown, groups)))}.",
        f"Channels: {_listed(list(channels))}.",
        f"Rate: {float(rate):,.10g} Hz." if rate else "Rate: not known. --rate gives it.",
    ]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more or "none"


def no_results(names: Sequence[str], every: int) -> str:
    return (
        f"Recordings that are shorter than 'every {every}' give no result ({len(names):,}): "
        f"{listing(names, 3)}."
    )


def too_short(
    names: Sequence[str], lengths: Sequence[int], labels: Sequence[str], every: int
) -> list[str]:
    """Notes on the recordings that end before their first result, and on labels with no others."""
    short = [k for k, length in enumerate(lengths) if length < every]
    if not short:
        return []
    notes = [no_results([names[k] for k in short], every)]
    served = {label for label, length in zip(labels, lengths, strict=False) if length >= every}
    for label in (name for name in dict.fromkeys(labels) if name and name not in served):
        longest = max(lengths[k] for k in short if labels[k] == label)
        notes.append(
            f"No recording of {shown(label)} gives a result, since the longest has {longest:,} "
            f"samples. Lower 'every' to {longest:,}, or draft without --every to get one result "
            "for each recording."
        )
    return notes


def short_recordings(rows: Rows, every: int, outputs: Sequence[Field]) -> list[str]:
    """The notes of `too_short` for some rows. Of a recording in pieces, the longest counts."""
    bounds = rows.bounds()
    if not rows.names or np.diff(bounds).min() >= every:
        return []
    lengths: dict[str, int] = {}
    for name, length in zip(rows.names, np.diff(bounds).tolist(), strict=True):
        lengths[name] = max(length, lengths.get(name, 0))
    labels: dict[str, str] = {}
    if output := next((f for f in outputs if f.kind == "labels" and f.name in rows.targets), None):
        codes = rows.targets[output.name]
        lowest, highest = (f.reduceat(codes, bounds[:-1]) for f in (np.minimum, np.maximum))
        if (lowest == highest).all() and lowest.min() >= 0:
            labels = {name: output.labels[k] for name, k in zip(rows.names, lowest, strict=True)}
    return too_short(list(lengths), list(lengths.values()), list(labels.values()), every)
