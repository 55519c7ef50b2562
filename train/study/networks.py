"""The paper's four networks and a fair plain one, each trained for many trials in one batch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lnn_hw.learn.descent import Adam, one_thread
from lnn_hw.nn.dense import Dense, chain
from lnn_hw.nn.logic import clamp_logic, logic_layers, round_logic
from lnn_hw.nn.loss import HybridLoss
from study.fused import ROWS, FusedLNeurons
from study.task import LABELS, LENGTH, STRINGS, WIDTHS, Trial

EPOCHS, BATCH, ROUND_EVERY, RATE = 300, ROWS, 100, 0.01
HYBRID_HIDDEN = (6, 3, 2)
# The outputs of the L-only network lie within [0, 1], so its softmax reads a multiple of them.
LOGIC_GAIN = 5.0
PLAIN = {"plain large": (30, 15), "plain small": (6, 3), "fair plain": (30, 15)}


class Rectified(Dense):
    """A dense network with ReLU in place of the sigmoid."""

    def activate(self, sums: Tensor) -> Tensor:
        return sums.relu()


class Networks(torch.nn.Module):
    """One kind of network for each of some trials. It maps trial, row and bit to two scores."""

    def __init__(self, kind: str, trials: Sequence[Trial]) -> None:
        super().__init__()
        self.kind = kind
        self.logic = None if kind in PLAIN else trials[0].layers()
        if self.logic:
            parameters = [trial.layers().parameters() for trial in trials]
            for shared, *per_trial in zip(self.logic.parameters(), *parameters, strict=True):
                shared.data = torch.stack(per_trial).detach()
        self.dense = None if kind == "L-only" else dense_side(kind, trials)

    def truths(self, x: Tensor) -> list[Tensor]:
        """The inputs and each layer of L-neurons, by trial, signal and row."""
        truths = [x.mT]
        for layer in logic_layers(self):
            truths.append(FusedLNeurons.apply(truths[-1], layer.n, layer.alpha))
        return truths

    def forward(self, x: Tensor) -> Tensor:
        truths = self.truths(x)
        if self.dense is None:
            return LOGIC_GAIN * truths[-1].mT
        scores = self.dense(torch.cat(truths, 1).mT)
        # The paper's plain networks have ReLU on their outputs too, which often kills one of them.
        return scores.relu() if self.kind.startswith("plain") else scores


def dense_side(kind: str, trials: Sequence[Trial]) -> Dense:
    """A trial's start does not depend on the batch that it is in."""
    hidden = PLAIN.get(kind, HYBRID_HIDDEN)
    widths = (LENGTH,) if kind in PLAIN else (LENGTH, *WIDTHS)
    mask = chain(np.repeat(range(len(widths)), widths).tolist(), hidden, 2)
    make = Rectified if kind in PLAIN else Dense
    starts = [make(hidden, mask, torch.Generator().manual_seed(t.number)) for t in trials]
    dense = starts[0].repeated(len(trials))
    dense.weight.data = torch.stack([start.weight.data for start in starts])
    if kind not in PLAIN:
        dense.favour([(dense.inputs - 2 + k, k, 1) for k in (0, 1)])
    return dense


def train_together(
    kind: str, trials: Sequence[Trial], loss: HybridLoss, epochs: int = EPOCHS
) -> dict[str, NDArray]:
    """Each trial's decision on every string. The trials must have the same size."""
    strings = torch.tensor(STRINGS).float()
    train = np.stack([trial.split()[0] for trial in trials])
    hot = np.eye(2)[LABELS[train]]
    # Class weights come from the whole training set, since many batches hold no palindrome.
    x, wanted = strings[train], torch.tensor(hot / (2 * hot.mean(1, keepdims=True))).float()
    network, rng = Networks(kind, trials), np.random.default_rng(0)
    adam = Adam(network.parameters())
    with one_thread():
        for epoch in range(1, epochs + 1):
            order = _epoch(train.shape[1], rng)
            batches = (part[:, order].split(BATCH, 1) for part in (x, wanted))
            for rows, labels in zip(*batches, strict=True):
                error = -(labels.mT * network(rows).mT.log_softmax(-2)).sum() / rows.shape[1]
                adam.step(error + loss.penalty(network, len(trials)), RATE)
                clamp_logic(network)
            if epoch % ROUND_EVERY == 0:
                round_logic(network)
        with torch.no_grad():
            blocks = strings.expand(len(trials), *strings.shape).split(BATCH, 1)
            decisions = {kind: np.hstack([network(x).argmax(-1) for x in blocks])}
            if kind == "hybrid":
                verdicts = [network.truths(x)[-1].argmax(1) for x in blocks]
                decisions["hybrid's knowledge"] = np.hstack(verdicts)
    return decisions


def _epoch(size: int, rng: np.random.Generator) -> NDArray:
    """The rows in a random order. The last batch is filled up from the first."""
    return np.resize(rng.permutation(size), size + -size % BATCH)


def train_alone(trial: Trial, loss: HybridLoss, epochs: int = EPOCHS) -> NDArray:
    """The hybrid for one trial, by a plain PyTorch loop: the yardstick for `train_together`."""
    logic, dense = trial.layers(), dense_side("hybrid", [trial]).member(0)
    network, rng = torch.nn.ModuleList([logic, dense]), np.random.default_rng(0)

    def scores(x: Tensor) -> Tensor:
        truths = [x]
        for layer in logic:
            truths.append(layer(truths[-1]))
        return dense(torch.cat(truths, 1))

    train = trial.split()[0]
    x, labels = torch.tensor(STRINGS[train]).float(), torch.tensor(LABELS[train])
    weights, adam = (
        len(labels) / (2 * labels.bincount()),
        torch.optim.Adam(network.parameters(), RATE),
    )
    with one_thread():
        for epoch in range(1, epochs + 1):
            for rows in torch.tensor(_epoch(len(train), rng)).split(BATCH):
                adam.zero_grad()
                loss(network, scores(x[rows]), labels[rows], weights).backward()
                adam.step()
                clamp_logic(network)
            if epoch % ROUND_EVERY == 0:
                round_logic(network)
        return scores(torch.tensor(STRINGS).float()).argmax(-1).numpy()
