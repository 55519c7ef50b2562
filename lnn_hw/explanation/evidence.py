"""Names the features that decided each result, with their values."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.explanation.features import NamedFeature
from lnn_hw.explanation.heads import NOT_FORCED, Heads, Observed, OutputHead
from lnn_hw.explanation.themes import LEAST_SHARE, Themes, damaged, features_of, label_titles
from lnn_hw.model.network import Model
from lnn_hw.model.summary import Summary

MOST_NAMED = 3
# Each result is attributed in so many orders of features, or in two if the head is large.
ORDERS, LARGE_WORK = 6, 5000


class DecidingFeatures:
    """The features behind the results of some outputs that have summaries, in words.

    Call it on the pieces of one table in order.
    """

    def __init__(self, model: Model, outputs: Collection[str]) -> None:
        self.heads = Heads(model, (field for field in model.outputs if field.name in outputs))
        summaries = {summary.output: summary for summary in model.summaries}
        self.by_output = {
            head.output.name: _OutputEvidence(head, summaries[head.output.name])
            for head in self.heads.heads
        }

    def __call__(
        self, rows: Rows, last: NDArray | None, wanted: Mapping[str, NDArray[np.bool_]]
    ) -> dict[str, NDArray]:
        """By output, a text for each row. It is empty unless the row is `wanted` and has a result.

        It is also empty where an interlock or a `first` rule gave the result.
        """
        trace = self.heads.trace(rows, last)
        samples, by_output = trace.samples[trace.due], {}
        for name, evidence in self.by_output.items():
            seen, texts = evidence.head.observed(trace), np.full(len(rows), "", object)
            asked = wanted[name][samples] & (seen.forced == NOT_FORCED)
            if evidence.head.has_state:  # Its state must see every sample.
                texts[samples[asked]] = evidence.texts(seen)[asked]
            else:
                texts[samples[asked]] = evidence.texts(seen.take(asked))
            by_output[name] = texts
        return by_output


class _OutputEvidence:
    """The evidence for one output. It compares each result with a typical one of the runner-up.

    A number is compared with its middling results. A head with state has to be given its reference
    before any result is known, so its features are held at their mean over the labels.
    """

    def __init__(self, head: OutputHead, summary: Summary) -> None:
        self.head, self.themes, output = head, Themes(head.features), head.output
        saved = features_of(summary, output, {feature.name: feature for feature in head.features})
        if [f.name for f in saved] != [f.name for f in head.features]:
            raise damaged(output)
        counts = np.array([profile.count for profile in summary.profiles])
        self.given, self.commonest_first = counts > 0, np.argsort(-counts, kind="stable")
        profiles = [
            p if p.count else summary.profiles[self.given.argmax()] for p in summary.profiles
        ]
        nodes = head.attribution.ranges
        self.codes = np.array([p.codes for p in profiles], np.int64).clip(*nodes.T)
        titles = label_titles(summary, output)
        self.against = [
            [
                _against(feature, typical, title if output.labels else "")
                for feature, typical in zip(head.features, profile.typical, strict=True)
            ]
            for title, profile in zip(titles, profiles, strict=True)
        ]
        most = 2 if head.has_state or head.attribution.work > LARGE_WORK else ORDERS
        self.orders = head.attribution.orders(most, np.random.default_rng(0))

    def texts(self, seen: Observed) -> NDArray:
        head, texts = self.head, np.full(len(seen.results), "", object)
        if not head.features:
            return texts
        rivals = self._rivals(seen)
        references = self.codes[rivals]
        if head.has_state:
            usual = self.codes[self.given].mean(0).round().astype(np.int64)
            references = np.broadcast_to(usual, seen.moments.codes.shape)
        weights = head.weights(seen.forced, seen.results, rivals)
        credits = head.attribution.contributions(seen.moments, references, weights, self.orders)
        if not len(texts):
            return texts
        if head.output.labels:
            shares = credits / (credits @ self.themes.parts).clip(0).sum(1, keepdims=True).clip(
                1e-12
            )
        else:
            # The amounts would not add up to a result that its range has cut short.
            credits[seen.scores[:, 0].clip(0, head.output.top) != seen.results] = 0
            shares = abs(credits) / abs(credits).sum(1, keepdims=True).clip(1e-12)
        themes, totals, leaders = self.themes.leading(shares, MOST_NAMED)
        for rank in range(leaders.shape[1]):
            is_new = (leaders[:, :rank] != leaders[:, [rank]]).all(1)
            rows = np.flatnonzero((totals[:, rank] >= LEAST_SHARE) & is_new)
            named = leaders[rows, rank]
            phrases = self._phrases(named, seen.values[rows, named], rivals[rows])
            if head.output.labels:
                amounts = _spelled(totals[rows, rank].round(2), " ({:.0%})")
            else:
                moves = (credits[rows] * self.themes.parts.T[themes[rows, rank]]).sum(1).round()
                amounts = _spelled(moves * float(head.output.step), " ({:+.3g})")
            texts[rows] += ("; " if rank else "") + phrases + amounts
        return texts

    def _rivals(self, seen: Observed) -> NDArray[np.int64]:
        """The label with the best score among the others that training saw.

        Crisp rules leave all the others tied. The commonest of them is then the natural contrast.
        """
        if not self.head.output.labels:
            return np.full(len(seen.results), 1 if self.given[1] else self.given.argmax())
        scores = np.where(self.given, seen.scores, -np.inf)
        scores[np.arange(len(scores)), seen.results] = -np.inf
        best = self.commonest_first[scores[:, self.commonest_first].argmax(1)]
        return np.where(np.isinf(scores.max(1)), seen.results, best)

    def _phrases(self, leaders: NDArray, values: NDArray, rivals: NDArray) -> NDArray:
        """Each distinct value is put into words only once."""
        phrases = np.empty(len(leaders), object)
        for number in np.unique(leaders).tolist():
            feature, led = self.head.features[number], leaders == number
            distinct, which = np.unique(values[led], return_inverse=True)
            said = np.array([self._said(feature, value) for value in distinct.tolist()], object)
            against = np.array([by_feature[number] for by_feature in self.against], object)
            phrases[led] = said[which] + against[rivals[led]]
        return phrases

    def _said(self, feature: NamedFeature, value: float) -> str:
        if feature.is_condition:
            truth = {0.0: "false", 1.0: "true"}.get(value, f"{value:.0%} true")
            return f"{feature.text} is {truth}"
        verb = "averages" if self.head.has_state and not feature.labels else "is"
        return f"{feature.text} {verb} {feature.shown(value)}"


def _against(feature: NamedFeature, typical: float, title: str) -> str:
    if feature.is_condition:
        return ""
    usual = feature.shown(typical, with_unit=False)
    return f", against {usual} for {title}" if title else f", against a usual {usual}"


def _spelled(values: NDArray, form: str) -> NDArray:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([form.format(value) for value in distinct.tolist()], object)[which]
