"""Learns how to measure the distance between rows, and which rows to keep as examples."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from lnn_hw.learn.descent import one_thread
from lnn_hw.learn.objectives import class_weights

STEPS, RATE, SPARSITY = 200, 0.08, 0.004
# At first a column counts between these logits of its ranks, and is this long from end to end.
KNOTS, END, SPAN = 65, 2.0, 2.0
QUERIES, VOTERS = 128, 384
# Rows that are closer in the table than this share of it may be copies in all but name.
ADJACENT = 0.01
CANDIDATES, SWEEPS = 96, 3


@dataclass(frozen=True)
class Metric:
    """A weighted city-block distance between rows.

    Column `k` counts from `lows[k]` to `highs[k]`, and a step of it is `scales[k]` long.
    """

    lows: NDArray
    highs: NDArray
    scales: NDArray


def learn_metric(x: NDArray, labels: NDArray, rng: np.random.Generator) -> Metric:
    """The metric under which near rows best vote for each other's labels.

    Each vote falls exponentially with the distance, and gradient descent tunes the metric.
    """
    # Descent sees each column by its ranks, so that an end moves quickly through a long tail.
    shares = np.linspace(0, 1, KNOTS)
    knots = torch.tensor(np.quantile(x, shares, axis=0).T, dtype=torch.float32)
    points, y = torch.tensor(x, dtype=torch.float32), torch.tensor(labels)
    weights = torch.tensor(class_weights(labels), dtype=torch.float32)
    logs = torch.zeros(x.shape[1], requires_grad=True)
    ends = torch.tensor([[-END, END]]).repeat(x.shape[1], 1).requires_grad_()

    def metric() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        place = ends.sigmoid() * (KNOTS - 1)
        below = place.detach().long().clamp(max=KNOTS - 2)
        lows, highs = knots.gather(1, below).lerp(knots.gather(1, below + 1), place - below).T
        # A column whose ends meet, such as a bit that is rarely set, counts from end to end.
        is_narrow = highs - lows < 1
        lows, highs = lows.where(~is_narrow, knots[:, 0]), highs.where(~is_narrow, knots[:, -1])
        return lows, highs, SPAN * logs.exp() / (highs - lows).clamp(min=1)

    optimiser = torch.optim.Adam([logs, ends], RATE)
    with one_thread():
        for _ in range(STEPS):
            queries, voters = (torch.tensor(rng.permutation(len(x))[:n]) for n in (QUERIES, VOTERS))
            lows, highs, scales = metric()
            a, b = (points[rows].clamp(lows, highs) * scales for rows in (queries, voters))
            adjacent = (queries[:, None] - voters).abs() <= ADJACENT * len(x)
            votes = (-torch.cdist(a, b, p=1)).masked_fill(adjacent, -1e9).softmax(1)
            right = (votes * (y[queries, None] == y[voters])).sum(1)
            share = weights[queries] / weights[queries].sum()
            loss = -(share * (right + 0.05).log()).sum() + SPARSITY * (logs / 2).exp().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return Metric(*(part.detach().double().numpy() for part in metric()))


def choose_examples(
    x: NDArray, labels: NDArray, most: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Rows whose nearest one labels the most rows rightly, by greedy choices and exchanges.

    Every label has at least one. They come in the order of their labels.
    """
    _, distinct = np.unique(np.c_[x, labels], axis=0, return_index=True)
    if len(distinct) <= most:
        return distinct[np.lexsort((distinct, labels[distinct]))]
    distances = cdist(x, x, "cityblock").astype(np.float32)
    weights = class_weights(labels).astype(np.float32)
    groups = np.unique(labels, return_inverse=True)[1]
    in_group = groups == np.arange(groups.max() + 1)[:, None]
    # Each label starts with its most central row, and keeps it.
    examples = [int(np.where(rows, distances @ rows, np.inf).argmin()) for rows in in_group]
    anchors, near = len(examples), distances[examples]
    for turn in range(SWEEPS * (most - anchors)):
        if len(examples) == most:
            group = groups[examples.pop(anchors + turn % (most - anchors))]
            near[group] = distances[[row for row in examples if groups[row] == group]].min(0)
        rows = rng.permutation(np.setdiff1d(distinct, examples))[:CANDIDATES]
        nearest_same, nearest_other = (
            np.where(side, near, 1e9).min(0) for side in (in_group, ~in_group)
        )
        new, alike = distances[rows], in_group[groups[rows]] * np.float32(1e9)
        new_same, new_other = (
            np.minimum(nearest_same, new + (1e9 - alike)),
            np.minimum(nearest_other, new + alike),
        )
        # Margins count, not only rights and wrongs, so that a row does not win by fitting itself.
        quality = ((new_other - new_same) / (new_other + new_same + 1)).clip(-0.2, 0.2) @ weights
        examples.append(best := int(rows[quality.argmax()]))
        near[groups[best]] = np.minimum(near[groups[best]], distances[best])
    return np.array(sorted(examples, key=lambda row: (labels[row], row)))
