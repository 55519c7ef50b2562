"""The one bank of features, as named quantities of the rule language.

Every learner draws on it. To offer a new kind, write a function that yields its proposals, and give
that a line in `FAMILIES`.
"""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import combinations, pairwise

import numpy as np

from lnn_hw.learn.frontend.amounts import band_name, duration_name
from lnn_hw.learn.frontend.context import contexts
from lnn_hw.learn.frontend.invariants import shares, vectors
from lnn_hw.learn.frontend.proposals import (
    Band,
    Family,
    Proposal,
    Scales,
    height,
    less,
    level,
    magnitude,
    numbered,
    numbers,
    roughness,
)
from lnn_hw.learn.frontend.shapes import shapes
from lnn_hw.rules import spelling
from lnn_hw.rules.elements import RECORDING, Arithmetic, Feature, Quantity, parts
from lnn_hw.rules.fields import Field
from lnn_hw.rules.structure import names_in
from lnn_hw.rules.theory import Theory

# A band ends at most this near to half the rate.
TOP = 0.96
EVEN_BANDS, MOST_OCTAVES = 16, 10
MOST_PAIRED = 8
# Shorter windows than this have no bands among their basic features.
SHORTEST_BANDS = 64


def propose(inputs: Sequence[Field], scales: Scales) -> list[Proposal]:
    """Every family's features in order of rank, so that a long list can be cut at its end."""
    proposals: list[Proposal] = []
    for order, window in enumerate(scales.windows):
        suffix = f"_over_{duration_name(window, scales.rate)}" if order else ""
        for family in FAMILIES:
            for rank, name, quantity in family(inputs, window, scales):
                proposals.append(Proposal(rank + min(order, 2), name + suffix, quantity))
    return sorted(proposals, key=lambda proposal: proposal.rank)


def propose_few(inputs: Sequence[Field], scales: Scales) -> list[Proposal]:
    """A few cheap features for each of many inputs, over the most natural window."""
    window = scales.windows[0]
    proposals = [*statistics(inputs, window, scales), *across_inputs(inputs, window, scales)]
    return [
        *(proposal for proposal in proposals if proposal.rank == 0),
        *shares(inputs, window, scales),
    ]


def basics(inputs: Sequence[Field], scales: Scales) -> list[Proposal]:
    """The most basic features. The inputs take turns, so that the first few cover them all."""
    in_turns: list[tuple[int, Proposal]] = []
    for field in inputs:
        proposals = [proposal for proposal in propose([field], scales) if proposal.rank == 0]
        if scales.span < SHORTEST_BANDS and field.kind == "number":
            # A few samples may well be equal, and the logarithm of their spread is then far out.
            steps = magnitude(Feature("change", field.name, 1), scales.windows[0])
            proposals = [proposals[0], Proposal(0, f"{field.name}_roughness", steps)]
        in_turns += enumerate(proposals)
    return [proposal for _, proposal in sorted(in_turns, key=lambda pair: pair[0])]


def named(theory: Theory, proposals: Iterable[Proposal]) -> dict[str, Quantity]:
    """The proposals that a theory does not have yet, each once, under names that are free."""
    taken, seen = names_in(theory) | theory.reserved(), set(theory.quantities.values())
    features: dict[str, Quantity] = {}
    for _, name, quantity in proposals:
        if quantity not in seen:
            features[name := numbered(name, taken)] = quantity
            taken.add(name)
            seen.add(quantity)
    return features


def statistics(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    for x in numbers(inputs):
        change = Feature("change", x, 1)
        yield Proposal(0, f"{x}_mean", Feature("mean", x, window))
        yield Proposal(0, f"{x}_roughness", roughness(x, window))
        yield Proposal(0, f"{x}_range", height(x, window))
        yield Proposal(1, f"{x}_smoothness", less(height(x, window), roughness(x, window)))
        for extreme in ("min", "max"):
            yield Proposal(1, f"{x}_{extreme}", Feature(extreme, x, window))
        yield Proposal(1, f"{x}_steepest_rise", Feature("max", change, window))
        yield Proposal(1, f"{x}_steepest_fall", Feature("min", change, window))
        if window == RECORDING:  # A count would tell the recording's length, so this is a share.
            turns = Feature("mean", Feature("crossings", change, 1), window)
            yield Proposal(1, f"{x}_turns", turns)
        else:
            yield Proposal(1, f"{x}_turns", Feature("crossings", change, window))
            yield Proposal(1, f"{x}_trend", Feature("change", x, window))
        yield Proposal(2, f"{x}_spread", Feature("log", Feature("std", x, window)))
        for moment in ("skew", "kurtosis"):
            yield Proposal(3, f"{x}_{moment}", Feature(moment, x, window))


def bands(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """The levels of octaves, of narrow and of telling bands, and of beats in the envelope."""
    length = scales.span if window == RECORDING else window
    for x in numbers(inputs):
        if scales.rate:
            proposals = _filtered(x, window, length, scales.rate, scales.peaks.get(x, ()))
            yield from (proposal for proposal in proposals if _is_wide(proposal, scales.narrowest))
            continue
        # A change over some samples is the filter that needs no rate.
        for lag in (2, 4, 8, 16):
            if 2 * lag <= length:
                steps = level(Feature("change", x, lag), window)
                yield Proposal(1, f"{x}_roughness_in_steps_of_{lag}", steps)


def across_inputs(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """Features of how inputs move together.

    The correlation of one with the other's change tells which of them leads.
    """
    for bit in (field.name for field in inputs if field.kind == "bit"):
        yield Proposal(0, f"{bit}_share", Feature("mean", bit, window))
    for (x, y), correlation in zip(_pairs(inputs), correlations(inputs, window), strict=True):
        yield correlation
        lead = Feature("correlation", x, window, others=(Feature("change", y, 2),))
        yield Proposal(3, f"{x}_leads_{y}", lead)


def correlations(inputs: Sequence[Field], window: int) -> Iterator[Proposal]:
    for x, y in _pairs(inputs):
        yield Proposal(3, f"{x}_{y}_correlation", Feature("correlation", x, window, others=(y,)))


def drifts(inputs: Sequence[Field], window: int, scales: Scales) -> Iterator[Proposal]:
    """Features of how far the mean of the most natural window lies from a slow average."""
    for x in numbers(inputs) if window == scales.windows[0] else ():
        for length in scales.drifts:
            drift = less(Feature("mean", x, window), Feature("ema", x, length))
            yield Proposal(1, f"{x}_drift_within_{duration_name(length, scales.rate)}", drift)


FAMILIES: list[Family] = [
    statistics,
    bands,
    across_inputs,
    drifts,
    shares,
    vectors,
    shapes,
    contexts,
]


def filter_bank(x: str, count: int, window: int, rate: float | None) -> Iterator[Proposal]:
    """The levels of `count` bands that cover the spectrum together, for frames of a `window`.

    They widen upwards, as the mel scale's do at 8 kHz. With no rate, changes stand in.
    """
    if rate is None:
        passed = [Feature("change", x, 1 << k) for k in range(count) if 1 << k <= window]
    else:
        knee = 1 / 11
        edges = (np.geomspace(knee + min(1 / window, 0.25), knee + 0.475, count + 1) - knee) * rate
        passed = [band for edge in pairwise(edges) if (band := _bandpass(x, edge, 1, rate))]
    for signal in passed:
        kind = f"level_{_hertz(signal)}" if rate else f"roughness_in_steps_of_{signal.length}"
        yield Proposal(0, f"{x}_{kind}", level(signal, window))


def _pairs(inputs: Sequence[Field]) -> list[tuple[str, str]]:
    """Every pair of a few inputs that are numbers, or the neighbours among many."""
    names = numbers(inputs)
    return list(combinations(names, 2) if len(names) <= MOST_PAIRED else pairwise(names))


def _is_wide(proposal: Proposal, narrowest: float) -> bool:
    """Whether each band in a proposal is at least so many hertz wide."""
    features = (part for part in parts(proposal.quantity) if isinstance(part, Feature))
    bands = (feature.settings for feature in features if feature.op == "bandpass")
    return all(high - low >= narrowest for low, high, *_ in bands)


def _filtered(
    x: str, window: int, length: int, rate: float, peaks: Sequence[Band]
) -> Iterator[Proposal]:
    """The features of filters on one input, for a `window` of about `length` samples."""
    lowest = rate / length

    def ladder(steps: int, least: float) -> list[Band]:
        """Bands from the top down to the `least` frequency, of which `steps` make an octave."""
        edges = TOP * rate / 2 / 2 ** (np.arange(MOST_OCTAVES * steps + 1) / steps)
        return [(low, high) for high, low in pairwise(edges) if low >= least]

    def levels(rank: int, listed: Sequence[Band], order: int) -> Iterator[Proposal]:
        for band in listed:
            if passed := _bandpass(x, band, order, rate):
                yield Proposal(rank, f"{x}_level_{_hertz(passed)}", level(passed, window))

    even = list(pairwise(np.linspace(0, rate / 2, EVEN_BANDS + 1)))[2:]
    narrow = [*(even if length >= 8 * EVEN_BANDS else []), *ladder(3, 6 * lowest)[7:]]
    yield from levels(0, ladder(1, lowest / 2), 1)
    # Against the roughness, a band's level ignores the gain.
    for _, name, band_level in levels(0, ladder(1, lowest / 2), 1):
        yield Proposal(2, f"{name}_to_roughness", less(band_level, roughness(x, window)))
    yield from levels(1, peaks, 2)
    yield from levels(3, narrow, 2)
    yield from levels(4, narrow, 1)
    for band in ladder(1, 8 * lowest)[:4]:
        if passed := _bandpass(x, band, 1, rate):
            peak = Feature("max", Arithmetic("abs", (passed,)), window)
            yield Proposal(3, f"{x}_peak_{_hertz(passed)}", Feature("log", peak))
    # Knocks and flutter show in how fast the high frequencies come and go.
    envelope = Arithmetic("abs", (Feature("change", x, 1),))
    for band in ladder(2, 2 * lowest)[5:]:
        if passed := _bandpass(envelope, band, 1, rate):
            yield Proposal(4, f"{x}_beats_{_hertz(passed)}", level(passed, window))


def _bandpass(signal: Quantity, band: Band, order: int, rate: float) -> Feature | None:
    """A filter with round edges, or None if the band is empty."""
    edges = _round_edges(band[0], min(band[1], TOP * rate / 2))
    if not 0 < edges[0] < edges[1]:
        return None
    return Feature("bandpass", signal, settings=(*edges, Fraction(order)) if order > 1 else edges)


@lru_cache(1024)
def _round_edges(low: float, high: float) -> tuple[Fraction, ...]:
    return tuple(spelling.shortest(edge, min(high - low, 2 * low) / 25) for edge in (low, high))


def _hertz(passed: Feature) -> str:
    return band_name(*passed.settings[:2])
