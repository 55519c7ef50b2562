"""Finds the features of a stream, for each member from its own training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.graph.passes import optimise
from lnn_hw.learn.cost import Budget, FeaturePrices
from lnn_hw.learn.decisions import Decisions, due_places
from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.frontend.bank import Band, Proposal, Scales, named, propose
from lnn_hw.learn.frontend.lengths import moved_by_cutting
from lnn_hw.learn.frontend.proxy import Floats, LinearProxy, standardised, with_abs_deviation
from lnn_hw.learn.frontend.scales import scales_of
from lnn_hw.learn.frontend.selection import paying_features
from lnn_hw.learn.frontend.signals import Probe, compilable, with_quantities
from lnn_hw.learn.frontend.spectra import spectra, telling_bands
from lnn_hw.learn.frontend.warm_up import warm
from lnn_hw.learn.split import FINAL, MEMBERS, Split, each_member, split_rows
from lnn_hw.rules.fields import Field
from lnn_hw.rules.theory import Theory, verdict

MOST_PROPOSALS, MOST_DECISIONS = 480, 8000
# The readings that are searched, and the decisions among them.
MOST_READINGS, MOST_DUE = 10_000_000, 200_000
PEAKS = 6


def find_features(
    theory: Theory,
    samples: Rows,
    labelled: Decisions,
    budget: Budget,
    members: Sequence[int] = MEMBERS,
    uncut: Rows | None = None,
) -> list[list[Proposal]]:
    """By member, the features that tell an output beyond what the theory's own do.

    If the `samples` are clips that were cut short, `uncut` holds them whole.
    """
    scales = scales_of(theory, samples, labelled.output)
    block = theory.longest or theory.every
    most = min(MOST_READINGS // len(theory.inputs), MOST_DUE * block)
    sources, first = samples.excerpt_index(most, block)
    rows = samples if len(sources) == len(samples) else samples.in_pieces(sources, first)
    due = due_places(theory, rows)
    due = due[np.isin(sources[due], labelled.places)]
    wanted = _spread(due, rows.targets[labelled.output.name])
    decided = rows.take(wanted)
    if len(np.unique(decided.targets[labelled.output.name])) < 2:
        return [[] for _ in members]
    overlap = 0 if theory.longest else int(scales.span // np.median(np.diff(wanted)))
    split = labelled.split.take(np.searchsorted(labelled.places, sources[wanted]))
    split = split.with_gaps(decided.first, overlap)

    bands = _telling_bands(theory, rows, labelled.output, scales, wanted, split)
    proposals = [propose(theory.inputs, replace(scales, peaks=peaks)) for peaks in bands]
    offers = [[each.quantity for each in own[:MOST_PROPOSALS]] for own in proposals]
    proposed = named(theory, [each for own in proposals[::-1] for each in own[:MOST_PROPOSALS]])
    proposed, knowledge = compilable(theory, proposed)
    if not proposed:
        return [[] for _ in members]
    given = [name for name in theory.quantities if name in knowledge.quantities]
    given += [verdict(output, label) for output in theory.outputs for label in output.labels]
    probe = Probe.of(with_quantities(theory, proposed), [*given, *proposed], knowledge)
    graph = optimise(probe.graph)
    # A ratio has far more bits than a float, so codes are counted from as near to zero as can be.
    lows, highs = np.array([graph.nodes[place].range for place in graph.outputs]).T
    origins = np.clip(0, lows, highs)
    read = partial(probe.codes, stored=lambda codes: (codes - origins).astype(np.float32))
    codes = read(rows, wanted)[1]
    warm(wanted, codes, range(len(given), len(origins)), read, rows, scales.warm_up)
    blind = np.ones(len(proposed), bool)
    if uncut is not None:
        ends = uncut.bounds()[1:][samples.recordings()[sources[wanted]]] - 1
        blind = ~moved_by_cutting(codes, read(uncut, ends)[1])[len(given) :]
    columns, features = np.split(with_abs_deviation(standardised(codes.T)), [len(given)])
    if theory.every == 1 and not theory.longest:  # Learners read the inputs themselves, too.
        inputs = standardised(decided.codes.T.astype(np.float32))
        columns = np.vstack([columns, with_abs_deviation(inputs)])
    columns = columns.reshape(-1, len(wanted))
    basic = {each.quantity for each in proposals[FINAL] if each.rank == 0}
    search = _Search(
        labelled.output,
        decided,
        split,
        overlap,
        columns[columns.any(axis=1)],
        features,
        np.array([[quantity in own for quantity in proposed.values()] for own in map(set, offers)])
        & blind,
        np.array([quantity in basic for quantity in proposed.values()]) & blind,
        FeaturePrices(graph, len(given), budget),
    )
    by_quantity = {each.quantity: each for own in proposals for each in own[::-1]}
    listed = [by_quantity[quantity] for quantity in proposed.values()]
    return [[listed[k] for k in kept] for kept in each_member(partial(_chosen, search), members)]


@dataclass(frozen=True)
class _Search:
    """The columns of the user's `given` signals and of the proposed `features`, on `rows`.

    `offered` marks the features that each member may choose, and `basic` the plainest ones.
    """

    output: Field
    rows: Rows
    split: Split
    overlap: int
    given: Floats
    features: Floats
    offered: NDArray[np.bool_]
    basic: NDArray[np.bool_]
    prices: FeaturePrices


def _chosen(search: _Search, member: int) -> list[int]:
    """A member splits its own rows again, so that it chooses without its held-out fold."""
    index = np.flatnonzero(search.split.training[member])
    rows, name = search.rows.take(index), search.output.name
    targets = rows.targets[name]
    if len(np.unique(targets)) < 2 or (member != FINAL and member not in search.split.folds):
        return []
    inner = split_rows(rows, targets if search.output.labels else None, timed=True)
    inner = inner.with_gaps(rows.first, search.overlap)
    proxy = LinearProxy(targets, inner.folds, inner.training[:FINAL], search.overlap)
    given, features = search.given[:, index], search.features[..., index]
    with one_thread():
        kept = paying_features(proxy, given, features, search.prices, search.offered[member])
        if kept or len(given):
            return kept
        # A stream with nothing to go on still needs one feature, for learners to read.
        ones = np.ones((1, len(index)), np.float32)
        affordable = search.basic & np.isfinite(search.prices.added([]))
        promise = proxy.promise(proxy.fit(ones), ones, features) * affordable
    return [int(promise.argmax())] if promise.any() else []


def _spread(due: NDArray[np.int64], targets: NDArray) -> NDArray[np.int64]:
    """A limited number of decisions, evenly spaced, with as many of each label as there are."""
    labels = np.zeros(len(due)) if targets.dtype.kind == "f" else targets[due]
    by_label = [due[labels == label] for label in np.unique(labels)]
    parts = (places[:: len(places) * len(by_label) // MOST_DECISIONS + 1] for places in by_label)
    return np.sort(np.concatenate([due[:0], *parts]))


def _telling_bands(
    theory: Theory, rows: Rows, output: Field, scales: Scales, wanted: NDArray, split: Split
) -> list[dict[str, Sequence[Band]]]:
    """By member and input, the bands in which the spectra of its training rows differ by label."""
    length = min(scales.span // 4, 512) if theory.longest else min(scales.span, 4096)
    bands: list[dict[str, Sequence[Band]]] = [{} for _ in MEMBERS]
    if not theory.rate or length < 32:
        return bands
    targets, recordings = rows.targets[output.name], rows.recordings()
    for column, field in enumerate(theory.inputs):
        if field.kind != "number":
            continue
        found = spectra(rows, column, length, float(theory.rate), rows.known(output.name))
        # A block belongs with the next decision, if that is of its own recording and label.
        following = np.searchsorted(wanted, found.rows).clip(max=len(wanted) - 1)
        usable = recordings[found.rows] == recordings[wanted[following]]
        if output.labels:
            usable &= targets[found.rows] == targets[wanted[following]]
        for peaks, taught in zip(bands, split.training[:, following] & usable, strict=True):
            seen = replace(found, power=found.power[taught], rows=found.rows[taught])
            peaks[field.name] = telling_bands(seen, targets[seen.rows], PEAKS)
    return bands
