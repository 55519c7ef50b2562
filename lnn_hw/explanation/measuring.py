"""Measures on some rows how much each feature counts for each of a model's results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.features import NamedFeature
from lnn_hw.explanation.heads import NOT_FORCED, Heads, Observed, OutputHead, decided_with_gate
from lnn_hw.explanation.kernels import NamedKernel, in_band
from lnn_hw.explanation.waveforms import stretch_starts, telling_frequencies
from lnn_hw.learn.sampling import stratified
from lnn_hw.model.network import Model
from lnn_hw.model.summary import Profile, Summary
from lnn_hw.progress import step
from lnn_hw.rules.fields import Field

# A long table or stream is measured on about so many results, from at most so many samples.
MOST_RESULTS, MOST_SAMPLES = 40_000, 2_000_000
# So many of the results are attributed, in batches that each have their own order of features.
ATTRIBUTED, BATCHES = 4000, 24
# The attribution of one output takes about so many operations at most.
MOST_WORK = 1_500_000_000
ORDERS_IN_TIME = 4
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
        frequencies = telling_frequencies(model, kernels, rows, *stretches, classes)
        head.features = [in_band(f, frequencies.get(f.name)) for f in head.features]
        yield _summary(head, head.observed(trace), classes, frequencies)


def excerpt(model: Model, rows: Rows) -> Rows:
    """Few enough rows to be measured in seconds."""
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
    frequencies: dict[str, float],
) -> Summary:
    output, features, rng = head.output, head.features, np.random.default_rng(0)
    count = len(output.labels) or HIGH + 1
    rivals = _rivals(classes, rng, bool(output.labels))
    shares = _shares(head, seen, classes, rivals, count, rng)
    profiles, middles = list[Profile](), list[float]()
    for label in range(count):
        members = np.flatnonzero(classes == label)
        if not output.labels:
            middle = np.median(output.values(seen.results[members])) if len(members) else 0
            middles += _rounded([float(middle)])
        if not len(members):
            profiles.append(Profile(0))
            continue
        forced = int((seen.forced[members] != NOT_FORCED).sum())
        some = rng.permutation(members)[:ATTRIBUTED]
        ours, theirs = seen.values[some], seen.values[rivals[some]]
        codes = _typical(features, seen.codes[some], mean_of_truths=False).round().astype(int)
        higher = (np.sign(ours - theirs).mean(0) + 1) / 2
        values = _rounded(_typical(features, ours)), _rounded(_typical(features, theirs))
        parts = tuple(higher.round(2).tolist()), tuple(shares[label].round(4).tolist())
        profiles.append(Profile(len(members), forced, tuple(codes.tolist()), *values, *parts))
    names = tuple(feature.name for feature in features)
    return Summary(output.name, names, tuple(profiles), tuple(middles), frequencies, head.has_state)


def _rivals(classes: NDArray, rng: np.random.Generator, has_labels: bool) -> NDArray[np.int64]:
    """For each result, one to compare it with. Each other label is as likely as the next."""
    members = {label: np.flatnonzero(classes == label) for label in np.unique(classes).tolist()}
    rivals = np.arange(len(classes))
    for label, results in members.items():
        others = [other for other in members if other != label]
        if not has_labels:  # High results are compared with the lowest, and the rest with them.
            others = others[:1] if label == max(members) else others[-1:]
        shuffled = rng.permutation(results)
        for turn, other in enumerate(rng.permutation(others).tolist()):
            places = shuffled[turn :: len(others)]
            rivals[places] = rng.choice(members[other], len(places))
    return rivals


def _shares(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    rivals: NDArray,
    count: int,
    rng: np.random.Generator,
) -> NDArray[np.float64]:
    """By label and feature. Scores and interlocks share no scale, so they count by results."""
    weights = head.pair_weights(seen, classes, rivals)
    attribute = _in_time if head.has_state else _in_pairs
    chosen, found = attribute(head, seen, classes, rivals, weights, rng)
    shares, labels = np.zeros((count, len(head.features))), classes[chosen]
    is_forced = (np.maximum(seen.forced, seen.forced[rivals]) != NOT_FORCED)[chosen]
    for label in np.unique(labels):
        for kind in (is_forced, ~is_forced):
            totals = found[counted := kind & (labels == label)].sum(0)
            if abs(totals.sum()) > 1e-9:
                shares[label] += totals / totals.sum() * counted.sum() / (labels == label).sum()
    return shares


def _in_pairs(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    rivals: NDArray,
    weights: NDArray,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Some results, and what each feature adds to them over its value in their rivals."""
    attribution = head.attribution
    most = int(np.clip(MOST_WORK // (2 * attribution.work), 4 * BATCHES, ATTRIBUTED))
    chosen, found = rng.permutation(stratified(classes, most, rng)), []
    for batch in np.array_split(chosen, min(BATCHES, len(chosen))):
        moments, references = seen.moments.take(batch), seen.moments.codes[rivals[batch]]
        orders = attribution.orders(2, rng)
        found.append(attribution.contributions(moments, references, weights[batch], orders))
    return chosen, np.vstack(found)


def _in_time(
    head: OutputHead,
    seen: Observed,
    classes: NDArray,
    rivals: NDArray,
    weights: NDArray,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """The same for a head with state, over features that stay at their usual values."""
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
