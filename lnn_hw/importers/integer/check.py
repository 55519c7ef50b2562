"""The check of an integer model against the source library's own answers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lnn_hw.data.rows import Rows
from lnn_hw.errors import LnnError
from lnn_hw.graph.evaluate import decisions
from lnn_hw.importers.declarations.feed import ExampleFeed
from lnn_hw.importers.integer.samples import draw
from lnn_hw.importers.source import SourceHead, SourceModel
from lnn_hw.model.network import Model
from lnn_hw.rules.fields import Field

# The source is given about this many readings at a time.
BATCH = 1 << 18
# Any rounding can move a row that lies on a boundary. So one decision of a label may differ,
# whatever the tolerance, if the label has at least this many.
ENOUGH_TO_SPARE_ONE = 20

Sample = Literal["given", "near", "wide"]


@dataclass(frozen=True)
class Difference:
    """How far one output is from the source, on one label or as a number.

    For a label, `share` is `count` of `total` decisions: those for the label that are lost, or
    those for it that are `added`. For a number it is the RMS error, beyond the half step of its own
    rounding, as a share of its range.
    """

    output: str
    share: float
    label: str | None = None
    count: int = 0
    total: int = 0
    added: bool = False

    def exceeds(self, tolerance: float) -> bool:
        spared = self.count == 1 and self.total >= ENOUGH_TO_SPARE_ONE
        return self.share > tolerance and not spared

    def __str__(self) -> str:
        if self.label is None:
            return f"by {self.share:.2%} of the range of '{self.output}'"
        return (
            f"in {self.share:.2%} of decisions for the label '{self.label}' of '{self.output}' "
            f"({self.count:,} of {self.total:,} are {'added' if self.added else 'lost'})"
        )


def differences(output: Field, got: NDArray, wanted: NDArray) -> list[Difference]:
    """The differences between two models' codes of an output: two for each label, or one."""
    if not output.labels:
        errors = (np.abs(got - wanted) - 0.5).clip(0)
        error = math.sqrt(np.square(errors).mean()) if len(errors) else 0.0
        return [Difference(output.name, error / output.top)]
    by_label = []
    for added, codes in ((False, wanted.astype(np.int64)), (True, got.astype(np.int64))):
        totals = np.bincount(codes, minlength=len(output.labels)).tolist()
        counts = np.bincount(codes[got != wanted], minlength=len(output.labels)).tolist()
        for label, count, total in zip(output.labels, counts, totals, strict=False):
            share = count / max(total, 1)
            by_label.append(Difference(output.name, share, label, count, total, added))
    return by_label


def worst(candidates: Sequence[Difference]) -> Difference:
    return max(candidates, key=lambda difference: difference.share)


def worst_beyond(candidates: Sequence[Difference], tolerance: float) -> Difference | None:
    beyond = [difference for difference in candidates if difference.exceeds(tolerance)]
    return worst(beyond) if beyond else None


def answers(
    source: SourceModel, feed: ExampleFeed, heads: Sequence[SourceHead], rows: Rows
) -> NDArray[np.float64]:
    """The source's codes on a feed's decisions, by output. Numbers are not rounded or clamped."""
    return _on_decisions(partial(_answers_to, source, heads), len(heads), feed, rows)


def _on_decisions(
    function: Callable[[NDArray], NDArray], width: int, feed: ExampleFeed, rows: Rows
) -> NDArray[np.float64]:
    """The `width` values that a function of examples gives for each of a feed's decisions."""
    results = np.zeros((len(feed.decisions(rows)), width))
    for places, examples in feed.batches(rows, BATCH):
        results[places] = function(examples)
    return results


def _answers_to(source: SourceModel, heads: Sequence[SourceHead], examples: NDArray) -> NDArray:
    results = source.run(examples)
    if any(y.dtype.kind == "f" and np.isnan(y).any() for y in results):
        raise LnnError(
            f"The {source.title} gives results that are not numbers, on readings in the declared "
            "ranges. Check its weights and the ranges."
        )
    return np.stack([head.answers(results) for head in heads], 1)


class SourceCheck:
    """A comparison of integer models with the source, on three samples of readings.

    The sample "given" is all of the user's `rows`. The source gets them unrounded, and takes any
    `columns` straight from the user's table, so a wrong match of names shows as a difference.
    Decisions on which the source ties are not `counted`.
    "near" and "wide" hold `count` made-up decisions each, and are rich in the source's rare labels.
    """

    def __init__(
        self,
        source: SourceModel,
        feed: ExampleFeed,
        heads: Sequence[SourceHead],
        rows: Rows,
        count: int,
        columns: dict[int, NDArray],
    ) -> None:
        self.source, self.feed, self.heads, self.rows = source, feed, heads, rows
        self.columns = columns
        self.given = self._on_given(partial(_answers_to, source, heads), len(heads))
        self.counted = np.ones(len(self.given), bool)
        if ties := source.ties:
            self.counted = self._on_given(lambda examples: ties(examples)[:, None], 1)[:, 0] == 0
        labels = self.given[:, [bool(head.codes) for head in heads]]
        self.samples = samples = draw(feed, rows, count, labels=labels)
        self._answered = {"given": (rows, self.given)}
        # A combination of readings that cannot occur may take a number anywhere. `check_ranges`
        # makes sure that an output's range holds the results for those that can.
        tops = [head.output.top for head in heads]
        for name, made_up in (("near", samples.near), ("wide", samples.wide)):
            self._answered[name] = made_up, self.answers(made_up).clip(0, tops)

    def answers(self, rows: Rows) -> NDArray[np.float64]:
        return answers(self.source, self.feed, self.heads, rows)

    @cached_property
    def rounding(self) -> list[Difference]:
        """How far the source moves when the user's rows are rounded and clamped as declared."""
        rounded = self.answers(Rows(self.rows.codes, {}, self.rows.first))
        return self._differences(rounded[self.counted], self.given[self.counted])

    @cached_property
    def noise(self) -> float:
        """The worst difference that a quantised source shows when all its rounding is shuffled.

        For that, its readings move by up to half a step of eight bits.
        """
        rng, half_step = np.random.default_rng(0), np.ptp(self.readings()) / 2**9

        def run(examples: NDArray) -> list[NDArray]:
            return self.source.run(examples + rng.uniform(-half_step, half_step, examples.shape))

        dithered, changes = replace(self.source, run=run), []
        for rows, _ in self._answered.values():
            changes += self._differences(
                answers(dithered, self.feed, self.heads, rows), self.answers(rows)
            )
        return worst(changes).share

    def readings(self) -> NDArray[np.float64]:
        """The readings that the source gets of the user's rows, with a column for each."""
        readings, ends = self.feed.columns(self.rows, exact=True)[0], self.feed.decisions(self.rows)
        for place, column in self.columns.items():
            readings[:, place] = np.where(np.isnan(column[ends]), readings[:, place], column[ends])
        return readings

    def on(self, sample: Sample, model: Model) -> list[Difference]:
        """A model's differences from the source. Its results are computed as in `predict`."""
        rows, wanted = self._answered[sample]
        due, codes = decisions(model.graph, rows.codes, rows.first)
        _, of_model, of_source = np.intersect1d(due, self.feed.decisions(rows), return_indices=True)
        if sample == "given":
            of_model, of_source = (
                of_model[self.counted[of_source]],
                of_source[self.counted[of_source]],
            )
        return self._differences(codes[of_model], wanted[of_source])

    def _on_given(self, function: Callable[[NDArray], NDArray], width: int) -> NDArray[np.float64]:
        if not self.columns:
            return _on_decisions(function, width, self.feed, self.rows)
        batches = _batches(self.readings().reshape(-1, *self.feed.shape))
        return np.vstack([function(batch) for batch in batches])

    def _differences(self, got: NDArray, wanted: NDArray) -> list[Difference]:
        columns = zip(self.heads, got.T, wanted.T, strict=False)
        return [
            difference for head, a, b in columns for difference in differences(head.output, a, b)
        ]


def _batches(examples: NDArray) -> Iterator[NDArray]:
    size = max(1, BATCH // examples[0].size)
    return (examples[start : start + size] for start in range(0, len(examples), size))
