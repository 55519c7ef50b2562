"""Pictures of what counts for each label: the shares of the signals, and the leading features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation import themes
from lnn_hw.explanation.deciders import decider
from lnn_hw.explanation.heads import Heads, OutputHead, Trace, decided_with_gate
from lnn_hw.explanation.kernels import NamedKernel
from lnn_hw.explanation.measuring import classes_of, excerpt
from lnn_hw.explanation.running import running_theory
from lnn_hw.explanation.waveforms import stretch_starts
from lnn_hw.model.network import Model
from lnn_hw.model.summary import Summary
from lnn_hw.report import responses
from lnn_hw.report.responses import ResponsePlot, Stretches

MOST_SIGNALS, MOST_CARDS, MOST_FINDINGS = 12, 12, 3


@dataclass(frozen=True)
class LabelShares:
    """A label's share of each signal that is shown, and its leading `findings` in words."""

    title: str
    count: int
    shares: list[float]
    findings: list[tuple[float, str, str]]


@dataclass(frozen=True)
class Card:
    """One leading feature of a label, with `plots` of what it responds to."""

    title: str
    caption: str
    plots: list[ResponsePlot]


@dataclass(frozen=True)
class Counting:
    """What counts for one output. `signals` head the columns of the labels' shares."""

    output: str
    decider: str
    signals: list[str]
    labels: list[LabelShares]
    cards: list[Card]


def draw(model: Model, rows: Rows | None) -> list[Counting]:
    """What counts for each output that has a summary with more than one kind of result."""
    measured = {s.output: s for s in model.summaries if sum(p.count > 0 for p in s.profiles) > 1}
    countings = []
    for part, outputs in decided_with_gate(model):
        if not (shown := [output for output in outputs if output.name in measured]):
            continue
        heads, sampled = Heads(part, shown), excerpt(part, rows) if rows else None
        trace = heads.trace(sampled, sampled.last()) if sampled else None
        countings += [
            _counting(part, head, measured[head.output.name], sampled, trace)
            for head in heads.heads
            if head.features
        ]
    return countings


def _counting(
    model: Model, head: OutputHead, summary: Summary, rows: Rows | None, trace: Trace | None
) -> Counting:
    output, known = head.output, {feature.name: feature for feature in head.features}
    features = themes.features_of(summary, output, known)
    titles = themes.label_titles(summary, output)
    gathered = themes.Themes(features)
    signals = list(themes.shares_by(themes.signal_keys, features, themes.overall_shares(summary)))
    labels, leaders = [], []
    for label, (title, profile) in enumerate(zip(titles, summary.profiles, strict=True)):
        if not profile.count:
            continue
        by_signal, words = themes.shares_by(themes.signal_keys, features, profile.shares), []
        for rank, finding in enumerate(gathered.findings(profile, MOST_FINDINGS)):
            feature = features[finding.leader]
            comparison = themes.comparison(feature, profile, finding.leader, titles)
            text = feature.meaning or feature.text
            text += f" ({finding.rest})" if finding.rest else ""
            words.append((finding.share, text, comparison))
            leaders.append((rank, -finding.share, label, feature.name, f"{title}: {comparison}"))
        shares = [by_signal[signal] for signal in signals[:MOST_SIGNALS]]
        labels.append(LabelShares(title, profile.count, shares, words))
    # Each label's first feature comes before any label's second.
    firsts: dict[str, tuple[int, str]] = {}
    for _, _, label, name, caption in sorted(leaders):
        firsts.setdefault(name, (label, caption))
    cards = list(_cards(model, head, dict(list(firsts.items())[:MOST_CARDS]), rows, trace))
    sentence = decider(model, running_theory(model), output)
    return Counting(output.name, sentence, signals[:MOST_SIGNALS], labels, cards)


def _cards(
    model: Model,
    head: OutputHead,
    leaders: dict[str, tuple[int, str]],
    rows: Rows | None,
    trace: Trace | None,
) -> Iterator[Card]:
    """Yields a card for each leading feature that can be plotted.

    `leaders` holds, by the name of a feature, the label that it counts for and a caption.
    """
    stretches, values = None, np.zeros((0, len(head.features)))
    if rows and trace and trace.due.any():
        ends, values = trace.samples[trace.due], head.observed(trace).values
        classes = classes_of(head, head.results(trace))
        stretches = Stretches(model, rows, stretch_starts(rows, ends), ends, classes)
    columns = {feature.name: k for k, feature in enumerate(head.features)}
    for name in (name for name in leaders if name in columns):
        feature, (label, caption) = head.features[columns[name]], leaders[name]
        measured, plots = values[:, columns[name]], list[ResponsePlot | None]()
        if isinstance(feature, NamedKernel) and feature.kernel.pooling:
            plots += responses.frequency_response(feature.kernel), responses.pattern(feature.kernel)
            if stretches:
                plots.append(responses.strongest(feature.kernel, stretches, label, measured))
        elif isinstance(feature, NamedKernel):
            signal = feature.kernel.sources[0]
            weights = _weights_in_time(head, signal.name, label)
            plots.append(responses.aligned(model, signal, weights, stretches, label))
        elif head.has_state and stretches:
            count = int(np.median(stretches.ends - stretches.starts)) + 1
            plots.append(responses.course(model, feature, max(count, 2), stretches, label))
        else:
            plots.append(responses.template(model, feature, stretches, label))
        if stretches and sum(plot is not None for plot in plots) < 3:
            plots.append(responses.histogram(feature, measured, stretches.classes == label))
        if drawn := [plot for plot in plots if plot]:
            yield Card(feature.meaning or feature.text, caption, drawn)


def _weights_in_time(head: OutputHead, signal: str, label: int) -> NDArray[np.float64]:
    """By lag in samples, what a signal's single values add to a label's lead over the others."""
    slopes = head.attribution.slopes[:, : len(head.scores)]
    leads = slopes[:, label] - slopes.mean(1) if head.output.labels else slopes[:, 0]
    patterns = []
    for feature, lead in zip(head.features, leads, strict=True):
        kernel = feature.kernel if isinstance(feature, NamedKernel) else None
        if kernel and kernel.pooling is None and kernel.sources[0].name == signal:
            gain = lead * kernel.unit.gain / 2**kernel.unit.shift
            patterns.append(gain * kernel.patterns[0].repeat(kernel.channels[0].period))
    weights = np.zeros(max(map(len, patterns)))
    for part in patterns:
        weights[: len(part)] += part
    return weights
