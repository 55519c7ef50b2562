"""Writes chosen features and their weights as the units of a head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.frontend.amounts import duration_name
from lnn_hw.learn.frontend.bank import numbered
from lnn_hw.learn.learners.kernels.bank import Bank
from lnn_hw.learn.learners.kernels.drawing import (
    LONGER,
    STATISTICS,
    DelayLine,
    Entry,
    KernelFamily,
    Proposed,
)
from lnn_hw.learn.learners.kernels.pooling import VALUE
from lnn_hw.learn.learners.kernels.prices import WORD_BITS
from lnn_hw.model.splice import Head, needed
from lnn_hw.model.units.basic import Ramp, Sum, Unit
from lnn_hw.model.units.kernels import FEATURE_BITS, Channel, KernelFeature, Pooling, Tap
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory

# A total of so many bits, with its floor and its sign, fills a word of the engine's memory.
NARROW_TOTAL_BITS = WORD_BITS - 2


@dataclass(frozen=True)
class Sums:
    """The integer scores: `(factor * weights . features + trusts . rules + biases) >> shift`.

    `weights` are by feature and score, and `trusts` by the rules' score and the model's.
    """

    weights: NDArray
    factor: int
    trusts: NDArray
    biases: NDArray
    shift: int


def written(bank: Bank, entries: Sequence[Entry], sums: Sums, output: Field) -> tuple[Head, Theory]:
    """The head, and the user's theory with the quantities that its kernels read."""
    writer, sources = _KernelUnitWriter(bank), bank.sources
    head, theory = writer.head(entries, sums, output), sources.theory
    read = {bank.views[line.view].names[line.signal] for line in writer.channels}
    unread = {*sources.waves, *sources.bands} - read
    quantities = {name: q for name, q in theory.quantities.items() if name not in unread}
    return head, replace(theory, quantities=quantities)


class _KernelUnitWriter:
    """Makes the named units for chosen features, which share their channels and poolings."""

    def __init__(self, bank: Bank) -> None:
        self.sources, self.views, self.known = bank.sources, bank.views, bank.known
        theory = bank.sources.theory
        self.taken = names_in(theory) | theory.reserved() | {unit.name for unit in bank.known.units}
        self.channels: dict[DelayLine, Channel] = {}
        self.poolings: dict[tuple[int, int, int], Pooling] = {}

    def head(self, entries: Sequence[Entry], sums: Sums, output: Field) -> Head:
        """The head that computes the features and sums them.

        Similar features lie together, so that the engine stays in one loop for many of them.
        """
        proposed = [(family, family.features[k]) for family, k in entries if family]
        self._add_channels(proposed)
        self.bits = _total_bits(entries)
        order = sorted(range(len(entries)), key=lambda k: _rank(entries[k]))
        features = {k: self._feature(*entries[k]) for k in order}
        inner, scores = list[Sum](), list[Sum]()
        if len(output.labels) == 2:  # The one score is the second label's lead.
            scores.append(Sum(self._name(f"evidence for {output.labels[0]}"), {}))
        for column, title in enumerate(output.labels[len(scores) :] or [output.name]):
            weights = {features[k].name: int(sums.weights[k, column]) for k in order}
            if sums.factor > 1:
                inner.append(Sum(self._name(f"features of {title}"), _nonzero(weights)))
                weights = {inner[-1].name: sums.factor}
            weights |= zip(self.known.scores, map(int, sums.trusts[:, column]), strict=True)
            name = self._name(f"evidence for {title}")
            scores.append(Sum(name, _nonzero(weights), int(sums.biases[column]), sums.shift))
        channels = sorted(self.channels.values(), key=lambda channel: channel.period)
        units: list[Unit] = [
            *channels,
            *self.poolings.values(),
            *features.values(),
            *inner,
            *scores,
        ]
        names = tuple(score.name for score in scores)
        return Head(tuple(needed([*self.known.units, *units], names)), names)

    def _add_channels(self, proposed: Sequence[tuple[KernelFamily, Proposed]]) -> None:
        """Makes a channel for each delay line, as long as the longest lag that is read on it."""
        lengths: dict[DelayLine, tuple[int, KernelFamily]] = {}
        for family, feature in proposed:
            for line, lag in feature.lines.items():
                lengths[line] = max(lag, lengths.get(line, (0,))[0]), family
        for line, (length, family) in lengths.items():
            signals = self.views[line.view]
            signal, period = signals.names[line.signal], line.samples * signals.period
            self.channels[line] = Channel(
                self._name(f"{signal} every {period}"),
                self.sources.unit_of(signal),
                period,
                line.samples,
                int(family.channels.centres[line.signal]),
                int(family.channels.exponents[line.signal]),
                length,
                line.held,
            )

    def _feature(self, family: KernelFamily | None, k: int) -> Unit:
        scaling = family.scaling if family else self.known.scaling
        line = int(scaling.gains[k]), int(scaling.biases[k]), int(scaling.shifts[k])
        if family is None:
            name = self._name(f"{self.known.titles[k]} is high")
            return Ramp(name, self.known.signals[k], *line, FEATURE_BITS)
        feature = family.features[k]
        channels = {line.signal: self.channels[line].name for line in feature.lines}
        taps = tuple(Tap(channels[x], lag, weight) for x, lag, weight in feature.taps.tolist())
        pooling = None if feature.kind == VALUE else self._pooling(family, feature)
        fields = STATISTICS[feature.kind], taps, feature.offset, pooling, self.bits
        return KernelFeature(self._name(self._title(feature)), *fields, *line)

    def _pooling(self, family: KernelFamily, feature: Proposed) -> str:
        if (key := (feature.stride, feature.skipped, family.most)) not in self.poolings:
            name, block = self._name(f"responses every {feature.stride}"), self.sources.block
            self.poolings[key] = Pooling(name, feature.stride, block, feature.skipped, family.most)
        return self.poolings[key].name

    def _title(self, feature: Proposed) -> str:
        """A feature's name, such as `ax_pattern_of_80ms_level` or `ax_change_120ms_ago`."""
        signals, rate = self.views[feature.view], self.sources.theory.rate
        period, lags = feature.samples * signals.period, feature.taps[:, 1]
        first = signals.names[feature.taps[0, 0]]
        if feature.kind == VALUE:
            change = "_change" if len(lags) > 1 else ""
            return f"{first}{change}_{duration_name(int(lags[0]) * period, rate)}_ago"
        length = duration_name((int(lags.max()) + 1) * period, rate)
        return f"{first}_pattern_of_{length}_{STATISTICS[feature.kind]}"

    def _name(self, title: str) -> str:
        self.taken.add(name := numbered(title, self.taken))
        return name


def _total_bits(entries: Sequence[Entry]) -> int:
    """The one width of all features' totals, so that their logarithms are one loop of the engine.

    It has room for a longer or a louder clip, unless that would take another block of RAM.
    """
    extremes = [(int(family.largest[k]), family.most) for family, k in entries if family]
    largest, most = np.max([(0, 1), *extremes], 0).tolist()
    roomy = max(largest * LONGER, most).bit_length()
    return max(min(roomy, NARROW_TOTAL_BITS), largest.bit_length())


def _nonzero(weights: dict[str, int]) -> dict[str, int]:
    return {name: weight for name, weight in weights.items() if weight}


def _rank(entry: Entry) -> tuple[int, ...]:
    family, k = entry
    if family is None:
        return (-1, k)
    feature = family.features[k]
    return feature.kind, feature.stride, feature.skipped, k
