"""A file that was read whole, as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data import frames, stamps
from lnn_hw.data.columns import Wanted
from lnn_hw.data.formats.loaded import Loaded
from lnn_hw.data.layout import TableLayout
from lnn_hw.data.lines import Break, Record
from lnn_hw.data.names import natural
from lnn_hw.data.rates import RateCheck, stretches, time_columns

BLOCK_ROWS = 1 << 18


class ArrayTable:
    """An `OpenTable` whose columns are in memory.

    If `rates` is given, it checks the table's time stamps as soon as the table is made.
    """

    def __init__(self, loaded: Loaded, wanted: Wanted, rates: RateCheck | None) -> None:
        is_labelled = loaded.is_clips and loaded.columns[-1].dtype == object
        if is_labelled and wanted.by_label:
            loaded = _in_label_order(loaded)
        self.place, self.loaded, self.rate = wanted.place, loaded, loaded.rate
        self.rate_limits = loaded.rate_limits
        self.breaks, self.has_classes = loaded.breaks, is_labelled and loaded.has_classes
        header, width = loaded.header, len(loaded.columns)
        if loaded.is_clips:
            header = _declared_titles(header, is_labelled, wanted)
        units = ((0, loaded.units),) if any(loaded.units) else ()
        self.layout = layout = TableLayout("", 0, width, width, (), tuple(header), units)
        stated = layout.stated_units()
        self.times = time_columns(wanted, header, stated, loaded.columns.__getitem__)
        for stretch in stretches(len(loaded.columns[0])) if rates and self.times else ():
            stretch_columns = [column[stretch] for column in loaded.columns]
            assert rates
            rates.check_stamps(self.place, header, self.times, stretch_columns.__getitem__, stated)

    def rows(self) -> Iterator[Record]:
        for index, row in enumerate(zip(*self.loaded.columns, strict=True)):
            yield index + 1, list(map(frames.text, row))

    def blocks(
        self, wanted: Wanted, columns: Sequence[int] | None = None
    ) -> Iterator[NDArray[np.float64]]:
        places = self.layout.columns(wanted) if columns is None else columns
        named = zip(places, wanted.fields, strict=True)
        converted = [frames.converted(self.loaded.columns[k], field, wanted) for k, field in named]
        for start in range(0, len(converted[0]), BLOCK_ROWS):
            yield np.array([column[start : start + BLOCK_ROWS] for column in converted], float).T

    def stamps(self, k: int) -> tuple[NDArray[np.float64], bool]:
        column = self.loaded.columns[k]
        if column.dtype.kind == "M":
            return (column - np.datetime64(0, "s")) / np.timedelta64(1, "s"), True
        return stamps.parsed(column)

    def check_stamps(self, rows: list[Record]) -> None:
        """Does nothing, since all the stamps were checked when the table was made."""

    def remarks(self) -> list[str]:
        return [f"{self.place}: {remark}." for remark in self.loaded.remarks]


def _declared_titles(header: list[str], is_labelled: bool, wanted: Wanted) -> list[str]:
    """Returns the titles of the columns of clips.

    The channels are the inputs in declared order, unless the rules use their default names.
    """
    channels = header[:-1] if is_labelled else header[:]
    if len(wanted.fields) >= len(channels) and not any(wanted.matches(channels)):
        channels = wanted.titles[: len(channels)]
    if not is_labelled:
        return channels
    declared = (*wanted.fields, *wanted.unread)
    outputs = [f.column for f in declared if f.column not in channels and not f.anomaly]
    return [*channels, outputs[0] if outputs and header[-1] not in outputs else header[-1]]


def _in_label_order(loaded: Loaded) -> Loaded:
    """Returns the clips in the order that a subfolder for each label would give them."""
    labels, starts = loaded.columns[-1], [start.row for start in loaded.breaks]
    ends = [*starts[1:], len(labels)]
    order = sorted(range(len(starts)), key=lambda k: natural(labels[starts[k]]))
    index = np.concatenate([np.arange(starts[k], ends[k]) for k in order])
    rows = np.cumsum([0, *(ends[k] - starts[k] for k in order)]).tolist()
    breaks = [Break(row, loaded.breaks[k].tag) for row, k in zip(rows, order, strict=False)]
    return replace(loaded, columns=[column[index] for column in loaded.columns], breaks=breaks)
