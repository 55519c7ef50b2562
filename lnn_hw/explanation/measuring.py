"""Measures on some rows how much each feature counts for each of a model's results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.features import NamedFeature
from lnn_hw.explanation.heads import NOT_FORCED, Heads, Observed, OutputHead, decided_with_gate
from lnn_hw.explanation.kernels import NamedKernel, in_bands
from lnn_hw.explanation.waveforms import stretch_starts, telling_lobes
from lnn_hw.learn.sampling import stratified
from lnn_hw.model.network import Model
from lnn_hw.model.summary import ALL_OTHERS, Profile, Summary
from lnn_hw.progress import step
from lnn_hw.rules.fields import Field

# A long table or stream is measured on about so many results, from at most so many samples.
MOST_RESULTS, MOST_SAMPLES = 40_000, 2_000_000
# So many of the results are attributed, in batches that each have their own order of features.
ATTRIBUTED, BATCHES = 4000, 24
# The attribution of one output takes about so many operations at most.
MOST_WORK = 1_500_000_000
ORDERS_IN_TIME = 4
# A feature is compared with one other label alone if it earns over this part of its share there,
# and if the chance that it differs from that label is higher by this than for all the others.
MAINLY, CLEARER = 0.75, 0.1
# Whether a feature is higher for a label is measured on so many pairs of results.
COMPARED_PAIRS = 1000
LOW, MIDDLE, HIGH = range(3)


def summarised(model: Model, rows: Rows) -> Model:
    """The model with its summaries. Results count by the label that it gives them."""
    with step("Measuring what the features count for"):
        groups = decided_with_gate(replace(model, summaries=()))
        summaries = [summary for group in groups for summary in _summaries(*group, rows)]
    return replace(model, summaries=tuple(summaries))


def _summaries(model: Model, outputs: Sequence[Field], rows: Rows) -> Iterator[Summary]:
    rows, heads = excerpt(model, rows), Heads(model, outputs)
    trace = heads.trace(rows, rows.last())
    samples = trace.samples[trace.due]
    stretches = stretch_starts(rows, samples), samples
    for head in heads.heads if len(samples) else ():
        classes = classes_of(head, head.results(trace))
        kernels = [f for f in head.features if isinstance(f, NamedKernel)]
        lobes = telling_lobes(model, kernels, rows, *stretches, classes)
        frequencies = {name: telling.frequencies for name, telling in lobes.items()}
        head.features = [in_bands(f, frequencies.get(f.name, ())) for f in head.features]
        summary = _summary(head, head.observed(trace), classes, frequencies)
        profiles = (
            replace(
                p, main_frequencies={k: x.main[label] for k, x in lobes.items() if label in x.main}
            )
            for label, p in enumerate(summary.profiles)
        )
        yield replace(summary, profiles=tuple(profiles))


def excerpt(model: Model, rows: Rows) -> Rows:
    """An excerpt of the rows that is short enough to be measured in seconds."""
    if not model.timed:
        labels = (y + 1 for y in rows.targets.values() if y.dtype.kind != "f")
        strata = next(labels, np.zeros(len(rows), int))
        return rows.take(stratified(strata, MOST_RESULTS, np.random.default_rng(0)))
    most = min(MOST_SAMPLES, MOST_RESULTS * (model.graph.stride or MOST_SAMPLES))
    return rows.excerpt(most, model.longest or model.every)


def classes_of(head: OutputHead, results: NDArray) -> NDArray[np.int64]:
    """Each result's label. That of a number tells whether it is low, middling or high."""
    if head.output.labels:
        return results
    low, high = np.quantile(results, [1 / 3, 2 / 3], method="nearest")
    if low == high:
        return np.sign(results - low) + MIDDLE
    return np.select([results <= low, results >= high], [LOW, HIGH], MIDDLE)


def _summary(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    frequencies: dict[str, tuple[float, ...]],
) -> Summary:
    output, features, rng = head.output, head.features, np.random.default_rng(0)
    count = len(output.labels) or HIGH + 1
    partners = _partners(classes, rng, bool(output.labels))
    shares = _shares(head, seen, classes, partners, count, rng)
    profiles, middles = list[Profile](), list[float]()
    for label in range(count):
        members = np.flatnonzero(classes == label)
        if not output.labels:
            middle = np.median(output.values(seen.results[members])) if len(members) else 0
            middles += _rounded([float(middle)])
        if len(members):
            profiles.append(_profile(head, seen, classes, label, shares[label], rng))
        else:
            profiles.append(Profile(0))
    names = tuple(feature.name for feature in features)
    return Summary(output.name, names, tuple(profiles), tuple(middles), frequencies, head.has_state)


def _profile(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    label: int,
    shares: NDArray,
    rng: np.random.Generator,
) -> Profile:
    """The profile of a label that has results. Its `shares` are by other label and feature."""
    features, members = head.features, np.flatnonzero(classes == label)
    sampled = rng.permutation(members)[:ATTRIBUTED]
    rest = _others(classes, label, bool(head.output.labels))
    totals, rivals = shares.sum(0), np.full(len(features), ALL_OTHERS)
    comparisons = _compared(features, seen.values, members, rest, rng)
    # A head with state is measured against its usual values, and so against no one label.
    is_mainly = (shares > MAINLY * totals) & (totals > 0) & (not head.has_state)
    for rival in np.flatnonzero(is_mainly.any(1)) if np.ptp(classes[rest]) else ():
        columns, theirs = np.flatnonzero(is_mainly[rival]), np.flatnonzero(classes == rival)
        chosen = [features[k] for k in columns]
        narrow = _compared(chosen, seen.values[:, columns], members, theirs, rng)
        gains = abs(narrow[1:] - 0.5).max(0) - abs(comparisons[1:, columns] - 0.5).max(0)
        comparisons[:, columns[gains > CLEARER]] = narrow[:, gains > CLEARER]
        rivals[columns[gains > CLEARER]] = rival
    others, higher, central = comparisons
    codes = _typical(features, seen.codes[sampled], mean_of_truths=False).round().astype(int)
    return Profile(
        count=len(members),
        forced=int((seen.forced[members] != NOT_FORCED).sum()),
        codes=tuple(codes.tolist()),
        typical=_rounded(_typical(features, seen.values[sampled])),
        rivals=tuple(rivals.tolist()),
        others=_rounded(others),
        higher=tuple(higher.round(2).tolist()),
        central=tuple(central.round(2).tolist()),
        shares=tuple(totals.round(4).tolist()),
    )


def _compared(
    features: Sequence[NamedFeature],
    values: NDArray,
    members: NDArray,
    others: NDArray,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """A row for each of a profile's `others`, `higher` and `central`, with a column by feature."""
    typical = _typical(features, values[rng.permutation(others)[:ATTRIBUTED]])
    ours, theirs = (values[rng.choice(results, COMPARED_PAIRS)] for results in (members, others))
    middle = np.median(np.vstack([ours, theirs]), axis=0)
    central = _chance_above(abs(theirs - middle), abs(ours - middle))
    return np.array([typical, _chance_above(ours, theirs), central])


def _chance_above(first: NDArray, second: NDArray) -> NDArray[np.float64]:
    """By column, the share of rows in which the first is higher. A tie counts half."""
    return (np.sign(first - second).mean(0) + 1) / 2


def _others(classes: NDArray, label: int, has_labels: bool) -> NDArray[np.int64]:
    """The results that a label is compared with, sorted by label. With no others, it is its own.

    A number's high results are compared with its lowest, and the rest with the highest.
    """
    is_other = classes != label
    if not is_other.any():
        return np.arange(len(classes))
    if not has_labels:
        is_other = classes == (classes.min() if label == classes.max() else classes.max())
    others = np.flatnonzero(is_other)
    return others[np.argsort(classes[others], kind="stable")]


def _partners(classes: NDArray, rng: np.random.Generator, has_labels: bool) -> NDArray[np.int64]:
    """For each result, one to compare it with. The other labels take part by their counts."""
    partners = np.arange(len(classes))
    for label in np.unique(classes).tolist():
        members = rng.permutation(np.flatnonzero(classes == label))
        others = _others(classes, label, has_labels)
        # One is drawn from each of so many equal stretches, which keeps the labels' proportions.
        places = (np.arange(len(members)) + rng.random(len(members))) / len(members)
        partners[members] = others[(places * len(others)).astype(int)]
    return partners


def _shares(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    partners: NDArray,
    count: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """Each feature's share of the results, by label, label of the partner, and feature.

    Scores and interlocks share no scale, so they count by results.
    """
    weights = head.pair_weights(seen, classes, partners)
    attribute = _in_time if head.has_state else _in_pairs
    chosen, credits = attribute(head, seen, classes, partners, weights, rng)
    shares = np.zeros((count, count, len(head.features)))
    labels, rivals = classes[chosen], classes[partners[chosen]]
    is_forced = (np.maximum(seen.forced, seen.forced[partners]) != NOT_FORCED)[chosen]
    for label in np.unique(labels):
        for kind in (is_forced, ~is_forced):
            counted = kind & (labels == label)
            if abs(total := credits[counted].sum()) > 1e-9:
                scale = counted.sum() / (labels == label).sum() / total
                np.add.at(shares[label], rivals[counted], credits[counted] * scale)
    return shares


def _in_pairs(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    partners: NDArray,
    weights: NDArray,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Some results, and what each feature adds to them over its value in their partners."""
    attribution = head.attribution
    most = int(np.clip(MOST_WORK // (2 * attribution.work), 4 * BATCHES, ATTRIBUTED))
    chosen, credits = rng.permutation(stratified(classes, most, rng)), []
    for batch in np.array_split(chosen, min(BATCHES, len(chosen))):
        moments, references = seen.moments.take(batch), seen.moments.codes[partners[batch]]
        orders = attribution.orders(2, rng)
        credits.append(attribution.contributions(moments, references, weights[batch], orders))
    return chosen, np.vstack(credits)


def _in_time(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    partners: NDArray,
    weights: NDArray,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Some results of a head with state, and what each feature adds over its usual value."""
    attribution, moments = head.attribution, seen.moments
    most = max(MOST_WORK // (ORDERS_IN_TIME * attribution.work), 1)
    labels = np.full(len(moments.due), -1)
    labels[moments.due] = classes
    index, first = Rows(moments.codes, {"": labels}, moments.first).excerpt_index(most)
    some = replace(moments.take(index), first=first)
    chosen = (moments.due.cumsum() - 1)[index[some.due]]
    usual = _typical(head.features, seen.codes, mean_of_truths=False).round().astype(np.int64)
    references = np.broadcast_to(usual, some.codes.shape)
    orders = attribution.orders(ORDERS_IN_TIME, rng)
    return chosen, attribution.contributions(some, references, weights[chosen], orders)


def _typical(
    features: Sequence[NamedFeature], values: NDArray, mean_of_truths: bool = True
) -> NDArray[np.float64]:
    """The median of each column, or its commonest label."""
    typical = np.quantile(values, 0.5, axis=0, method="lower").astype(float)
    for column, feature in enumerate(features):
        if feature.labels:
            typical[column] = np.bincount(values[:, column].round().astype(int)).argmax()
        elif feature.is_condition and mean_of_truths:
            typical[column] = values[:, column].mean()
    return typical


def _rounded(values: NDArray | Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)
