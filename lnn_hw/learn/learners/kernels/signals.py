"""The signals that kernels read: a stream's waveforms, and the levels of its bands in frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.learn.frontend.bank import Proposal, filter_bank, named
from lnn_hw.learn.frontend.invariants import named_axes
from lnn_hw.learn.frontend.signals import QuantityProbe, compilable, with_quantities
from lnn_hw.learn.frontend.spectra import is_slow
from lnn_hw.model.compiler.knowledge import CompiledRules
from lnn_hw.rules.elements import Feature, Quantity
from lnn_hw.rules.theory import Theory

# A stretch of at least so many samples also gets bands if it oscillates, in so many frames.
SHORTEST_FOR_BANDS, FRAMES = 768, 48
# The bands of all inputs together, and the fewest that are worth having for one.
BANDS, LEAST_BANDS = 12, 3
# What the folded engine spends on one sample of a band's level, and of a vector's length.
BAND_CYCLES, LENGTH_CYCLES = 85, 600
# Bands and lengths may take this share of the cycles.
SOURCE_SHARE = 0.75


@dataclass(frozen=True)
class Signals:
    """Some signals that take a value every `period` samples, and the stretch of each decision.

    Attributes:
        names: The inputs or quantities of the rules that they are.
        streams: For each recording, their codes by signal and time.
        stretches: For each decision, the number of its stream, and its start and end there.
        are_levels: Whether they are logarithms, to which a louder sound adds a constant.
        cycles: What the engine spends on a sample of each.
        vectors: The numbers of the signals that are the three axes of one sensor.
        zeros: For each signal, the code of the value 0.
    """

    names: tuple[str, ...]
    period: int
    streams: Sequence[NDArray]
    stretches: NDArray[np.int64]
    are_levels: bool
    cycles: tuple[int, ...]
    vectors: tuple[tuple[int, ...], ...] = ()
    zeros: tuple[float, ...] = ()

    def followed_by(self, other: "Signals") -> "Signals":
        stretches = np.vstack([self.stretches, np.add(other.stretches, (len(self.streams), 0, 0))])
        return replace(self, streams=[*self.streams, *other.streams], stretches=stretches)


@dataclass(frozen=True)
class Sources:
    """The signals of a stream that kernels may read.

    `theory` is the user's, with the quantities that those signals need. A usual decision covers
    `span` samples, and each covers just a `block` if that is not None.
    """

    theory: Theory
    knowledge: CompiledRules
    span: int
    block: int | None
    waves: tuple[str, ...]
    bands: tuple[str, ...]
    frame: int

    def read(self, rows: Rows, places: NDArray[np.int64]) -> list[Signals]:
        """The waveforms and then any bands, for the decisions on some samples."""
        bounds = rows.bounds()
        recordings = np.searchsorted(bounds, places, "right") - 1
        ends = places + 1 - bounds[recordings]
        starts = ends - self.block if self.block else np.zeros_like(ends)
        columns = {field.name: k for k, field in enumerate(self.theory.inputs)}
        inputs = [name for name in self.waves if name in columns]
        lengths = self.waves[len(inputs) :]
        codes = rows.codes[:, [columns[name] for name in inputs]]
        if lengths:
            codes = np.hstack([codes, self._probed(lengths, 1, rows)[1]])
        fields = [self.theory.inputs[columns[name]] for name in inputs]
        waves = Signals(
            self.waves,
            1,
            [codes[a:b].T for a, b in pairwise(bounds)],
            np.c_[recordings, starts, ends],
            False,
            (0,) * len(inputs) + (LENGTH_CYCLES,) * len(lengths),
            tuple(tuple(map(inputs.index, axes)) for axes in named_axes(inputs).values()),
            tuple(float(-field.low / field.step) for field in fields),
        )
        if not self.bands:
            return [waves]
        due, levels = self._probed(self.bands, self.frame, rows)
        streams = [levels[a:b].T for a, b in pairwise(np.searchsorted(due, bounds))]
        stretches = np.c_[recordings, starts // self.frame, ends // self.frame]
        cycles = (BAND_CYCLES,) * len(self.bands)
        return [waves, Signals(self.bands, self.frame, streams, stretches, True, cycles)]

    def unit_of(self, name: str) -> str:
        """The unit of the model that holds a signal's code."""
        is_input = any(field.name == name for field in self.theory.inputs)
        return name if is_input else self.knowledge.quantities[name].name

    def _probed(self, names: Sequence[str], every: int, rows: Rows) -> tuple[NDArray, NDArray]:
        theory = self.theory
        quantities = {name: theory.quantities[name] for name in names}
        bare = Theory(theory.inputs, (), quantities, {}, (), every=every, rate=theory.rate)
        return QuantityProbe.of(bare, names).codes(rows)


def sources_of(theory: Theory, rows: Rows, cycles: int) -> Sources:
    """The signals that suit some recordings, where the engine has so many cycles for a sample."""
    block = theory.block or None
    span = block or int(np.median(np.diff(rows.bounds())))
    varying = [
        (field, codes)
        for field, codes in zip(theory.inputs, rows.codes.T, strict=True)
        if field.kind != "labels" and np.ptp(codes)
    ]
    inputs = [field.name for field, _ in varying]
    frame = whole_step(max(span // FRAMES, 1), block)
    fast = [f.name for f, x in varying if span >= SHORTEST_FOR_BANDS and not is_slow(x, frame)]
    affordable = SOURCE_SHARE * cycles
    count = int(min(BANDS, affordable / BAND_CYCLES)) // max(len(fast), 1)
    rate, bands = float(theory.rate) if theory.rate else None, list[Proposal]()
    for name in fast if count >= LEAST_BANDS and 8 * frame <= span else ():
        bands += filter_bank(name, count, frame, rate)
    lengths = [
        Proposal(0, f"{x}_{y}_{z}_length", Feature("length", x, others=(y, z)))
        for x, y, z in named_axes(inputs).values()
        if affordable >= LENGTH_CYCLES * 8
    ]
    # Each gets a name of its own, even where the user has one for the same quantity.
    blank = replace(theory, quantities=dict.fromkeys(theory.quantities, ""))
    added, knowledge = compilable(theory, named(blank, [*lengths, *bands]))
    waves = (*inputs, *_names(added, lengths))
    fields = span, block, waves, _names(added, bands), frame
    return Sources(with_quantities(theory, added), knowledge, *fields)


def whole_step(least: int, block: int | None, multiple_of: int = 1) -> int:
    """The shortest step of at least so many samples, of which any block holds a whole number."""
    step = -(-least // multiple_of) * multiple_of
    while block and step < block and block % step:
        step += multiple_of
    return min(step, block or step)


def _names(added: Mapping[str, Quantity], proposals: Sequence[Proposal]) -> tuple[str, ...]:
    wanted = {proposal.quantity for proposal in proposals}
    return tuple(name for name, quantity in added.items() if quantity in wanted)
