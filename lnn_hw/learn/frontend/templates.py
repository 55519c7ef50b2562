"""Templates: weighted sums of an event's samples, whose weights are fitted to the labels.

A fitted feature flatters itself on the rows that it was fitted to. So the search judges each
template by what the same fit gives on rows that it did not see.
"""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnn_hw.learn.frontend.proposals import EventExtent, Proposal, Stretch, total
from lnn_hw.learn.frontend.sample import Lesson
from lnn_hw.learn.frontend.shapes import part_mean
from lnn_hw.learn.split import FINAL
from lnn_hw.rules.elements import Arithmetic, Feature, Quantity
from lnn_hw.rules.fields import Field

# A template has at most so many parts, and is fitted for at most so many labels.
MOST_PARTS, MOST_LABELS = 32, 12
# A contrast has so many sums, and is fitted for at most so many labels.
CONTRAST_SUMS, MOST_CONTRASTED = (2, 3), 3
# Whole weights are the smallest, up to the first number, that lose at most this share of the fit.
LARGEST_WEIGHT, ROUNDING_LOSS = 31, 0.01
# The penalty on a template's squared weights, against the mean variance of its parts.
RIDGE = 0.02

Floats = NDArray[np.floating]


class Template(NamedTuple):
    """A fitted feature, and its value on each row by the fit that `held_out` that row."""

    proposal: Proposal
    held_out: Floats


def fit_templates(
    x: str, snippets: NDArray, extent: EventExtent, output: Field, lesson: Lesson
) -> Iterator[Template]:
    """The templates of one input, for each label against the others or for a number.

    `snippets` has a row of codes for each result, in which column k is the sample k before it.
    """
    aims = _aims(output, lesson.targets)
    sums = np.cumsum(np.pad(snippets - snippets.mean(), ((0, 0), (1, 0))), axis=1)
    for zoom, stretch in extent.zooms().items():
        pieces = stretch.parts(MOST_PARTS)
        heights = np.ptp(snippets[:, stretch.lag : stretch.reach], axis=1) + 1.0
        means = np.stack([sums[:, p.reach] - sums[:, p.lag] for p in pieces], 1) / pieces[0].length
        outline = (means - means.mean(axis=1, keepdims=True)) / heights[:, None]
        for label, aim in aims.items():
            weights, held_out = _cross_fitted(_template, outline, aim, lesson)
            if weights.any():
                match = _match(x, pieces, weights)
                span = Feature("range", stretch.of(x), stretch.length)
                likeness = Feature("ratio", match, others=(span,))
                yield Template(Proposal(1, f"{x}_{zoom}_like_{label}", likeness), held_out)
                yield Template(Proposal(1, f"{x}_{zoom}_match_{label}", match), held_out * heights)
    if output.labels and len(aims) <= MOST_CONTRASTED:
        whole = extent.whole
        lengths = [part.reach - whole.lag for part in whole.parts(MOST_PARTS)]
        tails = sums[:, whole.lag + np.array(lengths)] - sums[:, [whole.lag]]
        # The last column is for the threshold. Dividing by the height keeps every sign, and lets
        # the faint events, which are the hard ones, count as much as the strong.
        columns = np.c_[tails, np.ones(len(tails))] / heights[:, None]
        for label, aim in aims.items():
            for count in CONTRAST_SUMS:
                fit = partial(_contrast, count)
                weights, held_out = _cross_fitted(fit, columns, 2 * aim - 1, lesson)
                if weights[:-1].any():
                    terms = [Feature("sum", whole.of(x), length) for length in lengths]
                    contrast = _weighted(terms, weights[:-1])
                    yield Template(
                        Proposal(1, f"{x}_contrast_{label}", contrast), held_out * heights
                    )


def _aims(output: Field, targets: NDArray) -> dict[str, Floats]:
    """What each template is to follow, by a word for its name."""
    if not output.labels:
        return {output.name: targets.astype(float)}
    present, counts = np.unique(targets, return_counts=True)
    chosen = present[1:] if len(present) == 2 else present[np.argsort(-counts)[:MOST_LABELS]]
    words = [output.name] * 2 if output.kind == "bit" else output.labels
    return {words[code]: (targets == code).astype(float) for code in chosen}


def _cross_fitted(
    fit: Callable[[Floats, Floats, Floats], tuple[Floats, float]],
    columns: Floats,
    aim: Floats,
    lesson: Lesson,
) -> tuple[Floats, Floats]:
    """The weights that all rows give, and each row's value by the fit that lacks its fold."""
    held_out, shares, split = np.zeros(len(aim)), lesson.shares, lesson.split
    for fold in np.unique(split.folds):
        if split.training[fold].any():
            weights, worth = fit(columns, aim, shares * split.training[fold])
            held_out[split.folds == fold] = columns[split.folds == fold] @ weights * worth
    return fit(columns, aim, shares * split.training[FINAL])[0], held_out


def _template(outline: Floats, aim: Floats, shares: Floats) -> tuple[Floats, float]:
    """Whole weights by ridge regression, and what a weight of 1 is worth.

    They add up to zero, so that an offset changes nothing.
    """
    shares = shares / shares.sum()
    centred, aim = outline - shares @ outline, aim - shares @ aim
    moments = (centred.T * shares) @ centred
    penalty = (RIDGE + len(moments) / np.count_nonzero(shares)) * moments.diagonal().mean()
    moments += (penalty + 1e-12) * np.eye(len(moments))
    pull = centred.T @ (aim * shares)
    return _whole_weights(moments, pull, balanced=True)


def _contrast(count: int, columns: Floats, aim: Floats, shares: Floats) -> tuple[Floats, float]:
    """Whole weights for the best `count` columns, and a weight of any size for the last column."""
    sums, constant = columns[:, :-1], columns[:, -1]
    projection = constant * shares / (constant**2 @ shares)
    sum_levels, aim_level = projection @ sums, projection @ aim
    sums, aim = sums - np.outer(constant, sum_levels), aim - constant * aim_level
    moments, pull = (sums.T * shares) @ sums, sums.T @ (aim * shares)
    moments += (1e-9 * moments.diagonal().mean() + 1e-12) * np.eye(len(pull))
    sets = np.array(list(combinations(range(len(pull)), min(count, len(pull)))))
    solved = np.linalg.solve(moments[sets[:, :, None], sets[:, None]], pull[sets, None])[..., 0]
    best = sets[(solved * pull[sets]).sum(axis=1).argmax()]
    weights = np.zeros(len(pull))
    weights[best], worth = _whole_weights(moments[np.ix_(best, best)], pull[best], balanced=False)
    return np.append(weights, aim_level / (worth or 1) - sum_levels @ weights), worth


def _whole_weights(moments: Floats, pull: Floats, balanced: bool) -> tuple[Floats, float]:
    """Small whole weights that fit almost as well as least squares, and what a 1 is worth."""
    exact = np.linalg.solve(moments, pull)
    if not exact.any():
        return exact, 0.0
    scaled = np.arange(1, LARGEST_WEIGHT + 1)[:, None] * exact / np.abs(exact).max()
    if balanced:  # Rounding the running sum keeps the total at zero.
        running = np.cumsum(scaled - scaled.mean(axis=1, keepdims=True), axis=1)
        tried = np.diff(running.round(), axis=1, prepend=0)
    else:
        tried = scaled.round()
    scales = tried @ pull / np.maximum(((tried @ moments) * tried).sum(axis=1), 1e-300)
    explained = scales * (tried @ pull)
    first = int(np.argmax(explained >= (1 - ROUNDING_LOSS) * explained.max()))
    return tried[first], float(scales[first])


def _match(x: str, parts: Sequence[Stretch], weights: Floats) -> Quantity:
    """The weighted sum of the means of some parts, the oldest first."""
    if parts[0].length > 1:
        return _weighted([part_mean(x, part) for part in parts], weights)
    return Feature("fir", parts[-1].of(x), settings=tuple(Fraction(int(w)) for w in weights[::-1]))


def _weighted(terms: Sequence[Quantity], weights: Floats) -> Quantity:
    """A sum of terms with whole weights, as the parser would read it."""
    written: list[Quantity] = []
    for term, weight in zip(terms, map(int, weights), strict=True):
        if weight == 1:
            written.append(term)
        elif weight:
            written.append(Arithmetic("*", (Fraction(weight), term)))
    return total(written)
