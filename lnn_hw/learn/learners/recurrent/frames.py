"""Cuts clips into frames of a few features, and augments them for training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.bank import Proposal, filter_bank, named
from lnn_hw.learn.frontend.signals import QuantityProbe
from lnn_hw.learn.frontend.spectra import is_slow
from lnn_hw.model.units.basic import Sum, Unit
from lnn_hw.model.units.signals import Clamped
from lnn_hw.nn.recurrent import ONE
from lnn_hw.rules.elements import Feature, Quantity
from lnn_hw.rules.theory import Theory

# The frames in a clip of the usual length.
FRAMES = 16
# The bands of all inputs together, and the fewer that are tried where those do not fit.
BANDS = 14, 10, 7, 4, 2, 1
# An augmented clip is up to `WARP` faster or slower. At each end, it gains up to the share `PAD` of
# a usual clip, or loses up to `CROP`.
WARP, PAD, CROP = 0.2, 0.4, 0.1
# The deviation of the logarithm of its gain, and that of its offsets in deviations of a feature.
GAIN, OFFSET = 0.2, 0.3


def frame_features(theory: Theory, rows: Rows, period: int, bands: int) -> dict[str, Quantity]:
    """The mean of each slow input, and the levels of the others in about so many bands."""
    columns = zip(theory.inputs, rows.codes.T, strict=True)
    slow = {f.name: f.kind == "bit" or is_slow(x, period) for f, x in columns if f.kind != "labels"}
    count = max(min(bands // max(len(slow) - sum(slow.values()), 1), period // 4), 1)
    rate, proposals = float(theory.rate) if theory.rate else None, list[Proposal]()
    for x in slow:
        if slow[x]:
            proposals.append(Proposal(0, f"{x}_frame", Feature("mean", x, period)))
        else:
            proposals += filter_bank(x, count, period, rate)
    # A frame holds each of them, even one that the user has a name for.
    return named(replace(theory, quantities=dict.fromkeys(theory.quantities, "")), proposals)


@dataclass(frozen=True)
class ClipFrames:
    """The frames of some clips, end to end.

    `values` has a row for each frame, and a column for each of `names`. `units` compute those from
    the samples. Each clip has an entry in `starts` and `lengths`. `levels` marks the columns that
    are logarithmic levels, and `beliefs` those that are the rules' verdicts. The others are means.
    """

    units: tuple[Unit, ...]
    names: tuple[str, ...]
    values: Tensor
    starts: Tensor
    lengths: Tensor
    levels: Tensor
    beliefs: Tensor

    @classmethod
    def of(
        cls, theory: Theory, rows: Rows, period: int, features: Sequence[str], truths: Sequence[str]
    ) -> "ClipFrames":
        """The frames of a stream. Each signal is centred, and shifted to a deviation near `ONE`."""
        probe = QuantityProbe.of(
            replace(theory, every=period, due=None), names := [*features, *truths]
        )
        due, codes = probe.codes(rows)
        units, columns = list(probe.knowledge.units), []
        for name, x in zip(names, codes.T, strict=True):
            octaves = round(math.log2((x.std() or ONE) / ONE))
            gain, shift = 1 << max(-octaves, 0), max(octaves, 0)
            bias = -round(x.mean() * gain)
            units.append(Sum(f"{name} centred", {name: gain}, bias, shift))
            units.append(Clamped(f"{name} in a frame", units[-1].name, -4 * ONE, 4 * ONE - 1))
            columns.append(((x * gain + bias) >> shift).clip(-4 * ONE, 4 * ONE - 1))
        lengths = np.diff(np.searchsorted(due, rows.bounds()))
        kinds = [getattr(theory.quantities.get(name), "op", "") for name in names]
        return cls(
            tuple(units),
            tuple(f"{name} in a frame" for name in names),
            torch.tensor(np.stack(columns, 1)).float(),
            torch.tensor(lengths.cumsum() - lengths),
            torch.tensor(lengths),
            torch.tensor([kind == "log" for kind in kinds]),
            torch.tensor([not kind for kind in kinds]),
        )

    def last(self, counts: Tensor) -> "ClipFrames":
        """The same clips, each cut to its last `counts` frames."""
        lengths = self.lengths.minimum(counts)
        return replace(self, starts=self.starts + self.lengths - lengths, lengths=lengths)

    def exact(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """The frames of some clips, by time and clip, and their lengths."""
        places = self.starts[clips] + torch.arange(int(self.lengths[clips].max()))[:, None]
        return self.values[places.clamp(max=len(self.values) - 1)], self.lengths[clips]

    def varied(self, clips: Tensor, heard: Tensor, draws: torch.Generator) -> tuple[Tensor, Tensor]:
        """Like `exact`, but augmented by time warp, crop and gain.

        The rules' beliefs are set to zero in the clips that are not `heard`.
        """
        count, lengths = len(clips), self.lengths[clips].clamp(min=1)
        pace, before, after, fade = torch.rand(4, count, generator=draws)
        pace = (WARP * (2 * pace - 1)).exp()
        before, after = (FRAMES * ((PAD + CROP) * x - CROP) for x in (before, after))
        # The longest few are cut short, or they would set the cost of every batch.
        wanted = ((lengths + before + after) / pace).round().clamp(min=1)
        steps = min(int(wanted.quantile(0.9)), 4 * FRAMES)
        clock = torch.arange(steps)[:, None] * pace - before
        times = clock.clamp(min=0).minimum(lengths - 1)
        earlier, later = (
            self.values[(self.starts[clips] + t.long()).clamp(max=len(self.values) - 1)]
            for t in (times, times.ceil())
        )
        x = earlier.lerp(later, times[..., None] % 1)
        noise = torch.randn(count, 1 + len(self.names), generator=draws)
        # A louder take adds the same to all logarithmic levels, and multiplies the means.
        louder = x + OFFSET * ONE * noise[:, :1]
        # Around a clip, the means stay where they are, and the levels may fall to silence.
        louder = louder.lerp(
            torch.tensor(-4.0 * ONE), (((clock - times).abs() > 1) * fade)[..., None]
        )
        moved = x * (GAIN * noise[:, :1]).exp() + OFFSET * ONE * noise[:, 1:]
        return (x * heard).where(self.beliefs, louder.where(self.levels, moved)), wanted
